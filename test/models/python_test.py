"""The Python package against the tools. It imports no PyTorch; python_torch_test.py does."""

import ctypes
import faulthandler
import gc
import gzip
import json
import locale
import os
import pickle
import re
import subprocess
import sys
import tempfile
import threading
import typing
import unittest
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import harness
from browser import Browser
from harness import ROOT, SHARED
from python_package import child_environment, import_gir

gir = import_gir()
np, ml_dtypes, _ = map(harness.peer, ["numpy", "ml_dtypes", "pandas"])

EXAMPLES = ROOT / "docs/examples"
CNN, PROFILE = EXAMPLES / "cnn.gir", EXAMPLES / "profile.json"
EVENTS = EXAMPLES / "leak.events.jsonl.gz"
CONFIG = json.loads((EXAMPLES / "llama3-8b.json").read_text()) | {"num_hidden_layers": 2}
SIZES = {"batch": 2, "seq": 64}
LAYER = """graph @layer(%x: f32[batch,3], %w: param f32[3,2]) {
  %y = matmul %x, %w
  %unused = relu %y
  ret %y
}
"""


class WithFiles(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.config = self.write("config.json", json.dumps(CONFIG))
        self.layer = self.write("layer.gir", LAYER)

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name


class Cost(WithFiles):
    def test_every_format_gives_the_json_of_gcost(self):
        harness.run("gopt", self.layer, "-o", self.folder / "layer.onnx")
        (self.folder / "cnn.gir.gz").write_bytes(gzip.compress(CNN.read_bytes()))
        subprocess.run(["zstd", "-q", self.config], check=True)
        for path, dims in [
            (CNN, {"batch": 4}),
            (self.folder / "cnn.gir.gz", {"batch": 4}),
            (self.folder / "layer.onnx", {"batch": 4}),
            (self.config, SIZES),
            (self.folder / "config.json.zst", SIZES),
            (self.folder, SIZES),
            (PROFILE, {}),
        ]:
            with self.subTest(path.name):
                self.assertEqual(gir.cost(path, dim=dims), harness.cost(path, dims=dims))

    def test_each_kind_of_value_is_spelled_as_its_flag(self):
        for options, flags in [
            ({"train": True, "liger": False, "device": None}, "--train"),
            ({"dtype": np.float16, "memory": 2**34}, "--dtype f16 --memory 16GiB"),
            ({"freeze": ["*.0.*", "lm_head*"]}, "--freeze *.0.* --freeze lm_head*"),
            ({"lora": np.int64(4), "lora_targets": ("q_proj", "o_proj")},
             "--lora 4 --lora-targets q_proj,o_proj"),
            ({"mesh": {"dp": 2, "tp": 2}, "zero": 0, "tokens": 15e12},
             "--mesh dp=2,tp=2 --zero 0 --tokens 15T"),
            ({"mesh": ["tp=2"], "framework": "megatron", "tp_overlap": False},
             "--mesh tp=2 --framework megatron --tp-overlap off"),
            ({"mesh": {"tp": 2, "dp": None}}, "--mesh tp=2"),
            ({"mesh": "tp=2", "network": 12.5}, "--mesh tp=2 --network 12.5"),
        ]:  # fmt: skip
            with self.subTest(flags):
                expected = harness.cost(self.config, *flags.split(), dims=SIZES)
                self.assertEqual(gir.cost(CONFIG, dim=SIZES, **options), expected)
        swept = gir.cost(CNN, sweep={"batch": range(1, 4)})
        self.assertEqual(swept, harness.cost(CNN, "--sweep", "batch=1,2,3"))
        shaped = gir.cost(CNN, shape={"images": (5, 3, 32, 32)})
        self.assertEqual(shaped["dims"], {"batch": 5})

    def test_a_report_is_the_same_however_it_is_read(self):
        expected = harness.cost(CNN, "--dim=batch=2", "--html", self.folder / "a.html")
        text = harness.run("gcost", CNN, "--dim=batch=2").stdout
        report = gir.cost(CNN, dim="batch=2", html=self.folder / "b.html")
        page = (self.folder / "a.html").read_text()
        self.assertEqual((self.folder / "b.html").read_text(), page)
        for each in (pickle.loads(pickle.dumps(report)), report):
            self.assertEqual(each["total"], expected["total"])
            self.assertNotIn("serving", each)
            self.assertEqual(each["ops"], expected["ops"])
            self.assertEqual(list(each), list(expected))
            self.assertEqual(json.loads(each.to_json()), each.to_dict())
            self.assertEqual(f"{each}\n", text)
            self.assertEqual(each.to_html(), page)

    def test_a_report_outlives_its_file(self):
        report, expected = gir.cost(self.layer), harness.cost(self.layer)
        self.layer.write_text("")
        self.assertEqual(report, expected)

    def test_a_comparison(self):
        expected = harness.cost(CNN, "--diff", self.layer, "--dim=batch=2")
        self.assertEqual(gir.cost(CNN, diff=self.layer, dim={"batch": 2}), expected)

    def test_the_types_are_those_of_the_values(self):
        load = {"serve": True, "input_tokens": 32, "output_tokens": 4, "price": 2, "requests": 4}
        closed, at_random = gir.cost(CONFIG, users=2, **load), gir.cost(CONFIG, rate=1, **load)
        serving = closed["serving"] | at_random["serving"]
        for typed, values in [(gir.Total, closed["total"]), (gir.Serving, serving)]:
            hints = typing.get_type_hints(typed)
            self.assertCountEqual(hints, values)
            for key, hint in hints.items():
                kind = typing.get_origin(hint) if typing.get_origin(hint) in (dict, list) else hint
                self.assertIsInstance(values[key], kind, key)

    def test_a_name_on_the_hub_fetches_only_its_config(self):
        hub = mock.Mock(**{"hf_hub_download.return_value": self.config})
        with mock.patch.dict(sys.modules, huggingface_hub=hub):
            self.assertEqual(gir.cost("org/model-1.5B", dim=SIZES), gir.cost(CONFIG, dim=SIZES))
            for typo in ("confg.json", "a/b/c", "./model", "models/a.onnx", Path("org/model")):
                self.assertRaisesRegex(gir.Error, "No such file", gir.cost, typo)
            self.assertEqual(
                hub.mock_calls, [mock.call.hf_hub_download("org/model-1.5B", "config.json")]
            )
            hub.hf_hub_download.side_effect = OSError("it is gated")
            self.assertRaisesRegex(gir.Error, "'org/a'.*gated", gir.cost, "org/a")
        with mock.patch.dict(sys.modules, huggingface_hub=None):
            self.assertRaisesRegex(gir.Error, "pip install huggingface_hub", gir.cost, "org/a")


@unittest.skipUnless(SHARED.exists(), f"{SHARED} is absent")
class SharedFiles(unittest.TestCase):
    def test_they_give_the_json_of_gcost(self):
        for paths, dims in [
            ([SHARED / "configs/gguf/gemma3-4b-Q8_0.gguf"], SIZES),
            ([SHARED / "onnx/pt2/bert-base.pt2"], SIZES),
            ([SHARED / f"traces/mlp_sgd.{kind}.json.gz" for kind in ("chrome", "et")], {}),
        ]:
            with self.subTest(paths[0].name), warnings.catch_warnings(action="ignore"):
                self.assertEqual(gir.cost(*paths, dim=dims), harness.cost(*paths, dims=dims))


class Diagnostics(WithFiles):
    def test_bad_arguments(self):
        for options, message in [
            ({"trian": True}, "no option 'trian'; did you mean 'train'"),
            ({"htlm": "a"}, "did you mean 'html'"),
            ({"xyz": None}, r"help\(gir.cost\) lists them"),
            ({"train": "no"}, "train takes True or False"),
            ({"lora": True}, "lora takes RANK, not True"),
            ({"device": {"a": 1}}, "not a mapping"),
            ({"launch": "fast"}, "`launch` takes eager or graph"),
            ({"dim": {"batch": 1.5}}, "whole number"),
            ({"inputs": SIZES}, "give sizes with dim="),
            ({"batch": 8}, "as in dim={'batch': 8}"),
            ({"device": "cuda"}, r"name a GPU from gir.devices\(\)"),
            ({"html": self.layer}, "would overwrite the input"),
        ]:
            with self.subTest(message), self.assertRaisesRegex(gir.UsageError, message):
                gir.cost(self.layer, **options)
        self.assertRaisesRegex(gir.UsageError, "not NoneType", gir.cost, None)
        self.assertRaisesRegex(gir.UsageError, "not set", gir.cost, {"a": {1}})
        self.assertRaisesRegex(gir.UsageError, "cse", gir.optimize, CNN, "-", passes=["csee"])
        self.assertRaisesRegex(gir.Error, "with `inputs`", gir.run, self.layer, dim="batch=1")
        self.assertRaisesRegex(gir.UsageError, "by name", gir.run, self.layer, {0: 1})
        for options in ({"seed": -1}, {"seed": 1.5}, {"threads": "many"}, {"threads": 0}):
            self.assertRaisesRegex(gir.UsageError, "whole number", gir.run, self.layer, **options)
        self.assertRaises(gir.DeviceError, gir.run, self.layer, seed=0, device="cuda:99")

    def test_an_error_has_its_place(self):
        path = self.write(os.fsdecode(b"caf\xe9.gir"), LAYER.replace("relu", "rleu"))
        with self.assertRaisesRegex(gir.Error, r"(?s)caf.*\.gir:3:13: .*rleu.*\^") as raised:
            gir.cost(path)
        (error,) = pickle.loads(pickle.dumps(raised.exception)).diagnostics
        self.assertEqual((error.severity, error.line, error.column), ("error", 3, 13))

    def test_a_warning_points_at_the_caller(self):
        cut = self.write("cut.jsonl", gzip.decompress(EVENTS.read_bytes()).decode()[:5000])
        with self.assertWarnsRegex(gir.GirWarning, "cut.jsonl") as warned:
            report = gir.trace(cut)
        self.assertEqual(warned.filename, __file__)
        self.assertEqual(report.diagnostics[0].severity, "warning")

    def test_a_cost_over_its_budget_comes_with_the_exception(self):
        self.assertTrue(gir.cost(CNN, dim="batch=1", budget={"time": "1s"})["total"]["fits"])
        with self.assertRaisesRegex(gir.BudgetError, "over budget") as raised:
            gir.cost(CNN, dim="batch=1", budget={"time": "1us"})
        self.assertGreater(raised.exception.report["total"]["time_us"], 1)


class OtherTools(WithFiles):
    def test_optimize_writes_what_gopt_does(self):
        ours, theirs = self.folder / "a.onnx", self.folder / "b.onnx"
        for options, flags in [
            ({"check": True, "opset": 20, "passes": None}, "-O --check --opset 20"),
            ({"passes": ["cse"], "dim": {"batch": 2}}, "-cse --dim batch=2"),
        ]:
            gir.optimize(self.layer, ours, **options)
            harness.run("gopt", self.layer, "-o", theirs, *flags.split())
            self.assertEqual(ours.read_bytes(), theirs.read_bytes())
        with mock.patch("sys.stderr") as stderr:
            gir.optimize(self.layer, ours, passes="dce", stats=True)
        self.assertIn("dce", str(stderr.write.call_args_list))

    def test_ctrl_c_while_a_log_is_written_is_not_lost(self):
        interrupted = mock.patch("sys.stderr", **{"write.side_effect": KeyboardInterrupt})
        with interrupted, self.assertRaises(KeyboardInterrupt):
            gir.optimize(self.layer, self.folder / "a.gir", stats=True)

    def test_run_takes_arrays_in_any_layout(self):
        x, w = np.arange(12, dtype="f4").reshape(4, 3), np.arange(6, dtype="f4").reshape(3, 2)
        for given in (x, np.asfortranarray(x), x.astype(">f4"), x[::-2], x[:0]):
            y = gir.run(self.layer, {"x": given, "w": w})["y"]
            np.testing.assert_array_equal(y, given.astype("f4") @ w, strict=True)
            self.assertTrue(y.flags.writeable)
        self.assertRaisesRegex(gir.Error, "f64", gir.run, self.layer, {"x": x.astype("f8"), "w": w})
        self.assertRaisesRegex(gir.UsageError, "dtype", gir.run, self.layer, {"x": ["a"]})
        drawn = [gir.run(self.layer, {"x": x}, seed=seed)["y"].tolist() for seed in (0, 0, 1)]
        self.assertTrue(drawn[0] == drawn[1] != drawn[2])

    def test_run_takes_scalars_and_bf16(self):
        bf16 = ml_dtypes.bfloat16
        graph = self.write("a.gir", "graph @a(%x: bf16[]) {\n  %y = add %x, %x\n  ret %y\n}\n")
        y = gir.run(graph, {"x": bf16(1.5)}, device=None, threads="2")["y"]
        self.assertEqual((y.dtype, y.shape, float(y)), (bf16, (), 3))

    def test_trace_gives_the_json_of_gtensorid(self):
        for options, flags in [
            ({"top": 2}, ["--top=2"]),
            ({"tensor": 0}, ["--tensor=0"]),
            ({"diff": EVENTS}, ["--diff", EVENTS]),
        ]:
            expected = json.loads(harness.run("gtensorid", EVENTS, "--json", *flags).stdout)
            self.assertEqual(gir.trace(EVENTS, **options), expected)
        lines = harness.run("gtensorid", EVENTS, "--ids").stdout.splitlines()
        self.assertEqual(gir.trace(EVENTS, ids=True)["ids"], list(map(json.loads, lines)))

    def test_help_lists_every_option_of_the_tools(self):
        only_for_a_command = {"o", "help", "version", "json", "list_devices", "calibrate", "O", "v"}
        only_for_a_command |= {"list_passes", "emit_gir", "step"}
        for tool, function in [
            ("gcost", gir.cost),
            ("gopt", gir.optimize),
            ("gtensorid", gir.trace),
        ]:
            flags = re.findall(r"(?m)^  --?(\S+)", harness.run(tool, "--help").stdout)
            names = {flag.replace("-", "_") for flag in flags if flag not in gir.passes()}
            listed = {*re.findall(r"(?m)^    (\w+)=", function.__doc__), *function.__kwdefaults__}
            self.assertEqual(names - listed - only_for_a_command, set())
        self.assertIn("H100-SXM", [gpu["name"] for gpu in gir.devices()])


def allocated_bytes():
    """What malloc has handed out, by the count of AddressSanitizer or else of glibc."""

    class Statistics(ctypes.Structure):
        _fields_ = [("sizes", ctypes.c_size_t * 10)]

    process = ctypes.CDLL(None)
    if counter := getattr(process, "__sanitizer_get_current_allocated_bytes", None):
        counter.restype = ctypes.c_size_t
        return counter()
    process.mallinfo2.restype = Statistics
    sizes = process.mallinfo2().sizes
    return sizes[4] + sizes[7]  # These are hblkhd and uordblks.


class Process(WithFiles):
    def test_ten_thousand_calls_do_not_grow_it(self):
        x = np.ones((1, 3), "f4")

        def call(count):
            for i in range(count):
                report = gir.cost(self.layer, dim={"batch": i + 1}, device="a100")
                if i % 100 == 0:
                    report["total"], report["ops"], repr(report), report._repr_html_()
                    gir.run(self.layer, {"x": x}, seed=i, threads=2)
                    gir.optimize(self.layer, self.folder / "out.gir", dim="batch=1")
                    self.assertRaises(
                        gir.Error, gir.cost, {"model_type": "llama", "vocab_size": "x"}
                    )
                    self.assertRaises(gir.Error, gir.trace, self.layer, top=1)
            del report
            gc.collect()
            held = [len(os.listdir(f"/proc/self/{name}")) for name in ("fd", "task")]
            mapped = Path("/proc/self/maps").read_text().count(str(self.folder))
            return allocated_bytes(), sys.getallocatedblocks(), held, mapped

        before, after = call(300), call(10_000)
        self.assertLess(after[0] - before[0], 20_000)
        self.assertLess(after[1] - before[1], 100)
        self.assertEqual(after[2:], (before[2], 0))

    def test_calls_from_several_threads_agree(self):
        common = gir.cost(CNN, dim="batch=8")

        def answer(i):
            report = gir.cost(CONFIG, dim={"batch": 1 + i % 2, "seq": 64}, train=i % 4 > 1)
            outputs = gir.run(self.layer, seed=i % 4, dim="batch=4")
            return report.to_json(), outputs["y"].tolist(), common.to_html()

        alone = [answer(i) for i in range(4)]
        with ThreadPoolExecutor(8) as pool:
            self.assertTrue(list(pool.map(answer, range(16))) == alone * 4)

    def test_other_threads_run_during_a_call(self):
        """The call waits for a pipe that only this thread can fill, so it must not hold the GIL."""
        os.mkfifo(pipe := self.folder / "pipe.gir")
        faulthandler.dump_traceback_later(120, exit=True)
        self.addCleanup(faulthandler.cancel_dump_traceback_later)
        call = threading.Thread(target=gir.optimize, args=(pipe, self.folder / "out.gir"))
        call.start()
        pipe.write_text(LAYER)
        call.join()
        self.assertIn("matmul", (self.folder / "out.gir").read_text())

    def test_a_locale_with_a_decimal_comma_changes_nothing_and_is_kept(self):
        def answer():
            load = {"input_tokens": 8, "output_tokens": 4, "requests": 4}
            report = gir.cost(CONFIG, serve=True, rate=0.5, price=1.25, **load)
            return str(report), report.to_json(), report.to_html()

        source = self.write("comma.def", 'LC_NUMERIC\ndecimal_point ","\nEND LC_NUMERIC\n')
        command = ["localedef", "--force", "--quiet", "-i", source, self.folder / "comma"]
        subprocess.run(command, check=False)
        if not (self.folder / "comma/LC_NUMERIC").exists():
            self.skipTest("localedef needs the package locales")
        expected = answer()
        self.addCleanup(locale.setlocale, locale.LC_NUMERIC, "C")
        with mock.patch.dict(os.environ, LOCPATH=str(self.folder)):
            locale.setlocale(locale.LC_NUMERIC, "comma")
        self.assertTrue(answer() == expected)
        self.assertEqual(locale.localeconv()["decimal_point"], ",")

    def test_importing_it_imports_no_other_package(self):
        code = "import sys; a = set(sys.modules); import gir; print(*set(sys.modules) - a)"
        loaded = subprocess.check_output(
            [sys.executable, "-c", code], env=child_environment(), text=True
        )
        packages = {name.partition(".")[0] for name in loaded.split()}
        self.assertEqual(packages - sys.stdlib_module_names, {"gir"})


class Notebook(WithFiles):
    def test_tables(self):
        sweep = gir.cost(CNN, sweep="batch=1,2")
        times = [row["total"]["time_us"] for row in sweep["sweep"]]
        self.assertEqual(sweep.to_pandas()["total.time_us"].tolist(), times)
        self.assertEqual(sweep.to_pandas("total").shape[0], 1)
        self.assertEqual(gir.cost(CNN).to_pandas()["op"][0], "conv")
        self.assertIn("gain_us", gir.cost(PROFILE).to_pandas())
        self.assertEqual(len(gir.trace(EVENTS, top=3).to_pandas("devices.0.largest")), 3)
        for name in ("sweeps", "total.flops", "sweep.9"):
            self.assertRaisesRegex(gir.UsageError, "no table", sweep.to_pandas, name)

    def test_a_report_without_a_page_is_shown_as_text(self):
        sweep = gir.cost(CNN, sweep="batch=1,2")
        self.assertIsNone(sweep._repr_html_())
        self.assertRaisesRegex(gir.UsageError, "`sweep`", sweep.to_html)

    def test_pages_keep_apart_from_each_other_and_from_the_notebook(self):
        scope = "'></iframe><script>alert(1)</script>&amp;"
        marked = self.write("a.gir", CNN.read_text().replace('"head"', f'"{scope}"'))
        reports = [gir.cost(marked, dim="batch=8"), gir.cost(PROFILE), gir.trace(EVENTS)]
        shown = "".join(report._repr_html_() for report in reports)
        browser = Browser()
        self.addCleanup(browser.close)
        browser.open(self.write("notebook.html", f"<!DOCTYPE html><h1>Notebook</h1>{shown}"))

        self.assertEqual(browser.each("h1"), ["Notebook"])
        self.assertEqual(browser.each("iframe", "e.srcdoc"), [r.to_html() for r in reports])
        self.assertEqual(browser.each("iframe", "e.contentDocument"), [None] * 3)
        code = "[document.querySelector('h1').textContent, document.querySelectorAll('td').length]"
        frames = browser.call("Page.getFrameTree")["frameTree"]["childFrames"]
        for frame, report in zip(frames, reports, strict=True):
            world = browser.call("Page.createIsolatedWorld", frameId=frame["frame"]["id"])
            headline, cells = browser.call(
                "Runtime.evaluate",
                expression=code,
                returnByValue=True,
                contextId=world["executionContextId"],
            )["result"]["value"]
            self.assertIn(headline[:12], str(report))
            self.assertGreater(cells, 10)
        self.assertEqual(browser.problems, [])


if __name__ == "__main__":
    unittest.main()
