/* The nodes of an execution trace, in the flat layout of schema 1.0.1 and the nested one since. */
#include "support/number.h"
#include "trace/execution.h"
#include "trace/read.h"

enum { BACKWARD_FUNCTION_SCOPE = 1, MAX_TRACED_RANK = 64 };
enum { TENSOR_ID, STORAGE_ID, OFFSET, ELEMENTS, WIDTH, DEVICE, TENSOR_FIELDS };

/* Four lists that run in parallel. */
typedef struct raw_side {
  gir_argument values, shapes, types, strides;
} raw_side;

typedef struct reader {
  gir_trace *trace;
  gir_arena scratch; /* For what does not outlive its node. */
  gir_node node;
  raw_side inputs, outputs;
  GIR_VEC(gir_argument) pending;
  GIR_VEC(gir_traced_operand) operands;
  GIR_VEC(const gir_schema *) schemas; /* By the name of their text. */
} reader;

static gir_argument read_number(const gir_json_reader *json) {
  gir_argument number = {GIR_ARGUMENT_INTEGER};
  if (gir_json_integer(&number.integer, json))
    return number;
  char copy[400] = "";
  memcpy(copy, json->text.data, json->text.size < sizeof copy ? json->text.size : sizeof copy - 1);
  return (gir_argument){GIR_ARGUMENT_REAL, .real = gir_parse_float(copy)};
}

/* The JSON reader bounds the depth. */
static gir_argument read_argument(reader *r, gir_arena *arena, gir_json_reader *json,
                                  gir_json_token token) {
  if (token == GIR_JSON_NUMBER)
    return read_number(json);
  if (token == GIR_JSON_TRUE || token == GIR_JSON_FALSE)
    return (gir_argument){GIR_ARGUMENT_BOOL, .integer = token == GIR_JSON_TRUE};
  if (token == GIR_JSON_STRING && !gir_text_is(json->text, "<None>"))
    return (gir_argument){GIR_ARGUMENT_STRING,
                          .string =
                              gir_trace_name(r->trace, gir_trace_intern(r->trace, json->text))};
  if (token != GIR_JSON_BEGIN_ARRAY) {
    gir_json_skip_rest(json, token);
    return (gir_argument){0};
  }
  size_t first = r->pending.count;
  while (gir_json_next_item(&token, json)) {
    gir_argument item = read_argument(r, arena, json, token);
    gir_trace_check_memory(r->trace, GIR_VEC_PUSH(&r->pending, item));
  }
  size_t count = r->pending.count - first;
  r->pending.count = first;
  gir_argument *items =
      count ? gir_arena_copy(arena, r->pending.items + first, count * sizeof *items) : NULL;
  gir_trace_check_memory(r->trace, items || !count);
  return (gir_argument){GIR_ARGUMENT_LIST, items ? (uint32_t)count : 0, .items = items};
}

/* False if the key names no part of a side. */
static bool read_side_part(raw_side *side, reader *r, gir_json_reader *json, gir_text key) {
  gir_argument *part = gir_text_is(key, "values")    ? &side->values
                       : gir_text_is(key, "shapes")  ? &side->shapes
                       : gir_text_is(key, "types")   ? &side->types
                       : gir_text_is(key, "strides") ? &side->strides
                                                     : NULL;
  if (part)
    *part = read_argument(r, part == &side->values ? &r->trace->arena : &r->scratch, json,
                          gir_json_next(json));
  return part;
}

/* After "input" or "output", a key goes on with "s", or with "_shapes" and the like. */
static void read_side(raw_side *side, reader *r, gir_json_reader *json, size_t prefix) {
  gir_text rest = {json->text.data + prefix, json->text.size - prefix};
  if (!gir_text_is(rest, "s")) {
    if (rest.size == 0 || !read_side_part(side, r, json, (gir_text){rest.data + 1, rest.size - 1}))
      gir_json_skip_value(json);
    return;
  }
  gir_json_token token = gir_json_next(json);
  if (token != GIR_JSON_BEGIN_OBJECT)
    side->values = read_argument(r, &r->trace->arena, json, token);
  while (token == GIR_JSON_BEGIN_OBJECT && gir_json_next_key(json))
    if (!read_side_part(side, r, json, json->text))
      gir_json_skip_value(json);
}

static const gir_schema *schema_of(reader *r, const char *interned) {
  gir_trace *trace = r->trace;
  size_t name = gir_intern_id(interned);
  if (name == 0 || !gir_trace_check_memory(trace, GIR_VEC_EXTEND(&r->schemas, name + 1)))
    return NULL;
  if (!r->schemas.items[name])
    r->schemas.items[name] = gir_schema_parse(&trace->arena, gir_text_of(interned));
  gir_trace_check_memory(trace, r->schemas.items[name]);
  return r->schemas.items[name];
}

static void set_attribute(reader *r, const char *name, gir_argument value) {
  if (value.kind == GIR_ARGUMENT_STRING && strcmp(name, "op_schema") == 0)
    r->node.schema = schema_of(r, value.string);
  if (value.kind != GIR_ARGUMENT_INTEGER)
    return;
  if (strcmp(name, "id") == 0)
    r->node.id = value.integer;
  else if (strcmp(name, "parent") == 0 || strcmp(name, "ctrl_deps") == 0)
    r->node.parent_id = value.integer;
  else if (strcmp(name, "tid") == 0)
    r->node.thread = value.integer;
  else if (strcmp(name, "rf_id") == 0)
    r->node.record_id = (uint32_t)value.integer;
  else if (strcmp(name, "scope") == 0)
    r->node.is_backward = value.integer == BACKWARD_FUNCTION_SCOPE;
}

static void read_attributes(reader *r, gir_json_reader *json) {
  while (gir_json_next_object(json)) {
    uint32_t name = 0;
    gir_argument value = {0};
    while (gir_json_next_key(json)) {
      if (gir_text_is(json->text, "name"))
        name = gir_read_name(r->trace, json);
      else if (gir_text_is(json->text, "value"))
        value = read_argument(r, &r->scratch, json, gir_json_next(json));
      else
        gir_json_skip_value(json);
    }
    set_attribute(r, gir_trace_name(r->trace, name), value);
  }
}

static bool parse_node(void *context, gir_json_reader *json) {
  reader *r = context;
  r->node = (gir_node){.id = -1, .parent_id = -1};
  r->inputs = r->outputs = (raw_side){0};
  while (gir_json_next_key(json)) {
    gir_text key = json->text;
    if (gir_text_is(key, "name")) {
      r->node.name = gir_read_name(r->trace, json);
    } else if (gir_text_starts_with(key, "input")) {
      read_side(&r->inputs, r, json, strlen("input"));
    } else if (gir_text_starts_with(key, "output")) {
      read_side(&r->outputs, r, json, strlen("output"));
    } else if (!gir_text_is(key, "attrs")) {
      const char *name = gir_trace_name(r->trace, gir_trace_intern(r->trace, key));
      set_attribute(r, name, read_argument(r, &r->scratch, json, gir_json_next(json)));
    } else if (gir_json_enter(json, GIR_JSON_BEGIN_ARRAY)) {
      read_attributes(r, json);
    }
  }
  return r->node.id >= 0;
}

static gir_argument item_of(gir_argument list, size_t index) {
  return list.kind == GIR_ARGUMENT_LIST && index < list.count ? list.items[index]
                                                              : (gir_argument){0};
}

/* Takes the next "Tensor(TYPE)" off a list of types, and gives Python's name for that C++ type. */
static uint32_t next_dtype(gir_trace *trace, const char **types) {
  static const char *const names[][2] = {{"float", "float32"},
                                         {"double", "float64"},
                                         {"c10::Half", "float16"},
                                         {"c10::BFloat16", "bfloat16"},
                                         {"long int", "int64"},
                                         {"long", "int64"},
                                         {"long long", "int64"},
                                         {"__int64", "int64"},
                                         {"int", "int32"},
                                         {"short int", "int16"},
                                         {"short", "int16"},
                                         {"signed char", "int8"},
                                         {"unsigned char", "uint8"},
                                         {"c10::complex<float>", "complex64"},
                                         {"c10::complex<double>", "complex128"}};
  const char *start = strstr(*types, "Tensor(");
  if (!start)
    return 0;
  start += strlen("Tensor(");
  gir_text type = {start, strcspn(start, ")")};
  *types = start + type.size;
  for (size_t i = 0; i < GIR_COUNT_OF(names); i++)
    if (gir_text_is(type, names[i][0]))
      return gir_trace_intern(trace, gir_text_of(names[i][1]));
  return gir_trace_intern(trace, type);
}

static bool is_tensor(gir_argument value) {
  bool matches = value.count == TENSOR_FIELDS && item_of(value, DEVICE).kind == GIR_ARGUMENT_STRING;
  for (size_t i = 0; matches && i < DEVICE; i++)
    matches = value.items[i].kind == GIR_ARGUMENT_INTEGER;
  return matches;
}

static bool read_sizes(int64_t *out, gir_argument list) {
  bool is_sound = list.kind == GIR_ARGUMENT_LIST && list.count <= MAX_TRACED_RANK;
  for (size_t i = 0; is_sound && i < list.count; i++) {
    out[i] = list.items[i].integer;
    is_sound = list.items[i].kind == GIR_ARGUMENT_INTEGER && gir_is_trace_size(out[i]);
  }
  return is_sound;
}

static bool fits(const gir_traced_tensor *tensor) {
  const gir_trace_shape *shape = tensor->shape;
  int64_t elements = 1, reach = tensor->offset, step, bytes;
  bool holds = gir_is_trace_size(reach) && tensor->width >= 0;
  for (size_t i = 0; holds && i < shape->rank; i++)
    holds = gir_checked_mul(&elements, elements, gir_max_i64(shape->sizes[i], 1)) &&
            gir_checked_mul(&step, shape->sizes[i], tensor->strides ? tensor->strides[i] : 0) &&
            gir_checked_add(&reach, reach, step);
  return holds && gir_checked_add(&reach, reach, elements) &&
         gir_checked_mul(&bytes, reach, gir_max_i64(tensor->width, 1)) && gir_is_trace_size(bytes);
}

/* NULL if it is undefined or out of range. */
static gir_traced_tensor *make_tensor(reader *r, raw_side raw, uint32_t dtype) {
  gir_trace *trace = r->trace;
  const gir_argument *fields = raw.values.items;
  int64_t sizes[MAX_TRACED_RANK], strides[MAX_TRACED_RANK];
  size_t rank = raw.shapes.count;
  if (!*fields[DEVICE].string)
    return NULL;
  if (!read_sizes(sizes, raw.shapes)) {
    rank = 1;
    sizes[0] = gir_max_i64(fields[ELEMENTS].integer, 0);
  }
  gir_traced_tensor tensor = {
      (uint64_t)fields[TENSOR_ID].integer,
      (uint64_t)fields[STORAGE_ID].integer,
      fields[OFFSET].integer,
      fields[WIDTH].integer,
      gir_trace_shape_of(trace, dtype, sizes, rank),
      .device = gir_trace_device_named(trace, gir_text_of(fields[DEVICE].string))};
  if (rank > 0 && raw.strides.count == rank && read_sizes(strides, raw.strides))
    tensor.strides = gir_arena_copy(&trace->arena, strides, rank * sizeof *strides);
  trace->execution->lacks_strides |= rank > 1 && raw.strides.kind == GIR_ARGUMENT_NONE;
  if (!tensor.shape || !fits(&tensor))
    return NULL;
  gir_traced_tensor *copy = gir_arena_copy(&trace->arena, &tensor, sizeof tensor);
  gir_trace_check_memory(trace, copy);
  return copy;
}

static raw_side side_item(raw_side side, size_t index) {
  return (raw_side){item_of(side.values, index), item_of(side.shapes, index),
                    item_of(side.types, index), item_of(side.strides, index)};
}

/* Turns the lists that stand for tensors into tensors. */
static void find_tensors(gir_argument *value, reader *r, raw_side raw, const char **types,
                         uint32_t argument) {
  if (is_tensor(*value)) {
    gir_traced_tensor *tensor = make_tensor(r, raw, next_dtype(r->trace, types));
    *value = (gir_argument){tensor ? GIR_ARGUMENT_TENSOR : GIR_ARGUMENT_NONE, .tensor = tensor};
    if (tensor)
      gir_trace_check_memory(r->trace,
                             GIR_VEC_PUSH(&r->operands, (gir_traced_operand){tensor, argument}));
  }
  for (size_t i = 0; value->kind == GIR_ARGUMENT_LIST && i < value->count; i++)
    find_tensors(&value->items[i], r, side_item(raw, i), types, argument);
}

static gir_traced_side finish_side(reader *r, raw_side raw) {
  gir_traced_side side = {{GIR_ARGUMENT_LIST}};
  if (raw.values.kind == GIR_ARGUMENT_LIST)
    side.values = raw.values;
  r->operands.count = 0;
  for (uint32_t i = 0; i < side.values.count; i++) {
    raw_side item = side_item(raw, i);
    const char *types = item.types.kind == GIR_ARGUMENT_STRING ? item.types.string : "";
    /* JSON has no infinity, so the writer quotes it. */
    if (item.values.kind == GIR_ARGUMENT_STRING && strcmp(types, "Double") == 0)
      side.values.items[i] =
          (gir_argument){GIR_ARGUMENT_REAL, .real = gir_parse_float(item.values.string)};
    find_tensors(&side.values.items[i], r, item, &types, i);
  }
  if (r->operands.count == 0)
    return side;
  side.tensors =
      gir_arena_copy(&r->trace->arena, r->operands.items, r->operands.count * sizeof *side.tensors);
  side.tensor_count = gir_trace_check_memory(r->trace, side.tensors) ? r->operands.count : 0;
  return side;
}

void gir_read_execution_nodes(gir_trace *trace, gir_json_records *records) {
  gir_execution *execution = trace->execution = calloc(1, sizeof *execution);
  if (!gir_trace_check_memory(trace, execution))
    return;
  reader r = {trace};
  while (gir_json_next_record(records, parse_node, &r) && !trace->exhausted) {
    r.node.place = (uint32_t)execution->nodes.count;
    r.node.inputs = finish_side(&r, r.inputs);
    r.node.outputs = finish_side(&r, r.outputs);
    r.node.is_marker =
        gir_text_starts_with(gir_text_of(gir_trace_name(trace, r.node.name)), "[pytorch|");
    gir_trace_check_memory(trace, execution->nodes.count < GIR_MAX_TRACE_ITEMS &&
                                      GIR_VEC_PUSH(&execution->nodes, r.node));
    gir_arena_free(&r.scratch);
  }
  gir_execution_link(trace);
  gir_arena_free(&r.scratch);
  GIR_VEC_FREE(&r.pending);
  GIR_VEC_FREE(&r.operands);
  GIR_VEC_FREE(&r.schemas);
}
