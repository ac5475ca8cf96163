/* A costed step, task by task on every stage, for the outputs that draw it. */
#ifndef GIR_REPORT_COST_REPLAY_H
#define GIR_REPORT_COST_REPLAY_H

#include "cost/result/result.h"
#include "cost/simulator/simulator.h"
#include "report/document.h"

/* A replay skips steady rounds to stay near this. */
enum { GIR_MOST_REPLAYED_KERNELS = 500000 };

/* Marks the buffer as failed if memory is short. */
void gir_replay_step(gir_buffer *out, const gir_cost *cost, gir_listener *listener, void *state);
/* NULL, or a sentence on what a replay of so long a step leaves out. */
const char *gir_replay_caveat(const gir_cost *cost);

/* Its op's first result, or else what kind of task it is. */
const char *gir_task_name(const gir_cost *cost, const gir_task *task);
/* That result's type, or "". */
const char *gir_task_type(const gir_cost *cost, const gir_task *task);
/* "predicted", "measured", "partly measured", "scaled" or "left out". */
const char *gir_task_time_kind(const gir_cost *cost, const gir_task *task);

/* The shape of a tensor, or the one dim of a flat buffer. */
gir_shape gir_alloc_shape(const gir_alloc *tensor);
/* Appends it as a type: "f32[8,128]". */
void gir_print_alloc_type(gir_buffer *out, const gir_alloc *tensor);

/* A usage error, which names `option`, unless the cost is of one step on one kind of device. */
gir_status gir_require_one_step(const gir_cost *cost, const char *option, gir_diags *diags);

void gir_report_csv(gir_document *document, const gir_cost *cost);
void gir_report_perfetto(gir_document *document, const gir_cost *cost);

#endif
