/* One op taken out of its graph, with all that decides its speed and nothing that does not. */
#ifndef GIR_MEASURE_SPECIMEN_H
#define GIR_MEASURE_SPECIMEN_H

#include "analysis/layout.h"
#include "cost/schedule/measurement.h"
#include "exec/domain.h"
#include "exec/tensor.h"

/* The stretch of one storage that the op touches. */
typedef struct gir_specimen_buffer {
  gir_dtype dtype;
  int64_t bytes;
  bool is_read;
  bool is_table; /* The op reads only some of it, where its indices say. */
  gir_domain domain;
} gir_specimen_buffer;

typedef struct gir_specimen_tensor {
  gir_tensor shape; /* It has no data. */
  size_t buffer;
  int64_t byte_offset;
} gir_specimen_tensor;

typedef struct gir_specimen {
  gir_graph *graph; /* The op alone, on inputs. */
  /* Equal for ops that take equal time: the graph's text, with a comment on where its tensors lie.
   */
  const char *key;
  gir_specimen_tensor *tensors; /* The operands, with their views applied, and then the results. */
  size_t tensor_count;
  gir_specimen_buffer *buffers;
  size_t buffer_count;
  gir_int128 bytes; /* Of all the buffers. */
  bool allows_tf32, has_fp8_factors;
  gir_arena arena;
} gir_specimen;

/* gir_specimen_free is safe after a failure. */
gir_status gir_specimen_take(gir_specimen *out, const gir_layout *layout, const gir_op *op,
                             gir_timing_request request, gir_diags *diags);
void gir_specimen_free(gir_specimen *specimen);

#endif
