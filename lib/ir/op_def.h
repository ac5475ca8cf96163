/* The descriptor: the one place where an op is defined. */
#ifndef GIR_IR_OP_DEF_H
#define GIR_IR_OP_DEF_H

#include "ir/graph.h"
#include "ir/kernel_kind.h"

typedef struct gir_infer gir_infer;
typedef struct gir_backward gir_backward;
typedef struct gir_sharding_rule gir_sharding_rule;
typedef struct gir_generation_rule gir_generation_rule;

enum gir_trait {
  /* Equal operands and details give equal results, so it may be merged and folded. */
  GIR_PURE = 1 << 0,
  /* Operands broadcast, and each result element needs only theirs. Allowed in a fused body. */
  GIR_ELEMENTWISE = 1 << 1,
  /* Its two operands may be swapped. */
  GIR_COMMUTATIVE = 1 << 2,
  /* Operands may be views. */
  GIR_TAKES_VIEWS = 1 << 3,
  GIR_HAS_BODY = 1 << 4,
  /* Its result types come from the text or the caller, not from its operands. */
  GIR_TYPED_BY_CALLER = 1 << 5,
  /* It can write a result straight into the buffer of a join. */
  GIR_WRITES_INTO_JOIN = 1 << 6,
  /* It moves data between devices. */
  GIR_COLLECTIVE = 1 << 7,
  /* Its result is its first operand with some elements changed, so it can be written in place. */
  GIR_UPDATES_FIRST_OPERAND = 1 << 8,
  /* Each result lies in memory with its dims in the order of the operand with the same index. */
  GIR_KEEPS_DIM_ORDER = 1 << 9,
  /* It is linear in all its operands together, as a sum or a transpose is. */
  GIR_LINEAR = 1 << 10,
  /* It is linear in its first operand while the others stay, and in either if it is commutative. */
  GIR_SCALES = 1 << 11,
  /* Its result depends on the device's place in a group, but it moves nothing. If it aliases its
   * operand, that is on the first device, which is the one that is costed. */
  GIR_PER_DEVICE = 1 << 12,
  /* Its second result is its first operand some tokens later, so it can be written in place. */
  GIR_CARRIES_STATE = 1 << 13
};

#define GIR_ANY_COUNT UINT32_MAX
/* No op with the trait GIR_ELEMENTWISE takes more. */
enum { GIR_MAX_ELEMENTWISE_OPERANDS = 3 };

/* The work of one op with static shapes. A multiply-add is 2 FLOPs. */
typedef struct gir_counts {
  gir_int128 flops;
  gir_int128 matmul_flops; /* The part of `flops` in matmuls and convolutions, without bias. */
} gir_counts;

/* Where a tensor's elements lie in its storage, counted in elements. */
typedef struct gir_strides {
  int64_t offset;
  int64_t steps[GIR_MAX_RANK];
} gir_strides;

/* One direction of an op's cost record. Memory is in bytes, and may be negative. */
typedef struct gir_stated_phase {
  int64_t flops, activation, temp;
} gir_stated_phase;

/* A cost record that an op states for itself. Its parameter and buffer memory are 0. */
typedef struct gir_stated_record {
  gir_stated_phase forward, backward;
  unsigned kept_operands, kept_results; /* Bit masks: its fwd_in and its fwd_out. */
} gir_stated_record;

struct gir_op_def {
  const char *name;
  const char *summary;
  struct {
    uint32_t min, max;
  } operands;
  unsigned traits;
  gir_kernel_kind kernel;     /* What its time is predicted as. */
  const gir_attr_spec *attrs; /* May be NULL. */

  /* The shape rule. It checks all that the other hooks and the kernels rely on. */
  gir_status (*infer)(gir_infer *in);

  /* The gradient rule; see ops/backward.h. NULL if there is none. */
  void (*gradient)(gir_backward *g);
  /* NULL, or the bool attribute that adds the results which only the gradient rule reads. */
  const char *saves;
  /* How it runs on pieces; see ops/sharding/rule.h. An elementwise op needs none, and any other op
   * without one runs on whole operands. */
  const gir_sharding_rule *sharding;
  /* For an op through which a token sees those before it: its state, prefill and decode. See
   * ops/generation.h. */
  const gir_generation_rule *generation;

  /* The hooks below may be NULL, and need static shapes. */

  gir_counts (*count)(const gir_graph *graph, const gir_op *op);
  /* For an op whose result is its first operand seen another way. False if these strides force a
   * copy. */
  bool (*alias)(gir_strides *out, const gir_graph *graph, const gir_op *op, const gir_strides *in);
  /* For an op that reads only some elements of an operand, as a gather does: how many. */
  int64_t (*elements_read)(const gir_graph *graph, const gir_op *op, size_t operand);
  /* For an op whose training record is not to be derived from its gradient rule. */
  gir_stated_record (*record)(const gir_graph *graph, const gir_op *op);
};

static inline bool gir_op_has_trait(const gir_op *op, enum gir_trait trait) {
  return op && (op->def->traits & (unsigned)trait) != 0;
}

#endif
