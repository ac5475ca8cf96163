"""GGUF headers that are whole, split or damaged."""

import tempfile
import unittest
from pathlib import Path

import harness
from gguf_writer import F32, Q4_0, header, llama

KEYS, TENSORS = llama()
QUANTIZED, NORMS = 64 * (10 + 4 * 64 + 3 * 96), 3 * 64


class Files(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def save(self, contents, name="model.gguf"):
        (self.folder / name).write_bytes(contents)
        return self.folder / name

    def assert_sizes(self, path):
        total = harness.cost(path, dims={"batch": 1, "seq": 8})["total"]
        self.assertEqual(total["params"], QUANTIZED + NORMS)
        self.assertEqual(total["param_bytes"], QUANTIZED * 18 // 32 + NORMS * 4)

    def test_a_whole_file_and_its_printed_graph(self):
        path = self.save(header(KEYS | {"llama.attention.head_count_kv": [2]}, TENSORS, version=2))
        with path.open("ab") as file:
            file.truncate(40 << 30)
        self.assert_sizes(path)
        self.assert_sizes(self.save(harness.run("gopt", path).stdout.encode(), "model.gir"))
        for command in (
            ("grun", path, "--dim=batch=1,seq=2"),
            ("gopt", path, "-o", self.folder / "out.gir"),
        ):
            self.assertIn("only the header", harness.run(*command, status=1).stderr)

    def test_a_split_model_opens_from_any_part(self):
        items, split = list(TENSORS.items()), {"split.count": 3}
        parts = [
            self.save(header(keys, dict(tensors)), f"m-0000{i + 1}-of-00003.gguf")
            for i, (keys, tensors) in enumerate(
                [(KEYS | split, []), (split, items[:4]), (split, items[4:])]
            )
        ]
        for part in parts:
            self.assert_sizes(part)
        self.assert_sizes(self.folder)
        for part in parts:
            unfinished = self.save(part.read_bytes(), part.name.upper() + ".part")
        self.assert_sizes(unfinished)
        renamed = parts[2].rename(self.folder / "last.gguf")
        self.assertIn(parts[2].name, harness.run("gcost", parts[0], status=1).stderr)
        self.assertIn("one of 3 parts", harness.run("gcost", renamed, status=1).stderr)

    def test_a_folder_stands_for_its_one_model(self):
        towers = self.save(header({"general.architecture": "clip"}, {}), "mmproj-F16.gguf")
        self.assertIn("only a model's vision", harness.run("gcost", towers, status=1).stderr)
        self.assertIn("no GGUF model", harness.run("gcost", self.folder, status=1).stderr)
        self.save(header(KEYS, TENSORS), "Model Q4_0.GGUF")
        self.assert_sizes(self.folder)
        self.save(header(KEYS, TENSORS), "other.gguf")
        error = harness.run("gcost", self.folder, status=1).stderr
        self.assertIn("Model Q4_0.GGUF and other.gguf", error)

    def test_faults_are_named(self):
        whole, query = header(KEYS, TENSORS), "blk.0.attn_q.weight"
        deep = [[[[[[[[[1]]]]]]]]]
        for contents, cause in [
            (whole[:-3], "cut off or damaged"),
            (whole[:5], "at byte 4 of the file"),
            (header(KEYS, TENSORS, version=1), "this is version 1"),
            (header(KEYS, TENSORS, version=3 << 24), "big-endian"),
            (whole[:8] + b"\xff" * 8 + whole[16:], "past the limits"),
            (whole.replace(b"attn_k", b"attn_q"), "listed twice"),
            (header(KEYS | {"deep": deep}, TENSORS), "nested deeper"),
            (header(KEYS | {"general.architecture": "rwkv7"}, TENSORS), "architecture 'rwkv7'"),
            (header(KEYS | {"general.architecture": "qwen3"}, TENSORS), "lacks the key 'qwen3."),
            (header(KEYS | {"llama.attention.head_count": [2, 4]}, TENSORS), "for all layers"),
            (header(KEYS | {"llama.block_count": 2}, TENSORS), "has 0 elements for it"),
            (header(KEYS | {"llama.block_count": 0}, TENSORS), "describe no model"),
            (header(KEYS, {}), "no tensor 'token_embd.weight'"),
            (header(KEYS, TENSORS | {query: (99, 64, 64)}), "ggml type 99"),
            (header(KEYS, TENSORS | {query: (Q4_0, 48, 64)}), "no whole blocks of Q4_0"),
            (header(KEYS, TENSORS | {query: (F32, 2**40, 2**40)}), "more than 2^44"),
            (header(KEYS, TENSORS | {"blk.0.more.weight": (F32, 1)}), "no place for the tensor"),
        ]:
            with self.subTest(cause):
                self.assertIn(cause, harness.run("gcost", self.save(contents), status=1).stderr)


if __name__ == "__main__":
    unittest.main()
