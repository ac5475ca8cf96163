#include "passes/training/training.h"

#include "passes/sequence.h"
#include "passes/training/sdpa.h"

gir_status gir_training_step(gir_graph **out, const gir_graph *forward,
                             const gir_training_options *options, gir_diags *diags) {
  const gir_pass_def *passes[] = {
      gir_attention_pass(forward, options),
      &gir_pass_grad,
      options->checkpoint ? &gir_pass_checkpoint : NULL,
      NULL,
  };
  gir_pass_options pass_options = GIR_DEFAULT_PASS_OPTIONS;
  pass_options.training = *options;
  return gir_passes_run(out, passes[0] ? passes : passes + 1, forward, &pass_options, diags);
}
