#include "ir/strides.h"

#include <stdlib.h>

gir_strides gir_strides_row_major(gir_dims dims) {
  gir_strides strides = {0};
  int64_t step = 1;
  for (size_t axis = dims.count; axis-- > 0;) {
    strides.steps[axis] = step;
    step *= gir_max_i64(dims.items[axis], 1);
  }
  return strides;
}

static bool is_empty(gir_dims dims) {
  for (size_t axis = 0; axis < dims.count; axis++)
    if (dims.items[axis] == 0)
      return true;
  return false;
}

/* Works from the back, keeping a run of old axes that step evenly, and cuts new axes off it. */
bool gir_strides_reshape(gir_strides *out, const gir_strides *in, gir_dims from, gir_dims to) {
  gir_strides result = gir_strides_row_major(to);
  result.offset = in->offset;
  size_t next = from.count;
  int64_t run = 1, step = 1;
  for (size_t axis = is_empty(to) ? 0 : to.count; axis-- > 0;) {
    int64_t extent = to.items[axis];
    while (run % extent != 0) {
      next--;
      if (run == 1)
        step = in->steps[next];
      else if (from.items[next] != 1 && in->steps[next] != step * run)
        return false;
      run *= from.items[next];
    }
    result.steps[axis] = step;
    step *= extent;
    run /= extent;
  }
  *out = result;
  return true;
}

gir_strides gir_strides_view(gir_context *context, const gir_strides *in, const gir_type *type,
                             gir_view view) {
  gir_strides strides = *in;
  for (size_t axis = 0; axis < view.count; axis++) {
    gir_span span = gir_view_span(context, view, type, axis);
    if (span.extent > 0)
      strides.offset += span.first * in->steps[axis];
    /* The step of a range with one position may be any size, and is never taken. */
    if (span.extent > 1)
      strides.steps[axis] *= span.step;
  }
  return strides;
}

gir_strides gir_strides_ordered_like(gir_dims dims, const int64_t *model) {
  size_t order[GIR_MAX_RANK], count = 0;
  bool is_row_major = true;
  for (size_t axis = dims.count; axis-- > 0;) {
    if (dims.items[axis] <= 1)
      continue;
    size_t at = count++;
    for (; at > 0 && llabs(model[order[at - 1]]) > llabs(model[axis]); at--) {
      order[at] = order[at - 1];
      is_row_major = false;
    }
    order[at] = axis;
  }
  gir_strides strides = gir_strides_row_major(dims);
  int64_t step = 1;
  for (size_t i = 0; !is_row_major && i < count; i++) {
    strides.steps[order[i]] = step;
    step *= dims.items[order[i]];
  }
  return strides;
}
