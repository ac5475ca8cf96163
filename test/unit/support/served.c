#include "support/served.h"

#include <math.h>

static double power_of_2(unit_random *random, int64_t least, int64_t most) {
  return ldexp(1, (int)unit_random_between(random, least, most));
}

static bool toss(unit_random *random) { return unit_random_between(random, 0, 1); }

static gir_product_precision any_precision(unit_random *random) {
  return (gir_product_precision)unit_random_between(random, 0, GIR_PRECISION_COUNT - 1);
}

static gir_library any_server(unit_random *random) {
  return (gir_library)unit_random_between(random, GIR_LIBRARY_VLLM, GIR_LIBRARY_TRTLLM);
}

static gir_device_group any_group(unit_random *random) {
  int64_t devices = (int64_t)power_of_2(random, 1, 4);
  return (gir_device_group){devices, devices < 8 ? devices : 8};
}

static gir_kernel linear(unit_random *random, double tokens) {
  gir_linear_shape s = {.m = tokens};
  s.n = power_of_2(random, 7, 15);
  s.k = power_of_2(random, 7, 15);
  s.precision = any_precision(random);
  return gir_linear_kernel(s, GIR_BF16);
}

static gir_kernel experts(unit_random *random, double tokens) {
  gir_experts_shape s = {gir_route(tokens, 4, 64, power_of_2(random, 0, 3), GIR_USUAL_SKEW)};
  s.hidden = power_of_2(random, 10, 13);
  s.ffn = power_of_2(random, 7, 13);
  s.precision = any_precision(random);
  return gir_experts_kernel(s, GIR_BF16, any_server(random));
}

static gir_kernel attend(unit_random *random, double tokens, gir_attention_shape s) {
  s.batch = power_of_2(random, 0, 6);
  s.heads = s.kv_heads * power_of_2(random, 0, 6);
  s.keys = tokens;
  s.queries = toss(random) ? tokens : 1;
  s.has_narrow_cache = toss(random);
  return gir_paged_attention_kernel(s, GIR_BF16, any_server(random));
}

static gir_kernel paged(unit_random *random, double tokens) {
  double width = power_of_2(random, 6, 8);
  gir_attention_shape s = {.kv_heads = 2, .key_width = width, .value_width = width};
  s.window = toss(random) ? 128 : 0;
  return attend(random, tokens, s);
}

static gir_kernel latent(unit_random *random, double tokens) {
  gir_attention_shape s = {
      .kv_heads = 1, .key_width = 576, .value_width = 512, .is_absorbed = true};
  return attend(random, tokens, s);
}

static gir_kernel recurrence(unit_random *random, double tokens) {
  gir_recurrence r = {4, 1, 32, 16, 128, 128, .is_delta_rule = toss(random)};
  if (toss(random)) {
    r.steps = (int64_t)tokens;
    r.chunk = 64;
  }
  return gir_recurrence_kernel(r, GIR_BF16);
}

static gir_kernel short_conv(unit_random *random, double tokens) {
  return gir_short_conv_kernel((gir_short_conv_shape){power_of_2(random, 0, 8), tokens, 8192, 4},
                               GIR_BF16);
}

static gir_kernel all_reduce(unit_random *random, double tokens) {
  gir_device_group group = any_group(random);
  return gir_all_reduce_kernel(tokens * 8192, group, any_server(random));
}

static gir_kernel exchange(unit_random *random, double tokens) {
  gir_exchange_shape s = {.tokens = tokens, .row_bytes = 7168, .experts = 256, .picks = 8};
  s.method = (gir_exchange_method)unit_random_between(random, 0, GIR_EXCHANGE_METHOD_COUNT - 1);
  s.group = any_group(random);
  s.is_combine = toss(random);
  return gir_exchange_kernel(s);
}

gir_kernel unit_served_kernel(gir_buffer *name, unit_random *random, size_t kind) {
  static const struct {
    const char *name;
    gir_kernel (*make)(unit_random *random, double tokens);
  } kinds[UNIT_SERVED_KINDS] = {{"linear", linear},         {"experts", experts},
                                {"paged", paged},           {"latent", latent},
                                {"recurrence", recurrence}, {"short_conv", short_conv},
                                {"all_reduce", all_reduce}, {"exchange", exchange}};
  gir_buffer_string(name, kinds[kind].name);
  return kinds[kind].make(
      random, (double)unit_random_between(random, 1, 1 << unit_random_between(random, 0, 14)));
}
