/* The GPUs that gir can predict for, as their makers specify them. */
#ifndef GIR_COST_DEVICES_GPU_H
#define GIR_COST_DEVICES_GPU_H

#include "support/diag.h"

enum { GIR_USUAL_GPUS_PER_NODE = 8 };

/* Its collectives across nodes were measured on a network far slower than the rated one. */
#define GIR_SLOW_CLUSTER_GPU "A100-SXM-80GB"

/* A value of a device file's own, for one constant of one of the time model's families. */
typedef struct gir_own_constant {
  size_t family, index;
  double value;
} gir_own_constant;

/* Peaks are dense, with a multiply-add as 2 FLOPs. A figure is 0 if the GPU lacks that unit or the
 * figure is not known. */
typedef struct gir_gpu {
  const char *name;
  const char *alias; /* May be NULL. */
  const char *arch;
  int64_t sms;
  double f32_tflops, f32_matrix_tflops, tf32_tflops, f16_tflops, f8_tflops, f4_tflops;
  double memory_gb_per_s;
  double memory_gib; /* What CUDA reports as its total, which is less than the size on the box. */
  double l2_mib;
  double link_gb_per_s; /* To the other GPUs of a node, in each direction. */
  double net_gb_per_s;  /* To other nodes, for each GPU. */
  double watts;
  double f64_tflops, f64_matrix_tflops, i8_tops;
  int64_t gpus_per_node; /* At least 1. */

  /* These belong to the chip's design. A device file has its base's, whatever its figures. */
  double boost_mhz; /* The clock that its voltage and its pipelines were made for. */
  bool
      has_direct_links; /* No switch joins them: each peer gets an equal part of the link's rate. */

  /* These are unset in the table, and may be set by a device file. */
  bool
      has_measured_network; /* That of a slow cluster of GIR_SLOW_CLUSTER_GPU, not the rated one. */
  const char *base;         /* The GPU of the table whose fitted constants it has. */
  const struct gir_calibration *calibration;
  const gir_own_constant *constants;
  size_t constant_count;
} gir_gpu;

static inline const char *gir_gpu_fitted_name(const gir_gpu *gpu) {
  return gpu->base ? gpu->base : gpu->name;
}

/* A calibrated processor has a device file too. */
static inline bool gir_gpu_is_cpu(const gir_gpu *gpu) { return strcmp(gpu->arch, "cpu") == 0; }

static inline int64_t gir_gpu_memory_bytes(const gir_gpu *gpu) {
  return (int64_t)(gpu->memory_gib * 0x1p30);
}

/* NULL past the last. */
const gir_gpu *gir_gpu_at(size_t index);
const gir_gpu *gir_gpu_default(void);
/* By its exact name. NULL if there is none. */
const gir_gpu *gir_gpu_named(const char *name);
/* By a name as drivers print it or people type it: "NVIDIA A100-SXM4-80GB", "a100-80gb". */
const gir_gpu *gir_gpu_look_up(const char *name);
/* The same, but an unknown name is a usage error that lists the known ones. */
gir_status gir_gpu_find(const gir_gpu **out, const char *name, gir_diags *diags);
/* Like gir_gpu_look_up, but the memory, unless it is 0, tells variants of one name apart. */
const gir_gpu *gir_gpu_recognise(const char *name, int64_t memory_bytes);

#endif
