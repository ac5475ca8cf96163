/* What the rules for recorded calls share. */
#ifndef GIR_COST_CALLS_RULES_H
#define GIR_COST_CALLS_RULES_H

#include "analysis/formats.h"
#include "cost/calls/kernels.h"
#include "cost/model/describe.h"
#include "support/words.h"

#include <math.h>

typedef struct gir_call_rule gir_call_rule;

typedef struct gir_described {
  const gir_op_call *call;
  const gir_call_rule *rule;
  gir_kernel *kernels;
  size_t count;
} gir_described;

/* A table of these ends with a zeroed one. */
struct gir_call_rule {
  const char *names; /* As gir_call_base_name gives them, with a space between them. */
  /* It adds no kernel if the arguments are not as it expects. */
  void (*describe)(gir_described *d);
  /* These mean what `describe` says. */
  int at, form;
  double passes;
};

extern const gir_call_rule gir_pointwise_call_rules[], gir_stream_call_rules[],
    gir_product_call_rules[], gir_image_call_rules[];

/* For calls that no table lists, by what their kernels are. */
void gir_describe_pointwise_call(gir_described *d), gir_describe_reducing_call(gir_described *d),
    gir_describe_generated_call(gir_described *d), gir_describe_template_call(gir_described *d),
    gir_describe_multi_tensor_call(gir_described *d);

/* A plain pass over memory, for the rule to make more of. `op_name` is that of the graph's op that
 * runs the same kernel, so that a calibration on one serves the other; NULL if there is none. */
gir_kernel *gir_add_kernel(gir_described *d, const char *op_name, gir_dtype dtype, double bytes,
                           double written_bytes);

/* NULL unless it is a tensor with elements, and at least that rank. */
const gir_given *gir_tensor_at(const gir_described *d, size_t position, size_t least_rank);
double gir_number_at(const gir_described *d, size_t position, double otherwise);
/* An item of a list of integers. A list of one, or a number, stands for them all. */
double gir_integer_in(const gir_described *d, size_t position, size_t index, double otherwise);
/* The last axis if the argument names none. */
size_t gir_axis_at(const gir_described *d, size_t position, const gir_given *tensor);
/* Of all the tensors from this position on. */
double gir_bytes_from(const gir_described *d, size_t position);

static inline double gir_elements_of(const gir_given *tensor) { return gir_volume(tensor->dims); }
/* A negative axis counts from the end. */
static inline double gir_extent_of(const gir_given *tensor, int axis) {
  return (double)tensor->dims.items[axis < 0 ? tensor->dims.count - (size_t)-axis : (size_t)axis];
}
static inline double gir_size_of(const gir_given *tensor) {
  return (double)gir_dtype_size(tensor->dtype);
}
/* Each distinct element once. 0 for NULL. */
double gir_bytes_of(const gir_given *tensor);

static inline bool gir_given_lies_channels_last(const gir_given *tensor) {
  return tensor->dims.count > 3 && gir_steps_lie_channels_last(tensor->dims, tensor->steps);
}

static inline bool gir_call_mentions(const gir_described *d, const char *part) {
  return strstr(d->call->name, part) != NULL;
}

#endif
