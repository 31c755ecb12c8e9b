"""What the /bvdask page costs while it is open, in wall time and in CPU time."""

import json
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any
from unittest.mock import patch
from urllib.request import ProxyHandler, build_opener

import numpy as np
from distributed import Client, SubprocessCluster
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

import bvdask
from benchmarks.harness import create_parser, publish_tables
from bvdask import dashboard
from bvdask.dashboard import publisher, server
from bvdask.engine.callbacks import Callback

METHOD = """
Each study runs on an existing cluster of two workers, once without the page and once with a viewer
that requests every update, as the page's script does. One pair of wall times differs by noise as
well, so the page's own CPU time is given too, and its sum as a share of the wall time. The client's
is that of the page's callbacks and thread. The cost of the messages and HTTP requests, in the
client and the scheduler, is measured by replaying them on the idle cluster. The browser is not
counted.
"""
LOOPBACK = "127.0.0.1"
_POLL_INTERVAL_SECONDS = 0.2
"""Between requests, each of which waits for a running study's next update."""


class PageViewer:
    """Makes the requests of the page's script."""

    def __init__(self, url: str) -> None:
        self._url, self._opener = url, build_opener(ProxyHandler({}))
        self._study_id, self._version = "", 0

    def poll_state(self) -> None:
        query = f"known={self._study_id}&version={self._version}"
        with self._opener.open(f"{self._url}/state?{query}") as response:
            state = json.load(response)
        self._study_id, self._version = state.get("id", ""), state.get("version", 0)

    @contextmanager
    def poll_in_background(self) -> Iterator[None]:
        stopped = threading.Event()

        def poll_until_stopped() -> None:
            while not stopped.wait(_POLL_INTERVAL_SECONDS):
                self.poll_state()

        thread = threading.Thread(target=poll_until_stopped)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()


@contextmanager
def record_page_work() -> Iterator[tuple[list[float], list[tuple]]]:
    """Collect the CPU time of each call into the page's code, and the updates that it sends."""
    seconds, updates, send_update = [], [], server.send_update

    def add_timer(method: Callable[..., Any]) -> Callable[..., Any]:
        def call_method(*arguments: Any) -> Any:
            start = time.thread_time()
            result = method(*arguments)
            seconds.append(time.thread_time() - start)
            return result

        return call_method

    def record_update(client: Client, study_id: str, *update: Any) -> bool:
        updates.append(update)
        return send_update(client, study_id, *update)

    methods = [(dashboard.StudyTracker, name) for name in vars(Callback) if name.startswith("on_")]
    with ExitStack() as stack:
        for owner, name in [*methods, (publisher.StudyPublisher, "run")]:
            stack.enter_context(patch.object(owner, name, add_timer(getattr(owner, name))))
        stack.enter_context(patch.object(server, "send_update", record_update))
        yield seconds, updates


def replay_updates(client: Client, viewer: PageViewer, updates: list[tuple]) -> tuple[float, float]:
    """Return the CPU time of the client's event loop and of the scheduler."""

    def read_clocks() -> np.ndarray:
        other_threads = time.process_time() - time.thread_time()
        return np.array([other_threads, client.run_on_scheduler(lambda: time.process_time())])

    study_id, start = f"replay-{time.time()}", read_clocks()
    for update in updates:
        server.send_update(client, study_id, *update)
        viewer.poll_state()
    return tuple(read_clocks() - start)


def measure_study(
    client: Client, name: str, algorithms: dict, shape: tuple[int, int], **options: Any
) -> dict[str, Any]:
    random = np.random.default_rng(0)
    X = random.normal(size=shape).astype(np.float32)
    y = X[:, 0] + random.normal(size=len(X)) > 0

    def time_study(algorithms: Any, **options: Any) -> float:
        start = time.perf_counter()
        bvdask.learning_curves(algorithms, X, y, progress=False, **options)
        return time.perf_counter() - start

    time_study(GaussianNB(), sizes=[32], runs=2)  # Stores the dataset, and installs the page.
    with (
        patch.object(dashboard, "publish_study", lambda *_: nullcontext()),
        patch.object(dashboard, "StudyTracker", lambda _: Callback()),
    ):
        baseline_seconds = time_study(algorithms, **options)
    url = publisher.build_page_url(client.dashboard_link, "")
    with PageViewer(url).poll_in_background(), record_page_work() as (call_seconds, updates):
        wall_seconds = time_study(algorithms, **options)
    loop_seconds, scheduler_seconds = replay_updates(client, PageViewer(url), updates)
    client_seconds = sum(call_seconds) + loop_seconds
    entries = {key: json.loads(text) for *_, batch in updates for key, text in batch.items()}
    points = [entry for key, entry in entries.items() if key.startswith("progress")]
    return {
        "Study": name,
        "Rows": len(X),
        "Algorithms": len(algorithms),
        "Cells": sum(point["done"] for point in points),
        "Points": len(points),
        "Points drawn": len(entries) - len(points),
        "Seconds without": baseline_seconds,
        "Seconds with": wall_seconds,
        "Client CPU ms": 1000 * client_seconds,
        "Scheduler CPU ms": 1000 * scheduler_seconds,
        "CPU, % of wall time": 100 * (client_seconds + scheduler_seconds) / wall_seconds,
    }


def main() -> None:
    toy = create_parser(__doc__).parse_args().toy
    learners = {
        "naive Bayes": GaussianNB(),
        "discriminant": LinearDiscriminantAnalysis(),
        "tree": DecisionTreeClassifier(),
    }
    grid = {f"smoothing {x:.3g}": GaussianNB(var_smoothing=x) for x in np.logspace(-9, 0, 300)}
    cases = [
        ("typical", learners, (30_000, 20), {"runs": 10}),
        ("large grid", grid, (1000, 5), {"runs": 2, "sizes": [32, 64, 128]}),
        (
            "large cube",
            {"naive Bayes": GaussianNB()},
            (4_000_000, 2),
            {"runs": 10, "sizes": [1024]},
        ),
    ]
    loopback = {"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0"}
    workers = {"threads_per_worker": 1, "silence_logs": logging.ERROR}
    with ExitStack() as stack:
        if toy:  # In this process, which starts sooner.
            cases = [("toy", learners, (300, 3), {"runs": 2, "sizes": [32, 64]})]
            client = Client(**loopback, **workers, n_workers=1, protocol="tcp", processes=False)
        else:
            cluster = stack.enter_context(SubprocessCluster(**loopback, **workers, n_workers=2))
            client = Client(cluster)
        stack.enter_context(client)
        rows = [measure_study(client, *case, **options) for *case, options in cases]
    publish_tables("dashboard", "The cost of the dashboard's page", METHOD, rows, toy=toy)


if __name__ == "__main__":
    main()
