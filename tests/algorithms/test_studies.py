"""Third-party estimators through the whole engine. A study takes seconds, so tests share one."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import bvdask
from bvdask.learners import C45Classifier, blockwise, incremental
from tests.learners.sklearn_adapter.samples import make_people

BY_NAME = make_pipeline(
    make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["city", "job"])),
    LogisticRegression(class_weight={"yes": 10}),
)


@pytest.fixture(scope="module")
def cube(client):
    pytest.importorskip("dask_ml")

    class MinimumSizeClassifier(GaussianNB):
        study_input = "numbers"

        def fit(self, X, y):
            if len(y) < 50:
                raise RuntimeError("too few rows")
            return super().fit(X, y)

    algorithms = {
        "by name": BY_NAME,
        "minimum size": MinimumSizeClassifier(var_smoothing=0.1),
        "plain": GaussianNB(var_smoothing=0.1),
        "one block": incremental(GaussianNB(var_smoothing=0.1), block_rows=500),
        "blockwise": blockwise(C45Classifier(), block_rows=30),
    }
    X, y, _ = make_people()
    return bvdask.learning_curves(algorithms, X, y, runs=2, sizes=[32, 90], progress=False)


@pytest.mark.parametrize(
    ("name", "model"), [("by name", BY_NAME), ("blockwise", blockwise(C45Classifier(), 30))]
)
def test_a_cube_holds_what_a_refit_on_its_training_rows_predicts(cube, name, model):
    X, y, _ = make_people()
    rows = cube.bv.training_rows(run=1, fold=2, size=90)
    is_test = cube.test_fold.sel(run=1).values == 2
    codes = cube.prediction.sel(run=1, algorithm=name, size=90).values[is_test]
    expected = clone(model).fit(X.iloc[rows], y[rows]).predict(X[is_test])
    assert_array_equal(cube.class_name.values[codes], expected)


def test_a_local_class_runs_and_fails_only_its_own_cells(cube):
    failed = cube.status.where(cube.status != "done", drop=True)
    assert (failed.algorithm.item(), failed["size"].item()) == ("minimum size", 32)
    assert "too few rows" in cube.reason.sel(run=0, algorithm="minimum size", size=32).item()
    largest = cube.prediction.sel(size=90)
    assert_array_equal(largest.sel(algorithm="minimum size"), largest.sel(algorithm="plain"))
    assert_array_equal(largest.sel(algorithm="one block"), largest.sel(algorithm="plain"))


UNGUARDED = """
import numpy as np, bvdask
from sklearn.base import BaseEstimator, ClassifierMixin

class ConstantClassifier(ClassifierMixin, BaseEstimator):
    def __init__(self, token="hunter2"):
        self.token = token
    def fit(self, X, y):
        return self
    def predict(self, X):
        return np.full(len(X), "yes")

bvdask.learning_curves("mine.py:ConstantClassifier", "people.csv", out="never")
"""


def test_the_command_studies_an_unguarded_script_and_refuses_it_once_changed(tmp_path):
    X, y, _ = make_people()
    X.assign(answer=y).to_csv(tmp_path / "people.csv", index=False)
    command = [sys.executable, "-m", "bvdask.study", "learning_curves", "--data", "people.csv"]
    command.append("--no-references")
    command += ["--algorithms", "mine.py:ConstantClassifier", "--runs", "2", "--sizes", "64"]
    command += ["--workers", "1", "--out", "out"]

    def study(script):
        (tmp_path / "mine.py").write_text(script)
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    first = study(UNGUARDED)
    assert first.returncode == 0, first.stderr
    cube = bvdask.open_cube(tmp_path / "out" / "people.zarr")
    assert set(cube.class_name.values[np.unique(cube.prediction)]) == {"yes"}
    assert "hunter2" not in str(cube.attrs)
    assert not (tmp_path / "never").exists()
    second = study(UNGUARDED.replace('"yes"', '"no"'))
    assert second.returncode != 0
    assert "source of ConstantClassifier" in second.stderr
