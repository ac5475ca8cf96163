/* What running an op on a real device found. lib/measure makes these, and a cost reports them. */
#ifndef GIR_COST_SCHEDULE_MEASUREMENT_H
#define GIR_COST_SCHEDULE_MEASUREMENT_H

#include "support/base.h"

/* What a cost asks of the device for one op. */
typedef struct gir_timing_request {
  bool is_wanted;
  bool omits_bias; /* The framework adds it by a kernel of its own. */
  bool allows_tf32;
  bool has_fp8_factors; /* The framework has cast those of a matmul beforehand. */
} gir_timing_request;

typedef enum gir_outcome {
  GIR_NOTHING_TO_MEASURE, /* It launches nothing. */
  GIR_MEASURED,
  /* The rest say why it has no measured time. */
  GIR_DOES_NOT_FIT,
  GIR_REFUSED,    /* The device cannot run it. */
  GIR_NOT_CACHED, /* The device is elsewhere, and this op was not measured on it. */
  GIR_LACKS_GPUS, /* It is a collective among more than there are. */
  GIR_IS_OPAQUE,
  GIR_FALLS_BACK,   /* The device has only a far slower way to run it. */
  GIR_OTHER_KERNEL, /* The framework's kernel is not one that the device has. */
  GIR_OUTCOME_COUNT
} gir_outcome;

enum { GIR_FIRST_GAP = GIR_DOES_NOT_FIT };

/* The figures are 0 unless the op was measured. */
typedef struct gir_measurement {
  gir_outcome outcome;
  bool is_from_cache; /* An earlier run measured it. */
  double median_us;
  double full_clock_us; /* If that is at the power limit, the median before it set in; else 0. */
  double spread_us;     /* From the first quartile of the samples to the third. */
  /* The least time that the device's own best matmul rate and copy bandwidth allow, or 0. */
  double roofline_us;
  bool is_compute_bound;
  /* The allocator's, with the op's operands and results: while it runs, and after it has. */
  int64_t peak_bytes, held_bytes;
} gir_measurement;

#endif
