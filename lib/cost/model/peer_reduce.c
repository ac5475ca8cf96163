/* The servers' own all-reduce, in which the GPUs of a node read and write each other's memory from
 * one kernel. In one shot each fetches every buffer whole. In two, each sums its own share and then
 * fetches the others', which moves far less and waits twice. */
#include "cost/devices/collectives.h"
#include "cost/model/rates.h"

#include <math.h>

/* Each server has a set of these. A loss is a link's wasted time for each unit that it works. */
enum { START_US, PEER_US, ONE_SHOT_LOSS, SECOND_SHOT_US, TWO_SHOT_LOSS, SET_SIZE };
enum { SERVERS = GIR_LIBRARY_TRTLLM - GIR_LIBRARY_VLLM + 1, CONSTANT_COUNT = SERVERS * SET_SIZE };

#define AT(server, constant) (((server)-GIR_LIBRARY_VLLM) * SET_SIZE + (constant))
/* clang-format off */
#define SET(server, name)                                                                          \
  [AT(server, START_US)] = {name "_start_us", 3, 0.5, 0.3, 0.05},                                  \
  [AT(server, PEER_US)] = {name "_peer_us", 0.15, 0.7, 0.2},                                       \
  [AT(server, ONE_SHOT_LOSS)] = {name "_one_shot_loss", 0.4, 0.7, 0.4},                            \
  [AT(server, SECOND_SHOT_US)] = {name "_second_shot_us", 5, 0.7, 0.3},                            \
  [AT(server, TWO_SHOT_LOSS)] = {name "_two_shot_loss", 0.5, 0.7, 0.4}
/* clang-format on */

static const gir_constant_spec specs[CONSTANT_COUNT] = {SET(GIR_LIBRARY_VLLM, "vllm"),
                                                        SET(GIR_LIBRARY_SGLANG, "sglang"),
                                                        SET(GIR_LIBRARY_TRTLLM, "trtllm")};

/* The buffers that the peers share are no larger. */
#define MOST_BYTES 0x1p24

bool gir_reduces_among_peers(const gir_kernel *kernel, const gir_gpu *gpu) {
  const gir_collective_shape *s = &kernel->collective;
  return kernel->library >= GIR_LIBRARY_VLLM && s->kind == GIR_ALL_REDUCE && s->bytes > 0 &&
         s->bytes <= MOST_BYTES && s->group.devices > 1 && !gir_crosses_nodes(gpu, s) &&
         s->group.devices <= (gir_links_by_pcie(gpu) ? 2 : GIR_USUAL_GPUS_PER_NODE);
}

static gir_prediction predict(const gir_kernel *kernel, const gir_machine *machine) {
  const gir_collective_shape *s = &kernel->collective;
  const double *c = machine->constants + AT(kernel->library, 0);
  double n = (double)s->group.devices;
  double fetch_us = (n - 1) * s->bytes / gir_link_bytes_per_us(machine->gpu, n);
  double time_us = fmin(fetch_us * (1 + c[ONE_SHOT_LOSS]),
                        c[SECOND_SHOT_US] + 2 / n * fetch_us * (1 + c[TWO_SHOT_LOSS]));
  return (gir_prediction){c[START_US] + (n - 1) * c[PEER_US] + time_us, GIR_BOUND_LINK};
}

extern const gir_fitted_row gir_peer_reduce_fitted[];
const gir_family gir_peer_reduce_family = {"peer_reduce", predict, specs, CONSTANT_COUNT,
                                           gir_peer_reduce_fitted};
