"""The tutorial's training loop, under real PyTorch, gives the trace that is bundled with it."""

import contextlib
import json
import re
import sys
import tempfile
import unittest

import harness

harness.peer("torch")
sys.path.append(str(harness.ROOT / "tools"))

TRACE = "leak.events.jsonl.gz"
OUTPUT_BYTES = 2048 * 1024 * 4


def memory_of(path):
    (cpu,) = json.loads(harness.run("gtensorid", "--json", path).stdout)["devices"]
    return cpu


class Tutorial(unittest.TestCase):
    def test_the_loop_leaks_an_output_each_step(self):
        page = (harness.ROOT / "docs/guide/tutorial.md").read_text()
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            exec(re.search(r"(?s)```python\n(.*?)```", page)[1], {})
            fresh = memory_of(TRACE)
        bundled = memory_of(harness.ROOT / "docs/examples" / TRACE)
        self.assertEqual([step["growth_bytes"] for step in fresh["steps"][1:]], [OUTPUT_BYTES] * 3)
        for key in ("peak_bytes", "categories", "steps"):
            self.assertEqual(fresh[key], bundled[key])


if __name__ == "__main__":
    unittest.main()
