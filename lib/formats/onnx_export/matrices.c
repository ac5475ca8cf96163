#include "formats/onnx_export/matrices.h"

#include "ops/emit.h"

/* The new values that hold an old value's elements. The last two are made when first wanted. */
typedef struct forms {
  gir_value made; /* In any shape. */
  gir_value whole, matrix;
} forms;

typedef struct flattener {
  const gir_graph *old;
  gir_builder b;
  forms *forms; /* By old value. */
  GIR_VEC(gir_value) operands;
  GIR_VEC(gir_view) views;
} flattener;

static gir_dim rows_of(gir_context *context, const gir_type *type) {
  return gir_dim_product(context, (gir_dims){type->dims, type->rank - 1});
}

static gir_value as_whole(flattener *f, gir_value old) {
  forms *known = &f->forms[old];
  if (known->whole == GIR_NO_VALUE)
    known->whole = gir_reshape(&f->b, known->made, gir_type_dims(gir_value_type(f->old, old)));
  return known->whole;
}

static gir_value as_matrix(flattener *f, gir_value old) {
  const gir_type *type = gir_value_type(f->old, old);
  forms *known = &f->forms[old];
  if (known->matrix == GIR_NO_VALUE)
    known->matrix = gir_reshape(&f->b, known->made,
                                GIR_DIMS(rows_of(f->b.context, type), type->dims[type->rank - 1]));
  return known->matrix;
}

static bool is_linear_layer(const gir_graph *graph, const gir_op *op) {
  return gir_op_is(op, &gir_op_matmul) && op->operand_count == 3 &&
         gir_op_operand_type(graph, op, 0)->rank > 2 &&
         gir_op_operand_type(graph, op, 1)->rank == 2 &&
         gir_op_operand_type(graph, op, 2)->rank <= 1;
}

static bool works_by_rows(const gir_op *op) {
  if (gir_op_is(op, &gir_op_layer_norm) || gir_op_is(op, &gir_op_rms_norm))
    return op->result_count == 1 && gir_op_dim(op, "dim") == -1;
  return gir_op_has_trait(op, GIR_ELEMENTWISE) || gir_op_is(op, &gir_op_fused_elementwise) ||
         gir_op_is(op, &gir_op_slice);
}

/* Whether an operand is the same for every row of the result. */
static bool is_shared_by_rows(const gir_graph *graph, const gir_op *op, size_t index) {
  return gir_op_operand_type(graph, op, index)->rank <= 1 ||
         (gir_op_is(op, &gir_op_matmul) && index == 1);
}

/* Whether an operand has the result's rows, and its view takes them all. */
static bool has_rows_of_result(const gir_graph *graph, const gir_op *op, size_t index) {
  const gir_type *type = gir_op_operand_type(graph, op, index);
  const gir_type *result = gir_op_result_type(graph, op, 0);
  bool same = type->rank == result->rank;
  for (size_t axis = 0; same && axis + 1 < type->rank; axis++) {
    gir_span span = gir_view_span(graph->context, gir_op_view(op, index), type, axis);
    same = span.step == 1 && span.extent == type->dims[axis] && span.extent == result->dims[axis];
  }
  return same;
}

/* Only a linear layer starts a run; the other ops carry one on. */
static bool runs_on_matrices(flattener *f, const gir_op *op) {
  if (is_linear_layer(f->old, op))
    return true;
  if (gir_op_result_type(f->old, op, 0)->rank <= 2 || !works_by_rows(op))
    return false;
  bool has_matrix = false;
  for (size_t i = 0; i < op->operand_count; i++) {
    if (is_shared_by_rows(f->old, op, i))
      continue;
    if (!has_rows_of_result(f->old, op, i))
      return false;
    const gir_type *made = gir_builder_type_of(&f->b, f->forms[op->operands[i]].made);
    has_matrix |= made->rank == 2 &&
                  made->dims[0] == rows_of(f->b.context, gir_op_operand_type(f->old, op, i));
  }
  return has_matrix;
}

static gir_value build_on_matrices(flattener *f, const gir_op *op) {
  gir_range *ranges = GIR_ARENA_NEW(&f->b.graph->arena, gir_range, 2 * (size_t)op->operand_count);
  if (!gir_builder_check_memory(&f->b, ranges && GIR_VEC_RESERVE(&f->views, op->operand_count)))
    return GIR_NO_VALUE;
  for (size_t i = 0; i < op->operand_count; i++, ranges += 2) {
    gir_view view = gir_op_view(op, i);
    bool is_shared = is_shared_by_rows(f->old, op, i);
    f->operands.items[i] = (is_shared ? as_whole : as_matrix)(f, op->operands[i]);
    if (view.count && !is_shared) {
      ranges[0] = GIR_WHOLE_RANGE;
      ranges[1] = view.ranges[view.count - 1];
      view = (gir_view){ranges, 2};
    }
    f->views.items[i] = view;
  }
  return gir_build(&f->b, &(gir_op_spec){op->def,
                                         {f->operands.items, op->operand_count},
                                         op->details->attrs,
                                         op->details->views ? f->views.items : NULL,
                                         op->details->body});
}

static gir_value build_as_it_was(flattener *f, const gir_op *op) {
  for (size_t i = 0; i < op->operand_count; i++)
    f->operands.items[i] = as_whole(f, op->operands[i]);
  return gir_build_copy(&f->b, f->old, op, f->operands.items);
}

static void copy_op(flattener *f, const gir_op *op) {
  f->b.position = op->position;
  f->b.tags = op->tags;
  if (gir_op_is(op, &gir_op_reshape)) {
    f->forms[op->first_result] =
        (forms){f->forms[op->operands[0]].made, GIR_NO_VALUE, GIR_NO_VALUE};
    return;
  }
  if (!gir_builder_check_memory(&f->b, GIR_VEC_RESERVE(&f->operands, op->operand_count)))
    return;
  gir_value first = runs_on_matrices(f, op) ? build_on_matrices(f, op) : build_as_it_was(f, op);
  for (uint32_t i = 0; i < op->result_count; i++) {
    const char *name = gir_value_name(f->old, op->first_result + i);
    f->forms[op->first_result + i] = (forms){
        gir_builder_set_name(&f->b, gir_later_result(first, i), name), GIR_NO_VALUE, GIR_NO_VALUE};
  }
}

static void copy_graph(flattener *f) {
  const gir_graph *old = f->old;
  for (size_t i = 0; i < old->inputs.count; i++) {
    const gir_input *input = &old->inputs.items[i];
    const gir_value_info *info = &old->values.items[input->value];
    gir_value copy = gir_build_input(&f->b, info->name, info->type, input->role, input->data);
    f->forms[input->value] = (forms){copy, copy, GIR_NO_VALUE};
  }
  for (size_t i = 0; f->b.status == GIR_OK && i < old->ops.count; i++)
    copy_op(f, &old->ops.items[i]);
  for (size_t i = 0; f->b.status == GIR_OK && i < old->outputs.count; i++) {
    const gir_output *output = &old->outputs.items[i];
    gir_build_output(&f->b, output->name, as_whole(f, output->value), GIR_NO_VALUE);
  }
}

gir_graph *gir_keep_activations_as_matrices(const gir_graph *graph) {
  bool has_layer = false;
  GIR_FOR_EACH_OP (op, graph)
    has_layer |= is_linear_layer(graph, op);
  flattener f = {graph, .forms = has_layer ? calloc(graph->values.count, sizeof(forms)) : NULL};
  if (!f.forms)
    return NULL;
  gir_builder_init_like(&f.b, graph, NULL);
  copy_graph(&f);
  free(f.forms);
  GIR_VEC_FREE(&f.operands);
  GIR_VEC_FREE(&f.views);
  gir_graph *result;
  return gir_builder_finish(&result, &f.b) == GIR_OK ? result : NULL;
}
