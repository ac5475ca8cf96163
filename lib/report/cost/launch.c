/* The flags that have a framework's training script run a plan. */
#include "report/cost/plan.h"

#include "cost/framework/experts.h"
#include "cost/scenario/at_scale.h"
#include "ops/ops.h"
#include "report/screen.h"

typedef struct plan_facts {
  int64_t of[GIR_FACT_COUNT];
} plan_facts;

static int64_t degree_if_split(const gir_strategy *strategy, gir_parallel_axis axis) {
  return strategy->mesh.of[axis] > 1 ? strategy->mesh.of[axis] : 0;
}

static size_t layers_of_piece(const gir_cuts *cuts, size_t piece) {
  return cuts->starts[piece + 1] - cuts->starts[piece];
}

static bool needs_layout(const gir_step_cost *step) {
  bool is_plain = step->cuts.chunks == 1;
  for (size_t piece = 1; is_plain && piece < step->cuts.stages; piece++)
    is_plain = layers_of_piece(&step->cuts, piece) == layers_of_piece(&step->cuts, 0);
  return !is_plain && step->profile->layering.is_numbered;
}

static bool recomputes_products(const gir_graph *graph) {
  GIR_FOR_EACH_OP (op, graph)
    if (op->tags->phase == GIR_PHASE_RECOMPUTE && gir_op_is(op, &gir_op_matmul))
      return true;
  return false;
}

static void add_tuning(int64_t *of, const gir_cost *cost) {
  const gir_scenario *scenario = &cost->scenario;
  const gir_strategy *s = &cost->step.plan.strategy;
  bool is_narrow = gir_has_only_narrow_weights(scenario, s->zero);
  bool modules = s->recompute == GIR_RECOMPUTE_MODULES;
  of[GIR_FACT_MODULES_RECOMPUTE] = modules;
  of[GIR_FACT_MORE_TOKENS] = scenario->options.mtp;
  of[GIR_FACT_ACTIVATION_RECOMPUTE] = modules && scenario->has_experts;
  of[GIR_FACT_LATENT_RECOMPUTE] = modules && recomputes_products(gir_cost_graph(cost));
  of[GIR_FACT_EXPERTS] = scenario->has_experts;
  of[GIR_FACT_EP_BY_DEEPEP] =
      gir_uses_deepep(gir_expert_exchange_of(scenario), cost->target.model, s->mesh.of[GIR_EP]);
  of[GIR_FACT_EP_BY_ALL_TO_ALL] = scenario->has_experts && !of[GIR_FACT_EP_BY_DEEPEP];
  of[GIR_FACT_EP_OVERLAP] = gir_hides_exchanges(scenario, cost->target.model, s);
  of[GIR_FACT_ONLY_FP8] = is_narrow && of[GIR_FACT_FP8];
  of[GIR_FACT_ONLY_MXFP8] = is_narrow && of[GIR_FACT_MXFP8];
  of[GIR_FACT_PRECISION_AWARE] = scenario->options.precision_aware;
  /* The distributed optimizer does all of these, even for one replica. */
  if (scenario->framework->is_tuned && s->zero <= GIR_ZERO_1 &&
      (is_narrow || of[GIR_FACT_PRECISION_AWARE] || of[GIR_FACT_OFFLOAD])) {
    of[GIR_FACT_ZERO_0] = 0;
    of[GIR_FACT_ZERO_1] = s->mesh.of[GIR_DP];
  }
}

static plan_facts facts_of(const gir_cost *cost) {
  static const gir_plan_fact stages[] = {GIR_FACT_ZERO_0, GIR_FACT_ZERO_1, GIR_FACT_ZERO_2,
                                         GIR_FACT_ZERO_3};
  const gir_plan *plan = &cost->step.plan;
  const gir_strategy *s = &plan->strategy;
  const gir_options *o = &cost->scenario.options;
  int64_t pp = degree_if_split(s, GIR_PP), ep = degree_if_split(s, GIR_EP),
          cp = degree_if_split(s, GIR_CP);
  plan_facts facts = {{
      [GIR_FACT_TP] = degree_if_split(s, GIR_TP),
      [GIR_FACT_PP] = pp,
      [GIR_FACT_CP] = cp,
      [GIR_FACT_EP] = ep,
      [GIR_FACT_ALL_TO_ALL] = cp && s->context_method == GIR_CONTEXT_ALL_TO_ALL,
      [GIR_FACT_FP8] = o->matmul == GIR_RECIPE_FP8,
      [GIR_FACT_MXFP8] = o->matmul == GIR_RECIPE_MXFP8,
      [GIR_FACT_NVFP4] = o->matmul == GIR_RECIPE_NVFP4,
      [GIR_FACT_TP_OVERLAP] = o->tp_overlap == GIR_TP_OVERLAP_ON && s->sequence_parallel,
      [GIR_FACT_OFFLOAD] = o->offload_optimizer,
      [GIR_FACT_FULL_RECOMPUTE] = s->recompute == GIR_RECOMPUTE_FULL,
      [GIR_FACT_ATTENTION_RECOMPUTE] = s->recompute == GIR_RECOMPUTE_ATTENTION,
      [GIR_FACT_EAGER_ATTENTION] = o->attention == GIR_ATTENTION_EAGER,
      [GIR_FACT_EXPERT_TP] = ep ? gir_replicas_of(&s->mesh, true).stride / ep : 0,
      [GIR_FACT_SEQUENCE_PARALLEL] = s->sequence_parallel,
      [GIR_FACT_INTERLEAVED] = s->interleave > 1,
      [GIR_FACT_LAYOUT] = needs_layout(&cost->step),
      [GIR_FACT_MICRO_BATCH] = s->micro_batch,
      [GIR_FACT_PIPELINED_MICRO_BATCH] = pp ? s->micro_batch : 0,
      [GIR_FACT_MICRO_BATCHES] = gir_micro_batch_count(s, plan->batch),
      [GIR_FACT_LOCAL_BATCH] = pp ? gir_replica_batch(s, plan->batch) : s->micro_batch,
      [GIR_FACT_GLOBAL_BATCH] = gir_replica_batch(s, plan->batch) * s->mesh.of[GIR_DP],
      [GIR_FACT_LENGTH] = cost->model.tokens_per_sample,
      [GIR_FACT_BF16] = o->autocast || (o->mixed_precision && o->dtype == GIR_AS_BF16),
      [GIR_FACT_F16] = o->mixed_precision && o->dtype == GIR_AS_F16,
  }};
  int64_t replicas = gir_replicas_of(&s->mesh, false).devices;
  int64_t groups = replicas / gir_count_shards(o, replicas);
  facts.of[GIR_FACT_SHARD_GROUPS] = s->zero != GIR_ZERO_OFF && groups > 1 ? groups : 0;
  if (replicas > 1)
    facts.of[stages[s->zero]] = s->mesh.of[GIR_DP];
  add_tuning(facts.of, cost);
  return facts;
}

/* "Et*3|(t*4|)*6,t*5,L": the embedding, each piece's layers, and the loss. An m is a
 * depth of multi-token prediction. */
static void append_layout(gir_buffer *out, const gir_cost *cost) {
  const gir_cuts *cuts = &cost->step.cuts;
  const gir_layering *layering = &cost->step.profile->layering;
  size_t last = cuts->stages * cuts->chunks - 1;
  gir_buffer_format(out, "Et*%zu|", layers_of_piece(cuts, 0) - layering->has_start_apart);
  for (size_t piece = 1, end; piece < last; piece = end) {
    size_t layers = layers_of_piece(cuts, piece);
    for (end = piece + 1; end < last && layers_of_piece(cuts, end) == layers;)
      end++;
    if (end - piece > 1)
      gir_buffer_format(out, "(t*%zu|)*%zu,", layers, end - piece);
    else
      gir_buffer_format(out, "t*%zu|", layers);
  }
  gir_buffer_format(out, "t*%zu,%.*sL", layers_of_piece(cuts, last) - layering->has_end_apart,
                    (int)cost->scenario.options.mtp, "mmm");
}

static void append_flag(gir_buffer *out, const gir_launch_flag *flag, int64_t number,
                        const gir_cost *cost) {
  for (const char *at = flag->text; *at; at++) {
    if (*at != '#')
      gir_buffer_char(out, *at);
    else if (flag->fact == GIR_FACT_LAYOUT)
      append_layout(out, cost);
    else
      gir_buffer_format(out, "%" PRId64, number);
  }
}

static const gir_launcher *launcher_of(const gir_cost *cost) {
  const gir_launcher *launcher = &cost->scenario.framework->launcher;
  return launcher->flags && cost->scenario.options.train ? launcher : NULL;
}

bool gir_append_launch_flags(gir_buffer *out, const gir_cost *cost) {
  const gir_launcher *launcher = launcher_of(cost);
  if (!launcher)
    return false;
  plan_facts facts = facts_of(cost);
  const char *space = "";
  for (const gir_launch_flag *flag = launcher->flags; flag->text; flag++) {
    if (!facts.of[flag->fact])
      continue;
    gir_buffer_string(out, space);
    append_flag(out, flag, facts.of[flag->fact], cost);
    space = " ";
  }
  if (launcher->more)
    gir_buffer_format(out, "%s%s", space, launcher->more);
  return true;
}

static void print_missing_flags(gir_buffer *out, const gir_cost *cost) {
  static const char *const names[GIR_LAST_NEEDED_FACT + 1] = {
      [GIR_FACT_TP] = "tp",
      [GIR_FACT_PP] = "pp",
      [GIR_FACT_CP] = "cp",
      [GIR_FACT_EP] = "ep",
      [GIR_FACT_ALL_TO_ALL] = "cp by all-to-all",
      [GIR_FACT_ZERO_1] = "ZeRO 1",
      [GIR_FACT_ZERO_2] = "ZeRO 2",
      [GIR_FACT_ZERO_3] = "ZeRO 3",
      [GIR_FACT_SHARD_GROUPS] = "hybrid sharding",
      [GIR_FACT_FP8] = "fp8",
      [GIR_FACT_MXFP8] = "mxfp8",
      [GIR_FACT_NVFP4] = "nvfp4",
      [GIR_FACT_TP_OVERLAP] = "overlapping tp",
      [GIR_FACT_OFFLOAD] = "offloading",
      [GIR_FACT_MORE_TOKENS] = "multi-token prediction",
      [GIR_FACT_FULL_RECOMPUTE] = "recomputation",
      [GIR_FACT_MODULES_RECOMPUTE] = "recomputing modules",
      [GIR_FACT_ATTENTION_RECOMPUTE] = "recomputing attention"};
  plan_facts facts = facts_of(cost);
  for (const gir_launch_flag *flag = launcher_of(cost)->flags; flag->text; flag++)
    facts.of[flag->fact] = 0;
  size_t count = 0;
  for (gir_plan_fact fact = GIR_FACT_TP; fact <= GIR_LAST_NEEDED_FACT; fact++)
    if (facts.of[fact])
      gir_buffer_format(out, "%s%s", count++ ? ", " : "That script has no flag for ", names[fact]);
  if (count)
    gir_buffer_string(out, ". Narrow the search with --zero, --mesh or the like.\n");
}

void gir_report_launch(gir_buffer *out, const gir_cost *cost, bool details) {
  if (!launcher_of(cost))
    return;
  gir_buffer_format(out, "%sTo run the first with %s:\n", details ? "\n" : "",
                    launcher_of(cost)->script);
  gir_buffer flags = {0};
  (void)gir_append_launch_flags(&flags, cost);
  gir_print_command(out, &flags, !details);
  print_missing_flags(out, cost);
}
