#include "cost/scenario/as_run.h"

#include "analysis/active_params.h"
#include "cost/scenario/annotated.h"
#include "ir/mesh.h"
#include "ops/language_model.h"
#include "ops/ops.h"
#include "ops/provenance.h"
#include "passes/model/model.h"
#include "passes/model/number_layers.h"
#include "passes/partition/partition.h"
#include "passes/passes.h"
#include "passes/recognize/recognize.h"
#include "passes/rewriter.h"
#include "passes/training/freeze.h"
#include "passes/training/sdpa.h"
#include "passes/training/training.h"

#include <inttypes.h>
#include <stdlib.h>

/* Runs passes in turn. Like a builder, it keeps its first error and ignores later calls. */
typedef struct pipeline {
  const gir_graph *source;
  gir_pass_options options;
  gir_diags *diags;
  gir_graph *latest; /* NULL until a pass has run. */
  gir_status status;
} pipeline;

static const gir_graph *current(const pipeline *p) { return p->latest ? p->latest : p->source; }

static void replace(pipeline *p, gir_graph *next) {
  gir_graph_free(p->latest);
  p->latest = next;
}

static void run_if(pipeline *p, bool is_wanted, const gir_pass_def *pass) {
  if (!is_wanted || p->status != GIR_OK)
    return;
  gir_graph *next = NULL;
  p->status = gir_pass_run(&next, pass, current(p), &p->options, p->diags);
  replace(p, next);
}

/* The list ends with NULL, if there is one. */
static void run_all(pipeline *p, const gir_pass_def *const *passes) {
  for (; passes && *passes; passes++)
    run_if(p, true, *passes);
}

static gir_status finish(gir_graph **out, const pipeline *p) {
  *out = p->latest;
  return p->status;
}

static gir_pass_options pass_options_of(const gir_scenario *scenario, gir_recompute recompute) {
  static const gir_dtype floats[] = {GIR_F16, GIR_BF16, GIR_F32, GIR_F64};
  const gir_options *o = &scenario->options;
  bool is_eager = o->attention == GIR_ATTENTION_EAGER;
  bool recomputes_scores = recompute == GIR_RECOMPUTE_ATTENTION && is_eager;
  gir_pass_options options = GIR_DEFAULT_PASS_OPTIONS;
  options.adaptation = scenario->adaptation;
  options.training = (gir_training_options){
      .loss = o->loss,
      .frozen = o->freeze.items,
      .frozen_count = o->freeze.count,
      .returns_loss = true,
      .dtype = scenario->upcasts ? GIR_F32 : floats[o->dtype],
      .eager_attention = is_eager,
      .widens_logits = scenario->framework->widens_logits && o->autocast && !scenario->fuses_loss,
      .sdpa = scenario->sdpa,
      .fuses_softmax = scenario->framework->fuses_softmax,
      .splits_layers = gir_splits_layers(scenario),
      .fuses_loss = scenario->fuses_loss,
      .more_tokens = o->mtp,
      .checkpoint = recompute >= GIR_RECOMPUTE_MODULES || recomputes_scores,
      .checkpoint_attention = recomputes_scores,
      .checkpoint_cheap = recompute == GIR_RECOMPUTE_MODULES,
      .rerun = scenario->framework->rerun,
  };
  return options;
}

gir_status gir_choose_form(gir_graph **out, const gir_graph *graph, const gir_scenario *scenario,
                           gir_diags *diags) {
  pipeline p = {graph, GIR_DEFAULT_PASS_OPTIONS, diags};
  const gir_options *o = &scenario->options;
  run_if(&p, o->step == GIR_STEP_PREFILL || o->step == GIR_STEP_GENERATE,
         scenario->framework->uses_sdpa ? &gir_pass_dynamic_prefill : &gir_pass_prefill);
  run_if(&p, o->step == GIR_STEP_DECODE,
         gir_grows_cache(scenario) ? &gir_pass_dynamic_decode : &gir_pass_decode);
  run_if(&p, o->new_tokens > 0, &gir_pass_greedy);
  return finish(out, &p);
}

/* What is saved for the backward pass depends on the ops that PyTorch ran, which exporters spell
 * out: a linear layer, for one, becomes a matmul and an add. */
static void undo_export(pipeline *p, const gir_options *o) {
  if (!gir_graph_is_exported(p->source))
    return;
  bool is_spelled_out = !gir_graph_is_as_run(p->source);
  bool fuses_attention = o->given.attention && o->attention != GIR_ATTENTION_EAGER;
  run_if(p, is_spelled_out ? o->train || o->given.attention : fuses_attention,
         &gir_pass_recognize_exported);
  run_if(p, is_spelled_out && o->train, &gir_pass_fuse_bias);
  /* Models are exported in eval mode, whatever mode they are trained in. */
  p->options.training.batch_statistics = true;
}

/* In training, transformers hands all of a Mamba mixer after its first projection to mamba-ssm. */
static bool trains_mamba(const gir_graph *form, const gir_options *o) {
  if (!o->train)
    return false;
  GIR_FOR_EACH_OP (op, form)
    if (gir_op_is(op, &gir_op_selective_scan))
      return true;
  return false;
}

static void build_forward(pipeline *p, const gir_scenario *scenario) {
  const gir_options *o = &scenario->options;
  undo_export(p, o);
  bool needs_layers = p->options.training.checkpoint || o->is_distributed;
  run_if(p, needs_layers && !gir_has_numbered_layers(current(p)), &gir_pass_number_layers);
  run_if(p, o->mtp > 0, &gir_pass_more_tokens);
  run_if(p, scenario->adaptation.converts_floats, &gir_pass_convert_floats);
  run_if(p, trains_mamba(p->source, o), &gir_pass_fuse_mamba);
  run_if(p, o->lora > 0, &gir_pass_lora);
  run_if(p, scenario->adaptation.quantizes, &gir_pass_quantize_weights);
  run_if(p, o->mask == GIR_MASK_PADDING, &gir_pass_mask_padding);
  gir_training_options *training = &p->options.training;
  training->masks_all = scenario->framework->traces_masks && !training->eager_attention &&
                        gir_graph_metadata(p->source, GIR_META_MODEL_TYPE);
  run_if(p, training->masks_all || training->longest_masked_window > 0, &gir_pass_mask_windows);
  run_if(p, o->autocast, &gir_pass_autocast);
  run_if(p, scenario->adaptation.has_bitsandbytes, &gir_pass_compute_dtype);
  run_if(p, o->liger, &gir_pass_liger);
  run_all(p, scenario->framework->passes);
}

/* Any other graph is costed as it is written, unless it is trained. */
static bool calls_sdpa(const gir_graph *form, const gir_scenario *scenario) {
  return scenario->framework->uses_sdpa && !gir_has_backward_ops(form) &&
         (gir_graph_metadata(form, GIR_META_MODEL_TYPE) || gir_graph_is_torch_export(form));
}

gir_step_variant gir_step_variant_at(const gir_graph *form, const gir_scenario *scenario,
                                     gir_recompute recompute, const gir_binding *bindings,
                                     size_t count) {
  bool masks = calls_sdpa(form, scenario) && scenario->options.attention != GIR_ATTENTION_EAGER &&
               scenario->options.mask != GIR_MASK_PADDING;
  return (gir_step_variant){recompute,
                            masks ? gir_longest_filled_window(form, bindings, count) : 0};
}

gir_status gir_build_step(gir_graph **out, gir_dtype *output_dtypes, const gir_graph *form,
                          const gir_scenario *scenario, gir_step_variant variant,
                          gir_diags *diags) {
  pipeline p = {form, pass_options_of(scenario, variant.recompute), diags};
  p.options.training.longest_masked_window = variant.longest_masked_window;
  bool is_whole_step = gir_has_backward_ops(form),
       trains = scenario->options.train && !is_whole_step;
  if (!is_whole_step)
    build_forward(&p, scenario);
  for (size_t i = 0; output_dtypes && i < form->outputs.count; i++)
    output_dtypes[i] = gir_value_type(current(&p), current(&p)->outputs.items[i].value)->dtype;
  if (!trains && p.status == GIR_OK &&
      (p.options.training.eager_attention || calls_sdpa(form, scenario))) {
    const gir_pass_def *attention = gir_attention_pass(current(&p), &p.options.training);
    run_if(&p, attention != NULL, attention);
  }
  run_if(&p, trains && scenario->framework->uses_sdpa && gir_graph_is_exported(form),
         &gir_pass_copy_heads);
  run_if(&p, trains && scenario->adds_cross_entropy, &gir_pass_cross_entropy);
  if (trains && p.status == GIR_OK) {
    gir_graph *step = NULL;
    p.status = gir_training_step(&step, current(&p), &p.options.training, diags);
    replace(&p, step);
    run_if(&p, variant.recompute != GIR_RECOMPUTE_FULL && trains_mamba(form, &scenario->options),
           &gir_pass_checkpoint_mamba);
  }
  return finish(out, &p);
}

static bool is_among_replicas(const gir_mesh *mesh, const gir_op *op) {
  gir_axis_group replicas =
      gir_mesh_group(mesh, gir_mesh_find_axis(mesh, gir_text_of(GIR_DATA_AXIS)));
  return gir_op_has_trait(op, GIR_COLLECTIVE) && gir_op_dim(op, "devices") == replicas.devices &&
         gir_op_dim(op, "stride") == replicas.stride;
}

static gir_status drop_sum(gir_rewriter *rw, const gir_op *op) {
  bool *has_warned = rw->state;
  if (!is_among_replicas(rw->old->mesh, op))
    return gir_rewriter_keep(rw, op);
  if (gir_op_is(op, &gir_op_all_reduce))
    return gir_rewriter_map(rw, op->first_result, gir_rewriter_operand(rw, op, 0));
  if (!*has_warned)
    gir_warning(rw->diags, gir_op_location(rw->old, op),
                "this op mixes the samples of a batch, so each micro-batch gathers the whole "
                "batch; export the model with a symbolic batch to let each run on its own");
  *has_warned = true;
  return gir_rewriter_keep(rw, op);
}

/* A fixed batch is cut by partitioning, as if each micro-batch had a device. The sums over those
 * are then gradient accumulation, which is the schedule's to emit. */
static const gir_pass_def drop_micro_batch_sums = {"drop-micro-batch-sums",
                                                   .state_size = sizeof(bool), .rewrite = drop_sum};

gir_status gir_take_piece(gir_graph **out, const gir_graph *step, const gir_scenario *scenario,
                          const gir_strategy *strategy, int64_t batch_pieces, gir_diags *diags) {
  pipeline p = {step, pass_options_of(scenario, strategy->recompute), diags};
  const int64_t *of = strategy->mesh.of;
  gir_parallelism how = {batch_pieces,
                         of[GIR_CP],
                         of[GIR_TP],
                         of[GIR_EP],
                         strategy->sequence_parallel,
                         strategy->context_method == GIR_CONTEXT_ALL_TO_ALL};
  if (how.data > 1 || how.context > 1 || how.tensor > 1 || how.expert > 1) {
    p.status = gir_parallelize(&p.latest, step, how, diags);
    run_if(&p, how.data > 1, &drop_micro_batch_sums);
  } else if (!scenario->options.is_distributed && gir_awaits_partition(step)) {
    gir_remark(diags, GIR_NOWHERE,
               "costing one of the %" PRId64 " devices of the graph's mesh; --mesh dp=1 costs the "
               "whole graph on one",
               gir_mesh_devices(step->mesh));
    run_if(&p, true, &gir_pass_partition);
  }
  run_all(&p, scenario->framework->step_passes);
  if (p.status == GIR_OK && scenario->options.step == GIR_STEP_DECODE && gir_grows_cache(scenario))
    run_if(&p, gir_can_gather_experts(current(&p)), &gir_pass_gather_experts);
  return finish(out, &p);
}

gir_status gir_count_params(gir_param_counts *out, const gir_graph *step,
                            const gir_scenario *scenario, const gir_binding *bindings, size_t count,
                            gir_diags *diags) {
  *out = (gir_param_counts){0};
  gir_pass_options options = pass_options_of(scenario, GIR_RECOMPUTE_NONE);
  gir_arena arena = {0};
  bool *trained = GIR_ARENA_NEW(&arena, bool, step->values.count + 1);
  const gir_used_share *used = gir_find_used_shares(&arena, step);
  gir_status status = trained && used ? GIR_OK : gir_out_of_memory(diags);
  if (status == GIR_OK && scenario->options.train)
    status = gir_mark_trained(trained, step, &options.training, diags);
  for (size_t i = 0; trained && used && status == GIR_OK && i < step->inputs.count; i++) {
    const gir_input *input = &step->inputs.items[i];
    const gir_type *type = gir_value_type(step, input->value);
    gir_int128 elements = input->role == GIR_ROLE_PARAM;
    for (size_t axis = 0; elements && axis < type->rank; axis++)
      elements *= gir_dim_substitute(step->context, type->dims[axis], bindings, count);
    out->all += elements;
    out->trainable += trained[input->value] ? elements : 0;
    out->active += elements / used[input->value].count * used[input->value].picks;
  }
  gir_arena_free(&arena);
  return status;
}
