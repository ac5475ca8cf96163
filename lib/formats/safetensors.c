#include "formats/safetensors.h"

#include "ir/sharding.h"
#include "support/json_reader.h"
#include "support/json_writer.h"
#include "support/utf8.h"

enum { LENGTH_BYTES = 8 };

static const char metadata_key[] = "__metadata__";
static const char *const dtype_names[GIR_DTYPE_COUNT] = {
    [GIR_BOOL] = "BOOL", [GIR_I8] = "I8",          [GIR_U8] = "U8",          [GIR_I16] = "I16",
    [GIR_U16] = "U16",   [GIR_I32] = "I32",        [GIR_U32] = "U32",        [GIR_I64] = "I64",
    [GIR_U64] = "U64",   [GIR_F16] = "F16",        [GIR_BF16] = "BF16",      [GIR_F32] = "F32",
    [GIR_F64] = "F64",   [GIR_F8E4M3] = "F8_E4M3", [GIR_F8E5M2] = "F8_E5M2", [GIR_I4] = "I4",
    [GIR_U4] = "U4",     [GIR_I2] = "I2",          [GIR_U2] = "U2"};

/* A tensor as a header describes it. Its offsets count from the header's end. */
typedef struct entry {
  const char *dtype;
  gir_dims shape, offsets;
} entry;

typedef struct header {
  gir_arena arena;
  gir_interner keys;
  GIR_VEC(entry) entries; /* By key id. */
  GIR_VEC(gir_dim) numbers;
  gir_json_reader json;
  uint64_t end, data_bytes;
  bool is_out_of_memory;
} header;

static void free_header(header *h) {
  gir_arena_free(&h->arena);
  gir_interner_free(&h->keys);
  GIR_VEC_FREE(&h->entries);
  GIR_VEC_FREE(&h->numbers);
  gir_json_reader_free(&h->json);
}

static bool check_memory(header *h, bool succeeded) {
  h->is_out_of_memory |= !succeeded;
  return succeeded;
}

static bool read_sizes(gir_dims *out, header *h) {
  gir_json_token token = gir_json_next(&h->json);
  if (token != GIR_JSON_BEGIN_ARRAY)
    return false;
  h->numbers.count = 0;
  for (int64_t number; (token = gir_json_next(&h->json)) == GIR_JSON_NUMBER;)
    if (!gir_json_integer(&number, &h->json) || number < 0 ||
        !check_memory(h, GIR_VEC_PUSH(&h->numbers, number)))
      return false;
  size_t count = h->numbers.count;
  const gir_dim *copy =
      count ? gir_arena_copy(&h->arena, h->numbers.items, count * sizeof *copy) : NULL;
  *out = (gir_dims){copy, count};
  return token == GIR_JSON_END_ARRAY && check_memory(h, copy || !count);
}

static bool read_field(entry *out, header *h) {
  if (gir_text_is(h->json.text, "shape"))
    return read_sizes(&out->shape, h);
  if (gir_text_is(h->json.text, "data_offsets"))
    return read_sizes(&out->offsets, h);
  if (!gir_text_is(h->json.text, "dtype"))
    return gir_json_skip_value(&h->json);
  if (gir_json_next(&h->json) != GIR_JSON_STRING)
    return false;
  out->dtype = gir_arena_string(&h->arena, h->json.text);
  return check_memory(h, out->dtype);
}

static bool read_entry(header *h) {
  if (gir_text_is(h->json.text, metadata_key))
    return gir_json_skip_value(&h->json);
  const char *key = gir_intern(&h->keys, h->json.text.data, h->json.text.size);
  if (!check_memory(h, key) || gir_intern_id(key) < h->entries.count ||
      gir_json_next(&h->json) != GIR_JSON_BEGIN_OBJECT)
    return false;
  entry tensor = {0};
  gir_json_token token;
  while ((token = gir_json_next(&h->json)) == GIR_JSON_KEY)
    if (!read_field(&tensor, h))
      return false;
  return token == GIR_JSON_END_OBJECT && tensor.dtype && tensor.offsets.count == 2 &&
         check_memory(h, GIR_VEC_PUSH(&h->entries, tensor));
}

static bool read_entries(header *h) {
  gir_json_token token = gir_json_next(&h->json);
  if (token != GIR_JSON_BEGIN_OBJECT)
    return false;
  while ((token = gir_json_next(&h->json)) == GIR_JSON_KEY)
    if (!read_entry(h))
      return false;
  return token == GIR_JSON_END_OBJECT && gir_json_next(&h->json) == GIR_JSON_END;
}

static gir_status read_header(header *h, gir_context *context, const char *name, gir_location where,
                              gir_diags *diags) {
  gir_text file;
  GIR_TRY(gir_data_file_contents(&file, context, name, diags));
  bool has_start = file.size > LENGTH_BYTES && file.data[LENGTH_BYTES] == '{';
  uint64_t size = has_start ? (uint64_t)gir_load_integer(GIR_U64, file.data, 0) : 0;
  if (size > GIR_MAX_SAFETENSORS_HEADER_BYTES && size < file.size)
    return gir_error(diags, where, "the header of '%s' is past the limit of %d bytes", name,
                     GIR_MAX_SAFETENSORS_HEADER_BYTES);
  if (!has_start || size > GIR_MAX_SAFETENSORS_HEADER_BYTES)
    return gir_error(diags, where, "'%s' is not a safetensors file; for raw data, give an offset",
                     name);
  if (size > file.size - LENGTH_BYTES)
    return gir_error(diags, where, "'%s' is cut off within its header", name);
  h->end = LENGTH_BYTES + size;
  h->data_bytes = file.size - h->end;
  h->json = gir_json_reader_of((gir_text){file.data + LENGTH_BYTES, size});
  if (read_entries(h))
    return GIR_OK;
  if (h->is_out_of_memory)
    return gir_out_of_memory(diags);
  return gir_error(diags, where, "the header of '%s' is damaged at byte %zu: %s", name,
                   LENGTH_BYTES + h->json.position,
                   h->json.error
                       ? h->json.error
                       : "each tensor needs its own name, a dtype, a shape and two offsets");
}

static gir_status find_offset(gir_data *data, const header *h, const entry *tensor,
                              gir_location where, gir_diags *diags) {
  int64_t begin = tensor->offsets.items[0], end = tensor->offsets.items[1];
  if (end - begin != (int64_t)data->size)
    return gir_error(diags, where, "the tensor '%s' in '%s' has %" PRId64 " bytes, not %zu",
                     data->key, data->file, end - begin, data->size);
  if ((uint64_t)end > h->data_bytes)
    return gir_error(diags, where, "'%s' is cut off before the end of the tensor '%s'", data->file,
                     data->key);
  data->offset = h->end + (uint64_t)begin;
  return GIR_OK;
}

static gir_status locate(const header *h, const gir_graph *graph, const gir_input *input,
                         gir_diags *diags) {
  gir_context *context = graph->context;
  gir_location where = gir_context_location(context, input->position);
  const gir_type *type = gir_input_stored(graph, input).type;
  gir_data *data = gir_input_stored(graph, input).data;
  const void *key = gir_intern_find(&h->keys, data->key, strlen(data->key));
  if (!key)
    return gir_error(diags, where, "'%s' has no tensor '%s'", data->file, data->key);
  const entry *tensor = &h->entries.items[gir_intern_id(key)];
  bool matches =
      strcmp(tensor->dtype, dtype_names[type->dtype]) == 0 && tensor->shape.count == type->rank;
  for (size_t axis = 0; matches && axis < type->rank; axis++)
    matches = tensor->shape.items[axis] == type->dims[axis];
  if (!matches)
    return gir_error(diags, where, "the tensor '%s' in '%s' is %s%s, not %s", data->key, data->file,
                     tensor->dtype, gir_dims_text(context, tensor->shape),
                     gir_type_text(context, type));
  return find_offset(data, h, tensor, where, diags);
}

static gir_stored_input stored(const gir_graph *graph, size_t input) {
  return gir_input_stored(graph, &graph->inputs.items[input]);
}

static bool awaits_offset(const gir_data *data) {
  return data && data->key && data->offset == GIR_UNKNOWN_OFFSET;
}

/* Resolves the inputs from `first` on that are in the same file as that one. */
static gir_status resolve_file(const gir_graph *graph, size_t first, gir_diags *diags) {
  const gir_input *inputs = graph->inputs.items;
  header h = {0};
  gir_status status =
      read_header(&h, graph->context, stored(graph, first).data->file,
                  gir_context_location(graph->context, inputs[first].position), diags);
  for (size_t i = first; status == GIR_OK && i < graph->inputs.count; i++)
    if (awaits_offset(stored(graph, i).data) &&
        stored(graph, i).data->file == stored(graph, first).data->file)
      status = locate(&h, graph, &inputs[i], diags);
  free_header(&h);
  return status;
}

gir_status gir_safetensors_resolve(const gir_graph *graph, gir_diags *diags) {
  for (size_t i = 0; i < graph->inputs.count; i++) {
    const gir_data *data = stored(graph, i).data;
    if (awaits_offset(data) && gir_data_is_present(graph->context, data))
      GIR_TRY(resolve_file(graph, i, diags));
  }
  return GIR_OK;
}

/* GIR_ANY for one that gir lacks. */
static gir_dtype dtype_of(const entry *tensor) {
  for (gir_dtype dtype = 0; dtype < GIR_DTYPE_COUNT; dtype++)
    if (dtype_names[dtype] && strcmp(tensor->dtype, dtype_names[dtype]) == 0)
      return dtype;
  return GIR_ANY;
}

/* Leaves the type NULL for a dtype that gir lacks. */
static gir_status describe(gir_stored_tensor *out, const header *h, size_t id, gir_context *context,
                           const char *file, gir_diags *diags) {
  const entry *tensor = &h->entries.items[id];
  gir_location where = gir_context_location(context, 0);
  *out = (gir_stored_tensor){0};
  if (dtype_of(tensor) == GIR_ANY)
    return GIR_OK;
  GIR_TRY(gir_type_get(&out->type, context, dtype_of(tensor), tensor->shape, diags, where));
  GIR_TRY(gir_data_in_file(&out->data, context, gir_text_of(file), GIR_UNKNOWN_OFFSET,
                           (size_t)gir_type_bytes(out->type), diags, where));
  out->data->key = gir_name(context, gir_name_text(h->keys.entries.items[id]));
  return out->data->key ? find_offset(out->data, h, tensor, where, diags)
                        : gir_out_of_memory(diags);
}

gir_status gir_safetensors_visit(gir_context *context, const char *file,
                                 gir_status (*visit)(void *state, const gir_stored_tensor *tensor),
                                 void *state, gir_diags *diags) {
  header h = {0};
  gir_status status = read_header(&h, context, file, gir_context_location(context, 0), diags);
  for (size_t id = 0; status == GIR_OK && id < h.entries.count; id++) {
    gir_stored_tensor tensor;
    status = describe(&tensor, &h, id, context, file, diags);
    if (status == GIR_OK && tensor.type)
      status = visit(state, &tensor);
  }
  free_header(&h);
  return status;
}

gir_status gir_safetensors_list(gir_context *context, const char *file, gir_list_visitor *visit,
                                void *state, gir_diags *diags) {
  header h = {0};
  gir_location where = gir_context_location(context, 0);
  gir_status status = read_header(&h, context, file, where, diags);
  for (size_t id = 0; status == GIR_OK && id < h.entries.count; id++) {
    const entry *e = &h.entries.items[id];
    gir_listed_tensor tensor = {h.keys.entries.items[id],
                                dtype_of(e) == GIR_ANY ? GIR_U8 : dtype_of(e), e->shape.count,
                                e->offsets.items[1] - e->offsets.items[0]};
    status = tensor.bytes >= 0
                 ? visit(state, &tensor)
                 : gir_error(diags, where, "the tensor '%s' in '%s' ends before it begins",
                             tensor.name, file);
  }
  free_header(&h);
  return status;
}

static bool can_be_key(const char *name) {
  gir_text rest = gir_name_text(name);
  for (size_t length; rest.size > 0; rest = (gir_text){rest.data + length, rest.size - length})
    if (!*rest.data || !(length = gir_utf8_length(rest)))
      return false;
  return strcmp(name, metadata_key) != 0;
}

/* The weight's name or, where JSON cannot hold that, one that nothing else has. NULL if memory is
 * short. */
static const char *key_for(gir_model_files *files, gir_value value) {
  const char *key = gir_value_name(files->graph, value);
  if (can_be_key(key))
    return key;
  size_t attempt = 0;
  do
    key = gir_arena_format(&files->arena, "weight.%" PRIu32 ".%zu", value, attempt++);
  while (key && gir_intern_find(&files->graph->context->names, key, strlen(key)));
  return key;
}

static void write_sizes(gir_json_writer *json, const char *key, gir_dims sizes) {
  gir_json_begin_array(json, key);
  for (size_t i = 0; i < sizes.count; i++)
    gir_json_write_integer(json, NULL, sizes.items[i]);
  gir_json_end_array(json);
}

/* `order` lists the indices of the inputs to store. */
static gir_status write_header(gir_model_files *files, gir_data *const *printed,
                               const size_t *order, size_t count) {
  gir_buffer text = {0};
  gir_json_writer json = {&text};
  gir_json_begin_object(&json, NULL);
  for (size_t i = 0; i < count; i++) {
    const gir_type *type = stored(files->graph, order[i]).type;
    const gir_data *data = printed[order[i]];
    gir_json_begin_object(&json, data->key);
    gir_json_write_string(&json, "dtype", dtype_names[type->dtype]);
    write_sizes(&json, "shape", gir_type_dims(type));
    write_sizes(&json, "data_offsets",
                GIR_DIMS((gir_dim)data->offset, (gir_dim)(data->offset + data->size)));
    gir_json_end_object(&json);
  }
  gir_json_end_object(&json);
  gir_buffer_append(&text, "        ", -text.size % LENGTH_BYTES);

  uint64_t size = text.size;
  gir_output_write(&files->data, &size, sizeof size);
  gir_output_drain(&files->data, &text);
  gir_buffer_free(&text);
  if (size <= GIR_MAX_SAFETENSORS_HEADER_BYTES)
    return GIR_OK;
  return gir_error(files->diags, GIR_IN_FILE(files->data.name),
                   "%zu weights need a header past the format's limit of %d bytes", count,
                   GIR_MAX_SAFETENSORS_HEADER_BYTES);
}

/* The format allows no gaps, so wider elements go first to keep them all aligned. */
static size_t order_large_weights(size_t *order, const gir_graph *graph) {
  size_t count = 0;
  for (int64_t width = LENGTH_BYTES; width > 0; width /= 2) {
    for (size_t i = 0; i < graph->inputs.count; i++) {
      gir_stored_input input = stored(graph, i);
      if (input.data && input.data->bytes && input.data->size > GIR_INLINE_DATA_BYTES &&
          gir_dtype_size(input.type->dtype) == width)
        order[count++] = i;
    }
  }
  return count;
}

gir_status gir_safetensors_write(gir_data *const **out, gir_model_files *files) {
  const gir_input *inputs = files->graph->inputs.items;
  size_t input_count = files->graph->inputs.count;
  gir_data **printed = GIR_ARENA_NEW(&files->arena, gir_data *, input_count + 1);
  gir_data *moved = GIR_ARENA_NEW(&files->arena, gir_data, input_count + 1);
  size_t *order = GIR_ARENA_NEW(&files->arena, size_t, input_count + 1);
  if (!printed || !moved || !order)
    return gir_out_of_memory(files->diags);
  *out = printed;
  for (size_t i = 0; i < input_count; i++) {
    printed[i] = stored(files->graph, i).data;
    if (printed[i])
      GIR_TRY(gir_model_files_load(files, printed[i]));
  }
  size_t count = order_large_weights(order, files->graph);
  if (count == 0)
    return GIR_OK;

  GIR_TRY(gir_model_files_open_data(files, "safetensors"));
  uint64_t offset = 0;
  for (size_t i = 0; i < count; i++) {
    const gir_input *input = &inputs[order[i]];
    moved[i] = (gir_data){printed[order[i]]->bytes, printed[order[i]]->size, files->data_name,
                          offset, key_for(files, input->value)};
    if (!moved[i].key)
      return gir_out_of_memory(files->diags);
    printed[order[i]] = &moved[i];
    offset += moved[i].size;
  }
  GIR_TRY(write_header(files, printed, order, count));
  for (size_t i = 0; i < count; i++)
    gir_model_files_stream(files, &files->data, (gir_text){moved[i].bytes, moved[i].size});
  return GIR_OK;
}
