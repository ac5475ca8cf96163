/* The minimum cut of a flow network, by Dinic's algorithm. */
#ifndef GIR_SUPPORT_MIN_CUT_H
#define GIR_SUPPORT_MIN_CUT_H

#include "support/vec.h"

enum { GIR_SOURCE, GIR_SINK, GIR_FIRST_INNER_NODE };

typedef struct gir_flow_edge {
  uint32_t from, to;
  double capacity;
} gir_flow_edge;

/* A zeroed network has no edges. Free `edges` afterwards. */
typedef struct gir_network {
  GIR_VEC(gir_flow_edge) edges; /* Each is followed by its reverse. */
  bool failed;                  /* Memory ran short. */
} gir_network;

/* The capacity may be INFINITY, but each path from the source to the sink needs a finite one. */
void gir_network_connect(gir_network *network, uint32_t from, uint32_t to, double capacity);

/* Marks the nodes on the sink's side of the minimum cut that is nearest to the sink. It uses the
 * capacities up. False if memory is short, or was. */
bool gir_network_cut(bool *by_node, gir_network *network, size_t node_count);

#endif
