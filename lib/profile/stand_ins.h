/* How a kernel with no shapes would fare on another GPU: as one of its kind that takes as long. */
#ifndef GIR_PROFILE_STAND_INS_H
#define GIR_PROFILE_STAND_INS_H

#include "cost/model/prediction.h"
#include "profile/calls.h"

/* Appends kernels of each kind and of many sizes. False if memory is short. */
bool gir_add_stand_ins(gir_step_calls *calls);
/* `here` and `there` are the predictions for those kernels on the two GPUs. */
double gir_stand_in_ratio(const gir_trace *trace, const gir_activity *activity,
                          const gir_prediction *here, const gir_prediction *there);

#endif
