/* The causal convolution of a server's recurrent layers, with its state of a few tokens. A step of
 * decoding has a kernel of its own. */
#include "cost/model/family.h"
#include "cost/model/sm.h"

#include <math.h>

enum { START_US, PASSES, ROW_PS, SET_SIZE };
enum { STEP = 0, PROMPT = SET_SIZE, SERIAL_NS = 2 * SET_SIZE, L2_SHARE, CONSTANT_COUNT };

static const gir_constant_spec specs[CONSTANT_COUNT] = {
    [STEP + START_US] = {"step_start_us", 2, 0.5, 0.15, 0.05},
    [STEP + PASSES] = {"step_passes", 1.3, 0.5, 0.2, 0.05},
    [STEP + ROW_PS] = {"step_row_ps", 2, 1, 0.2, 0.05},
    [PROMPT + START_US] = {"prompt_start_us", 3, 0.5, 0.15, 0.05},
    [PROMPT + PASSES] = {"prompt_passes", 1.3, 0.5, 0.2, 0.05},
    [PROMPT + ROW_PS] = {"prompt_row_ps", 2, 1, 0.2, 0.05},
    [SERIAL_NS] = {"serial_ns", 1, 2, 0.2},
    [L2_SHARE] = {"l2_share", 0.8, 0.3, 0.1},
};

static gir_prediction predict(const gir_kernel *kernel, const gir_machine *machine) {
  const gir_short_conv_shape *s = &kernel->short_conv;
  const double *c = machine->constants, *set = c + (s->steps > 1 ? PROMPT : STEP);
  gir_sm sm = gir_sm_of(machine->gpu);
  double memory_us =
      set[PASSES] * gir_pass_us(machine->gpu, &sm, c[L2_SHARE], kernel->bytes, kernel->cold_bytes);
  double rows_us = s->batch * s->channels * set[ROW_PS] * 1e-6;
  double chain_us = s->steps * c[SERIAL_NS] * 1e-3;
  return (gir_prediction){set[START_US] + rows_us + gir_overlap_us(memory_us, chain_us),
                          gir_longest_bound(0, memory_us, set[START_US] + chain_us)};
}

extern const gir_fitted_row gir_short_conv_fitted[];
const gir_family gir_short_conv_family = {"short_conv", predict, specs, CONSTANT_COUNT,
                                          gir_short_conv_fitted};
