"""Runs the check of each known fault in ../shared/faults."""

import os
import subprocess
import sys
import unittest

import harness

FAULTS = harness.shared("faults")
harness.peer("onnx")
harness.peer("onnxruntime")


class Faults(unittest.TestCase):
    def test_every_check_passes(self):
        environment = harness.SANITIZER_STATUS | os.environ | {"GIR_BIN": str(harness.BIN)}
        checks = sorted(FAULTS.glob("*/*/check"))
        self.assertTrue(checks)
        for check in checks:
            with self.subTest(str(check.parent.relative_to(FAULTS))):
                done = subprocess.run(
                    [sys.executable, check], capture_output=True, text=True, env=environment
                )
                self.assertEqual(done.returncode, 0, done.stdout + done.stderr)


if __name__ == "__main__":
    unittest.main()
