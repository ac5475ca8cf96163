#include "cost/model/served.h"

#include "cost/devices/collectives.h"
#include "cost/model/precision.h"

#include <math.h>

static gir_kernel plain_products(gir_product p, gir_dtype dtype) {
  double weights = p.batch * p.n * p.k * p.b_bytes,
         result = p.batch * p.m * p.n * GIR_ACTIVATION_BYTES;
  return (gir_kernel){GIR_FAMILY_MATMUL,
                      dtype,
                      .flops = 2 * p.batch * p.m * p.n * p.k,
                      .bytes = p.batch * p.m * p.k * p.a_bytes + weights + result,
                      .cold_bytes = weights,
                      .op_name = "matmul",
                      .matmul = {p, dtype, result, GIR_LINE_BYTES, GIR_LINE_BYTES,
                                 .runs_along_k = true, .weight_runs_along_k = true}};
}

gir_kernel gir_linear_kernel(gir_linear_shape s, gir_dtype dtype) {
  gir_product product = {1, s.m, s.n, s.k, GIR_ACTIVATION_BYTES, gir_weight_bytes(s.precision)};
  gir_kernel kernel = plain_products(product, dtype);
  if (s.precision == GIR_PRECISION_16)
    return kernel;
  if (!gir_narrows_input(s.precision)) {
    kernel.matmul.weight_dtype = GIR_U8;
  } else if (s.precision == GIR_PRECISION_FP8) {
    kernel.matmul.weight_dtype = GIR_F8E4M3;
    kernel.matmul.is_quantized_in_graph = s.is_input_narrow;
  } else {
    kernel.family = GIR_FAMILY_SCALED_MATMUL;
    kernel.dtype = GIR_F8E4M3;
    kernel.linear = s;
  }
  return kernel;
}

gir_kernel gir_head_products_kernel(double heads, double tokens, double n, double k,
                                    gir_dtype dtype) {
  return plain_products(
      (gir_product){heads, tokens, n, k, GIR_ACTIVATION_BYTES, GIR_ACTIVATION_BYTES}, dtype);
}

/* The mean of the largest of `count` standard normal numbers, within 8% from 2 to 256 of them. */
static double expected_largest(double count) { return count > 1 ? pow(log(count), 0.75) * 0.8 : 0; }

/* Popularity follows a gamma distribution, so an expert's load is nearly a negative binomial. */
gir_routing gir_route(double tokens, double picks, double experts, double devices, double skew) {
  picks = fmin(picks, experts);
  double local = fmax(experts / devices, 1), chance = picks / experts, load = tokens * chance;
  /* One token's picks are all different, so popularity shows only from the second on. */
  double variance = skew * skew * (1 - chance), later = -(tokens - 1) * log1p(-fmin(chance, 0.999));
  double missed =
      (1 - chance) * (variance > 0 ? pow(1 + later * variance, -1 / variance) : exp(-later));
  double apart = expected_largest(experts / local);
  double rows = local * load + apart * sqrt(local * (load * (1 - chance) + load * load * variance));
  double touched = local * (1 - missed) + apart * sqrt(local * missed * (1 - missed));
  rows = fmin(fmax(rows, 1), tokens * fmin(picks, local));
  return (gir_routing){tokens, picks, experts, rows, fmin(fmin(fmax(touched, 1), local), rows)};
}

gir_kernel gir_experts_kernel(gir_experts_shape s, gir_dtype dtype, gir_library server) {
  double elements = s.hidden * s.ffn * (s.lacks_gate ? 2 : 3);
  double weights = s.routing.touched * elements * gir_weight_bytes(s.precision);
  return (gir_kernel){GIR_FAMILY_EXPERTS,
                      gir_narrows_input(s.precision) ? GIR_F8E4M3 : dtype,
                      .flops = 2 * s.routing.rows * elements,
                      .bytes = weights + 2 * s.routing.tokens * s.hidden * GIR_ACTIVATION_BYTES,
                      .cold_bytes = weights,
                      .experts = s,
                      .library = server};
}

gir_kernel gir_paged_attention_kernel(gir_attention_shape s, gir_dtype dtype, gir_library server) {
  s.is_causal = s.queries > 1;
  s.stores_keys = true;
  double size = (double)gir_dtype_size(dtype), width = s.key_width + s.value_width;
  double seen = s.window > 0 ? fmin(s.keys, s.window + s.queries - 1) : s.keys;
  double token_bytes =
      s.kv_heads * (s.is_absorbed ? s.key_width : width) * (s.has_narrow_cache ? 1 : size);
  double query_rows = s.batch * s.heads * s.queries;
  return (gir_kernel){GIR_FAMILY_ATTENTION,
                      dtype,
                      .flops = 2 * query_rows * seen * width,
                      .bytes = s.batch * seen * token_bytes + query_rows * width * size,
                      .cold_bytes = s.batch * fmax(seen - s.queries, 0) * token_bytes,
                      .op_name = "attention",
                      .attention = s,
                      .library = server};
}

gir_kernel gir_recurrence_kernel(gir_recurrence r, gir_dtype dtype) {
  enum { FLOPS_OF_ELEMENT = 6 };
  double heads = (double)r.heads, tokens = (double)r.batch * (double)r.steps;
  double elements = heads * (double)r.key_width * (double)r.value_width;
  double width = 2 * ((double)r.groups * (double)r.key_width + heads * (double)r.value_width);
  double state_bytes = (double)r.batch * elements * sizeof(float);
  return (gir_kernel){GIR_FAMILY_RECURRENCE,
                      dtype,
                      .flops = FLOPS_OF_ELEMENT * tokens * elements,
                      .bytes = 2 * state_bytes + tokens * width * (double)gir_dtype_size(dtype),
                      .cold_bytes = 2 * state_bytes,
                      .recurrence = {r},
                      .library = GIR_LIBRARY_SERVING};
}

gir_kernel gir_short_conv_kernel(gir_short_conv_shape s, gir_dtype dtype) {
  double row_bytes = s.batch * s.channels * (double)gir_dtype_size(dtype);
  return (gir_kernel){GIR_FAMILY_SHORT_CONV,
                      dtype,
                      .flops = 2 * s.batch * s.steps * s.channels * s.taps,
                      .bytes = 2 * row_bytes * (s.steps + s.taps - 1),
                      .cold_bytes = row_bytes * (s.taps - 1),
                      .short_conv = s,
                      .library = GIR_LIBRARY_SERVING};
}

gir_kernel gir_all_reduce_kernel(double bytes, gir_device_group group, gir_library server) {
  gir_kernel kernel = gir_collective_kernel((gir_collective_shape){GIR_ALL_REDUCE, bytes, group});
  kernel.library = server;
  return kernel;
}

gir_kernel gir_exchange_kernel(gir_exchange_shape s) {
  return (gir_kernel){GIR_FAMILY_EXCHANGE, GIR_BF16, .bytes = s.tokens * s.picks * s.row_bytes,
                      .exchange = s};
}
