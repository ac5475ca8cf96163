/* What a device does for the executor: it holds memory and runs ops. Work may be queued, and is
 * done in order. A device serves one thread at a time. */
#ifndef GIR_EXEC_DEVICE_H
#define GIR_EXEC_DEVICE_H

#include "exec/tensor.h"

typedef struct gir_device gir_device;
/* What a device has made ready for one call, such as compiled code or a choice of algorithm. */
typedef struct gir_device_kernel gir_device_kernel;

/* One op of static types, on tensors of any strides in the device's memory. */
typedef struct gir_call {
  const gir_graph *graph;
  const gir_op *op;
  /* With their views applied. An operand of a join may already be just where
   * the result wants it; otherwise no operand overlaps a result. On a GPU, the factors of a
   * matmul may be e4m3 whatever their types, as when a framework has cast them. */
  const gir_tensor *operands;
  const gir_tensor *results;
  /* A device may round as a framework does: the factors of f32 products to TF32, and activations to
   * the 8-bit floats of the weight that they are multiplied by. */
  bool allows_tf32, allows_fp8;
  uint32_t fixed_operands; /* A bit for each of the first 32 whose elements never change. */
} gir_call;

typedef struct gir_device_info {
  char name[128];      /* "NVIDIA H100 80GB HBM3"; for the CPU, its model and how many threads. */
  char libraries[256]; /* All else that decides its speed: "gir 0.1, AVX2". */
  int64_t memory_bytes, free_bytes;
  int64_t cache_bytes; /* A GPU's L2; a CPU's L3, up to 32 MiB. */
  char arch[16];       /* A GPU's: "sm_90". */
  int64_t processors;  /* Its SMs. */
} gir_device_info;

typedef struct gir_device_class {
  /* Its kernels can use the host's memory, so weights need no copy. */
  bool shares_host_memory;
  void (*close)(gir_device *device);
  gir_status (*describe)(gir_device_info *out, gir_device *device, gir_diags *diags);

  /* Aligned for any element, and not NULL even for no bytes. */
  gir_status (*allocate)(void **out, gir_device *device, size_t size, gir_diags *diags);
  void (*release)(gir_device *device, void *memory, size_t size);
  /* Both are done with the host's memory when they return. It need not be aligned. */
  gir_status (*copy_in)(gir_device *device, void *to, const void *host, size_t size,
                        gir_diags *diags);
  /* Leaves the elements in row-major order. */
  gir_status (*copy_out)(gir_device *device, void *host, const gir_tensor *from, gir_diags *diags);

  /* Refuses, with the cause, an op that the device cannot run. It reads no element. */
  gir_status (*prepare)(const gir_device_kernel **out, gir_device *device, const gir_call *call,
                        gir_diags *diags);
  void (*discard)(gir_device *device, const gir_device_kernel *kernel);
  /* See gir_device_fallback. NULL for a device that has no fallbacks. */
  const char *(*fallback)(const gir_device_kernel *kernel);
  /* The call is the one that was prepared, but its tensors may have moved. */
  gir_status (*launch)(gir_device *device, const gir_device_kernel *kernel, const gir_call *call,
                       gir_diags *diags);

  /* Holds up the queue for so long, so that later launches can gather in it. NULL for a device
   * that works as it is called. */
  gir_status (*stall)(gir_device *device, uint32_t microseconds, gir_diags *diags);
  /* Marks a point in the queue. */
  gir_status (*start_timer)(gir_device *device, gir_diags *diags);
  /* Waits for the queue to empty, and gives the device's own time since the mark. A fault in a
   * launch, such as an index out of range, is reported here at the latest. */
  gir_status (*synchronize)(double *seconds, gir_device *device, gir_diags *diags);
} gir_device_class;

/* The first member of each kind of device. */
struct gir_device {
  const gir_device_class *class;
  int64_t held_bytes, peak_bytes; /* Of gir_device_allocate. A caller may lower the peak. */
};

/* Accepts NULL. */
void gir_device_close(gir_device *device);

/* NULL, or why the kernel is only a fallback: its results are right, but it is far slower than what
 * a framework runs, so its time is not the op's cost. The text is static. */
static inline const char *gir_device_fallback(const gir_device *device,
                                              const gir_device_kernel *kernel) {
  return device->class->fallback ? device->class->fallback(kernel) : NULL;
}

/* The class's allocator, with a count of the bytes. */
gir_status gir_device_allocate(void **out, gir_device *device, size_t size, gir_diags *diags);
/* Accepts NULL. */
void gir_device_release(gir_device *device, void *memory, size_t size);

#endif
