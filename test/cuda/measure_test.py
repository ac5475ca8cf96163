"""gcost --measure on the emulator: what is measured, what is predicted, and how each is marked.

The emulator is dry, so every op that is timed takes a second.
"""

import contextlib
import csv
import json
import os
import sqlite3
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import harness

EMULATED = "../test/cuda/emulated-gcost"
H100 = "NVIDIA H100 80GB HBM3"
BLOCK = """graph @g(%x: bf16[64,64], %w: param bf16[64,64], %b: param bf16[64]) {
  %product = matmul %x, %w
  %dense = mul %product, %x
  %broadcast = add %dense, %b
  %rows = softmax %broadcast
  ret %rows
}"""
CONV = """graph @g(%x: f32[2,16,8,8], %w: param f32[16,16,3,3], %b: param f32[16]) {
  %y = conv %x, %w, %b
  %z = relu %y
  ret %z
}"""
ATTENTION = "graph @g(%q: bf16[1,2,64,64]) {\n%y = attention %q, %q, %q\n%z = neg %y\nret %z\n}"
LLAMA = {"model_type": "llama", "vocab_size": 64, "hidden_size": 64, "intermediate_size": 128}
LLAMA |= {"num_hidden_layers": 2, "num_attention_heads": 2, "dtype": "bfloat16"}


def sources(report):
    return {op["name"]: op["fwd"].get("time_source") for op in report["ops"]}


def times(report):
    return {op["name"]: op["fwd"]["time_us"] for op in report["ops"]}


class Measure(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.cache = self.folder / "times.db"
        variables = {"GIR_EMULATOR_DRY": "1", "GIR_EMULATOR_NAME": H100}
        self.enterContext(mock.patch.dict(os.environ, variables))

    def text(self, graph, *flags, tool=EMULATED, device="cuda"):
        flags = ["--measure", f"--device={device}", f"--cache={self.cache}", *flags]
        return harness.run(tool, "-", *flags, stdin=graph).stdout

    def report(self, graph, *flags, **where):
        return json.loads(self.text(graph, "--json", *flags, **where))

    def stored(self, graph, *flags):
        return self.report(graph, *flags, tool="gcost", device="h100")

    def sql(self, statement):
        with contextlib.closing(sqlite3.connect(self.cache)) as db, db:
            return db.execute(statement).fetchall()

    def test_the_frameworks_own_kernels_take_their_predictions(self):
        report, predicted = self.report(BLOCK), harness.cost("-", "--device=h100", stdin=BLOCK)
        self.assertEqual(report["known_as"], predicted["device"])
        self.assertEqual(list(sources(report).values()), ["measured"] * 2 + ["predicted"] * 2)
        for name in "broadcast", "rows":
            self.assertEqual(times(report)[name], times(predicted)[name])
        total = report["total"]
        counts = total["measured_ops"], total["predicted_ops"], total["unmeasured_ops"]
        self.assertEqual(counts, (2, 2, 0))
        self.assertEqual((report["source"], total["time_source"]), ("measured", "partly measured"))
        measured_us = times(report)["product"] + times(report)["dense"]
        self.assertAlmostEqual(total["measured_us"], measured_us, places=3)
        self.assertEqual(set(sources(self.report(BLOCK, "--own-kernels")).values()), {"measured"})

    def test_every_output_marks_them(self):
        self.report(BLOCK)
        self.sql("UPDATE measurements SET median_us = 3")
        where = {"tool": "gcost", "device": "h100"}
        text = self.text(BLOCK, **where)
        self.assertRegex(text, r"Partly measured time .*\nMeasured .*%: 2 ops.*\nPredicted .*%")
        self.assertRegex(text, r"% +measured .* matmul")
        self.assertRegex(text, r"% +predicted .* softmax")
        rows = csv.DictReader(self.text(BLOCK, "--train", "--csv=-", **where).splitlines())
        marks = {(row["op"], row["time_source"]) for row in rows if row["phase"] != "backward"}
        self.assertEqual({op for op, mark in marks if "measured" in mark}, {"matmul", "mul"})
        self.assertIn(("softmax", "predicted"), marks)
        page = self.text(BLOCK, "--html=-", **where)
        self.assertRegex(page, r'"rows", ?"softmax",[^\n]*?"predicted"\]')
        self.assertIn("measured, and the rest predicted", page)

    def test_short_kernels_wait_for_the_host(self):
        self.report(BLOCK)
        self.sql("UPDATE measurements SET median_us = 3")
        eager, graph = (
            self.stored(BLOCK, f"--launch={how}")["total"] for how in ("eager", "graph")
        )
        self.assertEqual((eager["bound"], graph["bound_time_us"]["launch"]), ("launch", 0))
        self.assertGreater(eager["time_us"], 2 * graph["time_us"])

    def test_a_product_in_a_step_lies_between_its_two_measured_times(self):
        graph = """graph @g(%x: bf16[64,64], %w: bf16[64,64]) {
          %a = matmul %x, %w
          %b = softmax %a
          %c = matmul %b, %w
          ret %c
        }"""
        self.report(graph)
        self.sql("UPDATE measurements SET op = replace(op, '64', '8192'), median_us = 1400")
        self.sql(
            "INSERT INTO measurements SELECT device, libraries, op || '; at the power limit'"
            " || char(10), 1, memory_bytes, 1700, 0, 0, 0 FROM measurements"
        )
        graph = graph.replace(",64]", ",8192]").replace("[64", "[8192")
        busy = times(self.stored(graph))["a"]
        idler = times(self.stored(graph.replace("ret %c", "%d = cumsum %c {dim = 0}\nret %d")))["a"]
        self.assertTrue(1400 <= round(idler) < busy < 1700, (idler, busy))
        self.assertEqual(times(self.stored(graph, "--own-kernels"))["a"], 1700)

    def test_masked_attention_and_experts_are_predicted(self):
        self.assertEqual(sources(self.report(ATTENTION))["y"], "measured")
        config = json.dumps(LLAMA | {"model_type": "mixtral", "num_key_value_heads": 2})
        report = self.report(config, "--train", "--mask=padding", "--dim=seq=16")
        kinds = {op["op"] for op in report["ops"] if op["total"].get("time_source") == "predicted"}
        self.assertLessEqual({"attention", "grouped_matmul"}, kinds)

    def test_an_unknown_gpu_is_modelled_on_its_measured_rates(self):
        probes = """graph @g(%a: f32[64,64], %b: f32[64,64], %c: bf16[64,64], %d: bf16[64,64]) {
          %x = copy %a
          %y = matmul %a, %b
          %z = matmul %c, %d
          ret %x, %y, %z
        }"""
        for flag in "--tf32", "--no-tf32":
            self.report(probes, "--own-kernels", flag)
        self.sql("UPDATE measurements SET op = replace(op, '64', '8192'), device = 'Example X9'")
        self.sql("UPDATE measurements SET median_us = 10000")
        graph = "graph @g(%x: bf16[65536,4096]) {\n%y = softmax %x\nret %y\n}"
        found = []
        for copy_us in 1000, 2000:
            self.sql(f"UPDATE measurements SET median_us = {copy_us} WHERE op LIKE '%copy%'")
            report = self.report(graph, tool="gcost", device="x9")
            self.assertIn("rests on its measured rates", " ".join(report["assumptions"]))
            self.assertEqual(sources(report), {"y": "predicted"})
            found.append(times(report)["y"] / copy_us)
        # The softmax moves twice the bytes of the copy.
        self.assertTrue(all(1.8 < ratio < 3 for ratio in found), found)

    def test_a_convolution_has_tf32_and_leaves_its_bias_to_the_framework(self):
        self.assertEqual(sources(self.report(CONV))["y"], "partly measured")
        self.report(CONV, "--no-tf32")
        keys = [op for (op,) in self.sql("SELECT op FROM measurements WHERE op LIKE '%conv%'")]
        self.assertCountEqual(["; tf32" in key for key in keys], [True, False])
        self.assertNotIn("f32[16]", "".join(keys))

    def test_a_fallback_is_neither_shown_nor_stored(self):
        report = self.report(ATTENTION, "--own-kernels", device="cuda:1")
        predicted = harness.cost("-", "--device=h100", stdin=ATTENTION)
        self.assertEqual(sources(report), {"y": "predicted", "z": "measured"})
        self.assertEqual(times(report)["y"], times(predicted)["y"])
        self.assertEqual(report["total"]["predicted_by_cause"]["fallback"], 1)
        self.assertEqual(self.sql("SELECT op FROM measurements WHERE op LIKE '%attention%'"), [])

    def test_experts_are_timed_only_as_girs_own_kernel(self):
        graph = """graph @g(%x: bf16[8,64], %w: param bf16[4,64,64], %e: i64[8]) {
          %y = grouped_matmul %x, %w, %e
          ret %y
        }"""
        report = self.report(graph)
        self.assertEqual(sources(report), {"y": "predicted"})
        self.assertEqual((report["source"], report["total"]["time_source"]), ("model", "predicted"))
        self.assertEqual(sources(self.report(graph, "--own-kernels")), {"y": "measured"})

    def test_the_scenario_is_that_of_the_prediction(self):
        for flags in [
            "--train --framework=compile",
            "--train --liger --optimizer=adamw-8bit",
            "--train --dtype=f32 --autocast --lora=4 --weights=nf4",
            "--train --matmul=fp8 --framework=megatron --offload-optimizer",
            "--train --mesh=dp=2,pp=2,cp=2 --zero=1",
            "--step=generate --new-tokens=3",
            "--step=decode --framework=vllm",
        ]:
            with self.subTest(flags):
                words, config = [*flags.split(), "--dim=batch=4,seq=16"], json.dumps(LLAMA)
                ours = self.report(config, *words)["total"]
                theirs = harness.cost("-", "--device=h100", *words, stdin=config)["total"]
                for key in "flops", "bytes_moved", "kernels", "peak_bytes":
                    self.assertEqual(ours[key], theirs[key], key)
                self.assertEqual(ours["unmeasured_ops"], 0)
                self.assertTrue(0 < ours["measured_share"] < 1)

    def test_narrowed_products_are_timed_in_fp8_and_their_casts_predicted(self):
        report = self.report(json.dumps(LLAMA), "--matmul=fp8", "--train", "--dim=seq=16")
        products = {op["scope"]: op for op in report["ops"] if op["op"] == "matmul"}
        layer = products["model.layers.0.mlp.down_proj"]
        self.assertEqual(layer["fwd"]["time_source"], "partly measured")
        self.assertIn("measured", layer["bwd"]["time_source"])
        self.assertEqual(products["lm_head"]["fwd"]["time_source"], "measured")
        keys = self.sql("SELECT op FROM measurements WHERE op LIKE '%128]%matmul%'")
        self.assertEqual({"; factors in e4m3" in key for (key,) in keys}, {True})

    def test_earlier_times_answer_as_they_did_and_are_not_reused(self):
        self.report(BLOCK, "--own-kernels")
        self.assertEqual(self.report(BLOCK)["total"]["cached_ops"], 2)
        # The same kernels, as an earlier release sampled them.
        self.sql("UPDATE measurements SET median_us = 7")
        self.sql("UPDATE measurements SET libraries = replace(libraries, ', method', '')")
        report = self.stored(BLOCK)
        self.assertEqual(report["total"]["time_us"], 4 * 7)
        self.assertIn("An earlier gir measured these times", " ".join(report["assumptions"]))
        self.assertEqual(self.report(BLOCK)["total"]["cached_ops"], 0)
        self.sql("UPDATE measurements SET libraries = replace(libraries, 'kernels ', 'kernels 0')")
        self.assertEqual(self.report(BLOCK)["total"]["cached_ops"], 0)


if __name__ == "__main__":
    unittest.main()
