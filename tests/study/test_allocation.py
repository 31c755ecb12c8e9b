"""`runs="auto"`, `time_limit`, and the statistics of a cube that has unused runs."""

import numpy as np
import pytest
import xarray as xr
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import ExtraTreeClassifier

import bvdask
from bvdask.engine import deadline, dispatcher
from bvdask.study import running
from tests.support import assert_same_results, make_noisy_table, study

X, Y = make_noisy_table(120)
OPTIONS = {"executor": "serial", "folds": 2, "sizes": [15, 30, 60]}


@pytest.fixture(autouse=True)
def _skip_report(monkeypatch):
    monkeypatch.setattr(running, "write_results", lambda *_, **__: "")


def count_runs(cube):
    return (cube["status"] == "done").sum("run").squeeze("algorithm").values.tolist()


@pytest.mark.parametrize(
    ("estimator", "scoring", "method"),
    [
        (GaussianNB(), "accuracy", "kohavi_wolpert"),
        (GaussianNB(), "roc_auc_ovr", "log_loss"),
        (LinearRegression(), "r2", "squared"),
    ],
)
def test_unused_runs_count_as_absent(estimator, scoring, method):
    full = study([estimator], X, Y, **OPTIONS, runs=5, scoring=scoring).load()
    runs_by_size = {15: [0, 1, 2, 3, 4], 30: [0, 2, 3], 60: [0, 1]}
    is_used = xr.concat([full["run"].isin(runs) for runs in runs_by_size.values()], full["size"])
    masked = full.assign(status=full["status"].where(is_used, "unused"))
    for compute in (lambda cube: cube.bv.score(), lambda cube: cube.bv.decompose(method)):
        for cube in masked, masked.chunk(instance=70):
            actual = compute(cube).compute(scheduler="synchronous")
            for size, runs in runs_by_size.items():
                expected = compute(full.sel(size=[size], run=runs))
                xr.testing.assert_allclose(actual.sel(size=[size]), expected)
    summary = masked.bv.summary().set_index("size")
    for size, runs in runs_by_size.items():
        (_, expected), *_ = full.sel(size=[size], run=runs).bv.summary().iterrows()
        columns = ["runs", "error_low", "error_high", "variance_high", "bias_low", "score_low"]
        np.testing.assert_allclose(
            *(x[columns].astype(float) for x in (summary.loc[size], expected))
        )


def test_a_random_model_gets_more_runs_and_nearly_the_interval_of_ten():
    def measure_width(cube):
        scores = cube.bv.score().sel(size=60)
        return (scores["score_high"] - scores["score_low"]).item()

    assert (
        count_runs(study([DummyClassifier()], X, Y, **OPTIONS, runs="auto", stratify=True))
        == [3] * 3
    )
    auto, full = (study([ExtraTreeClassifier()], X, Y, **OPTIONS, runs=x) for x in ("auto", 10))
    assert 9 < sum(count_runs(auto)) < 24
    assert measure_width(auto) <= 1.25 * measure_width(full)
    is_done = auto["status"] == "done"
    xr.testing.assert_equal(auto["prediction"].where(is_done), full["prediction"].where(is_done))


@pytest.fixture
def submitted_cells(monkeypatch):
    """The (size, run) of each job, in a study in which every job takes a simulated second."""
    cells, record_result = [], dispatcher.Dispatcher._record_result

    def record_job(self, job, result):
        cells.extend((group.size, job.run) for group in job.groups)
        record_result(self, job, result)

    def get_remaining_seconds(self):
        return 1e6 if len(cells) < self.time_limit else 0

    monkeypatch.setattr(dispatcher.Dispatcher, "_record_result", record_job)
    monkeypatch.setattr(deadline.Deadline, "get_remaining_seconds", get_remaining_seconds)
    return cells


def test_a_time_limit_is_recorded_and_a_larger_one_continues(tmp_path, submitted_cells):
    def run_study(**options):
        submitted_cells.clear()
        return study([ExtraTreeClassifier()], X, Y, **OPTIONS, runs="auto", **options).load()

    limited = run_study(out=tmp_path, time_limit=5)
    assert submitted_cells == [(15, 0), (15, 1), (30, 0), (30, 1), (60, 0)]
    assert set(limited["status"].values.ravel()) == {"done", "unused"}
    assert "time_limit=5" in limited["reason"].sel(size=60, run=1).item()
    assert limited.bv.advice()["size"].item() == 30  # One run gives no interval.
    assert_same_results(run_study(out=tmp_path, time_limit=5), limited)
    assert not submitted_cells
    expected = run_study()
    assert_same_results(run_study(out=tmp_path, time_limit=100), expected)
    assert_same_results(run_study(out=tmp_path), expected)
    assert not submitted_cells


def test_a_time_limit_that_allows_no_fit_gives_no_verdict():
    options = {"executor": "serial", "progress": False, "time_limit": 1e-6}
    result = bvdask.diagnose(GaussianNB(), X[:, 1:], Y, **options)
    assert result.verdict == "unfinished"
    assert str(result)
    with pytest.raises(bvdask.UserError, match="raise time_limit"):
        bvdask.diagnose(None, X[:, 1:], Y, **options)
