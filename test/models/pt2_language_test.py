"""Exports of language models get what configs get: experts that split and quantize, tied weights
counted once, and the steps of generation."""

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
                sums = re.findall(r'all_reduce .*mlp.*: f32\[(.*)\]', text)
                self.assertEqual(sums, ["27,32"])
                self.assertEqual(text.count("picks = 2"), 2)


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
