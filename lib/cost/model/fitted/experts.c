#include "cost/model/constants.h"
const gir_fitted_row gir_experts_fitted[] = {{0}};
