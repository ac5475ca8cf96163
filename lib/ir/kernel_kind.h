/* The kinds of kernel that run ops on a GPU. An op's descriptor names one, and lib/cost/model has a
 * formula for each. */
#ifndef GIR_IR_KERNEL_KIND_H
#define GIR_IR_KERNEL_KIND_H

typedef enum gir_kernel_kind {
  GIR_KERNEL_UNSTATED, /* A mistake, which a test reports. */
  GIR_KERNEL_NONE,     /* A view, or an op that gir does not know. */
  GIR_KERNEL_FILL,

  /* Elementwise kernels, by the arithmetic for each element. */
  GIR_KERNEL_INSTRUCTION, /* About one, as for a sum or a comparison. */
  GIR_KERNEL_DIVISION,    /* Or a root. */
  GIR_KERNEL_FUNCTION,    /* Such as exp and tanh. */
  GIR_KERNEL_POWER,       /* The second operand is the exponent. */
  GIR_KERNEL_FUSED,       /* That of the op's body. */
  GIR_KERNEL_SCALING,     /* To or from a quantized type, which is about a division. */
  GIR_KERNEL_RANDOM,

  GIR_KERNEL_COPY, /* Of each operand. */
  GIR_KERNEL_PAD,
  GIR_KERNEL_GATHER,  /* Its operands are data and indices. */
  GIR_KERNEL_SCATTER, /* Its operands are data, indices and updates. */
  GIR_KERNEL_REDUCTION,
  GIR_KERNEL_SCAN,
  GIR_KERNEL_SORT,
  GIR_KERNEL_WINDOW, /* Each result combines a few neighbours, as in pooling and resizing. */

  /* Normalisations. Those of rows start at the attribute `dim`. */
  GIR_KERNEL_SOFTMAX,
  GIR_KERNEL_SOFTMAX_GRAD,
  GIR_KERNEL_LAYER_NORM,
  GIR_KERNEL_RMS_NORM,
  GIR_KERNEL_ROW_NORM_GRAD,
  GIR_KERNEL_CHANNEL_NORM,
  GIR_KERNEL_CHANNEL_NORM_GRAD,

  /* Products, whose operands are those of the op with the same name. */
  GIR_KERNEL_MATMUL,
  GIR_KERNEL_QUANTIZED_MATMUL,
  GIR_KERNEL_GROUPED_MATMUL,
  GIR_KERNEL_GROUPED_MATMUL_WEIGHT_GRAD,
  GIR_KERNEL_CONV,
  GIR_KERNEL_CONV_TRANSPOSE,
  GIR_KERNEL_CONV_WEIGHT_GRAD,
  GIR_KERNEL_ATTENTION,
  GIR_KERNEL_ATTENTION_GRAD,

  /* The ops of ops/sparse.h. */
  GIR_KERNEL_PICK_KEYS,
  GIR_KERNEL_SPARSE_ATTENTION,

  /* The ops of ops/mixer.h, and their gradients. */
  GIR_KERNEL_CAUSAL_CONV,
  GIR_KERNEL_RECURRENCE,

  GIR_KERNEL_COLLECTIVE
} gir_kernel_kind;

#endif
