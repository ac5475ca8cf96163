"""ATen's ops and the features of torch.export, each against PyTorch's own result.

With --all, the ops are also checked as run_decompositions() leaves them.
"""

import sys
import unittest

import harness
import pt2_peer
from pt2_peer import torch

nn = torch.nn
IS_THOROUGH = "--all" in sys.argv
# In terms of x[batch, 4, 6, 8], m[batch, 6], w[6, 6], and classes i[batch, 3] below 4.
OPS = """
x.flatten(1); x.unflatten(3, (2, 4)); x[:, None].squeeze(1); x.mT; m.T; m.t()
x.movedim((0, 1), (2, 0)); x.swapaxes(1, 3).contiguous(); x[:, 1:3, ::2, -3:]; x[-1]; x[:, -2]
x.narrow(3, -3, 3); x.narrow(2, 1, 2); x.split([1, 3], 1)[1]; x.chunk(3, 3)[2]; x.unbind(1)[2]
x.tensor_split(4, 2)[3]; w.expand_as(w[None]); torch.broadcast_tensors(m[:, None], w)[1]
torch.meshgrid(w[0], m[:, 0], indexing="xy")[0]; x.diagonal(1, 2, 3); x.diagonal(-1, 3, 1)
w.as_strided((3, 2), (1, 7), 2); x.to(torch.int32); x.double(); torch.stack([m, m + 1], -1)
torch.hstack([m, m]); torch.cat([m, m[:, :0], m[:1].expand_as(m)], 1); m.repeat(2, 1, 3); m.tile(2)
m.repeat_interleave(3, 0); m.repeat_interleave(2); x.roll((1, -2), (0, 3)); m.roll(2); x.flip(0, 2)
F.pad(x, (1, 2, 0, -1), value=2.5); F.pad(x, (2, 1, 1, 0), "reflect")
F.pad(x, (2, 1, 1, 0), "replicate"); F.pad(x, (2, 1, 1, 0), "circular"); F.pixel_shuffle(x, 2)
F.pixel_unshuffle(x, 2); x.unfold(2, 3, 2); F.unfold(x, (2, 3), (2, 1), 1, 2)
m.diff(prepend=m[:, :1]); x.slice_scatter(x[:, :2], 1, 1, 3); x.slice_scatter(x[:, :2], 1, step=2)
x.select_scatter(x[:, 0], 1, -1); torch.arange(2, m.shape[0] + 9, 3); torch.arange(0.5, 3)
torch.linspace(-1, 2, 5); torch.eye(3, 4); m.new_full((2,), m.shape[0])
torch.full_like(m, -torch.inf); x.tril(1); x.triu(); F.one_hot(i, 4); m / m.shape[0]
m * m.shape[0] ** 0.5; m + m.shape[0] / 4; i < m.shape[0]; m.clamp(max=m.shape[0] - 3); x[:, i]
x[:, i, i]; x[:, i, :, i[0]]; w.index_select(1, i[0]); m.gather(1, i); w.take_along_dim(i[:1], 1)
m.scatter(1, i, 2.0); m.scatter_add(1, i, m); m.scatter_reduce(1, i, m, "amax")
m.index_fill(1, i[0], 3); m.index_add(1, i[0], m[:, :3], alpha=2)
m.index_copy(1, w[0].argsort()[:3], m[:, 3:])
w.index_put((i, i.flip(1)), m[:, :3], accumulate=True); m.masked_scatter(m > 0, x)
F.embedding(i, w); F.embedding_bag(i, w, mode="mean")
F.embedding_bag(i[0], w, torch.tensor([0, 0, 2]), mode="sum"); m.histc(5, -1, 1)
x.sum((1, -1), keepdim=True); (m > 0).sum(); x.mean(); m.amax(1); m.max(0).indices; (m > 0).any(1)
m.argmin(); m.argmax(1, keepdim=True); m.count_nonzero(1); m.cumsum(1); m.prod(1); m.norm()
m.norm(1, 1); m.norm(3, 0); torch.linalg.norm(m, torch.inf, 1); F.normalize(m); x.var((0, 1))
m.std(1, unbiased=False); torch.var_mean(m, 0, correction=0)[1]; m.logsumexp(1); m.softmax(0)
m.log_softmax(1); m.topk(2, largest=False).indices; m.sort(0, True).values
F.cosine_similarity(m, w[:1]); (i - 2) // 3; m // 0.3; (i - 2).div(2, rounding_mode="trunc")
m.div(0.3, rounding_mode="trunc"); i / 2; (i - 2) % 3; m.fmod(0.7); 2 - m; 2**m; i**2; i << 2
(m > 0) * (m < 1); (m > 0) + (m < -1); ~(m > 0) ^ (m < 1); m.logical_and(m.relu()); i > 1.5
(m > 0) == 1; m.clamp(w[0], w[0] + 1); i.clamp(1, 2); m.lerp(w[0], 0.3); m.where(m > 0, 1)
m.masked_fill(m > 0, -torch.inf); m.square(); m.abs().log1p(); m.expm1(); m.erfc(); m.abs().log2()
m.abs().log10(); m.exp2(); (m * 3).trunc(); m.log().isfinite(); m.relu().log().nan_to_num(); m.tan()
m.atan(); m.sinh(); m.asinh(); m.atan2(w[0]); m.frac(); F.softsign(m); m.sigmoid().logit()
F.gelu(m, approximate="tanh"); F.leaky_relu(m, 0.2); F.hardtanh(m); F.relu6(m * 9); F.hardswish(m)
F.hardsigmoid(m); F.elu(m, 0.5); F.celu(m, 0.5); F.selu(m); F.softplus(m, 2); F.logsigmoid(m)
F.mish(m); F.threshold(m, 0.1, 2); F.prelu(x, w[0, :4]); F.glu(x, 1); F.dropout(m, 0.5, False)
F.dropout2d(x, 0.5, False); F.linear(m, w, w[0]); F.linear(m, w[0]); x.mT @ w; m @ w[0]
w[0].outer(m[:, 0]); w[0].addmm(m, w, beta=2, alpha=3); torch.einsum("bchw,hk->bkcw", x, w)
F.bilinear(m, m, w.expand(2, 6, 6), w[0, :2]); torch.tensordot(x, w, ([2], [0]))
sdpa(x, x[:, :2], x[:, 2:], is_causal=True, enable_gqa=True); torch.cdist(m, w)
sdpa(x[:, 0], x[:, 1], x[:, 2], w, scale=0.3)
sdpa(*[x.unflatten(1, (2, 2))] * 3, attn_mask=w + torch.eye(6) * 9 > 0)
F.conv1d(x[0], w.view(2, 6, 3), w[0, :2], 2, 1)
F.conv2d(x[0], w.view(3, 2, 2, 3)[:2], None, 1, "same", 1, 2)
F.conv_transpose2d(x, w.view(4, 1, 3, 3), None, 2, 1, 1); F.max_pool2d(x, 3, 2, 1, ceil_mode=True)
F.max_pool1d(x[0], 2); F.max_pool2d(x, 2, return_indices=True)[1]; F.avg_pool1d(x[0], 3, 1, 1)
F.avg_pool2d(x, 3, 2, 1, count_include_pad=False); F.adaptive_avg_pool2d(x, (4, 3))
F.adaptive_avg_pool2d(x, 2); F.adaptive_avg_pool1d(x[0], 1); F.adaptive_max_pool2d(x, (5, 1))
F.interpolate(x, scale_factor=1.7); F.interpolate(x, (7, 5), mode="nearest-exact")
F.interpolate(x, scale_factor=0.7, mode="bilinear")
F.interpolate(x, (9, 5), mode="bicubic", align_corners=True); F.interpolate(x[0], 11, mode="linear")
F.interpolate(x, (4, 3), mode="bilinear", antialias=True)
F.interpolate(x, (4, 3), mode="bicubic", antialias=True); F.layer_norm(m, (6,), None, w[0])
F.layer_norm(x, (6, 8)); F.rms_norm(m, (6,), w[0]); F.group_norm(x, 2); F.instance_norm(x)
F.batch_norm(x, None, None, training=True); F.batch_norm(m, w[0], w[1].abs(), w[2])
F.cross_entropy(m, i[:, 0], w[0].abs())
F.cross_entropy(m, i[:, 0], ignore_index=1, label_smoothing=0.1)
F.cross_entropy(x[:, :, :3, 0], i, reduction="none")
F.cross_entropy(m, m.softmax(1), reduction="sum"); F.nll_loss(m, i[:, 0]); F.mse_loss(m, m.cos())
F.l1_loss(m, m.cos()); F.huber_loss(m, m.cos(), delta=0.5); F.smooth_l1_loss(m, m.cos(), beta=0.5)
F.binary_cross_entropy(m.sigmoid(), m.cos().abs())
F.binary_cross_entropy_with_logits(m, m.cos().abs(), pos_weight=w[0].abs())
F.kl_div(m.log_softmax(1), (m * 2).softmax(1), reduction="batchmean")
torch.view_as_real(torch.view_as_complex(x.unflatten(3, (4, 2))) * torch.polar(w, w.T)[None, 1, :4])
"""
EXPRESSIONS = [text.strip() for line in OPS.strip().split("\n") for text in line.split(";")]


def module_of(forward, **members):
    module = type("Model", (nn.Module,), {"forward": forward})()
    for name, member in members.items():
        is_buffer = type(member) is torch.Tensor
        module.register_buffer(name, member) if is_buffer else setattr(module, name, member)
    return module


def operands(batch):
    return {
        "x": torch.randn(batch, 4, 6, 8),
        "m": torch.randn(batch, 6),
        "w": torch.randn(6, 6),
        "i": torch.randint(4, (batch, 3)),
    }


def rows(batch):
    return {"x": torch.randn(batch, 6)}


class Ops(pt2_peer.Case):
    def test_every_expression(self):
        def forward(_, x, m, w, i):
            names = {"torch": torch, "F": nn.functional, "x": x, "m": m, "w": w, "i": i}
            names["sdpa"] = nn.functional.scaled_dot_product_attention
            return {f"e{n}": eval(text, names) for n, text in enumerate(EXPRESSIONS)}

        module, inputs = module_of(forward), operands(7)
        program = pt2_peer.export(module, operands(5), inputs)
        for form in [program, program.run_decompositions()] if IS_THOROUGH else [program]:
            actual = self.run_graph(self.save(form), inputs)
            for text, (name, expected) in zip(EXPRESSIONS, module(**inputs).items(), strict=True):
                with self.subTest(text, is_decomposed=form is not program):
                    self.assert_close(actual[name], expected)


class Features(pt2_peer.Case):
    def forms(self, module):
        program = pt2_peer.export(module, rows(2), rows(3))
        yield self.save(program)
        yield self.save(program.run_decompositions())

    def test_writes_through_views(self):
        def forward(_, x):
            y = x * 2
            column, copy = y[:, 1], y.t().reshape(-1)
            y[:, :3] += 1
            y.t()[::2].mul_(3)
            y.view(-1, 2, 3)[:, 1, -1] = 5
            y[y > 5] = -1
            y[:, [0, 4]] = x[:, :2]
            copy.zero_()
            return y, column, copy

        module = module_of(forward)
        for path in self.forms(module):
            self.check_outputs(path, module, rows(3))

    def test_mutated_buffers_and_inputs_are_state(self):
        def forward(self, x):
            self.total[1:].add_(x.sum(0)[1:])
            return x.mul_(2) + self.total

        inputs = rows(3)
        total = torch.cat([torch.ones(1), 1 + inputs["x"].sum(0)[1:]])
        for path in self.forms(module_of(forward, total=torch.ones(6))):
            text = harness.run("gopt", path).stdout
            self.assertRegex(text, r"%x: state f32\[s\d+,6\],\s+%total: state f32\[6\]")
            self.assertIn('{into = "total"}', text)
            actual = self.run_graph(path, inputs)
            self.assert_close(actual["total.updated"], total)
            self.assert_close(actual["x.updated"], inputs["x"] * 2)

    def test_batch_norm_in_training_mode(self):
        module, inputs = module_of(lambda self, x: self.bn(x), bn=nn.BatchNorm1d(6)), rows(3)
        path = self.save(pt2_peer.export(module, rows(2), inputs).run_decompositions())
        actual = self.check_outputs(path, module, inputs)
        for name, buffer in module.named_buffers():
            self.assert_close(actual[f"{name}.updated"], buffer)

    def test_what_gets_no_gradient(self):
        def forward(self, x):
            with torch.no_grad():
                target = self.teacher(x)
            y = self.student(self.frozen(x)) + self.table(torch.arange(3)).sum(0)
            return y * target + y.detach() * y

        layers = {name: nn.Linear(6, 6) for name in ("teacher", "student", "frozen")}
        layers["frozen"].requires_grad_(False)
        module = module_of(forward, table=nn.Embedding(3, 6, padding_idx=1), **layers)
        self.check_gradients(next(self.forms(module)), module, rows(3))

    def test_spelled_out_ops_are_costed_as_pytorch_runs_them(self):
        def forward(self, x):
            h = self.layer(x)[None]
            h = h * h.sigmoid()
            return nn.functional.dropout((h @ h.mT).softmax(-1), 0.0) @ h

        module = module_of(forward, layer=nn.Linear(6, 8))  # SDPA fuses no heads of width 6.
        path = next(self.forms(module))
        step = harness.cost(path, *harness.BARE_STEP, dims={"batch": 50})
        self.assertEqual(step["total"]["saved_bytes"], pt2_peer.saved_bytes(module, rows(50)))
        fused = harness.cost(path, *harness.BARE_STEP, "--attention=fused", dims={"batch": 50})
        self.assertLessEqual({"attention", "sigmoid"}, {op["op"] for op in fused["ops"]})

    def test_an_activation_saves_only_its_operands(self):
        parts = nn.PReLU(6), nn.Mish(), nn.SELU(), nn.CELU(2), nn.Softplus(2), nn.Threshold(-1, 2)
        layers = nn.Sequential(nn.Linear(6, 6), *parts, nn.GLU())
        module = module_of(lambda self, x: self.layers(x), layers=layers)
        path = next(self.forms(module))
        step = harness.cost(path, *harness.BARE_STEP, dims={"batch": 50})
        self.assertEqual(step["total"]["saved_bytes"], pt2_peer.saved_bytes(module, rows(50)))
        self.check_gradients(path, module, rows(3))

    def test_dropout_in_eval_mode_is_costed_but_not_run(self):
        layers = nn.Sequential(nn.Linear(6, 6), nn.Dropout(0.5))
        module = module_of(lambda self, x: self.layers(x), layers=layers).eval()
        path = next(self.forms(module))
        self.check_gradients(path, module, rows(3))
        step = harness.cost(path, *harness.BARE_STEP, dims={"batch": 50})
        input_bytes, mask_bytes = 50 * 6 * 4, 50 * 6
        self.assertEqual(step["total"]["saved_bytes"], input_bytes + mask_bytes)

    def test_decomposed_attention_is_fused_again(self):
        def forward(self, x):
            q, k, v = (h.view(-1, 3, 2, 4).transpose(1, 2) for h in self.layer(x).chunk(3, 1))
            attend = nn.functional.scaled_dot_product_attention
            return attend(q, k, v), attend(k, v, q, attn_mask=(x > 0.5)[:, None, :3, None])

        module = module_of(forward, layer=nn.Linear(6, 72))
        path, fused = list(self.forms(module))[-1], self.folder / "fused.gir"
        harness.run("gopt", "-recognize", path, "-o", fused)
        self.assertEqual(fused.read_text().count("= attention "), 2)
        self.check_outputs(fused, module, rows(5))

    def test_a_layer_whose_result_is_dropped_still_has_parameters(self):
        with torch.device("meta"):
            layers = {name: nn.Linear(6, 6) for name in ("pooler", "head")}
            module = module_of(lambda self, x: (self.pooler(x), self.head(x))[1], **layers)
            path = self.save(pt2_peer.export(module, rows(2), rows(3)))
        self.assertEqual(harness.cost(path)["total"]["params"], 2 * (36 + 6))

    def test_autocast(self):
        def forward(self, x):
            with torch.autocast("cpu", torch.bfloat16):
                y = self.layer(x)
            return y.float()

        module, inputs = module_of(forward, layer=nn.Linear(6, 6)), rows(3)
        for path in self.forms(module):
            self.assertRegex(harness.run("gopt", path).stdout, r"matmul .* : bf16\[s\d+,6\]")
            (actual,) = self.run_graph(path, inputs).values()
            self.assert_close(actual, module(**inputs), scale=100)

    def test_cond_takes_either_branch(self):
        module = module_of(lambda _, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)))
        path = next(self.forms(module))
        for sign in 1, -1:
            self.check_outputs(path, module, {"x": sign * torch.rand(3, 6)})

    def test_tied_and_strided_weights(self):
        storage = torch.randn(13, 6)
        weights = {"first": nn.Parameter(storage[1:7]), "turned": nn.Parameter(storage[7:].t())}
        module = module_of(
            lambda self, x: x @ self.first @ self.turned @ self.second + self.plain,
            second=weights["first"],
            **weights,
        )
        module.plain = torch.randn(6)
        path = next(self.forms(module))
        self.check_outputs(path, module, rows(1))
        self.assertEqual(harness.cost(path)["total"]["params"], 72)

    def test_recurrent_cells(self):
        def forward(self, x):
            return self.gru(self.lstm(x)[1]), self.rnn(x), self.projected(x[None])[0]

        cells = {"lstm": nn.LSTMCell(6, 4), "gru": nn.GRUCell(4, 3), "rnn": nn.RNNCell(6, 2)}
        module = module_of(forward, projected=nn.LSTM(6, 5, proj_size=2), **cells)
        self.check_outputs(next(self.forms(module)), module, rows(3))

    def test_sizes_that_depend_on_data_and_unknown_ops(self):
        path = next(self.forms(module_of(lambda _, x: x[x > 0].lgamma() * 2)))
        text = harness.run("gopt", path).stdout
        self.assertRegex(text, r'"aten::lgamma" %\w+ : f32\[u\d+\]')
        self.assertIn(
            "opaque",
            harness.run("grun", path, "--seed=1", "--dim=batch=2", "--dim=u0=3", status=1).stderr,
        )


if __name__ == "__main__":
    unittest.main(argv=[word for word in sys.argv if word != "--all"])
