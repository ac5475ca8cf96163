/* The bridge's way to kernels that no op of a graph stands for. */
#ifndef GIR_FITTING_SERVED_H
#define GIR_FITTING_SERVED_H

#include "cost/model/kernel.h"

/* By gir_NAME_kernel of cost/model/served.h. False if there is none of that name. */
bool bridge_make_kernel(gir_kernel *out, const char *name, const double *sizes,
                        gir_library library);

#endif
