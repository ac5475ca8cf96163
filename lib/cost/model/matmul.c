/* Matrix products, as cuBLAS and rocBLAS run them: waves of tiles, at the clock that the power
 * limit allows, side by side with the traffic to DRAM. */
#include "cost/model/power.h"
#include "cost/model/rates.h"
#include "cost/model/sm.h"

#include <math.h>

/* Kernels for f32 and f64 have one set of these, and kernels for tensor cores another. A cost is a
 * share by which something takes longer than its peak rate allows. gir_tiler explains its own. */
enum {
  START_US,
  LOOP_COST,
  SHORT_COST,
  NARROW_COST,
  BATCHED_LOOP_COST, /* Libraries have fewer kernels for batches, and tune them less. */
  BATCHED_SHORT_COST,
  BATCHED_NARROW_COST,
  SMALL_MATRIX_COST, /* Some choose a kernel for one matrix, as if the batch were not there. */
  SM_BYTES_PER_NS,
  TRIM,
  FILL_NS, /* For each tile. */
  DEPTH_NS,
  SPLIT_US,
  SPLIT_COST,
  TAIL,
  FIT,
  PJ_PER_FLOP,
  ONSET_US,
  DRAM_COST,
  DRAM_RAMP_US, /* DRAM is not busy while the first tiles start and the last ones end. */
  OPERAND_L2_SHARE,
  RESULT_L2_SHARE,
  REREAD,
  STORE_SHARE, /* Of the time to store the result, during which nothing is multiplied. */
  OVERLAP,
  DRIFT_COST,      /* Over a long k the tiles of a wave drift apart, and share less through L2. */
  DRIFT_LEAK,      /* The share of what tiles reload that then comes from DRAM. */
  MISALIGNED_LEAK, /* Likewise if rows straddle cache lines. */
  MISALIGNED_LOAD_COST,
  MISALIGNED_LINE_COST, /* These two are for each halving of the alignment. */
  MISALIGNED_STORE_SHARE,
  SET_SIZE
};

enum {
  WIDE = 0,
  TENSOR = SET_SIZE,
  DRIFT_DEPTH = 2 * SET_SIZE,
  SECTOR_COST, /* f32 tiles read a single sector of each row at a time, which DRAM serves poorly. */
  POWER_EXPONENT,
  SHARED_ISSUE_COST,
  BATCHED_SHARED_ISSUE_COST,
  BIAS_US,
  BIAS_FILL, /* The share by which a tile then takes longer to store. */
  COLD_US,   /* The first loads wait longer if they come from DRAM. */
  MISALIGNED_FEED_COST,
  MISALIGNED_TURN_COST, /* Operands that run along k, and are loaded an element at a time. */
  F16_COST,             /* Against bf16, which has fewer bits to multiply, */
  F16_POWER,            /* and so draws less power by this factor. */
  TF32_START_US,
  TF32_DEPTH, /* These two are factors. */
  TF32_FILL,
  TF32_TURN_COST, /* Hopper reads TF32 only along k, and must turn any other operand first. */
  TF32_BOTH_TURN_COST,
  GROUPED_START_US, /* A kernel works out the groups' shapes. */
  GROUPED_COST,
  GROUPED_PADDING, /* In rows, which a group's last tile wastes. */
  GROUPED_FILL,
  GROUPED_DRAM_COST,
  INTEGER_COST, /* cuBLAS has only Ampere's kernels for i8. */
  BYTE_COST,    /* These are for 8-bit kernels. */
  SERVING_COST, /* Of a server's own kernels, which also quantize the first operand. */
  BYTE_FILL,    /* These three are factors. */
  BYTE_DEPTH,
  BYTE_DRIFT,
  QUANTIZE_US,
  QUANTIZE_COLUMN_NS,
  QUANTIZE_PASSES,
  DEQUANTIZE_COST,
  LEAD_US,
  BIAS_LEAD_US,
  TRAIL_US,
  CONSTANT_COUNT
};

/* Those without a doubt are estimates, since no measurement bears on them. */
static const gir_constant_spec specs[CONSTANT_COUNT] = {
    [WIDE + START_US] = {"wide_start_us", 4, 0.2, 0.1, 0.1},
    [WIDE + LOOP_COST] = {"wide_loop_cost", 0.12, 0.5, 0.2, 0.4},
    [WIDE + SHORT_COST] = {"wide_short_cost", 0.08, 0.7, 0.3, 0.2},
    [WIDE + NARROW_COST] = {"wide_narrow_cost", 0.08, 0.7, 0.3, 0.2},
    [WIDE + BATCHED_LOOP_COST] = {"wide_batched_loop_cost", 0.08, 0.5, 0.3, 0.3},
    [WIDE + BATCHED_SHORT_COST] = {"wide_batched_short_cost", 0.25, 0.7, 0.5, 0.3},
    [WIDE + BATCHED_NARROW_COST] = {"wide_batched_narrow_cost", 0.25, 0.7, 0.5, 0.3},
    [WIDE + SMALL_MATRIX_COST] = {"wide_small_matrix_cost", 0.05, 1, 1, 0.3},
    [WIDE + SM_BYTES_PER_NS] = {"wide_sm_bytes_per_ns", 30, 0.5, 0.15, 0.1},
    [WIDE + TRIM] = {"wide_trim", 0.1, 0.5, 0.3, 0.3},
    [WIDE + FILL_NS] = {"wide_fill_ns", 1500, 0.7, 0.3, 0.3},
    [WIDE + DEPTH_NS] = {"wide_depth_ns", 40, 0.7, 0.2, 0.1},
    [WIDE + SPLIT_US] = {"wide_split_us", 5, 0.1, 0.05, 0.05},
    [WIDE + SPLIT_COST] = {"wide_split_cost", 0.2, 0.7, 0.5, 0.3},
    [WIDE + TAIL] = {"wide_tail", 0.8, 0.3, 0.1, 0.1},
    [WIDE + FIT] = {"wide_fit", 0.1, 0.7, 0.3, 0.3},
    [WIDE + PJ_PER_FLOP] = {"wide_pj_per_flop", 7, 0.3, 0.03, 0.15},
    [WIDE + ONSET_US] = {"wide_onset_us", 500, 1, 0.2, 0.2},
    [WIDE + DRAM_COST] = {"wide_dram_cost", 0.2, 0.3, 0.2, 0.2},
    [WIDE + DRAM_RAMP_US] = {"wide_dram_ramp_us", 4, 0.5},
    [WIDE + OPERAND_L2_SHARE] = {"wide_operand_l2_share", 0.5, 0.3},
    [WIDE + RESULT_L2_SHARE] = {"wide_result_l2_share", 0.5, 0.1},
    [WIDE + REREAD] = {"wide_reread", 1, 0.5, 0.3, 0.4},
    [WIDE + STORE_SHARE] = {"wide_store_share", 0.2, 1, 0.4, 0.3},
    [WIDE + OVERLAP] = {"wide_overlap", 3, 0.5, 0.15, 0.1},
    [WIDE + DRIFT_COST] = {"wide_drift_cost", 0.2, 1, 0.5, 0.5},
    [WIDE + DRIFT_LEAK] = {"wide_drift_leak", 0.2, 1, 0.5, 0.5},
    [WIDE + MISALIGNED_LOAD_COST] = {"wide_misaligned_load_cost", 0.02, 1, 0.4, 0.5},
    [WIDE + MISALIGNED_LINE_COST] = {"wide_misaligned_line_cost", 0.1, 1, 0.4, 0.5},
    [WIDE + MISALIGNED_STORE_SHARE] = {"wide_misaligned_store_share", 0.1, 0.5, 0.2, 0.2},
    [WIDE + MISALIGNED_LEAK] = {"wide_misaligned_leak", 0.1, 1, 0.5, 0.7},

    [TENSOR + START_US] = {"tensor_start_us", 2.5, 0.5, 0.15, 0.1},
    [TENSOR + LOOP_COST] = {"tensor_loop_cost", 0.1, 0.5, 0.2, 0.2},
    [TENSOR + SHORT_COST] = {"tensor_short_cost", 0.15, 0.7, 0.3, 0.2},
    [TENSOR + NARROW_COST] = {"tensor_narrow_cost", 0.05, 0.7, 0.3, 0.2},
    [TENSOR + BATCHED_LOOP_COST] = {"tensor_batched_loop_cost", 0.15, 0.7},
    [TENSOR + BATCHED_SHORT_COST] = {"tensor_batched_short_cost", 0.3, 0.7},
    [TENSOR + BATCHED_NARROW_COST] = {"tensor_batched_narrow_cost", 0.08, 0.7},
    [TENSOR + SMALL_MATRIX_COST] = {"tensor_small_matrix_cost", 0.01},
    [TENSOR + SM_BYTES_PER_NS] = {"tensor_sm_bytes_per_ns", 50, 0.5, 0.2, 0.1},
    [TENSOR + TRIM] = {"tensor_trim", 0.3, 0.7, 0.4, 0.2},
    [TENSOR + FILL_NS] = {"tensor_fill_ns", 1500, 0.7, 0.3, 0.2},
    [TENSOR + DEPTH_NS] = {"tensor_depth_ns", 2, 0.7, 0.3, 0.1},
    [TENSOR + SPLIT_US] = {"tensor_split_us", 2.5, 0.7, 0.3, 0.2},
    [TENSOR + SPLIT_COST] = {"tensor_split_cost", 0.05, 1, 0.5, 0.2},
    [TENSOR + TAIL] = {"tensor_tail", 0.8, 0.3, 0.1, 0.1},
    [TENSOR + FIT] = {"tensor_fit", 0.3, 0.7, 0.4, 0.2},
    [TENSOR + PJ_PER_FLOP] = {"tensor_pj_per_flop", 1.3, 0.3, 0.08, 0.12},
    [TENSOR + ONSET_US] = {"tensor_onset_us", 300, 1, 0.3, 0.2},
    [TENSOR + DRAM_COST] = {"tensor_dram_cost", 0.15, 0.4, 0.15, 0.2},
    [TENSOR + DRAM_RAMP_US] = {"tensor_dram_ramp_us", 3, 1, 0.5, 0.3},
    [TENSOR + OPERAND_L2_SHARE] = {"tensor_operand_l2_share", 0.1, 0.5, 0.3, 0.1},
    [TENSOR + RESULT_L2_SHARE] = {"tensor_result_l2_share", 0.4, 0.5, 0.4, 0.2},
    [TENSOR + REREAD] = {"tensor_reread", 0.7, 0.7, 0.3, 0.2},
    [TENSOR + STORE_SHARE] = {"tensor_store_share", 0.2, 1, 0.4, 0.3},
    [TENSOR + OVERLAP] = {"tensor_overlap", 3, 0.5, 0.15, 0.1},
    [TENSOR + DRIFT_COST] = {"tensor_drift_cost", 0.03, 1, 0.4, 0.3},
    [TENSOR + DRIFT_LEAK] = {"tensor_drift_leak", 0.01, 1, 0.4, 0.3},
    [TENSOR + MISALIGNED_LOAD_COST] = {"tensor_misaligned_load_cost", 0.24, 0.5},
    [TENSOR + MISALIGNED_LINE_COST] = {"tensor_misaligned_line_cost", 0.05, 1},
    [TENSOR + MISALIGNED_STORE_SHARE] = {"tensor_misaligned_store_share", 0.1, 1},
    [TENSOR + MISALIGNED_LEAK] = {"tensor_misaligned_leak", 0.001},

    [DRIFT_DEPTH] = {"drift_depth", 30000, 0.2, 0.15, 0.15},
    [SECTOR_COST] = {"sector_cost", 0.2, 1, 0.4, 0.8},
    [POWER_EXPONENT] = {"power_exponent", 0.55, 0.1},

    [SHARED_ISSUE_COST] = {"shared_issue_cost", 0.15, 0.2},
    [BATCHED_SHARED_ISSUE_COST] = {"batched_shared_issue_cost", 0.1, 0.3, 0.4},
    [BIAS_US] = {"bias_us", 0.3, 1},
    [BIAS_FILL] = {"bias_fill", 0.3, 1},
    [COLD_US] = {"cold_us", 0.6, 0.7},
    [MISALIGNED_FEED_COST] = {"misaligned_feed_cost", 0.3, 1},
    [MISALIGNED_TURN_COST] = {"misaligned_turn_cost", 0.3, 0.5},
    [F16_COST] = {"f16_cost", 0.03, 0.4, 0.3},
    [F16_POWER] = {"f16_power", 1.15, 0.1},
    [TF32_START_US] = {"tf32_start_us", 1, 1},
    [TF32_DEPTH] = {"tf32_depth", 3, 0.7},
    [TF32_FILL] = {"tf32_fill", 1.5, 0.7},
    [TF32_TURN_COST] = {"tf32_turn_cost", 0.15, 0.7},
    [TF32_BOTH_TURN_COST] = {"tf32_both_turn_cost", 0.5, 0.7},
    [GROUPED_START_US] = {"grouped_start_us", 6, 0.7},
    [GROUPED_COST] = {"grouped_cost", 0.05, 1},
    [GROUPED_PADDING] = {"grouped_padding", 64, 0.5},
    [GROUPED_FILL] = {"grouped_fill", 2, 0.7},
    [GROUPED_DRAM_COST] = {"grouped_dram_cost", 0.05, 1},
    [INTEGER_COST] = {"integer_cost", 0.3, 0.7},
    [BYTE_COST] = {"byte_cost", 0.2, 0.7, 0.4, 0.2},
    [SERVING_COST] = {"serving_cost", 0.1, 1, 0.5, 0.2},
    [BYTE_FILL] = {"byte_fill", 0.7, 0.5, 0.4, 0.2},
    [BYTE_DEPTH] = {"byte_depth", 0.5, 0.7, 0.3, 0.2},
    [BYTE_DRIFT] = {"byte_drift", 3, 1, 0.5, 0.2},
    [QUANTIZE_US] = {"quantize_us", 2.5, 0.5, 0.2, 0.1},
    [QUANTIZE_COLUMN_NS] = {"quantize_column_ns", 0.3, 1, 0.3, 0.2},
    [QUANTIZE_PASSES] = {"quantize_passes", 1.3, 0.5, 0.2, 0.1},
    [DEQUANTIZE_COST] = {"dequantize_cost", 0.15},
    [LEAD_US] = {"lead_us", 20, 0.5, 0.15, 0.2},
    [BIAS_LEAD_US] = {"bias_lead_us", 20, 0.5, 0.2, 0.3},
    [TRAIL_US] = {"trail_us", 12, 0.5, 0.3, 0.2},
};

enum { SMALL_MATRIX_VOLUME = 40 << 20, TILE_SIDE = 128 };

/* These are estimates, which no fit moves. */
#define L2_TIME_SHARE                                                                              \
  0.3 /* Moving bytes through L2 takes this share of the time that DRAM needs. */
#define FEED_EXPONENT                                                                              \
  0.8                 /* An SM's rate from L2 grows as this power of its tensor cores' size.       \
                       */
#define LEAKING_L2S 4 /* Half of the misaligned lines leak once the weights fill this many L2s. */
#define RAMP_SPAN 4   /* Traffic that takes this many of DRAM's ramps pays for half of one. */

/* One kernel on one GPU. */
typedef struct matmul {
  gir_matmul_shape shape;
  const gir_gpu *gpu;
  gir_dtype dtype;
  gir_unit unit;
  gir_throttle throttle;
  bool is_8_bit, is_tf32, quantizes;
  const double *c, *set; /* All the constants, and the set for its unit. */
  double dram_bytes_per_us;
  double drift; /* From 0 to 1. */
  /* These hold for every tiling. */
  double first_read_bytes, written_bytes, store_us;
  double most_compute_us;
} matmul;

static double halvings(double alignment, double wanted) {
  return alignment < wanted ? log2(wanted / alignment) : 0;
}

/* From 0 to 1, and a half at 1. */
static double saturation(double x) { return x * x / (1 + x * x); }

static double miss_share(const matmul *mm, double bytes, int l2_share) {
  return gir_miss_share(bytes, gir_l2_bytes(mm->gpu) * mm->set[l2_share]);
}

static double transfer_us(const matmul *mm, double bytes, int l2_share) {
  double share = L2_TIME_SHARE + (1 - L2_TIME_SHARE) * miss_share(mm, bytes, l2_share);
  return share * bytes / mm->dram_bytes_per_us;
}

/* f8 weights are multiplied as they are where the GPU can. Other quantized weights are widened. */
static gir_dtype product_dtype(const gir_kernel *kernel, const gir_gpu *gpu) {
  gir_dtype weights = kernel->matmul.weight_dtype;
  bool is_f8 = gir_dtype_is_float(weights) && gir_width_of(weights) == GIR_NARROW;
  return is_f8 && gpu->f8_tflops > 0 ? weights : kernel->dtype;
}

static gir_throttle throttle_of(const gir_machine *machine, const gir_unit *unit, gir_dtype dtype) {
  const double *c = machine->constants, *set = c + (unit->is_tensor_core ? TENSOR : WIDE);
  double pj = set[PJ_PER_FLOP] * (unit->is_tensor_core && dtype == GIR_F16 ? c[F16_POWER] : 1);
  return gir_throttle_of(machine->gpu, unit, (gir_power){pj, c[POWER_EXPONENT], set[ONSET_US]});
}

gir_throttle gir_matmul_throttle(const gir_machine *machine, gir_dtype dtype) {
  gir_unit unit = gir_product_unit(machine->gpu, dtype, machine->tf32);
  return throttle_of(machine, &unit, dtype);
}

static matmul matmul_of(const gir_kernel *kernel, const gir_machine *machine) {
  matmul mm = {kernel->matmul, machine->gpu, product_dtype(kernel, machine->gpu)};
  mm.unit = gir_product_unit(mm.gpu, mm.dtype, machine->tf32);
  mm.is_8_bit = gir_width_of(mm.dtype) == GIR_NARROW;
  mm.quantizes = mm.is_8_bit && !mm.shape.is_quantized_in_graph;
  mm.c = machine->constants;
  mm.set = mm.c + (mm.unit.is_tensor_core ? TENSOR : WIDE);
  mm.throttle = throttle_of(machine, &mm.unit, mm.dtype);
  mm.is_tf32 = mm.unit.is_tensor_core && mm.dtype == GIR_F32;
  mm.dram_bytes_per_us = gir_memory_bytes_per_us(mm.gpu) / (1 + mm.set[DRAM_COST]);
  mm.drift = mm.shape.runs_along_k ? saturation(mm.shape.product.k / mm.c[DRIFT_DEPTH]) : 0;
  if (mm.shape.is_grouped) {
    mm.dram_bytes_per_us /= 1 + mm.c[GROUPED_DRAM_COST];
    mm.shape.product.m +=
        mm.shape.runs_along_k ? fmin(mm.c[GROUPED_PADDING], mm.shape.product.m) : 0;
  }
  if (mm.is_8_bit) { /* It writes a 16-bit result. */
    mm.shape.result_bytes *= fmax(2 / mm.shape.product.a_bytes, 1);
    mm.shape.product.a_bytes = 1;
    mm.drift *= mm.unit.is_tensor_core && mm.quantizes ? mm.c[BYTE_DRIFT] : 1;
  }
  return mm;
}

static bool is_batched(const matmul *mm) {
  return mm->shape.product.batch > 1 && !mm->shape.is_grouped;
}

/* For each one of a whole vector. Tensor cores need them if any matrix is misaligned. */
static double extra_loads(const matmul *mm) {
  double alignment = fmin(mm->shape.operand_alignment, mm->shape.result_alignment);
  return fmax(GIR_VECTOR_BYTES / alignment - 1, 0);
}

/* Tensor cores then fall back on old kernels, so large ones lose most. */
static double misalignment_cost(const matmul *mm) {
  const gir_matmul_shape *s = &mm->shape;
  double cost = mm->set[MISALIGNED_LOAD_COST];
  if (!mm->unit.is_tensor_core)
    return cost * halvings(s->operand_alignment, GIR_VECTOR_BYTES);
  if (s->runs_along_k && s->weight_runs_along_k && extra_loads(mm) > GIR_VECTOR_BYTES / 4.0)
    cost *= 1 + mm->c[MISALIGNED_TURN_COST];
  return cost * extra_loads(mm) * mm->unit.size;
}

/* Where the libraries have no kernel that keeps Hopper's tensor cores busy. */
static double hopper_cost(const matmul *mm) {
  const gir_matmul_shape *s = &mm->shape;
  int turns = !s->runs_along_k + !s->weight_runs_along_k;
  if (!mm->unit.is_tensor_core || gir_nvidia_version(mm->gpu) != GIR_HOPPER || extra_loads(mm) > 0)
    return 0;
  if (gir_dtype_is_integer(mm->dtype))
    return mm->c[INTEGER_COST];
  return mm->is_tf32 && turns > 0 ? mm->c[turns > 1 ? TF32_BOTH_TURN_COST : TF32_TURN_COST] : 0;
}

/* If the unit never had to idle. */
static double flops_per_us(const matmul *mm) {
  const gir_product *p = &mm->shape.product;
  const double *set = mm->set;
  double time = 1 + set[is_batched(mm) ? BATCHED_LOOP_COST : LOOP_COST];
  if (is_batched(mm))
    time *= 1 + set[SMALL_MATRIX_COST] * saturation(SMALL_MATRIX_VOLUME / (p->m * p->n * p->k));
  if (gir_shares_issue(mm->gpu, mm->unit))
    time *= 1 + mm->c[p->batch > 1 ? BATCHED_SHARED_ISSUE_COST : SHARED_ISSUE_COST];
  if (mm->dtype == GIR_F16)
    time *= 1 + mm->c[F16_COST];
  if (mm->is_8_bit)
    time *= 1 + mm->c[BYTE_COST] + (mm->quantizes ? mm->c[SERVING_COST] : 0);
  if (mm->shape.is_grouped)
    time *= 1 + mm->c[GROUPED_COST];
  time *= 1 + hopper_cost(mm);
  if (mm->shape.weight_dtype != mm->dtype)
    time *= 1 + mm->c[DEQUANTIZE_COST];
  time *= 1 + misalignment_cost(mm);
  time *= 1 + set[DRIFT_COST] * mm->drift;
  return mm->unit.flops_per_us / mm->unit.duty / time;
}

static gir_tiler tiler_of(const matmul *mm) {
  const double *set = mm->set;
  double sms = (double)mm->gpu->sms;
  /* Larger tensor cores come with deeper pipelines, which hide more of each latency. */
  double depth_us = set[DEPTH_NS] * 1e-3 / sqrt(mm->unit.size);
  double fill_us = set[FILL_NS] * 1e-3 / sqrt(mm->unit.design_size);
  double fill_depth = fill_us * mm->unit.design_flops_per_us / (2 * TILE_SIDE * TILE_SIDE);
  fill_depth *=
      (mm->is_tf32 ? mm->c[TF32_FILL] : 1) * (mm->shape.is_grouped ? mm->c[GROUPED_FILL] : 1);
  fill_depth *= 1 + (mm->unit.is_tensor_core && mm->shape.has_bias ? mm->c[BIAS_FILL] : 0);
  depth_us *= mm->is_tf32 ? mm->c[TF32_DEPTH] : 1;
  double feed_cost = mm->unit.is_tensor_core
                         ? mm->c[MISALIGNED_FEED_COST] * extra_loads(mm) * mm->unit.design_size
                         : 0;
  return (gir_tiler){
      .sms = sms,
      .flops_per_us = flops_per_us(mm) / sms,
      .idle_us_per_flop = (1 - mm->unit.duty) * sms / mm->unit.flops_per_us,
      .bytes_per_us =
          set[SM_BYTES_PER_NS] * 1e3 * pow(mm->unit.size, FEED_EXPONENT) / (1 + feed_cost),
      .largest_m = TILE_SIDE,
      .largest_n = mm->unit.is_tensor_core ? 2 * TILE_SIDE : TILE_SIDE,
      .short_cost = set[is_batched(mm) ? BATCHED_SHORT_COST : SHORT_COST],
      .narrow_cost = set[is_batched(mm) ? BATCHED_NARROW_COST : NARROW_COST],
      .trim = mm->shape.is_grouped ? 1 : fmin(set[TRIM], 1),
      .fill_depth = fill_depth * (mm->quantizes ? mm->c[BYTE_FILL] : 1),
      .depth_us = depth_us * (mm->is_8_bit ? mm->c[BYTE_DEPTH] : 1),
      .split_us = mm->shape.is_grouped ? INFINITY : set[SPLIT_US],
      .split_cost = set[SPLIT_COST],
      .tail = set[TAIL],
      .fit = set[FIT],
  };
}

/* What must come from DRAM, however the product is tiled. */
static double first_read_bytes(const matmul *mm, const gir_kernel *kernel) {
  double operands = kernel->bytes - kernel->matmul.result_bytes;
  double cold = fmin(kernel->cold_bytes, operands);
  return cold + (operands - cold) * miss_share(mm, operands, OPERAND_L2_SHARE);
}

/* A product with a vector has kernels of its own. */
static bool has_tiles(const matmul *mm) {
  return mm->unit.is_tensor_core || fmin(mm->shape.product.m, mm->shape.product.n) > 1;
}

/* Spread over both operands. */
static double sector_cost(const matmul *mm) {
  const gir_product *p = &mm->shape.product;
  bool reads_sectors = !mm->unit.is_tensor_core && has_tiles(mm) && mm->shape.runs_along_k;
  return reads_sectors ? mm->c[SECTOR_COST] * p->m / (p->m + p->n) : 0;
}

/* What comes from DRAM more than once. */
static double repeated_bytes(const matmul *mm, const gir_tiling *tiling) {
  const gir_product *p = &mm->shape.product;
  double l2_bytes = gir_l2_bytes(mm->gpu), leak = mm->set[DRIFT_LEAK] * mm->drift;
  if (mm->shape.operand_alignment < GIR_LINE_BYTES)
    leak +=
        mm->set[MISALIGNED_LEAK] * gir_miss_share(p->n * p->k * p->b_bytes, LEAKING_L2S * l2_bytes);
  return leak * gir_reloaded_bytes(p, tiling) +
         mm->set[REREAD] * gir_reread_bytes(p, tiling, (double)mm->gpu->sms, l2_bytes / 2);
}

static double dram_us(const matmul *mm, double read) {
  const gir_matmul_shape *s = &mm->shape;
  read *= 1 + mm->set[MISALIGNED_LINE_COST] * halvings(s->operand_alignment, GIR_LINE_BYTES);
  double busy_us = (read + mm->written_bytes) / mm->dram_bytes_per_us,
         ramp_us = mm->set[DRAM_RAMP_US];
  return busy_us + ramp_us * busy_us / (busy_us + RAMP_SPAN * ramp_us);
}

static double exposed_store_us(const matmul *mm) {
  const double *set = mm->set;
  double exposed = set[STORE_SHARE] + set[MISALIGNED_STORE_SHARE] *
                                          halvings(mm->shape.result_alignment, GIR_SECTOR_BYTES);
  return exposed * transfer_us(mm, mm->shape.result_bytes, RESULT_L2_SHARE);
}

static double tiled_us(const void *kernel, const gir_tiling *tiling, double best_us) {
  const matmul *mm = kernel;
  double unthrottled_us = fmin(tiling->time_us + mm->store_us, mm->most_compute_us);
  if (tiling->split_us + fmax(unthrottled_us, mm->first_read_bytes / mm->dram_bytes_per_us) >=
      best_us)
    return INFINITY;
  double memory_us = dram_us(mm, mm->first_read_bytes + repeated_bytes(mm, tiling));
  if (tiling->split_us + memory_us >= best_us)
    return INFINITY;
  double compute_us =
      gir_throttled_us(&mm->throttle, tiling->flops, tiling->time_us) + mm->store_us;
  return tiling->split_us +
         gir_overlap(fmin(compute_us, mm->most_compute_us), memory_us, mm->set[OVERLAP]);
}

/* The kernel before an 8-bit product, which reads 16-bit rows and scales each to 8 bits. */
static double quantize_us(const matmul *mm) {
  const gir_product *p = &mm->shape.product;
  double bytes = (2 + 1) * p->batch * p->m * p->k;
  return mm->c[QUANTIZE_US] + mm->c[QUANTIZE_COLUMN_NS] * 1e-3 * p->k +
         mm->c[QUANTIZE_PASSES] * transfer_us(mm, bytes, OPERAND_L2_SHARE);
}

static double start_us(const matmul *mm, const gir_kernel *kernel) {
  double cold_share = fmin(kernel->cold_bytes / (kernel->bytes - kernel->matmul.result_bytes), 1);
  return mm->set[START_US] + mm->shape.has_bias * mm->c[BIAS_US] + cold_share * mm->c[COLD_US] +
         mm->is_tf32 * mm->c[TF32_START_US] + mm->shape.is_grouped * mm->c[GROUPED_START_US];
}

static gir_prediction predict(const gir_kernel *kernel, const gir_machine *machine) {
  matmul mm = matmul_of(kernel, machine);
  gir_tiler tiler = tiler_of(&mm);
  double math_us = kernel->flops / tiler.sms * (1 / tiler.flops_per_us + tiler.idle_us_per_flop);
  double stream_us = kernel->bytes / mm.dram_bytes_per_us;
  mm.first_read_bytes = first_read_bytes(&mm, kernel) * (1 + sector_cost(&mm));
  mm.written_bytes =
      mm.shape.result_bytes * miss_share(&mm, mm.shape.result_bytes, RESULT_L2_SHARE);
  mm.store_us = exposed_store_us(&mm);
  mm.most_compute_us = has_tiles(&mm) ? INFINITY : fmax(math_us, stream_us);
  gir_tiling tiling;
  double time_us = gir_tile_product(&tiling, &mm.shape.product, &tiler, tiled_us, &mm);
  return (gir_prediction){
      .time_us = start_us(&mm, kernel) + time_us + (mm.quantizes ? quantize_us(&mm) : 0),
      .bound = gir_longest_bound(math_us, stream_us, mm.set[START_US] + tiling.split_us),
      .lead_us = mm.c[LEAD_US] + (mm.shape.has_bias ? mm.c[BIAS_LEAD_US] : 0),
      .trail_us = mm.c[TRAIL_US],
      .launches = 1 + (tiling.split_us > 0) + mm.shape.is_grouped,
  };
}

extern const gir_fitted_row gir_matmul_fitted[];

const gir_family gir_matmul_family = {"matmul",       predict,           specs,
                                      CONSTANT_COUNT, gir_matmul_fitted, .multiplies = true};
