#include "formats/config/parts/axes.h"

enum { ROWS, COLUMNS };
enum { TIME, HEIGHT, WIDTH, TEXT_AXES };

typedef struct follower {
  int64_t axis, frequency;
  bool is_still;
} follower;

static follower in_image(gir_tower *t, int64_t pair, int64_t pairs) {
  if (gir_word_is(t, "rope_axes", "thirds"))
    return (follower){pair / (pairs / 3) == WIDTH ? COLUMNS : ROWS, 3 * (pair % (pairs / 3)),
                      pair < pairs / 3};
  int64_t half = pair / (pairs / 2), place = pair % (pairs / 2);
  if (gir_word_is(t, "rope_axes", "alternating"))
    return (follower){pair % 2 ? ROWS : COLUMNS, pair - pair % 2};
  return (follower){gir_word_is(t, "rope_axes", "columns_first") ? 1 - half : half,
                    2 * place + (gir_word_is(t, "rope_axes", "staggered") ? half : 0)};
}

static follower in_text(gir_tower *t, int64_t pair) {
  const gir_json *listed = gir_json_member(gir_rope_keys(t), "mrope_section");
  listed = listed->count ? listed : gir_setting(t->wrapper, "mrope_section");
  int64_t sections[TEXT_AXES];
  for (size_t axis = 0; axis < TEXT_AXES; axis++)
    sections[axis] = gir_config_count(t->model, gir_json_item(listed, axis), 0);
  if (gir_word_is(t, "rope_axes", "interleaved"))
    return (follower){pair / TEXT_AXES < sections[pair % TEXT_AXES] ? pair % TEXT_AXES : TIME,
                      pair};
  return (follower){(pair >= sections[TIME]) + (pair >= sections[TIME] + sections[HEIGHT]), pair};
}

gir_value gir_angles_on_axes(gir_tower *t, const gir_rope *rope, int64_t pairs) {
  gir_builder *b = t->b;
  if (!t->wrapper && pairs % 2 != 0 && !gir_word_is(t, "rope_axes", "thirds"))
    gir_config_fail(t->model, "rotating by rows and columns needs a head_dim that 4 divides");
  gir_dim *axes = gir_model_alloc(t->model, (size_t)pairs, sizeof *axes);
  double *frequencies = gir_model_alloc(t->model, (size_t)pairs, sizeof *frequencies);
  if (!axes || !frequencies || b->status != GIR_OK)
    return GIR_NO_VALUE;
  for (int64_t pair = 0; pair < pairs; pair++) {
    follower found = t->wrapper ? in_text(t, pair) : in_image(t, pair, pairs);
    axes[pair] = found.axis;
    frequencies[pair] = found.is_still ? 0 : rope->frequencies[found.frequency];
  }
  gir_value followed = gir_const(b, gir_build_type(b, GIR_I64, GIR_DIMS(pairs)),
                                 gir_attr_dims("value", (gir_dims){axes, (size_t)pairs}));
  gir_value places =
      gir_emit(b, &gir_op_gather, GIR_VALUES(gir_enter_f32(t, t->coordinates), followed),
               GIR_ATTRS(gir_attr_dim("dim", -1)));
  return gir_mul(b, places,
                 gir_const(b, gir_build_type(b, GIR_F32, GIR_DIMS(pairs)),
                           gir_attr_floats("value", frequencies, (size_t)pairs)));
}
