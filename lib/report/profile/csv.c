/* Every op of a recorded step that launched work. The columns are a contract: add at the end only.
 */
#include "report/document.h"
#include "report/profile/report.h"
#include "report/table.h"

static void print_row(gir_buffer *out, gir_buffer *scratch, const gir_trace_cost *cost,
                      size_t index, const int64_t *waited) {
  const gir_recorded_step *step = &cost->step;
  const gir_recorded_op *op = &step->ops.items[index];
  const gir_activity *first = &step->work.items[op->first_work].ran, *longest = first;
  size_t launches = 0;
  for (uint32_t i = op->first_work; i != GIR_NONE; i = step->work.items[i].next_of_op, launches++)
    if (step->work.items[i].ran.duration > longest->duration)
      longest = &step->work.items[i].ran;
  gir_spent cause = gir_longest_part(waited, GIR_SPENT_LOADER, GIR_SPENT_KINDS);
  gir_print_csv_text(out, scratch, op->name);
  gir_print_csv_text(out, scratch, op->module);
  gir_print_csv_text(out, scratch, gir_trace_name(step->trace, longest->name));
  gir_buffer_format(out, "%s,%" PRIu32 ",%zu,%.3f,%.3f,%s,%.3f,",
                    gir_recorded_phase_name(op->phase), longest->stream, launches,
                    gir_microseconds(first->time - step->span.start),
                    gir_microseconds(gir_idle_time(waited)),
                    waited[cause] ? gir_spent_key(cause) : "", gir_microseconds(op->measured));
  const gir_priced_op *priced = &cost->priced.by_op[index];
  if (priced->price.predicted_us > 0)
    gir_buffer_format(out, "%.3f", priced->price.predicted_us);
  gir_buffer_format(out, ",%.3f,%s\r\n", priced->price.gain_us, gir_causes[priced->cause].name);
}

void gir_report_step_csv(gir_document *document, const gir_trace_cost *cost) {
  const gir_recorded_step *step = &cost->step;
  gir_buffer *out = &document->text, scratch = {0};
  int64_t(*waited)[GIR_SPENT_KINDS] = calloc(step->ops.count + 1, sizeof *waited);
  gir_buffer_string(
      out, "op,module,kernel,phase,stream,launches,start_us,wait_us,wait_cause,measured_us,"
           "predicted_us,gain_us,cause\r\n");
  for (size_t i = 0; waited && i < step->waits.count; i++) {
    const gir_recorded_wait *wait = &step->waits.items[i];
    if (wait->next_op != GIR_NONE)
      waited[wait->next_op][wait->cause] += wait->duration;
  }
  for (size_t i = 0; waited && i < step->ops.count && gir_document_advance(document); i++)
    print_row(out, &scratch, cost, i, waited[i]);
  out->failed |= !waited || scratch.failed;
  free(waited);
  gir_buffer_free(&scratch);
}
