/* Attention, a band of queries at a time, so that the scores never exist whole. */
#include "ops/attention.h"
#include "kernels/cpu/kernel.h"
#include "kernels/cpu/simd.h"

enum { BATCH, HEADS, SEQ, DIM };
enum { BAND = 128 };

typedef struct attention {
  const gir_tensor *q, *k, *v, *result;
  /* Coalesced; of rank 0 if absent. A gradient has the log-sum-exp in place of the sinks. */
  gir_tensor mask, positions, statistics, sinks, log_sums;
  double scale, softcap;
  bool is_causal, is_chunked, lacks_guard;
  int64_t window, bands;
} attention;

GIR_CLONED static void scale_row(double *row, int64_t count, double scale) {
  GIR_SIMD for (int64_t i = 0; i < count; i++) row[i] *= scale;
}

GIR_CLONED static void mask_row(double *row, const double *mask, int64_t count, bool is_bool) {
  GIR_SIMD for (int64_t i = 0; i < count; i++) row[i] = !is_bool       ? row[i] + mask[i]
                                                        : mask[i] != 0 ? row[i]
                                                                       : -(double)INFINITY;
}

static bool keeps_any(const double *row, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    if (row[i] != -(double)INFINITY)
      return true;
  return false;
}

/* Leaves the sink its share of the weights, and gives the log-sum-exp with it. */
static double yield_to_sink(const attention *a, double *row, int64_t query, int64_t seen,
                            double log_sum) {
  double whole;
  if (a->log_sums.rank) {
    gir_cpu_load(&whole, GIR_F64, &a->log_sums, query, 1);
  } else {
    double sink;
    gir_cpu_load(&sink, GIR_F64, &a->sinks, query / a->q->dims[SEQ] % a->q->dims[HEADS], 1);
    whole =
        sink == log_sum ? sink + log(2) : fmax(sink, log_sum) + log1p(exp(-fabs(sink - log_sum)));
  }
  scale_row(row, seen, log_sum == -(double)INFINITY ? 0 : exp(log_sum - whole));
  return whole;
}

/* `query` counts over all heads. */
static int64_t position_of(const attention *a, int64_t query) {
  int64_t position = query % a->q->dims[SEQ];
  if (a->positions.rank)
    gir_cpu_load(&position, GIR_I64, &a->positions, position, 1);
  return gir_max_i64(gir_min_i64(position, INT64_MAX - 1), -1);
}

static int64_t count_seen(const attention *a, int64_t query, int64_t keys) {
  return a->is_causal ? gir_min_i64(keys, position_of(a, query) + 1) : keys;
}

/* Turns the first `seen` products of a query into probabilities. `query` counts over all heads. */
static void weigh_row(const attention *a, double *row, double *mask, int64_t query, int64_t seen) {
  scale_row(row, seen, a->scale);
  for (int64_t i = 0; a->softcap > 0 && i < seen; i++)
    row[i] = a->softcap * tanh(row[i] / a->softcap);
  if (a->mask.rank)
    mask_row(row, gir_cpu_read(mask, GIR_F64, &a->mask, query * a->k->dims[SEQ], seen), seen,
             a->mask.dtype == GIR_BOOL);
  int64_t position = position_of(a, query);
  int64_t first = a->is_chunked ? position - position % a->window : position + 1 - a->window;
  for (int64_t i = 0; a->window && i < seen && i < first; i++)
    row[i] = -INFINITY;
  double log_sum = -INFINITY;
  if (keeps_any(row, seen))
    log_sum = gir_cpu_softmax_row(row, seen, a->q->dtype);
  else
    memset(row, 0, (size_t)seen * sizeof *row);
  if (a->sinks.rank || a->log_sums.rank)
    log_sum = yield_to_sink(a, row, query, seen, log_sum);
  if (a->lacks_guard && seen > 0 && log_sum == -(double)INFINITY)
    row[0] = NAN;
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
  if (a->is_causal && !a->positions.rank)
    keys = gir_min_i64(keys, first + queries);
  gir_dtype lane = gir_cpu_lane(a->q->dtype);
  double *row = GIR_SCRATCH(scratch, double, keys), *mask = GIR_SCRATCH(scratch, double, keys);
  void *memory = gir_scratch_take(scratch, keys, (size_t)(queries * gir_dtype_size(lane)));
  if (!row || !mask || !memory)
    return false;

  gir_product scores = {gir_matrix(memory, lane, queries, keys),
                        rows_of_head(a->q, head, first, queries),
                        gir_transposed(rows_of_head(a->k, key_head, 0, keys))};
  if (!gir_cpu_multiply(scratch, &scores))
    return false;
  gir_tensor flat = gir_tensor_coalesce(&scores.c);
  for (int64_t i = 0; i < queries; i++) {
    int64_t seen = count_seen(a, first + i, keys);
    gir_cpu_load(row, GIR_F64, &flat, i * keys, seen);
    weigh_row(a, row, mask, head * a->q->dims[SEQ] + first + i, seen);
    memset(row + seen, 0, (size_t)(keys - seen) * sizeof *row);
    gir_cpu_write(&flat, i * keys, keys, row, GIR_F64);
  }
  gir_product mixture = {rows_of_head(a->result, head, first, queries), scores.c,
                         rows_of_head(a->v, key_head, 0, keys)};
  return gir_cpu_multiply(scratch, &mixture);
}

static bool attend_bands(const void *state, gir_scratch *scratch, int64_t first, int64_t end) {
  const attention *a = state;
  for (size_t used = scratch->used; first < end; first++, scratch->used = used)
    if (!attend_band(a, scratch, first / a->bands, first % a->bands * BAND))
      return false;
  return true;
}

static attention attention_of(const gir_job *job, const gir_tensor *mask) {
  attention a = {&job->operands[0],
                 &job->operands[1],
                 &job->operands[2],
                 job->results,
                 .softcap = gir_op_float(job->op, "softcap"),
                 .is_causal = gir_op_bool(job->op, "causal"),
                 .is_chunked = gir_op_bool(job->op, "chunked"),
                 .window = gir_op_dim(job->op, "window")};
  const int64_t *q = a.q->dims, keys = a.k->dims[SEQ];
  a.scale = gir_op_attr(job->op, "scale") ? gir_op_float(job->op, "scale")
                                          : 1 / sqrt((double)gir_max_i64(q[DIM], 1));
  a.bands = gir_ceil_div(q[SEQ], BAND);
  if (mask && mask->dtype == GIR_I64) {
    a.positions = gir_tensor_coalesce(mask);
  } else if (mask) {
    a.mask = gir_tensor_broadcast(mask, GIR_DIMS(q[BATCH], q[HEADS], q[SEQ], keys));
    a.mask = gir_tensor_coalesce(&a.mask);
  }
  return a;
}

gir_status gir_cpu_attention(const gir_job *job) {
  attention a = attention_of(job, gir_attention_has_mask(job->op) ? &job->operands[3] : NULL);
  if (gir_attention_has_sinks(job->op))
    a.sinks = gir_tensor_coalesce(&job->operands[job->op->operand_count - 1]);
  const int64_t *q = a.q->dims, keys = a.k->dims[SEQ];
  a.lacks_guard = !gir_op_bool(job->op, "guard");
  if (job->op->result_count > 1)
    a.statistics = gir_tensor_coalesce(&job->results[1]);
  return gir_job_share(job, attend_bands, &a, q[BATCH] * q[HEADS] * a.bands,
                       3 * gir_product_nanoseconds(gir_min_i64(BAND, q[SEQ]), keys, q[DIM]));
}

/* The scores are weighed afresh, which unlike the saved log-sum-exp stays exact under a mask of
 * huge numbers. dk and dv are sums in the lane's dtype. */
typedef struct attention_grad {
  attention forward;
  const gir_tensor *dy;
  gir_tensor dk, dv;
  gir_tensor dscores; /* Coalesced; of rank 0 if absent. */
} attention_grad;

/* Turns the products q k into probabilities, and their gradients into those of the products. */
static bool weigh_band(const attention_grad *g, gir_scratch *scratch, const gir_tensor *products,
                       const gir_tensor *gradients, int64_t head, int64_t first) {
  const attention *a = &g->forward;
  int64_t keys = products->dims[1];
  gir_tensor flat_products = gir_tensor_coalesce(products),
             flat_gradients = gir_tensor_coalesce(gradients);
  double *row = GIR_SCRATCH(scratch, double, keys), *d = GIR_SCRATCH(scratch, double, keys);
  double *spare = GIR_SCRATCH(scratch, double, keys);
  if (!row || !d || !spare)
    return false;
  for (int64_t i = 0; i < products->dims[0]; i++) {
    int64_t seen = count_seen(a, first + i, keys);
    int64_t query = head * a->q->dims[SEQ] + first + i;
    gir_cpu_load(row, GIR_F64, &flat_products, i * keys, seen);
    gir_cpu_load(d, GIR_F64, &flat_gradients, i * keys, keys);
    weigh_row(a, row, spare, query, seen);
    memset(row + seen, 0, (size_t)(keys - seen) * sizeof *row);
    gir_cpu_softmax_grad_row(d, row, keys);
    if (g->dscores.rank)
      gir_cpu_write(&g->dscores, query * keys, keys, d, GIR_F64);
    if (a->softcap > 0)
      gir_cpu_load(spare, GIR_F64, &flat_products, i * keys, keys);
    for (int64_t j = 0; a->softcap > 0 && j < keys; j++)
      d[j] *= 1 - pow(tanh(spare[j] * a->scale / a->softcap), 2);
    scale_row(d, keys, a->scale);
    gir_cpu_write(&flat_products, i * keys, keys, row, GIR_F64);
    gir_cpu_write(&flat_gradients, i * keys, keys, d, GIR_F64);
  }
  return true;
}

static bool differentiate_band(const attention_grad *g, gir_scratch *scratch, int64_t head,
                               int64_t first) {
  const attention *a = &g->forward;
  int64_t queries = gir_min_i64(BAND, a->q->dims[SEQ] - first), keys = a->k->dims[SEQ];
  int64_t key_head = head / (a->q->dims[HEADS] / a->k->dims[HEADS]);
  gir_dtype lane = g->dk.dtype;
  size_t column = (size_t)(queries * gir_dtype_size(lane));
  gir_tensor p = gir_matrix(gir_scratch_take(scratch, keys, column), lane, queries, keys);
  gir_tensor d = gir_matrix(gir_scratch_take(scratch, keys, column), lane, queries, keys);
  gir_tensor q = rows_of_head(a->q, head, first, queries),
             dy = rows_of_head(g->dy, head, first, queries);
  gir_tensor k = rows_of_head(a->k, key_head, 0, keys), v = rows_of_head(a->v, key_head, 0, keys);
  gir_tensor dk = rows_of_head(&g->dk, key_head, 0, keys),
             dv = rows_of_head(&g->dv, key_head, 0, keys);
  return p.data && d.data && gir_cpu_multiply(scratch, &(gir_product){p, q, gir_transposed(k)}) &&
         gir_cpu_multiply(scratch, &(gir_product){d, dy, gir_transposed(v)}) &&
         weigh_band(g, scratch, &p, &d, head, first) &&
         gir_cpu_multiply(scratch,
                          &(gir_product){rows_of_head(a->result, head, first, queries), d, k}) &&
         gir_cpu_multiply(scratch, &(gir_product){dk, gir_transposed(d), q, dk}) &&
         gir_cpu_multiply(scratch, &(gir_product){dv, gir_transposed(p), dy, dv});
}

/* By key head, so that no two threads add to one sum. */
static bool differentiate_heads(const void *state, gir_scratch *scratch, int64_t first,
                                int64_t end) {
  const attention_grad *g = state;
  int64_t bands = g->forward.bands, group = g->forward.q->dims[HEADS] / g->forward.k->dims[HEADS];
  size_t used = scratch->used;
  for (int64_t band = first * group * bands; band < end * group * bands;
       band++, scratch->used = used)
    if (!differentiate_band(g, scratch, band / bands, band % bands * BAND))
      return false;
  return true;
}

gir_status gir_cpu_attention_grad(const gir_job *job) {
  enum { LOG_SUMS = 4, DY, MASK };
  attention_grad g = {attention_of(job, gir_job_operand(job, MASK)), &job->operands[DY]};
  if (gir_attention_has_sinks(job->op))
    g.forward.log_sums = gir_tensor_coalesce(&job->operands[LOG_SUMS]);
  const int64_t *q = g.forward.q->dims, *k = g.forward.k->dims;
  gir_tensor *sums[] = {&g.dk, &g.dv};
  for (size_t i = 0; i < GIR_COUNT_OF(sums); i++) {
    GIR_TRY(
        gir_job_stand_in(sums[i], job, &job->results[i + 1], gir_cpu_lane(job->results->dtype)));
    gir_cpu_fill(job->pool, sums[i], 0);
  }
  if (job->op->result_count > 3)
    g.dscores = gir_tensor_coalesce(&job->results[3]);
  GIR_TRY(gir_job_share(job, differentiate_heads, &g, k[BATCH] * k[HEADS],
                        6 * gir_product_nanoseconds(q[SEQ], k[SEQ], q[DIM])));
  for (size_t i = 0; i < GIR_COUNT_OF(sums); i++)
    gir_job_deliver(job, &job->results[i + 1], sums[i]);
  return GIR_OK;
}
