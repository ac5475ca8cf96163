"""gcost on real traces, against sums that are taken here from the same files."""

import gzip
import json
import tempfile
import unittest
from pathlib import Path

import harness

harness.shared("h100/traces")
harness.shared("traces/public")

KERNELS = ("kernel", "Kernel")
WORK = (*KERNELS, "gpu_memcpy", "Memcpy", "gpu_memset", "Memset")


def start_of(event):
    return event["ts"]


def covered(events):
    total, reach = 0, 0
    for start, end in sorted((e["ts"], e["ts"] + e["dur"]) for e in events):
        total, reach = total + max(0, end - max(start, reach)), max(reach, end)
    return total


def work_of_step(events, number):
    """The step's range on the host, and what was launched in it."""
    name = f"ProfilerStep#{number}"
    (mark,) = (e for e in events if e["name"] == name and e["cat"] != "gpu_user_annotation")
    launched = {
        e["args"]["correlation"]
        for e in events
        if e.get("cat") in ("cuda_runtime", "cuda_driver", "Runtime")
        and mark["ts"] <= e["ts"] < mark["ts"] + mark["dur"]
    }
    return mark, [
        e for e in events if e.get("cat") in WORK and e["args"]["correlation"] in launched
    ]


class RealTraces(unittest.TestCase):
    def test_the_parts_add_up_to_the_step(self):
        paths = [
            *harness.shared("traces/public").glob("*.chrome.json.gz"),
            *harness.shared("h100/traces").glob("*.chrome.json.gz"),
        ]
        self.assertGreaterEqual(len(paths), 6)
        for path in paths:
            with self.subTest(path.name):
                self.check(path)

    def check(self, path):
        trace = harness.cost(path)["trace"]
        events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
        mark, work = work_of_step(events, trace["step"])
        kernels = [e for e in work if e["cat"] in KERNELS]
        compute = covered(e for e in kernels if "nccl" not in e["name"])
        expected = {
            "measured_us": sum(e["dur"] for e in kernels),
            "compute_us": compute,
            "exposed_comm_us": covered(kernels) - compute,
            "copy_us": covered(work) - covered(kernels),
            "idle_us": trace["step_us"] - covered(work),
        }
        for key, value in expected.items():
            self.assertAlmostEqual(trace[key], value, delta=1, msg=key)
        # The 2021 trace starts while the GPU is still busy with the step before.
        if "2021" not in path.name:
            self.assertAlmostEqual(trace["step_us"], mark["dur"], delta=1)
        everything = sum(e["dur"] for e in work)
        copies = everything - expected["measured_us"]
        self.assertAlmostEqual(trace["copies"]["measured_us"], copies, delta=1)
        for rows in "ops", "modules", "phases", "kernels":
            total = sum(row["measured_us"] for row in trace[rows])
            whole = trace["measured_us"] if rows == "ops" else everything
            self.assertAlmostEqual(total, whole, places=1, msg=rows)
        for rows in "waits", "phases":
            total = sum(row["idle_us"] for row in trace[rows])
            self.assertAlmostEqual(total, trace["idle_us"], places=2, msg=rows)
        self.assertTrue(all(phase["measured_us"] > 0 for phase in trace["phases"]))

    def test_a_host_that_is_slower_than_the_gpu_is_not_excused_by_a_synchronisation(self):
        """A copy holds the host for 40 ms of its 182, and the kernels take 100."""
        path = harness.shared("traces/public/v100_resnet50_2021.chrome.json.gz")
        idle = harness.cost(path)["trace"]["idle"]
        self.assertGreater(idle["host_us"], 10 * idle["sync_us"])

    def test_the_execution_trace_changes_no_measured_time(self):
        chrome = harness.shared("h100/traces/llama.chrome.json.gz")
        execution = harness.shared("h100/traces/llama.et.json.gz")
        alone = harness.cost(chrome)["trace"]
        for joined in harness.cost(chrome, execution), harness.cost(execution, chrome):
            for key in "step_us", "idle", "phases", "kernels":
                self.assertEqual(joined["trace"][key], alone[key])
        self.assertIn("no times", harness.run("gcost", execution, status=1).stderr)


class Planted(unittest.TestCase):
    """Faults that are put into each step of a real trace."""

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.text = gzip.decompress(harness.shared("h100/traces/llama.chrome.json.gz").read_bytes())

    def plant(self, file, op, category, delay_us):
        """Lengthens what the op's first call in each step has of that category, and delays all
        that comes later."""
        trace = json.loads(self.text)
        events = [e for e in trace["traceEvents"] if e["ph"] == "X" and "args" in e]
        for step in "ProfilerStep#0", "ProfilerStep#1":
            start = min(e["ts"] for e in events if e["name"] == step)
            call = min((e for e in events if e["name"] == op and e["ts"] > start), key=start_of)
            same = [
                e for e in events if e["args"].get("External id") == call["args"]["External id"]
            ]
            victim = next(e for e in same if e["cat"] == category)
            moment = victim["ts"] + 0.001
            for e in events:
                if e["ts"] > moment:
                    e["ts"] += delay_us
                elif e["ts"] + e["dur"] > moment and (e is victim or e["cat"] not in WORK):
                    e["dur"] += delay_us
        (self.folder / file).write_text(json.dumps(trace | {"traceEvents": events}))
        return self.folder / file

    def test_a_slow_kernel_is_named_first(self):
        path = self.plant("slow.json", "aten::silu", "kernel", 6000)
        self.assertEqual(harness.cost(path)["trace"]["ops"][0]["name"], "aten::silu")
        self.assertIn("largest possible saving is in aten::silu", harness.run("gcost", path).stdout)

    def test_a_stall_is_named_first_and_its_rank_is_the_straggler(self):
        path = self.plant("rank1.json", "aten::rsqrt", "cpu_op", 30000)
        wait = harness.cost(path)["trace"]["waits"][0]
        self.assertEqual((wait["cause"], wait["place"]), ("host", "in aten::rsqrt"))
        self.assertAlmostEqual(wait["idle_us"], 30000, delta=500)
        for rank in 0, 2:
            (self.folder / f"rank{rank}.json").write_bytes(self.text)
        straggler = harness.cost(self.folder)["straggler"]
        self.assertEqual((straggler["rank"], straggler["name"]), (1, "in aten::rsqrt"))


if __name__ == "__main__":
    unittest.main()
