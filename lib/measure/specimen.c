#include "measure/specimen.h"

#include "cost/devices/sample.h"
#include "ir/builder.h"
#include "ir/print.h"

/* Kernels choose their loads by alignment up to this, so a specimen keeps that much of an offset.
 */
enum { KEPT_ALIGNMENT = 16 };

/* Without its names and tags. Values keep their numbers, since a body's inputs come first. */
static const gir_graph *anonymous_body(gir_builder *parent, const gir_graph *body) {
  gir_builder b;
  gir_builder_init_body(&b, parent);
  for (size_t i = 0; i < body->inputs.count; i++) {
    assert(body->inputs.items[i].value == i);
    gir_build_input(&b, NULL, gir_value_type(body, (gir_value)i), GIR_ROLE_INPUT, NULL);
  }
  GIR_FOR_EACH_OP (op, body)
    gir_build_copy(&b, body, op, op->operands);
  for (size_t i = 0; i < body->outputs.count; i++)
    gir_build_output(&b, NULL, body->outputs.items[i].value, GIR_NO_VALUE);
  return gir_builder_finish_body(&b, parent);
}

/* A seed changes what an op draws, not how long it takes. */
static gir_attrs without_seed(gir_attr copy[GIR_MAX_DECLARED_ATTRS], gir_attrs attrs) {
  size_t count = 0;
  for (size_t i = 0; i < attrs.count && count < GIR_MAX_DECLARED_ATTRS; i++)
    if (strcmp(attrs.items[i].name, "seed") != 0)
      copy[count++] = attrs.items[i];
  return (gir_attrs){copy, count};
}

static gir_status isolate(gir_specimen *specimen, const gir_graph *graph, const gir_op *op,
                          size_t operand_count, gir_diags *diags) {
  gir_value *operands = GIR_ARENA_NEW(&specimen->arena, gir_value, operand_count);
  if (!operands)
    return gir_out_of_memory(diags);
  gir_builder b;
  gir_builder_init(&b, graph->context, gir_text_of("op"), diags);
  if (b.graph)
    b.graph->assumptions.count = 0;
  b.position = op->position;
  for (size_t i = 0; i < operand_count; i++)
    operands[i] =
        gir_build_input(&b, NULL, gir_op_operand_type(graph, op, i), GIR_ROLE_INPUT, NULL);

  gir_attr attrs[GIR_MAX_DECLARED_ATTRS];
  gir_op_spec spec = gir_builder_spec_of(&b, graph, op);
  spec.operands = (gir_values){operands, operand_count};
  spec.attrs = without_seed(attrs, spec.attrs);
  spec.body = spec.body ? anonymous_body(&b, spec.body) : NULL;
  gir_value first = gir_build(&b, &spec);
  for (uint32_t i = 0; i < op->result_count; i++)
    gir_build_output(&b, gir_name_format(b.context, "out_%u", i + 1), gir_later_result(first, i),
                     GIR_NO_VALUE);
  return gir_builder_finish(&specimen->graph, &b);
}

/* The bytes of a storage from `first` up to `end`. */
typedef struct stretch {
  uint32_t storage;
  int64_t first, end;
} stretch;

static stretch stretch_of(const gir_specimen_tensor *tensor, uint32_t storage) {
  int64_t size = gir_dtype_size(tensor->shape.dtype);
  stretch touched = {storage, tensor->byte_offset, tensor->byte_offset + size};
  for (size_t axis = 0; axis < tensor->shape.rank; axis++) {
    int64_t reach = gir_max_i64(tensor->shape.dims[axis] - 1, 0) * tensor->shape.steps[axis] * size;
    *(reach < 0 ? &touched.first : &touched.end) += reach;
  }
  touched.first = gir_floor_div(touched.first, KEPT_ALIGNMENT) * KEPT_ALIGNMENT;
  return touched;
}

static gir_specimen_tensor placed_tensor(const gir_layout *layout, const gir_op *op, size_t index,
                                         gir_value value) {
  const gir_type *type = gir_value_type(layout->graph, value);
  gir_shape shape = gir_type_shape(type);
  gir_strides strides = index < op->operand_count ? gir_layout_operand(&shape, layout, op, index)
                                                  : gir_layout_strides(layout, value);
  gir_specimen_tensor tensor = {gir_tensor_dense(NULL, type->dtype, gir_shape_dims(&shape)),
                                .byte_offset = strides.offset * gir_dtype_size(type->dtype)};
  memcpy(tensor.shape.steps, strides.steps, shape.rank * sizeof(int64_t));
  return tensor;
}

/* A cast leaves the elements that are summed side by side, as 8-bit tensor cores need them. */
static gir_specimen_tensor cast_factor(const gir_tensor *factor, bool is_right) {
  size_t last = factor->rank - 1, summed = is_right && last > 0 ? last - 1 : last;
  gir_tensor shape = gir_tensor_move_axis(factor, summed, last);
  gir_tensor cast = gir_tensor_dense(NULL, GIR_F8E4M3, gir_tensor_dims(&shape));
  return (gir_specimen_tensor){gir_tensor_move_axis(&cast, last, summed)};
}

/* Tensors that share a storage share a buffer, so a join's operand that is in place stays so. */
static bool lay_out(gir_specimen *specimen, const gir_layout *layout, const gir_op *op,
                    size_t operand_count) {
  size_t count = specimen->tensor_count = operand_count + op->result_count;
  specimen->tensors = GIR_ARENA_NEW(&specimen->arena, gir_specimen_tensor, count);
  specimen->buffers = GIR_ARENA_NEW(&specimen->arena, gir_specimen_buffer, count);
  stretch *stretches = GIR_ARENA_NEW(&specimen->arena, stretch, count);
  const gir_domain *domains = gir_find_domains(&specimen->arena, specimen->graph);
  if (!specimen->tensors || !specimen->buffers || !stretches || !domains)
    return false;

  for (size_t i = 0; i < count; i++) {
    bool is_operand = i < operand_count;
    gir_value value = is_operand ? op->operands[i] : gir_op_result(op, i - operand_count);
    gir_specimen_tensor *tensor = &specimen->tensors[i];
    *tensor = placed_tensor(layout, op, is_operand ? i : op->operand_count, value);
    if (specimen->has_fp8_factors && i < 2)
      *tensor = cast_factor(&tensor->shape, i == 1);
    stretch touched = stretch_of(tensor, layout->values[value].storage);
    while (tensor->buffer < specimen->buffer_count &&
           stretches[tensor->buffer].storage != touched.storage)
      tensor->buffer++;
    stretch *whole = &stretches[tensor->buffer];
    if (tensor->buffer == specimen->buffer_count) {
      *whole = touched;
      specimen->buffers[specimen->buffer_count++] =
          (gir_specimen_buffer){tensor->shape.dtype, .is_read = is_operand};
    }
    *whole = (stretch){touched.storage, gir_min_i64(whole->first, touched.first),
                       gir_max_i64(whole->end, touched.end)};
    if (is_operand && op->def->elements_read)
      specimen->buffers[tensor->buffer].is_table |=
          op->def->elements_read(layout->graph, op, i) < gir_tensor_elements(&tensor->shape);
    gir_domain *domain = &specimen->buffers[tensor->buffer].domain;
    if (is_operand && (!domain->bound || (domains[i].bound && domains[i].bound < domain->bound)))
      *domain = domains[i];
  }
  for (size_t i = 0; i < count; i++)
    specimen->tensors[i].byte_offset -= stretches[specimen->tensors[i].buffer].first;
  for (size_t i = 0; i < specimen->buffer_count; i++)
    specimen->bytes += specimen->buffers[i].bytes = stretches[i].end - stretches[i].first;
  return true;
}

static bool write_key(gir_specimen *specimen) {
  gir_buffer key = {0};
  gir_print_graph(&key, specimen->graph, (gir_print_options){0});
  for (size_t i = 0; i < specimen->tensor_count; i++) {
    const gir_specimen_tensor *tensor = &specimen->tensors[i];
    gir_buffer_format(&key, "; buffer %zu offset %" PRId64 " strides", tensor->buffer,
                      tensor->byte_offset);
    for (size_t axis = 0; axis < tensor->shape.rank; axis++)
      gir_buffer_format(&key, " %" PRId64,
                        tensor->shape.dims[axis] > 1 ? tensor->shape.steps[axis] : 0);
    gir_buffer_char(&key, '\n');
  }
  gir_buffer_string(&key, specimen->allows_tf32 ? GIR_TF32_COMMENT : "");
  gir_buffer_string(&key, specimen->has_fp8_factors ? GIR_FP8_COMMENT : "");
  specimen->key =
      key.failed ? NULL : gir_arena_string(&specimen->arena, (gir_text){key.data, key.size});
  gir_buffer_free(&key);
  return specimen->key != NULL;
}

gir_status gir_specimen_take(gir_specimen *out, const gir_layout *layout, const gir_op *op,
                             gir_timing_request request, gir_diags *diags) {
  *out = (gir_specimen){.allows_tf32 = request.allows_tf32,
                        .has_fp8_factors = request.has_fp8_factors};
  size_t operands = (size_t)op->operand_count - request.omits_bias;
  GIR_TRY(isolate(out, layout->graph, op, operands, diags));
  return lay_out(out, layout, op, operands) && write_key(out) ? GIR_OK : gir_out_of_memory(diags);
}

void gir_specimen_free(gir_specimen *specimen) {
  gir_graph_free(specimen->graph);
  gir_arena_free(&specimen->arena);
  *specimen = (gir_specimen){0};
}
