/* A step's ops as calls that the kernel model can describe. Equal ones are described once. */
#ifndef GIR_PROFILE_CALLS_H
#define GIR_PROFILE_CALLS_H

#include "cost/calls/kernels.h"
#include "profile/step.h"

typedef struct gir_step_call {
  gir_op_call call;
  size_t first_kernel, kernel_count; /* No kernels if it is unpriced, or only transfers. */
  size_t first_op;
  double count;
  double measured_us; /* Of them all, without transfers. */
  bool is_update;     /* It is inside the optimizer's step. */
} gir_step_call;

typedef struct gir_step_calls {
  gir_arena arena;
  const gir_recorded_step *step;
  GIR_VEC(gir_step_call) calls;
  uint32_t *call_of_op;
  /* The calls' kernels, and then any that are only to be compared with, whose count is 0. So
   * is that of a collective, which runs beside the others and draws little power. */
  GIR_VEC(gir_kernel) kernels;
  GIR_VEC(double) counts;
  bool has_shapes;
} gir_step_calls;

/* These are false if memory is short. Free the calls after that too. */
bool gir_find_step_calls(gir_step_calls *out, const gir_recorded_step *step, double l2_bytes);
bool gir_keep_step_kernel(gir_step_calls *calls, gir_kernel kernel, double count);
/* The name and arguments of any op of the trace. */
bool gir_read_recorded_call(gir_op_call *out, gir_arena *arena, const gir_trace *trace,
                            uint32_t event);
void gir_step_calls_free(gir_step_calls *calls);

/* The innermost call around an event whose name starts so, or GIR_NONE. */
uint32_t gir_enclosing_call(const gir_trace *trace, uint32_t event, const char *prefix);

/* A copy that leaves the GPU, which the kernel model does not time. */
bool gir_is_transfer(const gir_trace *trace, const gir_activity *activity);

/* What the name of a kernel gives away. */
bool gir_kernel_name_has(const char *name, const char *const *parts);
#define GIR_KERNEL_NAME_HAS(name, ...)                                                             \
  gir_kernel_name_has(name, (const char *const[]){__VA_ARGS__, NULL})
bool gir_names_tf32_kernel(const char *name);
gir_dtype gir_dtype_in_kernel_name(const char *name);
/* Without its namespaces, templates and parameters. */
gir_text gir_plain_kernel_name(const char *name);

#define GIR_FOR_EACH_WORK(index, step, op)                                                         \
  for (uint32_t index = (op)->first_work; index != GIR_NONE;                                       \
       index = (step)->work.items[index].next_of_op)

#endif
