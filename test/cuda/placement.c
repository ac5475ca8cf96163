#include "placement.h"

#include "kernels/cpu/elements.h"
#include "support/random.h"

enum { FILLER = 0x7b };

/* The shortest axis that can span a distance, or the rank if there is none. */
static size_t far_axis(const gir_tensor *t) {
  size_t best = t->rank;
  for (size_t axis = 0; axis < t->rank; axis++)
    if (t->dims[axis] > 1 && (best == t->rank || t->dims[axis] < t->dims[best]))
      best = axis;
  return gir_tensor_elements(t) > 0 ? best : t->rank;
}

/* Sets the steps, with the axis `outermost` last of all. Gives the elements that they span. */
static int64_t arrange(gir_tensor *t, int64_t *first, arrangement how, size_t outermost,
                       uint64_t seed) {
  size_t order[GIR_MAX_RANK] = {0};
  for (size_t i = 0; i < t->rank; i++) {
    size_t other = how == SCRAMBLED ? gir_random_bits(seed, i) % (i + 1) : i;
    order[i] = order[other];
    order[other] = i;
  }
  int64_t span = 1, margin = how == MISALIGNED ? 1 + (int64_t)(gir_random_bits(seed, 0) % 3) : 0;
  *first = margin;
  for (size_t i = t->rank; i-- > 0;) {
    size_t axis = order[i];
    uint64_t choice = how == SCRAMBLED ? gir_random_bits(~seed, i) % 4 : 0;
    if (axis == outermost)
      continue;
    t->steps[axis] = choice == 1 ? -span : choice == 2 ? 2 * span : span;
    *first += choice == 1 ? span * gir_max_i64(t->dims[axis] - 1, 0) : 0;
    span = llabs(t->steps[axis]) * gir_max_i64(t->dims[axis], 1) + (i + 1 == t->rank ? margin : 0);
  }
  if (outermost < t->rank)
    t->steps[outermost] = span;
  return span + margin;
}

static int64_t measure_span(const gir_tensor *t, int64_t *first) {
  int64_t span = 1;
  *first = 0;
  for (size_t axis = 0; axis < t->rank; axis++) {
    int64_t reach = t->steps[axis] * gir_max_i64(t->dims[axis] - 1, 0);
    *first -= gir_min_i64(reach, 0);
    span += llabs(reach);
  }
  return span;
}

static size_t device_bytes(const placement *p) {
  return (p->slabs - 1) * p->slab_distance + p->slab_bytes;
}

gir_status place(placement *out, gir_device *device, const gir_tensor *shape, const void *elements,
                 arrangement how, uint64_t seed, gir_diags *diags) {
  placement *p = out;
  size_t axis = how == FAR ? far_axis(shape) : shape->rank;
  int64_t first, size = gir_dtype_size(shape->dtype);
  *p = (placement){device, .mirror = *shape, .slabs = 1};
  int64_t span =
      how == LAID_OUT ? measure_span(shape, &first) : arrange(&p->mirror, &first, how, axis, seed);
  p->slab_bytes = (size_t)(span * size);
  p->tensor = p->mirror;
  if (axis < shape->rank) {
    p->slabs = (size_t)shape->dims[axis];
    p->tensor.steps[axis] += 8 * ((INT64_C(1) << 29) / (shape->dims[axis] - 1) + 1);
    p->slab_distance = (size_t)(p->tensor.steps[axis] * size);
  }
  p->host = malloc(p->slabs * p->slab_bytes);
  if (!p->host)
    return gir_out_of_memory(diags);
  GIR_TRY(gir_device_allocate(&p->memory, device, device_bytes(p), diags));
  p->mirror.data = p->host + first * size;
  p->tensor.data = (char *)p->memory + first * size;

  memset(p->host, FILLER, p->slabs * p->slab_bytes);
  gir_tensor dense = gir_tensor_dense(elements, shape->dtype, gir_tensor_dims(shape));
  if (elements)
    gir_cpu_copy(NULL, &p->mirror, &dense);
  for (size_t i = 0; i < p->slabs; i++)
    GIR_TRY(device->class->copy_in(device, (char *)p->memory + i * p->slab_distance,
                                   p->host + i * p->slab_bytes, p->slab_bytes, diags));
  return GIR_OK;
}

gir_status placement_read(void *out, placement *p, gir_diags *diags) {
  gir_device *device = p->device;
  GIR_TRY(device->class->copy_out(device, out, &p->tensor, diags));
  for (size_t i = 0; i < p->slabs; i++) {
    gir_tensor slab = gir_tensor_dense((char *)p->memory + i * p->slab_distance, GIR_U8,
                                       GIR_DIMS((int64_t)p->slab_bytes));
    GIR_TRY(device->class->copy_out(device, p->host + i * p->slab_bytes, &slab, diags));
  }
  uint64_t bits;
  memset(&bits, FILLER, sizeof bits);
  gir_tensor filler = gir_tensor_dense(&bits, p->mirror.dtype, (gir_dims){0});
  filler = gir_tensor_broadcast(&filler, gir_tensor_dims(&p->mirror));
  gir_cpu_copy(NULL, &p->mirror, &filler);
  for (size_t i = 0; i < p->slabs * p->slab_bytes; i++)
    if (p->host[i] != FILLER)
      return gir_error(diags, GIR_NOWHERE, "byte %zu, between the elements, was written", i);
  return GIR_OK;
}

void placement_release(placement *p) {
  if (p->memory)
    gir_device_release(p->device, p->memory, device_bytes(p));
  free(p->host);
}
