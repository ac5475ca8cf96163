"""Finds the most probable constants, given their priors and the measurements.

A device's constant is its prior moved by one offset for each of the device's scopes, and each
offset has a normal prior. The errors, as logarithms, are taken to follow a Laplace distribution,
which outliers hardly move. Levenberg-Marquardt minimises the sum, with the errors reweighted at
each step. Every fit starts from the priors, so it knows nothing but the rows it is given.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fitting.cases import Case
from fitting.library import Family, Vector

TYPICAL_ERROR = 0.07
SMOOTHING = 0.03  # Below this an error counts by its square.
DERIVATIVE_STEP = 0.01  # Wide enough to see across the small steps in a formula.
MAX_ITERATIONS = 40
TOLERANCE = 1e-3
FIRST_DAMPING, MAX_DAMPING = 100.0, 1e6


class Batch(Protocol):
    """Measurements on one device, and their times under any constants."""

    @property
    def cases(self) -> Sequence[Case]: ...
    @property
    def scopes(self) -> Sequence[str]: ...
    @property
    def measured(self) -> Vector: ...
    def predict(self, constants: Mapping[str, Vector] | None = None) -> Vector: ...


@dataclass(frozen=True)
class Fit:
    """The constants of each scope that had measurements."""

    by_scope: dict[str, Vector]

    def constants(self, scopes: Sequence[str]) -> Vector:
        return next(self.by_scope[scope] for scope in reversed(scopes) if scope in self.by_scope)


class _Problem:
    """Its unknowns are the offsets, by scope and constant, in standard deviations."""

    def __init__(self, family: Family, batches: Sequence[Batch], evidence: float) -> None:
        self.family, self.batches = family, batches
        self.priors = np.array([spec.prior for spec in family.specs])
        by_level = np.array(
            [[s.doubt, *[s.design_spread] * 3, s.device_spread] for s in family.specs]
        ).T
        self.paths = {
            scope: batch.scopes[: level + 1]
            for batch in batches
            for level, scope in enumerate(batch.scopes)
        }
        self.index = {scope: i for i, scope in enumerate(self.paths)}
        self.deviations = np.array([by_level[len(path) - 1] for path in self.paths.values()])
        sizes = Counter(case.group for batch in batches for case in batch.cases)
        self.weights = [
            np.array([min(1, evidence / sizes[case.group]) for case in batch.cases]) / TYPICAL_ERROR
            for batch in batches
        ]
        self._relevant = {batch: self._find_relevant(batch) for batch in batches}

    def _find_relevant(self, batch: Batch) -> list[int]:
        """The constants that may move, and that bear on any of these cases."""
        steps = np.eye(len(self.priors))
        at_priors = self._errors(batch, np.zeros(len(steps)))
        return [
            int(i)
            for i in np.flatnonzero(self.deviations.any(axis=0))
            if any((self._errors(batch, way * steps[i]) != at_priors).any() for way in (1, -1))
        ]

    def _rows(self, scope: str) -> list[int]:
        return [self.index[outer] for outer in self.paths[scope]]

    def shift(self, offsets: Vector, scope: str) -> Vector:
        total: Vector = (offsets * self.deviations)[self._rows(scope)].sum(axis=0)
        return total

    def constants(self, shift: Vector) -> Vector:
        values: Vector = self.priors * np.exp(shift)
        return values

    def _errors(self, batch: Batch, shift: Vector) -> Vector:
        return np.log(batch.predict({self.family.name: self.constants(shift)}) / batch.measured)

    def loss(self, offsets: Vector) -> float:
        total = float(np.sum(offsets**2) / 2)
        for batch, weights in zip(self.batches, self.weights, strict=True):
            errors = self._errors(batch, self.shift(offsets, batch.scopes[-1]))
            total += float(weights @ (np.hypot(errors, SMOOTHING) - SMOOTHING))
        return total

    def _linearise(self, batch: Batch, shift: Vector) -> tuple[Vector, Vector]:
        errors = self._errors(batch, shift)
        steps = DERIVATIVE_STEP * np.eye(len(shift))
        slopes = np.zeros((len(shift), len(errors)))
        for i in self._relevant[batch]:
            slopes[i] = self._errors(batch, shift + steps[i]) - errors
        return errors, slopes / DERIVATIVE_STEP

    def normal_equations(self, offsets: Vector) -> tuple[Vector, Vector]:
        count = len(self.priors)
        curvature, gradient = np.eye(offsets.size), offsets.flatten()
        for batch, weights in zip(self.batches, self.weights, strict=True):
            errors, slopes = self._linearise(batch, self.shift(offsets, batch.scopes[-1]))
            relevant = np.array(self._relevant[batch], dtype=int)
            slopes = slopes[relevant]
            weighted = slopes * (weights / np.hypot(errors, SMOOTHING))
            rows = self._rows(batch.scopes[-1])
            places = np.concatenate([row * count + relevant for row in rows])
            chain = np.vstack([np.diag(self.deviations[row, relevant]) for row in rows])
            curvature[np.ix_(places, places)] += chain @ (weighted @ slopes.T) @ chain.T
            gradient[places] += chain @ (weighted @ errors)
        return curvature, gradient


def _minimise(problem: _Problem) -> Vector:
    offsets = np.zeros_like(problem.deviations)
    free = np.flatnonzero(problem.deviations)
    loss, damping = problem.loss(offsets), FIRST_DAMPING
    for _ in range(MAX_ITERATIONS):
        curvature, gradient = problem.normal_equations(offsets)
        curvature, gradient = curvature[np.ix_(free, free)], gradient[free]
        step = np.zeros_like(offsets)
        while True:
            step.flat[free] = -np.linalg.solve(curvature + damping * np.eye(len(free)), gradient)
            if (new_loss := problem.loss(offsets + step)) < loss:
                break
            if (damping := max(damping * 8, 1)) > MAX_DAMPING:
                return offsets
        # Reweighting takes short steps, and trying a longer one costs little beside the slopes.
        while (further := problem.loss(offsets + 2 * step)) < new_loss:
            step, new_loss = 2 * step, further
        gain = 1 - new_loss / loss
        offsets, loss, damping = offsets + step, new_loss, damping / 3
        if gain < TOLERANCE:
            break
    return offsets


def solve(family: Family, batches: Sequence[Batch], evidence: float) -> Fit:
    if not batches:
        return Fit({"all": np.array([spec.prior for spec in family.specs])})
    problem = _Problem(family, batches, evidence)
    offsets = _minimise(problem)
    return Fit({scope: problem.constants(problem.shift(offsets, scope)) for scope in problem.paths})
