"""Writes a family's fitted constants as C."""

import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path

from fitting.library import WIDTH_COUNT, Family, Vector
from fitting.validate import Range, Study

RangeOf = Callable[[str, int, bool], Range]


def _wrap(text: str, first: str, rest: str) -> str:
    return textwrap.fill(text, 100, initial_indent=first, subsequent_indent=rest)


def _braced(items: Iterable[str]) -> str:
    return "{" + ", ".join(items) + "}"


def _row(scope: str, values: Vector, range_of: RangeOf | None) -> str:
    ranges = "{{{0}}}"
    if range_of:
        ranges = _braced(
            _braced(
                _braced(f"{factor:.3g}" for factor in range_of(scope, width, is_long))
                for is_long in (False, True)
            )
            for width in range(WIDTH_COUNT)
        )
    listed = _braced(f"{value:.4g}" for value in values)
    parts = (_wrap(text, " " * 5, " " * 6) for text in (f"{ranges},", f"{listed}}},"))
    return "\n".join([f'    {{"{scope}",', *parts])


def write_table(study: Study, folder: Path) -> Path:
    return write_constants(study.family, study.fit.by_scope, folder, study.error_range)


def write_constants(
    family: Family, by_scope: dict[str, Vector], folder: Path, range_of: RangeOf | None = None
) -> Path:
    name = family.name
    lines = [
        "/* Written by tools/fit_model.py; docs/notice.md credits the measurements. A row has",
        " * its scope, its error ranges by width and length, and these constants:",
        _wrap(", ".join(family.names) + ". */", " * ", " * "),
        '#include "cost/model/constants.h"',
        "",
        "/* clang-format off */",
        f"const gir_fitted_row gir_{name}_fitted[] = {{",
        *(_row(scope, values, range_of) for scope, values in by_scope.items()),
        "    {0},",
        "};",
    ]
    path = folder / f"{name}.c"
    temporary = path.with_suffix(".tmp")
    temporary.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return temporary.replace(path)
