/* Softmax, layer norm and RMS norm over the last axis, and their gradients.
 *
 * A block of threads takes a row, and reads it once for each statistic and once more to write it.
 * The later reads are free while the rows that an SM holds fit in its share of the caches. Short
 * rows are bound by the barriers between the passes instead. */
#include "cost/model/product_shapes.h"
#include "cost/model/rates.h"
#include "cost/model/sm.h"

#include <math.h>

/* Each of a family's kernels has a set of these. */
enum {
  ROW_CYCLES,  /* A block's barriers and reductions. */
  STEP_CYCLES, /* One load of each thread, in every pass. */
  THREAD_INSTRUCTIONS,
  ELEMENT_INSTRUCTIONS,
  SET_SIZE
};

enum {
  START_US,
  HBM_SHARE,
  GDDR_SHARE,
  L2_SHARE,
  L2_BYTES_CYCLE,
  KEPT_SHARE,
  REREAD_L1_SHARE,
  REREAD_L2_SHARE,
  DRAM_STEP,  /* The share by which a step is longer if its data is in DRAM. */
  WIDE_ROW,   /* A factor on a row's fixed costs in f32, where fewer blocks are resident. */
  LATER_ROWS, /* The time of a row after the first wave, against one of that wave. */
  STEP_INSTRUCTIONS,
  OVERLAP,
  LEAD_US,
  TRAIL,
  AMD_LEAD_US, /* ROCm's calls return at once, and so have no trail. */
  BLOCK,
  RMS_NORM_COUNT = BLOCK + SET_SIZE,
  GRADIENT = RMS_NORM_COUNT,

  WARP = GRADIENT + SET_SIZE,
  WARP_GRADIENT = WARP + SET_SIZE,
  REGISTERS = WARP_GRADIENT + SET_SIZE,
  LOG_SHARE = REGISTERS + SET_SIZE, /* Of the instructions: a log_softmax need not divide. */
  SOFTMAX_COUNT,

  UNCENTERED = GRADIENT + SET_SIZE,
  UNCENTERED_GRADIENT = UNCENTERED + SET_SIZE,
  SUMS_START_US = UNCENTERED_GRADIENT + SET_SIZE,
  SUMS_BIAS_COST,
  SUMS_CYCLES, /* For a step down the columns. */
  SUMS_SPLIT_US,
  LAYER_NORM_COUNT
};

/* clang-format off */
#define SET(set, name, row, step, thread, element, spread)                                         \
  [(set) + ROW_CYCLES] = {name "row_cycles", row, 0.7, 0.15, 0.1},                                 \
  [(set) + STEP_CYCLES] = {name "step_cycles", step, 0.7, 0.15, 0.1},                              \
  [(set) + THREAD_INSTRUCTIONS] = {name "thread_instructions", thread, 0.7, spread, 0.1},          \
  [(set) + ELEMENT_INSTRUCTIONS] = {name "element_instructions", element, 0.7, spread, 0.1}
#define COMMON(free, dram_step)                                                                    \
  [START_US] = {"start_us", 1.7, 0.3, 0.05, 0.05},                                                 \
  [HBM_SHARE] = {"hbm_share", 0.87, 0.05, 0.03, 0.04},                                             \
  [GDDR_SHARE] = {"gddr_share", 0.8, 0.05, 0.03, 0.04},                                            \
  [L2_SHARE] = {"l2_share", 0.8, 0.3, 0.1, 0.1},                                                   \
  [L2_BYTES_CYCLE] = {"l2_bytes_cycle", 28, 0.1, 0.05, 0.05},                                      \
  [KEPT_SHARE] = {"kept_share", 0.1, 0.7, 0.3, 0.3},                                               \
  [REREAD_L1_SHARE] = {"reread_l1_share", 1, 0.4, 0.15, 0.1},                                      \
  [REREAD_L2_SHARE] = {"reread_l2_share", 0.6, 0.4, 0.15, 0.1},                                    \
  [DRAM_STEP] = {"dram_step", dram_step, 0.3, 0.15, 0.1},                                          \
  [WIDE_ROW] = {"wide_row", 1, 0.2 * (free)},                                                      \
  [LATER_ROWS] = {"later_rows", 1, 0.3 * (free), 0.1 * (free)},                                    \
  [STEP_INSTRUCTIONS] = {"step_instructions", 40, 0.7, 0.15, 0.1},                                 \
  [OVERLAP] = {"overlap", 6, 0.4 * (free), 0.3 * (free)},                                          \
  [LEAD_US] = {"lead_us", 22, 0.5, 0.02, 0.2},                                                     \
  [TRAIL] = {"trail", 0.5, 0.5, 0.05, 0.15},                                                       \
  [AMD_LEAD_US] = {"amd_lead_us", 20, 0.5, 0.02, 0.2},                                             \
  SET(BLOCK, "", 2000, 700, 200, 30, 0.15)
/* clang-format on */

/* It was measured on too few GPUs and dtypes to move every constant. */
static const gir_constant_spec rms_norm_specs[RMS_NORM_COUNT] = {COMMON(0, 1)};

static const gir_constant_spec softmax_specs[SOFTMAX_COUNT] = {
    COMMON(1, 0.4),
    SET(GRADIENT, "gradient_", 2000, 500, 80, 10, 0.15),
    SET(WARP, "warp_", 1000, 100, 20, 25, 0.3),
    SET(WARP_GRADIENT, "warp_gradient_", 500, 80, 30, 15, 0.15),
    SET(REGISTERS, "registers_", 2000, 200, 120, 60, 0.3),
    [LOG_SHARE] = {"log_share", 0.8, 0.3},
};

static const gir_constant_spec layer_norm_specs[LAYER_NORM_COUNT] = {
    COMMON(1, 0.4),
    SET(GRADIENT, "gradient_", 1500, 700, 130, 20, 0.15),
    SET(UNCENTERED, "uncentered_", 1000, 700, 130, 10, 0.15),
    SET(UNCENTERED_GRADIENT, "uncentered_gradient_", 1000, 700, 110, 15, 0.15),
    [SUMS_BIAS_COST] = {"sums_bias_cost", 0.2, 0.7},
    [SUMS_START_US] = {"sums_start_us", 2, 0.5},
    [SUMS_CYCLES] = {"sums_cycles", 1400, 0.5},
    [SUMS_SPLIT_US] = {"sums_split_us", 12, 0.7},
};

enum { MOST_THREADS = 1024, NORM_VECTOR = 4, LAYER_NORM_WARPS = 4 };
/* The longest rows that PyTorch's softmax keeps in a warp's registers, in a block's, and in shared
 * memory. */
enum { MOST_WARP_COLUMNS = 1024, MOST_REGISTER_STEPS = 9, MOST_SHARED_BYTES = 48 << 10 };
/* A block sums so many columns of a norm's gradient, so many rows at a time. */
enum { SUMS_COLUMNS = 32, SUMS_ROWS = 256, MOST_UNSPLIT_ROWS = 65536 };

/* How a library lays a row over threads. */
typedef struct row_plan {
  int set;
  double threads;
  double steps;   /* Loads by each thread, one after another, in one pass. */
  double rereads; /* Of each input. */
  double columns; /* As padded, if they are all in registers; else 0. */
  bool is_scalar; /* It loads one element at a time, so a thread's work is within its waits. */
} row_plan;

typedef row_plan planner(const gir_kernel *kernel, const gir_sm *sm);

static double power_of_two_above(double x) { return exp2(ceil(log2(x))); }

/* Recent releases of PyTorch keep rows of middle length on the SM. The GPUs before Hopper were
 * measured with one that did not, and their constants are those of its kernels. */
static bool has_cached_kernels(const gir_sm *sm) { return sm->nvidia_version >= GIR_HOPPER; }

/* What is left of a long row after whole steps of vectors is loaded one element at a time. */
static row_plan long_softmax_plan(const gir_kernel *kernel, const gir_sm *sm) {
  const gir_rows_shape *s = &kernel->rows;
  bool is_gradient = s->inputs > 1;
  double size = (double)gir_dtype_size(kernel->dtype), vector = GIR_VECTOR_BYTES / size;
  double threads = (is_gradient || !has_cached_kernels(sm)) && !sm->is_amd
                       ? power_of_two_above(fmin(floor(s->columns / vector), MOST_THREADS) / 2)
                       : MOST_THREADS;
  double whole = floor(s->columns / (vector * threads));
  bool is_aligned = fmod(s->columns, vector) == 0;
  if (is_aligned && s->columns * size <= MOST_SHARED_BYTES && has_cached_kernels(sm))
    return (row_plan){is_gradient ? GRADIENT : BLOCK, threads, ceil(s->columns / vector / threads)};
  double rest = ceil(s->columns / threads - vector * whole) + !is_aligned;
  return (row_plan){is_gradient ? GRADIENT : BLOCK, threads, whole + rest, is_gradient ? 0.5 : 2};
}

static row_plan softmax_plan(const gir_kernel *kernel, const gir_sm *sm) {
  const gir_rows_shape *s = &kernel->rows;
  bool is_gradient = s->inputs > 1;
  bool is_cached = !is_gradient && has_cached_kernels(sm);
  double padded = power_of_two_above(s->columns), steps = ceil(s->columns / MOST_THREADS);
  double threads = fmin(padded, sm->warp);
  row_plan plan;
  if (s->columns <= (is_cached ? 2 : 1) * MOST_WARP_COLUMNS)
    plan = (row_plan){is_gradient ? WARP_GRADIENT : WARP, threads, padded / threads, 0, padded};
  else if (is_cached && steps <= MOST_REGISTER_STEPS)
    plan = (row_plan){REGISTERS, MOST_THREADS, steps, 0, steps * MOST_THREADS};
  else
    plan = long_softmax_plan(kernel, sm);
  return plan;
}

static row_plan layer_norm_plan(const gir_kernel *kernel, const gir_sm *sm) {
  const gir_rows_shape *s = &kernel->rows;
  double threads = LAYER_NORM_WARPS * sm->warp;
  double vector = fmod(s->columns, NORM_VECTOR) == 0 ? NORM_VECTOR : 1;
  static const int sets[2][2] = {{BLOCK, GRADIENT}, {UNCENTERED, UNCENTERED_GRADIENT}};
  return (row_plan){sets[kernel->family == GIR_FAMILY_RMS_NORM][s->inputs > 1], threads,
                    ceil(s->columns / (vector * threads)), 1};
}

/* As in vLLM, whose kernel the measurements are of. */
static row_plan rms_norm_plan(const gir_kernel *kernel, const gir_sm *sm) {
  double threads = fmin(ceil(kernel->rows.columns / sm->warp) * sm->warp, MOST_THREADS);
  return (row_plan){BLOCK, threads, ceil(kernel->rows.columns / threads), 1, .is_scalar = true};
}

/* A generated kernel holds a row in registers if it can, and else finds its statistics at once. */
static row_plan generated_plan(const gir_kernel *kernel) {
  bool is_long = kernel->rows.columns > MOST_REGISTER_STEPS * MOST_THREADS;
  return (row_plan){BLOCK, is_long ? MOST_THREADS : 1, 0, is_long};
}

/* A second kernel sums down the columns of dy and x, for the gradients of the scale and bias. */
static double column_sums_us(const gir_kernel *kernel, const double *c, const gir_sm *sm,
                             double byte_us) {
  const gir_rows_shape *s = &kernel->rows;
  bool is_split = s->rows > MOST_UNSPLIT_ROWS;
  double waves = fmax(ceil(s->columns / SUMS_COLUMNS) / sm->count, is_split ? 0 : 1);
  double steps_us = waves * ceil(s->rows / SUMS_ROWS) * c[SUMS_CYCLES] / sm->cycles_per_us;
  steps_us *= 1 + (kernel->family == GIR_FAMILY_LAYER_NORM ? c[SUMS_BIAS_COST] : 0);
  return c[SUMS_START_US] + is_split * c[SUMS_SPLIT_US] +
         gir_overlap(kernel->bytes * 2 / 3 * byte_us, steps_us, c[OVERLAP]);
}

static gir_prediction predict(const gir_kernel *kernel, const gir_machine *machine,
                              planner *make_plan) {
  const double *c = machine->constants;
  const gir_gpu *gpu = machine->gpu;
  const gir_rows_shape *s = &kernel->rows;
  gir_sm sm = gir_sm_of(gpu);
  bool is_generated = kernel->library == GIR_LIBRARY_TRITON;
  row_plan plan = is_generated ? generated_plan(kernel) : make_plan(kernel, &sm);
  const double *set = c + plan.set;
  double rows_on_sm = ceil(s->rows / sm.count);
  double resident = fmin(rows_on_sm, sm.threads / plan.threads);

  gir_memory_rates rates = {c[sm.has_hbm ? HBM_SHARE : GDDR_SHARE], c[L2_SHARE], c[L2_BYTES_CYCLE],
                            c[KEPT_SHARE]};
  double dram_share = gir_dram_share(kernel, gpu, rates);
  double byte_us = gir_us_per_byte(gpu, &sm, rates, dram_share);
  double cache =
      c[REREAD_L1_SHARE] * sm.l1_bytes + c[REREAD_L2_SHARE] * gir_l2_bytes(gpu) / sm.count;
  double rereads = plan.rereads * gir_miss_share(resident * kernel->bytes / s->rows, cache);
  double memory_us = kernel->bytes * (1 + rereads * s->inputs / (s->inputs + 1)) * byte_us;

  double share = is_generated ? 0 : s->is_log ? c[LOG_SHARE] : 1;
  bool is_wide = gir_width_of(kernel->dtype) == GIR_WIDE && s->inputs == 1;
  double fixed = is_wide ? c[WIDE_ROW] : 1;
  double loops = plan.columns > 0 ? 0 : plan.steps;
  double instructions =
      share * (plan.threads * (fixed * set[THREAD_INSTRUCTIONS] + loops * c[STEP_INSTRUCTIONS]) +
               fmax(plan.columns, s->columns) * set[ELEMENT_INSTRUCTIONS]);
  double step_cycles = plan.columns > 0 ? share * set[STEP_CYCLES]
                                        : set[STEP_CYCLES] * (1 + dram_share * c[DRAM_STEP]);
  double row_cycles = fixed * set[ROW_CYCLES] + plan.steps * step_cycles;
  double slowdown =
      gir_vector_flops_per_us(gpu, GIR_F32) / gir_vector_flops_per_us(gpu, kernel->dtype);
  double compute_us = rows_on_sm * instructions * slowdown / sm.issue_width / sm.cycles_per_us;
  double latency_us =
      (1 + (rows_on_sm / resident - 1) * c[LATER_ROWS]) * row_cycles / sm.cycles_per_us;
  double busy_us = plan.is_scalar
                       ? gir_overlap_us(memory_us, fmax(compute_us, latency_us))
                       : gir_overlap(gir_overlap_us(memory_us, compute_us), latency_us, c[OVERLAP]);
  bool has_sums = s->sums_columns && !is_generated;
  return (gir_prediction){
      .time_us = c[START_US] + busy_us + (has_sums ? column_sums_us(kernel, c, &sm, byte_us) : 0),
      .bound = gir_longest_bound(compute_us, memory_us, fmax(latency_us, c[START_US])),
      .lead_us = c[sm.is_amd ? AMD_LEAD_US : LEAD_US],
      .trail_us = sm.is_amd ? 0 : c[LEAD_US] * c[TRAIL],
      .launches = 1 + has_sums};
}

static gir_prediction predict_softmax(const gir_kernel *kernel, const gir_machine *machine) {
  return predict(kernel, machine, softmax_plan);
}

static gir_prediction predict_layer_norm(const gir_kernel *kernel, const gir_machine *machine) {
  return predict(kernel, machine, layer_norm_plan);
}

static gir_prediction predict_rms_norm(const gir_kernel *kernel, const gir_machine *machine) {
  return predict(kernel, machine, rms_norm_plan);
}

extern const gir_fitted_row gir_softmax_fitted[];
const gir_family gir_softmax_family = {"softmax", predict_softmax, softmax_specs, SOFTMAX_COUNT,
                                       gir_softmax_fitted};
extern const gir_fitted_row gir_layer_norm_fitted[];
const gir_family gir_layer_norm_family = {"layer_norm", predict_layer_norm, layer_norm_specs,
                                          LAYER_NORM_COUNT, gir_layer_norm_fitted};
extern const gir_fitted_row gir_rms_norm_fitted[];
const gir_family gir_rms_norm_family = {"rms_norm", predict_rms_norm, rms_norm_specs,
                                        RMS_NORM_COUNT, gir_rms_norm_fitted};
