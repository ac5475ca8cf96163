/* Arrays for a graph's inputs, by name, so that one feed serves every version of the graph. */
#ifndef GIR_EXEC_FEED_H
#define GIR_EXEC_FEED_H

#include "ir/array.h"
#include "ir/graph.h"

typedef struct gir_feed_entry {
  const char *name;
  gir_array array;
  void *owned; /* The elements, if they were drawn. A caller may change them. */
} gir_feed_entry;

/* A zeroed feed is empty and ready. */
typedef struct gir_feed {
  gir_interner names;
  GIR_VEC(gir_feed_entry) entries; /* By name id. */
  bool draws_are_fixed;            /* Nothing will change the elements that were drawn. */
} gir_feed;

/* Borrows the elements. Replaces any array of that name. */
gir_status gir_feed_set(gir_feed *feed, const char *name, const gir_array *array, gir_diags *diags);
/* NULL if there is none. Valid until the feed next grows. */
gir_feed_entry *gir_feed_find(const gir_feed *feed, const char *name);
/* Leaves only the arrays for the graph's weights. */
void gir_feed_drop_inputs(gir_feed *feed, const gir_graph *graph);
void gir_feed_free(gir_feed *feed);

/* An input's elements: the feed's, whose type is checked, or else its own. `feed` may be NULL. */
gir_status gir_feed_elements(const void **out, const gir_feed *feed, const gir_graph *graph,
                             const gir_input *input, gir_diags *diags);
/* Sets the shape of each array. */
gir_status gir_feed_add_shapes(gir_bindings *dims, const gir_feed *feed, gir_diags *diags);
/* The error for a dim that a run needs and nothing gives. */
gir_status gir_report_unbound(const gir_graph *graph, gir_dim dim, gir_diags *diags);
/* A static copy of a graph. Its symbols take their values from `bindings`, which may be NULL, and
 * from the shapes of the feed's arrays. Refuses an array that fits no input. */
gir_status gir_feed_bind(gir_graph **out, const gir_feed *feed, const gir_graph *graph,
                         const gir_bindings *bindings, gir_diags *diags);

/* Draws an array for each input of static shape that has neither one here nor data of its own.
 * The numbers depend on the seed and the name, and their range on what the graph does with them:
 * weights are scaled to keep a deep net finite, variances are positive, indices are within what
 * they index, and a mask is ones and then padding. */
gir_status gir_feed_draw(gir_feed *feed, const gir_graph *graph, uint64_t seed, gir_diags *diags);

#endif
