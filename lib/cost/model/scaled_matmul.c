/* Products with a scale for each block of their operands: DeepGEMM's fp8, mxfp8 and nvfp4. A kernel
 * quantizes the input, and then persistent blocks work through the tiles. */
#include "cost/model/power.h"
#include "cost/model/precision.h"
#include "cost/model/sm.h"

#include <math.h>

/* 8-bit kernels have one set of these, and 4-bit ones another. gir_tiler explains its own. */
enum {
  START_US,
  LOOP_COST,
  SHORT_COST,
  NARROW_COST,
  SM_BYTES_PER_NS,
  TRIM,
  FILL_DEPTH,
  DEPTH_NS,
  TAIL,
  PJ_PER_FLOP,
  DRAM_COST,
  REREAD,
  LEAK,        /* The share of what tiles reload that comes from DRAM, once operands dwarf L2. */
  STORE_SHARE, /* Of the time to store the result, during which nothing is multiplied. */
  OVERLAP,
  QUANTIZE_US,
  QUANTIZE_PASSES,
  QUANTIZE_COLUMN_NS,
  SET_SIZE
};

enum {
  BYTE = 0,
  NIBBLE = SET_SIZE,
  L2_SHARE = 2 * SET_SIZE,
  ONSET_US,
  REPACK_US,
  REPACK_PASSES,
  CONSTANT_COUNT
};

/* clang-format off */
#define SET(at, name)                                                                              \
  [(at) + START_US] = {name "_start_us", 2.5, 0.4, 0.05, 0.05},                                    \
  [(at) + LOOP_COST] = {name "_loop_cost", 0.25, 0.7, 0.4, 0.2},                                   \
  [(at) + SHORT_COST] = {name "_short_cost", 0.15, 0.7, 0.3},                                      \
  [(at) + NARROW_COST] = {name "_narrow_cost", 0.05, 0.7, 0.3},                                    \
  [(at) + SM_BYTES_PER_NS] = {name "_sm_bytes_per_ns", 90, 0.5, 0.2, 0.05},                        \
  [(at) + TRIM] = {name "_trim", 0.3, 0.7, 0.3},                                                   \
  [(at) + FILL_DEPTH] = {name "_fill_depth", 300, 0.7, 0.4, 0.1},                                  \
  [(at) + DEPTH_NS] = {name "_depth_ns", 1.2, 0.7, 0.3, 0.05},                                     \
  [(at) + TAIL] = {name "_tail", 0.7, 0.3, 0.1},                                                   \
  [(at) + PJ_PER_FLOP] = {name "_pj_per_flop", 1.3, 0.3, 0.08, 0.12},                              \
  [(at) + DRAM_COST] = {name "_dram_cost", 0.1, 0.5, 0.2, 0.2},                                    \
  [(at) + REREAD] = {name "_reread", 0.7, 0.7, 0.3, 0.1},                                          \
  [(at) + LEAK] = {name "_leak", 0.1, 1, 0.5, 0.1},                                                \
  [(at) + STORE_SHARE] = {name "_store_share", 0.2, 1, 0.4, 0.1},                                  \
  [(at) + OVERLAP] = {name "_overlap", 3, 0.5, 0.15},                                              \
  [(at) + QUANTIZE_US] = {name "_quantize_us", 1.8, 0.15, 0.1},                                    \
  [(at) + QUANTIZE_PASSES] = {name "_quantize_passes", 1.3, 0.5, 0.3, 0.1},                        \
  [(at) + QUANTIZE_COLUMN_NS] = {name "_quantize_column_ns", 0.05, 1, 0.3}
/* clang-format on */

static const gir_constant_spec specs[CONSTANT_COUNT] = {
    SET(BYTE, "fp8"),
    SET(NIBBLE, "fp4"),
    [L2_SHARE] = {"l2_share", 0.3, 0.5, 0.3},
    [ONSET_US] = {"onset_us", 300, 1, 0.3, 0.2},
    [REPACK_US] = {"repack_us", 8, 1},
    [REPACK_PASSES] = {"repack_passes", 4, 1},
};

/* As fitted for matmuls. */
#define POWER_EXPONENT 0.55
enum { TILE_SIDE = 128, SCALE_BLOCK = 128, LEAKING_L2S = 4 };

typedef struct matmul {
  gir_product product;
  const gir_gpu *gpu;
  const double *set;
  gir_throttle throttle;
  double stream_us, store_us, leak;
} matmul;

static double tiled_us(const void *kernel, const gir_tiling *tiling, double best_us) {
  const matmul *mm = kernel;
  if (fmax(tiling->time_us + mm->store_us, mm->stream_us) >= best_us)
    return INFINITY;
  double again = mm->leak * gir_reloaded_bytes(&mm->product, tiling) +
                 mm->set[REREAD] * gir_reread_bytes(&mm->product, tiling, (double)mm->gpu->sms,
                                                    gir_l2_bytes(mm->gpu) / 2);
  double memory_us = mm->stream_us + again / gir_memory_bytes_per_us(mm->gpu);
  double compute_us = gir_throttled_us(&mm->throttle, tiling->flops, tiling->time_us);
  return gir_overlap(compute_us + mm->store_us, memory_us, mm->set[OVERLAP]);
}

static gir_tiler tiler_of(const gir_unit *unit, const gir_sm *sm, const double *set) {
  return (gir_tiler){.sms = sm->count,
                     .flops_per_us = unit->flops_per_us / sm->count / (1 + set[LOOP_COST]),
                     .bytes_per_us = set[SM_BYTES_PER_NS] * 1e3,
                     .largest_m = TILE_SIDE,
                     .largest_n = 2 * TILE_SIDE,
                     .short_cost = set[SHORT_COST],
                     .narrow_cost = set[NARROW_COST],
                     .trim = fmin(set[TRIM], 1),
                     .fill_depth = set[FILL_DEPTH],
                     .depth_us = set[DEPTH_NS] * 1e-3,
                     .split_us = INFINITY,
                     .tail = set[TAIL]};
}

static double traffic_us(const gir_machine *machine, const gir_sm *sm, double bytes,
                         double cold_bytes) {
  return gir_pass_us(machine->gpu, sm, machine->constants[L2_SHARE], bytes, cold_bytes);
}

static gir_prediction predict(const gir_kernel *kernel, const gir_machine *machine) {
  const gir_linear_shape *s = &kernel->linear;
  const gir_gpu *gpu = machine->gpu;
  gir_product_precision precision = gir_precision_on(gpu, s->precision);
  gir_unit unit = gir_precision_unit(gpu, precision);
  gir_sm sm = gir_sm_of(gpu);
  const double *c = machine->constants, *set = c + (unit.bits < 8 ? NIBBLE : BYTE);
  gir_product p = {1, s->m, s->n, s->k, gir_input_bytes(precision), gir_weight_bytes(s->precision)};
  gir_power power = {set[PJ_PER_FLOP], POWER_EXPONENT, c[ONSET_US]};
  matmul mm = {p, gpu, set, gir_throttle_of(gpu, &unit, power)};
  double result_bytes = p.m * p.n * GIR_ACTIVATION_BYTES + s->more_result_bytes;
  double bytes = p.k * (p.m * p.a_bytes + p.n * p.b_bytes) + result_bytes;
  mm.stream_us = traffic_us(machine, &sm, bytes, kernel->cold_bytes) * (1 + set[DRAM_COST]);
  mm.store_us = set[STORE_SHARE] * traffic_us(machine, &sm, result_bytes, 0);
  mm.leak = set[LEAK] * gir_miss_share(bytes - result_bytes, LEAKING_L2S * gir_l2_bytes(gpu));

  gir_tiler tiler = tiler_of(&unit, &sm, set);
  gir_tiling tiling;
  double time_us = set[START_US] + gir_tile_product(&tiling, &p, &tiler, tiled_us, &mm);
  bool quantizes = gir_narrows_input(precision) && !s->is_input_narrow;
  if (quantizes)
    time_us += set[QUANTIZE_US] + set[QUANTIZE_COLUMN_NS] * 1e-3 * p.k +
               set[QUANTIZE_PASSES] *
                   traffic_us(machine, &sm, p.m * p.k * (GIR_ACTIVATION_BYTES + p.a_bytes), 0);
  if (s->repacks_scales)
    time_us +=
        c[REPACK_US] +
        c[REPACK_PASSES] * traffic_us(machine, &sm, p.n * p.k / SCALE_BLOCK * sizeof(float), 0);
  double math_us = kernel->flops / (tiler.flops_per_us * sm.count);
  return (gir_prediction){time_us, gir_longest_bound(math_us, mm.stream_us, set[START_US]),
                          .launches = 1 + quantizes, .skipped_share = gir_spared_share(precision)};
}

extern const gir_fitted_row gir_scaled_matmul_fitted[];
const gir_family gir_scaled_matmul_family = {
    "scaled_matmul", predict, specs, CONSTANT_COUNT, gir_scaled_matmul_fitted, .multiplies = true};
