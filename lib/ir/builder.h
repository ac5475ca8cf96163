/* The only way to make a graph. Every op is checked, and its types inferred, as it is added.
 *
 * A builder keeps its first error and ignores later calls, which then return GIR_NO_VALUE, so a
 * rule reads like its formula and the caller checks once. */
#ifndef GIR_IR_BUILDER_H
#define GIR_IR_BUILDER_H

#include "ir/op_def.h"

#include <gir/builder.h>

typedef struct gir_precedent gir_precedent;

struct gir_builder {
  gir_context *context;
  gir_graph *graph; /* Adding to it moves its ops, so hold values rather than op pointers. */
  gir_diags *diags;
  gir_status status;
  /* Given to what is added next. */
  gir_position position;
  const gir_tags *tags;
  /* Dims that must agree and cannot be shown to are assumed to, instead of being an error. */
  bool may_assume;
  /* What is being built may not hold at every size, so an importer will not use it. Until that
   * clears this, dims that must agree are taken to, and nothing is assumed. */
  bool is_in_doubt;
  /* NULL, or what gives the extent of a broadcast in which either of two symbolic dims may be 1.
   * With it, such a broadcast casts doubt, and the dims are not assumed to be equal. */
  gir_dim (*open_broadcast)(gir_builder *b, gir_dim first, gir_dim second);

  bool is_body, is_borrowed;
  bool is_lent; /* A program's pass has it, and may only add to it. */
  const gir_details *no_details;
  GIR_VEC(const gir_type *) operand_types, result_types;
  gir_precedent *precedents;
};

/* All of these leave a builder that gir_builder_discard accepts, and keep any failure in its
 * status. The first starts with all that the context has assumed so far. */
void gir_builder_init(gir_builder *b, gir_context *context, gir_text name, gir_diags *diags);
/* An empty graph with the name, metadata and assumptions of `graph`. */
void gir_builder_init_like(gir_builder *b, const gir_graph *graph, gir_diags *diags);
/* Over a finished graph, to run shape rules on its ops. Nothing may be added. */
void gir_builder_init_borrowed(gir_builder *b, const gir_graph *graph, gir_diags *diags);
/* A scalar body for an op of `parent`, to end with gir_builder_finish_body. */
void gir_builder_init_body(gir_builder *b, const gir_builder *parent);
/* Frees what the builder still holds. gir_builder_finish does this too, after it has given every
 * value a name of its own. */
void gir_builder_discard(gir_builder *b);
/* The context owns the body. A failure passes to `parent` and gives NULL. */
const gir_graph *gir_builder_finish_body(gir_builder *b, gir_builder *parent);

/* Reports an error at the current position, unless there is one already. Gives GIR_NO_VALUE. */
gir_value gir_builder_fail(gir_builder *b, const char *format, ...) GIR_PRINTF(2, 3);
/* Keeps the status of a call that has reported its own error. True if all is still well. */
bool gir_builder_check(gir_builder *b, gir_status status);
/* The same for an allocation: reports running out of memory if `succeeded` is false. */
static inline bool gir_builder_check_memory(gir_builder *b, bool succeeded) {
  if (!succeeded && b->status == GIR_OK)
    b->status = gir_out_of_memory(b->diags);
  return succeeded && b->status == GIR_OK;
}
static inline gir_location gir_builder_location(const gir_builder *b) {
  return gir_context_location(b->context, b->position);
}

/* These never return NULL. After an error they give a scalar whose `dims` may still be read. */
const gir_type *gir_build_type(gir_builder *b, gir_dtype dtype, gir_dims dims);
const gir_type *gir_builder_type_of(const gir_builder *b, gir_value value);
/* NULL for an input and for GIR_NO_VALUE. */
const gir_op *gir_builder_producer(const gir_builder *b, gir_value value);

/* NULL stands for "". */
void gir_builder_set_tags(gir_builder *b, const char *scope, gir_phase phase, const char *origin);
/* The same with interned strings. */
void gir_builder_use_tags(gir_builder *b, gir_tags tags);
/* Each changes that tag alone. */
void gir_builder_stay_in_f32(gir_builder *b, bool stays);
void gir_builder_work_in_place(gir_builder *b, bool works);
/* `name` is interned. Gives `value`. */
gir_value gir_builder_set_name(gir_builder *b, gir_value value, const char *name);
void gir_builder_set_metadata(gir_builder *b, gir_text key, gir_text value);

/* Records what binding will check. It changes how dims simplify from here on, so an importer that
 * assumed something midway (the context's count grew) builds its graph again. */
void gir_builder_assume(gir_builder *b, gir_assumption assumption);
/* Records a normalized assumption in this graph alone, not in the context that it shares. */
void gir_builder_record_assumption(gir_builder *b, gir_assumption assumption);
/* Whether a equals b, by what is known or, under may_assume, by a new assumption. */
bool gir_builder_same_dim(gir_builder *b, gir_dim first, gir_dim second);
/* Broadcasts *extent with `other`. False if they cannot be. */
bool gir_builder_broadcast_dim(gir_builder *b, gir_dim *extent, gir_dim other);

/* Inputs may be added at any time. `name` is interned; `data` may be NULL. */
gir_value gir_build_input(gir_builder *b, const char *name, const gir_type *type, gir_role role,
                          gir_data *data);
/* `name` is interned, and NULL in a body. */
void gir_build_output(gir_builder *b, const char *name, gir_value value, gir_value into);

/* An op to add. All of it is borrowed. */
typedef struct gir_op_spec {
  const gir_op_def *def;
  gir_values operands;
  gir_attrs attrs;       /* In any order; ABSENT ones are ignored. */
  const gir_view *views; /* NULL, or one for each operand. Missing trailing ranges are whole. */
  const gir_graph *body;
  const char *opaque_name;
  gir_types types; /* Checked when given. */
} gir_op_spec;

/* Gives the first result. */
gir_value gir_build(gir_builder *b, const gir_op_spec *spec);
/* The same, with `details` in place of the attributes, views, body and name that they came from. */
gir_value gir_build_detailed(gir_builder *b, const gir_op_spec *spec, const gir_details *details);

static inline gir_value gir_emit(gir_builder *b, const gir_op_def *def, gir_values operands,
                                 gir_attrs attrs) {
  return gir_build(b, &(gir_op_spec){.def = def, .operands = operands, .attrs = attrs});
}
/* The result after `first`, or GIR_NO_VALUE after an error. */
static inline gir_value gir_later_result(gir_value first, size_t index) {
  return first == GIR_NO_VALUE ? GIR_NO_VALUE : first + (gir_value)index;
}

/* What would build this op again, but for its operands. It has types only if the op needs them. */
gir_op_spec gir_builder_spec_of(gir_builder *b, const gir_graph *graph, const gir_op *op);
/* Adds an op of another graph in the same context, on new operands. Its results are unnamed, and it
 * takes the builder's tags and position. */
gir_value gir_build_copy(gir_builder *b, const gir_graph *graph, const gir_op *op,
                         const gir_value *operands);

#endif
