/* The ops that move data between devices. Types are one device's. */
#include "ops/group.h"
#include "ops/rules.h"

static const gir_attr_spec group_attrs[] = {GIR_DEVICES_SPEC, GIR_STRIDE_SPEC, {0}};
static const gir_attr_spec axis_attrs[] = {
    GIR_DEVICES_SPEC, {"dim", GIR_ATTR_INT, GIR_SHOWN}, GIR_STRIDE_SPEC, {0}};

static const gir_attr_spec pair_attrs[] = {
    {"devices", GIR_ATTR_INT, GIR_DEFAULTED, 2}, GIR_STRIDE_SPEC, {0}};

static const gir_attr_spec piece_attrs[] = {GIR_DEVICES_SPEC,
                                            {"dim", GIR_ATTR_INT, GIR_SHOWN},
                                            GIR_STRIDE_SPEC,
                                            {"length", GIR_ATTR_DIM, GIR_OPTIONAL},
                                            {0}};

static gir_status infer_all_reduce(gir_infer *in) {
  GIR_TRY(gir_check_group(in));
  return gir_infer_numeric_elementwise(in);
}

static gir_status infer_all_gather(gir_infer *in) {
  gir_shape shape = gir_type_shape(in->operands[0]);
  size_t axis;
  GIR_TRY(gir_check_group(in));
  GIR_TRY(gir_check_dim_attr(&axis, in));
  if (gir_op_attr(in->op, "length")) {
    GIR_TRY(gir_check_piece_of_length(in, shape.dims[axis]));
    shape.dims[axis] = gir_op_dim(in->op, "length");
  } else {
    shape.dims[axis] = gir_dim_mul(in->context, shape.dims[axis], gir_op_dim(in->op, "devices"));
  }
  return gir_infer_result(in, in->operands[0]->dtype, gir_shape_dims(&shape));
}

static gir_status share_shape(gir_shape *out, gir_infer *in) {
  size_t axis;
  GIR_TRY(gir_check_group(in));
  GIR_TRY(gir_check_dim_attr(&axis, in));
  *out = gir_type_shape(in->operands[0]);
  if (gir_op_attr(in->op, "length")) {
    if (!gir_infer_same_dim(in, out->dims[axis], gir_op_dim(in->op, "length")))
      return gir_infer_error(in, "length must be that of axis %zu of %s", axis,
                             gir_infer_operand_text(in, 0));
    out->dims[axis] = gir_dim_ceil_div(in->context, out->dims[axis], gir_op_dim(in->op, "devices"));
    return GIR_OK;
  }
  return gir_check_divides(&out->dims[axis], in, out->dims[axis], "elements of the axis",
                           gir_op_dim(in->op, "devices"), "devices");
}

static gir_status infer_reduce_scatter(gir_infer *in) {
  gir_shape shape;
  GIR_TRY(gir_check_dtype(in, 0, GIR_NUMBERS));
  GIR_TRY(share_shape(&shape, in));
  return gir_infer_result(in, in->operands[0]->dtype, gir_shape_dims(&shape));
}

static gir_status infer_all_to_all(gir_infer *in) {
  gir_shape shape;
  GIR_TRY(share_shape(&shape, in));
  return gir_infer_result_like(in, in->operands[0]);
}

static gir_status infer_send(gir_infer *in) {
  GIR_TRY(gir_check_group(in));
  if (gir_op_dim(in->op, "devices") > 2)
    return gir_infer_error(in, "a send is between two devices");
  return gir_infer_result_like(in, in->operands[0]);
}

/* Of the sum of every device's loss. */
static void collective_gradient(gir_backward *g) {
  const gir_op_def *def = g->op->def;
  if (def == &gir_op_all_gather)
    def = &gir_op_reduce_scatter;
  else if (def == &gir_op_reduce_scatter)
    def = &gir_op_all_gather;
  g->dx[0] = gir_emit_like_forward(g, def, GIR_VALUES(g->dy[0]), GIR_NO_ATTRS);
  if (def == &gir_op_reduce_scatter && gir_op_attr(g->op, "length")) /* Padding was not read. */
    g->dx[0] = gir_emit_like_forward(g, &gir_op_zero_repeats, GIR_VALUES(g->dx[0]), GIR_NO_ATTRS);
}

/* Not pure: the result depends on what other devices hold, so it cannot be folded. */
#define COLLECTIVE(id, specs, text, rule)                                                          \
  const gir_op_def gir_op_##id = {.name = #id,                                                     \
                                  .summary = text,                                                 \
                                  .operands = {1, 1},                                              \
                                  .traits = GIR_COLLECTIVE,                                        \
                                  .kernel = GIR_KERNEL_COLLECTIVE,                                 \
                                  .attrs = specs,                                                  \
                                  .infer = infer_##id,                                             \
                                  .gradient = collective_gradient,                                 \
                                  .sharding = (rule)}

COLLECTIVE(all_reduce, group_attrs, "The sum over a group of `devices` that lie `stride` apart.",
           NULL);
COLLECTIVE(all_gather, piece_attrs,
           "The group's operands, concatenated along `dim`. If they are padded pieces, `length` is "
           "the whole's.",
           NULL);
COLLECTIVE(reduce_scatter, piece_attrs,
           "This device's share, along `dim`, of the group's sum. Given the dim's `length`, the "
           "devices need not divide it.",
           NULL);
COLLECTIVE(all_to_all, axis_attrs,
           "Cuts `dim` into one share for each device, and exchanges the shares.",
           &gir_shard_all_to_all);
COLLECTIVE(send, pair_attrs, "The operand of the other device of a pair that lie `stride` apart.",
           NULL);
