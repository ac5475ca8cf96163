/* Unique names for the values of a graph. */
#ifndef GIR_IR_NAMING_H
#define GIR_IR_NAMING_H

#include "ir/graph.h"

/* A set of interned names. It lives in the context, so only the newest one is valid; in return it
 * starts empty at no cost, however many bodies need one. */
typedef struct gir_name_set {
  gir_context *context;
  bool failed; /* Memory ran short. */
} gir_name_set;

gir_name_set gir_name_set_start(gir_context *context);
gir_name_set gir_name_set_of_lines(gir_context *context, const char *lines);
/* False if the name was in the set already. */
bool gir_name_set_add(gir_name_set *set, const char *name);

/* Inputs keep their names, then the first op to bear each; the other values get a numbered one.
 * False if memory is short. */
bool gir_graph_name_values(gir_graph *graph);

/* A table from which gir_find_input finds a graph's inputs by name. NULL if memory is short. It is
 * valid until the context has a new name. */
const gir_value *gir_index_inputs(gir_arena *arena, const gir_graph *graph);
/* GIR_NO_VALUE if there is none. */
gir_value gir_find_input(const gir_value *index, const gir_graph *graph, gir_text name);

#endif
