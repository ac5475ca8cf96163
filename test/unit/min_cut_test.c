/* The minimum cut against a search of every cut, on small random networks. */
#include "support/unit.h"

#include "support/min_cut.h"
#include "support/random.h"

#include <math.h>

enum { NODES = 9, EDGES = 20, NETWORKS = 500 };

/* `behind` has a bit for each node on the sink's side. */
static double capacity_of(const gir_flow_edge *edges, unsigned behind) {
  double capacity = 0;
  for (size_t i = 0; i < EDGES; i++)
    if (!(behind >> edges[i].from & 1) && behind >> edges[i].to & 1)
      capacity += edges[i].capacity;
  return capacity;
}

/* The sink's sides of all minimum cuts have the nearest one in common. */
static unsigned nearest_minimum_cut(const gir_flow_edge *edges) {
  double least = INFINITY;
  unsigned nearest = 0;
  for (unsigned inner = 0; inner < 1U << (NODES - GIR_FIRST_INNER_NODE); inner++) {
    unsigned behind = inner << GIR_FIRST_INNER_NODE | 1U << GIR_SINK;
    double capacity = capacity_of(edges, behind);
    nearest = capacity < least ? behind : capacity == least ? nearest & behind : nearest;
    least = fmin(least, capacity);
  }
  return nearest;
}

static void finds_the_minimum_cut_nearest_to_the_sink(void) {
  for (uint64_t seed = 0; seed < NETWORKS; seed++) {
    gir_flow_edge edges[EDGES];
    gir_network network = {0};
    for (size_t i = 0; i < EDGES; i++) {
      uint64_t bits = gir_random_bits(seed, i);
      edges[i] = (gir_flow_edge){(uint32_t)(bits % NODES), (uint32_t)((bits >> 16) % NODES),
                                 (double)((bits >> 32) % 6)};
      if (edges[i].capacity == 5 && edges[i].to != GIR_SINK)
        edges[i].capacity = INFINITY;
      gir_network_connect(&network, edges[i].from, edges[i].to, edges[i].capacity);
    }
    bool by_node[NODES];
    CU_ASSERT_FATAL(gir_network_cut(by_node, &network, NODES));
    unsigned behind = 0;
    for (unsigned node = 0; node < NODES; node++)
      behind |= (unsigned)by_node[node] << node;
    CU_ASSERT_EQUAL(behind, nearest_minimum_cut(edges));
    GIR_VEC_FREE(&network.edges);
  }
}

CU_TestInfo unit_tests[] = {UNIT_TEST(finds_the_minimum_cut_nearest_to_the_sink),
                            CU_TEST_INFO_NULL};
