/* The ops that take rows to the devices that have their experts, and back. */
#include "ops/group.h"
#include "ops/rules.h"

enum { ROWS, EXPERTS };

#define COUNT_SPEC                                                                                 \
  { "count", GIR_ATTR_INT, GIR_REQUIRED }

static const gir_attr_spec dispatch_attrs[] = {
    GIR_DEVICES_SPEC, GIR_STRIDE_SPEC, COUNT_SPEC, {"capacity", GIR_ATTR_DIM, GIR_REQUIRED}, {0}};
static const gir_attr_spec combine_attrs[] = {GIR_DEVICES_SPEC, GIR_STRIDE_SPEC, COUNT_SPEC, {0}};

/* The result is the first operand with so many rows. */
static gir_status infer_rows(gir_infer *in, gir_dim rows) {
  gir_shape shape = gir_type_shape(in->operands[ROWS]);
  gir_dim each;
  GIR_TRY(gir_check_positive(in, "count", gir_op_dim(in->op, "count")));
  GIR_TRY(gir_check_divides(&each, in, gir_op_dim(in->op, "count"), "experts",
                            gir_op_dim(in->op, "devices"), "devices"));
  if (gir_infer_known_below(in, rows, 0))
    return gir_infer_error(in, "the capacity cannot be negative");
  if (gir_op_dim(in->op, "devices") == 1 && !gir_infer_same_dim(in, rows, shape.dims[0]))
    return gir_infer_error(in, "one device keeps all the rows of %s",
                           gir_infer_operand_text(in, ROWS));
  shape.dims[0] = rows;
  return gir_infer_result(in, in->operands[ROWS]->dtype, gir_shape_dims(&shape));
}

static gir_status check_operands(gir_infer *in) {
  GIR_TRY(gir_check_group(in));
  GIR_TRY(gir_check_min_rank(in, ROWS, 1));
  GIR_TRY(gir_check_dtype(in, EXPERTS, GIR_INDICES));
  if (in->operands[EXPERTS]->rank != 1)
    return gir_infer_error(in, "the experts must have rank 1, but they are %s",
                           gir_infer_operand_text(in, EXPERTS));
  return GIR_OK;
}

static gir_status infer_dispatch(gir_infer *in) {
  GIR_TRY(check_operands(in));
  GIR_TRY(gir_check_shape(in, EXPERTS, "the experts", GIR_DIMS(in->operands[ROWS]->dims[0])));
  return infer_rows(in, gir_op_dim(in->op, "capacity"));
}

static gir_status infer_combine(gir_infer *in) {
  GIR_TRY(check_operands(in));
  return infer_rows(in, in->operands[EXPERTS]->dims[0]);
}

static void dispatch_gradient(gir_backward *g) {
  const gir_op_def *def = g->op->def == &gir_op_dispatch ? &gir_op_combine : &gir_op_local_combine;
  g->dx[ROWS] =
      gir_emit_like_forward(g, def, GIR_VALUES(g->dy[0], g->op->operands[EXPERTS]), GIR_NO_ATTRS);
}

static void combine_gradient(gir_backward *g) {
  const gir_op_def *def = g->op->def == &gir_op_combine ? &gir_op_dispatch : &gir_op_local_dispatch;
  g->dx[ROWS] = gir_emit_like_forward(
      g, def, GIR_VALUES(g->dy[0], g->op->operands[EXPERTS]),
      GIR_ATTRS(gir_attr_dim("capacity", gir_forward_type(g, ROWS)->dims[0])));
}

/* Of its rows, a device reads only those that it keeps. */
static int64_t kept_elements(const gir_graph *graph, const gir_op *op, size_t operand) {
  int64_t all = gir_type_elements(gir_op_operand_type(graph, op, operand));
  return operand == ROWS ? gir_min_i64(all, gir_type_elements(gir_op_result_type(graph, op, 0)))
                         : all;
}

#define ROUTING(id, kind, trait, kernel_kind, text)                                                \
  const gir_op_def gir_op_##id = {.name = #id,                                                     \
                                  .summary = (text),                                               \
                                  .operands = {2, 2},                                              \
                                  .traits = (trait),                                               \
                                  .kernel = (kernel_kind),                                         \
                                  .attrs = kind##_attrs,                                           \
                                  .infer = infer_##kind,                                           \
                                  .gradient = kind##_gradient,                                     \
                                  .elements_read = kept_elements}

ROUTING(dispatch, dispatch, GIR_COLLECTIVE, GIR_KERNEL_COLLECTIVE,
        "`rows, experts`: an all-to-all that sends each row to the device with its expert. The "
        "group has `count` experts, an equal run of them on each device. The result has the rows "
        "that arrive, in the order of their senders, and then zeros; those past its `capacity` are "
        "dropped.");
ROUTING(combine, combine, GIR_COLLECTIVE, GIR_KERNEL_COLLECTIVE,
        "`rows, experts`: returns each row to the place from which a dispatch by those experts "
        "took it. A row that was dropped is zeros.");
ROUTING(local_dispatch, dispatch, GIR_PER_DEVICE, GIR_KERNEL_GATHER,
        "A dispatch among devices that all have the same rows, so that each only picks its own.");
ROUTING(local_combine, combine, GIR_PER_DEVICE, GIR_KERNEL_GATHER,
        "Undoes a local_dispatch. The rows of other devices are zeros, so the result is a partial "
        "sum.");
