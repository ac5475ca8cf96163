/* The tokens that follow a prefill under --step generate. Their number has no bound, so they are
 * taken in a few spans, each as so many copies of the step in its middle. */
#ifndef GIR_COST_SCHEDULE_DECODING_H
#define GIR_COST_SCHEDULE_DECODING_H

#include "cost/simulator/events.h"

enum { GIR_DECODING_SPANS = 8 };

typedef struct gir_decoding_span {
  int64_t tokens;
  gir_task kernels, collectives; /* Each stands for all those of one step. */
} gir_decoding_span;

/* A state of the prefill's, such as a layer's keys. */
typedef struct gir_grown_state {
  const char *name; /* Of the output. */
  gir_wide final_bytes;
} gir_grown_state;

typedef struct gir_decoding {
  int64_t tokens;
  gir_decoding_span spans[GIR_DECODING_SPANS];
  size_t span_count;
  GIR_VEC(gir_grown_state) states;
  gir_wide working_bytes; /* What the last step needs beside the weights and the states. */
} gir_decoding;

#endif
