#include "cost/model/sm.h"

#include "cost/model/rates.h"
#include "support/text.h"

#include <math.h>
#include <string.h>

/* Refresh and the turns between reading and writing take the rest. */
#define MOST_DRAM_SHARE 0.93

typedef struct sm_design {
  long first_version;
  double f32_lanes, tensor_flops, issue_width, threads, l1_kib;
  bool has_hbm;
} sm_design;

/* By compute capability. Each holds until the next. The tensor cores of sm_90 and sm_100 do 4096
 * and 8192 FLOPs in a cycle, but their peaks are rated at less than the boost clock. */
/* clang-format off */
static const sm_design nvidia_designs[] = {
    {  0, 128,    0, 128, 2048,  48, false},
    { 60,  64,    0,  64, 2048,  24, true},
    { 61, 128,    0, 128, 2048,  48, false},
    { 70,  64, 1024, 128, 2048, 128, true},
    { 75,  64, 1024, 128, 1024,  64, false},
    { 80,  64, 2048, 128, 2048, 192, true},
    { 86, 128, 1024, 128, 1536, 128, false},
    { 90, 128, 3780, 128, 2048, 256, true},
    {100, 128, 7670, 128, 2048, 256, true},
    {110, 128, 1024, 128, 1536, 128, false},
    {130, 128, 7670, 128, 2048, 256, true},
};
static const sm_design cdna_1_and_2 = {0,  64, 1024,  64, 2048,  16, true};
static const sm_design cdna_3       = {0, 128, 2048,  64, 2048,  32, true};
static const sm_design cdna_4       = {0, 128, 4096,  64, 2048,  32, true};
static const sm_design other_design = {0, 128,  512, 128, 2048, 128, false};
/* clang-format on */

static const sm_design *design_of(const char *arch, long nvidia_version) {
  if (nvidia_version <= 0 && gir_after_prefix(arch, "gfx9")) {
    if (gir_after_prefix(arch, "gfx90"))
      return &cdna_1_and_2;
    return gir_after_prefix(arch, "gfx94") ? &cdna_3 : &cdna_4;
  }
  if (nvidia_version <= 0)
    return &other_design;
  const sm_design *design = &nvidia_designs[GIR_COUNT_OF(nvidia_designs) - 1];
  while (design->first_version > nvidia_version)
    design--;
  return design;
}

gir_sm gir_sm_of(const gir_gpu *gpu) {
  long version = gir_nvidia_version(gpu);
  const sm_design *design = design_of(gpu->arch, version);
  double count = (double)gpu->sms;
  bool is_amd = version == 0 && gir_after_prefix(gpu->arch, "gfx");
  return (gir_sm){.count = count,
                  .cycles_per_us = gpu->f32_tflops * 1e6 / (2 * design->f32_lanes * count),
                  .f32_lanes = design->f32_lanes,
                  .tensor_flops = design->tensor_flops,
                  .warp = is_amd && gpu->arch[3] == '9' ? 64 : 32,
                  .threads = design->threads,
                  .issue_width = design->issue_width,
                  .l1_bytes = design->l1_kib * 1024,
                  .nvidia_version = version,
                  .is_amd = is_amd,
                  .has_hbm = design->has_hbm};
}

static double fourth_power(double x) { return (x * x) * (x * x); }

double gir_miss_share(double footprint, double capacity) {
  return 1 - 1 / (1 + fourth_power(footprint / capacity));
}

double gir_dram_share(const gir_kernel *kernel, const gir_gpu *gpu, gir_memory_rates rates) {
  double cold = kernel->cold_bytes / kernel->bytes;
  double misses = gir_miss_share(kernel->bytes, rates.l2_share * gir_l2_bytes(gpu));
  double kept = fmin(rates.kept_share * gir_l2_bytes(gpu) / kernel->bytes, 1);
  return cold + (1 - cold) * misses * (1 - kept);
}

double gir_us_per_byte(const gir_gpu *gpu, const gir_sm *sm, gir_memory_rates rates, double share) {
  double dram = gir_memory_bytes_per_us(gpu) * fmin(rates.dram_share, MOST_DRAM_SHARE);
  double l2 = fmax(sm->count * sm->cycles_per_us * rates.l2_bytes_cycle, dram);
  return share / dram + (1 - share) / l2;
}

double gir_pass_us(const gir_gpu *gpu, const gir_sm *sm, double l2_share, double bytes,
                   double cold_bytes) {
  enum { L2_BYTES_CYCLE = 28 }; /* As fitted for elementwise kernels. */
  gir_memory_rates rates = {MOST_DRAM_SHARE, l2_share, L2_BYTES_CYCLE};
  gir_kernel pass = {.bytes = bytes, .cold_bytes = fmin(cold_bytes, bytes)};
  return bytes * gir_us_per_byte(gpu, sm, rates, gir_dram_share(&pass, gpu, rates));
}

double gir_overlap_us(double a_us, double b_us) {
  double longer = fmax(a_us, b_us);
  if (longer == 0)
    return 0;
  double ratio = fmin(a_us, b_us) / longer;
  return longer * sqrt(sqrt(sqrt(1 + fourth_power(ratio * ratio))));
}

gir_bound gir_longest_bound(double compute_us, double memory_us, double latency_us) {
  if (latency_us > fmax(compute_us, memory_us))
    return GIR_BOUND_LATENCY;
  return compute_us > memory_us ? GIR_BOUND_COMPUTE : GIR_BOUND_MEMORY;
}
