#include "cost/devices/collectives.h"

#include "cost/model/model.h"
#include "ops/ops.h"

#include <math.h>

/* Where a specification leaves them out: PCIe 3.0 x16, and a 100 Gb/s card for each GPU. */
double gir_link_gb_per_s(const gir_gpu *gpu) {
  return gpu->link_gb_per_s > 0 ? gpu->link_gb_per_s : 16;
}

double gir_net_gb_per_s(const gir_gpu *gpu) {
  return gpu->net_gb_per_s > 0 ? gpu->net_gb_per_s : 12.5;
}

bool gir_links_by_pcie(const gir_gpu *gpu) { return gir_link_gb_per_s(gpu) <= GIR_PCIE_GB_PER_S; }

static const char *op_name_of(gir_collective_kind kind) {
  static const char *const names[GIR_COLLECTIVE_KIND_COUNT] = {
      "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send"};
  return names[kind];
}

gir_collective_shape gir_collective_shape_of(const gir_graph *graph, const gir_op *op) {
  bool routes = GIR_OP_IS_ONE_OF(op, &gir_op_dispatch, &gir_op_combine);
  gir_collective_kind kind = routes ? GIR_ALL_TO_ALL : 0;
  while (!routes && kind < GIR_SEND && strcmp(op_name_of(kind), op->def->name) != 0)
    kind++;
  int64_t whole = gir_max_i64(gir_type_bytes(gir_op_operand_type(graph, op, 0)),
                              gir_type_bytes(gir_op_result_type(graph, op, 0)));
  int64_t devices = gir_op_dim(op, "devices");
  return (gir_collective_shape){kind, (double)whole, {devices}, gir_op_dim(op, "stride")};
}

/* A job is given the same part of each rack, and one that its groups tile: 64 of 72, say. */
gir_device_group gir_group_with_stride(const gir_gpu *gpu, int64_t devices, int64_t stride) {
  int64_t most = gir_min_i64(devices, gpu->gpus_per_node / stride);
  for (int64_t members = most; gir_has_racks(gpu) && 2 * members > most; members--)
    if (devices % members == 0)
      return (gir_device_group){devices, members};
  most = gir_has_racks(gpu) ? gir_max_i64(most, 1) : gir_ceil_div(gpu->gpus_per_node, stride);
  return (gir_device_group){devices, gir_min_i64(devices, most)};
}

bool gir_share_node(const gir_gpu *gpu, gir_axis_group blocks, int64_t first, int64_t last) {
  int64_t node = gpu->gpus_per_node;
  if (gir_has_racks(gpu) && blocks.stride <= node)
    node = blocks.stride * gir_group_with_stride(gpu, blocks.devices, blocks.stride).per_node;
  return first * blocks.stride / node == ((last + 1) * blocks.stride - 1) / node;
}

double gir_link_bytes_per_us(const gir_gpu *gpu, double devices) {
  enum { PEERS = GIR_USUAL_GPUS_PER_NODE - 1 };
  return gir_link_gb_per_s(gpu) * 1e3 *
         (gpu->has_direct_links ? fmin((devices - 1) / PEERS, 1) : 1);
}

gir_device_group gir_collective_group(const gir_gpu *gpu, const gir_collective_shape *shape) {
  return shape->stride > 0 ? gir_group_with_stride(gpu, shape->group.devices, shape->stride)
                           : shape->group;
}

bool gir_crosses_nodes(const gir_gpu *gpu, const gir_collective_shape *shape) {
  return gir_collective_group(gpu, shape).per_node < shape->group.devices;
}

bool gir_fits_usual_node(const gir_collective_shape *shape) {
  static const gir_gpu usual = {.gpus_per_node = GIR_USUAL_GPUS_PER_NODE};
  return !gir_crosses_nodes(&usual, shape) && shape->group.devices <= GIR_USUAL_GPUS_PER_NODE;
}

/* A wire sees only bytes. Error ranges go by the dtype's width, so that is used to tell groups
 * which fit a usual node from those which cross a network, where far less is certain. */
gir_kernel gir_collective_kernel(gir_collective_shape shape) {
  return (gir_kernel){GIR_FAMILY_COLLECTIVE, gir_fits_usual_node(&shape) ? GIR_F16 : GIR_F32,
                      .bytes = shape.bytes, .op_name = op_name_of(shape.kind), .collective = shape};
}

gir_prediction gir_predict_communication(const gir_gpu *gpu, gir_collective_kind kind, double bytes,
                                         gir_device_group group) {
  gir_kernel kernel = gir_collective_kernel((gir_collective_shape){kind, bytes, group});
  return gir_predict_lone_kernel(gpu, &kernel);
}

double gir_communication_us(const gir_gpu *gpu, gir_collective_kind kind, double bytes,
                            gir_device_group group) {
  return gir_predict_communication(gpu, kind, bytes, group).time_us;
}

void gir_describe_network(gir_buffer *out, const gir_gpu *gpu) {
  if (gpu->has_measured_network)
    gir_buffer_string(out, "the slow network on which this GPU was measured");
  else
    gir_buffer_format(out, "%g GB/s for each GPU%s", gir_net_gb_per_s(gpu),
                      gpu->net_gb_per_s > 0 ? "" : ", assumed (--network changes it)");
}
