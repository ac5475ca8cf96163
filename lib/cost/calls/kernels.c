#include "cost/calls/rules.h"

#include "support/text.h"

gir_kernel *gir_add_kernel(gir_described *d, const char *op_name, gir_dtype dtype, double bytes,
                           double written_bytes) {
  gir_kernel *kernel = &d->kernels[d->count++];
  *kernel = (gir_kernel){GIR_FAMILY_ELEMENTWISE,
                         dtype,
                         .bytes = fmax(bytes, 1),
                         .cold_bytes = d->call->cold_share * fmax(bytes - written_bytes, 0),
                         .allows_tf32 = d->call->uses_tf32,
                         .op_name = op_name ? op_name : d->call->name,
                         .stream = {.only_writes = bytes <= written_bytes + sizeof(double)}};
  return kernel;
}

const gir_given *gir_tensor_at(const gir_described *d, size_t position, size_t least_rank) {
  const gir_given *given = gir_call_at(d->call, position);
  bool is_one = given->kind == GIR_GIVEN_TENSOR && given->dims.count >= least_rank;
  return is_one && gir_elements_of(given) > 0 ? given : NULL;
}

double gir_number_at(const gir_described *d, size_t position, double otherwise) {
  const gir_given *given = gir_call_at(d->call, position);
  return given->kind == GIR_GIVEN_NUMBER || given->kind == GIR_GIVEN_FLAG ? given->number
                                                                          : otherwise;
}

double gir_integer_in(const gir_described *d, size_t position, size_t index, double otherwise) {
  const gir_given *list = gir_call_at(d->call, position);
  if (list->kind != GIR_GIVEN_INTEGERS || list->dims.count == 0)
    return gir_number_at(d, position, otherwise);
  return (double)list->dims.items[index < list->dims.count ? index : 0];
}

size_t gir_axis_at(const gir_described *d, size_t position, const gir_given *tensor) {
  double rank = (double)tensor->dims.count, axis = gir_number_at(d, position, -1);
  axis += axis < 0 ? rank : 0;
  return (size_t)(axis >= 0 && axis < rank ? axis : rank - 1);
}

double gir_bytes_of(const gir_given *tensor) {
  if (!tensor || tensor->kind != GIR_GIVEN_TENSOR)
    return 0;
  double bytes = gir_size_of(tensor);
  for (size_t axis = 0; axis < tensor->dims.count; axis++)
    if (tensor->steps[axis] != 0 || tensor->dims.items[axis] == 0)
      bytes *= (double)tensor->dims.items[axis];
  return bytes;
}

double gir_bytes_from(const gir_described *d, size_t position) {
  double bytes = 0;
  for (; position < d->call->count; position++)
    bytes += gir_bytes_of(&d->call->arguments[position]);
  return bytes;
}

static const gir_call_rule *find_rule(const gir_op_call *call) {
  const gir_call_rule *const tables[] = {gir_pointwise_call_rules, gir_product_call_rules,
                                         gir_stream_call_rules, gir_image_call_rules};
  gir_text name = gir_call_base_name(call);
  for (size_t i = 0; i < GIR_COUNT_OF(tables); i++)
    for (const gir_call_rule *rule = tables[i]; rule->names; rule++)
      if (gir_is_among(name, rule->names))
        return rule;
  return NULL;
}

bool gir_is_multi_tensor_call(const gir_op_call *call) {
  return strcmp(call->kernel, "multi_tensor_apply_kernel") == 0 ||
         gir_after_prefix(call->name, "aten::_foreach_norm");
}

size_t gir_describe_call(gir_kernel out[GIR_MAX_KERNELS_OF_CALL], const gir_op_call *call) {
  static const gir_call_rule unlisted = {.at = GIR_MAX_RANK};
  const gir_call_rule *rule = find_rule(call);
  gir_described d = {call, rule ? rule : &unlisted, out};
  if (gir_is_multi_tensor_call(call))
    gir_describe_multi_tensor_call(&d);
  else if (rule)
    rule->describe(&d);
  else if (gir_after_prefix(call->name, "triton_tem_"))
    gir_describe_template_call(&d);
  else if (gir_after_prefix(call->name, "triton_"))
    gir_describe_generated_call(&d);
  else if (strstr(call->kernel, "elementwise_"))
    gir_describe_pointwise_call(&d);
  else if (strcmp(call->kernel, "reduce_kernel") == 0)
    gir_describe_reducing_call(&d);
  /* Each tensor is of a plausible size, but what they broadcast or multiply to need not be. */
  for (size_t i = 0; i < d.count; i++)
    if (!(out[i].bytes < 0x1p56 && out[i].flops < 0x1p80))
      return 0;
  return d.count;
}
