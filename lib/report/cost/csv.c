/* Every op of a step as RFC 4180 has it. The columns are a contract: add at the end only. */
#include "report/cost/replay.h"
#include "report/cost/report.h"
#include "report/table.h"

#include <gir/report.h>

typedef struct sheet {
  gir_document *document;
  const gir_cost *cost;
  gir_buffer scratch;
} sheet;

static void print_times(gir_buffer *out, const gir_run_of_task *run) {
  const gir_task *task = run->task;
  gir_buffer_format(out, "%.15g,%.15g,%.15g,", run->wait_us, run->start_us, task->time_us);
  if (task->range.high_us > 0)
    gir_buffer_format(out, "%.6g,%.6g", task->range.low_us, task->range.high_us);
  else
    gir_buffer_char(out, ',');
  gir_buffer_format(out, ",%s", gir_bound_name(task->bound));
}

static bool print_row(void *state, const gir_run_of_task *run) {
  static const char *const streams[GIR_STREAM_COUNT] = {"main", "gather", "reduce"};
  sheet *s = state;
  gir_buffer *out = &s->document->text;
  const gir_task *task = run->task;
  const char *const texts[] = {gir_task_name(s->cost, task),
                               task->kind,
                               task->scope,
                               gir_phase_name(task->phase),
                               task->op ? task->op->tags->origin : "",
                               gir_task_type(s->cost, task)};
  for (size_t i = 0; i < GIR_COUNT_OF(texts); i++)
    gir_print_csv_text(out, &s->scratch, texts[i]);
  const gir_int128 counts[] = {task->flops, task->bytes_moved, run->memory->bytes};
  for (size_t i = 0; i < GIR_COUNT_OF(counts); i++) {
    gir_buffer_integer(out, counts[i]);
    gir_buffer_char(out, ',');
  }
  if (gir_task_is_timed(task))
    print_times(out, run);
  else
    gir_buffer_string(out, ",,,,,");
  gir_buffer_format(out, ",%s,%zu,%s\r\n", gir_task_time_kind(s->cost, task), run->stage,
                    streams[run->stream]);
  return gir_document_advance(s->document);
}

void gir_report_csv(gir_document *document, const gir_cost *cost) {
  sheet s = {document, cost};
  gir_buffer_string(
      &document->text,
      "name,op,scope,phase,forward_op,type,flops,bytes_moved,alive_bytes,"
      "wait_us,start_us,time_us,time_low_us,time_high_us,bound,time_source,stage,stream\r\n");
  gir_replay_step(&document->text, cost, print_row, &s);
  document->text.failed |= s.scratch.failed;
  gir_buffer_free(&s.scratch);
}
