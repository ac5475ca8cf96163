#include "cost/query/planner.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* Far more than any run has, and few enough that no count of passes can overflow. */
#define MAX_MICRO_BATCHES (INT64_C(1) << 40)

/* The embedding and the head may each take a layer's place, as in Llama 3's 126 + 2. */
enum { PLACES_BESIDE_LAYERS = 2 };

static void forget_cuts(gir_planner *planner) {
  free(planner->cuts.starts);
  planner->cuts.starts = NULL;
}

static void forget_profile(gir_planner *planner) {
  forget_cuts(planner);
  gir_profile_free(planner->profile);
  planner->profile = NULL;
  planner->folding_of_profile = NULL;
}

static void forget_piece(gir_planner *planner) {
  forget_profile(planner);
  gir_graph_free(planner->piece);
  planner->piece = NULL;
  planner->step_of_piece = NULL;
  gir_graph_free(planner->folding.graph);
  planner->folding.graph = NULL;
  planner->has_tried_folding = false;
}

bool gir_share_piece(const gir_strategy *a, const gir_strategy *b) {
  return a->mesh.of[GIR_TP] == b->mesh.of[GIR_TP] && a->mesh.of[GIR_CP] == b->mesh.of[GIR_CP] &&
         a->mesh.of[GIR_EP] == b->mesh.of[GIR_EP] && a->sequence_parallel == b->sequence_parallel &&
         a->context_method == b->context_method;
}

gir_context_method gir_choose_context_method(const gir_planner *planner, const gir_degrees *mesh) {
  const gir_options *options = &planner->scenario->options;
  int64_t group = mesh->of[GIR_TP] * mesh->of[GIR_CP];
  if (options->given.context_parallel)
    return (gir_context_method)options->context_parallel;
  bool suits = mesh->of[GIR_CP] > 1 && planner->key_heads > 0 && planner->key_heads % group == 0 &&
               planner->gpus_per_node % group == 0;
  return suits ? GIR_CONTEXT_ALL_TO_ALL : GIR_CONTEXT_RING;
}

/* Tokens can be exchanged without padding only if they are known to divide evenly. */
static bool needs_lengths(const gir_planner *planner, const gir_strategy *strategy) {
  const int64_t *of = strategy->mesh.of;
  return of[GIR_CP] > 1 || (of[GIR_EP] > 1 && of[GIR_TP] > 1 && planner->scenario->options.train);
}

static void forget_what_differs(gir_planner *planner, const gir_strategy *strategy) {
  const gir_strategy *last = &planner->last;
  bool has_other_batch = strategy->micro_batch != last->micro_batch;
  if (!gir_share_piece(strategy, last) || strategy->recompute != last->recompute ||
      (has_other_batch && !planner->batch))
    forget_piece(planner);
  else if (has_other_batch)
    forget_profile(planner);
  else if (strategy->mesh.of[GIR_PP] != last->mesh.of[GIR_PP] ||
           strategy->interleave != last->interleave)
    forget_cuts(planner);
  planner->last = *strategy;
}

void gir_planner_rebind(gir_planner *planner, gir_pricer *pricer) {
  (needs_lengths(planner, &planner->last) ? forget_piece : forget_profile)(planner);
  planner->pricer = pricer;
}

void gir_planner_free(gir_planner *planner) {
  forget_piece(planner);
  for (size_t i = 0; i < planner->steps.count; i++)
    gir_graph_free(planner->steps.items[i].graph);
  GIR_VEC_FREE(&planner->steps);
}

static bool is_same_variant(gir_step_variant a, gir_step_variant b) {
  return a.recompute == b.recompute && a.longest_masked_window == b.longest_masked_window;
}

gir_status gir_planner_step(const gir_graph **out, gir_dtype *output_dtypes, gir_planner *planner,
                            gir_recompute recompute, gir_diags *diags) {
  gir_built_step step = {gir_step_variant_at(planner->form, planner->scenario, recompute,
                                             planner->bindings, planner->binding_count)};
  size_t index = 0;
  while (index < planner->steps.count &&
         !is_same_variant(planner->steps.items[index].variant, step.variant))
    index++;
  if (index == planner->steps.count) {
    GIR_TRY(gir_build_step(&step.graph, output_dtypes, planner->form, planner->scenario,
                           step.variant, diags));
    if (!GIR_VEC_PUSH(&planner->steps, step)) {
      gir_graph_free(step.graph);
      return gir_out_of_memory(diags);
    }
  }
  *out = planner->steps.items[index].graph ? planner->steps.items[index].graph : planner->form;
  return GIR_OK;
}

gir_status gir_planner_bind(gir_graph **out, gir_planner *planner, const gir_graph *graph,
                            const gir_strategy *strategy, gir_diags *diags) {
  if (planner->batch)
    planner->batch->value = gir_dim_of(strategy->micro_batch);
  return gir_graph_substitute(out, graph, planner->bindings, planner->binding_count, diags);
}

static int64_t batch_pieces(const gir_planner *planner, const gir_strategy *strategy) {
  return planner->batch ? 1 : gir_ceil_div(planner->fixed_batch, strategy->micro_batch);
}

/* With every dim bound but the batch. */
static gir_status bind_lengths(gir_graph **out, gir_planner *planner, const gir_graph *graph,
                               gir_diags *diags) {
  if (planner->batch)
    planner->batch->value = planner->batch->symbol;
  return gir_graph_substitute(out, graph, planner->bindings, planner->binding_count, diags);
}

static gir_status refuse_dims(bool *is_valid, gir_status status) {
  if (is_valid)
    *is_valid = false;
  return is_valid ? GIR_OK : status;
}

/* False if the whole piece has to be profiled. */
static bool profile_folded(gir_planner *planner, const gir_graph *piece,
                           const gir_strategy *strategy) {
  gir_folding *folding = &planner->folding;
  if (!planner->has_tried_folding)
    gir_find_folding(folding, piece, &planner->scenario->options);
  planner->has_tried_folding = true;
  gir_graph *bound;
  if (!folding->graph ||
      gir_planner_bind(&bound, planner, folding->graph, strategy, NULL) != GIR_OK)
    return false;
  if (gir_profile_new(&planner->profile, bound, planner->pricer, NULL) == GIR_OK &&
      gir_unfold(planner->profile, folding, NULL))
    return true;
  forget_profile(planner);
  gir_graph_free(folding->graph);
  folding->graph = NULL;
  return false;
}

/* False if the whole form has to be profiled. A stand-in that mostly fails is asked no more. */
static bool borrow_profile(gir_planner *planner, const gir_strategy *strategy) {
  gir_planner *other = planner->stand_in;
  if (!other || planner->stand_in_lead < 0)
    return false;
  const gir_pricer *pricer = other->pricer;
  if (gir_planner_profile(NULL, other, strategy, NULL) != GIR_OK ||
      !gir_unfold(other->profile, pricer->folding, pricer->target->model)) {
    forget_profile(other);
    planner->stand_in_lead--;
    return false;
  }
  planner->profile = other->profile;
  planner->folding_of_profile = pricer->folding;
  planner->stand_in_lead++;
  other->profile = NULL;
  return true;
}

gir_status gir_planner_profile(bool *is_valid, gir_planner *planner, const gir_strategy *strategy,
                               gir_diags *diags) {
  forget_what_differs(planner, strategy);
  if (planner->profile || borrow_profile(planner, strategy))
    return GIR_OK;
  const gir_graph *step;
  gir_graph *bound = NULL;
  gir_status status = GIR_OK;
  GIR_TRY(gir_planner_step(&step, NULL, planner, strategy->recompute, diags));
  if (planner->step_of_piece != step) {
    forget_piece(planner);
    if (needs_lengths(planner, strategy))
      status = bind_lengths(&bound, planner, step, is_valid ? NULL : diags);
    if (status != GIR_OK)
      return refuse_dims(is_valid, status);
    status = gir_take_piece(&planner->piece, bound ? bound : step, planner->scenario, strategy,
                            batch_pieces(planner, strategy), diags);
    gir_graph_free(bound);
    GIR_TRY(status);
  }
  planner->step_of_piece = step;
  const gir_graph *piece = planner->piece ? planner->piece : step;
  if (!gir_pricer_has_times(planner->pricer) && profile_folded(planner, piece, strategy))
    return GIR_OK;
  status = gir_planner_bind(&bound, planner, piece, strategy, is_valid ? NULL : diags);
  return status == GIR_OK ? gir_profile_new(&planner->profile, bound, planner->pricer, diags)
                          : refuse_dims(is_valid, status);
}

gir_status gir_check_batch(const gir_planner *planner, const gir_strategy *strategy, int64_t batch,
                           gir_diags *diags) {
  int64_t dp = strategy->mesh.of[GIR_DP], pp = strategy->mesh.of[GIR_PP];
  int64_t share = gir_replica_batch(strategy, batch),
          count = gir_micro_batch_count(strategy, batch);
  if (batch < dp)
    return gir_usage_error(
        diags,
        "dp=%" PRId64 " needs a sample for each replica, and the global batch is %" PRId64 "%s", dp,
        batch, planner->batch ? "" : "; set it with --global-batch");
  if (!planner->batch &&
      gir_ceil_div(planner->fixed_batch, batch_pieces(planner, strategy)) != strategy->micro_batch)
    return gir_usage_error(diags,
                           "the graph's fixed batch of %" PRId64
                           " cannot be cut into micro-batches of %" PRId64,
                           planner->fixed_batch, strategy->micro_batch);
  if (share % strategy->micro_batch != 0)
    return gir_usage_error(diags,
                           "--micro-batch %" PRId64 " does not divide each replica's %" PRId64
                           " of the global batch of %" PRId64,
                           strategy->micro_batch, share, batch);
  if (count > MAX_MICRO_BATCHES)
    return gir_usage_error(diags,
                           "each replica has %" PRId64 " micro-batches, and the most is %" PRId64,
                           count, MAX_MICRO_BATCHES);
  if (strategy->interleave > 1 && count % pp != 0)
    return gir_usage_error(diags,
                           "--interleave needs a multiple of pp=%" PRId64
                           " micro-batches, and each replica has %" PRId64,
                           pp, count);
  return GIR_OK;
}

/* A search tries only chunks of one size. A user may deal the layers unevenly. */
static gir_status check_pipeline(const gir_layering *layering, const gir_strategy *strategy,
                                 bool may_be_uneven, gir_diags *diags) {
  int64_t layers = (int64_t)layering->count, pp = strategy->mesh.of[GIR_PP],
          chunks = pp * strategy->interleave;
  const char *kind = layering->is_numbered ? "numbered layers" : "products with a weight";
  if (pp > layers)
    return gir_usage_error(diags,
                           "pp=%" PRId64 " is too many stages: the graph can be cut into at most "
                           "%" PRId64 ", by its %s",
                           pp, layers, kind);
  bool is_even = gir_ceil_div(layers, chunks) * chunks <= layers + PLACES_BESIDE_LAYERS;
  if (strategy->interleave > 1 && (chunks > layers || !(is_even || may_be_uneven)))
    return gir_usage_error(diags,
                           "--interleave %" PRId64 " with pp=%" PRId64 " makes %" PRId64
                           " chunks, which do not divide the graph's %" PRId64 " %s",
                           strategy->interleave, pp, chunks, layers, kind);
  return GIR_OK;
}

gir_status gir_planner_cut(gir_planner *planner, const gir_strategy *strategy, int64_t batch,
                           gir_diags *diags) {
  GIR_TRY(gir_check_batch(planner, strategy, batch, diags));
  GIR_TRY(gir_planner_profile(NULL, planner, strategy, diags));
  GIR_TRY(check_pipeline(&planner->profile->layering, strategy,
                         planner->scenario->options.given.interleave, diags));
  if (planner->cuts.starts ||
      gir_cut_layers(&planner->cuts, planner->profile, planner->scenario,
                     (size_t)strategy->mesh.of[GIR_PP], (size_t)strategy->interleave))
    return GIR_OK;
  forget_cuts(planner);
  return gir_out_of_memory(diags);
}

gir_status gir_planner_evaluate(gir_plan *out, gir_planner *planner, const gir_strategy *strategy,
                                int64_t batch, const gir_cutoffs *cutoffs, gir_weighing weighing,
                                gir_diags *diags) {
  GIR_TRY(gir_planner_cut(planner, strategy, batch, diags));
  const gir_target *target = planner->pricer->target;
  gir_schedule_terms terms = {
      planner->profile, &planner->cuts,    strategy, gir_micro_batch_count(strategy, batch),
      planner->pricer,  planner->decoding, cutoffs};
  gir_schedule schedule;
  *out = (gir_plan){*strategy, batch, .time_us = INFINITY};
  gir_status status = gir_emit_schedule(&schedule, NULL, &terms, diags);
  if (status == GIR_OK)
    status = gir_weigh_plan(out, &schedule, planner->pricer, cutoffs ? GIR_WEIGH_TENSORS : weighing,
                            diags);
  if (status == GIR_OK && cutoffs && schedule.stage_count == planner->cuts.stages &&
      gir_memory_fits(&out->memory, target))
    status = gir_time_plan(out, &schedule, diags);
  /* Only a plan that is fast enough to be shown is worth the allocator's time. */
  if (status == GIR_OK && cutoffs && out->time_us < cutoffs->busy_us &&
      weighing != GIR_WEIGH_TENSORS)
    status = gir_weigh_plan(out, &schedule, planner->pricer, weighing, diags);
  gir_arena_free(&schedule.arena);
  return status;
}

gir_status gir_planner_cost(gir_step_cost *out, gir_planner *planner, const gir_strategy *strategy,
                            int64_t batch, gir_diags *diags) {
  *out = (gir_step_cost){{*strategy, batch}};
  GIR_TRY(gir_planner_cut(planner, strategy, batch, diags));
  out->profile = planner->profile;
  out->cuts = planner->cuts;
  planner->profile = NULL;
  planner->cuts.starts = NULL;
  return gir_cost_step(out, planner->pricer, planner->decoding, diags);
}
