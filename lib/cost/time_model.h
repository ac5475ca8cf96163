/* Predicting how long an op takes on a GPU. */
#ifndef GIR_COST_TIME_MODEL_H
#define GIR_COST_TIME_MODEL_H

#include "cost/gpu.h"
#include "cost/work.h"

typedef enum gir_bound {
  GIR_BOUND_NONE, /* It launches nothing. */
  GIR_BOUND_COMPUTE,
  GIR_BOUND_MEMORY,
  GIR_BOUND_LINK,
  GIR_BOUND_COUNT
} gir_bound;

const char *gir_bound_name(gir_bound bound);

typedef struct gir_prediction {
  double time_us;
  gir_bound bound;
} gir_prediction;

/* A roofline for kernels, and a ring for collectives. The graph is static. */
gir_prediction gir_predict_time(const gir_gpu *gpu, const gir_graph *graph, const gir_op *op,
                                const gir_work *work);

#endif
