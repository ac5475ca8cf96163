/* Batch and group norms, pools and resizing. Few of these kernels reach the memory's bandwidth.
 * Most spend too many instructions on each element, and many have too few blocks to fill a GPU: a
 * batch norm in row-major order has one for each channel, however large the batch. */
#include "cost/model/rates.h"
#include "cost/model/sm.h"

#include <math.h>

/* What sets a kernel's pace, beside memory. */
enum {
  ELEMENT_CYCLES, /* Of an SM. */
  BLOCK_CYCLES,   /* Of an SM, to start a block and to reduce over its threads. */
  STEP_NS,        /* For each step of the longest loop, whose loads wait for one another. */
  PACE_SIZE
};

/* Each has a pace. Those that end in _LAST are for channels last. */
typedef enum kernel_id {
  CUDNN_NORM,
  CUDNN_NORM_GRAD,
  CUDNN_NORM_LAST,
  CUDNN_NORM_GRAD_LAST,
  CUDNN_SCALING,
  CUDNN_SCALING_LAST,
  STATISTICS,
  STATISTICS_LAST,
  SCALING,
  SCALING_LAST,
  NORM_GRAD,
  NORM_GRAD_LAST,
  GROUP_STATISTICS,
  GROUP_SUMS,
  GROUP_SCALING,
  MAX_POOL,
  MAX_POOL_LAST,
  MAX_POOL_GRAD,
  MAX_POOL_GRAD_LAST,
  AVG_POOL,
  AVG_POOL_LAST,
  AVG_POOL_GRAD,
  NEAREST,
  NEAREST_LAST,
  NEAREST_GRAD,
  NEAREST_GRAD_LAST,
  INTERPOLATION,
  INTERPOLATION_LAST,
  INTERPOLATION_GRAD,
  INTERPOLATION_GRAD_LAST,
  KERNEL_COUNT
} kernel_id;

enum {
  START_US = KERNEL_COUNT * PACE_SIZE,
  GRID_SUM_US, /* Blocks add up their sums through memory, within one launch. */
  DRAM_SHARE,
  L2_SHARE,
  L2_BYTES_CYCLE,
  OVERLAP,
  WARP_BLOCK_SHARE, /* Of a full block's cycles, for a block of one warp. */
  NARROW_ATOMICS,   /* How much longer they take on 16 bits. */
  HOST_US,
  TRAIL_US,
  CONSTANT_COUNT
};

/* A zero says that the kernel has no such limit. */
#define PACE(id, name, element_cycles, block_cycles, step_ns)                                      \
  [(id)*PACE_SIZE] = {name "_element_cycles", element_cycles, (element_cycles) > 0 ? 0.5 : 0},     \
  {name "_block_cycles", block_cycles, (block_cycles) > 0 ? 0.7 : 0}, {                            \
    name "_step_ns", step_ns, (step_ns) > 0 ? 0.5 : 0                                              \
  }

static const gir_constant_spec specs[CONSTANT_COUNT] = {
    PACE(CUDNN_NORM, "cudnn_norm", 0.9, 2500, 270),
    PACE(CUDNN_NORM_GRAD, "cudnn_norm_grad", 1.5, 2500, 700),
    PACE(CUDNN_NORM_LAST, "cudnn_norm_last", 0.8, 0, 0),
    PACE(CUDNN_NORM_GRAD_LAST, "cudnn_norm_grad_last", 1.2, 0, 0),
    PACE(CUDNN_SCALING, "cudnn_scaling", 0.7, 200, 0),
    PACE(CUDNN_SCALING_LAST, "cudnn_scaling_last", 1, 0, 400),
    PACE(STATISTICS, "statistics", 0.6, 1000, 430),
    PACE(STATISTICS_LAST, "statistics_last", 0.65, 0, 450),
    PACE(SCALING, "scaling", 0.6, 160, 0),
    PACE(SCALING_LAST, "scaling_last", 0.45, 0, 250),
    PACE(NORM_GRAD, "norm_grad", 1.6, 1000, 900),
    PACE(NORM_GRAD_LAST, "norm_grad_last", 1, 0, 500),
    PACE(GROUP_STATISTICS, "group_statistics", 0.7, 1500, 400),
    PACE(GROUP_SUMS, "group_sums", 0.4, 1500, 400),
    PACE(GROUP_SCALING, "group_scaling", 0.6, 0, 0),
    PACE(MAX_POOL, "max_pool", 0.2, 0, 0),
    PACE(MAX_POOL_LAST, "max_pool_last", 0.2, 0, 4000),
    PACE(MAX_POOL_GRAD, "max_pool_grad", 0.9, 200, 0),
    PACE(MAX_POOL_GRAD_LAST, "max_pool_grad_last", 0.45, 0, 2000),
    PACE(AVG_POOL, "avg_pool", 0.2, 0, 0),
    PACE(AVG_POOL_LAST, "avg_pool_last", 0.4, 0, 0),
    PACE(AVG_POOL_GRAD, "avg_pool_grad", 2.3, 0, 0),
    PACE(NEAREST, "nearest", 0.8, 0, 0),
    PACE(NEAREST_LAST, "nearest_last", 1.6, 0, 0),
    PACE(NEAREST_GRAD, "nearest_grad", 0.4, 0, 1000),
    PACE(NEAREST_GRAD_LAST, "nearest_grad_last", 0.9, 0, 0),
    PACE(INTERPOLATION, "interpolation", 0.4, 0, 400),
    PACE(INTERPOLATION_LAST, "interpolation_last", 0.6, 0, 0),
    PACE(INTERPOLATION_GRAD, "interpolation_grad", 0.8, 0, 0),
    PACE(INTERPOLATION_GRAD_LAST, "interpolation_grad_last", 0.5, 0, 0),
    [START_US] = {"start_us", 2, 0.3},
    [GRID_SUM_US] = {"grid_sum_us", 5, 0.5},
    [DRAM_SHARE] = {"dram_share", 0.87, 0.05, 0.01, 0.01},
    [L2_SHARE] = {"l2_share", 0.6, 0.5},
    [L2_BYTES_CYCLE] = {"l2_bytes_cycle", 28, 0.2},
    [OVERLAP] = {"overlap", 2.5, 0.3},
    [WARP_BLOCK_SHARE] = {"warp_block_share", 0.1, 0.7},
    [NARROW_ATOMICS] = {"narrow_atomics", 1.7, 0.3},
    [HOST_US] = {"host_us", 17},
    [TRAIL_US] = {"trail_us", 11},
};

enum {
  BLOCK_THREADS = 512,
  WARP = 32,
  /* With channels last, a block takes a warp's width of channels, and so many blocks share them. */
  MOST_BLOCKS_DOWN = 128,
  /* A pool's index arithmetic, in the time of one tap. The gradient's is in that of one window. */
  POOL_INDEXING = 12,
  POOL_GRAD_INDEXING = 1,
  POOL_GRAD_CHANNELS = 64 /* What a block of it spans, with channels last. */
};

/* One op on one GPU, and the time of its launches so far. */
typedef struct image_op {
  const gir_image_shape *shape;
  const gir_kernel *kernel;
  const gir_gpu *gpu;
  const double *c;
  gir_sm sm;
  double inputs, outputs; /* Elements. */
  double tensor_bytes;    /* Of the input. */
  double launches, busy_us, latency_us;
} image_op;

/* One launch. Its `reread_bytes` were read `reread_span` bytes ago, so L2 may have them. */
typedef struct launch {
  kernel_id id;
  double elements, blocks, steps;
  double bytes, reread_bytes, reread_span;
} launch;

static double memory_us(const image_op *v, launch l) {
  gir_memory_rates rates = {v->c[DRAM_SHARE], v->c[L2_SHARE], v->c[L2_BYTES_CYCLE]};
  double misses = gir_miss_share(l.reread_span, rates.l2_share * gir_l2_bytes(v->gpu));
  return l.bytes *
             gir_us_per_byte(v->gpu, &v->sm, rates, gir_dram_share(v->kernel, v->gpu, rates)) +
         l.reread_bytes * gir_us_per_byte(v->gpu, &v->sm, rates, misses);
}

static void run(image_op *v, launch l) {
  const double *pace = v->c + (size_t)l.id * PACE_SIZE;
  double cycles_per_us = v->sm.count * v->sm.cycles_per_us, memory = memory_us(v, l);
  double issue = gir_overlap_us(l.elements * pace[ELEMENT_CYCLES], l.blocks * pace[BLOCK_CYCLES]) /
                 cycles_per_us;
  v->busy_us +=
      gir_overlap(gir_overlap_us(memory, issue), l.steps * pace[STEP_NS] * 1e-3, v->c[OVERLAP]);
  v->launches++;
}

/* Launches that work on a few numbers for each channel. */
static void run_small(image_op *v, double count) { v->launches += count; }

/* Zeroes a gradient. */
static void fill(image_op *v) {
  v->busy_us += memory_us(v, (launch){.bytes = v->tensor_bytes});
  run_small(v, 1);
}

/* A launch over the whole input. It moves `tensors` of that size, and reads `again` of them for
 * the second time. */
static launch pass_over(const image_op *v, kernel_id id, double tensors, double again) {
  return (launch){id, v->inputs, .bytes = tensors * v->tensor_bytes,
                  .reread_bytes = again * v->tensor_bytes,
                  .reread_span = fmax(again, 1) * v->tensor_bytes};
}

/* With a block for each of so many equal parts. It reads its own part again, so only the blocks
 * that run together compete for L2. */
static launch in_blocks(launch l, double blocks) {
  enum { BLOCKS_AT_ONCE = 256 };
  l.blocks = blocks;
  l.steps = l.elements / blocks / BLOCK_THREADS;
  l.reread_span *= fmin(BLOCKS_AT_ONCE / blocks, 1);
  return l;
}

/* With channels last, few channels make few blocks. */
static launch in_columns(const image_op *v, launch l) {
  double width = fmin(exp2(floor(log2(v->shape->channels))), WARP);
  l.steps = l.elements / (ceil(v->shape->channels / width) * MOST_BLOCKS_DOWN * BLOCK_THREADS);
  return l;
}

static launch by_plane(const image_op *v, launch l) {
  l.blocks = v->shape->batch * v->shape->channels;
  return l;
}

static void cudnn_batch_norm(image_op *v) {
  const gir_image_shape *s = v->shape;
  double reads = 1 + s->is_gradient;
  if (s->routine == GIR_IMAGE_FROZEN_NORM && !s->is_channels_last) {
    run(v, by_plane(v, pass_over(v, CUDNN_SCALING, 2, 0)));
  } else if (s->routine == GIR_IMAGE_FROZEN_NORM) {
    run(v, in_blocks(pass_over(v, CUDNN_SCALING_LAST, 2, 0), s->batch * ceil(s->channels / WARP)));
  } else if (s->is_channels_last) {
    run(v, pass_over(v, s->is_gradient ? CUDNN_NORM_GRAD_LAST : CUDNN_NORM_LAST, reads + 1, reads));
    v->latency_us += v->c[GRID_SUM_US];
  } else {
    kernel_id id = s->is_gradient ? CUDNN_NORM_GRAD : CUDNN_NORM;
    run(v, in_blocks(pass_over(v, id, reads + 1, reads), s->channels));
  }
}

static void native_batch_norm_grad(image_op *v) {
  if (!v->shape->is_channels_last) {
    run(v, in_blocks(pass_over(v, NORM_GRAD, 3, 2), v->shape->channels));
    return;
  }
  run(v, in_columns(v, pass_over(v, NORM_GRAD_LAST, 3, 2)));
  v->launches++;
  v->latency_us += v->c[GRID_SUM_US];
}

static void native_batch_norm(image_op *v) {
  const gir_image_shape *s = v->shape;
  bool is_frozen = s->routine == GIR_IMAGE_FROZEN_NORM;
  run_small(v, 1);
  if (!is_frozen && s->is_channels_last) {
    run(v, in_columns(v, pass_over(v, STATISTICS_LAST, 1, 0)));
    v->latency_us += v->c[GRID_SUM_US];
  } else if (!is_frozen) {
    run(v, in_blocks(pass_over(v, STATISTICS, 1, 0), s->channels));
  }
  launch l = pass_over(v, s->is_channels_last ? SCALING_LAST : SCALING, 1 + is_frozen, !is_frozen);
  run(v, s->is_channels_last ? in_columns(v, l) : by_plane(v, l));
}

/* A part that is smaller than a block gets one warp. */
static launch in_blocks_or_warps(const image_op *v, launch l, double parts) {
  l = in_blocks(l, parts);
  if (l.steps < 1) {
    l.blocks *= v->c[WARP_BLOCK_SHARE];
    l.steps *= (double)BLOCK_THREADS / WARP;
  }
  return l;
}

static void group_norm(image_op *v) {
  const gir_image_shape *s = v->shape;
  double reads = 1 + s->is_gradient;
  launch sums = pass_over(v, s->is_gradient ? GROUP_SUMS : GROUP_STATISTICS, reads, 0);
  run(v, in_blocks_or_warps(v, sums, s->batch * (s->is_gradient ? s->channels : s->groups)));
  run_small(v, s->is_gradient ? 3 : 1);
  run(v, pass_over(v, GROUP_SCALING, 1, reads));
}

static void max_pool(image_op *v) {
  const gir_image_shape *s = v->shape;
  /* PyTorch finds the indices even if nothing reads them. */
  double output_bytes = v->outputs * (v->tensor_bytes / v->inputs + sizeof(int64_t));
  launch l = {s->is_channels_last ? MAX_POOL_LAST : MAX_POOL,
              v->outputs * (POOL_INDEXING + s->taps), .bytes = v->tensor_bytes + output_bytes};
  if (s->is_gradient) {
    l.id = s->is_channels_last ? MAX_POOL_GRAD_LAST : MAX_POOL_GRAD;
    l.elements = v->inputs * POOL_GRAD_INDEXING + v->outputs * s->taps;
    l.elements *= s->is_channels_last ? fmax(POOL_GRAD_CHANNELS / s->channels, 1) : 1;
    fill(v);
  }
  /* With channels last, a thread takes several channels in turn. */
  l.steps = s->is_channels_last ? s->taps : 0;
  run(v, by_plane(v, l));
}

static void avg_pool(image_op *v) {
  const gir_image_shape *s = v->shape;
  kernel_id id = s->is_gradient ? AVG_POOL_GRAD : s->is_channels_last ? AVG_POOL_LAST : AVG_POOL;
  double elements = s->is_gradient ? v->inputs * POOL_GRAD_INDEXING + v->outputs * s->taps
                                   : v->outputs * (POOL_INDEXING + s->taps);
  run(v, (launch){id, elements, .bytes = v->kernel->bytes});
}

/* In row-major order, the gradient's threads each go through the whole batch. */
static void nearest(image_op *v) {
  const gir_image_shape *s = v->shape;
  kernel_id id = (s->is_gradient ? NEAREST_GRAD : NEAREST) + s->is_channels_last;
  double elements = s->is_gradient ? fmax(v->inputs, v->outputs) : v->outputs;
  run(v, (launch){id, elements, .steps = s->batch, .bytes = v->kernel->bytes});
}

/* In row-major order, a thread goes through every channel of every image. The gradient adds each
 * tap into zeros with an atomic. */
static void interpolation(image_op *v) {
  const gir_image_shape *s = v->shape;
  kernel_id id = (s->is_gradient ? INTERPOLATION_GRAD : INTERPOLATION) + s->is_channels_last;
  launch l = {id, v->outputs * s->taps, .steps = s->batch * s->channels, .bytes = v->kernel->bytes};
  if (s->is_gradient) {
    l.elements *= gir_width_of(v->kernel->dtype) == GIR_WIDE ? 1 : v->c[NARROW_ATOMICS];
    fill(v);
  }
  run(v, l);
}

static void run_routine(image_op *v) {
  switch (v->shape->routine) {
  case GIR_IMAGE_BATCH_NORM:
  case GIR_IMAGE_FROZEN_NORM:
    if (v->kernel->library == GIR_LIBRARY_CUDNN)
      cudnn_batch_norm(v);
    else if (v->shape->is_gradient)
      native_batch_norm_grad(v);
    else
      native_batch_norm(v);
    break;
  case GIR_IMAGE_GROUP_NORM:
    group_norm(v);
    break;
  case GIR_IMAGE_MAX_POOL:
    max_pool(v);
    break;
  case GIR_IMAGE_AVG_POOL:
    avg_pool(v);
    break;
  case GIR_IMAGE_NEAREST:
    nearest(v);
    break;
  case GIR_IMAGE_INTERPOLATION:
    interpolation(v);
    break;
  }
}

static gir_prediction predict(const gir_kernel *kernel, const gir_machine *machine) {
  const gir_image_shape *s = &kernel->image;
  const double *c = machine->constants;
  double planes = s->batch * s->channels;
  image_op v = {s,
                kernel,
                machine->gpu,
                c,
                gir_sm_of(machine->gpu),
                .inputs = planes * s->input_pixels,
                .outputs = planes * s->output_pixels};
  v.tensor_bytes = v.inputs * (double)gir_dtype_size(kernel->dtype);
  run_routine(&v);
  v.latency_us += v.launches * c[START_US];
  /* The remedies for a kernel that indexes too slowly are those for traffic. */
  return (gir_prediction){.time_us = v.latency_us + v.busy_us,
                          .bound = gir_longest_bound(0, v.busy_us, v.latency_us),
                          .lead_us = c[HOST_US],
                          .trail_us = c[TRAIL_US],
                          .launches = v.launches};
}

extern const gir_fitted_row gir_image_fitted[];

const gir_family gir_image_family = {"image", predict, specs, CONSTANT_COUNT, gir_image_fitted};
