"""Running a study from Python."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from bvdask.algorithms import stop_if_loading_script
from bvdask.core.options import check_names
from bvdask.study import inputs

if TYPE_CHECKING:
    import xarray as xr
    from numpy.typing import NDArray


def grid(estimator: Any, /, **values: Sequence[Any]) -> inputs.EstimatorGrid:
    """An algorithm for each combination of parameter values, to pass to `learning_curves`.

    Parameters are named as for `set_params`, and become coordinates of the cube's `algorithm`:
    ``learning_curves({"svm": grid(SVC(), C=[0.1, 1, 10])}, X, y).bv.sweep("C")``.
    """
    return inputs.EstimatorGrid(estimator, values)


def learning_curves(
    algorithms: Any,
    X: Any,
    y: Any = None,
    *,
    runs: int | str | None = None,
    sizes: Sequence[float | str] | NDArray[Any] | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    max_size: int | None = None,
    protocol: str | None = None,
    cv: Any = None,
    folds: int | None = None,
    train_fraction: float | None = None,
    gap: int | None = None,
    stratify: bool | None = None,
    groups: Any = None,
    time_column: Any = None,
    test_data: Any = None,
    scoring: Any = None,
    target_score: float | None = None,
    sample_weight: Any = None,
    params: Mapping[str, Any] | None = None,
    slices: Any = None,
    task: str | None = None,
    references: bool = False,
    time_limit: float | None = None,
    fit_timeout: float | None = None,
    workers: int | None = None,
    memory_limit: str | int | None = None,
    scheduler: str | None = None,
    executor: str = "auto",
    progress: bool = True,
    **reading: Any,
) -> xr.Dataset:
    """Fit algorithms on growing samples of a dataset, and return the cube of their predictions.

    Parameters
    ----------
    algorithms : estimator, str, or a list or dict of them
        scikit-learn-compatible estimators, specs such as ``"c45"``, or grids from `bvdask.grid`.
        A dict's keys name them.
    X : array, frame, sparse matrix, str, path or Dataset
        The features; or whatever ``--data`` takes, such as a file or a catalogue name.
    y : array or str, optional
        The labels, or the name of their column in `X`; the last column by default.
    runs : int or "auto", optional
        Repetitions, each with a fresh shuffle: 10, or those of a repeated `cv`. Variance needs two.
        "auto" gives each size runs until its intervals stop narrowing.
    sizes : list or array, optional
        Training sizes: rows, or fractions of the whole pool, which is ``"all"``. By default powers
        of two from 32.
    seed : int
        Fixes the samples, and the `random_state` of estimators that leave it unset.
    out : path or fsspec URL, optional
        Keeps the cube, tables, figures and report, and lets the study resume. Without it, the
        cube lives in a temporary directory until Python exits.
    max_size : int, optional
        Caps the training sizes.
    protocol : {"kfold", "holdout", "bootstrap", "time"}, optional
        Repeated cross-validation (the default), a random train/test split, bootstrap samples, or
        forward chaining. With `folds` (3) for "kfold" and "time", `train_fraction` (2/3) for
        "holdout" and "time", and for "time" a `gap` (0) of rows before each test fold.
    cv : int, splitter or iterable of (train, test) indices, optional
        The splits, as in scikit-learn, in place of a protocol.
    stratify : bool, optional
        Keep class proportions in folds and samples; by default only under "holdout".
    groups : array or str, optional
        Rows with equal values never straddle training and test.
    time_column : array or str, optional
        Each row's time. It implies ``protocol="time"``.
    test_data : (X_test, y_test), str or path, optional
        A fixed test set, in place of a protocol. Its rows follow those of `X` along `instance`.
    scoring : str, scorer, or a list or dict of them, optional
        scikit-learn scorers for `cube.bv.score`. The first is the metric of the advice.
    target_score : float, optional
        The report estimates the rows needed for this value of the first metric.
    sample_weight : array or str, optional
        Each row's weight in fitting and scoring.
    params : dict, optional
        Parameters of each `fit`. Those with a value for each row of `X` follow the sample.
    slices : list of str or dict of arrays, optional
        Columns to keep as coordinates along `instance`, for ``decompose(by=NAME)``.
    task : {"classification", "regression"}, optional
        By default, regression if every algorithm is a regressor object.
    references : bool
        Also check the data and fit the reference models, which the advice compares with.
    time_limit : float, optional
        Seconds after which to return the runs that are done.
    fit_timeout : float, optional
        Seconds for one fold's fit, or one prediction call, without kernel compilation. A fit that
        takes longer is killed, its cell fails, and its algorithm's larger sizes are skipped.
    executor : {"auto", "serial", "dask"}
        Where fits run: "serial" in this process, "dask" on a cluster. "auto" uses an active Dask
        client; without one, it runs a small study of bvdask's and scikit-learn's own estimators in
        this process, and any other on a local cluster. Predictions are the same either way.
    workers, memory_limit, scheduler : optional
        The local cluster's size and memory a worker, or the address of an existing one.
    progress : bool
        Show what was read, the dashboard's address and a progress bar on standard error.
    **reading
        `name`, `drop`, `nominal`, `numeric`, and for a file any other field of
        `bvdask.datasets.Source`. A file's columns are numbered from 1, and others from 0.
        Beside an array `y`, `target` is only its name.

    Returns
    -------
    xarray.Dataset
        The lazy cube. A fit that raises leaves its cell failed, and is reported on standard error.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> cube = learning_curves(["naive_bayes", "c45"], X, y, runs=3, progress=False)
    >>> dict(cube.bv.decompose("kohavi_wolpert").sizes)
    {'algorithm': 2, 'size': 4}
    """
    stop_if_loading_script()
    arguments = locals()
    keywords = {name: arguments[name] for name in learning_curves.__kwdefaults__ or ()}
    check_names(reading, keywords | inputs.KEYWORDS, "option")
    options, reading = inputs.split_keywords(keywords | reading)
    call = inputs.format_call("learning_curves(algorithms", options, reading)

    from bvdask.study.specs import build_option_specs

    options = build_option_specs(options)
    resolved, task = inputs.resolve_algorithms(algorithms, task, options.params)
    inputs.start_fork_server_if_needed(options, resolved)

    from bvdask.engine.progress import log, show_messages
    from bvdask.study.planning import Study
    from bvdask.study.running import run_study
    from bvdask.study.status import format_unfinished_cells

    output_directory, shared = inputs.prepare_output(options)
    reading |= {"task": task}
    with show_messages(progress), inputs.open_dataset(X, y, reading, shared) as dataset:
        study = Study([dataset], resolved, options, output_directory, call)
        cubes = run_study(study, report=out is not None).cubes
        if lines := format_unfinished_cells(cubes):
            log.warning("%s", lines)
    (cube,) = cubes.values()
    return cube
