#include "trace/storages.h"

#include "formats/aten/aten.h"
#include "ops/emit.h"

const gir_type *gir_traced_type(bool *is_exact, const gir_storages *s,
                                const gir_traced_tensor *tensor) {
  gir_dtype dtype;
  if (!gir_aten_dtype(&dtype, gir_trace_name(s->trace, tensor->shape->dtype))) {
    *is_exact = false;
    dtype = tensor->width <= 1   ? GIR_U8
            : tensor->width == 2 ? GIR_U16
            : tensor->width == 4 ? GIR_U32
                                 : GIR_U64;
  }
  return gir_build_type(s->b, dtype, (gir_dims){tensor->shape->sizes, tensor->shape->rank});
}

static const gir_type *type_of(const gir_storages *s, const gir_traced_tensor *tensor) {
  bool is_exact;
  return gir_traced_type(&is_exact, s, tensor);
}

void gir_storages_note_strides(gir_storages *s, const gir_node *as_strided) {
  if (as_strided->outputs.tensor_count != 1 || as_strided->inputs.values.count < 3)
    return;
  uint32_t *node = gir_pair_map_at(&s->strided, as_strided->outputs.tensors->tensor->id, 0);
  if (gir_builder_check_memory(s->b, node))
    *node = 1 + (uint32_t)(as_strided - s->trace->execution->nodes.items);
}

static void apply_noted_strides(gir_strided *layout, const gir_storages *s,
                                const gir_traced_tensor *tensor) {
  uint32_t index = gir_pair_map_get(&s->strided, tensor->id, 0);
  if (!index)
    return;
  const gir_node *node = &s->trace->execution->nodes.items[index - 1];
  const gir_traced_tensor *made = node->outputs.tensors->tensor;
  gir_argument strides = node->inputs.values.items[2];
  if (made->shape != tensor->shape || made->storage != tensor->storage ||
      strides.kind != GIR_ARGUMENT_LIST || strides.count != layout->sizes.rank)
    return;
  for (size_t axis = 0; axis < strides.count; axis++) {
    gir_argument stride = strides.items[axis];
    int64_t most = GIR_MAX_TRACE_BYTES / GIR_MAX_RANK / gir_max_i64(layout->sizes.dims[axis], 1);
    if (stride.kind == GIR_ARGUMENT_INTEGER && stride.integer >= 0 && stride.integer <= most)
      layout->strides[axis] = stride.integer;
  }
}

static gir_strided layout_of(const gir_storages *s, const gir_traced_tensor *tensor) {
  gir_strided layout = {tensor->offset, gir_type_shape(type_of(s, tensor))};
  for (size_t axis = 0; axis < layout.sizes.rank; axis++)
    layout.strides[axis] = gir_traced_stride(tensor, axis);
  if (!tensor->strides)
    apply_noted_strides(&layout, s, tensor);
  return layout;
}

/* A tensor without a storage, such as a sparse one, goes by its own id. */
static uint32_t *latest_of(gir_storages *s, const gir_traced_tensor *tensor) {
  uint32_t *latest = gir_pair_map_at(&s->latest, tensor->storage ? tensor->storage : tensor->id,
                                     tensor->storage ? tensor->device : UINT64_MAX);
  return gir_builder_check_memory(s->b, latest) ? latest : NULL;
}

static bool overlaps(const gir_stretch *stretch, const gir_strided *view) {
  return stretch->layout.offset < gir_strided_end(view) &&
         view->offset < gir_strided_end(&stretch->layout);
}

static bool holds(const gir_stretch *stretch, const gir_traced_tensor *tensor,
                  const gir_strided *view, gir_dtype dtype) {
  /* Python's numbers come and go at one address, and their values are not recorded. */
  bool is_other_number = view->sizes.rank == 0 && tensor->width == 8 && !stretch->is_made_here &&
                         stretch->layout.sizes.rank == 0 && stretch->tensor != tensor->id;
  return stretch->dtype == dtype && !is_other_number && stretch->layout.offset <= view->offset &&
         gir_strided_end(view) <= gir_strided_end(&stretch->layout);
}

/* What has been written to the other stretches under a new one, such as the gradients in a bucket.
 */
static gir_value gather_written(gir_storages *s, const gir_stretch *whole) {
  GIR_VEC(gir_value) parts = {0};
  for (uint32_t i = whole->earlier; i != GIR_NONE; i = s->stretches.items[i].earlier) {
    const gir_stretch *part = &s->stretches.items[i];
    if (overlaps(part, &whole->layout) && part->dtype == whole->dtype &&
        gir_builder_producer(s->b, part->value) && whole->layout.sizes.rank > 0)
      gir_builder_check_memory(s->b, GIR_VEC_PUSH(&parts, part->value));
  }
  const gir_type *type = gir_build_type(s->b, whole->dtype, gir_shape_dims(&whole->layout.sizes));
  gir_op_spec spec = {&gir_op_opaque,
                      {parts.items, parts.count},
                      .opaque_name = "aten::as_strided",
                      .types = {&type, 1}};
  gir_value value = parts.count ? gir_build(s->b, &spec) : GIR_NO_VALUE;
  GIR_VEC_FREE(&parts);
  return value;
}

/* The newest stretch that the view overlaps, if it holds all of it, and otherwise a new one. NULL
 * after a failure. */
static gir_stretch *stretch_for(gir_storages *s, const gir_traced_tensor *tensor,
                                const gir_strided *view) {
  gir_dtype dtype = type_of(s, tensor)->dtype;
  uint32_t *latest = latest_of(s, tensor);
  if (!latest)
    return NULL;
  uint32_t index = *latest - 1;
  while (index != GIR_NONE && !overlaps(&s->stretches.items[index], view))
    index = s->stretches.items[index].earlier;
  if (index != GIR_NONE && holds(&s->stretches.items[index], tensor, view, dtype))
    return &s->stretches.items[index];
  gir_stretch stretch = {gir_strided_is_dense(view) ? *view : gir_strided_cover(view), dtype,
                         .earlier = *latest - 1, .tensor = tensor->id};
  stretch.value = index == GIR_NONE ? GIR_NO_VALUE : gather_written(s, &stretch);
  if (!gir_builder_check_memory(s->b, GIR_VEC_PUSH(&s->stretches, stretch)))
    return NULL;
  *latest = (uint32_t)s->stretches.count;
  return &s->stretches.items[*latest - 1];
}

static bool is_empty(const gir_traced_tensor *tensor) { return gir_traced_span(tensor) == 0; }

gir_stretch *gir_storages_declare(gir_storages *s, const gir_traced_tensor *tensor, gir_role role) {
  gir_strided view = layout_of(s, tensor);
  gir_stretch *stretch = is_empty(tensor) ? NULL : stretch_for(s, tensor, &view);
  if (!stretch || stretch->is_made_here || stretch->role != GIR_ROLE_INPUT)
    return stretch;
  stretch->is_used_forward |= s->b->tags->phase == GIR_PHASE_FORWARD;
  stretch->role = role;
  return stretch;
}

static void make_source(gir_storages *s, gir_stretch *stretch) {
  gir_builder *b = s->b;
  const gir_type *type = gir_build_type(b, stretch->dtype, gir_shape_dims(&stretch->layout.sizes));
  if (stretch->is_hidden) {
    gir_op_spec spec = {&gir_op_opaque, .opaque_name = "unrecorded::kernel", .types = {&type, 1}};
    stretch->value = gir_build(b, &spec);
    s->hidden_kernels++;
    return;
  }
  const char *name = gir_name_format(b->context, "t%zu", s->inputs.count);
  gir_builder_check_memory(b, name);
  stretch->value = gir_build_input(b, name, type, GIR_ROLE_INPUT, NULL);
  gir_stretch_input input = {stretch->value, stretch->layout,
                             (uint32_t)(stretch - s->stretches.items)};
  gir_builder_check_memory(b, GIR_VEC_PUSH(&s->inputs, input));
}

static gir_value zeros(gir_builder *b, const gir_type *type) {
  return gir_const(
      b, type, type->dtype == GIR_BOOL ? gir_attr_bool("value", false) : gir_attr_dim("value", 0));
}

gir_value gir_storages_read(gir_storages *s, const gir_traced_tensor *tensor) {
  if (is_empty(tensor))
    return zeros(s->b, type_of(s, tensor));
  gir_strided view = layout_of(s, tensor);
  gir_stretch *stretch = stretch_for(s, tensor, &view);
  if (!stretch)
    return GIR_NO_VALUE;
  if (stretch->value == GIR_NO_VALUE)
    make_source(s, stretch);
  return gir_strided_read(s->b, stretch->value, &stretch->layout, &view);
}

void gir_storages_allocate(gir_storages *s, const gir_traced_tensor *tensor) {
  gir_strided view = layout_of(s, tensor);
  uint32_t *latest = latest_of(s, tensor);
  if (latest)
    *latest = 0;
  gir_stretch *stretch = is_empty(tensor) ? NULL : stretch_for(s, tensor, &view);
  if (stretch)
    stretch->is_made_here = true;
}

void gir_storages_write(gir_storages *s, const gir_traced_tensor *tensor, gir_value value) {
  gir_strided view = layout_of(s, tensor);
  gir_stretch *stretch = is_empty(tensor) ? NULL : stretch_for(s, tensor, &view);
  if (!stretch)
    return;
  /* What the forward pass reads and the update writes is trained, whatever it is called. */
  if (stretch->is_used_forward && s->b->tags->phase == GIR_PHASE_UPDATE &&
      stretch->role == GIR_ROLE_INPUT)
    stretch->role = GIR_ROLE_PARAM;
  if (gir_strided_is_dense(&view) && view.offset == stretch->layout.offset &&
      gir_strided_end(&view) == gir_strided_end(&stretch->layout)) {
    stretch->layout = view;
    stretch->value = value;
    return;
  }
  if (stretch->value == GIR_NO_VALUE && stretch->is_made_here)
    stretch->value =
        zeros(s->b, gir_build_type(s->b, stretch->dtype, gir_shape_dims(&stretch->layout.sizes)));
  else if (stretch->value == GIR_NO_VALUE)
    make_source(s, stretch);
  stretch->value = gir_strided_write(s->b, stretch->value, &stretch->layout, &view, value);
}

void gir_storages_finish(gir_storages *s) {
  gir_builder *b = s->b;
  for (size_t i = 0; i < s->inputs.count && b->status == GIR_OK; i++) {
    const gir_stretch_input *input = &s->inputs.items[i];
    const gir_stretch *stretch = &s->stretches.items[input->stretch];
    bool is_changed = stretch->value != input->value && !stretch->is_made_here;
    /* A role shows only in later calls, after the input had to exist. */
    b->graph->inputs.items[i].role = stretch->role || !is_changed ? stretch->role : GIR_ROLE_STATE;
    if (!is_changed)
      continue;
    const char *name = gir_name_format(b->context, "t%zu.new", i);
    gir_value value = gir_strided_read(b, stretch->value, &stretch->layout, &input->layout);
    if (gir_builder_check_memory(b, name))
      gir_build_output(b, name, value, input->value);
  }
}

void gir_storages_free(gir_storages *s) {
  gir_pair_map_free(&s->latest);
  gir_pair_map_free(&s->strided);
  GIR_VEC_FREE(&s->stretches);
  GIR_VEC_FREE(&s->inputs);
}
