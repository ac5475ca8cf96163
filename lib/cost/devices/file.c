#include "cost/devices/file.h"

#include "cost/devices/calibration.h"
#include "cost/devices/own_constants.h"
#include "support/amount.h"
#include "support/file.h"
#include "support/json_tree.h"
#include "support/text.h"
#include "support/utf8.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <strings.h>

enum { FORMAT_VERSION = 1, MAX_NAME_BYTES = 127 };

/* clang-format off */
static const gir_amount_unit no_units[] = {{""}, {0}};
static const gir_amount_unit watts[] = {{""}, {"W"}, {"kW", 3}, {0}};
static const gir_amount_unit flop_units[] = {
    {""}, {"GFLOPS", 9}, {"TFLOPS", 12}, {"PFLOPS", 15}, {"GFLOP/s", 9}, {"TFLOP/s", 12},
    {"PFLOP/s", 15}, {"teraFLOPS", 12}, {"petaFLOPS", 15}, {"TOPS", 12}, {"POPS", 15}, {0}};
static const gir_amount_unit rate_units[] = {
    {""}, {"GB/s", 9}, {"TB/s", 12}, {"Gb/s", 9, -3}, {"Tb/s", 12, -3}, {"Gbps", 9, -3}, {0}};
/* A datasheet's 80 GB of memory are 80 GiB. */
static const gir_amount_unit size_units[] = {
    {""}, {"KB", 0, 10}, {"MB", 0, 20}, {"GB", 0, 30}, {"TB", 0, 40},
    {"KiB", 0, 10}, {"MiB", 0, 20}, {"GiB", 0, 30}, {"TiB", 0, 40}, {0}};
/* clang-format on */

/* The values that some device could have. Each lower bound lies above what a datasheet's figure
 * would be without its unit. */
typedef struct quantity {
  double min, max;
  const gir_amount_unit *units;
  const char *advice;
} quantity;

static const quantity flop_rate = {1e8, 1e18, flop_units, "write \"67 TFLOPS\", or 67e12"};
static const quantity memory_rate = {1e8, 1e15, rate_units, "write \"3.35 TB/s\", or 3.35e12"};
static const quantity link_rate = {1e7, 1e14, rate_units,
                                   "write \"50 GB/s\", \"400 Gb/s\" or 50e9"};
static const quantity memory_size = {0x1p26, 0x1p50, size_units, "write \"80 GB\", or the bytes"};
static const quantity cache_size = {0x1p18, 0x1p34, size_units, "write \"50 MB\", or the bytes"};
static const quantity power = {1, 2e4, watts, "it is in watts"};
static const quantity sm_count = {1, 2048, no_units,
                                  "it counts SMs or compute units, not CUDA cores"};
static const quantity gpu_count = {1, 65536, no_units, "it counts the GPUs that share fast links"};

typedef struct figure {
  const char *key;
  size_t offset;
  double scale; /* Of the file's unit to one of the field's; 0 for a count, which is an int64_t. */
  const quantity *quantity;
  enum { OPTIONAL, GUESSED, REQUIRED } need;
} figure;

#define FIELD(name) offsetof(gir_gpu, name)
static const figure figures[] = {
    {"sms", FIELD(sms), 0, &sm_count, GUESSED},
    {"f32_flop_per_s", FIELD(f32_tflops), 1e12, &flop_rate, REQUIRED},
    {"f32_matrix_flop_per_s", FIELD(f32_matrix_tflops), 1e12, &flop_rate},
    {"tf32_flop_per_s", FIELD(tf32_tflops), 1e12, &flop_rate},
    {"f16_flop_per_s", FIELD(f16_tflops), 1e12, &flop_rate},
    {"f8_flop_per_s", FIELD(f8_tflops), 1e12, &flop_rate},
    {"f4_flop_per_s", FIELD(f4_tflops), 1e12, &flop_rate},
    {"f64_flop_per_s", FIELD(f64_tflops), 1e12, &flop_rate},
    {"f64_matrix_flop_per_s", FIELD(f64_matrix_tflops), 1e12, &flop_rate},
    {"i8_op_per_s", FIELD(i8_tops), 1e12, &flop_rate},
    {"mem_bytes_per_s", FIELD(memory_gb_per_s), 1e9, &memory_rate, REQUIRED},
    {"mem_bytes", FIELD(memory_gib), 0x1p30, &memory_size, REQUIRED},
    {"l2_bytes", FIELD(l2_mib), 0x1p20, &cache_size, GUESSED},
    {"link_bytes_per_s", FIELD(link_gb_per_s), 1e9, &link_rate},
    {"net_bytes_per_s", FIELD(net_gb_per_s), 1e9, &link_rate},
    {"gpus_per_node", FIELD(gpus_per_node), 0, &gpu_count},
    {"power_w", FIELD(watts), 1, &power, GUESSED},
};
static const char *const other_keys[] = {
    "version",          "name",      "alias",       "base", "arch", "note",
    "measured_network", "constants", "measurements"};

static double get(const gir_gpu *gpu, const figure *f) {
  const void *field = (const char *)gpu + f->offset;
  return f->scale == 0 ? (double)*(const int64_t *)field : *(const double *)field * f->scale;
}

static void set(gir_gpu *gpu, const figure *f, double value) {
  void *field = (char *)gpu + f->offset;
  if (f->scale == 0)
    *(int64_t *)field = (int64_t)value;
  else
    *(double *)field = value / f->scale;
}

/* Typical of recent GPUs, whose SMs each do 256 FLOPs in a cycle. */
enum { RECENT_MHZ = 1900, BOARD_WATTS = 100, WATTS_PER_TFLOPS = 3 };
#define SM_TFLOPS (256 * RECENT_MHZ / 1e6)
#define SM_L2_MIB 0.375
#define WATTS_PER_GB_PER_S 0.1

/* The highest among the table's GPUs of this architecture. */
static double usual_boost_mhz(const char *arch) {
  double mhz = 0;
  const gir_gpu *gpu;
  for (size_t i = 0; (gpu = gir_gpu_at(i)); i++)
    if (strcmp(gpu->arch, arch) == 0)
      mhz = fmax(mhz, gpu->boost_mhz);
  return mhz > 0 ? mhz : RECENT_MHZ;
}

void gir_guess_missing_figures(gir_gpu *gpu) {
  if (gpu->sms == 0)
    gpu->sms = (int64_t)fmin(ceil(gpu->f32_tflops / SM_TFLOPS), sm_count.max);
  if (gpu->l2_mib == 0)
    gpu->l2_mib = fmax(round((double)gpu->sms * SM_L2_MIB), 1);
  if (gpu->watts == 0)
    gpu->watts = fmin(round(BOARD_WATTS + gpu->f32_tflops * WATTS_PER_TFLOPS +
                            gpu->memory_gb_per_s * WATTS_PER_GB_PER_S),
                      power.max);
  if (!gpu->base)
    gpu->boost_mhz = usual_boost_mhz(gpu->arch);
  if (gpu->gpus_per_node == 0)
    gpu->gpus_per_node = GIR_USUAL_GPUS_PER_NODE;
}

typedef struct reader {
  const gir_json *root;
  gir_gpu *gpu;
  gir_arena *arena;
  const char *path;
  gir_location where;
  gir_diags *diags;
} reader;

/* A row of a table may come with its numbers as strings and its gaps as "", null or NaN, which all
 * give 0. False for any other value. */
static bool as_number(double *out, const gir_json *value, const gir_amount_unit *units) {
  *out = 0;
  if (value->kind != GIR_JSON_NUMBER && value->kind != GIR_JSON_STRING)
    return gir_json_is_null(value);
  return !*value->text || strcmp(value->text, "NaN") == 0 ||
         gir_parse_amount(out, gir_text_of(value->text), units);
}

static const char *key_at(size_t index) {
  if (index < GIR_COUNT_OF(other_keys))
    return other_keys[index];
  index -= GIR_COUNT_OF(other_keys);
  return index < GIR_COUNT_OF(figures) ? figures[index].key : NULL;
}

static gir_status refuse_key(const reader *r, const char *key) {
  if (gir_json_member(r->root, "devices")->count > 0)
    return gir_error(r->diags, r->where,
                     "this lists several devices; a device file is one of them");
  gir_buffer known = {0};
  for (size_t i = 0; key_at(i); i++)
    gir_buffer_format(&known, "%s%s", i ? ", " : "", key_at(i));
  gir_status status =
      gir_error(r->diags, r->where, "a device file has no key '%s'; its keys are %s", key,
                gir_buffer_c_string(&known));
  gir_buffer_free(&known);
  return status;
}

/* A misspelt key would otherwise give a wrong time in silence. */
static gir_status check_keys(const reader *r) {
  if (r->root->kind != GIR_JSON_BEGIN_OBJECT)
    return gir_error(r->diags, r->where, "a device file is one JSON object");
  const gir_json *version = gir_json_member(r->root, "version");
  double number;
  if (!gir_json_is_null(version) &&
      (!as_number(&number, version, no_units) || number != FORMAT_VERSION))
    return gir_error(r->diags, r->where, "%s",
                     number > FORMAT_VERSION
                         ? "this device file comes from a later gir; upgrade gir"
                         : "'version' must be the number 1");
  GIR_FOR_EACH_JSON (member, r->root) {
    size_t i = 0;
    while (key_at(i) && strcmp(key_at(i), member->key) != 0)
      i++;
    if (!key_at(i))
      return refuse_key(r, member->key);
    if (gir_json_member(r->root, member->key) != member)
      return gir_error(r->diags, r->where, "'%s' is given twice", member->key);
  }
  return GIR_OK;
}

static bool has_key(const reader *r, const char *key) {
  return *gir_json_member(r->root, key)->key;
}

/* Leaves *out alone if there is no such text. */
static gir_status read_text(const char **out, const reader *r, const char *key) {
  const gir_json *value = gir_json_member(r->root, key);
  const char *text = gir_json_text(value);
  bool is_plain = strlen(text) <= MAX_NAME_BYTES;
  for (size_t at = 0, length = 0; is_plain && text[at]; at += length) {
    length = gir_utf8_printable_length(gir_text_of(text + at));
    is_plain = length > 0;
  }
  if (!is_plain || (value->kind != GIR_JSON_STRING && !gir_json_is_null(value)))
    return gir_error(r->diags, r->where, "'%s' must be one line of text, of at most %d bytes", key,
                     MAX_NAME_BYTES);
  if (*text)
    *out = text;
  return GIR_OK;
}

/* NVIDIA writes one architecture as sm_90, sm90, sm_90a and 9.0. 0 for any other text. */
static unsigned compute_capability(const char *arch) {
  char major[3], minor[2], digits[4], rest[2];
  if (sscanf(arch, "%2[0-9].%1[0-9]%1c", major, minor, rest) == 2)
    return (unsigned)(10 * strtoul(major, NULL, 10) + strtoul(minor, NULL, 10));
  if (strncasecmp(arch, "sm", 2) == 0 &&
      sscanf(arch + 2 + (arch[2] == '_'), "%3[0-9]", digits) == 1)
    return (unsigned)strtoul(digits, NULL, 10);
  return 0;
}

static gir_status read_arch(const reader *r) {
  const char **arch = &r->gpu->arch;
  const gir_json *value = gir_json_member(r->root, "arch");
  if (value->kind == GIR_JSON_NUMBER)
    *arch = value->text;
  else
    GIR_TRY(read_text(arch, r, "arch"));
  const char *amd_number = gir_after_prefix(*arch, "gfx");
  if (!**arch || gir_gpu_is_cpu(r->gpu) || (amd_number && isdigit((unsigned char)*amd_number)))
    return GIR_OK;
  if (compute_capability(*arch) == 0)
    return gir_error(r->diags, r->where,
                     "'arch' is a compute capability such as sm_90 or 9.0, or AMD's gfx942, not "
                     "'%s'; leave it out for any other",
                     *arch);
  char name[16];
  snprintf(name, sizeof name, "sm_%u", compute_capability(*arch));
  *arch = gir_arena_string(r->arena, gir_text_of(name));
  return *arch ? GIR_OK : gir_out_of_memory(r->diags);
}

/* Reports print a device's name as it is. NULL if memory is short. */
static const char *name_after_file(const reader *r) {
  gir_buffer shown = {0};
  gir_buffer_printable(&shown, gir_text_of(gir_path_file_name(r->path)));
  const char *name =
      shown.failed
          ? NULL
          : gir_arena_string(r->arena, (gir_text){gir_buffer_c_string(&shown), shown.size});
  gir_buffer_free(&shown);
  return name;
}

/* Starts the GPU as its base, which a name from the table implies. */
static gir_status read_identity(const reader *r) {
  const char *name = NULL, *base_name = NULL;
  GIR_TRY(read_text(&name, r, "name"));
  GIR_TRY(read_text(&base_name, r, "base"));
  const gir_gpu *base = base_name || name ? gir_gpu_look_up(base_name ? base_name : name) : NULL;
  if (base_name && !base)
    return gir_error(r->diags, r->where, "the base '%s' is not in gcost --list-devices", base_name);
  gir_gpu *gpu = r->gpu;
  *gpu = base ? *base : (gir_gpu){.arch = ""};
  gpu->base = base ? base->name : NULL;
  gpu->alias = NULL;
  gpu->name = name ? name : name_after_file(r);
  if (!gpu->name)
    return gir_out_of_memory(r->diags);
  GIR_TRY(read_arch(r));
  /* A copy of one GPU's file that was edited into another design must not keep its constants. */
  if (base && strcmp(gpu->arch, base->arch) != 0) {
    gpu->base = NULL;
    gpu->has_direct_links = false;
  }
  return GIR_OK;
}

static gir_status read_figure(const reader *r, const figure *f) {
  double value = get(r->gpu, f);
  if (has_key(r, f->key)) {
    const gir_json *given = gir_json_member(r->root, f->key);
    const quantity *q = f->quantity;
    bool is_number = as_number(&value, given, q->units);
    if (!is_number && given->kind != GIR_JSON_NUMBER && given->kind != GIR_JSON_STRING)
      return gir_error(r->diags, r->where, "'%s' must be a number: %s", f->key, q->advice);
    bool is_plausible =
        value >= q->min && value <= q->max && (f->scale != 0 || value == floor(value));
    if (!is_number || (value != 0 && !is_plausible))
      return gir_error(r->diags, r->where, "'%s' cannot be %.40s: %s", f->key, given->text,
                       q->advice);
    set(r->gpu, f, value);
  }
  if (value == 0 && f->need == REQUIRED)
    return gir_error(r->diags, r->where, "'%s' is missing: %s", f->key, f->quantity->advice);
  return GIR_OK;
}

static gir_status read_network(const reader *r) {
  const gir_json *flag = gir_json_member(r->root, "measured_network");
  bool was_measured = r->gpu->base && strcmp(r->gpu->base, GIR_SLOW_CLUSTER_GPU) == 0;
  r->gpu->has_measured_network = flag->kind == GIR_JSON_TRUE && was_measured;
  if (r->gpu->has_measured_network || flag->kind == GIR_JSON_FALSE || gir_json_is_null(flag))
    return GIR_OK;
  return gir_error(r->diags, r->where,
                   "'measured_network' is false, or true for the base " GIR_SLOW_CLUSTER_GPU);
}

/* A base lends its peaks and its L2 SM by SM, so that more SMs make a larger GPU, not slower SMs.
 */
static void scale_lent_figures(const reader *r, int64_t base_sms) {
  if (base_sms == 0 || r->gpu->sms == 0 || r->gpu->sms == base_sms)
    return;
  for (const figure *f = figures; f < figures + GIR_COUNT_OF(figures); f++)
    if ((f->quantity == &flop_rate || f->quantity == &cache_size) && !has_key(r, f->key))
      set(r->gpu, f, get(r->gpu, f) * (double)r->gpu->sms / (double)base_sms);
}

static void remark_on_gaps(const reader *r, const gir_gpu *given) {
  for (const figure *f = figures; f < figures + GIR_COUNT_OF(figures); f++)
    if (f->need == GUESSED && get(given, f) == 0)
      gir_remark(r->diags, r->where, "'%s' is missing and was taken as %.0f", f->key,
                 get(r->gpu, f));
  if (!r->gpu->base && !has_key(r, "f16_flop_per_s"))
    gir_remark(r->diags, r->where,
               "'f16_flop_per_s' is missing, so f16 and bf16 run at f32's rate");
}

static gir_status read_figures(const reader *r) {
  gir_status status = GIR_OK;
  int64_t base_sms = r->gpu->sms;
  for (size_t i = 0; i < GIR_COUNT_OF(figures); i++)
    if (read_figure(r, &figures[i]) != GIR_OK)
      status = GIR_ERROR;
  GIR_TRY(status);
  scale_lent_figures(r, base_sms);
  GIR_TRY(read_network(r));
  gir_gpu given = *r->gpu;
  gir_guess_missing_figures(r->gpu);
  if (!gir_gpu_is_cpu(r->gpu))
    remark_on_gaps(r, &given);
  if (r->gpu->link_gb_per_s > r->gpu->memory_gb_per_s)
    gir_warning(
        r->diags, r->where,
        "'link_bytes_per_s' is above the memory's rate; it is for one GPU in one direction");
  return GIR_OK;
}

static gir_status read_measurements(const reader *r) {
  const gir_json *list = gir_json_member(r->root, "measurements");
  if ((list->kind != GIR_JSON_BEGIN_ARRAY && !gir_json_is_null(list)) ||
      list->count > GIR_MAX_SAMPLES)
    return gir_error(r->diags, r->where, "'measurements' must be a list of at most %d",
                     GIR_MAX_SAMPLES);
  if (list->count == 0)
    return GIR_OK;
  gir_sample *samples = GIR_ARENA_NEW(r->arena, gir_sample, list->count);
  if (!samples)
    return gir_out_of_memory(r->diags);
  for (size_t i = 0; i < list->count; i++) {
    gir_sample *sample = &samples[i];
    sample->op = gir_json_text(gir_json_member(&list->items[i], "op"));
    const gir_json *recorded = gir_json_member(&list->items[i], "call");
    gir_op_call *call = recorded->count > 0 ? GIR_ARENA_NEW(r->arena, gir_op_call, 1) : NULL;
    if (recorded->count > 0 && !(call && gir_call_read(call, r->arena, recorded)))
      return gir_out_of_memory(r->diags);
    sample->call = call;
    gir_json_as_integer(&sample->step, gir_json_member(&list->items[i], "step"));
    gir_json_as_integer(&sample->count, gir_json_member(&list->items[i], "count"));
    sample->count = gir_max_i64(sample->count, 1);
    if (!as_number(&sample->time_us, gir_json_member(&list->items[i], "time_us"), no_units) ||
        (!*sample->op && !call) || !gir_is_plausible_time(sample->time_us))
      return gir_error(
          r->diags, r->where,
          "measurement %zu needs a graph in 'op', or a 'call', and a positive 'time_us'", i + 1);
  }
  gir_timed_kernels kernels;
  GIR_TRY(gir_describe_samples(&kernels, r->arena, (gir_samples){samples, list->count}, r->where,
                               r->diags));
  r->gpu->calibration = gir_calibration_fit(r->arena, r->gpu, kernels);
  return r->gpu->calibration ? GIR_OK : gir_out_of_memory(r->diags);
}

gir_status gir_device_file_read(gir_gpu *out, gir_arena *arena, const char *path,
                                gir_diags *diags) {
  gir_file file;
  GIR_TRY(gir_file_open(&file, path, diags));
  reader r = {NULL, out, arena, path, GIR_IN_FILE(path), diags};
  gir_status status =
      gir_json_parse(&r.root, arena, file.contents, "the device file", diags, r.where);
  gir_file_close(&file);
  GIR_TRY(status);
  GIR_TRY(check_keys(&r));
  GIR_TRY(read_identity(&r));
  GIR_TRY(read_figures(&r));
  GIR_TRY(gir_read_own_constants(out, arena, gir_json_member(r.root, "constants"), r.where, diags));
  return read_measurements(&r);
}

void gir_device_file_write(gir_json_writer *json, const gir_gpu *gpu, const char *note,
                           gir_samples samples) {
  gir_json_begin_object(json, NULL);
  gir_json_write_integer(json, "version", FORMAT_VERSION);
  gir_json_write_string(json, "name", gpu->name);
  if (gpu->alias)
    gir_json_write_string(json, "alias", gpu->alias);
  if (note)
    gir_json_write_string(json, "note", note);
  if (gpu->base)
    gir_json_write_string(json, "base", gpu->base);
  gir_json_write_string(json, "arch", gpu->arch);
  for (const figure *f = figures; f < figures + GIR_COUNT_OF(figures); f++) {
    if (get(gpu, f) > 0)
      gir_json_write_integer(json, f->key, llround(get(gpu, f)));
    else
      gir_json_write_null(json, f->key);
  }
  if (gpu->has_measured_network)
    gir_json_write_bool(json, "measured_network", true);
  gir_write_own_constants(json, gpu);
  if (samples.count > 0) {
    gir_json_begin_array(json, "measurements");
    for (size_t i = 0; i < samples.count; i++) {
      gir_json_begin_object(json, NULL);
      gir_json_write_real(json, "time_us", samples.items[i].time_us);
      if (samples.items[i].call) {
        gir_json_write_integer(json, "step", samples.items[i].step);
        gir_json_write_integer(json, "count", samples.items[i].count);
        gir_call_write(json, "call", samples.items[i].call);
      } else {
        gir_json_write_string(json, "op", samples.items[i].op);
      }
      gir_json_end_object(json);
    }
    gir_json_end_array(json);
  }
  gir_json_end_object(json);
}
