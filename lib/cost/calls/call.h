/* One call of an operator, as PyTorch's profiler records it: a name, and arguments by position.
 *
 * The record has no results, no names of arguments and no overload, which is why it cannot be
 * lowered to a graph. Older releases leave out strides and values too. */
#ifndef GIR_COST_CALLS_CALL_H
#define GIR_COST_CALLS_CALL_H

#include "cost/model/stream_shapes.h"
#include "ir/type.h"
#include "support/json_tree.h"
#include "support/json_writer.h"

typedef enum gir_given_kind {
  GIR_GIVEN_NOTHING, /* Or something that was not recorded. */
  GIR_GIVEN_FLAG,
  GIR_GIVEN_NUMBER,
  GIR_GIVEN_INTEGERS,
  GIR_GIVEN_TENSOR,
  GIR_GIVEN_TENSORS
} gir_given_kind;

/* An argument. Products of a tensor's sizes and strides do not overflow. */
typedef struct gir_given {
  gir_given_kind kind;
  gir_dtype dtype;
  double number;        /* Of a flag too. */
  gir_dims dims;        /* Or the integers. */
  const int64_t *steps; /* Row-major if they were not recorded. */
  const struct gir_given *items;
  size_t count;
} gir_given;

typedef struct gir_op_call {
  const char *name;
  gir_given *arguments;
  size_t count;

  /* The rest is known only from its kernels and its neighbours, and may be unset. */
  const char *kernel;   /* The longest, without namespaces, templates or parameters. */
  gir_dtype list_dtype; /* The record of a list has none. */
  gir_tensor_list list; /* What a multi-tensor op works on, in place of its arguments. */
  gir_dims result;      /* Where the arguments do not tell. */
  bool uses_tf32;
  double cold_share; /* Of its operands, which has left L2. */
} gir_op_call;

/* The lists "Input type", "Input Dims", "Input Strides" and "Concrete Inputs". Any may be null. */
typedef struct gir_call_record {
  const gir_json *types, *dims, *strides, *values;
} gir_call_record;

/* What makes no sense becomes GIR_GIVEN_NOTHING. These are false if memory is short. */
bool gir_call_take_arguments(gir_op_call *call, gir_arena *arena, gir_call_record record);
/* `steps` may be NULL. */
bool gir_given_tensor(gir_given *out, gir_arena *arena, gir_dtype dtype, gir_dims dims,
                      const int64_t *steps);
/* By the profiler's name, such as c10::BFloat16, or that of a ScalarType. */
bool gir_recorded_dtype(gir_dtype *out, const char *name);

/* As a device file keeps it. */
void gir_call_write(gir_json_writer *json, const char *key, const gir_op_call *call);
bool gir_call_read(gir_op_call *out, gir_arena *arena, const gir_json *object);
/* As many of its tensors as a table has room for: "bf16[8192,768], bf16[768,30522]". */
void gir_call_print_shapes(gir_buffer *out, const gir_op_call *call);

/* Nothing, past the last. */
const gir_given *gir_call_at(const gir_op_call *call, size_t position);
/* Without "aten::", or the "_" of an op that works in place. */
gir_text gir_call_base_name(const gir_op_call *call);

#endif
