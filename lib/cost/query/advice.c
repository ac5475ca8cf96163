/* The cheapest changes with which a step would fit. There are hundreds of sets of changes, and
 * costing one takes a good part of the report's time. So a rough sum picks the few that are worth
 * costing, and only what was costed is shown. */
#include "cost/query/queries.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { MOST_TRIES = 6, ADAPTER_RANK = 16 };
/* How far the rough sum may be over the device's memory, for a set to be costed. */
#define BENEFIT_OF_DOUBT 1.02

/* A device's memory in bytes, by what a change acts on. */
typedef struct sketch {
  double weights, gradients, state;
  double update; /* The optimizer's scratch. */
  double layers; /* What they save for the backward pass, or in inference their temporaries. */
  double loss;   /* The logits, in all their copies. */
  double cache;
  bool accumulates; /* Over as many micro-batches as it takes. */
} sketch;

typedef struct advisor {
  gir_cost *cost;
  const gir_cost_request *request;
  const gir_options *options;
  gir_folding folding; /* Of the forward graph, for training. It may have no graph. */
  sketch own;
  int64_t samples;     /* In a micro-batch. */
  double weight_width; /* The bytes of a weight. */
  bool has_attention;  /* Adapters are for transformers. */
  double scale;        /* The last real need over its rough sum. */
} advisor;

static double sum_of(const sketch *s, int64_t micro_batches) {
  double passes = (s->layers + s->loss) / (double)micro_batches;
  double beside_gradients = fmax(s->update, micro_batches > 1 ? passes : 0);
  return s->weights + s->state + s->cache + fmax(passes, s->gradients + beside_gradients);
}

/* Each of these changes a sketch, or returns false if it has nothing to offer. */

static bool fuse_optimizer(sketch *s, const advisor *a) {
  s->update = 0;
  return a->cost->scenario.optimizer->fused;
}

static bool fuse_loss(sketch *s, const advisor *a) {
  s->loss = 0;
  return a->cost->scenario.adds_cross_entropy && !a->cost->scenario.fuses_loss &&
         gir_holds_tokens(gir_batched_input(a->request->graph));
}

static bool shard(sketch *s, const advisor *a) {
  double replicas = (double)gir_replicas_of(&a->cost->step.plan.strategy.mesh, false).devices;
  s->weights /= replicas;
  s->gradients /= replicas;
  s->state /= a->options->zero ? 1 : replicas;
  s->update /= a->options->zero ? 1 : replicas;
  return replicas > 1 && a->options->zero < GIR_ZERO_3 &&
         gir_has_zero_stage(a->cost->scenario.framework, GIR_ZERO_3);
}

static bool accumulate(sketch *s, const advisor *a) {
  s->accumulates = true;
  return a->samples > 1;
}

static bool autocast(sketch *s, const advisor *a) {
  s->layers *= 0.6; /* Norms and residuals stay in f32. */
  return a->weight_width > 2 && !a->options->autocast && !a->options->mixed_precision;
}

static bool checkpoint(sketch *s, const advisor *a) {
  s->layers /= 10; /* Each layer's input is left, and all of one layer. */
  return a->options->recompute != GIR_RECOMPUTE_FULL;
}

static bool quantize_state(sketch *s, const advisor *a) {
  const gir_optimizer *optimizer = a->cost->scenario.optimizer;
  s->state /= a->weight_width;
  s->update = 0;
  return optimizer->moments[1] && !optimizer->quantized_block;
}

static bool adapt(sketch *s, const advisor *a) {
  s->gradients = s->state = s->update = 0;
  s->layers *= 0.75; /* A frozen product does not save its input. */
  return a->has_attention && !a->options->lora;
}

static bool narrow(sketch *s, const advisor *a) {
  *s = (sketch){s->weights / 2, .layers = s->layers / 2, .cache = s->cache / 2};
  return a->weight_width > 2;
}

static bool quantize_cache(sketch *s, const advisor *a) {
  s->cache /= 2;
  return a->own.cache > 0 && !a->options->given.kv_cache;
}

static bool quantize_to_bytes(sketch *s, const advisor *a) {
  s->weights /= fmin(a->weight_width, 2);
  return a->weight_width >= 2;
}

static bool quantize_to_nibbles(sketch *s, const advisor *a) {
  s->weights /= 2 * fmin(a->weight_width, 2);
  return a->weight_width >= 1;
}

static bool adapt_quantized(sketch *s, const advisor *a) {
  adapt(s, a);
  return a->has_attention && quantize_to_nibbles(s, a);
}

typedef struct change {
  const char *option, *value;
  bool (*apply)(sketch *s, const advisor *a);
  /* What it takes of the speed, or of the model's quality, in rough percent. */
  int price;
  bool adds_adapters; /* It trains those, and not the model. */
} change;

static const change for_training[] = {
    {"optimizer", "adamw-fused", fuse_optimizer, 1},
    {"loss", "fused-cross-entropy", fuse_loss, 5},
    {"zero", "3", shard, 9},
    {"micro-batch", NULL, accumulate, 10},
    {"autocast", NULL, autocast, 12},
    {"checkpoint", NULL, checkpoint, 30},
    {"optimizer", "adamw-8bit", quantize_state, 40},
    {.apply = adapt, .price = 200, .adds_adapters = true},
    {"weights", "nf4-double", adapt_quantized, 400, .adds_adapters = true},
    {0},
};

static const change for_inference[] = {
    {"dtype", "bf16", narrow, 1},
    {"kv-cache", "fp8", quantize_cache, 10},
    {"weights", "int8", quantize_to_bytes, 20},
    {"weights", "int4", quantize_to_nibbles, 50},
    {0},
};

typedef struct candidate {
  unsigned members; /* A bit for each change. */
  int price;
  bool adds_adapters;
  int64_t micro_batch; /* 0 if it stays. */
  double sum;
} candidate;

static const change *changes_for(const advisor *a) {
  return a->options->train ? for_training : for_inference;
}

static bool do_clash(const change *a, const change *b) {
  return (a->adds_adapters && b->adds_adapters) ||
         (a->option && b->option && strcmp(a->option, b->option) == 0);
}

/* Whether the set makes sense, and may fit. It takes the largest micro-batch that may. */
static bool is_promising(candidate *c, const advisor *a) {
  const change *changes = changes_for(a);
  sketch s = a->own;
  for (size_t i = 0; changes[i].apply; i++) {
    if (!(c->members >> i & 1))
      continue;
    for (size_t earlier = 0; earlier < i; earlier++)
      if (c->members >> earlier & 1 && do_clash(&changes[i], &changes[earlier]))
        return false;
    if (!changes[i].apply(&s, a))
      return false;
    c->price += changes[i].price;
    c->adds_adapters |= changes[i].adds_adapters;
  }
  const gir_memory *memory = &a->cost->step.totals.memory;
  double room = (double)(a->cost->target.memory_bytes - memory->context_bytes) / a->scale;
  c->sum = sum_of(&s, 1);
  if (!s.accumulates)
    return c->sum <= BENEFIT_OF_DOUBT * room;
  enum { LARGEST_TRIED = 4096 };
  for (c->micro_batch = gir_min_i64(a->samples / 2, LARGEST_TRIED); c->micro_batch > 1;
       c->micro_batch--)
    if (a->samples % c->micro_batch == 0 && sum_of(&s, a->samples / c->micro_batch) <= room)
      break;
  c->sum = sum_of(&s, a->samples / c->micro_batch);
  return c->sum <= BENEFIT_OF_DOUBT * room;
}

typedef struct attempt {
  candidate candidate;
  bool fits;
} attempt;

/* A set that holds one which fits asks for more than is needed. */
static bool is_settled(const candidate *c, const attempt *attempts, size_t count) {
  for (const attempt *t = attempts; t < attempts + count; t++) {
    unsigned shared = t->candidate.members & c->members;
    if (t->fits ? shared == t->candidate.members || (c->adds_adapters && t->candidate.adds_adapters)
                : c->members == t->candidate.members && c->micro_batch >= t->candidate.micro_batch)
      return true;
  }
  return false;
}

/* The last row is kept for adapters. False if no set is left. */
static bool choose(candidate *out, const advisor *a, const attempt *attempts, size_t count) {
  unsigned all = 0;
  for (const change *c = changes_for(a); c->apply; c++)
    all = all << 1 | 1;
  bool wants_adapters = a->options->train && a->cost->advice_count + 1 == GIR_MOST_REMEDIES;
  *out = (candidate){0};
  for (unsigned members = 1; members <= all; members++) {
    candidate c = {members};
    if (is_promising(&c, a) && (c.adds_adapters || !wants_adapters) &&
        !is_settled(&c, attempts, count) && (!out->members || c.price < out->price))
      *out = c;
  }
  return out->members;
}

/* Sets the option, and adds it to the flags as a user would type it. `value` may be NULL. */
static gir_status set_flag(gir_cost_options *options, gir_buffer *flags, const char *name,
                           const char *value) {
  gir_buffer_format(flags, "%s--%s%s%s", flags->size ? " " : "", name, value ? " " : "",
                    value ? value : "");
  return gir_cost_options_set(options, name, value, NULL);
}

static gir_status set_number(gir_cost_options *options, gir_buffer *flags, const char *name,
                             int64_t value) {
  char digits[sizeof "9223372036854775807"];
  snprintf(digits, sizeof digits, "%" PRId64, value);
  return set_flag(options, flags, name, digits);
}

static gir_status set_flags(gir_cost_options *options, gir_buffer *flags, const advisor *a,
                            const candidate *c) {
  if (c->adds_adapters && !a->options->lora)
    GIR_TRY(set_number(options, flags, "lora", ADAPTER_RANK));
  const change *changes = changes_for(a);
  for (size_t i = 0; changes[i].apply; i++)
    if (c->members >> i & 1 && changes[i].option)
      GIR_TRY(changes[i].apply == accumulate
                  ? set_number(options, flags, changes[i].option, c->micro_batch)
                  : set_flag(options, flags, changes[i].option, changes[i].value));
  return GIR_OK;
}

/* NULL if the graph refuses the options. */
static gir_cost *run_trial(const advisor *a, const gir_cost_options *options) {
  gir_cost *trial = NULL;
  gir_cost_request whole = *a->request;
  whole.options = options;
  whole.is_trial = true;
  gir_cost_request folded = whole;
  folded.graph = a->folding.graph;
  folded.folding = &a->folding;
  gir_target predicting = a->cost->target;
  predicting.measure = NULL;
  if (!folded.graph || gir_cost_on_target(&trial, &folded, &predicting, NULL) != GIR_OK)
    gir_cost_on_target(&trial, &whole, &predicting, NULL);
  return trial;
}

/* Adds a row if the step fits with these options, which it frees with the flags. It returns the
 * bytes that the allocator needs, or 0 if `status` is a failure or the graph refuses the options.
 */
static double offer(advisor *a, gir_status status, gir_cost_options *options, gir_buffer *flags) {
  gir_cost *cost = a->cost, *trial = status == GIR_OK ? run_trial(a, options) : NULL;
  double bytes = 0;
  if (trial) {
    const gir_plan *plan = &trial->step.plan;
    gir_remedy remedy = {gir_arena_string(&cost->arena, gir_text_of(gir_buffer_c_string(flags))),
                         plan->memory.needed_bytes, plan->time_us};
    if (gir_memory_fits(&plan->memory, &cost->target) && remedy.flags && !flags->failed)
      cost->advice[cost->advice_count++] = remedy;
    bytes = (double)(remedy.needed_bytes - plan->memory.context_bytes);
  }
  gir_cost_free(trial);
  gir_cost_options_free(options);
  gir_buffer_free(flags);
  return bytes;
}

/* Whether the set fits. One that does not corrects the scale. */
static bool try_out(advisor *a, const candidate *c) {
  gir_cost_options *options;
  gir_buffer flags = {0};
  size_t rows = a->cost->advice_count;
  gir_status status = gir_cost_options_copy(&options, a->cost->options, NULL);
  if (status == GIR_OK)
    status = set_flags(options, &flags, a, c);
  double bytes = offer(a, status, options, &flags);
  bool fits = a->cost->advice_count > rows;
  if (!fits && bytes > 0)
    a->scale = bytes / c->sum;
  return fits;
}

/* NVIDIA's recipes for Megatron-LM save memory in these ways, as far as each layout needs. A rough
 * sum cannot tell what they spare, so the sets are costed, the most harmless first. */
static void try_recipes(advisor *a) {
  static const change recipes[][4] = {
      {{"expandable-segments"}},
      {{"expandable-segments"}, {"recompute", "modules"}},
      {{"expandable-segments"}, {"recompute", "modules"}, {"precision-aware"}},
      {{"expandable-segments"}, {"recompute", "full"}, {"precision-aware"}},
  };
  for (size_t i = 0; i < GIR_COUNT_OF(recipes) && a->cost->advice_count == 0; i++) {
    gir_cost_options *options;
    gir_buffer flags = {0};
    gir_status status = gir_cost_options_copy(&options, a->cost->options, NULL);
    for (const change *c = recipes[i]; status == GIR_OK && c->option; c++)
      status = set_flag(options, &flags, c->option, c->value);
    offer(a, status, options, &flags);
  }
}

static double output_elements(const gir_cost *cost) {
  double elements = 0;
  for (const gir_cost_output *o = cost->outputs; o < cost->outputs + cost->output_count; o++) {
    double own = 1;
    for (size_t axis = 0; axis < o->shape.rank; axis++)
      own *= (double)o->shape.dims[axis];
    elements += own;
  }
  return elements;
}

static sketch sketch_training(const advisor *a) {
  const gir_cost *cost = a->cost;
  const gir_totals *totals = &cost->step.totals;
  const gir_optimizer *optimizer = cost->scenario.optimizer;
  sketch s = {(double)totals->memory.peak.by_use[GIR_USE_PARAMETERS],
              .state = (double)totals->memory.peak.by_use[GIR_USE_OPTIMIZER_STATE]};
  s.gradients = (double)totals->param_bytes * (double)cost->model.trainable_params /
                fmax((double)cost->model.params, 1);
  s.update = optimizer->fused && optimizer->is_multi_tensor ? s.state / GIR_MAX_MOMENTS : 0;
  /* The loss saves the logits in f32, and its backward pass has two more of that size. */
  double share =
      cost->options->values.is_distributed ? (double)a->samples / (double)cost->step.plan.batch : 1;
  bool has_logits = cost->scenario.adds_cross_entropy && !cost->scenario.fuses_loss;
  double logits = has_logits ? share * sizeof(float) * output_elements(cost) : 0;
  logits = fmin(logits, (double)totals->saved_bytes);
  s.loss = 3 * logits;
  s.layers = (double)totals->saved_bytes - logits;
  return s;
}

static sketch sketch_inference(const gir_cost *cost) {
  const gir_usage *peak = &cost->step.totals.memory.peak;
  sketch s = {(double)peak->by_use[GIR_USE_PARAMETERS]};
  double rest = (double)peak->bytes - s.weights;
  s.cache = cost->scenario.options.step == GIR_STEP_FORWARD ? 0
            : cost->generation ? fmin((double)cost->generation->cache_bytes, rest)
                               : rest;
  s.layers = rest - s.cache;
  return s;
}

void gir_advise(gir_cost *cost, const gir_job *job, const gir_cost_request *request) {
  const gir_options *options = &cost->scenario.options;
  const gir_totals *totals = &cost->step.totals;
  if (gir_cost_verdict(cost) != GIR_VERDICT_DOES_NOT_FIT || options->plan || options->max ||
      options->sweep.dim || !cost->target.model || gir_has_backward_ops(request->graph))
    return;
  const gir_type *input = gir_batched_input(gir_cost_graph(cost));
  advisor a = {cost,
               request,
               options,
               .samples = input ? input->dims[0] : 1,
               .weight_width = (double)totals->param_bytes / fmax((double)totals->params, 1),
               .has_attention = gir_job_heads(job) > 0};
  a.own = options->train ? sketch_training(&a) : sketch_inference(cost);
  double scale = (double)(totals->memory.needed_bytes - totals->memory.context_bytes) /
                 fmax(sum_of(&a.own, 1), 1);
  a.scale = scale;
  if (options->train)
    gir_find_folding(&a.folding, request->graph, options);
  if (cost->scenario.framework->is_tuned && options->mixed_precision && options->is_distributed)
    try_recipes(&a);
  attempt attempts[MOST_TRIES] = {0};
  for (size_t i = 0; i < MOST_TRIES && cost->advice_count < GIR_MOST_REMEDIES &&
                     choose(&attempts[i].candidate, &a, attempts, i);
       i++) {
    attempts[i].fits = try_out(&a, &attempts[i].candidate);
    a.scale = attempts[i].fits ? scale : a.scale;
  }
  gir_graph_free(a.folding.graph);
}
