"""`fit_timeout`, on workers that are threads of this process: killing one would end the tests."""

import os
import time

import numba
import psutil
import pytest
from sklearn.naive_bayes import GaussianNB

from bvdask import UserError
from bvdask.engine.executors.cluster import DaskExecutor
from bvdask.engine.executors.serial import SerialExecutor
from bvdask.engine.job import FIT_TIMED_OUT, FitMode
from bvdask.engine.work_queue import WorkQueue
from bvdask.engine.worker.supervisor import run_supervised
from bvdask.engine.worker.watchdog import watch_fit
from tests.engine.estimators import FaultyClassifier, hold_gil
from tests.support import assert_same_results, make_noisy_table, study, wait_until

X, y = make_noisy_table()
SIZES = [32, 64, 128]


def run_blocks(folds, seconds):
    for fold in folds:
        with watch_fit((), fold):
            time.sleep(seconds)
    return "finished"


def compile_slowly(seconds):
    def add_one(value):
        pass

    @numba.extending.overload(add_one)
    def implement_add_one(value):
        time.sleep(seconds)
        return lambda value: value + 1

    with watch_fit((), 0):
        return numba.njit(lambda value: add_one(value))(1)


def hang_with_subprocess(pid_file):
    pid_file.write_text(str(psutil.Popen(["sleep", "3600"]).pid))
    with watch_fit((), 0):
        hold_gil(3600)


def raise_user_error():
    raise UserError("injected")


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_limit_is_for_one_fit_without_compilation():
    assert run_supervised(run_blocks, [0, 1, 2, None, None, None], 0.4, timeout=1) == "finished"
    assert run_supervised(compile_slowly, 1.2, timeout=1) == 2
    with pytest.raises(UserError, match="injected"):
        run_supervised(raise_user_error)
    # The passes of one fit count together.
    assert run_supervised(run_blocks, [0, 1, 0, 1, 0], 0.4, timeout=1) == FIT_TIMED_OUT


def test_a_fit_that_holds_the_gil_is_killed_with_its_subprocesses(tmp_path):
    assert run_supervised(hang_with_subprocess, tmp_path / "pid", timeout=0.1) == FIT_TIMED_OUT
    wait_until(lambda: has_ended(int((tmp_path / "pid").read_text())))


@pytest.mark.parametrize("limits", [{"memory_limit": 1}, {"is_cancelled": lambda: True}])
def test_a_task_over_its_memory_or_without_a_study_is_killed(limits):
    assert run_supervised(time.sleep, 3600, **limits) is None


def test_a_crash_gives_no_result():
    assert run_supervised(os._exit, 1) is None


@pytest.mark.usefixtures("client")
def test_a_hung_fit_fails_its_cell_and_resumes_only_with_more_time(tmp_path, monkeypatch):
    monkeypatch.setattr("bvdask.study.running.write_results", lambda *_, **__: "")
    release_file = tmp_path / "go"
    algorithms = {"hung": FaultyClassifier("hang", 64, str(release_file)), "nb": GaussianNB()}

    def run_study(fit_timeout, sizes=SIZES):
        options = {"runs": 1, "sizes": sizes, "out": tmp_path / "out", "fit_timeout": fit_timeout}
        return study(algorithms, X, y, **options).isel(run=0)

    cube = run_study(3)
    assert (cube["status"].sel(algorithm="nb") == "done").all()
    hung = cube.sel(algorithm="hung")
    # The second thread may have finished size 128 while 64 hung.
    assert hung["status"].values.tolist()[:2] == ["done", "failed"]
    assert "fit_timeout=3.0 seconds" in hung["reason"].values[1]

    release_file.touch()
    statuses = run_study(3, [*SIZES, 160])["status"].sel(size=[64, 160])
    assert statuses.sel(algorithm="hung").values.tolist() == ["failed", "skipped"]
    assert (statuses.sel(algorithm="nb") == "done").all()

    expected = study(algorithms, X, y, runs=1, sizes=[*SIZES, 160], executor="serial")
    assert_same_results(run_study(60, [*SIZES, 160]), expected.isel(run=0))


class TimingOutExecutor(SerialExecutor):
    """Two workers, on which "hung" times out from size 64."""

    fit_timeout = 1.0

    def __init__(self):
        super().__init__(10**9)
        self.hung_sizes = []

    def get_thread_counts(self):
        return [1, 1]

    def wait_for_job(self, timeout):
        job = self._jobs[0]
        (cell,) = job.list_cell_keys(*job.groups)
        if cell.algorithm == "hung" and cell.size >= 64:
            self.hung_sizes.append(cell.size)
            return self._jobs.popleft(), FIT_TIMED_OUT
        return super().wait_for_job(timeout)


def test_larger_sizes_are_skipped_even_if_they_have_started(monkeypatch):
    executor = TimingOutExecutor()
    monkeypatch.setattr("bvdask.study.running.select_executor", lambda *_: executor)
    cube = study({"hung": GaussianNB()}, X, y, runs=1, sizes=[*SIZES, 160, 190])
    assert cube["status"].values.ravel().tolist() == ["done", "failed", *["skipped"] * 3]
    assert executor.hung_sizes == [64, 128]


@pytest.mark.usefixtures("client")
def test_the_tasks_of_a_spread_fit_count_together(monkeypatch):
    """Each fold's fit is several tasks, each of which is made to report 40 seconds."""
    wait_for_job, pop_job = DaskExecutor.wait_for_job, WorkQueue.pop_job

    def inflate_seconds(self, timeout):
        if finished := wait_for_job(self, timeout):
            job, result = finished
            return job, result._replace(timed_seconds=dict.fromkeys(result.timed_seconds, 40))
        return None

    def pop_spread_job(*arguments):
        job = pop_job(*arguments)
        return job and job.with_groups(job.groups[0]._replace(resident_folds=3))

    monkeypatch.setattr(DaskExecutor, "wait_for_job", inflate_seconds)
    monkeypatch.setattr(WorkQueue, "pop_job", pop_spread_job)
    monkeypatch.setattr("bvdask.engine.memory.select_fit_mode", lambda *_: FitMode.PARTITIONS)
    for fit_timeout, expected in (60, "failed"), (1000, "done"):
        cube = study(["naive_bayes"], X, y, runs=1, sizes=[128], fit_timeout=fit_timeout)
        assert cube["status"].item() == expected


def test_the_serial_executor_is_refused():
    with pytest.raises(UserError, match="fit_timeout ends a fit from outside"):
        study([GaussianNB()], X, y, fit_timeout=1, executor="serial")
