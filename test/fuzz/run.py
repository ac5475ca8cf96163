"""Fuzzes gir's readers, each for a while, or with --seconds 0 runs each once on its seeds.

Fuzzing needs a build made with Clang and -DGIR_FUZZ=ON. What it finds is left in that build, under
test/fuzz/FORMAT: the corpus, which a later run goes on from, and the inputs that failed.
"""

import argparse
import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

from seeds import FORMATS, MORE_WORDS, SLOW_SEEDS

MAX_INPUT_BYTES = 16384
# An input may ask for any amount of memory. gir must then report that, as it does under a cap.
SANITIZER = {"ASAN_OPTIONS": "allocator_may_return_null=1:max_allocation_size_mb=1024"}


def write_seeds(folder, seeds):
    folder.mkdir(parents=True, exist_ok=True)
    small = {hashlib.sha1(seed).hexdigest(): seed for seed in seeds if len(seed) <= MAX_INPUT_BYTES}
    for name, seed in small.items():
        (folder / name).write_bytes(seed)
    return [folder / name for name in small]


def write_dictionary(path, seeds):
    """The seeds' words, which a reader compares through tables that libFuzzer cannot see into."""
    words = {word for seed in seeds for word in re.findall(rb"[A-Za-z_][\w:.]{2,40}", seed)}
    # A whole member of a JSON object can be put into another without breaking it.
    member = rb'"\w{2,36}": (?:[\w.-]{1,20}|"[\w.-]{1,20}"), '
    words |= {word.replace(b'"', b'\\"') for seed in seeds for word in re.findall(member, seed)}
    path.write_bytes(b"".join(b'"%s"\n' % word for word in sorted(words) if word.islower()))


def slow_seeds(name, folder):
    if name in SLOW_SEEDS and not folder.exists():
        write_seeds(folder, SLOW_SEEDS[name]())
    return [path.read_bytes() for path in folder.glob("*")]


def fuzz(name, build, seconds):
    target, make_seeds = FORMATS[name]
    folder = build / "test/fuzz" / name
    seeds = list(make_seeds(build / "bin"))
    if seconds:
        seeds += slow_seeds(name, folder / "slow-seeds")
    files = write_seeds(folder / "corpus", seeds)
    assert files, f"{name} has no seeds"
    arguments = files
    if seconds:
        write_dictionary(folder / "words", [*seeds, *MORE_WORDS.get(name, list)()])
        arguments = [
            folder / "corpus",
            f"-dict={folder / 'words'}",
            f"-artifact_prefix={folder}/",
            f"-max_total_time={seconds}",
            f"-max_len={MAX_INPUT_BYTES}",
            "-timeout=20",
            "-len_control=0",
            "-malloc_limit_mb=1000000000",
            "-rss_limit_mb=4096",
        ]
    command = [folder.parent / f"fuzz_{target}", *arguments]
    done = subprocess.run(command, capture_output=True, env=os.environ | SANITIZER, check=False)
    log = done.stderr.decode(errors="replace").splitlines()
    if done.returncode:
        print(f"{name}: FAILED", *log[-60:], sep="\n", flush=True)
    else:
        print(f"{name}: {len(files)} seeds.", *(log[-1:] if seconds else []), flush=True)
    return done.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("formats", nargs="*", help=f"of {', '.join(FORMATS)}; all by default")
    parser.add_argument("--seconds", type=int, default=600)
    options = parser.parse_intermixed_args()
    passed = [fuzz(name, options.build, options.seconds) for name in options.formats or FORMATS]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
