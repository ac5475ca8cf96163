/* The public view of attributes, constants and symbolic dims. */
#include <gir/inspect.h>

#include "ir/bind.h"
#include "ops/constant.h"

static gir_attribute describe(gir_context *context, const gir_attr *attr) {
  bool is_list = attr->kind == GIR_ATTR_DIMS || attr->kind == GIR_ATTR_FLOATS;
  gir_attribute out = {attr->name, .is_list = is_list, .count = is_list ? attr->count : 1};
  if (attr->kind == GIR_ATTR_WORD || attr->kind == GIR_ATTR_STRING) {
    out.type = GIR_ATTRIBUTE_STRING;
    out.text = attr->string;
  } else if (attr->kind == GIR_ATTR_FLOAT || attr->kind == GIR_ATTR_FLOATS) {
    out.type = GIR_ATTRIBUTE_REAL;
    out.reals = is_list ? attr->reals : &attr->real;
  } else if (!gir_dims_are_static(gir_attr_dim_list(attr))) {
    out.type = GIR_ATTRIBUTE_SYMBOLIC;
    out.text = is_list ? gir_dims_text(context, gir_attr_dim_list(attr))
                       : gir_dim_text(context, attr->dim);
  } else {
    out.type = attr->kind == GIR_ATTR_BOOL ? GIR_ATTRIBUTE_BOOL : GIR_ATTRIBUTE_INTEGER;
    out.integers = is_list ? attr->dims : &attr->dim;
  }
  return out;
}

bool gir_op_attribute(gir_attribute *out, const gir_graph *graph, const gir_op *op,
                      const char *name) {
  const gir_attr *attr = gir_op_attr(op, name);
  if (attr)
    *out = describe(graph->context, attr);
  return attr != NULL;
}

bool gir_op_attribute_at(gir_attribute *out, const gir_graph *graph, const gir_op *op,
                         size_t index) {
  gir_attrs attrs = op->details->attrs;
  for (size_t i = 0; i < attrs.count; i++) {
    if (attrs.items[i].kind != GIR_ATTR_ABSENT && index-- == 0) {
      *out = describe(graph->context, &attrs.items[i]);
      return true;
    }
  }
  return false;
}

bool gir_op_operand_positions(gir_positions *out, const gir_graph *graph, const gir_op *op,
                              size_t operand, size_t axis) {
  gir_span span = gir_view_span(graph->context, gir_op_view(op, operand),
                                gir_op_operand_type(graph, op, operand), axis);
  if (!gir_dims_are_static(GIR_DIMS(span.first, span.extent)))
    return false;
  *out = (gir_positions){span.first, span.extent, span.step};
  return true;
}

const gir_graph *gir_op_body(const gir_op *op) { return op->details->body; }

const char *gir_graph_symbol(const gir_graph *graph, size_t index) {
  gir_arena arena = {0};
  gir_dims symbols;
  bool has_it = gir_graph_symbols(&symbols, &arena, graph, NULL) == GIR_OK && index < symbols.count;
  const char *name = has_it ? gir_dim_symbol_name(graph->context, symbols.items[index]) : NULL;
  gir_arena_free(&arena);
  return name;
}

const char *gir_value_dim_text(const gir_graph *graph, gir_value value, size_t axis) {
  return gir_dim_text(graph->context, gir_value_type(graph, value)->dims[axis]);
}

const char *gir_value_type_text(const gir_graph *graph, gir_value value) {
  return gir_type_text(graph->context, gir_value_type(graph, value));
}

bool gir_value_has_elements(const gir_graph *graph, gir_value value) {
  const gir_input *input = gir_value_input(graph, value);
  const gir_op *op = gir_value_producer(graph, value);
  return gir_type_is_static(gir_value_type(graph, value)) &&
         (input ? gir_data_is_present(graph->context, input->data)
                : gir_op_is(op, &gir_op_const) && gir_const_is_static(op));
}

/* Checks that the elements are there. `*bytes` is an input's data, and NULL for a const. */
static gir_status find_elements(const void **bytes, const gir_graph *graph, gir_value value,
                                size_t first, size_t count, gir_diags *diags) {
  const char *name = gir_value_name(graph, value);
  if (!gir_value_has_elements(graph, value))
    return gir_usage_error(diags, "%%%s is neither a constant nor an input whose data is present",
                           name);
  size_t total = (size_t)gir_type_elements(gir_value_type(graph, value));
  if (first > total || count > total - first)
    return gir_usage_error(diags, "%%%s has %zu elements, so %zu cannot be read from number %zu",
                           name, total, count, first);
  const gir_input *input = gir_value_input(graph, value);
  *bytes = NULL;
  return input ? gir_data_bytes(bytes, graph->context, input->data, diags) : GIR_OK;
}

gir_status gir_value_read_reals(double *out, const gir_graph *graph, gir_value value, size_t first,
                                size_t count, gir_diags *diags) {
  const void *bytes;
  GIR_TRY(find_elements(&bytes, graph, value, first, count, diags));
  const gir_op *op = gir_value_producer(graph, value);
  gir_dtype dtype = gir_value_type(graph, value)->dtype;
  for (size_t i = 0; i < count; i++)
    out[i] = op ? gir_const_float(graph, op, first + i) : gir_load_float(dtype, bytes, first + i);
  return GIR_OK;
}

gir_status gir_value_read_integers(int64_t *out, const gir_graph *graph, gir_value value,
                                   size_t first, size_t count, gir_diags *diags) {
  gir_dtype dtype = gir_value_type(graph, value)->dtype;
  if (gir_dtype_is_float(dtype))
    return gir_usage_error(diags, "%%%s holds %s, which is no integer type",
                           gir_value_name(graph, value), gir_dtype_name(dtype));
  const void *bytes;
  GIR_TRY(find_elements(&bytes, graph, value, first, count, diags));
  const gir_op *op = gir_value_producer(graph, value);
  for (size_t i = 0; i < count; i++)
    out[i] = op ? gir_const_dim(op, first + i) : gir_load_integer(dtype, bytes, first + i);
  return GIR_OK;
}
