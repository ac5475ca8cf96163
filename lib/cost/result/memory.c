#include "cost/result/memory.h"

#include "cost/simulator/footprint.h"

/* The most that runs on an H100 had in use outside the allocator: for the context with its
 * libraries, and for NCCL. */
enum { CONTEXT_BYTES = 785 << 20, NCCL_BYTES = 546 << 20 };
/* A communicator with peers has buffers for each protocol on each channel, in both directions:
 * about 9 MiB, on 24 to 32 channels. Training has one along each axis. */
enum { COMMUNICATOR_BYTES = 512 << 20 };
/* What PyTorch gives cuBLAS. */
enum { HOPPER_WORKSPACE_BYTES = 32 << 20, OLDER_WORKSPACE_BYTES = (8 << 20) + (128 << 10) };
/* With this much to spare beyond twice its tensors, a search takes a step to fit. */
enum { AMPLE_BYTES = 256 << 20 };
enum { MOST_TRIES = 3 };
/* The margin is a part in this many, in whole segments of the size that tensors share. */
enum { MARGIN_PARTS = 100, MARGIN_GRAIN = 20 << 20 };

int64_t gir_context_bytes(const gir_target *target, const gir_options *options) {
  int64_t axes = 0;
  for (gir_parallel_axis axis = 0; axis < GIR_PARALLEL_AXES; axis++)
    axes += options->mesh.of[axis] > 1;
  /* The replicas span cp too, so they have a communicator even without dp. */
  axes += options->mesh.of[GIR_CP] > 1 && options->mesh.of[GIR_DP] <= 1;
  int64_t nccl = (axes > 0 || options->plan > 1 ? NCCL_BYTES : 0) +
                 (options->train ? axes * COMMUNICATOR_BYTES : 0);
  return target->is_gpu ? CONTEXT_BYTES + nccl : 0;
}

/* A tensor that a real program holds a little longer moves all that come after it. So a step must
 * also run with this much less memory. */
static int64_t margin_bytes(const gir_usage *peak) {
  gir_wide moving = peak->by_use[GIR_USE_ACTIVATIONS] + peak->by_use[GIR_USE_TEMPORARIES];
  return (int64_t)(moving / MARGIN_PARTS / MARGIN_GRAIN) * MARGIN_GRAIN;
}

/* The verdict is that of a run within the device's memory, and of one within that less the margin.
 * The least memory is then sought from below, each try with the limit that the last one came to. */
static gir_status run_allocator(gir_memory *memory, const gir_schedule *schedule, size_t stage,
                                gir_allocator_settings settings, gir_weighing weighing,
                                gir_diags *diags) {
  gir_footprint shown, other;
  GIR_TRY(gir_find_footprint(&shown, schedule, stage, settings, diags));
  bool runs = shown.reserved_bytes <= settings.limit_bytes;
  int64_t margin = margin_bytes(&memory->peak);
  settings.limit_bytes -= margin;
  other = shown;
  if (runs && shown.reserved_bytes > settings.limit_bytes)
    GIR_TRY(gir_find_footprint(&other, schedule, stage, settings, diags));
  bool fits = other.reserved_bytes <= settings.limit_bytes;
  int64_t enough = fits ? other.reserved_bytes : INT64_MAX;
  int64_t next = fits ? shown.allocated_bytes : other.reserved_bytes;
  for (int i = 0; weighing == GIR_WEIGH_ALL && i < MOST_TRIES && next < enough; i++) {
    settings.limit_bytes = next;
    settings.useless_bytes = enough;
    GIR_TRY(gir_find_footprint(&other, schedule, stage, settings, diags));
    enough = other.reserved_bytes <= next ? next : enough;
    next = gir_max_i64(next, other.reserved_bytes);
    shown = runs ? shown : other;
  }
  memory->allocated_bytes = shown.allocated_bytes;
  memory->reserved_bytes = shown.reserved_bytes;
  memory->needed_bytes = (fits ? enough : next) + margin + memory->context_bytes;
  return GIR_OK;
}

gir_status gir_weigh_schedule(gir_memory *out, size_t *stage, const gir_schedule *schedule,
                              const gir_target *target, const gir_options *options,
                              gir_weighing weighing, gir_diags *diags) {
  int64_t context = gir_context_bytes(target, options), room = target->memory_bytes - context;
  gir_allocator_settings settings = {
      room, target->has_small_workspace ? OLDER_WORKSPACE_BYTES : HOPPER_WORKSPACE_BYTES,
      options->expandable_segments};
  gir_wide most = 0;
  for (size_t i = 0; i < schedule->stage_count; i++)
    most = schedule->programs[i]->peak.bytes > most ? schedule->programs[i]->peak.bytes : most;
  bool is_close = most <= room && 2 * most + AMPLE_BYTES > room;
  bool places = target->is_gpu && most <= GIR_MOST_PLACED_BYTES &&
                (weighing == GIR_WEIGH_ALL || (weighing == GIR_WEIGH_VERDICT && is_close));
  for (size_t i = 0, fullest_seen = 0; i < schedule->stage_count; i++) {
    const gir_usage *peak = &schedule->programs[i]->peak;
    gir_memory memory = {*peak, context, peak->bytes, peak->bytes, 0, peak->bytes + context};
    /* The stages between hold the same kinds of tensors as the fullest, and fewer. */
    bool is_fullest = peak->bytes == most && !fullest_seen++;
    if (places && (is_fullest || i == 0 || i + 1 == schedule->stage_count))
      GIR_TRY(run_allocator(&memory, schedule, i, settings, weighing, diags));
    memory.overhead_bytes = memory.needed_bytes - peak->bytes;
    if (i == 0 || memory.needed_bytes > out->needed_bytes) {
      *out = memory;
      *stage = i;
    }
  }
  return GIR_OK;
}
