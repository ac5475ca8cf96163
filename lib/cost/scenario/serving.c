#include "cost/scenario/serving.h"

#include <inttypes.h>
#include <math.h>

/* Real outputs differ in length, which soon spreads out the requests that began together. */
#define USUAL_SPREAD 0.1
/* About what is published for the first tokens of EAGLE's and DeepSeek's drafts. */
#define USUAL_ACCEPTANCE 0.7
/* Beyond two nodes, tp only adds communication. More stages than this have too few layers. */
enum { MOST_SEARCHED_TP = 64, MOST_SEARCHED_PP = 16 };

static const char *first_option_of_load(const gir_options *o) {
  return o->given.users           ? "users"
         : o->given.rate          ? "rate"
         : o->given.input_tokens  ? "input-tokens"
         : o->given.output_tokens ? "output-tokens"
         : o->given.requests      ? "requests"
         : o->given.output_spread ? "output-spread"
         : o->given.shared_prefix ? "shared-prefix"
                                  : NULL;
}

static const char *first_option_of_server(const gir_options *o) {
  return o->given.draft_tokens   ? "draft-tokens"
         : o->given.acceptance   ? "acceptance"
         : o->given.step_tokens  ? "step-tokens"
         : o->given.memory_share ? "memory-share"
         : o->given.overheads    ? "overheads"
                                 : NULL;
}

/* Without a server, each latency is the time of one step. */
static gir_status resolve_step_budget(gir_options *o, gir_diags *diags) {
  gir_budget_option *budget = &o->budget;
  double limit_us = budget->ttft_us + budget->tpot_us;
  gir_model_step step = budget->tpot_us > 0 ? GIR_STEP_DECODE : GIR_STEP_PREFILL;
  if (limit_us == 0)
    return GIR_OK;
  if (o->train || o->new_tokens || (budget->ttft_us > 0 && budget->tpot_us > 0) ||
      (o->given.step && o->step != step))
    return gir_usage_error(diags, "--budget ttft= is for --step prefill and tpot= for --step "
                                  "decode; --serve takes both");
  o->step = step;
  o->given.step = true;
  double *time_us = &budget->limits[GIR_FIGURE_TIME_US];
  *time_us = budget->is_set[GIR_FIGURE_TIME_US] ? fmin(*time_us, limit_us) : limit_us;
  budget->is_set[GIR_FIGURE_TIME_US] = true;
  budget->ttft_us = budget->tpot_us = 0;
  return GIR_OK;
}

static gir_status resolve_sweep(gir_options *o, const char *load, gir_diags *diags) {
  const gir_sweep_option *sweep = &o->sweep;
  bool is_of_rate = o->serve && strcmp(sweep->dim, "rate") == 0;
  if (!is_of_rate && strcmp(sweep->dim, load) != 0)
    return gir_usage_error(diags, "a server can --sweep %s%s, not '%s'", load,
                           o->serve ? " or rate" : "", sweep->dim);
  if (o->users || o->rate > 0 || o->max)
    return gir_usage_error(
        diags, "--sweep %s sets the load, so --users, --rate and --max do not go with it",
        sweep->dim);
  for (size_t i = 0; i < sweep->count; i++)
    if (sweep->values[i] < 1 || sweep->values[i] > GIR_MOST_USERS)
      return gir_usage_error(diags, "--sweep %s takes values from 1 to %d", sweep->dim,
                             GIR_MOST_USERS);
  o->users = is_of_rate ? 0 : sweep->values[0];
  o->rate = is_of_rate ? (double)sweep->values[0] : 0;
  return GIR_OK;
}

static gir_status resolve_load(gir_options *o, gir_assumed *assumed, gir_diags *diags) {
  if (o->given.step || o->new_tokens)
    return gir_usage_error(diags, "--serve runs every step; give its lengths with --input-tokens "
                                  "and --output-tokens");
  if (!o->input_tokens || !o->output_tokens)
    return gir_usage_error(diags, "--serve needs --input-tokens N and --output-tokens N");
  if (o->shared_prefix >= o->input_tokens)
    return gir_usage_error(diags,
                           "--shared-prefix is a part of the prompt, so it must be below "
                           "its %" PRId64 " tokens",
                           o->input_tokens);
  if ((o->users > 0) + (o->rate > 0) + (o->max != NULL) > 1)
    return gir_usage_error(diags, "give only one of --users, --rate and --max users");
  if (!o->users && o->rate == 0 && !o->max) {
    o->max = "users";
    gir_assume_minor(assumed, "The load is as many users as the %s (--users, --rate).",
                     gir_has_budget(&o->budget) ? "budget allows" : "cache holds");
  }
  if (!o->given.output_spread) {
    o->output_spread = USUAL_SPREAD;
    gir_assume_minor(assumed, "Outputs are up to %g%% shorter or longer (--output-spread).",
                     100 * USUAL_SPREAD);
  }
  if (!o->requests)
    gir_assume_minor(
        assumed, "%s (--requests).",
        o->rate > 0 ? "Requests come at random, and at least 2000 for each replica are measured"
                    : "The users start together, and 20 requests for each are measured");
  return GIR_OK;
}

static void resolve_server(gir_options *o, const gir_framework *framework, gir_assumed *assumed) {
  const gir_server *server = framework->server;
  o->step_tokens = o->step_tokens ? o->step_tokens : server->step_tokens;
  o->memory_share = o->given.memory_share ? o->memory_share : server->memory_share;
  if (!o->given.step_tokens || !o->given.memory_share)
    gir_assume(assumed,
               "A step has at most %" PRId64 " tokens, and %s takes %g of the %smemory "
               "(--step-tokens, --memory-share).",
               o->step_tokens, framework->title, o->memory_share,
               server->shares_free_memory ? "free " : "");
  if (o->draft_tokens && !o->given.acceptance) {
    o->acceptance = USUAL_ACCEPTANCE;
    gir_assume(assumed, "Each drafted token is kept with a chance of %g (--acceptance).",
               USUAL_ACCEPTANCE);
  }
  if (o->draft_tokens)
    gir_assume(assumed, "A drafted token takes one more layer and the head, whose weights and "
                        "cache are left out.");
}

gir_status gir_resolve_serving(gir_scenario *scenario, gir_assumed *assumed, gir_diags *diags) {
  gir_options *o = &scenario->options;
  const gir_framework *framework = scenario->framework;
  if (!o->serve && first_option_of_load(o))
    return gir_usage_error(diags, "--%s needs --serve", first_option_of_load(o));
  if (o->serve && !framework->server)
    return gir_usage_error(diags, "--serve needs --framework vllm, sglang or trtllm, not %s",
                           framework->name);
  if (framework->server && (o->train || o->liger || o->autocast))
    return gir_usage_error(diags, "%s is a server: it does not train, and has no Liger or autocast",
                           framework->title);
  if (!gir_is_served(scenario))
    return first_option_of_server(o)
               ? gir_usage_error(diags, "--%s needs --serve", first_option_of_server(o))
               : resolve_step_budget(o, diags);

  const char *load = o->serve ? "users" : "batch";
  if (o->micro_batch || o->global_batch || o->sequence_parallel || o->depth)
    return gir_usage_error(
        diags, "a server forms its own batches; for --micro-batch, "
               "--global-batch, --sequence-parallel or --depth, cost one --step decode");
  if (o->max && strcmp(o->max, load) != 0)
    return gir_usage_error(diags, "a server has --max %s, not '%s'", load, o->max);
  if (o->given.acceptance && !o->draft_tokens)
    return gir_usage_error(diags, "--acceptance needs --draft-tokens N");
  if (o->given.memory_share && o->memory_share < 0.01)
    return gir_usage_error(diags, "--memory-share must be at least 0.01");
  if (o->sweep.dim)
    GIR_TRY(resolve_sweep(o, load, diags));
  if (o->serve)
    GIR_TRY(resolve_load(o, assumed, diags));
  else if ((o->output_tokens = o->new_tokens) > GIR_MOST_TOKENS)
    return gir_usage_error(diags, "a server makes at most %d new tokens", GIR_MOST_TOKENS);
  resolve_server(o, framework, assumed);
  return GIR_OK;
}

gir_mesh_walk gir_walk_meshes(const gir_options *options, bool has_experts) {
  bool chooses_ep = has_experts && !options->mesh.of[GIR_EP];
  return (gir_mesh_walk){options->mesh, options->plan, 1, 1, -1, chooses_ep ? 3 : 1};
}

/* The experts are split as the other weights are, or lie whole on the devices of tp, or on all. */
static bool make_mesh(gir_degrees *out, const gir_mesh_walk *w) {
  int64_t dp = w->devices / (w->tp * w->pp);
  const int64_t ep[] = {gir_max_i64(w->given.of[GIR_EP], 1), w->tp, w->tp * dp};
  *out = (gir_degrees){{[GIR_DP] = dp,
                        [GIR_TP] = w->tp,
                        [GIR_PP] = w->pp,
                        [GIR_CP] = 1,
                        [GIR_EP] = ep[w->ep_choice]}};
  bool suits = dp * w->tp * w->pp == w->devices && dp * w->tp % out->of[GIR_EP] == 0 &&
               (w->ep_choice == 0 || ep[w->ep_choice] != ep[w->ep_choice - 1]);
  for (gir_parallel_axis axis = 0; axis < GIR_PARALLEL_AXES; axis++)
    suits &= !w->given.of[axis] || w->given.of[axis] == out->of[axis];
  return suits;
}

/* pp varies fastest, as meshes that differ only in that share one device's graph. */
bool gir_next_mesh(gir_mesh_walk *w, gir_degrees *out) {
  do {
    if (w->ep_choice < 0)
      w->ep_choice = 0;
    else if (++w->pp > gir_max_i64(MOST_SEARCHED_PP, w->given.of[GIR_PP])) {
      w->pp = 1;
      w->ep_choice = (w->ep_choice + 1) % w->ep_choices;
      w->tp += w->ep_choice == 0;
    }
    if (w->tp > gir_min_i64(w->devices, gir_max_i64(MOST_SEARCHED_TP, w->given.of[GIR_TP])))
      return false;
  } while (!make_mesh(out, w));
  return true;
}
