#include "measure/meter.h"

#include "ir/bind.h"
#include "kernels/open.h"
#include "measure/cache.h"
#include "measure/stopwatch.h"
#include "ops/emit.h"

#include <math.h>
#include <stdio.h>

/* A product that reaches this share of a large matmul's rate may meet a GPU's power limit. */
#define HEAVY_SHARE 0.4

/* Each is 0 until it is probed, and negative if it cannot be. */
typedef struct roofline {
  double flops_per_us[GIR_DTYPE_COUNT], tf32_flops_per_us;
  double bytes_per_us;
} roofline;

struct gir_meter {
  gir_meter_options options;
  gir_device *device; /* NULL if it is elsewhere. */
  gir_device_info info;
  bool is_gpu;
  gir_ranks ranks;
  gir_fabric *fabric; /* NULL unless the device is a GPU, and here. */
  gir_cache *cache;
  gir_interner keys;
  GIR_VEC(gir_measurement) known; /* By key id. */
  roofline peaks;
};

static gir_status find_cached_gpu(gir_meter *meter, const char *name, gir_diags *absence,
                                  gir_diags *diags) {
  bool found;
  bool is_cuda = gir_text_starts_with(gir_text_of(name), "cuda");
  GIR_TRY(gir_cache_find_gpu(&found, &meter->info, meter->cache, is_cuda ? "" : name, diags));
  if (found) {
    gir_remark(diags, GIR_IN_FILE(gir_cache_path(meter->cache)),
               "nothing is run here; these times were measured earlier on %s", meter->info.name);
    return GIR_OK;
  }
  if (is_cuda)
    gir_diags_move(diags, absence);
  else
    gir_report(diags, GIR_SEVERITY_ERROR, GIR_NOWHERE,
               "cannot measure on '%s': it is not cpu or cuda[:N], nor a GPU in the cache", name);
  return GIR_ERROR_DEVICE;
}

/* A rank that is told no GPU takes the one of its number, unless its launcher shows it fewer. */
static bool open_own_gpu(gir_meter *meter) {
  const char *given = meter->options.device;
  char name[32];
  snprintf(name, sizeof name, "cuda:%d", meter->ranks.local_rank);
  return meter->ranks.count > 1 && (!given || strcmp(given, "cuda") == 0) &&
         gir_device_open(&meter->device, name, meter->options.threads, NULL) == GIR_OK;
}

static gir_status open_device(gir_meter *meter, gir_diags *diags) {
  const char *name = meter->options.device;
  size_t threads = meter->options.threads;
  if (open_own_gpu(meter))
    name = NULL;
  else if (!name && gir_device_open(&meter->device, "cuda", threads, NULL) != GIR_OK)
    name = "cpu";
  meter->is_gpu = !name || strcmp(name, "cpu") != 0;
  gir_diags absence = {0};
  gir_status status = name ? gir_device_open(&meter->device, name, threads, &absence) : GIR_OK;
  if (status == GIR_ERROR_DEVICE && name) {
    meter->device = NULL;
    status = find_cached_gpu(meter, name, &absence, diags);
    gir_diags_clear(&absence);
    return status;
  }
  gir_diags_move(diags, &absence);
  GIR_TRY(status);
  GIR_TRY(meter->device->class->describe(&meter->info, meter->device, diags));
  char *libraries = meter->info.libraries;
  if (meter->is_gpu)
    strncat(libraries, ", " GIR_TIMING_METHOD,
            sizeof meter->info.libraries - strlen(libraries) - 1);
  return GIR_OK;
}

gir_status gir_meter_open(gir_meter **out, const gir_meter_options *options, gir_diags *diags) {
  *out = NULL;
  gir_meter *meter = calloc(1, sizeof *meter);
  if (!meter)
    return gir_out_of_memory(diags);
  meter->options = *options;
  meter->ranks = gir_ranks_from_environment();
  gir_status status = gir_cache_open(&meter->cache, options->cache, diags);
  if (status == GIR_OK)
    status = open_device(meter, diags);
  if (status == GIR_OK && meter->device && meter->is_gpu)
    status = gir_fabric_open(&meter->fabric, meter->device, meter->ranks, diags);
  if (status == GIR_OK)
    *out = meter;
  else
    gir_meter_close(meter);
  return status;
}

void gir_meter_close(gir_meter *meter) {
  if (!meter)
    return;
  gir_fabric_close(meter->fabric);
  gir_device_close(meter->device);
  gir_cache_close(meter->cache);
  gir_interner_free(&meter->keys);
  GIR_VEC_FREE(&meter->known);
  free(meter);
}

const gir_device_info *gir_meter_device(const gir_meter *meter) { return &meter->info; }
bool gir_meter_is_gpu(const gir_meter *meter) { return meter->is_gpu; }

bool gir_meter_is_outdated(const gir_meter *meter) {
  return meter->is_gpu && !strstr(meter->info.libraries, GIR_TIMING_METHOD);
}

static void warn_of(const gir_meter *meter, gir_outcome outcome, const gir_specimen *specimen,
                    const gir_diags *refusal, gir_diags *diags) {
  const gir_op *op = gir_graph_op(specimen->graph, 0);
  gir_location where = gir_op_location(specimen->graph, op);
  if (outcome == GIR_DOES_NOT_FIT) {
    gir_warning(diags, where,
                "%s is not measured: its tensors take %.1f GiB, and %.1f GiB are free",
                gir_op_name(op), (double)specimen->bytes * 0x1p-30,
                (double)meter->info.free_bytes * 0x1p-30);
  } else {
    gir_warning(diags, where, "%s is not measured: %.*s", gir_op_name(op),
                GIR_TEXT_ARGS(gir_diags_first_cause(refusal)));
  }
}

/* `warnings` is told why an op is not measured, and may be NULL. */
static gir_status fetch_or_time(gir_measurement *out, gir_meter *meter,
                                const gir_specimen *specimen, double heavy_us, gir_diags *warnings,
                                gir_diags *diags) {
  bool found = false,
       is_collective = gir_op_has_trait(gir_graph_op(specimen->graph, 0), GIR_COLLECTIVE);
  *out = (gir_measurement){is_collective ? GIR_LACKS_GPUS : GIR_NOT_CACHED};
  /* Ranks whose caches differed would not all come to a collective, and the rest would hang. */
  if (!is_collective || !meter->fabric || meter->ranks.count == 1)
    GIR_TRY(gir_cache_get(&found, out, meter->cache, &meter->info, specimen->key, diags));
  out->is_from_cache = found;
  if (found || !meter->device || (is_collective && !meter->fabric))
    return GIR_OK;
  gir_diags refusal = {0};
  gir_status status = is_collective
                          ? gir_time_collective(out, meter->fabric, specimen, &refusal, diags)
                          : gir_time_specimen(out, meter->device, &meter->info, specimen, heavy_us,
                                              &refusal, diags);
  if (status == GIR_OK && out->outcome == GIR_MEASURED)
    gir_cache_put(meter->cache, &meter->info, meter->is_gpu, specimen->key, out, diags);
  else if (status == GIR_OK)
    warn_of(meter, out->outcome, specimen, &refusal, warnings);
  gir_diags_clear(&refusal);
  return status;
}

static gir_status look_up(gir_measurement *out, gir_meter *meter, const gir_specimen *specimen,
                          double heavy_us, gir_diags *warnings, gir_diags *diags) {
  size_t size = strlen(specimen->key);
  const void *key = gir_intern_find(&meter->keys, specimen->key, size);
  if (key) {
    *out = meter->known.items[gir_intern_id(key)];
    return GIR_OK;
  }
  GIR_TRY(fetch_or_time(out, meter, specimen, heavy_us, warnings, diags));
  bool is_kept = GIR_VEC_PUSH(&meter->known, *out) && gir_intern(&meter->keys, specimen->key, size);
  return is_kept ? GIR_OK : gir_out_of_memory(diags);
}

static gir_status measure_op(gir_measurement *out, gir_meter *meter, const gir_layout *layout,
                             const gir_op *op, gir_timing_request request, double heavy_us,
                             gir_diags *warnings, gir_diags *diags) {
  gir_specimen specimen;
  gir_status status = gir_specimen_take(&specimen, layout, op, request, diags);
  if (status == GIR_OK)
    status = look_up(out, meter, &specimen, heavy_us, warnings, diags);
  gir_specimen_free(&specimen);
  return status;
}

/* How fast the device gets through `amount` with one op on square matrices. Negative if it cannot.
 */
static gir_status probe(double *rate, gir_meter *meter, gir_context *context, const gir_op_def *def,
                        gir_dtype dtype, bool tf32, int64_t side, double amount, gir_diags *diags) {
  gir_builder b;
  gir_builder_init(&b, context, gir_text_of("probe"), diags);
  gir_timing_request request = {.allows_tf32 = tf32,
                                .has_fp8_factors = meter->is_gpu && dtype == GIR_F8E4M3};
  dtype = request.has_fp8_factors ? GIR_BF16 : dtype;
  gir_value operands[2];
  for (size_t i = 0; i < def->operands.min; i++)
    operands[i] = gir_build_input(&b, NULL, gir_build_type(&b, dtype, GIR_DIMS(side, side)),
                                  GIR_ROLE_INPUT, NULL);
  gir_emit(&b, def, (gir_values){operands, def->operands.min}, GIR_NO_ATTRS);
  gir_graph *graph;
  GIR_TRY(gir_builder_finish(&graph, &b));

  gir_layout layout;
  gir_measurement time = {0};
  gir_status status = gir_layout_compute(&layout, graph, (gir_layout_options){0}, diags);
  double heavy_us = meter->is_gpu && def == &gir_op_matmul ? INFINITY : 0;
  if (status == GIR_OK)
    status =
        measure_op(&time, meter, &layout, gir_graph_op(graph, 0), request, heavy_us, NULL, diags);
  *rate = time.median_us > 0 ? amount / time.median_us : -1;
  gir_layout_free(&layout);
  gir_graph_free(graph);
  return status;
}

gir_status gir_meter_copy_rate(double *out, gir_meter *meter, gir_context *context,
                               gir_diags *diags) {
  int64_t side = meter->is_gpu ? 8192 : 2048;
  double *rate = &meter->peaks.bytes_per_us;
  if (*rate == 0)
    GIR_TRY(probe(rate, meter, context, &gir_op_copy, GIR_F32, false, side,
                  2.0 * sizeof(float) * pow((double)side, 2), diags));
  *out = fmax(*rate, 0);
  return GIR_OK;
}

gir_status gir_meter_matmul_rate(double *out, gir_meter *meter, gir_context *context,
                                 gir_dtype dtype, bool tf32, gir_diags *diags) {
  int64_t side = meter->is_gpu ? 8192 : 1024;
  double *rate = tf32 ? &meter->peaks.tf32_flops_per_us : &meter->peaks.flops_per_us[dtype];
  if (*rate == 0)
    GIR_TRY(probe(rate, meter, context, &gir_op_matmul, dtype, tf32, side, 2 * pow((double)side, 3),
                  diags));
  *out = fmax(*rate, 0);
  return GIR_OK;
}

/* The roofline is the device's own, from those two rates. */
static gir_status measure_under_roofline(gir_measurement *out, gir_meter *meter,
                                         const gir_layout *layout, const gir_op *op,
                                         const gir_work *work, gir_timing_request request,
                                         gir_diags *diags) {
  gir_context *context = layout->graph->context;
  gir_dtype dtype = gir_op_result_type(layout->graph, op, 0)->dtype;
  bool has_fp8_weight = meter->is_gpu && gir_op_is(op, &gir_op_quantized_matmul) &&
                        gir_op_operand_type(layout->graph, op, 1)->dtype == GIR_F8E4M3;
  dtype = request.has_fp8_factors || has_fp8_weight ? GIR_F8E4M3 : dtype;
  double bytes_per_us, flops_per_us = INFINITY;
  GIR_TRY(gir_meter_copy_rate(&bytes_per_us, meter, context, diags));
  if (work->counts.matmul_flops > 0 && gir_dtype_is_float(dtype))
    GIR_TRY(
        gir_meter_matmul_rate(&flops_per_us, meter, context, dtype, request.allows_tf32, diags));
  double memory_us = bytes_per_us > 0 ? (double)work->bytes_moved / bytes_per_us : 0;
  double compute_us = flops_per_us > 0 ? (double)work->counts.matmul_flops / flops_per_us : 0;
  GIR_TRY(measure_op(out, meter, layout, op, request, meter->is_gpu ? compute_us / HEAVY_SHARE : 0,
                     diags, diags));
  if (out->outcome == GIR_MEASURED && bytes_per_us > 0 && flops_per_us > 0) {
    out->roofline_us = fmax(memory_us, compute_us);
    out->is_compute_bound = compute_us > memory_us;
  }
  return GIR_OK;
}

static bool takes_device_time(const gir_op *op, const gir_work *work) {
  return work->launches && !gir_op_has_trait(op, GIR_COLLECTIVE);
}

static bool communicates(const gir_op *op, const gir_work *work) {
  return work->launches && gir_op_has_trait(op, GIR_COLLECTIVE) && gir_op_dim(op, "devices") > 1;
}

/* They come first, while the ranks are still in step. */
static gir_status measure_collectives(gir_measurement *out, size_t *measured, gir_meter *meter,
                                      const gir_layout *layout, const gir_work *work,
                                      const gir_timing_request *requests, gir_diags *diags) {
  for (size_t i = 0; i < layout->graph->ops.count; i++) {
    const gir_op *op = &layout->graph->ops.items[i];
    out[i] = (gir_measurement){GIR_NOTHING_TO_MEASURE};
    if (requests[i].is_wanted && communicates(op, &work[i]))
      GIR_TRY(measure_op(&out[i], meter, layout, op, requests[i], 0, diags, diags));
    *measured += out[i].outcome == GIR_MEASURED;
  }
  return GIR_OK;
}

gir_status gir_meter_measure(gir_measurement *out, gir_meter *meter, const gir_layout *layout,
                             const gir_work *work, const gir_timing_request *requests,
                             gir_diags *diags) {
  const gir_graph *graph = layout->graph;
  size_t total = 0, done = 0, not_cached = 0, collectives = 0;
  for (size_t i = 0; i < graph->ops.count; i++)
    total += requests[i].is_wanted && takes_device_time(&graph->ops.items[i], &work[i]);
  gir_status status = measure_collectives(out, &collectives, meter, layout, work, requests, diags);
  for (size_t i = 0; i < graph->ops.count && status == GIR_OK; i++) {
    const gir_op *op = &graph->ops.items[i];
    if (!requests[i].is_wanted || !takes_device_time(op, &work[i]))
      continue;
    if (meter->options.progress)
      meter->options.progress(meter->options.progress_state, done++, total);
    status = measure_under_roofline(&out[i], meter, layout, op, &work[i], requests[i], diags);
    not_cached += out[i].outcome == GIR_NOT_CACHED;
  }
  if (meter->options.progress)
    meter->options.progress(meter->options.progress_state, total, total);
  if (status != GIR_OK || total == 0 || not_cached < total || collectives > 0)
    return status;
  gir_report(diags, GIR_SEVERITY_ERROR, GIR_IN_FILE(gir_cache_path(meter->cache)),
             "%s is not here, and none of these ops was measured on it", meter->info.name);
  return GIR_ERROR_DEVICE;
}

static gir_status measure_alone(gir_measurement *out, gir_layout *layout, const gir_op *op,
                                const char *device, gir_diags *diags) {
  gir_work_counter counter;
  if (!gir_work_counter_init(&counter, &layout->arena, layout))
    return gir_out_of_memory(diags);
  gir_work work = gir_count_work(&counter, op);
  gir_meter *meter;
  GIR_TRY(gir_meter_open(&meter, &(gir_meter_options){device, "none"}, diags));
  bool takes_time = takes_device_time(op, &work) || communicates(op, &work);
  gir_status status =
      takes_time ? measure_op(out, meter, layout, op, (gir_timing_request){0}, 0, diags, diags)
                 : GIR_OK;
  gir_meter_close(meter);
  GIR_TRY(status);
  if (gir_op_is(op, &gir_op_opaque) || (takes_time && out->outcome != GIR_MEASURED))
    return gir_error(diags, gir_op_location(layout->graph, op), "this %s cannot be measured here",
                     gir_op_name(op));
  return GIR_OK;
}

gir_status gir_measure_op(double *median_us, double *spread_us, const gir_graph *graph,
                          const gir_op *op, const char *device, gir_diags *diags) {
  gir_arena arena = {0};
  gir_dims symbols = {0};
  gir_status status = gir_graph_symbols(&symbols, &arena, graph, diags);
  if (symbols.count > 0)
    status = gir_usage_error(diags, "bind the dim '%s' before measuring",
                             gir_dim_symbol_name(graph->context, symbols.items[0]));
  gir_arena_free(&arena);
  GIR_TRY(status);

  gir_layout layout;
  gir_measurement time = {GIR_NOTHING_TO_MEASURE};
  status = gir_layout_compute(&layout, graph, (gir_layout_options){0}, diags);
  if (status == GIR_OK)
    status = measure_alone(&time, &layout, op, device, diags);
  gir_layout_free(&layout);
  *median_us = time.median_us;
  if (spread_us)
    *spread_us = time.spread_us;
  return status;
}
