#include "cost/model/reduction.h"

#include <math.h>

enum {
  BLOCK_THREADS = 512,
  UNROLLED = 4,
  LEAST_VECTORIZED = 128,
  FEWEST_VALUES = 16, /* For each thread. */
  MOST_VALUES = 256,
  /* PyTorch asks the GPU. A fixed number keeps a larger one from choosing a slower plan. */
  RESIDENT_THREADS = 132 * 2048
};

static double power_of_two_below(double x, double most) {
  return fmin(exp2(floor(log2(fmax(x, 1)))), most);
}

static double results_of_thread(const gir_reduction_shape *s) {
  double vector = s->is_along_rows ? 1 : UNROLLED;
  while (fmod(s->results, vector) != 0)
    vector /= 2;
  return vector;
}

gir_reduction_plan gir_plan_reduction(const gir_reduction_shape *s, const gir_sm *sm) {
  double vector = s->is_along_rows && s->length >= LEAST_VECTORIZED ? s->vector : 1;
  double lanes = s->results / results_of_thread(s), most = BLOCK_THREADS / results_of_thread(s);
  double across = power_of_two_below(s->is_along_rows ? s->length / vector : lanes, most);
  double down = power_of_two_below(s->is_along_rows ? lanes : s->length, most);
  double height = fmin(down, most / fmin(across, sm->warp)), width = fmin(across, most / height);

  /* Threads share a result only where each would otherwise have too many values. */
  double values = ceil(s->length / (s->is_along_rows ? width : 1));
  bool shares_down = values >= fmin(height * FEWEST_VALUES, MOST_VALUES);
  values = ceil(values / (shares_down ? height : 1));
  double blocks = ceil(lanes / (s->is_along_rows ? 1 : width) / (shares_down ? 1 : height));
  double threads = width * height, parts = 1;
  if (shares_down && values >= MOST_VALUES && blocks * threads <= RESIDENT_THREADS)
    parts = fmax(fmin(ceil(RESIDENT_THREADS / threads / blocks), ceil(values / FEWEST_VALUES)),
                 ceil(values / MOST_VALUES));
  return (gir_reduction_plan){
      .waves = fmax(blocks * parts * threads / (sm->count * sm->threads), 1),
      .rounds = ceil(values / parts / fmax(vector, UNROLLED)),
      .final_rounds = parts > 1 ? ceil(parts / (s->is_along_rows ? threads : height)) : 0};
}
