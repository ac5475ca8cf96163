/* -cross-entropy: the loss that transformers computes when it is given labels. */
#include "ops/language_model.h"
#include "ops/likelihood.h"
#include "ops/shaping.h"
#include "passes/model/model.h"
#include "passes/rewriter.h"

#define LOSS_SCOPE "loss"

bool gir_op_is_of_loss(const gir_op *op) { return strcmp(op->tags->scope, LOSS_SCOPE) == 0; }

/* Each token's target is the next one, and the last has none. */
static gir_value shift_left(gir_builder *b, gir_value labels) {
  gir_value padded = gir_emit(
      b, &gir_op_pad, GIR_VALUES(labels, gir_scalar_dim(b, GIR_I64, GIR_USUAL_IGNORED_LABEL)),
      GIR_ATTRS(gir_attr_dims("pads", GIR_DIMS(0, 0, 0, 1))));
  return gir_slice_axis(b, padded, 1, (gir_range){1, GIR_DIM_NONE, 1});
}

static gir_value mean_loss(gir_rewriter *rw, gir_value logits, const char *labels_name) {
  gir_builder *b = rw->builder;
  size_t axis = gir_class_axis(rw->old, logits);
  gir_shape shape = gir_type_shape(gir_value_type(rw->old, logits)), samples = {0};
  for (size_t i = 0; i < shape.rank; i++)
    if (i != axis)
      samples.dims[samples.rank++] = shape.dims[i];
  const gir_type *type = gir_build_type(b, GIR_I64, gir_shape_dims(&samples));
  gir_value labels = gir_build_input(b, labels_name, type, GIR_ROLE_INPUT, NULL);
  /* A separate decoder is given its labels shifted the other way. */
  if (gir_graph_metadata(rw->old, GIR_META_GENERATES) &&
      !gir_input_type(rw->old, GIR_DECODER_INPUT_IDS))
    labels = shift_left(b, labels);
  shape.dims[axis] = 1;
  labels = gir_reshape(b, labels, gir_shape_dims(&shape));
  gir_targets targets =
      gir_read_targets(b, labels, &(int64_t){GIR_USUAL_IGNORED_LABEL}, GIR_NO_VALUE);
  int64_t dim = axis + 1 == shape.rank ? -1 : (int64_t)axis;
  /* A language model widens its logits. Otherwise only autocast does, and after the softmax. */
  gir_value logs = gir_rewriter_value(rw, logits);
  if (gir_graph_metadata(rw->old, GIR_META_GENERATES) ||
      gir_graph_metadata(rw->old, GIR_META_WIDENS_LOGITS))
    logs = gir_cast(b, logs, GIR_F32);
  if (!gir_op_is(gir_value_producer(rw->old, logits), &gir_op_log_softmax))
    logs = gir_emit(b, &gir_op_log_softmax, GIR_VALUES(logs), GIR_ATTRS(gir_attr_dim("dim", dim)));
  if (gir_graph_metadata(rw->old, GIR_META_AUTOCAST))
    logs = gir_cast(b, logs, GIR_F32);
  gir_value picked = gir_cast(b, gir_pick_targets(b, logs, dim, targets), GIR_F32);
  return gir_likelihood_loss(b, picked, targets, GIR_LOSS_MEAN, NULL);
}

static gir_status prepare(gir_rewriter *rw) {
  rw->skips_outputs = true;
  return GIR_OK;
}

static gir_status finish(gir_rewriter *rw) {
  gir_builder *b = rw->builder;
  gir_value loss = GIR_NO_VALUE;
  bool *holds_logits = GIR_ARENA_NEW(&rw->scratch, bool, rw->old->outputs.count);
  if (!holds_logits)
    return gir_out_of_memory(rw->diags);
  gir_mark_logits(holds_logits, rw->old);
  gir_builder_set_tags(b, LOSS_SCOPE, GIR_PHASE_FORWARD, NULL);
  for (size_t i = 0; i < rw->old->outputs.count; i++) {
    const gir_output *output = &rw->old->outputs.items[i];
    if (!holds_logits[i])
      continue;
    const char *name = loss == GIR_NO_VALUE ? gir_name(b->context, gir_text_of("labels"))
                                            : gir_name_format(b->context, "labels.%zu", i);
    if (!gir_builder_check_memory(b, name != NULL))
      break;
    gir_value part = mean_loss(rw, output->value, name);
    if (rw->options->training.widens_logits)
      gir_cast(b, gir_rewriter_value(rw, output->value), GIR_F32);
    loss = loss == GIR_NO_VALUE ? part : gir_add(b, loss, part);
  }
  const char *name = gir_name(b->context, gir_text_of("loss"));
  if (loss == GIR_NO_VALUE)
    gir_builder_fail(b, "cross-entropy needs logits: float scores for classes on the last axis, "
                        "as the only output or with 'logits' in their name");
  if (gir_builder_check_memory(b, name != NULL))
    gir_build_output(b, name, loss, GIR_NO_VALUE);
  return b->status;
}

const gir_pass_def gir_pass_cross_entropy = {
    .name = "cross-entropy",
    .summary = "Add the input labels, and return the mean cross-entropy of the logits.",
    .prepare = prepare,
    .rewrite = gir_rewriter_keep,
    .finish = finish,
};
