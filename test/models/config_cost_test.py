"""The cost of a config.json against PyTorch's own counts for the model that transformers builds.

With --table it compares whole models, which takes minutes, and prints the errors. Otherwise each
model keeps a layer or two.
"""

import atexit
import gc
import json
import sys
import unittest

import harness
from published_configs import CONFIGS, config

torch = harness.peer("torch")
transformers = harness.peer("transformers")
peft = harness.peer("peft")
sys.path.append(str(harness.shared("onnx/reference")))
truth = harness.peer("truth")  # It defines the figures.
EXPECTED = json.loads(harness.shared("onnx/models/expected.json").read_text())

atexit.register(gc.unfreeze)

TOLERANCE = 0.03
DIMS = {"batch": 32, "seq": 512}
DROPOUTS = {
    "gpt2": "attn_pdrop embd_pdrop resid_pdrop",
    "opt": "dropout",
    "bert": "hidden_dropout_prob attention_probs_dropout_prob",
}

SHARED_MODELS = {
    "llama3-8b": config(
        "llama", "LlamaForCausalLM", (128256, 4096, 14336, 32, 32, 8), dtype="bfloat16"
    ),
    "gpt2": {"model_type": "gpt2"},
    "bert-base": {"model_type": "bert"},
}
ATTENTION_KEYS = {"eager": "memory", "fused": "memory_fused_attention"}


def without_dropout(keys):
    """PyTorch's dropout saves a float mask on a CPU, and a bool one on a GPU."""
    return keys | dict.fromkeys(DROPOUTS.get(keys["model_type"], "").split(), 0.0)


def shallow(keys):
    """One layer, or one of each kind."""
    if "sliding_window_pattern" in keys:
        return keys | {"num_hidden_layers": 2, "sliding_window_pattern": 2}
    return keys | {"n_layer" if "n_layer" in keys else "num_hidden_layers": 1}


def total(keys, *flags, dims=DIMS):
    return harness.cost("-", *flags, dims=dims, stdin=json.dumps(keys))["total"]


class Step(torch.nn.Module):
    """Gives a model's logits or, with `labelled`, its loss."""

    def __init__(self, model, labelled):
        super().__init__()
        self.model, self.labelled = model, labelled

    def forward(self, ids, mask=None):
        if self.labelled:
            return self.model(ids, attention_mask=mask, labels=ids).loss
        return self.model(ids, attention_mask=mask).logits


def fake_step(keys, attention, labelled=False, adapt=lambda model: model):
    settings = transformers.AutoConfig.for_model(**keys, use_cache=False)
    model_class = getattr(transformers, keys["architectures"][0])

    def build(size, kind):
        return Step(adapt(model_class._from_config(settings, attn_implementation=kind)), labelled)

    gc.freeze()  # Or each of the tracker's collections walks all of transformers.
    step = build_fake(build, attention)
    ids = torch.zeros(DIMS["batch"], DIMS["seq"], dtype=torch.long)
    return step.train(), (ids, torch.ones_like(ids))


def build_fake(build, attention):
    """truth.fake_model makes every param trainable, so those that were frozen are frozen again."""
    frozen = set()

    def noting(size, kind):
        model = build(size, kind)
        frozen.update(name for name, p in model.named_parameters() if not p.requires_grad)
        return model

    model = truth.fake_model({"build": noting}, attention)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(name not in frozen)
    return model


class Tracker(truth.Tracker):
    """MemTracker fails on a frozen param, whose gradient it tries to hook."""

    def _track_module_params_and_buffers(self, module, install_grad_hooks=True):
        hooks = install_grad_hooks and all(p.requires_grad for p in module.parameters())
        return super()._track_module_params_and_buffers(module, hooks)


def grouped_flops(a, b, *_, out_shape, **__):
    """FlopCounterMode has no rule for the grouped matmul."""
    return 2 * a[0] * a[1] * out_shape[-1]


def matmul_flops(step, inputs):
    rules = {torch.ops.aten._grouped_mm: grouped_flops}
    with truth.FlopCounterMode(display=False, custom_mapping=rules) as counter:
        result = step(*inputs)
        forward = counter.get_total_flops()
        result.sum().backward()
    step.zero_grad()
    # The rotary angles are an outer product. Up to version 5.17, transformers made it a matmul.
    tables = [
        b for name, b in step.named_buffers() if "inv_freq" in name and "original" not in name
    ]
    angles = sum(2 * DIMS["seq"] * table.numel() for table in tables)
    return forward + angles, counter.get_total_flops() + angles


def memory_errors(ours, step, inputs):
    saved, peak = truth.saved(step, inputs), truth.peak(step, inputs, "train", Tracker)["total"]
    # The gradient of an RMS norm's square holds one more tensor in PyTorch 2.11, which gir follows.
    square = 4 * inputs[0].numel() * step.model.config.get_text_config().hidden_size
    peaks = ours["peak_bytes"], ours["peak_bytes"] - square
    return ours["saved_bytes"] / saved - 1, min((each / peak - 1 for each in peaks), key=abs)


def compare(keys):
    """Gives pairs of counts that must be equal, and the errors of saved bytes and peak."""
    keys = without_dropout(keys)
    with truth.FakeTensorMode(allow_non_fake_inputs=True):
        step, inputs = fake_step(keys, "eager")
        eager = total(keys, *harness.BARE_STEP, "--attention=eager")
        forward, both = matmul_flops(step, inputs)
        counts = [
            (eager["params"], sum(p.numel() for p in step.parameters())),
            (total(keys, "--step=forward")["matmul_flops"], forward),
            (eager["matmul_flops"], both),
        ]
        errors = memory_errors(eager, step, inputs)
        if keys["model_type"] == "gemma2":  # transformers has no soft cap under SDPA.
            transformers.Gemma2PreTrainedModel._supports_sdpa = True
            keys = keys | {"attn_logit_softcapping": None}
        errors += memory_errors(total(keys, *harness.BARE_STEP), *fake_step(keys, "sdpa"))
    return counts, errors


class ConfigCostTest(unittest.TestCase):
    def assert_close(self, errors):
        self.assertLessEqual(max(map(abs, errors)), TOLERANCE, errors)

    def test_each_family(self):
        for name, keys in {keys["model_type"]: keys for keys in CONFIGS.values()}.items():
            with self.subTest(name):
                counts, errors = compare(shallow(keys))
                for ours, theirs in counts:
                    self.assertEqual(ours, theirs)
                self.assert_close(errors)

    def test_the_shared_models(self):
        for name, keys in SHARED_MODELS.items():
            case = EXPECTED[name]["cases"][-1]
            for kind, key in ATTENTION_KEYS.items():
                with self.subTest(name, dims=case["dims"], attention=kind):
                    flags = *harness.BARE_STEP, f"--attention={kind}"
                    ours = total(without_dropout(keys), *flags, dims=case["dims"])
                    self.assertEqual(ours["params"], EXPECTED[name]["parameters"])
                    self.assertEqual(ours["matmul_flops"], case["flops_forward_backward"])
                    saved = ours["saved_bytes"] / case[key]["saved_for_backward"]
                    peak = ours["peak_bytes"] / case[key]["peak_forward_backward"]
                    self.assert_close([saved - 1, peak - 1])

    def test_the_inference_peak_of_the_shared_models(self):
        for name, keys in SHARED_MODELS.items():
            for case in EXPECTED[name]["cases"]:
                for kind, key in ATTENTION_KEYS.items():
                    with self.subTest(name, dims=case["dims"], attention=kind):
                        ours = total(
                            keys, "--step=forward", f"--attention={kind}", dims=case["dims"]
                        )
                        self.assert_close([ours["peak_bytes"] / case[key]["peak_inference"] - 1])

    def test_params_that_no_op_reads(self):
        tower = {"hidden_size": 48, "num_hidden_layers": 2, "patch_size": 14, "image_size": 90}
        gemma = {
            "model_type": "gemma3",
            "architectures": ["Gemma3ForConditionalGeneration"],
            "text_config": {"num_hidden_layers": 1},
        }
        for keys in (
            gemma | {"vision_config": tower},
            gemma | {"vision_config": tower | {"vision_use_head": False}},
            shallow(CONFIGS["BERT large"]) | {"tie_word_embeddings": False},
        ):
            with self.subTest(keys), torch.device("meta"):
                ours = total(keys)["params"]
                model_class = getattr(transformers, keys["architectures"][0])
                model = model_class(transformers.AutoConfig.for_model(**keys))
                self.assertEqual(ours, model.num_parameters())

    def test_cross_entropy(self):
        keys = shallow(CONFIGS["Qwen2.5 0.5B"])
        with truth.FakeTensorMode(allow_non_fake_inputs=True):
            step, inputs = fake_step(keys, "sdpa", labelled=True)
            self.assert_close(
                memory_errors(total(keys, "--train", "--optimizer=none"), step, inputs)
            )

    def test_a_batch_without_padding(self):
        """On real tensors, since transformers builds a mask when it cannot see their values."""
        keys = config("llama", "LlamaForCausalLM", (64, 64, 64, 1, 4, 1), dtype="bfloat16")
        settings = transformers.AutoConfig.for_model(**keys, use_cache=False)
        # A CPU has fused attention for shared heads in any dtype, and a GPU only in 16 bits.
        step = Step(transformers.LlamaForCausalLM(settings).bfloat16(), labelled=False)
        ids = torch.zeros(2, 256, dtype=torch.long)
        ours = total(keys, *harness.BARE_STEP, "--mask=none", dims={"batch": 2, "seq": 256})
        self.assert_close([ours["saved_bytes"] / truth.saved(step, (ids,)) - 1])

    def test_lora(self):
        keys = shallow(CONFIGS["Mistral 7B"])
        for targets in None, "all-linear":
            settings = peft.LoraConfig(r=16, target_modules=targets)
            flags = [f"--lora-targets={targets}"] if targets else []
            with self.subTest(targets), truth.FakeTensorMode(allow_non_fake_inputs=True):
                step, inputs = fake_step(
                    keys, "eager", adapt=lambda model, s=settings: peft.get_peft_model(model, s)
                )
                ours = total(keys, *harness.BARE_STEP, "--lora=16", "--attention=eager", *flags)
                self.assertEqual(ours["params"], sum(p.numel() for p in step.parameters()))
                self.assertEqual(ours["matmul_flops"], matmul_flops(step, inputs)[1])
                report = harness.cost("-", "--lora=16", *flags, dims=DIMS, stdin=json.dumps(keys))
                trainable = step.model.get_nb_trainable_parameters()[0]
                self.assertEqual(report["trainable_params"], trainable)
                self.assert_close(memory_errors(ours, step, inputs))

    def test_a_wider_config_cast_down_is_the_narrow_one(self):
        keys = shallow(CONFIGS["Gemma 2B"])
        cast = total(keys | {"torch_dtype": "float32"}, "--train", "--dtype=bf16")
        narrow = total(keys, "--train")
        # Some casts come in another order, which moves the time by nanoseconds.
        self.assertAlmostEqual(cast["time_us"], narrow["time_us"], delta=0.1)
        for key, count in narrow.items():
            if isinstance(count, int):
                self.assertEqual(cast[key], count, key)


def print_table(names):
    print("| model | counts | saved, eager | peak, eager | saved, fused | peak, fused |")
    for name in names or CONFIGS:
        counts, errors = compare(CONFIGS[name])
        verdict = "equal" if all(ours == theirs for ours, theirs in counts) else counts
        print(f"| {name} | {verdict} |", *(f"{error:+.2%} |" for error in errors), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--table"]:
        print_table(sys.argv[2:])
    else:
        unittest.main()
