/* The snapshot of CUDA's caching allocator: its segments at the end, and the actions that led
 * there. Sizes are those that were asked for, before rounding. */
#include "formats/pickle.h"
#include "support/file.h"
#include "support/pair_map.h"
#include "support/text.h"
#include "support/words.h"
#include "trace/read.h"

/* No Python frame is longer. */
enum { MAX_FRAME_BYTES = 1024 };

static const char free_requested[] = "free_requested", free_completed[] = "free_completed";

typedef struct reader {
  gir_trace *trace;
  gir_diags *diags;
  gir_pair_map streams;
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

/* Streams count from 0, in order of first sight. */
static uint32_t stream_of(reader *r, const gir_pickled *entry) {
  uint32_t *known =
      gir_pair_map_at(&r->streams, (uint64_t)gir_pickled_integer(entry, "stream", 0), 0);
  if (!gir_trace_check_memory(r->trace, known))
    return 0;
  if (!*known)
    *known = (uint32_t)r->streams.entries.count;
  return *known - 1;
}

/* One allocator's part of the snapshot. */
typedef struct part {
  uint16_t device;
  const gir_pickled *actions, *segments;
  int64_t index;           /* Its segments' "device", or -1 if it has them all. */
  const char *free_action; /* That which ends a block. NULL if the history is of no use. */
} part;

static bool has_segment(const part *p, const gir_pickled *segment) {
  return p->index < 0 || gir_pickled_integer(segment, "device", -1) == p->index;
}

static int64_t reserved_change(gir_text action, int64_t size) {
  return gir_is_among(action, "segment_alloc segment_map")    ? size
         : gir_is_among(action, "segment_free segment_unmap") ? -size
                                                              : 0;
}

static void note_shortage(reader *r, const part *p, const gir_pickled *entry, gir_level level) {
  gir_trace_device *device = &r->trace->devices.items[p->device];
  gir_shortage *s = &device->shortage;
  device->failed_request = size_of(entry, "size");
  s->is_known = r->is_whole && p->free_action && device->failed_request;
  s->event = (uint32_t)r->trace->events.count;
  s->stream = stream_of(r, entry);
  s->reserved = level.reserved;
  s->device_free = size_of(entry, "device_free");
}

/* Levels count from 0 here, and are raised once the end is known. */
static gir_level read_actions(reader *r, const part *p) {
  gir_level level = {0};
  for (size_t i = 0; i < gir_pickled_length(p->actions) && spend(r); i++) {
    const gir_pickled *entry = p->actions->items[i];
    gir_text action = gir_pickled_text(entry, "action");
    int64_t size = size_of(entry, "size"), time_us = gir_pickled_integer(entry, "time_us", 0);
    bool is_alloc = gir_text_is(action, "alloc");
    level.reserved = bounded_sum(r, level.reserved, reserved_change(action, size));
    if (gir_text_is(action, "oom"))
      note_shortage(r, p, entry, level);
    if (!p->free_action || (!is_alloc && !gir_text_is(action, p->free_action)) ||
        !gir_pickled_get(entry, "size"))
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
                       .thread = stream_of(r, entry),
                       .device = p->device};
    gir_trace_add_event(r->trace, &event);
  }
  return level;
}

/* A freed block waits while another stream uses it. It has ended if requests are all that tell. */
static bool is_in_use(const part *p, const gir_pickled *block) {
  gir_text state = gir_pickled_text(block, "state");
  return !gir_text_is(state, "inactive") &&
         !(gir_text_ends_with(state, "_free") && p->free_action == free_requested);
}

/* Gives the bytes in use. */
static int64_t read_blocks(reader *r, const part *p, const gir_pickled *segment) {
  int64_t total = 0;
  const gir_pickled *blocks = gir_pickled_get(segment, "blocks");
  uint64_t address = (uint64_t)gir_pickled_integer(segment, "address", 0);
  for (size_t i = 0; i < gir_pickled_length(blocks) && spend(r); i++) {
    const gir_pickled *block = blocks->items[i];
    const char *size_key = gir_pickled_get(block, "requested_size") ? "requested_size" : "size";
    gir_event event = {.kind = GIR_EVENT_HELD,
                       .bytes = size_of(block, size_key),
                       .address = address,
                       .level = GIR_NONE,
                       .parent = GIR_NONE,
                       .thread = stream_of(r, segment),
                       .device = p->device};
    address += (uint64_t)size_of(block, "size");
    if (!is_in_use(p, block))
      continue;
    event.name = site_of(r, block);
    total = bounded_sum(r, total, event.bytes);
    gir_trace_add_event(r->trace, &event);
  }
  return total;
}

/* The ordinary pool is (0, 0). */
static bool is_private(const gir_pickled *segment) {
  const gir_pickled *pool = gir_pickled_get(segment, "segment_pool_id");
  for (size_t i = 0; gir_pickled_length(pool) == 2 && i < 2; i++)
    if (pool->items[i]->kind == GIR_PICKLED_INTEGER && pool->items[i]->integer)
      return true;
  return false;
}

static void add_up_segment(reader *r, const part *p, const gir_pickled *segment) {
  gir_trace_device *device = &r->trace->devices.items[p->device];
  int64_t total = size_of(segment, "total_size"), allocated = size_of(segment, "allocated_size");
  device->has_segments = true;
  device->segments++;
  device->reserved_at_end = bounded_sum(r, device->reserved_at_end, total);
  device->allocated_at_end = bounded_sum(r, device->allocated_at_end, allocated);
  device->shortage.was_expanding |= gir_pickled_integer(segment, "is_expandable", 0) != 0;
  if (is_private(segment) && !r->trace->exhausted)
    device->shortage.private_cache += gir_max_i64(total - allocated, 0);
}

static void warn_of_skipped(reader *r, const part *p, const char *actions, const char *effect) {
  gir_warning(r->diags, GIR_IN_FILE(r->trace->file),
              "the history of %s does not lead to its segments, as when skip_actions has %s; %s",
              r->trace->devices.items[p->device].name, actions, effect);
}

/* skip_actions leaves whole kinds of action out, and the file does not say which. That shows where
 * the history would have to start from less than nothing, or from more than was reserved. */
static const char *choose_free_action(reader *r, const part *p) {
  const gir_trace_device *device = &r->trace->devices.items[p->device];
  int64_t made = 0, requested = 0, completed = 0, reserved = device->reserved_at_end;
  for (size_t i = 0; i < gir_pickled_length(p->actions) && spend(r); i++) {
    gir_text action = gir_pickled_text(p->actions->items[i], "action");
    int64_t size = size_of(p->actions->items[i], "size");
    made = bounded_sum(r, made, gir_text_is(action, "alloc") ? size : 0);
    requested = bounded_sum(r, requested, gir_text_is(action, free_requested) ? size : 0);
    completed = bounded_sum(r, completed, gir_text_is(action, free_completed) ? size : 0);
    reserved = bounded_sum(r, reserved, -reserved_change(action, size));
  }
  int64_t freed = completed ? completed : requested;
  bool lacks_frees = !freed && made > device->allocated_at_end;
  if (r->is_whole && (lacks_frees || (!made && freed > reserved))) {
    warn_of_skipped(r, p, lacks_frees ? "free_requested and free_completed" : "alloc",
                    "only the blocks at the end are shown");
    return NULL;
  }
  if (r->is_whole && reserved < 0)
    warn_of_skipped(r, p, "segment_free", "reserved memory is too low before the end");
  return freed == completed ? free_completed : free_requested;
}

static void read_part(reader *r, part p) {
  gir_trace *trace = r->trace;
  size_t first_level = trace->levels.count, count = gir_pickled_length(p.segments);
  for (size_t i = 0; i < count && spend(r); i++)
    if (has_segment(&p, p.segments->items[i]))
      add_up_segment(r, &p, p.segments->items[i]);
  if (trace->exhausted)
    return;
  p.free_action = choose_free_action(r, &p);
  gir_level change = read_actions(r, &p);
  int64_t in_use = 0;
  bool shows_end = r->is_whole || gir_pickled_length(p.actions) == 0;
  for (size_t i = 0; shows_end && i < count && spend(r); i++)
    if (has_segment(&p, p.segments->items[i]))
      in_use = bounded_sum(r, in_use, read_blocks(r, &p, p.segments->items[i]));
  gir_trace_device *device = &trace->devices.items[p.device];
  device->shortage.reserved += device->reserved_at_end - change.reserved;
  for (size_t i = first_level; i < trace->levels.count; i++) {
    trace->levels.items[i].allocated += in_use - change.allocated;
    trace->levels.items[i].reserved += device->reserved_at_end - change.reserved;
  }
}

static gir_status read_devices(reader *r, const gir_pickled *root) {
  gir_trace *trace = r->trace;
  /* torch.cuda.memory_snapshot() gives the segments alone. */
  bool is_bare = gir_pickled_length(root) > 0 && gir_pickled_get(root->items[0], "blocks");
  const gir_pickled *histories = gir_pickled_get(root, "device_traces");
  const gir_pickled *segments = is_bare ? root : gir_pickled_get(root, "segments");
  if (!segments && !histories)
    return gir_error(r->diags, GIR_IN_FILE(trace->file),
                     "this pickle is not a CUDA memory snapshot: it has no segments");
  int64_t count = (int64_t)gir_pickled_length(histories);
  for (size_t i = 0; i < gir_pickled_length(segments); i++)
    count = gir_max_i64(count, 1 + gir_min_i64(gir_pickled_integer(segments->items[i], "device", 0),
                                               GIR_MAX_TRACE_DEVICES));
  for (int64_t i = 0; i < count && !trace->exhausted; i++)
    read_part(r, (part){gir_trace_numbered_device(trace, "cuda", i),
                        (size_t)i < gir_pickled_length(histories) ? histories->items[i] : NULL,
                        segments, i});
  part host = {.actions = gir_pickled_get(root, "host_traces"),
               .segments = gir_pickled_get(root, "host_segments"),
               .index = -1};
  if (gir_pickled_length(host.actions) + gir_pickled_length(host.segments) > 0) {
    host.device = gir_trace_device_named(trace, gir_text_of("cpu:pinned"));
    read_part(r, host);
  }
  return gir_trace_status(trace, r->diags);
}

gir_status gir_read_snapshot(gir_trace *trace, gir_stream *stream, gir_diags *diags) {
  enum { VISITS_PER_BYTE = 64 };
  gir_arena arena = {0};
  reader r = {trace, diags};
  const gir_pickled *root;
  gir_status status = gir_pickle_read(&root, &r.is_whole, &arena, stream, diags);
  r.budget = VISITS_PER_BYTE * (stream->offset + stream->window.size);
  if (status == GIR_OK)
    status = read_devices(&r, root);
  gir_pair_map_free(&r.streams);
  gir_buffer_free(&r.site);
  gir_arena_free(&arena);
  return status;
}
