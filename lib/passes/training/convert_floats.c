/* Gives a graph another float dtype, as model.to(dtype) does. Only the dtypes of its params change,
 * so what a bf16 model computes in f32 stays in f32. In an f32 model, the tag `stays_f32` marks
 * those ops, and casts are added around them. */
#include "ops/formula.h"
#include "ops/mixer.h"
#include "passes/rewriter.h"
#include "passes/training/training.h"

typedef struct convert_state {
  gir_dtype converted[GIR_DTYPE_COUNT];
  bool widens; /* No param is in f32, and all will be. */
  /* These are by old value. */
  bool *is_read;   /* By an output, or by an op that is converted. */
  bool *is_state;  /* Of a recurrence, which is f32 whatever the model is. */
  gir_value *wide; /* What the ops that stay in f32 read; GIR_NO_VALUE until one needs it. */
} convert_state;

/* False if no such input is a float. Quantized weights stay as they are. */
static bool convert_inputs_dtypes(gir_rewriter *rw, bool only_params) {
  convert_state *state = rw->state;
  bool found = false;
  for (size_t i = 0; i < rw->old->inputs.count; i++) {
    const gir_input *input = &rw->old->inputs.items[i];
    gir_dtype dtype = gir_value_type(rw->old, input->value)->dtype;
    if (gir_dtype_is_float(dtype) && !gir_dtype_is_quantized(dtype) &&
        (!only_params || input->role == GIR_ROLE_PARAM)) {
      state->converted[dtype] = rw->options->training.dtype;
      found = true;
    }
  }
  return found;
}

static bool has_f32_param(const gir_graph *graph) {
  for (size_t i = 0; i < graph->inputs.count; i++)
    if (graph->inputs.items[i].role == GIR_ROLE_PARAM &&
        gir_value_type(graph, graph->inputs.items[i].value)->dtype == GIR_F32)
      return true;
  return false;
}

static const gir_type *convert_type(gir_builder *b, const convert_state *state,
                                    const gir_type *type) {
  return gir_build_type(b, state->converted[type->dtype], gir_type_dims(type));
}

/* False if memory is short. */
static bool find_readers(convert_state *state, gir_rewriter *rw) {
  const gir_graph *old = rw->old;
  state->is_read = GIR_ARENA_NEW(&rw->scratch, bool, old->values.count);
  state->wide = GIR_ARENA_NEW(&rw->scratch, gir_value, old->values.count);
  state->is_state = GIR_ARENA_NEW(&rw->scratch, bool, old->values.count);
  if (!state->is_read || !state->wide || !state->is_state)
    return false;
  for (gir_value value = 0; value < old->values.count; value++)
    state->wide[value] = GIR_NO_VALUE;
  GIR_FOR_EACH_OP (op, old) {
    for (size_t i = 0; !op->tags->stays_f32 && i < op->operand_count; i++)
      state->is_read[op->operands[i]] = true;
    if (GIR_OP_IS_ONE_OF(op, &gir_op_delta_rule, &gir_op_selective_scan))
      state->is_state[op->operands[GIR_MIXER_STATE]] =
          state->is_state[op->first_result + GIR_MIXER_NEXT] = true;
  }
  for (size_t i = 0; i < old->outputs.count; i++)
    state->is_read[old->outputs.items[i].value] = true;
  return true;
}

static gir_status prepare(gir_rewriter *rw) {
  convert_state *state = rw->state;
  gir_builder *b = rw->builder;
  bool *skipped = GIR_ARENA_NEW(&rw->scratch, bool, rw->old->inputs.count);
  if (!skipped || !find_readers(state, rw))
    return gir_out_of_memory(rw->diags);
  for (size_t dtype = 0; dtype < GIR_DTYPE_COUNT; dtype++)
    state->converted[dtype] = (gir_dtype)dtype;
  if (!convert_inputs_dtypes(rw, true))
    convert_inputs_dtypes(rw, false);
  state->widens = rw->options->training.dtype == GIR_F32 && !has_f32_param(rw->old) &&
                  (state->converted[GIR_BF16] == GIR_F32 || state->converted[GIR_F16] == GIR_F32);
  for (size_t i = 0; i < rw->old->inputs.count; i++) {
    const gir_input *input = &rw->old->inputs.items[i];
    const gir_value_info *info = &rw->old->values.items[input->value];
    const gir_type *type =
        state->is_state[input->value] ? info->type : convert_type(b, state, info->type);
    b->position = input->position;
    rw->map[input->value] =
        gir_build_input(b, info->name, type, input->role, type == info->type ? input->data : NULL);
    skipped[i] = true;
  }
  rw->skipped_inputs = skipped;
  return b->status;
}

static const gir_graph *convert_body(gir_rewriter *rw, const gir_graph *body);

static gir_value convert_op(gir_rewriter *rw, gir_builder *b, const gir_graph *graph,
                            const gir_op *op, const gir_value *operands) {
  const convert_state *state = rw->state;
  if (gir_op_is(op, &gir_op_cast))
    return gir_cast(b, operands[0], state->converted[gir_op_result_type(graph, op, 0)->dtype]);
  gir_op_spec spec = gir_builder_spec_of(b, graph, op);
  const gir_type **types = GIR_ARENA_NEW(&rw->scratch, const gir_type *, spec.types.count);
  if (!gir_builder_check_memory(b, types != NULL))
    return GIR_NO_VALUE;
  for (size_t i = 0; i < spec.types.count; i++)
    types[i] = convert_type(b, state, spec.types.items[i]);
  spec.types.items = types;
  spec.operands = (gir_values){operands, op->operand_count};
  if (spec.body)
    spec.body = convert_body(rw, spec.body);
  return gir_build(b, &spec);
}

static gir_value copy_op(gir_rewriter *rw, gir_builder *b, const gir_graph *graph, const gir_op *op,
                         const gir_value *operands) {
  (void)rw;
  return gir_build_copy(b, graph, op, operands);
}

/* Adds the ops and outputs of a body whose inputs are in the map. */
static const gir_graph *
finish_body(gir_rewriter *rw, gir_builder *b, const gir_graph *body, gir_value *map,
            gir_value (*add)(gir_rewriter *, gir_builder *, const gir_graph *, const gir_op *,
                             const gir_value *)) {
  GIR_FOR_EACH_OP (op, body) {
    gir_value operands[GIR_MAX_ELEMENTWISE_OPERANDS] = {0};
    for (size_t i = 0; i < op->operand_count; i++)
      operands[i] = map[op->operands[i]];
    map[op->first_result] = add(rw, b, body, op, operands);
  }
  for (size_t i = 0; i < body->outputs.count; i++)
    gir_build_output(b, NULL, map[body->outputs.items[i].value], GIR_NO_VALUE);
  return gir_builder_finish_body(b, rw->builder);
}

static const gir_graph *convert_body(gir_rewriter *rw, const gir_graph *body) {
  const convert_state *state = rw->state;
  gir_value *map = GIR_ARENA_NEW(&rw->scratch, gir_value, body->values.count);
  if (!gir_builder_check_memory(rw->builder, map != NULL))
    return NULL;
  gir_builder b;
  gir_builder_init_body(&b, rw->builder);
  for (size_t i = 0; i < body->inputs.count; i++) {
    gir_value input = body->inputs.items[i].value;
    map[input] = gir_body_input(&b, state->converted[gir_value_type(body, input)->dtype]);
  }
  return finish_body(rw, &b, body, map, convert_op);
}

/* A fused kernel widens its operands as it reads them, and so needs no wide copies. */
static const gir_graph *widen_body(gir_rewriter *rw, const gir_graph *body,
                                   const gir_value *operands) {
  gir_value *map = GIR_ARENA_NEW(&rw->scratch, gir_value, body->values.count);
  if (!gir_builder_check_memory(rw->builder, map != NULL))
    return NULL;
  gir_builder b;
  gir_builder_init_body(&b, rw->builder);
  for (size_t i = 0; i < body->inputs.count; i++)
    map[body->inputs.items[i].value] =
        gir_body_input(&b, gir_rewriter_type(rw, operands[i])->dtype);
  for (size_t i = 0; i < body->inputs.count; i++) {
    gir_value input = body->inputs.items[i].value;
    map[input] = gir_cast(&b, map[input], gir_value_type(body, input)->dtype);
  }
  return finish_body(rw, &b, body, map, copy_op);
}

static gir_value keep_in_f32(gir_rewriter *rw, const gir_op *op, gir_value *operands) {
  convert_state *state = rw->state;
  for (size_t i = 0; i < op->operand_count; i++) {
    gir_value *wide = &state->wide[op->operands[i]];
    if (*wide == GIR_NO_VALUE && !op->details->body)
      *wide = gir_cast(rw->builder, operands[i], gir_op_operand_type(rw->old, op, i)->dtype);
    operands[i] = *wide == GIR_NO_VALUE ? operands[i] : *wide;
  }
  gir_op_spec spec = gir_builder_spec_of(rw->builder, rw->old, op);
  spec.operands = (gir_values){operands, op->operand_count};
  if (spec.body)
    spec.body = widen_body(rw, spec.body, operands);
  gir_value first = gir_build(rw->builder, &spec);
  for (uint32_t i = 0; i < op->result_count; i++)
    state->wide[op->first_result + i] = gir_later_result(first, i);
  return first;
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  const convert_state *state = rw->state;
  gir_value *operands = gir_rewriter_operands(rw, op);
  if (!operands)
    return rw->builder->status;
  /* The casts around such an op are about to vanish. */
  if (state->widens && op->result_count && gir_op_result_type(rw->old, op, 0)->dtype == GIR_F32)
    gir_builder_stay_in_f32(rw->builder, true);
  gir_value first = op->tags->stays_f32 ? keep_in_f32(rw, op, operands)
                                        : convert_op(rw, rw->builder, rw->old, op, operands);
  for (uint32_t i = 0; i < op->result_count; i++) {
    gir_value old = op->first_result + i, value = gir_later_result(first, i);
    /* Its readers may have another dtype: those of statistics, or of an op that stays in f32. */
    if (state->is_read[old] && !state->is_state[old])
      value = gir_cast(rw->builder, value, state->converted[gir_value_type(rw->old, old)->dtype]);
    GIR_TRY(gir_rewriter_map(rw, old, value));
  }
  return GIR_OK;
}

const gir_pass_def gir_pass_convert_floats = {
    .name = "convert-floats",
    .summary = "Give the params, and all that shares their dtype, another float dtype.",
    .state_size = sizeof(convert_state),
    .prepare = prepare,
    .rewrite = rewrite,
};
