/* Collectives, as NCCL runs them: by the fastest of a few algorithms, each of which costs a start,
 * a latency for each hop, and its bytes over the slowest link. See docs/reference/communication.md.
 *
 * A loss is the time that a link wastes for each unit that it works, so no fit can beat a link. */
#include "cost/devices/collectives.h"
#include "cost/model/rates.h"

#include <math.h>

/* NCCL's protocols, from the one that starts soonest to the one that streams fastest. */
enum { LL, LL128, SIMPLE, PROTOCOL_COUNT };
/* The measured network's losses are for 1, 2, 4 and 8 members in a node. */
enum { NODE_SIZES = 4 };

enum {
  START_US,
  WIDENING,
  GATHER_WIDENING,
  WIDENING_BYTES,
  OVERLAP,
  HANDSHAKE_US,
  HOP_US = HANDSHAKE_US + PROTOCOL_COUNT,
  FLAG_LOSS = HOP_US + PROTOCOL_COUNT,
  LINK_LOSS = FLAG_LOSS + PROTOCOL_COUNT,
  RING_COPY = LINK_LOSS + GIR_COLLECTIVE_KIND_COUNT,
  EXCHANGE_COPY,
  EXCHANGE_START_US,
  EXCHANGE_PEERS_US,
  EXCHANGE_WIDENING_US,
  EXCHANGE_FILL,
  SEND_START_US,
  SEND_FILL,
  SWITCH_START_US,
  SWITCH_LOSS,
  PCIE_HOP,
  PCIE_LOSS,
  PCIE_CROWDING,
  NET_START_US,
  NET_HOP_US,
  NET_MESSAGE_US,
  NET_SEND_LOSS,
  NET_LOSS,
  TREE_LOSS,
  MEASURED_HOP_US,
  MEASURED_FILL,
  MEASURED_SEND_LOSS,
  MEASURED_LOSS,
  CONSTANT_COUNT = MEASURED_LOSS + NODE_SIZES
};

/* Those with no doubt and no spread are not fitted, since no measurement bears on them. GPUs of one
 * architecture run the same NCCL kernels over the same links, so only their hosts set them apart.
 */
static const gir_constant_spec specs[CONSTANT_COUNT] = {
    [START_US] = {"start_us", 6, 0.5, 0.25},
    [WIDENING] = {"widening", 0.25, 0.5, 0.25},
    [GATHER_WIDENING] = {"gather_widening", 1.2, 0.3, 0.1},
    [WIDENING_BYTES] = {"widening_bytes", 16e3, 0.5},
    [OVERLAP] = {"overlap", 0.3, 1},
    [HANDSHAKE_US + LL] = {"ll_handshake_us", 0},
    [HANDSHAKE_US + LL128] = {"ll128_handshake_us", 8, 0.5, 0.3},
    [HANDSHAKE_US + SIMPLE] = {"simple_handshake_us", 25, 0.5, 0.3},
    [HOP_US + LL] = {"ll_hop_us", 0.9, 0.5, 0.2},
    [HOP_US + LL128] = {"ll128_hop_us", 1.9, 0.5, 0.4},
    [HOP_US + SIMPLE] = {"simple_hop_us", 3.4, 0.5, 0.3},
    [FLAG_LOSS + LL] = {"ll_loss", 1.5, 0.5, 0.25},
    [FLAG_LOSS + LL128] = {"ll128_loss", 0.2, 0.5, 0.4},
    [FLAG_LOSS + SIMPLE] = {"simple_loss", 0},
    [LINK_LOSS + GIR_ALL_REDUCE] = {"all_reduce_loss", 0.25, 0.5, 0.15},
    [LINK_LOSS + GIR_ALL_GATHER] = {"all_gather_loss", 0.25, 0.5, 0.15},
    [LINK_LOSS + GIR_REDUCE_SCATTER] = {"reduce_scatter_loss", 0.25, 0.5, 0.15},
    [LINK_LOSS + GIR_ALL_TO_ALL] = {"all_to_all_loss", 0.25, 0.5, 0.15},
    [LINK_LOSS + GIR_SEND] = {"send_loss", 0.25, 0.5, 0.3},
    [RING_COPY] = {"ring_copy", 0.4, 0.5, 0.15},
    [EXCHANGE_COPY] = {"exchange_copy", 0.4, 0.5, 0.2},
    [EXCHANGE_START_US] = {"exchange_start_us", 2, 0.5, 0.2},
    [EXCHANGE_PEERS_US] = {"exchange_peers_us", 0.5, 0.7, 0.2},
    [EXCHANGE_WIDENING_US] = {"exchange_widening_us", 6, 0.5, 0.3},
    [EXCHANGE_FILL] = {"exchange_fill", 1, 1, 0.2},
    [SEND_START_US] = {"send_start_us", 2, 1, 0.3},
    [SEND_FILL] = {"send_fill", 0.3, 1, 0.3},
    [SWITCH_START_US] = {"switch_start_us", 60, 0.5, 0.2},
    [SWITCH_LOSS] = {"switch_loss", 0.5, 0.5, 0.15},
    [PCIE_HOP] = {"pcie_hop", 1.6, 0.3},
    [PCIE_LOSS] = {"pcie_loss", 0.25, 0.5, 0, 0.3},
    /* One crowded host says little of others, which are taken to share one link among all pairs. */
    [PCIE_CROWDING] = {"pcie_crowding", 1, 0, 0, 0.5},
    [NET_START_US] = {"net_start_us", 10, 0.5, 0.2},
    [NET_HOP_US] = {"net_hop_us", 5},
    [NET_MESSAGE_US] = {"net_message_us", 0.5},
    [NET_SEND_LOSS] = {"net_send_loss", 0.3, 0.5},
    [NET_LOSS] = {"net_loss", 0.2},
    [TREE_LOSS] = {"tree_loss", 0.25},
    [MEASURED_HOP_US] = {"measured_hop_us", 5, 2},
    [MEASURED_FILL] = {"measured_fill", 1, 2},
    [MEASURED_SEND_LOSS] = {"measured_send_loss", 0.3, 3},
    [MEASURED_LOSS] = {"measured_loss_1", 0.3, 3},
    [MEASURED_LOSS + 1] = {"measured_loss_2", 0.3, 3},
    [MEASURED_LOSS + 2] = {"measured_loss_4", 0.3, 3},
    [MEASURED_LOSS + 3] = {"measured_loss_8", 0.3, 3},
};

/* A judgement: a network more often falls short of its rating than beats the model. */
static const gir_error_range unvalidated_range = {0.7, 2};

/* An all-reduce is a reduce-scatter and then an all-gather. */
static double passes(gir_collective_kind kind) { return kind == GIR_ALL_REDUCE ? 2 : 1; }

/* What each of `n` devices sends. */
static double bytes_sent(const gir_collective_shape *s, double n) {
  return s->kind == GIR_SEND ? s->bytes : s->bytes * passes(s->kind) * (n - 1) / n;
}

static double ring_hops(gir_collective_kind kind, double n) { return passes(kind) * (n - 1); }

/* Bytes flow while the hops wait, so the two take less than their sum. */
static double overlapped(const double *c, double latency_us, double stream_us) {
  return gir_overlap(latency_us, stream_us, 1 + c[OVERLAP]);
}

/* From 0 to 1, as the bytes come to occupy all of a channel's threads. More bytes then open more
 * channels, and the latency grows no further. */
static double widening(const double *c, double bytes) {
  double load = bytes / c[WIDENING_BYTES];
  return load * load / (1 + load * load);
}

/* The time of the bytes alone. Beside an NVLink, even copying a device's own share counts. */
static double stream_us(const gir_machine *m, const gir_collective_shape *s, double n) {
  const double *c = m->constants;
  double bytes = bytes_sent(s, n) * (1 + c[LINK_LOSS + s->kind]);
  if (gir_links_by_pcie(m->gpu))
    bytes *= (1 + c[PCIE_LOSS]) * pow(fmin(n, GIR_USUAL_GPUS_PER_NODE) / 2, c[PCIE_CROWDING]);
  else if (s->kind != GIR_SEND)
    bytes += s->bytes / n * c[s->kind == GIR_ALL_TO_ALL ? EXCHANGE_COPY : RING_COPY];
  return bytes / gir_link_bytes_per_us(m->gpu, n);
}

static double ring_us(const gir_machine *m, const gir_collective_shape *s, double n) {
  const double *c = m->constants;
  bool is_pcie = gir_links_by_pcie(m->gpu);
  double hops = ring_hops(s->kind, n) * (is_pcie ? c[PCIE_HOP] : 1);
  double bytes_us = stream_us(m, s, n), best = INFINITY;
  double wider = 1 + c[WIDENING] * widening(c, s->bytes) *
                         (s->kind == GIR_ALL_GATHER ? c[GATHER_WIDENING] : 1);
  for (int p = 0; p < PROTOCOL_COUNT; p++) {
    double latency_us = c[START_US] + c[HANDSHAKE_US + p] + hops * c[HOP_US + p];
    double flagged_us = bytes_us * (1 + c[FLAG_LOSS + p]);
    if (p == LL)
      best = overlapped(c, latency_us * wider, flagged_us);
    else if (p != LL128 || !is_pcie) /* It relies on NVLink's 128-byte stores. */
      best = fmin(best, latency_us + flagged_us);
  }
  return best;
}

/* From Hopper on, an NVSwitch can do the sum, so the buffer goes out only once. */
static double in_switch_us(const gir_machine *m, const gir_collective_shape *s, double n) {
  const double *c = m->constants;
  if (s->kind != GIR_ALL_REDUCE || n <= 2 || gir_links_by_pcie(m->gpu) ||
      gir_nvidia_version(m->gpu) < GIR_HOPPER)
    return INFINITY;
  return c[START_US] + c[SWITCH_START_US] +
         s->bytes * (1 + 1 / n) * (1 + c[SWITCH_LOSS]) / (gir_link_gb_per_s(m->gpu) * 1e3);
}

/* A pipeline whose chunks grow with the bytes takes their root to fill. A slow link hides that. */
static double filled_us(const gir_machine *m, const gir_collective_shape *s, double n, int fill) {
  double bytes_us = stream_us(m, s, n);
  return bytes_us + (gir_links_by_pcie(m->gpu) ? 0 : m->constants[fill] * sqrt(bytes_us));
}

/* An all-to-all talks to all its peers at once. */
static double exchange_start_us(const double *c, const gir_collective_shape *s, double n) {
  return c[EXCHANGE_START_US] + c[EXCHANGE_PEERS_US] * log2(n / 2) +
         c[EXCHANGE_WIDENING_US] * widening(c, s->bytes / n);
}

static double over_link_us(const gir_machine *m, const gir_collective_shape *s, double n) {
  const double *c = m->constants;
  if (s->kind == GIR_SEND)
    return overlapped(c, c[START_US] + c[SEND_START_US], filled_us(m, s, n, SEND_FILL));
  if (s->kind == GIR_ALL_TO_ALL)
    return overlapped(c, c[START_US] + exchange_start_us(c, s, n),
                      filled_us(m, s, n, EXCHANGE_FILL));
  return fmin(ring_us(m, s, n), in_switch_us(m, s, n));
}

/* A GPU with a faster link still has PCIe, which a small message may as well take. */
static double in_node_us(const gir_machine *m, const gir_collective_shape *s, double n) {
  double time_us = over_link_us(m, s, n);
  if (gir_links_by_pcie(m->gpu) || bytes_sent(s, n) / (GIR_PCIE_GB_PER_S * 1e3) >= time_us)
    return time_us;
  gir_gpu by_pcie = *m->gpu;
  by_pcie.link_gb_per_s = GIR_PCIE_GB_PER_S;
  gir_machine slower = *m;
  slower.gpu = &by_pcie;
  return fmin(time_us, over_link_us(&slower, s, n));
}

/* Out of one node, whose members each have a network card. */
static double net_bytes_per_us(const gir_machine *m, gir_collective_kind kind, double per_node) {
  const gir_gpu *gpu = m->gpu;
  int loss = kind == GIR_SEND ? NET_SEND_LOSS : NET_LOSS;
  if (gpu->has_measured_network)
    loss = kind == GIR_SEND ? MEASURED_SEND_LOSS
                            : MEASURED_LOSS + (int)fmin(round(log2(per_node)), NODE_SIZES - 1);
  double card_gb_per_s = fmin(gir_net_gb_per_s(gpu), gir_link_gb_per_s(gpu));
  return per_node * card_gb_per_s * 1e3 / (1 + m->constants[loss]);
}

static double across_nodes_us(const gir_machine *m, const gir_collective_shape *s, double n,
                              double per_node) {
  const double *c = m->constants;
  double nodes = ceil(n / per_node), hop_us = c[HOP_US + LL];
  double net_hop_us = c[m->gpu->has_measured_network ? MEASURED_HOP_US : NET_HOP_US];
  double rate = net_bytes_per_us(m, s->kind, per_node);
  bool is_exchange = s->kind == GIR_ALL_TO_ALL;
  /* A ring leaves each node once. In an all-to-all every member sends its own shares out. */
  double leaving = is_exchange ? s->bytes * per_node * (n - per_node) / n : bytes_sent(s, n);
  /* A card starts its messages one after another. */
  double latency_us = is_exchange
                          ? net_hop_us + (n - per_node) * c[NET_MESSAGE_US]
                          : ring_hops(s->kind, n) * hop_us + ring_hops(s->kind, nodes) * net_hop_us;
  double best = latency_us + leaving / rate;
  if (s->kind == GIR_ALL_REDUCE) {
    double depth_us = (per_node - 1) * hop_us + ceil(log2(nodes)) * net_hop_us;
    best = fmin(best, 2 * (depth_us + s->bytes / rate * (1 + c[TREE_LOSS])));
  }
  /* There, more than two members in a node take long to get all their channels going. */
  if (m->gpu->has_measured_network && per_node > 2)
    best += c[MEASURED_FILL] * sqrt(leaving / rate * per_node);
  double local_us = per_node > 1 ? in_node_us(m, s, per_node) : 0;
  return c[NET_START_US] + fmax(c[START_US] + best, local_us);
}

static gir_prediction predict(const gir_kernel *kernel, const gir_machine *machine) {
  const gir_collective_shape *s = &kernel->collective;
  gir_device_group group = gir_collective_group(machine->gpu, s);
  if (group.devices <= 1 || s->bytes <= 0)
    return (gir_prediction){0, GIR_BOUND_LINK};
  double n = (double)group.devices, per_node = (double)group.per_node;
  bool is_local = per_node >= n;
  gir_prediction prediction = {is_local ? in_node_us(machine, s, n)
                                        : across_nodes_us(machine, s, n, per_node),
                               GIR_BOUND_LINK};
  /* Validation tells of one usual node, and of two on the measured network. */
  bool was_validated =
      is_local ? gir_fits_usual_node(s) : n <= 2 * per_node && machine->gpu->has_measured_network;
  if (!was_validated)
    prediction.range = unvalidated_range;
  return prediction;
}

extern const gir_fitted_row gir_collective_fitted[];

const gir_family gir_collective_family = {"collective", predict, specs, CONSTANT_COUNT,
                                          gir_collective_fitted};
