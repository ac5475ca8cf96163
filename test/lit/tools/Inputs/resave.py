"""resave.py SOURCE FOLDER: writes a text file again in the ways that people save one."""

import gzip
import sys
from pathlib import Path

text = Path(sys.argv[1]).read_text(encoding="utf-8")
half = len(text) // 2
forms = {
    "bom": text.encode("utf-8-sig"),
    "crlf": text.replace("\n", "\r\n").encode(),
    "cr": text.replace("\n", "\r").encode(),
    "tabs": text.replace("  ", "\t").encode(),
    "no-break-spaces": text.replace(" ", "\u00a0").encode(),
    "no-newline": text.rstrip().encode(),
    "utf-16": text.replace("\n", "\r\n").encode("utf-16"),
    "gzip": gzip.compress(text.encode()),
    "gzip-twice": gzip.compress(text[:half].encode()) + gzip.compress(text[half:].encode()),
}
for name, contents in forms.items():
    (Path(sys.argv[2]) / name).write_bytes(contents)
