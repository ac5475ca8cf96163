/* Softmax, the norms and their gradients. They read a row more than once, from the cache. */

KERNEL(gir_softmax, gir_cuda_softmax_params) {
  Team team(p.teams);
  Row x(p.x, team.row), result(p.result, team.row), log_sum(p.log_sum, team.row);
  f32 most = -INFINITE, sum = 0;
  team.for_each_span([&](Span span) {
    Chunk chunk = load_chunk(x, span, -INFINITE);
    EACH_IN_CHUNK (i)
      most = fmax(most, chunk.items[i]);
  });
  most = team.total(GIR_CUDA_MAX, most);
  most = log_sum && most == -INFINITE ? 0 : most;
  team.for_each_span([&](Span span) {
    Chunk chunk = load_chunk(x, span, -INFINITE);
    EACH_IN_CHUNK (i)
      sum += exp(chunk.items[i] - most);
  });
  sum = team.sum(sum);

  f32 logarithm = log(sum), inverse = sum == 0 ? 0 : 1 / sum;
  if (log_sum && team.leads())
    store(log_sum, 0, most + logarithm);
  team.for_each_span([&](Span span) {
    Chunk chunk = load_chunk(x, span);
    EACH_IN_CHUNK (i) {
      f32 shifted = chunk.items[i] - most;
      chunk.items[i] = p.is_logarithmic ? shifted - logarithm : exp(shifted) * inverse;
    }
    store_chunk(result, span, chunk);
  });
}

/* x is the softmax's result. */
KERNEL(gir_softmax_grad, gir_cuda_softmax_params) {
  Team team(p.teams);
  Row ys(p.x, team.row), dys(p.dy, team.row), result(p.result, team.row);
  f32 sum = 0;
  team.for_each_span([&](Span span) {
    Chunk y = load_chunk(ys, span), dy = load_chunk(dys, span);
    EACH_IN_CHUNK (i)
      sum += p.is_logarithmic ? dy.items[i] : dy.items[i] * y.items[i];
  });
  sum = team.sum(sum);
  team.for_each_span([&](Span span) {
    Chunk y = load_chunk(ys, span), d = load_chunk(dys, span);
    EACH_IN_CHUNK (i)
      d.items[i] =
          p.is_logarithmic ? d.items[i] - exp(y.items[i]) * sum : y.items[i] * (d.items[i] - sum);
    store_chunk(result, span, d);
  });
}

struct Sums {
  f32 first, second;
};

DEVICE void store_partials(const gir_cuda_norm_params &p, const Team &team, Sums sums) {
  if (team.leads()) {
    p.partials[0][team.part * p.teams.rows + team.row] = sums.first;
    p.partials[1][team.part * p.teams.rows + team.row] = sums.second;
  }
}

DEVICE f32 sum_partials(const gir_cuda_norm_params &p, const Team &team, int which) {
  f32 sum = 0;
  for (i64 part = team.member; part < p.teams.parts; part += team.size)
    sum += p.partials[which][part * p.teams.rows + team.row];
  return team.sum(sum);
}

/* The sum of a part, and of its squared distances from its own mean. Two passes, since the mean of
 * the squares less the squared mean cancels badly. */
DEVICE Sums part_moments(const gir_cuda_norm_params &p, const Team &team) {
  Row x(p.x, team.row);
  f32 sum = 0, squares = 0, mean = 0;
  if (p.is_centred) {
    team.for_each_span([&](Span span) {
      Chunk chunk = load_chunk(x, span);
      EACH_IN_CHUNK (i)
        sum += chunk.items[i];
    });
    sum = team.sum(sum);
    mean = sum / f32(team.end - team.first);
  }
  team.for_each_span([&](Span span) {
    Chunk chunk = load_chunk(x, span, mean);
    EACH_IN_CHUNK (i)
      squares += (chunk.items[i] - mean) * (chunk.items[i] - mean);
  });
  return {sum, team.sum(squares)};
}

KERNEL(gir_norm_partials, gir_cuda_norm_params) {
  Team team(p.teams);
  store_partials(p, team, part_moments(p, team));
}

/* The mean and the variance. */
DEVICE Sums row_moments(const gir_cuda_norm_params &p, const Team &team) {
  f32 length = f32(p.teams.length);
  if (!p.has_own_statistics)
    return {load<f32>(Row(p.given_mean, team.row), 0),
            load<f32>(Row(p.given_variance, team.row), 0)};
  if (p.teams.parts == 1) {
    Sums sums = part_moments(p, team);
    return {p.is_centred ? sums.first / length : 0, sums.second / length};
  }
  f32 mean = sum_partials(p, team, 0) / length, between = 0;
  for (i64 part = team.member; part < p.teams.parts; part += team.size) {
    f32 count = f32(lesser(p.teams.part_length, p.teams.length - part * p.teams.part_length));
    f32 distance = p.partials[0][part * p.teams.rows + team.row] / count - mean;
    between += count * distance * distance;
  }
  between = team.sum(between);
  return {mean, (sum_partials(p, team, 1) + between) / length};
}

KERNEL(gir_norm, gir_cuda_norm_params) {
  Team team(p.teams);
  Sums moments = row_moments(p, team);
  f32 mean = moments.first, rstd = op_rsqrt(moments.second + p.eps);
  if (team.leads() && team.part == 0 && p.mean.data)
    store(Row(p.mean, team.row), 0, mean);
  if (team.leads() && team.part == 0 && p.rstd.data)
    store(Row(p.rstd, team.row), 0, rstd);

  Row x(p.x, team.row), scales(p.scale, team.row), biases(p.bias, team.row);
  Row result(p.result, team.row);
  team.for_each_span([&](Span span) {
    Chunk y = load_chunk(x, span);
    Chunk scale = load_chunk(scales, span, 1), bias = load_chunk(biases, span);
    EACH_IN_CHUNK (i)
      y.items[i] = (y.items[i] - mean) * rstd * scale.items[i] + bias.items[i];
    store_chunk(result, span, y);
  });
}

/* A chunk of the scaled gradient, and of x as it was normalised. Both are 0 past the span. */
struct Slopes {
  Chunk dy, x;
};

DEVICE Slopes load_slopes(Row dy, Row x, Row scale, Span span, const Chunk &mean,
                          const Chunk &rstd) {
  Slopes s = {load_chunk(dy, span), load_chunk(x, span)};
  Chunk factor = load_chunk(scale, span, 1);
  EACH_IN_CHUNK (i) {
    s.dy.items[i] *= factor.items[i];
    s.x.items[i] = i < span.count ? (s.x.items[i] - mean.items[i]) * rstd.items[i] : 0;
  }
  return s;
}

DEVICE void add_slopes(Sums &sums, const Slopes &s) {
  EACH_IN_CHUNK (i) {
    sums.first += s.dy.items[i];
    sums.second += s.dy.items[i] * s.x.items[i];
  }
}

/* The statistics may change along a row here, so with a row for each weight, and no scale, the sums
 * are the gradients of the bias and the scale. */
KERNEL(gir_norm_grad_partials, gir_cuda_norm_params) {
  Team team(p.teams);
  Row dy(p.dy, team.row), x(p.x, team.row), scale(p.scale, team.row);
  Row mean(p.mean, team.row), rstd(p.rstd, team.row);
  Sums sums = {};
  team.for_each_span([&](Span span) {
    add_slopes(sums,
               load_slopes(dy, x, scale, span, load_chunk(mean, span), load_chunk(rstd, span)));
  });
  sums.first = team.sum(sums.first);
  sums.second = team.sum(sums.second);
  store_partials(p, team, sums);
}

KERNEL(gir_norm_grad, gir_cuda_norm_params) {
  Team team(p.teams);
  Row dy(p.dy, team.row), x(p.x, team.row), scale(p.scale, team.row), result(p.result, team.row);
  Chunk mean, rstd;
  mean.items[0] = p.is_centred ? load<f32>(Row(p.mean, team.row), 0) : 0;
  rstd.items[0] = load<f32>(Row(p.rstd, team.row), 0);
  EACH_IN_CHUNK (i)
    mean.items[i] = mean.items[0], rstd.items[i] = rstd.items[0];

  Sums sums = {};
  if (p.has_own_statistics && p.teams.parts == 1) {
    team.for_each_span(
        [&](Span span) { add_slopes(sums, load_slopes(dy, x, scale, span, mean, rstd)); });
    sums = {team.sum(sums.first), team.sum(sums.second)};
  } else if (p.has_own_statistics) {
    sums = {sum_partials(p, team, 0), sum_partials(p, team, 1)};
  }
  f32 shift = p.is_centred ? sums.first / f32(p.teams.length) : 0;
  f32 slope = sums.second / f32(p.teams.length);
  team.for_each_span([&](Span span) {
    Slopes s = load_slopes(dy, x, scale, span, mean, rstd);
    EACH_IN_CHUNK (i) {
      if (p.has_own_statistics)
        s.dy.items[i] -= shift + s.x.items[i] * slope;
      s.dy.items[i] *= rstd.items[i];
    }
    store_chunk(result, span, s.dy);
  });
}
