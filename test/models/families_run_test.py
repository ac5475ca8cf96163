"""A small model of every type, run by grun and by transformers.

families_run_test.py [-k TYPE]
"""

import copy
import re
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import harness
from families import all_cases
from family_peer import (
    BATCH,
    DRAWS,
    SEQ,
    Family,
    reference,
    settings_class,
    token_dims,
    torch,
    transformers,
)

np = harness.peer("numpy")
flop_counter = harness.peer("torch.utils.flop_counter")

PROMPT = 9
# gir counts the work of the kernels that a GPU runs for these ops, and not of their stand-ins.
STATEFUL_OP = re.compile(r", %\S+ = (?:causal_conv|delta_rule|selective_scan) %\S+ (%[^,]+),.*")
FALLBACKS = {
    "causal_conv1d_fn",
    "torch_chunk_gated_delta_rule",
    "chunk_kimi_delta_attention",
    "mamba_selective_scan",
    "mamba2_chunk_scan",
}


def input_shapes(path, sizes):
    """Of a graph's inputs, by name."""
    dims = [f"--dim={name}={size}" for name, size in sizes.items()]
    text = harness.run("gopt", path, *dims).stdout
    found = re.findall(r"%([\w.]+): (?:\w+ )?\w+\[([\d,]*)\]", text)
    return {name: [int(size) for size in shape.split(",") if size] for name, shape in found}


class Runs(Family):
    def setUp(self):
        super().setUp()
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def save(self, case, keys):
        """Gives the model with random weights, and leaves it in self.folder."""
        torch.manual_seed(0)
        settings = settings_class(case).from_dict(copy.deepcopy(keys) | {"dtype": "float32"})
        for part in settings, settings.get_text_config():
            for key, value in part.to_dict().items():
                if re.search("dropout|pdrop", key) and isinstance(value, float):
                    setattr(part, key, 0.0)  # gir's gradients are those of training.
        name = reference.BUILT_AS.get(keys["architectures"][0], keys["architectures"][0])
        model = getattr(transformers, name)._from_config(
            settings, attn_implementation="eager", experts_implementation="eager"
        )
        for name, weight in [*model.named_parameters(), *model.named_buffers()]:
            if isinstance(weight, torch.nn.Parameter) or re.search(
                "(correction|expert|std)_bias|std_scale|layer_scalar", name
            ):
                # MobileNet is so wide and deep that weights of the usual size magnify rounding.
                is_wide = "timm_model" in name and weight.dim() > 1
                weight.data.normal_(0, 0.3 / (weight[0].numel() ** 0.5 if is_wide else 1))
            elif re.search("put_(min|max)$", name):
                weight.fill_(-1 if name.endswith("min") else 1.5)
            elif name.endswith("tid2eid"):
                weight.random_(settings.n_routed_experts)
        self.folder = Path(tempfile.mkdtemp(dir=self.scratch))
        is_published = not case.stored_as_built or case.pictures  # Then only the tower's differ.
        model.save_pretrained(self.folder, save_original_format=bool(is_published))
        return model.eval()

    def run_graph(self, path, inputs, *more):
        out = Path(tempfile.mkdtemp(dir=self.scratch))
        for name, value in inputs.items():
            np.save(self.scratch / f"{name}.npy", value)
        flags = [f"--input={name}={self.scratch / name}.npy" for name in inputs]
        done = harness.run("grun", path, *flags, *more, "-o", out)
        self.assertNotIn("checkpoint", done.stderr)
        return {file.stem: np.load(file) for file in out.iterdir()}

    def rewritten(self, *passes):
        path = self.folder / f"{passes[0][1:]}.gir"
        harness.run("gopt", self.folder, *passes, "-o", path)
        return path

    def assert_same(self, ours, theirs, name):
        theirs = theirs.detach().numpy()
        noise = 1e-4 * max(1, np.abs(theirs).max())
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=noise, err_msg=name)

    def watch_fallbacks(self, model, counter):
        """Gives a list that gets the FLOPs of each call of one of FALLBACKS."""
        flops, module = [], sys.modules[type(model).__module__]

        def watched(function):
            def call(*args, **kwargs):
                before = counter.get_total_flops()
                result = function(*args, **kwargs)
                flops.append(counter.get_total_flops() - before)
                return result

            return call

        for name in FALLBACKS & vars(module).keys():
            self.enterContext(mock.patch.object(module, name, watched(getattr(module, name))))
        return flops

    def check_flops(self, model, theirs, *flags, dims=None):
        """gir counts the rotary angles as a matmul, which they are in some versions."""
        dims = dims or token_dims(model)
        text = STATEFUL_OP.sub(r" = copy \1", harness.run("gopt", self.folder, *flags).stdout)
        report = harness.cost("-", "--step=forward", dims=dims, stdin=text)
        tables = [b for name, b in model.named_buffers() if "inv_freq" in name]
        angles = sum(2 * dims["seq"] * table.numel() for table in tables)
        ours = report["total"]["matmul_flops"]
        self.assertGreaterEqual(ours, theirs)
        self.assertLessEqual(ours, theirs + angles)

    def check_decoding(self, given, logits, *flags):
        """A decode step's caches are longer than the prompt's, and zeros fill them."""
        text = "decoder_input_ids" if "decoder_input_ids" in given else "input_ids"
        ids, length = given[text], given[text].shape[1]
        dims = {"batch": BATCH, "seq": length}
        if text != "input_ids" and "input_ids" in given:
            dims["decoder_seq"] = length
        decode = self.rewritten("-decode", *flags)
        shapes, prompt = input_shapes(decode, dims), length - SEQ + PROMPT
        out = self.run_graph(self.rewritten("-prefill", *flags), given | {text: ids[:, :prompt]})
        for position in range(prompt, length):
            self.assert_same(out.pop("logits")[:, 0], logits[:, position - 1], f"at {position}")
            inputs = {text: ids[:, [position]], "position_ids": [position]}
            for key, state in out.items():
                name = key.replace("present", "past_key_values")
                room = np.subtract(shapes[name], state.shape)
                inputs[name] = np.pad(state, [(0, more) for more in room])
            out = self.run_graph(decode, inputs, *harness.dim_flags(dims))
        self.assert_same(out["logits"][:, 0], logits[:, -1], "at the end")

    def check_growing_cache(self, ids, logits):
        """As transformers' own cache, whose states are as long as the text so far."""
        out = self.run_graph(self.rewritten("-dynamic-prefill"), {"input_ids": ids[:, :-1]})
        inputs = {key.replace("present", "past_key_values"): state for key, state in out.items()}
        del inputs["logits"]
        inputs |= {"input_ids": ids[:, -1:], "position_ids": [SEQ - 1]}
        out = self.run_graph(self.rewritten("-dynamic-decode"), inputs, f"--dim=seq={SEQ}")
        self.assert_same(out["logits"][:, 0], logits[:, -1], "from a growing cache")

    def check_images(self, case, model):
        """Each prompt has two images, which begin at other places in the two."""
        pictures = case.pictures(model.config)
        if case.stored_as_built:
            model.save_pretrained(self.folder, save_original_format=False)
        ids = torch.randint(3, 40, (BATCH, 2 * pictures.tokens + 9))
        for row, start in (0, 1), (0, 3 + pictures.tokens), (1, 2), (1, 5 + pictures.tokens):
            ids[row, start : start + pictures.tokens] = model.config.image_token_id
        marks = (ids == model.config.image_token_id).long()
        key = "token_type_ids" if case.type == "gemma3" else "mm_token_type_ids"
        inputs = {"input_ids": ids, "pixel_values": pictures.pixel_values}
        with flop_counter.FlopCounterMode(display=False) as counter:
            fallbacks = self.watch_fallbacks(model, counter)
            theirs = model(**inputs, **pictures.extra, **({key: marks} if pictures.marks else {}))
        flags = ["--images=2"]
        if pictures.size:
            flags.append("--image-size={}x{}".format(*pictures.size))
        self.assert_same(
            self.run_graph(self.folder, inputs, *flags)["logits"], theirs.logits, "images"
        )
        dims = {"batch": BATCH, "seq": ids.shape[1]}
        if not case.other_flops and not case.other_image_flops:
            self.check_flops(model, counter.get_total_flops() - sum(fallbacks), *flags, dims=dims)
        self.check_decoding(inputs, theirs.logits, *flags)
        harness.cost(self.folder, "--train", "--mesh=dp=2,tp=2", *flags, dims=dims)

    def check_sound(self, case, model):
        features, tokens = case.sound(model.config)
        ids = torch.randint(3, 40, (BATCH, tokens + 7))
        ids[0, 1 : 1 + tokens] = ids[1, 2 : 2 + tokens] = model.config.audio_token_id
        inputs = {"input_ids": ids, "input_features": features}
        theirs = model(**inputs, input_features_mask=torch.ones(features.shape[:2], dtype=bool))
        ours = self.run_graph(self.folder, inputs, "--audio=1")
        self.assert_same(ours["logits"], theirs.logits, "sound")
        self.check_decoding(inputs, theirs.logits, "--audio=1")
        harness.cost(self.folder, "--train", "--audio=1", dims={"batch": BATCH, "seq": tokens})

    def check_gradients(self, model, ids):
        model(input_ids=ids, labels=ids, use_cache=False).loss.backward()
        step = self.rewritten("-cross-entropy", "-grad")
        ours = self.run_graph(step, {"input_ids": ids, "labels": ids})
        for name, weight in model.named_parameters():
            if weight.grad is not None and weight.grad.any():
                self.assert_same(ours[f"{name}.grad"], weight.grad, name)

    def check_text(self, dims):
        """The printed graph costs what the config does, and splits over two devices."""
        text = harness.run("gopt", self.folder).stdout
        direct, printed = (
            harness.cost(self.folder, dims=dims),
            harness.cost("-", dims=dims, stdin=text),
        )
        for key in "total", "generation":
            self.assertEqual(direct.get(key), printed.get(key))
        harness.cost(self.folder, "--train", "--mesh=tp=2", dims=dims)

    def check_pieces(self, ids, logits):
        """Two devices give what one does."""
        pieces = self.rewritten("-partition", "--mesh=tp=2")
        self.assert_same(self.run_graph(pieces, {"input_ids": ids})["logits"], logits, "in pieces")

    def check_model(self, case, seed):
        keys = case.draw(settings_class(case), seed)
        with self.subTest(keys=keys):
            model = self.save(case, keys)
            ids = torch.randint(3, 40, (BATCH, SEQ))
            inputs = case.inputs(model.config, ids) if case.inputs else {"input_ids": ids}
            with flop_counter.FlopCounterMode(display=False) as counter:
                uncounted = self.watch_fallbacks(model, counter)
                theirs = model(**inputs)
            ours = self.run_graph(self.folder, inputs)
            self.assertTrue(ours)
            for name, value in ours.items():
                self.assert_same(value, theirs[name], name)
            if not case.other_flops:
                self.check_flops(model, counter.get_total_flops() - sum(uncounted))
            if case.pictures:
                self.check_images(case, model)
            if case.sound:
                self.check_sound(case, model)
            if case.is_large:
                return
            if model.can_generate():
                self.check_decoding(inputs, theirs.logits)
            if model.can_generate() and list(inputs) == ["input_ids"] and seed is None:
                self.check_growing_cache(ids, theirs.logits)
                self.check_pieces(ids, theirs.logits)
                self.check_gradients(model, ids)
            if seed is None:
                self.check_text(token_dims(model))

    def runs(self, case):
        self.require(case)
        if case.cannot_run:
            self.skipTest(case.cannot_run)
        for seed in None, *range(0 if case.is_large else DRAWS - 1):
            self.check_model(case, seed)

    def test_embedding_gemma_sees_to_both_sides(self):
        case = next(case for case in all_cases() if case.type == "gemma3_text")
        keys = {"architectures": ["Gemma3TextModel"], "use_bidirectional_attention": True}
        model = self.save(case, case.draw(settings_class(case)) | keys)
        inputs = {"input_ids": torch.randint(3, 40, (BATCH, SEQ))}
        ours = self.run_graph(self.folder, inputs)["last_hidden_state"]
        self.assert_same(ours, model(**inputs).last_hidden_state, "last_hidden_state")


Runs.add_tests(Runs.runs, all_cases())

if __name__ == "__main__":
    unittest.main()
