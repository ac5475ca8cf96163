/* What the passes that adapt a model's weights may be told. */
#ifndef GIR_PASSES_MODEL_OPTIONS_H
#define GIR_PASSES_MODEL_OPTIONS_H

#include "ops/encoding.h"

typedef struct gir_adaptation {
  /* Of linear layers and experts. With none, the graph's metadata has one for each weight. */
  gir_encoding encoding;
  bool converts_floats; /* So a param that the metadata has in some float dtype is not in that. */
  gir_dtype compute_dtype; /* Of bitsandbytes' products. */

  int64_t lora_rank;
  /* Borrowed. Names between commas, "all-linear", or NULL for the usual ones. */
  const char *lora_targets;
  bool quantizes, has_bitsandbytes, autocasts; /* What follows the adapters, and shapes them. */
  bool shards;
} gir_adaptation;

#endif
