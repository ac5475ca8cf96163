/* A kernel as the time model sees it: plain numbers, with no graph and no GPU. */
#ifndef GIR_COST_MODEL_KERNEL_H
#define GIR_COST_MODEL_KERNEL_H

#include "cost/model/collective_shape.h"
#include "cost/model/image_shapes.h"
#include "cost/model/product_shapes.h"
#include "cost/model/served_shapes.h"
#include "cost/model/stream_shapes.h"
#include "ir/dtype.h"

/* Kernels that share a formula and its constants. */
typedef enum gir_family_id {
  GIR_FAMILY_COLLECTIVE,
  GIR_FAMILY_MATMUL,
  GIR_FAMILY_CONV,
  GIR_FAMILY_ATTENTION,
  GIR_FAMILY_SOFTMAX,
  GIR_FAMILY_LAYER_NORM,
  GIR_FAMILY_RMS_NORM,
  GIR_FAMILY_ELEMENTWISE,
  GIR_FAMILY_RECURRENCE,
  GIR_FAMILY_TENSOR_CONV, /* The model picks it for a GIR_FAMILY_CONV kernel, by the GPU. */
  GIR_FAMILY_DEPTHWISE,
  GIR_FAMILY_IMAGE,
  GIR_FAMILY_SCALED_MATMUL,
  GIR_FAMILY_EXPERTS,
  GIR_FAMILY_EXCHANGE,
  GIR_FAMILY_SHORT_CONV,
  /* No kernel has these as its own. gir_formula_of gives all but the last, by its library. */
  GIR_FAMILY_SDPA_FLASH,
  GIR_FAMILY_SDPA_EFFICIENT,
  GIR_FAMILY_SDPA_CUDNN,
  GIR_FAMILY_LATENT,
  GIR_FAMILY_PEER_REDUCE,
  GIR_FAMILY_STEP,
  GIR_FAMILY_COUNT
} gir_family_id;

/* Whose kernel it is, where several libraries have one for the same work. */
typedef enum gir_library {
  GIR_LIBRARY_DEFAULT,   /* cuBLAS, NCCL and PyTorch's own kernels. */
  GIR_LIBRARY_FLASH,     /* SDPA's backends: FlashAttention 2, */
  GIR_LIBRARY_EFFICIENT, /* the memory-efficient one, */
  GIR_LIBRARY_CUDNN,     /* and cuDNN's, which has convolutions and batch norms too. */
  GIR_LIBRARY_SERVING,   /* A server's attention and norms, such as FlashAttention 3. */
  GIR_LIBRARY_TRITON,    /* A generated kernel, which loads vectors wherever strides allow. */
  /* One server's choice, for the kernels of served.h. */
  GIR_LIBRARY_VLLM,
  GIR_LIBRARY_SGLANG,
  GIR_LIBRARY_TRTLLM
} gir_library;

typedef struct gir_kernel {
  gir_family_id family;
  gir_dtype dtype; /* What it computes in. */
  double flops, bytes;
  double cold_bytes; /* Those of them that earlier kernels have pushed out of L2. */
  /* No measurement is of a kernel like it, so it gets a wider error range than its family. */
  bool is_unlike_measurements;
  bool allows_tf32; /* Whatever the settings say. A profile shows it for each kernel. */
  gir_library library;
  const char *op_name; /* May be NULL. Only a calibration asks. */
  union {
    gir_collective_shape collective;
    gir_matmul_shape matmul;
    gir_conv_shape conv;
    gir_image_shape image;
    gir_attention_shape attention;
    gir_recurrence_shape recurrence;
    gir_rows_shape rows;
    gir_stream_shape stream;
    gir_linear_shape linear;
    gir_experts_shape experts;
    gir_exchange_shape exchange;
    gir_short_conv_shape short_conv;
  };
} gir_kernel;

#endif
