"""gir tells whether a model fits on GPUs, and where its time and its memory go.

    report = gir.cost("config.json", train=True, dim={"batch": 8, "seq": 4096}, device="h100")
    report["total"]["fits"]

`cost`, `optimize`, `run` and `trace` do what gcost, gopt, grun and gtensorid do. Their options are
the tools' flags, with _ for -, and help() on each lists them.
"""

from . import _library
from ._errors import BudgetError, DeviceError, Diagnostic, Error, GirWarning, UsageError
from ._report import Report
from ._tools import cost, devices, optimize, passes, record, run, trace
from ._types import Serving, Total

__version__: str = _library.version()
__all__ = [
    "BudgetError",
    "DeviceError",
    "Diagnostic",
    "Error",
    "GirWarning",
    "Report",
    "Serving",
    "Total",
    "UsageError",
    "cost",
    "devices",
    "optimize",
    "passes",
    "record",
    "run",
    "trace",
]

# Tracebacks, pickles and help() then show the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__
