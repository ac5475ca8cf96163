/* The delta rule and the selective scan, token by token, in the form that they share:
 *   S *= decay, by rows;  u = gain * (x - k'S), or gain * x in a scan;  S += k u';  y = q'S.
 * The columns of a state are independent, so a warp takes one, and a thread touches only its own
 * rows of it. */

DEVICE f32 silu_slope(f32 x) { return op_sigmoid(x) * (1 + x * (1 - op_sigmoid(x))); }

#define EACH_ROW(i) _Pragma("unroll 1") for (i64 i = threadIdx.x % WARP; i < p.key_width; i += WARP)

/* One token, as one column sees it. */
struct Token {
  const gir_cuda_recurrence_params &p;
  i64 head, at, element, keys, rates; /* Where it lies in the operands of each shape. */
  f32 x, raw_gain, gain, q_scale = 1, k_scale = 1;
  f32 error, y; /* The error is u / gain. */

  METHOD Token(const gir_cuda_recurrence_params &params, i64 column, i64 step) : p(params) {
    i64 lane = column / p.value_width;
    head = lane % p.heads;
    at = (lane / p.heads * p.steps + step) * p.heads + head;
    element = at * p.value_width + column % p.value_width;
    keys = at / p.sharers * p.key_width;
    rates = (p.is_delta_rule ? at : head) * (p.decays_by_key ? p.key_width : 1);
    x = p.in.x[element];
    gain = raw_gain = p.in.gain[at];
    if (p.is_delta_rule) {
      q_scale = inverse_length(p.in.q + keys) * op_rsqrt(f32(p.key_width));
      k_scale = inverse_length(p.in.k + keys);
    } else {
      raw_gain += p.in.gain_bias[head];
      gain = op_clamp(op_softplus(raw_gain), p.least_gain, p.most_gain);
    }
  }

  METHOD f32 inverse_length(const f32 *vector) const {
    f32 squares = 0;
    EACH_ROW(i)
    squares += vector[i] * vector[i];
    return op_rsqrt(team_sum<WARP>(squares) + p.eps);
  }
  METHOD f32 q(i64 i) const { return p.in.q[keys + i] * q_scale; }
  METHOD f32 k(i64 i) const { return p.in.k[keys + i] * k_scale; }
  METHOD f32 rate(i64 i) const { return p.in.decay[rates + i * p.decays_by_key]; }
  METHOD f32 rate_scale() const { return p.is_delta_rule ? 1 : gain; }
  METHOD f32 decay(i64 i) const { return exp(rate(i) * rate_scale()); }
  METHOD f32 ungated() const { return p.is_delta_rule ? y : y + x * p.in.skip[head]; }
  METHOD f32 gate() const { return p.in.gate ? op_silu(p.in.gate[element]) : 1; }

  /* Finds the error and y. The two columns may be the same. */
  METHOD void advance(f32 *after, const f32 *before) {
    f32 recalled = 0, read = 0;
    EACH_ROW(i)
    recalled += (after[i] = before[i] * decay(i)) * k(i);
    error = p.is_delta_rule ? x - team_sum<WARP>(recalled) : x;
    EACH_ROW(i)
    read += (after[i] += gain * error * k(i)) * q(i);
    y = team_sum<WARP>(read);
  }

  /* Turns `ds` from the gradient of the column after this token into that of the one before it, and
   * adds the column's share to the operands' gradients. */
  METHOD void retreat(f32 *ds, const f32 *before, const f32 *after) const {
    f32 dy = p.y[element] * gate(), du = 0, drate = 0, dgain = 0;
    EACH_ROW(i)
    du += (ds[i] += dy * q(i)) * k(i);
    du = team_sum<WARP>(du);
    /* Scaling to unit length takes away the part of a gradient that lies along the vector. */
    f32 derror = p.is_delta_rule ? du * gain : 0, along_k = derror * (2 * error - x);
    f32 along_q = p.is_delta_rule ? dy * y * f32(p.key_width) : 0;
    EACH_ROW(i) {
      f32 dk = gain * error * ds[i] - derror * decay(i) * before[i];
      atomicAdd(p.d.q + keys + i, (after[i] * dy - along_q * q(i)) * q_scale);
      atomicAdd(p.d.k + keys + i, (dk - along_k * k(i)) * k_scale);
      ds[i] = (ds[i] - derror * k(i)) * decay(i);
      f32 dlogarithm = ds[i] * before[i];
      if (p.decays_by_key)
        atomicAdd(p.d.decay + rates + i, dlogarithm * rate_scale());
      drate += dlogarithm * rate_scale();
      dgain += p.is_delta_rule ? 0 : dlogarithm * rate(i);
    }
    drate = team_sum<WARP>(drate);
    dgain = team_sum<WARP>(dgain) + du * error;
    if (threadIdx.x % WARP != 0)
      return;
    if (!p.decays_by_key)
      atomicAdd(p.d.decay + rates, drate);
    if (p.in.gate)
      p.d.gate[element] = p.y[element] * ungated() * silu_slope(p.in.gate[element]);
    p.d.x[element] = du * gain + (p.is_delta_rule ? 0 : dy * p.in.skip[head]);
    if (!p.is_delta_rule) {
      dgain *= op_softplus(raw_gain) == gain ? op_sigmoid(raw_gain) : 0;
      atomicAdd(p.d.gain_bias + head, dgain);
      atomicAdd(p.d.skip + head, dy * x);
    }
    atomicAdd(p.d.gain + at, dgain);
  }
};

DEVICE void copy_column(const gir_cuda_recurrence_params &p, f32 *to, const f32 *from) {
  EACH_ROW(i)
  to[i] = from[i];
}

KERNEL(gir_recurrence, gir_cuda_recurrence_params) {
  const i64 column = thread_number() / WARP;
  if (column >= p.columns)
    return;
  f32 *state = p.next + column * p.key_width;
  copy_column(p, state, p.in.state + column * p.key_width);
  for (i64 step = 0; step < p.steps; step++) {
    Token t(p, column, step);
    t.advance(state, state);
    if (threadIdx.x % WARP == 0)
      p.y[t.element] = t.ungated() * t.gate();
  }
}

/* It keeps the column at the start of each run of tokens, and then replays the runs from the last.
 */
KERNEL(gir_recurrence_grad, gir_cuda_recurrence_params) {
  const i64 column = thread_number() / WARP, size = p.key_width;
  if (column >= p.columns)
    return;
  f32 *ds = p.d.state + column * size, *starts = p.replay + column * (2 * p.run + 1) * size;
  f32 *within = starts + p.run * size;
  const i64 runs = (p.steps + p.run - 1) / p.run;
  copy_column(p, ds, p.next + column * size);
  copy_column(p, starts, p.in.state + column * size);
  for (i64 step = 0; step < (runs - 1) * p.run; step++)
    Token(p, column, step)
        .advance(starts + (step / p.run + 1) * size, starts + (step + p.run - 1) / p.run * size);
  for (i64 run = runs - 1; run >= 0; run--) {
    const i64 first = run * p.run, count = lesser(p.run, p.steps - first);
    copy_column(p, within, starts + run * size);
    for (i64 i = 0; i + 1 < count; i++)
      Token(p, column, first + i).advance(within + (i + 1) * size, within + i * size);
    for (i64 i = count - 1; i >= 0; i--) {
      Token t(p, column, first + i);
      t.advance(within + (i + 1) * size, within + i * size);
      t.retreat(ds, within + i * size, within + (i + 1) * size);
    }
  }
}
