"""The page's counts and curves, against the cube that the study returns."""

import time

import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeRegressor

from bvdask import dashboard, stats
from bvdask.core import schema
from bvdask.core.scoring import resolve_metrics
from bvdask.cube import manifest
from bvdask.dashboard import publisher
from bvdask.dashboard.curves import PointEstimate
from bvdask.dashboard.tracker import StudyTracker
from bvdask.engine.job import CellKey
from tests.support import study

ROW_COUNT = 700
X = np.random.default_rng(0).normal(size=(ROW_COUNT, 3))
TARGET = X[:, 0] + np.random.default_rng(1).normal(size=ROW_COUNT)
LABELS = np.digitize(TARGET, [-1, 1])
TERMS = ["error", "bias", "variance"]


@pytest.fixture
def track_study(monkeypatch):
    """Run a serial study, and return its cube and its tracker."""
    trackers = []

    def create_tracker(plans):
        trackers.append(StudyTracker(plans))
        return trackers[-1]

    def run_study(algorithms, y=LABELS, **options):
        options = {"sizes": [40, 80], "runs": 3, "executor": "serial"} | options
        return study(algorithms, X, y, **options), trackers[-1]

    monkeypatch.setattr(dashboard, "StudyTracker", create_tracker)
    return run_study


def compute_terms(point, metrics=()):
    estimate, updates = PointEstimate(point, list(metrics)), []
    while not estimate.is_complete:
        estimate.add_chunk()
        updates.append(estimate.describe_terms())
    return updates


@pytest.mark.parametrize(
    ("estimator", "y", "scoring", "method", "chunk_count"),
    [
        (GaussianNB(), LABELS, None, "kohavi_wolpert", 1),
        (GaussianNB(), LABELS, "neg_log_loss", "log_loss", 3),
        (DecisionTreeRegressor(), TARGET, None, "squared", 1),
    ],
)
def test_complete_terms_equal_the_cubes(
    track_study, monkeypatch, estimator, y, scoring, method, chunk_count
):
    monkeypatch.setattr(manifest, "CLASS_CHUNK_BYTES", 1)  # 256 rows, the fewest.
    weights = np.arange(ROW_COUNT) % 5 + 1.0
    cube, tracker = track_study(estimator, y, scoring=scoring, sample_weight=weights)
    expected = stats.decompose(cube, method).isel(algorithm=0)
    points = tracker.pop_changed_points()
    assert len(points) == 2
    for index, point in enumerate(points):
        updates = compute_terms(point, resolve_metrics(scoring) if scoring else ())
        fractions = [update["row_fraction"] for update in updates]
        assert (len(set(fractions)), fractions[-1]) == (chunk_count, 1)
        assert (updates[-1]["method"], updates[-1]["run_count"]) == (method, 3)
        for term in TERMS:
            assert updates[-1][term] == pytest.approx(float(expected[term][index]))


def test_terms_use_only_the_runs_that_are_done(track_study):
    cube, tracker = track_study(GaussianNB())
    point = tracker.pop_changed_points()[0]
    point.overrides[1] = schema.PENDING, ""
    (terms,) = compute_terms(point)
    expected = stats.decompose(cube.isel(run=[0, 2], algorithm=0, size=0))
    assert [terms[name] for name in TERMS] == pytest.approx([float(expected[x]) for x in TERMS])
    assert terms["run_count"] == 2

    point.overrides[2] = schema.PENDING, ""
    (terms,) = compute_terms(point)
    predictions = cube["prediction"].isel(run=0, algorithm=0, size=0).values
    assert terms["error"] == pytest.approx(np.mean(predictions != LABELS))
    assert (terms["run_count"], terms["bias"], terms["variance"]) == (1, None, None)


def test_a_resumed_study_counts_its_stored_runs_and_its_failures(track_study):
    algorithms = {"bayes": GaussianNB(), "neighbours": KNeighborsClassifier(50)}
    cube, _ = track_study(algorithms, runs=2)
    assert cube["status"].sel(algorithm="neighbours", size=40).values.tolist() == ["failed"] * 2
    _, tracker = track_study(algorithms, runs=3)
    progress = [point.describe_progress() for point in tracker.pop_changed_points()]
    assert [(x["algorithm"], x["size"], x["done"], x["failed"]) for x in progress] == [
        ("bayes", 40, 3, 0),
        ("bayes", 80, 3, 0),
        ("neighbours", 40, 0, 3),
        ("neighbours", 80, 3, 0),
    ]
    assert "n_neighbors = 50" in progress[2]["problems"][0][1]
    assert tracker.pop_changed_points() == []


def test_the_time_left_is_the_remaining_work_at_the_rate_so_far(track_study, monkeypatch):
    _, tracker = track_study(GaussianNB())
    plan = tracker.pop_changed_points()[0].plan
    cells = [CellKey(plan.name, plan.algorithms[0].name, 40, run) for run in range(3)]
    monkeypatch.setattr(time, "monotonic", lambda: 100)
    tracker.on_start(cells, [plan])
    assert tracker.summarize()["remaining_seconds"] is None

    # Two threads have worked for 10 seconds each, so 60 seconds of work take 30.
    monkeypatch.setattr(time, "monotonic", lambda: 110)
    tracker.on_cells_done(cells[:1], 6)
    tracker.on_running({cells[1]: 106, cells[2]: 100})
    tracker.on_estimate(60, 2)
    summary = tracker.summarize()
    assert summary["remaining_seconds"] == pytest.approx(30)
    assert [(cell["run"], cell["seconds"]) for cell in summary["running"]] == [(2, 10), (1, 4)]


@pytest.mark.parametrize(
    ("is_viewed", "cpu_share", "expected_count"), [(True, 1e9, 2), (False, 1e9, 0), (True, 0, 0)]
)
def test_curves_need_a_viewer_and_cpu_budget(
    track_study, monkeypatch, is_viewed, cpu_share, expected_count
):
    _, tracker = track_study(GaussianNB())
    updates = []

    def record_update(client, study_id, state, summary, entries):
        updates.append(entries)
        if len(updates) == 4:
            thread._closed.set()
        if len(updates) == 1:
            raise TimeoutError  # The entries must be sent again.
        return is_viewed

    monkeypatch.setattr(publisher.server, "send_update", record_update)
    monkeypatch.setattr(publisher, "CPU_SHARE", cpu_share)
    monkeypatch.setattr(publisher, "_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(publisher, "_MAX_CURVE_SECONDS", 60)
    thread = publisher.StudyPublisher(None, tracker, [], is_local=True)
    thread.run()
    kinds = [key.split("-")[0] for entries in updates[1:] for key in entries]
    assert (kinds.count("progress"), kinds.count("terms")) == (2, expected_count)
