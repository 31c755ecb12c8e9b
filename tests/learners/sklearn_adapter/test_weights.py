"""Sample weights and fit parameters, against a plain scikit-learn fit on the same rows."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.feature_selection import RFE, RFECV
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from bvdask.algorithms import expand_grid, resolve
from bvdask.core.errors import UserError
from bvdask.learners import C45Classifier, blockwise, incremental
from bvdask.learners.sklearn_adapter import get_family
from tests.learners.sklearn_adapter.samples import (
    Spy,
    fit_algorithm,
    fit_clone,
    fit_models,
    make_blobs,
    make_sample,
)

catboost = pytest.importorskip("catboost")
imblearn = pytest.importorskip("imblearn")

WEIGHTS = np.random.default_rng(3).exponential(size=240) ** 2


def make_weighted_blobs():
    X, y, sample = make_blobs()
    return X, y, replace(sample, weights=WEIGHTS)


def create_pipeline(final_step=None):
    return Pipeline([("scale", StandardScaler()), ("model", final_step or LogisticRegression())])


def create_routed_pipeline():
    """Needs metadata routing. It weights the final step alone."""
    return create_pipeline().set_params(scale=StandardScaler().set_fit_request(sample_weight=False))


def supports_weights(estimator):
    return get_family(estimator).supports_weights(estimator)


def assert_same_probabilities(models, sample, plain, X):
    (values,) = models.predict_responses(sample.X, ["probability"])["probability"]
    assert_allclose(values[:, np.argsort(sample.classes)], plain.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(),
        AdaBoostClassifier(n_estimators=3, random_state=0),
        BaggingClassifier(KNeighborsClassifier(), 3, random_state=0),
        BaggingClassifier(create_pipeline(KNeighborsClassifier()), 3, random_state=0),
        RFE(LogisticRegression()),
        catboost.CatBoostClassifier(
            3, random_state=0, thread_count=1, verbose=0, allow_writing_files=False
        ),
    ],
    ids=lambda x: type(x).__name__,
)
def test_weights_reach_fit(estimator, is_routed):
    X, y, sample = make_weighted_blobs()
    with config_context(enable_metadata_routing=is_routed):
        assert supports_weights(estimator)
        models = fit_models(estimator, sample, 100)
    plain = clone(estimator).fit(X[:100], y[:100], sample_weight=WEIGHTS[:100])
    assert_same_probabilities(models, sample, plain, X)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: x,
        lambda x: imblearn.pipeline.make_pipeline(*dict(x.steps).values()),
        lambda x: VotingClassifier([("a", x), ("b", GaussianNB())], voting="soft"),
        lambda x: CalibratedClassifierCV(x, cv=2),
        lambda x: StackingClassifier([("a", x)], cv=2),
        OneVsRestClassifier,
    ],
)
def test_nested_pipelines_weight_only_their_final_step(wrap):
    X, y, sample = make_weighted_blobs()
    assert supports_weights(wrap(create_pipeline()))
    models = fit_models(wrap(create_pipeline()), sample)
    with config_context(enable_metadata_routing=True):
        plain = wrap(create_routed_pipeline()).fit(X, y, sample_weight=WEIGHTS)
    assert_same_probabilities(models, sample, plain, X)


@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
@pytest.mark.parametrize("is_routed", [False, True])
def test_a_search_weights_its_fits_and_scores(is_routed, scoring):
    X, y, sample = make_weighted_blobs()
    groups = np.arange(240) // 7
    options = {
        "param_grid": {"model__fit_intercept": [True, False]},
        "cv": GroupKFold(2),
        "scoring": scoring,
    }
    with config_context(enable_metadata_routing=is_routed):
        search = GridSearchCV(create_pipeline(), **options)
        fitted = fit_clone(search, replace(sample, groups=groups))
    with config_context(enable_metadata_routing=True):
        pipeline = create_pipeline() if is_routed else create_routed_pipeline()
        plain = GridSearchCV(pipeline, **options).fit(X, y, sample_weight=WEIGHTS, groups=groups)
    assert_allclose(fitted.cv_results_["mean_test_score"], plain.cv_results_["mean_test_score"])
    assert_allclose(fitted.best_estimator_[-1].coef_, plain.best_estimator_[-1].coef_)


def test_a_search_weights_catboosts_default_score():
    X, y, sample = make_weighted_blobs()
    booster = catboost.CatBoostClassifier(
        3, random_state=0, thread_count=1, verbose=0, allow_writing_files=False
    )
    fitted = fit_clone(GridSearchCV(make_pipeline(booster), {}, cv=2), sample)
    plain = GridSearchCV(booster, {}, cv=2, scoring="accuracy").fit(X, y, sample_weight=WEIGHTS)
    assert_allclose(fitted.best_score_, plain.best_score_)


@pytest.mark.parametrize(
    "estimator", [VotingClassifier([("a", GaussianNB())]), RFECV(LogisticRegression(), cv=2)]
)
def test_a_search_weights_a_meta_estimators_default_score(estimator):
    X, y, sample = make_weighted_blobs()
    train, test = np.arange(120), np.arange(120, 240)
    fitted = fit_clone(GridSearchCV(estimator, {}, cv=[(train, test)]), sample)
    with config_context(enable_metadata_routing=True):
        plain = clone(estimator).fit(X[train], y[train], sample_weight=WEIGHTS[train])
    expected = np.average(plain.predict(X[test]) == y[test], weights=WEIGHTS[test])
    assert_allclose(fitted.best_score_, expected)


def test_a_score_without_weights_still_ranks_candidates():
    class UnweightedScore(GaussianNB):
        def score(self, X, y):
            return super().score(X, y)

    X, y, sample = make_weighted_blobs()
    with pytest.warns(UserWarning, match="sample_weight"):
        fitted = fit_clone(GridSearchCV(make_pipeline(UnweightedScore()), {}, cv=2), sample)
    with pytest.warns(UserWarning, match="sample_weight"):
        plain = GridSearchCV(UnweightedScore(), {}, cv=2).fit(X, y, sample_weight=WEIGHTS)
    assert_allclose(fitted.best_score_, plain.best_score_)


class KeywordSpy(Spy):
    def fit(self, X, y, **keywords):
        self.keywords_ = keywords
        return super().fit(X, y)


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize(
    "estimator",
    [
        KNeighborsClassifier(),
        KeywordSpy(),
        create_pipeline(KeywordSpy()),
        create_pipeline(KNeighborsClassifier()),
        GridSearchCV(create_pipeline(), {"model": [GaussianNB(), KNeighborsClassifier()]}),
        VotingClassifier([("a", GaussianNB()), ("b", KNeighborsClassifier())]),
        CalibratedClassifierCV(KNeighborsClassifier()),
        OneVsRestClassifier(KNeighborsClassifier()),
        imblearn.pipeline.make_pipeline(imblearn.under_sampling.RandomUnderSampler(), GaussianNB()),
        blockwise(KNeighborsClassifier()),
    ],
    ids=lambda x: type(x).__name__,
)
def test_estimators_that_would_ignore_weights(estimator, is_routed):
    with config_context(enable_metadata_routing=is_routed):
        assert not supports_weights(estimator)


def test_a_declined_request_is_kept():
    with config_context(enable_metadata_routing=True):
        assert not supports_weights(LogisticRegression().set_fit_request(sample_weight=False))


@pytest.mark.parametrize("params", [None, {"sample_weight": WEIGHTS}])
def test_blocks_are_weighted(params):
    X, y, sample = make_blobs() if params else make_weighted_blobs()
    model = SGDClassifier("log_loss", random_state=0)
    plain = clone(model)
    for rows in (slice(0, 120), slice(120, 240)):
        plain.partial_fit(X[rows], y[rows], np.unique(y), WEIGHTS[rows])
    assert supports_weights(incremental(model))
    assert_same_probabilities(
        fit_algorithm(incremental(model, 120), sample, params), sample, plain, X
    )
    assert_allclose(
        incremental(model, 120).fit(X, y, WEIGHTS).predict_proba(X), plain.predict_proba(X)
    )
    second = fit_algorithm(blockwise(GaussianNB(), 120), sample, params).models[0].models[1]
    assert_same_probabilities(second, sample, GaussianNB().fit(X[120:], y[120:], WEIGHTS[120:]), X)


def test_row_aligned_params_follow_the_rows_of_the_table():
    X = np.arange(8.0)[:, None]
    sample = make_sample(X, pd.Series(["a", None, "b", "a", None, "b", "a", "b"]))[
        np.array([4, 1, 2])
    ]
    params = {
        "array": X * 2,
        "items": list("stuvwxyz"),
        "series": pd.Series(X[:, 0]),
        "pair": [1, 2],
    }
    keywords = fit_algorithm(KeywordSpy(), sample, params).models[0].estimator.keywords_
    assert keywords["array"].tolist() == [[12], [4], [6]]
    assert keywords["items"] == ["y", "u", "v"]
    assert keywords["series"].to_dict() == {0: 6, 1: 2, 2: 3}
    assert keywords["pair"] == [1, 2]
    with pytest.raises(ValueError, match="has 6 values, but the data has 8 rows"):
        fit_algorithm(GaussianNB(), sample, {"sample_weight": np.ones(6)})


@pytest.mark.parametrize(
    ("estimator", "name"),
    [(create_pipeline(), "scale__sample_weight"), (C45Classifier(), "sample_weight")],
)
def test_params_equal_a_plain_fit(estimator, name):
    X, y, sample = make_blobs()
    rows = np.arange(200, 50, -1)
    plain = clone(estimator).fit(X[rows], y[rows], **{name: WEIGHTS[rows]})
    assert_same_probabilities(
        fit_algorithm(estimator, sample[rows], {name: WEIGHTS}), sample, plain, X
    )


def test_params_follow_metadata_requests():
    X, y, sample = make_blobs()
    with config_context(enable_metadata_routing=True):
        model = LogisticRegression().set_fit_request(sample_weight="cost")
        models = fit_algorithm(model, sample, {"cost": WEIGHTS})
        with pytest.raises(UserError, match="price"):
            resolve(model, params={"price": WEIGHTS})
    assert_same_probabilities(models, sample, LogisticRegression().fit(X, y, WEIGHTS), X)


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        ("c45", "depth"),
        ("blockwise(c45)", "depth"),
        (incremental(SGDClassifier()), "coef_init"),
        (LogisticRegression(), "depth"),
        (create_pipeline(), "sample_weight"),
        (GridSearchCV(create_pipeline(KNeighborsClassifier()), {}), "model__sample_weight"),
    ],
)
def test_unknown_params_are_refused(spec, name):
    with pytest.raises(UserError, match=f"does not take '{name}'"):
        resolve(spec, params={name: WEIGHTS})


def test_weights_from_two_sources_are_refused():
    algorithm = resolve(GaussianNB(), params={"sample_weight": WEIGHTS})
    with pytest.raises(UserError, match="both"):
        algorithm.family.supports_weights(algorithm.estimator)


def test_params_are_fingerprinted_without_secrets():
    def resolve_member(**params):
        return expand_grid("spy", KeywordSpy(), {}, params=params)[0]

    first = resolve_member(cost=WEIGHTS, api_key="sk-first-secret")
    assert first.secrets == {"sk-first-secret"}
    assert "first-secret" not in str(first.to_record())
    assert resolve_member(cost=WEIGHTS, api_key="sk-other-secret").fingerprint == first.fingerprint
    assert "params['cost']" in resolve_member(cost=WEIGHTS + 1).describe_changes(first.to_record())


def test_an_adapter_is_cached_for_one_dataset_and_not_pickled():
    _, _, sample = make_blobs()
    estimator = make_pipeline(GaussianNB())
    family = get_family(estimator)
    unused = pickle.dumps(family)
    adapter = family.get_adapter(estimator, sample[:50])
    assert family.get_adapter(estimator, sample[50:]) is adapter
    assert family.get_adapter(estimator, replace(sample, weights=WEIGHTS)) is not adapter
    assert pickle.dumps(family) == unused
