/* The table of GPUs. docs/reference/devices.md names the sources of the figures. */
#include "cost/devices/gpu.h"

/* clang-format off */
#define MIB(mib) ((mib) / 1024.0)

#define V100(...) {__VA_ARGS__, .arch = "sm_70", .sms = 80, .memory_gb_per_s = 900, .l2_mib = 6, \
  .gpus_per_node = 8}
#define V100_SXM .boost_mhz = 1530, .watts = 300, .link_gb_per_s = 150, \
  .f64_tflops = 7.8, .f32_tflops = 15.7, .f16_tflops = 125, .i8_tops = 62
#define V100_PCIE .boost_mhz = 1370, .watts = 250, \
  .f64_tflops = 7, .f32_tflops = 14.03, .f16_tflops = 112, .i8_tops = 56

#define A100(...) {__VA_ARGS__, .arch = "sm_80", .sms = 108, .boost_mhz = 1410, .l2_mib = 40, \
  .f64_tflops = 9.7, .f64_matrix_tflops = 19.5, .f32_tflops = 19.49, .tf32_tflops = 156, \
  .f16_tflops = 312, .i8_tops = 624, .gpus_per_node = 8}

#define H100_SXM(...) {__VA_ARGS__, .arch = "sm_90", .sms = 132, .boost_mhz = 1980, .l2_mib = 50, \
  .f64_tflops = 33.5, .f64_matrix_tflops = 66.9, .f32_tflops = 66.91, .tf32_tflops = 495, \
  .f16_tflops = 989, .f8_tflops = 1978, .i8_tops = 1979, \
  .watts = 700, .link_gb_per_s = 450, .net_gb_per_s = 50}

#define MI300(...) {__VA_ARGS__, .arch = "gfx942", .sms = 304, .boost_mhz = 2100, .l2_mib = 32, \
  .f64_tflops = 81.7, .f64_matrix_tflops = 163.4, .f32_tflops = 163.4, .f32_matrix_tflops = 163.4, \
  .tf32_tflops = 653.7, .f16_tflops = 1307.4, .f8_tflops = 2614.9, .i8_tops = 2614.9, \
  .gpus_per_node = 8, .link_gb_per_s = 448, .has_direct_links = true, .net_gb_per_s = 50}

/* A GeForce's peaks follow from its SMs and its clock, by the operations of one SM in a cycle. Those
 * of floats are with f32 accumulation, as PyTorch has it. */
#define PEAK(sms, mhz, per_cycle) ((double)(sms) * (mhz) * (per_cycle) / 1e6)
#define GEFORCE(id, version, f32, tf32, f8, f4, count, mhz, mib, bandwidth, l2, power, link) \
  {"RTX-" id, .arch = "sm_" #version, .sms = (count), .boost_mhz = (mhz), \
   .memory_gib = MIB(mib), .memory_gb_per_s = (bandwidth), .l2_mib = (l2), .watts = (power), \
   .f64_tflops = PEAK(count, mhz, 4), .f32_tflops = PEAK(count, mhz, f32), \
   .tf32_tflops = PEAK(count, mhz, tf32), .f16_tflops = PEAK(count, mhz, 512), \
   .f8_tflops = PEAK(count, mhz, f8), .f4_tflops = PEAK(count, mhz, f4), \
   .i8_tops = PEAK(count, mhz, 2048), .gpus_per_node = 8, .link_gb_per_s = (link)}
#define RTX_20(id, ...) GEFORCE(id, 75, 128, 0, 0, 0, __VA_ARGS__)
#define RTX_30(id, ...) GEFORCE(id, 86, 256, 256, 0, 0, __VA_ARGS__)
#define RTX_40(id, ...) GEFORCE(id, 89, 256, 256, 1024, 0, __VA_ARGS__)
#define RTX_50(id, ...) GEFORCE(id, 120, 256, 256, 1024, 4096, __VA_ARGS__)

/* Of the GPUs that a name could mean, it means the first. */
static const gir_gpu gpus[] = {
    {"P4", NULL, "sm_61", .sms = 20, .boost_mhz = 1113,
     .memory_gib = MIB(7610), .memory_gb_per_s = 192, .l2_mib = 2, .watts = 75,
     .f64_tflops = 0.178, .f32_tflops = 5.699, .i8_tops = 22,
     .gpus_per_node = 8},
    {"P100-PCIE-16GB", "p100", "sm_60", .sms = 56, .boost_mhz = 1328,
     .memory_gib = MIB(16280), .memory_gb_per_s = 732, .l2_mib = 4, .watts = 250,
     .f64_tflops = 4.7, .f32_tflops = 9.519, .f16_tflops = 19.04,
     .gpus_per_node = 8},
    V100("V100-SXM", "v100", V100_SXM, .memory_gib = MIB(16130)),
    V100("V100-PCIE-32GB", "v100-32gb", V100_PCIE, .memory_gib = MIB(32510)),
    V100("V100-SXM-32GB", NULL, V100_SXM, .memory_gib = MIB(32510)),
    V100("V100-PCIE-16GB", NULL, V100_PCIE, .memory_gib = MIB(16160)),
    {"T4", NULL, "sm_75", .sms = 40, .boost_mhz = 1590,
     .memory_gib = MIB(14912), .memory_gb_per_s = 320, .l2_mib = 4, .watts = 70,
     .f64_tflops = 0.254, .f32_tflops = 8.141, .f16_tflops = 65.13, .i8_tops = 130,
     .gpus_per_node = 8},

    A100("A100-SXM-80GB", "a100", .memory_gib = MIB(81152), .memory_gb_per_s = 2039, .watts = 400,
         .link_gb_per_s = 300, .net_gb_per_s = 25),
    A100("A100-SXM-40GB", "a100-40gb", .memory_gib = MIB(40440), .memory_gb_per_s = 1555,
         .watts = 400, .link_gb_per_s = 300, .net_gb_per_s = 25),
    A100("A100-PCIE-80GB", "a100-pcie", .memory_gib = MIB(81152), .memory_gb_per_s = 1935,
         .watts = 300, .link_gb_per_s = 32),
    A100("A100-PCIE-40GB", NULL, .memory_gib = MIB(40326), .memory_gb_per_s = 1555, .watts = 250,
         .link_gb_per_s = 32),
    {"A10", NULL, "sm_86", .sms = 72, .boost_mhz = 1695,
     .memory_gib = MIB(22513), .memory_gb_per_s = 600, .l2_mib = 6, .watts = 150,
     .f64_tflops = 0.488, .f32_tflops = 31.24, .tf32_tflops = 62.5, .f16_tflops = 125,
     .i8_tops = 250,
     .gpus_per_node = 8, .link_gb_per_s = 32},
    {"A10G", NULL, "sm_86", .sms = 80, .boost_mhz = 1710,
     .memory_gib = MIB(22587), .memory_gb_per_s = 600, .l2_mib = 6, .watts = 300,
     .f64_tflops = 0.547, .f32_tflops = 35, .tf32_tflops = 35, .f16_tflops = 70, .i8_tops = 140,
     .gpus_per_node = 8, .link_gb_per_s = 32},
    {"A40", NULL, "sm_86", .sms = 84, .boost_mhz = 1740,
     .memory_gib = MIB(45416), .memory_gb_per_s = 696, .l2_mib = 6, .watts = 300,
     .f64_tflops = 0.585, .f32_tflops = 37.42, .tf32_tflops = 74.83, .f16_tflops = 149.7,
     .i8_tops = 299.3,
     .gpus_per_node = 8, .link_gb_per_s = 32},
    {"RTX-A6000", "a6000", "sm_86", .sms = 84, .boost_mhz = 1800,
     .memory_gib = MIB(48676), .memory_gb_per_s = 768, .l2_mib = 6, .watts = 300,
     .f64_tflops = 0.605, .f32_tflops = 38.71, .tf32_tflops = 77.4, .f16_tflops = 154.8,
     .i8_tops = 309.7,
     .gpus_per_node = 8, .link_gb_per_s = 32},

    {"L4", NULL, "sm_89", .sms = 58, .boost_mhz = 2040,
     .memory_gib = MIB(22560), .memory_gb_per_s = 300, .l2_mib = 48, .watts = 72,
     .f64_tflops = 0.473, .f32_tflops = 30.3, .tf32_tflops = 60, .f16_tflops = 121,
     .f8_tflops = 242, .i8_tops = 242,
     .gpus_per_node = 8, .link_gb_per_s = 32},
    {"L40", NULL, "sm_89", .sms = 142, .boost_mhz = 2490,
     .memory_gib = MIB(45468), .memory_gb_per_s = 864, .l2_mib = 96, .watts = 300,
     .f64_tflops = 1.414, .f32_tflops = 90.52, .tf32_tflops = 90.5, .f16_tflops = 181,
     .f8_tflops = 362, .i8_tops = 362,
     .gpus_per_node = 8, .link_gb_per_s = 32},
    {"L40S", NULL, "sm_89", .sms = 142, .boost_mhz = 2520,
     .memory_gib = MIB(45468), .memory_gb_per_s = 864, .l2_mib = 96, .watts = 350,
     .f64_tflops = 1.431, .f32_tflops = 91.61, .tf32_tflops = 183, .f16_tflops = 362,
     .f8_tflops = 733, .i8_tops = 733,
     .gpus_per_node = 8, .link_gb_per_s = 32, .net_gb_per_s = 50},
    {"RTX-6000-Ada", NULL, "sm_89", .sms = 142, .boost_mhz = 2505,
     .memory_gib = MIB(48622), .memory_gb_per_s = 960, .l2_mib = 96, .watts = 300,
     .f64_tflops = 1.423, .f32_tflops = 91.06, .tf32_tflops = 182.1, .f16_tflops = 364.2,
     .f8_tflops = 728.5, .i8_tops = 728.5,
     .gpus_per_node = 8, .link_gb_per_s = 32},

    H100_SXM("H100-SXM", "h100", .memory_gib = MIB(81079), .memory_gb_per_s = 3350,
             .gpus_per_node = 8),
    {"H100-PCIE-80GB", "h100-pcie", "sm_90", .sms = 114, .boost_mhz = 1755,
     .memory_gib = MIB(81079), .memory_gb_per_s = 2000, .l2_mib = 50, .watts = 350,
     .f64_tflops = 25.6, .f64_matrix_tflops = 51.2, .f32_tflops = 51.2, .tf32_tflops = 378,
     .f16_tflops = 756, .f8_tflops = 1513, .i8_tops = 1513,
     .gpus_per_node = 8, .link_gb_per_s = 64},
    {"H100-NVL", NULL, "sm_90", .sms = 132, .boost_mhz = 1785,
     .memory_gib = MIB(95330), .memory_gb_per_s = 3940, .l2_mib = 50, .watts = 400,
     .f64_tflops = 30.16, .f64_matrix_tflops = 60.32, .f32_tflops = 60.32, .tf32_tflops = 417.5,
     .f16_tflops = 835, .f8_tflops = 1670, .i8_tops = 1670,
     .gpus_per_node = 8, .link_gb_per_s = 64},
    H100_SXM("H200", NULL, .memory_gib = MIB(143155), .memory_gb_per_s = 4800, .gpus_per_node = 8),
    H100_SXM("GH200", NULL, .memory_gib = MIB(96768), .memory_gb_per_s = 4000, .gpus_per_node = 1),
    {"H20", NULL, "sm_90", .sms = 78, .boost_mhz = 1980,
     .memory_gib = MIB(97285), .memory_gb_per_s = 4000, .l2_mib = 60, .watts = 400,
     .f64_tflops = 1, .f32_tflops = 39.5, .tf32_tflops = 74, .f16_tflops = 148,
     .f8_tflops = 296, .i8_tops = 296,
     .gpus_per_node = 8, .link_gb_per_s = 450, .net_gb_per_s = 25},

    {"B200", NULL, "sm_100", .sms = 148, .boost_mhz = 1980,
     .memory_gib = MIB(182631), .memory_gb_per_s = 7700, .l2_mib = 126, .watts = 1000,
     .f64_tflops = 37, .f64_matrix_tflops = 37, .f32_tflops = 75, .tf32_tflops = 1125,
     .f16_tflops = 2250, .f8_tflops = 4500, .f4_tflops = 9000, .i8_tops = 4500,
     .gpus_per_node = 8, .link_gb_per_s = 900, .net_gb_per_s = 100},
    {"GB200", NULL, "sm_100", .sms = 152, .boost_mhz = 2062,
     .memory_gib = MIB(188729), .memory_gb_per_s = 8000, .l2_mib = 126, .watts = 1200,
     .f64_tflops = 40, .f64_matrix_tflops = 40, .f32_tflops = 80, .tf32_tflops = 1250,
     .f16_tflops = 2500, .f8_tflops = 5000, .f4_tflops = 10000, .i8_tops = 5000,
     .gpus_per_node = 72, .link_gb_per_s = 900, .net_gb_per_s = 50},
    {"B300", NULL, "sm_103", .sms = 148, .boost_mhz = 2032,
     .memory_gib = MIB(274101), .memory_gb_per_s = 7700, .l2_mib = 126, .watts = 1100,
     .f64_tflops = 1.2, .f32_tflops = 77, .tf32_tflops = 1125,
     .f16_tflops = 2250, .f8_tflops = 4500, .f4_tflops = 14000, .i8_tops = 153.5,
     .gpus_per_node = 8, .link_gb_per_s = 900, .net_gb_per_s = 100},
    {"GB300", NULL, "sm_103", .sms = 152, .boost_mhz = 2070,
     .memory_gib = MIB(283261), .memory_gb_per_s = 8000, .l2_mib = 126, .watts = 1400,
     .f64_tflops = 1.3, .f32_tflops = 80, .tf32_tflops = 1250,
     .f16_tflops = 2500, .f8_tflops = 5000, .f4_tflops = 15000, .i8_tops = 165,
     .gpus_per_node = 72, .link_gb_per_s = 900, .net_gb_per_s = 100},
    {"RTX-PRO-6000", "pro6000", "sm_120", .sms = 188, .boost_mhz = 2430,
     .memory_gib = MIB(97247), .memory_gb_per_s = 1597, .l2_mib = 128, .watts = 600,
     .f64_tflops = 1.828, .f32_tflops = 117, .tf32_tflops = 234, .f16_tflops = 467.8,
     .f8_tflops = 935.6, .f4_tflops = 1871, .i8_tops = 935.6,
     .gpus_per_node = 8, .link_gb_per_s = 64, .net_gb_per_s = 50},
    {"RTX-PRO-6000-Workstation", NULL, "sm_120", .sms = 188, .boost_mhz = 2617,
     .memory_gib = MIB(97247), .memory_gb_per_s = 1792, .l2_mib = 128, .watts = 600,
     .f64_tflops = 1.968, .f32_tflops = 126, .tf32_tflops = 251.9, .f16_tflops = 503.8,
     .f8_tflops = 1007.6, .f4_tflops = 2015.2, .i8_tops = 1007.6,
     .gpus_per_node = 8, .link_gb_per_s = 64},
    {"DGX-Spark", "gb10", "sm_121", .sms = 48, .boost_mhz = 2418,
     .memory_gib = MIB(122572), .memory_gb_per_s = 273, .l2_mib = 24, .watts = 140,
     .f64_tflops = 0.464, .f32_tflops = 29.71, .tf32_tflops = 59.4, .f16_tflops = 118.8,
     .f8_tflops = 237.7, .f4_tflops = 475.4, .i8_tops = 237.7,
     .gpus_per_node = 1, .link_gb_per_s = 32, .net_gb_per_s = 25},

    /*                       SMs   MHz    MiB  GB/s   L2    W  link */
    RTX_20("2080-Ti",         68, 1545, 10825,  616, 5.5, 250, 16),
    RTX_30("3060",            28, 1777, 11931,  360,   3, 170, 32),
    RTX_30("3060-Ti",         38, 1665,  7842,  448,   4, 200, 32),
    RTX_30("3070",            46, 1725,  7842,  448,   4, 220, 32),
    RTX_30("3080",            68, 1710, 10002,  760,   5, 320, 32),
    RTX_30("3080-Ti",         80, 1665, 11931,  912,   6, 350, 32),
    RTX_30("3090",            82, 1695, 24125,  936,   6, 350, 32),
    RTX_40("4060",            24, 2460,  7806,  272,  24, 115, 16),
    RTX_40("4060-Ti-8GB",     34, 2535,  7806,  288,  32, 160, 16),
    RTX_40("4060-Ti-16GB",    34, 2535, 15974,  288,  32, 165, 16),
    RTX_40("4070",            46, 2475, 11873,  504,  36, 200, 32),
    RTX_40("4070-Super",      56, 2475, 11873,  504,  48, 220, 32),
    RTX_40("4070-Ti",         60, 2610, 11873,  504,  48, 285, 32),
    RTX_40("4070-Ti-Super",   66, 2610, 15974,  672,  48, 285, 32),
    RTX_40("4080",            76, 2505, 16049,  717,  64, 320, 32),
    RTX_40("4080-Super",      80, 2550, 16049,  736,  64, 320, 32),
    RTX_40("4090",           128, 2520, 24095, 1008,  72, 450, 32),
    RTX_50("5060",            30, 2497,  7700,  448,  32, 145, 32),
    RTX_50("5060-Ti-8GB",     36, 2572,  7700,  448,  32, 180, 32),
    RTX_50("5060-Ti-16GB",    36, 2572, 15841,  448,  32, 180, 32),
    RTX_50("5070",            48, 2512, 11766,  672,  48, 250, 64),
    RTX_50("5070-Ti",         70, 2452, 15842,  896,  48, 300, 64),
    RTX_50("5080",            84, 2617, 15842,  960,  64, 360, 64),
    RTX_50("5090",           170, 2407, 32113, 1792,  96, 575, 64),

    {"MI100", NULL, "gfx908", .sms = 120, .boost_mhz = 1502,
     .memory_gib = MIB(32752), .memory_gb_per_s = 1230, .l2_mib = 8, .watts = 300,
     .f64_tflops = 11.5, .f32_tflops = 23.1, .f32_matrix_tflops = 46.1, .f16_tflops = 184.6,
     .i8_tops = 184.6,
     .gpus_per_node = 8},
    {"MI210", NULL, "gfx90a", .sms = 104, .boost_mhz = 1700,
     .memory_gib = MIB(65520), .memory_gb_per_s = 1640, .l2_mib = 8, .watts = 300,
     .f64_tflops = 22.6, .f64_matrix_tflops = 45.3, .f32_tflops = 22.6, .f32_matrix_tflops = 45.3,
     .f16_tflops = 181, .i8_tops = 181,
     .gpus_per_node = 8},
    {"MI250-GCD", "mi250", "gfx90a", .sms = 104, .boost_mhz = 1700,
     .memory_gib = MIB(65520), .memory_gb_per_s = 1640, .l2_mib = 8, .watts = 280,
     .f64_tflops = 22.6, .f64_matrix_tflops = 45.3, .f32_tflops = 22.6, .f32_matrix_tflops = 45.3,
     .f16_tflops = 181, .i8_tops = 181,
     .gpus_per_node = 8},
    MI300("MI300X", NULL, .memory_gib = MIB(196592), .memory_gb_per_s = 5300, .watts = 750),
    MI300("MI325X", NULL, .memory_gib = MIB(262128), .memory_gb_per_s = 6000, .watts = 1000),
    {"MI355X", NULL, "gfx950", .sms = 256, .boost_mhz = 2400,
     .memory_gib = MIB(294896), .memory_gb_per_s = 8000, .l2_mib = 32, .watts = 1400,
     .f64_tflops = 78.6, .f64_matrix_tflops = 78.6, .f32_tflops = 157.3, .f32_matrix_tflops = 157.3,
     .f16_tflops = 2516.6, .f8_tflops = 5033.2, .f4_tflops = 10066.3, .i8_tops = 5033.2,
     .gpus_per_node = 8, .link_gb_per_s = 537.6, .has_direct_links = true, .net_gb_per_s = 50},
};
/* clang-format on */

const gir_gpu *gir_gpu_at(size_t index) { return index < GIR_COUNT_OF(gpus) ? &gpus[index] : NULL; }

const gir_gpu *gir_gpu_named(const char *name) {
  for (const gir_gpu *gpu = gpus; gpu < gpus + GIR_COUNT_OF(gpus); gpu++)
    if (strcmp(gpu->name, name) == 0)
      return gpu;
  return NULL;
}

const gir_gpu *gir_gpu_default(void) { return gir_gpu_named("H100-SXM"); }
