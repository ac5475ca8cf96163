#include <gir/run.h>

#include "api/read.h"
#include "exec/executor.h"
#include "exec/lockstep.h"
#include "formats/config/config.h"
#include "formats/npy.h"
#include "ir/resolve.h"
#include "kernels/open.h"
#include "ops/language_model.h"
#include "passes/partition/boundary.h"
#include "passes/specialize.h"
#include "passes/training/training.h"

struct gir_inputs {
  gir_feed feed;
  gir_arena arena;
  GIR_VEC(gir_file) files;
  uint64_t seed;
  bool has_seed;
};

struct gir_run {
  gir_device *device;
  gir_graph *graph;
  gir_feed feed;          /* What was given, and what was drawn. */
  gir_executor *executor; /* NULL for a partitioned graph, whose devices run in lockstep. */
  double seconds;
  gir_arena arena;
  gir_array *outputs;

  /* If the inputs' elements have decided sizes or branches: what to decide them from again, and a
   * hash of those elements. */
  gir_graph *source;
  gir_bindings *dims;
  uint64_t decided_by;
};

gir_inputs *gir_inputs_new(void) { return calloc(1, sizeof(gir_inputs)); }

void gir_inputs_free(gir_inputs *inputs) {
  if (!inputs)
    return;
  for (size_t i = 0; i < inputs->files.count; i++)
    gir_file_close(&inputs->files.items[i]);
  GIR_VEC_FREE(&inputs->files);
  gir_arena_free(&inputs->arena);
  gir_feed_free(&inputs->feed);
  free(inputs);
}

static gir_status add_array(gir_inputs *inputs, const char *name, const gir_array *array,
                            gir_diags *diags) {
  if (gir_feed_find(&inputs->feed, name))
    return gir_usage_error(diags, "the input '%s' is given twice", name);
  return gir_feed_set(&inputs->feed, name, array, diags);
}

gir_status gir_inputs_add(gir_inputs *inputs, const char *name, const char *dtype,
                          const int64_t *shape, size_t rank, const void *elements,
                          gir_diags *diags) {
  gir_array array = {.shape.rank = rank, .elements = elements};
  if (!gir_dtype_parse(&array.dtype, gir_text_of(dtype)))
    return gir_usage_error(diags, "the input '%s' has the unknown dtype '%s'", name, dtype);
  if (rank > GIR_MAX_RANK)
    return gir_usage_error(diags, "the input '%s' has %zu axes, and the limit is %d", name, rank,
                           GIR_MAX_RANK);
  for (size_t axis = 0; axis < rank; axis++)
    array.shape.dims[axis] = shape[axis];
  if (gir_array_bytes(&array) < 0)
    return gir_usage_error(diags, "the input '%s' has a negative dim, or more than 2^60 bytes",
                           name);
  return add_array(inputs, name, &array, diags);
}

gir_status gir_inputs_read(gir_inputs *inputs, const char *name, const char *path,
                           gir_diags *diags) {
  if (!GIR_VEC_PUSH(&inputs->files, (gir_file){0}))
    return gir_out_of_memory(diags);
  gir_file *file = &inputs->files.items[inputs->files.count - 1];
  gir_array array;
  GIR_TRY(gir_file_open(file, path, diags));
  GIR_TRY(
      gir_npy_parse(&array, &inputs->arena, file->contents, gir_path_display_name(path), diags));
  return add_array(inputs, name, &array, diags);
}

void gir_inputs_set_seed(gir_inputs *inputs, uint64_t seed) {
  inputs->seed = seed;
  inputs->has_seed = true;
}

static gir_status make_outputs(gir_run *run, gir_diags *diags) {
  run->outputs = GIR_ARENA_NEW(&run->arena, gir_array, run->graph->outputs.count);
  if (!run->outputs)
    return gir_out_of_memory(diags);
  for (size_t i = 0; i < run->graph->outputs.count; i++) {
    const gir_output *output = &run->graph->outputs.items[i];
    const gir_type *type = gir_value_type(run->graph, output->value);
    void *elements = GIR_ARENA_NEW(&run->arena, char, (size_t)gir_type_bytes(type));
    if (!elements)
      return gir_error(diags, GIR_NOWHERE, "out of memory: the output '%s' takes %" PRId64 " bytes",
                       output->name, gir_type_bytes(type));
    run->outputs[i] = (gir_array){type->dtype, gir_type_shape(type), elements};
  }
  return GIR_OK;
}

static gir_status bind_graph(gir_run *run, const gir_graph *graph, const gir_bindings *bindings,
                             gir_diags *diags) {
  gir_graph *enclosed = NULL;
  if (gir_graph_is_partitioned(graph))
    GIR_TRY(gir_pass_run(&enclosed, &gir_pass_enclose, graph, &GIR_DEFAULT_PASS_OPTIONS, diags));
  gir_status status =
      gir_feed_bind(&run->graph, &run->feed, enclosed ? enclosed : graph, bindings, diags);
  gir_graph_free(enclosed);
  return status;
}

static uint64_t hash_feed(const gir_feed *feed) {
  uint64_t hash = 0;
  for (size_t i = 0; i < feed->entries.count; i++) {
    const gir_array *array = &feed->entries.items[i].array;
    if (!feed->entries.items[i].owned && gir_array_bytes(array) > 0)
      hash = hash * 31 + gir_hash_bytes(array->elements, (size_t)gir_array_bytes(array));
  }
  return hash;
}

static gir_status check_dim_names(const gir_graph *graph, const gir_bindings *dims,
                                  gir_diags *diags) {
  gir_bindings *values = NULL;
  gir_status status = dims ? gir_resolve_bindings(&values, graph, dims, diags) : GIR_OK;
  gir_bindings_free(values);
  return status;
}

static gir_status prepare(gir_run *run, gir_run_request *request, const gir_graph *graph,
                          gir_diags *diags) {
  gir_graph *lowered;
  GIR_TRY(check_dim_names(graph, request->dims, diags));
  GIR_TRY(gir_specialize_for_run(&lowered, request, graph, diags));
  gir_status status = lowered ? bind_graph(run, lowered, NULL, diags)
                              : bind_graph(run, graph, request->dims, diags);
  gir_graph_free(lowered);
  GIR_TRY(status);
  if (request->seed)
    GIR_TRY(gir_feed_draw(&run->feed, run->graph, *request->seed, diags));
  if (!gir_graph_is_partitioned(graph))
    GIR_TRY(gir_executor_new(&run->executor, run->graph, run->device, &run->feed, diags));
  run->decided_by = request->reads_inputs ? hash_feed(&run->feed) : 0;
  return make_outputs(run, diags);
}

static gir_status set_up(gir_run *run, const gir_graph *graph, const gir_inputs *inputs,
                         const gir_bindings *bindings, gir_diags *diags) {
  for (size_t i = 0; i < inputs->feed.entries.count; i++) {
    const gir_feed_entry *entry = &inputs->feed.entries.items[i];
    GIR_TRY(gir_feed_set(&run->feed, entry->name, &entry->array, diags));
  }
  run->feed.draws_are_fixed = true;
  gir_run_request request = {bindings, &run->feed, inputs->has_seed ? &inputs->seed : NULL};
  GIR_TRY(prepare(run, &request, graph, diags));
  if (request.reads_inputs && bindings)
    GIR_TRY(gir_bindings_copy(&run->dims, bindings, diags));
  return request.reads_inputs ? gir_graph_substitute(&run->source, graph, NULL, 0, diags) : GIR_OK;
}

/* A failure leaves the run as it was. */
static gir_status prepare_again(gir_run *run, gir_diags *diags) {
  gir_run fresh = {run->device, .feed = run->feed, .source = run->source, .dims = run->dims};
  gir_status status =
      prepare(&fresh, &(gir_run_request){fresh.dims, &fresh.feed}, fresh.source, diags);
  gir_run *dropped = status == GIR_OK ? run : &fresh;
  gir_executor_free(dropped->executor);
  gir_graph_free(dropped->graph);
  gir_arena_free(&dropped->arena);
  if (status == GIR_OK)
    *run = fresh;
  return status;
}

gir_status gir_run_new(gir_run **out, const gir_graph *graph, const gir_inputs *inputs,
                       const gir_bindings *bindings, const char *device, size_t threads,
                       gir_diags *diags) {
  *out = NULL;
  gir_run *run = calloc(1, sizeof *run);
  if (!run)
    return gir_out_of_memory(diags);
  gir_status status = gir_device_open(&run->device, device, threads, diags);
  if (status == GIR_OK)
    status = set_up(run, graph, inputs, bindings, diags);
  if (status == GIR_OK)
    *out = run;
  else
    gir_run_free(run);
  return status;
}

/* Bindings name symbols, so beside them the importer must leave those in place. */
static gir_status read_graph(gir_graph **out, const char *path, const gir_feed *feed,
                             const gir_bindings *bindings, gir_diags *diags) {
  gir_bindings *dims;
  *out = NULL;
  gir_status status = gir_bindings_copy(&dims, bindings, diags);
  if (status == GIR_OK)
    status = gir_feed_add_shapes(dims, feed, diags);
  if (status == GIR_OK)
    status = gir_read_path(out, path, &(gir_onnx_options){.dims = dims, .binds = !bindings}, diags);
  gir_bindings_free(dims);
  return status;
}

/* A config's model takes a padding mask if it is given one, as in transformers. */
static gir_status prepare_config(gir_graph **graph, const gir_feed *feed, gir_diags *diags) {
  if (!gir_feed_find(feed, GIR_ATTENTION_MASK))
    return GIR_OK;
  gir_graph *plain = *graph;
  gir_status status =
      gir_pass_run(graph, &gir_pass_mask_padding, plain, &GIR_DEFAULT_PASS_OPTIONS, diags);
  gir_graph_free(plain);
  return status;
}

gir_status gir_run_open(gir_run **out, const char *path, const gir_inputs *inputs,
                        const gir_bindings *bindings, const char *device, size_t threads,
                        gir_diags *diags) {
  gir_graph *graph;
  *out = NULL;
  GIR_TRY(read_graph(&graph, path, &inputs->feed, bindings, diags));
  bool is_config = gir_config_detect(graph->context->source_file.contents);
  gir_status status = gir_graph_load_checkpoint(graph, diags);
  if (status == GIR_OK && is_config)
    status = prepare_config(&graph, &inputs->feed, diags);
  if (status == GIR_OK)
    status = gir_run_new(out, graph, inputs, bindings, device, threads, diags);
  gir_graph_free(graph);
  return status;
}

void gir_run_free(gir_run *run) {
  if (!run)
    return;
  gir_executor_free(run->executor);
  gir_device_close(run->device);
  gir_feed_free(&run->feed);
  gir_graph_free(run->graph);
  gir_graph_free(run->source);
  gir_bindings_free(run->dims);
  gir_arena_free(&run->arena);
  free(run);
}

const gir_graph *gir_run_graph(const gir_run *run) { return run->graph; }

static gir_status execute(gir_run *run, gir_diags *diags) {
  if (run->source && hash_feed(&run->feed) != run->decided_by)
    GIR_TRY(prepare_again(run, diags));
  if (!run->executor)
    return gir_run_lockstep(run->outputs, &run->seconds, run->graph, run->device, &run->feed,
                            diags);
  GIR_TRY(gir_executor_load(run->executor, &run->feed, diags));
  GIR_TRY(gir_executor_run(run->executor, NULL, diags));
  for (size_t i = 0; i < run->graph->outputs.count; i++)
    GIR_TRY(gir_executor_read((void *)run->outputs[i].elements, run->executor,
                              run->graph->outputs.items[i].value, diags));
  return GIR_OK;
}

gir_status gir_run_execute(gir_run *run, gir_diags *diags) {
  GIR_TRY(execute(run, diags));
  return gir_data_check_unchanged(run->graph->context, diags);
}

double gir_run_seconds(const gir_run *run) {
  return run->executor ? gir_executor_seconds(run->executor) : run->seconds;
}

const void *gir_run_output(const gir_run *run, size_t index) {
  return run->outputs[index].elements;
}

size_t gir_run_output_size(const gir_run *run, size_t index) {
  return (size_t)gir_array_bytes(&run->outputs[index]);
}

gir_status gir_run_summarize(char **out, const gir_run *run, gir_diags *diags) {
  gir_buffer text = {0};
  for (size_t i = 0; i < run->graph->outputs.count; i++) {
    gir_buffer_printable(&text, gir_text_of(run->graph->outputs.items[i].name));
    gir_buffer_string(&text, ": ");
    gir_array_summarize(&text, &run->outputs[i]);
    gir_buffer_char(&text, '\n');
  }
  return gir_hand_over(out, &text, diags);
}

/* Interns each output's path, so that a path's id is its output's index. */
static gir_status name_files(gir_interner *paths, const gir_graph *graph, const char *folder,
                             gir_diags *diags) {
  for (size_t i = 0; i < graph->outputs.count; i++) {
    gir_buffer text = {0};
    gir_buffer_format(&text, "%s/%s.npy", folder, graph->outputs.items[i].name);
    for (size_t at = strlen(folder) + 1; at < text.size; at++)
      if (text.data[at] == '/')
        text.data[at] = '_';
    const char *path = text.failed ? NULL : gir_intern(paths, text.data, text.size);
    gir_buffer_free(&text);
    if (!path)
      return gir_out_of_memory(diags);
    if (gir_intern_id(path) != i)
      return gir_error(diags, gir_context_location(graph->context, 0),
                       "the outputs '%s' and '%s' would both be written to %s; rename one",
                       graph->outputs.items[gir_intern_id(path)].name, graph->outputs.items[i].name,
                       path);
  }
  return GIR_OK;
}

gir_status gir_run_write(const gir_run *run, const char *folder, gir_diags *diags) {
  gir_interner paths = {0};
  gir_status status = name_files(&paths, run->graph, folder, diags);
  if (status == GIR_OK)
    status = gir_make_folder(folder, diags);
  for (size_t i = 0; status == GIR_OK && i < paths.entries.count; i++)
    status = gir_npy_write(paths.entries.items[i], &run->outputs[i], diags);
  gir_interner_free(&paths);
  return status;
}
