#include "formats/config/media.h"

#include "ir/bind.h"
#include "ops/language_model.h"
#include "ops/linear.h"
#include "ops/provenance.h"
#include "ops/shaping.h"

/* Where the images lie in a batch of prompts. */
struct gir_placement {
  gir_image_tokens images;
  int64_t each, total; /* The tokens of one image, and of a sample's. */
  gir_value is_image;  /* bool[batch, seq, 1] */
  gir_value seen;      /* i64[batch, seq, 1]: how many of those lie before a token. */
};

/* Adds the params that `build` makes, and none of its ops or inputs. */
static void add_params_alone(gir_tower *wrapper, void (*build)(gir_tower *wrapper, void *state),
                             void *state) {
  gir_builder *b = wrapper->b, draft;
  if (b->status != GIR_OK)
    return;
  gir_builder_init(&draft, b->context, gir_text_of(b->graph->name), b->diags);
  draft.tags = b->tags;
  wrapper->model->b = wrapper->b = &draft;
  build(wrapper, state);
  wrapper->model->b = wrapper->b = b;
  for (size_t i = 0; gir_builder_check(b, draft.status) && i < draft.graph->inputs.count; i++) {
    const gir_input *input = &draft.graph->inputs.items[i];
    if (gir_value_is_weight(draft.graph, input->value))
      gir_build_input(b, gir_value_name(draft.graph, input->value),
                      gir_value_type(draft.graph, input->value), input->role, NULL);
  }
  if (b->status == GIR_OK)
    gir_note_idle_layers(b, draft.graph, NULL);
  gir_builder_discard(&draft);
}

void gir_freeze_idle_params(gir_tower *t) {
  const gir_graph *graph = t->b->graph;
  bool *is_needed =
      t->b->status == GIR_OK ? gir_model_alloc(t->model, graph->values.count, sizeof(bool)) : NULL;
  if (!is_needed)
    return;
  for (size_t i = 0; i < graph->outputs.count; i++)
    is_needed[graph->outputs.items[i].value] = true;
  for (size_t value = graph->values.count; value-- > 0;) {
    const gir_op *op = is_needed[value] ? gir_value_producer(graph, (gir_value)value) : NULL;
    for (size_t i = 0; op && i < op->operand_count; i++)
      is_needed[op->operands[i]] = true;
  }
  const char *frozen = gir_graph_metadata(graph, GIR_META_FROZEN);
  gir_buffer names = {0};
  gir_buffer_string(&names, frozen ? frozen : "");
  for (gir_value value = 0; value < graph->values.count; value++)
    if (!is_needed[value] && gir_value_is_param(graph, value))
      gir_buffer_format(&names, "%s%s", names.size ? "\n" : "", gir_value_name(graph, value));
  if (gir_builder_check_memory(t->b, !names.failed) && names.size)
    gir_model_note(t->model, GIR_META_FROZEN, "%s", gir_buffer_c_string(&names));
  gir_buffer_free(&names);
}

static gir_tower *open_vision(gir_tower *wrapper) {
  const gir_json *keys = gir_setting(wrapper, "vision_config");
  const char *type = gir_json_text(gir_json_member(keys, "model_type"));
  if (!*type || !gir_flag(wrapper, "any_vision_type"))
    type = gir_word(wrapper, "vision_type");
  const gir_family *family = gir_find_vision_family(type);
  if (!family)
    gir_config_refuse(wrapper->model, "gir does not know the vision tower '%s'", type);
  gir_tower *t = family ? gir_open_tower(wrapper->model, family, keys) : NULL;
  if (t && !gir_json_is_null(gir_setting(wrapper, "spatial_merge_size")))
    gir_define(t, "spatial_merge_size:%" PRId64, gir_size(wrapper, "spatial_merge_size"));
  /* Only on its own is such a tower given images of another size. */
  if (t && gir_flag(t, "stretches_alone"))
    gir_define(t, "takes_any_size:false");
  return t;
}

typedef struct encoding {
  gir_projector *project;
  int64_t count, width;
  gir_extent pixels;
  gir_image_tokens result;
} encoding;

static void encode(gir_tower *wrapper, void *state) {
  encoding *e = state;
  const char *outer = gir_enter_module(wrapper, "vision_tower");
  gir_tower *t = open_vision(wrapper);
  const gir_vision *v =
      (t && !t->family->layer ? gir_build_mobilenet : gir_build_vision)(t, e->count);
  gir_leave_module(wrapper, outer);
  if (!v)
    return;
  e->pixels = v->pixels;
  e->result = e->project(wrapper, v, e->width);
}

/* Counting from the back holds for a decode step too, whose one token comes after every image. */
static void find_places(gir_placement *p, const gir_tower *text, const char *token) {
  gir_builder *b = text->b;
  gir_value ids = gir_reshape(b, text->input_ids, GIR_DIMS(text->batch, text->seq, 1));
  p->is_image = gir_with_count(b, &gir_op_eq, ids, gir_count(text->wrapper, token));
  gir_builder_set_name(
      b, p->is_image,
      gir_name_format(b->context, GIR_IS_MEDIA ".%.*s", (int)strcspn(token, "_"), token));
  gir_value left = gir_emit(b, &gir_op_cumsum, GIR_VALUES(gir_cast(b, p->is_image, GIR_I64)),
                            GIR_ATTRS(gir_attr_dim("dim", 1), gir_attr_bool("reverse", true)));
  p->seen =
      gir_with_count(b, &gir_op_max, gir_sub(b, gir_scalar_dim(b, GIR_I64, p->total), left), 0);
}

/* At each place of an image, its token. */
static gir_value spread(const gir_tower *text, const gir_placement *p, gir_value tokens) {
  gir_builder *b = text->b;
  gir_dim width = gir_last_dim(text, tokens);
  return gir_emit(b, &gir_op_gather_nd,
                  GIR_VALUES(gir_reshape(b, tokens, GIR_DIMS(text->batch, p->total, width)),
                             gir_with_count(b, &gir_op_min, p->seen, p->total - 1)),
                  GIR_ATTRS(gir_attr_dim("batch_dims", 1)));
}

gir_value gir_add_deep_images(gir_tower *text, gir_value x) {
  const gir_placement *p = text->images;
  if (!p || (size_t)text->layer->index >= p->images.deep.count)
    return x;
  gir_value added = gir_add(text->b, x, spread(text, p, p->images.deep.items[text->layer->index]));
  return gir_where(text->b, p->is_image, added, x);
}

/* An image moves the position on by its longer side. Its tokens all have the time of its first. */
static gir_value coordinates_of(const gir_tower *text) {
  gir_builder *b = text->b;
  const gir_placement *p = text->images;
  gir_extent grid = p->images.grid;
  gir_value within = gir_with_count(b, &gir_op_mod, p->seen, p->each);
  gir_value saved = gir_with_count(b, &gir_op_mul, gir_with_count(b, &gir_op_div, p->seen, p->each),
                                   p->each - gir_max_i64(grid.rows, grid.columns));
  gir_value time = gir_sub(b, gir_reshape(b, text->positions, GIR_DIMS(text->seq, 1)),
                           gir_add(b, within, saved));
  gir_value row = gir_add(b, time, gir_with_count(b, &gir_op_div, within, grid.columns));
  gir_value column = gir_add(b, time, gir_with_count(b, &gir_op_mod, within, grid.columns));
  return gir_reshape(b, gir_concat(b, GIR_VALUES(time, row, column), -1),
                     GIR_DIMS(text->batch, 1, text->seq, 3));
}

static void let_images_see_ahead(gir_tower *text) {
  gir_builder *b = text->b;
  const gir_placement *p = text->images;
  gir_value image = gir_with_count(b, &gir_op_div, p->seen, p->each);
  gir_value number = gir_add(b, gir_add(b, image, image), gir_cast(b, p->is_image, GIR_I64));
  gir_value is_same = gir_binary(b, &gir_op_eq, number, gir_swap_axes(b, number, 1, 2));
  gir_value queries = gir_reshape(b, text->positions, GIR_DIMS(text->seq, 1));
  gir_value full = gir_binary(b, &gir_op_or, gir_binary(b, &gir_op_and, is_same, p->is_image),
                              gir_binary(b, &gir_op_le, text->positions, queries));
  full = gir_reshape(b, full, GIR_DIMS(text->batch, 1, text->seq, text->seq));
  gir_value local = GIR_NO_VALUE;
  bool is_local = gir_flag(text->wrapper, "within_windows");
  GIR_FOR_EACH_LAYER (text) {
    bool slides = gir_layer_is(text, GIR_SLIDING_ATTENTION);
    if (slides && local == GIR_NO_VALUE) {
      gir_value oldest = gir_with_count(b, &gir_op_sub, queries, gir_count(text, "sliding_window"));
      local = gir_binary(b, &gir_op_and, full, gir_binary(b, &gir_op_gt, text->positions, oldest));
    }
    text->layer->mask = slides ? local : is_local ? GIR_NO_VALUE : full;
  }
  gir_define(text, "%smask_is_causal:true", is_local ? GIR_SLIDING_ATTENTION "." : "");
}

static void describe(const gir_tower *text, const encoding *e) {
  const gir_placement *p = text->images;
  gir_builder_record_assumption(text->b, (gir_assumption){text->seq, {p->total, INT64_MAX}});
  gir_model_note(text->model, GIR_META_REMEDY, "seq counts the %" PRId64 " tokens of each image",
                 p->each);
  gir_model_note(text->model, GIR_KEY_ASSUMED "images",
                 "Each sample has %" PRId64 " image%s of %" PRId64 "x%" PRId64
                 " pixels, as %" PRId64 " of its seq tokens (--images, --image-size).",
                 e->count, e->count == 1 ? "" : "s", e->pixels.rows, e->pixels.columns, p->total);
}

gir_value gir_add_images(gir_tower *wrapper, gir_tower *text, gir_value embeddings,
                         gir_projector *project) {
  gir_model *m = wrapper->model;
  encoding e = {project, m->media.images ? m->media.images : m->media.height > 0, text->width};
  if (e.count == 0) {
    add_params_alone(wrapper, encode, &e);
    gir_model_note(
        m, GIR_KEY_ASSUMED "images",
        "The prompt is text, so the vision tower takes memory but never runs (--images).");
    return embeddings;
  }
  const char *scope = text->b->tags->scope;
  encode(wrapper, &e);
  gir_leave_module(text, scope);
  gir_placement *p = text->images = gir_model_alloc(m, 1, sizeof *p);
  if (!p || text->b->status != GIR_OK)
    return GIR_NO_VALUE;
  *p = (gir_placement){e.result, e.result.grid.rows * e.result.grid.columns};
  p->total = e.count * p->each;
  if (gir_last_dim(text, e.result.tokens) != text->width)
    gir_config_fail(m, "the images' tokens are %" PRId64 " wide, and the text's %" PRId64,
                    gir_last_dim(text, e.result.tokens), text->width);
  describe(text, &e);
  find_places(p, text, "image_token_id");
  if (*gir_word(wrapper, "rope_axes")) {
    gir_define(text, "rope_axes:%s", gir_word(wrapper, "rope_axes"));
    text->coordinates = coordinates_of(text);
  }
  if (gir_flag(wrapper, "sees_whole_images"))
    let_images_see_ahead(text);
  return gir_where(text->b, p->is_image, spread(text, p, e.result.tokens), embeddings);
}

typedef struct hearing {
  gir_listener *listen;
  int64_t width;
} hearing;

static void hear_one_second(gir_tower *wrapper, void *state) {
  const hearing *h = state;
  h->listen(wrapper, 1, h->width);
}

gir_value gir_add_audio(gir_tower *wrapper, gir_tower *text, gir_value embeddings,
                        gir_listener *listen) {
  gir_model *m = wrapper->model;
  int64_t seconds = m->media.audio_seconds;
  m->hears = true;
  if (seconds == 0) {
    add_params_alone(wrapper, hear_one_second, &(hearing){listen, text->width});
    gir_model_note(
        m, GIR_KEY_ASSUMED "audio",
        "The prompt has no audio, so the audio tower takes memory but never runs (--audio).");
    return embeddings;
  }
  gir_value tokens = listen(wrapper, seconds, text->width);
  if (text->b->status != GIR_OK)
    return GIR_NO_VALUE;
  gir_placement p = {.total = gir_builder_type_of(text->b, tokens)->dims[1]};
  int64_t all = p.total + (text->images ? text->images->total : 0);
  gir_builder_record_assumption(text->b, (gir_assumption){text->seq, {all, INT64_MAX}});
  gir_model_note(m, GIR_META_REMEDY, "seq counts the %" PRId64 " tokens of the %s", all,
                 text->images ? "images and the audio" : "audio");
  gir_model_note(m, GIR_KEY_ASSUMED "audio",
                 "Each sample has %" PRId64 " s of audio, as %" PRId64
                 " of its seq tokens (--audio).",
                 seconds, p.total);
  find_places(&p, text, "audio_token_id");
  return gir_where(text->b, p.is_image, spread(text, &p, tokens), embeddings);
}
