/* What numbers a graph can sensibly be given for each of its values. */
#ifndef GIR_EXEC_DOMAIN_H
#define GIR_EXEC_DOMAIN_H

#include "ir/graph.h"

typedef struct gir_domain {
  int64_t bound;    /* If not 0, the value ends up as indices, and must be in [0, bound). */
  bool is_positive; /* It ends up under a root or a logarithm, or as a divisor. */
  bool is_factor;   /* It scales something, so a weight should be near 1 rather than near 0. */
  bool is_flag;     /* It ends up as bool. */
  bool is_live;
} gir_domain;

/* By value, for a static graph. Only ops that an output depends on count, so removing the others
 * changes nothing. NULL if memory is short. */
gir_domain *gir_find_domains(gir_arena *arena, const gir_graph *graph);

/* Fills a row-major array with random numbers of a domain. */
void gir_draw_elements(void *out, const gir_type *type, gir_domain domain, bool is_weight,
                       uint64_t key);

#endif
