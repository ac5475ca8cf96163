#include "formats/config/checkpoint.h"

#include "formats/config/stored_names.h"
#include "formats/safetensors.h"
#include "ops/language_model.h"
#include "support/json_tree.h"
#include "support/text.h"

#include <dirent.h>
#include <fnmatch.h>

static const char whole_file[] = "model.safetensors", index_file[] = "model.safetensors.index.json";

typedef struct checkpoint {
  gir_graph *graph;
  gir_diags *diags;
  gir_arena arena;
  gir_interner names;
  GIR_VEC(gir_stored_tensor) tensors; /* By the id of their plain name. */
  gir_buffer name;
} checkpoint;

static gir_location place(const checkpoint *c) {
  return gir_context_location(c->graph->context, 0);
}

gir_text gir_plain_name(gir_buffer *out, const char *name) {
  static const char *const wrappers[] = {
      "model",      "language_model", "transformer", "backbone", "bert",  "roberta",
      "distilbert", "deberta",        "mpnet",       "vit",      "dinov2"};
  static const char *const renamed[][2] = {
      {"gamma", "weight"}, {"beta", "bias"},    {"block_sparse_moe", "mlp"}, {"w1", "gate_proj"},
      {"w3", "up_proj"},   {"w2", "down_proj"}, {"switch_mlp", "experts"}};
  out->size = 0;
  while (*name) {
    gir_text part = gir_take_stored_part(&name);
    for (size_t i = 0; i < GIR_COUNT_OF(wrappers); i++)
      part.size = gir_text_is(part, wrappers[i]) ? 0 : part.size;
    for (size_t i = 0; i < GIR_COUNT_OF(renamed); i++)
      part = gir_text_is(part, renamed[i][0]) ? gir_text_of(renamed[i][1]) : part;
    gir_buffer_append(out, part.data, part.size);
    gir_buffer_append(out, ".", part.size > 0);
  }
  return (gir_text){gir_buffer_c_string(out), out->size};
}

static const gir_stored_tensor *find_tensor(checkpoint *c, const char *name) {
  gir_text plain = gir_plain_name(&c->name, name);
  const void *key = gir_intern_find(&c->names, plain.data, plain.size);
  /* A checkpoint keeps any one name of a tied table. */
  if (!key && gir_text_is(plain, "shared.weight."))
    return find_tensor(c, "decoder.embed_tokens.weight");
  return key ? &c->tensors.items[gir_intern_id(key)] : NULL;
}

static gir_status add_tensor(void *state, const gir_stored_tensor *tensor) {
  checkpoint *c = state;
  gir_text plain = gir_plain_name(&c->name, tensor->data->key);
  const void *key = gir_intern(&c->names, plain.data, plain.size);
  if (!key || c->name.failed ||
      (gir_intern_id(key) == c->tensors.count && !GIR_VEC_PUSH(&c->tensors, *tensor)))
    return gir_out_of_memory(c->diags);
  return GIR_OK;
}

bool gir_config_has_folder(const gir_context *context) {
  return context->folder && strcmp(gir_path_file_name(context->source.name), "config.json") == 0;
}

static bool has_file(gir_context *context, const char *file) {
  return gir_config_has_folder(context) && !gir_data_is_absent(context, &(gir_data){.file = file});
}

bool gir_has_checkpoint(gir_context *context) {
  return has_file(context, whole_file) || has_file(context, index_file);
}

/* Names the checkpoint's files, each once. */
static gir_status find_files(gir_interner *files, gir_context *context, gir_diags *diags) {
  if (has_file(context, whole_file))
    return gir_intern(files, whole_file, strlen(whole_file)) ? GIR_OK : gir_out_of_memory(diags);
  if (!has_file(context, index_file))
    return GIR_OK;
  gir_text text;
  const gir_json *index;
  GIR_TRY(gir_data_file_contents(&text, context, index_file, diags));
  GIR_TRY(gir_json_parse(&index, &files->arena, text, index_file, diags,
                         gir_context_location(context, 0)));
  GIR_FOR_EACH_JSON (entry, gir_json_member(index, "weight_map"))
    if (!gir_intern(files, gir_json_text(entry), strlen(gir_json_text(entry))))
      return gir_out_of_memory(diags);
  return GIR_OK;
}

gir_status gir_checkpoint_list(gir_context *context, gir_list_visitor *visit, void *state,
                               gir_diags *diags) {
  gir_interner files = {0};
  gir_status status = find_files(&files, context, diags);
  for (size_t i = 0; status == GIR_OK && i < files.entries.count; i++)
    if (has_file(context, files.entries.items[i]))
      status = gir_safetensors_list(context, files.entries.items[i], visit, state, diags);
  gir_interner_free(&files);
  return status;
}

/* By dtype, the bytes of the floats that are not quantized. */
static gir_status count_floats(void *state, const gir_listed_tensor *tensor) {
  double *bytes = state;
  if (gir_dtype_is_float(tensor->dtype) && !gir_dtype_is_quantized(tensor->dtype) &&
      gir_text_ends_with(gir_text_of(tensor->name), "weight"))
    bytes[tensor->dtype] += (double)tensor->bytes;
  return GIR_OK;
}

gir_dtype gir_checkpoint_dtype(gir_context *context, gir_dtype absent) {
  double bytes[GIR_DTYPE_COUNT] = {0};
  gir_dtype most = absent;
  if (gir_checkpoint_list(context, count_floats, bytes, NULL) == GIR_OK)
    for (gir_dtype dtype = 0; dtype < GIR_DTYPE_COUNT; dtype++)
      most = bytes[dtype] > bytes[most] ? dtype : most;
  return most;
}

static gir_status list_tensors(checkpoint *c) {
  gir_context *context = c->graph->context;
  gir_interner files = {0};
  gir_status status = find_files(&files, context, c->diags);
  for (size_t i = 0; status == GIR_OK && i < files.entries.count; i++)
    status = gir_safetensors_visit(context, files.entries.items[i], add_tensor, c, c->diags);
  gir_interner_free(&files);
  return status;
}

/* By the names under which transformers and the models' makers save them. */
static int holds_weights(const struct dirent *entry) {
  static const char *const patterns[] = {"model*.safetensors*", "pytorch_model*.bin",
                                         "consolidated*",       "tf_model*.h5",
                                         "flax_model*.msgpack", "*.gguf"};
  /* gopt writes model.gir.safetensors, which is no checkpoint. */
  if (strstr(entry->d_name, ".gir."))
    return false;
  for (size_t i = 0; i < GIR_COUNT_OF(patterns); i++)
    if (fnmatch(patterns[i], entry->d_name, 0) == 0)
      return true;
  return false;
}

/* For a folder in which no tensor was found. */
static void note_other_weights(gir_context *context) {
  struct dirent **entries = NULL;
  int count = gir_config_has_folder(context)
                  ? scandir(context->folder, &entries, holds_weights, alphasort)
                  : 0;
  if (count > 0)
    context->unread_weights =
        gir_name_format(context, "gir finds none in '%s'; it reads %s, or the shards of its index",
                        entries[0]->d_name, whole_file);
  for (int i = 0; i < count; i++)
    free(entries[i]);
  free((void *)entries);
}

static void free_checkpoint(checkpoint *c) {
  gir_arena_free(&c->arena);
  gir_interner_free(&c->names);
  GIR_VEC_FREE(&c->tensors);
  gir_buffer_free(&c->name);
}

static bool lacks_data(const gir_input *input, const uint32_t *uses) {
  return (input->role == GIR_ROLE_PARAM || input->role == GIR_ROLE_BUFFER) && !input->data &&
         uses[input->value] > 0;
}

static void refer_to_tensors(checkpoint *c) {
  gir_graph *graph = c->graph;
  const uint32_t *uses = gir_graph_count_uses(&c->arena, graph);
  for (size_t i = 0; uses && i < graph->inputs.count; i++) {
    gir_input *input = &graph->inputs.items[i];
    const char *name = gir_value_name(graph, input->value);
    const gir_stored_tensor *tensor = find_tensor(c, name);
    if (tensor && tensor->type == gir_value_type(graph, input->value))
      input->data = tensor->data;
    else if (lacks_data(input, uses) && !graph->context->unread_weights)
      graph->context->unread_weights = gir_name_format(
          graph->context, "the checkpoint does not store '%s' as the graph has it", name);
  }
}

void gir_checkpoint_refer(gir_graph *graph) {
  checkpoint c = {graph};
  if (list_tensors(&c) != GIR_OK)
    graph->context->unread_weights = "the checkpoint cannot be read";
  else if (c.tensors.count > 0)
    refer_to_tensors(&c);
  else
    note_other_weights(graph->context);
  free_checkpoint(&c);
}

/* Puts the tensor, which must have the shape of `wanted`, at the `part`th such place. */
static gir_status convert(void *elements, size_t part, checkpoint *c,
                          const gir_stored_tensor *tensor, const gir_type *wanted) {
  gir_context *context = c->graph->context;
  if (!gir_type_same_shape(tensor->type, wanted) || !gir_dtype_is_float(tensor->type->dtype) ||
      gir_dtype_is_quantized(tensor->type->dtype))
    return gir_error(c->diags, place(c),
                     "the tensor '%s' in '%s' is %s, but the config asks for %s", tensor->data->key,
                     tensor->data->file, gir_type_text(context, tensor->type),
                     gir_type_text(context, wanted));
  const void *stored;
  GIR_TRY(gir_data_bytes(&stored, context, tensor->data, c->diags));
  size_t count = (size_t)gir_type_elements(wanted);
  if (tensor->type == wanted)
    memcpy((char *)elements + part * tensor->data->size, stored, tensor->data->size);
  for (size_t i = 0; tensor->type != wanted && i < count; i++)
    gir_store_float(wanted->dtype, elements, part * count + i,
                    gir_load_float(tensor->type->dtype, stored, i));
  gir_data_touched(context, tensor->data->size);
  return GIR_OK;
}

/* Step's checkpoints have one tensor for all experts' gates, and one for their ups. */
static gir_status pair_stacks(void *elements, checkpoint *c, const gir_stored_tensor *const *stacks,
                              const gir_type *type) {
  const gir_type *half;
  GIR_TRY(gir_type_get(&half, c->graph->context, type->dtype,
                       GIR_DIMS(type->dims[0], type->dims[1] / 2, type->dims[2]), c->diags,
                       place(c)));
  size_t count = (size_t)type->dims[0], size = (size_t)gir_type_bytes(half) / count;
  char *stack = malloc(count * size);
  gir_status status = stack ? GIR_OK : gir_out_of_memory(c->diags);
  for (size_t kind = 0; stack && kind < 2 && status == GIR_OK; kind++) {
    status = convert(stack, 0, c, stacks[kind], half);
    for (size_t i = 0; status == GIR_OK && i < count; i++)
      memcpy((char *)elements + (2 * i + kind) * size, stack + i * size, size);
  }
  free(stack);
  return status;
}

static const gir_stored_tensor *find_stack(checkpoint *c, const char *name, const char *kind) {
  const char *key = gir_arena_format(&c->arena, "%.*s.%s_proj.weight",
                                     (int)(strrchr(name, '.') - name), name, kind);
  return key ? find_tensor(c, key) : NULL;
}

/* Checkpoints keep each expert's matrices apart, where the model has them in one param. */
static gir_status stack_experts(void *elements, checkpoint *c, const char *name,
                                const gir_type *type) {
  const char *last = strrchr(name, '.');
  int64_t kinds = strcmp(last, ".gate_up_proj") == 0 ? 2 : 1;
  const gir_stored_tensor *stacks[] = {find_stack(c, name, "gate"), find_stack(c, name, "up")};
  if (kinds == 2 && stacks[0] && stacks[1])
    return pair_stacks(elements, c, stacks, type);
  const gir_type *matrix;
  GIR_TRY(gir_type_get(&matrix, c->graph->context, type->dtype,
                       GIR_DIMS(type->dims[1] / kinds, type->dims[2]), c->diags, place(c)));
  for (int64_t part = 0; part < kinds * type->dims[0]; part++) {
    const char *kind = strcmp(last, ".down_proj") == 0 ? "down"
                       : kinds == 1 || part % 2        ? "up"
                                                       : "gate";
    const char *key = gir_arena_format(&c->arena, "%.*s.%" PRId64 ".%s_proj.weight",
                                       (int)(last - name), name, part / kinds, kind);
    if (!key)
      return gir_out_of_memory(c->diags);
    const gir_stored_tensor *tensor = find_tensor(c, key);
    if (!tensor)
      return gir_error(c->diags, place(c), "the checkpoint has no tensor '%s'", key);
    GIR_TRY(convert(elements, (size_t)part, c, tensor, matrix));
  }
  return GIR_OK;
}

/* Params that some checkpoints keep as several tensors, row after row: Kimi's convolution of
 * q, k and v, MiniMax's gate and up, and Qwen's table of n-grams, whose parts are numbered. */
static const struct joined {
  const char *whole, *parts[4];
} joined[] = {
    {"conv1d.weight", {"q_conv1d.weight", "k_conv1d.weight", "v_conv1d.weight"}},
    {"gate_up_proj.weight", {"gate_proj.weight", "up_proj.weight"}},
    {"ngram_embedding.weight"},
};

/* NULL past the last part, or if the checkpoint lacks it. */
static const gir_stored_tensor *find_part(checkpoint *c, const char *name, const struct joined *j,
                                          size_t part) {
  int stem = (int)(strlen(name) - strlen(j->whole));
  const char *key =
      !*j->parts
          ? gir_arena_format(&c->arena, "%.*sngram_embedding.shard_%zu.weight", stem, name, part)
      : j->parts[part] ? gir_arena_format(&c->arena, "%.*s%s", stem, name, j->parts[part])
                       : NULL;
  return key ? find_tensor(c, key) : NULL;
}

static const struct joined *find_joined(checkpoint *c, const char *name) {
  for (const struct joined *j = joined; j < joined + GIR_COUNT_OF(joined); j++)
    if (gir_text_ends_with(gir_text_of(name), j->whole) && find_part(c, name, j, 0))
      return j;
  return NULL;
}

static gir_status join_rows(void *elements, checkpoint *c, const char *name, const gir_type *type,
                            const struct joined *j) {
  int64_t row_bytes = gir_type_bytes(type) / gir_max_i64(type->dims[0], 1);
  for (int64_t part = 0, done = 0; done < type->dims[0]; part++) {
    const gir_stored_tensor *tensor = find_part(c, name, j, (size_t)part);
    if (!tensor || tensor->type->rank == 0)
      return gir_error(c->diags, place(c), "the checkpoint has only a part of '%s'", name);
    gir_shape shape = gir_type_shape(type);
    shape.dims[0] = gir_min_i64(tensor->type->dims[0], type->dims[0] - done);
    const gir_type *rows;
    GIR_TRY(gir_type_get(&rows, c->graph->context, type->dtype, gir_shape_dims(&shape), c->diags,
                         place(c)));
    GIR_TRY(convert((char *)elements + done * row_bytes, 0, c, tensor, rows));
    done += shape.dims[0];
  }
  return GIR_OK;
}

static gir_status load_param(checkpoint *c, gir_input *input) {
  const gir_value_info *info = &c->graph->values.items[input->value];
  const gir_stored_tensor *tensor = find_tensor(c, info->name);
  bool is_zero = !tensor && strcmp(info->name, "final_logits_bias") == 0; /* Older BARTs lack it. */
  const struct joined *parts = tensor ? NULL : find_joined(c, info->name);
  if (!tensor && !is_zero && !parts && info->type->rank != 3) {
    gir_warning(c->diags, place(c), "the checkpoint has no tensor '%s'", info->name);
    return GIR_OK;
  }
  void *elements;
  GIR_TRY(gir_data_new(&input->data, &elements, c->graph->context,
                       (size_t)gir_type_bytes(info->type), c->diags));
  if (is_zero) {
    memset(elements, 0, (size_t)gir_type_bytes(info->type));
    return GIR_OK;
  }
  if (parts)
    return join_rows(elements, c, info->name, info->type, parts);
  return tensor ? convert(elements, 0, c, tensor, info->type)
                : stack_experts(elements, c, info->name, info->type);
}

static gir_status load_params(checkpoint *c) {
  GIR_TRY(list_tensors(c));
  if (c->tensors.count == 0)
    return GIR_OK;
  if (gir_graph_metadata(c->graph, GIR_META_WEIGHTS))
    return gir_error(c->diags, place(c),
                     "the checkpoint is quantized, and gir can only cost those, or print their "
                     "graph on standard output");
  const uint32_t *uses = gir_graph_count_uses(&c->arena, c->graph);
  if (!uses)
    return gir_out_of_memory(c->diags);
  for (size_t i = 0; i < c->graph->inputs.count; i++)
    if (lacks_data(&c->graph->inputs.items[i], uses))
      GIR_TRY(load_param(c, &c->graph->inputs.items[i]));
  c->graph->context->unread_weights = NULL;
  return GIR_OK;
}

gir_status gir_checkpoint_load(gir_graph *graph, gir_diags *diags) {
  checkpoint c = {graph, diags};
  gir_status status = load_params(&c);
  free_checkpoint(&c);
  return status;
}

bool gir_checkpoint_stores(gir_graph *graph, const char *name) {
  checkpoint c = {graph};
  bool is_stored = list_tensors(&c) == GIR_OK && find_tensor(&c, name);
  free_checkpoint(&c);
  return is_stored;
}
