"""A study on an adaptive cluster, and on one with a short `worker-ttl`."""

import logging
import time
from pathlib import Path

import pytest
from distributed import Client, LocalCluster
from sklearn.naive_bayes import GaussianNB

from bvdask.engine.executors.scheduler_plugin import attach_study, detach_study
from tests.engine.estimators import hold_gil
from tests.support import make_noisy_table, study, wait_until

X, y = make_noisy_table()
CLUSTER_OPTIONS = {
    "host": "127.0.0.1",
    "protocol": "tcp",
    "dashboard_address": "127.0.0.1:0",
    "threads_per_worker": 1,
    "memory_limit": "8GB",  # Workers that share the test process would pause at its memory use.
    "silence_logs": logging.CRITICAL,
}


class RendezvousClassifier(GaussianNB):
    """No fit ends until three have started, which takes three workers."""

    def __init__(self, directory=None):
        super().__init__()
        self.directory = directory

    def fit(self, X, y):
        Path(self.directory, str(time.monotonic_ns())).touch()
        wait_until(lambda: len(list(Path(self.directory).iterdir())) >= 3)
        return super().fit(X, y)


class GilHoldingClassifier(GaussianNB):
    def fit(self, X, y):
        hold_gil(7)  # Dask raises any worker-ttl to five seconds, and checks it each second here.
        return super().fit(X, y)


def describe_scheduler(scheduler):
    plugins, callbacks = set(scheduler.plugins), set(scheduler.periodic_callbacks)
    # The dashboard's page stays, so that it can show a study that has ended.
    handlers = {key: x for key, x in scheduler.handlers.items() if key != "bvdask_update_page"}
    return plugins, callbacks, handlers, scheduler.adaptive_target


@pytest.mark.parametrize("minimum", [0, 1])
def test_an_adaptive_cluster_grows_and_shrinks(minimum, tmp_path):
    with LocalCluster(n_workers=0, processes=False, **CLUSTER_OPTIONS) as cluster, Client(cluster):
        before = describe_scheduler(cluster.scheduler)
        cluster.adapt(minimum=minimum, maximum=3, interval="100ms", target_duration="200ms")
        cluster.sync(cluster.scheduler_comm.adaptive_target)  # The scheduler caches its handler.
        cube = study([RendezvousClassifier(str(tmp_path))], X, y, runs=3, sizes=[32])
        assert (cube["status"] == "done").all()
        assert describe_scheduler(cluster.scheduler) == before
        wait_until(lambda: len(cluster.scheduler.workers) == minimum)


def test_the_scheduler_is_restored_after_its_last_study_even_if_that_is_killed():
    with LocalCluster(n_workers=0, processes=False, **CLUSTER_OPTIONS) as cluster:
        before = describe_scheduler(cluster.scheduler)
        with Client(cluster) as client:
            for study_id in "ab":
                client.run_on_scheduler(attach_study, study_id, client.id, True)
            client.run_on_scheduler(detach_study, "a")
            assert cluster.sync(cluster.scheduler_comm.adaptive_target) == 1
        wait_until(lambda: describe_scheduler(cluster.scheduler) == before)
        assert cluster.sync(cluster.scheduler_comm.adaptive_target) == 0


def test_a_fit_that_holds_the_gil_outlasts_worker_ttl():
    options = CLUSTER_OPTIONS | {"n_workers": 1, "scheduler_kwargs": {"worker_ttl": "1s"}}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        cluster.scheduler.worker_ttl = 3600  # While the worker imports the libraries.
        study([GaussianNB()], X, y, runs=1, sizes=[32])
        cluster.scheduler.worker_ttl, workers = 1, set(client.nthreads())
        cube = study([GilHoldingClassifier()], X, y, runs=1, sizes=[32], protocol="holdout")
        assert (cube["status"] == "done").all()
        assert set(client.nthreads()) == workers
