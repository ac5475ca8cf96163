/* Written by tools/fit_model.py; docs/prediction.md credits the measurements. A row has
 * its scope, its error ranges by width and length, and these constants:
 * gap_us, graph_gap_us, host_us, library_host_us, autograd_cost, pj_per_byte, sustained_power,
 * common_error. */
#include "cost/model/constants.h"

/* clang-format off */
const gir_fitted_row gir_step_fitted[] = {
    {"all",
     {{{0}}},
     {1.634, 0.1977, 9.556, 33.92, 0.1651, 102.1, 1.156, 0.75}},
    {"H100-SXM",
     {{{0}}},
     {1.634, 0.1977, 9.556, 33.92, 0.1651, 102.1, 1.156, 0.2869}},
    {0},
};
