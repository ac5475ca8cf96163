/* Convolutions with one input channel in each group. They have no matmul in them, so they run on
 * the lanes, and instructions set their pace. */
#include "cost/model/rates.h"
#include "cost/model/sm.h"

#include <math.h>

/* Each pass has a set of these for PyTorch's own kernels, and one for cuDNN's. */
enum {
  ELEMENT_CYCLES,  /* Of an SM, for each element that the pass walks over. */
  TAP_CYCLES,      /* More, for each tap of a filter that the kernel was unrolled for, */
  LOOP_TAP_CYCLES, /* or of any other. */
  TAP_NS,          /* The least time for each tap, however few the elements. */
  SET_SIZE
};

enum {
  NATIVE = 0,
  CUDNN = GIR_CONV_PASS_COUNT * SET_SIZE,
  START_US = 2 * CUDNN,
  DRAM_SHARE,
  OVERLAP,
  SUM_STEP_NS,      /* PyTorch's weight gradient has a block for each tap, which adds up a batch. */
  SUM_BLOCK_CYCLES, /* For each warp of such a block. */
  SECOND_KERNEL_US, /* cuDNN's adds up partial sums. */
  STRIDE_POWER,     /* With a stride, cuDNN's taps share fewer loads. */
  HALO_PIXELS,      /* Its tiles cost as much as an image with this many more rows and columns. */
  WIDE_COST,        /* These are factors on its cycles: for f32, */
  F16_COST,         /* for the gradients of f16, some of which use tensor cores, */
  ROW_MAJOR_COST,   /* and for images that are not channels last. */
  WIDE_LOOP_TAP_CYCLES, /* It has no good kernel for the gradient of f32 filters that are large, or
                           that pass over small images. */
  FIRST_US,
  LEAD_US,
  TRAIL_US,
  CONSTANT_COUNT
};

#define SET(first, name, element_cycles, tap_cycles, loop_tap_cycles, tap_ns)                      \
  [first] = {name "_element_cycles", element_cycles, 0.7}, {name "_tap_cycles", tap_cycles, 0.7},  \
  {name "_loop_tap_cycles", loop_tap_cycles, 0.7}, {                                               \
    name "_tap_ns", tap_ns, 1                                                                      \
  }

static const gir_constant_spec specs[CONSTANT_COUNT] = {
    SET(NATIVE + GIR_CONV_FORWARD * SET_SIZE, "native_forward", 1.5, 0.12, 0.15, 100),
    SET(NATIVE + GIR_CONV_DATA * SET_SIZE, "native_data", 4, 0.04, 0.15, 100),
    SET(NATIVE + GIR_CONV_WEIGHT * SET_SIZE, "native_weight", 0.1, 0.37, 0.37, 30),
    SET(CUDNN + GIR_CONV_FORWARD * SET_SIZE, "cudnn_forward", 0.2, 0.03, 0.03, 200),
    SET(CUDNN + GIR_CONV_DATA * SET_SIZE, "cudnn_data", 0.3, 0.06, 0.08, 100),
    SET(CUDNN + GIR_CONV_WEIGHT * SET_SIZE, "cudnn_weight", 0.4, 0.02, 0.02, 100),
    [START_US] = {"start_us", 2.5, 0.3},
    [DRAM_SHARE] = {"dram_share", 0.85, 0.05, 0.01, 0.01},
    [OVERLAP] = {"overlap", 3, 0.3},
    [SUM_STEP_NS] = {"sum_step_ns", 200, 0.7},
    [SUM_BLOCK_CYCLES] = {"sum_block_cycles", 30, 1},
    [SECOND_KERNEL_US] = {"second_kernel_us", 3, 0.5},
    [STRIDE_POWER] = {"stride_power", 0.8, 0.3},
    [HALO_PIXELS] = {"halo_pixels", 2, 0.7},
    [WIDE_COST] = {"wide_cost", 1.4, 0.3},
    [F16_COST] = {"f16_cost", 0.7, 0.3},
    [ROW_MAJOR_COST] = {"row_major_cost", 1.6, 0.3},
    [WIDE_LOOP_TAP_CYCLES] = {"wide_loop_tap_cycles", 1, 1},
    [FIRST_US] = {"first_us", 100},
    [LEAD_US] = {"lead_us", 25},
    [TRAIL_US] = {"trail_us", 14},
};

enum { MOST_UNROLLED_TAPS = 25, SMALL_WIDTH = 16, WARP = 32, MOST_WARPS = 32 };

/* What a kernel asks of the SMs, and the time of the longest chain of steps in it. */
typedef struct demand {
  double cycles, chain_us;
} demand;

static double taps_of(const gir_conv_shape *s) { return s->height * s->width; }

static double tap_cycles(const gir_conv_shape *s, const double *set) {
  return taps_of(s) * set[taps_of(s) > MOST_UNROLLED_TAPS ? LOOP_TAP_CYCLES : TAP_CYCLES];
}

/* The data's gradient walks over the input, and the other passes over the output. */
static double pixels_of(const gir_conv_shape *s) {
  return s->pass == GIR_CONV_DATA ? s->input_pixels : s->rows * s->columns;
}

static demand native_demand(const gir_conv_shape *s, double sms, const double *c) {
  const double *set = c + NATIVE + (size_t)s->pass * SET_SIZE;
  double channels = s->groups * s->outputs, pixels = pixels_of(s);
  demand d = {0, taps_of(s) * set[TAP_NS] * 1e-3};
  if (s->pass == GIR_CONV_WEIGHT) { /* A warp takes an image at a time. */
    double warps = fmin(s->batch, MOST_WARPS);
    pixels = ceil(pixels / WARP) * WARP;
    d.cycles = channels * taps_of(s) * warps * c[SUM_BLOCK_CYCLES];
    d.chain_us += ceil(s->batch / warps) * pixels / WARP * c[SUM_STEP_NS] * 1e-3;
  }
  d.cycles += s->batch * channels * pixels * (set[ELEMENT_CYCLES] + tap_cycles(s, set));
  if (s->pass == GIR_CONV_WEIGHT) {
    double waves = channels * taps_of(s) / sms;
    d.cycles *= gir_paid_waves(waves, 1) / waves;
  }
  return d;
}

static demand cudnn_demand(const gir_conv_shape *s, gir_dtype dtype, const double *c) {
  const double *set = c + CUDNN + (size_t)s->pass * SET_SIZE;
  bool is_wide = gir_width_of(dtype) == GIR_WIDE;
  double each = set[ELEMENT_CYCLES] + tap_cycles(s, set);
  if (is_wide && s->pass == GIR_CONV_WEIGHT &&
      (taps_of(s) > MOST_UNROLLED_TAPS || s->columns < SMALL_WIDTH))
    each = taps_of(s) * c[WIDE_LOOP_TAP_CYCLES];
  else if (s->pass != GIR_CONV_DATA)
    each *= pow(s->stride, c[STRIDE_POWER]);
  each *= is_wide                                           ? c[WIDE_COST]
          : dtype == GIR_F16 && s->pass != GIR_CONV_FORWARD ? c[F16_COST]
                                                            : 1;
  each *= s->is_channels_last ? 1 : c[ROW_MAJOR_COST];
  double pixels = pixels_of(s) * (1 + c[HALO_PIXELS] / s->columns) *
                  (s->rows > 1 ? 1 + c[HALO_PIXELS] / s->rows : 1);
  return (demand){s->batch * s->groups * s->outputs * pixels * each,
                  taps_of(s) * set[TAP_NS] * 1e-3};
}

static gir_prediction predict(const gir_kernel *kernel, const gir_machine *machine) {
  enum { LEAST_TILED_WIDTH = 8 };
  const gir_conv_shape *s = &kernel->conv;
  const double *c = machine->constants;
  gir_sm sm = gir_sm_of(machine->gpu);
  /* On narrow row-major images, cuDNN too has a thread for each result. */
  bool is_tiled = kernel->library == GIR_LIBRARY_CUDNN &&
                  (s->is_channels_last || s->columns >= LEAST_TILED_WIDTH);
  demand d = is_tiled ? cudnn_demand(s, kernel->dtype, c) : native_demand(s, sm.count, c);
  double issue = fmax(d.cycles / (sm.count * sm.cycles_per_us),
                      kernel->flops / gir_vector_flops_per_us(machine->gpu, kernel->dtype));
  double memory = kernel->bytes / (gir_memory_bytes_per_us(machine->gpu) * c[DRAM_SHARE]);
  bool has_second_kernel = is_tiled && s->pass == GIR_CONV_WEIGHT;
  double latency = c[START_US] + (has_second_kernel ? c[SECOND_KERNEL_US] : 0);
  return (gir_prediction){
      .time_us = latency + gir_overlap(gir_overlap_us(issue, memory), d.chain_us, c[OVERLAP]),
      .bound = gir_longest_bound(issue, memory, latency + d.chain_us),
      .lead_us = c[LEAD_US],
      .trail_us = c[TRAIL_US],
      .first_us = c[FIRST_US],
      .launches = 1 + has_second_kernel,
  };
}

extern const gir_fitted_row gir_depthwise_fitted[];

const gir_family gir_depthwise_family = {"depthwise", predict, specs, CONSTANT_COUNT,
                                         gir_depthwise_fitted};
