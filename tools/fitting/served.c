/* Makes the servers' kernels for the bridge. Their sizes come in the order of their shapes. */
#include "served.h"

#include "cost/model/served.h"

#include <string.h>

static gir_device_group node_of(double devices) {
  return (gir_device_group){(int64_t)devices, (int64_t)devices};
}

static gir_kernel linear(const double *n, gir_library library) {
  (void)library;
  return gir_linear_kernel((gir_linear_shape){n[0], n[1], n[2], (gir_product_precision)n[3],
                                              .repacks_scales = n[4] != 0},
                           GIR_BF16);
}

static gir_kernel head_products(const double *n, gir_library library) {
  (void)library;
  return gir_head_products_kernel(n[0], n[1], n[2], n[3], GIR_BF16);
}

static gir_kernel experts(const double *n, gir_library library) {
  gir_routing routing = {n[0], n[1], n[2], n[3], n[4], n[5] != 0};
  return gir_experts_kernel((gir_experts_shape){routing, n[6], n[7], (gir_product_precision)n[8],
                                                n[9] != 0, n[10] != 0, (gir_experts_backend)n[11]},
                            GIR_BF16, library);
}

static gir_kernel attention(const double *n, gir_library library) {
  gir_attention_shape s = {n[0], n[1], n[2], n[3], n[4], n[5], n[6], n[7]};
  s.has_narrow_cache = n[8] != 0;
  s.is_absorbed = n[9] != 0;
  return gir_paged_attention_kernel(s, GIR_BF16, library);
}

static gir_kernel recurrence(const double *n, gir_library library) {
  (void)library;
  return gir_recurrence_kernel((gir_recurrence){(int64_t)n[0], (int64_t)n[1], (int64_t)n[2],
                                                (int64_t)n[3], (int64_t)n[4], (int64_t)n[5],
                                                (int64_t)n[6], n[7] != 0},
                               GIR_BF16);
}

static gir_kernel short_conv(const double *n, gir_library library) {
  (void)library;
  return gir_short_conv_kernel((gir_short_conv_shape){n[0], n[1], n[2], n[3]}, GIR_BF16);
}

static gir_kernel all_reduce(const double *n, gir_library library) {
  return gir_all_reduce_kernel(n[0], node_of(n[1]), library);
}

static gir_kernel exchange(const double *n, gir_library library) {
  (void)library;
  return gir_exchange_kernel((gir_exchange_shape){(gir_exchange_method)n[0], node_of(n[1]), n[2],
                                                  n[3], n[4], n[5], n[6] != 0, n[7] != 0, n[8]});
}

bool bridge_make_kernel(gir_kernel *out, const char *name, const double *sizes,
                        gir_library library) {
  static const struct {
    const char *name;
    gir_kernel (*make)(const double *sizes, gir_library library);
  } makers[] = {{"linear", linear},         {"head_products", head_products},
                {"experts", experts},       {"attention", attention},
                {"recurrence", recurrence}, {"short_conv", short_conv},
                {"all_reduce", all_reduce}, {"exchange", exchange}};
  for (size_t i = 0; i < GIR_COUNT_OF(makers); i++)
    if (strcmp(makers[i].name, name) == 0) {
      *out = makers[i].make(sizes, library);
      return true;
    }
  return false;
}
