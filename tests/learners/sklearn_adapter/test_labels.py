import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import BaggingClassifier, HistGradientBoostingClassifier
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import f1_score, make_scorer, recall_score
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import RadiusNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.learners.sklearn_adapter.samples import (
    Spy,
    fit_and_predict,
    fit_clone,
    fit_models,
    make_blobs,
    make_sample,
)

STRING_LABELS = ("fraud", "ok", "late")


class CodesOnlyClassifier(GaussianNB):
    study_labels = "codes"

    def fit(self, X, y):
        assert np.bincount(y).all()
        return super().fit(X, y)


class FixedResponseClassifier(Spy):
    study_labels = "codes"

    def __init__(self, response=None):
        self.response = response

    def predict(self, X):
        return self.response(len(X))


class ConstantLabelClassifier(Spy):
    def __init__(self, label=None):
        self.label = label

    def predict(self, X):
        return np.full(len(X), self.label)


@pytest.mark.parametrize(
    "labels", [STRING_LABELS, ("10", "9", "007"), (True, False), (1, -1), (40, 3, 1000)], ids=str
)
def test_labels_of_every_kind_give_a_plain_fits_predictions(labels):
    X, y, sample = make_blobs(labels, absent=labels[0] if len(labels) > 2 else None)
    for size in (90, 240):
        expected = GaussianNB().fit(X[:size], y[:size]).predict(X)
        assert_array_equal(fit_and_predict(CodesOnlyClassifier(), sample, size), expected)


def test_several_hundred_classes():
    X, y = np.arange(900.0)[:, None] // 3, np.arange(900) // 3 * 7
    assert_array_equal(fit_and_predict(CodesOnlyClassifier(), make_sample(X, y)), y)


@pytest.mark.parametrize("package", ["xgboost", "lightgbm"])
@pytest.mark.parametrize("declares_classes", [False, True])
def test_boosters_fit_a_sample_that_lacks_a_class(package, declares_classes):
    module = pytest.importorskip(package)
    variant = module.XGBClassifier if package == "xgboost" else module.LGBMClassifier
    objective = "multi:softprob" if package == "xgboost" else "multiclass"
    options = {"objective": objective, "num_class": 3} if declares_classes else {}
    _, y, sample = make_blobs(absent="fraud")
    labels = fit_and_predict(variant(n_estimators=10, **options), sample, 90)
    assert set(labels) == {"ok", "late"}
    assert (labels[:90] == y[:90]).mean() > 0.7


def test_a_sample_of_one_class_predicts_it():
    X = np.arange(20.0)[:, None]
    sample = make_sample(X, ["b"] * 10 + ["a"] * 10)
    assert set(fit_and_predict(LogisticRegression(), sample, 10)) == {"b"}


@pytest.mark.parametrize("labels", [STRING_LABELS, (2, 0, 1), (3, 1, 2)], ids=str)
def test_class_weights_mean_the_users_labels(labels):
    X, y, sample = make_blobs(labels, absent=labels[1])
    weights = {labels[0]: 10, labels[1]: 0.1}
    model = make_pipeline(StandardScaler(), LogisticRegression(class_weight=weights))
    assert_array_equal(fit_and_predict(model, sample), clone(model).fit(X, y).predict(X))
    without_absent_class = clone(model).set_params(logisticregression__class_weight={labels[0]: 10})
    assert_array_equal(
        fit_and_predict(model, sample, 90), without_absent_class.fit(X[:90], y[:90]).predict(X)
    )


def test_a_class_may_be_named_by_its_digits():
    X, y, sample = make_blobs((3, 1, 2))
    expected = LogisticRegression(class_weight={1: 9}).fit(X, y).predict(X)
    assert_array_equal(fit_and_predict(LogisticRegression(class_weight={"1": 9}), sample), expected)


def test_a_class_that_the_data_lacks_is_an_error():
    with pytest.raises(ValueError, match=r"class_weight names the class 'fruad'.*'fraud'"):
        fit_models(LogisticRegression(class_weight={"fruad": 2}), make_blobs()[2])


def test_weights_under_one_vs_rest_keep_their_binary_meaning():
    X, y, sample = make_blobs()
    model = OneVsRestClassifier(LogisticRegression(class_weight={0: 1, 1: 5}))
    assert_array_equal(fit_and_predict(model, sample), clone(model).fit(X, y).predict(X))


@pytest.mark.parametrize("size", [1, 90, 240])
def test_a_constant_is_predicted_even_if_the_sample_lacks_it(size):
    model = DummyClassifier(strategy="constant", constant="fraud")
    assert set(fit_and_predict(model, make_blobs(absent="fraud")[2], size)) == {"fraud"}


@pytest.mark.filterwarnings("ignore:Outlier label")
def test_an_outlier_label_may_be_a_class_that_the_sample_lacks():
    model = RadiusNeighborsClassifier(1e-9, outlier_label="late")
    _, y, sample = make_blobs(absent="late")
    assert_array_equal(fit_and_predict(model, sample, 90), [*y[:90], *["late"] * 150])


def test_priors_follow_the_sorted_labels_whatever_the_declared_order():
    X, y, _ = make_blobs(absent="late")
    sample = make_sample(X, pd.Categorical(y, ["ok", "fraud", "late"]))
    model = GaussianNB(priors=[0.1, 0.6, 0.3])
    assert_array_equal(fit_and_predict(model, sample), clone(model).fit(X, y).predict(X))
    expected = GaussianNB(priors=[0.25, 0.75]).fit(X[:90], y[:90]).predict(X)
    assert_array_equal(fit_and_predict(model, sample, 90), expected)


def compute_fraud_recall(y, y_pred):
    return recall_score(y == "fraud", y_pred == "fraud")


@pytest.mark.parametrize(
    ("labels", "scoring"),
    [
        (("fraud", "ok"), make_scorer(f1_score, pos_label="fraud")),
        (("fraud", "ok"), make_scorer(compute_fraud_recall)),
        ((1, 2), "recall"),
        ((2, 5, 90), "neg_mean_squared_error"),
        ((1, 2, 3), make_scorer(lambda y, y_pred: np.mean(y_pred[y == 2] == 2))),
        (STRING_LABELS, make_scorer(recall_score, labels=["late"], average="macro")),
    ],
)
def test_a_search_scores_and_weights_the_classes_that_the_user_named(labels, scoring):
    X, y, sample = make_blobs(labels)
    grid = {"class_weight": [{label: 9} for label in labels]}
    search = GridSearchCV(LogisticRegression(), grid, scoring=scoring, cv=2)
    expected = clone(search).fit(X, y).cv_results_["mean_test_score"]
    assert_allclose(fit_clone(search, sample).cv_results_["mean_test_score"], expected)


def test_a_scoring_string_that_is_no_scorer_is_unchanged():
    model = HistGradientBoostingClassifier(max_iter=1, scoring="loss")
    assert fit_clone(model, make_blobs()[2]).scoring == "loss"


@pytest.mark.parametrize("labels", [STRING_LABELS, (1, 2, 3)], ids=str)
def test_a_users_own_parameter_that_names_a_class(labels):
    assert set(fit_and_predict(ConstantLabelClassifier(labels[1]), make_blobs(labels)[2])) == {
        labels[1]
    }


def test_a_sign_classifier_receives_plus_and_minus_one():
    class LeastSquares(Spy):
        def fit(self, X, y):
            self.w_ = np.linalg.lstsq(X, y)[0]
            return self

        def predict(self, X):
            return np.where(X @ self.w_ > 0, 1, -1)

    X, y, sample = make_blobs((1, -1))
    assert_array_equal(fit_and_predict(LeastSquares(), sample), LeastSquares().fit(X, y).predict(X))


class LabelWeightingClassifier(GaussianNB):
    def fit(self, X, y):
        return super().fit(X, y, sample_weight=np.where(y == 1, 1000, 1))


class ThresholdClassifier(Spy):
    def predict(self, X):
        return np.where(X[:, 0] > X[:, 0].min(), 2, 1)


class AlwaysOneClassifier(Spy):
    def predict(self, X):
        return np.ones(len(X), int)


class RequiresLabelOneClassifier(GaussianNB):
    def fit(self, X, y):
        return super().fit(X - X[y == 1].max(), y)


@pytest.mark.parametrize(
    ("variant", "labels"),
    [
        *(
            (variant, labels)
            for variant in (LabelWeightingClassifier, ThresholdClassifier, AlwaysOneClassifier)
            for labels in ((1, 2), (1, 2, 3))
        ),
        *(
            (variant, labels)
            for variant in (LabelWeightingClassifier, AlwaysOneClassifier)
            for labels in ((-1, 1), (0, 1, 2), (1, 5, 9))
        ),
    ],
)
def test_a_label_written_into_a_users_code_means_that_label(variant, labels):
    for absent in labels if len(labels) > 2 else [None]:
        X, y, sample = make_blobs(labels, absent)
        for size in (90, 240):
            expected = variant().fit(X[:size], y[:size]).predict(X)
            assert_array_equal(fit_and_predict(variant(), sample, size), expected)


@pytest.mark.parametrize("labels", [(0, 1, 2), (1, 2, 3)], ids=str)
def test_code_that_needs_a_label_which_the_sample_lacks_is_not_given_another_class(labels):
    with pytest.raises(ValueError, match="zero-size"):
        fit_models(RequiresLabelOneClassifier(), make_blobs(labels, absent=1)[2], 90)


class IndexingCentroids(Spy):
    study_labels = "codes"

    def encode_membership(self, y):
        return np.eye(len(set(y)))[y]

    def fit(self, X, y):
        encode_membership = self.encode_membership(y)
        self.centres_ = (encode_membership.T @ X + 1e-3) / (
            encode_membership.sum(axis=0)[:, None] + 1e-9
        )
        return self

    def predict(self, X):
        return np.linalg.norm(X[:, None] - self.centres_, axis=2).argmin(axis=1)


class LoopingCentroids(IndexingCentroids):
    def encode_membership(self, y):
        return np.column_stack([y == k for k in range(len(set(y)))])


class UndecodedCentroids(IndexingCentroids):
    def encode_membership(self, y):
        return y[:, None] == np.unique(y)


@pytest.mark.parametrize("variant", [IndexingCentroids, LoopingCentroids, UndecodedCentroids])
@pytest.mark.parametrize(
    "labels",
    [(1, 2), (-1, 1), (True, False), (0, 1, 2, 3), (1, 2, 3), (2, 5, 9), STRING_LABELS],
    ids=str,
)
def test_a_users_code_that_asks_for_codes_gets_them(variant, labels):
    for absent in labels if len(labels) > 2 else [None]:
        X, y, sample = make_blobs(labels, absent)
        for size in (90, 240):
            present, codes = np.unique(y[:size], return_inverse=True)
            expected = present[variant().fit(X[:size], codes).predict(X)]
            assert_array_equal(fit_and_predict(variant(), sample, size), expected)


def test_code_that_fails_on_labels_is_fitted_once_and_told_how_to_get_codes():
    class Undeclared(IndexingCentroids):
        study_labels = None
        fit_count = 0

        def fit(self, X, y):
            Undeclared.fit_count += 1
            return super().fit(X, y)

    with pytest.raises(IndexError, match=r'your labels 1, 2\..*study_labels = "codes"'):
        fit_models(Undeclared(), make_blobs((1, 2))[2])
    assert Undeclared.fit_count == 1


@pytest.mark.parametrize(("choice", "seen"), [("labels", {3, 40}), ("codes", {0, 1})])
def test_study_labels_overrides_the_rule(choice, seen):
    class DeclaringSpy(Spy):
        study_labels = choice

    assert set(fit_clone(DeclaringSpy(), make_blobs((40, 3))[2]).y_) == seen


def test_a_step_that_treats_labels_as_quantities_receives_them():
    X, y, sample = make_blobs((2, 5, 90))
    model = make_pipeline(SelectKBest(f_regression, k=1), GaussianNB())
    assert_allclose(fit_clone(model, sample)[0].scores_, f_regression(X, y)[0])


def test_f1_does_not_guess_which_string_is_positive():
    search = GridSearchCV(LogisticRegression(), {"C": [1]}, scoring="f1")
    with pytest.raises(ValueError, match=r"'fraud', 'ok'.*make_scorer\(f1_score, pos_label"):
        fit_models(search, make_blobs(("fraud", "ok"))[2])


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_model_that_scores_itself_keeps_its_own_positive_class():
    X, y, sample = make_blobs((1, 2))
    model = LogisticRegressionCV(Cs=3, cv=2, scoring="recall")
    assert_array_equal(fit_and_predict(model, sample), clone(model).fit(X, y).predict(X))


def test_a_users_metric_sees_their_labels_though_xgboost_gets_codes():
    booster = pytest.importorskip("xgboost").XGBClassifier(n_estimators=2)
    X, y, sample = make_blobs(("fraud", "ok"))
    search = GridSearchCV(
        booster, {"max_depth": [1]}, scoring=make_scorer(compute_fraud_recall), cv=2
    )
    plain = clone(search).set_params(scoring=make_scorer(recall_score, pos_label=0))
    assert fit_clone(search, sample).best_score_ == plain.fit(X, y == "ok").best_score_


@pytest.mark.parametrize("weights", [{"fraud": 9}, {0: 9, 1: 1}], ids=str)
@pytest.mark.parametrize(
    "scoring", [None, make_scorer(compute_fraud_recall)], ids=["codes", "labels"]
)
@pytest.mark.parametrize(
    ("model", "path"),
    [
        (BaggingClassifier(LogisticRegression(), 2, random_state=0), "estimator__class_weight"),
        (HistGradientBoostingClassifier(max_iter=3), "class_weight"),
    ],
)
def test_weights_inside_estimators_that_recode_their_labels(model, path, scoring, weights):
    X, y, sample = make_blobs(("fraud", "ok"))
    expected = clone(model).set_params(**{path: {0: 9, 1: 1}}).fit(X, y == "ok").predict(X)
    search = GridSearchCV(model, {path: [weights]}, scoring=scoring, cv=2)
    assert_array_equal(fit_and_predict(search, sample) == "ok", expected)


def test_a_frozen_classifier_predicts_as_it_was_fitted():
    X, y, sample = make_blobs(absent="fraud")
    model = LogisticRegression().fit(X, y)
    assert_array_equal(fit_and_predict(FrozenEstimator(model), sample, 90), model.predict(X))
    assert model.random_state is None


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (lambda n: np.full(n, 2), "2, which is not a class"),  # The code of the absent class.
        (lambda n: np.full(n, -1), "-1, which is not a class"),
        (lambda n: np.full(n, 0.5), "0.5, which is not a class"),
        (lambda n: np.full(n, np.nan), "nan, which is not a class"),
        (lambda n: ["what"] * n, "'what', which is not a class"),
        (lambda n: np.zeros((n, 2), int), r"shape \(240, 2\)"),
        (lambda n: np.zeros(1, int), r"shape \(1,\) for 240 rows"),
        (lambda n: None, r"shape \(\)"),
    ],
)
def test_a_prediction_that_is_not_a_class_raises(response, message):
    with pytest.raises(ValueError, match=message):
        fit_and_predict(FixedResponseClassifier(response), make_blobs(absent="fraud")[2], 90)


@pytest.mark.parametrize("response", [np.ones, lambda n: np.ones((n, 1), bool), lambda n: [1] * n])
def test_a_class_may_come_back_in_another_type_or_as_a_column(response):
    assert set(fit_and_predict(FixedResponseClassifier(response), make_blobs()[2])) == {"late"}


@pytest.mark.parametrize("labels", [(0, 1), (False, True)], ids=str)
@pytest.mark.parametrize("response", [1, 1.0, True])
def test_true_and_one_are_the_same_label(labels, response):
    assert set(fit_and_predict(ConstantLabelClassifier(response), make_blobs(labels)[2])) == {1}


def test_a_regressor_that_predicts_nan_raises():
    X = make_blobs()[0]
    with pytest.raises(ValueError, match="returned nan"):
        fit_and_predict(
            FixedResponseClassifier(lambda n: np.full(n, np.nan)),
            make_sample(X, X[:, 0], task="regression"),
        )
