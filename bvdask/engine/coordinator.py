"""The sequential logic of a spread job: which tasks run, and in which order.

It runs in a thread of the client and holds no rows. Nothing that it asks of a task depends on the
number of workers, except how rows are divided for prediction, and that only in whole batches.
"""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from itertools import batched, chain, count, product
from typing import Any, Protocol

import cloudpickle
import numpy as np

from bvdask.core.family import Workspace
from bvdask.core.ranges import split_range
from bvdask.core.traversal import KNOWN_PACKAGES, find_packages
from bvdask.engine.job import CallResult, FitCosts, FitMode, FitSuccess, Job, JobResult, Step
from bvdask.engine.worker import predicting, steps
from bvdask.engine.worker.predicting import ResponsePart
from bvdask.engine.worker.spill import SampleShuffle, get_bucket_rows
from bvdask.engine.worker.state import JobState
from bvdask.storage import Directory
from bvdask.storage.value_store import ValueStore

_TASKS_PER_THREAD = 4
"""In a stage of equal tasks, so that the workers finish at about the same time."""


class JobAbortedError(BaseException):
    """Ends a coordinator whose job is over. No family's `except Exception` may catch it."""


class TaskRunner(Protocol):
    """What a coordinator needs of the executor."""

    def get_thread_count(self) -> int: ...

    def run_step(self, step: Step) -> list[CallResult]:
        """Its calls' results in order, or `JobAbortedError` once none of them is running."""

    def abort(self, result: JobResult | BaseException) -> None:
        """End the job with this result or error, unless it has been aborted already."""

    def reserve_fold(self) -> AbstractContextManager[None]:
        """Wait until there is disk space, memory and a worker for another out-of-core fit."""


class Coordinator:
    def __init__(self, job: Job, runner: TaskRunner, directory: Directory) -> None:
        self._job, self._runner, self._store = job, runner, ValueStore.create(directory)
        self._state = JobState(job, threading.Event())
        (self._group,) = job.groups
        self._folds = range(self._state.split.folds)
        self._lock = threading.Lock()
        self._seconds = np.zeros(len(self._folds))
        self._io_seconds = 0.0
        self._costs: dict[int, FitCosts] = {}
        self._first_folds: list[int] = []
        self._probe_parts: list[ResponsePart] = []

    def run(self) -> JobResult:
        if self._group.mode is FitMode.OUT_OF_CORE:
            with ThreadPoolExecutor(min(len(self._folds), 64)) as threads:
                list(threads.map(self._run_out_of_core_fold, self._folds))
        elif self._group.mode is FitMode.PARTITIONS:
            self._fit_by_partitions()
            self._predict(self._folds)
        else:
            self._fit_and_predict_folds()
        predictions = self._write_results()
        costs = [self._costs[fold] for fold in self._folds]
        success = FitSuccess.from_folds(costs, self._seconds, predictions)
        return JobResult([success], self._io_seconds / len(self._folds))

    def _map(self, name: str, function: Callable[..., Any], calls: Iterable[tuple]) -> list[Any]:
        """Call `function` on the workers; `calls` are the arguments that follow a `JobState`."""
        pickled = [cloudpickle.dumps((function, arguments)) for arguments in calls]
        results = self._runner.run_step(Step(name, pickled))
        with self._lock:
            for result in results:
                self._seconds += result.estimator_seconds
                self._io_seconds += result.total_seconds - result.estimator_seconds.sum()
        return [result.value for result in results]

    def _split_rows(self, rows: range, unit: int, tasks_per_thread: int) -> list[range]:
        """Ranges of whole units, about as many as the workers can use."""
        task_count = tasks_per_thread * self._runner.get_thread_count()
        return split_range(rows, unit * -(-len(rows) // (unit * task_count)))

    def _fit_and_predict_folds(self) -> None:
        calls = [(self._store, fold) for fold in self._folds]
        if all(find_packages(x) <= KNOWN_PACKAGES for x in self._state.estimators[self._group]):
            self._costs.update(enumerate(self._map("fit", steps.fit_fold, calls)))
            self._predict(self._folds)
            return
        # A model with user code may not pickle, or may change as it predicts.
        for fold, (costs, parts) in enumerate(self._map("fit", steps.fit_and_predict_fold, calls)):
            self._costs[fold] = costs
            self._first_folds.append(fold)
            self._probe_parts += parts

    def _fit_by_partitions(self) -> None:
        store, resampling = self._store, self._job.resampling
        ranges = resampling.list_ranges(self._group.size)
        self._map("start", steps.start_passes, [(store, fold) for fold in self._folds])
        for pass_index in count():
            if not (folds := [fold for fold in self._folds if fold not in self._costs]):
                return
            parts = product(batched(folds, self._group.resident_folds, strict=False), ranges)
            calls: list[tuple] = [(store, pass_index, *part) for part in parts]
            written = self._map("accumulate", steps.accumulate_range, calls)
            names = {fold: [each[fold] for each in written if fold in each] for fold in folds}
            calls = [(store, pass_index, fold, names[fold]) for fold in folds]
            for fold, costs in zip(
                folds, self._map("merge", steps.finish_pass, calls), strict=True
            ):
                store.remove(*names[fold], f"pass-{fold}-{pass_index}")
                if costs:
                    self._set_costs(fold, costs)

    def _set_costs(self, fold: int, costs: FitCosts) -> None:
        """Each member is charged the time of all the fold's tasks."""
        self._costs[fold] = costs._replace(seconds=[self._seconds[fold]] * len(costs.sizes))

    def _run_out_of_core_fold(self, fold: int) -> None:
        with self._runner.reserve_fold():
            try:
                store = ValueStore.create(self._store.directory / f"fold-{fold}")
                self._fit_out_of_core(fold, self._create_workspace(fold, store))
                self._predict([fold])
                self._store.remove(f"models-{fold}")
                store.directory.remove_tree()
            except BaseException as error:  # The other folds must not run on.
                self._runner.abort(error)
                raise

    def _create_workspace(self, fold: int, store: ValueStore) -> Workspace:
        group, resampling = self._group, self._job.resampling
        dataset, partition_rows = resampling.dataset, get_bucket_rows(resampling)
        shuffle = SampleShuffle(store, fold, group.size, partition_rows, group.task_bytes)
        calls: list[tuple] = [(shuffle, rows) for rows in resampling.list_ranges(group.size)]
        runs = dict(chain(*map(dict.items, self._map("spill", steps.write_runs, calls))))
        names, offsets = list(runs), np.stack(list(runs.values()))
        calls = [(shuffle, i, names, offsets[:, i : i + 2]) for i in range(shuffle.bucket_count)]
        self._map("sort", steps.sort_bucket, calls)
        store.remove(*names)

        def map_function(function: Callable[[Any], Any], arguments: Iterable[Any]) -> list[Any]:
            return self._map("fit", steps.call_function, ((fold, function, x) for x in arguments))

        return Workspace(
            partitions=shuffle.partitions,
            layout=dataset.layout,
            classes=dataset.classes,
            partition_rows=partition_rows,
            task_bytes=group.task_bytes,
            store=store,
            map=map_function,
        )

    def _fit_out_of_core(self, fold: int, workspace: Workspace) -> None:
        state, group, start = self._state, self._group, time.thread_time()
        with state.record_fit(group, fold):
            state.models[group, fold] = state.families[group].fit_out_of_core(
                state.estimators[group], workspace, state.get_train_size(group, fold)
            )
        with self._lock:
            self._seconds[fold] += time.thread_time() - start
        costs = steps.save_models(state, self._store, fold)
        if group in state.failures or costs is None:
            self._runner.abort(JobResult([state.failures[group]], 0.0))
            raise JobAbortedError
        self._set_costs(fold, costs)

    def _predict(self, folds: Sequence[int]) -> None:
        """As many folds as fit in memory share each pass over the rows."""
        state = self._state
        rows, batch_rows = predicting.get_predicted_rows(state), predicting.get_batch_rows(state)
        fold_sets = list(batched(folds, self._group.resident_folds, strict=False))
        ranges = self._split_rows(rows, batch_rows, -(-_TASKS_PER_THREAD // len(fold_sets)))
        calls = [(self._store, *part) for part in product(fold_sets, ranges)]
        self._probe_parts.extend(chain(*self._map("predict", steps.predict_rows, calls)))
        self._first_folds.extend(each[0] for each in fold_sets)

    def _write_results(self) -> Any:
        """The folds interleave in every chunk, so one task gathers each chunk and writes it."""
        sources = self._store, self._first_folds
        if self._job.is_refit:
            return self._map("check", steps.collect_first_batch, [sources])[0]
        rows = predicting.get_predicted_rows(self._state)
        chunk_rows = max(predicting.list_chunk_rows(self._state))
        calls = [(*sources, part) for part in self._split_rows(rows, chunk_rows, 1)]
        self._map("write", steps.write_chunks, calls)
        self._map("write", predicting.store_probe_responses, [(self._probe_parts,)])
        return np.empty(0)
