"""Predictions, causes, replay and calibration, on traces of a simulated host and GPU."""

import json
import tempfile
import unittest
from pathlib import Path

import harness
from profile_writer import COMM, COMPUTE, H100, Program, training

TYPES = {"bf16": "c10::BFloat16", "f32": "float", "i64": "long int", "f8": "c10::Float8_e4m3fn"}
# Devices that differ from an H100 only in memory, on which a large copy takes as much longer.
SLOW_MEMORY = {"name": "slow", "base": "h100", "mem_bytes_per_s": 3.35e12 / 4}
FAST_MEMORY = {"name": "fast", "base": "h100", "mem_bytes_per_s": 3.35e12 * 1.25}
LARGE = [16384, 16384]
GATHERER = "void at::native::elementwise_kernel<128, 4, Functor>(int)"
LISTS = "void at::native::(anonymous namespace)::multi_tensor_apply_kernel<Functor<float>>(int)"


class Tensor:
    def __init__(self, dims, dtype="bf16", strides=None):
        self.dims, self.dtype = list(dims), dtype
        self.strides = strides or [count(dims[axis + 1 :]) for axis in range(len(dims))]


def count(dims):
    return dims[0] * count(dims[1:]) if dims else 1


def inputs(*arguments):
    """As the profiler records them. A tuple is a list of tensors."""

    def each(a):
        if isinstance(a, Tensor):
            return TYPES[a.dtype], a.dims, a.strides, ""
        if isinstance(a, tuple):
            return "TensorList", [t.dims for t in a], [t.strides for t in a], ""
        if a is None:
            return "", [], [], ""
        return "ScalarList" if isinstance(a, list) else "Scalar", [], [], str(a)

    keys = ("Input type", "Input Dims", "Input Strides", "Concrete Inputs")
    return dict(zip(keys, map(list, zip(*map(each, arguments), strict=True)), strict=True))


def call(program, name, duration, *arguments, kernel=None, **where):
    program.op(name, duration, args=inputs(*arguments), kernel=kernel, **where)


def product(program, duration, m, k, n, dtype="bf16", kernel=None):
    call(program, "aten::mm", duration, Tensor([m, k], dtype), Tensor([k, n], dtype), kernel=kernel)


def relu(program, duration, **where):
    call(program, "aten::relu", duration, Tensor(LARGE), **where)


class Case(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def cost(self, program, *flags, **members):
        self.report = harness.cost(program.write(self.folder / "trace.json", **members), *flags)
        return self.report["trace"]

    def device(self, figures):
        path = self.folder / f"{figures['name']}.json"
        path.write_text(json.dumps(figures))
        return f"--device={path}"

    def assert_near(self, found, expected, share):
        self.assertAlmostEqual(found, expected, delta=share * expected)


class Predictions(Case):
    def test_ops_take_what_their_arithmetic_or_their_traffic_allows(self):
        """An H100 does about 700 TFLOP/s in bf16, and moves about 3 TB/s."""
        square, gibibyte_us = Tensor([8192, 8192]), 2**30 / 3e6
        narrow, scale = Tensor([8192, 8192], "f8"), Tensor([], "f32")
        heads = Tensor([4, 8192, 16, 128])
        scores_us = 4 * 4 * 16 * 8192**2 * 128 / 2 / 350e6  # FlashAttention 2 is half as fast.
        cases = {
            "aten::mm": (2 * 8192**3 / 700e6, square, square),
            "aten::_scaled_mm": (2 * 8192**3 / 1400e6, narrow, narrow, scale, scale),
            "aten::_grouped_mm": (2 * 8192**3 / 650e6, square, Tensor([8, 8192, 8192])),
            "flash_attn::_flash_attn_forward": (scores_us, heads, heads, heads, 0.0, 0.1, True, -1),
            "flash_attn::_flash_attn_backward": (
                2.7 * scores_us,  # Five products in place of two, at a lower rate.
                *[heads] * 5,
                Tensor([4, 16, 8192], "f32"),
                *[heads] * 3,
                *(0.0, 0.1, True, -1),
            ),
            "triton_tem_fused_addmm_0": (2 * 8192**3 / 700e6, Tensor([8192]), *[square] * 3),
            "aten::add": (1.5 * gibibyte_us, Tensor(LARGE), Tensor(LARGE), 1),
            "aten::fill_": (0.5 * gibibyte_us, Tensor(LARGE), 0),
            "aten::copy_": (1.5 * gibibyte_us, Tensor(LARGE), Tensor(LARGE, "f32"), False),
            "aten::sum": (0.5 * gibibyte_us, Tensor(LARGE), [1], False),
            "aten::_foreach_add_": (3 * gibibyte_us, (Tensor(LARGE),), (Tensor(LARGE),), 1),
            "aten::special_bessel_j0": (gibibyte_us, Tensor(LARGE)),
            "triton_poi_fused_clone_0": (gibibyte_us, Tensor(LARGE), Tensor(LARGE), count(LARGE)),
        }
        p = Program()
        for name, (_, *arguments) in cases.items():
            call(p, name, 1000, *arguments, kernel=LISTS if "foreach" in name else GATHERER)
        trace = self.cost(p)
        self.assertEqual(trace["unpriced_us"], 0)
        for op in trace["ops"]:
            with self.subTest(op["name"]):
                self.assert_near(op["predicted_us"], cases[op["name"]][0], 0.2)

    def test_a_long_list_is_sized_by_its_grid(self):
        p = Program()
        with p.call("aten::_foreach_mul_", args=inputs((), 0.9)):
            for _ in range(20):
                p.run(LISTS, 60, p.runtime("cudaLaunchKernel"), args={"grid": [320, 1, 1]})
        self.assert_near(self.cost(p)["predicted_us"], 20 * 320 * 65536 * 8 / 3e6, 0.15)

    def test_a_fused_optimizer_moves_the_states_that_its_options_ask_for(self):
        weights, gibibyte_us = (Tensor(LARGE),), 2**30 / 3e6
        adam = [weights] * 6 + [0.1, 0.9, 0.99, 0.0, 0.0]
        for name, arguments, passes in (
            ("aten::_fused_sgd_", [weights, weights, (), 0.0, 0.0], 3),
            ("aten::_fused_sgd_", [weights, weights, weights, 0.0, 0.9], 5),
            ("aten::_fused_adam_", [*adam, False], 7),
            ("aten::_fused_adam_", [*adam, True], 9),
        ):
            p = Program()
            call(p, name, 1000, *arguments, kernel=LISTS)
            self.assert_near(self.cost(p)["predicted_us"], passes * gibibyte_us, 0.12)

    def test_generated_dropout_is_slow_only_where_it_draws(self):
        """Philox takes about 100 instructions, and an H100 does 33 million in a microsecond."""
        x, mask = Tensor([100_000_000]), Tensor([100_000_000], "f8")
        for seeds, expected_us in (([Tensor([3], "i64")], 1e10 / 33e6), ([], 5e8 / 3e6)):
            p = Program()
            call(p, "triton_poi_fused_native_dropout_0", 500, *seeds, x, mask, x, 100_000_000)
            self.assert_near(self.cost(p)["predicted_us"], expected_us, 0.25)

    def test_copies_are_summed_apart_from_kernels(self):
        p = Program()
        relu(p, 360)
        copy = "Memcpy DtoD (Device -> Device)"
        with p.call("aten::copy_", args=inputs(Tensor(LARGE), Tensor(LARGE))):
            ids = p.runtime("cudaMemcpyAsync")
            p.run(copy, 400, ids, category="gpu_memcpy", args={"bytes": 2**29})
        trace = self.cost(p)
        self.assertEqual((trace["measured_us"], trace["copies"]["measured_us"]), (360, 400))
        self.assertEqual(sum(op["measured_us"] for op in trace["ops"]), 360)
        for sums in trace, trace["copies"]:
            self.assert_near(sums["predicted_us"], 2**30 / 3e6, 0.1)

    def test_a_graph_is_not_blamed_on_record_shapes(self):
        p = Program()
        p.run("gemm", 100, p.runtime("cudaGraphLaunch"))
        self.cost(p)
        said = " ".join(self.report["assumptions"])
        self.assertIn("CUDA graphs, 100%", said)
        self.assertNotIn("record_shapes", said)

    def test_a_collective_is_priced_by_its_message(self):
        p = Program()
        message = {"In msg nelems": 2**29, "Group size": 8, "dtype": "BFloat16"}
        with p.call("record_param_comms", args=message | {"Collective name": "allreduce"}):
            p.run("ncclDevKernel_AllReduce_Sum_bf16_RING_LL", 4000, p.runtime("cudaLaunchKernel"))
        # Each GPU sends 7/4 of a GiB over links of 450 GB/s.
        self.assert_near(self.cost(p)["predicted_us"], 1.75 * 2**30 / 450e3, 0.25)

    def test_what_has_no_rule_or_no_sense_is_unpriced(self):
        p = Program()
        call(p, "mine::solver", 700, Tensor(LARGE))
        call(p, "aten::mm", 50, Tensor([-1, 4]), Tensor([2**62, 2**62]))
        call(p, "aten::add", 50, Tensor([3, 5]), Tensor([7]))
        call(p, "aten::cudnn_convolution", 50, Tensor([0, 3, 8, 8]), None, [2**70])
        trace = self.cost(p)
        self.assertEqual((trace["unpriced_us"], trace["predicted_us"]), (850, 0))

    def test_an_unknown_gpu_is_described_by_its_properties(self):
        p = Program()
        relu(p, 360)
        half = H100 | {"name": "Prototype", "numSms": 66, "computeMajor": 9, "computeMinor": 0}
        whole = self.cost(p)["predicted_us"]
        self.assertGreater(self.cost(p, deviceProperties=[half])["predicted_us"], 1.4 * whole)
        part = half | {"name": "NVIDIA H100 80GB HBM3 MIG 4g.40gb"}
        self.assert_near(self.cost(p, deviceProperties=[part])["predicted_us"], 2 * whole, 0.1)
        self.assertIn("not in gir's table", " ".join(self.report["assumptions"]))


class Causes(Case):
    def first(self, program):
        """Among sound products that take far longer."""
        for _ in range(10):
            product(program, 1550, 8192, 8192, 8192)
        trace = self.cost(program)
        self.causes = {cause["name"]: cause["gain_us"] for cause in trace["causes"]}
        return trace["ops"][0]["name"], trace["ops"][0]["cause"]

    def test_one_slow_call_among_many(self):
        p = Program()
        for i in range(20):
            relu(p, 1360 if i == 7 else 360)
        self.assertEqual(self.first(p), ("aten::relu", None))
        self.assert_near(self.report["trace"]["ops"][0]["gain_us"], 1000, 0.05)
        self.assertEqual(self.causes, {})

    def test_unaligned_sizes(self):
        p = Program()
        product(p, 5000, 8192, 768, 50257)
        self.assertEqual(self.first(p), ("aten::mm", "unaligned sizes"))
        self.assert_near(self.causes["unaligned sizes"], 5000 - 2 * 8192 * 768 * 50257 / 650e6, 0.1)

    def test_f32_without_tf32_is_told_by_the_kernel(self):
        for kernel, causes in (("f32f32_f32f32", ["f32 without TF32"]), ("f32f32_tf32f32", [])):
            p = Program()
            product(p, 2700, 4096, 4096, 4096, "f32", f"sm90_xmma_gemm_{kernel}")
            self.first(p)
            self.assertEqual(list(self.causes), causes)

    def test_a_cause_keeps_its_part_of_a_call_that_is_slower_than_it_explains(self):
        """An H100 does about 50 TFLOP/s in f32, and 350 in TF32."""
        p, flops = Program(), 2 * 8192**3
        product(p, 100000, 8192, 8192, 8192, "f32")
        self.assertEqual(self.first(p), ("aten::mm", None))
        self.assert_near(self.causes["f32 without TF32"], flops / 50e6 - flops / 350e6, 0.15)

    def test_fallback_attention(self):
        p = Program()
        scores = Tensor([4, 32, 2048, 2048])
        call(p, "aten::bmm", 450, Tensor([128, 2048, 64]), Tensor([128, 64, 2048]))
        call(p, "aten::mul", 720, scores, 0.125)
        call(p, "aten::_softmax", 1100, scores, -1, False)
        call(p, "aten::bmm", 400, Tensor([128, 2048, 2048]), Tensor([128, 2048, 64]))
        self.assertEqual(self.first(p), ("aten::_softmax", "fallback attention"))
        fused_us = 4 * 128 * 2048**2 * 64 / 450e6
        self.assert_near(self.causes["fallback attention"], 2670 - fused_us, 0.1)

    def test_nchw_in_16_bits(self):
        last = [64 * 112 * 112, 1, 64 * 112, 64]
        for strides, duration, causes in ((None, 1200, ["NCHW in 16 bits"]), (last, 450, [])):
            p = Program()
            x, weight = Tensor([256, 64, 112, 112], strides=strides), Tensor([64, 64, 3, 3])
            call(p, "aten::cudnn_convolution", duration, x, weight, [1, 1], [1, 1], [1, 1], 1)
            self.first(p)
            self.assertEqual(list(self.causes), causes)

    def test_an_unfused_optimizer_if_it_has_a_fused_form(self):
        weight = Tensor(LARGE, "f32")
        passes = {"mul_": 1, "lerp_": 2, "addcmul_": 3, "sqrt": 1, "div": 1, "addcdiv_": 3}
        for optimizer, causes in (("AdamW", ["unfused optimizer"]), ("RMSprop", [])):
            p = Program()
            with p.range(f"Optimizer.step#{optimizer}.step"):
                for name, operands in passes.items():
                    call(p, f"aten::{name}", 355 * (operands + 1), *[weight] * operands)
            self.first(p)
            self.assertEqual(list(self.causes), causes)


class Replay(Case):
    def step_us(self, program, *flags):
        self.cost(program, *flags)
        return self.report["total"]["time_us"]

    def steps(self, body):
        p = Program()
        for step in range(3):
            with p.range(f"ProfilerStep#{step}"):
                body(p)
        return p

    def test_the_recording_gpu_gives_the_recorded_step(self):
        for p in (training(loader_us=1500), training(reads_loss=False), training(marks=False)):
            self.assert_near(self.step_us(p, "--device=h100"), self.cost(p)["step_us"], 1e-9)

    def test_the_host_keeps_its_time_around_a_synchronisation(self):
        def body(p):
            p.now += 5000
            relu(p, 1000)
            p.synchronize()

        p = self.steps(body)
        self.assert_near(self.step_us(p, self.device(SLOW_MEMORY)), 5000 + 4000, 0.02)
        self.assert_near(self.step_us(p, "--launch=graph"), 1000, 0.01)

    def test_a_host_that_runs_ahead_hides_behind_the_gpu(self):
        def body(p):
            p.now += 3000
            relu(p, 2000)

        p = self.steps(body)
        self.assert_near(self.step_us(p, self.device(SLOW_MEMORY)), 8000, 0.02)
        self.assert_near(self.step_us(p, self.device(FAST_MEMORY)), 3030, 0.02)

    def test_the_profilers_share_of_the_host_is_taken_out(self):
        def body(p):
            for _ in range(20):
                with p.call("aten::view"):
                    p.now += 9
                relu(p, 5)
            p.now += 2000

        # Each of 40 ops is taken to cost 1.4 views of 10 us. The pause is the program's own.
        trace = self.cost(self.steps(body))
        self.assert_near(trace["unprofiled_us"], trace["step_us"] - 40 * 14, 0.01)

    def test_a_comparison_says_if_the_profiler_cost_one_side_more(self):
        def recorded(name, view_us):
            def body(p):
                for _ in range(20):
                    with p.call("aten::view"):
                        p.now += view_us
                    relu(p, 5)

            return self.steps(body).write(self.folder / name)

        light, heavy = recorded("light.json", 0), recorded("heavy.json", 12)
        self.assertIn("Without it", harness.run("gcost", light, "--diff", heavy).stdout)
        self.assertNotIn("Without it", harness.run("gcost", heavy, "--diff", heavy).stdout)

    def test_waiting_for_room_in_the_queue_is_not_the_hosts_work(self):
        def body(p):
            for _ in range(20):
                with p.call("aten::relu", args=inputs(Tensor(LARGE))):
                    blocked_us = max(p.gpu_done() - p.now - 8000, 10)
                    p.run("relu", 1000, p.runtime("cudaLaunchKernel", blocked_us))

        self.assert_near(self.step_us(self.steps(body), self.device(FAST_MEMORY)), 16000, 0.02)

    def test_streams_overlap_unless_one_waits_for_an_event(self):
        def body(p, waits):
            relu(p, 1000, stream=COMM)
            product(p, 2000, 8192, 8192, 8192)
            if waits:
                p.runtime("cudaStreamWaitEvent")
            call(p, "aten::mm", 2000, Tensor([8192, 8192]), Tensor([8192, 8192]), stream=COMPUTE)
            p.synchronize()

        # The ReLU then takes 4000, and the products hardly longer.
        slow = self.device(SLOW_MEMORY)
        self.assert_near(self.step_us(self.steps(lambda p: body(p, False)), slow), 4200, 0.08)
        self.assert_near(self.step_us(self.steps(lambda p: body(p, True)), slow), 6100, 0.05)

    def test_without_shapes_it_says_so_and_scales_by_kind(self):
        p = Program(shapes=False)
        p.op("aten::relu", 1000)
        self.assert_near(self.step_us(p, self.device(SLOW_MEMORY), "--launch=graph"), 4000, 0.03)
        self.assertEqual(self.report["trace"]["unpriced_us"], 1000)
        self.assertIn("record_shapes", " ".join(self.report["assumptions"]))

    def test_devices_are_ranked(self):
        self.cost(training(), "--device=a100,b200,h100")
        rows = self.report["devices"]
        self.assertEqual([row["device"][:4] for row in rows], ["B200", "H100", "A100"])
        self.assertEqual(self.report["total"]["time_us"], rows[0]["total"]["time_us"])


class Calibration(Case):
    def record(self, name, rows, profiler_us=0, host_us=20):
        """On a GPU that does 500 TFLOP/s and moves 2.2 TB/s."""
        p = Program()
        for m in rows:
            for op, duration, operands in (
                ("aten::mm", 2 * m * 4096**2 / 500e6, [Tensor([m, 4096]), Tensor([4096, 4096])]),
                ("aten::relu", 4 * m * 16384 / 2.2e6, [Tensor([m, 16384])]),
            ):
                with p.call("aten::view"):
                    p.now += profiler_us
                with p.call(op, args=inputs(*operands)):
                    p.now += 1.4 * (1 + profiler_us) + host_us - 11
                    p.run("kernel", duration, p.runtime("cudaLaunchKernel"))
        return p, p.write(self.folder / name)

    def calibrate(self, *paths):
        path = self.folder / "mine.json"
        harness.run("gcost", *paths, "--calibrate", "-o", path)
        return path

    def test_a_file_from_some_traces_predicts_another_and_a_graph(self):
        paths = [self.record(f"{i}.json", range(i * 1024, 20000, 3072))[1] for i in (2, 3, 4)]
        mine = self.calibrate(*paths)
        other, _ = self.record("other.json", [5000, 24000])
        before, after = self.cost(other), self.cost(other, f"--device={mine}")
        self.assertLess(before["predicted_us"], 0.8 * before["measured_us"])
        self.assert_near(after["predicted_us"], after["measured_us"], 0.03)
        self.assertEqual(self.report["total"]["time_us"], after["step_us"])
        graph = "graph @g(%x: bf16[24000,16384]) {\n  %y = relu %x\n  ret %y\n}\n"
        total = harness.cost("-", f"--device={mine}", "--launch=graph", stdin=graph)["total"]
        self.assert_near(total["time_us"], 4 * 24000 * 16384 / 2.2e6, 0.03)

    def test_the_hosts_cost_is_without_the_profilers(self):
        for profiler_us, host_us in ((0, 20), (12, 20), (12, 45)):
            _, path = self.record("t.json", [4096] * 12, profiler_us, host_us)
            constants = json.loads(self.calibrate(path).read_text())["constants"]["step"]
            self.assertEqual(constants, {"host_us": host_us, "library_host_us": host_us})

    def test_traces_that_cannot_serve_are_refused(self):
        program, path = self.record("a.json", [4096])
        other = program.write(self.folder / "b.json", deviceProperties=[H100 | {"name": "L4"}])
        bare = training(shapes=False).write(self.folder / "c.json")
        for arguments, words in (
            ([path, other], "another kind of GPU"),
            ([bare], "record_shapes"),
            ([path, "--device=a100"], "cannot calibrate"),
        ):
            self.assertIn(words, harness.run("gcost", *arguments, "--calibrate", status=1).stderr)


if __name__ == "__main__":
    unittest.main()
