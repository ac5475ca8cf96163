#include "exec/exchange.h"

#include "ir/mesh.h"
#include "ops/ops.h"

/* An op's operand and result are both seen as [blocks, rows, width], around its `dim`. */
typedef struct exchange {
  const gir_op *op;
  gir_dtype dtype;
  gir_pieces operand;
  char *result;
  int64_t devices, stride, first_device, member;
  int64_t blocks, operand_rows, result_rows, width;
  gir_pieces experts; /* Of an op that routes rows. */
  const gir_type *experts_type;
} exchange;

static const char *operand_row(const exchange *x, int64_t member, int64_t block, int64_t row) {
  return gir_piece_on(x->operand, x->first_device + member * x->stride) +
         (block * x->operand_rows + row) * x->width * gir_dtype_size(x->dtype);
}

static char *result_row(const exchange *x, int64_t block, int64_t row) {
  return x->result + (block * x->result_rows + row) * x->width * gir_dtype_size(x->dtype);
}

static void copy_row(const exchange *x, int64_t to, int64_t member, int64_t from) {
  for (int64_t block = 0; block < x->blocks; block++)
    memcpy(result_row(x, block, to), operand_row(x, member, block, from),
           (size_t)(x->width * gir_dtype_size(x->dtype)));
}

/* Every member adds in the same order, so replicas agree to the bit. */
static void sum_element(const exchange *x, char *to, int64_t block, int64_t from, size_t index) {
  bool is_float = gir_dtype_is_float(x->dtype);
  double real = 0;
  uint64_t integer = 0;
  for (int64_t member = 0; member < x->devices; member++) {
    const char *row = operand_row(x, member, block, from);
    if (is_float)
      real += gir_load_float(x->dtype, row, index);
    else
      integer += (uint64_t)gir_load_integer(x->dtype, row, index);
  }
  if (is_float)
    gir_store_float(x->dtype, to, index, real);
  else
    gir_store_integer(x->dtype, to, index, (int64_t)integer);
}

static void sum_row(const exchange *x, int64_t to, int64_t from) {
  for (int64_t block = 0; block < x->blocks; block++)
    for (size_t i = 0; i < (size_t)x->width; i++)
      sum_element(x, result_row(x, block, to), block, from, i);
}

static void all_reduce(const exchange *x) { sum_row(x, 0, 0); }
static void send(const exchange *x) { copy_row(x, 0, x->devices - 1 - x->member, 0); }

static void piece(const exchange *x) {
  for (int64_t row = 0; row < x->result_rows; row++)
    copy_row(x, row, x->member, gir_piece_source(x->operand_rows, x->devices, x->member, row));
}

static void reduce_scatter(const exchange *x) {
  for (int64_t row = 0; row < x->result_rows; row++)
    sum_row(x, row, gir_piece_source(x->operand_rows, x->devices, x->member, row));
}

static void all_gather(const exchange *x) {
  for (int64_t member = 0; member < x->devices; member++)
    for (int64_t row = 0; row < x->operand_rows; row++)
      if (!gir_piece_repeats(x->result_rows, x->devices, member, row))
        copy_row(x, gir_piece_source(x->result_rows, x->devices, member, row), member, row);
}

static void all_to_all(const exchange *x) {
  int64_t share = x->result_rows / x->devices;
  for (int64_t row = 0; row < x->result_rows; row++)
    copy_row(x, row, row / share, x->member * share + row % share);
}

/* A replica is one unit that every member has. */
static void zero_repeats(const exchange *x) {
  int64_t length = gir_op_attr(x->op, "length") ? gir_op_dim(x->op, "length") : 1;
  for (int64_t row = 0; row < x->result_rows; row++)
    if (!gir_piece_repeats(length, x->devices, x->member, row))
      copy_row(x, row, x->member, row);
}

/* The member that has the expert of a sender's row; none if there is no such expert. */
static int64_t owner_of(const exchange *x, int64_t sender, int64_t row) {
  const char *experts = gir_piece_on(x->experts, x->first_device + sender * x->stride);
  int64_t count = gir_op_dim(x->op, "count"),
          expert = gir_load_integer(x->experts_type->dtype, experts, (size_t)row);
  expert += expert < 0 ? count : 0;
  return expert < 0 ? x->devices : expert / (count / x->devices);
}

/* Goes through the rows that one member gets from some senders, in the order of their arrival. */
static void route(const exchange *x, int64_t owner, int64_t sender, int64_t end, bool returns) {
  int64_t slot = 0, capacity = returns ? x->operand_rows : x->result_rows;
  for (; sender < end; sender++) {
    for (int64_t row = 0; row < x->experts_type->dims[0] && slot < capacity; row++) {
      if (owner_of(x, sender, row) != owner)
        continue;
      if (!returns)
        copy_row(x, slot, sender, row);
      else if (sender == x->member)
        copy_row(x, row, owner, slot);
      slot++;
    }
  }
}

static void dispatch(const exchange *x) { route(x, x->member, 0, x->devices, false); }

static void combine(const exchange *x) {
  for (int64_t owner = 0; owner < x->devices; owner++)
    route(x, owner, 0, x->member + 1, true);
}

static void local_dispatch(const exchange *x) {
  route(x, x->member, x->member, x->member + 1, false);
}
static void local_combine(const exchange *x) {
  route(x, x->member, x->member, x->member + 1, true);
}

static const struct {
  const gir_op_def *def;
  void (*run)(const exchange *x);
} kernels[] = {{&gir_op_all_reduce, all_reduce},
               {&gir_op_all_gather, all_gather},
               {&gir_op_reduce_scatter, reduce_scatter},
               {&gir_op_all_to_all, all_to_all},
               {&gir_op_send, send},
               {&gir_op_piece, piece},
               {&gir_op_zero_repeats, zero_repeats},
               {&gir_op_dispatch, dispatch},
               {&gir_op_combine, combine},
               {&gir_op_local_dispatch, local_dispatch},
               {&gir_op_local_combine, local_combine}};

void gir_exchange(char *result, const gir_graph *graph, const gir_op *op, const gir_pieces *values,
                  int64_t device) {
  const gir_type *from = gir_op_operand_type(graph, op, 0), *to = gir_op_result_type(graph, op, 0);
  if (gir_type_elements(to) == 0)
    return;
  exchange x = {.op = op,
                .dtype = to->dtype,
                .operand = values[op->operands[0]],
                .devices = gir_op_dim(op, "devices"),
                .stride = gir_op_dim(op, "stride"),
                .blocks = 1,
                .operand_rows = 1,
                .result_rows = 1};
  x.result = result;
  x.member = device / x.stride % x.devices;
  x.first_device = device - x.member * x.stride;
  if (gir_op_attr(op, "dim")) {
    size_t axis = gir_axis(gir_op_dim(op, "dim"), to->rank);
    x.operand_rows = from->dims[axis];
    x.result_rows = to->dims[axis];
    while (axis > 0)
      x.blocks *= to->dims[--axis];
  }
  if (op->operand_count > 1) {
    x.experts = values[op->operands[1]];
    x.experts_type = gir_op_operand_type(graph, op, 1);
    x.operand_rows = from->dims[0];
    x.result_rows = to->dims[0];
  }
  x.width = gir_type_elements(to) / (x.blocks * x.result_rows);
  size_t row = 0;
  while (row + 1 < GIR_COUNT_OF(kernels) && kernels[row].def != op->def)
    row++;
  assert(kernels[row].def == op->def);
  kernels[row].run(&x);
}
