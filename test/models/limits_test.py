"""Input past each limit that the docs state is refused, with little memory and little time."""

import gzip
import json
import os
import resource
import runpy
import struct
import subprocess
import tempfile
import unittest
import zipfile
from pathlib import Path

import harness
import onnx_writer as onnx

MIB = 2**20
CPU_SECONDS = 20
IS_SANITIZED = b"__asan_init" in (harness.BIN / "gopt").read_bytes()
PT2 = runpy.run_path(str(harness.ROOT / "test/lit/pt2/Inputs/archives.py"))
LLAMA = harness.ROOT / "docs/examples/llama3-8b.json"
DEEP = b"[" * 10**6
EVENTS = b'{"format":"gir-events","version":1}\n'


def run_capped(mib, tool, *arguments, stdin=None):
    """AddressSanitizer reserves terabytes of addresses, so there the cap is on resident memory."""

    def cap():
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
        if not IS_SANITIZED:
            resource.setrlimit(resource.RLIMIT_AS, (mib * MIB, mib * MIB))

    sanitizer = (
        "exitcode=99:allocator_may_return_null=1:quarantine_size_mb=8:"
        f"max_allocation_size_mb={mib // 2}:hard_rss_limit_mb={2 * mib}"
    )
    return subprocess.run(
        [harness.BIN / tool, *arguments],
        stdin=stdin,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
        preexec_fn=cap,
        env=os.environ | harness.SANITIZER_STATUS | {"ASAN_OPTIONS": sanitizer},
    )


def bomb(start, filler, mib):
    """A gzip file of that many MiB of the filler."""
    return gzip.compress(start) + gzip.compress(filler * (MIB // len(filler))) * mib


def graph(inputs="%x: f32[4]", body="", header=""):
    return f"{header}graph @g({inputs}) {{\n{body}\n  ret %x\n}}\n"


def npy(header):
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header.encode()


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def write(self, content, name="input", size=None):
        """Zeros, which take no room on the disk, bring it to the size."""
        path = self.folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        if size:
            os.truncate(path, size)
        return path

    def fails(self, cause, *command, status=1, mib=256, stdin=None):
        with self.subTest(cause):
            done = run_capped(mib, *command, stdin=stdin)
            self.assertEqual(done.returncode, status, done.stderr[:2000])
            self.assertRegex(done.stderr[:2000], f"error: .*{cause}")
            self.assertLess(len(done.stderr), 20000)

    def refuses(self, content, cause, tool="gcost", **options):
        self.fails(cause, tool, self.write(content), **options)


class Files(Case):
    def test_gzip_bomb(self):
        self.refuses(bomb(b"", b" ", 4096), "limited to 2 GiB")

    def test_endless_pipe(self):
        with open("/dev/zero", "rb") as zeros:
            self.fails("limited to 2 GiB", "gopt", "-", stdin=zeros)

    def test_long_text(self):
        """The file is mapped, which takes addresses and no memory."""
        path = self.write(";" * 2000, size=2**31)
        self.fails("limited to 2 GiB", "gopt", path, mib=2048 + 256)


class Text(Case):
    def test_types(self):
        self.refuses(graph(f"%x: f32[{'1,' * 16}1]"), "limit of 16")
        self.refuses(graph(f"%x: f32[{'1,' * 10**5}1]"), "limit of 16")
        self.refuses(graph(f"%x: f32[{2**30},{2**30}]"), r"2\^60 bytes")

    def test_dims(self):
        def product(count):
            return "*".join(f"(a{i}+b{i})" for i in range(count))

        self.refuses(graph(f"%x: f32[{'(' * 10**6}]"), "limit is 1000 levels")
        self.refuses(graph(f"%x: f32[{'-' * 10**6}1]"), "limit is 1000 levels")
        self.refuses(graph(f"%x: f32[{product(8)}]"), "too complex")
        self.refuses(graph(f"%x: f32[{product(1000)}]"), "too complex")
        self.refuses(graph(f"%x: f32[{'*'.join('n' * 10)}]"), "too complex")
        self.refuses(graph(f"%x: f32[{'(' * 40}n{'/3*5+m)' * 40}]"), "too complex")

    def test_dims_that_double_with_each_op(self):
        ops = [f"%v{i + 1} = slice %v{i}[k:-k:3]" for i in range(200)]
        self.refuses(graph("%x: f32[4], %v0: f32[n]", "\n".join(ops)), "too complex")

    def test_counts(self):
        attributes = ", ".join(f"a{i} = 1" for i in range(10**4))
        self.refuses(graph(body=f'%y = "op" {{{attributes}}} : f32[]'), "256 attributes")
        for line in ("dim n{} {{min = 2}}\n", 'meta "k{}" {{value = "v"}}\n'):
            self.refuses(graph(header="".join(map(line.format, range(8193)))), "limited to 8192")
        self.refuses(graph(body="?\n" * 10**6), "stopping after 20 errors")

    def test_meshes(self):
        for mesh in ("a=2,b=2,c=2,d=2,e=2,f=2", f"a={2**24 + 1}", f"a={2**24},b={2**40}"):
            self.refuses(graph(header=f'mesh "{mesh}"\n'), "5 axes and 16777216 devices")
        pieces = self.write(graph(header='mesh "a=4097" {partitioned = true}\n'))
        self.fails("at most 4096", "grun", pieces, "--seed=1")

    def test_tensors_too_large_to_run(self):
        for text in (
            graph(f"%x: f32[{2**50}]"),
            graph("%a: f32[]", f"%x = expand %a {{shape = [{2**50}]}}"),
            graph("%a: f32[]", f"%b = pad %a {{pads = []}}\n%x = iota : i64[{2**50}]"),
        ):
            self.fails("out of memory", "grun", self.write(text), "--seed=1", "--threads=1")


class Onnx(Case):
    X = onnx.value("x", [2])

    def test_axes(self):
        self.refuses(onnx.model(["y = Relu x"], [onnx.value("x", [1] * 10**5)]), "limit is 16")

    def test_nested_subgraphs(self):
        body = [onnx.node("y = Relu x")]
        other = onnx.graph(body)
        for _ in range(1000):
            body = [onnx.node("y = If c", then_branch=onnx.graph(body), else_branch=other)]
        condition = onnx.tensor("c", [], [True], onnx.BOOL)
        self.refuses(onnx.model(body, [self.X], initializers=[condition]), "more than 64")

    def test_weight_larger_than_its_data(self):
        weight = onnx.tensor("w", [2**50], [1])
        self.refuses(onnx.model(["y = Relu w"], initializers=[weight]), "'w'")

    def test_field_longer_than_the_file(self):
        self.refuses(onnx.message({1: 10}) + b"\x3a" + onnx.varint(2**62), "truncated")


class Archives(Case):
    def test_counts_and_sizes(self):
        variants = PT2["variants"]()
        self.refuses(variants["countless"], "limit is 1048576")
        self.refuses(variants["bomb"], "limit is 256 MiB")
        self.refuses(variants["deep"], "deep")
        self.refuses(variants["swollen"], "own size and 64 MiB")

    def test_json_values(self):
        members = PT2["model"]() | {PT2["PROGRAM"]: b"[" + b"[]," * 2**23 + b"0]"}
        self.refuses(PT2["pack"](members, zipfile.ZIP_DEFLATED), "8388608 JSON values", mib=1100)


class Weights(Case):
    def refuses_array(self, content, cause):
        array = self.write(content, "x.npy")
        self.fails(cause, "grun", self.write(graph()), f"--input=x={array}", "--threads=1")

    def test_npy(self):
        header = "{{'descr': '<f4', 'fortran_order': True, 'shape': ({}), }}\n"
        self.refuses_array(npy(header.format("1, " * 10**5)), "more than 16 axes")
        self.refuses_array(npy(header.format(f"{2**30}, {2**31}")), r"2\^60")
        self.refuses_array(npy(header.format(f"{2**20}, {2**20}")), "cut short")
        self.refuses_array(npy(header.format("(" * 10**6)), "header")

    def test_safetensors(self):
        model = self.write(graph('%x: param f32[4] {file = "w.safetensors"}'))
        self.write(struct.pack("<Q", 10**8 + 1) + b"{", "w.safetensors", size=10**8 + 100)
        self.fails("limit", "grun", model, "--threads=1")
        header = b'{"__metadata__":' + DEEP
        self.write(struct.pack("<Q", len(header)) + header, "w.safetensors")
        self.fails("deep", "grun", model, "--threads=1")


class Configs(Case):
    def config(self, **keys):
        return json.dumps(json.loads(LLAMA.read_text()) | keys)

    def test_sizes(self):
        self.refuses(self.config(num_hidden_layers=10**9), "4096")
        self.refuses(self.config(head_dim=10**9), "4096")
        self.refuses(self.config(vocab_size=2**40), r"2\^31 - 1")
        self.refuses(self.config(vocab_size=2**31 - 1, hidden_size=2**30, head_dim=8), r"2\^60")
        self.refuses(b'{"model_type": "llama", "a": ' + DEEP, "deep")

    def test_options(self):
        for option, cause in [
            (f"--mesh=dp={10**12}", "1048576"),
            (f"--mesh=dp={2**20},tp={2**20},pp={2**20}", "1048576"),
            (f"--plan={10**12}", "1048576"),
            (f"--interleave={10**12}", "1048576"),
            (f"--lora={10**12}", "65536"),
            (f"--gpus-per-node={10**12}", "65536"),
        ]:
            self.fails(cause, "gcost", LLAMA, option, status=2)
        self.fails(r"2\^60", "gcost", LLAMA, f"--dim=batch={2**62}", "--dim=seq=8")


class Devices(Case):
    def refuses_device(self, content, cause):
        device = self.write(content, "device.json")
        self.fails(cause, "gcost", self.write(graph()), "--device", device)

    def test_files(self):
        many = {"version": 1, "base": "h100", "measurements": [{}] * 10001}
        self.refuses_device(json.dumps(many), "at most 10000")
        self.refuses_device(b'{"note": ' + DEEP, "deep")


class Traces(Case):
    def refuses_trace(self, content, cause, **options):
        self.refuses(content, cause, "gtensorid", **options)

    def test_json(self):
        nested = self.write(b'{"traceEvents": [{"args": {"a": ' + DEEP)
        self.assertRegex(run_capped(256, "gtensorid", nested).stderr, "left out .*deep")
        endless = bomb(b'{"traceEvents": [{"name": "', b"a", 4096)
        self.refuses_trace(endless, "out of memory, before its first event", mib=64)
        if not IS_SANITIZED:  # Sanitized, reading as far as the limit takes too long.
            self.refuses_trace(endless, "limit of 256 MiB", mib=1100)

    def test_devices_and_bytes(self):
        def allocations(devices, size):
            events = [
                {"n": n, "ev": "alloc", "t": n, "ptr": n + 1, "device": device, "bytes": size}
                for n, device in enumerate(devices)
            ]
            return EVENTS + "\n".join(map(json.dumps, events)).encode()

        self.refuses_trace(allocations([f"cuda:{n}" for n in range(1025)], 1), "1,024 devices")
        self.refuses_trace(allocations(["cpu"] * 64, 2**58), r"2\^60")

    def test_pickles(self):
        self.refuses_trace(b"\x80\4\x8d" + struct.pack("<Q", 2**60), "cut off")
        self.refuses_trace(bomb(b"\x80\4", b"(", 4096), "limited to 2 GiB")


if __name__ == "__main__":
    unittest.main()
