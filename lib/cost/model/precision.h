/* What a precision comes to on a GPU. */
#ifndef GIR_COST_MODEL_PRECISION_H
#define GIR_COST_MODEL_PRECISION_H

#include "cost/model/rates.h"

/* For each element, with its share of the scales. */
double gir_weight_bytes(gir_product_precision precision);
double gir_input_bytes(gir_product_precision precision);
bool gir_narrows_input(gir_product_precision precision);

/* The one that the GPU runs in its place: weights are widened if it has no unit for them. */
gir_product_precision gir_precision_on(const gir_gpu *gpu, gir_product_precision precision);
/* For one that the GPU can run. */
gir_unit gir_precision_unit(const gir_gpu *gpu, gir_product_precision precision);
/* A step counts the energy of narrow products as fp8's. This share of it is not spent. */
double gir_spared_share(gir_product_precision precision);

#endif
