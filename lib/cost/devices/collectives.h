/* The time that a collective spends on the wire, for those who have no graph. */
#ifndef GIR_COST_DEVICES_COLLECTIVES_H
#define GIR_COST_DEVICES_COLLECTIVES_H

#include "cost/devices/gpu.h"
#include "cost/model/kernel.h"
#include "cost/model/prediction.h"
#include "ir/mesh.h"

/* That of PCIe 5.0 x16. The slowest NVLink fabric has 80. */
enum { GIR_PCIE_GB_PER_S = 64 };

/* The GPU's own figures, or modest ones where they are not known. */
double gir_link_gb_per_s(const gir_gpu *gpu);
double gir_net_gb_per_s(const gir_gpu *gpu);
bool gir_links_by_pcie(const gir_gpu *gpu);
/* Without a switch, a group uses only the links that join its own members. */
double gir_link_bytes_per_us(const gir_gpu *gpu, double devices);

/* Of a collective op of a static graph. */
gir_collective_shape gir_collective_shape_of(const gir_graph *graph, const gir_op *op);
gir_kernel gir_collective_kernel(gir_collective_shape shape);

/* Whether its fast links span several servers, as in an NVL72. */
static inline bool gir_has_racks(const gir_gpu *gpu) {
  return gpu->gpus_per_node > 2 * (int64_t)GIR_USUAL_GPUS_PER_NODE;
}

/* A group whose members are `stride` apart, among devices that are numbered node by node. */
gir_device_group gir_group_with_stride(const gir_gpu *gpu, int64_t devices, int64_t stride);
/* Of so many blocks of `stride` neighbours, whether those from first to last lie in one node. */
bool gir_share_node(const gir_gpu *gpu, gir_axis_group blocks, int64_t first, int64_t last);
gir_device_group gir_collective_group(const gir_gpu *gpu, const gir_collective_shape *shape);
bool gir_crosses_nodes(const gir_gpu *gpu, const gir_collective_shape *shape);
/* As on the machines that were measured, whatever the GPU. */
bool gir_fits_usual_node(const gir_collective_shape *shape);

/* `bytes` is the whole buffer on one device: an all-gather's result, a reduce-scatter's operand.
 * The time is 0 for one device or no bytes. */
gir_prediction gir_predict_communication(const gir_gpu *gpu, gir_collective_kind kind, double bytes,
                                         gir_device_group group);
double gir_communication_us(const gir_gpu *gpu, gir_collective_kind kind, double bytes,
                            gir_device_group group);

/* Appends a clause on what joins the GPU's nodes: "50 GB/s for each GPU". */
void gir_describe_network(gir_buffer *out, const gir_gpu *gpu);

#endif
