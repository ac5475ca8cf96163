"""What gcost advises for a step that does not fit is true, and is what arithmetic would advise."""

import unittest

import harness

LLAMA = harness.ROOT / "docs/examples/llama3-8b.json"


class Advice(unittest.TestCase):
    def advise(self, flags):
        """The flags of each row, which has been run as a user would run it."""
        cost = harness.cost(LLAMA, *flags.split())
        self.assertFalse(cost["total"]["fits"])
        for row in cost["advice"]:
            total = harness.cost(LLAMA, *flags.split(), *row["flags"].split())["total"]
            self.assertTrue(total["fits"], row)
            self.assertEqual(total["needed_bytes"], row["needed_bytes"])
            self.assertEqual(total["time_us"], row["time_us"])
        return [row["flags"] for row in cost["advice"]]

    def test_a_batch_that_is_too_large_is_accumulated(self):
        # The weights, gradients and state take 75 of 140 GiB, and each sample over 25.
        rows = self.advise("--train --dim batch=12,seq=4096 --device h200")
        self.assertIn("--micro-batch 2", rows)
        self.assertFalse(any("--lora" in row for row in rows[:2]))

    def test_one_long_sample_is_checkpointed(self):
        rows = self.advise("--train --dim batch=1,seq=32768 --device h200 --mask none")
        self.assertIn("--checkpoint", rows[0])
        self.assertFalse(any("--micro-batch" in row for row in rows))

    def test_only_adapters_fit_beside_the_weights(self):
        # 15 GiB of weights leave no room in 24 for their gradients.
        rows = self.advise("--train --dim batch=4,seq=2048 --device rtx4090")
        self.assertEqual(["--lora 16" in row for row in rows], [True])

    def test_adapters_on_a_small_gpu_need_quantized_weights(self):
        rows = self.advise("--train --dim batch=1,seq=1024 --device t4 --dtype f16")
        self.assertIn("--lora 16", rows[0])
        self.assertIn("--weights nf4-double", rows[0])

    def test_replicas_shard(self):
        # With f32 master weights, a replica has 16 bytes for each of 8 billion params.
        rows = self.advise("--mixed-precision --mesh dp=8 --dim batch=8,seq=2048")
        self.assertEqual(rows[0], "--zero 3")

    def test_inference_quantizes(self):
        rows = self.advise("--dim batch=1,seq=1024 --device t4 --dtype f16")
        self.assertEqual(rows, ["--weights int8", "--weights int4"])

    def test_nothing_is_advised_if_it_fits_or_nothing_helps(self):
        self.assertNotIn("advice", harness.cost(LLAMA, "--dim=batch=1,seq=1024"))
        hopeless = harness.cost(LLAMA, "--train", "--dim=batch=1,seq=1024", "--memory=1GiB")
        self.assertNotIn("advice", hopeless)


if __name__ == "__main__":
    unittest.main()
