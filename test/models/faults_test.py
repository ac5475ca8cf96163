"""Runs the check of each known fault in ../shared/faults, for those that are fixed."""

import os
import subprocess
import sys
import unittest

import harness

# Whole groups, and single cases of the others.
FIXED = [
    "onnx/*",
    "cost/*",
    "serving/*",
    "scale/more-layers-faster",
    "scale/context-parallel",
    "scale/expert-parallel",
    "scale/ddp-buckets",
    "scale/plan-quantized-frozen",
    "models/*",
    "scale/pt2-*",
    "serving/tp-splits-fp8-blocks",
    "scale/tp-does-not-divide-heads",
]
FAULTS = harness.shared("faults")
harness.peer("onnx")
harness.peer("onnxruntime")


class Faults(unittest.TestCase):
    def test_every_check_passes(self):
        environment = harness.SANITIZER_STATUS | os.environ | {"GIR_BIN": str(harness.BIN)}
        for pattern in FIXED:
            checks = sorted(FAULTS.glob(f"{pattern}/check"))
            self.assertTrue(checks, f"{pattern} has no checks")
            for check in checks:
                with self.subTest(str(check.parent.relative_to(FAULTS))):
                    done = subprocess.run(
                        [sys.executable, check], capture_output=True, text=True, env=environment
                    )
                    self.assertEqual(done.returncode, 0, done.stdout + done.stderr)


if __name__ == "__main__":
    unittest.main()
