/* Scaling by blocks, and quantized_matmul as a plain product with a scaled copy of the weight. */
#include "kernels/common/blocks.h"
#include "kernels/cuda/ops.h"
#include "ops/quantization.h"

#include <stdio.h>

enum { X, WEIGHT, SCALES, BIAS, ZEROS };

typedef struct scaler {
  gir_cuda_job *job;
  const char *formula; /* Of x, the scale and the zero point. */
} scaler;

static gir_status scale_part(void *state, const gir_scaling *part) {
  const scaler *s = state;
  return gir_cuda_compute(s->job, GIR_TENSORS(part->result),
                          GIR_TENSORS(part->x, part->scale, part->zero),
                          (gir_cuda_formula){{s->formula}});
}

static gir_status scale(gir_cuda_job *job, const gir_scaling *scaling, const char *formula) {
  gir_dims blocks = gir_op_attr(job->op, "blocks") ? gir_op_dims(job->op, "blocks") : (gir_dims){0};
  return gir_scale_by_parts(scaling, blocks, scale_part, &(scaler){job, formula});
}

static gir_scaling scaling_of(const gir_cuda_job *job) {
  return (gir_scaling){*job->results, job->operands[GIR_SCALED], job->operands[GIR_SCALE],
                       job->operands[GIR_ZERO]};
}

static const char dequantizing[] = "(f32(x0) - f32(x2)) * x1";

gir_status gir_cuda_dequantize(gir_cuda_job *job) {
  gir_scaling scaling = scaling_of(job);
  return scale(job, &scaling, dequantizing);
}

gir_status gir_cuda_quantize(gir_cuda_job *job) {
  gir_scaling scaling = scaling_of(job);
  gir_limits limits = gir_quantized_limits(job->results->dtype);
  char formula[128];
  (void)snprintf(formula, sizeof formula,
                 "op_min(op_max(op_round(f32(x0) / x1) + f32(x2), f32(%d)), f32(%d))",
                 (int)limits.min, (int)limits.max);
  return scale(job, &scaling, formula);
}

gir_status gir_cuda_expand_weight(gir_tensor *out, gir_cuda_job *job, const gir_tensor *scales,
                                  const gir_tensor *zeros) {
  gir_cuda_fall_back(job, "its weight is expanded first, not as it is read");
  gir_scaling weight = {.x = job->operands[WEIGHT], *scales, zeros ? *zeros : *scales};
  GIR_TRY(gir_cuda_temporary(out, job, job->operands[X].dtype, gir_tensor_dims(&weight.x)));
  weight.result = *out;
  return scale(job, &weight, zeros ? dequantizing : "f32(x0) * x1");
}

gir_status gir_cuda_quantized_matmul(gir_cuda_job *job) {
  if (gir_op_attr(job->op, "levels"))
    return gir_cuda_error(
        job, "the GPU has no kernel for weights with levels; run the graph on the CPU");
  gir_tensor weight;
  GIR_TRY(
      gir_cuda_expand_weight(&weight, job, &job->operands[SCALES], gir_cuda_operand(job, ZEROS)));
  weight = gir_tensor_move_axis(&weight, 0, 1);
  gir_product product =
      gir_matmul_product(job->results, &job->operands[X], &weight, gir_cuda_operand(job, BIAS));
  return gir_cuda_multiply(job, &product, false);
}
