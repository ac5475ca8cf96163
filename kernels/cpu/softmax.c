/* Softmax and its gradient. They sum in f64, whatever the dtype. */
#include "kernels/cpu/kernel.h"
#include "kernels/cpu/simd.h"

#include <math.h>

GIR_CLONED static double greatest(const double *row, int64_t length) {
  double most = -INFINITY;
#pragma omp simd reduction(max : most)
  for (int64_t i = 0; i < length; i++)
    most = row[i] > most ? row[i] : most;
  return most;
}

GIR_CLONED static void exponentiate_f64(double *row, int64_t length, double most) {
  GIR_SIMD for (int64_t i = 0; i < length; i++) row[i] = gir_exp_f64(row[i] - most);
}

GIR_CLONED static void exponentiate_f32(double *row, int64_t length, double most) {
  GIR_SIMD for (int64_t i = 0; i < length; i++) row[i] = gir_exp_f32((float)(row[i] - most));
}

GIR_CLONED static double softmax_row(double *row, int64_t length, gir_dtype dtype) {
  double most = greatest(row, length), sum = 0;
  (dtype == GIR_F64 ? exponentiate_f64 : exponentiate_f32)(row, length, most);
#pragma omp simd reduction(+ : sum) simdlen(16)
  for (int64_t i = 0; i < length; i++)
    sum += row[i];
  double inverse = 1 / sum;
  GIR_SIMD for (int64_t i = 0; i < length; i++) row[i] *= inverse;
  return most + log(sum);
}

double gir_cpu_softmax_row(double *row, int64_t length, gir_dtype dtype) {
  return softmax_row(row, length, dtype);
}

/* The greatest element comes off first, so that a large one does not swallow the logarithm. Its
 * own term of 1 is counted apart, so that it does not swallow the others. */
GIR_CLONED static void log_softmax_row(double *row, int64_t length) {
  double most = greatest(row, length), sum = 0, ties = 0;
#pragma omp simd reduction(+ : sum, ties)
  for (int64_t i = 0; i < length; i++) {
    row[i] -= most;
    double is_tie = row[i] == 0 ? 1 : 0;
    sum += gir_exp_f64(row[i]) * (1 - is_tie);
    ties += is_tie;
  }
  double logarithm = log1p(sum + (ties - 1));
  GIR_SIMD for (int64_t i = 0; i < length; i++) row[i] -= logarithm;
}

typedef struct softmax {
  gir_tensor x, result;
  int64_t length;
  bool is_logarithmic;
} softmax;

static bool softmax_rows(const void *state, gir_scratch *scratch, int64_t first, int64_t end) {
  const softmax *s = state;
  double *values = GIR_SCRATCH(scratch, double, s->length);
  if (!values)
    return false;
  for (int64_t row = first; row < end; row++) {
    gir_cpu_load(values, GIR_F64, &s->x, row * s->length, s->length);
    if (s->is_logarithmic)
      log_softmax_row(values, s->length);
    else
      gir_cpu_softmax_row(values, s->length, s->x.dtype);
    gir_cpu_write(&s->result, row * s->length, s->length, values, GIR_F64);
  }
  return true;
}

gir_status gir_cpu_softmax(const gir_job *job) {
  size_t axis = gir_job_axis(job, "dim", job->results->rank);
  softmax s = {gir_cpu_rows(job->operands, axis), gir_cpu_rows(job->results, axis),
               .length = job->results->dims[axis],
               .is_logarithmic = gir_op_is(job->op, &gir_op_log_softmax)};
  return gir_job_share(job, softmax_rows, &s, gir_tensor_elements(&s.x) / s.length,
                       2 * (double)s.length);
}

typedef struct softmax_grad {
  gir_tensor dy, y, dx;
  int64_t length;
  bool is_logarithmic;
} softmax_grad;

static bool softmax_grad_rows(const void *state, gir_scratch *scratch, int64_t first, int64_t end) {
  const softmax_grad *s = state;
  double *d = GIR_SCRATCH(scratch, double, s->length), *y = GIR_SCRATCH(scratch, double, s->length);
  if (!d || !y)
    return false;
  for (int64_t row = first; row < end; row++) {
    gir_cpu_load(d, GIR_F64, &s->dy, row * s->length, s->length);
    gir_cpu_load(y, GIR_F64, &s->y, row * s->length, s->length);
    if (s->is_logarithmic) {
      double sum = 0;
      for (int64_t i = 0; i < s->length; i++)
        sum += d[i];
      GIR_SIMD for (int64_t i = 0; i < s->length; i++) d[i] -= gir_exp_f64(y[i]) * sum;
    } else {
      gir_cpu_softmax_grad_row(d, y, s->length);
    }
    gir_cpu_write(&s->dx, row * s->length, s->length, d, GIR_F64);
  }
  return true;
}

GIR_CLONED static void softmax_grad_row(double *row, const double *y, int64_t length) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < length; i++)
    sum += row[i] * y[i];
  GIR_SIMD for (int64_t i = 0; i < length; i++) row[i] = y[i] * (row[i] - sum);
}

void gir_cpu_softmax_grad_row(double *row, const double *y, int64_t length) {
  softmax_grad_row(row, y, length);
}

gir_status gir_cpu_softmax_grad(const gir_job *job) {
  size_t axis = gir_job_axis(job, "dim", job->results->rank);
  softmax_grad s = {gir_cpu_rows(&job->operands[0], axis), gir_cpu_rows(&job->operands[1], axis),
                    gir_cpu_rows(job->results, axis), job->results->dims[axis],
                    gir_op_bool(job->op, "log")};
  return gir_job_share(job, softmax_grad_rows, &s, gir_tensor_elements(&s.dx) / s.length,
                       (double)s.length);
}
