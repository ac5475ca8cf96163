"""The page on a recorded step, in a real browser."""

import tempfile
import unittest
from pathlib import Path

import harness
from browser import Browser
from profile_writer import training

MARKUP = "<img src=x onerror=alert(1)></script>"


class StepPage(unittest.TestCase):
    def test_the_page_shows_the_ranks_the_parts_and_the_timeline(self):
        browser, scratch = Browser(), tempfile.TemporaryDirectory()
        self.addCleanup(browser.close)
        self.addCleanup(scratch.cleanup)
        folder = Path(scratch.name)
        training().write(folder / "rank0.json")
        slow = training(loader_us=3000).write(folder / "rank1.json")
        slow.write_text(slow.read_text().replace("aten::gelu_backward", MARKUP))
        trace = harness.cost(folder, "--html", folder / "page.html")["trace"]
        browser.open(folder / "page.html")

        self.assertIn("The straggler is rank 1", browser.each("h1")[0])
        self.assertEqual(len(browser.each("#ranks tbody tr")), 2)
        parts = dict(browser.each("#parts li", "[e.dataset.part, +e.dataset.value]"))
        self.assertEqual((parts["compute"], parts["data_loader"]), (5500, 3000))
        self.assertAlmostEqual(sum(parts.values()), trace["step_us"])
        self.assertIn(MARKUP, browser.each("#ops td"))

        lanes = ["Thread 1", "Thread 2", "Stream 7", "Idle"]
        self.assertEqual(browser.each("#timeline .lane > text.quiet"), lanes)
        self.assertEqual(browser.each("#timeline .panel h3"), ["waiting for the data loader"])
        loader = "#timeline path.spent-data_loader", "e.getBBox().width"
        (width,) = browser.each(*loader)
        browser.press("#timeline .chart", "+")
        self.assertAlmostEqual(browser.each(*loader)[0], 2 * width, delta=2)
        browser.press("#timeline .chart", "ArrowUp")
        browser.press("#timeline .chart", "ArrowRight")
        self.assertEqual(browser.each("#timeline .panel h3"), ["aten::gelu"])
        self.assertIn("MLP_0/GELU_0", browser.each("#timeline .panel .what"))
        self.assertEqual(browser.problems, [])


if __name__ == "__main__":
    unittest.main()
