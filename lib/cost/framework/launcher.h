/* The flags with which a training script is told a plan. */
#ifndef GIR_COST_FRAMEWORK_LAUNCHER_H
#define GIR_COST_FRAMEWORK_LAUNCHER_H

/* What there is to tell. Each is a number, and is 0 where it does not apply. */
typedef enum gir_plan_fact {
  GIR_NO_FACT,
  /* A script that lacks a flag for one of these cannot run the plan. */
  GIR_FACT_TP,
  GIR_FACT_PP,
  GIR_FACT_CP,
  GIR_FACT_EP,
  GIR_FACT_ALL_TO_ALL, /* For cp. */
  GIR_FACT_ZERO_1,     /* The ZeRO stages have dp as their number. */
  GIR_FACT_ZERO_2,
  GIR_FACT_ZERO_3,
  GIR_FACT_SHARD_GROUPS, /* How many there are, under hybrid sharding. */
  GIR_FACT_FP8,
  GIR_FACT_MXFP8,
  GIR_FACT_NVFP4,
  GIR_FACT_TP_OVERLAP,
  GIR_FACT_OFFLOAD,
  GIR_FACT_MORE_TOKENS,
  GIR_FACT_FULL_RECOMPUTE,
  GIR_FACT_MODULES_RECOMPUTE,
  GIR_FACT_ATTENTION_RECOMPUTE,
  GIR_LAST_NEEDED_FACT = GIR_FACT_ATTENTION_RECOMPUTE,

  GIR_FACT_ZERO_0,
  GIR_FACT_EXPERTS,
  GIR_FACT_EP_BY_ALL_TO_ALL, /* Also a mixture without ep. */
  GIR_FACT_EP_BY_DEEPEP,
  GIR_FACT_EP_OVERLAP,
  GIR_FACT_ACTIVATION_RECOMPUTE, /* These two are among the modules. */
  GIR_FACT_LATENT_RECOMPUTE,
  GIR_FACT_ONLY_FP8,
  GIR_FACT_ONLY_MXFP8,
  GIR_FACT_PRECISION_AWARE,
  GIR_FACT_EAGER_ATTENTION,
  GIR_FACT_EXPERT_TP, /* Under ep, the devices that split one expert. */
  GIR_FACT_SEQUENCE_PARALLEL,
  GIR_FACT_INTERLEAVED,
  GIR_FACT_LAYOUT, /* The stages are uneven or interleaved. It is written as Megatron-LM reads it.
                    */
  GIR_FACT_MICRO_BATCH,
  GIR_FACT_PIPELINED_MICRO_BATCH,
  GIR_FACT_MICRO_BATCHES,
  GIR_FACT_LOCAL_BATCH, /* The samples that go through a pipeline at once, or else a micro-batch. */
  GIR_FACT_GLOBAL_BATCH,
  GIR_FACT_LENGTH,
  GIR_FACT_BF16,
  GIR_FACT_F16,
  GIR_FACT_COUNT
} gir_plan_fact;

/* Given if its fact applies. A # stands for the number. */
typedef struct gir_launch_flag {
  gir_plan_fact fact;
  const char *text;
} gir_launch_flag;

typedef struct gir_launcher {
  const char *script;
  const gir_launch_flag *flags; /* Ends with a zeroed one. */
  const char *more;             /* NULL, or what is always added. */
} gir_launcher;

extern const gir_launch_flag gir_megatron_flags[], gir_torchtitan_flags[], gir_trainer_flags[];

#endif
