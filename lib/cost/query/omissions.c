/* The assumptions that only a costed step shows. The scenario has listed those of its defaults. */
#include "cost/devices/collectives.h"
#include "cost/framework/experts.h"
#include "cost/model/rates.h"
#include "cost/query/queries.h"
#include "cost/scenario/at_scale.h"
#include "ops/language_model.h"
#include "ops/ops.h"
#include "ops/provenance.h"
#include "passes/model/model.h"
#include "passes/training/sdpa.h"
#include "support/text.h"

#include <inttypes.h>

static void note_dims(gir_cost *cost) {
  const gir_model_facts *model = &cost->model;
  for (const gir_cost_dim *dim = cost->dims; dim < cost->dims + cost->dim_count; dim++)
    if (dim->is_assumed || dim->name == model->assumed_length)
      gir_add_assumption(&cost->assumed, dim->is_assumed,
                         "The dim %s has no value, and was taken as %" PRId64 " (--dim).",
                         dim->name, dim->value);
  if (model->assumes_batch)
    gir_assume(&cost->assumed, "The global batch was taken as %" PRId64 " (--%s%s%s).",
               cost->step.plan.batch, model->batch_name ? "dim " : "global-batch",
               model->batch_name ? model->batch_name : "", model->batch_name ? "=N" : "");
}

/* The type that most of the params' bytes have; GIR_DTYPE_COUNT if there are none. */
static gir_dtype main_dtype(const gir_profile *profile, bool trained_only) {
  gir_wide bytes[GIR_DTYPE_COUNT + 1] = {0};
  gir_dtype most = GIR_DTYPE_COUNT;
  for (size_t i = 0; i < profile->graph->inputs.count; i++) {
    const gir_weight *weight = &profile->weights[i];
    if (trained_only ? !weight->is_trained : !weight->is_param)
      continue;
    bytes[weight->tensor->dtype] += weight->tensor->bytes;
    most = bytes[weight->tensor->dtype] > bytes[most] ? weight->tensor->dtype : most;
  }
  return most;
}

static void note_types(gir_cost *cost) {
  const gir_options *o = &cost->scenario.options;
  const gir_profile *profile = cost->step.profile;
  gir_dtype trained = main_dtype(profile, true);
  if (!cost->scenario.adaptation.converts_floats && main_dtype(profile, false) == GIR_F32)
    gir_assume(&cost->assumed, "The model %s in f32, which is the dtype of its file (--dtype).",
               o->autocast ? "is stored" : "computes");
  if (!o->mixed_precision && cost->scenario.optimizer->kernels &&
      (trained == GIR_BF16 || trained == GIR_F16))
    gir_assume(&cost->assumed,
               "The optimizer updates the weights in %s; --mixed-precision keeps them and its "
               "state in f32.",
               gir_dtype_name(trained));
  if (o->train && cost->model.trainable_params < cost->model.params)
    gir_assume_minor(
        &cost->assumed,
        "Only %.3g%% of the parameters are trainable; the rest are frozen or quantized.",
        100 * (double)cost->model.trainable_params / (double)cost->model.params);
}

/* Which types the products of a graph multiply. */
typedef struct products {
  bool convolves[GIR_DTYPE_COUNT], has_bf16, has_experts, has_mixers, is_sparse;
} products;

static products find_products(const gir_graph *graph) {
  products found = {0};
  GIR_FOR_EACH_OP (op, graph) {
    found.is_sparse |= gir_op_is(op, &gir_op_sparse_attention);
    found.has_mixers |= gir_op_has_trait(op, GIR_CARRIES_STATE);
    bool convolves = GIR_OP_IS_ONE_OF(op, &gir_op_conv, &gir_op_conv_transpose);
    bool has_experts = gir_op_is(op, &gir_op_grouped_matmul);
    if (!convolves && !has_experts &&
        !GIR_OP_IS_ONE_OF(op, &gir_op_matmul, &gir_op_quantized_matmul, &gir_op_attention))
      continue;
    gir_dtype dtype = gir_op_operand_type(graph, op, 0)->dtype;
    found.convolves[dtype] |= convolves;
    found.has_bf16 |= dtype == GIR_BF16;
    found.has_experts |= has_experts;
  }
  return found;
}

static void note_kernels(gir_cost *cost) {
  const gir_options *o = &cost->scenario.options;
  const gir_totals *totals = &cost->step.totals;
  const gir_gpu *gpu = cost->target.is_gpu ? cost->target.model : NULL;
  if (!gpu)
    return;
  products found = find_products(gir_cost_graph(cost));
  if (found.convolves[GIR_F32] && gpu->tf32_tflops > 0 && !o->tf32 && !o->no_tf32)
    gir_assume(&cost->assumed,
               "f32 convolutions use TF32 and matmuls do not, as in PyTorch (--tf32, --no-tf32).");
  if ((found.convolves[GIR_F16] || found.convolves[GIR_BF16]) && !o->channels_last &&
      !cost->scenario.framework->prefers_channels_last)
    gir_assume(&cost->assumed, "Images and filters use PyTorch's default NCHW layout, in which "
                               "most 16-bit convolutions are slower (--channels-last).");
  const char *autocast = gir_graph_metadata(gir_cost_graph(cost), GIR_META_AUTOCAST);
  if (autocast && strcmp(autocast, gir_dtype_name(GIR_F16)) == 0)
    gir_assume(&cost->assumed, "Autocast is in f16, as the GPU has no bf16; GradScaler's pass over "
                               "the gradients is left out.");
  if (found.has_bf16 && !gir_product_unit(gpu, GIR_BF16, false).is_matrix_unit &&
      gir_product_unit(gpu, GIR_F16, false).is_matrix_unit)
    gir_assume(&cost->assumed, "Before Ampere, bf16 runs no faster than f32, without tensor cores; "
                               "--dtype f16 is faster there.");
  if (found.has_experts)
    gir_assume(&cost->assumed, "%s",
               cost->scenario.framework->server
                   ? "Some experts are more popular than others, as in trained models."
                   : "The router spreads tokens evenly over the experts, and drops none.");
  if (found.is_sparse)
    gir_assume(&cost->assumed,
               "Indexed attention runs fused kernels that visit only the chosen keys, whose "
               "predicted times have not been checked against measurements. transformers' own code "
               "scores every pair of tokens, and is "
               "far slower and needs more memory on a long text.");
  if (found.has_mixers && !cost->scenario.framework->server)
    gir_assume(&cost->assumed,
               "Layers with a recurrent state run the kernels of flash-linear-attention, mamba-ssm "
               "and causal-conv1d, whose predicted times have not been checked against "
               "measurements. Without those packages, "
               "transformers is far slower and needs more memory.");
  if (!o->given.launch && o->launch == GIR_LAUNCH_EAGER &&
      gir_totals_bound(totals) == GIR_BOUND_LAUNCH)
    gir_assume_minor(&cost->assumed, "The GPU waits for the host to launch each kernel, as it does "
                                     "without a CUDA graph (--launch).");
}

/* Those of the first delta rule or scan, or 0. */
static int64_t recurrent_heads(const gir_graph *graph) {
  enum { HEADS_DIM = 1 };
  GIR_FOR_EACH_OP (op, graph) {
    if (!GIR_OP_IS_ONE_OF(op, &gir_op_delta_rule, &gir_op_selective_scan))
      continue;
    gir_dim heads = gir_op_operand_type(graph, op, 0)->dims[HEADS_DIM];
    return gir_dim_is_static(heads) ? heads : 0;
  }
  return 0;
}

/* The largest share sets the time, so the step is that of a larger batch or length. */
static void note_uneven_shares(gir_cost *cost, gir_diags *diags) {
  const gir_plan *plan = &cost->step.plan;
  int64_t dp = plan->strategy.mesh.of[GIR_DP], cp = plan->strategy.mesh.of[GIR_CP];
  if (!cost->scenario.options.train)
    return;
  if (plan->batch % dp != 0)
    gir_warning(diags, GIR_NOWHERE,
                "dp=%" PRId64 " does not divide the batch of %" PRId64
                "; frameworks need equal shares, so the launch flags ask for %" PRId64
                ", which takes as long",
                dp, plan->batch, gir_replica_batch(&plan->strategy, plan->batch) * dp);
  if (cp > 1 && cost->model.tokens_per_sample % (2 * cp) != 0)
    gir_warning(diags, GIR_NOWHERE,
                "cp=%" PRId64 " does not divide half the length of %" PRId64
                ", which Megatron-LM and torchtitan refuse",
                cp, cost->model.tokens_per_sample);
}

static void note_mesh(gir_cost *cost, const gir_job *job, gir_diags *diags) {
  const gir_strategy *strategy = &cost->step.plan.strategy;
  int64_t tp = strategy->mesh.of[GIR_TP], heads = tp > 1 ? gir_job_heads(job) : 0;
  if (heads % tp != 0) {
    gir_warning(diags, GIR_NOWHERE,
                "tp=%" PRId64 " does not divide the %" PRId64
                " attention heads, which Megatron-LM and vLLM refuse",
                tp, heads);
    gir_assume(&cost->assumed,
               "The %" PRId64 " attention heads are split unevenly over tp=%" PRId64
               ", which frameworks refuse.",
               heads, tp);
  }
  heads = tp > 1 ? recurrent_heads(job->settled.graph) : 0;
  if (heads % tp != 0)
    gir_warning(diags, GIR_NOWHERE,
                "tp=%" PRId64 " does not divide the %" PRId64
                " heads of the recurrent layers, which Megatron-LM and vLLM refuse",
                tp, heads);
  if (cost->scenario.options.train && gir_replicas_of(&strategy->mesh, false).devices > 1 &&
      cost->scenario.framework->replication[strategy->zero].has_buckets)
    gir_assume(&cost->assumed, "DDP's buckets hold a second copy of the gradients, as they do "
                               "without gradient_as_bucket_view.");
  if (strategy->mesh.of[GIR_CP] > 1 && !cost->scenario.options.given.context_parallel)
    gir_assume_minor(&cost->assumed, "Context parallelism is by %.*s (--context-parallel).",
                     GIR_TEXT_ARGS(gir_choice_name("context-parallel", strategy->context_method)));
  if (gir_experts_split_tokens(&strategy->mesh) && !cost->scenario.options.sequence_parallel)
    gir_assume_minor(
        &cost->assumed,
        "Sequence parallelism is on, because the expert-parallel groups reach beyond tp.");
  else if (strategy->sequence_parallel && !cost->scenario.options.sequence_parallel &&
           gir_splits_tokens(&cost->scenario, &strategy->mesh))
    gir_assume_minor(&cost->assumed,
                     "Sequence parallelism is on, because %s requires it for experts under tp.",
                     cost->scenario.framework->title);
  const gir_gpu *gpu = cost->target.model;
  bool assumes_network = gpu && !cost->scenario.options.given.network &&
                         gir_device_count(&strategy->mesh) > gpu->gpus_per_node;
  if (assumes_network && gir_names_several_gpus(cost->scenario.options.device))
    gir_assume(&cost->assumed, "Each GPU has the network card of its usual server (--network).");
  else if (assumes_network)
    gir_assume(&cost->assumed, "Each GPU has a network card of %g GB/s (--network).",
               gir_net_gb_per_s(gpu));
  if (gpu && gpu->link_gb_per_s == 0 && cost->step.totals.comm_us > 0)
    gir_assume(&cost->assumed,
               "The %s's links are not known, and were taken as PCIe at %g GB/s; a device file can "
               "give them.",
               gpu->name, gir_link_gb_per_s(gpu));
}

static void note_tuning(gir_cost *cost) {
  const gir_scenario *scenario = &cost->scenario;
  const gir_strategy *strategy = &cost->step.plan.strategy;
  const gir_gpu *gpu = cost->target.model;
  if (gir_has_only_narrow_weights(scenario, strategy->zero))
    gir_assume(&cost->assumed, "Weights used in 8-bit matmuls have no 16-bit copy, as under "
                               "--fp8-param-gather in NVIDIA's recipes.");
  if (!scenario->framework->is_tuned || !scenario->has_experts || strategy->mesh.of[GIR_EP] == 1)
    return;
  if (!scenario->options.given.ep_exchange || !scenario->options.given.ep_overlap)
    gir_assume(&cost->assumed,
               "Tokens reach their experts by %s (--ep-exchange), %s (--ep-overlap).",
               gir_uses_deepep(gir_expert_exchange_of(scenario), gpu, strategy->mesh.of[GIR_EP])
                   ? "DeepEP"
                   : "all-to-all",
               gir_hides_exchanges(scenario, gpu, strategy) ? "which overlaps another micro-batch"
                                                            : "which does not overlap compute");
}

static void note_measuring(gir_cost *cost) {
  const gir_target *target = &cost->target;
  const gir_totals *totals = &cost->step.totals;
  const gir_degrees *mesh = &cost->step.plan.strategy.mesh;
  if (target->caveat)
    gir_assume(&cost->assumed, "%s", target->caveat);
  if (totals->measured.unmeasured_ops > 0)
    gir_assume(&cost->assumed, "The time of the unmeasured ops, %zu in all, is left out.",
               totals->measured.unmeasured_ops);
  if (target->times_own_kernels)
    gir_assume(&cost->assumed, "The measured times are those of gir's kernels, %s.",
               target->is_gpu ? "which are often faster than a framework's" : "as grun runs them");
  else
    gir_assume(
        &cost->assumed,
        "Matmuls, convolutions and dense elementwise ops are measured one at a time, and adjusted "
        "to the step's clock speed and cache. The rest is predicted (--own-kernels).");
  if (target->model)
    return;
  if (cost->scenario.optimizer->kernels)
    gir_assume(&cost->assumed,
               "The optimizer is not run; its time is its bytes at the measured rate of a copy.");
  if (totals->measured.predicted_ops > 0)
    gir_assume(
        &cost->assumed,
        "Fused kernels are not run; their time is their bytes at the measured rate of a copy.");
  if (gir_device_count(mesh) > mesh->of[GIR_TP])
    gir_assume(&cost->assumed,
               "Communication between stages or replicas is not measured, and is left out.");
}

static void note_gaps(gir_cost *cost) {
  const gir_totals *totals = &cost->step.totals;
  if (totals->opaque_ops > 0)
    gir_assume(&cost->assumed, "The work and time of the opaque ops, %zu in all, are left out.",
               (size_t)totals->opaque_ops);
  if (gir_target_measures(&cost->target))
    note_measuring(cost);
  if (cost->target.is_gpu && !cost->serving)
    gir_assume_minor(&cost->assumed,
                     "Memory is simulated over three steps with PyTorch's caching allocator.");
}

static bool scores_every_token(const gir_cost *cost, const gir_graph *graph) {
  enum { BATCH_SEQ_CLASSES = 3 };
  return gir_holds_tokens(gir_batched_input(graph)) && cost->output_count > 0 &&
         cost->outputs->shape.rank == BATCH_SEQ_CLASSES && gir_has_logits(graph);
}

static void note_graph(gir_cost *cost, const gir_graph *graph) {
  const gir_options *o = &cost->scenario.options;
  bool is_forward_export = gir_graph_is_exported(graph) && !gir_has_backward_ops(graph);
  bool is_one_pass = !o->train && !o->given.step && !o->serve && !cost->scenario.covers_decoding;
  if (is_forward_export && is_one_pass && scores_every_token(cost, graph))
    gir_assume(&cost->assumed, "The graph is one pass, as written; the verdict does not cover "
                               "generating text with a growing KV cache.");
  if (is_forward_export && o->train && !gir_graph_is_as_run(graph))
    gir_assume(&cost->assumed, "Ops that the exporter decomposed are costed as PyTorch's single "
                               "kernels. Ops that it removed, such as dropout, are left out.");
  for (size_t i = 0; i < graph->metadata.count; i++)
    if (gir_after_prefix(graph->metadata.items[i].key, GIR_KEY_ASSUMED))
      gir_assume(&cost->assumed, "%s", graph->metadata.items[i].value);
}

static void note_attention(gir_cost *cost) {
  GIR_FOR_EACH_OP (op, cost->step.profile->graph) {
    if (gir_is_sdpa_softmax(op)) {
      gir_assume(&cost->assumed, "PyTorch has no fused kernel for this attention on the GPU, so it "
                                 "computes the whole matrix of scores, in f32.");
      return;
    }
  }
}

void gir_note_omissions(gir_cost *cost, const gir_job *job, gir_diags *diags) {
  note_graph(cost, job->settled.graph);
  note_dims(cost);
  note_types(cost);
  note_kernels(cost);
  note_attention(cost);
  note_mesh(cost, job, diags);
  note_uneven_shares(cost, diags);
  note_tuning(cost);
  note_gaps(cost);
}
