/* Tensor identity against a simulated allocator, and JSON records across the stream's windows. */
#include "support/json_records.h"
#include "support/unit.h"
#include "trace/trace.h"

#include <stdio.h>
#include <unistd.h>

enum { ADDRESSES = 6, DEVICES = 2, IMPLS = 5, ACTIONS = 120, NO_STORAGE = -1 };

typedef struct temporary {
  char path[32];
} temporary;

static temporary write_temporary(gir_buffer *text) {
  temporary file = {"/tmp/gir-trace-XXXXXX"};
  int fd = mkstemp(file.path);
  CU_ASSERT_FATAL(fd >= 0 && write(fd, text->data, text->size) == (ssize_t)text->size);
  close(fd);
  gir_buffer_free(text);
  return file;
}

/* Few addresses, so that they are reused. Storages are numbered in order of allocation. */
typedef struct simulation {
  unit_random random;
  gir_buffer text;
  int storage_at[ADDRESSES * DEVICES];
  int storages, impls[IMPLS], next_impl;
  bool has_held[IMPLS + ACTIONS][ACTIONS]; /* By TensorImpl and storage. */
  int occurrences[ACTIONS];
} simulation;

static void write_place(simulation *s, int slot) {
  gir_buffer_format(&s->text, "\"ptr\":%d,\"device\":\"%s\"",
                    slot < 0 ? 0 : 64 * (slot / DEVICES + 1), slot % DEVICES ? "cuda:0" : "cpu");
}

static void simulate_action(simulation *s, int n) {
  int slot = (int)unit_random_between(&s->random, 0, ADDRESSES * DEVICES - 1);
  int *storage = &s->storage_at[slot],
      *impl = &s->impls[unit_random_between(&s->random, 0, IMPLS - 1)];
  int64_t choice = unit_random_between(&s->random, 0, 9);
  gir_buffer_format(&s->text, "{\"n\":%d,\"t\":%d,\"parent\":null,", n, n);
  if (*storage == NO_STORAGE || choice < 3) {
    bool is_alloc = *storage == NO_STORAGE;
    s->occurrences[n] = is_alloc ? s->storages++ : *storage;
    *storage = is_alloc ? s->occurrences[n] : NO_STORAGE;
    gir_buffer_format(&s->text, "\"ev\":\"%s\",\"bytes\":4,", is_alloc ? "alloc" : "free");
    write_place(s, slot);
    gir_buffer_string(&s->text, "}\n");
    return;
  }
  bool is_empty = choice == 3;
  if (choice >= 6)
    *impl = s->next_impl++;
  s->occurrences[n] = is_empty ? NO_STORAGE : *storage;
  s->has_held[*impl][*storage] |= !is_empty;
  gir_buffer_format(&s->text, "\"ev\":\"op\",\"name\":\"use\",\"inputs\":[{\"impl\":%d,",
                    *impl + 1);
  write_place(s, is_empty ? -1 : slot);
  gir_buffer_string(&s->text, ",\"dtype\":\"float32\",\"sizes\":[],\"strides\":[]}]}\n");
}

/* Spreads an id to every storage that shares a TensorImpl with this one. False if none held it. */
static bool flood(int *ids, const simulation *s, int storage, int id) {
  for (int impl = 0; impl < s->next_impl; impl++) {
    if (!s->has_held[impl][storage])
      continue;
    ids[storage] = id;
    for (int other = 0; other < s->storages; other++)
      if (s->has_held[impl][other] && ids[other] < 0)
        flood(ids, s, other, id);
  }
  return ids[storage] >= 0;
}

/* Gives how many occurrences PyTorch's rule would have numbered otherwise. */
static int check_simulation(const simulation *s, const gir_trace *exact, const gir_trace *pytorch) {
  int ids[ACTIONS], count = 0, departures = 0;
  memset(ids, -1, sizeof ids);
  for (int storage = 0; storage < s->storages; storage++)
    count += ids[storage] < 0 && flood(ids, s, storage, count);
  CU_ASSERT_EQUAL_FATAL(exact->events.count, ACTIONS);
  CU_ASSERT_EQUAL(exact->tensor_count, count);
  for (int n = 0; n < ACTIONS; n++) {
    const gir_event *event = &exact->events.items[n];
    uint32_t index = gir_event_is_block(event) ? event->allocation
                                               : exact->uses.items[event->first_use].allocation;
    uint32_t expected =
        s->occurrences[n] == NO_STORAGE ? GIR_NONE : (uint32_t)ids[s->occurrences[n]];
    CU_ASSERT_EQUAL(exact->allocations.items[index].tensor, expected);
    departures += pytorch->allocations.items[index].tensor != expected;
  }
  return departures;
}

static void tensors_are_the_connected_allocations(void) {
  int departures = 0;
  for (uint64_t seed = 1; seed <= 200; seed++) {
    simulation s = {{seed}};
    memset(s.storage_at, NO_STORAGE, sizeof s.storage_at);
    for (; s.next_impl < IMPLS; s.next_impl++)
      s.impls[s.next_impl] = s.next_impl;
    gir_buffer_string(&s.text, "{\"format\":\"gir-events\",\"version\":1}\n");
    for (int n = 0; n < ACTIONS; n++)
      simulate_action(&s, n);
    temporary file = write_temporary(&s.text);
    gir_trace *exact = NULL, *pytorch = NULL;
    gir_trace_read(&exact, file.path, NULL, GIR_IDS_EXACT, NULL);
    gir_trace_read(&pytorch, file.path, NULL, GIR_IDS_PYTORCH, NULL);
    unlink(file.path);
    CU_ASSERT(exact && pytorch);
    if (exact && pytorch)
      departures += check_simulation(&s, exact, pytorch);
    gir_trace_free(exact);
    gir_trace_free(pytorch);
  }
  CU_ASSERT(departures > 0);
}

static void the_api_gives_each_devices_peak(void) {
  gir_buffer text = {0};
  gir_buffer_string(&text,
                    "{\"format\":\"gir-events\",\"version\":1}\n"
                    "{\"ev\":\"alloc\",\"t\":0,\"ptr\":8,\"device\":\"cuda:10\",\"bytes\":5}\n"
                    "{\"ev\":\"free\",\"t\":1,\"ptr\":8,\"device\":\"cuda:2\",\"bytes\":7}\n");
  temporary file = write_temporary(&text);
  gir_trace *trace;
  CU_ASSERT_EQUAL_FATAL(gir_trace_read(&trace, file.path, NULL, GIR_IDS_EXACT, NULL), GIR_OK);
  unlink(file.path);
  CU_ASSERT_EQUAL_FATAL(gir_trace_device_count(trace), 2);
  ASSERT_TEXT(gir_trace_device_name(trace, 0), "cuda:2");
  CU_ASSERT_EQUAL(gir_trace_peak_bytes(trace, 0), 7);
  CU_ASSERT_EQUAL(gir_trace_peak_bytes(trace, 1), 5);
  gir_trace_free(trace);
}

typedef struct record {
  int64_t number;
  size_t name_size;
} record;

static bool parse_record(void *context, gir_json_reader *json) {
  record *r = context;
  bool has_number = false;
  while (gir_json_next_key(json)) {
    if (gir_text_is(json->text, "n"))
      has_number = gir_json_read_integer(&r->number, json);
    else
      r->name_size = gir_json_read_word(json).size;
  }
  return has_number;
}

/* Most are short, and a few are longer than the window. */
static size_t name_size_of(int64_t n) { return n % 5000 == 1 ? 700000 : (size_t)(n * 7919 % 97); }

static void records_survive_every_window_boundary(void) {
  enum { RECORDS = 20000, REPAIRED_EVERY = 7, DROPPED_EVERY = 11 };
  gir_buffer text = {0};
  size_t repaired = 0, dropped = 0, kept = 0;
  for (int n = 0; n < RECORDS; n++) {
    bool is_dropped = n % DROPPED_EVERY == 5, is_repaired = !is_dropped && n % REPAIRED_EVERY == 3;
    gir_buffer_format(&text, "%c\n{\"name\": \"%*s%s\", \"n\"%s %d}", n ? ',' : '[',
                      (int)name_size_of(n), "",
                      !is_repaired ? ""
                      : n % 2      ? "\""
                                   : "\\\"",
                      is_dropped ? "" : ":", n);
    repaired += is_repaired && n % 2;
    dropped += is_dropped;
  }
  gir_buffer_char(&text, ']');
  temporary file = write_temporary(&text);
  gir_stream stream;
  CU_ASSERT_EQUAL_FATAL(gir_stream_open(&stream, file.path, NULL), GIR_OK);
  unlink(file.path);
  gir_json_records records = gir_json_records_of(&stream);
  CU_ASSERT(gir_json_enter(&records.json, GIR_JSON_BEGIN_ARRAY));
  for (record r; gir_json_next_record(&records, parse_record, &r);)
    kept += r.name_size == name_size_of(r.number) + (r.number % REPAIRED_EVERY == 3);
  CU_ASSERT_EQUAL(kept, RECORDS - dropped);
  CU_ASSERT_EQUAL(records.repaired.count, repaired);
  CU_ASSERT_EQUAL(records.dropped.count, dropped);
  CU_ASSERT_FALSE(records.is_cut_off);
  gir_json_records_free(&records);
  gir_stream_close(&stream);
}

CU_TestInfo unit_tests[] = {UNIT_TEST(tensors_are_the_connected_allocations),
                            UNIT_TEST(the_api_gives_each_devices_peak),
                            UNIT_TEST(records_survive_every_window_boundary), CU_TEST_INFO_NULL};
