#!/usr/bin/env python3
"""How well the time model predicts measurements that it was not fitted to, beside a roofline.

Each figure comes from a fresh fit: without a third of the shapes, or without one GPU. Times come
from the library, which parses each measurement's graph. Exits with 1 if a target is missed.
"""

import re
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tools"))
import whole_models
from fitting.command import make_parser, studies

COVERAGE_TARGET = 0.8
FEWEST_FOR_COVERAGE = 500  # Ranges are kept by family, so a small kind may fall short.
HEADINGS = ("rows", "roofline", "shapes left out", "in range", "GPU left out", "in range")
H100_KINDS = {
    "linear layers": ("^linear", 0.06),
    "attention": ("attention", 0.08),
    "softmax, norms and activations": ("^softmax|^norms|gelu|silu", 0.06),
}


def print_line(label, cells):
    columns = (f"{cell:>{len(name) + 3}}" for cell, name in zip(cells, HEADINGS, strict=True))
    print(f"{label:<44}{''.join(columns)}", flush=True)


class Scores:
    def __init__(self, study):
        self.study = study
        self.inside = (
            study.within_range(study.shapes_left_out, study.folds),
            study.within_range(study.devices_left_out, study.devices),
        )

    def error(self, predicted, chosen):
        return np.median(np.abs(predicted / self.study.measured - 1)[chosen])

    def report(self, label, chosen, targets=(None, None)):
        """Prints a line, and tells whether it meets its targets."""
        study, is_met = self.study, True
        cells = [chosen.sum(), f"{self.error(study.roofline, chosen):.1%}"]
        for i, predicted in enumerate((study.shapes_left_out, study.devices_left_out)):
            error, coverage = self.error(predicted, chosen), self.inside[i][chosen].mean()
            target = targets[i]
            if i and len(set(study.devices[chosen])) == 1 and not label.startswith(" "):
                cells += ["", ""]
                continue
            cells += [f"{error:.1%}" + (f" ({target:.0%})" if target else ""), f"{coverage:.0%}"]
            is_covered = coverage >= COVERAGE_TARGET or chosen.sum() < FEWEST_FOR_COVERAGE
            is_met &= not target or (error <= target and is_covered)
        print_line(label + ("" if is_met else "  MISSED"), cells)
        return is_met


def report_family(study, in_detail):
    scores, is_met = Scores(study), True
    groups = np.array([f"  {c.device} {c.series} {c.clock}" for c in study.cases])
    for kind, targets in study.source.targets.items():
        of_kind = study.kinds == kind
        is_met &= scores.report(kind, of_kind, targets)
        for group in sorted(set(groups[of_kind])) if in_detail else ():
            scores.report(group, of_kind & (groups == group))
    return is_met


def report_h100(fitted):
    """The H100's single calls, by kinds that span families. gcost takes a lone op to run again and
    again, so it finds its operands in L2 and meets the power limit, which these calls did not."""
    errors, is_met = defaultdict(list), True
    for study in fitted:
        cold = np.flatnonzero([case.clock == "cold" for case in study.cases])
        repeated = study.repeated_with_shapes_left_out([study.cases[i] for i in cold])
        for i, time in zip(cold, repeated, strict=True):
            case, times = study.cases[i], np.array([study.shapes_left_out[i], time])
            call = "forward" if "forward" in case.kind else "backward"
            for name, (pattern, _) in H100_KINDS.items():
                if re.search(pattern, f"{case.kind} {case.series}"):
                    errors[name, call].append(np.abs(times / case.time_us - 1))
    print(
        f"\n{'H100, shapes left out (target)':<44}   rows   as measured   as gcost runs a lone op"
    )
    for (name, call), rows in sorted(errors.items()):
        (as_measured, as_gcost), target = np.median(rows, axis=0), H100_KINDS[name][1]
        label = f"{name}, {call}" + "  MISSED" * bool(as_measured > target)
        print(f"{label:<44}{len(rows):>7}{as_measured:>9.1%} ({target:.0%}){as_gcost:>26.1%}")
        is_met &= as_measured <= target
    return is_met


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--detail", action="store_true", help="add a line for each GPU and dtype")
    arguments = parser.parse_args()
    print_line("median absolute error (target)", HEADINGS)
    fitted = list(studies(arguments))
    results = [report_family(study, arguments.detail) for study in fitted]
    results.append(report_h100(fitted))
    if not arguments.families:
        print()
        results.append(whole_models.report(fitted, arguments))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
