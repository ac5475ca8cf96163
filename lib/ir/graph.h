/* A graph in SSA form: inputs, ops in the order in which they run, and outputs. Only the builder
 * writes one; a pass copies it. */
#ifndef GIR_IR_GRAPH_H
#define GIR_IR_GRAPH_H

#include "ir/attr.h"
#include "ir/context.h"
#include "ir/data.h"
#include "ir/view.h"

/* A borrowed list. */
typedef struct gir_values {
  const gir_value *items;
  size_t count;
} gir_values;

#define GIR_VALUES(...)                                                                            \
  ((gir_values){(const gir_value[]){__VA_ARGS__}, GIR_COUNT_OF(((const gir_value[]){__VA_ARGS__}))})
#define GIR_NO_VALUES ((gir_values){0})

typedef enum gir_phase {
  GIR_PHASE_FORWARD,
  GIR_PHASE_RECOMPUTE, /* A forward op run again for the backward pass. */
  GIR_PHASE_BACKWARD,
  GIR_PHASE_UPDATE,
  GIR_PHASE_COUNT
} gir_phase;

const char *gir_phase_name(gir_phase phase);

/* Where an op comes from. Interned, with interned strings. The phase is part of an op's identity,
 * or CSE would undo checkpointing. */
typedef struct gir_tags {
  const char *scope;  /* The module, "layers.3.mlp", or "". */
  const char *origin; /* The name of the forward op that this one serves, or "". */
  gir_phase phase;
  /* These flags are this wide so that there is no padding to intern. */
  uint16_t stays_f32; /* The op computes in f32 whatever dtype its model is given. */
  uint16_t in_place;  /* Its program has it overwrite its first operand, as relu_ does. */
} gir_tags;

/* Everything constant about an op. Interned, so equal details are == (a body by its address). */
typedef struct gir_details {
  gir_attrs attrs;       /* One for each that the descriptor declares, in that order. */
  const gir_view *views; /* NULL, or one for each operand. */
  const gir_graph *body;
  const char *opaque_name;
} gir_details;

struct gir_op {
  const gir_op_def *def;
  const gir_details *details;
  const gir_tags *tags;
  const gir_value *operands;
  uint32_t operand_count;
  gir_value first_result; /* The others follow it. */
  uint32_t result_count;
  gir_position position;
};

typedef enum gir_role {
  GIR_ROLE_INPUT,
  GIR_ROLE_PARAM,  /* A trained weight. */
  GIR_ROLE_BUFFER, /* A weight that is not trained: batch norm statistics, a rotary table. */
  GIR_ROLE_STATE,  /* An output may overwrite it: a KV cache, optimizer state. */
  GIR_ROLE_COUNT
} gir_role;

/* "" for a plain input. */
const char *gir_role_name(gir_role role);

typedef struct gir_input {
  gir_value value;
  gir_role role;
  gir_data *data; /* May be NULL. */
  gir_position position;
} gir_input;

typedef struct gir_output {
  const char *name;
  gir_value value;
  gir_value into; /* The weight or state input that it overwrites, or GIR_NO_VALUE. */
  gir_position position;
} gir_output;

typedef struct gir_value_info {
  const gir_type *type;
  const char *name;    /* Interned, and unique in a finished graph. */
  uint32_t definition; /* An index into the inputs or the ops. */
  bool is_input;
} gir_value_info;

/* What a file said about itself and gir only carries along. Both strings are interned. */
typedef struct gir_metadata {
  const char *key, *value;
} gir_metadata;

/* Assumptions and metadata are short lists, searched from the start. */
enum { GIR_MAX_HEADER_ENTRIES = 8192 };

struct gir_graph {
  gir_context *context;
  const char *name;
  gir_arena arena;
  GIR_VEC(gir_input) inputs;
  GIR_VEC(gir_op) ops;
  GIR_VEC(gir_output) outputs;
  GIR_VEC(gir_value_info) values;
  GIR_VEC(gir_assumption) assumptions;
  GIR_VEC(gir_metadata) metadata;
  const struct gir_mesh *mesh; /* NULL for a graph on one device. See ir/sharding.h. */
  struct gir_annotations *annotations;
};

#define GIR_FOR_EACH_OP(op, graph)                                                                 \
  for (const gir_op *op = gir_graph_first_op(graph); op; op = gir_graph_next_op(graph, op))

static inline const gir_op *gir_graph_first_op(const gir_graph *graph) {
  return graph->ops.count ? graph->ops.items : NULL;
}
static inline const gir_op *gir_graph_next_op(const gir_graph *graph, const gir_op *op) {
  return op + 1 < graph->ops.items + graph->ops.count ? op + 1 : NULL;
}
static inline size_t gir_op_index(const gir_graph *graph, const gir_op *op) {
  return (size_t)(op - graph->ops.items);
}
static inline gir_location gir_op_location(const gir_graph *graph, const gir_op *op) {
  return gir_context_location(graph->context, op->position);
}
/* Accepts NULL, which gir_value_producer gives for an input. */
static inline bool gir_op_is(const gir_op *op, const gir_op_def *def) {
  return op && op->def == def;
}
/* The list ends with NULL. */
static inline bool gir_op_is_among(const gir_op *op, const gir_op_def *const *defs) {
  while (*defs && !gir_op_is(op, *defs))
    defs++;
  return *defs != NULL;
}
#define GIR_OP_IS_ONE_OF(op, ...)                                                                  \
  gir_op_is_among(op, (const gir_op_def *const[]){__VA_ARGS__, NULL})
static inline gir_values gir_op_operands(const gir_op *op) {
  return (gir_values){op->operands, op->operand_count};
}
static inline gir_view gir_op_view(const gir_op *op, size_t operand) {
  return op->details->views ? op->details->views[operand] : (gir_view){0};
}

static inline const gir_type *gir_value_type(const gir_graph *graph, gir_value value) {
  return graph->values.items[value].type;
}
/* NULL for an op's result. */
const gir_input *gir_value_input(const gir_graph *graph, gir_value value);
/* A param or a buffer. */
bool gir_value_is_weight(const gir_graph *graph, gir_value value);

/* The whole operand's type, before any view. */
static inline const gir_type *gir_op_operand_type(const gir_graph *graph, const gir_op *op,
                                                  size_t index) {
  return gir_value_type(graph, op->operands[index]);
}
static inline const gir_type *gir_op_result_type(const gir_graph *graph, const gir_op *op,
                                                 size_t index) {
  return gir_value_type(graph, op->first_result + (gir_value)index);
}

/* NULL if the attribute is absent. The typed getters need it to be present. */
const gir_attr *gir_op_attr(const gir_op *op, const char *name);
bool gir_op_bool(const gir_op *op, const char *name);
gir_dim gir_op_dim(const gir_op *op, const char *name);
double gir_op_float(const gir_op *op, const char *name);
const char *gir_op_word(const gir_op *op, const char *name);
bool gir_op_word_is(const gir_op *op, const char *name, const char *word);
gir_dims gir_op_dims(const gir_op *op, const char *name);

/* NULL if there is none. */
const char *gir_graph_metadata(const gir_graph *graph, const char *key);
/* For an importer, on the graph that it has just finished. False if memory is short. */
bool gir_graph_add_metadata(gir_graph *graph, const char *key, const char *value);
/* How often each value is an operand or an output, by value. NULL if memory is short. */
uint32_t *gir_graph_count_uses(gir_arena *arena, const gir_graph *graph);

/* Checks the order of definitions, every op against its descriptor, and the names. */
gir_status gir_graph_verify(const gir_graph *graph, gir_diags *diags);
/* The part of that which a builder cannot check as it goes. */
gir_status gir_graph_verify_outputs(const gir_graph *graph, gir_diags *diags);

/* Frees a body, which its context owns and which holds no reference to it. */
void gir_graph_free_body(gir_graph *body);

#endif
