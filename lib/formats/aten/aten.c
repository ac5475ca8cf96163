#include "formats/aten/rules.h"

/* An op that is not ATen's keeps its namespace. */
static gir_text plain_name(bool *is_foreach, const char *op) {
  gir_text name = gir_text_of(op);
  *is_foreach = gir_text_starts_with(name, "aten::_foreach_");
  if (!gir_text_starts_with(name, "aten::"))
    return strstr(op, "::") ? name : gir_text_of("");
  name = gir_text_of(op + strlen(*is_foreach ? "aten::_foreach_" : "aten::"));
  name.size -= name.size > 2 && name.data[name.size - 1] == '_' && name.data[name.size - 2] != '_';
  return name;
}

bool gir_aten_is_in_place(const char *op) {
  bool is_foreach;
  gir_text name = plain_name(&is_foreach, op);
  return (name.size > 0 && name.data[name.size] == '_') ||
         gir_is_among(name, "__iand__ __ior__ __ixor__ __ilshift__ __irshift__");
}

bool gir_aten_reads(const char *op, size_t position, const char *argument) {
  bool is_foreach;
  gir_text name = plain_name(&is_foreach, op);
  if (position > 0)
    return strcmp(argument, "out") != 0 || strstr(op, "backward");
  return !gir_is_among(name,
                       "fill zero copy zeros_like ones_like full_like new_zeros new_ones new_full "
                       "empty_like new_empty new_empty_strided") &&
         !(gir_aten_is_in_place(op) &&
           gir_is_among(name, "bernoulli normal uniform random exponential"));
}

bool gir_aten_dtype(gir_dtype *out, const char *name) {
  static const char *const names[GIR_DTYPE_COUNT] = {
      [GIR_BOOL] = "bool",          [GIR_I8] = "int8",
      [GIR_U8] = "uint8",           [GIR_I16] = "int16",
      [GIR_U16] = "uint16",         [GIR_I32] = "int32",
      [GIR_U32] = "uint32",         [GIR_I64] = "int64",
      [GIR_U64] = "uint64",         [GIR_F16] = "float16",
      [GIR_BF16] = "bfloat16",      [GIR_F32] = "float32",
      [GIR_F64] = "float64",        [GIR_F8E4M3] = "float8_e4m3fn",
      [GIR_F8E5M2] = "float8_e5m2", [GIR_I4] = "int4"};
  for (gir_dtype dtype = 0; dtype < GIR_DTYPE_COUNT; dtype++) {
    *out = dtype;
    if (names[dtype] && strcmp(name, names[dtype]) == 0)
      return true;
  }
  return false;
}

const gir_aten_rule *gir_aten_find_rule(const char *op, gir_aten_level highest) {
  const gir_aten_rule *const tables[] = {
      gir_aten_view_rules,      gir_aten_elementwise_rules, gir_aten_activation_rules,
      gir_aten_tensor_rules,    gir_aten_layout_rules,      gir_aten_index_rules,
      gir_aten_reduction_rules, gir_aten_loss_rules,        gir_aten_product_rules,
      gir_aten_window_rules,    gir_aten_norm_rules,        gir_aten_recurrent_rules,
      gir_aten_expert_rules,    gir_aten_optimizer_rules};
  bool is_foreach;
  gir_text name = plain_name(&is_foreach, op);
  for (size_t i = 0; i < GIR_COUNT_OF(tables); i++)
    for (const gir_aten_rule *rule = tables[i]; rule->names; rule++)
      if (rule->level <= highest && gir_is_among(name, rule->names))
        return rule;
  return NULL;
}

gir_aten_level gir_aten_rule_level(const gir_aten_rule *rule) { return rule->level; }

/* A symbolic dim may only be spelled in another way, which needs no reshape. */
static gir_value conform(gir_builder *b, gir_value value, const gir_type *type) {
  value = gir_cast(b, value, type->dtype);
  const gir_type *given = gir_builder_type_of(b, value);
  bool is_same = given->rank == type->rank;
  for (size_t axis = 0; is_same && axis < type->rank; axis++)
    is_same = given->dims[axis] == type->dims[axis] ||
              (given->dims[axis] != 1 && type->dims[axis] != 1 &&
               gir_builder_same_dim(b, given->dims[axis], type->dims[axis]));
  return is_same ? value : gir_reshape(b, value, gir_type_dims(type));
}

/* Backward ops come from traces, and their rules count on static shapes. */
static bool needs_static_shapes(const gir_builder *b, const gir_aten_call *call) {
  bool is_static = gir_type_is_static(call->results.items[0]);
  for (size_t i = 0; i < call->argument_count; i++)
    is_static &= call->arguments[i].kind != GIR_ATEN_TENSOR ||
                 gir_type_is_static(gir_builder_type_of(b, call->arguments[i].value));
  return !is_static && strstr(call->name, "backward");
}

static void apply(gir_value *results, gir_builder *b, const gir_aten_call *call,
                  const gir_aten_rule *rule) {
  gir_aten a = {b, call, rule, call->results.items[0], results};
  for (size_t i = 0; i < call->results.count; i++)
    results[i] = GIR_NO_VALUE;
  gir_value first = rule->lower(&a);
  results[0] = first == GIR_NO_VALUE ? gir_aten_refuse(&a) : first;
  for (size_t i = 0; i < call->results.count; i++)
    if (results[i] != GIR_NO_VALUE)
      results[i] = conform(b, results[i], call->results.items[i]);
}

/* _foreach_add(xs, ys) is add on each item of its lists. */
static void apply_to_each(gir_value *results, gir_builder *b, const gir_aten_call *call,
                          const gir_aten_rule *rule) {
  gir_aten_argument arguments[GIR_MAX_DECLARED_ATTRS];
  gir_aten_call one = *call;
  one.arguments = arguments;
  one.argument_count = call->argument_count < GIR_COUNT_OF(arguments) ? call->argument_count : 0;
  for (size_t item = 0; item < call->results.count; item++) {
    for (size_t i = 0; i < one.argument_count; i++) {
      gir_aten_argument whole = call->arguments[i];
      arguments[i] = whole.kind == GIR_ATEN_LIST && item < whole.count ? whole.items[item] : whole;
      arguments[i].name = whole.name;
    }
    one.results = (gir_types){&call->results.items[item], 1};
    apply(&results[item], b, &one, rule);
  }
}

bool gir_aten_lower(gir_value *results, gir_builder *b, const gir_aten_call *call,
                    const gir_aten_rule *rule) {
  bool is_foreach;
  plain_name(&is_foreach, call->name);
  if (!rule || call->results.count == 0 || b->status != GIR_OK || needs_static_shapes(b, call))
    return false;
  gir_diags *diags = b->diags;
  b->diags = NULL;
  (is_foreach ? apply_to_each : apply)(results, b, call, rule);
  bool has_worked = b->status == GIR_OK;
  b->diags = diags;
  b->status = GIR_OK;
  return has_worked;
}

typedef struct opaque_parts {
  GIR_VEC(gir_value) operands;
  GIR_VEC(gir_attr) attrs;
} opaque_parts;

static bool add_operands(opaque_parts *parts, gir_aten_argument argument) {
  for (size_t i = 0; argument.kind == GIR_ATEN_LIST && i < argument.count; i++)
    if (!add_operands(parts, argument.items[i]))
      return false;
  return argument.kind != GIR_ATEN_TENSOR || GIR_VEC_PUSH(&parts->operands, argument.value);
}

/* An op's tags are attributes too, and the text format spells only plain names. */
static bool can_name_attr(const char *name) {
  static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
  return *name > '9' && !name[strspn(name, letters)] &&
         !gir_is_among(gir_text_of(name), "scope phase origin");
}

static gir_attr attr_of(gir_aten_argument argument) {
  if (argument.kind == GIR_ATEN_BOOL)
    return gir_attr_bool(argument.name, argument.integer);
  if (argument.kind == GIR_ATEN_DIM ||
      (argument.kind == GIR_ATEN_INTEGER && gir_dim_is_static(argument.integer)))
    return gir_attr_dim(argument.name, argument.integer);
  if (argument.kind == GIR_ATEN_REAL)
    return gir_attr_float(argument.name, argument.real);
  return argument.kind == GIR_ATEN_STRING ? gir_attr_string(argument.name, argument.string)
                                          : (gir_attr){argument.name};
}

void gir_aten_emit_opaque(gir_value *results, gir_builder *b, const gir_aten_call *call) {
  opaque_parts parts = {0};
  for (size_t i = 0; i < call->argument_count; i++) {
    gir_attr attr = attr_of(call->arguments[i]);
    bool is_kept = attr.kind != GIR_ATTR_ABSENT && can_name_attr(attr.name);
    gir_builder_check_memory(b, add_operands(&parts, call->arguments[i]) &&
                                    (!is_kept || GIR_VEC_PUSH(&parts.attrs, attr)));
  }
  const char *name =
      gir_name_format(b->context, "%s%s%s", call->name, *call->overload ? "." : "", call->overload);
  gir_builder_check_memory(b, name);
  gir_value first =
      gir_build(b, &(gir_op_spec){.def = &gir_op_opaque,
                                  .operands = {parts.operands.items, parts.operands.count},
                                  .attrs = {parts.attrs.items, parts.attrs.count},
                                  .opaque_name = name,
                                  .types = call->results});
  for (size_t i = 0; i < call->results.count; i++)
    results[i] = gir_later_result(first, i);
  GIR_VEC_FREE(&parts.operands);
  GIR_VEC_FREE(&parts.attrs);
}
