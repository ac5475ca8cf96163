#include "formats/gguf/header.h"

#include "formats/gguf/import.h"
#include "ir/data.h"
#include "support/text.h"

#include <math.h>
#include <stdio.h>

enum { STRING = 8, ARRAY, MOST_ARRAY_DEPTH = 8, MOST_PARTS = 99999 };
#define MOST_ELEMENTS (INT64_C(1) << 44)

/* By their number in the file. These are ggml's block sizes. */
static const gir_ggml_type ggml_types[] = {
    [0] = {"F32", 1, 4, GIR_F32},        [1] = {"F16", 1, 2, GIR_F16},
    [2] = {"Q4_0", 32, 18, GIR_I4},      [3] = {"Q4_1", 32, 20, GIR_I4},
    [6] = {"Q5_0", 32, 22, GIR_I8},      [7] = {"Q5_1", 32, 24, GIR_I8},
    [8] = {"Q8_0", 32, 34, GIR_I8},      [9] = {"Q8_1", 32, 40, GIR_I8},
    [10] = {"Q2_K", 256, 84, GIR_I2},    [11] = {"Q3_K", 256, 110, GIR_I4},
    [12] = {"Q4_K", 256, 144, GIR_I4},   [13] = {"Q5_K", 256, 176, GIR_I8},
    [14] = {"Q6_K", 256, 210, GIR_I8},   [15] = {"Q8_K", 256, 292, GIR_I8},
    [16] = {"IQ2_XXS", 256, 66, GIR_I2}, [17] = {"IQ2_XS", 256, 74, GIR_I2},
    [18] = {"IQ3_XXS", 256, 98, GIR_I4}, [19] = {"IQ1_S", 256, 50, GIR_I2},
    [20] = {"IQ4_NL", 32, 18, GIR_I4},   [21] = {"IQ3_S", 256, 110, GIR_I4},
    [22] = {"IQ2_S", 256, 82, GIR_I2},   [23] = {"IQ4_XS", 256, 136, GIR_I4},
    [24] = {"I8", 1, 1, GIR_I8},         [25] = {"I16", 1, 2, GIR_I16},
    [26] = {"I32", 1, 4, GIR_I32},       [27] = {"I64", 1, 8, GIR_I64},
    [28] = {"F64", 1, 8, GIR_F64},       [29] = {"IQ1_M", 256, 56, GIR_I2},
    [30] = {"BF16", 1, 2, GIR_BF16},     [34] = {"TQ1_0", 256, 54, GIR_I2},
    [35] = {"TQ2_0", 256, 66, GIR_I2},   [39] = {"MXFP4", 32, 17, GIR_U4},
    [40] = {"NVFP4", 64, 36, GIR_U4},    [41] = {"Q1_0", 128, 18, GIR_I2}};

/* The same for the types of values. Strings and arrays hold their places. */
static const gir_dtype value_types[] = {GIR_U8,  GIR_I8,  GIR_U16, GIR_I16, GIR_U32,
                                        GIR_I32, GIR_F32, GIR_U8,  GIR_ANY, GIR_ANY,
                                        GIR_U64, GIR_I64, GIR_F64};

/* Like a builder, it keeps its first error, and then reads zeros. */
typedef struct reader {
  gir_gguf *out;
  gir_text whole, rest;
  const char *part; /* "the file", or which of its parts. */
  gir_context *context;
  gir_diags *diags;
  gir_status status;
} reader;

GIR_PRINTF(2, 3) static void fail(reader *r, const char *format, ...) {
  if (r->status != GIR_OK)
    return;
  gir_buffer cause = {0};
  va_list arguments;
  va_start(arguments, format);
  gir_buffer_vformat(&cause, format, arguments);
  va_end(arguments);
  r->status = gir_error(r->diags, gir_context_location(r->context, 0), "%s, at byte %zu of %s",
                        gir_buffer_c_string(&cause), r->whole.size - r->rest.size, r->part);
  gir_buffer_free(&cause);
}

static void check_memory(reader *r, bool succeeded) {
  if (!succeeded && r->status == GIR_OK)
    r->status = gir_out_of_memory(r->diags);
}

static gir_text take(reader *r, uint64_t size) {
  if (size > r->rest.size)
    fail(r, "the GGUF header is cut off or damaged: %" PRIu64 " more bytes should follow", size);
  return r->status == GIR_OK ? gir_text_take(&r->rest, (size_t)size) : (gir_text){""};
}

static uint64_t take_count(reader *r, size_t size) {
  gir_text bytes = take(r, size);
  return gir_little_endian(bytes.data, bytes.size);
}

static gir_text take_string(reader *r) { return take(r, take_count(r, sizeof(uint64_t))); }

static const char *take_name(reader *r, gir_interner *names) {
  gir_text text = take_string(r);
  if (text.size > GIR_MAX_GGUF_NAME_BYTES)
    fail(r, "a name is longer than the limit of %d bytes", GIR_MAX_GGUF_NAME_BYTES);
  const char *name = r->status == GIR_OK ? gir_intern(names, text.data, text.size) : NULL;
  check_memory(r, name);
  return name;
}

static gir_gguf_value take_value(reader *r, uint64_t type, int depth) {
  gir_gguf_value value = {NAN};
  if (type == STRING) {
    value.text = take_string(r);
  } else if (type == ARRAY) {
    uint64_t inner = take_count(r, sizeof(uint32_t)), count = take_count(r, sizeof count);
    if (depth == MOST_ARRAY_DEPTH)
      fail(r, "arrays are nested deeper than the limit of %d", MOST_ARRAY_DEPTH);
    for (uint64_t i = 0; i < count && r->status == GIR_OK; i++) {
      double number = take_value(r, inner, depth + 1).number;
      value.number = i == 0 || number == value.number ? number : NAN;
    }
  } else if (type < GIR_COUNT_OF(value_types)) {
    gir_text bytes = take(r, (uint64_t)gir_dtype_size(value_types[type]));
    value.number = bytes.size ? gir_load_float(value_types[type], bytes.data, 0) : NAN;
  } else {
    fail(r, "a GGUF value has the unknown type %" PRIu64, type);
  }
  return value;
}

/* Each part of a split model repeats a few keys, and the first to have one decides. */
static void take_key(reader *r) {
  const char *key = take_name(r, &r->out->keys);
  gir_gguf_value value = take_value(r, take_count(r, sizeof(uint32_t)), 0);
  if (key && gir_intern_id(key) == r->out->values.count)
    check_memory(r, GIR_VEC_PUSH(&r->out->values, value));
}

static void take_tensor(reader *r) {
  gir_gguf_tensor tensor = {take_name(r, &r->out->names), .dims = {1, 1, 1, 1}, .elements = 1};
  if (!tensor.name)
    return;
  uint64_t rank = take_count(r, sizeof(uint32_t));
  if (gir_intern_id(tensor.name) < r->out->tensors.count)
    fail(r, "the tensor '%s' is listed twice", tensor.name);
  if (rank > GIR_MAX_GGUF_RANK)
    fail(r, "the tensor '%s' has %" PRIu64 " dims, and 4 is the most", tensor.name, rank);
  for (size_t axis = 0; axis < rank && r->status == GIR_OK; axis++) {
    uint64_t length = take_count(r, sizeof length);
    if (length == 0 || length > (uint64_t)(MOST_ELEMENTS / tensor.elements))
      fail(r, "the tensor '%s' is empty, or has more than 2^44 elements", tensor.name);
    else
      tensor.elements *= tensor.dims[axis] = (int64_t)length;
  }
  uint64_t type = take_count(r, sizeof(uint32_t));
  take(r, sizeof(uint64_t)); /* The offset of its data. */
  tensor.type = type < GIR_COUNT_OF(ggml_types) && ggml_types[type].name ? &ggml_types[type] : NULL;
  if (!tensor.type)
    fail(r, "the tensor '%s' has the ggml type %" PRIu64 ", which gir does not know", tensor.name,
         type);
  else if (tensor.dims[0] % tensor.type->block_elements != 0)
    fail(r,
         "the rows of the tensor '%s' have %" PRId64 " elements, which are no whole blocks of %s",
         tensor.name, tensor.dims[0], tensor.type->name);
  check_memory(r, GIR_VEC_PUSH(&r->out->tensors, tensor));
}

static gir_status read_part(reader *r, gir_text contents, const char *part) {
  r->whole = r->rest = contents;
  r->part = part;
  if (!gir_gguf_detect(take(r, strlen("GGUF"))))
    fail(r, "this is not a GGUF file");
  uint64_t version = take_count(r, sizeof(uint32_t));
  if (version >> 24 && !(version & UINT16_MAX))
    fail(r, "gir reads only little-endian GGUF, and this is big-endian");
  if (version != 2 && version != 3)
    fail(r, "gir reads versions 2 and 3 of GGUF, and this is version %" PRIu64, version);
  uint64_t tensors = take_count(r, sizeof tensors), keys = take_count(r, sizeof keys);
  if (tensors > GIR_MAX_GGUF_TENSORS - r->out->tensors.count || keys > GIR_MAX_GGUF_KEYS)
    fail(r, "%" PRIu64 " tensors and %" PRIu64 " keys are past the limits of %d and %d", tensors,
         keys, GIR_MAX_GGUF_TENSORS, GIR_MAX_GGUF_KEYS);
  for (uint64_t i = 0; i < keys && r->status == GIR_OK; i++)
    take_key(r);
  for (uint64_t i = 0; i < tensors && r->status == GIR_OK; i++)
    take_tensor(r);
  return r->status;
}

/* They are named as NAME-00001-of-00003.gguf, and any of them stands for all. The ending is free,
 * since a download in progress adds one. */
static gir_status read_other_parts(reader *r, int count) {
  gir_context *context = r->context;
  const char *own = gir_path_file_name(context->source.name);
  char total[sizeof "-of-00000" + 8];
  snprintf(total, sizeof total, "-of-%05d", count);
  const char *ending = strcasestr(own, total);
  int stem_size = ending ? (int)(ending - own) - (int)strlen("00001") : -1;
  if (!context->folder || stem_size < 0)
    return gir_error(r->diags, gir_context_location(context, 0),
                     "this is one of %d parts; gir finds the others beside it if they are named as "
                     "NAME-00001%s.gguf",
                     count, total);
  for (int i = 1; i <= count; i++) {
    const char *name = gir_name_format(context, "%.*s%05d%s", stem_size, own, i, ending);
    gir_text contents;
    if (!name)
      return gir_out_of_memory(r->diags);
    if (strcmp(own, name) == 0)
      continue;
    GIR_TRY(gir_data_file_contents(&contents, context, name, r->diags));
    GIR_TRY(read_part(r, contents, name));
  }
  return GIR_OK;
}

gir_status gir_gguf_read(gir_gguf *out, gir_context *context, gir_diags *diags) {
  *out = (gir_gguf){0};
  reader r = {out, .context = context, .diags = diags};
  GIR_TRY(read_part(&r, context->source_file.contents, "the file"));
  const gir_gguf_value *parts = gir_gguf_value_of(out, "split.count");
  return parts && parts->number > 1 ? read_other_parts(&r, (int)fmin(parts->number, MOST_PARTS))
                                    : GIR_OK;
}

void gir_gguf_free(gir_gguf *file) {
  gir_interner_free(&file->keys);
  gir_interner_free(&file->names);
  GIR_VEC_FREE(&file->values);
  GIR_VEC_FREE(&file->tensors);
}

const gir_gguf_value *gir_gguf_value_of(const gir_gguf *file, const char *key) {
  const void *found = gir_intern_find(&file->keys, key, strlen(key));
  return found ? &file->values.items[gir_intern_id(found)] : NULL;
}

const gir_gguf_tensor *gir_gguf_tensor_of(const gir_gguf *file, const char *name) {
  const void *found = gir_intern_find(&file->names, name, strlen(name));
  return found ? &file->tensors.items[gir_intern_id(found)] : NULL;
}
