/* Attention, a band of queries at a time, so that the scores never exist whole. */
#include "kernels/cpu/kernel.h"
#include "kernels/cpu/simd.h"

enum { BATCH, HEADS, SEQ, DIM };
enum { BAND = 128 };

typedef struct attention {
  const gir_tensor *q, *k, *v, *result;
  gir_tensor mask, statistics; /* Coalesced; of rank 0 if absent. */
  const gir_blas *blas;
  double scale, softcap;
  bool is_causal;
  int64_t bands;
} attention;

GIR_CLONED static void scale_row(double *row, int64_t count, double scale) {
  GIR_SIMD for (int64_t i = 0; i < count; i++) row[i] *= scale;
}

GIR_CLONED static void mask_row(double *row, const double *mask, int64_t count, bool is_bool) {
  if (is_bool)
    GIR_SIMD for (int64_t i = 0; i < count; i++) row[i] = mask[i] != 0 ? row[i] : -(double)INFINITY;
  else
    GIR_SIMD for (int64_t i = 0; i < count; i++) row[i] += mask[i];
}

static bool keeps_any(const double *row, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    if (row[i] != -(double)INFINITY)
      return true;
  return false;
}

/* Turns the first `seen` products of a query into probabilities. `query` counts over all heads. */
static void weigh_row(const attention *a, double *row, double *mask, int64_t query, int64_t seen) {
  scale_row(row, seen, a->scale);
  for (int64_t i = 0; a->softcap > 0 && i < seen; i++)
    row[i] = a->softcap * tanh(row[i] / a->softcap);
  if (a->mask.rank)
    mask_row(row, gir_cpu_read(mask, GIR_F64, &a->mask, query * a->k->dims[SEQ], seen), seen,
             a->mask.dtype == GIR_BOOL);
  double log_sum = -INFINITY;
  if (keeps_any(row, seen))
    log_sum = gir_cpu_softmax_row(row, seen);
  else
    memset(row, 0, (size_t)seen * sizeof *row);
  if (a->statistics.rank)
    gir_cpu_write(&a->statistics, query, 1, &log_sum, GIR_F64);
}

static gir_tensor rows_of_head(const gir_tensor *tensor, int64_t head, int64_t first,
                               int64_t count) {
  gir_tensor matrix = gir_tensor_select(tensor, head, 2);
  return gir_tensor_narrow(&matrix, 0, first, count);
}

static bool attend_band(const attention *a, gir_scratch *scratch, int64_t head, int64_t first) {
  int64_t queries = gir_min_i64(BAND, a->q->dims[SEQ] - first), keys = a->k->dims[SEQ];
  int64_t key_head = head / (a->q->dims[HEADS] / a->k->dims[HEADS]);
  if (a->is_causal)
    keys = gir_min_i64(keys, first + queries);
  gir_dtype lane = gir_cpu_lane(a->q->dtype);
  double *row = GIR_SCRATCH(scratch, double, keys), *mask = GIR_SCRATCH(scratch, double, keys);
  void *memory = gir_scratch_take(scratch, keys, (size_t)(queries * gir_dtype_size(lane)));
  if (!row || !mask || !memory)
    return false;

  gir_product scores = {gir_matrix(memory, lane, queries, keys),
                        rows_of_head(a->q, head, first, queries),
                        gir_transposed(rows_of_head(a->k, key_head, 0, keys))};
  if (!gir_cpu_multiply(a->blas, scratch, &scores))
    return false;
  gir_tensor flat = gir_tensor_coalesce(&scores.c);
  for (int64_t i = 0; i < queries; i++) {
    int64_t seen = a->is_causal ? gir_min_i64(keys, first + i + 1) : keys;
    gir_cpu_load(row, GIR_F64, &flat, i * keys, seen);
    weigh_row(a, row, mask, head * a->q->dims[SEQ] + first + i, seen);
    memset(row + seen, 0, (size_t)(keys - seen) * sizeof *row);
    gir_cpu_write(&flat, i * keys, keys, row, GIR_F64);
  }
  gir_product mixture = {rows_of_head(a->result, head, first, queries), scores.c,
                         rows_of_head(a->v, key_head, 0, keys)};
  return gir_cpu_multiply(a->blas, scratch, &mixture);
}

static bool attend_bands(const void *state, gir_scratch *scratch, int64_t first, int64_t end) {
  const attention *a = state;
  for (size_t used = scratch->used; first < end; first++, scratch->used = used)
    if (!attend_band(a, scratch, first / a->bands, first % a->bands * BAND))
      return false;
  return true;
}

gir_status gir_cpu_attention(const gir_job *job) {
  attention a = {&job->operands[0],
                 &job->operands[1],
                 &job->operands[2],
                 job->results,
                 .blas = job->blas,
                 .softcap = gir_op_float(job->op, "softcap"),
                 .is_causal = gir_op_bool(job->op, "causal")};
  const int64_t *q = a.q->dims, keys = a.k->dims[SEQ];
  a.scale = gir_op_attr(job->op, "scale") ? gir_op_float(job->op, "scale")
                                          : 1 / sqrt((double)gir_max_i64(q[DIM], 1));
  a.bands = gir_ceil_div(q[SEQ], BAND);
  if (gir_job_operand(job, 3)) {
    a.mask = gir_tensor_broadcast(&job->operands[3], GIR_DIMS(q[BATCH], q[HEADS], q[SEQ], keys));
    a.mask = gir_tensor_coalesce(&a.mask);
  }
  if (job->op->result_count > 1)
    a.statistics = gir_tensor_coalesce(&job->results[1]);
  return gir_job_share(job, attend_bands, &a, q[BATCH] * q[HEADS] * a.bands,
                       3 * gir_product_nanoseconds(gir_min_i64(BAND, q[SEQ]), keys, q[DIM]));
}
