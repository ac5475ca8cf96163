/* What the time model says of one kernel. */
#ifndef GIR_COST_MODEL_PREDICTION_H
#define GIR_COST_MODEL_PREDICTION_H

typedef enum gir_bound {
  GIR_BOUND_NONE, /* It launches nothing. */
  GIR_BOUND_COMPUTE,
  GIR_BOUND_MEMORY,
  GIR_BOUND_LINK,
  GIR_BOUND_LATENCY, /* It is too small to fill the GPU. */
  GIR_BOUND_LAUNCH,  /* Only in totals: the GPU waits for the host. */
  GIR_BOUND_COUNT
} gir_bound;

const char *gir_bound_name(gir_bound bound);

/* Most measurements lie between these multiples of the prediction. */
typedef struct gir_error_range {
  double low, high;
} gir_error_range;

typedef struct gir_prediction {
  double time_us; /* On the device. */
  gir_bound bound;
  /* On the host: before the kernel can start, and after that until the call has returned. */
  double lead_us, trail_us;
  gir_error_range range;
  double first_us; /* More on the host, if this is the first call after the GPU has been idle. */
  double launches; /* On the device, each after a gap. 0 stands for 1. */
  double skipped_share; /* Of its FLOPs, such as those above a causal diagonal. */
} gir_prediction;

#endif
