/* How an op runs on pieces, along one axis of a mesh. A port is an operand or, after those, a
 * result. */
#ifndef GIR_OPS_SHARDING_RULE_H
#define GIR_OPS_SHARDING_RULE_H

#include "ir/builder.h"
#include "ir/mesh.h"

/* One way to run an op: what each device needs of its operands, and gets of its results. */
typedef struct gir_way {
  const gir_graph *graph;
  const gir_op *op;
  int64_t devices;
  gir_share *shares; /* By port. */
  size_t from;       /* The port whose split decides the others. */
  bool communicates; /* The op itself needs collectives, as a softmax along the split does. */
} gir_way;

/* An op being added to one device's graph. */
typedef struct gir_local_op {
  gir_builder *builder;
  gir_axis_group group;
  gir_way way;
  gir_value *ports; /* The operands' pieces, and room for the results'. */
} gir_local_op;

enum { GIR_NO_INDEX = -1, GIR_SUMMED_INDEX = GIR_MAX_RANK, GIR_NO_SUMMAND = -1 };

struct gir_sharding_rule {
  /* The index signature, as in mk,kn->mn: dims with one index are split together. An operand that
   * lacks the index is needed whole, and a result that lacks it is a partial sum. A dim that cannot
   * be split, or is broadcast, has GIR_NO_INDEX. */
  int (*index)(const gir_way *way, size_t port, size_t dim);
  /* May be NULL. Changes or refuses what the signature gave, or does all the work without one. */
  bool (*adjust)(gir_way *way);
  /* NULL for gir_emit_local. */
  void (*emit)(gir_local_op *local);
  /* A sum over a split must count a repeated unit once, so it is zeroed in the first split operand
   * from this one on. */
  int summand;
  unsigned addends; /* A bit for each operand that is added to the first result, as a bias is. */
  bool has_blocks; /* Dims of one index may differ in their units, as a weight and its scales do. */
  bool projects;   /* With a weight as its second operand, it is a layer with the features last. */
  bool holds_others; /* It reads only its first operand, so the others may lie as they are. */
};

/* NULL for an op that runs only on whole operands. */
const gir_sharding_rule *gir_op_sharding_rule(const gir_op *op);
/* Fills the way's shares from one port's split. False if the op cannot run so. */
bool gir_way_derive(gir_way *way, size_t port, gir_share split);
/* Adds the op's piece, and fills in the results' ports. */
void gir_emit_way(gir_local_op *local);

static inline size_t gir_op_port_count(const gir_op *op) {
  return (size_t)op->operand_count + op->result_count;
}
static inline gir_value gir_op_port(const gir_op *op, size_t port) {
  return port < op->operand_count ? op->operands[port]
                                  : op->first_result + (gir_value)(port - op->operand_count);
}

/* For rules. */

static inline const gir_type *gir_way_type(const gir_way *way, size_t port) {
  return gir_value_type(way->graph, gir_op_port(way->op, port));
}
static inline size_t gir_way_result_port(const gir_way *way) { return way->op->operand_count; }
static inline gir_share gir_way_result(const gir_way *way) {
  return way->shares[gir_way_result_port(way)];
}
static inline bool gir_way_splits(const gir_way *way, size_t port, size_t dim) {
  return way->shares[port].kind == GIR_SPLIT && way->shares[port].dim == dim;
}
/* The attribute `dim`, counted from the front of the first operand. */
static inline size_t gir_way_axis(const gir_way *way) {
  return gir_axis(gir_op_dim(way->op, "dim"), gir_way_type(way, 0)->rank);
}
/* What a port's view, if it has one, takes of a dim. */
gir_span gir_way_span(const gir_way *way, size_t port, size_t dim);
/* The first result's dim that this one broadcasts to, as an index. */
int gir_broadcast_index(const gir_way *way, size_t port, size_t dim);
/* A length of the whole that is some number of runs, as it is in a piece. */
bool gir_local_length(gir_dim *out, const gir_way *way, gir_share split, gir_dim length);
/* The same op on the pieces, with its views, its `shape` and its declared types made local.
 * `changed` replaces attributes, or removes them if it has them as ABSENT. */
void gir_emit_local(gir_local_op *local, gir_attrs changed);

/* sections.c. Splits a port's dim as `model`, which has sections, splits that of the way's `from`.
 */
bool gir_split_like_sections(gir_way *way, size_t port, size_t dim, gir_share model);
/* If the way concatenates operands of unequal length along their split, starts it from the result,
 * of which they are the sections. False for the gradient of slices, which is to lie as their whole
 * does: one of them cannot tell what sections the others have. */
bool gir_join_sections(gir_way *way);

#endif
