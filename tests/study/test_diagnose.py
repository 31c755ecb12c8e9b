"""`diagnose` on problems whose truth is known from how they are generated."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import Ridge
from sklearn.metrics import f1_score
from sklearn.model_selection import KFold, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import bvdask
from bvdask.cli import main
from bvdask.diagnosis import portfolio, schedule
from tests.support import assert_same_results

TREE = DecisionTreeClassifier()


@pytest.fixture(autouse=True)
def _use_linear_reference(monkeypatch):
    """The other reference models take most of the time, and have tests of their own."""
    monkeypatch.setattr(
        portfolio, "_iter_references", lambda problem: [portfolio._build_linear(problem)]
    )


def diagnose(estimator, X, y=None, **options):
    defaults = {"executor": "serial", "progress": False, "runs": 2}
    return bvdask.diagnose(estimator, X, y, **defaults | options)


def make_gaussian_classes(row_count, column_count, distance):
    random = np.random.default_rng(0)
    y = (random.random(row_count) < 0.5).astype(int)
    shift = y[:, None] * distance / np.sqrt(column_count)
    return random.normal(size=(row_count, column_count)) + shift, y


def make_leaked_table(check):
    """Labels that no feature predicts, so that the true accuracy is 0.5."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(400, 2)), columns=["a", "b"])
    if check == "row_counter":
        return table.assign(number=np.arange(400), y=np.arange(400) // 200)
    patients = random.permutation(400) // 5
    labels = random.integers(2, size=80)[patients]
    if check == "duplicates":
        return table.iloc[patients].assign(y=labels).reset_index(drop=True)
    return table.assign(patient_id=patients, y=labels)


@pytest.mark.parametrize("check", ["duplicates", "identifier", "row_counter"])
def test_data_leakage_is_repaired(check):
    result = diagnose(TREE, make_leaked_table(check))
    assert result.checks.loc[check, ["passed", "repaired"]].tolist() == [False, True]
    assert result.score == pytest.approx(0.5, abs=0.12)
    assert result.verdict in ("plateau", "thin_evidence")


def test_a_protocol_of_the_user_keeps_its_numbers_and_gives_check_data():
    result = diagnose(TREE, make_leaked_table("row_counter"), protocol="holdout")
    assert (result.verdict, result.checks["repaired"].any()) == ("check_data", False)
    assert result.advice["score"] > 0.95
    assert result.actions["gain"].isna().all()


def test_a_drifting_boundary_is_validated_forward_in_time():
    random = np.random.default_rng(0)
    X, angle = random.normal(size=(600, 2)), np.linspace(0, 2.5, 600)
    y = X[:, 0] * np.cos(angle) + X[:, 1] * np.sin(angle) > 0
    table = pd.DataFrame(X, columns=["a", "b"]).assign(date=pd.date_range("2020", periods=600))
    result = diagnose(GaussianNB(), table, y)
    assert not result.checks.loc["drift", "passed"]
    assert result.cube.attrs["protocol"]["name"] == "time"
    assert result.verdict != "more_data"


@pytest.mark.parametrize("option", ["groups", "cv", "test_data", "sample_weight", "time_column"])
def test_an_option_of_learning_curves_sets_the_splits_and_scores(option):
    X, y = make_gaussian_classes(160, 2, distance=2)
    X_test, y_test = -X[:50], y[:50]
    values = {"groups": np.arange(160) // 4, "cv": KFold(4), "test_data": (X_test, y_test)}
    values |= {"sample_weight": 1 + 4 * y, "time_column": -np.arange(160)}
    result = diagnose(GaussianNB(), X, y, scoring=["f1", "roc_auc"], **{option: values[option]})
    cube, references = result.cube, result.cube.encoding["references"]
    assert (result.scoring, result.advice["compared_models"]) == ("f1", 1)
    np.testing.assert_array_equal(references["test_fold"], cube["test_fold"])
    folds = cube["test_fold"].sel(run=0).values
    if option == "groups":
        assert (np.ptp(folds.reshape(-1, 4), axis=1) == 0).all()
    elif option == "time_column":
        assert (np.diff(folds) <= 0).all()
    elif option == "cv":
        expected = cross_val_score(GaussianNB(), X, y, cv=KFold(4), scoring="f1").mean()
        assert result.advice["score"] == pytest.approx(expected)
    elif option == "test_data":
        expected = f1_score(y_test, GaussianNB().fit(X, y).predict(X_test))
        assert result.advice["score"] == pytest.approx(expected)
    else:
        largest, weights = cube.isel(size=-1, algorithm=0), values["sample_weight"]
        scores = [
            f1_score(y[rows], run["prediction"][rows], sample_weight=weights[rows])
            for run in (largest.sel(run=index) for index in range(2))
            for rows in (run["test_fold"].values == fold for fold in range(3))
        ]
        assert result.advice["score"] == pytest.approx(np.mean(scores))


def test_the_best_reference_is_the_subject_and_is_fitted_once(monkeypatch):
    def iter_references(problem):
        linear = portfolio._build_linear(problem)
        spec = portfolio._build_extra_trees(problem).spec.replace("=50", "=3")
        return [linear, linear._replace(name="trees", spec=spec)]

    def record_fit(self, X, y, **params):
        samples.append((self.random_state, np.asarray(X).tobytes()))
        return fit(self, X, y, **params)

    samples, fit = [], ExtraTreesClassifier.fit
    monkeypatch.setattr(portfolio, "_iter_references", iter_references)
    monkeypatch.setattr(schedule, "MAX_TEST_ROWS", 50)
    monkeypatch.setattr(ExtraTreesClassifier, "fit", record_fit)
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = np.hypot(*X.T) > 1.2
    result = diagnose(None, X, y)
    assert result.advice["algorithm"] == "trees"
    assert len(samples) == len(set(samples))
    assert result.actions.loc["average_seeds", "gain"] > 0
    expected = diagnose(ExtraTreesClassifier(3, random_state=0), X, y).cube
    for name in "prediction", "train_prediction", "cross_prediction":
        np.testing.assert_array_equal(result.cube[name], expected[name])


def test_a_large_table_is_subsampled_and_resumes_to_the_same_cube(tmp_path, monkeypatch):
    monkeypatch.setattr("bvdask.study.configuration.MAX_TEST_ROWS", 100)
    X, y = make_gaussian_classes(2_000, 2, distance=2)
    options = {"max_size": 200, "runs": "auto", "out": tmp_path}
    first = diagnose(GaussianNB(), X, y, **options)
    assert (first.cube.sizes["instance"], first.advice["rows_owned"]) == (300, 2_000)
    expected = first.cube.load()
    second = diagnose(GaussianNB(), X, y, time_limit=600, **options)
    assert_same_results(second.cube, expected)
    assert second.to_json() == first.to_json()
    assert len(str(first).splitlines()) < 20
    assert "accuracy" in first._repr_html_()
    assert "accuracy" in first.plot().get_ylabel().lower()


def test_a_constant_regression_target_is_rejected():
    X, _ = make_gaussian_classes(50, 2, 1)
    with pytest.raises(bvdask.UserError, match=r"is 1\.5 in all 50 rows"):
        diagnose(Ridge(), X, np.full(50, 1.5))


def test_a_pipeline_is_named_after_its_final_step_and_its_parameters():
    X, y = make_gaussian_classes(50, 2, 1)
    pipelines = [
        make_pipeline(StandardScaler(with_std=flag), GaussianNB()) for flag in (True, False)
    ]
    names = {diagnose(each, X, y, sizes=[16]).advice["algorithm"] for each in pipelines}
    assert [name.split(" #")[0] for name in names] == ["GaussianNB pipeline"] * 2


def test_the_command_infers_regression_and_prints_only_strict_json(tmp_path, capfd):
    random = np.random.default_rng(0)
    x = random.normal(size=300)
    table = pd.DataFrame({"x": x, "price": 3 * x + random.normal(size=300)})
    table.to_csv(tmp_path / "t.csv", index=False)
    arguments = f"--json --target-score -0.1 --runs 2 --executor serial --out {tmp_path}/out"
    assert main(["diagnose", str(tmp_path / "t.csv"), *arguments.split()]) == 0
    result = json.loads(capfd.readouterr().out, parse_constant=pytest.fail)
    assert (result["algorithm"], result["scoring"]) == ("linear", "neg_mean_squared_error")
    assert result["score_low"] < -1 < result["score_high"]  # The noise has variance 1.
    assert (result["target"]["score"], result["target"]["rows"]) == (-0.1, "Infinity")
    assert (tmp_path / "out/report.html").exists()


@pytest.mark.parametrize(
    ("estimator", "options", "expected"),
    [
        ([TREE, TREE], {}, "diagnose takes one estimator"),
        (TREE, {"n_jobs": 2}, "Did you mean 'workers'?"),
        (TREE, {"references": False}, "unknown option 'references'"),
        (TREE, {"scoring": "neg_log_loss", "target_score": 0.3}, "Use target_score=-0.3"),
        (TREE, {"time_limit": 0}, "time_limit must be a positive number of seconds"),
        (TREE, {"runs": "many"}, "runs must be a whole number from 1 to 10,000, or 'auto'"),
    ],
)
def test_an_invalid_argument_is_named(estimator, options, expected):
    with pytest.raises(bvdask.UserError, match=expected):
        diagnose(estimator, *make_gaussian_classes(50, 2, 1), **options)
