"""Building a declared study: its algorithms first, since mistakes in them are found soonest."""

import logging
import os
from typing import Any

from bvdask.algorithms import Algorithm, expand_grid, resolve
from bvdask.core import schema
from bvdask.core.errors import TargetTypeError, UserError
from bvdask.datasets import Dataset, Source, open_source, plan_source
from bvdask.storage import Directory
from bvdask.study.declaration import AlgorithmEntry, StudyDeclaration
from bvdask.study.planning import Study
from bvdask.study.specs import build_option_specs

log = logging.getLogger(__name__)


def open_study(declared: StudyDeclaration, command: str, dry_run: bool = False) -> Study:
    tasks = {source.task for source in declared.datasets}
    if len(tasks) > 1:
        raise UserError("task must be the same for all of a study's datasets. Make two studies.")
    (task,) = tasks
    options = build_option_specs(declared.options, declared.bases)
    shared = {"task": task, "params": options.params}
    dry_run = dry_run and options.cv is None  # A splitter reads the labels, so they must be stored.
    algorithms = [each for entry in declared.algorithms for each in _resolve_entry(entry, **shared)]
    datasets = [open_with_location(source, dry_run) for source in dict.fromkeys(declared.datasets)]
    return Study(
        datasets,
        algorithms,
        options,
        Directory.from_location(declared.out),
        command,
        declared.paper,
    )


def open_with_location(source: Source, dry_run: bool = False) -> tuple[str, Dataset]:
    """The dataset, with a location that is the same from any working directory."""
    dataset = (plan_source if dry_run else open_source)(source)
    if dataset.classes is None and source.task != schema.REGRESSION:
        raise TargetTypeError(
            f"{dataset.name!r} was stored for regression. Give --task regression and a regressor."
        )
    log.info("%s", dataset.describe())
    is_path = os.path.exists(source.location) or (
        "*" in source.location and "://" not in source.location
    )
    return os.path.realpath(source.location) if is_path else source.location, dataset


def _resolve_entry(entry: AlgorithmEntry, **shared: Any) -> list[Algorithm]:
    if not entry.grid:
        return [resolve(entry.spec, name=entry.name, base=entry.base, **shared)]
    options: dict[str, Any] = {"labels": entry.labels, "constants": entry.constants}
    return expand_grid(
        str(entry.name), entry.spec, entry.grid, **options, base=entry.base, **shared
    )
