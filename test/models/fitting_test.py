"""The shipped constants against the measured kernels, and the script that fits them.

test/bench/accuracy.py has the figures for rows that were left out of the fit.
"""

import dataclasses
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import harness

DATA = harness.shared("gpu")
harness.shared("published/kernels")
BUILD = harness.BIN.parent


def preload_sanitizer():
    """A module that was built with AddressSanitizer loads only if Python starts with it."""
    linked = subprocess.run(
        ["ldd", BUILD / "lib/gir_bridge.so"], capture_output=True, text=True, check=True
    )
    found = re.search(r"/\S*libasan\S*", linked.stdout)
    if found and found[0] not in os.environ.get("LD_PRELOAD", ""):
        extra = {"LD_PRELOAD": found[0], "ASAN_OPTIONS": "detect_leaks=0:exitcode=99"}
        os.execve(sys.executable, [sys.executable, "-B", *sys.argv], os.environ | extra)


preload_sanitizer()
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
np = harness.peer("numpy")
sys.path.insert(0, str(harness.ROOT / "tools"))
from fitting.cases import thin  # noqa: E402
from fitting.families import all_sources  # noqa: E402
from fitting.library import Library, batches_of  # noqa: E402
from fitting.table import write_table  # noqa: E402
from fitting.validate import Study  # noqa: E402

LIBRARY = Library(BUILD)
SOURCES = all_sources()
CASES = {name: list(source.read(DATA)) for name, source in SOURCES.items()}


def shipped_times(cases):
    """The cases in the order of their times, and those times."""
    batches = batches_of(LIBRARY, cases)
    ordered = [case for batch in batches for case in batch.cases]
    return ordered, np.concatenate([batch.predict() for batch in batches])


def study_of(family, cases):
    return Study(LIBRARY, dataclasses.replace(SOURCES[family], read=lambda _: cases), DATA)


class Shipped(unittest.TestCase):
    def test_every_kind_of_kernel_meets_its_target(self):
        for family, source in SOURCES.items():
            cases, times = shipped_times(thin(CASES[family], 60))
            errors = np.abs(times / [case.time_us for case in cases] - 1)
            for kind, (target, _) in source.targets.items():
                with self.subTest(kind):
                    self.assertLess(np.median(errors[[c.kind == kind for c in cases]]), target)

    def test_gcost_gives_the_time_that_the_benchmark_judges(self):
        sample = thin(CASES["matmul"], 1)[::3] + thin(CASES["conv"], 1)[::2]
        sample = [case for case in sample if case.clock != "cold"]
        for case, time in zip(*shipped_times(sample), strict=True):
            launch = "eager" if case.clock == "eager" else "graph"
            report = harness.cost(
                "-", "--device", case.device, "--launch", launch, stdin=case.graph
            )
            with self.subTest(case.graph):
                self.assertAlmostEqual(report["total"]["time_us"] / time, 1, delta=1e-3)


class Fitting(unittest.TestCase):
    def test_a_refit_gives_the_shipped_times(self):
        study = study_of("conv", thin(CASES["conv"], SOURCES["conv"].rows_per_group))
        _, shipped = shipped_times(study.cases)
        self.assertLess(np.median(np.abs(study.predict(study.fit) / shipped - 1)), 0.02)

    def test_a_gpu_that_is_left_out_moves_no_constant(self):
        cases = thin(CASES["conv"], 4)
        slowed = [
            dataclasses.replace(case, time_us=case.time_us * (3 if case.device == "T4" else 1))
            for case in cases
        ]
        true, false = study_of("conv", cases), study_of("conv", slowed)
        without = [study.predict(study.fit_without("T4")) for study in (true, false)]
        np.testing.assert_array_equal(*without)
        ratios = (false.predict(false.fit) / true.predict(true.fit))[true.devices == "T4"]
        self.assertGreater(np.median(ratios), 2)

    def test_a_model_that_is_left_out_moves_no_constant(self):
        cases = CASES["sdpa_cudnn"]
        slowed = [
            dataclasses.replace(case, time_us=case.time_us * (3 if case.model == "gpt2" else 1))
            for case in cases
        ]
        studies = study_of("sdpa_cudnn", cases), study_of("sdpa_cudnn", slowed)
        np.testing.assert_array_equal(*(s.predict(s.fit_without_model("gpt2")) for s in studies))
        self.assertFalse(np.array_equal(*(s.predict(s.fit) for s in studies)))

    def test_a_table_has_a_row_for_each_scope(self):
        cases = [case for case in thin(CASES["conv"], 8) if case.device in ("P4", "V100-PCIE-32GB")]
        with tempfile.TemporaryDirectory() as folder:
            text = write_table(study_of("conv", cases), Path(folder)).read_text()
        scopes = ["all", "nvidia", "pascal", "sm_61", "P4", "volta", "sm_70", "V100-PCIE-32GB"]
        self.assertEqual(re.findall(r'\{"(.*)",', text), scopes)


if __name__ == "__main__":
    unittest.main()
