"""Every model type's parameters and cache against transformers, at full size and at random sizes.

families_test.py [-k TYPE] [-k published|varied]
"""

import copy
import itertools
import json
import os
import re
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import harness
from families import all_cases, dense, experts
from family_peer import DRAWS, SEQ, Family, reference, settings_class, token_dims, transformers

np = harness.peer("numpy")
EXPECTED = json.loads(harness.shared("configs/expected.json").read_text())


def cost(keys, *flags, dims=None):
    done = harness.run(
        "gcost", "-", "--json", *harness.dim_flags(dims or {}), *flags, stdin=json.dumps(keys)
    )
    assert "ignoring the key" not in done.stderr, done.stderr
    return json.loads(done.stdout)


class Sizes(Family):
    def test_each_type_with_figures_has_a_case(self):
        self.assertEqual(EXPECTED.keys() - {case.type for case in all_cases()}, set())

    def assert_cache(self, report, *figures):
        ours = report["generation"]["kv_cache_bytes"]
        self.assertTrue(any(abs(ours - size) <= 0.01 * size for size in figures), (ours, figures))

    def published(self, case):
        keys = harness.shared(f"configs/{case.type}.json").read_text()
        expected = EXPECTED[case.type]
        for length, size in expected.get("cache_bytes", {None: None}).items():
            report = cost(json.loads(keys), dims={"batch": 2, "seq": length} if length else None)
            self.assertEqual(report["total"]["params"], expected["params"])
            if length:
                self.assert_cache(
                    report, size, expected.get("latent_cache_bytes", {}).get(length, 0)
                )

    def varied(self, case):
        self.require(case)
        for seed in range(DRAWS):
            keys = case.draw(settings_class(case), seed) | {"dtype": "bfloat16"}
            with self.subTest(keys=keys):
                model = reference.build(copy.deepcopy(keys))
                # transformers saves some keys under other names, and adds its defaults.
                saved = keys | json.loads(model.config.to_json_string()) | {"model_type": case.type}
                report = cost(saved if seed % 2 else keys, dims=token_dims(model))
                self.assertEqual(report["total"]["params"], model.num_parameters())
                if self.has_cache(case, model):
                    reference.take_shortcuts(model)
                    model.config.pad_token_id = None  # Or GPT-2 looks for it among the tokens.
                    states = list(reference.states(reference.prefill(model, SEQ), SEQ))
                    size = sum(np.prod(shape) * dtype.itemsize for *_, shape, dtype in states)
                    least = reference.latent_bytes(model.config.get_text_config(), states, SEQ)
                    self.assert_cache(report, size, least)

    def has_cache(self, case, model):
        is_text = not model.config.is_encoder_decoder or case.type in reference.TEXT_TO_TEXT
        return model.can_generate() and is_text


class Heads(unittest.TestCase):
    def test_the_other_classes_of_each_decoder(self):
        suffixes = "Model ForSequenceClassification ForTokenClassification ForQuestionAnswering"
        for case, suffix in itertools.product([*dense.CASES, *experts.CASES], suffixes.split()):
            name = re.sub("ForCausalLM|LMHeadModel", "", case.architecture) + suffix
            name = name.replace("Gemma3", "Gemma3Text").replace("Llama4", "Llama4Text")
            if hasattr(transformers, name):
                keys = case.draw(settings_class(case)) | {"architectures": [name], "num_labels": 3}
                with self.subTest(name):
                    model = reference.build(copy.deepcopy(keys))
                    ours = harness.run("gopt", "-", stdin=json.dumps(keys)).stdout
                    theirs = " ".join(name for name, _ in model.named_parameters())
                    # For answers, some classes call the base by its older name.
                    ours, theirs = (x.replace("transformer.", "model.") for x in (ours, theirs))
                    self.assertCountEqual(re.findall(r"%([\w.]+): param", ours), theirs.split())


class Measuring(unittest.TestCase):
    def test_the_gpu_has_a_kernel_for_every_op_of_each_training_step(self):
        program = harness.BIN / "../test/cuda/emulated-steps"
        if not program.exists():
            self.skipTest("gir was built without CUDA")
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        paths = {folder / f"{case.type}.json": case for case in all_cases()}
        for path, case in paths.items():
            path.write_text(json.dumps(case.draw(settings_class(case)) | {"dtype": "bfloat16"}))
        with mock.patch.dict(os.environ, GIR_EMULATOR_DRY="1", XDG_CACHE_HOME=str(folder)):
            done = harness.run(program, *paths)
        for path, line in zip(paths, done.stdout.splitlines(), strict=True):
            measured, fallbacks, others = map(int, line.split())
            self.assertGreater(measured, 10 * fallbacks, f"{path.stem}\n{done.stderr}")
            self.assertEqual(others, 0, f"{path.stem}\n{done.stderr}")


Sizes.add_tests(Sizes.published, [case for case in all_cases() if case.type in EXPECTED])
Sizes.add_tests(Sizes.varied, all_cases())

if __name__ == "__main__":
    unittest.main()
