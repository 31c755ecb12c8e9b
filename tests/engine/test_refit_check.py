"""A model that changed where no fingerprint can see is not mixed with its earlier results."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeClassifier

from bvdask import UserError
from bvdask.study import running
from tests.support import hash_files, make_noisy_table, study

X, y = make_noisy_table(900)


class Configured(BaseEstimator):
    """Reads its model's parameters from a file, and its seed from the system if they have none."""

    def __init__(self, path=None):
        self.path = path

    def fit(self, X, y):
        seed = np.random.SeedSequence().generate_state(1)[0]
        parameters = {"random_state": seed} | json.loads(Path(self.path).read_text())
        self.model_ = self.model_class(**parameters).fit(X, y)
        return self

    def predict(self, X):
        return self.model_.predict(X)


class ConfiguredTree(ClassifierMixin, Configured):
    model_class = DecisionTreeClassifier


class ConfiguredForest(ClassifierMixin, Configured):
    model_class = ExtraTreesClassifier


class ConfiguredRidge(RegressorMixin, Configured):
    model_class = Ridge


@pytest.fixture
def run_configured(tmp_path, monkeypatch):
    monkeypatch.setattr(running, "write_results", lambda *_, **__: "")

    def run(estimator_class, parameters, runs):
        (tmp_path / "model.json").write_text(json.dumps(parameters))
        algorithms = {"model": estimator_class(str(tmp_path / "model.json"))}
        options = {"sizes": [16, 512], "out": tmp_path / "out", "executor": "serial"}
        return study(algorithms, X[:, 1:], y, runs=runs, **options)

    return run


@pytest.mark.parametrize(
    ("estimator_class", "original", "changed", "message"),
    [
        # Both depths give the same trees on 16 rows.
        (ConfiguredTree, {"max_depth": 8, "random_state": 0}, {"max_depth": 30}, "changes .*%"),
        (ConfiguredRidge, {"alpha": 1}, {"alpha": 100}, "standard deviation"),
        (ConfiguredRidge, {"alpha": 1}, {"alpha": -1}, "fails .*alpha"),
        (
            ConfiguredForest,
            {"n_estimators": 10},
            {"class_weight": None, "min_samples_leaf": 500},
            "changes .*%",
        ),
    ],
)
def test_a_changed_model_is_refused_and_nothing_is_written(
    run_configured, tmp_path, estimator_class, original, changed, message
):
    run_configured(estimator_class, original, runs=1)
    assert (run_configured(estimator_class, original, runs=2)["status"] == "done").all()
    digests = hash_files(tmp_path / "out")
    with pytest.raises(UserError, match=f"'model' has changed.*size 512 .*{message}"):
        run_configured(estimator_class, original | changed, runs=3)
    assert hash_files(tmp_path / "out") == digests


def test_a_change_of_the_size_of_rounding_is_accepted(run_configured):
    run_configured(ConfiguredRidge, {"solver": "cholesky"}, runs=1)
    assert (run_configured(ConfiguredRidge, {"solver": "svd"}, runs=2)["status"] == "done").all()
