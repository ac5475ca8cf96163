/* Fused attention, as FlashAttention runs it.
 *
 * A block takes a tile of queries and steps through the keys, stopping at the diagonal if the
 * attention is causal. Query heads that share a key head share tiles. When there are too few tiles
 * for the SMs, as in decoding, the keys are split among blocks and a second kernel combines them.
 */
#include "cost/model/power.h"
#include "cost/model/sm.h"
#include "cost/model/tiling.h"

#include <math.h>

enum {
  START_US,
  START_CYCLES,
  RATE,
  PJ_PER_FLOP, /* On tensor cores, with the softmax's share. */
  ONSET_US,
  SCORE_CYCLES, /* The part of the softmax that the matrix unit does not hide. */
  BLOCK_CYCLES, /* A block's prologue and epilogue. */
  BLOCK_STEPS,  /* What they add for a full tile of queries. */
  NARROW_TILE,  /* The cost of a tile with few queries, against a full one. */
  TAIL,         /* The share of the longest block for which unequal blocks leave SMs idle. */
  EXPOSED, /* The share of loads that is not hidden when they take as long as the arithmetic. */
  COMBINE_STEPS,
  COMBINE_US,
  PARTIAL_PASSES, /* Over the split blocks' results. */
  STORE_PASSES,   /* Over the new keys and values. */
  HBM_SHARE,
  GDDR_SHARE,
  L2_SHARE,
  L2_BYTES_CYCLE,
  NARROW_RATE,     /* With an 8-bit cache, of the 8-bit peak. */
  NARROW_START_US, /* The new keys and values are quantized, and in latent attention the queries. */
  NARROW_STORE_PASSES,
  STORE_ROW_NS, /* One SM's time to find a token's page, for each of its heads. */
  SEQUENCE_NS,  /* To schedule a sequence's blocks. */
  WINDOW_US,
  STEP_CYCLES,    /* The least for a step, which waits for its keys however few its queries are. */
  SM_BYTES_CYCLE, /* The pace at which one block gets them. */
  NARROW_PROMPT_US,
  NARROW_WIDE_COST, /* Hopper must transpose 8-bit values, and the widest heads leave it no room. */
  VLLM_START_US,    /* These two are beyond SGLang's. */
  VLLM_STORE_PASSES,
  CONSTANT_COUNT
};

/* GPUs of one architecture run the same kernels, so they differ mainly in power and memory. */
static const gir_constant_spec specs[CONSTANT_COUNT] = {
    [START_US] = {"start_us", 5, 0.5, 0.1, 0.05},
    [START_CYCLES] = {"start_cycles", 6000, 0.5, 0.1, 0.05},
    [RATE] = {"rate", 0.75, 0.2, 0.05, 0.02},
    [PJ_PER_FLOP] = {"pj_per_flop", 1.5, 0.3, 0.08, 0.12},
    [ONSET_US] = {"onset_us", 1000, 1, 0.3, 0.2},
    [SCORE_CYCLES] = {"score_cycles", 0.035, 0.1, 0.06, 0.02},
    [BLOCK_STEPS] = {"block_steps", 0.7, 0.5, 0.3, 0.05},
    [BLOCK_CYCLES] = {"block_cycles", 2500, 0.5, 0.25, 0.05},
    [NARROW_TILE] = {"narrow_tile", 0.5, 0.3, 0.2, 0.05},
    [TAIL] = {"tail", 0.5, 0.5, 0.25, 0.05},
    [EXPOSED] = {"exposed", 0.2, 0.5, 0.35, 0.05},
    [COMBINE_STEPS] = {"combine_steps", 1, 0.7, 0.25, 0.05},
    [COMBINE_US] = {"combine_us", 1.5, 0.5, 0.25, 0.05},
    [PARTIAL_PASSES] = {"partial_passes", 2, 0.5, 0.25, 0.05},
    [STORE_PASSES] = {"store_passes", 2, 0.3, 0.1, 0.05},
    [HBM_SHARE] = {"hbm_share", 0.88, 0.05, 0.03, 0.04},
    [GDDR_SHARE] = {"gddr_share", 0.82, 0.05, 0.03, 0.04},
    [L2_SHARE] = {"l2_share", 0.8, 0.3, 0.1, 0.05},
    [L2_BYTES_CYCLE] = {"l2_bytes_cycle", 32, 0.3, 0.15, 0.05},
    [NARROW_RATE] = {"narrow_rate", 0.65, 0.3, 0.2, 0.02},
    [NARROW_START_US] = {"narrow_start_us", 0.5, 1.5, 0.7, 0.05},
    [NARROW_STORE_PASSES] = {"narrow_store_passes", 2, 0.7, 0.3, 0.05},
    [STORE_ROW_NS] = {"store_row_ns", 20, 1.5, 0.5, 0.05},
    [SEQUENCE_NS] = {"sequence_ns", 5, 1.5, 1, 0.05},
    [WINDOW_US] = {"window_us", 0.3, 1, 1, 0.05},
    [STEP_CYCLES] = {"step_cycles", 200, 1, 0.5, 0.05},
    [SM_BYTES_CYCLE] = {"sm_bytes_cycle", 64, 0.5, 0.3, 0.05},
    [NARROW_PROMPT_US] = {"narrow_prompt_us", 0.5, 1.5, 0.7, 0.05},
    [NARROW_WIDE_COST] = {"narrow_wide_cost", 0.3, 1.5, 1.5},
    [VLLM_STORE_PASSES] = {"vllm_store_passes", 1, 1, 0.5, 0.05},
    [VLLM_START_US] = {"vllm_start_us", 0.5, 1, 1, 0.05},
};

enum { TILE = 128, HALF_TILE = TILE / 2, MOST_SPLITS = 32, WIDTH_STEP = 32, LEAST_TILE = 16 };

static const gir_error_range unmeasured_range = {0.7, 1.45};

/* No measurement covers these. The host's times are those of PyTorch's other composite calls. The
 * gradient has five matmuls for the forward pass's two, and adds up dq in f32 in memory. */
#define LEAD_US 30.0
#define TRAIL_US 10.0
#define GRADIENT_WORK 2.8
#define DQ_PASSES 3
#define MASKED_SOFTMAX_WORK 2.0
/* FlashAttention needs Ampere's tensor cores. Other kernels reach these shares of the peak. */
#define OLDER_TENSOR_RATE 0.42
#define WIDE_RATE 0.7
/* As in FlashAttention, keys are split unless they are few, into about one wave of blocks at most.
 */
#define MOST_UNSPLIT_STEPS 2
#define MOST_SPLIT_WAVES 1.25
/* As fitted for matmuls. */
#define LANE_PJ_PER_FLOP 7.0
#define POWER_EXPONENT 0.6

typedef struct schedule {
  double blocks, splits;
  double tile_share;                /* Of a full tile's work. */
  double tile_fill;                 /* The share of its rows that hold a query. */
  double mean_steps, longest_steps; /* A step is TILE keys. */
} schedule;

static double tile_share(double rows, gir_unit unit, const gir_sm *sm, const double *c) {
  if (!unit.is_matrix_unit)
    return fmin(ceil(rows / LEAST_TILE) * LEAST_TILE / TILE, 1);
  bool has_one_tile_size = sm->nvidia_version >= GIR_AMPERE && sm->nvidia_version < GIR_HOPPER;
  return rows > HALF_TILE || has_one_tile_size ? 1 : c[NARROW_TILE];
}

static schedule schedule_of(const gir_attention_shape *s, gir_unit unit, const gir_sm *sm,
                            const double *c) {
  /* TensorRT-LLM, which serves Blackwell's data-centre GPUs, shares tiles only in decoding. */
  bool shares_tiles = !s->is_causal || sm->nvidia_version / 10 != GIR_BLACKWELL / 10;
  double group = shares_tiles ? s->heads / s->kv_heads : 1, rows = s->queries * group;
  double keys = s->window > 0 ? fmin(s->keys, s->window + TILE) : s->keys;
  schedule p = {.blocks = s->batch * s->heads / group * ceil(rows / TILE),
                .splits = 1,
                .tile_fill = shares_tiles ? fmin(rows / TILE, 1) : 1,
                .tile_share = shares_tiles ? tile_share(rows, unit, sm, c) : 1,
                .longest_steps = fmax(ceil(keys / HALF_TILE), 1) / 2};
  p.mean_steps = p.longest_steps;
  if (s->is_causal) {
    /* Keys beyond the number of queries are taken for a cache, which the first query sees too. */
    double slope = keys - fmin(fmax(s->keys - s->queries, 0), keys);
    double diagonal = fmax(fmin(TILE / group, slope), HALF_TILE);
    double mean_keys = keys - slope * (slope - diagonal) / (2 * s->queries);
    p.mean_steps = fmin(mean_keys / TILE, p.longest_steps);
  }
  return p;
}

static schedule split(schedule p, double splits) {
  p.splits = splits;
  p.longest_steps = ceil(ceil(p.longest_steps) / splits);
  p.mean_steps /= splits;
  p.blocks *= splits;
  return p;
}

static double scores_per_step(const gir_attention_shape *s) {
  return TILE * TILE * (s->is_gradient ? GRADIENT_WORK : 1);
}

static double flops_per_score(const gir_attention_shape *s) {
  return 2 * (ceil(s->key_width / WIDTH_STEP) + ceil(s->value_width / WIDTH_STEP)) * WIDTH_STEP;
}

static double step_us(const gir_attention_shape *s, gir_unit unit, const gir_sm *sm,
                      const double *c) {
  double rate = WIDE_RATE;
  if (unit.is_tensor_core)
    rate = sm->nvidia_version < GIR_AMPERE ? OLDER_TENSOR_RATE
                                           : fmin(c[unit.bits == 8 ? NARROW_RATE : RATE], 1);
  double matmuls_us = flops_per_score(s) / (unit.flops_per_us / sm->count * rate);
  if (unit.bits == 8 && s->value_width > TILE)
    matmuls_us *= 1 + c[NARROW_WIDE_COST];
  double softmax_us = c[SCORE_CYCLES] * (s->has_mask ? MASKED_SOFTMAX_WORK : 1) / sm->cycles_per_us;
  return scores_per_step(s) * (matmuls_us + softmax_us);
}

static double compute_us(const schedule *p, double step, double block_us, const gir_sm *sm,
                         const double *c) {
  double longest_us = p->longest_steps * step + block_us, waves = p->blocks / sm->count;
  double busy_us = waves * (p->mean_steps * step + block_us);
  return fmin(ceil(waves) * longest_us, fmax(longest_us, busy_us + c[TAIL] * longest_us));
}

/* One kernel on one GPU, however its keys are split. */
typedef struct attention {
  const double *c;
  gir_sm sm;
  gir_throttle throttle;
  double flops, step_us, block_us;
  double start_us, memory_us, moves_us;
  double combine_us, partial_us; /* Once if the keys are split, and for each part. */
} attention;

static gir_prediction predict_schedule(const attention *a, schedule p) {
  const double *c = a->c;
  double compute =
      gir_throttled_us(&a->throttle, a->flops, compute_us(&p, a->step_us, a->block_us, &a->sm, c));
  double latency = a->start_us, moves_us = a->moves_us;
  if (p.splits > 1) {
    latency += a->combine_us;
    moves_us += p.splits * a->partial_us;
  }
  double longer = fmax(compute, a->memory_us), shorter = fmin(compute, a->memory_us);
  return (gir_prediction){.time_us =
                              latency + moves_us + longer + c[EXPOSED] * shorter * shorter / longer,
                          .bound = gir_longest_bound(compute, a->memory_us + moves_us, latency),
                          .lead_us = LEAD_US,
                          .trail_us = TRAIL_US};
}

/* Of one step's keys and values, into one SM. */
static double load_us(const gir_kernel *kernel, const gir_sm *sm, const double *c) {
  const gir_attention_shape *s = &kernel->attention;
  double size = s->has_narrow_cache ? 1 : (double)gir_dtype_size(kernel->dtype);
  double bytes = TILE * (s->key_width + (s->is_absorbed ? 0 : s->value_width)) * size;
  return (c[STEP_CYCLES] + bytes / c[SM_BYTES_CYCLE]) / sm->cycles_per_us;
}

static double start_us(const gir_kernel *kernel, const gir_sm *sm, const double *c) {
  const gir_attention_shape *s = &kernel->attention;
  return c[START_US] + c[START_CYCLES] / sm->cycles_per_us + s->batch * c[SEQUENCE_NS] * 1e-3 +
         s->has_narrow_cache * c[s->is_causal ? NARROW_PROMPT_US : NARROW_START_US] +
         (s->window > 0) * c[WINDOW_US] + (kernel->library == GIR_LIBRARY_VLLM) * c[VLLM_START_US];
}

static double store_us(const gir_kernel *kernel, double byte_us, const gir_sm *sm,
                       const double *c) {
  const gir_attention_shape *s = &kernel->attention;
  double rows = s->batch * s->kv_heads * fmin(s->queries, s->keys);
  double bytes = rows * (s->key_width + s->value_width) * (double)gir_dtype_size(kernel->dtype);
  double passes = c[STORE_PASSES] + s->has_narrow_cache * c[NARROW_STORE_PASSES] +
                  (kernel->library == GIR_LIBRARY_VLLM) * c[VLLM_STORE_PASSES];
  return passes * bytes * byte_us + rows * c[STORE_ROW_NS] * 1e-3 / sm->count;
}

static gir_prediction predict(const gir_kernel *kernel, const gir_machine *machine) {
  const double *c = machine->constants;
  const gir_gpu *gpu = machine->gpu;
  const gir_attention_shape *s = &kernel->attention;
  gir_sm sm = gir_sm_of(gpu);
  /* Before Hopper an 8-bit cache is widened as it is read. */
  bool is_narrow = s->has_narrow_cache && sm.nvidia_version >= GIR_HOPPER;
  gir_unit unit = gir_product_unit(gpu, is_narrow ? GIR_F8E4M3 : kernel->dtype, machine->tf32);
  schedule p = schedule_of(s, unit, &sm, c);
  gir_power power = {unit.is_tensor_core ? c[PJ_PER_FLOP] : LANE_PJ_PER_FLOP, POWER_EXPONENT,
                     c[ONSET_US]};
  attention a = {c, sm, gir_throttle_of(gpu, &unit, power)};
  a.flops = p.blocks * p.mean_steps * p.tile_fill * scores_per_step(s) * flops_per_score(s);
  a.step_us = gir_overlap(p.tile_share * step_us(s, unit, &sm, c), load_us(kernel, &sm, c), 4);
  /* A block's overheads do not grow when its products are slow. */
  double fast_step =
      fmin(a.step_us, p.tile_share * step_us(s, gir_product_unit(gpu, GIR_F16, false), &sm, c));
  a.block_us = c[BLOCK_STEPS] * fast_step * p.tile_fill + c[BLOCK_CYCLES] / sm.cycles_per_us;
  a.combine_us = c[COMBINE_US] + c[COMBINE_STEPS] * fast_step;

  gir_memory_rates rates = {c[sm.has_hbm ? HBM_SHARE : GDDR_SHARE], c[L2_SHARE], c[L2_BYTES_CYCLE]};
  double byte_us = gir_us_per_byte(gpu, &sm, rates, gir_dram_share(kernel, gpu, rates));
  double f32_result_bytes = s->batch * s->heads * s->queries * s->value_width * sizeof(float);
  a.start_us = start_us(kernel, &sm, c);
  a.memory_us = kernel->bytes * byte_us;
  a.moves_us = s->is_gradient ? byte_us * DQ_PASSES * f32_result_bytes
                              : s->stores_keys * store_us(kernel, byte_us, &sm, c);
  a.partial_us = c[PARTIAL_PASSES] * f32_result_bytes * gir_us_per_byte(gpu, &sm, rates, 0);

  gir_prediction best = predict_schedule(&a, p);
  double steps = ceil(p.longest_steps);
  double most_splits = fmin(fmin(steps, MOST_SPLITS), MOST_SPLIT_WAVES * sm.count / p.blocks);
  for (int splits = 2; splits <= most_splits && steps > MOST_UNSPLIT_STEPS;
       splits = gir_next_split(splits)) {
    gir_prediction other = predict_schedule(&a, split(p, splits));
    best = other.time_us < best.time_us ? other : best;
  }
  if (s->is_gradient || s->has_mask || gir_width_of(kernel->dtype) != GIR_HALF)
    best.range = unmeasured_range;
  best.skipped_share = fmax(1 - a.flops / kernel->flops, 0);
  return best;
}

extern const gir_fitted_row gir_attention_fitted[];
const gir_family gir_attention_family = {
    "attention", predict, specs, CONSTANT_COUNT, gir_attention_fitted, .multiplies = true};
/* Its heads are far wider, so other kernels run it. They are built alike. */
extern const gir_fitted_row gir_latent_fitted[];
const gir_family gir_latent_family = {"latent",       predict,           specs,
                                      CONSTANT_COUNT, gir_latent_fitted, .multiplies = true};
