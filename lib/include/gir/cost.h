/* What a graph costs: work, memory, and time, which is predicted unless it is asked to be measured.
 */
#ifndef GIR_COST_H
#define GIR_COST_H

#include <gir/graph.h>
#include <gir/measure.h>

GIR_BEGIN_DECLS

/* A table of the GPUs that gir knows. Free it with gir_string_free. */
gir_status gir_list_devices(char **out, gir_diags *diags);

/* What to cost, and how to report it. */
typedef struct gir_cost_options gir_cost_options;

gir_cost_options *gir_cost_options_new(void);
void gir_cost_options_free(gir_cost_options *options);
/* Takes an option of gcost without its dashes, and its value as text: ("device", "h100"),
 * ("optimizer", "adam"). A flag such as "train" takes NULL. */
gir_status gir_cost_options_set(gir_cost_options *options, const char *name, const char *value,
                                gir_diags *diags);

typedef struct gir_cost_option {
  const char *name;
  const char *argument; /* What its value is called, or its choices, as in "eager|graph". NULL for a
                           flag. */
  const char *help;
  const char *section; /* The heading above it in gcost --help, which may be "". */
} gir_cost_option;

/* Lists the options. False past the last. */
bool gir_cost_option_at(gir_cost_option *out, size_t index);
/* Reads a count as options and dims take it: digits, and perhaps k for 1024 or M for 1024 k. */
bool gir_parse_count(int64_t *out, const char *text, size_t size);

/* Follows the ops as the option "measure" times them. */
void gir_cost_options_set_progress(gir_cost_options *options, gir_progress progress, void *state);

typedef struct gir_cost gir_cost;

/* `dims` and `options` may be NULL. A symbol without a value is taken as 1, or as a small value
 * that the graph allows. The result needs none of the arguments to stay alive. */
gir_status gir_graph_cost(gir_cost **out, const gir_graph *graph, const gir_bindings *dims,
                          const gir_cost_options *options, gir_diags *diags);
void gir_cost_free(gir_cost *cost);

typedef enum gir_figure {
  GIR_FIGURE_FLOPS,
  GIR_FIGURE_MATMUL_FLOPS,
  GIR_FIGURE_BYTES_MOVED,
  GIR_FIGURE_PARAMS,
  GIR_FIGURE_PARAM_BYTES,
  GIR_FIGURE_SAVED_BYTES,
  GIR_FIGURE_PEAK_BYTES,
  GIR_FIGURE_TIME_US,
  GIR_FIGURE_COMM_US,
  GIR_FIGURE_KERNELS,
  GIR_FIGURE_OPAQUE_OPS, /* The ops whose work the other figures leave out. */
  /* The error range of a predicted time; 0 for a measured one. */
  GIR_FIGURE_TIME_LOW_US,
  GIR_FIGURE_TIME_HIGH_US,
  GIR_FIGURE_OVERHEAD_BYTES, /* What the CUDA context and the allocator add to the peak. */
  GIR_FIGURE_NEEDED_BYTES,   /* What the verdict compares with the device's memory. */
  /* What PyTorch's max_memory_allocated and max_memory_reserved would say. */
  GIR_FIGURE_ALLOCATED_BYTES,
  GIR_FIGURE_RESERVED_BYTES,
  GIR_FIGURE_ACTIVE_PARAMS, /* Those of the whole model that one token uses. */
  GIR_FIGURE_MEASURED_US /* The part of the time that the option "measure" took from the device. */
} gir_figure;

/* A total over the graph. Counts are exact up to 2^53; the JSON report has them exact at any size.
 */
double gir_cost_total(const gir_cost *cost, gir_figure figure);

typedef enum gir_verdict {
  GIR_VERDICT_NONE, /* A symbol had no value. */
  GIR_VERDICT_FITS,
  GIR_VERDICT_DOES_NOT_FIT
} gir_verdict;

gir_verdict gir_cost_verdict(const gir_cost *cost);
/* A sentence on a default or an omission that bears on the cost; NULL past the last. */
const char *gir_cost_assumption(const gir_cost *cost, size_t index);

/* The reports that gcost prints. Free them with gir_string_free. */
gir_status gir_cost_print(char **out, const gir_cost *cost, gir_diags *diags);
gir_status gir_cost_print_json(char **out, const gir_cost *cost, gir_diags *diags);

GIR_END_DECLS

#endif
