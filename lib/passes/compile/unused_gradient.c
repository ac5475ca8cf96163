/* A model that computes its own loss returns its logits too. The compiled backward pass wants a
 * gradient for each output, so autograd makes zeros of their size, and a kernel adds those. */
#include "ops/emit.h"
#include "ops/language_model.h"
#include "passes/compile/compile.h"
#include "passes/model/model.h"
#include "passes/rewriter.h"

/* Whether the value is a gradient that the loss hands to the model. */
static bool leaves_loss(const gir_graph *graph, const gir_op *reader, gir_value value) {
  const gir_op *producer = gir_value_producer(graph, value);
  return reader->tags->phase == GIR_PHASE_BACKWARD && !gir_op_is_of_loss(reader) && producer &&
         producer->tags->phase == GIR_PHASE_BACKWARD && gir_op_is_of_loss(producer) &&
         gir_op_is_compiled(graph, producer) && gir_value_type(graph, value)->rank > 1;
}

/* transformers picks a loss by the name of the model's class, and GPT2LMHeadModel matches none. The
 * warning that it then logs breaks the graph, so the logits are that graph's only output. */
static bool compiles_loss_apart(const gir_rewriter *rw) {
  const char *type = gir_graph_metadata(rw->old, GIR_META_MODEL_TYPE);
  return rw->options->training.fuses_loss || (type && strcmp(type, "gpt2") == 0);
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  gir_builder *b = rw->builder;
  for (size_t i = 0; i < op->operand_count; i++) {
    gir_value gradient = gir_rewriter_operand(rw, op, i);
    if (!leaves_loss(rw->old, op, op->operands[i]) || compiles_loss_apart(rw) ||
        !gir_op_is_of_loss(gir_rewriter_producer(rw, gradient)))
      continue;
    gir_builder_set_tags(b, NULL, GIR_PHASE_BACKWARD, NULL);
    gir_value zeros = gir_const(b, gir_rewriter_type(rw, gradient), gir_attr_float("value", 0));
    gir_builder_set_name(b, zeros, gir_name(rw->context, gir_text_of("logits.unused_grad")));
    b->tags = op->tags;
    GIR_TRY(gir_rewriter_map(rw, op->operands[i], gir_add(b, gradient, zeros)));
  }
  return gir_rewriter_keep(rw, op);
}

const gir_pass_def gir_pass_add_unused_gradient = {
    .name = "add-unused-gradient",
    .summary = "Add zeros to the gradient of the logits that a model returns beside its loss.",
    .rewrite = rewrite,
};
