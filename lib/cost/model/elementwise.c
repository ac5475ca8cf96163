/* A pass over memory, with arithmetic on the way.
 *
 * A kernel that loads vectors keeps DRAM busy. Any other has too few bytes in flight, so it also
 * takes cycles for each element, which overlap with its traffic only in part. */
#include "cost/model/rates.h"
#include "cost/model/reduction.h"

#include <math.h>

enum {
  START_US,
  STAGE_US,   /* A load that a thread must wait for. */
  COLD_STAGE, /* The share by which that is longer from DRAM. */
  HBM_SHARE,
  GDDR_SHARE,
  L2_SHARE,
  L2_BYTES_CYCLE,
  KEPT_SHARE,
  FUNCTION_INSTRUCTIONS,
  POWER_INSTRUCTIONS,
  THREAD_CYCLES, /* For each instruction on a byte, before a thread has finished its first vectors.
                  */
  INDEXING_CYCLES, /* These are an SM's, for each element. */
  SCATTERED_CYCLES,
  CHORE_CYCLES,
  REDUCTION_STAGES = CHORE_CYCLES + GIR_CHORE_COUNT, /* Of a block, beside its loads. */
  COLUMN_STAGES,                                     /* For a round of loads down columns. */
  FINAL_STAGES,
  FINAL_ROUND_STAGES,
  CHUNK_CYCLES, /* For each element that a multi-tensor kernel takes, and each FLOP on it. */
  CHUNK_FLOP_CYCLES,
  HOST_US,
  WRAPPING,
  TRAIL, /* ROCm's calls return at once, and so have none. */
  CONSTANT_COUNT
};

static const gir_constant_spec specs[CONSTANT_COUNT] = {
    [START_US] = {"start_us", 1, 0.3, 0.1, 0.15},
    [STAGE_US] = {"stage_us", 0.45, 0.3},
    [COLD_STAGE] = {"cold_stage", 0.4, 0.5},
    [HBM_SHARE] = {"hbm_share", 0.87, 0.1, 0.03, 0.04},
    [GDDR_SHARE] = {"gddr_share", 0.8, 0.1, 0.03, 0.04},
    [L2_SHARE] = {"l2_share", 0.8, 0.4, 0.1, 0.1},
    [L2_BYTES_CYCLE] = {"l2_bytes_cycle", 28, 0.3, 0.1, 0.1},
    [KEPT_SHARE] = {"kept_share", 0.25, 0.7, 0.3, 0.4},
    [FUNCTION_INSTRUCTIONS] = {"function_instructions", 20, 0.3, 0.1, 0.05},
    [POWER_INSTRUCTIONS] = {"power_instructions", 80, 0.5, 0.3, 0.05},
    [THREAD_CYCLES] = {"thread_cycles", 100, 0.7},
    [INDEXING_CYCLES] = {"indexing_cycles", 0.6, 0.5, 0.05, 0.05},
    [SCATTERED_CYCLES] = {"scattered_cycles", 1.5, 0.5},
    [CHORE_CYCLES + GIR_CHORE_DIVISION] = {"division_cycles", 0.04, 1},
    [CHORE_CYCLES + GIR_CHORE_REREAD] = {"reread_cycles", 0.45, 0.5},
    [CHORE_CYCLES + GIR_CHORE_CAST] = {"cast_cycles", 0.6, 0.5},
    [CHORE_CYCLES + GIR_CHORE_FUSED] = {"fused_cycles", 0.15, 1, 0.3, 0.3},
    [CHORE_CYCLES + GIR_CHORE_JOIN] = {"join_cycles", 0.25, 0.7},
    [CHORE_CYCLES + GIR_CHORE_LONE_JOIN] = {"lone_join_cycles", 0.1, 0.7},
    [CHORE_CYCLES + GIR_CHORE_ATOMIC] = {"atomic_cycles", 1.5, 0.5},
    [CHORE_CYCLES + GIR_CHORE_RANDOM] = {"random_cycles", 0.3, 0.5},
    [CHORE_CYCLES + GIR_CHORE_BLOCK] = {"block_cycles", 150, 0.5},
    [REDUCTION_STAGES] = {"reduction_stages", 3, 0.7},
    [COLUMN_STAGES] = {"column_stages", 1, 0.5},
    [FINAL_STAGES] = {"final_stages", 5, 0.7},
    [FINAL_ROUND_STAGES] = {"final_round_stages", 0.5, 0.7},
    [CHUNK_CYCLES] = {"chunk_cycles", 0.17},
    [CHUNK_FLOP_CYCLES] = {"chunk_flop_cycles", 0.055},
    [HOST_US] = {"host_us", 14, 0.3, 0.02, 0.2},
    [WRAPPING] = {"wrapping", 1.2, 0.2, 0.02, 0.02},
    [TRAIL] = {"trail", 0.8, 0.5, 0.05, 0.15},
};

/* A launch of multi_tensor_apply takes dozens of tensors, but the host still checks each. */
#define BATCHED_SHARE 0.1
/* It gives a block a chunk of one tensor, and takes so many chunks at most. */
enum { CHUNK = 65536, MOST_CHUNKS = 320, MOST_TENSORS = 48, CHUNK_ROUND = 2048 };
enum { USUAL_THREADS = 2048, MOST_PER_BYTE = 32 };

typedef struct stream {
  const gir_kernel *kernel;
  const gir_gpu *gpu;
  const double *c;
  gir_sm sm;
  double dram_share, stage_us;
} stream;

static gir_memory_rates rates_of(const stream *k) {
  const double *c = k->c;
  return (gir_memory_rates){c[k->sm.has_hbm ? HBM_SHARE : GDDR_SHARE], c[L2_SHARE],
                            c[L2_BYTES_CYCLE], c[KEPT_SHARE]};
}

static double memory_us(const stream *k) {
  const gir_stream_shape *s = &k->kernel->stream;
  double repeats =
      s->repeated_bytes * gir_miss_share(s->repeat_span, k->c[L2_SHARE] * gir_l2_bytes(k->gpu));
  return (k->kernel->bytes + s->extra_bytes + repeats) *
         gir_us_per_byte(k->gpu, &k->sm, rates_of(k), k->dram_share);
}

static double instructions_of(const stream *k) {
  const gir_arithmetic *a = &k->kernel->stream.arithmetic;
  return a->instructions + a->functions * k->c[FUNCTION_INSTRUCTIONS] +
         a->powers * k->c[POWER_INSTRUCTIONS];
}

/* Until the first threads have their results. */
static double first_result_us(const stream *k) {
  double per_byte = fmin(instructions_of(k) / fmax(k->kernel->bytes, 1), MOST_PER_BYTE);
  return (k->kernel->stream.only_writes ? 0 : k->stage_us) +
         per_byte * k->c[THREAD_CYCLES] / k->sm.cycles_per_us;
}

/* An SM that holds fewer threads hides less of each wait. */
static double chores_us(const stream *k) {
  const gir_stream_shape *s = &k->kernel->stream;
  double cycles = s->scattered_elements * k->c[SCATTERED_CYCLES];
  if (k->kernel->library != GIR_LIBRARY_TRITON) {
    cycles += s->indexed_elements * k->c[INDEXING_CYCLES];
    for (int chore = 0; chore < GIR_CHORE_COUNT; chore++)
      cycles += s->chores[chore] * k->c[CHORE_CYCLES + chore];
  }
  return cycles * USUAL_THREADS / k->sm.threads / (k->sm.count * k->sm.cycles_per_us);
}

/* A kernel's launches, and what its threads wait for beside its traffic and after it. */
typedef struct waits {
  double launches, beside_us, after_us;
} waits;

static waits reduction_waits(const stream *k) {
  const gir_reduction_shape *shape = &k->kernel->stream.reduction;
  const double *c = k->c;
  gir_reduction_plan plan = gir_plan_reduction(shape, &k->sm);
  double stages = plan.rounds * (shape->is_along_rows ? 1 : c[COLUMN_STAGES]) + c[REDUCTION_STAGES];
  double final_stages = c[FINAL_STAGES] + plan.final_rounds * c[FINAL_ROUND_STAGES];
  return (waits){1, plan.waves * stages * k->stage_us,
                 plan.final_rounds > 0 ? final_stages * c[STAGE_US] : 0};
}

static waits multi_tensor_waits(const stream *k) {
  const gir_tensor_list *list = &k->kernel->stream.list;
  double each = list->elements / list->tensors, chunk = fmin(each, CHUNK);
  double chunks = list->tensors * ceil(each / CHUNK);
  double launches = ceil(fmax(chunks / MOST_CHUNKS, list->tensors / MOST_TENSORS));
  double cycles = k->c[CHUNK_CYCLES] + k->c[CHUNK_FLOP_CYCLES] * k->kernel->flops / list->elements;
  double busy_us = ceil(chunks / launches / k->sm.count) * chunk * cycles / k->sm.cycles_per_us;
  return (waits){launches, launches * fmax(busy_us, chunk / CHUNK_ROUND * k->c[STAGE_US])};
}

static waits waits_of(const stream *k) {
  const gir_stream_shape *s = &k->kernel->stream;
  bool is_generated = k->kernel->library == GIR_LIBRARY_TRITON;
  if (s->list.elements > 0)
    return multi_tensor_waits(k);
  if (s->reduction.length > 1 && !is_generated)
    return reduction_waits(k);
  return (waits){s->is_batched ? BATCHED_SHARE : 1 + s->extra_launches,
                 (s->extra_stages + (is_generated ? 0 : s->serial_loads)) * k->stage_us};
}

static gir_prediction predict(const gir_kernel *kernel, const gir_machine *machine) {
  const double *c = machine->constants;
  stream k = {kernel, machine->gpu, c, gir_sm_of(machine->gpu)};
  k.dram_share = gir_dram_share(kernel, k.gpu, rates_of(&k));
  k.stage_us = c[STAGE_US] * (1 + c[COLD_STAGE] * k.dram_share);
  double memory = memory_us(&k), chores = chores_us(&k);
  double arithmetic = instructions_of(&k) / (gir_vector_flops_per_us(k.gpu, kernel->dtype) / 2);
  waits w = waits_of(&k);
  double start_us = (c[START_US] + first_result_us(&k)) * w.launches + w.after_us;
  double busy_us = gir_overlap_us(memory, arithmetic), waiting_us = fmax(chores, w.beside_us);
  /* Launches after the first are spared Python and the dispatcher. */
  double calls = fmin(w.launches, (1 + w.launches) / 2);
  return (gir_prediction){
      .time_us = start_us + sqrt(busy_us * busy_us + waiting_us * waiting_us),
      /* Chores take the lanes' time, but the remedies are those for traffic. */
      .bound =
          gir_longest_bound(arithmetic, fmax(memory, chores),
                            fmax(start_us, kernel->stream.list.elements > 0 ? 0 : w.beside_us)),
      .lead_us = c[HOST_US] * (kernel->stream.is_wrapped ? c[WRAPPING] : 1) * calls,
      .trail_us = k.sm.is_amd ? 0 : c[HOST_US] * c[TRAIL],
      .launches = w.launches};
}

extern const gir_fitted_row gir_elementwise_fitted[];
const gir_family gir_elementwise_family = {"elementwise", predict, specs, CONSTANT_COUNT,
                                           gir_elementwise_fitted};
