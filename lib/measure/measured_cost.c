#include "measure/measured_cost.h"

#include "cost/devices/file.h"
#include "measure/meter.h"

/* What a large copy and a large matmul reach of a datasheet's figures, about. */
#define COPY_SHARE 0.9
#define MATMUL_SHARE 0.75

static gir_status measure_ops(gir_measurement *out, void *meter, const gir_layout *layout,
                              const gir_work *work, const gir_timing_request *requests,
                              gir_diags *diags) {
  return gir_meter_measure(out, meter, layout, work, requests, diags);
}

/* Leaves the name NULL if some rate cannot be measured. */
static gir_status infer_gpu(gir_gpu *out, gir_arena *arena, gir_meter *meter, gir_context *context,
                            gir_diags *diags) {
  const gir_device_info *info = gir_meter_device(meter);
  double copy, f32, tf32, f16;
  GIR_TRY(gir_meter_copy_rate(&copy, meter, context, diags));
  GIR_TRY(gir_meter_matmul_rate(&f32, meter, context, GIR_F32, false, diags));
  GIR_TRY(gir_meter_matmul_rate(&tf32, meter, context, GIR_F32, true, diags));
  GIR_TRY(gir_meter_matmul_rate(&f16, meter, context, GIR_BF16, false, diags));
  if (copy == 0 || f32 == 0 || tf32 == 0 || f16 == 0)
    return GIR_OK;
  *out = (gir_gpu){gir_arena_string(arena, gir_text_of(info->name)),
                   .arch = gir_arena_string(arena, gir_text_of(info->arch)),
                   .sms = info->processors,
                   .f32_tflops = f32 / MATMUL_SHARE / 1e6,
                   .tf32_tflops = tf32 / MATMUL_SHARE / 1e6,
                   .f16_tflops = f16 / MATMUL_SHARE / 1e6,
                   .memory_gb_per_s = copy / COPY_SHARE / 1e3,
                   .l2_mib = (double)info->cache_bytes * 0x1p-20};
  if (!out->name || !out->arch)
    return gir_out_of_memory(diags);
  gir_guess_missing_figures(out);
  return GIR_OK;
}

/* The GPU for which all that is not measured is predicted. */
static gir_status find_model(gir_target *out, gir_arena *arena, gir_meter *meter,
                             const gir_cost_request *request, gir_diags *diags) {
  const gir_device_info *info = gir_meter_device(meter);
  const gir_gpu *known = gir_gpu_recognise(info->name, info->memory_bytes);
  gir_gpu *gpu = GIR_ARENA_NEW(arena, gir_gpu, 1);
  if (!gpu)
    return gir_out_of_memory(diags);
  if (known)
    *gpu = *known;
  else
    GIR_TRY(infer_gpu(gpu, arena, meter, request->graph->context, diags));
  bool is_borrowed = !gpu->name;
  if (is_borrowed)
    *gpu = *gir_gpu_default();
  gir_apply_cluster_settings(gpu, gir_cluster_of(&request->options->values));
  *out = gir_target_of(gpu);
  out->times_own_kernels = is_borrowed;
  if (known)
    out->known_as = known->name;
  else
    out->caveat = is_borrowed ? "gir does not know this GPU, and could not measure its rates; what "
                                "is predicted is for the default GPU."
                              : "gir does not know this GPU; what is predicted rests on its "
                                "measured rates for a copy and a matmul.";
  return GIR_OK;
}

static gir_status make_target(gir_target *out, gir_arena *arena, gir_meter *meter,
                              const gir_cost_request *request, gir_diags *diags) {
  const gir_options *options = &request->options->values;
  *out = (gir_target){.is_gpu = gir_meter_is_gpu(meter), .times_own_kernels = true};
  if (gir_meter_is_outdated(meter))
    out->caveat = "An earlier gir measured these times, on slower kernels and in samples too short "
                  "for the power limit.";
  else if (out->is_gpu)
    GIR_TRY(find_model(out, arena, meter, request, diags));
  out->name = gir_meter_device(meter)->name;
  out->memory_bytes = gir_meter_device(meter)->memory_bytes;
  out->measure = measure_ops;
  out->meter = meter;
  out->times_own_kernels |= options->own_kernels;
  if (out->model)
    return GIR_OK;
  return gir_meter_copy_rate(&out->copy_bytes_per_us, meter, request->graph->context, diags);
}

gir_status gir_measure_cost(gir_cost **out, gir_device_info *info, const gir_cost_request *request,
                            const char *device, gir_diags *diags) {
  const gir_cost_options *options = request->options;
  gir_meter_options chosen = {device, options->values.cache, (size_t)options->values.threads,
                              options->progress, options->progress_state};
  gir_meter *meter;
  GIR_TRY(gir_meter_open(&meter, &chosen, diags));
  if (info)
    *info = *gir_meter_device(meter);
  gir_arena arena = {0};
  gir_target target;
  gir_status status = make_target(&target, &arena, meter, request, diags);
  if (status == GIR_OK)
    status = gir_cost_on_target(out, request, &target, diags);
  if (status == GIR_OK)
    (*out)->gpu_arena = arena;
  else
    gir_arena_free(&arena);
  gir_meter_close(meter);
  return status;
}
