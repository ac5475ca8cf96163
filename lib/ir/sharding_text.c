/* How a sharding is spelled, in a file and on the command line. */
#include "ir/sharding.h"

#include <ctype.h>

enum { MAX_DIGITS = 12 };

typedef struct reader {
  const gir_mesh *mesh;
  const char *text, *at;
  gir_sharding *sharding;
  gir_diags *diags;
  gir_location where;
} reader;

static gir_status refuse(const reader *r) {
  return gir_error(r->diags, r->where,
                   "cannot read the sharding '%s'; it is a mesh axis or _ for each dim, as dp,_,tp",
                   r->text);
}

static bool take(reader *r, const char *token) {
  r->at += strspn(r->at, " ");
  bool found = strncmp(r->at, token, strlen(token)) == 0;
  r->at += found ? strlen(token) : 0;
  return found;
}

static gir_text peek_word(reader *r) {
  r->at += strspn(r->at, " ");
  gir_text word = {r->at, 0};
  while (isalnum((unsigned char)r->at[word.size]) || r->at[word.size] == '_')
    word.size++;
  return word;
}

/* 0 if there is no number here. */
static int64_t take_number(reader *r) {
  gir_text word = peek_word(r);
  if (word.size == 0 || word.size > MAX_DIGITS || strspn(word.data, "0123456789") != word.size)
    return 0;
  int64_t number = strtoll(word.data, NULL, 10);
  r->at += number ? word.size : 0;
  return number;
}

static gir_status take_axis(size_t *out, reader *r) {
  gir_text name = peek_word(r);
  if (name.size == 0 || isdigit((unsigned char)*name.data))
    return refuse(r);
  r->at += name.size;
  *out = gir_mesh_find_axis(r->mesh, name);
  if (*out == r->mesh->rank)
    return gir_error(r->diags, r->where, "the mesh has no axis '%.*s'", GIR_TEXT_ARGS(name));
  if (r->sharding->along[*out].kind != GIR_REPLICA)
    return gir_error(r->diags, r->where, "the sharding '%s' uses the axis %.*s twice", r->text,
                     GIR_TEXT_ARGS(name));
  return GIR_OK;
}

/* "1+1+3)", after its opening bracket. */
static gir_status read_sections(gir_share *out, reader *r) {
  size_t count = 0;
  do {
    int64_t runs = take_number(r);
    if (runs == 0 || runs > UINT16_MAX || count == GIR_MAX_SECTIONS)
      return gir_error(r->diags, r->where,
                       "in the sharding '%s', there may be %d sections, each of 1 to %d runs",
                       r->text, GIR_MAX_SECTIONS, UINT16_MAX);
    out->sections[count++] = (uint16_t)runs;
    out->runs += runs;
  } while (take(r, "+"));
  return take(r, ")") ? GIR_OK : refuse(r);
}

/* [runs*]axis[*unit], and then more of them after slashes. */
static gir_status read_splits(reader *r, uint32_t dim) {
  size_t axis, least = 0;
  do {
    gir_share split = {GIR_SPLIT, dim, .runs = take_number(r), .unit = 1};
    if (!split.runs && take(r, "("))
      GIR_TRY(read_sections(&split, r));
    if (split.runs && !take(r, "*"))
      return refuse(r);
    GIR_TRY(take_axis(&axis, r));
    if (take(r, "*") && !(split.unit = take_number(r)))
      return refuse(r);
    if (axis < least)
      return gir_error(r->diags, r->where,
                       "in the sharding '%s', axes that split one dim must be in the mesh's order",
                       r->text);
    split.runs = split.runs ? split.runs : 1;
    r->sharding->along[axis] = split;
    least = axis;
  } while (take(r, "/"));
  return GIR_OK;
}

static gir_status read_partial(reader *r) {
  size_t axis;
  GIR_TRY(take_axis(&axis, r));
  r->sharding->along[axis] = GIR_PARTIAL_SHARE;
  return take(r, ")") ? GIR_OK : refuse(r);
}

gir_status gir_sharding_parse(gir_sharding *out, const gir_mesh *mesh, const char *text,
                              gir_diags *diags, gir_location where) {
  reader r = {mesh, text, text, out, diags, where};
  uint32_t dim = 0;
  *out = (gir_sharding){0};
  do {
    if (take(&r, "partial("))
      GIR_TRY(read_partial(&r));
    else if (gir_text_is(peek_word(&r), "_") && take(&r, "_"))
      dim++;
    else
      GIR_TRY(read_splits(&r, dim++));
  } while (take(&r, ","));
  return peek_word(&r).size == 0 && !*r.at ? GIR_OK : refuse(&r);
}

static void print_splits(gir_buffer *out, const gir_sharding *sharding, const gir_mesh *mesh,
                         size_t dim) {
  size_t start = out->size;
  for (size_t axis = 0; axis < mesh->rank; axis++) {
    gir_share share = sharding->along[axis];
    if (share.kind != GIR_SPLIT || share.dim != dim)
      continue;
    gir_buffer_string(out, out->size > start ? "/" : "");
    size_t sections = gir_share_section_count(share);
    for (size_t i = 0; i < sections; i++)
      gir_buffer_format(out, "%c%d%s", i ? '+' : '(', share.sections[i],
                        i + 1 == sections ? ")*" : "");
    if (share.runs != 1 && sections == 0)
      gir_buffer_format(out, "%" PRId64 "*", share.runs);
    gir_buffer_string(out, mesh->names[axis]);
    if (share.unit != 1)
      gir_buffer_format(out, "*%" PRId64, share.unit);
  }
  gir_buffer_string(out, out->size > start ? "" : "_");
}

void gir_sharding_print(gir_buffer *out, const gir_sharding *sharding, const gir_mesh *mesh) {
  size_t start = out->size, dims = gir_sharding_is_replica(sharding);
  for (size_t axis = 0; axis < mesh->rank; axis++)
    if (sharding->along[axis].kind == GIR_SPLIT && sharding->along[axis].dim >= dims)
      dims = sharding->along[axis].dim + 1;
  for (size_t dim = 0; dim < dims; dim++) {
    gir_buffer_string(out, dim ? "," : "");
    print_splits(out, sharding, mesh, dim);
  }
  for (size_t axis = 0; axis < mesh->rank; axis++)
    if (sharding->along[axis].kind == GIR_PARTIAL)
      gir_buffer_format(out, "%spartial(%s)", out->size > start ? "," : "", mesh->names[axis]);
}
