"""Refits a family without some of its measurements, and predicts those."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fitting.cases import Case, Source, thin
from fitting.library import Batch, Library, Vector, batches_of
from fitting.solve import Fit, solve

Mask = NDArray[np.bool_]
Range = tuple[float, float]
FOLDS = 3
# The share of validation errors that a range leaves out on each side. Errors on one GPU move
# together, so a new GPU needs more margin to keep four in five inside.
SHAPE_TAIL, DEVICE_TAIL = 0.075, 0.05
FEWEST_ROWS, FEWEST_DEVICES = 40, 3  # To take a range from.
UNVALIDATED = (0.7, 1.43)  # A judgement, for other GPUs than the only one that was measured.


def fold_of(case: Case) -> int:
    return case.draw % FOLDS


def _range(ratios: Vector) -> Range:
    low, high = np.quantile(ratios, [SHAPE_TAIL, 1 - SHAPE_TAIL])
    return min(float(low), 1), max(float(high), 1)


class Study:
    """One family's measurements and its fits. Every array has an entry for each of `cases`."""

    def __init__(self, library: Library, source: Source, data: Path) -> None:
        self.library, self.source = library, source
        self.family = library.families[source.family]
        self.batches = batches_of(library, list(source.read(data)))
        self.cases = [case for batch in self.batches for case in batch.cases]
        self.devices = np.array([case.device for case in self.cases])
        self.kinds = np.array([case.kind for case in self.cases])
        self.folds = np.array([fold_of(case) for case in self.cases])
        self.measured = np.concatenate([batch.measured for batch in self.batches])
        self.roofline = np.concatenate([batch.roofline() for batch in self.batches])
        self.widths = np.concatenate([batch.widths() for batch in self.batches])
        self.has_one_device = len(set(self.devices)) == 1
        self._fits_without: dict[str, Fit] = {}

    def _thinned(self, keeps: Callable[[Case], bool]) -> list[Batch]:
        return batches_of(self.library, thin(filter(keeps, self.cases), self.source.rows_per_group))

    def _solve(self, batches: list[Batch]) -> Fit:
        return solve(self.family, batches, self.source.evidence)

    def _predict(self, fit: Fit, batch: Batch) -> Vector:
        return batch.predict({self.family.name: fit.constants(batch.scopes)})

    def predict(self, fit: Fit) -> Vector:
        return np.concatenate([self._predict(fit, batch) for batch in self.batches])

    @cached_property
    def _sample(self) -> list[Batch]:
        return self._thinned(lambda _: True)

    @cached_property
    def fit(self) -> Fit:
        """The one that is shipped."""
        return self._solve(self._sample)

    def fit_without(self, device: str) -> Fit:
        if device not in self.devices:
            return self.fit
        if device not in self._fits_without:
            others = [batch for batch in self._sample if batch.device != device]
            self._fits_without[device] = self._solve(others)
        return self._fits_without[device]

    def fit_without_model(self, model: str) -> Fit:
        if not any(case.model == model for case in self.cases):
            return self.fit
        return self._solve(self._thinned(lambda case: case.model != model))

    def _fit_without_fold(self, fold: int) -> Fit:
        return self._solve(self._thinned(lambda case: fold_of(case) != fold))

    @cached_property
    def _fits_by_fold(self) -> list[Fit]:
        return [self._fit_without_fold(fold) for fold in range(FOLDS)]

    def repeated_with_shapes_left_out(self, cases: list[Case]) -> Vector:
        """The times of these cases in a replayed graph, whatever their own clock."""
        replayed = [replace(case, clock="graph") for case in cases]
        times: dict[Case, float] = {}
        for batch in batches_of(self.library, replayed):
            by_fold = [self._predict(fit, batch) for fit in self._fits_by_fold]
            times |= {case: by_fold[fold_of(case)][i] for i, case in enumerate(batch.cases)}
        return np.array([times[case] for case in replayed])

    @cached_property
    def shapes_left_out(self) -> Vector:
        """Each case's time, by a fit that saw its shape on no device."""
        by_fold = [self.predict(fit) for fit in self._fits_by_fold]
        times: Vector = np.choose(self.folds, by_fold)
        return times

    @cached_property
    def devices_left_out(self) -> Vector:
        """Each case's time, by a fit that saw nothing of its device."""
        return np.concatenate([self._predict(self.fit_without(b.device), b) for b in self.batches])

    def _is_long(self, predicted: Vector) -> Mask:
        return predicted >= self.library.long_us

    def error_range(
        self, device: str, width: float, is_long: bool, known: Mask | None = None
    ) -> Range:
        """The range to state, from the errors on the `known` cases, which are all by default."""
        known = np.ones(len(self.cases), dtype=np.bool_) if known is None else known
        of_width = self.widths == width
        own = known & of_width & (self.devices == device)
        for chosen in (own & (self._is_long(self.shapes_left_out) == is_long), own):
            if chosen.sum() >= FEWEST_ROWS:
                return _range((self.measured / self.shapes_left_out)[chosen])
        if self.has_one_device:
            return UNVALIDATED
        of_length = known & (self._is_long(self.devices_left_out) == is_long)
        chosen = next((m for m in (of_length & of_width, of_length) if self._is_broad(m)), known)
        # The next GPU may err either way, and a few GPUs understate how far.
        errors = np.abs(np.log(self.measured / self.devices_left_out))[chosen]
        count = max(len(set(self.devices[chosen])), 2)
        reach = np.quantile(errors, 1 - 2 * DEVICE_TAIL) * np.sqrt((count + 1) / (count - 1))
        return float(np.exp(-reach)), float(np.exp(reach))

    def _is_broad(self, chosen: Mask) -> bool:
        return (
            bool(chosen.sum() >= FEWEST_ROWS) and len(set(self.devices[chosen])) >= FEWEST_DEVICES
        )

    def within_range(self, predicted: Vector, parts: NDArray[np.generic]) -> Mask:
        """Whether each case lies in a range that was made without its part: its fold or device."""
        ratios, inside = self.measured / predicted, np.zeros(len(self.cases), dtype=np.bool_)
        keys = zip(parts, self.devices, self.widths, self._is_long(predicted), strict=True)
        members = defaultdict(list)
        for index, key in enumerate(keys):
            members[key].append(index)
        for (part, device, width, is_long), here in members.items():
            low, high = self.error_range(device, width, is_long, parts != part)
            inside[here] = (low <= ratios[here]) & (ratios[here] <= high)
        return inside
