"""--mesh on real models: against plain runs of gcost, and against the arithmetic of ZeRO."""

import unittest

import harness

MODELS = harness.shared("onnx/models")
GPT2, RESNET = MODELS / "gpt2.default.onnx", MODELS / "resnet50.legacy.onnx"
GPT2_PARAMS, GPT2_EMBEDDING = 124_439_808, 50257 * 768


def gpt2(*flags, batch=16):
    return harness.cost(GPT2, *flags, dims={"batch": batch, "seq": 512})


def collective_us(op, elements, devices):
    text = f"graph @g(%x: f32[{elements}]) {{\n%y = {op} %x {{devices = {devices}}}\nret %y\n}}\n"
    return harness.cost("-", stdin=text)["total"]["comm_us"]


class Meshes(unittest.TestCase):
    def assert_near(self, actual, expected, tolerance):
        self.assertAlmostEqual(actual / expected, 1, delta=tolerance)

    def test_one_device_is_a_plain_run(self):
        for model, dims in (GPT2, {"batch": 16, "seq": 512}), (RESNET, {"batch": 4}):
            for flags in [], ["--train"], ["--checkpoint", "--optimizer=sgd"]:
                with self.subTest(model=model.name, flags=flags):
                    plain = harness.cost(model, *flags, dims=dims)["total"]
                    meshed = harness.cost(model, *flags, "--mesh=dp=1", dims=dims)["total"]
                    for key in "flops", "matmul_flops", "params", "kernels", "saved_bytes":
                        self.assertEqual(meshed[key], plain[key], key)
                    self.assert_near(meshed["peak_bytes"], plain["peak_bytes"], 1e-6)
                    self.assert_near(meshed["time_us"], plain["time_us"], 0.01)

    def test_replicas_sum_their_gradients_behind_the_backward_pass(self):
        alone = gpt2(*harness.BARE_STEP, batch=4)["total"]
        report = gpt2(*harness.BARE_STEP, "--mesh=dp=4")
        plan, wire_us = report["plan"], report["total"]["comm_us"]
        # Each gradient is copied into its bucket and back, at most at an H100's 3350 GB/s.
        copies_us = 4 * 4 * GPT2_PARAMS / 3350e3
        self.assertTrue(copies_us < plan["compute_us"] - alone["time_us"] < 3 * copies_us)
        self.assert_near(wire_us, collective_us("all_reduce", GPT2_PARAMS, 4), 0.3)
        # The embedding's gradient is the last to be ready, so nothing hides it.
        self.assertGreater(plan["dp_exposed_us"], collective_us("all_reduce", GPT2_EMBEDDING, 4))
        self.assertLess(plan["dp_exposed_us"], 0.75 * wire_us)

    def test_zero_moves_what_its_paper_says(self):
        """Stage 2 moves what plain data parallelism does, and stage 3 half as much again. So does
        PyTorch's stage 1, which sums whole gradients and then gathers the weights."""
        wire = [gpt2("--mesh=dp=4", f"--zero={z}")["total"]["comm_us"] for z in range(4)]
        for zero, times in (1, 1.5), (2, 1), (3, 1.5):
            self.assert_near(wire[zero], times * wire[0], 0.35)
        self.assertGreater(wire[3], 1.3 * wire[2])

    def test_hidden_communication_is_not_free(self):
        """Each of three collectives sends 3/4 of the weights, which an H100 reads at 3350 GB/s."""
        plan = gpt2("--mesh=dp=4", "--zero=3", batch=64)["plan"]
        self.assertGreater(plan["dp_exposed_us"], 3 * 0.75 * 4 * GPT2_PARAMS / 3350e3)

    def test_a_model_that_fits_is_not_sent_to_zero_for_nothing(self):
        report = gpt2("--plan=4", "--mesh=dp=4", batch=64)
        plain = gpt2("--mesh=dp=4", "--zero=0", batch=64)["total"]
        self.assertTrue(1 < plain["time_us"] / report["total"]["time_us"] < 1.02)
        self.assertEqual(report["search"]["simpler_zero"], 0)

    def test_only_sharded_gradients_are_summed_for_each_micro_batch(self):
        def wire(zero, batch):
            flags = "--mesh=dp=4", "--micro-batch=1", "--optimizer=none", f"--zero={zero}"
            return gpt2(*flags, batch=batch)["total"]["comm_us"]

        self.assert_near(wire(1, 32), wire(1, 8), 1e-9)
        self.assert_near(wire(2, 32), 4 * wire(2, 8), 1e-9)

    def test_both_ends_of_a_pipeline_hold_the_tied_embedding(self):
        stages = gpt2("--train", "--mesh=pp=4")["plan"]["stages"]
        self.assertEqual(sum(stage["layers"] for stage in stages), 12)
        held = sum(stage["parameters"] for stage in stages)
        self.assert_near(held, 4 * (GPT2_PARAMS + GPT2_EMBEDDING), 0.005)

    def test_the_parts_make_up_the_step(self):
        report = gpt2("--mesh=dp=2,tp=2,pp=2", "--zero=1", "--micro-batch=2")
        plan, total = report["plan"], report["total"]
        parts = ("compute_us", "exposed_comm_us", "bubble_us", "update_us")
        self.assertTrue(all(plan[part] > 0 for part in parts))
        self.assert_near(sum(plan[part] for part in parts), total["time_us"], 1e-9)
        bound_us = sum(total["bound_time_us"].values())
        self.assert_near(bound_us + plan["bubble_us"], total["time_us"], 0.01)
        self.assert_near(plan["tokens_per_s"], 16 * 512 / total["time_us"] * 1e6, 1e-9)
        # An H100 has 66.91 TFLOP/s in f32.
        flops = gpt2("--train")["total"]["matmul_flops"]
        self.assert_near(plan["utilisation"], flops / (8 * 66.91e6 * total["time_us"]), 1e-3)

    def test_a_fixed_batch_is_split_as_a_symbol_is(self):
        flags = "--train", "--mesh=dp=2,tp=2,pp=2", "--micro-batch=4"
        totals = []
        for fixed, left in ({"batch": 16}, {}), ({}, {"batch": 16}):
            dims = harness.dim_flags({"seq": 512, **fixed})
            text = harness.run("gopt", GPT2, *dims).stdout
            totals.append(harness.cost("-", *flags, dims=left, stdin=text)["total"])
        for key in "time_us", "comm_us", "peak_bytes", "matmul_flops":
            self.assert_near(totals[0][key], totals[1][key], 0.01)

    def test_megatron_recomputes_a_layer_to_its_end(self):
        """A Llama saves nothing after its last projection, so PyTorch would stop before that."""
        model, tokens = harness.ROOT / "docs/examples/llama3-8b.json", 1024
        flags, dims = ["--train", "--framework=megatron"], {"batch": 1, "seq": tokens}
        once, twice = (
            harness.cost(model, *flags, *more, dims=dims)["total"]["flops"]
            for more in ([], ["--checkpoint"])
        )
        weights = 2 * 4096 * (4096 + 1024) + 3 * 4096 * 14336
        self.assert_near(twice - once, 32 * tokens * (2 * weights + 4 * tokens * 4096), 0.02)

    def test_tensor_parallel_inference_speeds_up_decoding(self):
        model, dims = harness.ROOT / "docs/examples/llama3-8b.json", {"batch": 1, "seq": 1024}
        flags = "--step=decode", "--launch=graph"
        one = harness.cost(model, *flags, dims=dims)["total"]
        four = harness.cost(model, *flags, "--mesh=tp=4", dims=dims)["total"]
        self.assert_near(four["param_bytes"], one["param_bytes"] / 4, 0.001)
        self.assertGreater(four["comm_us"], 0)
        self.assertTrue(one["time_us"] / 4 < four["time_us"] < one["time_us"])


if __name__ == "__main__":
    unittest.main()
