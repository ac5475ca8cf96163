/* The CPU does each piece of work as it is given, so its queue is always empty. */
#include "kernels/cpu/device.h"

#include "ir/mesh.h"
#include "kernels/cpu/describe.h"
#include "kernels/cpu/kernel.h"

#include <time.h>

typedef struct cpu {
  gir_device device;
  gir_pool *pool;
  struct timespec mark;
  int64_t kept_bytes;
} cpu;

struct gir_device_kernel {
  gir_cpu_kernel *run;
  gir_keeper keeper;
};

static cpu *cpu_of(gir_device *device) { return (cpu *)device; }

static void close_cpu(gir_device *device) {
  gir_pool_free(cpu_of(device)->pool);
  free(device);
}

static gir_status describe(gir_device_info *out, gir_device *device, gir_diags *diags) {
  (void)diags;
  gir_cpu_describe(out, gir_pool_size(cpu_of(device)->pool));
  return GIR_OK;
}

static gir_status allocate(void **out, gir_device *device, size_t size, gir_diags *diags) {
  (void)device;
  *out = gir_cpu_allocate(size);
  if (!*out)
    return gir_error(diags, GIR_NOWHERE, "out of memory: cannot allocate %zu bytes", size);
  return GIR_OK;
}

static void release(gir_device *device, void *memory, size_t size) {
  (void)device, (void)size;
  free(memory);
}

static gir_status copy_in(gir_device *device, void *to, const void *host, size_t size,
                          gir_diags *diags) {
  (void)diags;
  gir_tensor target = gir_tensor_dense(to, GIR_U8, GIR_DIMS((int64_t)size));
  gir_tensor source = gir_tensor_dense(host, GIR_U8, GIR_DIMS((int64_t)size));
  gir_cpu_copy(cpu_of(device)->pool, &target, &source);
  return GIR_OK;
}

static gir_status copy_out(gir_device *device, void *host, const gir_tensor *from,
                           gir_diags *diags) {
  (void)diags;
  gir_tensor target = gir_tensor_dense(host, from->dtype, gir_tensor_dims(from));
  gir_cpu_copy(cpu_of(device)->pool, &target, from);
  return GIR_OK;
}

static gir_job job_of(cpu *self, const gir_call *call, gir_diags *diags) {
  return (gir_job){.graph = call->graph,
                   .op = call->op,
                   .operands = call->operands,
                   .results = call->results,
                   .pool = self->pool,
                   .scratch = gir_pool_scratch(self->pool),
                   .diags = diags,
                   .fixed_operands = call->fixed_operands};
}

static gir_status prepare(const gir_device_kernel **out, gir_device *device, const gir_call *call,
                          gir_diags *diags) {
  cpu *self = cpu_of(device);
  gir_job job = job_of(self, call, diags);
  const gir_op *op = call->op;
  gir_cpu_kernel *run = gir_cpu_find_kernel(op->def);
  if (gir_op_is(op, &gir_op_opaque))
    return gir_error(diags, gir_op_location(call->graph, op),
                     "cannot run \"%s\": it is an opaque op, of which gir knows only the types",
                     op->details->opaque_name);
  if (!run)
    return gir_job_error(&job, "the CPU has no kernel for it");
  if (gir_op_needs_group(op))
    return gir_job_error(&job, "it needs %" PRId64 " devices, and a graph runs on one",
                         gir_op_dim(op, "devices"));
  gir_device_kernel *kernel = malloc(sizeof *kernel);
  if (!kernel)
    return gir_out_of_memory(diags);
  *kernel = (gir_device_kernel){run, {.all_bytes = &self->kept_bytes}};
  *out = kernel;
  return GIR_OK;
}

static void discard(gir_device *device, const gir_device_kernel *kernel) {
  cpu_of(device)->kept_bytes -= kernel->keeper.bytes;
  free(kernel->keeper.kept.memory);
  free((void *)kernel);
}

static gir_status launch(gir_device *device, const gir_device_kernel *kernel, const gir_call *call,
                         gir_diags *diags) {
  bool has_work = false;
  for (size_t i = 0; i < call->op->result_count; i++)
    has_work |= gir_tensor_elements(&call->results[i]) > 0;
  if (!has_work)
    return GIR_OK;
  gir_job job = job_of(cpu_of(device), call, diags);
  job.scratch->used = 0;
  job.keeper = (gir_keeper *)&kernel->keeper;
  GIR_TRY(kernel->run(&job));
  job.keeper->kept.is_filled = job.keeper->kept.memory != NULL;
  return GIR_OK;
}

static gir_status start_timer(gir_device *device, gir_diags *diags) {
  (void)diags;
  clock_gettime(CLOCK_MONOTONIC, &cpu_of(device)->mark);
  return GIR_OK;
}

static gir_status synchronize(double *seconds, gir_device *device, gir_diags *diags) {
  (void)diags;
  struct timespec now, mark = cpu_of(device)->mark;
  clock_gettime(CLOCK_MONOTONIC, &now);
  *seconds = (double)(now.tv_sec - mark.tv_sec) + 1e-9 * (double)(now.tv_nsec - mark.tv_nsec);
  return GIR_OK;
}

static const gir_device_class cpu_class = {
    .shares_host_memory = true,
    .close = close_cpu,
    .describe = describe,
    .allocate = allocate,
    .release = release,
    .copy_in = copy_in,
    .copy_out = copy_out,
    .prepare = prepare,
    .discard = discard,
    .launch = launch,
    .start_timer = start_timer,
    .synchronize = synchronize,
};

gir_status gir_cpu_open(gir_device **out, size_t threads, gir_diags *diags) {
  cpu *self = calloc(1, sizeof *self);
  gir_pool *pool = self ? gir_pool_new(threads) : NULL;
  if (!pool) {
    free(self);
    return gir_out_of_memory(diags);
  }
  *self = (cpu){.device = {&cpu_class}, .pool = pool};
  *out = &self->device;
  return GIR_OK;
}
