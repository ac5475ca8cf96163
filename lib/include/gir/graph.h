/* Reading, writing and walking graphs. */
#ifndef GIR_GRAPH_H
#define GIR_GRAPH_H

#include <gir/core.h>

GIR_BEGIN_DECLS

typedef struct gir_graph gir_graph;
typedef struct gir_op gir_op;

/* A value is an input or an op's result. Values are numbered from 0 within their graph. */
typedef uint32_t gir_value;
#define GIR_NO_VALUE UINT32_MAX

/* Reads a graph in any format that gir knows, plain, gzip or zstd. "-" is standard input. */
gir_status gir_graph_read(gir_graph **out, const char *path, gir_diags *diags);
/* Does the same from memory, which is copied. `name` stands for the file in diagnostics. */
gir_status gir_graph_parse(gir_graph **out, const void *data, size_t size, const char *name,
                           gir_diags *diags);
/* Reading a model's folder only refers to those weights that are stored as the graph has them. This
 * converts the rest, and reports a checkpoint that cannot be read. Call it before any pass, on a
 * graph that will be written to a file or run. It does nothing for a graph from another source. */
gir_status gir_graph_load_checkpoint(gir_graph *graph, gir_diags *diags);
/* Writes ONNX if the path ends in .onnx, dot if in .dot or .gv, and text otherwise; "-" is standard
 * output. Large weights may go to a second file beside it. A failure leaves the old files whole. */
gir_status gir_graph_write(const gir_graph *graph, const char *path, gir_diags *diags);
/* Writes ONNX, whatever the path is called. An opset of 0 keeps the one that the graph came with.
 */
gir_status gir_graph_write_onnx(const gir_graph *graph, const char *path, int64_t opset,
                                gir_diags *diags);
/* Gives the graph in the text format. Free it with gir_string_free. */
gir_status gir_graph_print(char **out, const gir_graph *graph, gir_diags *diags);
void gir_graph_free(gir_graph *graph);

/* Bindings give values to symbolic dims. */
typedef struct gir_bindings gir_bindings;

gir_bindings *gir_bindings_new(void);
void gir_bindings_free(gir_bindings *bindings);
/* Replaces any earlier value of the symbol. */
gir_status gir_bindings_set(gir_bindings *bindings, const char *symbol, int64_t value,
                            gir_diags *diags);
/* Binds the symbols in an input's shape, to the values that give it this one. Replaces any earlier
 * shape of that input. */
gir_status gir_bindings_set_shape(gir_bindings *bindings, const char *input, const int64_t *shape,
                                  size_t rank, gir_diags *diags);
/* These set the images in each sample and their size in pixels, for a config read for these
 * bindings. It is an error to read any other model so. */
gir_status gir_bindings_set_images(gir_bindings *bindings, int64_t count, gir_diags *diags);
gir_status gir_bindings_set_image_size(gir_bindings *bindings, int64_t height, int64_t width,
                                       gir_diags *diags);
/* Likewise, this sets the length of a clip of sound in each sample's prompt. */
gir_status gir_bindings_set_audio(gir_bindings *bindings, int64_t seconds, gir_diags *diags);
/* Copies the graph, with the bound symbols replaced. It is an error to bind a symbol that the
 * graph lacks, or to break one of its assumptions. */
gir_status gir_graph_bind(gir_graph **out, const gir_graph *graph, const gir_bindings *bindings,
                          gir_diags *diags);
/* Both read a file for `dims`, which may be NULL, and the second binds them too. Unlike
 * gir_graph_read, they take shapes in which an ONNX file's dims of one name differ, and a shape for
 * an input that has none there. */
gir_status gir_graph_read_for(gir_graph **out, const char *path, const gir_bindings *dims,
                              gir_diags *diags);
gir_status gir_graph_read_bound(gir_graph **out, const char *path, const gir_bindings *dims,
                                gir_diags *diags);

/* Inputs include weights. Ops are in the order in which they run. Indices must be in range. */
size_t gir_graph_input_count(const gir_graph *graph);
gir_value gir_graph_input(const gir_graph *graph, size_t index);
size_t gir_graph_output_count(const gir_graph *graph);
gir_value gir_graph_output(const gir_graph *graph, size_t index);
const char *gir_graph_output_name(const gir_graph *graph, size_t index);
size_t gir_graph_op_count(const gir_graph *graph);
const gir_op *gir_graph_op(const gir_graph *graph, size_t index);

const char *gir_op_name(const gir_op *op);
/* Returns the module that the op came from, such as "layers.3.mlp", or "". */
const char *gir_op_scope(const gir_op *op);
size_t gir_op_operand_count(const gir_op *op);
gir_value gir_op_operand(const gir_op *op, size_t index);
size_t gir_op_result_count(const gir_op *op);
gir_value gir_op_result(const gir_op *op, size_t index);

const char *gir_value_name(const gir_graph *graph, gir_value value);
/* Returns NULL for an input. */
const gir_op *gir_value_producer(const gir_graph *graph, gir_value value);
bool gir_value_is_param(const gir_graph *graph, gir_value value);
/* Returns the name as the text format spells it, such as "f32". */
const char *gir_value_dtype_name(const gir_graph *graph, gir_value value);
size_t gir_value_rank(const gir_graph *graph, gir_value value);
/* Returns -1 if the dim is symbolic. */
int64_t gir_value_extent(const gir_graph *graph, gir_value value, size_t axis);

GIR_END_DECLS

#endif
