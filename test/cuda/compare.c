/* Compares a GPU with the CPU, op by op:  compare [--every-op] [--far] [--quiet] DEVICE FILE...
 *
 * A file holds graphs, each after a line "; for DTYPE...", which gives the values of its $T. Every
 * op runs on the CPU's own operands, once for each arrangement of its tensors in memory. --far adds
 * the one that takes tens of gigabytes. A warning is a failure, unless --quiet. A product
 * may round its activations to e4m3, so a case gives it those that are exact in that type. */
#include "exec/executor.h"
#include "kernels/open.h"
#include "ops/ops.h"
#include "placement.h"
#include "support/file.h"
#include "support/random.h"

#include <math.h>
#include <stdio.h>

typedef struct session {
  gir_device *cpu, *gpu;
  bool needs_every_op, goes_far, ignores_warnings;
  size_t comparisons, failures;
  GIR_VEC(const gir_op_def *) seen;
} session;

/* One graph, with the CPU's elements of each value. */
typedef struct subject {
  session *session;
  const gir_graph *graph;
  gir_layout layout;
  gir_arena arena;
  void **values;
  gir_diags *diags;
} subject;

static double tolerance_of(const gir_call *call) {
  static const double by_dtype[GIR_DTYPE_COUNT] = {
      [GIR_F16] = 4e-3, [GIR_BF16] = 3e-2, [GIR_F32] = 3e-5, [GIR_F64] = 1e-12};
  double loosest = 0;
  for (size_t i = 0; i < call->op->operand_count + call->op->result_count; i++)
    loosest = fmax(loosest, by_dtype[call->operands[i].dtype]);
  return loosest;
}

/* An error is measured against the element's size plus this, since sums cancel. */
static double typical_size(const gir_op *op, const gir_tensor *t, const void *elements) {
  if (gir_op_has_trait(op, GIR_ELEMENTWISE) || op->details->body)
    return 0.05;
  double sum = 0, count = 0;
  for (size_t i = 0; i < (size_t)gir_tensor_elements(t); i++) {
    double size = fabs(gir_load_float(t->dtype, elements, i));
    sum += isfinite(size) ? size : 0;
    count += isfinite(size) && size > 0;
  }
  return sum / fmax(count, 1);
}

static gir_status check_result(subject *s, const gir_call *call, size_t index, const void *actual) {
  const gir_tensor *t = &call->results[index];
  const void *expected = s->values[call->op->first_result + index];
  double tolerance = tolerance_of(call), typical = typical_size(call->op, t, expected);
  for (size_t i = 0; i < (size_t)gir_tensor_elements(t); i++) {
    double got = gir_load_float(t->dtype, actual, i), want = gir_load_float(t->dtype, expected, i);
    bool agrees = !gir_dtype_is_float(t->dtype) ? gir_load_integer(t->dtype, actual, i) ==
                                                      gir_load_integer(t->dtype, expected, i)
                  : isfinite(want) ? fabs(got - want) <= tolerance * (fabs(want) + typical)
                                   : got == want || (isnan(got) && isnan(want));
    if (!agrees)
      return gir_error(s->diags, gir_op_location(s->graph, call->op),
                       "element %zu of result %zu is %.9g, but %.9g on the CPU", i, index, got,
                       want);
  }
  return GIR_OK;
}

/* The operands come first, and then the results. */
static gir_value value_at(const gir_op *op, size_t i) {
  return i < op->operand_count ? op->operands[i] : gir_op_result(op, i - op->operand_count);
}

/* A view runs no kernel, and dense tensors have an arrangement of their own. */
static bool has_own_layout(const subject *s, const gir_op *op) {
  bool is_dense = true;
  for (size_t i = 0; i < op->operand_count + op->result_count; i++) {
    gir_tensor tensor = laid_out(NULL, &s->layout, value_at(op, i));
    is_dense &= gir_tensor_is_dense(&tensor);
  }
  return !is_dense && !s->layout.values[op->first_result].is_alias;
}

/* A device has a byte for each element of a packed dtype. NULL if memory is short. */
static const void *unpacked(subject *s, gir_value value) {
  const gir_type *type = gir_value_type(s->graph, value);
  if (!gir_dtype_is_packed(type->dtype))
    return s->values[value];
  size_t count = (size_t)gir_type_elements(type);
  uint8_t *bytes = gir_arena_alloc(&s->arena, count, 1);
  if (bytes)
    gir_unpack_elements(bytes, type->dtype, s->values[value], count);
  return bytes;
}

static gir_status place_tensors(placement *places, gir_tensor *tensors, subject *s,
                                const gir_op *op, arrangement how) {
  for (size_t i = 0; i < op->operand_count + op->result_count; i++) {
    bool is_operand = i < op->operand_count;
    gir_value value = value_at(op, i);
    const gir_type *type = gir_value_type(s->graph, value);
    gir_tensor shape = laid_out(NULL, &s->layout, value);
    GIR_TRY(place(&places[i], s->session->gpu, &shape, is_operand ? unpacked(s, value) : NULL, how,
                  s->session->comparisons * 64 + i, s->diags));
    tensors[i] = places[i].tensor;
    if (is_operand)
      tensors[i] = gir_tensor_view(&tensors[i], s->graph->context, gir_op_view(op, i), type);
  }
  return GIR_OK;
}

static gir_status launch_and_check(subject *s, const gir_device_kernel *kernel,
                                   const gir_call *call, placement *results) {
  gir_device *gpu = s->session->gpu;
  double seconds;
  GIR_TRY(gpu->class->launch(gpu, kernel, call, s->diags));
  GIR_TRY(gpu->class->synchronize(&seconds, gpu, s->diags));
  for (size_t i = 0; i < call->op->result_count; i++) {
    const gir_type *type = gir_op_result_type(s->graph, call->op, i);
    size_t count = (size_t)gir_type_elements(type);
    void *actual = gir_arena_alloc(&s->arena, count, (size_t)gir_dtype_size(type->dtype));
    void *packed = gir_dtype_is_packed(type->dtype) ? gir_arena_alloc(&s->arena, count, 1) : actual;
    GIR_TRY(actual && packed ? placement_read(actual, &results[i], s->diags)
                             : gir_out_of_memory(s->diags));
    if (packed != actual)
      gir_pack_elements(packed, type->dtype, actual, count);
    GIR_TRY(check_result(s, call, i, packed));
  }
  return GIR_OK;
}

/* A misaligned op is prepared for aligned tensors, which then move. */
static gir_status compare_placed(subject *s, const gir_op *op, arrangement how, placement *places) {
  gir_device *gpu = s->session->gpu;
  size_t count = op->operand_count + op->result_count;
  gir_tensor *tensors = GIR_ARENA_NEW(&s->arena, gir_tensor, 2 * count);
  GIR_TRY(tensors ? place_tensors(places, tensors, s, op, how) : gir_out_of_memory(s->diags));
  gir_tensor *earlier = memcpy(tensors + count, tensors, count * sizeof *tensors);
  for (size_t i = 0; how == MISALIGNED && i < count; i++)
    earlier[i].data = places[i].memory;
  const gir_device_kernel *kernel;
  GIR_TRY(gpu->class->prepare(
      &kernel, gpu,
      &(gir_call){s->graph, op, earlier, earlier + op->operand_count, .allows_fp8 = true},
      s->diags));
  gir_status status = launch_and_check(
      s, kernel,
      &(gir_call){s->graph, op, tensors, tensors + op->operand_count, .allows_fp8 = true},
      places + op->operand_count);
  gpu->class->discard(gpu, kernel);
  return status;
}

static gir_status compare_op(subject *s, const gir_op *op) {
  static const char *const names[] = {"dense", "misaligned", "scrambled", "laid out", "far"};
  size_t count = op->operand_count + op->result_count;
  for (arrangement how = DENSE; how < (s->session->goes_far ? ARRANGEMENT_COUNT : FAR); how++) {
    if (how == LAID_OUT && !has_own_layout(s, op))
      continue;
    placement *places = GIR_ARENA_NEW(&s->arena, placement, count);
    if (!places)
      return gir_out_of_memory(s->diags);
    s->session->comparisons++;
    gir_status status = compare_placed(s, op, how, places);
    for (size_t i = 0; i < count; i++)
      placement_release(&places[i]);
    if (status != GIR_OK)
      return gir_error(s->diags, gir_op_location(s->graph, op), "it fails on %s tensors",
                       names[how]);
  }
  return GIR_OK;
}

static gir_status evaluate(subject *s, const gir_op *op) {
  const void **operands = GIR_ARENA_NEW(&s->arena, const void *, op->operand_count);
  void **results = &s->values[op->first_result];
  bool has_room = operands && GIR_VEC_PUSH(&s->session->seen, op->def);
  for (size_t i = 0; has_room && i < op->operand_count; i++)
    operands[i] = s->values[op->operands[i]];
  for (size_t i = 0; has_room && i < op->result_count; i++) {
    size_t size = (size_t)gir_type_bytes(gir_op_result_type(s->graph, op, i));
    has_room = (results[i] = gir_arena_alloc(&s->arena, size, 1)) != NULL;
  }
  for (size_t i = 0; has_room && op->details->body && i < op->details->body->ops.count; i++)
    has_room = GIR_VEC_PUSH(&s->session->seen, op->details->body->ops.items[i].def);
  if (!has_room)
    return gir_out_of_memory(s->diags);
  return gir_evaluate(results, s->session->cpu, s->graph, op, operands, s->diags);
}

/* Floats are spread evenly over [-2, 2), and integers over [-4, 4). */
static gir_status draw_input(subject *s, gir_value value) {
  const gir_type *type = gir_value_type(s->graph, value);
  size_t size = (size_t)gir_type_bytes(type), count = (size_t)gir_type_elements(type);
  void *elements = s->values[value] = gir_arena_alloc(&s->arena, size, 1);
  if (!elements)
    return gir_out_of_memory(s->diags);
  for (size_t i = 0; i < count; i++) {
    double unit = gir_random_unit(value, i);
    if (gir_dtype_is_float(type->dtype))
      gir_store_float(type->dtype, elements, i, 4 * unit - 2);
    else
      gir_store_integer(type->dtype, elements, i,
                        type->dtype == GIR_BOOL ? unit < 0.7 : (int64_t)(8 * unit) - 4);
  }
  return GIR_OK;
}

static gir_status compare_graph(subject *s) {
  s->values = GIR_ARENA_NEW(&s->arena, void *, s->graph->values.count);
  if (!s->values)
    return gir_out_of_memory(s->diags);
  gir_layout_options options = {.images = GIR_IMAGES_AS_OPERANDS};
  GIR_TRY(gir_layout_compute(&s->layout, s->graph, options, s->diags));
  for (size_t i = 0; i < s->graph->inputs.count; i++)
    GIR_TRY(draw_input(s, s->graph->inputs.items[i].value));
  gir_status status = GIR_OK;
  GIR_FOR_EACH_OP (op, s->graph) {
    GIR_TRY(evaluate(s, op));
    if (compare_op(s, op) != GIR_OK)
      status = GIR_ERROR;
  }
  return status;
}

/* Blank lines stand for the text before the graph, so that messages have the file's own lines. */
static void compare_case(session *run, const char *path, gir_text before, gir_text source,
                         gir_text dtype) {
  gir_buffer text = {0};
  for (size_t i = 0; i < before.size; i++)
    gir_buffer_append(&text, "\n", before.data[i] == '\n');
  for (size_t i = 0; i < source.size; i++) {
    if (source.data[i] == '$' && ++i < source.size)
      gir_buffer_append(&text, dtype.data, dtype.size);
    else
      gir_buffer_append(&text, &source.data[i], i < source.size);
  }
  gir_diags diags = {0};
  gir_graph *graph = NULL;
  gir_status status = gir_graph_parse(&graph, text.data, text.size, path, &diags);
  subject s = {run, graph, .diags = &diags};
  if (status == GIR_OK)
    status = compare_graph(&s);
  if (status != GIR_OK || (diags.text.size > 0 && !run->ignores_warnings)) {
    printf("With $T = %.*s:\n%s", GIR_TEXT_ARGS(dtype), gir_diags_text(&diags));
    run->failures++;
  }
  gir_diags_clear(&diags);
  gir_layout_free(&s.layout);
  gir_arena_free(&s.arena);
  gir_graph_free(graph);
  gir_buffer_free(&text);
}

static void compare_file(session *run, const char *path) {
  static const char marker[] = "\n; for";
  gir_file file;
  char *text = gir_file_map(&file, path, NULL) == GIR_OK
                   ? strndup(file.contents.data, file.contents.size)
                   : NULL;
  const char *start = text ? strstr(text, marker) : NULL;
  if (!start) {
    printf("%s cannot be read, or has no case\n", path);
    run->failures++;
  }
  for (const char *next; start; start = next) {
    next = strstr(start + 1, marker);
    gir_text source = {start, next ? (size_t)(next - start) : strlen(start)};
    for (gir_text dtype = {start + strlen(marker), 0}; dtype.data[dtype.size] == ' ';) {
      dtype.data += dtype.size + 1;
      dtype.size = strcspn(dtype.data, " \n");
      compare_case(run, path, (gir_text){text, (size_t)(start - text)}, source, dtype);
    }
  }
  if (text)
    gir_file_close(&file);
  free(text);
}

static void require_every_op(session *run) {
  for (size_t i = 0; i < gir_ops.count; i++) {
    bool is_seen = false;
    for (size_t j = 0; j < run->seen.count; j++)
      is_seen |= run->seen.items[j] == gir_ops.defs[i];
    if (!is_seen)
      printf("No case has the op %s\n", gir_ops.defs[i]->name);
    run->failures += !is_seen;
  }
}

int main(int argc, char **argv) {
  session run = {0};
  int next = 1;
  for (; next < argc && argv[next][0] == '-'; next++) {
    run.needs_every_op |= strcmp(argv[next], "--every-op") == 0;
    run.goes_far |= strcmp(argv[next], "--far") == 0;
    run.ignores_warnings |= strcmp(argv[next], "--quiet") == 0;
  }
  gir_diags diags = {0};
  gir_status status = next < argc ? gir_device_open(&run.gpu, argv[next++], 0, &diags)
                                  : gir_usage_error(&diags, "name a device, and then files");
  if (status == GIR_OK)
    status = gir_device_open(&run.cpu, "cpu", 1, &diags);
  if (status == GIR_OK) {
    for (; next < argc; next++)
      compare_file(&run, argv[next]);
    if (run.needs_every_op)
      require_every_op(&run);
    printf("%zu comparisons, %zu failed cases\n", run.comparisons, run.failures);
  }
  fputs(gir_diags_text(&diags), stderr);
  gir_diags_clear(&diags);
  gir_device_close(run.cpu);
  gir_device_close(run.gpu);
  GIR_VEC_FREE(&run.seen);
  return status != GIR_OK ? (int)status : run.failures > 0;
}
