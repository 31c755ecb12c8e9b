import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.ensemble import BaggingClassifier, HistGradientBoostingClassifier, VotingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from bvdask.learners import C45Classifier, ECOCClassifier, GaussianSVM
from bvdask.learners.sklearn_adapter import adapter, get_family
from tests.learners.sklearn_adapter.samples import (
    NumericSpy,
    Spy,
    fit_and_predict,
    fit_clone,
    fit_models,
    make_blobs,
    make_people,
    make_sample,
)


class NameSelector(TransformerMixin, BaseEstimator):
    def __init__(self, names):
        self.names = names

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X[self.names]


class FrameSpy(Spy):
    study_input = "frame"


@pytest.mark.parametrize("spy", [Spy(), FrameSpy()])
def test_user_code_receives_the_users_frame(spy):
    X, _, sample = make_people()
    pd.testing.assert_frame_equal(fit_clone(spy, sample, 100).X_, X[:100])


@pytest.mark.parametrize(
    "X",
    [
        np.array([[1, 2], [3, 4], [5, 6]], "int16"),
        np.array([[np.nan, 2], [3, 4], [5, 6]], "float32"),
        np.array([["a", 1.5], ["b", 2.5], ["a", 3.5]], object),
        np.array([[True], [False], [True]]),
    ],
    ids=lambda X: str(X.dtype),
)
def test_user_code_receives_the_users_array(X):
    sample = make_sample(X, [0, 1, 0])
    assert_array_equal(fit_clone(Spy(), sample, 2).X_, X[:2], strict=True)
    assert isinstance(fit_clone(FrameSpy(), sample).X_, pd.DataFrame)


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (np.array([0.1, 0.2, 0.3], "float32"), "regression"),
        (np.array([10, 20, 40], "int16"), "regression"),
        (np.array([1, 2, 1], "int8"), "classification"),
        (np.array([1.0, 2.0, 1.0], "float32"), "classification"),
        (np.array([True, False, True]), "classification"),
    ],
)
def test_user_code_receives_the_users_target(y, task):
    X = np.eye(3)
    assert_array_equal(fit_clone(Spy(), make_sample(X, y, task=task)).y_, y, strict=True)
    received = fit_clone(Spy(), make_sample(X, pd.Series(y), task=task)).y_
    pd.testing.assert_series_equal(received, pd.Series(y))


def test_a_failure_names_the_columns_and_labels_that_were_not_encoded():
    class NeedsNumbers(GaussianNB):
        pass

    expected = r"(?s)convert string.*'city', 'job'.*'entropy'.*study_input.*'no', 'yes'.*study_lab"
    with pytest.raises(ValueError, match=expected):
        fit_models(NeedsNumbers(), make_people()[2])


@pytest.mark.parametrize(
    "selector",
    [
        make_column_transformer((OneHotEncoder(), ["city"]), (StandardScaler(), ["age"])),
        make_column_transformer((OneHotEncoder(), make_column_selector(dtype_include="category"))),
        make_column_transformer((OneHotEncoder(), [1, 3])),
        NameSelector(["age"]),
        FunctionTransformer(lambda X: X[["age"]]),
        FunctionTransformer(lambda X: np.c_[X.age]),
    ],
)
def test_a_pipeline_that_selects_columns_matches_a_plain_fit(selector):
    X, y, sample = make_people()
    model = make_pipeline(
        selector, GaussianNB() if isinstance(selector, NameSelector) else LogisticRegression()
    )
    assert_array_equal(
        fit_and_predict(model, sample, 150), clone(model).fit(X[:150], y[:150]).predict(X)
    )


def test_a_column_transformer_written_for_an_array_gets_one():
    X, y, sample = make_blobs()
    first = make_column_transformer((FunctionTransformer(lambda X: X[:, :1]), [1, 2]))
    model = make_pipeline(first, GaussianNB())
    assert_array_equal(fit_and_predict(model, sample), clone(model).fit(X, y).predict(X))


def test_options_and_metrics_do_not_prevent_encoding():
    search = GridSearchCV(
        make_pipeline(FunctionTransformer(np.abs), LogisticRegression()),
        {},
        scoring=make_scorer(lambda y_true, y_pred: np.mean(y_true == y_pred)),
        cv=2,
    )
    for model in (DecisionTreeClassifier(criterion="entropy"), search):
        assert fit_clone(model, make_people()[2]).n_features_in_ == 9


def test_one_hot_columns_and_means_come_from_the_training_sample_alone():
    X = pd.DataFrame(
        {"colour": ["red", "blue", None, "green", "red"], "size": [1, np.nan, 5, np.nan, 900]}
    )
    sample = make_sample(X, [0, 1, 0, 1, 0])
    models = fit_models(NumericSpy(), sample, 3)
    models.predict(sample.X)
    spy = models.models[0].estimator
    # Missing, blue and red, then size; green is not in the sample.
    expected = [[0, 0, 1, 1], [0, 1, 0, 3], [1, 0, 0, 5], [0, 0, 0, 3], [0, 0, 1, 900]]
    assert_array_equal(spy.X_, expected[:3])
    assert_array_equal(spy.X_predict_, expected)


def test_sparse_one_hot_columns_keep_their_order():
    class SparseSpy(NumericSpy):
        def __sklearn_tags__(self):
            tags = super().__sklearn_tags__()
            tags.input_tags.sparse = True
            return tags

    shop = np.tile(np.arange(150), 2)
    X = pd.DataFrame({"a": shop % 3 * 0.5, "shop": pd.Categorical(shop), "b": shop > 9, "c": True})
    received = fit_clone(SparseSpy(), make_sample(X, shop % 2), 140).X_
    expected = np.c_[X["a"][:140], np.eye(140), X[["b", "c"]][:140]]
    assert_array_equal(received.toarray(), expected)


def test_a_column_missing_throughout_the_sample_is_zero():
    sample = make_sample(np.array([[np.nan, 1], [np.nan, 2], [4, 3]]), [0, 1, 0])
    assert_array_equal(fit_clone(NumericSpy(), sample, 2).X_, [[0, 1], [0, 2]])


def test_nan_reaches_an_imputer_or_an_estimator_that_accepts_it():
    X = np.array([[0.0], [1], [np.nan], [np.nan], [2]])
    y = [0, 0, 1, 1, 0]
    sample = make_sample(X, y)
    model = make_pipeline(
        StandardScaler(), SimpleImputer(strategy="constant", fill_value=9), NumericSpy()
    )
    assert fit_clone(model, sample)[-1].X_[2, 0] == 9
    assert_array_equal(fit_and_predict(DecisionTreeClassifier(), sample), y)  # The mean would be 1.
    assert np.isfinite(
        fit_clone(make_pipeline(StandardScaler(), NumericSpy()), sample)[-1].X_
    ).all()


def test_nan_reaches_a_user_defined_imputer():
    class ZeroImputer(NameSelector):
        def transform(self, X):
            return np.where(np.isnan(X), 0, X)

    sample = make_sample(np.array([[2], [np.nan], [4]]), [0, 1, 0])
    for first in (ZeroImputer(None), FunctionTransformer(lambda X: np.nan_to_num(X))):
        assert_array_equal(fit_clone(make_pipeline(first, Spy()), sample)[-1].X_, [[2], [0], [4]])


def test_missing_values_are_imputed_if_any_candidate_of_a_search_needs_it():
    model = Pipeline([("last", DecisionTreeClassifier())])
    grid = {"last": [DecisionTreeClassifier(), GaussianNB()]}
    search = GridSearchCV(model, grid, cv=2, error_score="raise")
    assert np.isfinite(fit_clone(search, make_people()[2]).cv_results_["mean_test_score"]).all()


def test_thousands_of_categories_use_bounded_memory():
    shop = np.tile(np.arange(2000), 3)
    y = np.random.default_rng(0).integers(2, size=2000)[shop]
    sample = make_sample(pd.DataFrame({"shop": pd.Categorical(shop), "one": 1.0}), y)
    assert fit_clone(NumericSpy(), sample).X_.shape == (6000, 101)
    # An estimator that takes sparse rows loses no category.
    assert_array_equal(fit_and_predict(MultinomialNB(alpha=0.01), sample), y)


def test_sparse_rows_stay_sparse_unless_the_estimator_cannot_take_them():
    X = sparse.random_array((80, 500), density=0.05, rng=0, format="csr")
    y = np.arange(80) % 2
    sample = make_sample(X, y)
    received = fit_clone(Spy(), sample).X_
    assert sparse.issparse(received)
    assert_array_equal(received.toarray(), X.toarray())
    tree = DecisionTreeClassifier(random_state=0)
    assert_array_equal(
        fit_and_predict(tree, sample, 40), clone(tree).fit(X[:40], y[:40]).predict(X)
    )
    dense = GaussianNB().fit(X[:40].toarray(), y[:40]).predict(X.toarray())
    assert_array_equal(fit_and_predict(GaussianNB(), sample, 40), dense)


def test_missing_values_in_sparse_rows_are_imputed():
    sample = make_sample(sparse.csr_array([[np.nan, 1], [0, 0], [6, 0]]), [0, 1, 0])
    assert_array_equal(fit_clone(NumericSpy(), sample).X_.toarray(), [[3, 1], [0, 0], [6, 0]])


def test_a_vectoriser_gets_its_documents():
    words = np.random.default_rng(0).integers(1000, size=400)
    y = np.arange(400) % 2
    texts = [
        f"a {['dull', 'fine'][c]} film with {n} of the {i} extras"
        for i, (c, n) in enumerate(zip(y, words, strict=True))
    ]
    sample = make_sample(pd.DataFrame({"review": texts}), y)
    model = make_pipeline(CountVectorizer(), MultinomialNB())
    assert_array_equal(
        fit_and_predict(model, sample, 99), clone(model).fit(texts[:99], y[:99]).predict(texts)
    )


def test_float32_stays_float32():
    X, y, _ = make_blobs()
    assert fit_clone(NumericSpy(), make_sample(X.astype("float32"), y)).X_.dtype == "float32"


@pytest.mark.parametrize(
    "wrap",
    [
        make_pipeline,
        lambda tree: GridSearchCV(tree, {"min_leaf": [2]}, cv=2),
        lambda tree: VotingClassifier([("only", tree)]),
    ],
)
def test_c45_sees_nominal_columns_inside_other_estimators(wrap):
    sample = make_people()[2]
    models, reference = (
        fit_models(wrap(C45Classifier()), sample),
        fit_models(C45Classifier(), sample),
    )
    assert_array_equal(models.predict(sample.X), reference.predict(sample.X))
    assert list(models.sizes) == list(reference.sizes)


def test_output_codes_prepare_the_rows_for_their_base_themselves():
    X, y, sample = make_people()
    model = ECOCClassifier(C45Classifier(), n_columns=2, random_state=0)
    assert_array_equal(fit_and_predict(model, sample), clone(model).fit(X, y).predict(X))


def test_bagging_gets_codes_unless_it_samples_columns():
    sample = make_people()[2]
    for tree in fit_clone(BaggingClassifier(C45Classifier(), 2), sample).estimators_:
        assert tree.cardinalities_.tolist() == [0, 4, 0, 2]
    for tree in fit_clone(
        BaggingClassifier(C45Classifier(), 2, max_features=0.5), sample
    ).estimators_:
        assert not tree.cardinalities_.any()


def test_histogram_boosting_gets_categories():
    X, y, sample = make_people()
    model = HistGradientBoostingClassifier(max_iter=5)
    assert fit_clone(model, sample).is_categorical_.tolist() == [False, True, False, True]
    reference = clone(model).fit(X.astype({"job": "category"}), y)
    assert_array_equal(
        fit_and_predict(model, sample), reference.predict(X.astype({"job": "category"}))
    )


@pytest.mark.parametrize("package", ["xgboost", "lightgbm"])
def test_boosters_take_categories_under_any_column_names(package):
    module = pytest.importorskip(package)
    X, y, _ = make_people()
    sample = make_sample(X.rename(columns={"city": 'a["b"], <c>'}), y)
    if package == "xgboost":
        model = module.XGBClassifier(n_estimators=10, enable_categorical=True)
    else:
        model = module.LGBMClassifier(n_estimators=10)
    assert fit_clone(model, sample).n_features_in_ == 4
    assert (fit_and_predict(model, sample) == y).mean() > 0.9


def test_regression_on_nominal_columns():
    X = make_people()[0]
    y = 2.0 * X["age"] + 5 * (X["city"] == "Lima")
    assert_allclose(
        fit_and_predict(LinearRegression(), make_sample(X, y, task="regression"), 60), y
    )


@pytest.mark.parametrize("first", ["passthrough", NameSelector(["age"])])
def test_predicting_in_batches_changes_nothing(first, monkeypatch):
    model, sample = make_pipeline(first, GaussianNB()), make_people()[2]
    whole = fit_and_predict(model, sample)
    monkeypatch.setattr(adapter, "BATCH_VALUES", 700)
    assert_array_equal(fit_and_predict(model, sample), whole)


class BaggingSubclass(BaggingClassifier):
    study_input = "numbers"

    def __init__(self, random_state=None):
        super().__init__(random_state=random_state)


class SVCSubclass(SVC):
    study_input = "numbers"

    def __init__(self, C=10):
        super().__init__(C=C)


@pytest.mark.parametrize("estimator", [BaggingSubclass(), SVCSubclass()])
def test_a_subclass_need_not_have_its_parents_parameters(estimator):
    _, y, sample = make_people()
    assert sum(get_family(estimator).footprint([estimator], sample.X.layout, 2, 300)) > 0
    assert (fit_and_predict(estimator, sample) == y).mean() > 0.5


def test_an_svms_own_nominal_columns_reach_its_fit():
    X, y, _ = make_blobs()
    X = np.column_stack([np.where(X[:, 0] > 1, np.nan, X[:, 0] > 0), X[:, 1:]])
    svm = GaussianSVM(nominal={0: 2})
    assert_array_equal(fit_and_predict(svm, make_sample(X, y)), clone(svm).fit(X, y).predict(X))


def test_images_keep_their_shape_except_for_listed_estimators():
    images = np.random.default_rng(0).integers(256, size=(30, 4, 3), dtype=np.uint8)
    y, rows = np.arange(30) % 2, images.reshape(30, -1)
    sample = make_sample(images, y)
    received = fit_clone(Spy(), sample, 20).X_
    assert received.dtype == np.uint8
    assert_array_equal(received, images[:20])
    assert_array_equal(fit_clone(NumericSpy(), sample).X_, rows)
    selector = ColumnTransformer([("corner", "passthrough", [0, 11])])
    averager = FunctionTransformer(np.mean, kw_args={"axis": 2})
    for step, X in [("passthrough", rows), (selector, rows), (averager, images)]:
        pipeline = make_pipeline(step, GaussianNB())
        assert_array_equal(fit_and_predict(pipeline, sample), clone(pipeline).fit(X, y).predict(X))
