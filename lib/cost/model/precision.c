#include "cost/model/precision.h"

static const struct {
  double weight_bytes, input_bytes;
} formats[GIR_PRECISION_COUNT] = {
    [GIR_PRECISION_16] = {2, 2},
    [GIR_PRECISION_FP8] = {1, 1},
    [GIR_PRECISION_FP8_BLOCK] = {1, 1 + 4.0 / 128},
    [GIR_PRECISION_MXFP8] = {1 + 1.0 / 32, 1 + 1.0 / 32},
    [GIR_PRECISION_NVFP4] = {0.5 + 1.0 / 16, 0.5 + 1.0 / 16},
    [GIR_PRECISION_W4A8] = {0.5 + 1.0 / 32, 1 + 1.0 / 32},
    [GIR_PRECISION_W4A16] = {0.5 + 1.0 / 32, 2},
    [GIR_PRECISION_W8A16] = {1, 2},
    [GIR_PRECISION_INT4] = {0.5 + 2.0 / 128, 2},
};

double gir_weight_bytes(gir_product_precision precision) { return formats[precision].weight_bytes; }

double gir_input_bytes(gir_product_precision precision) { return formats[precision].input_bytes; }

bool gir_narrows_input(gir_product_precision precision) { return gir_input_bytes(precision) < 2; }

gir_product_precision gir_precision_on(const gir_gpu *gpu, gir_product_precision precision) {
  if (!gir_narrows_input(precision))
    return precision;
  if (gir_weight_bytes(precision) < 1)
    return gpu->f4_tflops > 0 ? precision : GIR_PRECISION_W4A16;
  return gpu->f8_tflops > 0 ? precision : GIR_PRECISION_W8A16;
}

gir_unit gir_precision_unit(const gir_gpu *gpu, gir_product_precision precision) {
  gir_unit unit = gir_product_unit(gpu, gir_narrows_input(precision) ? GIR_F8E4M3 : GIR_F16, false);
  if (precision == GIR_PRECISION_NVFP4) {
    unit.flops_per_us = gpu->f4_tflops * 1e6;
    unit.design_flops_per_us *= 2;
    unit.bits = 4;
  }
  return unit;
}

double gir_spared_share(gir_product_precision precision) {
  return precision == GIR_PRECISION_NVFP4 ? 0.5 : 0;
}
