/* The choice of keys and attention to them, one query at a time and in f64. */
#include "ops/sparse.h"
#include "kernels/cpu/kernel.h"

#include <math.h>
#include <stdlib.h>

enum { BATCH, HEADS, SEQ, DIM };
enum { Q, K, V };

/* Of a row-major tensor of rank 4. A single head serves all. */
static int64_t row_at(const gir_tensor *x, int64_t sample, int64_t head, int64_t token) {
  return ((sample * x->dims[HEADS] + head % x->dims[HEADS]) * x->dims[SEQ] + token) * x->dims[DIM];
}

static double *reals(const gir_tensor *x) { return (double *)(void *)x->data; }
static int64_t *integers(const gir_tensor *x) { return (int64_t *)(void *)x->data; }

static double dot(const double *x, const double *y, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; i++)
    sum += x[i] * y[i];
  return sum;
}

static void add_scaled(double *sum, double factor, const double *x, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    sum[i] += factor * x[i];
}

static gir_status stage_operands(gir_tensor *out, const gir_job *job) {
  for (size_t i = 0; i < job->op->operand_count; i++)
    GIR_TRY(gir_job_stage(&out[i], job, &job->operands[i],
                          gir_dtype_is_float(job->operands[i].dtype) ? GIR_F64 : GIR_I64));
  return GIR_OK;
}

/* How many of the slots are whole at a position, if each stands for a group of tokens. */
static int64_t whole_slots(int64_t position, int64_t group, int64_t slots) {
  return position < 0 ? 0
                      : gir_min_i64(gir_min_i64(position, INT64_MAX - 1) / group +
                                        (position % group == group - 1),
                                    slots);
}

typedef struct candidate {
  double score;
  int64_t index;
} candidate;

typedef struct picking {
  gir_tensor in[GIR_PICK_WEIGHTS + 1], picks;
  int64_t group, block, local;
} picking;

/* The best first, and of equals the earlier. */
static int compare_candidates(const void *first, const void *second) {
  const candidate *a = first, *b = second;
  return a->score != b->score ? (a->score < b->score ? 1 : -1) : (a->index > b->index ? 1 : -1);
}

static double index_score(const picking *p, int64_t sample, int64_t head, int64_t query,
                          int64_t key) {
  const gir_tensor *q = &p->in[Q], *k = &p->in[K];
  const double *row = reals(k) + row_at(k, sample, 0, key);
  const double *weights = reals(&p->in[GIR_PICK_WEIGHTS]);
  if (p->block)
    return dot(reals(q) + row_at(q, sample, head, query), row, q->dims[DIM]);
  double sum = 0;
  for (head = 0; head < q->dims[HEADS]; head++)
    sum += fmax(dot(reals(q) + row_at(q, sample, head, query), row, q->dims[DIM]), 0) *
           (weights ? weights[(sample * q->dims[SEQ] + query) * q->dims[HEADS] + head] : 1);
  return sum;
}

static bool pick_rows(const void *state, gir_scratch *scratch, int64_t first, int64_t end) {
  const picking *p = state;
  const int64_t *dims = p->picks.dims, keys = p->in[K].dims[SEQ], block = gir_max_i64(p->block, 1);
  candidate *found = GIR_SCRATCH(scratch, candidate, keys + 1);
  for (int64_t row = first; found && row < end; row++) {
    int64_t query = row % dims[SEQ], head = row / dims[SEQ];
    int64_t seen = whole_slots(integers(&p->in[GIR_PICK_POSITIONS])[query], p->group, keys);
    int64_t count = gir_ceil_div(seen, block);
    for (int64_t i = 0; i < count; i++)
      found[i] = (candidate){i < count - p->local ? -INFINITY : INFINITY, i};
    for (int64_t key = 0; key < seen; key++)
      found[key / block].score =
          fmax(found[key / block].score,
               index_score(p, head / dims[HEADS], head % dims[HEADS], query, key));
    qsort(found, (size_t)count, sizeof *found, compare_candidates);
    for (int64_t i = 0; i < dims[DIM]; i++)
      integers(&p->picks)[row * dims[DIM] + i] = i < count ? found[i].index : -1;
  }
  return found != NULL;
}

gir_status gir_cpu_pick_keys(const gir_job *job) {
  picking p = {.group = gir_op_dim(job->op, "group"),
               .block = gir_op_dim(job->op, "block"),
               .local = gir_op_dim(job->op, "local")};
  GIR_TRY(stage_operands(p.in, job));
  GIR_TRY(gir_job_stand_in(&p.picks, job, job->results, GIR_I64));
  const int64_t *dims = p.picks.dims;
  GIR_TRY(gir_job_share(job, pick_rows, &p, dims[BATCH] * dims[HEADS] * dims[SEQ],
                        (double)p.in[K].dims[SEQ] * (double)p.in[K].dims[DIM]));
  gir_job_deliver(job, job->results, &p.picks);
  return GIR_OK;
}

/* `out` has the result or, for a gradient, each operand's at that operand's index. */
typedef struct attending {
  gir_tensor in[GIR_MAX_SPARSE_OPERANDS], out[GIR_MAX_SPARSE_OPERANDS];
  gir_sparse_operands at;
  int64_t block, window, group, reach;
  double scale;
  bool is_gradient;
} attending;

/* Where a key and its value lie: in which operands, and at which elements. */
typedef struct source {
  size_t keys, values;
  int64_t key, value;
} source;

typedef struct query {
  int64_t sample, head, token;
  source *sources;
  int64_t count;
} query;

static void add_sources(query *q, const attending *a, size_t entries, int64_t first, int64_t end) {
  size_t keys = entries ? entries : K, values = entries ? entries : V;
  int64_t head = q->head / (a->in[Q].dims[HEADS] / a->in[K].dims[HEADS]);
  for (; first < end && q->count < a->reach; first++)
    q->sources[q->count++] = (source){keys, values, row_at(&a->in[keys], q->sample, head, first),
                                      row_at(&a->in[values], q->sample, head, first)};
}

static void find_sources(query *q, const attending *a) {
  int64_t position = integers(&a->in[GIR_SPARSE_POSITIONS])[q->token];
  int64_t seen = whole_slots(position, 1, a->in[K].dims[SEQ]);
  size_t entries = a->at.entries;
  add_sources(q, a, 0, gir_max_i64(seen - a->window, 0), seen);
  if (entries)
    seen = whole_slots(position, a->group, a->in[entries].dims[SEQ]);
  if (!a->at.picks) {
    add_sources(q, a, entries, 0, entries ? seen : 0);
    return;
  }
  const gir_tensor *picks = &a->in[a->at.picks];
  int64_t head = q->head / (a->in[Q].dims[HEADS] / a->in[K].dims[HEADS]);
  const int64_t *own = integers(picks) + row_at(picks, q->sample, head, q->token);
  for (int64_t i = 0; i < picks->dims[DIM]; i++)
    if (own[i] >= 0 && own[i] < gir_ceil_div(seen, a->block))
      add_sources(q, a, entries, own[i] * a->block, gir_min_i64((own[i] + 1) * a->block, seen));
}

/* The weight of each source, and then of the sink. */
static void weigh(double *weights, const attending *a, const query *q) {
  const double *row = reals(&a->in[Q]) + row_at(&a->in[Q], q->sample, q->head, q->token);
  for (int64_t i = 0; i < q->count; i++)
    weights[i] = a->scale * dot(row, reals(&a->in[q->sources[i].keys]) + q->sources[i].key,
                                a->in[Q].dims[DIM]);
  weights[q->count] = a->at.sinks ? reals(&a->in[a->at.sinks])[q->head] : -INFINITY;
  if (q->count > 0)
    gir_cpu_softmax_row(weights, q->count + 1, GIR_F64);
}

static void mix(const attending *a, const query *q, const double *weights) {
  double *y = reals(a->out) + row_at(a->out, q->sample, q->head, q->token);
  for (int64_t i = 0; i < q->count; i++)
    add_scaled(y, weights[i], reals(&a->in[q->sources[i].values]) + q->sources[i].value,
               a->out->dims[DIM]);
}

static void add_gradients(const attending *a, const query *q, const double *weights, double *d) {
  const gir_tensor *in = a->in, *out = a->out;
  const double *dy =
      reals(&in[GIR_SPARSE_DY]) + row_at(&in[GIR_SPARSE_DY], q->sample, q->head, q->token);
  int64_t row = row_at(&in[Q], q->sample, q->head, q->token);
  for (int64_t i = 0; i < q->count; i++)
    d[i] = dot(dy, reals(&in[q->sources[i].values]) + q->sources[i].value, in[V].dims[DIM]);
  d[q->count] = 0;
  gir_cpu_softmax_grad_row(d, weights, q->count + 1);
  for (int64_t i = 0; i < q->count; i++) {
    source s = q->sources[i];
    add_scaled(reals(&out[Q]) + row, a->scale * d[i], reals(&in[s.keys]) + s.key, in[Q].dims[DIM]);
    add_scaled(reals(&out[s.keys]) + s.key, a->scale * d[i], reals(&in[Q]) + row, in[Q].dims[DIM]);
    add_scaled(reals(&out[s.values]) + s.value, weights[i], dy, in[V].dims[DIM]);
  }
  if (a->at.sinks)
    reals(&out[a->at.sinks])[q->head] += d[q->count];
}

static bool attend_rows(const void *state, gir_scratch *scratch, int64_t first, int64_t end) {
  const attending *a = state;
  const int64_t *dims = a->in[Q].dims;
  source *sources = GIR_SCRATCH(scratch, source, a->reach + 1);
  double *weights = GIR_SCRATCH(scratch, double, 2 * (a->reach + 1));
  for (int64_t row = first; sources && weights && row < end; row++) {
    query q = {row / dims[SEQ] / dims[HEADS], row / dims[SEQ] % dims[HEADS], row % dims[SEQ],
               sources};
    find_sources(&q, a);
    weigh(weights, a, &q);
    if (!a->is_gradient)
      mix(a, &q, weights);
    else if (q.count > 0)
      add_gradients(a, &q, weights, weights + a->reach + 1);
  }
  return sources && weights;
}

gir_status gir_cpu_sparse_attention(const gir_job *job) {
  const gir_op *op = job->op;
  attending a = {.at = gir_sparse_operands_of(op),
                 .block = gir_op_dim(op, "block"),
                 .window = gir_op_dim(op, "window"),
                 .group = gir_op_dim(op, "group"),
                 .reach = gir_sparse_reach(job->graph, op),
                 .scale = gir_op_float(op, "scale"),
                 .is_gradient = gir_op_is(op, &gir_op_sparse_attention_grad)};
  GIR_TRY(stage_operands(a.in, job));
  for (size_t i = 0; i < op->result_count; i++) {
    gir_tensor *sum = &a.out[gir_sparse_gradient_source(op, i)];
    const gir_tensor *result = &job->results[i];
    GIR_TRY(gir_job_temporary(sum, job, GIR_F64, (gir_dims){result->dims, result->rank}));
    memset(sum->data, 0, (size_t)gir_tensor_elements(sum) * sizeof(double));
  }
  int64_t rows = a.in[Q].dims[BATCH] * a.in[Q].dims[HEADS] * a.in[Q].dims[SEQ];
  /* Queries add to the gradients of the same keys, so one thread takes them all. */
  if (!a.is_gradient)
    GIR_TRY(gir_job_share(job, attend_rows, &a, rows, (double)a.reach * (double)a.in[Q].dims[DIM]));
  else if (!attend_rows(&a, job->scratch, 0, rows))
    return gir_job_out_of_memory(job);
  for (size_t i = 0; i < op->result_count; i++)
    gir_job_deliver(job, &job->results[i], &a.out[gir_sparse_gradient_source(op, i)]);
  return GIR_OK;
}
