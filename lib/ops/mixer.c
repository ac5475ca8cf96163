/* The causal convolution, the gated delta rule and the selective scan. */
#include "ops/mixer.h"

#include "ops/generation.h"
#include "ops/rules.h"

#include <inttypes.h>

enum { BATCH, SEQ, HEADS, WIDTH, RANK };
enum { CHANNELS = 2, CONV_RANK };

static const gir_type *operand(const gir_infer *in, size_t index) {
  return in->operands[gir_mixer_offset(in->op) + index];
}

static bool has_operand(const gir_infer *in, size_t index) {
  return gir_mixer_offset(in->op) + index < in->operand_count;
}

/* An optional operand that is absent passes. */
static gir_status check(gir_infer *in, size_t index, const char *role, gir_dims wanted) {
  return has_operand(in, index)
             ? gir_check_shape(in, gir_mixer_offset(in->op) + index, role, wanted)
             : GIR_OK;
}

static gir_status check_rank(gir_infer *in, size_t index, size_t rank, const char *form) {
  if (operand(in, index)->rank == rank)
    return GIR_OK;
  index += gir_mixer_offset(in->op);
  return gir_infer_error(in, "operand %zu must be %s, but it is %s", index + 1, form,
                         gir_infer_operand_text(in, index));
}

static gir_status infer_results(gir_infer *in) {
  const gir_type *x = operand(in, GIR_MIXER_X), *state = operand(in, GIR_MIXER_STATE);
  for (size_t i = 0; i < in->operand_count; i++)
    GIR_TRY(gir_check_dtype(in, i, GIR_FLOATS));
  if (gir_mixer_offset(in->op) == 0) {
    GIR_TRY(gir_infer_result_like(in, x));
    bool is_conv = in->op->def->kernel == GIR_KERNEL_CAUSAL_CONV;
    return gir_infer_result(in, is_conv ? state->dtype : gir_accumulator_dtype(state->dtype),
                            gir_type_dims(state));
  }
  GIR_TRY(gir_check_shape(in, GIR_MIXER_Y, "dy", gir_type_dims(x)));
  GIR_TRY(gir_check_shape(in, GIR_MIXER_NEXT, "the next state's gradient", gir_type_dims(state)));
  for (size_t i = GIR_MIXER_RESULTS; i < in->operand_count; i++)
    GIR_TRY(gir_infer_result_like(in, in->operands[i]));
  return GIR_OK;
}

/* Only the operands are kept: the kernels compute the states between the tokens again. */
static void emit_gradient(gir_backward *g, const gir_op_def *def) {
  gir_value operands[GIR_MIXER_RESULTS + GIR_MAX_MIXER_OPERANDS];
  size_t count = 0;
  for (; count < GIR_MIXER_RESULTS; count++) {
    const gir_type *type = gir_builder_type_of(g->builder, g->op->first_result + (gir_value)count);
    operands[count] = g->dy[count] != GIR_NO_VALUE
                          ? g->dy[count]
                          : gir_zeros(g->builder, type->dtype, gir_type_dims(type));
  }
  for (size_t i = 0; i < g->op->operand_count; i++)
    operands[count++] = g->op->operands[i];
  gir_value first = gir_emit_like_forward(g, def, (gir_values){operands, count}, GIR_NO_ATTRS);
  for (size_t i = 0; i < g->op->operand_count; i++)
    if (gir_wants(g, i))
      g->dx[i] = gir_later_result(first, i);
}

static const char *state_name(const gir_op *op) {
  return gir_op_is(op, &gir_op_causal_conv) ? "conv_state" : "recurrent_state";
}

static gir_value prefill(gir_generating *g) {
  gir_value y = gir_generate_unchanged(g);
  gir_keep_state(g, state_name(g->op), gir_later_result(y, GIR_MIXER_NEXT));
  return y;
}

static gir_value decode(gir_generating *g) {
  gir_value operands[GIR_MAX_MIXER_OPERANDS];
  /* No shape has the context's length if no layer attends, but it stays a dim that can be given. */
  gir_builder_assume(g->builder, (gir_assumption){g->context, {0, INT64_MAX}});
  memcpy(operands, g->operands, g->op->operand_count * sizeof *operands);
  gir_value past = operands[GIR_MIXER_STATE] =
      gir_past_state(g, state_name(g->op), gir_op_result_type(g->graph, g->op, GIR_MIXER_NEXT));
  gir_value y = gir_build_copy(g->builder, g->graph, g->op, operands);
  gir_update_state(g, state_name(g->op), past, gir_later_result(y, GIR_MIXER_NEXT));
  return y;
}

static const gir_generation_rule carry_state = {.prefill = prefill, .decode = decode};

/* A gradient is twice the forward work. Doing that again is work too, but no part of matmul_flops.
 */
static gir_counts in_direction(const gir_op *op, gir_int128 multiply_adds, gir_int128 others) {
  gir_counts forward = {.flops = 2 * multiply_adds + others, .matmul_flops = 2 * multiply_adds};
  return gir_mixer_offset(op) == 0
             ? forward
             : (gir_counts){.flops = 3 * forward.flops, .matmul_flops = 2 * forward.matmul_flops};
}

static gir_status infer_causal_conv(gir_infer *in) {
  GIR_TRY(check_rank(in, GIR_MIXER_STATE, CONV_RANK, "[batch, slots, channels]"));
  GIR_TRY(check_rank(in, GIR_MIXER_X, CONV_RANK, "[batch, seq, channels]"));
  GIR_TRY(check_rank(in, GIR_CONV_FILTER, CONV_RANK, "[channels, 1, taps]"));
  const gir_dim *x = operand(in, GIR_MIXER_X)->dims;
  gir_dim slots = operand(in, GIR_MIXER_STATE)->dims[SEQ];
  gir_dim taps = operand(in, GIR_CONV_FILTER)->dims[2];
  int64_t dilation = gir_op_dim(in->op, "dilation");
  GIR_TRY(gir_check_positive(in, "dilation", dilation));
  GIR_TRY(check(in, GIR_MIXER_STATE, "the state", GIR_DIMS(x[BATCH], slots, x[CHANNELS])));
  GIR_TRY(check(in, GIR_CONV_FILTER, "the weight", GIR_DIMS(x[CHANNELS], 1, taps)));
  GIR_TRY(check(in, GIR_CONV_BIAS, "the bias", GIR_DIMS(x[CHANNELS])));
  if (gir_dim_is_static(slots) && gir_dim_is_static(taps) && slots / dilation < taps - 1)
    return gir_infer_error(in,
                           "the state has %" PRId64 " slots, too few for %" PRId64
                           " taps that lie %" PRId64 " apart",
                           slots, taps, dilation);
  return infer_results(in);
}

static gir_counts count_causal_conv(const gir_graph *graph, const gir_op *op) {
  size_t at = gir_mixer_offset(op);
  gir_int128 elements = gir_operand_elements(graph, op, at + GIR_MIXER_X);
  return in_direction(op, elements * gir_op_operand_type(graph, op, at + GIR_CONV_FILTER)->dims[2],
                      elements *
                          ((at + GIR_CONV_BIAS < op->operand_count) + gir_op_bool(op, "silu")));
}

static void causal_conv_gradient(gir_backward *g) { emit_gradient(g, &gir_op_causal_conv_grad); }

#define CONV_SPECS GIR_SPECS({"dilation", GIR_ATTR_INT, GIR_DEFAULTED, 1}, {"silu", GIR_ATTR_BOOL})

const gir_op_def gir_op_causal_conv = {
    .name = "causal_conv",
    .summary = "`state, x, w, bias?`: convolves each channel of [batch, seq, channels] with its "
               "own row of [channels, 1, taps], whose last tap meets the token itself, and then "
               "applies any `silu`. The state is the tokens before x, as [batch, slots, channels]. "
               "The second result is the next state.",
    .operands = {3, 4},
    .traits = GIR_PURE | GIR_CARRIES_STATE,
    .kernel = GIR_KERNEL_CAUSAL_CONV,
    .attrs = CONV_SPECS,
    .infer = infer_causal_conv,
    .gradient = causal_conv_gradient,
    .generation = &carry_state,
    .sharding = &gir_shard_causal_conv,
    .count = count_causal_conv,
};

const gir_op_def gir_op_causal_conv_grad = {
    .name = "causal_conv_grad",
    .summary = "`dy, dnext, state, x, w, bias?`: the gradient of each operand of a causal_conv.",
    .operands = {5, 6},
    .traits = GIR_PURE,
    .kernel = GIR_KERNEL_CAUSAL_CONV,
    .attrs = CONV_SPECS,
    .infer = infer_causal_conv,
    .sharding = &gir_shard_causal_conv,
    .count = count_causal_conv,
};

/* The state, the values, the queries and the keys, which both recurrences have in these places. */
static gir_status check_heads(gir_infer *in, const char *keys_role) {
  GIR_TRY(check_rank(in, GIR_MIXER_X, RANK, "[batch, seq, heads, value_dim]"));
  GIR_TRY(check_rank(in, GIR_DELTA_Q, RANK, "[batch, seq, groups, key_dim]"));
  const gir_dim *x = operand(in, GIR_MIXER_X)->dims, *q = operand(in, GIR_DELTA_Q)->dims;
  int64_t chunk = gir_op_dim(in->op, "chunk");
  gir_dim group;
  if (chunk < 0 || chunk > GIR_MAX_CHUNK)
    return gir_infer_error(in, "chunk must lie between 0 and %d, not %" PRId64, GIR_MAX_CHUNK,
                           chunk);
  for (size_t i = GIR_DELTA_Q; i <= GIR_DELTA_K; i++)
    GIR_TRY(check(in, i, keys_role, GIR_DIMS(x[BATCH], x[SEQ], q[HEADS], q[WIDTH])));
  GIR_TRY(
      check(in, GIR_MIXER_STATE, "the state", GIR_DIMS(x[BATCH], x[HEADS], q[WIDTH], x[WIDTH])));
  return gir_check_divides(&group, in, x[HEADS], "heads", q[HEADS], "groups");
}

static bool decays_by_key(const gir_type *decay, bool is_delta_rule) {
  return decay->rank == (is_delta_rule ? RANK : 2);
}

gir_recurrence gir_recurrence_of(const gir_graph *graph, const gir_op *op) {
  size_t at = gir_mixer_offset(op);
  const gir_dim *x = gir_op_operand_type(graph, op, at + GIR_MIXER_X)->dims;
  const gir_dim *q = gir_op_operand_type(graph, op, at + GIR_DELTA_Q)->dims;
  bool is_delta_rule = GIR_OP_IS_ONE_OF(op, &gir_op_delta_rule, &gir_op_delta_rule_grad);
  return (gir_recurrence){.batch = x[BATCH],
                          .steps = x[SEQ],
                          .heads = x[HEADS],
                          .groups = q[HEADS],
                          .key_width = q[WIDTH],
                          .value_width = x[WIDTH],
                          .chunk = x[SEQ] > 1 ? gir_op_dim(op, "chunk") : 0,
                          .is_delta_rule = is_delta_rule,
                          .decays_by_key = decays_by_key(
                              gir_op_operand_type(graph, op, at + GIR_DELTA_DECAY), is_delta_rule)};
}

/* In chunks, the products are whole squares, with no discount for being causal. */
static gir_counts count_recurrence(const gir_graph *graph, const gir_op *op) {
  gir_recurrence r = gir_recurrence_of(graph, op);
  gir_int128 state = (gir_int128)r.heads * r.key_width * r.value_width;
  /* The delta rule reads the state with the key, as well as writing it and reading it out. */
  int passes = r.is_delta_rule ? 3 : 2;
  if (r.chunk == 0)
    return in_direction(op, 0, (2 * passes + 1) * state * r.batch * r.steps);
  gir_int128 chunks = (gir_int128)r.batch * gir_ceil_div(r.steps, r.chunk);
  gir_int128 key_rows = r.is_delta_rule ? 3 * (gir_int128)r.heads : r.groups;
  gir_int128 value_rows = (gir_int128)(passes - 1) * r.heads;
  gir_int128 square = (gir_int128)r.chunk * r.chunk;
  return in_direction(op,
                      chunks * (square * (key_rows * r.key_width + value_rows * r.value_width) +
                                passes * state * r.chunk),
                      chunks * 2 * (square * r.heads + state));
}

static gir_status infer_delta_rule(gir_infer *in) {
  GIR_TRY(check_heads(in, "each of q and k"));
  gir_shape decay = gir_type_shape(operand(in, GIR_MIXER_X));
  GIR_TRY(check(in, GIR_DELTA_BETA, "beta", (gir_dims){decay.dims, WIDTH}));
  decay.dims[WIDTH] = operand(in, GIR_DELTA_Q)->dims[WIDTH];
  decay.rank = decays_by_key(operand(in, GIR_DELTA_DECAY), true) ? RANK : WIDTH;
  GIR_TRY(check(in, GIR_DELTA_DECAY, "the decay", gir_shape_dims(&decay)));
  return infer_results(in);
}

static void delta_rule_gradient(gir_backward *g) { emit_gradient(g, &gir_op_delta_rule_grad); }

#define DELTA_SPECS GIR_SPECS({"chunk", GIR_ATTR_INT, GIR_DEFAULTED, 64})

const gir_op_def gir_op_delta_rule = {
    .name = "delta_rule",
    .summary =
        "`state, v, q, k, g, beta`: gated linear attention on [batch, seq, heads, dim]; q and k "
        "may have fewer heads, and are scaled to unit length. For each token, a head's state S of "
        "[key_dim, value_dim] is multiplied by exp(g), gains k beta (v - k' S), and gives q' S / "
        "sqrt(key_dim). g has an entry for each head, or for each of its key dims. The second "
        "result is the next state. `chunk` tokens at a time are costed as matrix products.",
    .operands = {6, 6},
    .traits = GIR_PURE | GIR_CARRIES_STATE,
    .kernel = GIR_KERNEL_RECURRENCE,
    .attrs = DELTA_SPECS,
    .infer = infer_delta_rule,
    .gradient = delta_rule_gradient,
    .generation = &carry_state,
    .sharding = &gir_shard_delta_rule,
    .count = count_recurrence,
};

const gir_op_def gir_op_delta_rule_grad = {
    .name = "delta_rule_grad",
    .summary =
        "`dy, dnext, state, v, q, k, g, beta`: the gradient of each operand of a delta_rule.",
    .operands = {8, 8},
    .traits = GIR_PURE,
    .kernel = GIR_KERNEL_RECURRENCE,
    .attrs = DELTA_SPECS,
    .infer = infer_delta_rule,
    .sharding = &gir_shard_delta_rule,
    .count = count_recurrence,
};

static gir_status infer_selective_scan(gir_infer *in) {
  GIR_TRY(check_heads(in, "each of C and B"));
  gir_dims x = gir_type_dims(operand(in, GIR_MIXER_X));
  gir_dim rates[] = {x.items[HEADS], operand(in, GIR_SCAN_C)->dims[WIDTH]};
  bool by_key = decays_by_key(operand(in, GIR_SCAN_A), false);
  if (by_key && gir_op_dim(in->op, "chunk") != 0)
    return gir_infer_error(in, "a scan in chunks needs one A for each head");
  GIR_TRY(check(in, GIR_SCAN_A, "A", (gir_dims){rates, by_key ? 2 : 1}));
  GIR_TRY(check(in, GIR_SCAN_DT, "dt", (gir_dims){x.items, WIDTH}));
  GIR_TRY(check(in, GIR_SCAN_DT_BIAS, "the bias of dt", (gir_dims){rates, 1}));
  GIR_TRY(check(in, GIR_SCAN_D, "D", (gir_dims){rates, 1}));
  GIR_TRY(check(in, GIR_SCAN_GATE, "the gate", x));
  return infer_results(in);
}

static void scan_gradient(gir_backward *g) { emit_gradient(g, &gir_op_selective_scan_grad); }

#define SCAN_SPECS                                                                                 \
  GIR_SPECS({"chunk", GIR_ATTR_INT}, {"min", GIR_ATTR_FLOAT}, {"max", GIR_ATTR_FLOAT, GIR_OPTIONAL})

const gir_op_def gir_op_selective_scan = {
    .name = "selective_scan",
    .summary =
        "`state, x, C, B, A, dt, dt_bias, D, gate?`: Mamba's scan on [batch, seq, heads, dim]; C "
        "and B may have fewer heads. A token's step s is softplus(dt + dt_bias), kept between "
        "`min` and `max`. A head's state S of [state_dim, dim] is multiplied by exp(s A), gains s "
        "B x, and gives (C' S + D x) silu(gate). A has an entry for each head, or for each of its "
        "state dims. The second result is the next state. `chunk` tokens at a time are costed as "
        "matrix products, as in Mamba 2.",
    .operands = {8, 9},
    .traits = GIR_PURE | GIR_CARRIES_STATE,
    .kernel = GIR_KERNEL_RECURRENCE,
    .attrs = SCAN_SPECS,
    .infer = infer_selective_scan,
    .gradient = scan_gradient,
    .generation = &carry_state,
    .sharding = &gir_shard_selective_scan,
    .count = count_recurrence,
};

const gir_op_def gir_op_selective_scan_grad = {
    .name = "selective_scan_grad",
    .summary = "`dy, dnext, state, x, C, B, A, dt, dt_bias, D, gate?`: the gradient of each "
               "operand of a selective_scan.",
    .operands = {10, 11},
    .traits = GIR_PURE,
    .kernel = GIR_KERNEL_RECURRENCE,
    .attrs = SCAN_SPECS,
    .infer = infer_selective_scan,
    .sharding = &gir_shard_selective_scan,
    .count = count_recurrence,
};
