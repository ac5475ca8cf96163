"""FSDP, Megatron-LM, narrow products and offloading, against the arithmetic of their tensors."""

import json
import unittest

import harness

HIDDEN, FFN, LAYERS, VOCABULARY, SEQ = 4096, 8192, 6, 32000, 4096
LLAMA = {
    "model_type": "llama",
    "hidden_size": HIDDEN,
    "intermediate_size": FFN,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 32,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": SEQ,
}
MIXTURE = {**LLAMA, "model_type": "mixtral", "num_local_experts": 16, "num_experts_per_tok": 2}
MIXTURE |= {"num_key_value_heads": 32, "intermediate_size": 1024}
LINEAR = 4 * HIDDEN**2 + 3 * HIDDEN * FFN  # Of one layer.
ROOT = 2 * VOCABULARY * HIDDEN
PARAMS = LAYERS * LINEAR + ROOT
FSDP = ["--mesh=dp=8", "--zero=3"]
MEGATRON = ["--framework=megatron"]
NANOTRON = "--framework=nanotron"


def cost(*flags, config=LLAMA, batch=8, seq=SEQ):
    flags = ["--mixed-precision", "--mask=none", *flags]
    return harness.cost("-", *flags, dims={"batch": batch, "seq": seq}, stdin=json.dumps(config))


def refusal(*flags):
    return harness.run("gcost", "-", *flags, stdin=json.dumps(LLAMA), status=2).stderr


class Case(unittest.TestCase):
    def assert_near(self, actual, expected, tolerance=0.01):
        self.assertAlmostEqual(actual / expected, 1, delta=tolerance)


class Fsdp(Case):
    def test_the_loss_finds_the_root_and_one_layer_gathered(self):
        peak = cost(*FSDP, "--checkpoint", batch=32)["peak"]
        self.assert_near(peak["parameters"], 4 * PARAMS / 8 + 2 * (ROOT + LINEAR))

    def test_its_copies_are_work_of_the_device(self):
        """Two gathers are copied out in bf16, and the gradients in from bf16 to f32."""
        alone = cost("--mesh=dp=1", batch=1)["plan"]["compute_us"]
        copies_us = (2 * 4 * LAYERS * LINEAR + 6 * PARAMS) / 3350e3
        self.assertTrue(copies_us < cost(*FSDP)["plan"]["compute_us"] - alone < 3 * copies_us)

    def test_hybrid_sharding_holds_what_one_group_would(self):
        flags = ["--mesh=dp=64", "--zero=3", "--network=5", "--micro-batch=1"]
        hybrid, full = cost(*flags, "--shard-group=8", batch=256), cost(*flags, batch=256)
        group = cost(*FSDP, "--micro-batch=1", batch=32)
        self.assertEqual(hybrid["total"]["peak_bytes"], group["total"]["peak_bytes"])
        # Only the sums of the shards cross the slow network, and once for four micro-batches.
        self.assertGreater(hybrid["total"]["comm_us"], 2 * group["total"]["comm_us"])
        self.assertLess(hybrid["total"]["comm_us"], 0.4 * full["total"]["comm_us"])

    def test_more_gpus_lose_what_torchtitans_do(self):
        """Its three runs of Llama 3.1 8B are 1.8%, 2.3% and 2.8% slower on 128 H100s than on 8."""
        llama = json.loads((harness.ROOT / "docs/examples/llama3-8b.json").read_text())
        few, many = (
            cost(f"--mesh=dp={n}", "--zero=3", config=llama, batch=2 * n, seq=8192)["plan"]
            for n in (8, 128)
        )
        self.assert_near(many["time_us"] / few["time_us"], 1.023)

    def test_a_shard_group_must_make_sense(self):
        self.assertIn("does not divide the 8 replicas", refusal(*FSDP, "--shard-group=3"))
        self.assertIn("add --zero", refusal("--mesh=dp=8", "--shard-group=2"))


class AttentionKernels(Case):
    def attention_us(self, *flags):
        ops = cost(*flags, batch=1, seq=16384)["ops"]
        return sum(op["total"]["time_us"] for op in ops if op["op"] == "attention")

    def test_they_are_as_fast_as_flash_attention_2s_paper_found(self):
        """It reaches 50% to 73% of an A100's peak, and Triton's takes 1.3 to 2.5 times as long."""
        flash, triton = (
            self.attention_us("--device=a100", f"--attention={it}") for it in ("flash", "triton")
        )
        flops = LAYERS * 3.5 * 4 * 16384**2 * HIDDEN / 2
        self.assertTrue(0.5 < flops / flash / 312e6 < 0.73)
        self.assertTrue(1.3 < triton / flash < 2.5)

    def test_sdpa_is_flash_on_ampere_and_faster_on_hopper(self):
        for gpu, least, most in ("a100", 1, 1), ("h100", 1.3, 2):
            sdpa, flash = (
                self.attention_us(f"--device={gpu}", f"--attention={it}")
                for it in ("sdpa", "flash_attention_2")
            )
            self.assertTrue(least <= flash / sdpa <= most, gpu)


class Nanotron(Case):
    def test_its_gradients_are_in_f32_in_bf16_and_in_ddps_buckets(self):
        for flags, size in (["--mesh=dp=2", "--zero=1"], 6), (["--mesh=dp=2"], 8):
            report = cost(NANOTRON, *flags, "--micro-batch=1", seq=128)
            self.assert_near(report["peak"]["gradients"], size * PARAMS)

    def test_its_loss_holds_two_copies_of_the_logits_in_f32(self):
        small, large = (
            cost(NANOTRON, config={**LLAMA, "vocab_size": size})["peak"]
            for size in (4 * VOCABULARY, 8 * VOCABULARY)
        )
        grown = sum(large[use] - small[use] for use in ("activations", "temporaries"))
        self.assert_near(grown, 8 * 8 * SEQ * 4 * VOCABULARY)

    def test_a_layer_saves_the_gates_activation_and_a_copy_of_attentions_result(self):
        """Each norm's input and result, q, k, v, that result twice, and four in the MLP."""
        few, many = (
            cost(NANOTRON, config={**LLAMA, "num_hidden_layers": n})["total"] for n in (2, 3)
        )
        saved = many["saved_bytes"] - few["saved_bytes"]
        self.assert_near(saved, 2 * 8 * SEQ * (9 * HIDDEN + 4 * FFN))

    def test_a_stage_takes_layers_until_it_has_passed_its_share(self):
        """The head is 0.78 of a layer, so with 16 layers the shares end at 4.2, 8.4 and 12.6."""
        for layers, stages, dealt in (16, 4, [5, 4, 4, 3]), (6, 2, [4, 2]), (4, 4, [1, 1, 1, 1]):
            config = {**LLAMA, "num_hidden_layers": layers}
            plan = cost(NANOTRON, f"--mesh=pp={stages}", config=config)["plan"]
            self.assertEqual([stage["layers"] for stage in plan["stages"]], dealt)

    def test_it_shards_only_the_optimizers_state(self):
        self.assertIn("nanotron has no --zero 3", refusal(NANOTRON, *FSDP))
        plans = cost(NANOTRON, "--plan=8")["search"]["plans"]
        self.assertLessEqual(max(plan["zero"] for plan in plans), 1)


class Offloading(Case):
    def test_the_state_leaves_the_device_and_the_gradients_cross_pcie(self):
        flags = [*MEGATRON, "--mesh=dp=8", "--zero=1"]
        kept, moved = cost(*flags), cost(*flags, "--offload-optimizer")
        saved = kept["total"]["peak_bytes"] - moved["total"]["peak_bytes"]
        self.assert_near(saved, 12 * PARAMS / 8)
        self.assertGreater(moved["plan"]["update_us"], 6 * PARAMS / 8 / 64e3)


class NarrowProducts(Case):
    def test_each_recipe_keeps_its_copies_of_the_layers_but_not_of_the_head(self):
        copies = [
            ("h100", "fp8", 2),
            ("b200", "fp8", 1),
            ("b200", "mxfp8", 2 * (1 + 1 / 32)),
            ("b200", "nvfp4", 2 * (1 / 2 + 1 / 16)),
        ]
        for gpu, recipe, size in copies:
            with self.subTest(gpu=gpu, recipe=recipe):
                peak = cost(*MEGATRON, f"--device={gpu}", f"--matmul={recipe}")["peak"]
                self.assert_near(peak["parameters"] - 2 * PARAMS, size * LAYERS * LINEAR)

    def test_a_saved_input_is_narrow_unless_attention_needs_it_too(self):
        """Those of q, gate and down lose a byte, and that of o gains one."""
        wide, narrow = (cost(*MEGATRON, f"--matmul={m}")["total"] for m in ("float", "fp8"))
        spared = LAYERS * 8 * SEQ * (2 * HIDDEN + FFN - HIDDEN)
        self.assert_near(wide["saved_bytes"] - narrow["saved_bytes"], spared, 0.02)

    def test_narrower_is_faster_but_never_by_the_peaks_ratio(self):
        for config in LLAMA, MIXTURE:
            wide, byte, nibble = (
                cost(*MEGATRON, "--device=b200", f"--matmul={m}", config=config)["total"]["time_us"]
                for m in ("float", "mxfp8", "nvfp4")
            )
            self.assertTrue(wide / 2 < byte < wide and byte / 2 < nibble < byte)

    def test_a_gpu_without_the_unit_says_so_and_gains_nothing(self):
        flags = ["-", "--device=a100", "--matmul=fp8", "--dim=batch=1,seq=512"]
        said = harness.run("gcost", *flags, stdin=json.dumps(LLAMA)).stderr
        self.assertIn("no tensor cores for --matmul fp8", said)
        wide, narrow = (cost("--device=a100", f"--matmul={m}")["total"] for m in ("float", "fp8"))
        self.assertEqual(wide, narrow)


class Megatron(Case):
    def test_its_loss_holds_the_logits_and_one_copy_in_f32(self):
        small, large = (
            cost(*MEGATRON, config={**LLAMA, "vocab_size": size})["peak"]
            for size in (4 * VOCABULARY, 8 * VOCABULARY)
        )
        grown = sum(large[use] - small[use] for use in ("activations", "temporaries"))
        self.assert_near(grown, 6 * 8 * SEQ * 4 * VOCABULARY)

    def test_it_deals_layers_by_their_number(self):
        for stages, layers in (2, [3, 3]), (4, [1, 2, 2, 1]):
            plan = cost(*MEGATRON, f"--mesh=pp={stages}")["plan"]
            self.assertEqual([stage["layers"] for stage in plan["stages"]], layers)

    def test_chunks_may_be_uneven_and_the_ends_may_be_chunks(self):
        plain = cost(*MEGATRON, "--mesh=pp=2")
        for layers, chunks in (9, 4), (6, 4):
            config = {**LLAMA, "num_hidden_layers": layers}
            report = cost(*MEGATRON, "--mesh=pp=2", f"--interleave={chunks}", config=config)
            self.assertEqual(report["plan"]["interleave"], chunks)
        self.assertEqual(report["plan"]["model_params"], plain["plan"]["model_params"])
        self.assertEqual([stage["layers"] for stage in report["plan"]["stages"]], [4, 4])
        self.assertIn("'Et*0|(t*1|)*6,t*0,L'", json.dumps(report["plan"]))

    def test_its_script_is_told_the_recipe_and_the_groups(self):
        flags = ["--mesh=dp=8,tp=2", "--sequence-parallel", "--zero=1", "--shard-group=4"]
        told = json.dumps(cost(*MEGATRON, *flags, "--matmul=fp8")["plan"])
        for flag in "--fp8-recipe tensorwise", "--tp-comm-overlap", "optimizer-instances 2":
            self.assertIn(flag, told)

    def test_tp_overlap_hides_some_and_never_all(self):
        flags = [*MEGATRON, "--mesh=tp=4", "--sequence-parallel"]
        off, on = (cost(*flags, f"--tp-overlap={it}")["plan"] for it in ("off", "on"))
        self.assertTrue(0.2 < on["tp_exposed_us"] / off["tp_exposed_us"] < 0.8)
        self.assertEqual(on["compute_us"], off["compute_us"])
        self.assertIn("needs --framework megatron", refusal("--mesh=tp=4", "--tp-overlap=on"))
        implied = (it for it in flags if it != "--sequence-parallel")
        self.assertEqual(cost(*implied, "--tp-overlap=on")["plan"], on)

    def test_small_experts_wait_for_the_host_unless_a_graph_launches_them(self):
        eager, graph = (
            cost(*MEGATRON, f"--launch={it}", config=MIXTURE, batch=1, seq=256)["phase_time_us"]
            for it in ("eager", "graph")
        )
        self.assertGreater(eager["forward"], 2 * graph["forward"])


if __name__ == "__main__":
    unittest.main()
