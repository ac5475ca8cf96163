#include "cost/collectives.h"

#include "ops/ops.h"

#include <math.h>

enum { GPUS_PER_NODE = 8 };
static const double step_latency_us = 1.0;
/* For a GPU whose specification leaves them out: PCIe 3.0 x16, and a 100 Gb/s network. */
static const double default_link_gb_per_s = 16.0, default_net_gb_per_s = 12.5;

static double slowest_hop_gb_per_s(const gir_gpu *gpu, double devices, double stride) {
  double link = gpu->link_gb_per_s > 0 ? gpu->link_gb_per_s : default_link_gb_per_s;
  double net = gpu->net_gb_per_s > 0 ? gpu->net_gb_per_s : default_net_gb_per_s;
  bool crosses_nodes = (devices - 1) * stride >= GPUS_PER_NODE;
  return crosses_nodes ? fmin(link, net) : link;
}

double gir_collective_time_us(const gir_gpu *gpu, const gir_graph *graph, const gir_op *op) {
  double devices = (double)gir_op_dim(op, "devices"), stride = (double)gir_op_dim(op, "stride");
  int64_t whole = gir_max_i64(gir_type_bytes(gir_op_operand_type(graph, op, 0)),
                              gir_type_bytes(gir_op_result_type(graph, op, 0)));
  /* An all-reduce is a reduce-scatter and then an all-gather. */
  double steps = (devices - 1) * (gir_op_is(op, &gir_op_all_reduce) ? 2 : 1);
  double chunk_us = (double)whole / devices / (slowest_hop_gb_per_s(gpu, devices, stride) * 1e3);
  return steps * (step_latency_us + chunk_us);
}
