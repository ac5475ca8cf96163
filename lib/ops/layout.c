/* The ops that see their operand another way, without moving it. */
#include "ops/rules.h"

static gir_status infer_reshape(gir_infer *in) {
  return gir_infer_reshaped(in, in->operands[0]->dtype, gir_type_dims(in->operands[0]));
}

/* From the back, each run of old axes that lie evenly in memory must be cut into whole new axes. */
static bool alias_reshape(gir_strides *out, const gir_graph *graph, const gir_op *op,
                          const gir_strides *in) {
  const gir_type *from = gir_op_operand_type(graph, op, 0), *to = gir_op_result_type(graph, op, 0);
  gir_strides strides = {.offset = in->offset};
  bool empty = gir_type_elements(to) == 0;
  size_t old = from->rank;
  int64_t run_step = 1, run_length = 1, taken = 1;
  for (size_t axis = to->rank; axis-- > 0;) {
    int64_t extent = gir_max_i64(to->dims[axis], 1);
    while (!empty && taken * extent > run_length) {
      old--;
      if (from->dims[old] == 1)
        continue;
      if (taken == run_length) {
        run_step = in->steps[old];
        run_length = taken = 1;
      } else if (in->steps[old] != run_step * run_length) {
        return false;
      }
      run_length *= from->dims[old];
    }
    strides.steps[axis] = run_step * taken;
    taken *= extent;
  }
  *out = strides;
  return true;
}

const gir_op_def gir_op_reshape = {
    .name = "reshape",
    .summary = "The same elements in another `shape`, of which one entry may be -1.",
    .operands = {1, 1},
    .traits = GIR_PURE,
    .attrs = GIR_SPECS({"shape", GIR_ATTR_DIMS, GIR_REQUIRED}),
    .infer = infer_reshape,
    .alias = alias_reshape,
};

/* Makes every axis count from the front. */
static gir_status infer_transpose(gir_infer *in) {
  const gir_type *x = in->operands[0];
  gir_dims perm = gir_op_dims(in->op, "perm");
  gir_shape shape = {.rank = x->rank}, axes = {.rank = x->rank};
  bool seen[GIR_MAX_RANK] = {0}, valid = perm.count == x->rank;
  for (size_t i = 0; valid && i < perm.count; i++) {
    size_t axis = gir_axis(perm.items[i], x->rank);
    valid = axis < x->rank && !seen[axis];
    if (valid) {
      seen[axis] = true;
      shape.dims[i] = x->dims[axis];
      axes.dims[i] = (gir_dim)axis;
    }
  }
  if (!valid)
    return gir_infer_error(in, "perm %s is not a permutation of the axes of %s",
                           gir_dims_text(in->context, perm), gir_infer_operand_text(in, 0));
  GIR_TRY(gir_infer_set_attr(in, gir_attr_dims("perm", gir_shape_dims(&axes))));
  return gir_infer_result(in, x->dtype, gir_shape_dims(&shape));
}

static bool alias_transpose(gir_strides *out, const gir_graph *graph, const gir_op *op,
                            const gir_strides *in) {
  (void)graph;
  gir_dims perm = gir_op_dims(op, "perm");
  gir_strides strides = {.offset = in->offset};
  for (size_t i = 0; i < perm.count; i++)
    strides.steps[i] = in->steps[perm.items[i]];
  *out = strides;
  return true;
}

const gir_op_def gir_op_transpose = {
    .name = "transpose",
    .summary = "Reorders axes: axis i of the result is axis `perm`[i] of the operand.",
    .operands = {1, 1},
    .traits = GIR_PURE,
    .attrs = GIR_SPECS({"perm", GIR_ATTR_INTS, GIR_REQUIRED}),
    .infer = infer_transpose,
    .alias = alias_transpose,
};

static gir_status infer_expand(gir_infer *in) {
  gir_dims shape = gir_op_dims(in->op, "shape");
  GIR_TRY(gir_check_broadcasts_to(in, 0, "the operand", shape));
  return gir_infer_result(in, in->operands[0]->dtype, shape);
}

static bool alias_expand(gir_strides *out, const gir_graph *graph, const gir_op *op,
                         const gir_strides *in) {
  const gir_type *from = gir_op_operand_type(graph, op, 0), *to = gir_op_result_type(graph, op, 0);
  gir_strides strides = {.offset = in->offset};
  for (size_t i = 0, axis = to->rank - from->rank; i < from->rank; i++, axis++)
    strides.steps[axis] = from->dims[i] == to->dims[axis] ? in->steps[i] : 0;
  *out = strides;
  return true;
}

const gir_op_def gir_op_expand = {
    .name = "expand",
    .summary = "Broadcasts to `shape`.",
    .operands = {1, 1},
    .traits = GIR_PURE,
    .attrs = GIR_SPECS({"shape", GIR_ATTR_DIMS, GIR_REQUIRED}),
    .infer = infer_expand,
    .alias = alias_expand,
};

static gir_status infer_slice(gir_infer *in) { return gir_infer_result_like(in, in->operands[0]); }

static bool alias_slice(gir_strides *out, const gir_graph *graph, const gir_op *op,
                        const gir_strides *in) {
  const gir_type *x = gir_op_operand_type(graph, op, 0);
  gir_strides strides = *in;
  for (size_t axis = 0; axis < x->rank; axis++) {
    gir_span span = gir_view_span(graph->context, gir_op_view(op, 0), x, axis);
    if (span.extent > 0)
      strides.offset += span.first * in->steps[axis];
    if (span.extent > 1) /* Otherwise the step may be large enough to overflow. */
      strides.steps[axis] *= span.step;
  }
  *out = strides;
  return true;
}

const gir_op_def gir_op_slice = {
    .name = "slice",
    .summary = "The elements that a view picks, by Python's rules: `slice %a[:, 2:-1]`.",
    .operands = {1, 1},
    .traits = GIR_PURE | GIR_TAKES_VIEWS,
    .infer = infer_slice,
    .alias = alias_slice,
};
