/* Written by tools/fit_model.py; docs/notice.md credits the measurements. A row has
 * its scope, its error ranges by width and length, and these constants:
 * gap_us, graph_gap_us, host_us, library_host_us, autograd_cost, pj_per_byte, sustained_power,
 * common_error, blackwell_power, module_host_us, expert_host_us. */
#include "cost/model/constants.h"

/* clang-format off */
const gir_fitted_row gir_step_fitted[] = {
    {"all",
     {{{0}}},
     {1.414, 0.05247, 10.41, 28.64, 0.1835, 102.4, 1.146, 0.85, 1.9, 110, 20}},
    {"H100-SXM",
     {{{0}}},
     {1.414, 0.05247, 10.41, 28.64, 0.1835, 102.4, 1.146, 0.3646, 1.9, 110, 20}},
    {0},
};
