"""Megatron-LM as its users tune it, against the arithmetic of its tensors and published ratios."""

import json
import unittest

import harness

HIDDEN, FFN, EXPERTS, PICKS, LAYERS, VOCABULARY, SEQ = 4096, 1024, 64, 8, 4, 8192, 4096
HEADS = 32
MIXTURE = {
    "model_type": "mixtral",
    "hidden_size": HIDDEN,
    "intermediate_size": FFN,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": HEADS,
    "num_local_experts": EXPERTS,
    "num_experts_per_tok": PICKS,
    "vocab_size": VOCABULARY,
}
DENSE = {**MIXTURE, "model_type": "llama", "num_local_experts": None, "num_experts_per_tok": None}
DENSE = {key: value for key, value in DENSE.items() if value}
# DeepSeek-V3's own sizes.
DEEPSEEK = {"model_type": "deepseek_v3", "num_hidden_layers": 4, "first_k_dense_replace": 3}
ROWS_BYTES = SEQ * PICKS * HIDDEN * 2
H100_BYTES_PER_US = 3350e3
MEGATRON = "--framework megatron --mixed-precision --micro-batch 1 "


def cost(flags, config=MIXTURE, batch=16, framework=MEGATRON):
    dims = {"batch": batch, "seq": SEQ}
    return harness.cost("-", *(framework + flags).split(), dims=dims, stdin=json.dumps(config))


def refusal(flags, config=MIXTURE):
    return harness.run("gcost", "-", *flags.split(), stdin=json.dumps(config), status=2).stderr


def time_of(report, op, phase="fwd"):
    return sum(row[phase]["time_us"] for row in report["ops"] if row["op"] == op)


class Case(unittest.TestCase):
    def assert_near(self, actual, expected, tolerance=0.01):
        self.assertAlmostEqual(actual / expected, 1, delta=tolerance)


class Memory(Case):
    def test_modules_spare_the_norms_results_and_the_experts_activation(self):
        plain, lean = (cost(f"--mesh dp=8,ep=8 --recompute {it}") for it in ("none", "modules"))
        spared = plain["total"]["saved_bytes"] - lean["total"]["saved_bytes"]
        self.assert_near(spared, LAYERS * SEQ * 2 * (2 * HIDDEN + PICKS * FFN), 0.02)
        self.assertEqual(time_of(lean, "dispatch", "total"), time_of(plain, "dispatch", "total"))
        self.assertIn("--recompute-modules layernorm moe_act --micro", lean["plan"]["launch_flags"])

    def test_latent_attention_keeps_its_latents_and_not_its_heads(self):
        """Queries and keys of 192, and the product that the values are a part of."""
        dense = {**DEEPSEEK, "num_hidden_layers": 2, "num_nextn_predict_layers": 0}
        plain, lean = (cost(f"--recompute {it}", dense) for it in ("none", "modules"))
        spared = plain["total"]["saved_bytes"] - lean["total"]["saved_bytes"]
        norms = 2 * 7168 + 1536 + 512
        self.assert_near(spared, 2 * SEQ * 2 * (128 * (192 + 192 + 256) + norms), 0.02)
        self.assertIn("layernorm mla_up_proj", lean["plan"]["launch_flags"])

    def test_a_precision_aware_optimizer_has_8_bytes_of_state_and_2_of_gradient(self):
        plan = cost("--mesh dp=8 --zero 1 --precision-aware", DENSE)["plan"]
        wide = cost("--mesh dp=8 --zero 1", DENSE)["plan"]["stages"][0]
        stage, params = plan["stages"][0], plan["model_params"]
        self.assert_near(stage["optimizer_state"], 8 * params / 8)
        self.assert_near(wide["gradients"] - stage["gradients"], 2 * params)
        self.assertIn("needs --framework megatron", refusal("--precision-aware --mixed-precision"))

    def test_the_distributed_optimizer_keeps_no_wide_copy_of_8_bit_weights(self):
        linear, ends = LAYERS * (4 * HIDDEN**2 + 3 * HIDDEN * FFN), 2 * VOCABULARY * HIDDEN
        for recipe, size in ("fp8", 1), ("mxfp8", 2 + 2 / 32), ("nvfp4", 2 + 1 + 2 / 16):
            report = cost(f"--device b200 --mesh dp=8 --zero 1 --matmul {recipe}", DENSE)
            self.assert_near(report["peak"]["parameters"], size * linear + 2 * ends)
            told = "--fp8-param-gather" in report["plan"]["launch_flags"]
            self.assertEqual(told, recipe != "nvfp4")


class Advice(Case):
    MESH = "--mesh dp=8,ep=8 --zero 1 "

    def test_a_step_is_costed_as_given_and_told_the_least_with_which_it_fits(self):
        plain = cost(self.MESH)["total"]
        sets = ["none", "modules", "modules --precision-aware", "full --precision-aware"]
        needs = [
            cost(f"{self.MESH} --expandable-segments --recompute {it}")["total"] for it in sets
        ]
        for fuller, flags, leaner in zip(needs, sets[1:], needs[1:], strict=False):
            limit = (fuller["allocated_bytes"] + leaner["reserved_bytes"]) // 2
            report = cost(f"{self.MESH} --memory {limit}")
            total, advice = report["total"], report["advice"][0]
            self.assertFalse(total["fits"])
            self.assertEqual(total["peak_bytes"], plain["peak_bytes"])
            self.assertEqual(advice["flags"], f"--expandable-segments --recompute {flags}")
            self.assertEqual(advice["time_us"], leaner["time_us"])

    def test_a_dense_model_gets_the_same_advice(self):
        peak = cost("--mesh dp=8", DENSE)["total"]["peak_bytes"]
        report = cost(f"--mesh dp=8 --memory {peak}", DENSE)
        self.assertFalse(report["total"]["fits"])
        self.assertIn("--recompute modules", report["advice"][0]["flags"])


class Launching(Case):
    def test_a_search_proposes_only_what_the_trainer_runs(self):
        trainer = "--framework trainer --mixed-precision --plan 4 "
        (plan,) = cost(trainer, DENSE, framework="")["search"]["plans"]
        self.assertEqual(plan["dp"], 4)
        self.assertNotEqual(plan["zero"], 1)
        (named,) = cost(trainer + "--mesh tp=2 --zero 1", DENSE, framework="")["search"]["plans"]
        self.assertEqual((named["tp"], named["zero"]), (2, 1))

    def test_shares_that_a_framework_refuses_are_warned_of(self):
        def warnings(mesh):
            flags = f"{MEGATRON} --mesh {mesh} --dim batch=16,seq={SEQ}".split()
            return harness.run("gcost", "-", *flags, stdin=json.dumps(DENSE)).stderr

        self.assertRegex(warnings("dp=6"), "dp=6 does not divide the batch of 16.*ask for 18")
        self.assertIn("cp=3 does not divide half the length of 4096", warnings("cp=3"))
        self.assertEqual(warnings("dp=4,cp=4"), "")


class SlowestGpu(Case):
    """The largest of 8 normal values is 1.42 deviations above their mean; that of 32 is 2.07."""

    def test_an_ep_group_waits(self):
        for n, share in (8, 0.03 * 1.42), (32, 0.03 * 2.07):
            report = cost(f"--device gb200 --launch graph --mesh dp={n},ep={n}", batch=n)
            wire_us = 2 * (time_of(report, "dispatch") + time_of(report, "combine"))  # And back.
            wait_us = report["plan"]["ep_exposed_us"] - wire_us
            self.assertAlmostEqual(wait_us / report["plan"]["compute_us"], share, delta=0.005)

    def test_a_tp_group_waits_only_beyond_eight_gpus(self):
        for n, share in (8, 0), (32, 0.03 * (2.07 - 1.42)):
            report = cost(f"--device gb200 --launch graph --mesh tp={n}", DENSE, 1, "--train ")
            wait_us = report["plan"]["tp_exposed_us"] - report["total"]["comm_us"]
            self.assertAlmostEqual(wait_us / report["plan"]["compute_us"], share, delta=0.002)

    def test_fsdp_in_one_node_loses_no_more_than_its_collectives(self):
        report = cost("--mesh dp=8 --zero 3 --launch graph", DENSE, 128, "--train ")
        self.assertLess(report["plan"]["dp_exposed_us"], report["total"]["comm_us"])


class Experts(Case):
    def test_deepep_sends_a_token_once_to_each_other_node(self):
        """Each of four nodes has none of a token's eight picks with a chance near 0.75 ** 8."""
        deepep, nccl = (
            cost(f"--mesh dp=32,ep=32 {it}", batch=32) for it in ("", "--ep-exchange all-to-all")
        )
        wire_us = LAYERS * SEQ * HIDDEN * 2 * 3 * (1 - 0.75**8) / 50e3
        self.assertTrue(wire_us < time_of(deepep, "combine") < 1.6 * wire_us)
        self.assertGreater(time_of(nccl, "combine"), LAYERS * ROWS_BYTES * 3 / 4 / 50e3)
        self.assertIn("flex --moe-enable-deepep", deepep["plan"]["launch_flags"])
        self.assertIn("type alltoall", nccl["plan"]["launch_flags"])

    def test_an_interleaved_pipeline_hides_most_of_the_exchange_and_never_all(self):
        mesh = "--mesh dp=8,pp=2,ep=8 --interleave 2 "
        on, off = (cost(mesh + it)["plan"] for it in ("", "--ep-overlap off"))
        self.assertTrue(0.1 < on["ep_exposed_us"] / off["ep_exposed_us"] < 0.5)
        self.assertIn("--overlap-moe-expert-parallel-comm", on["launch_flags"])

    def test_what_megatron_cannot_overlap_is_not(self):
        for flags in "pp=2,ep=8", "pp=2,ep=8 --interleave 2 --recompute full":
            self.assertNotIn(
                "-moe-expert-parallel", cost(f"--mesh dp=8,{flags}")["plan"]["launch_flags"]
            )
            said = refusal(f"{MEGATRON} --mesh dp=8,{flags} --ep-overlap on")
            self.assertIn("--ep-overlap needs", said)
        for gpu, overlaps in ("h100", False), ("b200", True):
            plan = cost(f"--device {gpu} --mesh dp=4,tp=2,pp=2,ep=8 --interleave 2")["plan"]
            self.assertEqual("-moe-expert-parallel" in plan["launch_flags"], overlaps)

    def test_rows_that_arrive_are_sorted_by_expert(self):
        """Eight experts get as many rows either way; under ep, they are copied in and out."""
        few = {**MIXTURE, "num_local_experts": 8}
        alone = time_of(cost("--mesh dp=8 --launch graph", few), "grouped_matmul")
        routed = time_of(cost("--mesh dp=8,ep=8 --launch graph"), "grouped_matmul")
        copies_us = LAYERS * 2 * 2 * ROWS_BYTES / H100_BYTES_PER_US
        self.assertTrue(0.8 * copies_us < routed - alone < 1.5 * copies_us)

    def test_cp_does_not_spare_a_mixture_its_sort(self):
        """Half of each of two samples is as many rows as one, whose results are gathered back."""
        torch = "--train --mixed-precision --mask none --launch graph "
        whole = cost("--mesh dp=1", batch=1, framework=torch)
        halves = cost("--mesh cp=2", batch=2, framework=torch)
        more_us = time_of(halves, "grouped_matmul") - time_of(whole, "grouped_matmul")
        self.assertGreater(more_us, 0.8 * LAYERS * 2 * ROWS_BYTES / H100_BYTES_PER_US)

    def test_the_last_bias_of_experts_takes_68_bytes_for_each_element(self):
        oss = {**MIXTURE, "model_type": "gpt_oss", "head_dim": 128}
        plain, biased = (cost("--mesh dp=8,ep=8 --launch graph", it) for it in (MIXTURE, oss))
        more_us = sum(
            sign * time_of(it, "grouped_matmul", "total") for sign, it in ((1, biased), (-1, plain))
        )
        least_us = LAYERS * 68 * ROWS_BYTES / 2 / H100_BYTES_PER_US
        self.assertTrue(0.9 * least_us < more_us < 1.5 * least_us)

    def test_tp_splits_the_tokens_of_a_mixture(self):
        """Megatron-LM's MoELayer raises an error otherwise."""
        self.assertTrue(cost("--mesh tp=2")["plan"]["sequence_parallel"])
        self.assertFalse(cost("--mesh tp=2", DENSE)["plan"]["sequence_parallel"])

    def test_a_plan_s_flags_give_its_time(self):
        small = {
            **MIXTURE,
            "intermediate_size": 8192,
            "num_local_experts": 8,
            "num_experts_per_tok": 2,
        }
        trains = "--framework megatron --mixed-precision "
        plans = cost("--plan 8 --mesh tp=2,pp=2,cp=1", small, 4, trains)["search"]["plans"]
        self.assertTrue(any(plan["interleave"] > 1 and plan["ep"] > 1 for plan in plans))
        for plan in plans:
            self.assertTrue(plan["sequence_parallel"])
            again = cost(plan["flags"], small, 4, trains)
            self.assertEqual(again["plan"]["time_us"], plan["time_us"])


class MoreTokens(Case):
    def test_deepseek_s_module_is_a_sparse_layer_a_projection_and_two_norms(self):
        config = {**DEEPSEEK, "num_nextn_predict_layers": 1}
        mesh = "--mesh dp=16,ep=16 --recompute none "
        trained, without = (cost(mesh + it, config) for it in ("", "--mtp 0"))
        deeper = cost(mesh + "--mtp 0", {**config, "num_hidden_layers": 5})
        joining = 2 * 7168**2 + 2 * 7168
        self.assertEqual(trained["plan"]["model_params"], deeper["plan"]["model_params"] + joining)
        more = trained["total"]["matmul_flops"] - deeper["total"]["matmul_flops"]
        self.assert_near(more, 6 * SEQ * 7168 * (2 * 7168 + 129280))
        torch = cost(mesh, config, framework="")
        self.assertEqual(torch["plan"]["model_params"], without["plan"]["model_params"])

    def test_nemotron_runs_one_block_twice(self):
        config = {"model_type": "nemotron_h", "hybrid_override_pattern": "M*ME"}
        config |= {"num_hidden_layers": 4, "num_nextn_predict_layers": 1, "vocab_size": VOCABULARY}
        none, once, twice = (cost(it, config, 1) for it in ("--mtp 0", "--mtp 1", ""))
        self.assertEqual(once["total"]["params"], twice["total"]["params"])
        flops = [it["total"]["matmul_flops"] for it in (none, once, twice)]
        self.assertEqual(flops[2] - flops[1], flops[1] - flops[0])

    def test_the_last_chunk_makes_room_as_in_nvidia_s_layout(self):
        config = {**DEEPSEEK, "num_hidden_layers": 13, "num_nextn_predict_layers": 1}
        flags = cost("--mesh pp=4 --recompute none", config, 4)["plan"]["launch_flags"]
        self.assertIn("'Et*4|(t*4|)*2,t*1,mL'", flags)
        self.assertIn("--mtp-num-layers 1", flags)


class Kernels(Case):
    def test_blackwell_ultra_s_attention_gains_from_its_exponentials(self):
        """aiconfigurator timed causal prefills with heads of 64 at 0.74 of the B200's time."""
        graph = "graph @a(%q: bf16[4,32,8192,64]) {\n"
        graph += "%y = attention %q, %q, %q {causal = true}\nret %y\n}\n"
        b200, b300 = (
            harness.cost("-", f"--device={gpu}", stdin=graph)["total"]["time_us"]
            for gpu in ("b200", "b300")
        )
        self.assert_near(b300 / b200, 0.74, 0.1)

    def test_a_mixer_s_tensors_are_turned_unless_there_is_one_sample(self):
        config = {"model_type": "nemotron_h", "hybrid_override_pattern": "MM"}
        config |= {"num_hidden_layers": 2, "vocab_size": VOCABULARY}
        flags = "--mixed-precision --launch graph --framework "
        megatron, torch = (
            [time_of(cost(it, config, batch, flags), "selective_scan") for batch in (1, 2)]
            for it in ("megatron", "pytorch")
        )
        copies_us = 2 * 2 * 2 * SEQ * 2 * (3 * 128 * 64 + 2 * 8 * 128) / H100_BYTES_PER_US
        self.assert_near(megatron[0], torch[0], 0.05)
        self.assert_near(megatron[1] - torch[1], copies_us, 0.3)


if __name__ == "__main__":
    unittest.main()
