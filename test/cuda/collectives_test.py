"""gcost --measure on collectives, with the emulated GPUs and a mock of NCCL."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import harness

FOLDER = harness.BIN.parent / "test/cuda"
MOCK_CALL_US = 300
EVERY_KIND = """graph @g(%x: bf16[8,6], %m: bool[10]) {
  %a = all_reduce %x {devices = 2}
  %b = all_gather %x {devices = 2, dim = 0}
  %c = reduce_scatter %x {devices = 2, dim = 0}
  %d = all_to_all %x {devices = 2, dim = 1}
  %e = send %m
  ret %a, %b, %c, %d, %e
}"""

if not (FOLDER / "mock/libnccl.so.2").exists():
    harness.skip("the mock of NCCL was not built, since nccl.h was not found")


def all_reduce(attributes, elements=16):
    return f"graph @g(%x: f32[{elements}]) {{\n%y = all_reduce %x {{{attributes}}}\nret %y\n}}"


def open_mpi(rank, count):
    names = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK")
    return dict(zip(names, (rank, count, rank % 2), strict=True))


def slurm(rank, count):
    names = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID")
    return dict(zip(names, (rank, count, rank % 2), strict=True))


class Collectives(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder, self.started = Path(folder.name), 0

    def start(self, graph, cache="none", device="cuda", **variables):
        self.started += 1
        path = self.folder / f"{self.started}.gir"
        path.write_text(graph)
        variables |= {"MOCK_NCCL": self.folder, "GIR_RENDEZVOUS": self.folder}
        variables |= {"LD_LIBRARY_PATH": FOLDER / "mock"}
        flags = ["--measure", "--json", f"--device={device}", f"--cache={cache}"]
        return subprocess.Popen(
            [FOLDER / "emulated-gcost", path, *flags],
            env=harness.SANITIZER_STATUS | os.environ | {k: str(v) for k, v in variables.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process, status=0):
        """The totals, and the messages."""
        with process:
            try:
                report, messages = process.communicate(timeout=60)
            finally:
                process.kill()
        self.assertEqual(process.returncode, status, messages)
        return json.loads(report)["total"] if status == 0 else None, messages

    def calls(self, rank):
        return set((self.folder / f"log.{rank}").read_text().splitlines())

    def check_every_kind(self, total):
        self.assertEqual((total["measured_ops"], total["unmeasured_ops"]), (5, 0))
        self.assertGreaterEqual(total["comm_us"], 5 * MOCK_CALL_US)
        self.assertAlmostEqual(total["comm_us"], total["measured_us"])
        for rank in (0, 1):
            calls = [("all_reduce bf16 48 48", -1), ("all_gather bf16 48 96", -1)]
            calls += [("reduce_scatter bf16 48 24", -1)]
            calls += [(c, peer) for c in ("send bf16 24 0", "recv bf16 0 24") for peer in (0, 1)]
            calls += [(c, 1 - rank) for c in ("send u8 10 0", "recv u8 0 10")]
            expected = {f"{call} of 2 on cuda:{rank} peer {peer}" for call, peer in calls}
            self.assertEqual(self.calls(rank), expected)

    def test_one_process_drives_its_gpus_and_caches_the_times(self):
        cache = self.folder / "c.db"
        total = self.finish(self.start(EVERY_KIND, cache))[0]
        self.check_every_kind(total)
        elsewhere = self.finish(self.start(EVERY_KIND, cache, device="emulated"))[0]
        self.assertEqual((elsewhere["cached_ops"], elsewhere["comm_us"]), (5, total["comm_us"]))

    def test_ranks_agree_whatever_their_caches_hold(self):
        cache = self.folder / "c.db"
        self.finish(self.start(EVERY_KIND, cache))
        for log in self.folder.glob("log.*"):
            log.unlink()
        ranks = [self.start(EVERY_KIND, c, **open_mpi(i, 2)) for i, c in enumerate((cache, "none"))]
        first, second = (self.finish(rank)[0] for rank in ranks)
        self.check_every_kind(first)
        self.assertEqual(first["comm_us"], second["comm_us"])
        self.assertEqual(list(self.folder.glob("gir-*")), [])

    def test_a_strided_group_leaves_ranks_out(self):
        ranks = [self.start(all_reduce("devices = 2, stride = 2"), **slurm(i, 3)) for i in range(3)]
        times = {self.finish(rank)[0]["comm_us"] for rank in ranks}
        self.assertEqual(len(times), 1)
        self.assertGreaterEqual(times.pop(), MOCK_CALL_US)
        self.assertEqual(self.calls(1), {"all_reduce f32 16 16 of 2 on cuda:0 peer -1"})

    def test_with_too_few_gpus_it_is_predicted(self):
        batch_script = {"SLURM_PROCID": 0, "SLURM_NTASKS": 8, "SLURM_LOCALID": 0}
        total, messages = self.finish(self.start(all_reduce("devices = 8"), **batch_script))
        self.assertEqual((total["predicted_by_cause"]["collective"], total["measured_us"]), (1, 0))
        self.assertGreater(total["comm_us"], 0)
        self.assertIn("spans 8 GPUs, and without mpirun or srun gir reaches 3", messages)

    def test_too_little_memory_leaves_it_unmeasured(self):
        graph = all_reduce("devices = 2", 1 << 40)
        for rank in [self.start(graph, **slurm(i, 2)) for i in range(2)]:
            self.assertIn("do not fit on every GPU", self.finish(rank)[1])

    def test_ranks_with_different_graphs_stop(self):
        for rank in [self.start(all_reduce("devices = 2", 8 + i), **slurm(i, 2)) for i in range(2)]:
            self.assertIn("not measuring the same graph", self.finish(rank, 1)[1])

    def test_a_failure_of_nccl_is_named(self):
        process = self.start(all_reduce("devices = 2"), MOCK_NCCL_FAIL="all_reduce")
        self.assertIn("ncclAllReduce failed: mock failure", self.finish(process, 1)[1])

    def test_a_missing_rank_is_named_and_its_leftovers_do_no_harm(self):
        graph = all_reduce("devices = 2")
        alone = self.start(graph, GIR_RENDEZVOUS_SECONDS=1, **slurm(0, 2))
        self.assertIn("rank 0 did not hear from rank 1 within 1 s", self.finish(alone, 1)[1])
        alone = self.start(graph, GIR_RENDEZVOUS_SECONDS=1, **slurm(1, 2))
        self.assertIn("rank 1 did not hear from rank 0", self.finish(alone, 1)[1])
        self.assertEqual(len(list(self.folder.glob("gir-*"))), 2)
        for rank in [self.start(graph, **slurm(i, 2)) for i in (1, 0)]:
            self.assertEqual(self.finish(rank)[0]["measured_ops"], 1)


if __name__ == "__main__":
    unittest.main()
