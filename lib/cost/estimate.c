#include "cost/estimate.h"

#include "ops/ops.h"

typedef struct storage_marks {
  const gir_op *last_reader;
  bool is_attributed; /* To an op, as a parameter or as saved. */
} storage_marks;

typedef struct estimator {
  gir_estimate *estimate;
  const gir_graph *graph;
  const gir_gpu *gpu;
  bool training;
  gir_layout layout;
  gir_work_counter counter;
  gir_op_cost **by_name; /* By the name id of an op's first result. */
  storage_marks *marks;  /* By storage. */
  double *longest_bwd;   /* By record. */
} estimator;

static const gir_layout_options in_place = {.overwrites_inputs = true};

static bool is_forward(const gir_op *op) { return op->tags->phase == GIR_PHASE_FORWARD; }

/* The sum of the outputs only marks how long they live. The user's own loss is not in the graph. */
static bool stands_in_for_loss(const gir_op *op) { return is_forward(op) && *op->tags->origin; }

static bool serves_backward(const gir_op *op) {
  return op->tags->phase == GIR_PHASE_BACKWARD || op->tags->phase == GIR_PHASE_RECOMPUTE;
}

static uint32_t storage_of(const estimator *e, gir_value value) {
  return e->layout.values[value].storage;
}

static gir_op_cost **record_slot(const estimator *e, const gir_op *op) {
  return &e->by_name[gir_intern_id(gir_value_name(e->graph, op->first_result))];
}

static gir_pass_cost add_to_totals(estimator *e, const gir_op *op) {
  gir_totals *totals = &e->estimate->totals;
  gir_work work = gir_count_work(&e->counter, op);
  gir_prediction time = gir_predict_time(e->gpu, e->graph, op, &work);
  totals->flops += work.counts.flops;
  if (op->tags->phase != GIR_PHASE_RECOMPUTE)
    totals->matmul_flops += work.counts.matmul_flops;
  totals->bytes_moved += work.bytes_moved;
  totals->time_us += time.time_us;
  totals->time_by_phase[op->tags->phase] += time.time_us;
  totals->time_by_bound[time.bound] += time.time_us;
  totals->kernels += work.launches;
  totals->opaque_ops += gir_op_is(op, &gir_op_opaque);
  return (gir_pass_cost){work.counts.flops, work.bytes_moved, .time_us = time.time_us,
                         .bound = time.bound};
}

/* A value's bytes, or its storage's if it repeats them. */
static int64_t held_bytes(const estimator *e, gir_value value) {
  return gir_min_i64(gir_type_bytes(gir_value_type(e->graph, value)),
                     e->layout.storages[storage_of(e, value)].bytes);
}

static void record_forward_operand(estimator *e, gir_op_cost *record, gir_value value) {
  storage_marks *marks = &e->marks[storage_of(e, value)];
  gir_value owner = e->layout.storages[storage_of(e, value)].owner;
  if (marks->last_reader == record->op && value == owner)
    return;
  marks->last_reader = record->op;
  if (gir_value_is_param(e->graph, owner)) {
    record->fwd.parameter += held_bytes(e, value);
    if (!marks->is_attributed)
      record->params += gir_type_elements(gir_value_type(e->graph, owner));
    marks->is_attributed = true;
  } else if (gir_value_is_weight(e->graph, owner)) {
    record->fwd.buffer += held_bytes(e, value);
  } else {
    record->fwd.activation += held_bytes(e, value);
  }
}

static void record_forward(estimator *e, const gir_op *op, gir_pass_cost cost) {
  gir_op_cost *record = &e->estimate->ops[e->estimate->op_count++];
  *record = (gir_op_cost){.op = op, .fwd = cost};
  *record_slot(e, op) = record;
  if (e->layout.values[op->first_result].is_alias)
    return;
  for (size_t i = 0; i < op->operand_count; i++)
    if (!gir_op_is(op, &gir_op_join) || gir_join_copies(e->layout.places, op, i))
      record_forward_operand(e, record, op->operands[i]);
  for (uint32_t i = 0; i < op->result_count; i++)
    *(i < gir_main_result_count(op) ? &record->fwd.activation : &record->fwd.buffer) +=
        held_bytes(e, op->first_result + i);
}

static bool allocate_keeps(estimator *e, gir_op_cost *record) {
  size_t count = (size_t)record->op->operand_count + record->op->result_count;
  if (!record->keeps)
    record->keeps = GIR_ARENA_NEW(&e->estimate->arena, bool, count);
  return record->keeps != NULL;
}

/* `record` may be NULL. False if memory is short. */
static bool record_backward_operand(estimator *e, gir_op_cost *record, gir_value value) {
  const gir_op *producer = gir_value_producer(e->graph, value);
  if (producer && !is_forward(producer))
    return true;
  const gir_storage *storage = &e->layout.storages[storage_of(e, value)];
  storage_marks *marks = &e->marks[storage_of(e, value)];
  if (!marks->is_attributed && !gir_value_is_weight(e->graph, storage->owner)) {
    marks->is_attributed = true;
    e->estimate->totals.saved_bytes += storage->bytes;
    if (record)
      record->saved_bytes += storage->bytes;
  }
  if (!record)
    return true;
  if (!allocate_keeps(e, record))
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

static void record_backward_result(estimator *e, gir_op_cost *record, const gir_op *op,
                                   gir_value value) {
  const gir_storage *storage = &e->layout.storages[storage_of(e, value)];
  if (storage->owner != value)
    return;
  if (gir_storage_use(&e->layout, storage) == GIR_USE_GRADIENTS)
    record->bwd.parameter += storage->bytes;
  else if (storage->last < e->graph->ops.count &&
           e->graph->ops.items[storage->last].tags->origin == op->tags->origin)
    record->bwd.temp += storage->bytes;
  else
    record->bwd.activation += storage->bytes;
}

static bool record_backward(estimator *e, const gir_op *op, gir_pass_cost cost) {
  gir_op_cost *record = e->training ? e->by_name[gir_intern_id(op->tags->origin)] : NULL;
  for (size_t i = 0; i < op->operand_count; i++)
    if (!record_backward_operand(e, record, op->operands[i]))
      return false;
  if (!record)
    return true;
  record->bwd.flops += cost.flops;
  record->bwd.bytes_moved += cost.bytes_moved;
  record->bwd.time_us += cost.time_us;
  double *longest = &e->longest_bwd[record - e->estimate->ops];
  if (cost.time_us > *longest) {
    *longest = cost.time_us;
    record->bwd.bound = cost.bound;
  }
  for (uint32_t i = 0; cost.bytes_moved > 0 && i < op->result_count; i++)
    record_backward_result(e, record, op, op->first_result + i);
  return true;
}

static void take_stated_pass(gir_pass_cost *pass, gir_stated_phase stated) {
  pass->flops = stated.flops;
  pass->activation = stated.activation;
  pass->temp = stated.temp;
  pass->parameter = pass->buffer = 0;
}

static bool take_stated_record(estimator *e, gir_op_cost *record) {
  const gir_op *op = record->op;
  gir_stated_record stated = op->def->record(e->graph, op);
  take_stated_pass(&record->fwd, stated.forward);
  if (!e->training)
    return true;
  take_stated_pass(&record->bwd, stated.backward);
  if (!allocate_keeps(e, record))
    return false;
  for (uint32_t i = 0; i < op->operand_count; i++)
    record->keeps[i] = (stated.kept_operands >> i) & 1;
  for (uint32_t i = 0; i < op->result_count; i++)
    record->keeps[op->operand_count + i] = (stated.kept_results >> i) & 1;
  return true;
}

static bool record_ops(estimator *e) {
  GIR_FOR_EACH_OP (op, e->graph) {
    if (e->training && stands_in_for_loss(op))
      continue;
    gir_pass_cost cost = add_to_totals(e, op);
    if (is_forward(op) || !e->training)
      record_forward(e, op, cost);
    if (serves_backward(op) && !record_backward(e, op, cost))
      return false;
  }
  GIR_FOR_EACH_OP (op, e->graph) {
    gir_op_cost *record = op->def->record ? *record_slot(e, op) : NULL;
    if (record && !take_stated_record(e, record))
      return false;
  }
  return true;
}

static void count_params(gir_totals *totals, const gir_graph *graph) {
  for (size_t i = 0; i < graph->inputs.count; i++) {
    if (graph->inputs.items[i].role != GIR_ROLE_PARAM)
      continue;
    const gir_type *type = gir_value_type(graph, graph->inputs.items[i].value);
    totals->params += gir_type_elements(type);
    totals->param_bytes += gir_type_bytes(type);
  }
}

static gir_status estimate(estimator *e, gir_diags *diags) {
  const gir_graph *graph = e->graph;
  GIR_TRY(gir_layout_compute(&e->layout, graph, in_place, diags));
  GIR_TRY(gir_memory_at_peak(&e->estimate->totals.memory, &e->layout, diags));
  count_params(&e->estimate->totals, graph);

  gir_arena *scratch = &e->layout.arena;
  e->by_name = GIR_ARENA_NEW(scratch, gir_op_cost *, graph->context->names.entries.count);
  e->marks = GIR_ARENA_NEW(scratch, storage_marks, e->layout.storage_count);
  e->longest_bwd = GIR_ARENA_NEW(scratch, double, graph->ops.count);
  e->estimate->ops = calloc(graph->ops.count + 1, sizeof(gir_op_cost));
  if (!e->by_name || !e->marks || !e->longest_bwd || !e->estimate->ops ||
      !gir_work_counter_init(&e->counter, scratch, &e->layout) || !record_ops(e))
    return gir_out_of_memory(diags);
  return GIR_OK;
}

gir_status gir_estimate_graph(gir_estimate *out, const gir_graph *graph, const gir_gpu *gpu,
                              bool training, gir_diags *diags) {
  *out = (gir_estimate){0};
  estimator e = {.estimate = out, .graph = graph, .gpu = gpu, .training = training};
  gir_status status = estimate(&e, diags);
  gir_layout_free(&e.layout);
  return status;
}

void gir_estimate_free(gir_estimate *estimate) {
  free(estimate->ops);
  gir_arena_free(&estimate->arena);
  *estimate = (gir_estimate){0};
}

gir_status gir_estimate_memory(gir_memory *out, const gir_graph *graph, gir_diags *diags) {
  gir_layout layout;
  gir_status status = gir_layout_compute(&layout, graph, in_place, diags);
  if (status == GIR_OK)
    status = gir_memory_at_peak(out, &layout, diags);
  gir_layout_free(&layout);
  return status;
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
      .bound = bwd->time_us > fwd->time_us ? bwd->bound : fwd->bound,
  };
}
