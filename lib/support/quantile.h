/* Medians and other quantiles of a few figures. */
#ifndef GIR_SUPPORT_QUANTILE_H
#define GIR_SUPPORT_QUANTILE_H

#include <stddef.h>

void gir_sort_doubles(double *values, size_t count);
/* The value that sorting would put at `rank`. It reorders the values, and is quickest for a rank
 * near the end. */
double gir_select_double(double *values, size_t count, size_t rank);
/* Interpolates between neighbours. There is at least one value. */
double gir_quantile(const double *sorted, size_t count, double share);

#endif
