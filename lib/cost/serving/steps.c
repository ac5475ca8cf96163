#include "cost/serving/steps.h"

#include "cost/model/rates.h"
#include "cost/model/served.h"
#include "cost/model/sm.h"
#include "cost/model/step.h"

#include <math.h>
#include <stdlib.h>

/* Those of DeepSeek, whose prompts have their latents expanded. */
enum { EXPANDED_WIDTH = 128 };

/* Those that differ in nothing else differ only in what they find in L2. */
static bool are_alike(const gir_step_kernel *a, const gir_step_kernel *b) {
  const gir_kernel *x = &a->kernel, *y = &b->kernel;
  if (x->bytes != y->bytes || x->flops != y->flops || x->family != y->family ||
      x->op_name != y->op_name || a->section != b->section || a->window != b->window)
    return false;
  return x->family == GIR_FAMILY_MATMUL ? x->matmul.product.n == y->matmul.product.n
         : x->family == GIR_FAMILY_ELEMENTWISE
             ? x->stream.extra_launches == y->stream.extra_launches
         : x->family == GIR_FAMILY_EXCHANGE ? x->exchange.is_combine == y->exchange.is_combine
                                            : true;
}

void gir_add_step_kernel(gir_step_model *steps, gir_step_kernel added) {
  for (size_t i = 0; i < steps->kernels.count; i++) {
    if (are_alike(&steps->kernels.items[i], &added)) {
      steps->kernels.items[i].count += added.count;
      return;
    }
  }
  steps->failed |= !GIR_VEC_PUSH(&steps->kernels, added);
}

void gir_step_model_free(gir_step_model *steps) {
  GIR_VEC_FREE(&steps->kernels);
  gir_arena_free(&steps->arena);
}

/* What a kernel works on: so many sequences, each with new tokens that end at `length`. */
typedef struct extent {
  double sequences, tokens, length;
  bool is_prompt;
} extent;

static gir_kernel resized_attention(const gir_step_kernel *from, extent e) {
  gir_attention_shape s = from->kernel.attention;
  s.batch = e.sequences;
  s.queries = e.tokens;
  s.keys = fmax(e.length, e.tokens);
  s.window = from->window < s.keys ? from->window : 0;
  if (e.is_prompt && s.is_absorbed) {
    s.key_width += EXPANDED_WIDTH - s.value_width;
    s.value_width = EXPANDED_WIDTH;
    s.kv_heads = s.heads;
    s.is_absorbed = s.has_narrow_cache = false;
  }
  return gir_paged_attention_kernel(s, from->kernel.dtype, from->kernel.library);
}

static gir_kernel resized_recurrence(const gir_step_kernel *from, extent e) {
  gir_recurrence r = from->kernel.recurrence.sizes;
  r.batch = (int64_t)ceil(e.sequences);
  r.steps = (int64_t)ceil(e.sequences * e.tokens / (double)r.batch);
  r.chunk = e.is_prompt && r.steps > 1 ? (int64_t)from->chunk : 0;
  return gir_recurrence_kernel(r, from->kernel.dtype);
}

/* What the last kernel wrote is still in L2, as far as it fits. */
static void resize_stream(gir_kernel *kernel, double factor, const gir_gpu *gpu) {
  kernel->flops *= factor;
  kernel->bytes *= factor;
  kernel->cold_bytes = fmax(kernel->bytes - gir_l2_bytes(gpu), 0);
  if (kernel->family != GIR_FAMILY_ELEMENTWISE)
    return;
  gir_arithmetic *each = &kernel->stream.arithmetic;
  *each = (gir_arithmetic){each->instructions * factor, each->functions * factor,
                           each->powers * factor};
}

static gir_kernel resized(const gir_step_model *steps, const gir_step_kernel *from, extent e) {
  gir_kernel kernel = from->kernel;
  double factor = e.sequences * e.tokens / steps->batch;
  gir_routing *routing = &kernel.experts.routing;
  switch (kernel.family) {
  case GIR_FAMILY_MATMUL:
    kernel.matmul.product.m = ceil(kernel.matmul.product.m * factor);
    gir_count_product(&kernel);
    break;
  case GIR_FAMILY_SCALED_MATMUL:
    kernel.linear.m = ceil(kernel.linear.m * factor);
    return gir_linear_kernel(kernel.linear, GIR_BF16);
  case GIR_FAMILY_EXPERTS:
    *routing = gir_route(e.tokens, routing->picks, routing->experts, steps->expert_devices,
                         GIR_USUAL_SKEW);
    return gir_experts_kernel(kernel.experts, kernel.dtype, kernel.library);
  case GIR_FAMILY_EXCHANGE:
    kernel.exchange.tokens = ceil(kernel.exchange.tokens * factor);
    return gir_choose_exchange(kernel.exchange, kernel.library);
  case GIR_FAMILY_COLLECTIVE:
    kernel.collective.bytes *= factor;
    kernel.bytes *= factor;
    break;
  case GIR_FAMILY_ATTENTION:
    return resized_attention(from, e);
  case GIR_FAMILY_RECURRENCE:
    return resized_recurrence(from, e);
  case GIR_FAMILY_SHORT_CONV:
    kernel.short_conv.batch = e.sequences;
    kernel.short_conv.steps = e.tokens;
    return gir_short_conv_kernel(kernel.short_conv, kernel.dtype);
  default:
    resize_stream(&kernel, factor, steps->model->gpu);
  }
  return kernel;
}

static extent extent_at(const gir_step_model *steps, gir_step_section section, double count,
                        double length) {
  if (section == GIR_FOR_DECODING)
    return (extent){ceil(count), 1 + steps->draft_tokens, length};
  if (section != GIR_FOR_PROMPTS)
    return (extent){1, count};
  double each = fmin(count, steps->prompt_tokens);
  return (extent){count / each, each, each + length - 1, true};
}

static void add_prediction(gir_step_sums *sum, const gir_kernel *kernel, const gir_prediction *p,
                           double count) {
  sum->of[p->bound] += count * p->time_us;
  sum->of[GIR_SUM_TIME_US] += count * p->time_us;
  sum->of[GIR_SUM_LOW_US] += count * p->time_us * p->range.low;
  sum->of[GIR_SUM_HIGH_US] += count * p->time_us * p->range.high;
  sum->of[GIR_SUM_FLOPS] += count * kernel->flops;
  sum->of[GIR_SUM_MATMUL_FLOPS] +=
      gir_families[kernel->family]->multiplies ? count * kernel->flops : 0;
  sum->of[GIR_SUM_BYTES] += count * kernel->bytes;
  sum->of[GIR_SUM_CALLS] += count;
  sum->of[GIR_SUM_LAUNCHES] += count * fmax(p->launches, 1);
}

static void add_wait(gir_step_sums *sum, gir_bound bound, double wait_us) {
  double factor = 1 + wait_us / sum->of[GIR_SUM_TIME_US];
  sum->of[bound] += wait_us;
  for (size_t i = GIR_SUM_TIME_US; i <= GIR_SUM_HIGH_US; i++)
    sum->of[i] *= factor;
}

static void slow_down(gir_step_sums *sum, const gir_step_model *steps, gir_step_section section) {
  const gir_gpu *gpu = steps->model->gpu;
  const double *times = steps->overheads.of;
  /* In 16 bits, a head does as many FLOPs on a cache as that has bytes. */
  double flop_us =
      section == GIR_FOR_DECODING
          ? times[GIR_ATTENTION_OVERHEAD] / gir_memory_bytes_per_us(gpu)
          : times[GIR_PRODUCTS_OVERHEAD] / gir_product_unit(gpu, GIR_F16, false).flops_per_us;
  double wait_us = sum->of[GIR_SUM_MATMUL_FLOPS] * flop_us - sum->of[GIR_SUM_TIME_US];
  if (wait_us > 0)
    add_wait(sum, section == GIR_FOR_DECODING ? GIR_BOUND_MEMORY : GIR_BOUND_COMPUTE, wait_us);
}

static void predict_section(gir_step_sums *out, gir_step_model *steps, gir_step_section section,
                            extent e) {
  size_t most = steps->kernels.count + 1, count = 0;
  gir_kernel *kernels = malloc(most * sizeof *kernels);
  double *counts = malloc(most * sizeof *counts);
  gir_prediction *predictions = malloc(most * sizeof *predictions);
  steps->failed |= !kernels || !counts || !predictions;
  for (size_t i = 0; kernels && counts && predictions && i < steps->kernels.count; i++) {
    const gir_step_kernel *k = &steps->kernels.items[i];
    if (k->section != (section == GIR_FOR_PROMPTS ? GIR_FOR_DECODING : section))
      continue;
    counts[count] = k->count;
    kernels[count++] = resized(steps, k, e);
  }
  if (count > 0)
    gir_predict_repeated(predictions, steps->model, kernels, counts, count);
  for (size_t i = 0; i < count; i++)
    add_prediction(out, &kernels[i], &predictions[i], counts[i]);
  slow_down(out, steps, section);
  out->of[GIR_BOUND_NONE] = 1; /* Marks it as known. */
  free(kernels);
  free(counts);
  free(predictions);
}

static double grid_size(size_t index) {
  return (index % 2 ? 1.5 : 1) * (double)(INT64_C(1) << (index / 2));
}

typedef struct place {
  size_t index;
  double beyond; /* The share of the way to the next size. */
} place;

static place place_of(double size) {
  int exponent;
  double mantissa = frexp(fmin(fmax(size, 1), grid_size(GIR_GRID_SIZES - 2)), &exponent);
  bool is_upper = mantissa >= 0.75;
  return (place){2 * (size_t)(exponent - 1) + is_upper, 4 * mantissa - 2 - is_upper};
}

static const gir_step_sums *grid_point(gir_step_model *steps, gir_step_section section, size_t row,
                                       size_t column) {
  static const gir_step_sums nothing;
  gir_step_sums **own = &steps->grid[section][row];
  if (!*own)
    *own = GIR_ARENA_NEW(&steps->arena, gir_step_sums,
                         section >= GIR_FOR_DECODING ? GIR_GRID_SIZES : 1);
  steps->failed |= !*own;
  if (!*own)
    return &nothing;
  gir_step_sums *point = &(*own)[column];
  if (point->of[GIR_BOUND_NONE] == 0)
    predict_section(point, steps, section,
                    extent_at(steps, section, grid_size(row), grid_size(column)));
  return point;
}

static void add_sums(gir_step_sums *sum, const gir_step_sums *more, double weight) {
  for (size_t i = GIR_BOUND_NONE + 1; i < GIR_SUM_COUNT; i++)
    sum->of[i] += weight * more->of[i];
}

static void add_section(gir_step_sums *sum, gir_step_model *steps, gir_step_section section,
                        double count, double length, double times) {
  place row = place_of(count), column = place_of(length);
  for (size_t i = 0; count > 0 && times > 0 && i <= (row.beyond > 0); i++)
    for (size_t k = 0; k <= (column.beyond > 0); k++)
      add_sums(sum, grid_point(steps, section, row.index + i, column.index + k),
               times * (i ? row.beyond : 1 - row.beyond) * (k ? column.beyond : 1 - column.beyond));
}

/* Each token of a draft is a pass through one layer and the head, as in EAGLE and DeepSeek. */
static void add_draft(gir_step_sums *sum, gir_step_model *steps, double sequences, double context) {
  double layers = steps->draft_tokens / fmax(steps->layers, 1);
  add_section(sum, steps, GIR_FOR_TOKENS, sequences, 1, layers);
  add_section(sum, steps, GIR_FOR_EXPERTS, sequences * steps->lanes, 1, layers);
  add_section(sum, steps, GIR_FOR_DECODING, sequences, context, layers);
  add_section(sum, steps, GIR_FOR_LOGITS, sequences, 1, steps->draft_tokens);
}

/* CUDA graphs hold only the steps without prompts. */
static void add_overheads(gir_step_sums *sum, const gir_step_model *steps, double sequences,
                          bool has_prompts) {
  const double *us = steps->overheads.of;
  double launches = sum->of[GIR_SUM_LAUNCHES];
  add_wait(sum, GIR_BOUND_LATENCY, sum->of[GIR_SUM_CALLS] * us[GIR_KERNEL_OVERHEAD]);
  if (steps->is_pipelined)
    add_wait(sum, GIR_BOUND_LINK, sum->of[GIR_SUM_TIME_US] * (steps->stretch - 1));
  if (has_prompts || steps->model->settings.launch == GIR_LAUNCH_EAGER)
    add_wait(sum, GIR_BOUND_LAUNCH,
             fmax(launches * us[GIR_LAUNCH_OVERHEAD] - sum->of[GIR_SUM_TIME_US], 0));
  add_wait(sum, GIR_BOUND_LAUNCH, us[GIR_STEP_OVERHEAD] + sequences * us[GIR_SEQUENCE_OVERHEAD]);
}

double gir_time_step(void *state, const gir_step_mix *mix, double times) {
  gir_step_model *steps = state;
  gir_step_sums sum = {0};
  double each = 1 + steps->draft_tokens, sequences = ceil(mix->sequences / steps->lanes);
  double ends = ceil(mix->last_chunks / steps->lanes);
  double past = mix->position - fmin(mix->lane_tokens, steps->prompt_tokens) / 2;
  add_section(&sum, steps, GIR_FOR_TOKENS, sequences * each + mix->lane_tokens, 1, 1);
  add_section(&sum, steps, GIR_FOR_EXPERTS, mix->sequences * each + mix->prompt_tokens, 1, 1);
  add_section(&sum, steps, GIR_FOR_LOGITS, sequences * each + ends, 1, 1);
  add_section(&sum, steps, GIR_FOR_DECODING, sequences, mix->context, 1);
  add_section(&sum, steps, GIR_FOR_PROMPTS, mix->lane_tokens, 1 + past, 1);
  if (steps->draft_tokens > 0)
    add_draft(&sum, steps, sequences, mix->context);
  if (steps->failed)
    return 1;
  add_overheads(&sum, steps, sequences + ends, mix->prompt_tokens > 0);
  add_sums(&steps->run, &sum, times);
  return sum.of[GIR_SUM_TIME_US];
}
