"""`diagnose`: a study that checks its data and configures itself."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bvdask.algorithms import stop_if_loading_script
from bvdask.core.errors import TargetTypeError, UserError
from bvdask.core.options import check_names
from bvdask.study import inputs
from bvdask.study.options import StudyOptions

if TYPE_CHECKING:
    from bvdask.algorithms import Algorithm
    from bvdask.datasets import Dataset
    from bvdask.storage import Directory
    from bvdask.study.planning import Study
    from bvdask.study.result import Diagnosis

log = logging.getLogger(__name__)

MAX_NUMERIC_CLASSES = 50
_TASKS = {"classifier": "classification", "regressor": "regression"}
_KEYWORDS = [name for name in inputs.KEYWORDS if name != "references"]


def diagnose(
    estimator: Any,
    X: Any,
    y: Any = None,
    scoring: Any = None,
    target_score: float | None = None,
    time_limit: float | None = None,
    *,
    progress: bool = True,
    **options: Any,
) -> Diagnosis:
    """Measure whether more data or a different model would improve a score, and by how much.

    It checks the data for leakage and drift, chooses the metric, splits, sizes and runs, and fits
    the estimator and the reference models on the same splits. docs/diagnose.md has the rules.

    Parameters
    ----------
    estimator : estimator, str or None
        A scikit-learn-compatible estimator or a spec. With None, the best reference model.
    X : array, frame, sparse matrix, str, path or Dataset
        The features; or a source, such as a file or a catalogue name.
    y : array or str, optional
        The labels, or the name of their column in `X`; the last column by default.
    scoring : str, scorer, or a list or dict of them, optional
        The first is the metric of the advice. By default accuracy or mean squared error. Where one
        class has 85% of the rows, the rare class's average precision, or else balanced accuracy.
    target_score : float, optional
        A score for which to estimate the rows needed, with scikit-learn's sign.
    time_limit : float, optional
        Seconds from the call after which to return the best answer so far.
    progress : bool
        Show what was read and decided, and a progress bar, on standard error.
    **options
        Those of `learning_curves`, such as `out`, `groups` and `seed`, except `references`.

    Returns
    -------
    Diagnosis
        The verdict, the actions with their gains, the data checks and the cube.
    """
    start_time = time.monotonic()
    stop_if_loading_script()
    check_names(options, _KEYWORDS, "option")
    options |= {"scoring": scoring, "target_score": target_score, "time_limit": time_limit}
    study_options, reading = inputs.split_keywords(options)
    call = inputs.format_call("diagnose(estimator", study_options, reading)
    return run_diagnosis(
        estimator, X, y, study_options, reading, lambda _: call, start_time, progress
    )


def run_diagnosis(
    estimator: Any,
    X: Any,
    y: Any,
    options: StudyOptions,
    reading: dict[str, Any],
    format_command: Callable[[Sequence[Algorithm]], str],
    start_time: float,
    progress: bool = True,
) -> Diagnosis:
    """`format_command` gives the text that the cube records, without the algorithms' secrets."""
    from bvdask.study.specs import build_option_specs

    if isinstance(estimator, Mapping | list | tuple | inputs.EstimatorGrid):
        raise UserError("diagnose takes one estimator. Compare several with learning_curves.")
    options = build_option_specs(options)
    task = reading.get("task") or _get_estimator_task(estimator)

    def resolve_estimator(task: str) -> list[Algorithm]:
        if estimator is None:
            return []
        (algorithm,), _ = inputs.resolve_algorithms(estimator, task, options.params)
        return [_rename_pipeline(algorithm, estimator)]

    algorithms = resolve_estimator(task) if task else []  # Fails before a long ingest.
    inputs.start_fork_server_if_needed(options, algorithms)

    from bvdask.engine.progress import show_messages
    from bvdask.stats import analyse
    from bvdask.study.planning import Study
    from bvdask.study.result import Diagnosis
    from bvdask.study.running import run_study
    from bvdask.study.status import format_unfinished_cells

    output_directory, shared = inputs.prepare_output(options)
    with show_messages(progress), ExitStack() as stack:

        def open_dataset(task: str) -> tuple[str, Dataset]:
            return stack.enter_context(inputs.open_dataset(X, y, reading | {"task": task}, shared))

        location, dataset = open_dataset(task) if task else _infer_task_and_open(open_dataset)
        algorithms = algorithms or resolve_estimator(
            "regression" if dataset.classes is None else "classification"
        )
        command = format_command(algorithms)
        study = Study([(location, dataset)], algorithms, options, output_directory, command)
        study = _prepare_study(study, stack.enter_context(inputs.open_scratch_directory(shared)))
        _check_target_score(study)
        results = run_study(replace(study, start_time=start_time), report=options.out is not None)
        if lines := format_unfinished_cells(results.cubes):
            log.warning("%s", lines)
        analysis = results.analysis or analyse(results.cubes)
    return Diagnosis(results.cubes, analysis)


def _rename_pipeline(algorithm: Algorithm, estimator: Any) -> Algorithm:
    """Name a `Pipeline` object after its final step, which its truncated description omits.

    The digest distinguishes the pipelines of one output directory.
    """
    from sklearn.pipeline import Pipeline

    from bvdask.algorithms.descriptions import compute_digest

    if not isinstance(estimator, Pipeline):
        return algorithm
    digest = compute_digest(algorithm.description)[:8]
    return replace(algorithm, name=f"{type(estimator[-1]).__name__} pipeline {digest}")


def _get_estimator_task(estimator: Any) -> str | None:
    if estimator is None:
        return None
    from bvdask.algorithms.algorithm import create_estimator
    from bvdask.core.traversal import get_estimator_type

    _, instance = create_estimator(estimator, Path())
    return _TASKS.get(str(get_estimator_type(instance)))


def _infer_task_and_open(open_dataset: Callable[[str], tuple[str, Dataset]]) -> tuple[str, Dataset]:
    """Read the target for regression if it has fractions, or many distinct numbers."""
    try:
        location, dataset = open_dataset("classification")
    except TargetTypeError:
        return open_dataset("regression")
    classes = dataset.classes or ()
    if len(classes) > MAX_NUMERIC_CLASSES and all(isinstance(label, Real) for label in classes):
        log.info("The target has %d distinct numbers, so it is read for regression.", len(classes))
        with suppress(UserError):  # A target that is declared or stored as classes stays so.
            return open_dataset("regression")
    return location, dataset


def _prepare_study(study: Study, scratch: Directory | Path) -> Study:
    """`study` with its data checked, subsampled and repaired, and its options completed."""
    from bvdask.datasets.derivation import add_default_slices, subsample_dataset
    from bvdask.diagnosis.checks import repair_dataset, run_checks
    from bvdask.study import configuration

    ((location, table),), options = study.datasets, study.options
    protocol_name = options.select_protocol(table.has_time, table.n_test_rows > 0)
    checks = run_checks(table, protocol_name, options.seed, study.algorithms)
    row_limit = configuration.compute_row_limit(options, table)
    dataset = subsample_dataset(table, row_limit, options.seed, scratch / "subsample")
    _check_target_varies(dataset)
    rows_owned = None
    if dataset.n_train_rows < table.n_train_rows:
        rows_owned = table.n_train_rows
        log.info(
            "Using a random %s of the %s rows; max_size sets how many are for training.",
            f"{dataset.n_train_rows:,}",
            f"{rows_owned:,}",
        )
    if not configuration.has_user_protocol(options, dataset):
        dataset, overrides, checks = repair_dataset(dataset, checks, scratch / "repaired")
        options = replace(options, **overrides)
    dataset = add_default_slices(dataset, scratch / "sliced")
    options = configuration.configure_study(options, dataset, study.algorithms)
    return replace(
        study, datasets=[(location, dataset)], options=options, checks=checks, rows_owned=rows_owned
    )


def _check_target_varies(dataset: Dataset) -> None:
    """Ingestion rejects a single class, but accepts a constant regression target."""
    if dataset.classes is None:
        labels = dataset.read_labels(0, dataset.n_train_rows)
        if labels.min() == labels.max():
            raise UserError(
                f"the target {dataset.target!r} is {labels[0]:g} in all {len(labels):,} rows, so "
                "there is nothing to predict. Choose another target."
            )


def _check_target_score(study: Study) -> None:
    """A loss's sign is easily forgotten, so this fails before the fits and not in the report."""
    metric, target_score = study.metrics[0], study.options.target_score or 0
    if metric.sklearn_name and metric.sign < 0 < target_score:
        raise UserError(f"{metric.name} is never positive. Use target_score={-target_score:g}.")
