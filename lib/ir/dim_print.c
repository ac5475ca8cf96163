#include "ir/polynomial.h"
#include "ir/spelling.h"

/* As an operand of * or /. */
static void print_factor(gir_buffer *out, const gir_context *context, gir_dim dim) {
  const gir_dim_node *node = gir_dim_node_of(context, dim);
  bool enclose = node ? node->kind == GIR_DIM_SUM || node->kind == GIR_DIM_DIV : dim < 0;
  gir_buffer_string(out, enclose ? "(" : "");
  gir_dim_print(out, context, dim);
  gir_buffer_string(out, enclose ? ")" : "");
}

static void print_term(gir_buffer *out, const gir_context *context, const gir_term *term,
                       bool is_first) {
  bool is_negative = term->coefficient < 0;
  int64_t magnitude = is_negative ? -term->coefficient : term->coefficient;
  gir_buffer_string(out, is_negative ? "-" : is_first ? "" : "+");
  /* A leading minus binds tighter than a division. */
  if (magnitude == 1 && term->degree == 1 && !(is_first && is_negative)) {
    gir_dim_print(out, context, gir_dim_from_id(term->atoms[0]));
    return;
  }
  bool has_number = magnitude != 1 || term->degree == 0;
  if (has_number)
    gir_buffer_integer(out, magnitude);
  for (size_t i = 0; i < term->degree; i++) {
    gir_buffer_string(out, i > 0 || has_number ? "*" : "");
    print_factor(out, context, gir_dim_from_id(term->atoms[i]));
  }
}

static void print_symbol(gir_buffer *out, gir_text name) {
  if (gir_is_bare_word(name)) {
    gir_buffer_append(out, name.data, name.size);
  } else {
    gir_buffer_char(out, '$');
    gir_spell_string(out, name);
  }
}

void gir_dim_print(gir_buffer *out, const gir_context *context, gir_dim dim) {
  const gir_dim_node *node = gir_dim_node_of(context, dim);
  if (gir_dim_is_static(dim)) {
    gir_buffer_integer(out, dim);
  } else if (!node) {
    gir_buffer_char(out, '?');
  } else if (node->kind == GIR_DIM_SYMBOL) {
    print_symbol(out, gir_text_of(node->name));
  } else if (node->kind == GIR_DIM_SUM) {
    for (size_t i = 0; i < gir_dim_term_count(node); i++)
      print_term(out, context, &node->terms[i], i == 0);
  } else if (node->kind == GIR_DIM_DIV) {
    print_factor(out, context, node->left);
    gir_buffer_char(out, '/');
    print_factor(out, context, node->right);
  } else {
    gir_buffer_string(out, node->kind == GIR_DIM_MIN ? "min(" : "max(");
    gir_dim_print(out, context, node->left);
    gir_buffer_char(out, ',');
    gir_dim_print(out, context, node->right);
    gir_buffer_char(out, ')');
  }
}

static const char *keep_text(gir_context *context, gir_buffer *text) {
  const char *kept = text->failed ? NULL : gir_name(context, (gir_text){text->data, text->size});
  gir_buffer_free(text);
  return kept ? kept : "?";
}

const char *gir_dim_text(gir_context *context, gir_dim dim) {
  gir_buffer text = {0};
  gir_dim_print(&text, context, dim);
  return keep_text(context, &text);
}

const char *gir_dims_text(gir_context *context, gir_dims dims) {
  gir_buffer text = {0};
  gir_buffer_char(&text, '[');
  for (size_t i = 0; i < dims.count; i++) {
    gir_buffer_string(&text, i > 0 ? "," : "");
    gir_dim_print(&text, context, dims.items[i]);
  }
  gir_buffer_char(&text, ']');
  return keep_text(context, &text);
}
