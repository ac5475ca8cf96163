"""Quantized checkpoints, against the sum of the tensors that each library would store."""

import json
import tempfile
import unittest
from pathlib import Path

import harness
from quantized_cases import (
    CASES,
    DENSE,
    EXPERTS,
    GPTQ,
    INT4,
    KV,
    LAYERS,
    MLP,
    NVFP4,
    SPARSE,
    VOCAB,
    WIDTH,
    body,
    compressed,
    floats,
    gptq,
    header,
    size,
    tensors_of,
)


class Checkpoints(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def save(self, config, scheme=None):
        keys = config | ({"quantization_config": scheme} if scheme else {})
        (self.folder / "config.json").write_text(json.dumps(keys))

    def total(self, *flags, path=None):
        return harness.cost(path or self.folder, *flags, dims={"batch": 1, "seq": 64})["total"]

    def test_configs(self):
        for name, (config, scheme, choose) in CASES.items():
            with self.subTest(name):
                self.save(config, scheme)
                total, want = self.total(), sum(map(size, tensors_of(config, choose).values()))
                # The experts' gate and up share one index of groups, where the file has two.
                spare = LAYERS * EXPERTS * WIDTH * 4 if name == "gptq experts" else 0
                self.assertEqual(total["param_bytes"], want - spare)
                self.assertEqual(total["params"], self.total("--weights=float")["params"])
                printed = self.folder / "model.gir"
                printed.write_text(harness.run("gopt", self.folder).stdout)
                self.assertEqual(self.total(path=printed), total)

    def test_headers_decide(self):
        for name, (config, _, choose) in CASES.items():
            tensors = tensors_of(config, choose)
            (self.folder / "model.safetensors").write_bytes(header(tensors))
            for scheme in None, GPTQ | {"bits": 2}:
                with self.subTest(name, scheme=scheme):
                    self.save(config, scheme)
                    self.assertEqual(self.total()["param_bytes"], sum(map(size, tensors.values())))

    def test_shards_in_the_hubs_cache(self):
        """The shard of the first layer is there, and the config sizes the rest."""
        repository = self.folder / "models--org--name"
        self.folder = repository / "snapshots" / "0123"
        self.folder.mkdir(parents=True)
        (repository / "blobs").mkdir()
        tensors = tensors_of(DENSE, body(gptq(4, 128), **{"layers.0": gptq(8, 32)}))
        shards = {name: f"model-{int('layers.0' in name)}.safetensors" for name in tensors}
        (repository / "blobs/a").write_bytes(
            header({k: v for k, v in tensors.items() if "layers.0" in k})
        )
        (self.folder / "model-1.safetensors").symlink_to("../../blobs/a")
        (self.folder / "model.safetensors.index.json").write_text(
            json.dumps({"weight_map": shards})
        )
        self.save(DENSE, GPTQ)
        self.assertEqual(self.total()["param_bytes"], sum(map(size, tensors.values())))

    def test_a_config_without_a_dtype(self):
        config = {key: value for key, value in DENSE.items() if key != "dtype"}
        for scheme, layout in (GPTQ, gptq(4, 128)), (None, floats):
            tensors = tensors_of(config, body(layout))
            self.save(config, scheme)
            if not scheme:
                (self.folder / "model.safetensors").write_bytes(header(tensors))
            self.assertEqual(self.total()["param_bytes"], sum(map(size, tensors.values())))

    def test_a_wrapper_takes_the_names_of_old_checkpoints(self):
        layer = "language_model.model.layers"
        ignored = [
            f"{layer}.0.mlp.up_proj",
            f"re:{layer}.1.self_attn",
            "re:.*(vision|projector|head)",
        ]
        config = {"model_type": "mistral3", "dtype": "bfloat16", "text_config": DENSE}
        self.save(config, compressed((["Linear"], INT4), ignore=ignored))
        weights = WIDTH * (5 * MLP + 2 * WIDTH + 2 * KV)
        saved = self.total("--weights=float")["param_bytes"] - self.total()["param_bytes"]
        self.assertEqual(saved, weights * (2 - 1 / 2 - 2 / 128))

    def test_a_damaged_header_leaves_it_to_the_config(self):
        self.save(DENSE, GPTQ)
        want = self.total()
        (self.folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
        self.assertEqual(self.total(), want)
        self.assertIn("by the config alone", harness.run("gcost", self.folder).stderr)

    def test_files_beside_the_config(self):
        self.save(DENSE)
        keys = {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8", "exclude_modules": ["lm_head"]}
        (self.folder / "hf_quant_config.json").write_text(json.dumps({"quantization": keys}))
        report = harness.cost(self.folder, dims={"batch": 1, "seq": 64})
        want = sum(map(size, tensors_of(DENSE, body(NVFP4)).values()))
        self.assertEqual(report["total"]["param_bytes"], want)
        self.assertEqual(report["generation"]["kv_cache_bytes"], 2 * LAYERS * KV * 64)

    def test_the_cache_shrinks_in_both_steps(self):
        self.save(DENSE)
        wide, narrow = (
            harness.cost(self.folder, f"--kv-cache={kind}", dims={"batch": 1, "seq": 2048})
            for kind in ("float", "fp8")
        )
        saved = 2 * LAYERS * KV * 2048
        for step, key in ("prefill", "peak_bytes"), ("decode", "peak_bytes"):
            self.assertEqual(wide["generation"][step][key] - narrow["generation"][step][key], saved)

    def test_each_device_has_its_share(self):
        self.save(SPARSE, GPTQ | {"bits": 3, "group_size": 64})
        whole = self.total("--step=forward")["param_bytes"]
        ends = 2 * 2 * VOCAB * WIDTH
        adapted = ["--zero=3", "--mesh=dp=2", "--lora=1", "--lora-targets=q_proj"]
        for flags in ["--step=forward", "--mesh=tp=2"], adapted:
            piece = harness.cost(self.folder, *flags, dims={"batch": 2, "seq": 64})["total"]
            self.assertAlmostEqual(piece["param_bytes"], whole / 2, delta=(whole - ends) / 100)

    def test_refusals(self):
        for scheme, cause in [
            ({"quant_method": "aqlm"}, "cannot size the quantization 'aqlm'"),
            (GPTQ | {"bits": 0}, "'bits' must be a number from 1 to 16"),
            (GPTQ | {"group_size": "128"}, "'group_size' must be a whole number"),
            (compressed((["re:(.*"], INT4)), "not a regular expression"),
            (compressed((["re:(a{9}){9}"], INT4)), "has a count after it"),
            (compressed((["re:" + "(a|[bc]*)+" * 30], INT4)), "a group that can match nothing"),
            (compressed((["re:" + "(a*)?" * 700], INT4)), "more than 40 optional parts"),
            (compressed((["re:" + r"\b" * 2000], INT4)), "more than 40 optional parts"),
            (GPTQ | {"modules_to_not_convert": [1]}, "must list the names of modules"),
        ]:
            with self.subTest(cause):
                self.save(DENSE, scheme)
                self.assertIn(cause, harness.run("gcost", self.folder, status=1).stderr)
        self.save(DENSE, {"quant_method": "aqlm"})
        harness.run("gcost", self.folder, "--weights=int4")


if __name__ == "__main__":
    unittest.main()
