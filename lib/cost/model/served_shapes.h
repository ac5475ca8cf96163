/* The sizes of the kernels that only servers and low-precision training have. */
#ifndef GIR_COST_MODEL_SERVED_SHAPES_H
#define GIR_COST_MODEL_SERVED_SHAPES_H

#include "cost/model/collective_shape.h"

#include <stdbool.h>

enum { GIR_ACTIVATION_BYTES = 2 };

/* How a product holds its weights, and what it narrows its input to. On a GPU without a unit for
 * that, the weights are widened to 16 bits instead. */
typedef enum gir_product_precision {
  GIR_PRECISION_16,
  GIR_PRECISION_FP8,       /* A scale for each tensor, row or column. */
  GIR_PRECISION_FP8_BLOCK, /* Scales for blocks of 128. */
  GIR_PRECISION_MXFP8,
  GIR_PRECISION_NVFP4,
  GIR_PRECISION_W4A8,  /* mxfp4 weights and an mxfp8 input. */
  GIR_PRECISION_W4A16, /* The rest are always widened. These are mxfp4. */
  GIR_PRECISION_W8A16,
  GIR_PRECISION_INT4,
  GIR_PRECISION_COUNT
} gir_product_precision;

/* [m, k] by an [n, k] weight, with a 16-bit result. */
typedef struct gir_linear_shape {
  double m, n, k;
  gir_product_precision precision;
  bool is_input_narrow; /* An earlier kernel, such as a fused norm, has quantized it. */
  /* Each call turns the weight's f32 scales into Blackwell's format. A server does that once. */
  bool repacks_scales;
  double more_result_bytes; /* That it reads and writes, as when it adds to a sum in f32. */
} gir_linear_shape;

/* The share of a layer of experts that falls to the busiest GPU. */
typedef struct gir_routing {
  double tokens, picks; /* Of all that this GPU sorts, wherever their experts are. */
  double experts;       /* That the router chooses among. */
  double rows;          /* Pairs of a token and an expert on this GPU. */
  double touched;       /* Its experts that get any. */
  bool is_even;         /* They all get as many. */
} gir_routing;

typedef enum gir_experts_backend {
  GIR_EXPERTS_USUAL, /* The one that the kernel's library takes on this GPU. */
  GIR_EXPERTS_TRITON,
  GIR_EXPERTS_CUTLASS,
  GIR_EXPERTS_DEEPGEMM,
  GIR_EXPERTS_GENERATED, /* TensorRT-LLM's for Blackwell, which FlashInfer also ships. */
  GIR_EXPERTS_MARLIN,
  GIR_EXPERTS_MXFP4_TRITON, /* Triton's own kernels for gpt-oss. */
  GIR_EXPERTS_BACKEND_COUNT
} gir_experts_backend;

/* From the router's logits to the weighted sum. */
typedef struct gir_experts_shape {
  gir_routing routing;
  double hidden, ffn; /* `ffn` is this GPU's part of an expert's width. */
  gir_product_precision precision;
  bool lacks_gate;
  bool lacks_sum; /* A later kernel weights and adds the experts' results. */
  gir_experts_backend backend;
} gir_experts_shape;

typedef enum gir_exchange_method {
  GIR_EXCHANGE_LOW_LATENCY, /* DeepEP's for decoding: a copy of a token for each of its experts. */
  GIR_EXCHANGE_NORMAL,      /* DeepEP's for prompts: one for each GPU, through a few SMs. */
  GIR_EXCHANGE_TWO_SIDED,   /* TensorRT-LLM's, through queues, */
  GIR_EXCHANGE_ONE_SIDED,   /* and straight into the peers' memory. */
  GIR_EXCHANGE_METHOD_COUNT
} gir_exchange_method;

/* Tokens go to their experts' GPUs, or come back and are added up. */
typedef struct gir_exchange_shape {
  gir_exchange_method method;
  gir_device_group group;
  double tokens;    /* Of one GPU. */
  double row_bytes; /* Of a token on the wire. */
  double experts, picks;
  bool is_combine;
  bool is_balanced; /* A token's picks lie on as many GPUs as they can, and not at random. */
  double sms;       /* For the normal method; 0 for the usual number. */
} gir_exchange_shape;

/* The causal convolution before a recurrence. */
typedef struct gir_short_conv_shape {
  double batch, steps, channels, taps;
} gir_short_conv_shape;

#endif
