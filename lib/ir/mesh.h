/* A grid of devices with named axes, and what the devices along one axis hold of a value. */
#ifndef GIR_IR_MESH_H
#define GIR_IR_MESH_H

#include "ir/op_def.h"

enum { GIR_MAX_MESH_AXES = 5, GIR_MAX_MESH_DEVICES = 1 << 24, GIR_MAX_SECTIONS = 8 };

/* Devices are numbered in row-major order, so neighbours on the last axis are next to each other.
 * The context owns a graph's mesh. */
typedef struct gir_mesh {
  size_t rank;
  const char *names[GIR_MAX_MESH_AXES]; /* Interned. */
  int64_t sizes[GIR_MAX_MESH_AXES];
  /* The graph is one device's along this many of the first axes. Outside -partition, that is none
   * or all of them. */
  size_t partitioned;
  /* So many of the last axes add no devices. They are a second grid, laid over each run of as many
   * neighbours, as expert parallelism is. Only -partition makes such axes. */
  size_t carved;
  bool splits_sequence; /* Automatic tensor parallelism is to be sequence parallel too. */
  bool exchanges_heads; /* Automatic context parallelism is by all-to-all, and not by a ring. */
} gir_mesh;

/* "dp=2,tp=4". */
gir_status gir_mesh_parse(gir_mesh *out, gir_context *context, const char *text, gir_diags *diags,
                          gir_location where);
void gir_mesh_print(gir_buffer *out, const gir_mesh *mesh);
int64_t gir_mesh_devices(const gir_mesh *mesh);
static inline bool gir_mesh_is_carved(const gir_mesh *mesh, size_t axis) {
  return axis + mesh->carved >= mesh->rank;
}
/* The rank if there is no such axis. */
size_t gir_mesh_find_axis(const gir_mesh *mesh, gir_text name);

/* Devices that differ only in their place on one axis, and whose numbers lie `stride` apart. */
typedef struct gir_axis_group {
  int64_t devices, stride;
} gir_axis_group;

gir_axis_group gir_mesh_group(const gir_mesh *mesh, size_t axis);
/* Whether an op works within such a group, which its `devices` and `stride` give. */
static inline bool gir_op_is_grouped(const gir_op *op) {
  return gir_op_has_trait(op, GIR_COLLECTIVE) || gir_op_has_trait(op, GIR_PER_DEVICE);
}
/* Whether one device alone cannot run it. */
static inline bool gir_op_needs_group(const gir_op *op) {
  return gir_op_is_grouped(op) && !op->def->alias && gir_op_dim(op, "devices") > 1;
}
/* The devices that have the same place along all the carved axes. */
gir_axis_group gir_mesh_carved_replicas(const gir_mesh *mesh);

typedef enum gir_share_kind {
  GIR_REPLICA, /* Each device has the whole value. */
  GIR_SPLIT,
  GIR_PARTIAL /* The value is the sum of what the devices have. */
} gir_share_kind;

/* What each device of a group holds. A split sees one dim as [runs, count, unit] and deals out the
 * middle: q, k and v side by side are 3 runs of `count` heads. Every piece has the largest piece's
 * shape, and gir_piece_source says what fills it. */
typedef struct gir_share {
  gir_share_kind kind;
  uint32_t dim;
  gir_dim runs, count, unit;
  /* All zeros, unless things of unequal length lie side by side, as q with fewer heads of k and v
   * does. Then it has the runs in each, and each is dealt out as one. Such a split is even. */
  uint16_t sections[GIR_MAX_SECTIONS];
} gir_share;

#define GIR_WHOLE_SHARE ((gir_share){GIR_REPLICA})
#define GIR_PARTIAL_SHARE ((gir_share){GIR_PARTIAL})

/* False unless runs * unit divides the dim and leaves more than one unit. An even split comes back
 * as one unit for each device, so that equal splits have equal fields. */
bool gir_share_split(gir_share *out, gir_context *context, const gir_type *type, size_t dim,
                     gir_dim runs, gir_dim unit, int64_t devices);
static inline bool gir_share_equal(gir_share a, gir_share b) {
  return a.kind == b.kind && a.dim == b.dim && a.runs == b.runs && a.count == b.count &&
         a.unit == b.unit && memcmp(a.sections, b.sections, sizeof a.sections) == 0;
}
static inline size_t gir_share_section_count(gir_share share) {
  size_t count = 0;
  while (count < GIR_MAX_SECTIONS && share.sections[count])
    count++;
  return count;
}
/* Splits each of up to GIR_MAX_SECTIONS lengths that lie side by side; equal ones are plain runs.
 * False unless they are static and divide evenly. */
bool gir_share_of_sections(gir_share *out, size_t dim, gir_dims lengths, int64_t devices);
/* The split of a part of a dim that has sections. False unless that is made of whole ones. */
bool gir_share_within(gir_share *out, gir_share split, gir_dim first, gir_dim extent);
/* Whether no piece of a split repeats a unit. */
static inline bool gir_share_is_even(gir_share split, int64_t devices) {
  return split.count == devices;
}
/* Whether neighbours share each unit of a split; see gir_piece_source. */
static inline bool gir_share_has_sharers(gir_share share, int64_t devices) {
  return share.kind == GIR_SPLIT && gir_dim_is_static(share.count) && share.count < devices &&
         devices % share.count == 0;
}
/* The length of one run, in the whole and in a piece. */
gir_dim gir_share_run(gir_context *context, gir_share split);
gir_dim gir_share_local_run(gir_context *context, gir_share split, int64_t devices);
gir_shape gir_share_local_shape(gir_context *context, gir_share share, const gir_type *whole,
                                int64_t devices);

/* Which of `count` units a device has at a position of its piece. Devices take ceil(count/devices)
 * each, in order, and repeat the last once none is left. If they are a multiple of the count,
 * neighbours share a unit, as query heads share a key head. */
int64_t gir_piece_source(int64_t count, int64_t devices, int64_t device, int64_t position);
/* Whether an earlier position, on this device or one before, has the same unit. */
bool gir_piece_repeats(int64_t count, int64_t devices, int64_t device, int64_t position);

/* False unless the division is known to leave no remainder. */
bool gir_dim_divide_evenly(gir_dim *out, gir_context *context, gir_dim dividend, gir_dim divisor);

#endif
