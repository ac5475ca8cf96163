#!/usr/bin/env python3
"""Fits the time model to measured kernels, and rewrites its tables in lib/cost/model/fitted."""

from pathlib import Path

from fitting.command import ROOT, make_parser, studies
from fitting.library import Library
from fitting.steps import StepStudy
from fitting.table import write_constants, write_table


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument(
        "-o", type=Path, default=ROOT / "lib/cost/model/fitted", help="the folder to write to"
    )
    parser.add_argument(
        "--step", action="store_true", help="fit only the step's constants, to whole runs"
    )
    arguments = parser.parse_args()
    if arguments.step:
        steps = StepStudy(Library(arguments.build), arguments.build, arguments.data)
        print(f"wrote {write_constants(steps.family, steps.by_scope(), arguments.o)}")
        return
    for study in studies(arguments):
        print(f"wrote {write_table(study, arguments.o)}", flush=True)


if __name__ == "__main__":
    main()
