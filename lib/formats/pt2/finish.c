/* Copies the part of the draft that its outputs need. */
#include "formats/pt2/importer.h"
#include "ir/bind.h"
#include "ir/polynomial.h"

typedef struct copier {
  gir_pt2_importer *importer;
  const gir_graph *draft;
  gir_builder b;
  bool *is_needed, *is_overwritten; /* By value of the draft, as is `copies`. */
  gir_value *copies;
} copier;

static bool is_needed(const copier *c, const gir_op *op) {
  for (uint32_t i = 0; i < op->result_count; i++)
    if (c->is_needed[op->first_result + i])
      return true;
  return false;
}

static void mark_needed(copier *c) {
  for (size_t i = 0; i < c->importer->effects.count; i++)
    c->is_needed[c->importer->effects.items[i]] = true;
  for (size_t i = 0; i < c->draft->outputs.count; i++) {
    const gir_output *output = &c->draft->outputs.items[i];
    c->is_needed[output->value] = true;
    if (output->into != GIR_NO_VALUE)
      c->is_needed[output->into] = c->is_overwritten[output->into] = true;
  }
  for (size_t index = c->draft->ops.count; index-- > 0;) {
    const gir_op *op = &c->draft->ops.items[index];
    for (size_t i = 0, count = is_needed(c, op) ? op->operand_count : 0; i < count; i++)
      c->is_needed[op->operands[i]] = true;
  }
}

static void copy_inputs(copier *c) {
  const gir_graph *draft = c->draft;
  const bool *is_tied = gir_pt2_find_tied(c->importer);
  if (!gir_builder_check(&c->b, c->importer->b.status))
    return;
  for (size_t i = 0; i < draft->inputs.count; i++) {
    const gir_input *input = &draft->inputs.items[i];
    const gir_type *type = gir_value_type(draft, input->value);
    bool is_param = input->role == GIR_ROLE_PARAM;
    bool counts = is_param ? !is_tied[i] : input->role == GIR_ROLE_INPUT;
    gir_role role = c->is_overwritten[input->value] && !is_param ? GIR_ROLE_STATE : input->role;
    c->b.position = input->position;
    if (counts || c->is_needed[input->value])
      c->copies[input->value] =
          gir_build_input(&c->b, gir_value_name(draft, input->value), type, role, input->data);
  }
}

static void copy_op(copier *c, const gir_op *op) {
  gir_value *operands = GIR_PT2_NEW(c->importer, gir_value, op->operand_count);
  if (!gir_builder_check(&c->b, c->importer->b.status))
    return;
  for (size_t i = 0; i < op->operand_count; i++)
    operands[i] = c->copies[op->operands[i]];
  c->b.position = op->position;
  c->b.tags = op->tags;
  gir_value first = gir_build_copy(&c->b, c->draft, op, operands);
  for (uint32_t i = 0; i < op->result_count; i++) {
    const char *name = gir_value_name(c->draft, op->first_result + i);
    c->copies[op->first_result + i] = gir_later_result(first, i);
    if (name)
      gir_builder_set_name(&c->b, gir_later_result(first, i), name);
  }
}

typedef struct symbol_check {
  const bool *is_used; /* By dim id. */
  bool are_all_used;
} symbol_check;

static void check_symbol(void *state, gir_dim symbol) {
  symbol_check *check = state;
  check->are_all_used &= check->is_used[gir_dim_id(symbol)];
}

/* The program has ranges for symbols that only its checks use, which nobody should have to bind. */
static void drop_idle_assumptions(copier *c) {
  gir_graph *graph = c->b.graph;
  size_t count = graph->assumptions.count;
  gir_dims symbols;
  graph->assumptions.count = 0;
  bool *is_used = GIR_PT2_NEW(c->importer, bool, graph->context->dims.entries.count);
  if (!gir_builder_check(&c->b, c->importer->b.status) ||
      !gir_builder_check(&c->b,
                         gir_graph_symbols(&symbols, &c->importer->arena, graph, c->b.diags)))
    return;
  for (size_t i = 0; i < symbols.count; i++)
    is_used[gir_dim_id(symbols.items[i])] = true;
  for (size_t i = 0; i < count; i++) {
    symbol_check check = {is_used, true};
    gir_dim_visit_symbols(graph->context, graph->assumptions.items[i].dim, check_symbol, &check);
    if (check.are_all_used)
      graph->assumptions.items[graph->assumptions.count++] = graph->assumptions.items[i];
  }
}

gir_status gir_pt2_finish(gir_graph **out, gir_pt2_importer *im) {
  const gir_graph *draft = im->b.graph;
  size_t count = draft->values.count;
  copier c = {im, draft, .is_needed = GIR_PT2_NEW(im, bool, count),
              .is_overwritten = GIR_PT2_NEW(im, bool, count),
              .copies = GIR_PT2_NEW(im, gir_value, count)};
  GIR_TRY(im->b.status);
  mark_needed(&c);
  gir_builder_init_like(&c.b, draft, im->b.diags);
  copy_inputs(&c);
  GIR_FOR_EACH_OP (op, draft)
    if (is_needed(&c, op))
      copy_op(&c, op);
  for (size_t i = 0; i < draft->outputs.count; i++) {
    const gir_output *output = &draft->outputs.items[i];
    c.b.position = output->position;
    gir_build_output(&c.b, output->name, c.copies[output->value],
                     output->into == GIR_NO_VALUE ? GIR_NO_VALUE : c.copies[output->into]);
  }
  if (c.b.status == GIR_OK)
    drop_idle_assumptions(&c);
  if (c.b.status == GIR_OK)
    gir_pt2_mark_generation(&c.b, im);
  if (c.b.status == GIR_OK && c.b.graph->assumptions.count > 0)
    gir_builder_set_metadata(
        &c.b, gir_text_of(GIR_META_REMEDY),
        gir_text_of("export the model again, with an example of the size that you want"));
  return gir_builder_finish(out, &c.b);
}
