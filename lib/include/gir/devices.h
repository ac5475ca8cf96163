/* The devices that gir predicts for, and what it costs to move a tensor between them.
 *
 * The cost option "device" takes a GPU's name or a device file. With "all", or a list with commas,
 * gir_graph_cost ranks those devices and gives the cost on the best. */
#ifndef GIR_DEVICES_H
#define GIR_DEVICES_H

#include <gir/cost.h>

GIR_BEGIN_DECLS

/* Returns the name of a GPU that gir knows, or NULL past the last. */
const char *gir_device_name(size_t index);
/* Gives those GPUs as {"devices": [...]}, each in the form of a device file. Free it with
 * gir_string_free. */
gir_status gir_list_devices_json(char **out, gir_diags *diags);
/* Returns the name of the device that a cost is for. */
const char *gir_cost_device(const gir_cost *cost);

/* Fits a device to the measurement cache, which the options "device" and "cache" choose. A graph is
 * measured first; `graph`, `dims` and `options` may be NULL. Gives the text of a device file and,
 * unless `report` is NULL, a table of the errors before and after. Free both with gir_string_free.
 */
gir_status gir_calibrate(char **device_file, char **report, const gir_graph *graph,
                         const gir_bindings *dims, const gir_cost_options *options,
                         gir_diags *diags);

/* Does what gcost --calibrate does. With no path it fits to the cache, and with a model it measures
 * that first. With PyTorch profiles of one kind of GPU, it fits to their kernels and to their
 * host's cost of a launch. Each path is then a Chrome trace, a folder of them, or the execution
 * trace of the path before it, and the option "device" gives the figures to start from. */
gir_status gir_calibrate_on_files(char **device_file, char **report, const char *const *paths,
                                  size_t count, const gir_bindings *dims,
                                  const gir_cost_options *options, gir_diags *diags);

/* A tensor lies on a grid of devices, which are numbered node by node. The device at
 * (i, j, ...) is start + i * strides[0] + j * strides[1] + ..., and none may occur twice. */
typedef struct gir_device_grid gir_device_grid;

enum { GIR_REPLICATED = -1 };

/* Each of the grid's `rank` axes cuts the tensor's dim `split_dims[axis]` into `extents[axis]`
 * pieces, or is GIR_REPLICATED. If `split_dims` is NULL, axis i cuts dim i. A rank of 0 is one
 * device with the whole tensor. At most 8 axes and 16384 devices. */
gir_status gir_device_grid_new(gir_device_grid **out, int64_t start, const int64_t *extents,
                               const int64_t *strides, const int *split_dims, size_t rank,
                               gir_diags *diags);
void gir_device_grid_free(gir_device_grid *grid);

/* Predicts the time until every device of `to` has its piece of a tensor, and the bytes that
 * devices receive meanwhile. Both are 0 exactly when each has its piece already. `dtype` is a name
 * such as "bf16". The options choose the GPU and its network. They and `bytes` may be NULL. */
gir_status gir_move_cost(double *time_us, double *bytes, const char *dtype, const int64_t *shape,
                         size_t rank, const gir_device_grid *from, const gir_device_grid *to,
                         const gir_cost_options *options, gir_diags *diags);

GIR_END_DECLS

#endif
