"""What indexed attention saves on a long text, against the same model without it."""

import json
import unittest

import harness

LONG, SHORT = 131072, 1024
HEADS, WIDTHS, BUDGET = 128, 192 + 128, 2048
INDEX_HEADS, INDEX_WIDTH = 64, 128
LAYER = {"num_hidden_layers": 1, "vocab_size": 128, "dtype": "bfloat16"}


def cost(model_type, seq, step, batch=1):
    keys = LAYER | {"model_type": model_type, "max_position_embeddings": LONG}
    dims = {"batch": batch, "seq": seq}
    return harness.cost("-", f"--step={step}", dims=dims, stdin=json.dumps(keys))["total"]


class IndexedAttention(unittest.TestCase):
    def test_flops_count_the_indexer_and_the_chosen_keys(self):
        projections = 1536 * INDEX_HEADS * INDEX_WIDTH + 7168 * (INDEX_WIDTH + INDEX_HEADS)
        for seq in SHORT, LONG:
            ours, dense = (cost(name, seq, "forward") for name in ("deepseek_v32", "deepseek_v3"))
            indexer = projections + seq * INDEX_HEADS * INDEX_WIDTH
            skipped = HEADS * WIDTHS * max(seq - BUDGET, 0)
            more = ours["matmul_flops"] - dense["matmul_flops"]
            self.assertEqual(more, 2 * seq * (indexer - skipped))

    def test_a_long_prompt_is_faster_and_holds_no_scores(self):
        ours, dense = (cost(name, LONG, "prefill") for name in ("deepseek_v32", "deepseek_v3"))
        self.assertLess(ours["time_us"], 0.7 * dense["time_us"])
        self.assertLess(ours["peak_bytes"], dense["peak_bytes"] + LONG * LONG)

    def test_decoding_reads_the_chosen_latents_alone(self):
        ours, dense = (cost(name, LONG, "decode", 64) for name in ("deepseek_v32", "deepseek_v3"))
        self.assertLess(ours["time_us"], 0.7 * dense["time_us"])


if __name__ == "__main__":
    unittest.main()
