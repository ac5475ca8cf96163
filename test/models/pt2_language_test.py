"""Exports of language models get what configs get: experts that split and quantize, tied weights
counted once, and the steps of generation."""

import contextlib
import json
import re
import unittest

import harness
import pt2_peer
import pt2_zoo
from pt2_peer import torch
from pt2_zoo import DECODER, LANGUAGE, nn, transformers

EXPERTS = {**DECODER, "num_experts_per_tok": 2, "head_dim": 8}
MIXTURES = {
    "Qwen3MoeForCausalLM": {**EXPERTS, "num_experts": 4, "moe_intermediate_size": 16},
    "GptOssForCausalLM": {**EXPERTS, "num_local_experts": 4, "sliding_window": 4},
}


def build(architecture, **settings):
    model = getattr(transformers, architecture)
    module = model(model.config_class(**settings)).eval()
    for parameter in module.parameters():
        parameter.data.normal_(0, 0.3)
    return module


def tokens(batch, length):
    return {"input_ids": pt2_zoo.ids(batch, length)}


class Experts(pt2_peer.Case):
    def test_they_split_and_sum_each_token_once(self):
        for architecture, settings in MIXTURES.items():
            with self.subTest(architecture):
                module, inputs = build(architecture, **settings), tokens(3, 9)
                path = self.save(pt2_peer.export(module, tokens(2, 11), inputs))
                self.check_gradients(path, module, inputs)
                pieces = self.folder / "pieces.gir"
                flags = "--mesh=tp=2", "--dim=batch=3,seq=9", "-partition"
                harness.run("gopt", path, *flags, "-o", pieces)
                self.assert_close(self.run_graph(pieces, inputs)["logits"], module(**inputs).logits)
                text = pieces.read_text()
                stored = re.search(r"gate_up_proj: param f32\[([\d,]+)\]", text)[1]
                whole = module.model.layers[0].mlp.experts.gate_up_proj.numel()
                self.assertEqual(2 * torch.Size(map(int, stored.split(","))).numel(), whole)
                sums = re.findall(r"all_reduce .*mlp.*: f32\[(.*)\]", text)
                self.assertEqual(sums, ["27,32"])
                self.assertEqual(text.count("picks = 2"), 2)


class Generation(pt2_peer.Case):
    def export(self, module):
        return self.save(pt2_peer.export(module, tokens(2, 11), tokens(3, 9)))

    def check_decoding(self, path, module, given):
        steps = {step: self.folder / f"{step}.gir" for step in ("prefill", "decode")}
        for step, file in steps.items():
            harness.run("gopt", path, f"-dynamic-{step}", "-o", file)
        out = self.run_graph(steps["prefill"], {name: x[:, :-1] for name, x in given.items()})
        del out["logits"]
        inputs = {
            name.replace("present", "past_key_values"): torch.tensor(state)
            for name, state in out.items()
        }
        inputs |= {"input_ids": given["input_ids"][:, -1:], "position_ids": torch.tensor([8])}
        logits = self.run_graph(steps["decode"], inputs, "--dim=seq=9")["logits"]
        self.assert_close(logits, module(**given).logits[:, -1:])

    def test_decoding_continues_a_prefill(self):
        for architecture, more in (
            ("MistralForCausalLM", {"sliding_window": 4}),
            ("StableLmForCausalLM", {"partial_rotary_factor": 0.5}),
        ):
            with self.subTest(architecture):
                module, ids = build(architecture, **DECODER, **more), pt2_zoo.ids(3, 9)
                path = self.export(module)
                self.check_decoding(path, module, {"input_ids": ids})
                report = harness.cost(path, dims={"batch": 3, "seq": 9})
                slots = more.get("sliding_window", 9)
                self.assertEqual(report["generation"]["kv_cache_bytes"], 2 * 3 * 2 * slots * 8 * 4)

    def test_an_attention_mask_still_pads_the_prompt_and_decoding_does_without(self):
        def padded(batch, length):
            inputs = tokens(batch, length)
            return inputs | {"attention_mask": torch.ones_like(inputs["input_ids"])}

        for architecture, more in (
            ("LlamaForCausalLM", {}),
            ("MistralForCausalLM", {"sliding_window": 4}),
            ("GPT2LMHeadModel", {}),
        ):
            with self.subTest(architecture):
                module, inputs = build(architecture, **DECODER, **more), padded(3, 9)
                dims = {"batch": 3, "seq": 9}
                cache = harness.cost(self.export(module), dims=dims)["generation"]["kv_cache_bytes"]
                path = self.save(pt2_peer.export(module, padded(2, 11), inputs))
                self.assertEqual(
                    harness.cost(path, dims=dims)["generation"]["kv_cache_bytes"], cache
                )
                self.check_decoding(path, module, inputs)
                inputs["attention_mask"][0, 2] = 0
                self.assert_close(self.run_graph(path, inputs)["logits"], module(**inputs).logits)

    def test_a_model_with_other_state_says_that_it_has_no_cache(self):
        settings = {**DECODER, "num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]}
        report = harness.cost(self.export(build("Lfm2ForCausalLM", **settings)))
        self.assertNotIn("kv_cache_bytes", report.get("generation") or {})
        self.assertIn("without a cache", " ".join(report["assumptions"]))


class Recipe(pt2_peer.Case):
    def test_it_runs_as_printed(self):
        tower = {**pt2_zoo.LAYERS, "image_size": 8, "patch_size": 4}
        text = {**LANGUAGE, "max_position_embeddings": 64}
        halves = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "vocab_size": 101}
        sound = {"conv_dim": [8, 8], "conv_stride": [5, 4], "conv_kernel": [10, 3]}
        for architecture, settings in {
            "GPTJForCausalLM": {"n_embd": 32, "n_layer": 1, "n_head": 2, "rotary_dim": 8},
            "PegasusForConditionalGeneration": halves,
            "BeitForImageClassification": tower,
            "Wav2Vec2ForCTC": {**LANGUAGE, **sound},
            "ChineseCLIPModel": {"text_config": text, "vision_config": tower},
        }.items():
            with self.subTest(architecture), contextlib.chdir(self.folder):
                model = getattr(transformers, architecture)
                keys = json.loads(model.config_class(**settings).to_json_string())
                path = self.folder / "it's.json"
                path.write_text(json.dumps(keys | {"architectures": [architecture]}))
                message = harness.run("gcost", path, status=1).stderr
                names = {}
                exec(message.partition(".pt2 file:\n")[2], names)
                count = sum(p.numel() for p in names["model"].parameters())
                self.assertIs(type(names["model"]), model)
                self.assertEqual(harness.cost("model.pt2")["total"]["params"], count)


class Unused(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.body, self.after = (nn.Linear(6, 6) for _ in range(3))
        self.repeated = nn.Sequential(*[nn.Linear(6, 6)] * 3)

    def forward(self, x):
        torch.promote_types(x.dtype, torch.float32)
        return self.repeated(self.body(x))


class MetaDevice(pt2_peer.Case):
    def test_tied_parameters_count_once_and_unused_ones_count(self):
        t5 = {"vocab_size": 101, "d_model": 16, "num_layers": 1, "num_heads": 2, "d_ff": 24}
        with torch.device("meta"):
            cases = [
                (Unused(), lambda batch, _: {"x": torch.zeros(batch, 6)}),
                (build("LlamaForCausalLM", **DECODER, tie_word_embeddings=True), tokens),
                (build("BertForMaskedLM", **LANGUAGE), tokens),
                (build("T5EncoderModel", **t5), tokens),
            ]
            examples = [(module, make(2, 11), make(3, 9)) for module, make in cases]
        for module, example, other in examples:
            with self.subTest(type(module).__name__):
                report = harness.cost(self.save(pt2_peer.export(module, example, other)))
                self.assertEqual(
                    report["total"]["params"], sum(p.numel() for p in module.parameters())
                )
                self.assertEqual(report["opaque_ops_left_out"], [])


if __name__ == "__main__":
    unittest.main()
