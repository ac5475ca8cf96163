"""Uses gir as a stranger does, outside the checkout: from its .deb, its wheel and a git URL.

It needs a build without sanitizers, named by GIR_BIN, and fetches the last commit.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "models"))
from harness import BIN, ROOT, skip

TOOLS = ["gcost", "gopt", "grun", "gtensorid"]
MODEL = """graph @layer(%x: f32[batch,784], %w: param f32[784,128]) {
  %y = matmul %x, %w
  %unused = relu %y
  ret %y
}
"""
TYPED = """import gir
report = gir.cost("a.json", train=True, dim={"batch": 8}, launch="graph", zero=3, html="a.html")
needed: int = report["total"]["needed_bytes"]
gir.optimize("a.onnx", "b.onnx", check=True, passes=["cse"])
gir.cost("a.json", trian=True)  # type: ignore[call-arg]
gir.trace("a.json", top=[1])  # type: ignore[arg-type]
report["total"]["neded_bytes"]  # type: ignore[typeddict-item]
"""
FLOPS = 2 * 8 * 784 * 128
QUARTER = """graph @quarter(%x: param f32[2] {value = [6.0, -1.0]}) {
  %four = const {value = 4.0}
  %y = div %x, %four
  ret %y
}
"""
ALLOCATION = {
    "ph": "i",
    "name": "[memory]",
    "ts": 1,
    "args": {"Addr": 64, "Bytes": 4096, "Total Allocated": 4096, "Device Type": 1, "Device Id": 0},
}


class Elsewhere(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.home = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        shutil.copytree(ROOT / "test/package/consumer", cls.home / "consumer")
        for example in ("fits.c", "reciprocal.c"):
            shutil.copy(ROOT / "docs/examples" / example, cls.home / "consumer")
        (cls.home / "quarter.gir").write_text(QUARTER)
        (cls.home / "layer.gir").write_text(MODEL)
        (cls.home / "trace.json").write_text(json.dumps({"traceEvents": [ALLOCATION]}))

    @classmethod
    def call(cls, *command, **variables):
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        done = subprocess.run(
            command, cwd=cls.home, env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
        return done.stdout + done.stderr

    @classmethod
    def commit(cls):
        return cls.call("git", "-C", ROOT, "rev-parse", "HEAD").strip()

    def check_program(self, path):
        self.assertEqual(self.call(path, "layer.gir"), f"{FLOPS} FLOPs, fits\n")

    def check_consumer(self, *options):
        self.call("cmake", "-S", "consumer", "-B", "built", *options)
        self.call("cmake", "--build", "built", "--parallel", str(os.cpu_count()))
        self.check_program("built/fits")
        self.call("built/reciprocal", "quarter.gir", "product.gir")
        self.assertNotIn("div", (self.home / "product.gir").read_text())
        self.assertIn("= 1.5 -0.25\n", self.call(BIN / "grun", "product.gir"))

    def check_tools(self, folder):
        self.assertNotIn("relu", self.call(folder / "gopt", "-O", "layer.gir"))
        report = self.call(
            folder / "gcost", "layer.gir", "--dim=batch=8", "--json", "--html=a.html"
        )
        self.assertEqual(json.loads(report)["total"]["matmul_flops"], FLOPS)
        self.assertIn("</html>", (self.home / "a.html").read_text())
        self.call(folder / "grun", "layer.gir", "--dim=batch=8", "--seed=1", "-o", "out")
        self.assertIn(b"(8, 128)", (self.home / "out/y.npy").read_bytes())
        report = self.call(folder / "gtensorid", "trace.json", "--json")
        self.assertEqual(json.loads(report)["devices"][0]["peak_bytes"], 4096)


class FromTheDeb(Elsewhere):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.call("cpack", "--config", BIN.parent / "CPackConfig.cmake", "-B", cls.home)
        (cls.deb,) = cls.home.glob("*.deb")
        cls.call("dpkg-deb", "--extract", cls.deb, "root")
        cls.usr = cls.home / "root/usr"
        cls.path = f"{cls.usr / 'bin'}:{os.environ['PATH']}"

    def test_tools(self):
        self.check_tools(self.usr / "bin")

    def test_no_file_names_the_checkout(self):
        files = [path for path in self.usr.rglob("*") if path.suffix in (".cmake", ".pc", "")]
        naming = [p for p in files if p.is_file() and bytes(ROOT) + b"/" in p.read_bytes()]
        self.assertEqual(naming, [])

    def test_it_depends_on_what_it_loads(self):
        depends = self.call("dpkg-deb", "--field", self.deb, "Depends")
        for package in ("libc6", "libsqlite3-0", "libzstd1", "libnanopb-dev"):
            self.assertIn(package, depends)

    def test_find_package(self):
        self.check_consumer(f"-DCMAKE_PREFIX_PATH={self.usr}")

    def test_pkg_config(self):
        (description,) = self.usr.rglob("gir.pc")
        flags = self.call("pkg-config", "--cflags", "--libs", description).split()
        self.call("cc", "consumer/fits.c", "-o", "fits", *flags)
        self.check_program("./fits")

    def test_a_program_may_have_a_name_of_the_librarys_inside(self):
        (description,) = self.usr.rglob("gir.pc")
        flags = self.call("pkg-config", "--cflags", "--libs", description).split()
        (self.home / "own.c").write_text("int gir_arena_alloc, gir_buffer_format;\n")
        self.call("cc", "consumer/fits.c", "own.c", "-o", "own", *flags)
        self.check_program("./own")

    def test_man_pages_list_every_option(self):
        for tool in TOOLS:
            page = self.call("man", "--warnings", "-M", self.usr / "share/man", tool, LC_ALL="C")
            self.assertNotIn("warning", page)
            for option in re.findall(r"(?m)^  (-\S+)", self.call(tool, "--help", PATH=self.path)):
                self.assertRegex(page, rf"(?m)^ {{7}}{re.escape(option)}\s")

    def complete(self, *words):
        script = f"""source {self.usr}/share/bash-completion/completions/{words[0]}
            COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
            _gir_complete "$1" "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
            echo "${{COMPREPLY[@]}}" """
        return self.call("bash", "-c", script, "bash", *words, PATH=self.path).split()

    def test_bash_completion(self):
        self.assertEqual(self.complete("gopt", "-cs"), ["-cse"])
        self.assertEqual(self.complete("gtensorid", "--emit"), ["--emit-gir"])
        self.assertEqual(self.complete("gcost", "--optimizer", "s"), ["sgd", "sgd-momentum"])
        self.assertIn("h100", self.complete("gcost", "--device", "=", "h1"))
        self.assertEqual(self.complete("gcost", "--json", ""), [])

    def test_vim_colours_a_graph(self):
        places = [[1, 1], [1, 18], [1, 38], [2, 3], [2, 8]]
        groups = f"map({places}, {{_, at -> synIDattr(synID(at[0], at[1], 1), 'name')}})"
        self.call(
            *("vim", "-Nes", "-u", "NORC", "-i", "NONE", "layer.gir"),
            *("--cmd", f"set packpath={self.usr}/share/vim/vimfiles | syntax on"),
            *("-c", f"call writefile({groups}, 'groups') | quit"),
        )
        expected = ["girKeyword", "girType", "girRole", "girValue", "girOp"]
        self.assertEqual((self.home / "groups").read_text().split(), expected)

    def test_vs_code_colours_a_graph(self):
        folder = self.usr / "share/gir/vscode"
        (grammar,) = json.loads((folder / "package.json").read_text())["contributes"]["grammars"]
        rules = json.loads((folder / grammar["path"]).read_text())["patterns"]
        scanner = "|".join(f"(?P<r{i}>{rule['match']})" for i, rule in enumerate(rules))
        found = {
            token[0]: rules[int(token.lastgroup[1:])].get("name", "").split(".")[0]
            for token in re.finditer(scanner, 'ret %"a;b" : f32[8] ; why')
        }
        expected = {"ret": "keyword", '%"a;b"': "", "f32": "storage", "8": "constant"}
        self.assertEqual(found, expected | {"; why": "comment"})


class FromTheWheel(Elsewhere):
    """pip takes the package from a git URL, and links it with the library that is built already."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.bin = cls.home / "venv/bin"
        cls.call("cmake", "--install", BIN.parent, "--prefix", cls.home / "prefix")
        cls.call(sys.executable, "-m", "venv", "venv")
        url = f"git+{ROOT.as_uri()}@{cls.commit()}#subdirectory=tools/python"
        cls.call(cls.bin / "pip", "wheel", url, CMAKE_ARGS=f"-Dgir_ROOT={cls.home / 'prefix'}")
        shutil.rmtree(cls.home / "prefix")
        (cls.wheel,) = cls.home.glob("*.whl")
        cls.call(cls.bin / "pip", "install", "--no-index", cls.wheel)

    def test_tools(self):
        self.check_tools(self.bin)

    def test_it_is_one_wheel_that_needs_only_the_c_library(self):
        self.assertIn("-cp310-abi3-", self.wheel.name)
        (extension,) = self.home.glob("venv/lib/*/site-packages/gir/*.so")
        for binary in [extension, *(self.bin / tool for tool in TOOLS)]:
            needed = re.findall(r"NEEDED +(lib\w+)", self.call("objdump", "-p", binary))
            self.assertCountEqual(needed, ["libc", "libm"], binary)
        exported = self.call(
            "nm", "--dynamic", "--defined-only", "--format=just-symbols", extension
        )
        self.assertEqual(exported.split(), ["PyInit__library"])

    def test_the_first_example_of_the_readme(self):
        example = re.search(r"(?ms)^```python\n(.*?)^```", (ROOT / "README.md").read_text())[1]
        self.assertIn("Fits on H100", self.call(self.bin / "python", "-Werror", "-c", example))

    def test_the_recorder_is_the_file_that_can_be_copied(self):
        (recorder,) = self.home.glob("venv/lib/*/site-packages/gir_record.py")
        self.assertEqual(recorder.read_text(), (ROOT / "tools/gir_record.py").read_text())

    def test_a_type_checker_knows_the_options_and_the_results(self):
        """Under --strict, an "ignore" that hides no error is an error."""
        (self.home / "typed.py").write_text(TYPED)
        checker = ROOT / ".venv/bin/mypy"
        self.call(checker, "--strict", "--python-executable", self.bin / "python", "typed.py")

    def test_the_build_names_all_that_it_lacks(self):
        hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("BISON", "SQLite3")]
        with self.assertRaisesRegex(AssertionError, "sudo apt install bison libsqlite3-dev\n"):
            self.call("cmake", "-S", ROOT / "tools/python", "-B", "lacking", *hidden)


class FromGit(Elsewhere):
    def test_fetch_content(self):
        commit = self.commit()
        self.check_consumer(f"-DGIR_URL={ROOT.as_uri()}", f"-DGIR_TAG={commit}", "-DGIR_CUDA=OFF")
        self.check_tools(self.home / "built/_deps/gir-build/bin")


if __name__ == "__main__":
    for program in ("dpkg-shlibdeps", "file", "git", "man", "pkg-config", "vim"):
        if not shutil.which(program):
            skip(f"{program} is not installed")
    if not (ROOT / ".venv/bin/mypy").exists():
        skip("mypy is not installed in .venv; see .ci/requirements.txt")
    unittest.main()
