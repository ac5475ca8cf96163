/* The descriptor of a framework: all that depends on who runs a graph. The rest of lib/cost reads
 * its fields, and never asks which framework it has. */
#ifndef GIR_COST_FRAMEWORK_FRAMEWORK_H
#define GIR_COST_FRAMEWORK_FRAMEWORK_H

#include "cost/framework/dispatch.h"
#include "cost/framework/fusion/fused_ops.h"
#include "cost/framework/launcher.h"
#include "cost/framework/optimizer.h"
#include "cost/model/settings.h"
#include "passes/pass.h"

/* Each NAME has a file that defines gir_framework_NAME. The first is the default. */
#define GIR_FRAMEWORKS(FIRST, NEXT)                                                                \
  FIRST(pytorch)                                                                                   \
  NEXT(trainer) NEXT(compile) NEXT(megatron) NEXT(nanotron) NEXT(vllm) NEXT(sglang) NEXT(trtllm)

typedef enum gir_zero_stage {
  GIR_ZERO_OFF,
  GIR_ZERO_1,
  GIR_ZERO_2,
  GIR_ZERO_3,
  GIR_ZERO_STAGE_COUNT
} gir_zero_stage;

/* How replicas hold the weights and sum the gradients. */
typedef struct gir_replication {
  bool shards_state;
  bool shards_gradients; /* Each layer's are then summed for each micro-batch. */
  bool shards_weights;   /* Each layer's are then gathered before it runs. */
  bool keeps_gathered;   /* From the forward pass to the backward, rather than gathering twice. */
  /* Gradients are copied into buckets as large as they are, summed whole there, and copied back. */
  bool has_buckets;
  /* Weights are copied into and out of the buffers that are gathered, and gradients into those that
   * are scattered. What lies outside the numbered layers is one unit, which is gathered first and
   * scattered last. */
  bool wraps_modules;
  /* These two apply under mixed precision. */
  bool has_f32_gradients;
  bool shards_are_masters; /* The shards are in f32, and the optimizer has no copy of them. */
} gir_replication;

/* How a pipeline's chunks get their layers, where those are numbered. */
typedef enum gir_dealing {
  GIR_DEAL_BY_TIME,
  GIR_DEAL_BY_NUMBER, /* Whatever time the head takes. */
  GIR_DEAL_BY_WEIGHTS /* Each takes layers until it has passed its share of the matrices. */
} gir_dealing;

typedef struct gir_server gir_server;

typedef struct gir_framework {
  const char *name, *title; /* "megatron", and "Megatron-LM" for a sentence. */
  const char *assumption;   /* NULL, or a sentence for every report. */
  gir_launcher launcher;    /* Zeroed if it does not train. */

  /* Its defaults. */
  gir_launch launch;
  gir_optimizer_id optimizer;
  bool calls_flash_attention;
  bool packs_sequences; /* So a batch has no padding to mask. */

  /* The graph as it runs it. */
  const gir_pass_def *const *passes; /* On the forward graph; a list that ends with NULL, if any. */
  bool uses_sdpa;    /* Attention is PyTorch's, with the masks and copies that transformers adds. */
  bool traces_masks; /* So transformers cannot see that one is needless, and always makes it. */
  bool fuses_softmax; /* This and the next are as in gir_training_options. */
  gir_rerun rerun;

  /* Likewise, on one device's whole step. */
  const gir_pass_def *const *step_passes;

  /* These two may be NULL, and see a static graph. The second decides which ops share kernels,
   * none of them across layers if so told, and is false if memory is short. */
  bool (*prefers_channels_last)(const gir_graph *graph);
  bool (*fuse)(gir_fused_ops *fused, bool splits_layers);
  /* May be NULL. The same, for an eager program that calls fused kernels by itself. */
  bool (*fuse_by_hand)(gir_fused_ops *fused);
  /* May be NULL. Lengthens the lives of storages past their last readers. */
  gir_status (*hold)(gir_layout *layout, gir_diags *diags);
  /* May be NULL. The memory that an op takes while it runs, beyond that of kernels on images. */
  int64_t (*scratch)(const gir_layout *layout, const gir_op *op);
  /* Gives the kernels of each op that launches any, in the graph's order. */
  void (*dispatch)(gir_kernels *out, gir_dispatcher *dispatcher, const gir_op *op,
                   const gir_work *work);
  /* May be NULL. From each op's time, finds how long before its turn each collective can begin.
   * Both arrays are by op. False if memory is short. */
  bool (*overlap)(double *head_start_us, const gir_dispatcher *dispatcher, const double *time_us);

  gir_replication replication[GIR_ZERO_STAGE_COUNT];
  /* The backward kernels add each gradient into a buffer that is there throughout. */
  bool accumulates_in_place;
  /* Autograd is then handed a 16-bit stand-in for each, so that its hooks run. */
  bool has_dummy_gradients;
  /* Or the buffer is there throughout, but autograd first makes all of a pass's gradients. */
  bool accumulates_after_pass;
  /* Each device of a tensor group sends a part of what all hold, and the receivers gather it. */
  bool scatters_sends;
  gir_dealing dealing;
  bool overlaps_sends;  /* In an interleaved pipeline, a stage goes on while it sends. */
  bool fuses_optimizer; /* Whatever form of AdamW is asked for, it runs the fused one. */
  const gir_update_kernel *before_update; /* May be NULL. */
  bool needs_split_tokens; /* It refuses to train a mixture on tp without sequence parallelism. */
  /* It has --precision-aware, the --ep options and weights that are only in 8 bits. */
  bool is_tuned;
  bool is_for_training; /* Choosing it implies --train, unless a step of inference is named. */
  bool only_replicates; /* It trains by DDP or FSDP alone, so a search proposes nothing else. */

  /* Its training loop. If one of these is not 0, the host waits for the device after each backward
   * pass or after the update, and then takes this long over other things. */
  double loss_pause_us, step_pause_us;
  double token_pause_us; /* What the host does between two tokens that it generates. */
  bool widens_logits;    /* Under autocast, the model's caller gets a copy of them in f32. */

  gir_library library;      /* Whose kernels `dispatch` names, where it has a choice. */
  const gir_server *server; /* NULL unless it is one. */
} gir_framework;

static inline bool gir_has_zero_stage(const gir_framework *framework, gir_zero_stage stage) {
  return stage == GIR_ZERO_OFF || framework->replication[stage].shards_state;
}

#define GIR_DECLARE_FRAMEWORK(name) extern const gir_framework gir_framework_##name;
GIR_FRAMEWORKS(GIR_DECLARE_FRAMEWORK, GIR_DECLARE_FRAMEWORK)

/* The default of --serve. */
extern const gir_framework *const gir_usual_server;

#endif
