/* The time model's formulas for the fitting script, which loads this with ctypes. Unlike the tools,
 * it reaches into the library, because it varies constants that the public API holds fixed. */
#include "cost/framework/dispatch.h"
#include "cost/model/power.h"
#include "cost/model/rates.h"
#include "cost/model/sm.h"
#include "cost/model/step.h"
#include "cost/simulator/clock.h"
#include "served.h"
#include "support/vec.h"

/* How a graph was timed. */
typedef struct bridge_terms {
  bool is_eager;
  bool is_cold; /* Its kernels' own times, with L2 emptied, in a burst too short for the limit. */
  bool tf32;
  int library;      /* A gir_library for its last kernel, or 0 for PyTorch's choice. */
  int untimed;      /* So many ops come first only to make operands. */
  int buffer_sets;  /* A kernel that is given by its sizes took turns on so many. */
  double replay_us; /* What replaying the graph added to each call. */
} bridge_terms;

typedef struct bridge_graph {
  size_t first, count; /* Of its kernels. */
  double roofline_us;
  bridge_terms terms;
} bridge_graph;

/* The kernels of many graphs, on one GPU. */
typedef struct bridge {
  gir_gpu gpu, unlimited;
  gir_time_model model;
  GIR_VEC(bridge_graph) graphs;
  GIR_VEC(gir_kernel) kernels;
  GIR_VEC(gir_prediction) predictions; /* By kernel. */
  gir_diags *diags;
} bridge;

extern const double bridge_long_us;

/* NULL past the last family. */
const gir_family *bridge_family(size_t index);
/* The GPU, on the network on which it was measured. NULL if there is no such GPU. */
bridge *bridge_new(const char *device);
void bridge_free(bridge *b);
void bridge_scopes(const char **out, const bridge *b);
/* One family's constants, to read or to overwrite. They start as the shipped ones. */
double *bridge_constants(bridge *b, size_t family);
/* Adds a static .gir graph that launches something, or with `sizes` the server's kernel that `text`
 * names. NULL, or what is wrong with it. */
const char *bridge_add(bridge *b, const char *text, const double *sizes, const bridge_terms *terms);
/* These give one figure for each graph. Its width is that of its last kernel. */
void bridge_predict(double *out, bridge *b);
void bridge_roofline(double *out, const bridge *b);
void bridge_widths(double *out, const bridge *b);

const double bridge_long_us = GIR_LONG_US;

const gir_family *bridge_family(size_t index) {
  return index < GIR_FAMILY_COUNT ? gir_families[index] : NULL;
}

bridge *bridge_new(const char *device) {
  bridge *b = calloc(1, sizeof *b);
  const gir_gpu *gpu;
  if (!b || !(b->diags = gir_diags_new()) || gir_gpu_find(&gpu, device, b->diags) != GIR_OK) {
    bridge_free(b);
    return NULL;
  }
  b->gpu = *gpu;
  b->gpu.has_measured_network = strcmp(gpu->name, GIR_SLOW_CLUSTER_GPU) == 0;
  b->unlimited = gir_gpu_at_fixed_clock(&b->gpu, 1);
  gir_time_model_init(&b->model, &b->gpu, (gir_time_settings){0});
  return b;
}

void bridge_free(bridge *b) {
  if (!b)
    return;
  gir_diags_free(b->diags);
  GIR_VEC_FREE(&b->graphs);
  GIR_VEC_FREE(&b->kernels);
  GIR_VEC_FREE(&b->predictions);
  free(b);
}

void bridge_scopes(const char **out, const bridge *b) { gir_gpu_scopes(out, b->model.gpu); }

double *bridge_constants(bridge *b, size_t family) { return b->model.fitted[family].values; }

static gir_status add_kernels(bridge *b, gir_layout *layout, bridge_terms terms) {
  gir_work_counter counter;
  gir_dispatcher dispatcher;
  if (!gir_work_counter_init(&counter, &layout->arena, layout) ||
      !gir_dispatcher_init(&dispatcher, &layout->arena, layout, b->model.gpu))
    return gir_out_of_memory(b->diags);
  if (terms.is_cold)
    dispatcher.storage_bytes = INFINITY;
  bridge_graph added = {b->kernels.count, .terms = terms};
  GIR_FOR_EACH_OP (op, layout->graph) {
    gir_work work = gir_count_work(&counter, op);
    if (!work.launches || terms.untimed-- > 0)
      continue;
    gir_kernels kernels;
    gir_dispatch(&kernels, &dispatcher, op, &work);
    for (size_t i = 0; i < kernels.count; i++)
      if (!GIR_VEC_PUSH(&b->kernels, kernels.items[i]) ||
          !GIR_VEC_PUSH(&b->predictions, (gir_prediction){0}))
        return gir_out_of_memory(b->diags);
    added.count += kernels.count;
    gir_kernel whole = gir_describe_kernel(layout, op, &work);
    added.roofline_us += gir_roofline_us(&whole, &b->gpu, work.counts.matmul_flops > 0, terms.tf32);
  }
  if (added.count == 0)
    return gir_usage_error(b->diags, "the graph launches nothing");
  if (terms.library)
    b->kernels.items[b->kernels.count - 1].library = (gir_library)terms.library;
  return GIR_VEC_PUSH(&b->graphs, added) ? GIR_OK : gir_out_of_memory(b->diags);
}

static const char *add_served(bridge *b, const char *name, const double *sizes,
                              bridge_terms terms) {
  gir_kernel kernel;
  if (!bridge_make_kernel(&kernel, name, sizes, (gir_library)terms.library))
    return "there is no such kernel: ";
  /* The replays found their weights in L2, unless other sets of buffers had pushed them out. */
  double others = (terms.buffer_sets - 1) * kernel.bytes;
  kernel.cold_bytes = kernel.bytes * gir_miss_share(others, gir_l2_bytes(&b->gpu) / 2);
  bool is_sent = kernel.family == GIR_FAMILY_COLLECTIVE || kernel.family == GIR_FAMILY_EXCHANGE;
  bridge_graph added = {b->kernels.count, 1, .terms = terms};
  added.roofline_us = is_sent ? kernel.bytes / (b->gpu.link_gb_per_s * 1e3)
                              : gir_roofline_us(&kernel, &b->gpu, true, false);
  bool has_room = GIR_VEC_PUSH(&b->kernels, kernel) &&
                  GIR_VEC_PUSH(&b->predictions, (gir_prediction){0}) &&
                  GIR_VEC_PUSH(&b->graphs, added);
  return has_room ? NULL : "out of memory: ";
}

const char *bridge_add(bridge *b, const char *text, const double *sizes,
                       const bridge_terms *terms) {
  if (sizes)
    return add_served(b, text, sizes, *terms);
  gir_graph *graph;
  if (gir_graph_parse(&graph, text, strlen(text), "case", b->diags) != GIR_OK)
    return gir_diags_text(b->diags);
  gir_layout layout;
  gir_status status = gir_layout_compute(
      &layout, graph,
      (gir_layout_options){.overwrites_inputs = true, .images = GIR_IMAGES_AS_OPERANDS}, b->diags);
  if (status == GIR_OK)
    status = add_kernels(b, &layout, *terms);
  gir_layout_free(&layout);
  gir_graph_free(graph);
  return status == GIR_OK ? NULL : gir_diags_text(b->diags);
}

static double predict_graph(bridge *b, const bridge_graph *graph) {
  const gir_kernel *kernels = &b->kernels.items[graph->first];
  gir_prediction *predictions = &b->predictions.items[graph->first];
  b->model.settings = (gir_time_settings){
      graph->terms.tf32, .launch = graph->terms.is_eager ? GIR_LAUNCH_EAGER : GIR_LAUNCH_GRAPH};
  for (size_t i = 0; graph->terms.is_cold && i < graph->count; i++)
    predictions[i] = gir_predict_kernel_on(&b->model, &b->unlimited, &kernels[i]);
  if (!graph->terms.is_cold)
    gir_predict_step(predictions, &b->model, kernels, graph->count);
  gir_launch_time launch = {0};
  double busy_us = 0;
  for (size_t i = 0; i < graph->count; i++) {
    gir_launch_append(&launch, busy_us, gir_launch_of(&predictions[i]));
    busy_us += predictions[i].time_us;
  }
  return graph->terms.replay_us + launch.first_us +
         fmax(launch.ready_us + busy_us, launch.host_us + launch.trail_us);
}

void bridge_predict(double *out, bridge *b) {
  for (size_t i = 0; i < b->graphs.count; i++)
    out[i] = predict_graph(b, &b->graphs.items[i]);
}

void bridge_roofline(double *out, const bridge *b) {
  for (size_t i = 0; i < b->graphs.count; i++)
    out[i] = b->graphs.items[i].roofline_us;
}

void bridge_widths(double *out, const bridge *b) {
  for (size_t i = 0; i < b->graphs.count; i++) {
    const bridge_graph *graph = &b->graphs.items[i];
    out[i] = gir_width_of(b->kernels.items[graph->first + graph->count - 1].dtype);
  }
}
