"""The Python package on PyTorch's modules and transformers' configs, and its page of the manual."""

import contextlib
import doctest
import re
import tempfile
import unittest
from pathlib import Path

import harness
from harness import ROOT
from python_package import import_gir

gir = import_gir()
torch, transformers = harness.peer("torch"), harness.peer("transformers")
peft = harness.peer("peft")
harness.peer("pandas")


def mlp():
    layers = torch.nn.Linear(8, 32), torch.nn.ReLU(), torch.nn.Linear(32, 4)
    return torch.nn.Sequential(*layers)


def mlp_flops(rows):
    return 2 * rows * (8 * 32 + 32 * 4)


def llama_config(**keys):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "vocab_size": 99}
    keys |= {"num_hidden_layers": 1, "tie_word_embeddings": True}
    return transformers.LlamaConfig(**sizes, **keys)


class Modules(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def test_a_module_costs_what_its_export_does_and_is_left_as_it_was(self):
        module, x = mlp(), torch.zeros(5, 8)
        module[0].bias.requires_grad = False
        program = torch.export.export(module, (x,))
        torch.export.save(program, self.folder / "a.pt2")
        expected = harness.cost(self.folder / "a.pt2", "--train")
        self.assertEqual(gir.cost(program, train=True), expected)
        report = gir.cost(module, (x,), train=True)
        for key in ("total", "trainable_params"):
            self.assertEqual(report[key], expected[key])
        self.assertEqual({parameter.device.type for parameter in module.parameters()}, {"cpu"})

    def test_the_batch_is_the_examples_unless_an_option_names_it(self):
        with torch.device("meta"):
            module = mlp()
        one = torch.zeros(1, 8)
        self.assertEqual(gir.cost(module, one)["total"]["matmul_flops"], mlp_flops(1))
        rows = gir.cost(module, {"input": one}, sweep={"batch": [1, 7]})["sweep"]
        self.assertEqual([r["total"]["matmul_flops"] for r in rows], [mlp_flops(1), mlp_flops(7)])
        shaped = gir.cost(module, one, shape={"input": (3, 8)})
        self.assertEqual(shaped["total"]["matmul_flops"], mlp_flops(3))

    def test_a_batch_of_one_that_the_module_needs_is_kept(self):
        class OneAtATime(torch.nn.Module):
            def forward(self, ids):
                return torch.stack([row.float() @ torch.ones(4, 3) for row in ids])

        report = gir.cost(OneAtATime(), torch.zeros(1, 4, dtype=torch.long))
        self.assertEqual(report["total"]["matmul_flops"], 2 * 4 * 3)

    def test_a_module_of_a_fixed_batch(self):
        class Fixed(torch.nn.Module):
            def forward(self, x, scale):
                return (x.view(6, 4) * scale) @ x.view(4, 6)

        report = gir.cost(Fixed(), (torch.zeros(3, 8), 2.0))
        self.assertEqual(report["total"]["matmul_flops"], 2 * 6 * 4 * 6)
        self.assertRaisesRegex(gir.Error, "cannot trace Fixed", gir.cost, Fixed(), torch.zeros(2))
        self.assertRaisesRegex(gir.UsageError, "needs example inputs", gir.cost, Fixed())

    def test_a_config_costs_what_its_saved_file_does(self):
        config, dims = llama_config(dtype=torch.float16), {"batch": 2, "seq": 16}
        config.save_pretrained(self.folder)
        expected = harness.cost(self.folder, dims=dims)
        self.assertEqual(gir.cost(config, dim=dims), expected)
        self.assertEqual(gir.cost(config.to_dict() | {"dtype": torch.float16}, dim=dims), expected)
        eager = gir.cost(llama_config(attn_implementation="eager"), dim=dims, dtype=torch.float16)
        kernels = gir.cost(config, dim=dims, attention="eager")["total"]["kernels"]
        self.assertTrue(eager["total"]["kernels"] == kernels != expected["total"]["kernels"])

    def test_a_model_of_transformers_agrees_with_its_config(self):
        model = transformers.LlamaForCausalLM(llama_config()).to(torch.bfloat16)
        exported = gir.cost(model, {"input_ids": torch.zeros(1, 16, dtype=torch.long)})
        built = gir.cost(model, dim={"batch": 1, "seq": 16})
        self.assertEqual(exported["total"]["param_bytes"], 2 * model.num_parameters())
        for key in ("params", "param_bytes", "matmul_flops"):
            # Only a config counts the rotary angles as a matmul, of 16 FLOPs for each position.
            slack = 16 * 16 if key == "matmul_flops" else 0
            self.assertAlmostEqual(exported["total"][key], built["total"][key], delta=slack)
        self.assertEqual(*(r["generation"]["kv_cache_bytes"] for r in (exported, built)))
        self.assertNotIn("does not cover generating", " ".join(exported["assumptions"]))

    def test_a_model_of_transformers_has_the_head_of_its_class(self):
        for name in ("LlamaModel", "LlamaForSequenceClassification"):
            config = llama_config(architectures=["LlamaForCausalLM"], num_labels=5)
            config.tie_word_embeddings = False
            model = getattr(transformers, name)(config)
            self.assertEqual(gir.cost(model)["total"]["params"], model.num_parameters())
        self.assertRaisesRegex(gir.UsageError, "a model is", gir.cost, transformers.LlamaConfig)

    def test_a_model_of_transformers_trains_as_it_is_set_up_to(self):
        model, dims = transformers.LlamaForCausalLM(llama_config()), {"batch": 2, "seq": 16}
        inference = gir.cost(model, dim=dims)["total"]
        model.activation_checkpointing_enable()
        model.model.embed_tokens.requires_grad_(False)
        model.model.layers[0].mlp.requires_grad_(False)
        report = gir.cost(model, dim=dims, optimizer="sgd")
        self.assertEqual(report["trainable_params"], model.num_parameters(only_trainable=True))
        flags = {"optimizer": "sgd", "freeze": ["*embed_tokens*", "*.mlp.*"], "checkpoint": True}
        self.assertEqual(report["total"], gir.cost(model.config, dim=dims, **flags)["total"])
        self.assertEqual(gir.cost(model, dim=dims)["total"], inference)

    def test_a_model_of_peft_trains_only_its_adapters(self):
        def adapted(**keys):
            lora = peft.LoraConfig(r=4, target_modules=["k_proj", "down_proj"], **keys)
            return peft.get_peft_model(transformers.LlamaForCausalLM(llama_config()), lora)

        model = adapted()
        for inputs in (None, {"input_ids": torch.zeros(2, 16, dtype=torch.long)}):
            report = gir.cost(model, inputs, train=True)
            self.assertEqual(report["trainable_params"], 4 * (32 + 32) + 4 * (48 + 32))
        with torch.device("meta"):
            mixture = transformers.Qwen3MoeForCausalLM(
                transformers.Qwen3MoeConfig(num_hidden_layers=1)
            )
        mixture = peft.get_peft_model(mixture, peft.LoraConfig(r=4, target_modules="all-linear"))
        trained, _ = mixture.get_nb_trainable_parameters()
        self.assertEqual(gir.cost(mixture, train=True)["trainable_params"], trained)
        with self.assertWarnsRegex(gir.GirWarning, "give example inputs"):
            gir.cost(adapted(use_dora=True), train=True)

    def test_run_takes_tensors(self):
        for dtype, name in [(torch.bfloat16, "bf16"), (torch.float32, "f32")]:
            graph = self.folder / "a.gir"
            graph.write_text(
                f"graph @a(%x: {name}[2]) {{\n  %y = cast %x {{to = f64}}\n  ret %y\n}}"
            )
            x = torch.tensor([1.5, 0, -2, 0], dtype=dtype, requires_grad=True)[::2]
            self.assertEqual(gir.run(graph, {"x": x})["y"].tolist(), [1.5, -2])

    def test_the_recorder(self):
        with gir.record(self.folder / "a.jsonl"):
            torch.empty(1000)
        self.assertEqual(gir.trace(self.folder / "a.jsonl")["devices"][0]["peak_bytes"], 4000)

    def test_the_manual(self):
        """Each page's sessions run in order, as one."""
        (self.folder / "docs").symlink_to(ROOT / "docs")
        runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
        for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]:
            sessions = "\n".join(re.findall(r"(?ms)^```pycon\n(.*?)^```$", page.read_text()))
            with contextlib.chdir(self.folder):
                runner.run(doctest.DocTestParser().get_doctest(sessions, {}, page.name, None, 0))
        self.assertEqual(runner.failures, 0)
        self.assertGreater(runner.tries, 10)


if __name__ == "__main__":
    unittest.main()
