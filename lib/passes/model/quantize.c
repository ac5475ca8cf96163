/* Stores the weights of linear layers and experts in a narrow type, with scales beside them. */
#include "analysis/stored.h"
#include "ops/emit.h"
#include "ops/language_model.h"
#include "passes/model/model.h"
#include "passes/rewriter.h"

typedef struct quantize_state {
  /* These are by old value. */
  const gir_layer_weight *weights;
  gir_encoding *encodings;
  gir_value *scales;
  gir_buffer stored_bits, frozen; /* For the metadata. */
} quantize_state;

/* bitsandbytes replaces only linear layers, and transformers' experts are none. */
static bool suits(const gir_encoding *encoding, const gir_graph *graph,
                  const gir_layer_weight *weight) {
  if (weight->kind == GIR_EXPERTS_LAYER)
    return encoding->method != GIR_BITSANDBYTES && weight->other_uses == 0;
  return weight->kind == GIR_PLAIN_LAYER && weight->other_uses == 0 &&
         !strstr(gir_value_name(graph, weight->layer.weight), ".lora_");
}

gir_status gir_choose_encodings(gir_encoding *out, const gir_layer_weight *weights,
                                const gir_graph *graph, const gir_adaptation *how,
                                gir_diags *diags) {
  if (how->encoding.bits == 0)
    GIR_TRY(gir_read_encodings(out, graph, diags));
  for (size_t i = 0; i < graph->inputs.count; i++) {
    gir_value value = graph->inputs.items[i].value;
    if (how->encoding.bits > 0 && suits(&how->encoding, graph, &weights[value]))
      out[value] = how->encoding;
    else if (how->converts_floats && !gir_is_quantized(&out[value]))
      out[value] = (gir_encoding){0};
  }
  return GIR_OK;
}

/* A weight that anything else reads, as an embedding is, keeps its ops and only changes size. */
static bool is_replaced(const quantize_state *state, gir_value old) {
  return gir_is_quantized(&state->encodings[old]) && state->weights[old].kind != GIR_NO_LAYER &&
         state->weights[old].other_uses == 0;
}

static void note_bytes(quantize_state *state, const char *name, const gir_type *type,
                       double bytes) {
  if (gir_type_is_static(type) && gir_type_elements(type) > 0 && bytes > 0)
    gir_buffer_format(&state->stored_bits, "%.17g %s\n",
                      8 * bytes / (double)gir_type_elements(type), name);
}

static double element_bytes(const gir_encoding *encoding, const gir_type *type) {
  return gir_type_is_static(type) ? (double)gir_type_elements(type) * encoding->bits / 8 : 0;
}

static double side_bytes(const quantize_state *state, const gir_type *type, gir_value old) {
  return gir_type_is_static(type) && state->weights[old].kind != GIR_NO_LAYER
             ? gir_side_bytes(&state->encodings[old], type, state->weights[old].layer)
             : 0;
}

static gir_dim blocks_along(gir_context *context, gir_dim length, double block) {
  return block > 0 ? gir_dim_ceil_div(context, length, (gir_dim)block) : 1;
}

/* The scales take the bytes of all that lies beside the elements. */
static gir_value add_scales(gir_rewriter *rw, gir_value old) {
  quantize_state *state = rw->state;
  const gir_value_info *info = &rw->old->values.items[old];
  const gir_encoding *e = &state->encodings[old];
  gir_linear_layer layer = state->weights[old].layer;
  gir_shape grid = gir_type_shape(info->type);
  grid.dims[grid.rank - 1 - layer.stores_outputs_first] =
      blocks_along(rw->context, layer.outputs, e->block_outputs);
  grid.dims[grid.rank - 2 + layer.stores_outputs_first] =
      blocks_along(rw->context, layer.inputs, e->block_inputs);
  gir_dtype dtype = e->block_bits < 16 ? GIR_F8E4M3 : e->block_bits < 32 ? GIR_F16 : GIR_F32;
  const gir_type *type = gir_build_type(rw->builder, dtype, gir_shape_dims(&grid));
  double bytes = side_bytes(state, info->type, old);
  if (bytes == 0 && e->block_bits == 0) /* They lie among the elements, as in GGUF. */
    return gir_expand(rw->builder, gir_scalar(rw->builder, GIR_F32, 1), gir_shape_dims(&grid));
  const char *name = gir_name_format(rw->context, "%s_scale", info->name);
  if (!gir_builder_check_memory(rw->builder, name != NULL))
    return GIR_NO_VALUE;
  note_bytes(state, name, type, bytes);
  return gir_build_input(rw->builder, name, type, GIR_ROLE_BUFFER, NULL);
}

static void encode_input(gir_rewriter *rw, const gir_input *input) {
  quantize_state *state = rw->state;
  gir_builder *b = rw->builder;
  gir_value old = input->value;
  const gir_value_info *info = &rw->old->values.items[old];
  const gir_encoding *e = &state->encodings[old];
  if (!is_replaced(state, old)) {
    note_bytes(state, info->name, info->type,
               element_bytes(e, info->type) + side_bytes(state, info->type, old));
    if (gir_is_quantized(e))
      gir_buffer_format(&state->frozen, "\n%s", info->name);
    return;
  }
  b->position = input->position;
  note_bytes(state, info->name, info->type, element_bytes(e, info->type));
  rw->map[old] = gir_build_input(
      b, info->name, gir_build_type(b, e->dtype, gir_type_dims(info->type)), GIR_ROLE_PARAM, NULL);
  state->scales[old] = add_scales(rw, old);
}

static void note(gir_builder *b, const char *key, const gir_buffer *text) {
  if (gir_builder_check_memory(b, !text->failed) && text->size > 0)
    gir_builder_set_metadata(b, gir_text_of(key), (gir_text){text->data, text->size});
}

static gir_status prepare(gir_rewriter *rw) {
  quantize_state *state = rw->state;
  const gir_graph *old = rw->old;
  state->weights = gir_find_layer_weights(&rw->scratch, old);
  state->encodings = GIR_ARENA_NEW(&rw->scratch, gir_encoding, old->values.count);
  state->scales = GIR_ARENA_NEW(&rw->scratch, gir_value, old->values.count);
  bool *skipped = GIR_ARENA_NEW(&rw->scratch, bool, old->inputs.count);
  if (!state->weights || !state->encodings || !state->scales || !skipped)
    return gir_out_of_memory(rw->diags);
  GIR_TRY(gir_choose_encodings(state->encodings, state->weights, old, &rw->options->adaptation,
                               rw->diags));
  const char *frozen = gir_graph_metadata(old, GIR_META_FROZEN);
  gir_buffer_string(&state->frozen, frozen ? frozen : "");
  for (size_t i = 0; i < old->inputs.count; i++) {
    skipped[i] = is_replaced(state, old->inputs.items[i].value);
    encode_input(rw, &old->inputs.items[i]);
  }
  if (rw->options->adaptation.encoding.bits > 0 && rw->builder->graph->inputs.count == 0)
    gir_warning(rw->diags, gir_context_location(rw->context, 0),
                "there is no linear layer whose weight can be quantized");
  note(rw->builder, GIR_META_STORED_BITS, &state->stored_bits);
  note(rw->builder, GIR_META_FROZEN, &state->frozen);
  rw->skipped_inputs = skipped;
  return rw->builder->status;
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  const quantize_state *state = rw->state;
  gir_builder *b = rw->builder;
  gir_linear_layer layer;
  if (gir_op_is(op, &gir_op_transpose) && is_replaced(state, op->operands[0]))
    return GIR_OK;
  bool has_experts = gir_find_experts(&layer, rw->old, op);
  if (!(has_experts || gir_find_linear_layer(&layer, rw->old, op)) ||
      !is_replaced(state, layer.weight))
    return gir_rewriter_keep(rw, op);
  gir_value x = gir_rewriter_operand(rw, op, 0), weight = gir_rewriter_value(rw, layer.weight);
  gir_value scales = state->scales[layer.weight];
  gir_value third = op->operand_count > 2 ? gir_rewriter_operand(rw, op, 2) : GIR_NO_VALUE;
  gir_attr method = gir_attr_word("method", gir_method_name(state->encodings[layer.weight].method));
  if (!layer.stores_outputs_first) {
    weight = gir_swap_axes(b, weight, -1, -2);
    scales = gir_swap_axes(b, scales, -1, -2);
  }
  if (has_experts)
    return gir_rewriter_map(rw, op->first_result,
                            gir_emit(b, op->def, GIR_VALUES(x, weight, third, scales),
                                     GIR_ATTRS(*gir_op_attr(op, "picks"), method)));
  const gir_value operands[] = {x, weight, scales, third};
  return gir_rewriter_map(rw, op->first_result,
                          gir_emit(b, &gir_op_quantized_matmul,
                                   (gir_values){operands, op->operand_count + 1U},
                                   GIR_ATTRS(method)));
}

static void release(void *untyped) {
  quantize_state *state = untyped;
  gir_buffer_free(&state->stored_bits);
  gir_buffer_free(&state->frozen);
}

const gir_pass_def gir_pass_quantize_weights = {
    .name = "quantize-weights",
    .summary = "Store the weights of linear layers and experts in a narrow type.",
    .state_size = sizeof(quantize_state),
    .prepare = prepare,
    .rewrite = rewrite,
    .release = release,
};

/* A Linear4bit casts its input and its bias to the compute dtype, and its result back. Autocast has
 * the last word on the product. */
static gir_status cast_around_product(gir_rewriter *rw, const gir_op *op) {
  enum { X, BIAS = 3 };
  bool is_4bit = gir_op_is(op, &gir_op_quantized_matmul) && gir_op_method(op) == GIR_BITSANDBYTES;
  gir_value *operands = is_4bit ? gir_rewriter_operands(rw, op) : NULL;
  if (!operands)
    return gir_rewriter_keep(rw, op);
  const char *autocast = gir_graph_metadata(rw->old, GIR_META_AUTOCAST);
  gir_dtype dtype;
  if (!autocast || !gir_dtype_parse(&dtype, gir_text_of(autocast)))
    dtype = rw->options->adaptation.compute_dtype;
  for (size_t i = X; i < op->operand_count; i += BIAS)
    operands[i] = gir_cast(rw->builder, operands[i], dtype);
  gir_value result = gir_build_copy(rw->builder, rw->old, op, operands);
  return gir_rewriter_map(rw, op->first_result,
                          gir_cast(rw->builder, result, gir_op_result_type(rw->old, op, 0)->dtype));
}

const gir_pass_def gir_pass_compute_dtype = {
    .name = "compute-dtype",
    .summary = "Run bitsandbytes' 4-bit products in their own dtype.",
    .rewrite = cast_around_product,
};
