#include "api/read.h"

#include "formats/config/checkpoint.h"
#include "formats/config/config.h"
#include "formats/gguf/import.h"
#include "formats/onnx/specialize.h"
#include "formats/pt2/import.h"
#include "formats/safetensors.h"
#include "formats/zip.h"
#include "grammar/parse.h"
#include "ir/resolve.h"
#include "ops/ops.h"
#include "passes/training/split.h"
#include "support/text.h"
#include "support/utf8.h"
#include "trace/detect.h"

#include <ctype.h>
#include <fnmatch.h>
#include <unistd.h>

enum { SNIFFED_BYTES = 1024, LATEST_PICKLE_PROTOCOL = 5, TAR_MARK_OFFSET = 257 };

static const char models[] = "a .gir graph, an ONNX model, a .pt2 archive, GGUF or a config.json";

static size_t sniffed_size(gir_text contents) {
  return contents.size < SNIFFED_BYTES ? contents.size : SNIFFED_BYTES;
}

/* Files that people mistake for a model. NULL for any other. */
static const char *describe_known_file(gir_text contents) {
  static const struct {
    const char *magic, *description;
  } kinds[] = {
      {"\x93NUMPY", "a NumPy array"},
      {"\x89HDF", "an HDF5 file"},
      {"\x89PNG", "a PNG image"},
      {"\177ELF", "a program"},
      {"%PDF", "a PDF document"},
      {"\3757zXZ", "compressed by xz (gir unpacks only gzip and zstd)"},
      {"BZh", "compressed by bzip2 (gir unpacks only gzip and zstd)"},
      {"7z\xbc\xaf", "a 7-Zip archive"},
      {"tjgg", "a model in GGML's format from before GGUF"},
      {"version https://git-lfs", "a Git LFS pointer (`git lfs pull` fetches the real file)"},
      {"{", "JSON without the \"model_type\" of a config"},
      {"[", "JSON"},
      {"<", "HTML or XML"},
  };
  if (contents.size > 9 && memcmp(contents.data + 4, "\0\0\0\0{", 5) == 0)
    return "a safetensors file, which holds only weights";
  /* GNU's mark ends in spaces, and that of POSIX in a zero byte. */
  if (contents.size > TAR_MARK_OFFSET + sizeof "ustar  " &&
      (memcmp(contents.data + TAR_MARK_OFFSET, "ustar  ", sizeof "ustar  ") == 0 ||
       memcmp(contents.data + TAR_MARK_OFFSET, "ustar", sizeof "ustar") == 0))
    return "a tar archive";
  if (contents.size > 1 && contents.data[0] == '\x80' && contents.data[1] >= 2 &&
      contents.data[1] <= LATEST_PICKLE_PROTOCOL)
    return "a pickle, such as an old PyTorch checkpoint or a memory snapshot";
  contents = gir_utf8_skip_bom(contents);
  while (contents.size > 1 && isspace((unsigned char)contents.data[0]))
    gir_text_take(&contents, 1);
  if (gir_trace_format_of(contents))
    return "a trace (`gtensorid --emit-gir` makes a graph of an execution trace)";
  for (size_t i = 0; i < GIR_COUNT_OF(kinds); i++)
    if (gir_text_starts_with(contents, kinds[i].magic))
      return kinds[i].description;
  return NULL;
}

bool gir_source_is_onnx(const gir_context *context) {
  gir_text contents = context->source_file.contents;
  return gir_onnx_detect(contents) && !gir_gguf_detect(contents) && !describe_known_file(contents);
}

static bool is_binary(gir_text contents) {
  return memchr(contents.data, '\0', sniffed_size(contents));
}

static gir_status decode_utf16(gir_file *file, gir_diags *diags) {
  if (!gir_text_is_utf16(file->contents))
    return GIR_OK;
  gir_buffer utf8 = {0};
  gir_utf8_from_utf16(&utf8, file->contents);
  size_t size = utf8.size;
  char *text = gir_buffer_take(&utf8);
  if (!text)
    return gir_out_of_memory(diags);
  gir_file_close(file);
  file->contents = (gir_text){text, size};
  return GIR_OK;
}

static gir_status read_text(gir_graph **out, gir_context *context, gir_diags *diags) {
  GIR_TRY(gir_parse_graph(out, context, diags));
  gir_status status = gir_safetensors_resolve(*out, diags);
  if (status != GIR_OK) {
    gir_graph_free(*out);
    *out = NULL;
  }
  return status;
}

static gir_status finish_import(gir_graph **graph, gir_status status, gir_diags *diags) {
  if (status != GIR_OK || gir_note_splits(*graph, diags) == GIR_OK)
    return status;
  gir_graph_free(*graph);
  *graph = NULL;
  return GIR_ERROR;
}

gir_status gir_read_source(gir_graph **out, gir_context *context, const gir_onnx_options *options,
                           gir_diags *diags) {
  *out = NULL;
  GIR_TRY(decode_utf16(&context->source_file, diags));
  gir_text contents = context->source_file.contents;
  gir_location file = gir_context_location(context, 0);
  if (gir_utf8_skip_bom(contents).size == 0)
    return gir_error(diags, file, "the file is empty; expected %s", models);
  const gir_bindings *dims = options ? options->dims : NULL;
  if (gir_config_detect(contents))
    return gir_config_import(out, context, dims, diags);
  if (dims && (dims->media.images || dims->media.height || dims->media.audio_seconds))
    return gir_error(diags, file,
                     "only a config can be given images or audio; any other model has its own "
                     "inputs, whose sizes --shape sets");
  if (gir_gguf_detect(contents))
    return gir_gguf_import(out, context, diags);
  if (gir_zip_detect(contents)) {
    context->is_imported = true;
    return finish_import(out, gir_pt2_import(out, context, diags), diags);
  }
  const char *known = describe_known_file(contents);
  if (gir_source_is_onnx(context)) {
    context->is_imported = true;
    return finish_import(out, gir_onnx_import(out, context, options, diags), diags);
  }
  if (known || is_binary(contents))
    return gir_error(diags, file, "this is %s, not %s",
                     known ? known : "binary data of an unknown kind", models);
  return read_text(out, context, diags);
}

/* As in meta-llama/Llama-3.1-8B. */
static bool is_hub_name(const char *path) {
  static const char *const endings[] = {".gir", ".onnx", ".pt2", ".json", ".gguf", ".gz", ".zst"};
  const char *slash = strchr(path, '/');
  bool matches = isalnum((unsigned char)*path) && slash && slash[1] && !strchr(slash + 1, '/');
  for (size_t i = 0; i < GIR_COUNT_OF(endings); i++)
    matches &= !gir_text_ends_with(gir_text_of(path), endings[i]);
  return matches && access(path, F_OK) != 0;
}

static gir_status open_file(gir_context **out, const char *path, gir_diags *diags) {
  gir_context *context = gir_context_new(&gir_ops, gir_path_display_name(path));
  if (context)
    context->folder = gir_arena_string(&context->arena, gir_path_folder(path));
  gir_status status = context && context->folder ? gir_file_open(&context->source_file, path, diags)
                                                 : gir_out_of_memory(diags);
  if (status != GIR_OK && is_hub_name(path))
    gir_remark(diags, GIR_NOWHERE,
               "gir downloads nothing; if that is a model on the Hugging Face Hub, fetch its "
               "config.json and give that");
  if (status == GIR_OK)
    *out = context;
  else
    gir_context_release(context);
  return status;
}

/* llama.cpp keeps a model's towers in a file of their own, and may split the rest into parts. */
static bool begins_gguf_model(const char *name) {
  return fnmatch("*.gguf", name, FNM_CASEFOLD) == 0 && !strcasestr(name, "mmproj") &&
         (fnmatch("*[0-9]-of-[0-9]*", name, FNM_CASEFOLD) != 0 || strcasestr(name, "-00001-of-"));
}

static gir_status find_gguf_model(const char **out, gir_arena *arena, const char *folder,
                                  gir_diags *diags) {
  const char **paths;
  *out = NULL;
  GIR_TRY(gir_list_files(&paths, arena, folder, diags));
  for (; *paths; paths++) {
    if (!begins_gguf_model(gir_path_file_name(*paths)))
      continue;
    if (*out)
      return gir_error(diags, GIR_IN_FILE(folder),
                       "this folder has several GGUF models, such as %s and %s; name one",
                       gir_path_file_name(*out), gir_path_file_name(*paths));
    *out = *paths;
  }
  return *out ? GIR_OK
              : gir_error(diags, GIR_IN_FILE(folder),
                          "this is a folder with no config.json and no GGUF model");
}

/* A folder stands for the config of the model in it, or else for its one GGUF model. */
gir_status gir_open_source(gir_context **out, const char *path, gir_diags *diags) {
  *out = NULL;
  if (strcmp(path, "-") == 0 || !gir_path_is_folder(path))
    return open_file(out, path, diags);
  gir_arena arena = {0};
  const char *model =
      gir_arena_format(&arena, "%s%sconfig.json", path, *gir_path_file_name(path) ? "/" : "");
  gir_status status = !model                     ? gir_out_of_memory(diags)
                      : access(model, F_OK) == 0 ? GIR_OK
                                                 : find_gguf_model(&model, &arena, path, diags);
  if (status == GIR_OK)
    status = open_file(out, model, diags);
  gir_arena_free(&arena);
  return status;
}

gir_status gir_read_path(gir_graph **out, const char *path, const gir_onnx_options *options,
                         gir_diags *diags) {
  gir_context *context;
  *out = NULL;
  GIR_TRY(gir_open_source(&context, path, diags));
  gir_status status = gir_read_source(out, context, options, diags);
  gir_context_release(context);
  return status;
}

gir_status gir_read_again(gir_graph **out, gir_context *context, const gir_onnx_options *options,
                          gir_diags *diags) {
  gir_diags again = {0};
  gir_context_forget(context, (gir_context_mark){0});
  gir_status status = gir_read_source(out, context, options, &again);
  gir_diags_move(status == GIR_OK ? NULL : diags, &again);
  return status;
}

gir_status gir_resolve_for_reading(gir_bindings **out, const gir_graph *graph,
                                   const gir_bindings *dims, gir_diags *diags) {
  gir_bindings *values;
  *out = NULL;
  gir_status status = gir_resolve_bindings(&values, graph, dims, diags);
  if (status == GIR_OK)
    status = gir_bindings_copy(out, dims, diags);
  for (size_t i = 0; status == GIR_OK && i < values->list.count; i++)
    status =
        gir_bindings_set(*out, values->list.items[i].symbol, values->list.items[i].value, diags);
  gir_bindings_free(values);
  return status;
}

gir_status gir_read_bound(gir_graph **out, gir_context *context, const gir_bindings *dims,
                          gir_diags *diags) {
  GIR_TRY(gir_read_source(out, context, &(gir_onnx_options){.dims = dims}, diags));
  if (!dims)
    return GIR_OK;
  gir_graph *symbolic = *out;
  gir_bindings *values = NULL;
  gir_status status = gir_graph_bind(out, symbolic, dims, diags);
  /* With numbers for its dims, a node that was kept may be lowered after all. */
  if (status == GIR_OK && gir_source_is_onnx(context) && gir_onnx_needs_specializing(*out)) {
    gir_graph_free(*out);
    *out = NULL;
    status = gir_resolve_for_reading(&values, symbolic, dims, diags);
    if (status == GIR_OK)
      status =
          gir_read_again(out, context, &(gir_onnx_options){.dims = values, .binds = true}, diags);
  }
  gir_bindings_free(values);
  gir_graph_free(symbolic);
  return status;
}

gir_status gir_graph_read(gir_graph **out, const char *path, gir_diags *diags) {
  return gir_read_path(out, path, NULL, diags);
}

gir_status gir_graph_read_for(gir_graph **out, const char *path, const gir_bindings *dims,
                              gir_diags *diags) {
  return gir_read_path(out, path, &(gir_onnx_options){.dims = dims}, diags);
}

gir_status gir_graph_read_bound(gir_graph **out, const char *path, const gir_bindings *dims,
                                gir_diags *diags) {
  gir_context *context;
  *out = NULL;
  GIR_TRY(gir_open_source(&context, path, diags));
  gir_status status = gir_read_bound(out, context, dims, diags);
  gir_context_release(context);
  return status;
}

gir_status gir_graph_load_checkpoint(gir_graph *graph, gir_diags *diags) {
  if (gir_gguf_detect(graph->context->source_file.contents))
    return gir_error(diags, gir_context_location(graph->context, 0),
                     "gir reads only the header of a GGUF file, and so can only cost it, or print "
                     "its graph on standard output");
  bool is_config = gir_config_detect(graph->context->source_file.contents);
  return is_config ? gir_checkpoint_load(graph, diags) : GIR_OK;
}

gir_status gir_read_memory(gir_graph **out, gir_text data, const char *name,
                           const gir_onnx_options *options, gir_diags *diags) {
  *out = NULL;
  gir_context *context = gir_context_new(&gir_ops, name);
  if (!context)
    return gir_out_of_memory(diags);
  gir_status status = gir_file_from_memory(&context->source_file, data, name, diags);
  if (status == GIR_OK)
    status = gir_read_source(out, context, options, diags);
  gir_context_release(context);
  return status;
}

gir_status gir_graph_parse(gir_graph **out, const void *data, size_t size, const char *name,
                           gir_diags *diags) {
  return gir_read_memory(out, (gir_text){data, size}, name, NULL, diags);
}
