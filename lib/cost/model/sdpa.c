/* The fused backends of PyTorch's scaled_dot_product_attention, and their gradients.
 *
 * A block takes a tile of one head's queries, or of its keys in the gradient, and steps through the
 * other side up to the diagonal. A score costs its share of the matmuls, and cycles of the SM for
 * what they do not hide: the softmax, a mask and dropout. Each backend has its own constants. */
#include "cost/model/power.h"
#include "cost/model/sm.h"
#include "cost/model/tiling.h"

#include <math.h>

/* The forward pass has one set of these, and the gradient another. */
enum {
  START_US,
  SCORE_CYCLES,
  WIDTH_CYCLES, /* For each score, with heads of 128, to feed the matmuls. */
  MASK_CYCLES,
  MASK_WIDTH_CYCLES,
  RAGGED_MASK_CYCLES, /* More, if its rows are not aligned. */
  DROPOUT_CYCLES,
  WIDE_COST,       /* Heads over 128 leave too few registers, */
  WIDE_EXTRA_COST, /* and fewer yet for a mask or dropout. */
  WIDTH_PADDING,   /* The share of the way to a power of two that a head is padded. */
  TILE_PADDING,    /* Likewise for a sequence, from half tiles to whole ones. */
  DIAGONAL_STEPS,
  BLOCK_CYCLES,
  BLOCK_WIDTH_CYCLES,
  CAUSAL_CYCLES, /* More for a block, in the steps that must mask scores. */
  RAGGED_CYCLES,
  LONE_BLOCK, /* The time of a block that has an SM to itself, against its share of a full one. */
  TAIL,       /* The share of the longest block for which SMs idle at the end. */
  PASSES,     /* Of helper kernels, over tensors as large as the result. */
  GROUP_US,   /* A kernel sums the gradients of heads that share keys, */
  GROUP_PASSES,
  F32_COST,       /* Factors on the cycles of a score, */
  F32_BLOCK_COST, /* and of a block. */
  SET_SIZE
};

enum {
  FORWARD = 0,
  GRADIENT = SET_SIZE,
  OVERLAP = 2 * SET_SIZE,
  DRAM_COST,
  DECODE_START_US,
  DECODE_BLOCK_CYCLES,
  DECODE_KEY_CYCLES,
  DECODE_WIDTH_CYCLES,
  DECODE_LONE_BLOCK,
  DECODE_DRAM_COST,
  COMBINE_US,
  CONSTANT_COUNT
};

/* clang-format off */
#define PASS(set, name, start_us, cycles, passes, group_us) \
  [(set) + START_US] = {name "start_us", start_us, 0.7}, \
  [(set) + SCORE_CYCLES] = {name "score_cycles", 0.06 * (cycles), 1}, \
  [(set) + WIDTH_CYCLES] = {name "width_cycles", 0.06 * (cycles), 1}, \
  [(set) + MASK_CYCLES] = {name "mask_cycles", 0.1, 1}, \
  [(set) + MASK_WIDTH_CYCLES] = {name "mask_width_cycles", 0.05, 1}, \
  [(set) + RAGGED_MASK_CYCLES] = {name "ragged_mask_cycles", 0.1, 1}, \
  [(set) + DROPOUT_CYCLES] = {name "dropout_cycles", 0.2, 1}, \
  [(set) + WIDE_COST] = {name "wide_cost", 0.1, 1.5}, \
  [(set) + WIDE_EXTRA_COST] = {name "wide_extra_cost", 0.5, 1.5}, \
  [(set) + WIDTH_PADDING] = {name "width_padding", 0.5, 1}, \
  [(set) + TILE_PADDING] = {name "tile_padding", 0.5, 1}, \
  [(set) + DIAGONAL_STEPS] = {name "diagonal_steps", 0.6, 0.7}, \
  [(set) + BLOCK_CYCLES] = {name "block_cycles", 1000 * (cycles), 1}, \
  [(set) + BLOCK_WIDTH_CYCLES] = {name "block_width_cycles", 1000 * (cycles), 1}, \
  [(set) + CAUSAL_CYCLES] = {name "causal_cycles", 500, 1}, \
  [(set) + RAGGED_CYCLES] = {name "ragged_cycles", 300, 1}, \
  [(set) + LONE_BLOCK] = {name "lone_block", 1, 0.5}, \
  [(set) + TAIL] = {name "tail", 0.4, 0.7}, \
  [(set) + PASSES] = {name "passes", passes, 0.7}, \
  [(set) + GROUP_US] = {name "group_us", group_us, 0.7}, \
  [(set) + GROUP_PASSES] = {name "group_passes", (passes) / 3, 0.7}, \
  [(set) + F32_COST] = {name "f32_cost", 3, 0.7}, \
  [(set) + F32_BLOCK_COST] = {name "f32_block_cost", 2, 0.7}
/* clang-format on */

/* They count cycles of the same kernels on every GPU, so no scope has its own. */
static const gir_constant_spec specs[CONSTANT_COUNT] = {
    PASS(FORWARD, "", 4, 1, 0.0, 0),
    PASS(GRADIENT, "gradient_", 9, 2.5, 8.0, 3),
    [OVERLAP] = {"overlap", 3, 0.5},
    [DRAM_COST] = {"dram_cost", 0.15, 0.5},
    [DECODE_START_US] = {"decode_start_us", 3, 0.7},
    [DECODE_BLOCK_CYCLES] = {"decode_block_cycles", 1500, 1},
    [DECODE_KEY_CYCLES] = {"decode_key_cycles", 5, 1},
    [DECODE_WIDTH_CYCLES] = {"decode_width_cycles", 10, 1},
    [DECODE_LONE_BLOCK] = {"decode_lone_block", 2, 1},
    [DECODE_DRAM_COST] = {"decode_dram_cost", 0.12, 0.5},
    [COMBINE_US] = {"combine_us", 2.5, 0.7},
};

enum { TILE = 128, HALF_TILE = TILE / 2, WIDTH_STEP = 32, USUAL_WIDTH = 128, MOST_SPLITS = 64 };
enum { MASK_ALIGNMENT = 8, TF32_PRODUCTS = 3, LEAD_US = 30, TRAIL_US = 10 };

/* An SM's FLOPs in a cycle: the most without Hopper's asynchronous instructions, and with them. */
#define SYNCHRONOUS_FLOPS 2048.0
#define HOPPER_FLOPS 3780.0
/* The gradient has five matmuls for the forward pass's two. */
#define GRADIENT_WORK 2.5
/* These are estimates, since only Hopper was measured. */
#define OLDER_TENSOR_RATE 0.42 /* Of the peak, before Ampere and on AMD's GPUs. */
#define FEED_EXPONENT 0.8      /* Later designs hide more, by this power of their rate. */
#define USUAL_ISSUE_WIDTH 128
#define GDDR_COST 0.1
/* The first FlashAttention, in Triton, against the second. The second's paper (arXiv 2307.08691)
 * found 1.3 to 2.5, and this is their geometric mean. */
#define TRITON_COST 1.8
static const gir_power tensor_power = {1.5, 0.6, 1000}, lane_power = {7, 0.6, 1000};

typedef struct sdpa {
  const gir_kernel *kernel;
  const gir_attention_shape *s;
  const gir_gpu *gpu;
  const double *c, *set;
  gir_sm sm;
  gir_unit unit;
  bool is_f32;              /* Or wider. */
  double flop_us, cycle_us; /* On one SM. */
  double exponential_us;    /* What one adds to that, where it has not kept pace with the rest. */
  double width;             /* The mean of the keys' and the values', as padded. */
} sdpa;

bool gir_cudnn_has_own_attention(const gir_gpu *gpu) {
  return gir_sm_of(gpu).tensor_flops >= HOPPER_FLOPS && gir_nvidia_version(gpu) > 0;
}

static double padded(double size, double step, double coarser, double share) {
  double least = ceil(size / step) * step;
  return least + fmin(share, 1) * (coarser - least);
}

static double padded_width(const sdpa *a, double width) {
  double power_of_two = exp2(ceil(log2(fmax(width, WIDTH_STEP))));
  return padded(width, WIDTH_STEP, power_of_two, a->set[WIDTH_PADDING]);
}

static double tiles_of(const sdpa *a, double length) {
  return padded(length, HALF_TILE, ceil(length / TILE) * TILE, a->set[TILE_PADDING]) / TILE;
}

/* An SM's exponentials in a cycle. Blackwell has Hopper's, and its Ultra twice as many. */
enum { EXPONENTIALS = 16, BLACKWELL_ULTRA = 103 };

static void set_rates(sdpa *a, bool is_asynchronous) {
  const gir_sm *sm = &a->sm;
  double rate = a->unit.flops_per_us / sm->count;
  a->cycle_us = USUAL_ISSUE_WIDTH / sm->issue_width / sm->cycles_per_us;
  if (is_asynchronous) {
    double unit_us = a->cycle_us / (sm->nvidia_version >= BLACKWELL_ULTRA ? 2 : 1);
    a->cycle_us /= pow(sm->tensor_flops / HOPPER_FLOPS, FEED_EXPONENT);
    a->exponential_us = (unit_us - a->cycle_us) / EXPONENTIALS;
  } else if (a->unit.is_tensor_core) {
    rate = fmin(rate, SYNCHRONOUS_FLOPS * sm->cycles_per_us / (a->is_f32 ? 2 : 1));
  }
  if (a->unit.is_tensor_core && sm->nvidia_version < GIR_AMPERE)
    rate *= OLDER_TENSOR_RATE;
  /* Three products in TF32 stand for one in f32. */
  a->flop_us = (a->is_f32 && a->unit.is_tensor_core ? TF32_PRODUCTS : 1) / rate;
}

static double byte_us(const sdpa *a, int cost) {
  return (1 + a->c[cost] + (a->sm.has_hbm ? 0 : GDDR_COST)) / gir_memory_bytes_per_us(a->gpu);
}

static double score_flops(const sdpa *a) {
  return 4 * a->width * (a->s->is_gradient ? GRADIENT_WORK : 1);
}

static double score_us(const sdpa *a) {
  const gir_attention_shape *s = a->s;
  const double *set = a->set;
  double wideness = fmax(a->width / USUAL_WIDTH - 1, 0);
  double extra = s->has_dropout * set[DROPOUT_CYCLES];
  if (s->has_mask)
    extra += set[MASK_CYCLES] + set[MASK_WIDTH_CYCLES] * a->width / USUAL_WIDTH +
             (fmod(s->keys, MASK_ALIGNMENT) != 0) * set[RAGGED_MASK_CYCLES];
  double cycles = set[SCORE_CYCLES] + set[WIDTH_CYCLES] * a->width / USUAL_WIDTH +
                  extra * (1 + wideness * set[WIDE_EXTRA_COST]);
  cycles = cycles * (a->is_f32 ? set[F32_COST] : 1) + wideness * set[WIDE_COST];
  double time_us = score_flops(a) * a->flop_us + cycles * a->cycle_us + a->exponential_us;
  return a->kernel->library == GIR_LIBRARY_TRITON ? TRITON_COST * time_us : time_us;
}

static double block_cycles(const sdpa *a) {
  const double *set = a->set;
  double masking =
      a->s->is_causal * set[CAUSAL_CYCLES] + (fmod(a->s->keys, TILE) != 0) * set[RAGGED_CYCLES];
  return (set[BLOCK_CYCLES] + (set[BLOCK_WIDTH_CYCLES] + masking) * a->width / USUAL_WIDTH) *
         (a->is_f32 ? set[F32_BLOCK_COST] : 1);
}

/* The kernels before and after the gradient's, which sum in f32. */
static double helpers_us(const sdpa *a) {
  const gir_attention_shape *s = a->s;
  double bytes = s->batch * s->heads * s->queries * (s->key_width + s->value_width);
  bool shares_keys = s->kv_heads < s->heads;
  return shares_keys * a->set[GROUP_US] +
         (a->set[PASSES] + shares_keys * a->set[GROUP_PASSES]) * bytes * byte_us(a, DRAM_COST);
}

static gir_prediction predict_tiles(const sdpa *a) {
  const gir_attention_shape *s = a->s;
  const double *set = a->set;
  double keys = s->window > 0 ? fmin(s->keys, s->window + TILE) : s->keys;
  double rows = tiles_of(a, s->queries), longest = tiles_of(a, keys), steps = longest;
  if (s->is_causal) {
    double slope = keys - fmin(fmax(s->keys - s->queries, 0), keys);
    steps = fmin(longest * (1 - slope * slope / (2 * s->queries * keys)) + set[DIAGONAL_STEPS],
                 longest);
  }
  double blocks = s->batch * s->heads * rows, step_us = TILE * TILE * score_us(a);
  double block_us = block_cycles(a) * a->cycle_us;
  double longest_us = longest * step_us + block_us;
  double busy_us = blocks / a->sm.count * (steps * step_us + block_us);
  double compute_us = fmax(busy_us + set[TAIL] * longest_us, set[LONE_BLOCK] * longest_us);

  double done = steps / longest * keys / s->keys;
  gir_throttle throttle =
      gir_throttle_of(a->gpu, &a->unit, a->unit.is_tensor_core ? tensor_power : lane_power);
  compute_us = gir_throttled_us(&throttle, done * a->kernel->flops, compute_us);
  double memory_us = a->kernel->bytes * byte_us(a, DRAM_COST), helpers = helpers_us(a);
  return (gir_prediction){
      .time_us = set[START_US] + helpers + gir_overlap(compute_us, memory_us, a->c[OVERLAP]),
      .bound = gir_longest_bound(compute_us, memory_us + helpers, set[START_US]),
      .launches = s->is_gradient ? 4 : 2,
      .skipped_share = 1 - done};
}

/* One query for each head. Heads that share keys share a block, and the keys may be split. */
static gir_prediction predict_decoding(const sdpa *a) {
  const gir_attention_shape *s = a->s;
  const double *c = a->c;
  double keys = s->window > 0 ? fmin(s->keys, s->window) : s->keys;
  double key_us =
      (c[DECODE_KEY_CYCLES] + c[DECODE_WIDTH_CYCLES] * a->width / USUAL_WIDTH) * a->cycle_us;
  double memory_us = a->kernel->bytes * byte_us(a, DECODE_DRAM_COST);
  double most_splits =
      a->kernel->library == GIR_LIBRARY_EFFICIENT ? 1 : fmin(ceil(keys / TILE), MOST_SPLITS);
  gir_prediction best = {.time_us = INFINITY};
  for (int splits = 1; splits <= most_splits; splits = gir_next_split(splits)) {
    double block_us = c[DECODE_BLOCK_CYCLES] * a->cycle_us + keys / splits * key_us;
    double compute_us =
        block_us * fmax(s->batch * s->kv_heads * splits / a->sm.count, c[DECODE_LONE_BLOCK]);
    double start_us = c[DECODE_START_US] + (splits > 1 ? c[COMBINE_US] : 0);
    double time_us = start_us + gir_overlap(compute_us, memory_us, c[OVERLAP]);
    if (time_us < best.time_us)
      best = (gir_prediction){time_us, gir_longest_bound(0, memory_us, start_us),
                              .launches = 1 + (splits > 1)};
  }
  return best;
}

static gir_prediction predict(const gir_kernel *kernel, const gir_machine *machine) {
  const gir_attention_shape *s = &kernel->attention;
  sdpa a = {kernel,
            s,
            machine->gpu,
            machine->constants,
            machine->constants + (s->is_gradient ? GRADIENT : FORWARD),
            gir_sm_of(machine->gpu),
            gir_product_unit(machine->gpu, kernel->dtype, true),
            gir_width_of(kernel->dtype) == GIR_WIDE};
  a.width = (padded_width(&a, s->key_width) + padded_width(&a, s->value_width)) / 2;
  set_rates(&a, kernel->library == GIR_LIBRARY_CUDNN && gir_cudnn_has_own_attention(a.gpu));
  gir_prediction p = s->queries == 1 && !s->is_gradient ? predict_decoding(&a) : predict_tiles(&a);
  p.lead_us = LEAD_US;
  p.trail_us = TRAIL_US;
  return p;
}

#define BACKEND(name)                                                                              \
  extern const gir_fitted_row gir_##name##_fitted[];                                               \
  const gir_family gir_##name##_family = {                                                         \
      #name, predict, specs, CONSTANT_COUNT, gir_##name##_fitted, .multiplies = true}
BACKEND(sdpa_flash);
BACKEND(sdpa_efficient);
BACKEND(sdpa_cudnn);
