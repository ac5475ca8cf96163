#include "ir/mesh.h"

#include "ir/polynomial.h"

#include "ir/spelling.h"

#include <stdlib.h>

static bool can_name_axis(gir_text name) {
  return gir_is_bare_word(name) && !gir_text_is(name, "_") && !gir_text_is(name, "partial");
}

gir_status gir_mesh_parse(gir_mesh *out, gir_context *context, const char *text, gir_diags *diags,
                          gir_location where) {
  *out = (gir_mesh){0};
  for (const char *at = text;; at++) {
    at += strspn(at, " ");
    gir_text name = {at, strcspn(at, " =,")};
    at += name.size + strspn(at + name.size, " ");
    char *end = (char *)at;
    int64_t size = *at == '=' ? strtoll(at + 1, &end, 10) : 0;
    at = end + strspn(end, " ");
    if (!can_name_axis(name) || size < 1 || (*at && *at != ','))
      return gir_error(diags, where, "a mesh is axes with positive sizes, as dp=2,tp=4; not '%s'",
                       text);
    if (gir_mesh_find_axis(out, name) < out->rank)
      return gir_error(diags, where, "the mesh names the axis %.*s twice", GIR_TEXT_ARGS(name));
    if (out->rank == GIR_MAX_MESH_AXES || size > GIR_MAX_MESH_DEVICES / gir_mesh_devices(out))
      return gir_error(diags, where, "a mesh is limited to %d axes and %d devices",
                       GIR_MAX_MESH_AXES, GIR_MAX_MESH_DEVICES);
    out->sizes[out->rank] = size;
    if (!(out->names[out->rank++] = gir_name(context, name)))
      return gir_out_of_memory(diags);
    if (!*at)
      return GIR_OK;
  }
}

void gir_mesh_print(gir_buffer *out, const gir_mesh *mesh) {
  for (size_t axis = 0; axis < mesh->rank; axis++)
    gir_buffer_format(out, "%s%s=%" PRId64, axis ? "," : "", mesh->names[axis], mesh->sizes[axis]);
}

static int64_t devices_between(const gir_mesh *mesh, size_t axis, size_t end) {
  int64_t devices = 1;
  while (axis < end)
    devices *= mesh->sizes[axis++];
  return devices;
}

int64_t gir_mesh_devices(const gir_mesh *mesh) {
  return devices_between(mesh, 0, mesh->rank - mesh->carved);
}

size_t gir_mesh_find_axis(const gir_mesh *mesh, gir_text name) {
  size_t axis = 0;
  while (axis < mesh->rank && !gir_text_is(name, mesh->names[axis]))
    axis++;
  return axis;
}

gir_axis_group gir_mesh_group(const gir_mesh *mesh, size_t axis) {
  size_t end = gir_mesh_is_carved(mesh, axis) ? mesh->rank : mesh->rank - mesh->carved;
  return (gir_axis_group){mesh->sizes[axis], devices_between(mesh, axis + 1, end)};
}

gir_axis_group gir_mesh_carved_replicas(const gir_mesh *mesh) {
  int64_t run = devices_between(mesh, mesh->rank - mesh->carved, mesh->rank);
  return (gir_axis_group){gir_mesh_devices(mesh) / run, run};
}

bool gir_dim_divide_evenly(gir_dim *out, gir_context *context, gir_dim dividend, gir_dim divisor) {
  if (divisor == 0 || divisor == GIR_DIM_INVALID || dividend == GIR_DIM_INVALID)
    return false;
  if (divisor == 1 || divisor == dividend) {
    *out = divisor == 1 ? dividend : 1;
    return true;
  }
  *out = gir_dim_div(context, dividend, divisor);
  return *out != GIR_DIM_INVALID && gir_dim_mul(context, *out, divisor) == dividend;
}

bool gir_share_split(gir_share *out, gir_context *context, const gir_type *type, size_t dim,
                     gir_dim runs, gir_dim unit, int64_t devices) {
  gir_dim count, each;
  if (dim >= type->rank ||
      !gir_dim_divide_evenly(&count, context, type->dims[dim], gir_dim_mul(context, runs, unit)) ||
      count == 0 || count == 1)
    return false;
  *out = (gir_share){GIR_SPLIT, (uint32_t)dim, runs, count, unit};
  if (gir_dim_divide_evenly(&each, context, count, devices)) {
    out->count = devices;
    out->unit = gir_dim_mul(context, each, unit);
  }
  return true;
}

bool gir_share_of_sections(gir_share *out, size_t dim, gir_dims lengths, int64_t devices) {
  int64_t run = 0;
  for (size_t i = 0; i < lengths.count; i++) {
    if (!gir_dim_is_static(lengths.items[i]) || lengths.items[i] <= 0)
      return false;
    run = gir_gcd(run, lengths.items[i]);
  }
  if (run == 0 || run % devices != 0)
    return false;
  *out = (gir_share){GIR_SPLIT, (uint32_t)dim, 0, devices, run / devices};
  for (size_t i = 0; i < lengths.count; i++) {
    if (lengths.items[i] / run > UINT16_MAX)
      return false;
    out->sections[i] = (uint16_t)(lengths.items[i] / run);
    out->runs += out->sections[i];
  }
  if (out->runs == (gir_dim)lengths.count)
    memset(out->sections, 0, sizeof out->sections);
  return true;
}

bool gir_share_within(gir_share *out, gir_share split, gir_dim first, gir_dim extent) {
  gir_dim lengths[GIR_MAX_SECTIONS], at = 0, taken = 0;
  size_t count = 0;
  if (!gir_dim_is_static(split.unit))
    return false;
  for (size_t i = 0; i < gir_share_section_count(split); i++) {
    gir_dim length = split.sections[i] * split.count * split.unit;
    if ((at == first || count > 0) && taken != extent) {
      lengths[count++] = length;
      taken += length;
    }
    at += length;
  }
  return taken == extent &&
         gir_share_of_sections(out, split.dim, (gir_dims){lengths, count}, split.count);
}

gir_dim gir_share_run(gir_context *context, gir_share split) {
  return gir_dim_mul(context, split.count, split.unit);
}

gir_dim gir_share_local_run(gir_context *context, gir_share split, int64_t devices) {
  return gir_dim_mul(context, gir_dim_ceil_div(context, split.count, devices), split.unit);
}

gir_shape gir_share_local_shape(gir_context *context, gir_share share, const gir_type *whole,
                                int64_t devices) {
  gir_shape shape = gir_type_shape(whole);
  if (share.kind == GIR_SPLIT)
    shape.dims[share.dim] =
        gir_dim_mul(context, share.runs, gir_share_local_run(context, share, devices));
  return shape;
}

int64_t gir_piece_source(int64_t count, int64_t devices, int64_t device, int64_t position) {
  if (devices % count == 0)
    return device / (devices / count);
  return gir_min_i64(device * gir_ceil_div(count, devices) + position, count - 1);
}

bool gir_piece_repeats(int64_t count, int64_t devices, int64_t device, int64_t position) {
  if (devices % count == 0)
    return device % (devices / count) != 0;
  return device * gir_ceil_div(count, devices) + position >= count;
}
