/* From a whole graph to one device's graph. */
#ifndef GIR_PASSES_PARTITION_PARTITION_H
#define GIR_PASSES_PARTITION_PARTITION_H

#include "passes/pass.h"

/* Axes of these names, if no annotation mentions them, get data, context, tensor and expert
 * parallelism. The last is then carved out of the others. */
#define GIR_DATA_AXIS "dp"
#define GIR_CONTEXT_AXIS "cp"
#define GIR_TENSOR_AXIS "tp"
#define GIR_EXPERT_AXIS "ep"

extern const gir_pass_def gir_pass_partition;

/* How many devices share the batch, a sequence, each layer, and the experts; 0 or 1 for none. */
typedef struct gir_parallelism {
  int64_t data, context, tensor, expert;
  bool sequence;        /* The tensor group also splits the tokens between the layers' matmuls. */
  bool exchanges_heads; /* Context parallelism is by all-to-all, and not by a ring. */
} gir_parallelism;

/* Partitions a forward graph or a whole training step, to be costed. Of the graph's annotations it
 * follows those along an axis called tp. Tokens are taken to pick their experts evenly, and the
 * gradients are not summed along cp or among the experts' replicas, which a schedule does. */
gir_status gir_parallelize(gir_graph **out, const gir_graph *graph, gir_parallelism how,
                           gir_diags *diags);

/* Whether ep has split an input of one device's graph. */
bool gir_is_split_by_expert(const gir_graph *graph, gir_value input);

#endif
