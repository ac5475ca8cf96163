/* Adds a low-rank adapter to some linear layers and experts, as the peft library does. */
#include "ops/formula.h"
#include "ops/language_model.h"
#include "passes/model/lora_targets.h"
#include "passes/model/model.h"
#include "passes/rewriter.h"

typedef struct lora_state {
  /* These are by old value. */
  const gir_layer_weight *weights;
  gir_encoding *encodings;
  int64_t *ranks; /* 0 for a weight that gets no adapter. */
} lora_state;

static gir_status prepare(gir_rewriter *rw) {
  lora_state *state = rw->state;
  const gir_adaptation *how = &rw->options->adaptation;
  state->weights = gir_find_layer_weights(&rw->scratch, rw->old);
  state->encodings = GIR_ARENA_NEW(&rw->scratch, gir_encoding, rw->old->values.count);
  state->ranks = GIR_ARENA_NEW(&rw->scratch, int64_t, rw->old->values.count);
  if (!state->weights || !state->encodings || !state->ranks)
    return gir_out_of_memory(rw->diags);
  if (how->quantizes)
    GIR_TRY(gir_choose_encodings(state->encodings, state->weights, rw->old, how, rw->diags));
  GIR_TRY(gir_choose_lora_ranks(state->ranks, state->weights, rw->old, how, rw->diags));
  gir_builder_set_metadata(rw->builder, gir_text_of(GIR_META_TRAINS), gir_text_of("lora_[AB]"));
  return rw->builder->status;
}

/* peft keeps its matrices in f32, whatever the model's dtype. */
static gir_value add_matrix(gir_rewriter *rw, const char *module, const char *matrix,
                            gir_dims shape) {
  gir_builder *b = rw->builder;
  const char *name = gir_name_format(b->context, "%s.%s.weight", module, matrix);
  if (!gir_builder_check_memory(b, name != NULL))
    return GIR_NO_VALUE;
  return gir_build_input(b, name, gir_build_type(b, GIR_F32, shape), GIR_ROLE_PARAM, NULL);
}

static gir_value add_in_f32(gir_builder *b, const gir_value *in, const void *state) {
  (void)state;
  return gir_add(b, gir_cast(b, in[0], GIR_F32), in[1]);
}

static gir_value adapt_layer(gir_rewriter *rw, const gir_op *op, gir_linear_layer layer) {
  const lora_state *state = rw->state;
  gir_builder *b = rw->builder;
  const char *module =
      *op->tags->scope ? op->tags->scope : gir_value_name(rw->old, op->first_result);
  int64_t rank = state->ranks[layer.weight];
  bool autocasts = rw->options->adaptation.autocasts;
  bool is_4bit = state->encodings[layer.weight].method == GIR_BITSANDBYTES;
  gir_value base = gir_rewriter_value(rw, op->first_result), x = gir_rewriter_operand(rw, op, 0);
  gir_dtype dtype = gir_rewriter_type(rw, base)->dtype;
  if (is_4bit) /* peft clones the result of a Linear4bit. */
    base = gir_unary(b, &gir_op_copy, base);

  gir_value down = add_matrix(rw, module, "lora_A", GIR_DIMS(rank, layer.inputs));
  gir_value up = add_matrix(rw, module, "lora_B", GIR_DIMS(layer.outputs, rank));
  x = gir_matmul(b, gir_cast(b, x, GIR_F32), gir_swap_axes(b, down, 0, 1));
  x = gir_matmul(b, x, gir_swap_axes(b, up, 0, 1));
  x = gir_times(b, x, 1); /* alpha over the rank, which costs the same whatever it is. */
  /* Under autocast the adapter's result is narrow already, and the cast comes to nothing. */
  if (autocasts || is_4bit || dtype == GIR_F32)
    return gir_add(b, base, gir_cast(b, x, dtype));
  return gir_cast(b, gir_emit_formula(b, add_in_f32, NULL, GIR_VALUES(base, x)), dtype);
}

/* peft adds the product of the factors to all the experts' weights, and saves that copy. Where the
 * weights are quantized or sharded, the rows go through the factors instead. */
static gir_value adapt_experts(gir_rewriter *rw, const gir_op *op, gir_linear_layer layer) {
  const lora_state *state = rw->state;
  gir_builder *b = rw->builder;
  gir_value rows = gir_rewriter_operand(rw, op, 0), weight = gir_rewriter_operand(rw, op, 1);
  gir_value experts = gir_rewriter_operand(rw, op, 2);
  const gir_type *type = gir_rewriter_type(rw, weight);
  const char *name = gir_value_name(rw->old, layer.weight);
  int64_t rank = state->ranks[layer.weight];
  gir_value down = add_matrix(rw, name, "lora_A", GIR_DIMS(type->dims[0], rank, layer.inputs));
  gir_value up = add_matrix(rw, name, "lora_B", GIR_DIMS(type->dims[0], layer.outputs, rank));
  down = gir_cast(b, down, type->dtype);
  up = gir_cast(b, up, type->dtype);
  if (!gir_is_quantized(&state->encodings[layer.weight]) && !rw->options->adaptation.shards) {
    weight = gir_emit(b, &gir_op_matmul, GIR_VALUES(up, down, weight), GIR_NO_ATTRS);
    return gir_build_copy(b, rw->old, op, GIR_VALUES(rows, weight, experts).items);
  }
  gir_value base = gir_build_copy(b, rw->old, op, GIR_VALUES(rows, weight, experts).items);
  rows = gir_build_copy(b, rw->old, op, GIR_VALUES(rows, down, experts).items);
  return gir_add(b, base, gir_build_copy(b, rw->old, op, GIR_VALUES(rows, up, experts).items));
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  const lora_state *state = rw->state;
  gir_linear_layer layer;
  if (gir_find_experts(&layer, rw->old, op) && state->ranks[layer.weight])
    return gir_rewriter_map(rw, op->first_result, adapt_experts(rw, op, layer));
  GIR_TRY(gir_rewriter_keep(rw, op));
  if (gir_find_linear_layer(&layer, rw->old, op) && state->ranks[layer.weight])
    return gir_rewriter_map(rw, op->first_result, adapt_layer(rw, op, layer));
  return GIR_OK;
}

const gir_pass_def gir_pass_lora = {
    .name = "lora",
    .summary = "Add low-rank adapters to linear layers and experts, and train only those.",
    .state_size = sizeof(lora_state),
    .prepare = prepare,
    .rewrite = rewrite,
};
