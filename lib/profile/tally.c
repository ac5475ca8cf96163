#include "profile/tally.h"

#include "support/text.h"

typedef struct tallier {
  gir_buffer key, name;
  bool is_short_of_memory;
} tallier;

/* A key is the part, as one byte, and then the name. */
static void add(gir_time_rows *rows, tallier *t, gir_spent part, const char *name, int64_t time) {
  t->key.size = 0;
  gir_buffer_char(&t->key, (char)part);
  gir_buffer_string(&t->key, name);
  const char *key = t->key.failed ? NULL : gir_intern(&rows->keys, t->key.data, t->key.size);
  if (!key || !GIR_VEC_EXTEND(&rows->list, (size_t)gir_intern_id(key) + 1)) {
    t->is_short_of_memory = true;
    return;
  }
  gir_time_row *row = &rows->list.items[gir_intern_id(key)];
  *row = (gir_time_row){key + 1, part, row->count + 1, gir_add_times(row->time, time)};
}

static int longest_first(const void *first, const void *second) {
  const gir_time_row *a = first, *b = second;
  if (a->time != b->time)
    return a->time > b->time ? -1 : 1;
  return a->part != b->part ? (int)a->part - (int)b->part : strcmp(a->name, b->name);
}

static const char *outer_modules(gir_buffer *out, const char *path, size_t depth) {
  size_t size = strcspn(path, "/");
  while (--depth > 0 && path[size])
    size += 1 + strcspn(path + size + 1, "/");
  gir_buffer_append(out, path, size);
  return gir_buffer_c_string(out);
}

/* "Model_0/Block_3/Linear_12" is "Block/Linear". */
static const char *inner_classes(gir_buffer *out, const char *path) {
  const char *last = strrchr(path, '/');
  const char *outer = last ? memrchr(path, '/', (size_t)(last - path)) : NULL;
  for (path = outer ? outer + 1 : path; *path;) {
    gir_text module = {path, strcspn(path, "/")};
    const char *number = memrchr(module.data, '_', module.size);
    path += module.size;
    if (number && gir_text_is_digits((gir_text){number + 1, (size_t)(path - number - 1)}))
      module.size = (size_t)(number - module.data);
    gir_buffer_append(out, module.data, module.size);
    if (*path)
      gir_buffer_char(out, *path++);
  }
  return gir_buffer_c_string(out);
}

static void add_op(gir_step_tally *out, tallier *t, const gir_recorded_step *step,
                   const gir_recorded_op *op, size_t depth) {
  /* A product's fill does not make it a copy. */
  gir_spent part = GIR_SPENT_COPIES;
  for (uint32_t i = op->first_work; i != GIR_NONE; i = step->work.items[i].next_of_op) {
    const gir_activity *ran = &step->work.items[i].ran;
    part = gir_part_of_activity(ran) < part ? gir_part_of_activity(ran) : part;
    out->kernel_count += ran->kind < GIR_ACTIVITY_COPY;
    add(&out->kernels, t, gir_part_of_activity(ran), gir_trace_name(step->trace, ran->name),
        ran->duration);
  }
  add(&out->ops, t, part, op->name, op->measured);
  out->busy[op->phase] = gir_add_times(out->busy[op->phase], op->measured);
  t->name.size = 0;
  add(&out->modules, t, GIR_SPENT_COMPUTE, op->module, op->measured);
  add(&out->outline, t, GIR_SPENT_COMPUTE,
      depth ? outer_modules(&t->name, op->module, depth) : inner_classes(&t->name, op->module),
      op->measured);
}

#define ALL_ROWS(tally)                                                                            \
  { &(tally)->ops, &(tally)->kernels, &(tally)->waits, &(tally)->modules, &(tally)->outline }

bool gir_tally_step(gir_step_tally *out, const gir_recorded_step *step, size_t depth) {
  *out = (gir_step_tally){gir_span_duration(step->span)};
  memcpy(out->parts, step->parts, sizeof out->parts);
  tallier t = {0};
  for (size_t i = 0; i < step->ops.count; i++)
    add_op(out, &t, step, &step->ops.items[i], depth);
  gir_recorded_phase phase = GIR_RECORDED_FORWARD;
  for (size_t i = 0; i < step->waits.count; i++) {
    const gir_recorded_wait *wait = &step->waits.items[i];
    add(&out->waits, &t, wait->cause, wait->place, wait->duration);
    phase = wait->next_op == GIR_NONE ? phase : step->ops.items[wait->next_op].phase;
    out->idle[phase] += wait->duration;
  }
  gir_time_rows *all[] = ALL_ROWS(out);
  for (size_t i = 0; i < GIR_COUNT_OF(all) && !t.is_short_of_memory; i++)
    if (all[i]->list.count > 0)
      qsort(all[i]->list.items, all[i]->list.count, sizeof(gir_time_row), longest_first);
  t.is_short_of_memory |= t.name.failed;
  gir_buffer_free(&t.key);
  gir_buffer_free(&t.name);
  return !t.is_short_of_memory;
}

void gir_step_tally_free(gir_step_tally *tally) {
  gir_time_rows *all[] = ALL_ROWS(tally);
  for (size_t i = 0; i < GIR_COUNT_OF(all); i++) {
    gir_interner_free(&all[i]->keys);
    GIR_VEC_FREE(&all[i]->list);
  }
}

static bool add_side(gir_time_changes *out, gir_interner *keys, const gir_time_rows *rows,
                     bool is_after) {
  for (size_t i = 0; i < rows->list.count; i++) {
    const gir_time_row *row = &rows->list.items[i];
    const void *key = gir_intern(keys, row->name - 1, strlen(row->name) + 1);
    if (!key || !GIR_VEC_EXTEND(out, (size_t)gir_intern_id(key) + 1))
      return false;
    gir_time_change *change = &out->items[gir_intern_id(key)];
    change->name = row->name;
    change->part = row->part;
    *(is_after ? &change->after : &change->before) = row->time;
  }
  return true;
}

static int largest_change_first(const void *first, const void *second) {
  const gir_time_change *a = first, *b = second;
  return longest_first(&(gir_time_row){a->name, a->part, 0, llabs(a->after - a->before)},
                       &(gir_time_row){b->name, b->part, 0, llabs(b->after - b->before)});
}

bool gir_compare_steps(gir_time_changes *out, const gir_step_tally *before,
                       const gir_step_tally *after) {
  gir_interner keys = {0};
  bool succeeded =
      add_side(out, &keys, &before->ops, false) && add_side(out, &keys, &after->ops, true) &&
      add_side(out, &keys, &before->waits, false) && add_side(out, &keys, &after->waits, true);
  gir_interner_free(&keys);
  if (succeeded && out->count > 0)
    qsort(out->items, out->count, sizeof *out->items, largest_change_first);
  return succeeded;
}

gir_time_change gir_main_change(const gir_time_changes *changes, const gir_step_tally *before,
                                const gir_step_tally *after, int sign) {
  gir_time_change main = {"", GIR_SPENT_COMPUTE, before->parts[0], after->parts[0]};
  for (gir_spent part = 0; part < GIR_SPENT_KINDS; part++)
    if (sign * (after->parts[part] - before->parts[part]) > sign * (main.after - main.before))
      main = (gir_time_change){"", part, before->parts[part], after->parts[part]};
  for (size_t i = 0; i < changes->count && !*main.name; i++) {
    const gir_time_change *change = &changes->items[i];
    if (change->part == main.part &&
        sign * (change->after - change->before) > sign * (main.after - main.before) / 2)
      main.name = change->name;
  }
  return main;
}
