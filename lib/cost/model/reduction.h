/* How PyTorch lays a reduction over threads and blocks, as setReduceConfig in Reduce.cuh does. */
#ifndef GIR_COST_MODEL_REDUCTION_H
#define GIR_COST_MODEL_REDUCTION_H

#include "cost/model/sm.h"

typedef struct gir_reduction_plan {
  double waves;        /* Of blocks. At least 1. */
  double rounds;       /* Of loads that a thread waits for, one after another. */
  double final_rounds; /* Those of the last block, over the others' sums; 0 if there are none. */
} gir_reduction_plan;

gir_reduction_plan gir_plan_reduction(const gir_reduction_shape *shape, const gir_sm *sm);

#endif
