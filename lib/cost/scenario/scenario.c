#include "cost/scenario/scenario.h"

#include "cost/scenario/annotated.h"
#include "cost/scenario/at_scale.h"
#include "cost/scenario/serving.h"
#include "cost/scenario/values.h"
#include "cost/scenario/weights.h"
#include "ops/language_model.h"
#include "passes/model/model.h"

#include <inttypes.h>
#include <stdlib.h>

#define ADDRESS(name) &gir_framework_##name,
static const gir_framework *const frameworks[] = {GIR_FRAMEWORKS(ADDRESS, ADDRESS)};

typedef struct resolver {
  gir_scenario *scenario;
  gir_options *options; /* The scenario's. */
  gir_assumed *assumed;
  const gir_graph *graph;
  bool is_whole_step; /* The graph has its own backward pass. */
  gir_diags *diags;
} resolver;

void gir_add_assumption(gir_assumed *list, bool is_minor, const char *format, ...) {
  gir_buffer text = {0};
  va_list arguments;
  va_start(arguments, format);
  gir_buffer_vformat(&text, format, arguments);
  va_end(arguments);
  char *sentence = gir_buffer_take(&text);
  for (size_t i = 0; sentence && i < list->sentences.count; i++) {
    if (strcmp(list->sentences.items[i].text, sentence) == 0) {
      free(sentence);
      return;
    }
  }
  if (!sentence || !GIR_VEC_PUSH(&list->sentences, ((gir_sentence){sentence, is_minor}))) {
    list->failed = true;
    free(sentence);
  }
}

void gir_assumed_free(gir_assumed *list) {
  for (size_t i = 0; i < list->sentences.count; i++)
    free(list->sentences.items[i].text);
  GIR_VEC_FREE(&list->sentences);
}

bool gir_has_backward_ops(const gir_graph *graph) {
  GIR_FOR_EACH_OP (op, graph)
    if (op->tags->phase != GIR_PHASE_FORWARD)
      return true;
  return false;
}

static gir_status check_combinations(resolver *r) {
  const gir_options *o = r->options;
  if (o->lora_targets && !o->lora)
    return gir_usage_error(r->diags, "--lora-targets needs --lora RANK");
  if (o->step != GIR_STEP_FORWARD && o->train)
    return gir_usage_error(r->diags, "--step %.*s is a step of inference, and cannot be trained",
                           GIR_TEXT_ARGS(gir_choice_name("step", o->step)));
  if (o->tf32 && o->no_tf32)
    return gir_usage_error(r->diags, "--tf32 and --no-tf32 contradict each other");
  if (o->checkpoint && o->given.recompute && o->recompute != GIR_RECOMPUTE_FULL)
    return gir_usage_error(r->diags, "--checkpoint is --recompute full, not %.*s",
                           GIR_TEXT_ARGS(gir_choice_name("recompute", o->recompute)));
  if (o->max && o->sweep.dim && strcmp(o->max, o->sweep.dim) == 0)
    return gir_usage_error(r->diags, "--max and --sweep cannot both vary '%s'", o->max);
  if (o->plan && o->measure)
    return gir_usage_error(r->diags, "--plan compares predicted times, so it cannot --measure; "
                                     "measure the plan that it finds with --mesh");
  if (o->measure && gir_is_served(r->scenario))
    return gir_usage_error(r->diags, "a server takes steps of too many sizes to --measure; measure "
                                     "one with --step prefill or decode");
  if (o->plan && (o->sweep.dim || (o->max && !gir_is_served(r->scenario))))
    return gir_usage_error(r->diags, "--plan needs fixed dims; use --%s with --mesh",
                           o->sweep.dim ? "sweep" : "max");
  bool names_loss = o->loss && strcmp(o->loss, "sum") != 0;
  bool changes_step = names_loss || o->given.freeze || o->given.dtype || o->mixed_precision ||
                      o->attention == GIR_ATTENTION_EAGER || o->checkpoint || o->optimizer ||
                      o->lora || o->liger || o->weights || o->autocast || o->mtp;
  if (r->is_whole_step && changes_step)
    return gir_error(r->diags, gir_context_location(r->graph->context, 0),
                     "the graph already has a backward pass; options that change the model need "
                     "the forward graph");
  return GIR_OK;
}

static gir_status resolve_generation(resolver *r) {
  gir_options *o = r->options;
  if (o->new_tokens && !o->given.step)
    o->step = GIR_STEP_GENERATE;
  if (o->step != GIR_STEP_GENERATE)
    return o->new_tokens ? gir_usage_error(r->diags, "--new-tokens is for --step generate")
                         : GIR_OK;
  if (!o->new_tokens)
    return gir_usage_error(r->diags, "--step generate needs --new-tokens N");
  if ((o->mesh.of[GIR_PP] > 1 || o->micro_batch) && !r->scenario->framework->server)
    return gir_usage_error(r->diags, "--step generate takes the whole batch through one stage; "
                                     "for pp or --micro-batch, use --step prefill and decode");
  if (o->plan && !r->scenario->framework->server)
    return gir_usage_error(r->diags,
                           "--plan compares one step, or a server's whole run; use --step "
                           "prefill or decode, or --framework vllm");
  gir_assume_minor(r->assumed, "Decoding is greedy, and no sequence stops early.");
  return GIR_OK;
}

static gir_status resolve_mesh(resolver *r) {
  gir_options *o = r->options;
  gir_adopt_graph_mesh(o, r->graph, r->diags);
  /* Context parallelism splits neither one token nor a server's steps. */
  if (o->plan && !o->mesh.of[GIR_CP] &&
      (o->step == GIR_STEP_DECODE || r->scenario->framework->server))
    o->mesh.of[GIR_CP] = 1;
  const int64_t *given = o->mesh.of;
  int64_t devices = gir_device_count(&o->mesh);
  if (devices > GIR_MAX_DEVICES)
    return gir_usage_error(r->diags, "--mesh has %" PRId64 " devices, and the most is %d", devices,
                           GIR_MAX_DEVICES);
  bool is_whole = true;
  for (gir_parallel_axis axis = 0; axis < GIR_PARALLEL_AXES; axis++)
    is_whole &= given[axis] > 0 || axis == GIR_EP;
  if (o->plan && (is_whole ? o->plan != devices : o->plan % devices))
    return gir_usage_error(r->diags,
                           "--plan %" PRId64 " does not agree with a --mesh of %" PRId64 " devices",
                           o->plan, devices);
  int64_t stage = (o->plan ? o->plan : devices) / gir_max_i64(given[GIR_PP], 1);
  if (given[GIR_EP] > 1 && stage % given[GIR_EP] != 0)
    return gir_usage_error(r->diags,
                           "ep=%" PRId64 " adds no devices, so it must divide dp x tp x cp, which "
                           "is %" PRId64 "; for so many GPUs, give dp=%" PRId64 ",ep=%" PRId64,
                           given[GIR_EP], stage, given[GIR_EP], given[GIR_EP]);
  if (o->given.context_parallel && given[GIR_CP] <= 1 && (given[GIR_CP] || !o->plan))
    return gir_usage_error(r->diags, "--context-parallel needs a cp axis; add --mesh cp=2 or more");
  /* A search chooses the axes that are not given. */
  if (o->sequence_parallel && given[GIR_TP] <= 1 && (given[GIR_TP] || !o->plan))
    return gir_usage_error(r->diags,
                           "--sequence-parallel needs tensor parallelism; add --mesh tp=2 or more");
  if (o->interleave > 1 && given[GIR_PP] <= 1 && (given[GIR_PP] || !o->plan))
    return gir_usage_error(r->diags, "--interleave needs a pipeline; add --mesh pp=2 or more");
  return o->is_distributed ? gir_require_whole_model(r->graph, r->diags) : GIR_OK;
}

static void resolve_launches(resolver *r) {
  gir_options *o = r->options;
  if (o->lacks_model && o->tf32)
    gir_warning(r->diags, GIR_NOWHERE,
                "--tf32 is for predictions; f32 is measured in full precision");
  if (o->lacks_model && o->launch == GIR_LAUNCH_GRAPH)
    gir_warning(r->diags, GIR_NOWHERE,
                "--launch only affects predictions, because each op is measured on its own");
  if (o->lacks_model)
    return;
  if (!o->given.launch)
    o->launch = r->scenario->framework->launch;
  r->scenario->time = (gir_time_settings){o->tf32, !o->no_tf32, (gir_launch)o->launch};
  if (r->scenario->framework->assumption)
    gir_assume(r->assumed, "%s", r->scenario->framework->assumption);
  if (!o->given.framework)
    gir_assume(r->assumed, "The kernels are those of %s (--framework).",
               r->scenario->framework->title);
}

static gir_status resolve_weights(resolver *r) {
  gir_options *o = r->options;
  if (o->mixed_precision && !o->given.dtype)
    o->dtype = GIR_AS_BF16;
  return r->is_whole_step ? GIR_OK
                          : gir_resolve_weights(r->scenario, r->assumed, r->graph, r->diags);
}

static void resolve_attention(resolver *r) {
  gir_options *o = r->options;
  const char *asked = gir_graph_metadata(r->graph, GIR_META_ATTENTION);
  if (!o->given.attention && r->scenario->framework->calls_flash_attention)
    o->attention = GIR_ATTENTION_FLASH;
  if (o->given.attention || r->is_whole_step || !r->scenario->framework->uses_sdpa || !asked ||
      strcmp(asked, "eager") != 0)
    return;
  o->attention = GIR_ATTENTION_EAGER;
  gir_assume(r->assumed, "Attention is eager, as transformers runs this config (--attention).");
}

static void resolve_inference(resolver *r) {
  gir_options *o = r->options;
  if (o->given.step || o->new_tokens || o->serve || r->is_whole_step ||
      !gir_graph_metadata(r->graph, GIR_META_GENERATES))
    return;
  r->scenario->covers_decoding = gir_can_generate(r->graph);
  if (r->scenario->covers_decoding) {
    o->step = GIR_STEP_PREFILL;
    gir_assume(r->assumed, "The totals are for a prefill with its KV cache. The verdict also "
                           "covers decoding (--step).");
  } else {
    gir_assume(
        r->assumed,
        "The graph is costed as written, without a cache, as no prefill can be made from it.");
  }
}

static void resolve_optimizer(resolver *r) {
  gir_options *o = r->options;
  const gir_framework *framework = r->scenario->framework;
  if (!o->given.optimizer) {
    o->optimizer = framework->optimizer;
    gir_assume(r->assumed, "The optimizer is %.*s, the usual one in %s (--optimizer).",
               GIR_TEXT_ARGS(gir_choice_name("optimizer", o->optimizer)), framework->title);
  }
  if (framework->fuses_optimizer && gir_optimizers[o->optimizer].fused)
    o->optimizer = gir_optimizers[o->optimizer].fused;
}

static bool has_output(const gir_graph *graph, const char *name) {
  for (size_t i = 0; i < graph->outputs.count; i++)
    if (strcmp(graph->outputs.items[i].name, name) == 0)
      return true;
  return false;
}

static void resolve_loss(resolver *r) {
  enum { SUM, CROSS_ENTROPY, FUSED_CROSS_ENTROPY };
  gir_options *o = r->options;
  unsigned choice;
  r->scenario->fuses_loss = o->liger && !o->loss;
  if (o->loss) {
    if (!has_output(r->graph, o->loss) &&
        gir_match_choice(&choice, "sum|cross-entropy|fused-cross-entropy", o->loss)) {
      r->scenario->adds_cross_entropy = choice != SUM;
      r->scenario->fuses_loss = choice == FUSED_CROSS_ENTROPY;
      o->loss = NULL;
    }
  } else if ((o->loss = gir_own_loss(r->graph))) {
    gir_assume(r->assumed, "The loss is the model's own output %s (--loss).", o->loss);
  } else if (gir_has_logits(r->graph)) {
    r->scenario->adds_cross_entropy = true;
    gir_assume_minor(r->assumed, "The loss is the cross-entropy of the logits (--loss).");
  } else {
    gir_assume(r->assumed, "No output holds logits, so the loss is the sum of the outputs, and "
                           "costs nothing (--loss).");
  }
}

/* Fine-tuning pads its batches. Pretraining, which is what a search is for, packs them. */
static void resolve_mask(resolver *r) {
  gir_options *o = r->options;
  if (o->given.mask || !gir_graph_metadata(r->graph, GIR_META_MODEL_TYPE) ||
      !gir_input_type(r->graph, GIR_INPUT_IDS))
    return;
  r->scenario->assumes_full_sequences = o->plan && !r->scenario->framework->packs_sequences;
  /* FlashAttention takes the sequences' lengths, and no mask. */
  bool has_none = o->plan || r->scenario->framework->packs_sequences ||
                  o->attention == GIR_ATTENTION_FLASH || o->attention == GIR_ATTENTION_TRITON;
  o->mask = has_none ? GIR_MASK_NONE : GIR_MASK_PADDING;
  gir_assume(
      r->assumed, "%s",
      o->mask == GIR_MASK_PADDING
          ? "The batch is padded, so attention has a mask; --mask none is for full sequences."
          : "The sequences are full, so attention has no mask; --mask padding adds one.");
}

/* transformers leaves these layers out, and Megatron-LM's recipes train them. */
static void resolve_more_tokens(resolver *r) {
  gir_options *o = r->options;
  const char *depths = gir_graph_metadata(r->graph, GIR_META_MORE_TOKENS);
  if (o->given.mtp || !depths || !r->scenario->framework->is_tuned || o->lora ||
      !r->scenario->adds_cross_entropy)
    return;
  o->mtp = (unsigned)gir_min_i64(gir_max_i64(strtol(depths, NULL, 10), 0), GIR_MOST_MORE_TOKENS);
  gir_assume(r->assumed, "Multi-token prediction is trained, for %u more token%s (--mtp).", o->mtp,
             o->mtp == 1 ? "" : "s");
}

static void resolve_training(resolver *r) {
  gir_options *o = r->options;
  if (r->is_whole_step) {
    gir_assume(r->assumed,
               "The graph has its own backward pass, to which no loss or optimizer is added.");
    o->loss = NULL;
    return;
  }
  if (o->checkpoint)
    o->recompute = GIR_RECOMPUTE_FULL;
  if (o->recompute == GIR_RECOMPUTE_ATTENTION && o->attention != GIR_ATTENTION_EAGER)
    gir_warning(r->diags, GIR_NOWHERE,
                "--recompute attention changes nothing, as fused attention keeps no scores; "
                "--attention eager does");
  resolve_optimizer(r);
  resolve_loss(r);
  resolve_mask(r);
  resolve_more_tokens(r);
}

gir_status gir_resolve_scenario(gir_scenario *out, gir_assumed *assumed, const gir_options *options,
                                const gir_graph *graph, gir_diags *diags) {
  *out = (gir_scenario){*options, options->serve && !options->given.framework
                                      ? gir_usual_server
                                      : frameworks[options->framework]};
  resolver r = {out, &out->options, assumed, graph, gir_has_backward_ops(graph), diags};
  r.options->train |= options->optimizer != GIR_NO_OPTIMIZER;
  r.options->train |= (options->plan || out->framework->is_for_training) &&
                      !out->framework->server && !options->given.step && !options->new_tokens &&
                      !options->serve && options->budget.ttft_us + options->budget.tpot_us == 0;
  GIR_TRY(resolve_generation(&r));
  GIR_TRY(gir_resolve_serving(out, assumed, diags));
  GIR_TRY(check_combinations(&r));
  GIR_TRY(resolve_mesh(&r));
  GIR_TRY(resolve_weights(&r));
  GIR_TRY(gir_resolve_training_at_scale(out, assumed, graph, diags));
  resolve_attention(&r);
  (r.options->train ? resolve_training : resolve_inference)(&r);
  resolve_launches(&r);
  out->optimizer = &gir_optimizers[r.options->optimizer];
  return GIR_OK;
}

gir_strategy gir_given_strategy(const gir_scenario *scenario) {
  const gir_options *o = &scenario->options;
  return (gir_strategy){o->mesh,
                        o->micro_batch,
                        o->interleave,
                        (gir_zero_stage)o->zero,
                        (gir_recompute)o->recompute,
                        gir_splits_tokens(scenario, &o->mesh),
                        (gir_context_method)o->context_parallel};
}

static void describe_choice(gir_buffer *out, const char *option, unsigned choice,
                            const char *noun) {
  gir_buffer_format(out, ", %.*s%s", GIR_TEXT_ARGS(gir_choice_name(option, choice)), noun);
}

void gir_describe_scenario(gir_buffer *out, const gir_scenario *scenario) {
  const gir_options *o = &scenario->options;
  if (o->given.dtype || o->mixed_precision)
    describe_choice(out, "dtype", o->dtype, o->mixed_precision ? " mixed precision" : "");
  gir_buffer_string(out, o->autocast ? ", autocast" : "");
  if (o->step == GIR_STEP_GENERATE)
    gir_buffer_format(out, ", generating %" PRId64 " token%s", o->new_tokens,
                      o->new_tokens == 1 ? "" : "s");
  else if (o->step != GIR_STEP_FORWARD)
    describe_choice(out, "step", o->step, " step");
  gir_describe_weights(out, scenario);
  if (o->matmul)
    describe_choice(out, "matmul", o->matmul, " matmuls");
  if (o->lora)
    gir_buffer_format(out, ", LoRA of rank %" PRId64, o->lora);
  gir_buffer_string(out, o->mask == GIR_MASK_PADDING ? ", padded" : "");
  gir_buffer_string(out, o->mtp ? ", multi-token prediction" : "");
  gir_buffer_string(out, o->liger ? ", Liger" : "");
  if (scenario->adds_cross_entropy)
    gir_buffer_string(out, scenario->fuses_loss ? ", fused cross-entropy" : ", cross-entropy");
  if (o->given.attention)
    describe_choice(out, "attention", o->attention, " attention");
  if (o->train)
    gir_buffer_format(out, ", optimizer %.*s",
                      GIR_TEXT_ARGS(gir_choice_name("optimizer", o->optimizer)));
  gir_buffer_string(out, o->precision_aware ? " with 16-bit gradients and moments" : "");
  gir_buffer_string(out, o->offload_optimizer ? " on the host" : "");
  gir_buffer_string(out, o->checkpoint && !o->is_distributed ? ", checkpointed" : "");
  gir_buffer_string(out, o->given.freeze ? ", partly frozen" : "");
  gir_buffer_string(out, scenario->time.tf32 ? ", TF32" : o->no_tf32 ? ", no TF32" : "");
  gir_buffer_string(out, scenario->time.launch == GIR_LAUNCH_GRAPH && !scenario->framework->server
                             ? ", graph launch"
                             : "");
  if (scenario->framework != frameworks[0])
    gir_buffer_format(out, ", as %s runs it", scenario->framework->title);
}
