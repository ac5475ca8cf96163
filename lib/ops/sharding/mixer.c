/* Rules for the mixers, which run split by sample (n) or by head or channel (h). */
#include "ops/mixer.h"
#include "ops/sharding/moves.h"
#include "ops/sharding/rule.h"
#include "ops/sharding/rules.h"

/* The forward operand whose shape a port has. */
static size_t model_of(const gir_way *way, size_t port) {
  size_t offset = gir_mixer_offset(way->op), operands = way->op->operand_count;
  if (port < operands && port >= offset)
    return port - offset;
  if (offset > 0 && port >= operands)
    return port - operands;
  return port % operands == GIR_MIXER_Y ? GIR_MIXER_X : GIR_MIXER_STATE;
}

/* A lone group of queries and keys serves every head, and so stays whole. */
static int index_in(const char *const *signatures, const gir_way *way, size_t port, size_t dim) {
  const char *letters = signatures[model_of(way, port)];
  if (dim >= strlen(letters) || letters[dim] == '_' || gir_way_type(way, port)->dims[dim] == 1)
    return GIR_NO_INDEX;
  return letters[dim];
}

static int conv_index(const gir_way *way, size_t port, size_t dim) {
  static const char *const signatures[] = {"n_h", "n_h", "h", "h"};
  return index_in(signatures, way, port, dim);
}

static int delta_rule_index(const gir_way *way, size_t port, size_t dim) {
  static const char *const signatures[] = {"nh", "n_h", "n_h", "n_h", "n_h", "n_h"};
  return index_in(signatures, way, port, dim);
}

static int scan_index(const gir_way *way, size_t port, size_t dim) {
  static const char *const signatures[] = {"nh", "n_h", "n_h", "n_h", "h", "n_h", "h", "h", "n_h"};
  return index_in(signatures, way, port, dim);
}

/* The gradient of an operand that is whole is a sum, to which both dy and dnext add. */
static void emit_mixer(gir_local_op *local) {
  const gir_way *way = &local->way;
  bool sums = false;
  for (size_t port = gir_way_result_port(way); port < gir_op_port_count(way->op); port++)
    sums |= way->shares[port].kind == GIR_PARTIAL;
  for (size_t port = 0; sums && port < GIR_MIXER_RESULTS; port++)
    local->ports[port] =
        gir_zero_repeats(local->builder, local->group, local->ports[port], way->shares[port]);
  gir_emit_local(local, GIR_NO_ATTRS);
}

#define MIXER_RULE(index)                                                                          \
  { index, .emit = emit_mixer, .summand = GIR_NO_SUMMAND, .has_blocks = true }

const gir_sharding_rule gir_shard_causal_conv = MIXER_RULE(conv_index);
const gir_sharding_rule gir_shard_delta_rule = MIXER_RULE(delta_rule_index);
const gir_sharding_rule gir_shard_selective_scan = MIXER_RULE(scan_index);
