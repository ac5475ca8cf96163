/* What the tests of the time model share. */
#ifndef GIR_TEST_KERNELS_H
#define GIR_TEST_KERNELS_H

#include "cost/model/model.h"
#include "support/unit.h"

/* The last kernel of the graph `%y = BODY` on these inputs. */
gir_kernel kernel_of(const char *inputs, const char *body);
/* Prints the value if it is not. */
bool is_between(double value, double low, double high);

#endif
