#include "measure/stopwatch.h"

#include "support/quantile.h"

#include <math.h>

enum {
  MAX_SETS = 128,
  PATTERN_BYTES = 1 << 20,
  MIN_SAMPLES = 3,
  MAX_SAMPLES = 25,
  MAX_BATCH = 1000
};

/* A sample is long against the timer's resolution; sampling ends once it has taken the budget. */
typedef struct pace {
  double sample_seconds, budget_seconds;
} pace;

static const pace usual = {200e-6, 0.06}, brief = {200e-6, 5e-3}, sustained = {5e-3, 0.06};
#define SETTLING_SECONDS 0.2 /* In which a GPU at its power limit finds its clock. */
#define MOST_SLOWDOWN 1.4    /* Beyond this, a short kernel is taken to wait for the host. */
#define LONGEST_SECONDS 1.0  /* An op that has taken this long gets no more samples. */
#define LAUNCH_SECONDS 60e-6 /* The host launches any op in less. */

/* An op ready to run, on one set of buffers after another so that none is still in the cache. */
typedef struct bench {
  gir_device *device;
  const gir_specimen *specimen;
  const gir_device_kernel *kernel;
  void **memory; /* By set and then by buffer. */
  size_t set_count, next_set;
  gir_tensor *tensors;
  double launch_seconds; /* The host's time for a launch at the most, if that may set the pace. */
  gir_arena arena;
} bench;

static void **set_at(const bench *b, size_t set) {
  return b->memory + set * b->specimen->buffer_count;
}

/* Every set looks into one table, with indices of its own. */
static bool has_buffer(const bench *b, size_t set, size_t index) {
  return set == 0 || !b->specimen->buffers[index].is_table;
}

static gir_status allocate_set(bench *b, gir_diags *diags) {
  void **set = set_at(b, b->set_count);
  for (size_t i = 0; i < b->specimen->buffer_count; i++)
    if (has_buffer(b, b->set_count, i))
      GIR_TRY(
          gir_device_allocate(&set[i], b->device, (size_t)b->specimen->buffers[i].bytes, diags));
  b->set_count++;
  return GIR_OK;
}

/* Repeats a random pattern through the buffer, in each set from `first_set` on. */
static gir_status fill_buffer(bench *b, size_t index, size_t first_set, gir_diags *diags) {
  const gir_specimen_buffer *buffer = &b->specimen->buffers[index];
  int64_t bytes = gir_min_i64(buffer->bytes, PATTERN_BYTES);
  const gir_type *type;
  GIR_TRY(gir_type_get(&type, b->specimen->graph->context, buffer->dtype,
                       GIR_DIMS(bytes / gir_dtype_size(buffer->dtype)), diags, GIR_NOWHERE));
  void *pattern = malloc((size_t)bytes);
  if (!pattern)
    return gir_out_of_memory(diags);
  gir_status status = GIR_OK;
  for (size_t set = first_set; set < b->set_count && has_buffer(b, set, index); set++) {
    if (set == first_set || buffer->domain.bound)
      gir_draw_elements(pattern, type, buffer->domain, false, index * MAX_SETS + set);
    for (int64_t done = 0; done < buffer->bytes && status == GIR_OK; done += bytes)
      status = b->device->class->copy_in(b->device, (char *)set_at(b, set)[index] + done, pattern,
                                         (size_t)gir_min_i64(bytes, buffer->bytes - done), diags);
  }
  free(pattern);
  return status;
}

static gir_status fill_sets(bench *b, size_t first_set, gir_diags *diags) {
  for (size_t i = 0; i < b->specimen->buffer_count && first_set < b->set_count; i++)
    if (b->specimen->buffers[i].is_read)
      GIR_TRY(fill_buffer(b, i, first_set, diags));
  return GIR_OK;
}

static gir_call next_call(bench *b) {
  size_t set = b->next_set++ % b->set_count;
  for (size_t i = 0; i < b->specimen->tensor_count; i++) {
    const gir_specimen_tensor *tensor = &b->specimen->tensors[i];
    b->tensors[i] = tensor->shape;
    char *buffer = set_at(b, has_buffer(b, set, tensor->buffer) ? set : 0)[tensor->buffer];
    b->tensors[i].data = buffer + tensor->byte_offset;
  }
  const gir_op *op = gir_graph_op(b->specimen->graph, 0);
  return (gir_call){
      b->specimen->graph, op, b->tensors, b->tensors + op->operand_count, b->specimen->allows_tf32,
      .allows_fp8 = true};
}

static gir_status launch(bench *b, size_t count, gir_diags *diags) {
  for (size_t i = 0; i < count; i++) {
    gir_call call = next_call(b);
    GIR_TRY(b->device->class->launch(b->device, b->kernel, &call, diags));
  }
  return GIR_OK;
}

/* The mean of some launches in a row. */
static gir_status time_launches(double *seconds, bench *b, size_t count, gir_diags *diags) {
  const gir_device_class *class = b->device->class;
  GIR_TRY(class->start_timer(b->device, diags));
  GIR_TRY(launch(b, count, diags));
  GIR_TRY(class->synchronize(seconds, b->device, diags));
  *seconds /= (double)count;
  return GIR_OK;
}

/* Gives the device something to wait for, so that the timed launches never wait for the host. */
static gir_status get_ahead(bench *b, size_t count, double seconds_each, gir_diags *diags) {
  const gir_device_class *class = b->device->class;
  if (!class->stall || seconds_each > sustained.sample_seconds)
    return GIR_OK;
  if (b->launch_seconds > 0)
    GIR_TRY(
        class->stall(b->device, (uint32_t)(2e6 * b->launch_seconds * (double)(count + 1)), diags));
  return launch(b, 1, diags);
}

/* Sets that fill the cache twice, as far as memory allows. */
static gir_status add_sets(bench *b, const gir_device_info *info, gir_diags *diags) {
  gir_int128 set_bytes = 0;
  for (size_t i = 0; i < b->specimen->buffer_count; i++)
    set_bytes += has_buffer(b, 1, i) ? b->specimen->buffers[i].bytes : 0;
  while (b->set_count < MAX_SETS && set_bytes * b->set_count < 2 * (gir_int128)info->cache_bytes &&
         allocate_set(b, NULL) == GIR_OK)
    continue;
  return fill_sets(b, 1, diags);
}

static void summarise(gir_measurement *out, double *samples, size_t count, double us_per_unit) {
  gir_sort_doubles(samples, count);
  out->outcome = GIR_MEASURED;
  out->median_us = us_per_unit * gir_quantile(samples, count, 0.5);
  out->spread_us =
      us_per_unit * (gir_quantile(samples, count, 0.75) - gir_quantile(samples, count, 0.25));
}

static size_t launches_in(double seconds, double seconds_each, size_t most) {
  return (size_t)fmin(ceil(seconds / fmax(seconds_each, 1e-9)), (double)most);
}

static gir_status take_samples(gir_measurement *out, bench *b, pace p, double seconds_each,
                               gir_diags *diags) {
  size_t count = 0, batch = launches_in(p.sample_seconds, seconds_each, MAX_BATCH);
  double samples[MAX_SAMPLES], spent = 0;
  while (count < MAX_SAMPLES &&
         spent < (count < MIN_SAMPLES ? LONGEST_SECONDS : p.budget_seconds)) {
    GIR_TRY(get_ahead(b, batch, seconds_each, diags));
    GIR_TRY(time_launches(&samples[count], b, batch, diags));
    spent += samples[count++] * (double)batch;
  }
  summarise(out, samples, count, 1e6);
  return GIR_OK;
}

static gir_status time_warm(gir_measurement *out, bench *b, double heavy_us, gir_diags *diags) {
  double seconds;
  GIR_TRY(time_launches(&seconds, b, b->set_count, diags));
  b->launch_seconds = seconds < LAUNCH_SECONDS ? seconds : 0;
  return take_samples(out, b, seconds * 1e6 < heavy_us ? brief : usual, seconds, diags);
}

/* Keeps the device busy until its clock has fallen. An op that the host cannot launch as fast as
 * it runs keeps the time that it has. */
static gir_status time_at_power_limit(gir_measurement *out, bench *b, gir_diags *diags) {
  double seconds = out->median_us * 1e-6, settled;
  bool may_wait = b->launch_seconds > 0;
  b->launch_seconds = 0;
  size_t count = launches_in(SETTLING_SECONDS, seconds, SIZE_MAX >> 1);
  GIR_TRY(time_launches(&settled, b, count, diags));
  if (may_wait && settled > MOST_SLOWDOWN * seconds)
    return GIR_OK;
  out->full_clock_us = out->median_us;
  return take_samples(out, b, sustained, settled, diags);
}

static gir_status run(gir_measurement *out, bench *b, const gir_device_info *info, double heavy_us,
                      gir_diags *refusal, gir_diags *diags) {
  gir_device *device = b->device;
  int64_t held_before = device->peak_bytes = device->held_bytes;
  /* Asking first matters on a CPU, whose allocator promises memory that it does not have. */
  out->outcome = GIR_DOES_NOT_FIT;
  if (b->specimen->bytes > info->free_bytes || allocate_set(b, NULL) != GIR_OK)
    return GIR_OK;
  out->outcome = GIR_REFUSED;
  gir_call call = next_call(b);
  const gir_device_kernel *kernel;
  if (device->class->prepare(&kernel, device, &call, refusal) != GIR_OK)
    return GIR_OK;
  b->kernel = kernel;
  if (gir_device_fallback(device, kernel)) {
    out->outcome = GIR_FALLS_BACK;
    gir_report(refusal, GIR_SEVERITY_ERROR, GIR_NOWHERE, "%s", gir_device_fallback(device, kernel));
    return GIR_OK;
  }

  double first_launch;
  GIR_TRY(fill_sets(b, 0, diags));
  /* A library may refuse only now. If the device is past use, waiting for it fails again. */
  if (time_launches(&first_launch, b, 1, refusal) != GIR_OK)
    return device->class->synchronize(&first_launch, device, diags);
  out->peak_bytes = device->peak_bytes - held_before;
  out->held_bytes = device->held_bytes - held_before;
  GIR_TRY(add_sets(b, info, diags));
  GIR_TRY(time_warm(out, b, heavy_us, diags));
  return out->median_us < heavy_us ? time_at_power_limit(out, b, diags) : GIR_OK;
}

gir_status gir_time_specimen(gir_measurement *out, gir_device *device, const gir_device_info *info,
                             const gir_specimen *specimen, double heavy_us, gir_diags *refusal,
                             gir_diags *diags) {
  *out = (gir_measurement){0};
  bench b = {device, specimen};
  size_t slots = MAX_SETS * specimen->buffer_count;
  b.memory = GIR_ARENA_NEW(&b.arena, void *, slots);
  b.tensors = GIR_ARENA_NEW(&b.arena, gir_tensor, specimen->tensor_count);
  gir_status status = b.memory && b.tensors ? run(out, &b, info, heavy_us, refusal, diags)
                                            : gir_out_of_memory(diags);
  if (b.kernel)
    device->class->discard(device, b.kernel);
  for (size_t i = 0; b.memory && i < slots; i++)
    gir_device_release(device, b.memory[i],
                       (size_t)specimen->buffers[i % specimen->buffer_count].bytes);
  gir_arena_free(&b.arena);
  return status;
}

gir_status gir_time_collective(gir_measurement *out, gir_fabric *fabric,
                               const gir_specimen *specimen, gir_diags *refusal, gir_diags *diags) {
  *out = (gir_measurement){GIR_LACKS_GPUS};
  double samples_us[GIR_FABRIC_SAMPLES];
  GIR_TRY(gir_fabric_time(samples_us, fabric, specimen->graph, gir_graph_op(specimen->graph, 0),
                          refusal, diags));
  if (refusal->error_count > 0)
    return GIR_OK;
  summarise(out, samples_us, GIR_FABRIC_SAMPLES, 1);
  out->peak_bytes = out->held_bytes = (int64_t)specimen->bytes;
  return GIR_OK;
}
