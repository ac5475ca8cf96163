"""ONNX's own test cases for single ops, through grun. None may give a wrong value.

With a folder as its argument, this runs the cases in it (another checkout of ONNX, say) and prints
each that is refused or wrong.
"""

import sys
import tarfile
import tempfile
import unittest
from collections import Counter
from pathlib import Path

import harness

np = harness.peer("numpy")
onnx = harness.peer("onnx")

LEAST_PASSING = 926
TOLERANCE = {"rtol": 1e-3, "atol": 1e-7}  # ONNX's own.


def load(path):
    return onnx.numpy_helper.to_array(onnx.load_tensor(path))


def is_close(actual, expected):
    name = expected.dtype.name
    if name == "bfloat16":
        actual = actual.view(expected.dtype)
    if actual.dtype != expected.dtype or actual.shape != expected.shape:
        return False
    if "float" not in name:
        return np.array_equal(actual, expected)
    wide = actual.astype(np.float64), expected.astype(np.float64)
    return np.allclose(*wide, **TOLERANCE, equal_nan=True)


def run_case(case, work):
    """Gives "pass", "refused" or "wrong", and the detail."""
    graph, data = onnx.load(case / "model.onnx").graph, case / "test_data_set_0"
    flags = []
    for index, declared in enumerate(graph.input):
        array = load(data / f"input_{index}.pb")
        np.save(
            work / f"{index}.npy", array.view("V2") if array.dtype.name == "bfloat16" else array
        )
        flags += ["--input", f"{declared.name}={work / f'{index}.npy'}"]
    done = harness.run("grun", case / "model.onnx", *flags, "-o", work / "out", status=None)
    if done.returncode != 0:
        return "refused" if done.returncode == 1 else "wrong", done.stderr.strip()
    for index, declared in enumerate(graph.output):
        actual = np.load(work / "out" / f"{declared.name.replace('/', '_')}.npy")
        if not is_close(actual, load(data / f"output_{index}.pb")):
            return "wrong", f"output {declared.name} differs"
    return "pass", ""


def run_folder(folder):
    tally = Counter()
    for model in sorted(folder.glob("**/model.onnx")):
        with tempfile.TemporaryDirectory() as work:
            verdict, detail = run_case(model.parent, Path(work))
        tally[verdict] += 1
        if detail:
            print(f"{verdict}: {model.parent.name}: {detail}")
    print(dict(tally))
    return tally


class NodeCases(unittest.TestCase):
    def test_cases(self):
        archive = harness.shared("onnx/onnx-node.tar.gz")
        with tempfile.TemporaryDirectory() as folder, tarfile.open(archive) as cases:
            cases.extraction_filter = getattr(tarfile, "data_filter", None)
            cases.extractall(folder)
            tally = run_folder(Path(folder))
        self.assertEqual(tally["wrong"], 0)
        self.assertGreaterEqual(tally["pass"], LEAST_PASSING)


if __name__ == "__main__":
    if len(sys.argv) > 1 and Path(sys.argv[1]).is_dir():
        sys.exit(run_folder(Path(sys.argv[1]))["wrong"] > 0)
    harness.shared("onnx/onnx-node.tar.gz")
    unittest.main()
