/* -autocast: the dtypes in which torch.autocast("cuda") runs a graph. The lists of ops are those
 * of ATen/autocast_mode.h. */
#include "analysis/overwrites.h"
#include "ops/encoding.h"
#include "ops/language_model.h"
#include "ops/promotion.h"

#include "passes/rewriter.h"
#include "passes/training/training.h"

static const gir_op_def *const run_narrow[] = {&gir_op_matmul, &gir_op_conv, &gir_op_conv_transpose,
                                               &gir_op_attention, NULL};

static const gir_op_def *const run_in_f32[] = {
    &gir_op_acos,       &gir_op_asin,        &gir_op_cosh,
    &gir_op_exp,        &gir_op_log,         &gir_op_reciprocal,
    &gir_op_rsqrt,      &gir_op_sinh,        &gir_op_tan,
    &gir_op_pow,        &gir_op_softplus,    &gir_op_layer_norm,
    &gir_op_rms_norm,   &gir_op_group_norm,  &gir_op_resize,
    &gir_op_softmax,    &gir_op_log_softmax, &gir_op_cumsum,
    &gir_op_reduce_sum, &gir_op_reduce_prod, NULL};

/* They are not elementwise, but their operands may be of any one float dtype. */
static const gir_op_def *const run_in_widest[] = {
    &gir_op_concat, &gir_op_pad,           &gir_op_scatter_elements,      &gir_op_scatter_nd,
    &gir_op_join,   &gir_op_slice_scatter, &gir_op_slice_reshape_scatter, NULL};

/* The graph, or the body of one of its ops. */
typedef struct region {
  gir_builder *b;
  const gir_graph *old;
  gir_value *map;
} region;

/* A zeroed one has nothing yet. */
typedef struct conversion {
  bool is_made;
  gir_value value;
} conversion;

typedef struct autocast_state {
  gir_dtype narrow;
  /* The rest are by old value. */
  conversion *cached;  /* Of weights, which autocast narrows only once. */
  conversion *crossed; /* Into or out of the ops that stay in f32. */
  gir_dtype *entered;  /* For a result of those ops: the dtype that came in, and so goes out. */
} autocast_state;

gir_dtype gir_autocast_dtype(gir_sdpa_level gpu) {
  return gpu == GIR_SDPA_BEFORE_AMPERE ? GIR_F16 : GIR_BF16;
}

/* Autocast leaves f64 alone. */
static bool is_eligible(gir_dtype dtype) {
  return dtype == GIR_F32 || dtype == GIR_BF16 || dtype == GIR_F16;
}

/* A Python number has no dtype of its own, so it is made where it is read, in its reader's. */
static bool is_number(const gir_graph *graph, const gir_op *op) {
  return gir_op_is(op, &gir_op_const) && gir_op_result_type(graph, op, 0)->rank == 0 &&
         is_eligible(gir_op_result_type(graph, op, 0)->dtype);
}

static gir_dtype dtype_of(const region *r, gir_value value) {
  return gir_builder_type_of(r->b, value)->dtype;
}

static bool is_float_tensor(const region *r, gir_value old) {
  return is_eligible(gir_value_type(r->old, old)->dtype) &&
         !is_number(r->old, gir_value_producer(r->old, old));
}

/* `value` is what `old` has become, unless that is a number. */
static gir_value convert(const region *r, gir_value old, gir_value value, gir_dtype dtype) {
  const gir_op *producer = gir_value_producer(r->old, old);
  if (is_number(r->old, producer))
    return gir_const(r->b, gir_build_type(r->b, dtype, (gir_dims){0}),
                     *gir_op_attr(producer, "value"));
  return is_eligible(gir_value_type(r->old, old)->dtype) ? gir_cast(r->b, value, dtype) : value;
}

static gir_value restore(const region *r, gir_value old, gir_value value) {
  return convert(r, old, value, gir_value_type(r->old, old)->dtype);
}

/* Gives how many tensors of floats there are. Without any, the dtype is that of the numbers. */
static size_t widest(gir_dtype *out, const region *r, const gir_op *op, const gir_value *operands) {
  size_t count = 0;
  *out = GIR_F32;
  for (size_t i = 0; i < op->operand_count; i++) {
    gir_dtype old = gir_op_operand_type(r->old, op, i)->dtype;
    if (is_float_tensor(r, op->operands[i]))
      *out =
          count++ ? gir_promote_floats(*out, dtype_of(r, operands[i])) : dtype_of(r, operands[i]);
    else if (count == 0 && is_eligible(old))
      *out = old;
  }
  return count;
}

/* Autocast casts a linear layer's weight before it is transposed, so that too waits for its reader.
 */
static bool transposes_weight(const gir_graph *graph, const gir_op *op) {
  return gir_op_is(op, &gir_op_transpose) && gir_value_is_weight(graph, op->operands[0]);
}

static gir_value narrow(gir_rewriter *rw, const region *r, gir_value old, gir_value value) {
  autocast_state *state = rw->state;
  const gir_op *producer = gir_value_producer(r->old, old);
  bool is_transposed = transposes_weight(r->old, producer);
  gir_value weight = is_transposed ? producer->operands[0] : old;
  if (!gir_value_is_weight(r->old, weight))
    return convert(r, old, value, state->narrow);
  conversion *cached = &state->cached[weight];
  if (!cached->is_made)
    *cached = (conversion){true, convert(r, weight, r->map[weight], state->narrow)};
  return is_transposed ? gir_build_copy(r->b, r->old, producer, &cached->value) : cached->value;
}

static gir_value apply(gir_rewriter *rw, const region *r, const gir_op *op, gir_value *operands);

static gir_value apply_to_body(gir_rewriter *rw, const region *outer, const gir_op *op,
                               gir_value *operands) {
  const gir_graph *body = op->details->body;
  gir_builder b;
  region r = {&b, body, GIR_ARENA_NEW(&rw->scratch, gir_value, body->values.count)};
  if (!gir_builder_check_memory(outer->b, r.map != NULL) || !r.map)
    return GIR_NO_VALUE;
  gir_builder_init_body(&b, outer->b);
  for (size_t i = 0; i < op->operand_count; i++)
    r.map[body->inputs.items[i].value] = gir_body_input(&b, dtype_of(outer, operands[i]));
  GIR_FOR_EACH_OP (inner, body) {
    gir_value read[GIR_MAX_ELEMENTWISE_OPERANDS] = {0};
    for (size_t i = 0; i < inner->operand_count; i++)
      read[i] = r.map[inner->operands[i]];
    if (!is_number(body, inner))
      r.map[inner->first_result] = apply(rw, &r, inner, read);
  }
  for (size_t i = 0; i < body->outputs.count; i++) {
    gir_value old = body->outputs.items[i].value;
    gir_build_output(&b, NULL, is_float_tensor(&r, old) ? r.map[old] : restore(&r, old, r.map[old]),
                     GIR_NO_VALUE);
  }
  gir_op_spec spec = gir_builder_spec_of(outer->b, outer->old, op);
  spec.operands = (gir_values){operands, op->operand_count};
  spec.body = gir_builder_finish_body(&b, outer->b);
  return gir_build(outer->b, &spec);
}

/* An op that no list has keeps the dtypes that it had, unless it has only one float operand, or its
 * kernel takes any mixture. */
static bool takes_any_floats(const gir_op *op, size_t tensors) {
  if (gir_op_is(op, &gir_op_opaque) || op->def->kernel == GIR_KERNEL_SCALING)
    return false;
  if (gir_op_is(op, &gir_op_quantized_matmul))
    return op->operand_count == 3; /* Its scales may have any dtype, but a bias may not. */
  if (gir_op_is(op, &gir_op_batch_norm) || gir_op_maps_elements(op))
    return true;
  return tensors == 1 && !gir_op_has_trait(op, GIR_TYPED_BY_CALLER) &&
         op->def->kernel != GIR_KERNEL_MATMUL && op->def->kernel != GIR_KERNEL_CONV;
}

/* A quantized product's input and bias are narrowed. bitsandbytes has casts of its own. */
static bool is_narrowed(const gir_op *op, size_t operand) {
  enum { X, BIAS = 3 };
  if (gir_op_is(op, &gir_op_quantized_matmul))
    return gir_op_method(op) != GIR_BITSANDBYTES && (operand == X || operand == BIAS);
  return gir_op_is_among(op, run_narrow);
}

static gir_value apply(gir_rewriter *rw, const region *r, const gir_op *op, gir_value *operands) {
  gir_dtype dtype;
  size_t tensors = widest(&dtype, r, op, operands);
  bool is_f64 = op->operand_count && gir_op_operand_type(r->old, op, 0)->dtype == GIR_F64;
  bool is_wide = !is_f64 && gir_op_is_among(op, run_in_f32);
  for (size_t i = op->operand_count; i-- > 0;) { /* PyTorch casts the last operand first. */
    gir_value old = op->operands[i];
    if (is_narrowed(op, i))
      operands[i] = narrow(rw, r, old, operands[i]);
    else if (is_wide || gir_op_is_among(op, run_in_widest))
      operands[i] = convert(r, old, operands[i], is_wide ? GIR_F32 : dtype);
    else if (!takes_any_floats(op, tensors))
      operands[i] = restore(r, old, operands[i]);
    else if (!is_float_tensor(r, old))
      operands[i] = convert(r, old, operands[i], dtype);
  }
  gir_values all = {operands, op->operand_count};
  const gir_op_def *arithmetic = gir_promoted_arithmetic(op);
  if (arithmetic)
    return gir_emit_promoted(r->b, arithmetic, all, GIR_NO_ATTRS);
  if (op->details->body)
    return apply_to_body(rw, r, op, operands);
  if (gir_op_is(op, &gir_op_cast))
    return gir_cast(r->b, operands[0], gir_op_result_type(r->old, op, 0)->dtype);
  if (gir_op_has_trait(op, GIR_ELEMENTWISE) && !gir_op_is(op, &gir_op_pow))
    return gir_emit_promoted(r->b, op->def, all, op->details->attrs);
  return gir_build_copy(r->b, r->old, op, operands);
}

static bool is_made_in_f32(const gir_graph *graph, gir_value old) {
  const gir_op *producer = gir_value_producer(graph, old);
  return producer && producer->tags->stays_f32;
}

/* The ops that stay in f32 stand for `x.float()`, some arithmetic, and `.to(x.dtype)`. */
static gir_value read_from(gir_rewriter *rw, const region *r, gir_value old, bool stays_f32) {
  autocast_state *state = rw->state;
  const gir_op *producer = gir_value_producer(r->old, old);
  if (r->map[old] == GIR_NO_VALUE && transposes_weight(r->old, producer))
    gir_rewriter_map(rw, old,
                     gir_build_copy(r->b, r->old, producer, &r->map[producer->operands[0]]));
  if (!is_float_tensor(r, old) || is_made_in_f32(r->old, old) == stays_f32)
    return r->map[old];
  conversion *crossed = &state->crossed[old];
  if (!crossed->is_made)
    *crossed = (conversion){true, stays_f32 ? restore(r, old, r->map[old])
                                            : gir_cast(r->b, r->map[old], state->entered[old])};
  return crossed->value;
}

static gir_value keep_in_f32(gir_rewriter *rw, const region *r, const gir_op *op,
                             gir_value *operands) {
  autocast_state *state = rw->state;
  bool is_narrow = false;
  for (size_t i = 0; i < op->operand_count; i++) {
    gir_value old = op->operands[i];
    if (!is_float_tensor(r, old))
      operands[i] = restore(r, old, operands[i]);
    else
      is_narrow |= state->narrow ==
                   (is_made_in_f32(r->old, old) ? state->entered[old] : dtype_of(r, r->map[old]));
  }
  for (uint32_t i = 0; i < op->result_count; i++)
    state->entered[op->first_result + i] =
        is_narrow ? state->narrow : gir_op_result_type(r->old, op, i)->dtype;
  return gir_build_copy(r->b, r->old, op, operands);
}

static gir_status prepare(gir_rewriter *rw) {
  autocast_state *state = rw->state;
  size_t count = rw->old->values.count;
  *state = (autocast_state){gir_autocast_dtype(rw->options->training.sdpa),
                            GIR_ARENA_NEW(&rw->scratch, conversion, count),
                            GIR_ARENA_NEW(&rw->scratch, conversion, count),
                            GIR_ARENA_NEW(&rw->scratch, gir_dtype, count)};
  if (!state->cached || !state->crossed || !state->entered)
    return gir_out_of_memory(rw->diags);
  gir_builder_set_metadata(rw->builder, gir_text_of(GIR_META_AUTOCAST),
                           gir_text_of(gir_dtype_name(state->narrow)));
  rw->skips_outputs = true;
  return rw->builder->status;
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  region r = {rw->builder, rw->old, rw->map};
  gir_value *operands = gir_rewriter_operands(rw, op);
  if (!operands || is_number(rw->old, op) || transposes_weight(rw->old, op))
    return rw->builder->status;
  bool narrows = !op->tags->stays_f32 && gir_op_is_among(op, run_narrow);
  for (size_t i = 0; i < op->operand_count; i++)
    if (!narrows || !transposes_weight(rw->old, gir_value_producer(rw->old, op->operands[i])))
      operands[i] = read_from(rw, &r, op->operands[i], op->tags->stays_f32);
  gir_value first = (op->tags->stays_f32 ? keep_in_f32 : apply)(rw, &r, op, operands);
  for (uint32_t i = 0; i < op->result_count; i++)
    GIR_TRY(gir_rewriter_map(rw, op->first_result + i, gir_later_result(first, i)));
  return GIR_OK;
}

/* An output has the dtype in which it was computed, unless it overwrites an input. */
static gir_status finish(gir_rewriter *rw) {
  region r = {rw->builder, rw->old, rw->map};
  for (size_t i = 0; i < rw->old->outputs.count; i++) {
    const gir_output *output = &rw->old->outputs.items[i];
    bool overwrites = output->into != GIR_NO_VALUE;
    gir_value value = read_from(rw, &r, output->value, false);
    if (overwrites || !is_float_tensor(&r, output->value))
      value = restore(&r, output->value, value);
    gir_build_output(r.b, output->name, value, overwrites ? rw->map[output->into] : GIR_NO_VALUE);
  }
  return r.b->status;
}

const gir_pass_def gir_pass_autocast = {
    .name = "autocast",
    .summary = "Run products in bf16 and norms in f32, with the casts of torch.autocast.",
    .state_size = sizeof(autocast_state),
    .prepare = prepare,
    .rewrite = rewrite,
    .finish = finish,
};
