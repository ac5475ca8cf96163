/* What a graph costs: work, memory, and time, which is predicted unless it is asked to be measured.
 */
#ifndef GIR_COST_H
#define GIR_COST_H

#include <gir/measure.h>
#include <gir/option.h>

GIR_BEGIN_DECLS

/* Gives a table of the GPUs that gir knows. Free it with gir_string_free. */
gir_status gir_list_devices(char **out, gir_diags *diags);

/* The options say what to cost, and how to report it. */
typedef struct gir_cost_options gir_cost_options;

gir_cost_options *gir_cost_options_new(void);
void gir_cost_options_free(gir_cost_options *options);
/* Lists the options, and returns false past the last. */
bool gir_cost_option_at(gir_option *out, size_t index);
/* Takes an option of gcost without its dashes, and its value as text, as in ("device", "h100"). A
 * flag such as "train" takes NULL. A value replaces the earlier one, unless the option is a list or
 * takes pairs. A value that is refused changes nothing. */
gir_status gir_cost_options_set(gir_cost_options *options, const char *name, const char *value,
                                gir_diags *diags);
/* Takes back every setting of an option, and what it implied, as "lora" implies "train". */
gir_status gir_cost_options_unset(gir_cost_options *options, const char *name, gir_diags *diags);
/* Returns a value as it was given, which is "" for a flag, or NULL past the last. Only a list or an
 * option of pairs has more than one. The text lasts until the options next change. */
const char *gir_cost_options_get(const gir_cost_options *options, const char *name, size_t index);
/* A copy of NULL has no option set. */
gir_status gir_cost_options_copy(gir_cost_options **out, const gir_cost_options *options,
                                 gir_diags *diags);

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

/* Returns a total. Counts are exact up to 2^53, and the JSON report has them exact at any size.
 */
double gir_cost_total(const gir_cost *cost, gir_figure figure);

typedef enum gir_verdict {
  GIR_VERDICT_NONE, /* A symbol had no value. */
  GIR_VERDICT_FITS,
  GIR_VERDICT_DOES_NOT_FIT
} gir_verdict;

gir_verdict gir_cost_verdict(const gir_cost *cost);
/* Returns a sentence on a default or an omission that bears on the cost, or NULL past the last. */
const char *gir_cost_assumption(const gir_cost *cost, size_t index);

/* These give the reports that gcost prints. Free them with gir_string_free. */
gir_status gir_cost_print(char **out, const gir_cost *cost, gir_diags *diags);
gir_status gir_cost_print_json(char **out, const gir_cost *cost, gir_diags *diags);

GIR_END_DECLS

#endif
