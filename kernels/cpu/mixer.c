/* The mixers and their gradients, token by token, in f64. */
#include "ops/mixer.h"
#include "kernels/cpu/kernel.h"
#include "kernels/cpu/simd.h"

/* An op's tensors as dense arrays. `y` and `next` are results or, in a gradient op, their
 * gradients. An operand that is absent is NULL. */
typedef struct arrays {
  const double *in[GIR_MAX_MIXER_OPERANDS];
  double *d[GIR_MAX_MIXER_OPERANDS];
  double *y, *next;
  gir_tensor results[GIR_MAX_MIXER_OPERANDS];
} arrays;

static gir_status stage(arrays *a, const gir_job *job) {
  size_t offset = gir_mixer_offset(job->op);
  double **ends[GIR_MIXER_RESULTS] = {&a->y, &a->next};
  for (size_t i = 0; i < job->op->operand_count; i++) {
    gir_tensor staged;
    GIR_TRY(gir_job_stage(&staged, job, &job->operands[i], GIR_F64));
    if (i < offset)
      *ends[i] = (void *)staged.data;
    else
      a->in[i - offset] = (void *)staged.data;
  }
  for (size_t i = 0; i < job->op->result_count; i++) {
    GIR_TRY(gir_job_stand_in(&a->results[i], job, &job->results[i], GIR_F64));
    *(offset ? &a->d[i] : ends[i]) = (void *)a->results[i].data;
    if (offset)
      gir_cpu_fill(job->pool, &a->results[i], 0);
  }
  return GIR_OK;
}

static gir_status deliver(const arrays *a, const gir_job *job) {
  for (size_t i = 0; i < job->op->result_count; i++)
    gir_job_deliver(job, &job->results[i], &a->results[i]);
  return GIR_OK;
}

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double silu(double x) { return x * sigmoid(x); }
static double silu_slope(double x) { return sigmoid(x) * (1 + x * (1 - sigmoid(x))); }

typedef struct conv {
  arrays a;
  int64_t steps, slots, channels, taps, dilation;
  bool has_silu;
} conv;

/* Where a token's element lies: in the state if its position is negative, and else in x. */
static int64_t conv_place(size_t *operand, const conv *c, int64_t sample, int64_t position,
                          int64_t channel) {
  *operand = position < 0 ? GIR_MIXER_STATE : GIR_MIXER_X;
  position += position < 0 ? (sample + 1) * c->slots : sample * c->steps;
  return position * c->channels + channel;
}

static int64_t tap_place(size_t *operand, const conv *c, int64_t token, int64_t channel,
                         int64_t tap) {
  int64_t position = token % c->steps - (c->taps - 1 - tap) * c->dilation;
  return conv_place(operand, c, token / c->steps, position, channel);
}

static double conv_sum(const conv *c, int64_t token, int64_t channel) {
  const double *const *in = c->a.in;
  double sum = in[GIR_CONV_BIAS] ? in[GIR_CONV_BIAS][channel] : 0;
  for (int64_t tap = 0; tap < c->taps; tap++) {
    size_t operand;
    int64_t place = tap_place(&operand, c, token, channel, tap);
    sum += in[GIR_CONV_FILTER][channel * c->taps + tap] * in[operand][place];
  }
  return sum;
}

static bool convolve_tokens(const void *state, gir_scratch *scratch, int64_t first, int64_t end) {
  const conv *c = state;
  (void)scratch;
  for (int64_t token = first; token < end; token++) {
    for (int64_t channel = 0; channel < c->channels; channel++) {
      double sum = conv_sum(c, token, channel);
      c->a.y[token * c->channels + channel] = c->has_silu ? silu(sum) : sum;
    }
  }
  return true;
}

static void differentiate_conv(const conv *c, int64_t token, int64_t channel) {
  const arrays *a = &c->a;
  double dy = a->y[token * c->channels + channel];
  dy *= c->has_silu ? silu_slope(conv_sum(c, token, channel)) : 1;
  if (a->d[GIR_CONV_BIAS])
    a->d[GIR_CONV_BIAS][channel] += dy;
  for (int64_t tap = 0; tap < c->taps; tap++) {
    size_t operand;
    int64_t place = tap_place(&operand, c, token, channel, tap), weight = channel * c->taps + tap;
    a->d[operand][place] += dy * a->in[GIR_CONV_FILTER][weight];
    a->d[GIR_CONV_FILTER][weight] += dy * a->in[operand][place];
  }
}

gir_status gir_cpu_causal_conv(const gir_job *job) {
  const gir_tensor *in = job->operands + gir_mixer_offset(job->op);
  const int64_t *x = in[GIR_MIXER_X].dims;
  bool is_gradient = in != job->operands;
  conv c = {.steps = x[1],
            .slots = in[GIR_MIXER_STATE].dims[1],
            .channels = x[2],
            .taps = in[GIR_CONV_FILTER].dims[2],
            .dilation = gir_op_dim(job->op, "dilation"),
            .has_silu = gir_op_bool(job->op, "silu")};
  GIR_TRY(stage(&c.a, job));
  for (int64_t i = 0; is_gradient && i < gir_tensor_elements(&in[GIR_MIXER_X]); i++)
    differentiate_conv(&c, i / c.channels, i % c.channels);
  if (!is_gradient)
    GIR_TRY(gir_job_share(job, convolve_tokens, &c, x[0] * c.steps,
                          10 * (double)c.channels * (double)c.taps));
  /* Slots move towards the front, so the next state may lie where the state does. */
  for (int64_t i = 0; i < gir_tensor_elements(&in[GIR_MIXER_STATE]); i++) {
    size_t operand;
    int64_t row = i / c.channels, position = c.steps - c.slots + row % c.slots;
    int64_t place = conv_place(&operand, &c, row / c.slots, position, i % c.channels);
    if (is_gradient)
      c.a.d[operand][place] += c.a.next[i];
    else
      c.a.next[i] = c.a.in[operand][place];
  }
  return deliver(&c.a, job);
}

typedef struct recurrence {
  arrays a;
  gir_recurrence r;
  double least_step, most_step;
} recurrence;

/* One token of one head, in the form that both recurrences share:
 *   S *= decay, by rows;  u = gain * (x - k'S), or gain * x in a scan;  S += k u';  y = q'S. */
typedef struct token {
  int64_t head, at, keys_at; /* `at` counts heads over all tokens, and `keys_at` key elements. */
  const double *x;
  double gain, q_scale, k_scale;
  double *q, *k, *decay; /* Each of key_width. */
  double *error, *y;     /* Each of value_width; the error is u / gain. */
} token;

static double dot(const double *a, const double *b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; i++)
    sum += a[i] * b[i];
  return sum;
}

GIR_CLONED static void add_scaled(double *sum, const double *x, double scale, int64_t count) {
  GIR_SIMD for (int64_t i = 0; i < count; i++) sum[i] += scale * x[i];
}

GIR_CLONED static void set_scaled(double *out, const double *x, double scale, int64_t count) {
  GIR_SIMD for (int64_t i = 0; i < count; i++) out[i] = scale * x[i];
}

static double raw_step(const recurrence *c, const token *t) {
  return c->a.in[GIR_SCAN_DT][t->at] + c->a.in[GIR_SCAN_DT_BIAS][t->head];
}

static double softplus(double x) { return fmax(x, 0) + log1p(exp(-fabs(x))); }

/* Where a row of the state has its entry in g or in A. */
static int64_t decay_place(const recurrence *c, const token *t, int64_t row) {
  int64_t head = c->r.is_delta_rule ? t->at : t->head;
  return c->r.decays_by_key ? head * c->r.key_width + row : head;
}

/* `lane` counts heads over the batch. */
static void load_token(token *t, const recurrence *c, int64_t lane, int64_t step) {
  const gir_recurrence *r = &c->r;
  const double *const *in = c->a.in;
  int64_t position = lane / r->heads * r->steps + step, width = r->key_width;
  t->head = lane % r->heads;
  t->at = position * r->heads + t->head;
  t->keys_at = t->at / (r->heads / r->groups) * width;
  t->x = in[GIR_MIXER_X] + t->at * r->value_width;
  const double *q = in[GIR_DELTA_Q] + t->keys_at, *k = in[GIR_DELTA_K] + t->keys_at;
  if (r->is_delta_rule) {
    t->gain = in[GIR_DELTA_BETA][t->at];
    t->q_scale = 1 / sqrt((dot(q, q, width) + GIR_UNIT_LENGTH_EPS) * (double)width);
    t->k_scale = 1 / sqrt(dot(k, k, width) + GIR_UNIT_LENGTH_EPS);
  } else {
    double step_size = softplus(raw_step(c, t));
    step_size = step_size < c->least_step ? c->least_step : step_size;
    t->gain = step_size > c->most_step ? c->most_step : step_size;
    t->q_scale = t->k_scale = 1;
  }
  set_scaled(t->q, q, t->q_scale, width);
  set_scaled(t->k, k, t->k_scale, width);
  for (int64_t i = 0; i < width; i++)
    t->decay[i] =
        i > 0 && !r->decays_by_key
            ? t->decay[0]
            : exp(in[GIR_DELTA_DECAY][decay_place(c, t, i)] * (r->is_delta_rule ? 1 : t->gain));
}

/* Fills in the token's error and y. The two states may be the same. */
static void advance(double *after, const double *before, token *t, const recurrence *c) {
  int64_t rows = c->r.key_width, width = c->r.value_width;
  set_scaled(t->error, t->x, 1, width);
  for (int64_t i = 0; i < rows; i++) {
    set_scaled(after + i * width, before + i * width, t->decay[i], width);
    if (c->r.is_delta_rule)
      add_scaled(t->error, after + i * width, -t->k[i], width);
  }
  memset(t->y, 0, (size_t)width * sizeof *t->y);
  for (int64_t i = 0; i < rows; i++) {
    add_scaled(after + i * width, t->error, t->gain * t->k[i], width);
    add_scaled(t->y, after + i * width, t->q[i], width);
  }
  if (!c->r.is_delta_rule)
    add_scaled(t->y, t->x, c->a.in[GIR_SCAN_D][t->head], width);
}

static bool new_token(token *t, gir_scratch *scratch, const gir_recurrence *r) {
  t->q = GIR_SCRATCH(scratch, double, 3 * r->key_width + 2 * r->value_width);
  if (!t->q)
    return false;
  t->k = t->q + r->key_width;
  t->decay = t->k + r->key_width;
  t->error = t->decay + r->key_width;
  t->y = t->error + r->value_width;
  return true;
}

static bool run_lanes(const void *state, gir_scratch *scratch, int64_t first, int64_t end) {
  const recurrence *c = state;
  const double *gate = c->a.in[GIR_SCAN_GATE];
  int64_t width = c->r.value_width, size = c->r.key_width * width;
  token t;
  if (!new_token(&t, scratch, &c->r))
    return false;
  for (int64_t lane = first; lane < end; lane++) {
    double *s = c->a.next + lane * size;
    set_scaled(s, c->a.in[GIR_MIXER_STATE] + lane * size, 1, size);
    for (int64_t step = 0; step < c->r.steps; step++) {
      load_token(&t, c, lane, step);
      advance(s, s, &t, c);
      for (int64_t j = 0, at = t.at * width; j < width; j++, at++)
        c->a.y[at] = t.y[j] * (gate ? silu(gate[at]) : 1);
    }
  }
  return true;
}

/* Adds to dx the gradient through `scaled`, which is x * scale, with a length of about `length`. */
static void add_through_scaling(double *dx, const double *d, const double *scaled, double scale,
                                double length, const gir_recurrence *r) {
  add_scaled(dx, d, scale, r->key_width);
  if (r->is_delta_rule)
    add_scaled(dx, scaled, -scale * dot(d, scaled, r->key_width) / (length * length), r->key_width);
}

/* From the gradients in `d` to those of the op's operands. Its decay holds that of the logarithm.
 */
static void unload_token(const recurrence *c, const token *t, token *d) {
  const gir_recurrence *r = &c->r;
  const arrays *a = &c->a;
  add_through_scaling(a->d[GIR_DELTA_Q] + t->keys_at, d->q, t->q, t->q_scale,
                      1 / sqrt((double)r->key_width), r);
  add_through_scaling(a->d[GIR_DELTA_K] + t->keys_at, d->k, t->k, t->k_scale, 1, r);
  double *dx = a->d[GIR_MIXER_X] + t->at * r->value_width;
  add_scaled(dx, d->error, 1, r->value_width);
  for (int64_t i = 0; i < r->key_width; i++) {
    int64_t place = decay_place(c, t, i);
    a->d[GIR_DELTA_DECAY][place] += d->decay[i] * (r->is_delta_rule ? 1 : t->gain);
    d->gain += r->is_delta_rule ? 0 : d->decay[i] * a->in[GIR_SCAN_A][place];
  }
  if (r->is_delta_rule) {
    a->d[GIR_DELTA_BETA][t->at] = d->gain;
    return;
  }
  add_scaled(dx, d->y, a->in[GIR_SCAN_D][t->head], r->value_width);
  a->d[GIR_SCAN_D][t->head] += dot(d->y, t->x, r->value_width);
  double raw = raw_step(c, t), slope = softplus(raw) == t->gain ? sigmoid(raw) : 0;
  a->d[GIR_SCAN_DT][t->at] = d->gain * slope;
  a->d[GIR_SCAN_DT_BIAS][t->head] += d->gain * slope;
}

/* Turns `ds` from the gradient of the state after a token into that of the state before it. */
static void retreat(double *ds, const double *before, const double *after, const token *t, token *d,
                    const recurrence *c) {
  const double *gate = c->a.in[GIR_SCAN_GATE];
  int64_t rows = c->r.key_width, width = c->r.value_width;
  for (int64_t j = 0, at = t->at * width; j < width; j++, at++) {
    d->y[j] = c->a.y[at] * (gate ? silu(gate[at]) : 1);
    d->error[j] = 0;
    if (gate)
      c->a.d[GIR_SCAN_GATE][at] = c->a.y[at] * t->y[j] * silu_slope(gate[at]);
  }
  for (int64_t i = 0; i < rows; i++) {
    d->q[i] = dot(after + i * width, d->y, width);
    add_scaled(ds + i * width, d->y, t->q[i], width);
    d->k[i] = t->gain * dot(ds + i * width, t->error, width);
    add_scaled(d->error, ds + i * width, t->k[i], width);
  }
  d->gain = dot(d->error, t->error, width);
  set_scaled(d->error, d->error, t->gain, width);
  for (int64_t i = 0; i < rows; i++) {
    double *row = ds + i * width;
    if (c->r.is_delta_rule) {
      d->k[i] -= t->decay[i] * dot(before + i * width, d->error, width);
      add_scaled(row, d->error, -t->k[i], width);
    }
    set_scaled(row, row, t->decay[i], width);
    d->decay[i] = dot(row, before + i * width, width);
  }
  unload_token(c, t, d);
}

/* A gradient keeps the state at the start of each run of this many tokens, and within one run. */
enum { RUN = 64 };

typedef struct replay {
  token t, d;
  double *starts, *within;
} replay;

static void differentiate_lane(const recurrence *c, replay *p, int64_t lane) {
  int64_t size = c->r.key_width * c->r.value_width, steps = c->r.steps;
  double *ds = c->a.d[GIR_MIXER_STATE] + lane * size;
  set_scaled(ds, c->a.next + lane * size, 1, size);
  set_scaled(p->starts, c->a.in[GIR_MIXER_STATE] + lane * size, 1, size);
  for (int64_t step = 0; step < steps / RUN * RUN; step++) {
    load_token(&p->t, c, lane, step);
    advance(p->starts + (step / RUN + 1) * size, p->starts + gir_ceil_div(step, RUN) * size, &p->t,
            c);
  }
  for (int64_t run = gir_ceil_div(steps, RUN); run-- > 0;) {
    int64_t count = gir_min_i64(RUN, steps - run * RUN);
    set_scaled(p->within, p->starts + run * size, 1, size);
    for (int64_t i = 0; i + 1 < count; i++) {
      load_token(&p->t, c, lane, run * RUN + i);
      advance(p->within + (i + 1) * size, p->within + i * size, &p->t, c);
    }
    for (int64_t i = count; i-- > 0;) {
      double *before = p->within + i * size;
      load_token(&p->t, c, lane, run * RUN + i);
      advance(before + size, before, &p->t, c);
      retreat(ds, before, before + size, &p->t, &p->d, c);
    }
  }
}

/* On one thread, since heads add to the gradients of what they share. */
static gir_status differentiate(const recurrence *c, const gir_job *job) {
  int64_t size = c->r.key_width * c->r.value_width, starts = c->r.steps / RUN + 1;
  replay p = {
      .starts = gir_scratch_take(job->scratch, size, (size_t)(starts + RUN + 1) * sizeof(double))};
  if (!p.starts || !new_token(&p.t, job->scratch, &c->r) || !new_token(&p.d, job->scratch, &c->r))
    return gir_job_out_of_memory(job);
  p.within = p.starts + starts * size;
  for (int64_t lane = 0; lane < c->r.batch * c->r.heads; lane++)
    differentiate_lane(c, &p, lane);
  return GIR_OK;
}

gir_status gir_cpu_recurrence(const gir_job *job) {
  recurrence c = {.r = gir_recurrence_of(job->graph, job->op), .most_step = INFINITY};
  if (!c.r.is_delta_rule)
    c.least_step = gir_op_float(job->op, "min");
  if (gir_op_attr(job->op, "max"))
    c.most_step = gir_op_float(job->op, "max");
  GIR_TRY(stage(&c.a, job));
  assert(c.a.next && c.a.in[GIR_MIXER_STATE]);
  GIR_TRY(gir_mixer_offset(job->op) ? differentiate(&c, job)
                                    : gir_job_share(job, run_lanes, &c, c.r.batch * c.r.heads,
                                                    (double)c.r.steps * (double)c.r.key_width *
                                                        ((double)c.r.value_width + 20)));
  return deliver(&c.a, job);
}
