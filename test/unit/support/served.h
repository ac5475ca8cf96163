/* The kernels of servers, with random sizes. */
#ifndef GIR_TEST_SUPPORT_SERVED_H
#define GIR_TEST_SUPPORT_SERVED_H

#include "cost/model/served.h"
#include "support/buffer.h"
#include "support/unit.h"

enum { UNIT_SERVED_KINDS = 8 };

/* Appends the kind's name to `name`. */
gir_kernel unit_served_kernel(gir_buffer *name, unit_random *random, size_t kind);

#endif
