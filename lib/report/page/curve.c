#include "report/page/curve.h"

#include <math.h>

/* Each of the two limits ends about this many buckets at most. */
enum { BUCKETS = 2000 };

gir_curve gir_curve_for(size_t count, double time_us) {
  return (gir_curve){.max_count = count / BUCKETS + 1,
                     .max_time_us = time_us > 0 ? time_us / BUCKETS : INFINITY};
}

static void keep(gir_curve *curve, const gir_curve_sample *sample) {
  size_t count = curve->samples.count;
  if (count == 0 || curve->samples.items[count - 1].index < sample->index)
    curve->failed |= !GIR_VEC_PUSH(&curve->samples, *sample);
}

void gir_curve_finish(gir_curve *curve) {
  if (curve->count == 0)
    return;
  bool rises = curve->low.index < curve->high.index;
  keep(curve, rises ? &curve->low : &curve->high);
  keep(curve, rises ? &curve->high : &curve->low);
  keep(curve, &curve->last);
  curve->count = 0;
}

void gir_curve_offer(gir_curve *curve, const gir_curve_sample *sample) {
  double time_us = fmax(sample->time_us, curve->last.time_us);
  if (curve->count == curve->max_count || time_us - curve->start_us >= curve->max_time_us)
    gir_curve_finish(curve);
  curve->last = *sample;
  curve->last.time_us = time_us;
  if (curve->count == 0)
    curve->start_us = time_us;
  if (curve->count == 0 || sample->bytes > curve->high.bytes)
    curve->high = curve->last;
  if (curve->count == 0 || sample->bytes < curve->low.bytes)
    curve->low = curve->last;
  curve->count++;
  /* The first stays, so that the chart starts where the run does. */
  if (curve->offered++ == 0)
    keep(curve, &curve->last);
}

size_t gir_curve_peak(const gir_curve *curve) {
  size_t peak = 0;
  for (size_t i = 1; i < curve->samples.count; i++)
    if (curve->samples.items[i].bytes > curve->samples.items[peak].bytes)
      peak = i;
  return peak;
}
