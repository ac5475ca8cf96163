/* A layer of routed experts, as a server runs it: top-k, a sort, two grouped products with the
 * activation between them, and the weighted sum. Only the experts that get a token are read, and
 * each one's rows are padded to whole tiles. */
#include "cost/model/power.h"
#include "cost/model/precision.h"
#include "cost/model/sm.h"

#include <math.h>

/* Each backend has a set of these. */
enum {
  START_US,
  QUANTIZE_US,
  BLOCK_US,    /* More, to lay out the scales of blocks. */
  EXPERT_NS,   /* The sort passes over all the experts. */
  PICK_NS,     /* And over all the picks. */
  DEPTH_NS,    /* For each element of k: the last tile runs on while other SMs idle. */
  ROW_PASSES,  /* Over this GPU's rows, to gather them and to add them up. */
  PICK_PASSES, /* Over a row for each pick, wherever its expert is. */
  PICK_INNER_PASSES,
  BLOCK_PASSES,
  INNER_PASSES, /* Over the first product's result. */
  LEAST_ROWS,   /* Of a tile. */
  TILE_ROWS,
  TILE_NS,    /* The least that an SM takes over a tile. */
  FILL_DEPTH, /* Starting a tile and storing it take as long as this much more of k, at 16 bits. */
  DRAM_COST,
  COST_16, /* The shares by which products take longer than their peak allows. */
  COST_8,
  COST_BLOCK,
  COST_4,
  COST_WIDENED,
  OVERLAP, /* Of the products with their loads. */
  SET_SIZE
};

enum {
  BACKENDS = GIR_EXPERTS_BACKEND_COUNT - 1,
  PJ_PER_FLOP = BACKENDS * SET_SIZE,
  L2_SHARE,
  TOKEN_PASSES,
  SUM_US,
  CONSTANT_COUNT
};

#define AT(backend, constant) (((backend)-1) * SET_SIZE + (constant))
/* clang-format off */
#define SET(b, name, start_us, least_rows, widened_cost)                                           \
  [AT(b, START_US)] = {name "_start_us", start_us, 0.5, 0.15, 0.05},                               \
  [AT(b, QUANTIZE_US)] = {name "_quantize_us", 3, 0.7, 0.3, 0.05},                                 \
  [AT(b, BLOCK_US)] = {name "_block_us", 3, 1, 0.4, 0.05},                                         \
  [AT(b, EXPERT_NS)] = {name "_expert_ns", 15, 1, 0.3},                                            \
  [AT(b, PICK_NS)] = {name "_pick_ns", 0.5, 1, 0.3},                                               \
  [AT(b, DEPTH_NS)] = {name "_depth_ns", 1, 0.9, 0.3},                                             \
  [AT(b, ROW_PASSES)] = {name "_row_passes", 2, 0.5, 0.2},                                         \
  [AT(b, PICK_PASSES)] = {name "_pick_passes", 0.2, 1, 0.3},                                       \
  [AT(b, PICK_INNER_PASSES)] = {name "_pick_inner_passes", 0.2, 1, 0.3},                           \
  [AT(b, BLOCK_PASSES)] = {name "_block_passes", 1, 1, 0.4},                                       \
  [AT(b, INNER_PASSES)] = {name "_inner_passes", 1.5, 0.7, 0.3},                                   \
  [AT(b, LEAST_ROWS)] = {name "_least_rows", least_rows, 0.5, 0.3},                                \
  [AT(b, TILE_ROWS)] = {name "_tile_rows", 128, 0.4, 0.2},                                         \
  [AT(b, TILE_NS)] = {name "_tile_ns", 300, 1, 0.3},                                               \
  [AT(b, FILL_DEPTH)] = {name "_fill_depth", 150, 0.7, 0.3},                                       \
  [AT(b, DRAM_COST)] = {name "_dram_cost", 0.12, 0.5, 0.2, 0.2},                                   \
  [AT(b, COST_16)] = {name "_cost_16", 0.3, 0.7, 0.3, 0.1},                                        \
  [AT(b, COST_8)] = {name "_cost_8", 0.4, 0.7, 0.3, 0.1},                                          \
  [AT(b, COST_BLOCK)] = {name "_cost_block", 0.6, 0.7, 0.3, 0.1},                                  \
  [AT(b, COST_4)] = {name "_cost_4", 0.6, 0.7, 0.3, 0.2},                                          \
  [AT(b, OVERLAP)] = {name "_overlap", 1, 1, 0.3},                                                 \
  [AT(b, COST_WIDENED)] = {name "_cost_widened", widened_cost, 0.7, 0.5, 0.1}
/* clang-format on */

static const gir_constant_spec specs[CONSTANT_COUNT] = {
    SET(GIR_EXPERTS_TRITON, "triton", 20, 16, 1),
    SET(GIR_EXPERTS_CUTLASS, "cutlass", 25, 64, 1),
    SET(GIR_EXPERTS_DEEPGEMM, "deepgemm", 25, 64, 1),
    SET(GIR_EXPERTS_GENERATED, "generated", 12, 16, 1),
    SET(GIR_EXPERTS_MARLIN, "marlin", 20, 16, 0.5),
    SET(GIR_EXPERTS_MXFP4_TRITON, "mxfp4_triton", 20, 16, 1),
    [PJ_PER_FLOP] = {"pj_per_flop", 1.3, 0.3, 0.08, 0.12},
    [L2_SHARE] = {"l2_share", 0.6, 0.3, 0.2},
    [TOKEN_PASSES] = {"token_passes", 2, 0.5, 0.2},
    [SUM_US] = {"sum_us", 2, 0.5},
};

/* As fitted for matmuls. */
#define POWER_EXPONENT 0.55
#define ONSET_US 300
enum { LAUNCHES = 6, TILE_SIDE = 128 };

typedef struct layer {
  const gir_experts_shape *shape;
  const gir_gpu *gpu;
  gir_sm sm;
  gir_product_precision precision;
  gir_unit unit;
  const double *c, *set;
  double padded_rows, weight_us_per_byte;
  double time_us, compute_us, memory_us;
} layer;

static bool has_blocks(gir_product_precision precision) {
  return precision == GIR_PRECISION_FP8_BLOCK || precision == GIR_PRECISION_MXFP8;
}

static int cost_of(gir_product_precision precision) {
  if (!gir_narrows_input(precision))
    return precision == GIR_PRECISION_16 ? COST_16 : COST_WIDENED;
  if (has_blocks(precision))
    return COST_BLOCK;
  return precision == GIR_PRECISION_NVFP4 ? COST_4 : COST_8;
}

/* A tile grows with the rows of an expert, up to a limit. Uneven loads leave half of one empty. */
static double padded_rows(const gir_routing *r, const double *set) {
  double rows = r->rows / r->touched, tile = fmin(fmax(rows, set[LEAST_ROWS]), set[TILE_ROWS]);
  double padded = r->is_even ? gir_overlap(rows, tile, 2) : hypot(rows + tile / 2, tile * 0.8);
  return r->touched * padded;
}

static void add_passes(layer *l, double passes, double elements) {
  double time_us =
      passes * gir_pass_us(l->gpu, &l->sm, l->c[L2_SHARE], elements * GIR_ACTIVATION_BYTES, 0);
  l->time_us += time_us;
  l->memory_us += time_us;
}

static void add_product(layer *l, double n, double k) {
  const double *set = l->set;
  const gir_routing *r = &l->shape->routing;
  gir_throttle throttle =
      gir_throttle_of(l->gpu, &l->unit, (gir_power){l->c[PJ_PER_FLOP], POWER_EXPONENT, ONSET_US});
  double depth = k + set[FILL_DEPTH] * 16 / l->unit.bits;
  double compute_us = gir_throttled_us(&throttle, 2 * r->rows * n * k,
                                       2 * l->padded_rows * n * depth / l->unit.flops_per_us *
                                           (1 + set[cost_of(l->precision)]));
  double tiles = fmax(r->touched, l->padded_rows / set[TILE_ROWS]) * n / TILE_SIDE;
  compute_us += tiles / l->sm.count * set[TILE_NS] * 1e-3;
  double bytes = r->touched * n * k * gir_weight_bytes(l->shape->precision);
  double memory_us = bytes * l->weight_us_per_byte * (1 + set[DRAM_COST]);
  double chain_us = k * set[DEPTH_NS] * 1e-3;
  l->time_us += chain_us + gir_overlap(compute_us, memory_us, 1 + set[OVERLAP]);
  l->compute_us += compute_us;
  l->memory_us += memory_us;
}

static gir_prediction predict_with(const gir_kernel *kernel, const gir_machine *machine,
                                   gir_experts_backend backend) {
  const gir_experts_shape *s = &kernel->experts;
  const gir_routing *r = &s->routing;
  const double *c = machine->constants, *set = c + AT(backend, 0);
  layer l = {s, machine->gpu, gir_sm_of(machine->gpu),
             gir_precision_on(machine->gpu, s->precision)};
  l.unit = gir_precision_unit(l.gpu, l.precision);
  l.c = c;
  l.set = set;
  /* Packed weights are padded to whole tiles. */
  double ffn = gir_weight_bytes(s->precision) < 1 ? ceil(s->ffn / TILE_SIDE) * TILE_SIDE : s->ffn;
  double picks = r->tokens * r->picks, inner = ffn * (s->lacks_gate ? 1 : 2);
  double latency_us = set[START_US] + gir_narrows_input(l.precision) * set[QUANTIZE_US] +
                      has_blocks(l.precision) * set[BLOCK_US] + !s->lacks_sum * c[SUM_US] +
                      (r->experts * set[EXPERT_NS] + picks * set[PICK_NS]) * 1e-3;
  if (r->rows > 0) {
    l.padded_rows = padded_rows(r, set);
    l.weight_us_per_byte =
        gir_pass_us(l.gpu, &l.sm, c[L2_SHARE], kernel->bytes, kernel->cold_bytes) / kernel->bytes;
    add_product(&l, inner, s->hidden);
    add_product(&l, s->hidden, ffn);
    double block_passes = has_blocks(l.precision) * set[BLOCK_PASSES];
    add_passes(&l, fmax(set[ROW_PASSES] - s->lacks_sum, 0) + block_passes, r->rows * s->hidden);
    add_passes(&l, set[INNER_PASSES] + block_passes, r->rows * inner);
    add_passes(&l, set[PICK_PASSES], picks * s->hidden);
    add_passes(&l, set[PICK_INNER_PASSES], picks * inner);
    add_passes(&l, c[TOKEN_PASSES], r->tokens * s->hidden);
  }
  return (gir_prediction){latency_us + l.time_us,
                          gir_longest_bound(l.compute_us, l.memory_us, latency_us),
                          .launches = LAUNCHES, .skipped_share = gir_spared_share(l.precision)};
}

static bool is_data_centre_blackwell(const gir_gpu *gpu) {
  return gir_nvidia_version(gpu) / 10 == GIR_BLACKWELL / 10;
}

/* As each server chose in the measurements. SGLang is taken to choose as vLLM does. */
static gir_experts_backend usual_backend(const gir_kernel *kernel, const gir_gpu *gpu) {
  gir_product_precision stored = kernel->experts.precision, run = gir_precision_on(gpu, stored);
  long version = gir_nvidia_version(gpu);
  bool is_blackwell = is_data_centre_blackwell(gpu);
  if (version == 0)
    return GIR_EXPERTS_TRITON;
  if (stored == GIR_PRECISION_W4A16 || stored == GIR_PRECISION_W4A8) {
    if (is_blackwell)
      return GIR_EXPERTS_GENERATED;
    return version == GIR_HOPPER ? GIR_EXPERTS_MXFP4_TRITON : GIR_EXPERTS_MARLIN;
  }
  if (cost_of(run) == COST_WIDENED)
    return GIR_EXPERTS_MARLIN;
  if (kernel->library == GIR_LIBRARY_TRTLLM)
    return is_blackwell && has_blocks(run) ? GIR_EXPERTS_DEEPGEMM : GIR_EXPERTS_CUTLASS;
  if (is_blackwell)
    return GIR_EXPERTS_GENERATED;
  return run == GIR_PRECISION_NVFP4 ? GIR_EXPERTS_CUTLASS : GIR_EXPERTS_TRITON;
}

static gir_prediction predict(const gir_kernel *kernel, const gir_machine *machine) {
  const gir_experts_shape *s = &kernel->experts;
  if (s->backend != GIR_EXPERTS_USUAL)
    return predict_with(kernel, machine, s->backend);
  gir_experts_backend backend = usual_backend(kernel, machine->gpu);
  gir_prediction p = predict_with(kernel, machine, backend);
  /* There TensorRT-LLM has kernels for throughput and for latency, and users take the faster. */
  if (kernel->library != GIR_LIBRARY_TRTLLM || !is_data_centre_blackwell(machine->gpu) ||
      !(has_blocks(s->precision) || s->precision == GIR_PRECISION_NVFP4))
    return p;
  gir_prediction other = predict_with(kernel, machine, GIR_EXPERTS_GENERATED);
  return other.time_us < p.time_us ? other : p;
}

extern const gir_fitted_row gir_experts_fitted[];
const gir_family gir_experts_family = {"experts",          predict,           specs, CONSTANT_COUNT,
                                       gir_experts_fitted, .multiplies = true};
