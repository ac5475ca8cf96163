/* Models with several residual streams. Each function is a family's build_layers or build_layer. */
#ifndef GIR_FORMATS_CONFIG_PARTS_STREAMS_H
#define GIR_FORMATS_CONFIG_PARTS_STREAMS_H

#include "formats/config/modules.h"

/* DeepSeek's manifold-constrained hyper-connections: hc_mult streams, which a doubly stochastic
 * matrix mixes around each sublayer. They read hc_eps, hc_sinkhorn_iters and averages_streams. */
gir_value gir_build_hyper_layers(gir_tower *t, gir_value x);
gir_value gir_build_hyper_layer(gir_tower *t, gir_value x);

/* Qwen's gated residuals: hc_count streams, which each sublayer reads through a gate of rank
 * hc_lowrank, in the module that its `norm` names. The layers of ple_layer_ids add n-grams. */
gir_value gir_build_gated_layers(gir_tower *t, gir_value x);
gir_value gir_build_gated_layer(gir_tower *t, gir_value x);
/* A norm of each stream in [batch, seq, streams * width], with weights of its own. */
gir_value gir_norm_streams(gir_tower *t, const char *name, gir_value x);
/* ngrams.c: what the current layer adds to those streams, or GIR_NO_VALUE. */
gir_value gir_embed_ngrams(gir_tower *t, gir_value streams);

#endif
