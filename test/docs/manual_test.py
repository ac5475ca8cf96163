"""The manual is true: its examples run, its flags exist and its links lead somewhere.

A console block is run, in a folder that its page has to itself, and the output that it shows is
compared with the real one. An sh block needs the reader's own files or machine, so only its flags
are checked. With --update [PAGE...], this rewrites the output that the pages show, and the tables
of options.
"""

import contextlib
import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import options
import output
import pages
from pages import PAGES, ROOT

sys.path.insert(0, str(ROOT / "test/models"))
from harness import BIN, SANITIZER_STATUS, run

TOOLS = sorted(source.stem for source in (ROOT / "tools").glob("*.c"))
OPTIONS_PAGE = ROOT / "docs/reference/options.md"


@contextlib.contextmanager
def checkout():
    """A folder with what the examples may use: the bundled files and the built tools."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "docs/examples", Path(folder, "docs/examples"))
        Path(folder, "build").mkdir()
        Path(folder, "build/bin").symlink_to(BIN.resolve())
        Path(folder, "build/examples").symlink_to(BIN.resolve().parent / "examples")
        yield folder


def output_of(example, folder):
    """Only a command that is shown with an error may fail, and it must."""
    variables = {"PATH": f"{BIN.resolve()}:{os.environ['PATH']}", "XDG_CACHE_HOME": folder}
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", example.command],
        cwd=folder,
        env=SANITIZER_STATUS | os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    statuses = (1, 2, 3) if any("error:" in line for line in example.shown) else (0,)
    if done.returncode not in statuses:
        raise AssertionError(f"{example.command} exited with {done.returncode}\n{done.stdout}")
    return done.stdout.splitlines()


@functools.cache
def help_of(tool):
    return run(tool, "--help").stdout


def option_tables():
    return dict(row for tool in TOOLS for row in options.tables_of(tool, help_of(tool)).items())


@functools.cache
def options_of(tool):
    """Whether each takes a value, by its name without dashes."""
    rows = re.findall(r"(?m)^  --?(\S+)( \S)?", help_of(tool))
    return {name: bool(argument) for name, argument in rows}


def unknown_flags(command):
    if not any(tool in command for tool in TOOLS):
        return []
    unknown, tool, words = [], None, iter(shlex.split(command, comments=True))
    for word in words:
        name = word.lstrip("-").partition("=")[0]
        if Path(word).name in TOOLS:
            tool = Path(word).name
        elif word in ("|", "&&", ";"):
            tool = None
        elif tool and word.startswith("-") and name:
            if name not in options_of(tool):
                unknown.append(f"{tool} {word}")
            elif options_of(tool)[name] and "=" not in word:
                next(words, None)
    return unknown


class Manual(unittest.TestCase):
    maxDiff = None

    def check_pages(self, faults_of):
        faults = [
            f"{page.relative_to(ROOT)}: {fault}"
            for page in PAGES
            for fault in faults_of(page, page.read_text())
        ]
        self.assertFalse(faults, "\n" + "\n".join(faults))

    def test_examples_print_what_is_shown(self):
        def faults(_, text):
            with checkout() as folder:
                for example in pages.examples("".join(pages.blocks(text, "console"))):
                    real = output_of(example, folder)
                    if example.shown and not output.matches(example.shown, real):
                        now = pages.Example(example.command, output.refreshed(example.shown, real))
                        yield f"it shows\n{example}but --update would write\n{now}"

        self.check_pages(faults)

    def test_graphs_parse(self):
        texts = (page.read_text() for page in PAGES)
        graphs = [body for text in texts for body in pages.blocks(text, "") if "graph @" in body]
        self.assertTrue(graphs)
        for graph in graphs:
            run("gopt", "-", stdin=graph)

    def test_the_c_of_the_guide_is_taken_from_programs_that_are_built(self):
        programs = [" ".join(c.read_text().split()) for c in (ROOT / "docs/examples").glob("*.c")]
        excerpts = pages.blocks((ROOT / "docs/guide/extend.md").read_text(), "c")
        self.assertTrue(excerpts)
        for excerpt in excerpts:
            self.assertTrue(any(" ".join(excerpt.split()) in c for c in programs), excerpt)

    def test_flags_exist(self):
        self.check_pages(
            lambda _, text: [flag for line in pages.commands(text) for flag in unknown_flags(line)]
        )

    def test_flags_of_the_man_pages_exist(self):
        for tool in TOOLS:
            source = (ROOT / "tools/man" / f"{tool}.man").read_text().replace("\\-", "-")
            commands = re.findall(r"(?m)^\.B (.*)", source)
            self.assertTrue(commands)
            self.assertEqual([flag for line in commands for flag in unknown_flags(line)], [])

    def test_commands_are_in_console_or_sh_blocks(self):
        def faults(_, text):
            indented = re.findall(r"(?m)^ {4}(.*)", pages.prose(text))
            for line in indented + "".join(pages.blocks(text, "")).splitlines():
                if re.match(rf"\$ |(?:{'|'.join(TOOLS)}) ", line):
                    yield line

        self.check_pages(faults)

    def test_links_lead_somewhere(self):
        def faults(page, text):
            for file, anchor in pages.links(text):
                target = page.parent / (file or page.name)
                if not target.exists():
                    yield file
                elif anchor and anchor not in pages.anchors(target.read_text()):
                    yield f"{file}#{anchor}"

        self.check_pages(faults)

    def test_paths_exist(self):
        pattern = r"`((?:lib|grammar|kernels|tools|test|docs)/[\w./-]+)[` ]"
        self.check_pages(
            lambda _, text: [p for p in re.findall(pattern, text) if not (ROOT / p).exists()]
        )

    def test_the_options_page_is_what_help_prints(self):
        text, tables = OPTIONS_PAGE.read_text(), option_tables()
        self.assertCountEqual(options.places(text), tables)
        self.assertEqual(text, options.refreshed(text, tables), "--update rewrites the tables")
        listed = len(re.findall(r"(?m)^\| `-", text))
        self.assertEqual(listed, sum(len(options_of(tool)) for tool in TOOLS))

    def test_the_index_lists_every_page(self):
        index = ROOT / "docs/README.md"
        linked = {index, *(index.parent / file for file, _ in pages.links(index.read_text()))}
        self.assertEqual([page for page in PAGES[1:] if page not in linked], [])

    def test_the_page_on_configs_lists_every_family(self):
        refusal = run("gopt", "-", stdin='{"model_type": "none"}', status=1).stderr
        built = re.search(r"it builds (.*)", refusal)[1].split(", ")
        text = (ROOT / "docs/reference/configs.md").read_text()
        table = text.split("## Families")[1].split("\n\n")[1]
        cells = "".join(row.split("|")[1] for row in table.splitlines()[2:])
        self.assertCountEqual(re.findall(r"`([^`]+)`", cells), built)

    def test_the_api_page_lists_every_header(self):
        text = (ROOT / "docs/reference/c-api.md").read_text()
        headers = sorted((ROOT / "lib/include/gir").glob("*.h"))
        self.assertEqual([h.name for h in headers if f"| `{h.name}` |" not in text], [])


class Checks(unittest.TestCase):
    """What the checks above let pass, and what they do not."""

    def test_close_predictions_pass(self):
        for shown, real in [
            ("time  995 ms, compute 87%, launch <1%", "time 1.02 s, compute 84%, launch 2%"),
            ("Tokens a second  355, or 44.4 for each", "Tokens a second  380, or 47.5 for each"),
            ("554 ms  1.79  compute", "560 ms  1.70  compute"),
        ]:
            self.assertTrue(output.is_same_line(shown, real), shown)

    def test_other_changes_fail(self):
        for shown, real in [
            ("time  995 ms", "time  500 ms"),
            ("time  995 ms", "time  995 us"),
            ("needs 24.4 GiB of 80.0 GiB", "needs 24.5 GiB of 80.0 GiB"),
            ("in 1236 kernels", "in 1237 kernels"),
            ("Parameters  218 million", "Parameters  219 million"),
            ("bf16[8,4096]  layers.15", "bf16[8,4096]  layers.16"),
            ("Fits on T4", "Does not fit on T4"),
        ]:
            self.assertFalse(output.is_same_line(shown, real), shown)

    def test_gaps(self):
        real = ["a", "b 1 B", "c", "d"]
        self.assertTrue(output.matches(["a", "...", "c", "..."], real))
        self.assertFalse(output.matches(["a", "...", "c"], real))
        self.assertFalse(output.matches(["...", "c", "...", "a", "..."], real))
        self.assertEqual(output.refreshed(["...", "b 2 B", "..."], real), ["...", "b 1 B", "..."])

    def test_flags(self):
        command = "gopt -O --fast a.gir | gcost - --dim n=1 -cse | head -3  # gcost --x"
        self.assertEqual(unknown_flags(command), ["gopt --fast", "gcost -cse"])


def update(page):
    def rewritten(block):
        if block["language"] != "console":
            return block[0]
        examples = pages.examples(block["body"])
        for example in examples:
            real = output_of(example, folder)
            example.shown = example.shown and output.refreshed(example.shown, real)
        return f"```console\n{''.join(map(str, examples))}```"

    with checkout() as folder:
        text = pages.FENCE.sub(rewritten, page.read_text())
    page.write_text(options.refreshed(text, option_tables()))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--update"]:
        for path in [Path(name) for name in sys.argv[2:]] or PAGES:
            update(path)
    else:
        unittest.main()
