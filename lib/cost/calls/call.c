#include "cost/calls/call.h"

#include "cost/model/describe.h"
#include "ir/strides.h"
#include "support/text.h"
#include "support/words.h"

#include <ctype.h>
#include <math.h>

#define MOST_ELEMENTS 0x1p48

/* A complex number is moved as an integer of its width would be, and two 4-bit ones as a byte. */
static const char *const dtype_names[GIR_DTYPE_COUNT] = {
    [GIR_BOOL] = "bool Bool",
    [GIR_I8] = "signed_char Char",
    [GIR_U8] = "unsigned_char Byte Float4_e2m1fn_x2 Float8_e8m0fnu",
    [GIR_I16] = "short_int short Short",
    [GIR_U16] = "short_unsigned_int unsigned_short",
    [GIR_I32] = "int Int complex<c10::Half>",
    [GIR_U32] = "unsigned_int",
    [GIR_I64] = "long_int long long_long __int64 Long complex<float>",
    [GIR_U64] = "long_unsigned_int unsigned_long",
    [GIR_F16] = "Half",
    [GIR_BF16] = "BFloat16",
    [GIR_F32] = "float Float",
    [GIR_F64] = "double Double",
    [GIR_F8E4M3] = "Float8_e4m3fn Float8_e4m3fnuz",
    [GIR_F8E5M2] = "Float8_e5m2 Float8_e5m2fnuz"};

bool gir_recorded_dtype(gir_dtype *out, const char *name) {
  const char *space = strstr(name, "c10::");
  name = space ? space + strlen("c10::") : name;
  char word[32];
  size_t size = 0;
  for (; name[size] && size < sizeof word; size++)
    word[size] = (char)(name[size] == ' ' ? '_' : name[size]);
  for (gir_dtype dtype = 0; dtype < GIR_DTYPE_COUNT; dtype++) {
    if (dtype_names[dtype] && gir_is_among((gir_text){word, size}, dtype_names[dtype])) {
      *out = dtype;
      return true;
    }
  }
  return gir_dtype_parse(out, gir_text_of(name)) && *out < GIR_I4;
}

const gir_given *gir_call_at(const gir_op_call *call, size_t position) {
  static const gir_given nothing;
  return position < call->count ? &call->arguments[position] : &nothing;
}

gir_text gir_call_base_name(const gir_op_call *call) {
  const char *plain = gir_after_prefix(call->name, "aten::");
  gir_text name = gir_text_of(plain ? plain : call->name);
  name.size -= gir_text_ends_with(name, "_") && !gir_text_ends_with(name, "__");
  return name;
}

static bool is_plausible(gir_dims dims, const int64_t *steps) {
  double elements = 1;
  for (size_t axis = 0; axis < dims.count; axis++) {
    if (dims.items[axis] < 0 || (steps && fabs((double)steps[axis]) > MOST_ELEMENTS))
      return false;
    elements *= fmax((double)dims.items[axis], 1);
  }
  return dims.count <= GIR_MAX_RANK && elements <= MOST_ELEMENTS;
}

static int64_t *copy_integers(gir_arena *arena, const int64_t *items, size_t count) {
  int64_t *copy = GIR_ARENA_NEW(arena, int64_t, count + 1);
  for (size_t i = 0; copy && i < count; i++)
    copy[i] = items[i];
  return copy;
}

bool gir_given_tensor(gir_given *out, gir_arena *arena, gir_dtype dtype, gir_dims dims,
                      const int64_t *steps) {
  *out = (gir_given){0};
  if (!is_plausible(dims, steps))
    return true;
  gir_strides dense = gir_strides_row_major(dims);
  *out = (gir_given){GIR_GIVEN_TENSOR, dtype,
                     .dims = {copy_integers(arena, dims.items, dims.count), dims.count},
                     .steps = copy_integers(arena, steps ? steps : dense.steps, dims.count)};
  return out->dims.items && out->steps;
}

static bool as_shape(gir_shape *out, const gir_json *list) {
  *out = (gir_shape){list->count};
  bool is_valid = list->kind == GIR_JSON_BEGIN_ARRAY && list->count <= GIR_MAX_RANK;
  for (size_t i = 0; is_valid && i < list->count; i++)
    is_valid = gir_json_as_integer(&out->dims[i], &list->items[i]);
  return is_valid;
}

static bool take_tensor(gir_given *out, gir_arena *arena, gir_dtype dtype, const gir_json *dims,
                        const gir_json *strides) {
  gir_shape shape, steps;
  bool has_steps = as_shape(&steps, strides) && steps.rank == dims->count;
  return !as_shape(&shape, dims) ||
         gir_given_tensor(out, arena, dtype, gir_shape_dims(&shape), has_steps ? steps.dims : NULL);
}

static bool take_tensors(gir_given *out, gir_arena *arena, const gir_json *dims,
                         const gir_json *strides) {
  gir_given *items = GIR_ARENA_NEW(arena, gir_given, dims->count + 1);
  *out = (gir_given){GIR_GIVEN_TENSORS, .items = items, .count = items ? dims->count : 0};
  for (size_t i = 0; i < out->count; i++)
    if (!take_tensor(&items[i], arena, GIR_F32, &dims->items[i], gir_json_item(strides, i)))
      return false;
  return items != NULL;
}

/* Python's spelling of a flag or a number, such as "0.". False for anything else. */
static bool take_number(double *out, const char **text) {
  size_t size = strcspn(*text, ",]");
  gir_text word = {*text, size};
  *text += size + strspn(*text + size, ", ");
  bool is_flag = gir_is_among(word, "True False"), is_negative = gir_text_starts_with(word, "-");
  if (!is_flag && !isdigit((unsigned char)word.data[is_negative]))
    return false;
  *out = is_flag ? *word.data == 'T' : gir_parse_float(word.data);
  return true;
}

static bool take_value(gir_given *out, gir_arena *arena, const char *text) {
  double number;
  if (*text != '[') {
    gir_given_kind kind = *text == 'T' || *text == 'F' ? GIR_GIVEN_FLAG : GIR_GIVEN_NUMBER;
    if (take_number(&number, &text))
      *out = (gir_given){kind, .number = fmax(fmin(number, MOST_ELEMENTS), -MOST_ELEMENTS)};
    return true;
  }
  gir_shape list = {0};
  for (text++; *text != ']'; list.dims[list.rank++] = (int64_t)number)
    if (list.rank == GIR_MAX_RANK || !take_number(&number, &text) || number != trunc(number) ||
        fabs(number) > MOST_ELEMENTS)
      return true;
  *out = (gir_given){GIR_GIVEN_INTEGERS,
                     .dims = {copy_integers(arena, list.dims, list.rank), list.rank}};
  return out->dims.items != NULL;
}

bool gir_call_take_arguments(gir_op_call *call, gir_arena *arena, gir_call_record record) {
  call->arguments = GIR_ARENA_NEW(arena, gir_given, record.types->count + 1);
  bool has_room = call->arguments != NULL;
  for (call->count = 0; has_room && call->count < record.types->count; call->count++) {
    size_t i = call->count;
    const char *type = gir_json_text(&record.types->items[i]);
    const gir_json *dims = gir_json_item(record.dims, i);
    const gir_json *strides = gir_json_item(record.strides, i);
    gir_dtype dtype;
    if (strcmp(type, "TensorList") == 0)
      has_room = take_tensors(&call->arguments[i], arena, dims, strides);
    /* Before 2022, these named the kinds of scalar. */
    else if (!gir_is_among(gir_text_of(type), "Int Double Bool") &&
             gir_recorded_dtype(&dtype, type))
      has_room = take_tensor(&call->arguments[i], arena, dtype, dims, strides);
    else
      has_room =
          take_value(&call->arguments[i], arena, gir_json_text(gir_json_item(record.values, i)));
  }
  return has_room;
}

static void write_integers(gir_json_writer *json, const char *key, const int64_t *items,
                           size_t count) {
  gir_json_begin_array(json, key);
  for (size_t i = 0; i < count; i++)
    gir_json_write_integer(json, NULL, items[i]);
  gir_json_end_array(json);
}

static void write_layout(gir_json_writer *json, const gir_given *given, bool strides) {
  if (given->kind != GIR_GIVEN_TENSORS) {
    write_integers(json, NULL, strides ? given->steps : given->dims.items,
                   given->kind == GIR_GIVEN_TENSOR ? given->dims.count : 0);
    return;
  }
  gir_json_begin_array(json, NULL);
  for (size_t i = 0; i < given->count; i++)
    write_layout(json, &given->items[i], strides);
  gir_json_end_array(json);
}

static void write_value(gir_json_writer *json, const gir_given *given) {
  gir_buffer text = {0};
  if (given->kind == GIR_GIVEN_FLAG)
    gir_buffer_string(&text, given->number != 0 ? "True" : "False");
  else if (given->kind == GIR_GIVEN_NUMBER)
    gir_buffer_format(&text, "%.15g", given->number);
  else if (given->kind == GIR_GIVEN_INTEGERS)
    write_integers(&(gir_json_writer){&text}, NULL, given->dims.items, given->dims.count);
  gir_json_write_string(json, NULL, gir_buffer_c_string(&text));
  json->out->failed |= text.failed;
  gir_buffer_free(&text);
}

static void write_arguments(gir_json_writer *json, const gir_op_call *call) {
  gir_json_begin_array(json, "types");
  for (const gir_given *given = call->arguments; given < call->arguments + call->count; given++)
    gir_json_write_string(json, NULL,
                          given->kind == GIR_GIVEN_TENSOR    ? gir_dtype_name(given->dtype)
                          : given->kind == GIR_GIVEN_TENSORS ? "TensorList"
                                                             : "");
  gir_json_end_array(json);
  for (int strides = 0; strides < 2; strides++) {
    gir_json_begin_array(json, strides ? "strides" : "dims");
    for (size_t i = 0; i < call->count; i++)
      write_layout(json, &call->arguments[i], strides);
    gir_json_end_array(json);
  }
  gir_json_begin_array(json, "values");
  for (size_t i = 0; i < call->count; i++)
    write_value(json, &call->arguments[i]);
  gir_json_end_array(json);
}

void gir_call_write(gir_json_writer *json, const char *key, const gir_op_call *call) {
  gir_json_begin_object(json, key);
  gir_json_write_string(json, "name", call->name);
  if (call->count > 0)
    write_arguments(json, call);
  gir_json_write_string(json, "kernel", call->kernel);
  if (call->list_dtype != GIR_BOOL)
    gir_json_write_string(json, "list_dtype", gir_dtype_name(call->list_dtype));
  if (call->list.tensors > 0) {
    gir_json_write_integer(json, "tensors", llround(fmin(call->list.tensors, MOST_ELEMENTS)));
    gir_json_write_integer(json, "elements", llround(fmin(call->list.elements, MOST_ELEMENTS)));
  }
  if (call->result.count > 0)
    write_integers(json, "result", call->result.items, call->result.count);
  if (call->uses_tf32)
    gir_json_write_bool(json, "tf32", true);
  gir_json_write_integer(json, "cold_percent", llround(100 * call->cold_share));
  gir_json_end_object(json);
}

static double count_at(const gir_json *object, const char *key, double most) {
  int64_t count = 0;
  gir_json_as_integer(&count, gir_json_member(object, key));
  return fmin(fmax((double)count, 0), most);
}

bool gir_call_read(gir_op_call *out, gir_arena *arena, const gir_json *object) {
  gir_given result = {0};
  const gir_json *dims = gir_json_member(object, "result");
  if (!take_tensor(&result, arena, GIR_F32, dims, gir_json_item(dims, dims->count)))
    return false;
  *out = (gir_op_call){gir_json_text(gir_json_member(object, "name")),
                       .kernel = gir_json_text(gir_json_member(object, "kernel")),
                       .list = {count_at(object, "tensors", MOST_ELEMENTS),
                                count_at(object, "elements", MOST_ELEMENTS)},
                       .result = result.dims,
                       .uses_tf32 = gir_json_member(object, "tf32")->kind == GIR_JSON_TRUE,
                       .cold_share = count_at(object, "cold_percent", 100) / 100};
  if (!gir_recorded_dtype(&out->list_dtype, gir_json_text(gir_json_member(object, "list_dtype"))))
    out->list_dtype = GIR_BOOL;
  return gir_call_take_arguments(
      out, arena,
      (gir_call_record){gir_json_member(object, "types"), gir_json_member(object, "dims"),
                        gir_json_member(object, "strides"), gir_json_member(object, "values")});
}

static void print_tensor(gir_buffer *out, gir_dtype dtype, gir_dims dims) {
  gir_buffer_format(out, "%s[", gir_dtype_name(dtype));
  for (size_t axis = 0; axis < dims.count; axis++)
    gir_buffer_format(out, "%s%" PRId64, axis ? "," : "", dims.items[axis]);
  gir_buffer_char(out, ']');
}

void gir_call_print_shapes(gir_buffer *out, const gir_op_call *call) {
  enum { MOST_BYTES = 44 };
  size_t start = out->size;
  if (call->list.tensors > 0)
    gir_buffer_format(out, "%.0f elements of %s", call->list.elements,
                      gir_dtype_name(call->list_dtype));
  for (size_t i = 0; i < call->count; i++) {
    const gir_given *given = &call->arguments[i];
    const gir_given *tensor = given->count > 0 ? given->items : given;
    if (tensor->kind != GIR_GIVEN_TENSOR || tensor->dims.count == 0)
      continue;
    size_t before = out->size;
    gir_buffer_string(out, before > start ? ", " : "");
    print_tensor(out, given->count > 0 ? call->list_dtype : tensor->dtype, tensor->dims);
    if (before > start && out->size - start > MOST_BYTES) {
      out->size = before;
      return;
    }
  }
}
