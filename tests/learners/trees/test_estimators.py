import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from bvdask.learners import C45Classifier, MultiBoostClassifier
from bvdask.learners.trees import runner
from tests.learners.trees.tables import make_problem, make_staircase


def get_expected_failures(estimator):
    reason = "A restart draws one random weight a row, so a row of weight 2 is not two rows."
    checks = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
    return dict.fromkeys(checks, reason) if isinstance(estimator, MultiBoostClassifier) else {}


@parametrize_with_checks(
    [C45Classifier(), MultiBoostClassifier(n_estimators=4)],
    expected_failed_checks=get_expected_failures,
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.fixture
def weather():
    """Quinlan's example, with a declared outlook that never occurs."""
    rows = """sunny 85 no no, sunny 90 yes no, overcast 86 no yes, rainy 96 no yes, rainy 80 no yes,
        rainy 70 yes no, overcast 65 yes yes, sunny 95 no no, sunny 70 no yes, rainy 80 no yes,
        sunny 70 yes yes, overcast 90 yes yes, overcast 75 no yes, rainy 91 yes no"""
    frame = pd.DataFrame(map(str.split, rows.split(",")))
    frame.columns = ["outlook", "humidity", "windy", "play"]
    outlooks = pd.CategoricalDtype(["sunny", "overcast", "rainy", "foggy"])
    frame = frame.astype({"outlook": outlooks, "humidity": float})
    return C45Classifier().fit(frame.drop(columns="play"), frame["play"])


def test_prints_the_users_names(weather):
    assert weather.export_text().splitlines() == [
        "outlook = sunny",
        "|   humidity <= 75: yes (2)",
        "|   humidity > 75: no (3)",
        "outlook = overcast: yes (4)",
        "outlook = rainy",
        "|   windy = no: yes (3)",
        "|   windy = yes: no (2)",
        "any other outlook: yes (0)",
    ]
    assert weather.n_nodes_ == 9


def test_prints_a_single_leaf_with_its_errors():
    assert C45Classifier().fit([[1], [1], [1]], ["a", "b", "b"]).export_text() == "b (3/1)"


@pytest.mark.parametrize(
    ("row", "probability"),
    [
        (["sunny", 75, "no"], 1),
        (["sunny", 75.1, "no"], 0),
        (["sunny", np.nan, "no"], 2 / 5),
        ([None, 90, "yes"], 4 / 14),
        (["foggy", 90, "yes"], 9 / 14),
    ],
)
def test_missing_values_mix_leaves_and_empty_branches_use_the_parent(weather, row, probability):
    X = pd.DataFrame([row], columns=weather.feature_names_in_)
    assert weather.predict_proba(X)[0] == pytest.approx([1 - probability, probability])
    assert weather.predict(X)[0] == ("yes" if probability > 0.5 else "no")


def test_a_tree_deeper_than_pythons_stack():
    table = make_staircase(36_000)
    model = pickle.loads(pickle.dumps(table.fit(C45Classifier())))
    assert (model.predict(table.X) == table.y).all()
    assert model.predict_proba([[np.nan]])[0] == pytest.approx([0.5, 0.5])
    assert max(line.count("|") for line in model.export_text().splitlines()) > 1000


def test_buffers_that_prove_too_small_are_enlarged(monkeypatch):
    table = make_problem(5, 2000, ["rounded", 4, "continuous", 2] * 2, missing=0.5)
    expected = table.fit(C45Classifier(min_leaf=1)).export_text()
    allocate, capacity_factors = runner._allocate_workspace, []

    def counting_allocate(data, capacity_factor):
        capacity_factors.append(capacity_factor)
        return allocate(data, capacity_factor)

    monkeypatch.setattr(runner, "MISSING_CAPACITY_FACTOR", 1)
    monkeypatch.setattr(runner, "_allocate_workspace", counting_allocate)
    assert table.fit(C45Classifier(min_leaf=1)).export_text() == expected
    assert len(capacity_factors) > 1


def test_a_memory_mapped_model_predicts(tmp_path):
    table = make_problem(0, 300, ["continuous", 3], missing=0.1)
    model = table.fit(MultiBoostClassifier(random_state=0))
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    assert (loaded.predict(table.X) == model.predict(table.X)).all()


def test_grows_real_trees_under_scikit_learns_ensembles():
    X = np.random.default_rng(0).integers(4, size=(600, 3))
    y = (X[:, 0] % 2 == 1) & (X[:, 1] != 2) | (np.arange(600) % 20 == 0)
    tree = C45Classifier(nominal={0: 4, 1: 4, 2: 4})
    boosted = AdaBoostClassifier(tree, n_estimators=3, random_state=0).fit(X, y)
    assert boosted.estimators_[0].export_text() == tree.fit(X, y).export_text()
    bagged = BaggingClassifier(tree, n_estimators=3, random_state=0).fit(X, y)
    assert all("x0 = 3" in member.export_text() for member in bagged.estimators_)
    assert min(boosted.score(X, y), bagged.score(X, y)) > 0.9


def test_warns_of_weights_too_small_to_split():
    weights = np.r_[1, np.full(29, 2 / 29)]
    with pytest.warns(UserWarning, match="sums to 3, but a split needs twice min_leaf, 4"):
        C45Classifier().fit(np.arange(30)[:, None], np.arange(30) > 9, weights)


def test_warns_of_weights_too_large_to_prune():
    with pytest.warns(UserWarning, match="over 5 times min_leaf per row"):
        C45Classifier().fit(np.arange(30)[:, None], np.arange(30) > 9, np.arange(30) + 1)


@pytest.mark.parametrize(
    "bad", [{"min_leaf": 0}, {"confidence": 0}, {"confidence": 0.6}, {"n_estimators": 0}]
)
def test_refuses_bad_parameters(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        MultiBoostClassifier(**bad).fit([[0], [1]], [0, 1])


def test_refuses_weights_whose_rounding_exceeds_min_leaf():
    with pytest.raises(ValueError, match="Divide the weights"):
        C45Classifier().fit([[0], [1]], [0, 1], [1e300, 1])


@pytest.mark.parametrize(
    "values", [(0, 5e-324), (-1.7e308, 1.7e308), (1e308, 1.7e308), (2.0**53 - 1, 2.0**53)]
)
def test_splits_two_values_at_the_limits_of_float64(values):
    X, y = np.repeat(values, 5)[:, None], np.repeat([0, 1], 5)
    assert (C45Classifier().fit(X, y).predict(X) == y).all()


@pytest.mark.parametrize("model", [C45Classifier(), MultiBoostClassifier(4, random_state=0)])
def test_sparse_rows_too_wide_to_make_dense_give_the_dense_model(model):
    table = make_problem(0, 400, ["mostly_zero", "continuous", "flag", "few"], missing=0.1)
    column_indices = np.array([7, 123_456, 500_000, 3_999_999])
    stored = sparse.csr_array(table.X)
    wide = sparse.csr_array(
        (stored.data, column_indices[stored.indices], stored.indptr), (len(table.X), 4_000_000)
    )
    expected = clone(model).fit(table.X[:400], table.y[:400])
    actual = clone(model).fit(wide[:400], table.y[:400])
    assert actual.n_nodes_ == expected.n_nodes_ > 5
    np.testing.assert_array_equal(actual.predict(wide), expected.predict(table.X))
    np.testing.assert_array_equal(actual.predict_proba(wide), expected.predict_proba(table.X))
