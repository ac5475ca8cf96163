#include "cost/scenario/values.h"

#include "support/amount.h"
#include "support/text.h"
#include "support/words.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>

static gir_status refuse(const gir_typed_value *typed, const char *expected) {
  return gir_usage_error(typed->diags, "--%s takes %s, not '%s'", typed->def->name, expected,
                         typed->text);
}

static gir_text trim(gir_text text) {
  while (text.size > 0 && isspace((unsigned char)text.data[0]))
    gir_text_take(&text, 1);
  while (text.size > 0 && isspace((unsigned char)text.data[text.size - 1]))
    text.size--;
  return text;
}

/* Gives the text up to a separator, and moves past that. *rest becomes NULL after the last. */
static gir_text take_until(const char **rest, const char *separators) {
  gir_text item = {*rest, strcspn(*rest, separators)};
  *rest = item.data[item.size] ? item.data + item.size + 1 : NULL;
  return trim(item);
}

bool gir_parse_count(int64_t *out, const char *text, size_t size) {
  gir_text digits = trim((gir_text){text, size});
  int unit = digits.size ? tolower((unsigned char)digits.data[digits.size - 1]) : 0;
  int64_t scale = unit == 'k' ? 1 << 10 : unit == 'm' ? 1 << 20 : 1;
  digits.size -= scale > 1;
  *out = gir_text_to_count(digits);
  return *out >= 0 && gir_checked_mul(out, *out, scale);
}

gir_status gir_read_flag(void *field, const gir_typed_value *typed) {
  (void)typed;
  *(gir_flag_option *)field = true;
  return GIR_OK;
}

gir_status gir_read_text(void *field, const gir_typed_value *typed) {
  *(gir_text_option *)field = typed->text;
  return GIR_OK;
}

gir_status gir_read_number(void *field, const gir_typed_value *typed) {
  gir_number_option *number = field;
  if (gir_parse_count(number, typed->text, strlen(typed->text)) && *number >= 1 &&
      *number <= typed->def->most)
    return GIR_OK;
  return gir_usage_error(typed->diags, "--%s takes a whole number from 1 to %" PRId64 ", not '%s'",
                         typed->def->name, typed->def->most, typed->text);
}

gir_status gir_read_rate(void *field, const gir_typed_value *typed) {
  static const gir_amount_unit units[] = {{""},     {"GB/s"}, {"Gb/s", 0, -3}, {"Gbps", 0, -3},
                                          {"GBps"}, {0}};
  gir_rate_option *rate = field;
  if (gir_parse_amount(rate, gir_text_of(typed->text), units) && *rate >= 0.01 && *rate <= 1e5)
    return GIR_OK;
  return refuse(typed, "the GB/s of each GPU's network card, such as 50 or 400Gb/s");
}

gir_status gir_read_price(void *field, const gir_typed_value *typed) {
  static const gir_amount_unit units[] = {{""}, {"USD"}, {"$"}, {"/h"}, {"/hr"}, {0}};
  gir_price_option *price = field;
  const char *text = typed->text + (typed->text[0] == '$');
  if (gir_parse_amount(price, gir_text_of(text), units) && *price > 0 && *price <= 1e6)
    return GIR_OK;
  return refuse(typed, "the dollars that a GPU costs for an hour, such as 2.50");
}

gir_status gir_read_count(void *field, const gir_typed_value *typed) {
  static const gir_amount_unit units[] = {{""},     {"K", 3},  {"M", 6}, {"B", 9},
                                          {"G", 9}, {"T", 12}, {0}};
  gir_count_option *count = field;
  if (gir_parse_amount(count, gir_text_of(typed->text), units) && *count >= 1 && *count <= 1e21)
    return GIR_OK;
  return refuse(typed, "a count, such as 300B, 15T or 2e12");
}

gir_status gir_read_frequency(void *field, const gir_typed_value *typed) {
  static const gir_amount_unit units[] = {{""}, {"/s"}, {"rps"}, {"qps"}, {0}};
  gir_frequency_option *rate = field;
  if (gir_parse_amount(rate, gir_text_of(typed->text), units) && *rate >= 1e-4 && *rate <= 1e6)
    return GIR_OK;
  return refuse(typed, "requests a second, from 0.0001 to a million");
}

gir_status gir_read_share(void *field, const gir_typed_value *typed) {
  static const gir_amount_unit units[] = {{""}, {"%", -2}, {0}};
  gir_share_option *share = field;
  if (gir_parse_amount(share, gir_text_of(typed->text), units) && *share <= 1)
    return GIR_OK;
  return refuse(typed, "a share from 0 to 1, such as 0.8 or 80%");
}

gir_status gir_read_list(void *field, const gir_typed_value *typed) {
  gir_list_option *list = field;
  const char **items = GIR_ARENA_NEW(typed->arena, const char *, list->count + 1);
  if (!items)
    return gir_out_of_memory(typed->diags);
  for (size_t i = 0; i < list->count; i++)
    items[i] = list->items[i];
  items[list->count] = typed->text;
  *list = (gir_list_option){items, list->count + 1};
  return GIR_OK;
}

gir_text gir_nth_choice(const char *choices, unsigned index) {
  gir_text choice = take_until(&choices, "|");
  while (index-- > 0)
    choice = choices ? take_until(&choices, "|") : gir_text_of("");
  return choice;
}

static bool is_synonym(gir_text word, gir_text choice) {
  static const char *const synonyms[][2] = {
      {"f16", "fp16 float16 half"},
      {"bf16", "bfloat16"},
      {"f32", "fp32 float32 float"},
      {"f64", "fp64 float64 double"},
      {"int8", "i8 8bit 8-bit"},
      {"int4", "i4 4bit 4-bit"},
      {"fp8", "f8 float8 f8e4m3 float8-e4m3fn"},
      {"fused", "sdpa"},
      {"flash", "flash-attention-2"},
      {"graph", "cuda-graph cudagraph"},
      {"padding", "padded"},
      {"attention", "selective"},
      {"pytorch", "torch"},
      {"compile", "torch.compile torch-compile inductor compiled"},
      {"megatron", "megatron-lm"},
      {"adamw", "adam adamw-torch adamw-foreach"},
      {"adamw-fused", "adam-fused fused-adam fused-adamw adamw-torch-fused"},
      {"adamw-8bit", "adam-8bit adam8bit adamw8bit adamw-bnb-8bit paged-adamw-8bit pagedadamw8bit"},
      {"fused-cross-entropy", "fused-ce fused-linear-cross-entropy chunked-cross-entropy"},
      {"cross-entropy", "crossentropy crossentropyloss ce"},
  };
  for (size_t i = 0; i < GIR_COUNT_OF(synonyms); i++)
    if (gir_text_is(choice, synonyms[i][0]) && gir_is_among(word, synonyms[i][1]))
      return true;
  return false;
}

bool gir_match_choice(unsigned *out, const char *choices, const char *typed) {
  char plain[32] = "";
  gir_text given = trim(gir_text_of(typed));
  if (given.size >= sizeof plain)
    return false;
  for (size_t i = 0; i < given.size; i++)
    plain[i] = (char)(given.data[i] == '_' ? '-' : tolower((unsigned char)given.data[i]));
  /* As in torch.bfloat16 and torch.optim.AdamW. */
  bool is_qualified = gir_after_prefix(plain, "torch.");
  gir_text word = gir_text_of(is_qualified ? strrchr(plain, '.') + 1 : plain);
  for (*out = 0; choices; ++*out) {
    gir_text choice = take_until(&choices, "|");
    if (gir_text_equal(word, choice) || is_synonym(word, choice))
      return true;
  }
  return false;
}

/* What goes before an item of "a, b or c". */
static const char *separator(size_t index, bool is_last, const char *before_last) {
  return index == 0 ? "" : is_last ? before_last : ", ";
}

gir_status gir_read_choice(void *field, const gir_typed_value *typed) {
  if (gir_match_choice(field, typed->def->argument, typed->text))
    return GIR_OK;
  gir_buffer expected = {0};
  const char *rest = typed->def->argument;
  for (size_t i = 0; rest; i++) {
    gir_text choice = take_until(&rest, "|");
    gir_buffer_format(&expected, "%s%.*s", separator(i, !rest, " or "), GIR_TEXT_ARGS(choice));
  }
  gir_status status = refuse(typed, gir_buffer_c_string(&expected));
  gir_buffer_free(&expected);
  return status;
}

/* Moves *rest past one "NAME=VALUE" of a list with commas. False if that has another form. */
static bool take_pair(gir_text *name, gir_text *value, const char **rest) {
  *name = take_until(rest, "=,");
  if (name->size == 0 || !*rest || (*rest)[-1] != '=')
    return false;
  *value = take_until(rest, ",");
  return true;
}

static gir_status refuse_axis(const gir_typed_value *typed, gir_text name) {
  gir_buffer axes = {0};
  for (gir_parallel_axis axis = 0; axis < GIR_PARALLEL_AXES; axis++)
    gir_buffer_format(&axes, "%s%s (%s)", separator(axis, axis + 1 == GIR_PARALLEL_AXES, " and "),
                      gir_parallel_axes[axis].name, gir_parallel_axes[axis].meaning);
  gir_status status = gir_usage_error(typed->diags, "--mesh has no axis '%.*s'; the axes are %s",
                                      GIR_TEXT_ARGS(name), gir_buffer_c_string(&axes));
  gir_buffer_free(&axes);
  return status;
}

gir_status gir_read_mesh(void *field, const gir_typed_value *typed) {
  gir_mesh_option *mesh = field, named = {0};
  for (const char *rest = typed->text; rest;) {
    gir_text name, value;
    int64_t size;
    if (!take_pair(&name, &value, &rest) || !gir_parse_count(&size, value.data, value.size))
      return refuse(typed, "axes and their sizes, as in dp=4,tp=2,pp=2");
    gir_parallel_axis axis = gir_find_parallel_axis(name);
    if (axis == GIR_PARALLEL_AXES)
      return refuse_axis(typed, name);
    if (named.of[axis])
      return gir_usage_error(typed->diags, "--mesh gives %.*s twice", GIR_TEXT_ARGS(name));
    if (size < 1 || size > GIR_MAX_DEVICES)
      return gir_usage_error(typed->diags, "--mesh needs %.*s to be from 1 to %d, not %" PRId64,
                             GIR_TEXT_ARGS(name), GIR_MAX_DEVICES, size);
    mesh->of[axis] = named.of[axis] = size;
  }
  return GIR_OK;
}

/* Whether the values only rise once each second one is taken as the end of the one before it, as in
 * 8,192,16,384. */
static bool rises_in_pairs(const gir_sweep_option *sweep) {
  const int64_t *values = sweep->values;
  bool rises = sweep->count % 2 == 0, falls = false;
  for (size_t i = 0; rises && i < sweep->count; i += 2) {
    rises = values[i + 1] >= 100 && values[i + 1] < 1000 && (i == 0 || values[i] > values[i - 2]);
    falls |= i > 0 && values[i] < values[i - 1];
  }
  return rises && falls;
}

gir_status gir_read_sweep(void *field, const gir_typed_value *typed) {
  static const char expected[] = "a dim and its values, as in batch=1,2,4";
  gir_sweep_option *sweep = field;
  const char *equals = strrchr(typed->text, '=');
  if (!equals || equals == typed->text)
    return refuse(typed, expected);
  gir_text dim = trim((gir_text){typed->text, (size_t)(equals - typed->text)});
  if (sweep->dim && !gir_text_is(dim, sweep->dim))
    return gir_usage_error(typed->diags, "--sweep can vary only one dim");
  int64_t *values = GIR_ARENA_NEW(typed->arena, int64_t, strlen(equals));
  *sweep = (gir_sweep_option){gir_arena_string(typed->arena, dim), values};
  if (!sweep->dim || !values)
    return gir_out_of_memory(typed->diags);
  bool has_thousands = false;
  for (const char *rest = equals + 1; rest;) {
    gir_text item = take_until(&rest, ",");
    has_thousands |= sweep->count > 0 && item.size == 3 && item.data[0] == '0';
    if (!gir_parse_count(&values[sweep->count++], item.data, item.size))
      return refuse(typed, expected);
  }
  if (has_thousands || rises_in_pairs(sweep))
    return refuse(typed, "values without commas for thousands, as in seq=1024,2048 or seq=1k,2k");
  return GIR_OK;
}

typedef struct quantity {
  const char *expected;
  gir_amount_unit units[20];
} quantity;

// clang-format off
static const quantity size = {"a size, such as memory=40GiB, 500MB or a number of bytes", {
    {""}, {"B"}, {"kB", 3}, {"MB", 6}, {"GB", 9}, {"TB", 12}, {"k", 3}, {"M", 6}, {"G", 9}, {"T", 12},
    {"KiB", 0, 10}, {"MiB", 0, 20}, {"GiB", 0, 30}, {"TiB", 0, 40},
    {"Ki", 0, 10}, {"Mi", 0, 20}, {"Gi", 0, 30}, {"Ti", 0, 40}}};
static const quantity duration = {"a time with its unit (ns, us, ms or s), such as time=25ms", {
    {"ns", -3}, {"us"}, {"\u00b5s"}, {"ms", 3}, {"s", 6}, {"sec", 6}}};
static const quantity amount = {"a count, such as flops=1.5T, params=8B or kernels=500", {
    {""}, {"k", 3}, {"M", 6}, {"G", 9}, {"B", 9}, {"T", 12}, {"P", 15}}};
// clang-format on

gir_status gir_read_size(void *field, const gir_typed_value *typed) {
  double bytes;
  /* A smaller number is one whose unit was forgotten. */
  if (!gir_parse_amount(&bytes, gir_text_of(typed->text), size.units) || bytes < 1e6 ||
      bytes > 1e15)
    return refuse(typed, "a size from 1MB to 1000TB, such as 23GiB");
  *(gir_size_option *)field = (int64_t)bytes;
  return GIR_OK;
}

#define BUDGET_NAMES "memory|needed|tensors|time|flops|params|kernels|ttft|tpot"

/* In the order of the names, but for the last two, which are no totals. */
static const struct {
  gir_figure figure;
  const quantity *of;
} budget_items[] = {{GIR_FIGURE_NEEDED_BYTES, &size}, {GIR_FIGURE_NEEDED_BYTES, &size},
                    {GIR_FIGURE_PEAK_BYTES, &size},   {GIR_FIGURE_TIME_US, &duration},
                    {GIR_FIGURE_FLOPS, &amount},      {GIR_FIGURE_PARAMS, &amount},
                    {GIR_FIGURE_KERNELS, &amount}};

gir_status gir_read_budget(void *field, const gir_typed_value *typed) {
  gir_budget_option *budget = field;
  for (const char *rest = typed->text; rest;) {
    gir_text name, value;
    const char *word =
        take_pair(&name, &value, &rest) ? gir_arena_string(typed->arena, name) : NULL;
    unsigned item;
    double limit;
    if (!word || !gir_match_choice(&item, BUDGET_NAMES, word))
      return refuse(typed,
                    "limits such as memory=40GiB,time=25ms, on memory, tensors, time, flops, "
                    "params, kernels, ttft or tpot");
    if (item >= GIR_COUNT_OF(budget_items)) {
      double *latency_us = item == GIR_COUNT_OF(budget_items) ? &budget->ttft_us : &budget->tpot_us;
      if (!gir_parse_amount(&limit, value, duration.units) || limit == 0)
        return refuse(typed, "a time above 0 with its unit, such as ttft=1s,tpot=50ms");
      *latency_us = *latency_us > 0 ? fmin(*latency_us, limit) : limit;
      continue;
    }
    if (!gir_parse_amount(&limit, value, budget_items[item].of->units))
      return refuse(typed, budget_items[item].of->expected);
    gir_figure figure = budget_items[item].figure;
    budget->limits[figure] = budget->is_set[figure] ? fmin(budget->limits[figure], limit) : limit;
    budget->is_set[figure] = true;
  }
  return GIR_OK;
}

gir_status gir_read_overheads(void *field, const gir_typed_value *typed) {
  gir_overheads_option *overheads = field;
  for (const char *rest = typed->text; rest;) {
    gir_text name, value;
    const char *word =
        take_pair(&name, &value, &rest) ? gir_arena_string(typed->arena, name) : NULL;
    unsigned item;
    if (!word || !gir_match_choice(&item, GIR_OVERHEAD_NAMES, word) ||
        !gir_parse_amount(&overheads->values.of[item], value,
                          item < GIR_WAIT_OVERHEAD ? duration.units : amount.units) ||
        overheads->values.of[item] > 1e8)
      return refuse(typed, "times up to 100s for step, sequence, kernel, launch or request, and "
                           "numbers for wait, products or attention, as in step=1ms,wait=10");
    overheads->is_set[item] = true;
  }
  return GIR_OK;
}
