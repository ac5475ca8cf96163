/* Finding modules by the names and patterns in a config. Those were written for the checkpoint,
 * which has a layer for each expert, and often other wrappers than the graph. */
#include "formats/config/checkpoint.h"
#include "formats/quantized/reader.h"
#include "formats/quantized/regex.h"
#include "ir/dotted_names.h"
#include "support/text.h"

#include <fnmatch.h>

gir_text gir_module_key(gir_scheme_reader *r, const char *name) {
  bool is_expert = false;
  r->key.size = 0;
  for (const char *rest = gir_plain_name(&r->plain, name).data; *rest;) {
    gir_text part = gir_take_dotted_part(&rest);
    if (is_expert && gir_text_is_digits(part))
      continue;
    if (is_expert && (gir_text_is(part, "gate_proj") || gir_text_is(part, "up_proj")))
      part = gir_text_of("gate_up_proj");
    is_expert = gir_text_is(part, "experts");
    gir_buffer_append(&r->key, ".", r->key.size > 0);
    gir_buffer_append(&r->key, part.data, part.size);
  }
  gir_scheme_check_memory(r, !r->plain.failed && !r->key.failed);
  return (gir_text){gir_buffer_c_string(&r->key), r->key.size};
}

static gir_text without_weight(gir_text name) {
  name.size -= gir_text_ends_with(name, ".weight") ? strlen(".weight") : 0;
  return name;
}

static void add_module(gir_scheme_reader *r, gir_value value) {
  const gir_layer_weight *weight = &r->weights[value];
  const char *name =
      gir_arena_string(&r->arena, without_weight(gir_name_text(gir_value_name(r->graph, value))));
  if (!gir_scheme_check_memory(r, name))
    return;
  gir_text text = without_weight(gir_module_key(r, gir_value_name(r->graph, value)));
  const char *key = gir_intern(&r->keys, text.data, text.size);
  bool is_tied = weight->kind == GIR_HEAD_LAYER && weight->other_uses > 0;
  gir_stored_module module = {value, is_tied ? GIR_EMBEDDINGS : 1U << weight->kind, name, key};
  gir_scheme_check_memory(
      r, key && (gir_intern_id(key) < r->modules.count || GIR_VEC_PUSH(&r->modules, module)));
}

void gir_find_modules(gir_scheme_reader *r) {
  const gir_graph *graph = r->graph;
  r->weights = gir_find_layer_weights(&r->arena, graph);
  r->encodings = GIR_ARENA_NEW(&r->arena, gir_encoding, graph->values.count);
  gir_scheme_check_memory(r, r->weights && r->encodings);
  for (size_t i = 0; r->status == GIR_OK && i < graph->inputs.count; i++) {
    gir_value value = graph->inputs.items[i].value;
    if (r->weights[value].kind == GIR_PLAIN_LAYER)
      r->float_bits = (double)gir_dtype_bits(gir_value_type(graph, value)->dtype);
    if (gir_value_is_param(graph, value) && gir_type_is_static(gir_value_type(graph, value)))
      add_module(r, value);
  }
}

const gir_stored_module *gir_find_module(const gir_scheme_reader *r, gir_text key) {
  const void *found = gir_intern_find(&r->keys, key.data, key.size);
  return found ? &r->modules.items[gir_intern_id(found)] : NULL;
}

#define GIR_FOR_EACH_MODULE(m, r, kinds)                                                           \
  for (const gir_stored_module *m = (r)->modules.items;                                            \
       m && m < (r)->modules.items + (r)->modules.count; m++)                                      \
    if (m->kind & (kinds))

void gir_encode_all(gir_scheme_reader *r, unsigned kinds, gir_encoding encoding) {
  GIR_FOR_EACH_MODULE (m, r, kinds)
    r->encodings[m->weight] = encoding;
}

/* A key has lost its wrappers, so it must match from the start. */
static bool lies_in(const char *module, gir_text key, bool is_glob) {
  if (is_glob)
    return fnmatch(key.data, module, 0) == 0;
  return key.size > 0 && strncmp(module, key.data, key.size) == 0 && module[key.size] == '.';
}

void gir_encode_named(gir_scheme_reader *r, unsigned kinds, const char *name,
                      gir_encoding encoding) {
  gir_text key = without_weight(gir_module_key(r, name)), whole = gir_text_of(name);
  const gir_stored_module *exact = gir_find_module(r, key);
  if (exact) {
    if (exact->kind & kinds)
      r->encodings[exact->weight] = encoding;
    return;
  }
  whole.size -= gir_text_ends_with(whole, ".");
  bool is_glob = strchr(name, '*') != NULL, is_short = !strstr(name, "model.");
  GIR_FOR_EACH_MODULE (m, r, kinds) {
    if (lies_in(m->key, key, is_glob) || gir_name_has_parts(m->name, whole) ||
        (is_short && key.size > 0 && gir_name_has_parts(m->key, key)))
      r->encodings[m->weight] = encoding;
  }
}

/* Tries the name as checkpoints from before transformers 5 have it too. */
static bool matches_wrapped(gir_scheme_reader *r, const gir_regex *regex, const char *name) {
  const char *inner = gir_after_prefix(name, "model.");
  const char *text = inner ? gir_after_prefix(inner, "language_model.") : NULL;
  if (gir_regex_matches(regex, name))
    return true;
  if (!text)
    return inner && !gir_after_prefix(inner, "layers.") && gir_regex_matches(regex, inner);
  r->key.size = 0;
  gir_buffer_format(&r->key, "language_model.model.%s", text);
  return gir_regex_matches(regex, gir_buffer_c_string(&r->key));
}

/* The first expert stands for all. */
static bool matches_expert(gir_scheme_reader *r, const gir_regex *regex, const char *name,
                           bool tries_old_names) {
  const char *last = strrchr(name, '.'), *mlp = strstr(name, ".mlp.experts.");
  bool is_down = strstr(name, "down_proj") != NULL;
  if (!last)
    return false;
  r->plain.size = 0;
  gir_buffer_format(&r->plain, "%.*s.0.%s", (int)(last - name), name,
                    is_down                ? "down_proj"
                    : strstr(last, "gate") ? "gate_proj"
                                           : "up_proj");
  if (matches_wrapped(r, regex, gir_buffer_c_string(&r->plain)))
    return true;
  if (!mlp || !tries_old_names)
    return false;
  r->plain.size = 0;
  gir_buffer_format(&r->plain, "%.*s.block_sparse_moe.experts.0.%s", (int)(mlp - name), name,
                    is_down ? "w2" : "w1");
  return matches_wrapped(r, regex, gir_buffer_c_string(&r->plain));
}

void gir_encode_matching(gir_scheme_reader *r, unsigned kinds, const char *text,
                         gir_encoding encoding) {
  gir_regex regex;
  const char *problem = gir_regex_compile(&regex, text);
  if (problem) {
    gir_scheme_fail(r, "cannot match modules with the quantization's pattern '%.80s': %s", text,
                    problem);
    return;
  }
  bool has_old_names = strstr(text, "block_sparse_moe") || strstr(text, "w1") ||
                       strstr(text, "w2") || strstr(text, "w[");
  GIR_FOR_EACH_MODULE (m, r, kinds) {
    if (matches_wrapped(r, &regex, m->name) ||
        (m->kind == GIR_EXPERTS && matches_expert(r, &regex, m->name, has_old_names)))
      r->encodings[m->weight] = encoding;
  }
  gir_regex_free(&regex);
}

void gir_encode_pattern(gir_scheme_reader *r, unsigned kinds, const char *pattern,
                        gir_encoding encoding) {
  const char *regex = gir_after_prefix(pattern, "re:");
  if (regex || strpbrk(pattern, "\\|$^(+") || gir_after_prefix(pattern, ".*"))
    gir_encode_matching(r, kinds, regex ? regex : pattern, encoding);
  else
    gir_encode_named(r, kinds, pattern, encoding);
}
