/* A collective ends on all of its ranks together, so it is shortest on the rank that came last, and
 * what it takes beyond that on another rank is a wait. This needs no common clock. The straggler is
 * the rank that waits least: one that it holds up may hold up others in turn, but has waited. */
#include "profile/ranks.h"

#include "support/json_reader.h"
#include "support/pair_map.h"
#include "support/path.h"
#include "support/quantile.h"
#include "support/text.h"
#include "trace/detect.h"

#include <math.h>

/* A rank straggles if it delays the others by this part of a step. */
enum { LEAST_DELAY_SHARE = 50 };
/* Stands for each rank's own step, for ranks that have no whole step in common. */
#define OWN_STEP INT64_MIN

/* One collective, on all the ranks that take part. */
typedef struct meeting {
  int64_t shortest;
  size_t ranks;
} meeting;

typedef struct attendance {
  uint32_t rank, meeting;
  int64_t step, duration;
} attendance;

typedef struct survey {
  gir_timed_ranks *ranks;
  gir_interner keys;
  GIR_VEC(meeting) meetings;       /* By key. */
  GIR_VEC(attendance) attendances; /* By rank, and then by step. */
  gir_pair_map whole_steps;        /* By number: how many ranks have it. */
  bool is_short_of_memory;
} survey;

static uint64_t group_of(const gir_trace *trace, const gir_activity *activity) {
  uint32_t inputs = activity->inputs;
  uint32_t call = activity->caller;
  /* Some versions name the group only in the op around the launch. */
  for (int depth = 0; !inputs && call != GIR_NONE && depth < 2; depth++) {
    const gir_event *event = &trace->events.items[call];
    inputs = gir_event_starts_with(trace, event, "record_param_comms") ? event->inputs : 0;
    call = event->parent;
  }
  gir_json_reader json = gir_json_reader_of(gir_text_of(gir_recorded_inputs(trace, inputs)));
  uint64_t group = 0;
  json.is_lenient = true;
  for (gir_json_next(&json); gir_json_next_key(&json);) {
    bool is_group = gir_text_is(json.text, "Process Group Name");
    gir_text word = gir_json_read_word(&json);
    group = is_group ? gir_hash_bytes(word.data, word.size) : group;
  }
  gir_json_reader_free(&json);
  return group;
}

/* The ranks of a group run its collectives in one order. `turns` counts them. */
static void attend(survey *s, gir_pair_map *turns, const gir_trace *trace,
                   const gir_activity *activity, int64_t step) {
  const char *name = gir_trace_name(trace, activity->name);
  uint64_t series = gir_hash_mix(group_of(trace, activity), gir_hash_bytes(name, strlen(name)));
  uint32_t *turn = gir_pair_map_at(turns, (uint64_t)step, series);
  uint64_t words[] = {(uint64_t)step, series, turn ? (*turn)++ : 0};
  const void *key = turn ? gir_intern(&s->keys, words, sizeof words) : NULL;
  uint32_t id = key ? gir_intern_id(key) : 0;
  attendance seen = {(uint32_t)s->ranks->list.count, id, step, activity->duration};
  if (!key || !GIR_VEC_EXTEND(&s->meetings, (size_t)id + 1) ||
      !GIR_VEC_PUSH(&s->attendances, seen)) {
    s->is_short_of_memory = true;
    return;
  }
  meeting *m = &s->meetings.items[id];
  m->shortest = m->ranks++ ? gir_min_i64(m->shortest, seen.duration) : seen.duration;
}

static void note_collectives(survey *s, const gir_recording *recording, size_t own,
                             bool takes_all) {
  gir_pair_map turns = {0};
  const gir_activities *activities = recording->trace->activities;
  for (size_t i = 0; i < activities->list.count; i++) {
    const gir_activity *activity = &activities->list.items[i];
    if (activity->kind != GIR_ACTIVITY_COLLECTIVE || activity->gpu != recording->gpu.index)
      continue;
    size_t at = gir_span_at(recording, activity->launch_time);
    if (at == recording->spans.count || !gir_span_launched(recording->spans.items[at], activity))
      continue;
    if (at == own)
      attend(s, &turns, recording->trace, activity, OWN_STEP);
    if (takes_all && recording->spans.items[at].is_whole)
      attend(s, &turns, recording->trace, activity, recording->spans.items[at].number);
  }
  gir_pair_map_free(&turns);
  for (size_t i = 0; i < recording->spans.count && takes_all; i++) {
    gir_step_span span = recording->spans.items[i];
    uint32_t *count = gir_pair_map_at(&s->whole_steps, (uint64_t)span.number, 0);
    s->is_short_of_memory |= !count;
    if (count)
      *count += span.is_whole;
  }
}

/* As in "rank3_trace.json" and "rank-3.json.gz". */
static int64_t rank_in_name(const char *path) {
  const char *at = strcasestr(gir_path_file_name(path), "rank");
  if (!at)
    return -1;
  at += strlen("rank");
  at += *at == '-' || *at == '_';
  return gir_text_to_count((gir_text){at, strspn(at, "0123456789")});
}

static const gir_timed_rank *find_rank(const gir_timed_ranks *ranks, int64_t rank) {
  for (size_t i = 0; i < ranks->list.count && rank >= 0; i++)
    if (ranks->list.items[i].rank == rank)
      return &ranks->list.items[i];
  return NULL;
}

static gir_status add_rank(survey *s, const gir_recording *recording, const char *path,
                           int64_t number, gir_diags *diags) {
  gir_timed_rank row = {path,
                        recording->trace->rank >= 0 ? recording->trace->rank : rank_in_name(path)};
  const gir_timed_rank *twin = find_rank(s->ranks, row.rank);
  if (twin)
    return gir_error(diags, GIR_NOWHERE, "%s is of rank %" PRId64 " too",
                     gir_path_file_name(twin->path), row.rank);
  size_t span;
  GIR_TRY(gir_find_span(&span, recording, number, diags));
  gir_recorded_step step;
  gir_status status = gir_recording_step(&step, recording, span, diags);
  if (status == GIR_OK) {
    row.is_host_only = step.is_host_only;
    row.duration = gir_span_duration(step.span);
    memcpy(row.parts, step.parts, sizeof row.parts);
    note_collectives(s, recording, span, number < 0);
    s->is_short_of_memory |= !GIR_VEC_PUSH(&s->ranks->list, row);
  }
  gir_recorded_step_free(&step);
  return status;
}

/* One bad file does not hide the other ranks. */
static void read_rank(survey *s, const char *path, int64_t step, gir_diags *diags) {
  gir_diags own = {0};
  gir_recording recording;
  if (gir_recording_read(&recording, path, NULL, &own) == GIR_OK &&
      add_rank(s, &recording, path, step, &own) == GIR_OK)
    gir_diags_move(diags, &own);
  else
    gir_warning(diags, GIR_IN_FILE(path), "left out: %.*s",
                GIR_TEXT_ARGS(gir_diags_first_cause(&own)));
  gir_diags_clear(&own);
  gir_recording_free(&recording);
}

static bool is_common(const survey *s, int64_t step) {
  return gir_pair_map_get(&s->whole_steps, (uint64_t)step, 0) == s->ranks->list.count;
}

/* Each rank's median over the steps that all have. The first of those is often an outlier, since
 * the profiler starts at another time on each rank. */
static bool sum_waits(survey *s) {
  gir_pair_map places = {0}; /* By step: its place in a rank's row of `sums`, plus one. */
  bool has_memory = true;
  for (size_t i = 0; i < s->whole_steps.entries.count && has_memory; i++) {
    uint64_t step = s->whole_steps.entries.items[i].first;
    uint32_t *place =
        is_common(s, (int64_t)step) ? gir_pair_map_at(&places, step, 0) : &(uint32_t){0};
    if ((has_memory = place))
      *place = (uint32_t)places.entries.count;
  }
  size_t steps = places.entries.count ? places.entries.count : 1;
  double *sums = has_memory ? calloc(s->ranks->list.count * steps, sizeof *sums) : NULL;
  for (size_t i = 0; sums && i < s->attendances.count; i++) {
    const attendance *seen = &s->attendances.items[i];
    const meeting *m = &s->meetings.items[seen->meeting];
    size_t place = places.entries.count ? gir_pair_map_get(&places, (uint64_t)seen->step, 0)
                                        : seen->step == OWN_STEP;
    if (place && m->ranks > 1) {
      sums[seen->rank * steps + place - 1] += (double)(seen->duration - m->shortest);
      s->ranks->share_collectives = true;
    }
  }
  for (size_t i = 0; sums && i < s->ranks->list.count; i++) {
    gir_sort_doubles(sums + i * steps, steps);
    s->ranks->list.items[i].waited =
        (int64_t)fmin(gir_quantile(sums + i * steps, steps, 0.5), (double)GIR_MAX_TRACE_TIME);
  }
  has_memory = sums;
  free(sums);
  gir_pair_map_free(&places);
  return has_memory;
}

typedef int64_t lateness(const gir_timed_rank *rank);
static int64_t by_waits(const gir_timed_rank *rank) { return -rank->waited; }
static int64_t by_own_time(const gir_timed_rank *rank) {
  return rank->duration - rank->parts[GIR_SPENT_COMMUNICATION];
}
static int64_t by_step(const gir_timed_rank *rank) { return rank->duration; }

/* The rank with `place` later ones. Of equals, the lower rank counts as later. */
static size_t in_place(const gir_timed_ranks *ranks, lateness *late, size_t place) {
  for (size_t i = 0;; i++) {
    size_t later = 0;
    for (size_t j = 0; j < ranks->list.count; j++)
      later += late(&ranks->list.items[j]) + (j < i) > late(&ranks->list.items[i]);
    if (later == place)
      return i;
  }
}

/* Whether the latest rank stands out. */
static bool choose(gir_timed_ranks *ranks, lateness *late) {
  ranks->chosen = in_place(ranks, late, 0);
  ranks->usual = in_place(ranks, late, ranks->list.count / 2);
  const gir_timed_rank *chosen = &ranks->list.items[ranks->chosen];
  ranks->delay = late(chosen) - late(&ranks->list.items[ranks->usual]);
  return ranks->delay > chosen->duration / LEAST_DELAY_SHARE;
}

static int by_rank(const void *first, const void *second) {
  const gir_timed_rank *a = first, *b = second;
  return a->rank != b->rank ? (a->rank < b->rank ? -1 : 1) : strverscmp(a->path, b->path);
}

/* A server writes a trace of its front end beside those of its ranks. */
static void drop_helpers(gir_timed_ranks *ranks, gir_diags *diags) {
  size_t kept = 0;
  bool has_gpu = false;
  for (size_t i = 0; i < ranks->list.count; i++)
    has_gpu |= !ranks->list.items[i].is_host_only;
  for (size_t i = 0; i < ranks->list.count; i++) {
    if (has_gpu && ranks->list.items[i].is_host_only)
      gir_warning(diags, GIR_IN_FILE(ranks->list.items[i].path), "left out: it has no GPU events");
    else
      ranks->list.items[kept++] = ranks->list.items[i];
  }
  ranks->list.count = kept;
}

static void find_straggler(gir_timed_ranks *ranks) {
  qsort(ranks->list.items, ranks->list.count, sizeof *ranks->list.items, by_rank);
  ranks->sign = choose(ranks, by_waits)      ? GIR_STRAGGLES_IN_COLLECTIVES
                : choose(ranks, by_own_time) ? GIR_STRAGGLES_ALONE
                                             : GIR_NO_STRAGGLER;
  if (ranks->sign == GIR_NO_STRAGGLER)
    choose(ranks, by_step);
}

static gir_status read_ranks(survey *s, const char *folder, int64_t step, gir_diags *diags) {
  const char **paths;
  GIR_TRY(gir_list_files(&paths, &s->ranks->arena, folder, diags));
  for (; *paths && !s->is_short_of_memory; paths++)
    if (gir_trace_format_at(*paths) == GIR_TRACE_CHROME)
      read_rank(s, *paths, step, diags);
  if (s->ranks->list.count == 0 && !s->is_short_of_memory)
    return gir_error(diags, GIR_IN_FILE(folder), "this folder holds no Chrome trace with a step");
  if (s->is_short_of_memory || !sum_waits(s))
    return gir_out_of_memory(diags);
  drop_helpers(s->ranks, diags);
  find_straggler(s->ranks);
  return GIR_OK;
}

gir_status gir_timed_ranks_read(gir_timed_ranks *out, const char *folder, int64_t step,
                                gir_diags *diags) {
  *out = (gir_timed_ranks){0};
  survey s = {out};
  gir_status status = read_ranks(&s, folder, step, diags);
  gir_interner_free(&s.keys);
  GIR_VEC_FREE(&s.meetings);
  GIR_VEC_FREE(&s.attendances);
  gir_pair_map_free(&s.whole_steps);
  return status;
}

void gir_timed_ranks_free(gir_timed_ranks *ranks) {
  GIR_VEC_FREE(&ranks->list);
  gir_arena_free(&ranks->arena);
}
