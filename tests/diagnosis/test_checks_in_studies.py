"""Tables with a known fault, through `diagnose` and `learning_curves`.

Their targets are random, so the true accuracy is 0.5 and the true R² is at most 0.
"""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import bvdask
from benchmarks.data_checks import generate_dated
from bvdask.diagnosis import portfolio

ROW_COUNT = 900
OPTIONS = {"executor": "serial", "progress": False, "runs": 2}
CLASSIFIER, REGRESSOR = (
    DecisionTreeClassifier(random_state=0),
    DecisionTreeRegressor(random_state=0),
)


@pytest.fixture(autouse=True)
def use_cheap_references(monkeypatch):
    """The other reference models would take most of the time."""
    list_references = portfolio.list_references
    monkeypatch.setattr(
        portfolio,
        "list_references",
        lambda *arguments: [
            model for model in list_references(*arguments) if model.name in ("linear", "constant")
        ],
    )


def generate_table(check, is_regression=False):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 2)), columns=["a", "b"])
    y = rng.normal(size=ROW_COUNT) if is_regression else rng.permutation(ROW_COUNT) % 2
    repeats = rng.permutation(ROW_COUNT) // 3
    match check:
        case "duplicates":
            return X.iloc[repeats].reset_index(drop=True), y[repeats]
        case "identifier":
            return X.assign(patient_id=repeats), y[repeats]
        case "row_counter":
            return X.assign(visit=np.arange(ROW_COUNT)), np.sort(y)
    return X.assign(leak=3 * y + 1), y


def convert_table(X, y, container, directory):
    if container == "file":
        X.assign(y=y).to_csv(directory / "table.csv", index=False)
        return directory / "table.csv", "y"
    return X.to_numpy(float) if container == "array" else X, y


def list_repairs(result):
    failed = result.checks[~result.checks["passed"]]
    assert failed["repaired"].all()
    return failed.index.tolist()


@pytest.mark.parametrize(
    ("check", "is_regression", "container"),
    [
        ("duplicates", False, "array"),
        ("duplicates", True, "file"),
        ("identifier", False, "file"),
        ("identifier", True, "array"),
        ("row_counter", False, "file"),
        ("row_counter", True, "frame"),
        ("target_leak", False, "array"),
        ("target_leak", True, "frame"),
    ],
)
def test_leakage_is_repaired(check, is_regression, container, tmp_path):
    X, y = generate_table(check, is_regression)
    estimator = REGRESSOR if is_regression else CLASSIFIER
    result = bvdask.diagnose(estimator, *convert_table(X, y, container, tmp_path), **OPTIONS)
    assert list_repairs(result) == [check]
    if is_regression:
        assert -result.score > y.var()
    else:
        assert result.score == pytest.approx(0.5, abs=0.08)  # 2.8 standard errors of 300 labels.
    assert result.verdict != "more_data"


@pytest.mark.parametrize(("is_regression", "container"), [(False, "file"), (True, "array")])
def test_a_rotating_boundary_is_validated_forward_in_time(is_regression, container, tmp_path):
    X, y = generate_dated(np.random.default_rng(0), np.pi, is_regression, 600)
    if container == "array":
        X["date"] = np.arange(600) // 2
    estimator = REGRESSOR if is_regression else CLASSIFIER
    result = bvdask.diagnose(estimator, *convert_table(X, y, container, tmp_path), **OPTIONS)
    assert list_repairs(result) == ["drift"]
    assert result.cube.attrs["protocol"]["name"] == "time"
    assert result.verdict != "more_data"


def test_a_pipeline_still_finds_the_columns_of_several_repairs():
    X, y = generate_table("identifier")
    X = X.assign(patient_id="P" + X.patient_id.astype(str), leak=np.where(y, 1, np.nan))
    columns = make_column_transformer(
        (OneHotEncoder(), ["patient_id"]), ("passthrough", ["a", "b", "leak"]), sparse_threshold=0
    )
    result = bvdask.diagnose(make_pipeline(columns, CLASSIFIER), X, y, **OPTIONS)
    assert list_repairs(result) == ["identifier", "target_leak"]
    assert result.score == pytest.approx(0.5, abs=0.08)


def test_a_study_keeps_its_numbers_and_gives_check_data():
    X, y = generate_table("duplicates", is_regression=True)
    options = OPTIONS | {"sizes": [50, 100, 200], "folds": 3}
    unchecked = bvdask.learning_curves(REGRESSOR, X, y, **options)
    checked = bvdask.learning_curves(REGRESSOR, X, y, references=True, **options)
    diagnosis = bvdask.diagnose(REGRESSOR, X, y, **options)
    assert checked.bv.advice()["verdict"].tolist() == [diagnosis.verdict] == ["check_data"]
    for cube in checked, diagnosis.cube:
        np.testing.assert_array_equal(cube["prediction"], unchecked["prediction"])
