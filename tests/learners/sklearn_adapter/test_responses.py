"""Probabilities and decision values, against a plain scikit-learn fit on the same rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier, StackingClassifier
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from bvdask.learners import blockwise, incremental
from bvdask.learners.sklearn_adapter import adapter, get_family
from tests.learners.sklearn_adapter.samples import fit_models, make_blobs, make_sample

catboost = pytest.importorskip("catboost")
lightgbm = pytest.importorskip("lightgbm")
xgboost = pytest.importorskip("xgboost")

BOTH = {"probability", "decision_value"}
CLASSIFIERS = [
    make_pipeline(StandardScaler(copy=False), LogisticRegression()),
    make_pipeline(StandardScaler(), RandomForestClassifier(4, random_state=0)),
    GridSearchCV(DecisionTreeClassifier(random_state=0), {"max_depth": [1, 3]}, cv=2),
    StackingClassifier([("bayes", GaussianNB())], cv=2),
    SVC(),
    xgboost.XGBClassifier(n_estimators=3, random_state=0, n_jobs=1),
    lightgbm.LGBMClassifier(n_estimators=3, random_state=0, n_jobs=1, verbose=-1),
    catboost.CatBoostClassifier(
        3, random_state=0, thread_count=1, verbose=0, allow_writing_files=False
    ),
]


def get_responses(estimator):
    return get_family(estimator).get_responses(estimator)


def get_columns(sample, labels):
    return [sample.classes.index(label) for label in labels]


@pytest.mark.parametrize("absent", [None, "late"])
@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=lambda x: type(x).__name__)
def test_responses_equal_a_plain_fit(estimator, absent):
    X, y, sample = make_blobs(absent=absent)
    labels, codes = np.unique(y[:90], return_inverse=True)
    plain = clone(estimator).fit(X[:90].copy(), codes)
    models = fit_models(estimator, sample, 90)
    outputs = models.predict_responses(sample.X, get_responses(estimator))
    assert_array_equal(outputs.pop("prediction"), models.predict(sample.X))
    expected = {}
    if hasattr(plain, "predict_proba"):
        expected["probability"] = np.zeros((240, 3))
        expected["probability"][:, get_columns(sample, labels)] = plain.predict_proba(X.copy())
    if hasattr(plain, "decision_function"):
        values = plain.decision_function(X.copy())
        expected["decision_value"] = np.full((240, 3), -np.inf)
        expected["decision_value"][:, get_columns(sample, labels)] = (
            np.c_[-values, values] if absent else values
        )
    assert outputs.keys() == expected.keys()
    for name, values in expected.items():
        assert_allclose(outputs[name][0], values, atol=1e-12)


@pytest.mark.parametrize(
    ("estimator", "expected"),
    [
        (Ridge(), set()),
        (GridSearchCV(SGDClassifier(), {"loss": ["log_loss", "modified_huber"]}), BOTH),
        (GridSearchCV(SGDClassifier("log_loss"), {"loss": ["hinge"]}), {"decision_value"}),
        (incremental(GaussianNB()), {"probability"}),
        (blockwise(SVC()), {"decision_value"}),
    ],
)
def test_declared_responses(estimator, expected):
    assert get_responses(estimator) == expected


@pytest.mark.parametrize("labels", [("b", "c", "a"), ("d", "b", "c", "a")])
def test_one_vs_one_values_become_one_a_class(labels):
    X, y, sample = make_blobs(labels)
    models = fit_models(make_pipeline(SVC(decision_function_shape="ovo")), sample)
    (values,) = models.predict_responses(sample.X, ["decision_value"])["decision_value"]
    expected = SVC().fit(X, y).decision_function(X)
    assert_allclose(values[:, get_columns(sample, sorted(labels))], expected)


def test_one_class_sample():
    sample = make_sample(np.arange(6.0)[:, None], np.array(list("bbbaca")))
    outputs = fit_models(LogisticRegression(), sample, 3).predict_responses(sample.X[:1], BOTH)
    is_present = np.array(sample.classes) == "b"
    assert_array_equal(outputs["probability"][0, 0], is_present)
    assert_array_equal(outputs["decision_value"][0, 0], np.where(is_present, 0, -np.inf))


def test_a_forest_traverses_its_trees_once(monkeypatch):
    _, _, sample = make_blobs()
    models = fit_models(make_pipeline(StandardScaler(), RandomForestClassifier(2)), sample)
    calls = []
    for tree in models.models[0].estimator[-1].estimators_:
        monkeypatch.setattr(tree, "predict_proba", lambda X, **_: calls.append(1) or X * 0)
    models.predict_responses(sample.X, ["probability"])
    assert len(calls) == 2


class RandomGuesser(GaussianNB):
    def predict(self, X):
        return np.random.choice(self.classes_, len(X))  # noqa: NPY002

    def predict_proba(self, X):
        return np.random.dirichlet(np.ones(3), len(X))  # noqa: NPY002


def test_responses_leave_random_predictions_unchanged(monkeypatch):
    monkeypatch.setattr(adapter, "BATCH_VALUES", 90)
    _, _, sample = make_blobs()
    models = fit_models(RandomGuesser(), sample)
    outputs = models.predict_responses(sample.X, ["probability"])
    assert_array_equal(outputs["prediction"], models.predict(sample.X))


@pytest.mark.parametrize(
    ("column_count", "value", "message"),
    [(2, 0.5, r"shape \(240, 2\)"), (3, np.nan, "returned nan"), (3, 1.5, "from 0 to 1")],
)
def test_invalid_probabilities_are_refused(column_count, value, message):
    class Invalid(GaussianNB):
        def predict_proba(self, X):
            return np.full((len(X), column_count), value)

    _, _, sample = make_blobs()
    with pytest.raises(ValueError, match=message):
        fit_models(Invalid(), sample).predict_responses(sample.X, ["probability"])


def test_blockwise_averages_its_blocks():
    X, y, sample = make_blobs(absent="late")
    models = fit_models(blockwise(LogisticRegression(), 90), sample, 180)
    outputs = models.predict_responses(sample.X, BOTH)
    first, second = (LogisticRegression().fit(X[i : i + 90], y[i : i + 90]) for i in (0, 90))
    probabilities, values = second.predict_proba(X) / 2, second.decision_function(X)
    probabilities[:, [0, 2]] += first.predict_proba(X) / 2
    values[:, [0, 2]] = (values[:, [0, 2]] + np.outer(first.decision_function(X), [-1, 1])) / 2
    columns = get_columns(sample, second.classes_)
    assert_allclose(outputs["probability"][0][:, columns], probabilities)
    assert_allclose(outputs["decision_value"][0][:, columns], values)
    assert_array_equal(outputs["prediction"], models.predict(sample.X))


def test_incremental_probabilities():
    X, y, sample = make_blobs()
    models = fit_models(incremental(GaussianNB(var_smoothing=0), 100), sample)
    (values,) = models.predict_responses(sample.X, ["probability"])["probability"]
    plain = GaussianNB(var_smoothing=0).fit(X, y)
    assert_allclose(values[:, get_columns(sample, plain.classes_)], plain.predict_proba(X))
