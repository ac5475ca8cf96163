"""gcost on traces of a simulated host and GPU, in which the cause of every microsecond is known."""

import csv
import gzip
import io
import json
import subprocess
import tempfile
import unittest
from pathlib import Path

import harness
from profile_writer import AUTOGRAD, Program, training

BUSY_US = 1600 + 200 + 3500 + 200


class Case(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def save(self, program, name="trace.json", **members):
        return program.write(self.folder / name, **members)

    def cost(self, program, *flags):
        """Its `trace`, whose parts must add up."""
        self.report = harness.cost(self.save(program), *flags)
        trace = self.report["trace"]
        parts = [trace[f"{key}_us"] for key in ("compute", "exposed_comm", "copy", "idle")]
        self.assertAlmostEqual(sum(parts), trace["step_us"], places=3)
        self.assertAlmostEqual(sum(trace["idle"].values()), trace["idle_us"], places=3)
        return trace

    def text(self, *arguments):
        return harness.run("gcost", *arguments).stdout

    def assert_assumes(self, words):
        self.assertIn(words, " ".join(self.report["assumptions"]))


def times(rows):
    return {row["name"]: row["measured_us"] for row in rows}


class Breakdown(Case):
    def test_ops_modules_and_phases(self):
        trace = self.cost(training())
        self.assertEqual((trace["measured_us"], trace["compute_us"]), (BUSY_US, BUSY_US))
        total = self.report["total"]
        self.assertEqual((total["time_us"], total["kernels"]), (trace["step_us"], 10))
        ops = {"aten::mm": 4800, "aten::gelu": 200, "aten::gelu_backward": 300, "aten::add_": 200}
        self.assertEqual(times(trace["ops"]), ops)
        phases = {"forward": 1800, "backward": 3500, "optimizer": 200}
        self.assertEqual(times(trace["phases"]), phases)
        modules = {"MLP_0/Linear_0": 2400, "MLP_0/Linear_1": 2400, "MLP_0/GELU_0": 500, "": 200}
        self.assertEqual(times(trace["modules"]), modules)
        outer = self.cost(training(), "--depth=1")["modules"]
        self.assertEqual(times(outer), {"MLP_0": 5300, "": 200})

    def test_clipping_belongs_to_the_optimizer_and_ranges_stand_in_for_modules(self):
        p = Program()
        with p.range("encoder"):
            p.op("aten::relu", 100, args={"Sequence number": 5})
        with p.backward("ReluBackward0", 5):
            p.op("aten::threshold_backward", 200)
        p.op("aten::_foreach_norm", 40)
        with p.range("Optimizer.step#SGD.step"):
            p.op("aten::add_", 50)
        trace = self.cost(p)
        self.assertEqual(times(trace["phases"]), {"forward": 100, "backward": 200, "optimizer": 90})
        self.assertEqual(times(trace["modules"]), {"encoder": 300, "": 90})

    def test_a_checkpoint_numbers_what_it_recomputes_apart(self):
        p = Program()
        for name, sequence in ("Head_0", 0), ("Block_0", 1):
            with p.module("Net_0"), p.module(name):
                p.op("aten::mm", 100, args={"Sequence number": sequence})
        with p.backward("CheckpointFunctionBackward", 1):
            with p.module("Block_0"), p.module("Linear_0"):
                p.op("aten::mm", 100, args={"Sequence number": 0})
            with p.backward("MmBackward0", 0):
                p.op("aten::mm", 200)
        with p.backward("MmBackward0", 0):
            p.op("aten::mm", 400)
        modules = {"Net_0/Head_0": 500, "Net_0/Block_0": 100, "Net_0/Block_0/Linear_0": 300}
        self.assertEqual(times(self.cost(p)["modules"]), modules)

    def test_only_what_no_kernel_hides_is_exposed(self):
        p = Program()
        p.op("aten::mm", 1000)
        p.all_reduce(700, blocks=False)
        p.op("aten::mm", 400)
        p.run("Memcpy DtoD", 500, p.runtime("cudaMemcpyAsync"), category="gpu_memcpy")
        p.op("aten::relu", 300, stream=9)
        trace = self.cost(p)
        busy = [trace[f"{key}_us"] for key in ("compute", "exposed_comm", "copy", "measured")]
        self.assertEqual(busy, [1400, 300, 200, 2400])
        self.assertEqual(times(trace["ops"])["nccl:all_reduce"], 700)

    def test_a_graph_names_its_kernels_and_its_gaps_are_not_the_hosts(self):
        p = Program()
        ids = p.runtime("cudaGraphLaunch", 900)
        p.now -= 880
        for name in ("first", "second", "first"):
            p.run(name, 100, ids, after=p.gpu_done() + 5)
        p.now += 880
        trace = self.cost(p)
        self.assertEqual(times(trace["ops"]), {"first": 200, "second": 100})
        self.assertEqual(trace["idle"]["queued_us"], 10)

    def test_the_busiest_of_several_gpus(self):
        p = Program()
        p.op("aten::mm", 100)
        p.gpu = 1
        p.op("aten::bmm", 900)
        self.assertEqual(times(self.cost(p)["ops"]), {"aten::bmm": 900})
        self.assert_assumes("2 GPUs")

    def test_without_gpu_events_the_hosts_operators_stand_in(self):
        p = training(loader_us=2000)
        p.events = [e for e in p.events if e["cat"] not in ("kernel", "cuda_runtime")]
        trace = self.cost(p)
        self.assertIsNone(trace["gpu"])
        self.assertEqual(times(trace["ops"])["aten::mm"], 6 * 30)
        self.assertEqual((trace["idle"]["data_loader_us"], trace["idle"]["host_us"]), (2000, 0))
        self.assert_assumes("no GPU events")

    def test_other_versions_and_vendors_give_the_same(self):
        expected = self.cost(training(loader_us=2000))
        old = {"cpu_op": "Operator", "user_annotation": "Operator", "cuda_runtime": "Runtime"}

        def kineto_2021(event):
            event["cat"] = (old | {"kernel": "Kernel"}).get(event["cat"], event["cat"])
            event["tid"] = str(event["tid"])
            if event["cat"] in ("Kernel", "Runtime"):
                event["args"]["external id"] = event["args"].pop("External id")

        def rocm(event):
            event["name"] = event["name"].replace("cuda", "hip")
            if event["cat"] == "kernel":
                event["pid"] = event["args"]["device"] = 2

        def launches_on_other_threads(event):
            if event["cat"] == "cuda_runtime" and event["tid"] == AUTOGRAD:
                event["tid"] = -1234567

        def quoted_numbers(event):
            event["args"] = {k: str(v) if type(v) is int else v for k, v in event["args"].items()}

        def ids_that_come_again(event):
            for key in {"correlation"} & event["args"].keys():
                event["args"][key] = 1 + (event["args"][key] - 1001) % (p.last_id // 3)

        changes = kineto_2021, rocm, launches_on_other_threads, quoted_numbers, ids_that_come_again
        for change in changes:
            with self.subTest(change.__name__):
                p = training(loader_us=2000)
                for event in p.events:
                    change(event)
                found = self.cost(p)
                for key in ("step_us", "idle", "phases", "modules"):
                    self.assertEqual(found[key], expected[key])

    def test_a_compiled_kernel_whose_launch_was_lost_keeps_its_op(self):
        p = Program()
        with p.call("CompiledFunction"):
            p.op("aten::mm", 300)
            p.op("triton_poi_fused_add_0", 200, kernel="triton_")
        del p.events[-2]
        ops = {"aten::mm": 300, "triton_poi_fused_add_0": 200}
        self.assertEqual(times(self.cost(p)["ops"]), ops)


class Waits(Case):
    def first_line(self, program):
        return self.text(self.save(program)).replace("\n  ", " ").splitlines()[0]

    def test_a_slow_loader_is_named_first(self):
        wait = self.cost(training(loader_us=3000))["waits"][0]
        self.assertEqual((wait["cause"], wait["idle_us"]), ("data_loader", 3000))
        self.assertIn("data loader", self.first_line(training(loader_us=3000)))

    def test_a_loader_that_the_gpu_hides_costs_nothing(self):
        trace = self.cost(training(loader_us=3000, reads_loss=False))
        self.assertEqual((trace["step_us"], trace["idle_us"]), (BUSY_US, 0))

    def test_a_stall_of_the_host_is_named_first(self):
        wait = self.cost(training(pause_us=6000))["waits"][0]
        self.assertEqual((wait["cause"], wait["place"]), ("host", "in log_metrics"))
        # The GPU has the forward pass's 1,800 us to do meanwhile, which took 90 to launch.
        self.assertAlmostEqual(wait["idle_us"], 6000 - 1800 + 90, delta=10)
        self.assertIn("the host in log_metrics", self.first_line(training(pause_us=6000)))

    def test_a_stall_outside_any_call_names_the_op_before(self):
        p = Program()
        p.op("aten::mm", 100)
        p.now += 5000
        p.op("aten::relu", 100)
        self.assertEqual(self.cost(p)["waits"][0]["place"], "in Python after aten::mm")

    def test_with_stacks_a_stall_names_its_function(self):
        p = Program()
        with p.call("train.py(3): main", "python_function"):
            p.op("aten::mm", 100)
            with (
                p.call("train.py(9): report", "python_function"),
                p.call("<built-in function sleep>", "python_function"),
            ):
                p.now += 5000
            p.op("aten::relu", 100)
        place = "in train.py(9): report (sleep)"
        self.assertEqual(self.cost(p)["waits"][0]["place"], place)

    def test_a_synchronisation_is_charged_up_to_the_lead_that_it_cost(self):
        def program(held_us):
            p = Program()
            p.op("aten::mm", held_us + 11)
            with p.call("aten::item"):
                p.synchronize()
            for _ in range(100):
                p.op("aten::add", 10)
            return p

        self.assertEqual(self.cost(program(500))["idle"]["sync_us"], 500)
        wait = self.cost(program(5000))["waits"][0]
        self.assertEqual((wait["cause"], wait["idle_us"]), ("sync", 100 * 20))
        self.assertIn("synchronisation in aten::item", self.first_line(program(5000)))

    def test_a_copy_of_pageable_memory_synchronises(self):
        for memory, is_sync in ("Pageable", True), ("Pinned", False):
            p = Program()
            p.op("aten::mm", 900)
            ids = p.runtime("cudaMemcpyAsync", p.gpu_done() - p.now)
            p.run(f"Memcpy DtoH (Device -> {memory})", 5, ids, category="gpu_memcpy")
            p.op("aten::relu", 100)
            self.assertEqual(self.cost(p)["idle"]["sync_us"], 15 * is_sync)


class Steps(Case):
    def test_the_median_is_typical_and_the_slowest_is_explained(self):
        p = training(5, loader_us=[300, 100, 20000, 200, 400])
        trace = self.cost(p)
        self.assertEqual((trace["step"], trace["marks"]), (0, "profiler"))
        self.assertRegex(self.text(self.save(p)), "slowest step, number 2.*19.7 ms more.*loader")
        self.assertEqual(self.cost(p, "--step=2")["idle"]["data_loader_us"], 20000)

    def test_without_marks_the_optimizer_ends_a_step(self):
        trace = self.cost(training(4, marks=False, reads_loss=False))
        self.assertEqual((trace["marks"], trace["step_us"]), ("optimizer", BUSY_US))
        self.assertEqual(self.cost(training(1, marks=False))["marks"], "none")
        self.assert_assumes("whole trace")

    def test_steps_that_the_recording_lacks_are_passed_over(self):
        p = training(2, loader_us=[900, 0])
        del p.events[max(i for i, e in enumerate(p.events) if e["cat"] == "kernel")]
        with p.range("ProfilerStep#2"):
            p.now += 5
        trace = self.cost(p)
        self.assertEqual([step["whole"] for step in trace["steps"]], [True, False, False])
        self.assertEqual((trace["step"], trace["measured_us"]), (0, BUSY_US))

    def test_kernels_from_before_the_recording_are_no_wait(self):
        p = Program()
        p.free_at[0, 7] = p.now + 40000
        with p.range("ProfilerStep#3"):
            p.op("aten::mm", 700)
        self.assertEqual(self.cost(p)["step_us"], 700)

    def test_a_file_that_is_cut_off(self):
        path = self.save(training(2, loader_us=[900, 0]))
        text = path.read_text()
        path.write_text(text[: len(text) * 3 // 4])
        self.assertEqual(harness.cost(path)["trace"]["measured_us"], BUSY_US)
        path.write_text(text[: len(text) // 4])
        done = harness.run("gcost", path, "--budget=time=1s", status=1)
        self.assertIn("took at least", done.stdout)
        self.assertIn("no verdict", done.stderr)

    def test_a_cut_that_takes_one_threads_kernels_leaves_no_whole_step(self):
        p = training()
        launches = [e for e in p.events if e["cat"] == "cuda_runtime" and e["tid"] != AUTOGRAD]
        lost = {e["args"]["correlation"] for e in launches}
        p.events = [e for e in p.events if e["args"].get("correlation") not in lost]
        path = self.save(p)
        path.write_text(path.read_text()[:-4])
        self.assertFalse(any(step["whole"] for step in harness.cost(path)["trace"]["steps"]))


def job(own_us, groups):
    """Ranks that compute for so long, and then meet in each of their groups in turn."""
    programs = [Program() for _ in own_us]
    for step in range(3):
        ranges = [p.range(f"ProfilerStep#{step}") for p in programs]
        for p, mark, duration in zip(programs, ranges, own_us, strict=True):
            mark.__enter__()
            p.op("aten::mm", 2000)
            p.op("aten::gelu", duration)
        for name, (members, duration) in enumerate(groups):
            last = max(programs[rank].gpu_done() for rank in members)
            for rank in members:
                programs[rank].all_reduce(duration, last, str(name))
        for p, mark in zip(programs, ranges, strict=True):
            p.synchronize()
            mark.__exit__(None, None, None)
    return programs


class Ranks(Case):
    def ranks(self, programs):
        for rank, p in enumerate(programs):
            for event in p.events:  # Each machine has its own clock.
                event["ts"] += rank * 777_777
            self.save(p, f"worker{9 - rank}.json", distributedInfo={"rank": rank})
        (self.folder / "notes.txt").write_text("not a trace")
        return harness.cost(self.folder)

    def test_the_straggler_is_named_first_with_its_cause(self):
        report = self.ranks(job([500, 500, 3500, 600], [(range(4), 400)]))
        straggler = report["straggler"]
        self.assertEqual((straggler["rank"], straggler["name"]), (2, "aten::gelu"))
        self.assertEqual([rank["waited_us"] for rank in report["ranks"]], [3000, 3000, 0, 2900])
        self.assertTrue(self.text(self.folder).startswith("The straggler is rank 2"))

    def test_a_rank_that_the_straggler_holds_up_is_not_blamed(self):
        groups = [([0, 1], 100), ([2, 3], 100), ([0, 2], 400), ([1, 3], 400)]
        self.assertEqual(self.ranks(job([500, 3500, 500, 500], groups))["straggler"]["rank"], 1)

    def test_even_ranks_have_none(self):
        self.assertIsNone(self.ranks(job([500, 510, 505], [(range(3), 400)]))["straggler"])

    def test_a_front_end_is_no_rank(self):
        server = training(loader_us=9000)
        server.events = [e for e in server.events if e["cat"] != "kernel"]
        self.save(server, "server.json")
        self.assertIsNone(self.ranks([training(), training()])["straggler"])

    def test_without_collectives_the_longest_step_straggles(self):
        report = self.ranks([training(), training(loader_us=4000), training()])
        straggler = report["straggler"]
        self.assertEqual((straggler["rank"], straggler["cause"]), (1, "data_loader"))


class Command(Case):
    def test_a_slow_kernel_is_named_first(self):
        self.assertEqual(self.cost(training(gelu_us=1400))["ops"][0]["name"], "aten::gelu")

    def test_a_diff_names_a_slow_kernel_first(self):
        before, after = self.save(training()), self.save(training(gelu_us=1400), "after.json")
        report = harness.cost(before, "--diff", after)
        change = {"part": "compute", "name": "aten::gelu", "before_us": 200, "after_us": 1400}
        self.assertEqual((report["change_us"], report["changes"]), (1200, [change]))
        self.assertIn("1.20 ms less computing in aten::gelu", self.text(after, "--diff", before))
        harness.run("gcost", before, "--diff", after, "--budget=time=6ms", status=1)

    def test_budgets(self):
        path = self.save(training())
        harness.run("gcost", path, "--budget=time=6ms,kernels=10")
        for limit in "time=5ms", "kernels=9":
            self.assertIn(
                "over budget", harness.run("gcost", path, "--budget", limit, status=1).stderr
            )

    def test_the_csv_has_each_op_and_the_wait_before_it(self):
        p = training(loader_us=700)
        p.events = json.loads(json.dumps(p.events).replace("gelu_kernel", '=1,\\"2'))
        rows = list(csv.DictReader(io.StringIO(self.text(self.save(p), "--csv", "-"))))
        self.assertEqual(sum(float(row["measured_us"]) for row in rows), BUSY_US)
        self.assertEqual(
            (rows[0]["wait_cause"], rows[0]["module"]), ("data_loader", "MLP_0/Linear_0")
        )
        self.assertEqual(rows[1]["kernel"], "'=1,\"2")

    def test_a_pipe_and_a_packed_file(self):
        path = self.save(training())
        expected, packed = self.text(path), gzip.compress(path.read_bytes())
        for data in path.read_bytes(), packed:
            piped = subprocess.check_output([harness.BIN / "gcost", "-"], input=data)
            self.assertEqual(piped.decode(), expected)
        for data in packed, subprocess.check_output(["zstd", "-qc", path]):
            path.write_bytes(data)
            self.assertEqual(self.text(path), expected)

    def test_what_makes_no_sense_is_refused(self):
        path, model = self.save(training()), harness.ROOT / "docs/examples/llama3-8b.json"
        for arguments, status, words in [
            ([path, "--train"], 2, "--train is for a model"),
            ([path, "--dim=batch=2"], 2, "the sizes that ran"),
            ([path, "--budget=memory=1GiB"], 2, "gtensorid"),
            ([path, "--perfetto", self.folder / "out"], 2, "as it is"),
            ([path, "--step=7"], 1, "from 0 to 2"),
            ([path, path], 1, "--diff"),
            ([path, "--diff", model], 1, "not a trace but a model's config"),
            ([model, "--step=1"], 2, "only for a trace"),
        ]:
            with self.subTest(words):
                self.assertIn(words, harness.run("gcost", *arguments, status=status).stderr)


if __name__ == "__main__":
    unittest.main()
