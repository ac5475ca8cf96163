"""What --lora trains, against peft on the meta device."""

import copy
import json
import unittest
import warnings

import harness

peft = harness.peer("peft")
torch = harness.peer("torch")
transformers = harness.peer("transformers")

from families import all_cases  # noqa: E402

SEVEN = "q_proj,k_proj,v_proj,o_proj,gate_proj,up_proj,down_proj"
# One of each kind of default, of fused projection, of experts and of router.
TYPES = "llama gpt2 bert phi phi3 gpt_neox nemotron_h mixtral qwen2_moe deepseek_v3 gpt_oss"
TYPES += " llama4_text qwen3_5_moe_text"


class Targets(unittest.TestCase):
    def test_trainable_params(self):
        warnings.simplefilter("ignore")
        cases = {case.type: case for case in all_cases()}
        for case in (cases[name] for name in TYPES.split()):
            settings = transformers.CONFIG_MAPPING[case.built_as or case.type]
            keys = case.draw(settings)
            for targets in None, "all-linear", SEVEN, "q_proj,w1,w2,w3":
                with self.subTest(case.type, targets=targets), torch.device("meta"):
                    model = getattr(transformers, case.architecture)(
                        settings.from_dict(copy.deepcopy(keys))
                    )
                    names = targets.split(",") if targets and "," in targets else targets
                    try:
                        model = peft.get_peft_model(
                            model, peft.LoraConfig(r=4, target_modules=names)
                        )
                    except ValueError:  # It has no default for the type, or no such layer.
                        continue
                    flags = [f"--lora-targets={targets}"] if targets else []
                    report = harness.cost("-", "--lora=4", *flags, stdin=json.dumps(keys))
                    self.assertEqual(
                        report["trainable_params"], model.get_nb_trainable_parameters()[0]
                    )


if __name__ == "__main__":
    unittest.main()
