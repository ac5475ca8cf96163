/* The causal convolution, the delta rule and the selective scan, with their gradients. */
#include "ops/mixer.h"

#include "kernels/cuda/ops.h"
#include "kernels/cuda/tiled/launch.h"

#include <math.h>

enum { BATCH, SEQ, CHANNELS };
enum { KEY_AXIS = 2, VALUE_AXIS };
enum {
  MOST_HELD_WEIGHTS = 32, /* By a thread, or half as many in a gradient. */
  STRETCH = 16,
  DEPTH = 4,
  CONV_BLOCKS = 2
};

/* One of the tensors of tokens. The kernel may get a stand-in for it. */
typedef struct lines {
  gir_cuda_lines *out;
  const gir_tensor *tensor;
  bool is_result, may_be_uniform;
  gir_tensor used;
} lines;

static bool has_aligned_lines(const lines *l, gir_dtype dtype, int64_t width) {
  const gir_tensor *t = l->tensor;
  if (t->dtype != dtype || llabs(t->steps[SEQ]) > INT32_MAX)
    return false;
  if (l->may_be_uniform && t->steps[CHANNELS] == 0)
    return true;
  bool is_aligned = t->steps[CHANNELS] == 1 && gir_cuda_is_aligned(t->data);
  for (size_t axis = BATCH; axis <= SEQ; axis++)
    is_aligned &= t->dims[axis] == 1 || t->steps[axis] % width == 0;
  return is_aligned;
}

static gir_status stage_lines(lines *l, gir_cuda_job *job, gir_dtype dtype, int64_t width) {
  l->used = *l->tensor;
  if (!has_aligned_lines(l, dtype, width))
    GIR_TRY((l->is_result ? gir_cuda_stand_in : gir_cuda_stage)(&l->used, job, l->tensor, dtype));
  *l->out = (gir_cuda_lines){l->used.data, l->used.steps[BATCH], (int)l->used.steps[SEQ],
                             l->used.steps[CHANNELS] == 0};
  return GIR_OK;
}

/* One that holds the values of both. */
static gir_dtype common_dtype(const gir_tensor *a, const gir_tensor *b) {
  return !b || a->dtype == b->dtype ? a->dtype : GIR_F32;
}

typedef struct convolution {
  gir_cuda_conv_params params;
  gir_dtype dtype, weight_dtype;
  int64_t taps, width;
  bool is_gradient;
} convolution;

/* A gradient's stretches are long, since each leaves sums: they fill the GPU once. */
static void cut_tokens(convolution *c, const gir_cuda *gpu) {
  gir_cuda_conv_params *p = &c->params;
  int64_t stretch = gir_max_i64(STRETCH, c->taps) * p->dilation;
  if (c->is_gradient) {
    int64_t resident = CONV_BLOCKS * gpu->processors * GIR_CUDA_THREADS;
    int64_t stretches = resident / gir_max_i64(p->samples * p->channels / c->width, 1);
    stretch = gir_max_i64(stretch, gir_ceil_div(p->steps, gir_max_i64(stretches, 1)));
  }
  p->stretch = (int)gir_min_i64(stretch, GIR_CUDA_LONGEST_ROW);
  p->stretches = (int)gir_max_i64(gir_ceil_div(p->steps, p->stretch), 1);
}

static gir_status describe_conv(convolution *c, gir_cuda_job *job) {
  size_t offset = gir_mixer_offset(job->op);
  const gir_tensor *in = job->operands + offset, *x = &in[GIR_MIXER_X];
  const gir_tensor *bias = gir_cuda_operand(job, offset + GIR_CONV_BIAS);
  int64_t slots = in[GIR_MIXER_STATE].dims[SEQ], taps = in[GIR_CONV_FILTER].dims[2];
  if (gir_max_i64(x->dims[SEQ] + slots, x->dims[CHANNELS]) >= GIR_CUDA_LONGEST_ROW || taps == 0)
    return gir_cuda_error(job, "the GPU takes at least one tap, and under %d tokens and channels",
                          GIR_CUDA_LONGEST_ROW);
  *c = (convolution){{.samples = x->dims[BATCH],
                      .steps = (int)x->dims[SEQ],
                      .slots = (int)slots,
                      .channels = (int)x->dims[CHANNELS],
                      .dilation = taps > 1 ? (int)gir_op_dim(job->op, "dilation") : 1},
                     common_dtype(x, &in[GIR_MIXER_STATE]),
                     common_dtype(&in[GIR_CONV_FILTER], bias),
                     taps,
                     .is_gradient = offset > 0};
  c->width = GIR_CUDA_VECTOR_BYTES / gir_dtype_size(c->dtype);
  while (c->width > 1 &&
         (x->dims[CHANNELS] % c->width || c->width * taps > MOST_HELD_WEIGHTS >> c->is_gradient))
    c->width /= 2;
  cut_tokens(c, job->gpu);
  gir_tensor staged;
  GIR_TRY(gir_cuda_stage(&staged, job, &in[GIR_CONV_FILTER], c->weight_dtype));
  c->params.filter = staged.data;
  if (bias)
    GIR_TRY(gir_cuda_stage(&staged, job, bias, c->weight_dtype));
  c->params.bias = bias ? staged.data : NULL;
  return GIR_OK;
}

static gir_status slide(convolution *c, gir_cuda_job *job, lines *all, size_t count) {
  gir_cuda_conv_params *p = &c->params;
  for (size_t i = 0; i < count; i++)
    GIR_TRY(stage_lines(&all[i], job, c->dtype, c->width));
  int64_t threads = p->samples * p->stretches * (p->channels / c->width);
  bool is_held = c->width * c->taps <= MOST_HELD_WEIGHTS >> c->is_gradient;
  int blocks = is_held ? tight_bound(job->gpu, CONV_BLOCKS) : ANY_BLOCKS;
  int depth = c->is_gradient && c->dtype == GIR_F32 ? DEPTH / 2 : DEPTH;
  GIR_TRY(gir_tiled_launch(job, GIR_TILED(gir_cuda_conv_params, p, threads, blocks),
                           "%s<Slider<%s, %s, %d, %d, %d>, %d>", gir_op_name(job->op),
                           gir_dtype_name(c->dtype), gir_dtype_name(c->weight_dtype), (int)c->width,
                           (int)c->taps, gir_op_bool(job->op, "silu"), depth));
  for (size_t i = 0; i < count; i++)
    if (all[i].is_result && !has_aligned_lines(&all[i], c->dtype, c->width))
      GIR_TRY(gir_cuda_deliver(job, all[i].tensor, &all[i].used));
  return GIR_OK;
}

gir_status gir_cuda_causal_conv(gir_cuda_job *job) {
  convolution c;
  GIR_TRY(describe_conv(&c, job));
  lines all[] = {{&c.params.state, &job->operands[GIR_MIXER_STATE], .may_be_uniform = true},
                 {&c.params.x, &job->operands[GIR_MIXER_X]},
                 {&c.params.y, &job->results[GIR_MIXER_Y], .is_result = true},
                 {&c.params.next, &job->results[GIR_MIXER_NEXT], .is_result = true}};
  return slide(&c, job, all, GIR_COUNT_OF(all));
}

gir_status gir_cuda_causal_conv_grad(gir_cuda_job *job) {
  convolution c;
  GIR_TRY(describe_conv(&c, job));
  gir_cuda_conv_params *p = &c.params;
  const gir_tensor *in = job->operands + GIR_MIXER_RESULTS;
  lines all[] = {{&p->y, &job->operands[GIR_MIXER_Y]},
                 {&p->next, &job->operands[GIR_MIXER_NEXT], .may_be_uniform = true},
                 {&p->state, &in[GIR_MIXER_STATE], .may_be_uniform = true},
                 {&p->x, &in[GIR_MIXER_X]},
                 {&p->dstate, &job->results[GIR_MIXER_STATE], .is_result = true},
                 {&p->dx, &job->results[GIR_MIXER_X], .is_result = true}};
  gir_tensor dfilter, dbias;
  int64_t parts = p->samples * p->stretches;
  GIR_TRY(gir_cuda_temporary(&dfilter, job, GIR_F32, GIR_DIMS(parts, p->channels * c.taps)));
  GIR_TRY(gir_cuda_temporary(&dbias, job, GIR_F32, GIR_DIMS(parts, p->channels)));
  p->dfilter = (float *)dfilter.data;
  p->dbias = (float *)dbias.data;
  GIR_TRY(slide(&c, job, all, GIR_COUNT_OF(all)));
  GIR_TRY(gir_cuda_sum(job, &job->results[GIR_CONV_FILTER], &dfilter, gir_only_axis(0)));
  const gir_tensor *result = gir_cuda_result(job, GIR_CONV_BIAS);
  return result ? gir_cuda_sum(job, result, &dbias, gir_only_axis(0)) : GIR_OK;
}

/* The kernels keep a state by columns. */
static gir_tensor as_kept(const gir_tensor *tensor, bool is_state) {
  return is_state ? gir_tensor_move_axis(tensor, VALUE_AXIS, KEY_AXIS) : *tensor;
}

static gir_cuda_recurrence_params describe_recurrence(const gir_cuda_job *job) {
  const gir_op *op = job->op;
  gir_recurrence r = gir_recurrence_of(job->graph, op);
  return (gir_cuda_recurrence_params){
      .columns = r.batch * r.heads * r.value_width,
      .steps = r.steps,
      .heads = r.heads,
      .sharers = r.heads / gir_max_i64(r.groups, 1),
      .key_width = r.key_width,
      .value_width = r.value_width,
      .run = (int64_t)sqrt((double)r.steps) + 1,
      .least_gain = r.is_delta_rule ? 0 : (float)gir_op_float(op, "min"),
      .most_gain = gir_op_attr(op, "max") ? (float)gir_op_float(op, "max") : INFINITY,
      .eps = (float)GIR_UNIT_LENGTH_EPS,
      .is_delta_rule = r.is_delta_rule,
      .decays_by_key = r.decays_by_key};
}

gir_status gir_cuda_recurrence(gir_cuda_job *job) {
  gir_cuda_fall_back(job, "it goes token by token, and real kernels work in chunks");
  gir_cuda_recurrence_params p = describe_recurrence(job);
  size_t offset = gir_mixer_offset(job->op), count = job->op->result_count;
  float *in[GIR_MAX_MIXER_OPERANDS] = {0}, *d[GIR_MAX_MIXER_OPERANDS] = {0};
  float **ends[GIR_MIXER_RESULTS] = {&p.y, &p.next};
  gir_tensor results[GIR_MAX_MIXER_OPERANDS], stand_ins[GIR_MAX_MIXER_OPERANDS];
  for (size_t i = 0; i < job->op->operand_count; i++) {
    gir_tensor staged = as_kept(&job->operands[i], i == offset || i + 1 == offset);
    GIR_TRY(gir_cuda_stage(&staged, job, &staged, GIR_F32));
    *(i < offset ? ends[i] : &in[i - offset]) = (float *)staged.data;
  }
  for (size_t i = 0; i < count; i++) {
    results[i] = as_kept(&job->results[i], i == (offset ? GIR_MIXER_STATE : GIR_MIXER_NEXT));
    GIR_TRY(gir_cuda_stand_in(&stand_ins[i], job, &results[i], GIR_F32));
    GIR_TRY(offset ? gir_cuda_fill(job, &stand_ins[i], 0) : GIR_OK);
    *(offset ? &d[i] : ends[i != GIR_MIXER_Y]) = (float *)stand_ins[i].data;
  }
  static_assert(sizeof in == sizeof p.in, "the kernels name every operand");
  memcpy(&p.in, in, sizeof in);
  memcpy(&p.d, d, sizeof d);
  if (offset) {
    gir_tensor replay;
    GIR_TRY(
        gir_cuda_temporary(&replay, job, GIR_F32, GIR_DIMS(p.columns, 2 * p.run + 1, p.key_width)));
    p.replay = (float *)replay.data;
  }
  GIR_TRY(gir_cuda_launch(job, offset ? "gir_recurrence_grad" : "gir_recurrence",
                          p.columns * GIR_CUDA_WARP, &p));
  for (size_t i = 0; i < count; i++)
    GIR_TRY(gir_cuda_deliver(job, &results[i], &stand_ins[i]));
  return GIR_OK;
}
