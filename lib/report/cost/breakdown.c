#include "report/cost/breakdown.h"

#include "report/cost/groups.h"

#include "support/text.h"

#include <math.h>

static gir_text merge_layers(gir_buffer *text, const char *scope) {
  text->size = 0;
  while (*scope) {
    gir_text part = gir_take_dotted_part(&scope);
    gir_text shown = gir_text_is_digits(part) ? gir_text_of("*") : part;
    gir_buffer_append(text, shown.data, shown.size);
    gir_buffer_append(text, ".", part.data[part.size] == '.');
  }
  return (gir_text){gir_buffer_c_string(text), text->size};
}

static gir_text key_of(gir_breakdown *b, const char *kind, const char *scope) {
  return !b->by_module ? gir_text_of(kind)
         : b->depth    ? gir_module_of(scope, b->depth)
                       : merge_layers(&b->scratch, scope);
}

/* NULL if memory is short. */
static gir_op_sums *sums_for(gir_breakdown *b, gir_text key, size_t side) {
  const char *name = gir_intern(&b->names, key.data, key.size);
  if (!name || !GIR_VEC_EXTEND(&b->rows, b->names.entries.count))
    return NULL;
  gir_breakdown_row *row = &b->rows.items[gir_intern_id(name)];
  row->name = name;
  return &row->sides[side];
}

static bool add_tasks(gir_breakdown *b, const gir_routine *program, size_t side) {
  gir_counted_tasks tasks = {0};
  bool has_room = gir_count_tasks(&tasks, program);
  for (size_t i = 0; has_room && i < tasks.count; i++) {
    const gir_task *task = tasks.items[i].task;
    int64_t count = tasks.items[i].count;
    if (task->source == GIR_TIME_STAND_IN)
      continue;
    gir_op_sums *sums = sums_for(b, key_of(b, task->kind, task->scope), side);
    has_room = sums != NULL;
    if (!sums)
      break;
    b->has_scopes |= *task->scope;
    sums->ops += count;
    sums->kernels += (gir_wide)gir_task_kernels(task) * count;
    sums->flops += gir_wide_times(task->flops, count);
    sums->bytes_moved += gir_wide_times(task->bytes_moved, count);
    sums->time_us += (double)count * gir_task_exposed_us(task);
    sums->measured_us += (double)count * gir_task_measured_us(task);
  }
  GIR_VEC_FREE(&tasks);
  return has_room;
}

static bool add_wait(gir_breakdown *b, const char *name, double wait_us, size_t side) {
  gir_op_sums *sums = wait_us > 0 ? sums_for(b, gir_text_of(name), side) : NULL;
  if (sums)
    sums->time_us += wait_us;
  return sums || wait_us <= 0;
}

bool gir_breakdown_add(gir_breakdown *breakdown, const gir_cost *cost, size_t side) {
  const gir_step_cost *step = &cost->step;
  const gir_routine *program = step->schedule.programs[step->plan.slowest_stage];
  if (!add_tasks(breakdown, program, side))
    return false;
  for (const gir_op_cost *record = step->records.ops;
       record < step->records.ops + step->records.count; record++) {
    if ((record->params == 0 && record->saved_bytes == 0) ||
        gir_stage_of_op(step, record->op) != step->plan.slowest_stage)
      continue;
    gir_op_sums *sums = sums_for(
        breakdown, key_of(breakdown, gir_op_name(record->op), record->op->tags->scope), side);
    if (!sums)
      return false;
    sums->params += record->params;
    sums->saved_bytes += record->saved_bytes;
  }
  /* With the waits, the rows add up to the total time. */
  double host_us = step->totals.time_by_bound[GIR_BOUND_LAUNCH];
  double others_us =
      program->is_self_contained ? 0 : step->totals.time_us - program->work.busy_us - host_us;
  return add_wait(breakdown, "(launch waits)", host_us, side) &&
         add_wait(breakdown, "(waits for other devices)", others_us, side) &&
         !breakdown->scratch.failed;
}

static int largest_change_first(const void *left, const void *right) {
  const gir_breakdown_row *a = left, *b = right;
  double of_a = fabs(a->sides[1].time_us - a->sides[0].time_us);
  double of_b = fabs(b->sides[1].time_us - b->sides[0].time_us);
  if (of_a != of_b)
    return of_a > of_b ? -1 : 1;
  return gir_intern_id(a->name) < gir_intern_id(b->name) ? -1 : 1;
}

void gir_breakdown_sort(gir_breakdown *breakdown) {
  if (breakdown->rows.count > 0)
    qsort(breakdown->rows.items, breakdown->rows.count, sizeof(gir_breakdown_row),
          largest_change_first);
}

void gir_breakdown_free(gir_breakdown *breakdown) {
  GIR_VEC_FREE(&breakdown->rows);
  gir_interner_free(&breakdown->names);
  gir_buffer_free(&breakdown->scratch);
}
