/* Scaling by blocks, and products of quantized factors as plain ones of widened copies. The order
 * of the arithmetic is the CPU's, because the last bit decides which way a half rounds. */
#include "kernels/common/blocks.h"
#include "kernels/cuda/ops.h"
#include "ops/encoding.h"
#include "ops/quantization.h"

#include <math.h>
#include <stdio.h>

enum { X, WEIGHT, SCALES, BIAS, ZEROS };
enum { FORMULA_BYTES = 192 };

typedef struct scaler {
  gir_cuda_job *job;
  gir_cuda_formula formula; /* Of x, the scale and the zero point. */
} scaler;

static gir_status scale_part(void *state, const gir_scaling *part) {
  const scaler *s = state;
  return gir_cuda_compute(s->job, GIR_TENSORS(part->result),
                          GIR_TENSORS(part->x, part->scale, part->zero), s->formula);
}

static gir_status scale(gir_cuda_job *job, const gir_scaling *scaling, gir_cuda_formula formula) {
  gir_dims blocks = gir_op_attr(job->op, "blocks") ? gir_op_dims(job->op, "blocks") : (gir_dims){0};
  return gir_scale_by_parts(scaling, blocks, scale_part, &(scaler){job, formula});
}

static gir_scaling scaling_of(const gir_cuda_job *job) {
  return (gir_scaling){*job->results, job->operands[GIR_SCALED], job->operands[GIR_SCALE],
                       job->operands[GIR_ZERO]};
}

gir_status gir_cuda_dequantize(gir_cuda_job *job) {
  gir_scaling scaling = scaling_of(job);
  return scale(job, &scaling, (gir_cuda_formula){{"(f32(x0) - f32(x2)) * x1"}});
}

/* Rounds a quotient, adds a zero point and keeps the sum in the result's range. The formula's text
 * lives in `text`. */
static gir_cuda_formula quantizing(char text[FORMULA_BYTES], const gir_cuda_job *job,
                                   const char *quotient, const char *zero, bool saturates) {
  gir_dtype dtype = job->results->dtype;
  bool rounds = !gir_dtype_is_float(dtype);
  gir_limits limits =
      rounds || saturates ? gir_quantized_limits(dtype) : (gir_limits){-INFINITY, INFINITY};
  (void)snprintf(text, FORMULA_BYTES, "op_min(op_max(%s(f32(%s)) + f32(%s), a), b)",
                 rounds ? "op_round" : "", quotient, zero);
  return (gir_cuda_formula){{text}, .a = (float)limits.min, .b = (float)limits.max};
}

static gir_status quantize(gir_cuda_job *job, gir_scaling scaling, bool saturates) {
  char text[FORMULA_BYTES];
  return scale(job, &scaling, quantizing(text, job, "f32(x0) / x1", "x2", saturates));
}

gir_status gir_cuda_quantize(gir_cuda_job *job) {
  return quantize(job, scaling_of(job), gir_op_bool(job->op, "saturate"));
}

gir_status gir_cuda_dynamic_quantize(gir_cuda_job *job) {
  const gir_tensor *x = job->operands, *results = job->results;
  gir_tensor ends[2];
  gir_cuda_fall_back(job, "its least and greatest elements take a pass each");
  for (size_t i = 0; i < GIR_COUNT_OF(ends); i++) {
    GIR_TRY(gir_cuda_temporary(&ends[i], job, GIR_F32, (gir_dims){0}));
    GIR_TRY(gir_cuda_fold_all(job, &ends[i], x, i ? GIR_CUDA_MAX : GIR_CUDA_MIN));
  }
#define RANGE "(fmax(x1, 0.0f) - fmin(x0, 0.0f))"
#define STEP "(" RANGE " > 0 ? " RANGE " / 255 : 1)"
  GIR_TRY(gir_cuda_compute(
      job, GIR_TENSORS(results[GIR_SCALE], results[GIR_ZERO]), GIR_TENSORS(ends[0], ends[1]),
      (gir_cuda_formula){{STEP, "op_round(fmin(-fmin(x0, 0.0f) / " STEP ", 255.0f))"}}));
  return quantize(job, (gir_scaling){*results, *x, results[GIR_SCALE], results[GIR_ZERO]}, true);
}

/* The numbers that a weight's values stand for, as the address of a table. */
static gir_status find_levels(int64_t *out, gir_cuda_job *job, const gir_attr *levels) {
  if (job->is_preparing) {
    float table[16];
    for (size_t i = 0; i < levels->count; i++)
      table[i] = (float)levels->reals[i];
    GIR_TRY(gir_cuda_keep_table(job, table, levels->count * sizeof *table));
  }
  *out = (int64_t)(uintptr_t)gir_cuda_recall_table(job);
  return GIR_OK;
}

gir_status gir_cuda_expand_weight(gir_tensor *out, gir_cuda_job *job, const gir_tensor *scales,
                                  const gir_tensor *zeros) {
  gir_scaling weight = {.x = job->operands[WEIGHT], *scales, zeros ? *zeros : *scales};
  size_t last = weight.x.rank - 1;
  /* A backward pass reads the weight turned, and then every framework expands it. */
  bool is_turned = llabs(weight.x.steps[last - 1]) < llabs(weight.x.steps[last]);
  if (!is_turned && gir_op_method(job->op) != GIR_DEQUANTIZE)
    gir_cuda_fall_back(job, "its weight is expanded first, not as it is read");
  if (gir_dtype_is_packed(weight.x.dtype))
    gir_cuda_fall_back(job, "the GPU has a byte for each element of its weight");
  gir_tensor shape = is_turned ? gir_tensor_move_axis(&weight.x, last - 1, last) : weight.x;
  GIR_TRY(gir_cuda_temporary(out, job, job->operands[X].dtype, gir_tensor_dims(&shape)));
  weight.result = *out = is_turned ? gir_tensor_move_axis(out, last - 1, last) : *out;

  const gir_attr *levels = gir_op_attr(job->op, "levels");
  char text[FORMULA_BYTES];
  gir_cuda_formula formula = {{text}};
  (void)snprintf(text, sizeof text, "(%s - %s) * x1",
                 levels ? "((const f32 *)integer)[x0]" : "f32(x0)", zeros ? "f32(x2)" : "0");
  if (levels)
    GIR_TRY(find_levels(&formula.integer, job, levels));
  return scale(job, &weight, formula);
}

gir_status gir_cuda_quantized_matmul(gir_cuda_job *job) {
  bool is_done;
  GIR_TRY(gir_cuda_multiply_in_fp8(&is_done, job));
  if (is_done)
    return GIR_OK;
  gir_tensor weight;
  GIR_TRY(
      gir_cuda_expand_weight(&weight, job, &job->operands[SCALES], gir_cuda_operand(job, ZEROS)));
  weight = gir_tensor_move_axis(&weight, 0, 1);
  gir_product product =
      gir_matmul_product(job->results, &job->operands[X], &weight, gir_cuda_operand(job, BIAS));
  return gir_cuda_multiply(job, &product, false);
}

/* The formulas' operands are the sums, and then the op's own from the first scale on. */
static gir_status scale_sums(gir_cuda_job *job, const gir_tensor *sums) {
  static const char *const quotients[][2] = {
      {"f32(x0) * (x1 * x2)"},
      {"f32(x0) * (x1 * x2) + x3", "(f32(x0) + f32(x3)) * (x1 * x2)"},
      {"(f32(x0) * (x1 * x2) + x3) / x4", "(f32(x0) + f32(x3)) * (x1 * x2 / x4)"}};
  size_t count = job->op->operand_count - GIR_LEFT_SCALE;
  gir_tensor operands[1 + GIR_INTEGER_PRODUCT_OPERANDS - GIR_LEFT_SCALE] = {*sums};
  memcpy(operands + 1, job->operands + GIR_LEFT_SCALE, count * sizeof *operands);
  const gir_tensor *bias = gir_cuda_operand(job, GIR_SUMS_BIAS);
  bool quantizes = gir_cuda_operand(job, GIR_RESULT_ZERO) != NULL;
  const char *quotient = quotients[(bias != NULL) + quantizes][bias && bias->dtype == GIR_I32];
  char text[FORMULA_BYTES];
  return gir_cuda_compute(job, GIR_TENSORS(*job->results), (gir_tensors){operands, 1 + count},
                          quantizes ? quantizing(text, job, quotient, "x5", true)
                                    : (gir_cuda_formula){{quotient}});
}

gir_status gir_cuda_integer_product(gir_cuda_job *job) {
  gir_tensor factors[2], sums;
  gir_cuda_fall_back(job, "integers are multiplied without tensor cores");
  for (size_t i = GIR_LEFT; i <= GIR_RIGHT; i++) {
    GIR_TRY(gir_cuda_temporary(&factors[i], job, GIR_I16, gir_tensor_dims(&job->operands[i])));
    GIR_TRY(gir_cuda_compute(job, GIR_TENSORS(factors[i]),
                             GIR_TENSORS(job->operands[i], job->operands[GIR_LEFT_ZERO + i]),
                             (gir_cuda_formula){{"x0 - x1"}}));
  }
  GIR_TRY(gir_cuda_stand_in(&sums, job, job->results, GIR_I32));
  gir_product product = {sums, factors[GIR_LEFT], factors[GIR_RIGHT]};
  if (gir_op_is(job->op, &gir_op_integer_conv)) {
    GIR_TRY(gir_cuda_convolve_integers(job, &product));
  } else {
    product = gir_matmul_product(&sums, &factors[GIR_LEFT], &factors[GIR_RIGHT], NULL);
    GIR_TRY(gir_cuda_multiply_integers(job, &product));
  }
  return gir_cuda_operand(job, GIR_LEFT_SCALE) ? scale_sums(job, &sums)
                                               : gir_cuda_deliver(job, job->results, &sums);
}
