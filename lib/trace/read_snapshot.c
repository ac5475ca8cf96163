/* The snapshot of CUDA's caching allocator: its segments at the end, and the actions that led
 * there. Sizes are those that were asked for, before rounding. */
#include "formats/pickle.h"
#include "support/file.h"
#include "trace/read.h"

/* No Python frame is longer. */
enum { MAX_FRAME_BYTES = 1024 };

typedef struct reader {
  gir_trace *trace;
  const gir_pickled *segments;
  bool is_whole; /* Otherwise the segments do not follow from the actions. */
  gir_buffer site;
  size_t budget; /* Shared values let a small file describe a huge one. */
} reader;

static bool spend(reader *r) {
  if (r->budget == 0 && !r->trace->exhausted)
    r->trace->exhausted = "the snapshot repeats its parts far more often than PyTorch does";
  r->budget -= r->budget > 0;
  return !r->trace->exhausted;
}

static int64_t size_of(const gir_pickled *entry, const char *key) {
  int64_t size = gir_pickled_integer(entry, key, 0);
  return gir_is_trace_size(size) ? size : 0;
}

static int64_t bounded_sum(reader *r, int64_t total, int64_t change) {
  if (llabs(total + change) <= GIR_MAX_TRACE_BYTES)
    return total + change;
  r->trace->exhausted = "the sizes add up to more than 2^60 bytes";
  return 0;
}

/* The innermost Python frame outside PyTorch, or else the innermost Python frame. */
static uint32_t site_of(reader *r, const gir_pickled *entry) {
  const gir_pickled *frames = gir_pickled_get(entry, "frames"), *chosen = NULL;
  for (size_t i = 0; i < gir_pickled_length(frames) && spend(r); i++) {
    gir_text path = gir_pickled_text(frames->items[i], "filename");
    const char *file = path.data;
    if (path.size + gir_pickled_text(frames->items[i], "name").size > MAX_FRAME_BYTES ||
        (!strstr(file, ".py") && *file != '<'))
      continue;
    bool is_torch = strstr(file, "/torch/") || strstr(file, "\\torch\\");
    if (!chosen || !is_torch)
      chosen = frames->items[i];
    if (!is_torch)
      break;
  }
  if (!chosen)
    return 0;
  r->site.size = 0;
  gir_buffer_format(&r->site, "%s:%" PRId64 " %s",
                    gir_path_file_name(gir_pickled_text(chosen, "filename").data),
                    gir_pickled_integer(chosen, "line", 0), gir_pickled_text(chosen, "name").data);
  gir_trace_check_memory(r->trace, !r->site.failed);
  return gir_trace_intern(r->trace, gir_text_of(gir_buffer_c_string(&r->site)));
}

/* Levels count from 0 here, and are raised once the end is known. */
static gir_level read_actions(reader *r, const gir_pickled *actions, uint16_t device) {
  gir_level level = {0};
  for (size_t i = 0; i < gir_pickled_length(actions) && spend(r); i++) {
    const gir_pickled *entry = actions->items[i];
    gir_text action = gir_pickled_text(entry, "action");
    int64_t size = size_of(entry, "size"), time_us = gir_pickled_integer(entry, "time_us", 0);
    bool is_alloc = gir_text_is(action, "alloc");
    if (gir_text_is(action, "segment_alloc") || gir_text_is(action, "segment_map"))
      level.reserved = bounded_sum(r, level.reserved, size);
    else if (gir_text_is(action, "segment_free") || gir_text_is(action, "segment_unmap"))
      level.reserved = bounded_sum(r, level.reserved, -size);
    else if (gir_text_is(action, "oom"))
      r->trace->devices.items[device].failed_request = size;
    if ((!is_alloc && !gir_text_is(action, "free_completed")) || !gir_pickled_get(entry, "size"))
      continue;
    level.allocated = bounded_sum(r, level.allocated, is_alloc ? size : -size);
    gir_event event = {.kind = is_alloc ? GIR_EVENT_ALLOC : GIR_EVENT_FREE,
                       .time =
                           time_us > 0 && time_us < GIR_MAX_TRACE_TIME / 1000 ? time_us * 1000 : 0,
                       .bytes = size,
                       .address = (uint64_t)gir_pickled_integer(entry, "addr", 0),
                       .level = r->is_whole ? gir_trace_add_level(r->trace, level) : GIR_NONE,
                       .name = is_alloc ? site_of(r, entry) : 0,
                       .parent = GIR_NONE,
                       .device = device};
    gir_trace_add_event(r->trace, &event);
  }
  return level;
}

/* Gives the bytes in use. */
static int64_t read_blocks(reader *r, const gir_pickled *segment, uint16_t device) {
  const gir_pickled *blocks = gir_pickled_get(segment, "blocks");
  uint64_t address = (uint64_t)gir_pickled_integer(segment, "address", 0);
  int64_t total = 0;
  for (size_t i = 0; i < gir_pickled_length(blocks) && spend(r); i++) {
    const gir_pickled *block = blocks->items[i];
    const char *size_key = gir_pickled_get(block, "requested_size") ? "requested_size" : "size";
    gir_event event = {.kind = GIR_EVENT_HELD,
                       .bytes = size_of(block, size_key),
                       .address = address,
                       .level = GIR_NONE,
                       .parent = GIR_NONE,
                       .device = device};
    address += (uint64_t)size_of(block, "size");
    if (gir_text_is(gir_pickled_text(block, "state"), "inactive"))
      continue;
    event.name = site_of(r, block);
    total = bounded_sum(r, total, event.bytes);
    gir_trace_add_event(r->trace, &event);
  }
  return total;
}

static void read_device(reader *r, const gir_pickled *actions, int64_t index) {
  gir_trace *trace = r->trace;
  uint16_t device = gir_trace_numbered_device(trace, "cuda", index);
  size_t first_level = trace->levels.count;
  gir_level change = read_actions(r, actions, device);
  bool has_history = trace->levels.count > first_level || gir_pickled_length(actions) > 0;
  int64_t in_use = 0;
  for (size_t i = 0; i < gir_pickled_length(r->segments) && spend(r); i++) {
    const gir_pickled *segment = r->segments->items[i];
    if (gir_pickled_integer(segment, "device", -1) != index)
      continue;
    gir_trace_device *facts = &trace->devices.items[device];
    facts->has_segments = true;
    facts->segments++;
    facts->reserved_at_end = bounded_sum(r, facts->reserved_at_end, size_of(segment, "total_size"));
    facts->allocated_at_end =
        bounded_sum(r, facts->allocated_at_end, size_of(segment, "allocated_size"));
    if (r->is_whole || !has_history)
      in_use = bounded_sum(r, in_use, read_blocks(r, segment, device));
  }
  for (size_t i = first_level; i < trace->levels.count && !trace->exhausted; i++) {
    trace->levels.items[i].allocated += in_use - change.allocated;
    trace->levels.items[i].reserved +=
        trace->devices.items[device].reserved_at_end - change.reserved;
  }
}

static gir_status read_devices(reader *r, const gir_pickled *root, gir_diags *diags) {
  /* torch.cuda.memory_snapshot() gives the segments alone. */
  bool is_bare = gir_pickled_length(root) > 0 && gir_pickled_get(root->items[0], "blocks");
  const gir_pickled *histories = gir_pickled_get(root, "device_traces");
  r->segments = is_bare ? root : gir_pickled_get(root, "segments");
  if (!r->segments && !histories)
    return gir_error(diags, GIR_IN_FILE(r->trace->file),
                     "this pickle is not a CUDA memory snapshot: it has no segments");
  int64_t count = (int64_t)gir_pickled_length(histories);
  for (size_t i = 0; i < gir_pickled_length(r->segments); i++)
    count =
        gir_max_i64(count, 1 + gir_min_i64(gir_pickled_integer(r->segments->items[i], "device", 0),
                                           GIR_MAX_TRACE_DEVICES));
  for (size_t i = 0; (int64_t)i < count && !r->trace->exhausted; i++)
    read_device(r, i < gir_pickled_length(histories) ? histories->items[i] : NULL, (int64_t)i);
  return gir_trace_status(r->trace, diags);
}

gir_status gir_read_snapshot(gir_trace *trace, gir_stream *stream, gir_diags *diags) {
  enum { VISITS_PER_BYTE = 64 };
  gir_arena arena = {0};
  reader r = {trace};
  const gir_pickled *root;
  gir_status status = gir_pickle_read(&root, &r.is_whole, &arena, stream, diags);
  r.budget = VISITS_PER_BYTE * (stream->offset + stream->window.size);
  if (status == GIR_OK)
    status = read_devices(&r, root, diags);
  gir_buffer_free(&r.site);
  gir_arena_free(&arena);
  return status;
}
