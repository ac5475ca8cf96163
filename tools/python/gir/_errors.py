"""The library's diagnostics, as exceptions and warnings."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

if TYPE_CHECKING:
    from ._library import Outcome
    from ._report import Report

Value = TypeVar("Value")
SEVERITIES = ("error", "warning", "remark")
# These flags of the tools, which messages name, have other names here.
RENAMED = {
    "`input`": "`inputs`",
    "gcost `list_devices`": "gir.devices()",
    "`list_devices`": "gir.devices()",
}


class Diagnostic(NamedTuple):
    """One message of the library. `line` and `column` count from 1, and are 0 if unknown."""

    severity: str
    message: str
    file: str
    line: int
    column: int
    detail: str

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line, self.column) if part)
        headline = f"{place}: {self.message}" if place else self.message
        return f"{headline}\n{self.detail}".rstrip()


class Error(Exception):
    """gir cannot read or handle its input. `diagnostics` has the library's messages."""

    diagnostics: Sequence[Diagnostic] = ()


class UsageError(Error, TypeError, ValueError):
    """An argument is unknown, has a bad value, or does not go with another."""


class DeviceError(Error):
    """The device to run or measure on is not there."""


class BudgetError(Error):
    """The cost is over a limit of the option `budget`. `report` has that cost."""

    report: Report


class GirWarning(UserWarning):
    """gir gave an answer, but met something that may make it wrong or incomplete."""


def diagnostics_of(outcome: Outcome[Value]) -> list[Diagnostic]:
    return [Diagnostic(SEVERITIES[row[0]], _rename(row[1]), *row[2:]) for row in outcome[1]]


def _rename(message: str) -> str:
    for flag, name in RENAMED.items():
        message = message.replace(flag, name)
    return message


def warn(message: str) -> None:
    """Attributes the warning to the first caller outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, GirWarning, stacklevel=level)


def unwrap(outcome: Outcome[Value], kind: type[Error] | None = None) -> Value:
    """Issues the warnings of a call, and returns its value or raises its error."""
    status, _, value = outcome
    diagnostics = diagnostics_of(outcome)
    for diagnostic in diagnostics:
        if diagnostic.severity == "warning":
            warn(str(diagnostic))
    if status == 0:
        return value
    kind = kind or (Error, UsageError, DeviceError)[status - 1]
    error = kind("\n".join(str(d) for d in diagnostics if d.severity != "warning"))
    error.diagnostics = diagnostics
    raise error
