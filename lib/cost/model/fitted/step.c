#include "cost/model/constants.h"
const gir_fitted_row gir_step_fitted[] = {{0}};
