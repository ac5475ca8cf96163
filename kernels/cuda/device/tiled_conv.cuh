/* The causal convolution and its gradient. A thread slides the filters of W channels along a
 * stretch of tokens, once for each remainder of the dilation. The state holds the positions below
 * 0. */

DEVICE f32 quick_sigmoid(f32 x) { return __fdividef(1, 1 + power_of_e(-x)); }

template <class Element, class Weight, int WIDTH, int TAP_COUNT, bool HAS_SILU> struct Slider {
  typedef Packed<Element, WIDTH> Line;
  static constexpr int W = WIDTH, TAPS = TAP_COUNT;

  const gir_cuda_conv_params &p;
  i64 part, sample;
  int channel, first, end;
  f32 filter[TAPS][W], bias[W], window[TAPS][W] = {};

  METHOD explicit Slider(const gir_cuda_conv_params &params) : p(params) {
    part = thread_number() / (p.channels / W);
    channel = int(thread_number() - part * (p.channels / W)) * W;
    sample = part / p.stretches;
    first = int(part - sample * p.stretches) * p.stretch;
    end = first + p.stretch < p.steps ? first + p.stretch : p.steps;
    EACH (n, TAPS) {
      auto some = Packed<Weight, W>::load((const Weight *)p.filter + i64(channel) * TAPS + n * W);
      EACH (i, W)
        filter[(n * W + i) % TAPS][(n * W + i) / TAPS] = some[i];
    }
    auto biases =
        p.bias ? Packed<Weight, W>::load((const Weight *)p.bias + channel) : Packed<Weight, W>{};
    EACH (i, W)
      bias[i] = biases[i];
  }

  METHOD Element *address(const gir_cuda_lines &x, int token) const {
    return (Element *)x.data + (sample * x.sample_step + channel) + i64(token) * x.token_step;
  }
  /* A state of zeros is one element, repeated. */
  METHOD Line slot(const gir_cuda_lines &state, int at) const {
    return state.is_uniform ? Line::all(convert<f32>(*(address(state, at) - channel)))
                            : Line::load(address(state, at));
  }
  METHOD Line token(const gir_cuda_lines &x, int at, int limit) const {
    return at < limit ? Line::load(address(x, at)) : Line{};
  }
  METHOD Line input(int at) const {
    return at < 0 ? slot(p.state, at + p.slots) : Line::load(address(p.x, at));
  }

  METHOD void slide(Line x) {
    EACH (i, W) {
      EACH (tap, TAPS - 1)
        window[tap][i] = window[tap + 1][i];
      window[TAPS - 1][i] = x[i];
    }
  }
  METHOD void start_at(int at) {
    EACH (tap, TAPS - 1)
      slide(input(at - (TAPS - 1 - tap) * p.dilation));
  }

  METHOD f32 sum(int i) const {
    f32 total = bias[i];
    EACH (tap, TAPS)
      total = fma(filter[tap][i], window[tap][i], total);
    return total;
  }
  METHOD f32 y(int i) const { return HAS_SILU ? sum(i) * quick_sigmoid(sum(i)) : sum(i); }
  METHOD f32 slope(int i) const {
    f32 x = sum(i), sigmoid = quick_sigmoid(x);
    return HAS_SILU ? sigmoid * fma(x, 1 - sigmoid, 1.f) : 1;
  }
};

/* DEPTH tokens are in flight. Only the first stretch reads the state, and it alone writes the next
 * one, which may lie in the same place. */
template <class S, int DEPTH> DEVICE void causal_conv(const gir_cuda_conv_params &p) {
  typedef typename S::Line Line;
  S s(p);
  if (s.sample >= p.samples)
    return;
  const int end = s.end;
  for (int start = s.first; start < end && start < s.first + p.dilation; start++) {
    s.start_at(start);
#pragma unroll 1
    for (int at = start; at < end; at += DEPTH * p.dilation) {
      Line x[DEPTH];
      EACH (n, DEPTH)
        x[n] = s.token(p.x, at + n * p.dilation, end);
      EACH (n, DEPTH) {
        s.slide(x[n]);
        if (at + n * p.dilation < end)
          Line::of([&](int i) { return s.y(i); }).store(s.address(p.y, at + n * p.dilation));
      }
    }
  }
#pragma unroll 1
  for (int at = 0; s.first == 0 && at < p.slots; at++)
    s.input(p.steps - p.slots + at).store(s.address(p.next, at));
}

/* A position's gradient is whole once the filter has slid past it. The first stretch owns the
 * state's positions too. Each leaves its own sums for the gradients of the filter and the bias. */
template <class S, int DEPTH> DEVICE void causal_conv_grad(const gir_cuda_conv_params &p) {
  typedef typename S::Line Line;
  constexpr int W = S::W, TAPS = S::TAPS;
  S s(p);
  if (s.sample >= p.samples)
    return;
  const int end = s.end, lag = (TAPS - 1) * p.dilation;
  const int owned = s.first == 0 ? -p.slots : s.first,
            last = end + lag < p.steps ? end + lag : p.steps;
  auto target = [&](int at) {
    return at < 0 ? s.address(p.dstate, at + p.slots) : s.address(p.dx, at);
  };
#pragma unroll 1
  for (int at = owned; at < 0; at++)
    Line{}.store(target(at));
  f32 dfilter[TAPS][W] = {}, dbias[W] = {};
  for (int start = s.first; start < end && start < s.first + p.dilation; start++) {
    f32 dx[TAPS][W] = {};
    s.start_at(start);
#pragma unroll 1
    for (int top = start; top < end + lag; top += DEPTH * p.dilation) {
      Line x[DEPTH], dy[DEPTH];
      EACH (n, DEPTH) {
        x[n] = s.token(p.x, top + n * p.dilation, last);
        dy[n] = s.token(p.y, top + n * p.dilation, last);
      }
      EACH (n, DEPTH) {
        const int at = top + n * p.dilation;
        s.slide(x[n]);
        EACH (i, W) {
          f32 dsum = dy[n][i] * s.slope(i), own = at < end ? dsum : 0;
          dbias[i] += own;
          EACH (tap, TAPS) {
            dfilter[tap][i] = fma(own, s.window[tap][i], dfilter[tap][i]);
            dx[tap][i] = fma(dsum, s.filter[tap][i], tap + 1 < TAPS ? dx[tap + 1][i] : 0);
          }
        }
        if (at - lag >= owned && at - lag < end)
          Line::of([&](int i) { return dx[0][i]; }).store(target(at - lag));
      }
    }
  }
  const int kept = p.steps - p.slots; /* From here on, the positions make the next state. */
#pragma unroll 1
  for (int at = owned > kept ? owned : kept; at < end; at++) {
    Line dx = Line::load(target(at)), dnext = s.slot(p.next, at - kept);
    Line::of([&](int i) { return dx[i] + dnext[i]; }).store(target(at));
  }
  const i64 place = s.part * p.channels + s.channel;
  EACH (n, TAPS)
    Packed<f32, W>::of([&](int i) {
      return dfilter[(n * W + i) % TAPS][(n * W + i) / TAPS];
    }).store(p.dfilter + place * TAPS + n * W);
  Packed<f32, W>::of([&](int i) { return dbias[i]; }).store(p.dbias + place);
}
