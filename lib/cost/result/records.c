#include "cost/result/records.h"

#include "ops/ops.h"

#include <stdlib.h>

typedef struct storage_marks {
  const gir_op *last_reader;
  bool is_attributed; /* To an op, as a parameter or as saved. */
} storage_marks;

typedef struct recorder {
  gir_records *records;
  const gir_profile *profile;
  const gir_graph *graph;
  const gir_layout *layout;
  bool training;
  gir_arena scratch;
  gir_measured *measured; /* Two for each record; NULL if times are predicted. */
  gir_op_cost **by_name;  /* By the name id of an op's first result. */
  storage_marks *marks;   /* By storage. */
  double *longest_bwd;    /* By record. */
} recorder;

static bool serves_backward(const gir_op *op) {
  return op->tags->phase == GIR_PHASE_BACKWARD || op->tags->phase == GIR_PHASE_RECOMPUTE;
}

static uint32_t storage_of(const recorder *r, gir_value value) {
  return r->layout->values[value].storage;
}

static gir_op_cost **record_slot(const recorder *r, const gir_op *op) {
  return &r->by_name[gir_intern_id(gir_value_name(r->graph, op->first_result))];
}

static gir_measured measured_of(const recorder *r, const gir_op *op) {
  size_t index = gir_op_index(r->graph, op);
  const gir_measurement *m = &r->profile->measurements[index];
  const gir_task *task = &r->profile->tasks[index];
  if (m->outcome == GIR_MEASURED)
    return (gir_measured){1,
                          m->is_from_cache,
                          .time_us = task->measured_us,
                          m->median_us,
                          m->spread_us,
                          m->roofline_us,
                          m->peak_bytes,
                          m->held_bytes};
  bool is_left_out = task->source == GIR_TIME_LEFT_OUT;
  return (gir_measured){.predicted_ops = !is_left_out && m->outcome != GIR_NOTHING_TO_MEASURE,
                        .unmeasured_ops = is_left_out};
}

static gir_pass_cost count_task(recorder *r, const gir_task *task) {
  gir_records *records = r->records;
  records->time_us += task->time_us;
  records->opaque_ops += gir_op_is(task->op, &gir_op_opaque);
  if (r->measured) {
    gir_measured measured = measured_of(r, task->op);
    gir_measured_add(&records->measured, &measured);
    gir_outcome outcome = r->profile->measurements[task - r->profile->tasks].outcome;
    records->gaps.predicted[outcome] += measured.predicted_ops;
    records->gaps.left_out[outcome] += measured.unmeasured_ops;
  }
  return (gir_pass_cost){task->flops, task->bytes_moved, .time_us = task->time_us,
                         .range = task->range, .bound = task->bound};
}

/* A value's bytes, or its storage's if it repeats them. */
static int64_t held_bytes(const recorder *r, gir_value value) {
  return gir_min_i64(gir_type_bytes(gir_value_type(r->graph, value)),
                     r->layout->storages[storage_of(r, value)].bytes);
}

static void record_forward_operand(recorder *r, gir_op_cost *record, gir_value value) {
  storage_marks *marks = &r->marks[storage_of(r, value)];
  gir_value owner = r->layout->storages[storage_of(r, value)].owner;
  if (marks->last_reader == record->op && value == owner)
    return;
  marks->last_reader = record->op;
  if (gir_value_is_param(r->graph, owner)) {
    record->fwd.parameter += held_bytes(r, value);
    if (!marks->is_attributed)
      record->params += gir_type_elements(gir_value_type(r->graph, owner));
    marks->is_attributed = true;
  } else if (gir_value_is_weight(r->graph, owner)) {
    record->fwd.buffer += held_bytes(r, value);
  } else {
    record->fwd.activation += held_bytes(r, value);
  }
}

static void record_forward(recorder *r, const gir_op *op, gir_pass_cost cost) {
  gir_op_cost *record = &r->records->ops[r->records->count++];
  *record = (gir_op_cost){.op = op, .fwd = cost};
  *record_slot(r, op) = record;
  if (r->measured) {
    record->measured = &r->measured[2 * (record - r->records->ops)];
    record->measured[0] = measured_of(r, op);
  }
  if (r->layout->values[op->first_result].is_alias)
    return;
  for (size_t i = 0; i < op->operand_count; i++)
    if (!gir_op_is(op, &gir_op_join) || gir_join_copies(r->layout->places, op, i))
      record_forward_operand(r, record, op->operands[i]);
  for (uint32_t i = 0; i < op->result_count; i++)
    *(i < gir_main_result_count(op) ? &record->fwd.activation : &record->fwd.buffer) +=
        held_bytes(r, op->first_result + i);
}

static bool allocate_keeps(recorder *r, gir_op_cost *record) {
  size_t count = (size_t)record->op->operand_count + record->op->result_count;
  if (!record->keeps)
    record->keeps = GIR_ARENA_NEW(&r->records->arena, bool, count);
  return record->keeps != NULL;
}

/* `record` may be NULL. False if memory is short. */
static bool record_backward_operand(recorder *r, gir_op_cost *record, const gir_op *reader,
                                    gir_value value) {
  const gir_op *producer = gir_value_producer(r->graph, value);
  if (producer && !gir_op_is_forward(producer))
    return true;
  const gir_storage *storage = &r->layout->storages[storage_of(r, value)];
  storage_marks *marks = &r->marks[storage_of(r, value)];
  if (!marks->is_attributed && !gir_value_is_weight(r->graph, storage->owner)) {
    marks->is_attributed = true;
    r->records->saved_by_layer[r->profile->layering.of_op[gir_op_index(r->graph, reader)]] +=
        storage->bytes;
    if (record)
      record->saved_bytes += storage->bytes;
  }
  if (!record)
    return true;
  if (!allocate_keeps(r, record))
    return false;
  const gir_op *op = record->op;
  if (producer == op)
    record->keeps[op->operand_count + value - op->first_result] = true;
  for (size_t i = 0; i < op->operand_count; i++) {
    if (op->operands[i] == value) {
      record->keeps[i] = true;
      break;
    }
  }
  return true;
}

static void record_backward_result(recorder *r, gir_op_cost *record, const gir_op *op,
                                   gir_value value) {
  const gir_storage *storage = &r->layout->storages[storage_of(r, value)];
  if (storage->owner != value)
    return;
  if (r->profile->allocs[storage_of(r, value)].use == GIR_USE_GRADIENTS)
    record->bwd.parameter += storage->bytes;
  else if (storage->last < r->graph->ops.count &&
           r->graph->ops.items[storage->last].tags->origin == op->tags->origin)
    record->bwd.temp += storage->bytes;
  else
    record->bwd.activation += storage->bytes;
}

static bool record_backward(recorder *r, const gir_op *op, gir_pass_cost cost) {
  gir_op_cost *record = r->training ? r->by_name[gir_intern_id(op->tags->origin)] : NULL;
  for (size_t i = 0; i < op->operand_count; i++)
    if (!record_backward_operand(r, record, op, op->operands[i]))
      return false;
  if (!record)
    return true;
  if (record->measured) {
    gir_measured measured = measured_of(r, op);
    gir_measured_add(&record->measured[1], &measured);
  }
  record->bwd.flops += cost.flops;
  record->bwd.bytes_moved += cost.bytes_moved;
  record->bwd.time_us += cost.time_us;
  gir_range_add(&record->bwd.range, cost.range, 1);
  double *longest = &r->longest_bwd[record - r->records->ops];
  if (cost.time_us > *longest) {
    *longest = cost.time_us;
    record->bwd.bound = cost.bound;
  }
  for (uint32_t i = 0; cost.bytes_moved > 0 && i < op->result_count; i++)
    record_backward_result(r, record, op, op->first_result + i);
  return true;
}

static bool record_ops(recorder *r) {
  for (size_t i = 0; i < r->graph->ops.count; i++) {
    const gir_task *task = &r->profile->tasks[i];
    if (task->source == GIR_TIME_STAND_IN)
      continue;
    gir_pass_cost cost = count_task(r, task);
    if (gir_op_is_forward(task->op) || !r->training)
      record_forward(r, task->op, cost);
    if (serves_backward(task->op) && !record_backward(r, task->op, cost))
      return false;
  }
  return true;
}

gir_status gir_record_ops(gir_records *out, const gir_profile *profile, bool training,
                          gir_diags *diags) {
  const gir_graph *graph = profile->graph;
  size_t count = graph->ops.count;
  *out = (gir_records){malloc((count + 1) * sizeof *out->ops)};
  out->saved_by_layer = GIR_ARENA_NEW(&out->arena, gir_wide, profile->layering.count);
  recorder r = {out, profile, graph, &profile->layout, training};
  r.measured = profile->measurements ? GIR_ARENA_NEW(&out->arena, gir_measured, 2 * count) : NULL;
  r.by_name = GIR_ARENA_NEW(&r.scratch, gir_op_cost *, graph->context->names.entries.count);
  r.marks = GIR_ARENA_NEW(&r.scratch, storage_marks, profile->layout.storage_count);
  r.longest_bwd = GIR_ARENA_NEW(&r.scratch, double, count);
  bool has_room = out->ops && out->saved_by_layer && (r.measured || !profile->measurements) &&
                  r.by_name && r.marks && r.longest_bwd && record_ops(&r);
  gir_arena_free(&r.scratch);
  return has_room ? GIR_OK : gir_out_of_memory(diags);
}

void gir_records_free(gir_records *records) {
  free(records->ops);
  gir_arena_free(&records->arena);
}

gir_pass_cost gir_op_cost_total(const gir_op_cost *cost) {
  const gir_pass_cost *fwd = &cost->fwd, *bwd = &cost->bwd;
  return (gir_pass_cost){
      .flops = fwd->flops + bwd->flops,
      .bytes_moved = fwd->bytes_moved + bwd->bytes_moved,
      .activation = fwd->activation + bwd->activation,
      .parameter = fwd->parameter + bwd->parameter,
      .temp = fwd->temp + bwd->temp,
      .buffer = fwd->buffer + bwd->buffer,
      .time_us = fwd->time_us + bwd->time_us,
      .range = {fwd->range.low_us + bwd->range.low_us, fwd->range.high_us + bwd->range.high_us},
      .bound = bwd->time_us > fwd->time_us ? bwd->bound : fwd->bound,
  };
}

gir_measured gir_op_measured_total(const gir_op_cost *cost) {
  gir_measured total = {0};
  for (size_t i = 0; cost->measured && i < 2; i++)
    gir_measured_add(&total, &cost->measured[i]);
  return total;
}
