/* Running a graph. Elements are always in row-major order. */
#ifndef GIR_RUN_H
#define GIR_RUN_H

#include <gir/graph.h>

GIR_BEGIN_DECLS

/* This holds arrays for a graph's inputs, by name. One for a weight takes the place of its data. */
typedef struct gir_inputs gir_inputs;

gir_inputs *gir_inputs_new(void);
void gir_inputs_free(gir_inputs *inputs);
/* Borrows the elements. `dtype` is as the text format spells it: "f32". */
gir_status gir_inputs_add(gir_inputs *inputs, const char *name, const char *dtype,
                          const int64_t *shape, size_t rank, const void *elements,
                          gir_diags *diags);
/* Reads the array from a .npy file. */
gir_status gir_inputs_read(gir_inputs *inputs, const char *name, const char *path,
                           gir_diags *diags);
/* With a seed, the inputs and weights that have no value are drawn at random. */
void gir_inputs_set_seed(gir_inputs *inputs, uint64_t seed);

/* A run is a graph made ready on a device, with its inputs and its memory. */
typedef struct gir_run gir_run;

/* Symbolic dims take their values from `bindings`, which may be NULL, and from the inputs' shapes.
 * `device` is "cpu", "cuda" or "cuda:N", and no threads means one for each core. The inputs must
 * outlive the run. */
gir_status gir_run_new(gir_run **out, const gir_graph *graph, const gir_inputs *inputs,
                       const gir_bindings *bindings, const char *device, size_t threads,
                       gir_diags *diags);
/* Does the same from a file. */
gir_status gir_run_open(gir_run **out, const char *path, const gir_inputs *inputs,
                        const gir_bindings *bindings, const char *device, size_t threads,
                        gir_diags *diags);
void gir_run_free(gir_run *run);
/* Returns the graph with its dims bound, which has the outputs' names and shapes. */
const gir_graph *gir_run_graph(const gir_run *run);

/* A later call sees any change to borrowed elements. If those decide a size or a
 * branch of an ONNX model, ask for the graph and the outputs again, since they may have moved. */
gir_status gir_run_execute(gir_run *run, gir_diags *diags);

/* The functions below are about the last execution, which must have succeeded. */

/* Returns the time that the device took, without loading inputs and reading outputs. */
double gir_run_seconds(const gir_run *run);
const void *gir_run_output(const gir_run *run, size_t index);
/* Returns the bytes that those elements take. */
size_t gir_run_output_size(const gir_run *run, size_t index);
/* Gives the report that grun prints, with a line on each output. Free it with gir_string_free. */
gir_status gir_run_summarize(char **out, const gir_run *run, gir_diags *diags);
/* Writes NAME.npy for each output, with "_" for "/", and makes the folder if need be. */
gir_status gir_run_write(const gir_run *run, const char *folder, gir_diags *diags);

GIR_END_DECLS

#endif
