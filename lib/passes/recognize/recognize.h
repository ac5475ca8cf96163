/* Finds ops that are spelled out as several, and makes each one op again. */
#ifndef GIR_PASSES_RECOGNIZE_RECOGNIZE_H
#define GIR_PASSES_RECOGNIZE_RECOGNIZE_H

#include "passes/pass.h"

extern const gir_pass_def gir_pass_recognize, gir_pass_recognize_norms;
/* For costing an exported model as PyTorch runs it: only what exporters spell out, and not what
 * models do themselves (an RMS norm, the tanh gelu written with a power). */
extern const gir_pass_def gir_pass_recognize_exported;

#endif
