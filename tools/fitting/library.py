"""The library's formulas, through bridge.c."""

import ctypes
from collections.abc import Mapping, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_size_t, c_void_p
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fitting.cases import LIBRARIES, Case, by_group

Vector = NDArray[np.float64]
SCOPE_COUNT = 5
WIDTH_COUNT = 3


class Spec(ctypes.Structure):
    """gir_constant_spec."""

    _fields_ = (
        ("name", c_char_p),
        ("prior", c_double),
        ("doubt", c_double),
        ("design_spread", c_double),
        ("device_spread", c_double),
    )


class _Family(ctypes.Structure):
    """gir_family."""

    _fields_ = (
        ("name", c_char_p),
        ("predict", c_void_p),
        ("specs", POINTER(Spec)),
        ("constant_count", c_size_t),
    )


class _Terms(ctypes.Structure):
    """bridge_terms."""

    _fields_ = (
        ("is_eager", c_bool),
        ("is_cold", c_bool),
        ("tf32", c_bool),
        ("library", c_int),
        ("untimed", c_int),
        ("buffer_sets", c_int),
        ("replay_us", c_double),
    )


@dataclass(frozen=True)
class Family:
    index: int
    name: str
    specs: list[Spec]

    @property
    def names(self) -> list[str]:
        return [spec.name.decode() for spec in self.specs]


class Library:
    def __init__(self, build: Path) -> None:
        path = build / "lib" / "gir_bridge.so"
        if not path.exists():
            raise SystemExit(f"{path} is absent: run cmake --build {build} --target gir_bridge")
        self.c = ctypes.CDLL(str(path.resolve()))
        self.c.bridge_family.restype = POINTER(_Family)
        self.c.bridge_new.restype = c_void_p
        self.c.bridge_constants.restype = POINTER(c_double)
        self.c.bridge_add.restype = c_char_p
        self.long_us = c_double.in_dll(self.c, "bridge_long_us").value
        self.families: dict[str, Family] = {}
        while found := self.c.bridge_family(c_size_t(len(self.families))):
            name, specs = found[0].name.decode(), found[0].specs[: found[0].constant_count]
            self.families[name] = Family(len(self.families), name, specs)


class Batch:
    """Cases on one device, parsed once and predicted many times."""

    def __init__(self, library: Library, device: str, cases: Sequence[Case]) -> None:
        self.library, self.device, self.cases = library, device, cases
        self.measured: Vector = np.array([case.time_us for case in cases])
        self._handle = c_void_p(library.c.bridge_new(device.encode()))
        if not self._handle:
            raise SystemExit(f"gir knows no device '{device}'")
        scopes = (c_char_p * SCOPE_COUNT)()
        library.c.bridge_scopes(scopes, self._handle)
        self.scopes: list[str] = [scope.decode() for scope in scopes if scope is not None]
        for case in cases:
            clocks = (case.clock == "eager", case.clock == "cold")
            settings = (case.tf32, LIBRARIES.index(case.library), case.untimed)
            terms = _Terms(*clocks, *settings, case.buffer_sets, case.replay_us)
            sizes = (c_double * len(case.sizes))(*case.sizes) if case.sizes else None
            if error := library.c.bridge_add(
                self._handle, case.graph.encode(), sizes, ctypes.byref(terms)
            ):
                raise SystemExit(f"{error.decode()}{case.graph}")

    def __del__(self) -> None:
        self.library.c.bridge_free(self._handle)

    def predict(self, constants: Mapping[str, Vector] | None = None) -> Vector:
        """Times under these constants, by family. Any other family keeps those it last had."""
        for name, values in (constants or {}).items():
            index = c_size_t(self.library.families[name].index)
            pointer = self.library.c.bridge_constants(self._handle, index)
            ctypes.memmove(pointer, values.tobytes(), values.nbytes)
        return self._by_case("bridge_predict")

    def roofline(self) -> Vector:
        return self._by_case("bridge_roofline")

    def widths(self) -> Vector:
        return self._by_case("bridge_widths")

    def _by_case(self, function: str) -> Vector:
        out = np.empty(len(self.cases))
        self.library.c[function](c_void_p(out.ctypes.data), self._handle)
        return out


def batches_of(library: Library, cases: Sequence[Case]) -> list[Batch]:
    """One for each group, since few constants bear on any one."""
    groups = sorted(by_group(cases).items())
    return [Batch(library, members[0].device, members) for _, members in groups]
