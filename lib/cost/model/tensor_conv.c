/* Convolutions on NVIDIA's tensor cores since Ampere, as cuDNN 9 runs them by its heuristics. */
#include "cost/model/tensor_conv.h"

#include "cost/model/power.h"
#include "cost/model/sm.h"

#include <math.h>

/* Each pass has a set of these. A cost is a share by which something takes longer than its peak
 * rate allows. gir_tiler explains its own. */
enum {
  START_US,
  COST,
  FILL_DEPTH,
  DEPTH_NS,
  DRAM_COST,
  TAIL,
  POINTWISE_START_US, /* A 1x1 convolution goes to cuBLAS. */
  POINTWISE_COST,
  THIN_BYTES, /* Inputs that are too few for a vector take as long as this many bytes of them. */
  GROUP_CHANNELS, /* Narrow groups are merged until they have this many. */
  SET_SIZE
};

enum {
  SHORT_COST = GIR_CONV_PASS_COUNT * SET_SIZE,
  NARROW_COST,
  SPLIT_US,
  SPLIT_COST,
  POINTWISE_SPLIT_US,
  SM_BYTES_PER_NS,
  OVERLAP,
  STRIDE_WASTE,     /* The power of the stride by which a data gradient multiplies zeros. */
  WIDE_WEIGHT_COST, /* Tensor cores cannot transpose f32 operands as they read them. */
  BY_IMAGE_COST,
  UNALIGNED_COST, /* An image's rows are no multiple of a vector. */
  LANE_COST,
  LANE_FILL_DEPTH,
  COPY_START_US,
  COPY_SHARE,  /* Of the memory's bandwidth. */
  COPY_CYCLES, /* Of an SM, for each element of a padded tile. */
  L2_SHARE,
  L2_BYTES_CYCLE,
  PJ_PER_FLOP,
  POWER_EXPONENT,
  ONSET_US,
  FIRST_US,
  LEAD_US,
  TRAIL_US,
  CONSTANT_COUNT
};

#define SET(pass, name, cost, fill_depth)                                                          \
  [(pass)*SET_SIZE] = {name "_start_us", 4, 0.5}, {name "_cost", cost, 0.7},                       \
  {name "_fill_depth", fill_depth, 0.7}, {name "_depth_ns", 8, 0.7},                               \
  {name "_dram_cost", 0.2, 0.5}, {name "_tail", 0.7, 0.5}, {name "_pointwise_start_us", 2.5, 0.5}, \
  {name "_pointwise_cost", cost, 0.7}, {name "_thin_bytes", 50, 0.7}, {                            \
    name "_group_channels", 50, 0.7                                                                \
  }

/* Those without a doubt are a matmul's or estimates, since no measurement bears on them. */
static const gir_constant_spec specs[CONSTANT_COUNT] = {
    SET(GIR_CONV_FORWARD, "forward", 0.15, 150),
    SET(GIR_CONV_DATA, "data", 0.15, 150),
    SET(GIR_CONV_WEIGHT, "weight", 0.2, 300),
    [SHORT_COST] = {"short_cost", 0.2, 0.7},
    [NARROW_COST] = {"narrow_cost", 0.2, 0.7},
    [SPLIT_US] = {"split_us", 3, 0.7},
    [SPLIT_COST] = {"split_cost", 0.05, 0.7},
    [POINTWISE_SPLIT_US] = {"pointwise_split_us", 3, 0.7},
    [SM_BYTES_PER_NS] = {"sm_bytes_per_ns", 50, 0.5},
    [OVERLAP] = {"overlap", 3, 0.3},
    [STRIDE_WASTE] = {"stride_waste", 0.2, 0.7},
    [WIDE_WEIGHT_COST] = {"wide_weight_cost", 0.5, 0.7},
    [BY_IMAGE_COST] = {"by_image_cost", 0.2, 0.7},
    [UNALIGNED_COST] = {"unaligned_cost", 1.5, 0.7},
    [LANE_COST] = {"lane_cost", 0.6, 0.5},
    [LANE_FILL_DEPTH] = {"lane_fill_depth", 50, 0.5},
    [COPY_START_US] = {"copy_start_us", 2, 0.3},
    [COPY_SHARE] = {"copy_share", 0.8, 0.1},
    [COPY_CYCLES] = {"copy_cycles", 0.3, 0.5},
    [L2_SHARE] = {"l2_share", 0.6, 0.5},
    [L2_BYTES_CYCLE] = {"l2_bytes_cycle", 28, 0.2},
    [PJ_PER_FLOP] = {"pj_per_flop", 0.75},
    [POWER_EXPONENT] = {"power_exponent", 0.6},
    [ONSET_US] = {"onset_us", 500},
    [FIRST_US] = {"first_us", 100},
    [LEAD_US] = {"lead_us", 25},
    [TRAIL_US] = {"trail_us", 14},
};

enum {
  TILE_SIDE = 128,
  COPY_TILE_SIDE = 32,
  DEPTH_STEP_BYTES = 128, /* A tap's channels are taken so many bytes at a time. */
  WIDTH_STEP = 64,        /* Of cuDNN's own tiles, across the channels that they write. */
  LANE_OUTPUTS = 32,
  MOST_LANE_TAPS = 16,
  MOST_SHALLOW_INPUTS = 256,
  PARTIAL_BYTES = 8 << 20 /* About a tile of f32 for each SM. */
};

static double round_up(double x, double step) { return ceil(x / step) * step; }

static double taps_of(const gir_conv_shape *s) { return s->height * s->width; }

static bool is_pointwise(const gir_conv_shape *s) {
  return taps_of(s) == 1 && s->stride == 1 && s->groups == 1;
}

static bool is_thin(const gir_conv_shape *s, double size) {
  return s->groups == 1 && s->inputs * size < GIR_VECTOR_BYTES;
}

/* A batch of images, or of filters. Channels last are only copied if they need padding. */
static void stage(gir_conv_staging *out, double batch, double pixels, double channels, double size,
                  bool is_transposed) {
  double padded = round_up(channels, GIR_VECTOR_BYTES / size);
  if (!is_transposed && padded == channels)
    return;
  out->copies++;
  out->source_bytes += batch * pixels * channels * size;
  out->copy_bytes += batch * pixels * padded * size;
  out->tile_elements +=
      batch * (is_transposed ? round_up(pixels, COPY_TILE_SIDE) * round_up(channels, COPY_TILE_SIDE)
                             : pixels * padded);
}

gir_conv_staging gir_stage_conv(const gir_conv_shape *s, gir_dtype dtype) {
  double size = (double)gir_dtype_size(dtype), pixels = s->rows * s->columns;
  bool is_weight = s->pass == GIR_CONV_WEIGHT, is_row_major = !s->is_channels_last;
  if (is_row_major && is_pointwise(s) && fmod(pixels, 2) == 0) {
    /* Each image then has a gradient of its own, unless those outweigh the images. */
    double partial_bytes = is_weight ? s->batch * s->inputs * s->outputs * size : 0;
    if (partial_bytes < s->batch * pixels * (s->inputs + s->outputs) * size)
      return (gir_conv_staging){GIR_CONV_BY_IMAGE, .partial_bytes = partial_bytes};
  }
  if (is_thin(s, size) && taps_of(s) <= MOST_LANE_TAPS &&
      (is_weight ? size == 4 : s->pass == GIR_CONV_FORWARD && is_row_major))
    return (gir_conv_staging){GIR_CONV_ON_LANES};
  gir_conv_staging staging = {GIR_CONV_IMPLICIT, .partial_bytes = is_weight ? PARTIAL_BYTES : 0};
  /* With so little to add up, a slower kernel that writes row-major results beats a transpose. */
  bool writes_row_major = s->pass == GIR_CONV_FORWARD && size == 4 && taps_of(s) == 1 &&
                          s->stride > 1 && s->inputs <= MOST_SHALLOW_INPUTS;
  stage(&staging, s->batch, s->input_pixels, s->groups * s->inputs, size, is_row_major);
  stage(&staging, s->batch, pixels, s->groups * s->outputs, size,
        is_row_major && !writes_row_major);
  stage(&staging, s->groups * s->outputs, taps_of(s), s->inputs, size,
        is_row_major && taps_of(s) > 1);
  return staging;
}

/* One kernel on one GPU. */
typedef struct conv {
  const gir_conv_shape *shape;
  const gir_gpu *gpu;
  const double *c, *set;
  gir_sm sm;
  gir_unit unit;
  gir_throttle throttle;
  gir_conv_staging staging;
  double size;      /* Of an element. */
  double memory_us; /* Of the matmul. */
} conv;

static double us_per_byte(const conv *v, double dram_share, double footprint, double cold_share) {
  gir_memory_rates rates = {dram_share, v->c[L2_SHARE], v->c[L2_BYTES_CYCLE]};
  double misses = gir_miss_share(footprint, rates.l2_share * gir_l2_bytes(v->gpu));
  return gir_us_per_byte(v->gpu, &v->sm, rates, cold_share + (1 - cold_share) * misses);
}

static double copies_us(const conv *v, const gir_kernel *kernel) {
  const gir_conv_staging *staging = &v->staging;
  if (staging->copies == 0)
    return 0;
  double bytes = staging->source_bytes + staging->copy_bytes;
  double memory_us =
      bytes * us_per_byte(v, v->c[COPY_SHARE], bytes, fmin(kernel->cold_bytes / bytes, 1));
  double issue_us =
      staging->tile_elements * v->c[COPY_CYCLES] / (v->sm.count * v->sm.cycles_per_us);
  return staging->copies * v->c[COPY_START_US] + gir_overlap_us(memory_us, issue_us);
}

static double matmul_memory_us(const conv *v, const gir_kernel *kernel) {
  const gir_conv_shape *s = v->shape;
  double bytes = kernel->bytes + v->staging.copy_bytes - v->staging.source_bytes;
  if (s->pass != GIR_CONV_DATA && taps_of(s) < s->stride) /* It steps over some pixels. */
    bytes -=
        s->batch * s->input_pixels * s->groups * s->inputs * v->size * (1 - taps_of(s) / s->stride);
  bytes = fmax(bytes, v->size);
  if (v->staging.route == GIR_CONV_BY_IMAGE)
    bytes += 2 * v->staging.partial_bytes;
  double cold_share = v->staging.copies > 0 ? 0 : fmin(kernel->cold_bytes / bytes, 1);
  return bytes * us_per_byte(v, 1 / (1 + v->set[DRAM_COST]), bytes, cold_share);
}

static gir_product by_image_product(const conv *v) {
  const gir_conv_shape *s = v->shape;
  double pixels = s->rows * s->columns, size = v->size;
  if (s->pass == GIR_CONV_WEIGHT)
    return (gir_product){s->batch, s->outputs, s->inputs, pixels, size, size};
  return s->pass == GIR_CONV_DATA
             ? (gir_product){s->batch, pixels, s->inputs, s->outputs, size, size}
             : (gir_product){s->batch, pixels, s->outputs, s->inputs, size, size};
}

static gir_product implicit_product(const conv *v) {
  const gir_conv_shape *s = v->shape;
  double merged = fmax(fmin(v->set[GROUP_CHANNELS] / fmax(s->inputs, s->outputs), s->groups), 1);
  double groups = s->groups / merged, inputs = s->inputs * merged, outputs = s->outputs * merged;
  double pixels = s->batch * s->rows * s->columns, size = v->size;
  double step = s->groups > 1 ? 1 : DEPTH_STEP_BYTES / size;
  if (is_thin(s, size)) {
    inputs = v->set[THIN_BYTES] / size;
    step = 1;
  }
  double width = is_pointwise(s) ? 1 : WIDTH_STEP;
  if (s->pass == GIR_CONV_DATA) {
    double taps = taps_of(s) * pow(s->stride, fmin(v->c[STRIDE_WASTE], 1) - 1);
    return (gir_product){
        groups, pixels * s->stride, round_up(inputs, width), taps * round_up(outputs, step), size,
        size};
  }
  double unfolded = taps_of(s) * round_up(inputs, step);
  return s->pass == GIR_CONV_WEIGHT
             ? (gir_product){groups, unfolded, round_up(outputs, width), pixels, size, size}
             : (gir_product){groups, pixels, round_up(outputs, width), unfolded, size, size};
}

static gir_tiler tiler_of(const conv *v) {
  const gir_conv_shape *s = v->shape;
  const double *c = v->c;
  double slowdown = 1 + v->set[is_pointwise(s) ? POINTWISE_COST : COST];
  if (s->pass == GIR_CONV_WEIGHT && v->size == 4 && !is_pointwise(s) && !is_thin(s, v->size))
    slowdown *= 1 + c[WIDE_WEIGHT_COST];
  if (v->staging.route == GIR_CONV_BY_IMAGE)
    slowdown *= 1 + c[fmod(s->rows * s->columns * v->size, GIR_VECTOR_BYTES) > 0 ? UNALIGNED_COST
                                                                                 : BY_IMAGE_COST];
  /* A tensor core that is held below its chip's rate hides the overheads in its idle cycles. */
  double rate = v->unit.flops_per_us / v->sm.count, full_rate = rate / v->unit.duty;
  return (gir_tiler){
      .sms = v->sm.count,
      .flops_per_us = full_rate / slowdown,
      .idle_us_per_flop = 1 / rate - 1 / full_rate,
      .bytes_per_us = c[SM_BYTES_PER_NS] * 1e3 * v->unit.size,
      .largest_m = 2 * TILE_SIDE,
      .largest_n = TILE_SIDE,
      .short_cost = c[SHORT_COST],
      .narrow_cost = c[NARROW_COST],
      .fill_depth = v->set[FILL_DEPTH],
      .depth_us = v->set[DEPTH_NS] * 1e-3 * v->size / 2 / v->unit.size,
      .split_us = c[is_pointwise(s) ? POINTWISE_SPLIT_US : SPLIT_US],
      .split_cost = c[SPLIT_COST],
      .tail = v->set[TAIL],
  };
}

static double tiled_us(const void *kernel, const gir_tiling *tiling, double best_us) {
  const conv *v = kernel;
  if (tiling->split_us + fmax(tiling->time_us, v->memory_us) >= best_us)
    return INFINITY;
  return tiling->split_us +
         gir_overlap(gir_throttled_us(&v->throttle, tiling->flops, tiling->time_us), v->memory_us,
                     v->c[OVERLAP]);
}

static double on_lanes_us(const conv *v) {
  const gir_conv_shape *s = v->shape;
  double flops = 2 * s->batch * s->rows * s->columns * round_up(s->outputs, LANE_OUTPUTS) *
                 (taps_of(s) * s->inputs + v->c[LANE_FILL_DEPTH]);
  return gir_overlap(flops * (1 + v->c[LANE_COST]) / gir_vector_flops_per_us(v->gpu, GIR_F32),
                     v->memory_us, v->c[OVERLAP]);
}

static double product_us(const conv *v) {
  if (v->staging.route == GIR_CONV_ON_LANES)
    return on_lanes_us(v);
  bool is_by_image = v->staging.route == GIR_CONV_BY_IMAGE;
  gir_product product = is_by_image ? by_image_product(v) : implicit_product(v);
  gir_tiler tiler = tiler_of(v);
  gir_tiling tiling;
  return gir_tile_product(&tiling, &product, &tiler, tiled_us, v) +
         (is_by_image && v->staging.partial_bytes > 0 ? v->c[POINTWISE_SPLIT_US] : 0);
}

static gir_prediction predict(const gir_kernel *kernel, const gir_machine *machine) {
  const gir_conv_shape *s = &kernel->conv;
  const double *c = machine->constants;
  conv v = {s,
            machine->gpu,
            c,
            c + (size_t)s->pass * SET_SIZE,
            gir_sm_of(machine->gpu),
            gir_product_unit(machine->gpu, kernel->dtype, machine->tf32),
            .staging = gir_stage_conv(s, kernel->dtype),
            .size = (double)gir_dtype_size(kernel->dtype)};
  v.throttle =
      gir_throttle_of(v.gpu, &v.unit, (gir_power){c[PJ_PER_FLOP], c[POWER_EXPONENT], c[ONSET_US]});
  v.memory_us = matmul_memory_us(&v, kernel);
  double start_us = v.set[is_pointwise(s) ? POINTWISE_START_US : START_US];
  double copying_us = copies_us(&v, kernel);
  return (gir_prediction){
      .time_us = start_us + copying_us + product_us(&v),
      .bound = gir_longest_bound(kernel->flops / v.unit.flops_per_us, v.memory_us + copying_us,
                                 start_us),
      .lead_us = c[LEAD_US],
      .trail_us = c[TRAIL_US],
      .first_us = c[FIRST_US],
      .launches = 1 + v.staging.copies + (v.staging.partial_bytes > 0),
  };
}

extern const gir_fitted_row gir_tensor_conv_fitted[];

const gir_family gir_tensor_conv_family = {
    "tensor_conv", predict, specs, CONSTANT_COUNT, gir_tensor_conv_fitted, .multiplies = true};
