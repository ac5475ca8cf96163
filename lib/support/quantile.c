#include "support/quantile.h"

#include <math.h>
#include <stdlib.h>

static int compare_doubles(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

void gir_sort_doubles(double *values, size_t count) {
  qsort(values, count, sizeof *values, compare_doubles);
}

/* Puts a value in a heap, at `place` or below it. The least is at the top. */
static void sift_down(double *heap, size_t count, size_t place, double value) {
  for (size_t child; (child = 2 * place + 1) < count; place = child) {
    child += child + 1 < count && heap[child + 1] < heap[child];
    if (value <= heap[child])
      break;
    heap[place] = heap[child];
  }
  heap[place] = value;
}

/* The values from `rank` on become a heap of the largest. */
double gir_select_double(double *values, size_t count, size_t rank) {
  double *heap = values + rank;
  size_t kept = count - rank;
  for (size_t i = kept / 2; i-- > 0;)
    sift_down(heap, kept, i, heap[i]);
  for (size_t i = 0; i < rank; i++) {
    double value = values[i];
    if (value > heap[0]) {
      values[i] = heap[0];
      sift_down(heap, kept, 0, value);
    }
  }
  return heap[0];
}

double gir_quantile(const double *sorted, size_t count, double share) {
  double position = share * (double)(count - 1);
  double below = sorted[(size_t)floor(position)], above = sorted[(size_t)ceil(position)];
  return below + (above - below) * (position - floor(position));
}
