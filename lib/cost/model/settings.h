/* What changes how long a kernel takes, beside the kernel and the GPU. */
#ifndef GIR_COST_MODEL_SETTINGS_H
#define GIR_COST_MODEL_SETTINGS_H

#include <stdbool.h>

typedef enum gir_launch {
  GIR_LAUNCH_EAGER, /* The host dispatches each op, as PyTorch does. */
  GIR_LAUNCH_GRAPH  /* A replayed CUDA graph, in which the host takes no time. */
} gir_launch;

typedef struct gir_time_settings {
  bool tf32;      /* f32 products may use the tensor cores. */
  bool conv_tf32; /* f32 convolutions may, even without that. */
  gir_launch launch;
  bool trains; /* The host records each op for autograd. */
} gir_time_settings;

#endif
