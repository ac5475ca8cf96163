"""What gir.cost and gir.trace return."""

from __future__ import annotations

import enum
import importlib
import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

from . import _library
from ._errors import BudgetError, Diagnostic, UsageError, diagnostics_of, unwrap
from ._subjects import Path, path_bytes

if TYPE_CHECKING:
    from ._library import Outcome, Result
    from ._types import Serving, Total


class Format(enum.IntEnum):
    """The values of gir_format."""

    TEXT, JSON, BRIEF_JSON, HTML, CSV, PERFETTO = range(6)


# The first of these that a report has is what it is about.
MAIN_TABLES = (
    "sweep",
    "search.plans",
    "devices",
    "ranks",
    "serving",
    "trace.ops",
    "by_op",
    "ids",
    "ops",
)
# A frame keeps the page's ids, styles and scripts apart from the notebook's and from other pages'.
FRAME = (
    """<iframe title="gir report" sandbox="allow-scripts" srcdoc='{}' """
    'style="display: block; width: 100%; height: 44rem; border: 0; resize: vertical"></iframe>'
)


class Report(Mapping[str, Any]):
    """A read-only mapping with the keys of the tool's --json, which prints as its text report.

    `diagnostics` has the warnings and remarks that the library made on the way.
    """

    diagnostics: Sequence[Diagnostic]

    def __init__(self, outcome: Outcome[Result], lines_key: str | None = None) -> None:
        """`lines_key` is the one key of a report whose JSON is a value on each line."""
        self._result: Result | None = unwrap(outcome)
        self._lines_key = lines_key
        self._lock = threading.Lock()  # A result serves one thread at a time.
        self._values: dict[Format, dict[str, Any]] = {}
        self._pickled: dict[Format, Outcome[str]] = {}
        self.diagnostics = diagnostics_of(outcome)

    def _try_print(self, format: Format) -> Outcome[str]:
        if self._result is None:
            return self._pickled[format]
        with self._lock:
            return _library.print(self._result, format)

    def _parse(self, format: Format) -> dict[str, Any]:
        text = unwrap(self._try_print(format))
        if self._lines_key:
            return {self._lines_key: [json.loads(line) for line in text.splitlines()]}
        values: dict[str, Any] = json.loads(text)
        return values

    def _read(self, format: Format) -> dict[str, Any]:
        if format not in self._values:
            self._values[format] = self._parse(format)
        return self._values[format]

    @overload
    def __getitem__(self, key: Literal["total"]) -> Total: ...
    @overload
    def __getitem__(self, key: Literal["serving"]) -> Serving: ...
    @overload
    def __getitem__(self, key: Literal["assumptions"]) -> list[str]: ...
    @overload
    def __getitem__(self, key: str) -> Any: ...
    def __getitem__(self, key: str) -> Any:
        # A model's ops are nearly all of its JSON, so they are read only when they are asked for.
        is_brief = key != "ops" and Format.JSON not in self._values
        return self._read(Format.BRIEF_JSON if is_brief else Format.JSON)[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._read(Format.JSON))

    def __len__(self) -> int:
        return len(self._read(Format.JSON))

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return unwrap(self._try_print(Format.TEXT)).rstrip("\n")

    def _repr_html_(self) -> str | None:
        """A notebook shows the text of a report that has no page."""
        import html

        status, _, page = self._try_print(Format.HTML)
        if status:
            return None
        # The page is mostly JSON, which escaped double quotes would make half as large again.
        return FRAME.format(html.escape(page, quote=False).replace("'", "&#39;"))

    def __getstate__(self) -> dict[str, Any]:
        """The library's result cannot leave the process, so a copy takes its reports instead."""
        formats = (Format.TEXT, Format.JSON, Format.BRIEF_JSON, Format.HTML)
        pickled = {format: self._try_print(format) for format in formats}
        return {**vars(self), "_result": None, "_lock": None, "_values": {}, "_pickled": pickled}

    def _write(self, format: Format, path: Path | None) -> None:
        if path is not None and self._result is not None:
            unwrap(_library.write(self._result, format, path_bytes(path, "a file to write")))

    def _check_budget(self) -> None:
        try:
            if self._result is not None:
                unwrap(_library.check_budget(self._result), BudgetError)
        except BudgetError as error:
            error.report = self
            raise

    def to_dict(self) -> dict[str, Any]:
        """Returns a copy made of plain dicts and lists."""
        return self._parse(Format.JSON)

    def to_json(self) -> str:
        """Returns what the tool's --json prints."""
        return unwrap(self._try_print(Format.JSON))

    def to_html(self) -> str:
        """Returns the page that the tool's --html writes."""
        return unwrap(self._try_print(Format.HTML))

    def to_pandas(self, table: str | None = None) -> Any:
        """Returns a part of the report as a DataFrame, with columns such as "total.time_us".

        `table` is a key, or keys and indices with dots between them, such as "peak.largest". By
        default it is what was asked about: a sweep, plans, devices, ranks, a server, or the ops.
        """
        if table is None:
            rows = next((rows for name in MAIN_TABLES if _is_table(rows := self._find(name))), None)
            rows = dict(self) if rows is None else rows
        elif not _is_table(rows := self._find(table)):
            raise UsageError(f"the report has no table '{table}'; its keys are {', '.join(self)}")
        return importlib.import_module("pandas").json_normalize(rows)

    def _find(self, path: str) -> Any:
        value: Any = self
        for part in path.split("."):
            if isinstance(value, list) and part.isdigit() and int(part) < len(value):
                value = value[int(part)]
            else:
                value = value.get(part) if isinstance(value, Mapping) else None
        return value


def _is_table(value: object) -> bool:
    return all(isinstance(row, dict) for row in (value if isinstance(value, list) else [value]))
