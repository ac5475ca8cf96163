"""Expert and context parallelism: the pieces against the whole model, and what they cost.

families_run_test.py holds the whole models to transformers. The weights here are random, so
the experts' loads are uneven.
"""

import collections
import json
import re
import tempfile
import unittest
from pathlib import Path

import harness

np = harness.peer("numpy")
TOLERANCE = 2e-4
BASE = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 4,
    "vocab_size": 32,
}
MIXTURE = {"num_experts_per_tok": 2, "moe_intermediate_size": 8}
MIXTURES = {
    "qwen3_moe": MIXTURE | {"num_experts": 8, "norm_topk_prob": True},
    "gpt_oss": {"num_local_experts": 8, "num_experts_per_tok": 3, "sliding_window": 3},
    "llama4_text": {"num_local_experts": 8, "intermediate_size_mlp": 16, "attention_chunk_size": 3},
    "deepseek_v3": MIXTURE
    | {"n_routed_experts": 8, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 1}
    | {"num_key_value_heads": 4, "q_lora_rank": 8, "kv_lora_rank": 8, "v_head_dim": 4}
    | {"qk_rope_head_dim": 4, "qk_nope_head_dim": 4},
}
LONG = {
    "llama": {},
    "mistral": {"sliding_window": 3},
    "bert": {"max_position_embeddings": 16, "hidden_dropout_prob": 0, "head_dim": None}
    | {"attention_probs_dropout_prob": 0, "num_key_value_heads": None},
    "qwen3_next": MIXTURE
    | {"num_experts": 4, "shared_expert_intermediate_size": 8, "head_dim": 8}
    | {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
    | {"linear_key_head_dim": 4, "linear_value_head_dim": 4}
    | {"layer_types": ["linear_attention", "full_attention"]},
}
EXPERT_MESHES = [
    "dp=4,ep=4",
    "dp=4,ep=2",
    "dp=2,tp=2,ep=2",
    "tp=4,ep=2",
    "tp=2,ep=2 --sequence-parallel",
    "dp=2,tp=2,ep=4",
    "dp=2,cp=2,tp=2,ep=4 --all-to-all",
]
CONTEXT_MESHES = [
    "cp=4",
    "cp=3",
    "cp=2 --all-to-all",
    "cp=4 --all-to-all",
    "dp=2,cp=2,tp=2 --sequence-parallel",
    "cp=2,tp=2 --all-to-all",
]
DIMS = {"batch": 4, "seq": 8}
SIZES = harness.dim_flags(DIMS)


class Folder(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def config(self, model_type, **changes):
        keys = BASE | (MIXTURES | LONG)[model_type] | changes | {"model_type": model_type}
        path = self.folder / f"{model_type}.json"
        path.write_text(json.dumps({k: v for k, v in keys.items() if v is not None}))
        return path


class Pieces(Folder):
    def draw_inputs(self, model, passes):
        chance = np.random.default_rng(1)
        header = harness.run("gopt", model, *SIZES, *passes).stdout.split(") {\n")[0]
        flags = []
        for name, dtype, shape in re.findall(r"%([\w.]+): (?:\w+ )?(\w+)\[([\d,]*)\]", header):
            shape = [int(size) for size in shape.split(",") if size]
            if dtype == "i64":
                array = chance.integers(0, 2 if "type" in name else BASE["vocab_size"], shape)
            else:
                array = (0.4 * chance.standard_normal(shape)).astype(np.float32)
            np.save(self.folder / f"{name}.npy", array)
            flags.append(f"--input={name}={self.folder / name}.npy")
        return flags

    def results(self, model, inputs, *flags):
        with tempfile.TemporaryDirectory() as name:
            graph = Path(name) / "graph.gir"
            self.assertEqual(harness.run("gopt", model, *flags, "-o", graph).stderr, "")
            harness.run("grun", graph, *inputs, "--threads=1", "-o", name)
            return {path.stem: np.load(path) for path in Path(name).glob("*.npy")}

    def check(self, model, meshes, before=(), orders=("-grad -partition", "-partition -grad")):
        inputs = self.draw_inputs(model, before)
        whole = self.results(model, inputs, *SIZES, *before, "-grad")
        self.assertGreater(sum(name.endswith(".grad") for name in whole), 3)
        largest = max(abs(array).max() for array in whole.values())
        for mesh in meshes:
            for order in orders:
                flags = [*before, "--mesh", *mesh.split(), *order.split()]
                with self.subTest(model=model.stem, flags=flags):
                    # Without sizes, no split is known to be even.
                    sizes = [] if "--unbound" in flags else SIZES
                    flags = [flag for flag in flags if flag != "--unbound"]
                    pieces = self.results(model, inputs, *sizes, *flags)
                    self.assertEqual(pieces.keys(), whole.keys())
                    for name, expected in whole.items():
                        scale = max(abs(expected).max(), 1e-2 * largest)
                        error = abs(pieces[name] - expected).max()
                        self.assertLessEqual(error, TOLERANCE * scale, name)

    def test_experts(self):
        for model_type in MIXTURES:
            self.check(self.config(model_type), EXPERT_MESHES)

    def test_context(self):
        for model_type in [*LONG, "gpt_oss", "llama4_text"]:
            self.check(self.config(model_type), CONTEXT_MESHES)

    def test_uneven_and_symbolic_dims(self):
        meshes = ["dp=3,tp=2,ep=2", "dp=2,cp=3,ep=2", "dp=2,cp=2,tp=2,ep=8 --unbound"]
        self.check(self.config("qwen3_moe"), meshes)

    def test_among_other_passes(self):
        meshes = ["dp=2,cp=2,ep=4", "tp=4,ep=2"]
        orders = ["-grad -checkpoint -partition", "-grad -fuse-elementwise -partition -O"]
        self.check(self.config("gpt_oss"), meshes, ["-cross-entropy"], orders)


class Collectives(Folder):
    def moved(self, model_type, mesh):
        """How many of each op but all_reduce a layer has, forward and backward together."""
        model = self.config(model_type, num_hidden_layers=1, layer_types=None)
        text = harness.run("gopt", model, *SIZES, "--mesh", *mesh.split(), "-grad", "-partition")
        names = r"= (all_gather|all_to_all|reduce_scatter|\w*dispatch|\w*combine) .* : f32"
        return collections.Counter(re.findall(names, text.stdout))

    def test_replicas_exchange_no_tokens(self):
        self.assertEqual(self.moved("qwen3_moe", "dp=2"), {})

    def test_rows_go_and_return_once_each_way(self):
        for model_type in "qwen3_moe", "gpt_oss", "llama4_text":
            self.assertEqual(self.moved(model_type, "dp=4,ep=4"), {"dispatch": 2, "combine": 2})

    def test_tensor_group_keeps_its_rows(self):
        for mesh in "tp=2,ep=2", "tp=4,ep=2":
            self.assertEqual(
                self.moved("qwen3_moe", mesh), {"local_dispatch": 2, "local_combine": 2}
            )

    def test_ring_moves_keys_and_values(self):
        self.assertEqual(self.moved("llama", "cp=2"), {"all_gather": 4, "reduce_scatter": 2})

    def test_all_to_all_moves_q_k_v_and_the_result(self):
        """Four each way, as in Jacobs et al. (2023)."""
        self.assertEqual(self.moved("llama", "cp=2 --all-to-all"), {"all_to_all": 8})

    def test_a_recurrence_with_too_few_groups_is_still_split(self):
        """Its two groups of two heads go to four devices, and no device scans all four heads."""
        flags = *SIZES, "--mesh", "cp=4", "-partition"
        text = harness.run("gopt", self.config("qwen3_next"), *flags).stdout
        self.assertRegex(text, r"= delta_rule .* : \(?f32\[4,8,2,4\]")


class Costs(Folder):
    """Qwen3-30B-A3B's sizes, in four layers."""

    LAYERS, WIDTH, EXPERTS, PICKS, FEATURES, LENGTH = 4, 2048, 128, 8, 768, 4096

    def cost(self, flags, batch=16):
        model = self.config(
            "qwen3_moe",
            num_hidden_layers=self.LAYERS,
            hidden_size=self.WIDTH,
            num_experts=self.EXPERTS,
            num_experts_per_tok=self.PICKS,
            moe_intermediate_size=self.FEATURES,
            num_attention_heads=32,
            num_key_value_heads=4,
            head_dim=128,
            vocab_size=8192,
        )
        flags = ["--framework=megatron", "--mixed-precision", *flags.split()]
        return harness.cost(model, *flags, dims={"batch": batch, "seq": self.LENGTH})

    def test_experts_share_their_state_among_their_own_replicas(self):
        got = self.cost("--mesh dp=8,cp=2,ep=4 --zero 1 --micro-batch 1")
        experts = self.LAYERS * self.EXPERTS * 3 * self.WIDTH * self.FEATURES
        params = got["plan"]["model_params"]
        self.assertEqual(got["plan"]["devices"], 16)
        self.assertEqual(got["total"]["params"], params - experts + experts // 4)
        # A master weight and two moments, of which each device ends up with a sixteenth.
        self.assertEqual(got["plan"]["stages"][0]["optimizer_state"], 12 * params // 16)

    def test_the_all_to_all_pays_for_the_network(self):
        """Four times a layer, half of the rows leave a node at 50 GB/s at the most."""
        rows = self.LENGTH * self.PICKS * self.WIDTH * 2
        across, within = (
            self.cost(f"--mesh dp=16,ep={ep} --ep-exchange all-to-all") for ep in (16, 8)
        )
        self.assertGreater(across["total"]["comm_us"], 4 * self.LAYERS * rows / 2 / 50e3)
        self.assertGreater(across["plan"]["ep_exposed_us"], 2 * within["plan"]["ep_exposed_us"])
        self.assertEqual(across["plan"]["across_network"], ["dp", "ep"])
        self.assertEqual(within["plan"]["across_network"], ["dp"])

    def test_a_rack_holds_64_of_a_power_of_two(self):
        for mesh, across in ("dp=64,ep=64", []), ("dp=32,pp=4,ep=32", ["pp"]):
            got = self.cost(f"--device gb200 --mesh {mesh}", batch=128)
            self.assertEqual(got["plan"]["across_network"], across)

    def test_a_ring_hides_its_exchanges_and_halves_causal_work(self):
        ring, heads = (
            self.cost(f"--mesh cp=2,ep=2 --context-parallel {how}", batch=4)["plan"]
            for how in ("ring", "all-to-all")
        )
        self.assertLess(ring["cp_exposed_us"], heads["cp_exposed_us"] / 4)
        self.assertAlmostEqual(ring["compute_us"] / heads["compute_us"], 1, delta=0.05)

    def test_utilisation_counts_causal_attention_as_half(self):
        heads, key_heads = 32 * 128, 4 * 128
        routed = 3 * self.PICKS * self.FEATURES + self.EXPERTS
        layer = self.WIDTH * (2 * heads + 2 * key_heads + routed) + heads * self.LENGTH
        flops = 6 * (self.LAYERS * layer + self.WIDTH * 8192)
        for flags in "", "--attention eager":
            plan = self.cost(f"--mesh dp=16,ep=8 {flags}")["plan"]
            expected = flops * plan["tokens_per_s"] / 16 / 989e12
            self.assertAlmostEqual(plan["utilisation"] / expected, 1, delta=1e-3)

    def test_days_and_dollars(self):
        plan = self.cost("--mesh dp=16,ep=8 --tokens 1.5T --price $2.50")["plan"]
        days = 1.5e12 / (16 * self.LENGTH) * plan["time_us"] / 86400e6
        self.assertAlmostEqual(plan["days"] / days, 1, places=5)
        self.assertAlmostEqual(plan["cost_usd"] / (days * 24 * 16 * 2.5), 1, places=5)

    def test_launch_flags(self):
        flags = self.cost("--mesh dp=2,tp=2,pp=3,cp=2,ep=8 --zero 1")["plan"]["launch_flags"]
        for flag in [
            "--tensor-model-parallel-size 2 --sequence-parallel",
            "--context-parallel-size 2 --cp-comm-type a2a",
            "--expert-model-parallel-size 8",
            "--expert-tensor-parallel-size 1",
            "--use-distributed-optimizer",
            "--micro-batch-size 1 --global-batch-size 16 --seq-length 4096 --bf16",
        ]:
            self.assertIn(flag, flags)
        layout = re.search(r"layout 'Et\*(\d)\|t\*(\d)\|t\*(\d),L'", flags)
        self.assertEqual(sum(map(int, layout.groups())), self.LAYERS)

    def test_meshes_that_cannot_be(self):
        for model_type, mesh, cause in [
            ("qwen3_moe", "dp=4,ep=8", "must divide dp x tp x cp, which is 4"),
            ("qwen3_moe", "dp=3,ep=3", "ep=3 does not divide the 8 experts"),
            ("llama", "dp=2,ep=2", "needs a mixture of experts"),
        ]:
            done = harness.run("gcost", self.config(model_type), "--mesh", mesh, status=2)
            self.assertIn(cause, done.stderr)


if __name__ == "__main__":
    unittest.main()
