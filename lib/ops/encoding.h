/* How a weight is stored: the width of its elements, and what lies beside them.
 *
 * A graph from a quantized checkpoint keeps its float params, and lists their encodings in its
 * metadata. Each entry `encoding.N` has an encoding on its first line, and a param on each other.
 */
#ifndef GIR_OPS_ENCODING_H
#define GIR_OPS_ENCODING_H

#include "ops/linear.h"

/* The kernels that multiply by a quantized weight. The words are those of the attribute `method`.
 */
#define GIR_PRODUCT_METHODS "any|widen|narrow|dequantize|bitsandbytes"
typedef enum gir_product_method {
  GIR_ANY_METHOD,  /* It narrows for a weight of 8-bit floats, and else widens. */
  GIR_WIDEN,       /* One kernel widens the weight as it reads it. */
  GIR_NARROW_BOTH, /* The activations are quantized too, and the product is of narrow numbers. */
  GIR_DEQUANTIZE,  /* A float copy of the weight is made for each product. */
  GIR_BITSANDBYTES /* It widens for a few rows, and else dequantizes. */
} gir_product_method;

const char *gir_method_name(gir_product_method method);
/* Of a quantized_matmul or a grouped_matmul. */
gir_product_method gir_op_method(const gir_op *op);

/* A zeroed one stands for none: the weight is as its type says. */
typedef struct gir_encoding {
  gir_dtype dtype; /* The nearest to its elements. */
  gir_product_method method;
  double bits;                        /* Of an element. */
  double block_outputs, block_inputs; /* Of a block that shares a scale; 0 is the whole axis. */
  double block_bits;                  /* Its scale and its zero point. */
  double input_bits;                  /* For each input, as of GPTQ's index of groups. */
  double matrix_bytes;                /* Tables, and scales of the whole matrix. */
} gir_encoding;

static inline bool gir_is_quantized(const gir_encoding *encoding) {
  return encoding->bits > 0 &&
         (!gir_dtype_is_float(encoding->dtype) || gir_dtype_is_quantized(encoding->dtype));
}

/* Integers of so many bits, in groups along the inputs. A group of 0 or less is a whole row. */
gir_encoding gir_grouped_integers(double bits, double group, double block_bits);
/* 8-bit floats. */
gir_encoding gir_blocked_floats(double outputs, double inputs, double scale_bits);
/* bitsandbytes' nf4 and fp4. `is_double` says that their scales are quantized too. */
gir_encoding gir_bitsandbytes_4bit(bool is_double);
gir_encoding gir_nvfp4(void);
/* The microscaling formats, of 4, 6 or 8 bits. */
gir_encoding gir_mx_floats(double bits);

/* The bytes beside the elements of a layer's weight, which has this static type. */
double gir_side_bytes(const gir_encoding *encoding, const gir_type *type, gir_linear_layer layer);

/* Adds the encodings, which are by value, to a finished graph's metadata under that name. */
gir_status gir_note_encodings(gir_graph *graph, const gir_encoding *encodings, const char *name,
                              gir_diags *diags);
/* Fills in those that the metadata lists, by value. */
gir_status gir_read_encodings(gir_encoding *out, const gir_graph *graph, gir_diags *diags);
bool gir_has_encodings(const gir_graph *graph);

#endif
