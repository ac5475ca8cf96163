"""The page on a server draws the loads that gcost simulates, in a real browser."""

import tempfile
import unittest
from pathlib import Path

import harness
from browser import Browser

LLAMA = harness.ROOT / "docs/examples/llama3-8b.json"
LENGTHS = ("--serve", "--input-tokens=2000", "--output-tokens=300")


class ServingPage(unittest.TestCase):
    def test_the_curve_has_the_answer_and_the_loads_of_a_sweep(self):
        browser, folder = Browser(), tempfile.TemporaryDirectory()
        self.addCleanup(browser.close)
        self.addCleanup(folder.cleanup)
        page = Path(folder.name) / "page.html"
        flags = "--users=24", "--budget=tpot=100ms", f"--html={page}"
        answer = harness.cost(LLAMA, *LENGTHS, *flags)["serving"]
        lighter = harness.cost(LLAMA, *LENGTHS, "--users=16")["serving"]
        browser.open(page)
        self.assertIn("budget", browser.each("#serving .roof-label"))
        for load in answer, lighter:
            self.assertIn(f"{load['users']} users", browser.each("#serving .panel h3")[0])
            rate = f"{round(load['tokens_per_second']):,} tokens/s"
            self.assertEqual(browser.each("#serving .panel .amount"), [rate])
            browser.press("#serving .chart", "ArrowLeft")
        self.assertEqual(browser.problems, [])


if __name__ == "__main__":
    unittest.main()
