"""The libraries export the functions of the public headers, and no other name."""

import re
import subprocess
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "models"))
from harness import BIN, ROOT

LIBRARIES = BIN.resolve().parent / "lib"


def declared():
    headers = "".join(path.read_text() for path in (ROOT / "lib/include/gir").glob("*.h"))
    return set(re.findall(r"\b(gir_\w+)\(", re.sub(r"(?s)/\*.*?\*/", "", headers)))


def names_in(library, *options):
    command = ["nm", "--portability", *options, LIBRARIES / library]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return {line.split()[0] for line in lines if line and not line.endswith(":")}


def exported(library, table):
    return names_in(library, table, "--defined-only")


class Exports(unittest.TestCase):
    def test_the_static_library(self):
        self.assertEqual(exported("libgir.a", "--extern-only"), declared())

    def test_the_shared_library(self):
        self.assertEqual(exported("libgir.so", "--dynamic"), declared())

    def test_the_internal_archive_has_more(self):
        self.assertGreater(exported("libgir_internal.a", "--extern-only"), declared())

    def test_no_name_is_left_for_the_program_to_define(self):
        missing = names_in("libgir.a", "--undefined-only")
        self.assertIn("malloc", missing)
        self.assertEqual([name for name in missing if name.startswith("gir_")], [])


if __name__ == "__main__":
    unittest.main()
