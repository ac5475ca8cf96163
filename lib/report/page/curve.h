/* Memory over time, thinned to a size that a browser draws at once. Neighbouring samples share a
 * bucket, which keeps its highest, its lowest and its last, so no peak or trough is lost. */
#ifndef GIR_REPORT_PAGE_CURVE_H
#define GIR_REPORT_PAGE_CURVE_H

#include "support/vec.h"

enum { GIR_MAX_CURVE_PARTS = 8 };

typedef struct gir_curve_sample {
  size_t index; /* Of an op or an event. */
  double time_us, bytes;
  double reserved; /* 0 if unknown. */
  double parts[GIR_MAX_CURVE_PARTS];
} gir_curve_sample;

typedef struct gir_curve {
  GIR_VEC(gir_curve_sample) samples;
  size_t offered;
  bool failed;
  /* A bucket ends at either limit. */
  size_t max_count;
  double max_time_us;
  size_t count;
  double start_us;
  gir_curve_sample high, low, last;
} gir_curve;

/* For about `count` samples over `time_us`, which may be 0. */
gir_curve gir_curve_for(size_t count, double time_us);
/* In order of index. A time that goes backwards is taken as the one before it. */
void gir_curve_offer(gir_curve *curve, const gir_curve_sample *sample);
void gir_curve_finish(gir_curve *curve);
/* The position of the first sample that is highest. The curve is not empty. */
size_t gir_curve_peak(const gir_curve *curve);

#endif
