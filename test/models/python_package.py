"""Imports the Python package from the build folder, which may have been built with sanitizers."""

import importlib
import os
import re
import subprocess
import sys

from harness import BIN, SANITIZER_STATUS, skip

FOLDER = BIN.parent / "python"
EXTENSION = FOLDER / "gir/_library.abi3.so"


def child_environment():
    """AddressSanitizer must be loaded before Python, and C++ with it if anything is to throw."""
    environment = os.environ | {"PYTHONPATH": str(FOLDER)}
    loaded = subprocess.check_output(["ldd", EXTENSION], text=True)
    if sanitizer := re.search(r"/\S*/libasan\.\S*", loaded):
        # Python never frees some of its memory, so leaks are looked for by a test of growth.
        options = SANITIZER_STATUS["ASAN_OPTIONS"] + ":detect_leaks=0:malloc_context_size=2"
        environment |= {"LD_PRELOAD": f"{sanitizer[0]} libstdc++.so.6", "ASAN_OPTIONS": options}
    return environment


def import_gir():
    """Starts the test file again in that environment, and keeps it from the programs it runs."""
    if not EXTENSION.exists():
        skip("the Python extension was not built; it needs Python 3.10 and python3-dev")
    if not os.environ.pop("GIR_RESTARTED", None):
        os.execve(sys.executable, sys.orig_argv, child_environment() | {"GIR_RESTARTED": "1"})
    for name in ("LD_PRELOAD", "ASAN_OPTIONS"):
        os.environ.pop(name, None)
    return importlib.import_module("gir")
