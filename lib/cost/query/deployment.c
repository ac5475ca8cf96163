#include "cost/query/deployment.h"

#include "cost/devices/collectives.h"
#include "cost/model/streams.h"
#include "ops/language_model.h"
#include "ops/ops.h"

#include <math.h>
#include <stdlib.h>

/* Any would do, if every mesh divides its rows. It is the same under any load, as are the times. */
enum { SAMPLE_BATCH = 256 };
/* A page of the cache holds 16 tokens, and a request's last is half full. */
enum { UNUSED_TOKENS = 8 };
/* How many of the widest activations are alive at once, and how many rows of logits. */
enum { LIVE_ACTIVATIONS = 3, LIVE_LOGITS = 256 };
/* The logits are widened, and then read for a softmax and a draw. */
enum { SAMPLING_PASSES = 4, SAMPLING_LAUNCHES = 3 };
/* What people turn to when a server's usual share leaves no room for a cache. */
#define HIGH_SHARE 0.97

typedef struct collector {
  gir_deployment *deployment;
  const gir_op *head;
  bool is_past_head;
} collector;

/* One device's graph while its dims are symbols. It has the ops and values of the static one. */
static const gir_graph *symbolic_graph(const gir_job *job) {
  return job->planner.piece ? job->planner.piece : job->step;
}

static double elements_at(const gir_job *job, gir_value value, int64_t batch, int64_t length) {
  const gir_graph *graph = symbolic_graph(job);
  const gir_type *type = gir_value_type(graph, value);
  gir_binding sizes[] = {{job->symbols.items[gir_job_find_dim(job, GIR_BATCH_DIM)], batch},
                         {job->symbols.items[gir_job_find_dim(job, GIR_SEQ_DIM)], length}};
  double elements = 1;
  for (size_t axis = 0; axis < type->rank; axis++) {
    gir_dim dim = gir_dim_substitute(graph->context, type->dims[axis], sizes, GIR_COUNT_OF(sizes));
    dim = gir_dim_substitute(graph->context, dim, job->bindings, job->symbols.count);
    elements *= gir_dim_is_static(dim) ? (double)dim : 1;
  }
  return elements;
}

static const gir_op *find_head(const gir_graph *graph) {
  for (size_t i = graph->ops.count; i-- > 0;)
    if (GIR_OP_IS_ONE_OF(&graph->ops.items[i], &gir_op_matmul, &gir_op_quantized_matmul))
      return &graph->ops.items[i];
  return NULL;
}

static void collect(void *state, const gir_graph *graph, const gir_op *op,
                    const gir_kernel *kernel) {
  collector *c = state;
  gir_step_model *steps = &c->deployment->steps;
  c->head = c->head ? c->head : find_head(graph);
  c->is_past_head |= op == c->head;
  gir_step_kernel added = {*kernel, c->is_past_head ? GIR_FOR_LOGITS : GIR_FOR_TOKENS, 1};
  if (kernel->family == GIR_FAMILY_EXPERTS) {
    added.section = GIR_FOR_EXPERTS;
  } else if (kernel->family == GIR_FAMILY_ATTENTION) {
    added.section = GIR_FOR_DECODING;
    added.window = kernel->attention.keys < steps->context ? kernel->attention.keys : 0;
  } else if (kernel->family == GIR_FAMILY_RECURRENCE || kernel->family == GIR_FAMILY_SHORT_CONV) {
    added.section = GIR_FOR_DECODING;
    added.chunk = gir_op_attr(op, "chunk") ? (double)gir_op_dim(op, "chunk") : 0;
  }
  /* An indexer only scores its keys, and is a part of the attention that follows. */
  steps->layers += kernel->family == GIR_FAMILY_RECURRENCE ||
                   (kernel->family == GIR_FAMILY_ATTENTION && kernel->attention.value_width > 0);
  gir_add_step_kernel(steps, added);
}

/* What no graph of the model has: the sampling, and the sends between stages. */
static void add_server_kernels(gir_deployment *d, const gir_step_cost *step, const gir_op *head) {
  const gir_profile *profile = step->profile;
  const gir_graph *graph = profile->graph;
  double logits =
      (double)gir_type_elements(gir_op_result_type(graph, head, 0)) * (double)d->mesh.of[GIR_TP];
  gir_kernel sampling = {GIR_FAMILY_ELEMENTWISE, GIR_F32,
                         .bytes = SAMPLING_PASSES * logits * sizeof(float),
                         .library = GIR_LIBRARY_TRITON};
  sampling.stream.extra_launches = SAMPLING_LAUNCHES - 1;
  sampling.stream.extra_stages = GIR_REDUCTION_STAGES;
  gir_add_step_kernel(&d->steps, (gir_step_kernel){sampling, GIR_FOR_LOGITS, 1});
  double slowest_us = 0, all_us = 0;
  for (size_t stage = 0; stage < step->cuts.stages; stage++) {
    slowest_us = fmax(slowest_us, step->stages[stage].micro_batch_us);
    all_us += step->stages[stage].micro_batch_us;
    if (stage == 0)
      continue;
    int64_t stride = gir_axis_stride(&d->mesh, GIR_PP);
    bool is_near = (int64_t)stage * stride % d->time_model.gpu->gpus_per_node != 0;
    gir_collective_shape send = {
        GIR_SEND, profile->layers[step->cuts.starts[stage] - 1].sent_bytes, {2, is_near ? 2 : 1}};
    gir_add_step_kernel(&d->steps,
                        (gir_step_kernel){gir_collective_kernel(send), GIR_FOR_TOKENS, 1});
  }
  d->steps.stretch = all_us > 0 ? slowest_us * (double)step->cuts.stages / all_us : 1;
}

static double activation_bytes(const gir_deployment *d, const gir_profile *profile,
                               const gir_op *head) {
  double widest = 0;
  for (size_t i = 0; i < profile->layout.storage_count; i++) {
    const gir_op *producer = profile->allocs[i].producer;
    if (producer && producer < head &&
        GIR_OP_IS_ONE_OF(producer, &gir_op_matmul, &gir_op_quantized_matmul,
                         &gir_op_grouped_matmul))
      widest = fmax(widest, (double)profile->allocs[i].bytes / SAMPLE_BATCH);
  }
  double logits = (double)gir_type_elements(gir_op_result_type(profile->graph, head, 0)) /
                  SAMPLE_BATCH * (double)d->mesh.of[GIR_TP];
  return LIVE_ACTIVATIONS * widest * (double)d->engine.step_tokens +
         LIVE_LOGITS * logits * 2 * sizeof(float);
}

/* Of one sequence with so many tokens, on a device of that stage. */
static double state_bytes(const gir_job *job, const gir_step_cost *step, size_t stage,
                          int64_t length) {
  const gir_profile *profile = step->profile;
  double bytes = 0;
  GIR_FOR_EACH_LAYER_OF_STAGE (index, chunk, &step->cuts, stage) {
    const gir_allocs *inputs = &profile->layers[index].inputs;
    for (size_t i = 0; i < inputs->count; i++) {
      const gir_alloc *tensor = inputs->items[i];
      const gir_input *input = &profile->graph->inputs.items[tensor->id];
      if (input->role == GIR_ROLE_STATE && tensor->bytes > 0)
        bytes += (double)tensor->bytes / (double)gir_type_elements(tensor->shape) *
                 elements_at(job, input->value, 1, length);
    }
  }
  return bytes;
}

/* The cache of a stage, in which a request's size is taken to grow in a straight line. */
typedef struct stage_cache {
  gir_server_memory memory;
  double request_bytes, token_bytes, users;
} stage_cache;

static stage_cache size_cache(const gir_deployment *d, const gir_job *job,
                              const gir_step_cost *step, size_t stage, gir_server_memory m) {
  const gir_load *load = &d->load;
  int64_t end = load->input_tokens + load->output_tokens;
  double last = state_bytes(job, step, stage, end);
  double each =
      (last - state_bytes(job, step, stage, load->input_tokens)) / (double)load->output_tokens;
  double device = (double)job->target->memory_bytes;
  m.weights = (double)step->stages[stage].peak.by_use[GIR_USE_PARAMETERS];
  double model = m.weights + m.activations + m.context;
  m.shared_prefix = each * (double)load->shared_tokens;
  double own = last + each * UNUSED_TOKENS - m.shared_prefix;
  m.longest_request = own + each * floor(load->spread * (double)load->output_tokens);
  double least = m.shared_prefix + m.longest_request;
  bool is_of_free = d->engine.server->shares_free_memory;
  m.cache = is_of_free ? m.share * (device - model) : m.share * device - model;
  m.needed = ceil(is_of_free ? model + least / m.share : (model + least) / m.share);
  double users =
      m.needed <= device ? fmax(floor((m.cache - m.shared_prefix) / fmax(own, 1)), 1) : 0;
  return (stage_cache){m, last + each * (UNUSED_TOKENS - (double)end), each, users};
}

static stage_cache find_tightest_cache(const gir_deployment *d, const gir_job *job,
                                       const gir_step_cost *step, gir_server_memory common) {
  stage_cache tightest = size_cache(d, job, step, 0, common);
  for (size_t stage = 1; stage < step->cuts.stages; stage++) {
    stage_cache other = size_cache(d, job, step, stage, common);
    if (other.users < tightest.users ||
        (other.users == tightest.users && other.memory.needed > tightest.memory.needed))
      tightest = other;
  }
  return tightest;
}

static void share_memory(gir_deployment *d, const gir_job *job, const gir_step_cost *step,
                         const gir_op *head) {
  const gir_options *o = &job->scenario.options;
  gir_server_memory common = {.activations = activation_bytes(d, step->profile, head),
                              .context = (double)gir_context_bytes(job->target, o),
                              .share = o->memory_share};
  stage_cache cache = find_tightest_cache(d, job, step, common);
  if (cache.users == 0 && !o->given.memory_share) {
    common.share = HIGH_SHARE;
    cache = find_tightest_cache(d, job, step, common);
  }
  d->memory = cache.memory;
  d->max_users = (int64_t)fmin(cache.users * (double)d->mesh.of[GIR_DP], 0x1p50);
  d->engine.cache_bytes =
      (cache.memory.cache - cache.memory.shared_prefix) * (double)d->engine.lanes;
  d->engine.request_bytes = cache.request_bytes;
  d->engine.token_bytes = cache.token_bytes;
}

static const gir_overheads *usual_overheads(const gir_job *job) {
  const gir_server *server = job->scenario.framework->server;
  return job->scenario.options.serve                                ? &server->online
         : server->offline_on_amd && gir_is_amd(job->target->model) ? server->offline_on_amd
                                                                    : &server->offline;
}

static void configure(gir_deployment *d, const gir_job *job) {
  const gir_options *o = &job->scenario.options;
  const gir_server *server = job->scenario.framework->server;
  gir_overheads overheads = *usual_overheads(job);
  for (gir_overhead i = 0; i < GIR_OVERHEAD_COUNT; i++)
    overheads.of[i] = o->overheads.is_set[i] ? o->overheads.values.of[i] : overheads.of[i];
  d->mesh = gir_job_strategy(job, 1).mesh;
  d->time_model = job->pricer.model;
  d->requests = o->requests;
  d->load = (gir_load){.is_one_batch = !o->serve,
                       .input_tokens = o->input_tokens,
                       .output_tokens = o->output_tokens,
                       .shared_tokens = o->shared_prefix,
                       .spread = o->output_spread};
  double drafted = (double)o->draft_tokens, kept = o->acceptance;
  int64_t lanes = d->mesh.of[GIR_EP] > d->mesh.of[GIR_TP] ? d->mesh.of[GIR_DP] : 1;
  d->engine = (gir_engine){server, lanes, o->step_tokens, .checked_tokens = 1 + drafted,
                           /* A draft is kept up to its first miss, and the model adds a token. */
                           .accepted_tokens =
                               kept < 1 ? (1 - pow(kept, drafted + 1)) / (1 - kept) : 1 + drafted,
                           .request_us = overheads.of[GIR_REQUEST_OVERHEAD],
                           overheads.of[GIR_WAIT_OVERHEAD], gir_time_step, &d->steps};
  d->steps = (gir_step_model){&d->time_model,
                              SAMPLE_BATCH,
                              (double)(o->input_tokens + o->output_tokens),
                              (double)(o->input_tokens - o->shared_prefix),
                              (double)lanes,
                              (double)d->mesh.of[GIR_EP],
                              drafted,
                              .overheads = overheads};
}

gir_status gir_deploy(gir_deployment **out, gir_step_cost *step, gir_job *job, gir_diags *diags) {
  gir_deployment *d = *out = calloc(1, sizeof *d);
  *step = (gir_step_cost){0};
  if (!d)
    return gir_out_of_memory(diags);
  configure(d, job);
  bool splits_batch = job->planner.batch != NULL;
  gir_job_set_dim(job, GIR_BATCH_DIM, SAMPLE_BATCH * (splits_batch ? d->mesh.of[GIR_DP] : 1));
  gir_job_set_dim(job, GIR_SEQ_DIM, (int64_t)d->steps.context);
  collector c = {d};
  job->pricer.listener = (gir_kernel_listener){collect, &c};
  gir_status status = gir_job_cost(step, job, diags);
  job->pricer.listener = (gir_kernel_listener){0};
  GIR_TRY(status);
  if (!c.head)
    return gir_error(diags, GIR_NOWHERE, "the model has no linear layer that gives its logits");
  add_server_kernels(d, step, c.head);
  share_memory(d, job, step, c.head);
  d->model = (gir_totals){.params = step->totals.params,
                          .param_bytes = step->totals.param_bytes,
                          .opaque_ops = step->totals.opaque_ops};
  return d->steps.failed ? gir_out_of_memory(diags) : GIR_OK;
}
