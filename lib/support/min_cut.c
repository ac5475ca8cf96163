#include "support/min_cut.h"

#include "support/arena.h"

#include <math.h>

#define NO_EDGE UINT32_MAX

typedef struct solver {
  gir_flow_edge *edges;
  size_t node_count;
  uint32_t *first, *next; /* Lists of the edges that leave each node; the second is by edge. */
  uint32_t *untried;      /* By node: where in its list this round has got to. */
  uint32_t *levels;       /* By node: one more than its distance to the sink, or 0. */
  uint32_t *stack;        /* The queue of a search, or the edges of a path. */
} solver;

void gir_network_connect(gir_network *network, uint32_t from, uint32_t to, double capacity) {
  network->failed |= !GIR_VEC_PUSH(&network->edges, ((gir_flow_edge){from, to, capacity})) ||
                     !GIR_VEC_PUSH(&network->edges, ((gir_flow_edge){to, from, 0}));
}

/* False once the source can no longer reach the sink. */
static bool find_levels(const solver *s) {
  memset(s->levels, 0, s->node_count * sizeof *s->levels);
  s->levels[GIR_SINK] = 1;
  s->stack[0] = GIR_SINK;
  for (size_t done = 0, count = 1; done < count; done++) {
    uint32_t node = s->stack[done];
    for (uint32_t e = s->first[node]; e != NO_EDGE && node != GIR_SOURCE; e = s->next[e]) {
      uint32_t other = s->edges[e].to;
      if (s->edges[e ^ 1].capacity > 0 && !s->levels[other]) {
        s->levels[other] = s->levels[node] + 1;
        s->stack[count++] = other;
      }
    }
  }
  return s->levels[GIR_SOURCE] != 0;
}

static void saturate_path(const solver *s, size_t length) {
  double flow = INFINITY;
  for (size_t i = 0; i < length; i++)
    flow = fmin(flow, s->edges[s->stack[i]].capacity);
  for (size_t i = 0; i < length; i++) {
    s->edges[s->stack[i]].capacity -= flow;
    s->edges[s->stack[i] ^ 1].capacity += flow;
  }
}

/* Takes every path that leads downhill, not only the shortest, so that the parts of a network that
 * is many small ones all advance in each round. */
static void push_flow(const solver *s) {
  memcpy(s->untried, s->first, s->node_count * sizeof *s->first);
  size_t length = 0;
  for (uint32_t node = GIR_SOURCE;;) {
    uint32_t e = s->untried[node];
    if (node == GIR_SINK) {
      saturate_path(s, length);
      length = 0;
      node = GIR_SOURCE;
    } else if (e == NO_EDGE && node == GIR_SOURCE) {
      return;
    } else if (e == NO_EDGE) {
      node = s->edges[s->stack[--length]].from;
      s->untried[node] = s->next[s->untried[node]];
    } else if (s->edges[e].capacity > 0 && s->levels[s->edges[e].to] &&
               s->edges[e].to != GIR_SOURCE &&
               (node == GIR_SOURCE || s->levels[s->edges[e].to] + 1 == s->levels[node])) {
      s->stack[length++] = e;
      node = s->edges[e].to;
    } else {
      s->untried[node] = s->next[e];
    }
  }
}

bool gir_network_cut(bool *by_node, gir_network *network, size_t node_count) {
  gir_arena arena = {0};
  solver s = {network->edges.items,
              node_count,
              GIR_ARENA_NEW(&arena, uint32_t, node_count),
              GIR_ARENA_NEW(&arena, uint32_t, network->edges.count),
              GIR_ARENA_NEW(&arena, uint32_t, node_count),
              GIR_ARENA_NEW(&arena, uint32_t, node_count),
              GIR_ARENA_NEW(&arena, uint32_t, node_count)};
  bool has_room = !network->failed && s.first && s.next && s.untried && s.levels && s.stack;
  if (has_room) {
    memset(s.first, 0xff, node_count * sizeof *s.first);
    for (uint32_t e = 0; e < network->edges.count; e++) {
      s.next[e] = s.first[s.edges[e].from];
      s.first[s.edges[e].from] = e;
    }
    while (find_levels(&s))
      push_flow(&s);
    for (size_t node = 0; node < node_count; node++)
      by_node[node] = s.levels[node] != 0;
  }
  gir_arena_free(&arena);
  return has_room;
}
