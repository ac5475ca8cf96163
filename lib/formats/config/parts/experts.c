/* A mixture of experts, and the shared one that every token visits. Its settings, besides those of
 * the router and the MLP:
 *
 *   moe_intermediate_size, expert_bias, expert_limit, expert_output_scale
 *   experts_transposed   the weights are [experts, in, out]
 *   interleaves_gate     the gate's two factors alternate
 *   moe_latent_size      the experts work at that width, between two projections
 *   weighs_inputs        the router's weights scale what goes in, and not what comes out
 *   shared_expert_intermediate_size, or n_shared_experts of an expert's size
 *   gates_shared_expert, runs_shared_first */
#include "formats/config/parts/feed_forward.h"

#include "formats/config/parts/parts.h"
#include "ops/promotion.h"
#include "ops/shaping.h"

/* Each token is a row for each of its experts, and the rows are sorted by expert. */
typedef struct sorted_rows {
  gir_value experts, order;
  int64_t picks;
} sorted_rows;

static int64_t expert_width(gir_tower *t) {
  return gir_size(t,
                  gir_count(t, "moe_intermediate_size") || gir_is_given(t, "moe_intermediate_size")
                      ? "moe_intermediate_size"
                      : "intermediate_size");
}

/* The values in rising order, and then where each was. */
static gir_value sort(gir_builder *b, gir_value x) {
  return gir_emit(b, &gir_op_top_k, GIR_VALUES(x),
                  GIR_ATTRS(gir_attr_dim("k", gir_builder_type_of(b, x)->dims[0]),
                            gir_attr_bool("largest", false)));
}

static gir_value through_experts(gir_tower *t, const char *name, const char *bias_name,
                                 gir_value rows, sorted_rows sorted, int64_t outputs) {
  gir_builder *b = t->b;
  gir_dim count = gir_size(t, "num_experts"), inputs = gir_last_dim(t, rows);
  gir_value weight =
      gir_flag(t, "experts_transposed")
          ? gir_swap_axes(b, gir_module_param(t, name, GIR_DIMS(count, inputs, outputs)), 1, 2)
          : gir_module_param(t, name, GIR_DIMS(count, outputs, inputs));
  gir_value biases = GIR_NO_VALUE;
  if (gir_flag(t, "expert_bias"))
    biases = gir_binary(b, &gir_op_gather, gir_module_param(t, bias_name, GIR_DIMS(count, outputs)),
                        sorted.experts);
  rows = gir_emit(b, &gir_op_grouped_matmul, GIR_VALUES(rows, weight, sorted.experts),
                  GIR_ATTRS(gir_attr_dim("picks", sorted.picks)));
  return biases == GIR_NO_VALUE ? rows : gir_add(b, rows, biases);
}

static gir_value widen(gir_tower *t, gir_value rows, sorted_rows sorted) {
  int64_t width = expert_width(t);
  if (gir_flag(t, "lacks_gate"))
    return gir_activation(t, through_experts(t, "up_proj", "up_proj_bias", rows, sorted, width),
                          "hidden_act");
  rows = through_experts(t, "gate_up_proj", "gate_up_proj_bias", rows, sorted, 2 * width);
  gir_value halves[2];
  if (gir_flag(t, "interleaves_gate"))
    for (gir_dim i = 0; i < 2; i++)
      halves[i] = gir_slice_axis(t->b, rows, -1, (gir_range){i, GIR_DIM_NONE, 2});
  else
    gir_split_last_axis(halves, t, rows, 2);
  return gir_gate(t, halves[0], halves[1], gir_limit(t, "expert_limit"));
}

static gir_value weigh_inputs(gir_builder *b, gir_value rows, gir_value weights, gir_value order) {
  weights = gir_reshape(b, weights, GIR_DIMS(gir_builder_type_of(b, rows)->dims[0], 1));
  return gir_mul(b, rows, gir_binary(b, &gir_op_gather, weights, order));
}

static gir_value weigh(gir_builder *b, const gir_value *in, const void *state) {
  (void)state;
  return gir_mul(b, gir_cast(b, in[0], gir_builder_type_of(b, in[1])->dtype), in[1]);
}

/* One kernel, as PyTorch's promotion makes it, so that no wide copy of the rows is saved. */
static gir_value weigh_results(gir_tower *t, gir_value rows, gir_value weights) {
  const gir_dim *dims = gir_builder_type_of(t->b, weights)->dims;
  if (t->b->status != GIR_OK)
    return GIR_NO_VALUE;
  weights = gir_flag(t, "mixes_in_f32") ? gir_enter_f32(t, weights) : weights;
  weights = gir_reshape(t->b, weights, GIR_DIMS(dims[0], dims[1], 1));
  return gir_flag(t, "mixes_in_f32")
             ? gir_emit_formula(t->b, weigh, NULL, GIR_VALUES(rows, weights))
             : gir_emit_promoted(t->b, &gir_op_mul, GIR_VALUES(rows, weights), GIR_NO_ATTRS);
}

/* Sorted by expert, the rows take one grouped matmul for each weight. */
gir_value gir_run_experts(gir_tower *t, gir_value tokens, gir_routing chosen) {
  gir_builder *b = t->b;
  const char *outer = gir_enter_module(t, "experts");
  bool weighs_inputs = gir_flag(t, "weighs_inputs");
  gir_dim width = gir_last_dim(t, tokens), count = gir_builder_type_of(b, tokens)->dims[0];
  sorted_rows sorted = {.picks = gir_size(t, "num_experts_per_tok")};
  gir_dim row_count = gir_dim_mul(b->context, count, sorted.picks);
  sorted.experts = sort(b, gir_reshape(b, chosen.experts, GIR_DIMS(row_count)));
  sorted.order = gir_later_result(sorted.experts, 1);
  gir_value sources = gir_div(b, sorted.order, gir_scalar_dim(b, GIR_I64, sorted.picks));
  gir_value rows = gir_binary(b, &gir_op_gather, tokens, sources);
  rows = weighs_inputs ? weigh_inputs(b, rows, chosen.weights, sorted.order) : rows;
  rows = through_experts(t, "down_proj", "down_proj_bias", widen(t, rows, sorted), sorted, width);
  rows = gir_reshape(b, gir_unsort(b, rows, sorted.order), GIR_DIMS(count, sorted.picks, width));
  rows = weighs_inputs ? rows : weigh_results(t, rows, chosen.weights);
  rows = gir_leave_f32(t, gir_reduce(b, &gir_op_reduce_sum, rows, GIR_DIMS(1), false));
  gir_leave_module(t, outer);
  return rows;
}

/* GIR_NO_VALUE if there is none. */
static gir_value shared_expert(gir_tower *t, gir_value tokens) {
  int64_t width = gir_count_or(t, "shared_expert_intermediate_size",
                               gir_count(t, "n_shared_experts") * expert_width(t));
  if (width == 0)
    return GIR_NO_VALUE;
  const char *outer = gir_enter_module(t, "shared_experts");
  gir_value result = gir_mlp(t, tokens, width);
  gir_leave_module(t, outer);
  if (!gir_flag(t, "gates_shared_expert"))
    return result;
  gir_value gate = gir_linear(t, "shared_expert_gate", tokens, 1, false);
  return gir_mul(t->b, gir_unary(t->b, &gir_op_sigmoid, gate), result);
}

static gir_value routed_experts(gir_tower *t, gir_value tokens) {
  gir_routing chosen = gir_route_tokens(t, tokens);
  int64_t latent = gir_count(t, "moe_latent_size");
  if (latent == 0)
    return gir_run_experts(t, tokens, chosen);
  bool has_bias = gir_flag(t, "mlp_bias");
  tokens = gir_run_experts(t, gir_linear(t, "fc1_latent_proj", tokens, latent, has_bias), chosen);
  return gir_linear(t, "fc2_latent_proj", tokens, t->width, has_bias);
}

static gir_value build(gir_tower *t, gir_value x) {
  gir_builder *b = t->b;
  const gir_type *type = gir_builder_type_of(b, x);
  bool is_shared_first = gir_flag(t, "runs_shared_first");
  gir_value tokens =
      gir_reshape(b, x, GIR_DIMS(gir_dim_mul(b->context, t->batch, t->seq), t->width));
  gir_value shared = is_shared_first ? shared_expert(t, tokens) : GIR_NO_VALUE;
  x = gir_scale_by(t, routed_experts(t, tokens), "expert_output_scale");
  shared = is_shared_first ? shared : shared_expert(t, tokens);
  return gir_reshape(b, shared == GIR_NO_VALUE ? x : gir_add(b, x, shared), gir_type_dims(type));
}

const gir_part gir_part_experts = {build};
