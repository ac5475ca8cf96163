/* Sending tokens to their experts' GPUs and back, as DeepEP and TensorRT-LLM do. The bytes pass at
 * the pace of the link, or of the SMs that copy them if those are few. */
#include "cost/devices/collectives.h"
#include "cost/model/rates.h"

#include <math.h>

/* Each method has a set of these for its dispatch, and one for its combine. */
enum {
  START_US,
  PEERS_US,        /* For each doubling of the group. */
  EXPERT_NS,       /* Each has a count or a flag to send. */
  LINK_LOSS,       /* The link's wasted time for each unit that it works. */
  COPY_NS,         /* One SM's time for a copy of a token, */
  SM_BYTES_PER_NS, /* and its pace. */
  TOKEN_NS,        /* To find where a token goes, or to write its sum. */
  SET_SIZE
};

enum { OVERLAP = 2 * GIR_EXCHANGE_METHOD_COUNT * SET_SIZE, NET_US, NET_LOSS, CONSTANT_COUNT };

#define AT(method, is_combine, constant) ((2 * (method) + (is_combine)) * SET_SIZE + (constant))
/* clang-format off */
#define SET(m, way, name, start_us)                                                                \
  [AT(m, way, START_US)] = {name "_start_us", start_us, 0.5, 0.25, 0.1},                           \
  [AT(m, way, PEERS_US)] = {name "_peers_us", 1, 0.7},                                             \
  [AT(m, way, EXPERT_NS)] = {name "_expert_ns", 5, 1, 0.3},                                        \
  [AT(m, way, LINK_LOSS)] = {name "_link_loss", 0.3, 0.7, 0.3},                                    \
  [AT(m, way, COPY_NS)] = {name "_copy_ns", 100, 1, 0.2},                                          \
  [AT(m, way, SM_BYTES_PER_NS)] = {name "_sm_bytes_per_ns", 25, 0.7, 0.15, 0.05},                  \
  [AT(m, way, TOKEN_NS)] = {name "_token_ns", 5, 1, 0.3}
#define SETS(m, name, start_us)                                                                    \
  SET(m, 0, name "_dispatch", start_us), SET(m, 1, name "_combine", start_us)
/* clang-format on */

/* No measurement crosses a network, so its two are estimates. */
static const gir_constant_spec specs[CONSTANT_COUNT] = {
    SETS(GIR_EXCHANGE_LOW_LATENCY, "low_latency", 12),
    SETS(GIR_EXCHANGE_NORMAL, "normal", 30),
    SETS(GIR_EXCHANGE_TWO_SIDED, "two_sided", 12),
    SETS(GIR_EXCHANGE_ONE_SIDED, "one_sided", 12),
    [OVERLAP] = {"overlap", 3, 0.5},
    [NET_US] = {"net_us", 20},
    [NET_LOSS] = {"net_loss", 0.15},
};

enum { USUAL_SMS = 20 };
/* A judgement, as for NCCL across nodes. */
static const gir_error_range network_range = {0.7, 2};

/* How many copies of a token go out, if the experts lie evenly in so many places. */
static double copies_among(const gir_exchange_shape *s, double places) {
  if (s->method == GIR_EXCHANGE_LOW_LATENCY)
    return s->picks;
  double elsewhere = s->experts * (1 - 1 / places), missed = 1;
  for (int pick = 0; pick < s->picks && missed > 0; pick++)
    missed *= fmax(elsewhere - pick, 0) / (s->experts - pick);
  return s->is_balanced ? fmin(s->picks, places) : places * (1 - missed);
}

static gir_prediction predict(const gir_kernel *kernel, const gir_machine *machine) {
  const gir_exchange_shape *s = &kernel->exchange;
  const gir_gpu *gpu = machine->gpu;
  const double *c = machine->constants, *set = c + AT(s->method, s->is_combine, 0);
  double n = (double)s->group.devices, local = fmin((double)s->group.per_node, n);
  if (n <= 1 || s->tokens <= 0)
    return (gir_prediction){0, GIR_BOUND_LINK};
  double copies = s->tokens * copies_among(s, n), sms = (double)gpu->sms;
  if (s->method == GIR_EXCHANGE_NORMAL)
    sms = s->sms > 0 ? s->sms : USUAL_SMS;
  double wire_us = copies * s->row_bytes * (1 - 1 / local) * (1 + set[LINK_LOSS]) /
                   gir_link_bytes_per_us(gpu, n);
  double copy_us = copies * (set[COPY_NS] + s->row_bytes / set[SM_BYTES_PER_NS]) * 1e-3 / sms;
  gir_prediction p = {set[START_US] + set[PEERS_US] * log2(n) +
                          (s->experts * set[EXPERT_NS] + s->tokens * set[TOKEN_NS]) * 1e-3,
                      GIR_BOUND_LINK};
  if (local < n) { /* The normal method crosses once to each node, and fans out there. */
    double places = s->method == GIR_EXCHANGE_NORMAL ? n / local : n;
    double leaving = s->tokens * copies_among(s, places) * (1 - local / n) * s->row_bytes;
    wire_us = fmax(wire_us, leaving * (1 + c[NET_LOSS]) / (gir_net_gb_per_s(gpu) * 1e3));
    p.time_us += c[NET_US];
    p.range = network_range;
  }
  p.time_us += gir_overlap(wire_us, copy_us, c[OVERLAP]);
  return p;
}

extern const gir_fitted_row gir_exchange_fitted[];
const gir_family gir_exchange_family = {"exchange", predict, specs, CONSTANT_COUNT,
                                        gir_exchange_fitted};
