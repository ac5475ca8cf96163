#include "cost/devices/sample.h"

#include "cost/calls/kernels.h"
#include "cost/model/model.h"
#include "cost/model/served.h"
#include "grammar/parse.h"
#include "ir/bind.h"
#include "ops/ops.h"
#include "support/amount.h"

#include <math.h>

#define TENSOR_COMMENT "\n; buffer "

static gir_status parse(gir_graph **out, const char *text, gir_diags *diags) {
  gir_context *context = gir_context_new(&gir_ops, "op");
  if (!context)
    return gir_out_of_memory(diags);
  gir_status status = gir_file_from_memory(&context->source_file, gir_text_of(text), "op", diags);
  if (status == GIR_OK)
    status = gir_parse_graph(out, context, diags);
  gir_context_release(context);
  return status;
}

/* Reads the numbers after "strides". An axis of one element keeps its dense step. */
static bool restore_steps(gir_layout *layout, gir_value value, const char *text) {
  gir_dims dims = gir_type_dims(gir_value_type(layout->graph, value));
  int64_t *steps = GIR_ARENA_NEW(&layout->arena, int64_t, dims.count);
  for (size_t axis = 0; steps && axis < dims.count; axis++) {
    text += strspn(text, " -");
    if (!gir_take_number(&steps[axis], &text) || steps[axis] > INT32_MAX * INT64_C(1024))
      return true;
    if (dims.items[axis] <= 1)
      steps[axis] = layout->values[value].steps[axis];
  }
  if (steps)
    layout->values[value].steps = steps;
  return steps != NULL;
}

/* Alone in a graph, the op would have dense operands, and might be a mere view. The comments say
 * how its operands and then its results lay when it was measured. False if memory is short. */
static bool restore_layout(gir_layout *layout, const gir_op *op, const char *text) {
  int64_t first_buffer = -1, buffer = 0;
  for (uint32_t i = 0; i < op->operand_count + op->result_count; i++) {
    const char *line = strstr(text, TENSOR_COMMENT);
    text = line ? strstr(line, " strides") : NULL;
    if (!text)
      break;
    line += strlen(TENSOR_COMMENT);
    gir_take_number(&buffer, &line);
    bool is_operand = i < op->operand_count;
    gir_value value = is_operand ? op->operands[i] : gir_op_result(op, i - op->operand_count);
    if (i == 0 && is_operand)
      first_buffer = buffer;
    if (!is_operand && buffer == first_buffer)
      layout->values[value].storage = layout->values[op->operands[0]].storage;
    layout->values[value].is_alias = false;
    bool has_view = is_operand && gir_op_view(op, i).count > 0;
    if (!has_view && !restore_steps(layout, value, text + strlen(" strides")))
      return false;
  }
  return true;
}

double gir_rotated_bytes(const gir_graph *graph, const gir_op *op, const gir_kernel *kernel) {
  double bytes = 0;
  for (size_t i = 0; i < op->operand_count; i++)
    bytes += (double)gir_type_bytes(gir_op_operand_type(graph, op, i));
  return fmin(bytes, kernel->bytes);
}

static gir_status describe_only_kernel(gir_kernel *out, gir_layout *layout, const char *text,
                                       gir_diags *diags) {
  const gir_graph *graph = layout->graph;
  gir_work_counter counter;
  if (!gir_work_counter_init(&counter, &layout->arena, layout) ||
      (graph->ops.count == 1 && !restore_layout(layout, gir_graph_op(graph, 0), text)))
    return gir_out_of_memory(diags);
  size_t kernels = 0;
  GIR_FOR_EACH_OP (op, graph) {
    gir_work work = gir_count_work(&counter, op);
    if (!work.launches)
      continue;
    kernels++;
    *out = gir_describe_kernel(layout, op, &work);
    if (out->family == GIR_FAMILY_MATMUL && strstr(text, "\n" GIR_FP8_COMMENT)) {
      gir_product p = out->matmul.product;
      *out = gir_linear_kernel((gir_linear_shape){p.batch * p.m, p.n, p.k, GIR_PRECISION_FP8, true},
                               out->dtype);
    }
    /* The comments mark gir's own measurements, which rotate their buffers past the cache. */
    if (strstr(text, TENSOR_COMMENT))
      out->cold_bytes = gir_rotated_bytes(graph, op, out);
    out->allows_tf32 = strstr(text, "\n" GIR_TF32_COMMENT) != NULL;
  }
  if (kernels != 1)
    return gir_error(diags, GIR_NOWHERE, "it launches %zu kernels, not one", kernels);
  return GIR_OK;
}

static gir_status describe_sample(gir_kernel *out, const char *text, gir_diags *diags) {
  gir_graph *graph = NULL;
  GIR_TRY(parse(&graph, text, diags));
  gir_arena arena = {0};
  gir_dims symbols = {0};
  gir_layout layout = {0};
  gir_status status = gir_graph_symbols(&symbols, &arena, graph, diags);
  if (symbols.count > 0)
    status = gir_error(diags, GIR_NOWHERE, "it has a symbolic dim");
  if (status == GIR_OK)
    status = gir_layout_compute(&layout, graph, (gir_layout_options){0}, diags);
  if (status == GIR_OK)
    status = describe_only_kernel(out, &layout, text, diags);
  gir_layout_free(&layout);
  gir_arena_free(&arena);
  gir_graph_free(graph);
  return status;
}

/* A call's time is shared among its kernels as the model shares it. Gives how many there are. */
static size_t describe_call(gir_timed_kernel *out, const gir_sample *sample, gir_diags *diags) {
  gir_kernel kernels[GIR_MAX_KERNELS_OF_CALL];
  size_t count = gir_describe_call(kernels, sample->call);
  double sum_us = 0;
  for (size_t i = 0; i < count; i++) {
    out[i].time_us =
        count > 1 ? gir_predict_lone_kernel(gir_gpu_default(), &kernels[i]).time_us : 1;
    sum_us += out[i].time_us;
  }
  for (size_t i = 0; i < count; i++)
    out[i] = (gir_timed_kernel){kernels[i], sample->time_us * out[i].time_us / sum_us, sample->step,
                                sample->count};
  if (count == 0)
    gir_report(diags, GIR_SEVERITY_ERROR, GIR_NOWHERE, "gir cannot price this call");
  return count;
}

gir_status gir_describe_samples(gir_timed_kernels *out, gir_arena *arena, gir_samples samples,
                                gir_location where, gir_diags *diags) {
  gir_timed_kernel *kernels =
      GIR_ARENA_NEW(arena, gir_timed_kernel, GIR_MAX_KERNELS_OF_CALL * samples.count);
  if (!kernels)
    return gir_out_of_memory(diags);
  gir_diags problems = {0};
  size_t count = 0, bad = 0, first_bad = 0;
  for (size_t i = 0; i < samples.count; i++) {
    const gir_sample *sample = &samples.items[i];
    kernels[count] = (gir_timed_kernel){.time_us = sample->time_us};
    size_t added = sample->call
                       ? describe_call(&kernels[count], sample, &problems)
                       : describe_sample(&kernels[count].kernel, sample->op, &problems) == GIR_OK;
    count += added;
    if (added == 0 && bad++ == 0)
      first_bad = i + 1;
  }
  if (bad > 0)
    gir_report(diags, count ? GIR_SEVERITY_WARNING : GIR_SEVERITY_ERROR, where,
               "%zu of %zu measurements cannot be used; the first is number %zu: %.*s", bad,
               samples.count, first_bad, GIR_TEXT_ARGS(gir_diags_first_cause(&problems)));
  gir_diags_clear(&problems);
  *out = (gir_timed_kernels){kernels, count};
  return count > 0 || samples.count == 0 ? GIR_OK : GIR_ERROR;
}
