"""Keyword arguments, which are the rows of the library's tables of options."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from . import _library
from ._dtypes import DTYPES, dtype_name
from ._errors import UsageError

if TYPE_CHECKING:
    from ._library import Settings

Function = TypeVar("Function", bound=Callable[..., Any])


class Option(NamedTuple):
    name: str
    kind: str
    argument: str | None
    help: str
    section: str


TABLES = {
    table: {row[0].replace("-", "_"): Option(*row) for row in rows}
    for table, rows in _library.options().items()
}
DIM_NAMES = {"batch": "batch", "batch_size": "batch", "seq": "seq", "seq_len": "seq"}
# The options of each function that takes some, by its name.
OPTIONS: dict[str, dict[str, Option]] = {}


def takes(*tables: str) -> Callable[[Function], Function]:
    """Records the tables from which a function takes options, and lists them in its docstring."""

    def decorate(function: Function) -> Function:
        options = {keyword: row for table in tables for keyword, row in TABLES[table].items()}
        OPTIONS[function.__name__] = options
        # Python 3.13 and later remove the indentation themselves.
        lines = [(function.__doc__ or "").replace("\n    ", "\n").rstrip()]
        section = None
        for keyword, option in options.items():
            if option.section != section:
                section = option.section
                lines.append(f"\n{section or 'Options'}:")
            lines.append(f"    {keyword}={option.argument or True}\n        {option.help}")
        function.__doc__ = "\n".join(lines)
        return function

    return decorate


def settings(function: Callable[..., Any], given: Mapping[str, Any], table: str) -> Settings:
    """Spells those of the given options that are in one table, and refuses any that is in none."""
    spelled = []
    for keyword, value in given.items():
        if keyword not in OPTIONS[function.__name__]:
            raise _unknown_option(function, keyword)
        if value is not None and (option := TABLES[table].get(keyword)):
            for text in _spell(keyword, option, value):
                spelled.append((option.name, None if text is None else os.fsencode(text)))
    return tuple(spelled)


def _unknown_option(function: Callable[..., Any], keyword: str) -> UsageError:
    import difflib

    name = function.__name__
    known = [*OPTIONS[name], *(function.__kwdefaults__ or ())]
    close = difflib.get_close_matches(keyword, known, n=1, cutoff=0.7)
    advice = f"did you mean '{close[0]}'?" if close else f"help(gir.{name}) lists them"
    # The nearest name to "batch" is micro_batch, which means something else.
    if "dim" in known and (dim := DIM_NAMES.get(keyword)):
        advice = f"sizes are given as in dim={{'{dim}': 8}}"
    return UsageError(f"gir.{name} has no option '{keyword}'; {advice}")


def _spell(keyword: str, option: Option, value: Any) -> Iterator[str | None]:
    """Yields the value as a command line would give it, once for each time that it would."""
    if option.kind == "flag":
        if _is_many(value) or value not in (True, False):
            raise UsageError(f"{keyword} takes True or False, not {value!r}")
        if value:
            yield None
    elif isinstance(value, bool):
        if option.argument != "off|on":
            raise UsageError(f"{keyword} takes {option.argument}, not {value!r}")
        yield "on" if value else "off"
    elif isinstance(value, Mapping):
        if option.kind != "pairs":
            raise UsageError(f"{keyword} takes {option.argument}, not a mapping")
        yield from (f"{name}={_text(item)}" for name, item in value.items() if item is not None)
    elif option.kind in ("list", "pairs") and _is_many(value):
        yield from map(_text, value)
    elif keyword == "dtype":
        yield DTYPES.get(dtype_name(value), str(value))
    else:
        yield _text(value)


def whole_number(keyword: str, value: object, least: int, most: int) -> int:
    """Reads an option that is in no table."""
    text = _text(value)
    if not (text.isdecimal() and least <= int(text) <= most):
        raise UsageError(f"{keyword} takes a whole number from {least} to {most}, not {value!r}")
    return int(text)


def _is_many(value: object) -> bool:
    is_scalar = isinstance(value, str | bytes) or getattr(value, "ndim", None) == 0
    return isinstance(value, Iterable) and not is_scalar


def _text(value: Any) -> str:
    if isinstance(value, os.PathLike | bytes):
        return os.fsdecode(value)
    if _is_many(value):
        return ",".join(map(_text, value))
    if hasattr(value, "item"):
        value = value.item()
    # 15e12 is a float to Python, and a count to the person who typed it.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
