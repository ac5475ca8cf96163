"""Fits the constants of the family `step` to the H100's whole runs, through gcost.

A run costs too much to repeat in every round of a fit. So each is costed once more for each
constant, and the fit works on those slopes.
"""

import json
import subprocess
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fitting.cases import H100, Case, Row, h100_rows, model_of
from fitting.library import Library, Vector
from fitting.solve import solve

FAMILY = "step"
STEP = 0.15  # Of a constant's logarithm, to take its slope.
ROUNDS = 2
COVERAGE = 0.9  # Of the runs in view, so that four in five of others lie in the range.
Constants = Mapping[str, Mapping[str, float]]


def write_device_file(path: Path, constants: Constants) -> Path:
    path.write_text(json.dumps({"name": H100, "constants": constants}), encoding="utf-8")
    return path


@dataclass(eq=False)
class _Slopes:
    """The runs' times near one set of constants. It stands in for a Batch."""

    cases: list[Case]
    measured: Vector
    origin: Vector
    times: Vector
    slopes: Vector  # By constant and run.
    scopes = ("all",)

    def predict(self, constants: Mapping[str, Vector] | None = None) -> Vector:
        values = (constants or {}).get(FAMILY, self.origin)
        times: Vector = self.times * np.exp(np.log(values / self.origin) @ self.slopes)
        return times

    def without(self, model: str) -> "_Slopes":
        kept = np.array([case.model != model for case in self.cases])
        cases = [case for case in self.cases if case.model != model]
        return _Slopes(
            cases, self.measured[kept], self.origin, self.times[kept], self.slopes[:, kept]
        )


class StepStudy:
    def __init__(self, library: Library, build: Path, data: Path) -> None:
        self.family = library.families[FAMILY]
        self.gcost, self.models = (
            (build / "bin" / "gcost").resolve(),
            data.parent / "h100" / "models",
        )
        self.priors = np.array([spec.prior for spec in self.family.specs])
        self._common = self.family.names.index("common_error")
        rows = [row for row in h100_rows(data, "runs.csv") if row["group"] == "eager"]
        self.rows = [row for row in rows if self._cost(row, self.priors) is not None]
        self.measured = np.array([float(row["time_us"]) for row in self.rows])
        values = self.priors
        for _ in range(ROUNDS):
            self._slopes = self._linearise(values)
            values = self._solve(self._slopes)

    def _cost(self, row: Row, values: Vector) -> list[float] | None:
        """The low, middle and high times, unless gcost refuses the row."""
        with tempfile.TemporaryDirectory() as folder:
            constants = {FAMILY: dict(zip(self.family.names, values.tolist(), strict=True))}
            device = write_device_file(Path(folder) / "device.json", constants)
            command = [str(self.gcost), row["model"], f"--device={device}", "--json"]
            answer = subprocess.run(
                command + row["flags"].split(), cwd=self.models, capture_output=True, check=False
            )
        if not answer.stdout:
            return None
        total = json.loads(answer.stdout)["total"]
        return [total[key] for key in ("time_low_us", "time_us", "time_high_us")]

    def _costs(self, values: Vector) -> Vector:
        with ThreadPoolExecutor() as pool:
            return np.array(list(pool.map(lambda row: self._cost(row, values), self.rows))).T

    def _linearise(self, origin: Vector) -> _Slopes:
        whole = np.where(np.arange(len(origin)) == self._common, 1, origin)
        low, times, high = self._costs(whole)
        self._reach = np.array([1 - low / times, high / times - 1])
        slopes = np.zeros((len(origin), len(times)))
        for i in np.flatnonzero([spec.doubt for spec in self.family.specs]):
            moved = origin * np.exp(STEP * np.eye(len(origin))[i])
            slopes[i] = np.log(self._costs(moved)[1] / times) / STEP
        cases = [Case(H100, "", "eager", 0, FAMILY, "", "", model=model_of(r)) for r in self.rows]
        return _Slopes(cases, self.measured, origin, times, slopes)

    def _solve(self, slopes: _Slopes) -> Vector:
        return solve(self.family, [slopes], evidence=len(self.rows)).by_scope["all"]

    def fit_without_model(self, model: str = "") -> Vector:
        """The H100's constants. Its common error is the least whose ranges hold enough runs."""
        values = self._solve(self._slopes.without(model))
        errors = self.measured / self._slopes.predict({FAMILY: values}) - 1
        needed = np.abs(errors) / np.where(errors < 0, *self._reach)
        seen = [case.model != model for case in self._slopes.cases]
        values[self._common] = min(np.quantile(needed[seen], COVERAGE), 1)
        return values

    def by_scope(self) -> dict[str, Vector]:
        """Any other GPU keeps the prior of the common error."""
        own = self.fit_without_model()
        others = np.where(np.arange(len(own)) == self._common, self.priors, own)
        return {"all": others, H100: own}
