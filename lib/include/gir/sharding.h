/* Saying how a graph lies on several devices. The pass "partition" then makes one device's graph,
 * and gir_run_new runs that as every device in turn.
 *
 * A call that succeeds frees *graph and puts its result there. */
#ifndef GIR_SHARDING_H
#define GIR_SHARDING_H

#include <gir/graph.h>

GIR_BEGIN_DECLS

enum gir_mesh_flag {
  /* Automatic tensor parallelism also splits the sequence between the layers. */
  GIR_MESH_SEQUENCE_PARALLEL = 1 << 0,
  /* Automatic context parallelism is by all-to-all, and not by a ring. */
  GIR_MESH_ALL_TO_ALL = 1 << 1
};

/* `mesh` is "dp=2,tp=4", or NULL to keep the graph's own. Annotations stay, so it must have the
 * axes that they name. */
gir_status gir_graph_set_mesh(gir_graph **graph, const char *mesh, unsigned flags,
                              gir_diags *diags);
/* Annotates the values whose names match a shell pattern, with a sharding such as "dp,_,tp". It is
 * an error if none does. */
gir_status gir_graph_shard(gir_graph **graph, const char *pattern, const char *sharding,
                           gir_diags *diags);

GIR_END_DECLS

#endif
