/* What the kernels that stream their data need to know of a GPU's multiprocessors and memory. */
#ifndef GIR_COST_MODEL_SM_H
#define GIR_COST_MODEL_SM_H

#include "cost/devices/gpu.h"
#include "cost/model/kernel.h"
#include "cost/model/prediction.h"

/* The SMs, or AMD's compute units. */
typedef struct gir_sm {
  double count;
  double cycles_per_us;
  double f32_lanes, tensor_flops; /* The latter in f16, in a cycle. */
  double warp, threads;           /* The threads of a warp, and the most that are resident. */
  double issue_width;             /* Thread instructions in a cycle. */
  double l1_bytes;
  long nvidia_version; /* 90 for sm_90; 0 for any other maker. */
  bool is_amd, has_hbm;
} gir_sm;

gir_sm gir_sm_of(const gir_gpu *gpu);

static inline double gir_l2_bytes(const gir_gpu *gpu) { return gpu->l2_mib * (1 << 20); }

/* The share of reads that miss a cache of `capacity` when `footprint` bytes compete for it. */
double gir_miss_share(double footprint, double capacity);

/* How a family's kernels use the memory system. */
typedef struct gir_memory_rates {
  double dram_share;     /* Of the datasheet's bandwidth. */
  double l2_share;       /* Of its size, at which half of the reads miss. */
  double l2_bytes_cycle; /* For each SM. */
  double kept_share;     /* Of its size, which still hits when the data is far larger. */
} gir_memory_rates;

/* The share of a kernel's bytes that come from DRAM or go to it, rather than L2. */
double gir_dram_share(const gir_kernel *kernel, const gir_gpu *gpu, gir_memory_rates rates);
/* The time for each byte, if that share of them is DRAM's. */
double gir_us_per_byte(const gir_gpu *gpu, const gir_sm *sm, gir_memory_rates rates, double share);
/* One pass over some bytes, as fast as the caches and DRAM allow. */
double gir_pass_us(const gir_gpu *gpu, const gir_sm *sm, double l2_share, double bytes,
                   double cold_bytes);

/* The time of two things that overlap, but not perfectly: a tenth more than either if they tie. */
double gir_overlap_us(double a_us, double b_us);
/* Whichever of the three takes longest. */
gir_bound gir_longest_bound(double compute_us, double memory_us, double latency_us);

#endif
