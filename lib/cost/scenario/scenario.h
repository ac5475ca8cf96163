/* What is to be costed: the options, resolved once against the graph and the framework. Nothing
 * changes a scenario afterwards; a query that wants another makes a copy. */
#ifndef GIR_COST_SCENARIO_SCENARIO_H
#define GIR_COST_SCENARIO_SCENARIO_H

#include "cost/devices/choice.h"
#include "cost/scenario/options.h"

typedef struct gir_sentence {
  char *text;
  bool is_minor; /* Only the detailed report has room for it. */
} gir_sentence;

/* Sentences on each default and omission that bears on an answer. A zeroed list is empty. */
typedef struct gir_assumed {
  GIR_VEC(gir_sentence) sentences;
  bool failed; /* Memory ran short. */
} gir_assumed;

/* Does nothing if the list has that sentence already. */
void gir_add_assumption(gir_assumed *list, bool is_minor, const char *format, ...) GIR_PRINTF(3, 4);
#define gir_assume(list, ...) gir_add_assumption(list, false, __VA_ARGS__)
/* For one that cannot change a verdict, or that another line of the report states anyway. */
#define gir_assume_minor(list, ...) gir_add_assumption(list, true, __VA_ARGS__)
void gir_assumed_free(gir_assumed *list);

typedef struct gir_scenario {
  /* With the defaults filled in; `given` still tells what the user chose. `loss` is NULL or the
   * name of an output. It borrows its strings from the options and the graph. */
  gir_options options;
  const gir_framework *framework;
  const gir_optimizer *optimizer;
  bool adds_cross_entropy;
  bool fuses_loss;             /* With the head, so that the logits are never whole. */
  bool assumes_full_sequences; /* Only because of --plan. */
  bool may_overlap_ep;         /* The framework could, on this model and pipeline. */
  bool has_experts;            /* Set only in training. */
  bool covers_decoding;        /* The step is a prefill, and the verdict is on decoding too. */
  gir_adaptation adaptation;
  const char *stored_weights; /* The name of the checkpoint's scheme, if the weights follow it. */
  bool upcasts;               /* peft has made f32 of all that is not quantized. */
  bool has_fp8_blocks; /* A server multiplies by fp8 weights as if their scales were by block. */
  double cache_bits;   /* Of a key or a value; 0 is the model's dtype. */
  gir_time_settings time;
  gir_sdpa_level sdpa; /* A job sets it, for its device. */
} gir_scenario;

/* Refuses options that contradict each other or the graph, and adds what it assumes to the list. */
gir_status gir_resolve_scenario(gir_scenario *out, gir_assumed *assumed, const gir_options *options,
                                const gir_graph *graph, gir_diags *diags);

/* As far as the options give it: a number that they leave open is 0. */
gir_strategy gir_given_strategy(const gir_scenario *scenario);

/* Appends the what-ifs that are on, each after a comma: ", bf16, optimizer adamw". */
void gir_describe_scenario(gir_buffer *out, const gir_scenario *scenario);

static inline gir_cluster_settings gir_cluster_of(const gir_options *options) {
  return (gir_cluster_settings){options->network, options->gpus_per_node};
}

/* A pipeline may be cut after any layer, and FSDP has hooks around each, so a compiler sees one
 * layer at a time. */
static inline bool gir_splits_layers(const gir_scenario *scenario) {
  const gir_options *o = &scenario->options;
  return o->plan || o->mesh.of[GIR_PP] > 1 || o->zero >= GIR_ZERO_2;
}

/* Whether tp splits the tokens on that mesh, because it was asked to or has no choice. */
static inline bool gir_splits_tokens(const gir_scenario *scenario, const gir_degrees *mesh) {
  return scenario->options.sequence_parallel || gir_experts_split_tokens(mesh) ||
         (scenario->has_experts && scenario->framework->needs_split_tokens && mesh->of[GIR_TP] > 1);
}

/* Whether some kernels do the work of several ops of the graph. */
static inline bool gir_shares_kernels(const gir_scenario *scenario) {
  return scenario->framework->fuse || scenario->options.liger || scenario->fuses_loss;
}

/* transformers' generate has a growing cache, which a CUDA graph cannot hold. */
static inline bool gir_grows_cache(const gir_scenario *scenario) {
  return scenario->options.new_tokens > 0 && scenario->framework->uses_sdpa &&
         scenario->options.launch == GIR_LAUNCH_EAGER;
}

/* Whether a server schedules the steps, rather than there being one. */
static inline bool gir_is_served(const gir_scenario *scenario) {
  return scenario->framework->server && (scenario->options.serve || scenario->options.new_tokens);
}

/* Whether it is a step of training already. */
bool gir_has_backward_ops(const gir_graph *graph);

#endif
