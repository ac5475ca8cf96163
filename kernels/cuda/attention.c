/* Attention and its gradient. cuDNN's fused kernels come first. What they do not take is computed
 * in f32 from matrix products and a softmax, a band of queries at a time. */
#include "ops/attention.h"
#include "kernels/cuda/dnn/dnn.h"
#include "kernels/cuda/ops.h"

#include <math.h>
#include <stdio.h>

enum { BATCH, HEADS, SEQ, DIM };
/* A band's scores take at most this share of the GPU's memory. */
enum { SCORES_SHARE = 256 };

typedef struct band {
  const gir_attention *whole;
  gir_tensor k, v, dk, dv; /* Row-major, in f32. */
  int64_t first, count;
  gir_tensor q, products, weights; /* The last two are one tensor unless both are needed. */
} band;

static gir_tensor rows_of(const band *b, const gir_tensor *tensor) {
  return gir_tensor_narrow(tensor, SEQ, b->first, b->count);
}

/* The heads that share a key head become one taller matrix. The tensor is row-major. */
static gir_tensor by_key_head(const band *b, const gir_tensor *t) {
  int64_t key_heads = b->k.dims[HEADS], rows = t->dims[HEADS] / key_heads * t->dims[SEQ];
  return gir_tensor_dense(t->data, t->dtype,
                          GIR_DIMS(t->dims[BATCH], key_heads, rows, t->dims[DIM]));
}

static gir_tensor transposed(gir_tensor t) { return gir_tensor_move_axis(&t, SEQ, DIM); }

/* One row for each query of the band. */
static gir_status multiply_rows(gir_cuda_job *job, const band *b, const gir_tensor *result,
                                const gir_tensor *left, gir_tensor right) {
  gir_tensor c;
  GIR_TRY(gir_cuda_stand_in(&c, job, result, GIR_F32));
  GIR_TRY(gir_cuda_multiply(job, &(gir_product){by_key_head(b, &c), by_key_head(b, left), right},
                            false));
  return gir_cuda_deliver(job, result, &c);
}

/* One row for each key, summed over the bands. */
static gir_status add_columns(gir_cuda_job *job, const band *b, const gir_tensor *sum,
                              const gir_tensor *left, const gir_tensor *right) {
  gir_product product = {*sum, transposed(by_key_head(b, left)), by_key_head(b, right)};
  return gir_cuda_multiply(job, &product, b->first > 0);
}

/* x1 and x2 number the query and the key. */
#define CAPPED "(b > 0 ? b * tanh(x0 * a / b) : x0 * a)"
#define CAUSAL(score) "x2 - x1 > integer ? -INFINITE : " score

static gir_status score(gir_cuda_job *job, const band *b) {
  const gir_attention *a = b->whole;
  gir_tensor operands[] = {b->products,
                           gir_cuda_positions(GIR_DIMS(b->count, 1)),
                           gir_cuda_positions(GIR_DIMS(b->k.dims[SEQ])),
                           {0}};
  gir_cuda_formula formula = {{CAUSAL(CAPPED)},
                              .integer = a->is_causal ? b->first : INT64_MAX,
                              .a = a->scale,
                              .b = a->softcap};
  if (a->mask) {
    const int64_t *q = a->q->dims;
    gir_tensor mask =
        gir_tensor_broadcast(a->mask, GIR_DIMS(q[BATCH], q[HEADS], q[SEQ], b->k.dims[SEQ]));
    operands[3] = rows_of(b, &mask);
    formula.results[0] =
        mask.dtype == GIR_BOOL ? CAUSAL("!x3 ? -INFINITE : " CAPPED) : CAUSAL("x3 + " CAPPED);
  }
  return gir_cuda_compute(job, GIR_TENSORS(b->weights), (gir_tensors){operands, a->mask ? 4 : 3},
                          formula);
}

/* A sink takes its share from the weights of a row. The gradient finds that share from the saved
 * log-sum-exp, which includes the sink. */
static gir_status share_with_sinks(gir_cuda_job *job, const band *b, const gir_tensor *log_sum) {
  const gir_attention *a = b->whole;
  gir_tensor whole = a->log_sum ? rows_of(b, a->log_sum) : *log_sum, own;
  GIR_TRY(gir_cuda_temporary(&own, job, GIR_F32, gir_tensor_dims(log_sum)));
  GIR_TRY(gir_cuda_copy(job, &own, log_sum));
  if (a->sinks)
    GIR_TRY(gir_cuda_compute(
        job, GIR_TENSORS(whole), GIR_TENSORS(own, gir_cuda_spread(a->sinks, HEADS, &own)),
        (gir_cuda_formula){
            {"x0 == -INFINITE ? x1 : fmax(x0, f32(x1)) + log1p(exp(-fabs(x0 - x1)))"}}));
  return gir_cuda_compute(job, GIR_TENSORS(b->weights),
                          GIR_TENSORS(b->weights, gir_cuda_spread(&own, 0, &b->weights),
                                      gir_cuda_spread(&whole, 0, &b->weights)),
                          (gir_cuda_formula){{"x1 == -INFINITE ? 0 : x0 * exp(x1 - x2)"}});
}

static gir_status weigh(gir_cuda_job *job, band *b) {
  const gir_attention *a = b->whole;
  gir_tensor q = rows_of(b, a->q), log_sum;
  gir_dims scores = GIR_DIMS(q.dims[BATCH], q.dims[HEADS], b->count, b->k.dims[SEQ]);
  GIR_TRY(gir_cuda_stage(&b->q, job, &q, GIR_F32));
  GIR_TRY(gir_cuda_temporary(&b->products, job, GIR_F32, scores));
  b->weights = b->products;
  if (a->dy && a->softcap > 0)
    GIR_TRY(gir_cuda_temporary(&b->weights, job, GIR_F32, scores));
  if (a->log_sum && !a->dy)
    log_sum = rows_of(b, a->log_sum);
  else
    GIR_TRY(gir_cuda_temporary(&log_sum, job, GIR_F32, (gir_dims){scores.items, DIM}));
  GIR_TRY(multiply_rows(job, b, &b->products, &b->q, transposed(b->k)));
  GIR_TRY(score(job, b));
  GIR_TRY(gir_cuda_softmax_rows(job, &b->weights, &b->weights, DIM, &log_sum));
  return gir_op_bool(job->op, "sinks") ? share_with_sinks(job, b, &log_sum) : GIR_OK;
}

static gir_status attend_band(gir_cuda_job *job, band *b) {
  gir_tensor y = rows_of(b, b->whole->y);
  GIR_TRY(weigh(job, b));
  return multiply_rows(job, b, &y, &b->weights, b->v);
}

/* The scores are weighed afresh, which unlike the saved log-sum-exp stays exact under a mask of
 * huge numbers. */
static gir_status differentiate_band(gir_cuda_job *job, band *b) {
  const gir_attention *a = b->whole;
  gir_tensor dy = rows_of(b, a->dy), dq = rows_of(b, a->dq), d;
  GIR_TRY(weigh(job, b));
  GIR_TRY(gir_cuda_stage(&dy, job, &dy, GIR_F32));
  GIR_TRY(gir_cuda_temporary(&d, job, GIR_F32, gir_tensor_dims(&b->weights)));
  GIR_TRY(multiply_rows(job, b, &d, &dy, transposed(b->v)));
  GIR_TRY(gir_cuda_softmax_grad_rows(job, &d, &d, &b->weights, DIM));
  if (a->dscores) {
    gir_tensor dscores = rows_of(b, a->dscores);
    GIR_TRY(gir_cuda_copy(job, &dscores, &d));
  }
  bool is_capped = a->softcap > 0;
  gir_cuda_formula slope = {
      {is_capped ? "x0 * a * (1 - op_pow(tanh(x1 * a / b), 2.0f))" : "x0 * a"},
      .a = a->scale,
      .b = a->softcap};
  GIR_TRY(gir_cuda_compute(job, GIR_TENSORS(d),
                           (gir_tensors){(gir_tensor[]){d, b->products}, is_capped ? 2 : 1},
                           slope));
  GIR_TRY(multiply_rows(job, b, &dq, &d, b->k));
  GIR_TRY(add_columns(job, b, &b->dk, &d, &b->q));
  return add_columns(job, b, &b->dv, &b->weights, &dy);
}

static gir_status for_each_band(gir_cuda_job *job, band *b,
                                gir_status (*visit)(gir_cuda_job *, band *)) {
  const int64_t *q = b->whole->q->dims;
  gir_cuda_fall_back(job, "cuDNN has no fused kernel for it");
  GIR_TRY(gir_cuda_stage(&b->k, job, b->whole->k, GIR_F32));
  GIR_TRY(gir_cuda_stage(&b->v, job, b->whole->v, GIR_F32));
  int64_t room = job->gpu->memory_bytes / SCORES_SHARE / gir_dtype_size(GIR_F32);
  int64_t height = room / gir_max_i64(q[BATCH] * q[HEADS], 1) / gir_max_i64(b->k.dims[SEQ], 1);
  size_t used = job->used;
  /* With no queries there is still one band, which clears the sums. */
  do {
    b->count = gir_min_i64(gir_max_i64(height, 1), q[SEQ] - b->first);
    job->used = used;
    GIR_TRY(visit(job, b));
    b->first += b->count;
  } while (b->first < q[SEQ]);
  return GIR_OK;
}

static bool holds_positions(const gir_tensor *mask) { return mask && mask->dtype == GIR_I64; }

/* Puts causality, the window and the op's own mask into one mask, which lives in `mask`. */
static gir_status spell_out_mask(gir_attention *a, gir_tensor *mask, gir_cuda_job *job) {
  int64_t queries = a->q->dims[SEQ], keys = a->k->dims[SEQ];
  gir_tensor operands[] = {
      gir_cuda_positions(GIR_DIMS(queries, 1)), gir_cuda_positions(GIR_DIMS(keys)), {0}};
  if (holds_positions(a->mask)) {
    operands[0] = gir_cuda_spread(a->mask, 0, &operands[0]);
    a->mask = NULL;
  }
  const char *near =
      gir_op_bool(job->op, "chunked") ? "x0 / integer == x1 / integer" : "x0 - x1 < integer";
  const char *own = !a->mask ? "" : a->mask->dtype == GIR_BOOL ? " && x2" : " ? x2 : -INFINITE";
  char formula[128];
  (void)snprintf(formula, sizeof formula, "x1 <= x0 && %s%s", near, own);
  gir_tensor shape = gir_tensor_dense(NULL, GIR_BOOL, GIR_DIMS(queries, keys));
  if (a->mask) {
    shape = operands[2] = *a->mask;
    shape.rank = shape.rank < 2 ? 2 : shape.rank;
    shape.dims[shape.rank - 2] = queries;
    shape.dims[shape.rank - 1] = keys;
  }
  GIR_TRY(gir_cuda_temporary(mask, job, shape.dtype, gir_tensor_dims(&shape)));
  GIR_TRY(gir_cuda_compute(job, GIR_TENSORS(*mask), (gir_tensors){operands, a->mask ? 3 : 2},
                           (gir_cuda_formula){{formula}, a->window ? a->window : INT64_MAX}));
  a->mask = mask;
  a->is_causal = false;
  a->window = 0;
  return GIR_OK;
}

static gir_status differentiate_in_bands(gir_cuda_job *job, const gir_attention *a) {
  band b = {a};
  GIR_TRY(gir_cuda_stand_in(&b.dk, job, a->dk, GIR_F32));
  GIR_TRY(gir_cuda_stand_in(&b.dv, job, a->dv, GIR_F32));
  GIR_TRY(for_each_band(job, &b, differentiate_band));
  GIR_TRY(gir_cuda_deliver(job, a->dk, &b.dk));
  return gir_cuda_deliver(job, a->dv, &b.dv);
}

static gir_status attend_whole(gir_cuda_job *job, gir_attention a) {
  gir_tensor mask;
  if (holds_positions(a.mask)) {
    gir_cuda_fall_back(job, "its positions become a mask, so no scores are skipped");
    GIR_TRY(spell_out_mask(&a, &mask, job));
  }
  bool is_done = false;
  GIR_TRY(gir_dnn_attend(&is_done, job, &a));
  if (is_done)
    return GIR_OK;
  if (a.window)
    GIR_TRY(spell_out_mask(&a, &mask, job));
  return a.dy ? differentiate_in_bands(job, &a) : for_each_band(job, &(band){&a}, attend_band);
}

/* Points to a part of the tensor, which lives in `room`, unless there is no tensor. */
static void narrow(const gir_tensor **tensor, gir_tensor *room, size_t axis, int64_t first,
                   int64_t end) {
  if (*tensor) {
    *room = gir_tensor_narrow(*tensor, axis, first, end - first);
    *tensor = room;
  }
}

/* A chunk is causal attention of its own. The last one also gets the keys that no query sees. */
static gir_status attend_chunk(gir_cuda_job *job, gir_attention a, int64_t first) {
  int64_t queries = a.q->dims[SEQ], keys = a.k->dims[SEQ];
  int64_t count = gir_min_i64(a.window, queries - first), first_key = gir_min_i64(first, keys);
  int64_t end_key = first + count < queries ? gir_min_i64(first + count, keys) : keys;
  const gir_tensor **by_query[] = {&a.q, &a.y, &a.log_sum, &a.dy, &a.dq, &a.mask, &a.dscores};
  const gir_tensor **by_key[] = {&a.k, &a.v, &a.dk, &a.dv}, **by_both[] = {&a.mask, &a.dscores};
  gir_tensor mask, parts[GIR_COUNT_OF(by_query) + GIR_COUNT_OF(by_key) + GIR_COUNT_OF(by_both)];
  if (a.mask) {
    mask =
        gir_tensor_broadcast(a.mask, GIR_DIMS(a.q->dims[BATCH], a.q->dims[HEADS], queries, keys));
    a.mask = &mask;
  }
  gir_tensor *next = parts;
  for (size_t i = 0; i < GIR_COUNT_OF(by_query); i++)
    narrow(by_query[i], next++, SEQ, first, first + count);
  for (size_t i = 0; i < GIR_COUNT_OF(by_key); i++)
    narrow(by_key[i], next++, SEQ, first_key, end_key);
  for (size_t i = 0; i < GIR_COUNT_OF(by_both); i++)
    narrow(by_both[i], next++, DIM, first_key, end_key);
  a.window = 0;
  return attend_whole(job, a);
}

static gir_status attend(gir_cuda_job *job, const gir_attention *a) {
  if (!a->window || !gir_op_bool(job->op, "chunked") || holds_positions(a->mask))
    return attend_whole(job, *a);
  if (a->dscores)
    GIR_TRY(gir_cuda_fill(job, a->dscores, 0));
  size_t used = job->used;
  for (int64_t first = 0; first < a->q->dims[SEQ]; first += a->window, job->used = used)
    GIR_TRY(attend_chunk(job, *a, first));
  return GIR_OK;
}

static gir_attention attention_of(const gir_cuda_job *job, const gir_tensor *mask) {
  const gir_attr *scale = gir_op_attr(job->op, "scale");
  double depth = (double)gir_max_i64(job->operands->dims[DIM], 1);
  int64_t window = gir_op_dim(job->op, "window");
  return (gir_attention){
      .q = &job->operands[0],
      .k = &job->operands[1],
      .v = &job->operands[2],
      .mask = mask,
      .scale = (float)(scale ? scale->real : 1 / sqrt(depth)),
      .softcap = (float)gir_op_float(job->op, "softcap"),
      .is_causal = gir_op_bool(job->op, "causal"),
      .window = window < job->operands->dims[SEQ] || holds_positions(mask) ? window : 0};
}

/* A row with nothing kept has a log-sum-exp of -inf, which less itself is NaN. */
static gir_status spoil_empty_rows(gir_cuda_job *job, const gir_tensor *log_sum) {
  const gir_tensor *y = job->results;
  return gir_cuda_compute(job, GIR_TENSORS(*y), GIR_TENSORS(*y, gir_cuda_spread(log_sum, 0, y)),
                          (gir_cuda_formula){{"x1 == -INFINITE ? x1 - x1 : x0"}});
}

gir_status gir_cuda_attention(gir_cuda_job *job) {
  enum { MASK = 3 };
  gir_attention a =
      attention_of(job, gir_attention_has_mask(job->op) ? &job->operands[MASK] : NULL);
  if (gir_attention_has_sinks(job->op))
    a.sinks = &job->operands[job->op->operand_count - 1];
  a.y = job->results;
  a.log_sum = gir_cuda_result(job, 1);
  bool lacks_guard = !gir_op_bool(job->op, "guard") && a.k->dims[SEQ] > 0;
  gir_tensor log_sum;
  if (lacks_guard && !a.log_sum) {
    GIR_TRY(gir_cuda_temporary(&log_sum, job, GIR_F32, (gir_dims){a.q->dims, DIM}));
    a.log_sum = &log_sum;
  }
  GIR_TRY(attend(job, &a));
  return lacks_guard ? spoil_empty_rows(job, a.log_sum) : GIR_OK;
}

gir_status gir_cuda_attention_grad(gir_cuda_job *job) {
  enum { Y = 3, LOG_SUM, DY, MASK };
  gir_attention a = attention_of(job, gir_cuda_operand(job, MASK));
  a.y = &job->operands[Y];
  a.log_sum = &job->operands[LOG_SUM];
  a.dy = &job->operands[DY];
  a.dq = &job->results[0];
  a.dk = &job->results[1];
  a.dv = &job->results[2];
  a.dscores = gir_cuda_result(job, 3);
  return attend(job, &a);
}
