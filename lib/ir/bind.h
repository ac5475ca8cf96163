/* Giving symbols their values. Analysis, cost and execution work on the static graph that results.
 */
#ifndef GIR_IR_BIND_H
#define GIR_IR_BIND_H

#include "ir/builder.h"

/* A key of the metadata: what to do about sizes that the graph's assumptions rule out. */
#define GIR_META_REMEDY "remedy"

typedef struct gir_named_binding {
  const char *symbol;
  int64_t value;
} gir_named_binding;

typedef struct gir_shape_binding {
  const char *input;
  gir_shape shape;
} gir_shape_binding;

/* What a prompt holds beside text. A config's graph is built for it. Zeros leave it to the model.
 */
typedef struct gir_media {
  int64_t images; /* In each sample. */
  int64_t height, width;
  int64_t audio_seconds; /* Of one clip in each sample. */
} gir_media;

struct gir_bindings {
  gir_media media;
  gir_arena arena;
  GIR_VEC(gir_named_binding) list;
  GIR_VEC(gir_shape_binding) shapes; /* resolve.h turns these into values. */
  bool are_shapes_hints; /* A shape that does not fit is left for the caller to refuse. */
};

/* `bindings` may be NULL. Free *out even after a failure. */
gir_status gir_bindings_copy(gir_bindings **out, const gir_bindings *bindings, gir_diags *diags);
/* True for NULL too. */
bool gir_bindings_are_empty(const gir_bindings *bindings);
/* NULL if the symbol is unbound, or `bindings` is NULL. */
const gir_named_binding *gir_bindings_find(const gir_bindings *bindings, const char *symbol);
const gir_shape *gir_bindings_find_shape(const gir_bindings *bindings, gir_text input);

/* Calls `visit` with the dims in an op's attributes and views. */
void gir_op_visit_dims(const gir_op *op, void (*visit)(void *state, gir_dims dims), void *state);
/* The symbols that a graph uses, in order of appearance. The arena owns the list. */
gir_status gir_graph_symbols(gir_dims *out, gir_arena *arena, const gir_graph *graph,
                             gir_diags *diags);

/* One of those by name; otherwise a usage error that lists them. */
gir_status gir_graph_find_symbol(gir_dim *out, const gir_graph *graph, gir_dims symbols,
                                 const char *name, gir_diags *diags);

/* gir_graph_bind by handle; a value may be symbolic. Checks the assumptions and infers every type
 * again. Values, ops, inputs and outputs keep their numbers. */
gir_status gir_graph_substitute(gir_graph **out, const gir_graph *graph,
                                const gir_binding *bindings, size_t count, gir_diags *diags);
/* The same for one op of another graph, on new operands. Gives its first result. */
gir_value gir_build_bound(gir_builder *b, const gir_graph *graph, const gir_op *op,
                          const gir_value *operands, const gir_binding *bindings, size_t count);
/* And for one assumption, which is checked if it is then static, and else recorded in the graph. */
void gir_builder_assume_bound(gir_builder *b, gir_assumption assumption,
                              const gir_binding *bindings, size_t count);

#endif
