"""gcost's time for whole models, against measurements and between routes to the same model."""

import json
import statistics
import unittest

import harness
import model_steps
import transformer_graphs

ROWS = model_steps.eager_rows(harness.shared("gpu/models.csv"))
MODELS = harness.shared("onnx/models")


def config_of(row):
    layers, hidden, heads, ffn, vocab, positions = (
        int(row[key]) for key in ("layers", "hidden", "heads", "ffn", "vocab", "positions")
    )
    common = {"model_type": row["family"], "vocab_size": vocab}
    if row["family"] == "gpt2":
        sizes = {"n_layer": layers, "n_embd": hidden, "n_head": heads, "n_positions": positions}
        return common | sizes | {"n_inner": ffn, "architectures": ["GPT2LMHeadModel"]}
    common |= {"num_hidden_layers": layers, "hidden_size": hidden, "num_attention_heads": heads}
    common |= {"max_position_embeddings": positions}
    if row["family"] == "opt":
        return common | {"ffn_dim": ffn, "architectures": ["OPTForCausalLM"]}
    head = "MaskedLM" if row["mode"] == "training" else "SequenceClassification"
    return common | {"intermediate_size": ffn, "architectures": [f"BertFor{head}"]}


class Measured(unittest.TestCase):
    def test_a_sample_beats_neusight_and_lies_in_its_ranges(self):
        """test/bench/whole_models.py has every row, and the targets."""
        ours, theirs, inside = [], [], []
        for row in ROWS[::3]:
            low, time, high = model_steps.predict(row)
            measured = float(row["time_us"])
            ours.append(abs(time / measured - 1))
            theirs.append(abs(float(row["neusight_us"]) / measured - 1))
            inside.append(low <= measured <= high)
        self.assertLess(statistics.mean(ours), min(statistics.mean(theirs), 0.08))
        self.assertGreaterEqual(statistics.mean(inside), 0.8)

    def test_a_config_beats_neusight_too(self):
        ours, theirs = [], []
        for row in ROWS[1::3]:
            flags = ["--device", row["device"], "--dtype=f32", "--attention=eager"]
            flags += harness.BARE_STEP if row["mode"] == "training" else ["--step=forward"]
            dims = {"batch": row["batch"], "seq": row["seq"]}
            report = harness.cost("-", *flags, dims=dims, stdin=json.dumps(config_of(row)))
            measured = float(row["time_us"])
            ours.append(abs(report["total"]["time_us"] / measured - 1))
            theirs.append(abs(float(row["neusight_us"]) / measured - 1))
        self.assertLess(statistics.mean(ours), min(statistics.mean(theirs), 0.08))


class Routes(unittest.TestCase):
    def test_an_export_takes_as_long_as_its_list_of_kernels(self):
        exports = {
            "bert-base.default.onnx": ("bert", 12, 768, 12, 3072, 30522, 512, 8, 512),
            "gpt2.legacy.onnx": ("gpt2", 12, 768, 12, 3072, 50257, 1024, 4, 1024),
        }
        for file, sizes in exports.items():
            shape = transformer_graphs.Shape(*sizes, trains=False)
            dims = {"batch": shape.batch, "seq": shape.seq}
            exported = harness.cost(MODELS / file, "--attention=eager", dims=dims)
            listed = harness.cost("-", stdin=transformer_graphs.forward(shape))
            with self.subTest(file):
                ratio = exported["total"]["time_us"] / listed["total"]["time_us"]
                self.assertAlmostEqual(ratio, 1, delta=0.08)

    def test_train_takes_as_long_as_the_backward_graph(self):
        shape = transformer_graphs.Shape("opt", 2, 2048, 32, 8192, 50272, 2048, 2, 2048, True)
        forward = transformer_graphs.forward(shape)
        step = harness.run("gopt", "-grad", "-", stdin=forward).stdout
        trained, written = (
            harness.cost("-", *harness.BARE_STEP, stdin=forward),
            harness.cost("-", stdin=step),
        )
        ratio = trained["total"]["time_us"] / written["total"]["time_us"]
        self.assertAlmostEqual(ratio, 1, delta=0.01)


if __name__ == "__main__":
    unittest.main()
