#include "cost/schedule/folding/folding.h"
#include "ir/builder.h"
#include "passes/training/training.h"

#include <assert.h>

enum { LONGEST_PERIOD = 8 };

/* A run of ops in one numbered layer. Like layers have the same digest. */
typedef struct outline {
  gir_text prefix;
  uint32_t number;
  uintptr_t digest;
} outline;

typedef GIR_VEC(outline) outlines;

static outline start_outline(gir_text layer) {
  while (layer.size > 0 && layer.data[layer.size - 1] != '.')
    layer.size--;
  return (outline){layer, (uint32_t)strtoul(layer.data + layer.size, NULL, 10)};
}

/* False if memory is short. */
static bool outline_layers(outlines *out, const gir_graph *graph) {
  const char *scope = NULL;
  gir_text layer = {0};
  GIR_FOR_EACH_OP (op, graph) {
    gir_text own = op->tags->scope == scope ? layer : gir_layer_scope(op->tags->scope);
    if (own.size && !gir_text_equal(own, layer) && !GIR_VEC_PUSH(out, start_outline(own)))
      return false;
    scope = op->tags->scope;
    layer = own;
    if (own.size && out->count > 0)
      out->items[out->count - 1].digest +=
          (uintptr_t)op->details->attrs.items + (uintptr_t)gir_op_result_type(graph, op, 0);
  }
  return true;
}

static bool seems_to_repeat(const outline *layer, uint32_t period) {
  const outline *later = layer + period;
  return later->digest == layer->digest && later->number == layer->number + period &&
         gir_text_equal(later->prefix, layer->prefix);
}

/* The longest stack of that period. The two layers at its ends stay outside, as passes give them
 * what the rest share, such as a mask. */
static gir_stack guess_stack(const outlines *layers, uint32_t period) {
  gir_stack longest = {0};
  for (size_t start = 0, end = 0; start + period < layers->count; start = ++end) {
    while (end + period < layers->count && seems_to_repeat(&layers->items[end], period))
      end++;
    const outline *first = &layers->items[start];
    uint32_t inner = (uint32_t)gir_max_i64((int64_t)(end + period - start) - 2, 0);
    if (inner / period > longest.count)
      longest = (gir_stack){first->prefix, first->number + 1, period, inner / period};
  }
  return longest;
}

typedef struct line {
  gir_text text;
  const char *layer; /* Where it names one of the stack's, or NULL. */
} line;

/* Whether two lines differ only in their layers, which are one period apart. */
static bool are_twin_lines(line a, line b, const gir_stack *stack) {
  assert(a.layer && b.layer);
  char *rest_of_a, *rest_of_b;
  unsigned long number = strtoul(a.layer + stack->prefix.size, &rest_of_a, 10);
  return strtoul(b.layer + stack->prefix.size, &rest_of_b, 10) == number + stack->period &&
         gir_text_equal((gir_text){a.text.data, (size_t)(a.layer - a.text.data)},
                        (gir_text){b.text.data, (size_t)(b.layer - b.text.data)}) &&
         gir_text_equal((gir_text){rest_of_a, strcspn(rest_of_a, "\n")},
                        (gir_text){rest_of_b, strcspn(rest_of_b, "\n")});
}

/* Metadata may list params, each on a line, as it does for a quantized checkpoint. Any other
 * mention of a layer may single it out. */
static bool lists_alike(gir_arena *scratch, const char *text, const gir_stack *stack) {
  size_t count = 1;
  for (const char *end = strchr(text, '\n'); end; end = strchr(end + 1, '\n'))
    count++;
  line *lines = GIR_ARENA_NEW(scratch, line, count);
  gir_roster roster;
  if (!lines || !gir_roster_init(&roster, scratch, count, stack))
    return false;
  const gir_stack every_layer = {stack->prefix, 0, 1, UINT32_MAX - 1};
  for (size_t i = 0; i < count; i++) {
    size_t size = (size_t)(strchrnul(text, '\n') - text);
    const char *layer = memmem(text, size, stack->prefix.data, stack->prefix.size);
    if (layer && gir_unit_of(&every_layer, layer) == GIR_OUTSIDE)
      return false;
    roster.unit[i] = layer ? gir_unit_of(stack, layer) : GIR_OUTSIDE;
    lines[i] = (line){{text, size}, layer};
    text += size + 1;
  }
  bool is_like = gir_roster_rank(&roster, scratch, count);
  for (uint32_t i = 0; is_like && i < count; i++)
    is_like = roster.unit[i] == GIR_OUTSIDE || roster.unit[i] == stack->count ||
              are_twin_lines(lines[i], lines[gir_twin_in(&roster, roster.unit[i] + 1, i)], stack);
  return is_like;
}

/* Whether the units return twins, and write those into twins. */
static bool return_alike(gir_arena *scratch, const gir_graph *graph, const gir_roster *values) {
  const gir_output **by_value = GIR_ARENA_NEW(scratch, const gir_output *, graph->values.count);
  const gir_output *first = graph->outputs.items;
  size_t count = by_value ? graph->outputs.count : 0;
  for (size_t i = 0; i < count; i++)
    by_value[first[i].value] = &first[i];
  for (size_t i = 0; i < count; i++) {
    const gir_output *own = &first[i];
    uint32_t unit = values->unit[own->value];
    if (own->into != GIR_NO_VALUE && values->unit[own->into] != unit)
      return false;
    if (unit == GIR_OUTSIDE)
      continue;
    uint32_t next = unit % values->unit_count + 1;
    const gir_output *twin = by_value[gir_twin_in(values, next, own->value)];
    gir_value into = own->into == GIR_NO_VALUE ? own->into : gir_twin_in(values, next, own->into);
    if (by_value[own->value] != own || !twin || twin->into != into)
      return false;
  }
  return by_value != NULL;
}

/* The third unit takes the place of the last, in what it reads of later ones and they of it. */
static gir_value kept_operand(const gir_graph *graph, const gir_units *units, const gir_op *op,
                              size_t index) {
  uint32_t number = (uint32_t)gir_op_index(graph, op);
  if (units->values.unit[op->operands[index]] <= GIR_LAST_UNIT)
    return op->operands[index];
  if (units->ops.unit[number] == GIR_OUTSIDE)
    return gir_twin_in(&units->values, GIR_LAST_UNIT, op->operands[index]);
  return graph->ops.items[gir_twin_in(&units->ops, units->ops.unit_count, number)].operands[index];
}

static void copy_kept(gir_builder *b, gir_arena *scratch, const gir_graph *graph,
                      const gir_units *units) {
  const gir_roster *values = &units->values;
  gir_value *map = GIR_ARENA_NEW(scratch, gir_value, graph->values.count);
  if (!gir_builder_check_memory(b, map != NULL))
    return;
  for (size_t i = 0; i < graph->inputs.count; i++) {
    const gir_input *input = &graph->inputs.items[i];
    const gir_value_info *info = &graph->values.items[input->value];
    if (values->unit[input->value] <= GIR_LAST_UNIT)
      map[input->value] = gir_build_input(b, info->name, info->type, input->role, input->data);
  }
  GIR_FOR_EACH_OP (op, graph) {
    if (values->unit[op->first_result] > GIR_LAST_UNIT)
      continue;
    gir_value *operands = GIR_ARENA_NEW(scratch, gir_value, op->operand_count);
    if (!gir_builder_check_memory(b, operands != NULL))
      return;
    for (size_t i = 0; i < op->operand_count; i++)
      operands[i] = map[kept_operand(graph, units, op, i)];
    b->tags = op->tags;
    gir_value first = gir_build_copy(b, graph, op, operands);
    for (uint32_t i = 0; i < op->result_count; i++)
      map[op->first_result + i] = gir_builder_set_name(b, gir_later_result(first, i),
                                                       gir_value_name(graph, op->first_result + i));
  }
  for (size_t i = 0; i < graph->outputs.count; i++) {
    const gir_output *output = &graph->outputs.items[i];
    if (values->unit[output->value] <= GIR_LAST_UNIT)
      gir_build_output(b, output->name, map[output->value],
                       output->into == GIR_NO_VALUE ? GIR_NO_VALUE : map[output->into]);
  }
}

static void fold_stack(gir_folding *out, const gir_graph *graph, const gir_stack *stack) {
  gir_arena scratch = {0};
  gir_units units;
  bool is_like = true;
  for (size_t i = 0; is_like && i < graph->metadata.count; i++)
    is_like = lists_alike(&scratch, graph->metadata.items[i].value, stack);
  if (is_like && gir_match_units(&units, &scratch, graph, stack) &&
      return_alike(&scratch, graph, &units.values)) {
    gir_builder b;
    gir_builder_init_like(&b, graph, NULL);
    copy_kept(&b, &scratch, graph, &units);
    out->kept = (gir_stack){stack->prefix, stack->first, stack->period, GIR_LAST_UNIT};
    out->dropped = stack->count - GIR_LAST_UNIT;
    gir_builder_finish(&out->graph, &b);
  }
  gir_arena_free(&scratch);
}

bool gir_find_folding(gir_folding *out, const gir_graph *graph, const gir_options *options) {
  *out = (gir_folding){0};
  /* An annotation belongs to one layer, and generation grows each one's cache. A pattern may single
   * a layer out. */
  if (graph->mesh || options->new_tokens || options->freeze.count > 0 ||
      (options->lora_targets && strpbrk(options->lora_targets, "0123456789")))
    return false;
  outlines layers = {0};
  bool has_room = outline_layers(&layers, graph);
  for (uint32_t period = 1; has_room && !out->graph && period <= LONGEST_PERIOD; period++) {
    gir_stack stack = guess_stack(&layers, period);
    if (stack.count > GIR_LAST_UNIT)
      fold_stack(out, graph, &stack);
  }
  GIR_VEC_FREE(&layers);
  return out->graph != NULL;
}
