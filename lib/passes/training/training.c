#include "passes/training/training.h"

#include "passes/training/sdpa.h"

gir_status gir_training_step(gir_graph **out, const gir_graph *forward,
                             const gir_training_options *options, gir_diags *diags) {
  const gir_pass_def *passes[] = {
      gir_attention_pass(forward, options),
      &gir_pass_grad,
      options->checkpoint ? &gir_pass_checkpoint : NULL,
  };
  gir_pass_options pass_options = GIR_DEFAULT_PASS_OPTIONS;
  pass_options.training = *options;
  gir_status status = GIR_OK;
  *out = NULL;
  for (size_t i = 0; i < GIR_COUNT_OF(passes) && status == GIR_OK; i++) {
    if (!passes[i])
      continue;
    gir_graph *before = *out;
    status = gir_pass_run(out, passes[i], before ? before : forward, &pass_options, diags);
    gir_graph_free(before);
  }
  return status;
}
