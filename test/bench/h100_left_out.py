"""For each model, a device file with the constants that a fit gives without that model's runs."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measure import BIN, ROOT, SHARED

sys.path.insert(0, str(ROOT / "tools"))
from fitting.cases import H100, model_of
from fitting.families import all_sources
from fitting.library import Library
from fitting.steps import StepStudy, write_device_file
from fitting.validate import Study


def write_device_files(folder: Path, rows: list[dict[str, str]]) -> dict[str, str]:
    """Their paths, by a row's `model`."""
    library, data = Library(BIN.parent), SHARED / "gpu"
    studies = [
        Study(library, source, data)
        for source in all_sources().values()
        if any(case.model for case in source.read(data))
    ]
    for study in studies:
        _ = study.fit  # Once, before the threads ask for it.
    steps = StepStudy(library, BIN.parent, data)
    print("Fitted without each model:", *(study.family.name for study in (*studies, steps)))

    def write(model: str) -> None:
        values = {study: study.fit_without_model(model).by_scope[H100] for study in studies}
        constants = {
            study.family.name: dict(zip(study.family.names, fitted.tolist(), strict=True))
            for study, fitted in (values | {steps: steps.fit_without_model(model)}).items()
        }
        write_device_file(folder / f"{model}.json", constants)

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, {model_of(row) for row in rows}))
    return {row["model"]: str(folder / f"{model_of(row)}.json") for row in rows}
