/* Convolutions and their gradients, by the fastest of cuDNN's classic algorithms. NVIDIA's tensor
 * cores since Ampere have other kernels, in tensor_conv.c. */
#include "cost/model/power.h"
#include "cost/model/sm.h"

#include <math.h>

/* An implicit matmul on the lanes has one set of these, and on tensor cores another. A cost is a
 * share by which something takes longer than its peak rate allows. gir_tiler explains its own. */
enum {
  START_US,
  FORWARD_COST, /* In the order of gir_conv_pass. */
  DATA_COST,
  WEIGHT_COST,
  FEW_CHANNELS, /* Each tap of the filter takes as long as this many more channels. */
  SHORT_COST,
  NARROW_COST,
  FILL_DEPTH,
  WEIGHT_FILL_DEPTH,
  DEPTH_NS,
  SPLIT_US,
  SPLIT_COST,
  SM_BYTES_PER_NS,
  PJ_PER_FLOP,
  SET_SIZE
};

enum {
  WIDE = 0,
  TENSOR = SET_SIZE,
  DRAM_COST = 2 * SET_SIZE,
  WEIGHT_DRAM_COST,
  REREAD,
  OVERLAP,
  TAIL,
  ONSET_US,
  POWER_EXPONENT,
  SHARED_ISSUE_COST,
  STRIDE_WASTE, /* The power of the stride by which a data gradient multiplies zeros. */
  FUSED_COST,   /* These are for Winograd's algorithm in one kernel, */
  FUSED_FILL_DEPTH,
  FUSED_START_US,
  FUSED_FILTER_PASSES,
  STAGED_COST, /* and these for it in four. */
  STAGED_SHORT_COST,
  STAGED_NARROW_COST,
  STAGED_FILL_DEPTH,
  STAGED_START_US,
  STAGED_DATA_PASSES,
  STAGED_RESULT_PASSES,
  STAGED_FILTER_PASSES,
  STAGED_LARGE_COST,
  TAP_INSTRUCTIONS, /* Of a direct kernel on f32. */
  FIRST_US,         /* A lone call waits far longer for the host than the calls of a network do. */
  LEAD_US,
  TRAIL_US,
  CONSTANT_COUNT
};

/* Those without a doubt are estimates, since no measurement bears on them. */
static const gir_constant_spec specs[CONSTANT_COUNT] = {
    [WIDE + START_US] = {"wide_start_us", 5, 0.2, 0.1, 0.1},
    [WIDE + FORWARD_COST] = {"wide_forward_cost", 0.15, 0.7, 0.2, 0.3},
    [WIDE + DATA_COST] = {"wide_data_cost", 0.25, 0.7, 0.2, 0.3},
    [WIDE + WEIGHT_COST] = {"wide_weight_cost", 0.3, 0.7, 0.2, 0.3},
    [WIDE + FEW_CHANNELS] = {"wide_few_channels", 0.2, 1, 0.2, 0.2},
    [WIDE + SHORT_COST] = {"wide_short_cost", 0.3, 0.7, 0.2, 0.2},
    [WIDE + NARROW_COST] = {"wide_narrow_cost", 0.1, 0.7, 0.2, 0.2},
    [WIDE + FILL_DEPTH] = {"wide_fill_depth", 20, 0.7, 0.2, 0.2},
    [WIDE + WEIGHT_FILL_DEPTH] = {"wide_weight_fill_depth", 100, 1, 0.2, 0.2},
    [WIDE + DEPTH_NS] = {"wide_depth_ns", 50, 0.7, 0.1, 0.1},
    [WIDE + SPLIT_US] = {"wide_split_us", 8, 0.7, 0.1, 0.1},
    [WIDE + SPLIT_COST] = {"wide_split_cost", 0.05, 0.7, 0.2, 0.2},
    [WIDE + SM_BYTES_PER_NS] = {"wide_sm_bytes_per_ns", 25, 0.3, 0.1, 0.1},
    [WIDE + PJ_PER_FLOP] = {"wide_pj_per_flop", 7, 0.2, 0.03, 0.15},

    [TENSOR + START_US] = {"tensor_start_us", 5, 0.5, 0.1, 0.1},
    [TENSOR + FORWARD_COST] = {"tensor_forward_cost", 0.3, 0.5, 0.1, 0.2},
    [TENSOR + DATA_COST] = {"tensor_data_cost", 0.3, 0.5, 0.1, 0.2},
    [TENSOR + WEIGHT_COST] = {"tensor_weight_cost", 0.3, 0.5, 0.1, 0.2},
    [TENSOR + FEW_CHANNELS] = {"tensor_few_channels", 10, 1, 0.2, 0.2},
    [TENSOR + SHORT_COST] = {"tensor_short_cost", 0.3, 0.7, 0.2, 0.2},
    [TENSOR + NARROW_COST] = {"tensor_narrow_cost", 0.2, 0.7, 0.2, 0.2},
    [TENSOR + FILL_DEPTH] = {"tensor_fill_depth", 80, 0.7, 0.2, 0.2},
    [TENSOR + WEIGHT_FILL_DEPTH] = {"tensor_weight_fill_depth", 200, 1, 0.2, 0.2},
    [TENSOR + DEPTH_NS] = {"tensor_depth_ns", 10, 0.7, 0.1, 0.1},
    [TENSOR + SPLIT_US] = {"tensor_split_us", 8, 0.7, 0.1, 0.1},
    [TENSOR + SPLIT_COST] = {"tensor_split_cost", 0.05, 0.7, 0.2, 0.2},
    [TENSOR + SM_BYTES_PER_NS] = {"tensor_sm_bytes_per_ns", 50, 0.3, 0.1, 0.1},
    [TENSOR + PJ_PER_FLOP] = {"tensor_pj_per_flop", 1.3, 0.2, 0.05, 0.2},

    [DRAM_COST] = {"dram_cost", 0.25, 0.4, 0.2, 0.3},
    [WEIGHT_DRAM_COST] = {"weight_dram_cost", 0.3, 1, 0.2, 0.2},
    [REREAD] = {"reread", 0.7, 0.7, 0.2, 0.2},
    [OVERLAP] = {"overlap", 2.5, 0.2, 0.05, 0.1},
    [TAIL] = {"tail", 0.8, 0.3},
    [ONSET_US] = {"onset_us", 100, 1},
    [POWER_EXPONENT] = {"power_exponent", 0.6},
    [SHARED_ISSUE_COST] = {"shared_issue_cost", 0.21}, /* As fitted for matmuls. */
    [STRIDE_WASTE] = {"stride_waste", 0.3, 0.7, 0.1, 0.1},
    [FUSED_COST] = {"fused_cost", 0.4, 0.7, 0.2, 0.2},
    [FUSED_FILL_DEPTH] = {"fused_fill_depth", 12, 0.7, 0.2, 0.2},
    [FUSED_START_US] = {"fused_start_us", 8, 0.5, 0.1, 0.1},
    [FUSED_FILTER_PASSES] = {"fused_filter_passes", 2, 0.7, 0.2, 0.2},
    [STAGED_COST] = {"staged_cost", 0.15, 0.7, 0.2, 0.3},
    [STAGED_SHORT_COST] = {"staged_short_cost", 0.3, 0.7, 0.3, 0.3},
    [STAGED_NARROW_COST] = {"staged_narrow_cost", 0.3, 0.7, 0.3, 0.3},
    [STAGED_FILL_DEPTH] = {"staged_fill_depth", 15, 0.7, 0.2, 0.2},
    [STAGED_START_US] = {"staged_start_us", 15, 0.5, 0.1, 0.1},
    [STAGED_DATA_PASSES] = {"staged_data_passes", 1.2, 0.5, 0.1, 0.15},
    [STAGED_RESULT_PASSES] = {"staged_result_passes", 1.2, 0.5, 0.1, 0.15},
    [STAGED_FILTER_PASSES] = {"staged_filter_passes", 1.2, 0.5, 0.1, 0.15},
    [STAGED_LARGE_COST] = {"staged_large_cost", 0.5, 1, 0.2, 0.2},
    [TAP_INSTRUCTIONS] = {"tap_instructions", 12},
    [FIRST_US] = {"first_us", 100, 0.7, 0.1, 0.3},
    [LEAD_US] = {"lead_us", 35},
    [TRAIL_US] = {"trail_us", 14},
};

enum {
  TILE_SIDE = 128,
  TENSOR_CHANNELS = 8, /* Tensor cores take channels in multiples of this. */
  /* A block of fused Winograd makes a patch of one image for a slice of the outputs. */
  PATCH_HEIGHT = 8,
  PATCH_WIDTH = 16,
  PATCH_OUTPUTS = 32,
  PATCH_INPUTS = 8,
  /* F(2x2, 3x3) makes this many outputs from this many products. */
  FUSED_OUTPUTS = 4,
  FUSED_POINTS = 16
};

/* One kernel on one GPU. */
typedef struct conv {
  const gir_conv_shape *shape;
  const gir_kernel *kernel;
  const gir_gpu *gpu;
  const double *c;
  gir_unit lanes;
  double element_bytes, taps;
  double from, to; /* The channels of a group that it reads and writes, unless for the weight. */
  double dram_bytes_per_us;
} conv;

static double round_up(double x, double step) { return ceil(x / step) * step; }

static const double *set_of(const conv *v, gir_unit unit) {
  return v->c + (unit.is_tensor_core ? TENSOR : WIDE);
}

static double sm_flops_per_us(const conv *v, gir_unit unit, double cost) {
  double shared = gir_shares_issue(v->gpu, unit) ? v->c[SHARED_ISSUE_COST] : 0;
  return unit.flops_per_us / ((1 + cost) * (1 + shared) * (double)v->gpu->sms);
}

static gir_throttle throttle_of(const conv *v, gir_unit unit) {
  gir_power power = {set_of(v, unit)[PJ_PER_FLOP], v->c[POWER_EXPONENT], v->c[ONSET_US]};
  return gir_throttle_of(v->gpu, &unit, power);
}

/* Arithmetic that takes `time_us` at the full clock, beside traffic to DRAM. */
static double busy_us(const conv *v, gir_throttle throttle, double flops, double time_us,
                      double bytes) {
  return gir_overlap(gir_throttled_us(&throttle, flops, time_us), bytes / v->dram_bytes_per_us,
                     v->c[OVERLAP]);
}

static gir_tiler tiler_of(const conv *v, gir_unit unit) {
  const double *set = set_of(v, unit);
  bool is_weight = v->shape->pass == GIR_CONV_WEIGHT;
  return (gir_tiler){
      .sms = (double)v->gpu->sms,
      .flops_per_us = sm_flops_per_us(v, unit, set[FORWARD_COST + v->shape->pass]),
      .bytes_per_us = set[SM_BYTES_PER_NS] * 1e3 * unit.size,
      .largest_m = TILE_SIDE,
      .largest_n = TILE_SIDE,
      .short_cost = set[SHORT_COST],
      .narrow_cost = set[NARROW_COST],
      .fill_depth = set[is_weight ? WEIGHT_FILL_DEPTH : FILL_DEPTH],
      .depth_us = set[DEPTH_NS] * 1e-3 / unit.size,
      .split_us = is_weight ? set[SPLIT_US] : INFINITY,
      .split_cost = set[SPLIT_COST],
      .tail = v->c[TAIL],
  };
}

/* A matmul within a convolution. */
typedef struct inner_product {
  const conv *conv;
  const gir_product *product;
  gir_throttle throttle;
  double bytes;
} inner_product;

static double tiled_us(const void *kernel, const gir_tiling *tiling, double best_us) {
  const inner_product *p = kernel;
  const conv *v = p->conv;
  if (tiling->split_us + fmax(tiling->time_us, p->bytes / v->dram_bytes_per_us) >= best_us)
    return INFINITY;
  /* The taps of a filter read the same pixels, which L2 still holds. */
  double again =
      v->c[REREAD] / v->taps *
      gir_reread_bytes(p->product, tiling, (double)v->gpu->sms, gir_l2_bytes(v->gpu) / 2);
  return tiling->split_us +
         busy_us(v, p->throttle, tiling->flops, tiling->time_us, p->bytes + again);
}

static double product_us(const conv *v, gir_unit unit, const gir_product *product,
                         const gir_tiler *tiler, double bytes) {
  gir_tiling tiling;
  return gir_tile_product(&tiling, product, tiler, tiled_us,
                          &(inner_product){v, product, throttle_of(v, unit), bytes});
}

/* A matmul whose operand is the unfolded image, gathered as it is needed. */
static double implicit_us(const conv *v, gir_unit unit) {
  const gir_conv_shape *s = v->shape;
  const double *set = set_of(v, unit);
  double step = unit.is_tensor_core ? TENSOR_CHANNELS : 1, bytes = v->kernel->bytes;
  double unfolded = v->taps * (round_up(v->from, step) + set[FEW_CHANNELS]);
  double pixels = s->batch * s->rows * s->columns;
  gir_product product = {s->groups, pixels, v->to, unfolded, v->element_bytes, v->element_bytes};
  if (s->pass == GIR_CONV_DATA)
    product.m *= pow(s->stride, fmin(v->c[STRIDE_WASTE], 1));
  if (s->pass == GIR_CONV_WEIGHT) {
    product.m = unfolded;
    product.k = pixels;
    bytes *= 1 + v->c[WEIGHT_DRAM_COST];
  }
  gir_tiler tiler = tiler_of(v, unit);
  return set[START_US] + product_us(v, unit, &product, &tiler, bytes);
}

/* F(2x2, 3x3), after a kernel that transforms the filters. */
static double fused_winograd_us(const conv *v) {
  const gir_conv_shape *s = v->shape;
  double blocks = s->batch * ceil(s->rows / PATCH_HEIGHT) * ceil(s->columns / PATCH_WIDTH) *
                  ceil(v->to / PATCH_OUTPUTS);
  double step_flops =
      2.0 * FUSED_POINTS / FUSED_OUTPUTS * PATCH_HEIGHT * PATCH_WIDTH * PATCH_OUTPUTS;
  double depth = round_up(v->from, PATCH_INPUTS);
  double time_us = gir_paid_waves(blocks / (double)v->gpu->sms, v->c[TAIL]) * step_flops *
                   (depth + v->c[FUSED_FILL_DEPTH]) /
                   sm_flops_per_us(v, v->lanes, v->c[FUSED_COST]);
  double filter_bytes = (v->taps + FUSED_POINTS) * v->from * v->to * v->element_bytes;
  return v->c[FUSED_START_US] + v->c[FUSED_FILTER_PASSES] * filter_bytes / v->dram_bytes_per_us +
         busy_us(v, throttle_of(v, v->lanes), blocks * step_flops * depth, time_us,
                 v->kernel->bytes);
}

/* F(4x4, 3x3) or F(9x9, 5x5): a batch of matmuls between transforms that go through memory. */
static double staged_winograd_us(const conv *v) {
  const gir_conv_shape *s = v->shape;
  const double *c = v->c;
  bool is_large = s->width == 5;
  double side = is_large ? 9 : 4, points = (side + s->width - 1) * (side + s->width - 1);
  double tiles = s->batch * ceil(s->rows / side) * ceil(s->columns / side);
  double pixels = s->batch * s->rows * s->columns, size = v->element_bytes;
  double transformed = (pixels + points * tiles) *
                           (v->from * c[STAGED_DATA_PASSES] + v->to * c[STAGED_RESULT_PASSES]) +
                       (v->taps + points) * v->from * v->to * c[STAGED_FILTER_PASSES];
  transformed *= is_large ? 1 + c[STAGED_LARGE_COST] : 1;
  gir_product product = {points, tiles, v->to, v->from, size, size};
  if (s->pass == GIR_CONV_WEIGHT)
    product = (gir_product){points, v->from, v->to, tiles, size, size};
  gir_tiler tiler = tiler_of(v, v->lanes);
  tiler.flops_per_us = sm_flops_per_us(v, v->lanes, c[STAGED_COST]);
  tiler.short_cost = c[STAGED_SHORT_COST];
  tiler.narrow_cost = c[STAGED_NARROW_COST];
  tiler.fill_depth = c[STAGED_FILL_DEPTH];
  tiler.split_us = INFINITY;
  double bytes = points * (tiles * (v->from + v->to) + v->from * v->to) * size;
  return c[STAGED_START_US] + transformed * size / v->dram_bytes_per_us +
         product_us(v, v->lanes, &product, &tiler, bytes);
}

/* A thread for each result, for narrow groups. Narrow elements go in pairs. */
static double direct_us(const conv *v) {
  gir_sm sm = gir_sm_of(v->gpu);
  double instructions = v->kernel->flops / 2 * v->c[TAP_INSTRUCTIONS] * v->element_bytes / 4;
  double time_us = fmax(instructions / (sm.count * sm.issue_width * sm.cycles_per_us),
                        v->kernel->flops / v->lanes.flops_per_us);
  return v->c[WIDE + START_US] +
         busy_us(v, throttle_of(v, v->lanes), v->kernel->flops, time_us, v->kernel->bytes);
}

static double fastest_us(const conv *v, gir_unit unit) {
  const gir_conv_shape *s = v->shape;
  double best_us = implicit_us(v, unit);
  if (unit.is_tensor_core)
    best_us = fmin(best_us, implicit_us(v, v->lanes));
  if (s->groups > 1)
    return fmin(best_us, direct_us(v));
  if (!s->is_plain_square || v->kernel->dtype == GIR_F64)
    return best_us;
  /* cuDNN has the fused kernel only as machine code for GPUs before Hopper. */
  if (s->width == 3 && s->pass != GIR_CONV_WEIGHT && gir_nvidia_version(v->gpu) < GIR_HOPPER)
    best_us = fmin(best_us, fused_winograd_us(v));
  return s->width == 3 || s->width == 5 ? fmin(best_us, staged_winograd_us(v)) : best_us;
}

static gir_prediction predict(const gir_kernel *kernel, const gir_machine *machine) {
  const gir_conv_shape *s = &kernel->conv;
  const gir_gpu *gpu = machine->gpu;
  const double *c = machine->constants;
  gir_unit unit = gir_product_unit(gpu, kernel->dtype, machine->tf32);
  bool is_data = s->pass == GIR_CONV_DATA;
  conv v = {s,
            kernel,
            gpu,
            c,
            .lanes = gir_lane_unit(gpu, kernel->dtype),
            .element_bytes = (double)gir_dtype_size(kernel->dtype),
            .taps = s->height * s->width,
            .from = is_data ? s->outputs : s->inputs,
            .to = is_data ? s->inputs : s->outputs,
            .dram_bytes_per_us = gir_memory_bytes_per_us(gpu) / (1 + c[DRAM_COST])};
  return (gir_prediction){
      .time_us = fastest_us(&v, unit),
      .bound = gir_longest_bound(kernel->flops / unit.flops_per_us,
                                 kernel->bytes / v.dram_bytes_per_us, c[WIDE + START_US]),
      .lead_us = c[LEAD_US],
      .trail_us = c[TRAIL_US],
      .first_us = c[FIRST_US],
  };
}

extern const gir_fitted_row gir_conv_fitted[];

const gir_family gir_conv_family = {"conv",         predict,         specs,
                                    CONSTANT_COUNT, gir_conv_fitted, .multiplies = true};
