/* The time of any step of a server, from the kernels of one decode step.
 *
 * Outside its mixers a model treats each token alone, so a step with other tokens has the same
 * kernels at other sizes. Each part of a step is predicted on a grid of sizes, as far as that is
 * needed, and interpolated in between. */
#ifndef GIR_COST_SERVING_STEPS_H
#define GIR_COST_SERVING_STEPS_H

#include "cost/model/model.h"
#include "cost/serving/batching.h"

/* By what its size follows. */
typedef enum gir_step_section {
  GIR_FOR_TOKENS,
  GIR_FOR_EXPERTS,
  GIR_FOR_LOGITS,
  GIR_FOR_DECODING, /* These two are the mixers. */
  GIR_FOR_PROMPTS,
  GIR_SECTION_COUNT
} gir_step_section;

typedef struct gir_step_kernel {
  gir_kernel kernel;
  gir_step_section section;
  double count;
  double window; /* The most keys that attention reads, or 0. */
  double chunk;  /* Of a recurrence over a prompt. */
} gir_step_kernel;

/* Sums over kernels. They are an array so as to be weighted as one. */
enum {
  GIR_SUM_TIME_US = GIR_BOUND_COUNT, /* Before it, the time by what bounds it. */
  GIR_SUM_LOW_US,
  GIR_SUM_HIGH_US,
  GIR_SUM_FLOPS,
  GIR_SUM_MATMUL_FLOPS,
  GIR_SUM_BYTES,
  GIR_SUM_CALLS, /* Of a library, which may launch several kernels. */
  GIR_SUM_LAUNCHES,
  GIR_SUM_COUNT
};

typedef struct gir_step_sums {
  double of[GIR_SUM_COUNT];
} gir_step_sums;

/* The sizes are 1, 1.5, 2, 3, 4, 6 and so on, past the longest context. */
enum { GIR_GRID_SIZES = 64 };

/* Set the first group, and zero the rest. */
typedef struct gir_step_model {
  const gir_time_model *model;
  double batch, context; /* Of the decode step that gives the kernels. */
  double prompt_tokens;  /* What is computed of each prompt. */
  double lanes, expert_devices;
  double draft_tokens;
  double layers;
  double stretch; /* How much longer a step is for waiting on a pipeline's slowest stage. */
  gir_overheads overheads;
  bool is_pipelined; /* Several batches are in flight, so they do wait. */

  GIR_VEC(gir_step_kernel) kernels;
  gir_arena arena;
  gir_step_sums *grid[GIR_SECTION_COUNT][GIR_GRID_SIZES]; /* By tokens, and then by length. */
  gir_step_sums run;                                      /* Of the steps that have been run. */
  bool failed;                                            /* Memory ran short. */
} gir_step_model;

/* Like kernels are kept once. One for GIR_FOR_DECODING serves for prompts too. */
void gir_add_step_kernel(gir_step_model *steps, gir_step_kernel added);
gir_step_timer gir_time_step;
void gir_step_model_free(gir_step_model *steps);

#endif
