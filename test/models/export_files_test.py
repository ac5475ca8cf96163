"""What gopt -o leaves on disk, as onnx, onnxruntime and safetensors read it."""

import collections
import json
import resource
import signal
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

import harness
import onnx_peer
from onnx_peer import np, onnx

safetensors = harness.peer("safetensors.numpy")

RANDOM = np.random.default_rng(0)
WEIGHTS = {
    "first": RANDOM.standard_normal((24, 1000), np.float32),
    "second": RANDOM.standard_normal((1000, 3), np.float32),
}
INPUTS = {"x": RANDOM.standard_normal((2, 24), np.float32)}
EXPECTED = INPUTS["x"] @ WEIGHTS["first"] @ WEIGHTS["second"]


def parse(text, initializers=None):
    model = onnx.parser.parse_model(text)
    for name, array in (initializers or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def two_layers():
    header = '<ir_version: 8, opset_import: ["": 17]>'
    body = "h = MatMul(x, first) y = MatMul(h, second)"
    return parse(f"{header} g (float[n,24] x) => (float[n,3] y) {{ {body} }}", WEIGHTS)


def locations(path):
    tensors = onnx.load(path, load_external_data=False).graph.initializer
    return {t.name: e.value for t in tensors for e in t.external_data if e.key == "location"}


class InFolder(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.source, self.target = self.folder / "in.onnx", self.folder / "out.onnx"

    def names(self):
        return sorted(path.name for path in self.folder.iterdir())

    def assert_computes(self, path):
        actual = onnx_peer.run(onnx_peer.session(path), INPUTS)["y"]
        np.testing.assert_allclose(actual, EXPECTED, 1e-3, 1e-3)


class Weights(InFolder):
    def save_external(self, location):
        onnx.save(two_layers(), self.source, save_as_external_data=True, location=location)

    def test_inline_weights_stay_inline(self):
        onnx.save(two_layers(), self.source)
        onnx_peer.export(self.source, self.target)
        self.assertEqual(self.names(), ["in.onnx", "out.onnx"])
        self.assert_computes(self.target)

    def test_external_weights_get_a_file_of_their_own(self):
        self.save_external("weights.bin")
        onnx_peer.export(self.source, self.target)
        (self.folder / "weights.bin").unlink()
        self.assertEqual(locations(self.target), dict.fromkeys(WEIGHTS, "out.onnx.data"))
        self.assert_computes(self.target)

    def test_a_model_overwrites_itself(self):
        self.save_external("in.onnx.data")
        onnx_peer.export(self.source, self.source, "-O")
        self.assertEqual(self.names(), ["in.onnx", "in.onnx.data"])
        self.assert_computes(self.source)

    def test_the_sources_data_file_is_not_overwritten(self):
        self.save_external("out.onnx.data")
        onnx_peer.export(self.source, self.target)
        self.assertEqual(locations(self.target), dict.fromkeys(WEIGHTS, "out.onnx.1.data"))
        self.assert_computes(self.source)
        self.assert_computes(self.target)

    def test_absent_weights_keep_their_reference(self):
        self.save_external("weights.bin")
        (self.folder / "weights.bin").rename(self.folder / "elsewhere")
        done = harness.run("gopt", self.source, "-O", "-o", self.target)
        self.assertRegex(done.stderr, "warning: .*absent.*'weights.bin'")
        (self.folder / "elsewhere").rename(self.folder / "weights.bin")
        self.assert_computes(self.target)

    def test_a_failed_write_leaves_the_old_files(self):
        def limit_file_size():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

        self.save_external("in.onnx.data")
        before = {path: path.read_bytes() for path in self.folder.iterdir()}
        for target in (self.source, self.folder / "out.gir"):
            command = [harness.BIN / "gopt", self.source, "-o", target]
            done = subprocess.run(
                command, capture_output=True, text=True, preexec_fn=limit_file_size
            )
            self.assertEqual(done.returncode, 1)
            self.assertIn("cannot write it: File too large", done.stderr)
            self.assertEqual({path: path.read_bytes() for path in self.folder.iterdir()}, before)


class Safetensors(InFolder):
    def test_written_files_are_read_by_the_package_and_by_gir(self):
        onnx.save(two_layers(), self.source)
        harness.run("gopt", self.source, "-o", self.folder / "g.gir")
        self.source.unlink()
        stored = safetensors.load_file(self.folder / "g.gir.safetensors")
        np.testing.assert_equal(stored, WEIGHTS)
        onnx_peer.export(self.folder / "g.gir", self.target)
        self.assert_computes(self.target)

    def test_every_dtype_and_odd_names_go_through(self):
        codes = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
        arrays = {f'é "{code}"': np.arange(1031).astype(code) for code in codes}
        safetensors.save_file(arrays, self.folder / "w.safetensors", {"format": "np"})
        signature = ", ".join(
            f'%"é \\"{code}\\"": param {code[0]}{8 * int(code[1])}[1031] {{file = "w.safetensors"}}'
            for code in codes
        )
        graph = self.folder / "g.gir"
        graph.write_text(f"graph @g(%x: f32[], {signature}) {{\nret %x\n}}", encoding="utf-8")
        harness.run("gopt", graph, "-o", graph)
        np.testing.assert_equal(safetensors.load_file(f"{graph}.safetensors"), arrays)

    def test_bad_files_are_refused(self):
        def file(header, data=bytes(8)):
            text = (header if isinstance(header, str) else json.dumps(header)).encode()
            return struct.pack("<Q", len(text)) + text + data

        good = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}
        cases = {
            b"": "not a safetensors file",
            b"\xff" * 8 + b"{}": "not a safetensors file",
            file({"w": good})[:20]: "cut off within its header",
            file({"w": good}, bytes(7)): "cut off before the end of the tensor 'w'",
            file({"v": good}): "has no tensor 'w'",
            file({"w": {**good, "dtype": "F8_E4M3"}}): "is F8_E4M3[2], not f32[2]",
            file({"w": {**good, "shape": [1, 2]}}): "is F32[1,2], not f32[2]",
            file({"w": {**good, "data_offsets": [4, 8]}}): "has 4 bytes, not 8",
            file({"w": {**good, "data_offsets": [-8, 0]}}): "damaged",
            file({"w": {**good, "data_offsets": [0]}}): "damaged",
            file('{"w" 1}'): "damaged at byte 13: expected ':'",
            file('{"__metadata__":' + "[" * 10000): "nest more than 256 deep",
        }
        graph = self.folder / "g.gir"
        graph.write_text('graph @g(%w: param f32[2] {file = "w.safetensors"}) {\nret %w\n}')
        for contents, message in cases.items():
            with self.subTest(message=message):
                (self.folder / "w.safetensors").write_bytes(contents)
                self.assertIn(message, harness.run("gopt", graph, status=1).stderr)


class Contents(InFolder):
    def test_metadata_and_ports_are_kept(self):
        model = two_layers()
        model.producer_name, model.producer_version, model.domain = "maker", "1.2", "org.example"
        model.model_version, model.doc_string, model.graph.doc_string = 7, 'a "model"\n', "a graph"
        onnx.helper.set_model_props(model, {"labels": '["é", "b"]', "empty": ""})
        model.graph.input.append(onnx.helper.make_tensor_value_info("unused:0", 7, ["a b", 2]))
        onnx.save(model, self.source)
        harness.run("gopt", self.source, "-O", "-o", self.folder / "g.gir")
        written = onnx_peer.export(self.folder / "g.gir", self.target)
        for each in (model, written):
            for field in ("node", "initializer", "value_info"):
                each.graph.ClearField(field)
        self.assertEqual(written, model)

    def test_an_outputs_dims_keep_their_names(self):
        header = '<ir_version: 8, opset_import: ["": 17]>'
        ports = "(float[n,m] x) => (float[rows,m] y)"
        onnx.save(parse(f"{header} g {ports} {{ y = Relu(x) }}"), self.source)
        for flags, expected in ([], ["rows", "m"]), (["--dim=n=3"], [3, "m"]):
            harness.run("gopt", self.source, "-O", *flags, "-o", self.target)
            dims = onnx.load(self.target).graph.output[0].type.tensor_type.shape.dim
            self.assertEqual([dim.dim_param or dim.dim_value for dim in dims], expected)

    def test_unknown_ops_and_subgraphs_are_written_back(self):
        text = """<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
            g (float[n] x, bool c) => (float[n] y, float[m] z) <float[n] quick> {
              same = Identity(x)
              quick = com.microsoft.QuickGelu <alpha = 1.5> (x)
              y = If(c) <then_branch = a () => (float[n] r) { r = Add(same, quick) },
                         else_branch = b () => (float[n] s) { s = Neg(x) }>
              positive = Relu(x)
              places = NonZero(positive)
              flat = Constant <value = int64[1] {-1}> ()
              row = Reshape(places, flat)
              z = Gather(x, row)
            }"""
        onnx.save(parse(text), self.source)
        onnx_peer.export(self.source, self.target, "-O")
        for condition in (True, False):
            inputs = {"x": np.array([1, -2, 3], np.float32), "c": np.array(condition)}
            before, after = (
                onnx_peer.run(onnx_peer.session(path), inputs)
                for path in (self.source, self.target)
            )
            np.testing.assert_equal(after, before)

    def assert_nodes(self, signature, lines, expected, opset=17):
        graph = self.folder / "g.gir"
        graph.write_text("\n".join([f"graph @g({signature}) {{", *lines, "ret %y", "}"]))
        model = onnx_peer.export(graph, self.target, f"--opset={opset}")
        kinds = collections.Counter(node.op_type for node in model.graph.node)
        self.assertEqual(kinds, collections.Counter(expected.split()))

    def test_shapes_take_few_nodes(self):
        lines = [
            "%a = reshape %x {shape = [n, s, 2, 3]}",
            "%b = reshape %a {shape = [n*s, 6]}",
            "%c = reshape %b {shape = [n, s, 6]}",
            "%d = neg %b",
            "%e = reshape %d {shape = [n, s, 6]}",
            "%y = add %c, %e",
        ]
        expected = "Reshape Reshape Shape Gather Concat Reshape Neg Reshape Add"
        self.assert_nodes("%x: f32[n,s,6]", lines, expected)

    def test_a_dim_may_be_empty_at_run_time(self):
        lines = ["%y = reshape %x {shape = [n, 4, s, 2]}"]
        self.assert_nodes("%x: f32[n,s,8]", lines, "Shape Gather Gather Concat Reshape")
        session = onnx_peer.session(self.target)
        for n, s in [(0, 3), (3, 0)]:
            y = onnx_peer.run(session, {"x": np.zeros((n, s, 8), np.float32)})["y"]
            self.assertEqual(y.shape, (n, 4, s, 2))

    def test_slices_that_tile_are_a_split_and_a_split_scatter_is_a_concat(self):
        lines = [
            "%a = slice_scatter %x[:, 4:6], %x[:, 0:1] {dim = 1}",
            "%b = slice_scatter %x[:, 1:4], %x[:, 0:1] {dim = 1}",
            "%y = join %a, %b {dim = 1}",
        ]
        self.assert_nodes("%x: f32[n,6]", lines, "Split Concat")

    def test_linear_layers_are_gemms_where_that_saves_nodes(self):
        signature = "%x0: f32[2,3,4], %w: f32[4,4], %b: f32[4]"
        self.assert_nodes(signature, ["%y = matmul %x0, %w, %b"], "MatMul Add")
        lines = [f"%x{i + 1} = matmul %x{i}, %w, %b" for i in range(3)] + ["%y = relu %x3"]
        self.assert_nodes(signature, lines, "Reshape Gemm Gemm Gemm Relu Reshape")

    def test_transposes_go_into_products(self):
        lines = ["%t = transpose %w {perm = [1, 0]}", "%y = matmul %x, %t, %b"]
        self.assert_nodes("%x: f32[n,6], %w: f32[4,6], %b: f32[4]", lines, "Gemm")
        lines = ["%t = transpose %k {perm = [0, 2, 1, 3]}", "%y = attention %q, %t, %q"]
        signature = "%q: f32[n,2,s,4], %k: f32[n,s,2,4]"
        self.assert_nodes(signature, lines, "Mul Transpose MatMul Softmax MatMul")
        self.assert_nodes(signature, lines, "Transpose Attention", opset=23)


if __name__ == "__main__":
    unittest.main()
