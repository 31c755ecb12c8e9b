import pickle
import random
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import ExtraTreeClassifier

from bvdask.core.family import TrainSize
from bvdask.learners import C45Classifier, blockwise
from bvdask.learners.sklearn_adapter import SklearnFamily, get_family
from tests.learners.sklearn_adapter.samples import (
    Spy,
    fit_and_predict,
    fit_clone,
    fit_models,
    make_blobs,
    make_people,
    make_sample,
)


def test_a_fitted_warm_starting_estimator_carries_nothing_over_and_is_not_changed():
    X, y, sample = make_blobs()
    fitted_estimator = SGDClassifier(warm_start=True, n_jobs=-1).fit(-X, y)
    before = pickle.dumps(fitted_estimator)
    _, largest = get_family(fitted_estimator).fit(
        [fitted_estimator], sample, [TrainSize(50, 1), TrainSize(200, 2)]
    )
    reference = SGDClassifier(random_state=2).fit(X[:200], y[:200])
    assert_array_equal(largest.models[0].estimator.coef_, reference.coef_)
    assert pickle.dumps(fitted_estimator) == before


def test_unset_seeds_come_from_the_train_size_and_not_from_names_or_parameters():
    sample = make_blobs()[2]
    unwrapped = fit_and_predict(ExtraTreeClassifier(), sample, 100)
    assert_array_equal(
        fit_and_predict(Pipeline([("any", ExtraTreeClassifier())]), sample, 100), unwrapped
    )
    assert_array_equal(fit_and_predict(ExtraTreeClassifier(max_depth=500), sample, 100), unwrapped)
    assert (fit_and_predict(ExtraTreeClassifier(), sample, 100, seed=8) != unwrapped).any()
    assert fit_clone(ExtraTreeClassifier(random_state=0), sample).random_state == 0


def test_nested_estimators_candidates_and_splitters_each_get_a_seed_of_their_own():
    tree = ExtraTreeClassifier()
    vote = VotingClassifier([("a", tree), ("b", tree)])
    search = fit_clone(
        GridSearchCV(vote, {"b": [tree]}, cv=KFold(2, shuffle=True)), make_blobs()[2]
    )
    seeded = [search.cv, *search.best_estimator_.estimators_]
    assert len({part.random_state for part in seeded} - {None}) == 3
    assert fit_clone(GridSearchCV(tree, {}, cv=KFold(2)), make_blobs()[2]).cv.random_state is None


def test_code_that_draws_from_the_global_generator_is_seeded_and_leaves_it_as_it_was():
    class RandomSpy(Spy):
        def fit(self, X, y):
            self.random_value_ = np.random.rand()  # noqa: NPY002
            return self

    sample = make_blobs()[2]
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    first, again, other = (
        fit_clone(RandomSpy(), sample, seed=seed).random_value_ for seed in (1, 1, 2)
    )
    assert first == again != other
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


def test_nested_thread_pools_get_one_thread():
    search = GridSearchCV(RandomForestClassifier(2, n_jobs=-1), {"n_jobs": [4]}, cv=2, n_jobs=-1)
    fitted_search = fit_clone(search, make_blobs()[2])
    assert (
        fitted_search.n_jobs,
        fitted_search.estimator.n_jobs,
        fitted_search.best_estimator_.n_jobs,
    ) == (1, 1, 1)


@pytest.mark.parametrize("path", ["xgboost.XGBClassifier", "lightgbm.LGBMClassifier"])
def test_boosters_get_one_thread_and_print_nothing(path, capfd):
    package, name = path.split(".")
    model = getattr(pytest.importorskip(package), name)(n_estimators=2)
    assert fit_clone(model, make_blobs()[2]).n_jobs == 1
    assert capfd.readouterr().out == ""


class MutatingSpy(Spy):
    study_labels = "codes"

    def fit(self, X, y):
        y[:] = 0
        return super().fit(self.mutate(X), y)

    def predict(self, X):
        return super().predict(self.mutate(X))

    def mutate(self, X):
        (X.data if sparse.issparse(X) else X)[:] = 0
        return X


class FrameMutatingSpy(MutatingSpy):
    def mutate(self, X):
        assert X.pop("age").all()
        X.loc[:, "entropy"] = 0.0
        return X


@pytest.mark.parametrize("variant", ["dense", "sparse", "frame", "regression"])
def test_an_estimator_that_mutates_its_input_affects_no_other_fit(variant):
    X, y, _ = make_people() if variant == "frame" else make_blobs()
    if variant == "regression":
        sample = make_sample(X, X[:, 0], task=variant)
    else:
        sample = make_sample(sparse.csr_array(X) if variant == "sparse" else X, y)
    before = sample.X.frame(), sample.X.matrix.copy(), sample.y.copy()
    sample.X.matrix.flags.writeable = False
    for _ in range(2):
        fit_and_predict(FrameMutatingSpy() if variant == "frame" else MutatingSpy(), sample)
    assert sample.X.frame().equals(before[0])
    assert_array_equal(sample.X.matrix, before[1])
    assert_array_equal(sample.y, before[2])


def test_a_warning_is_shown_once_and_those_outside_fits_are_unaffected():
    class WarningSpy(Spy):
        def fit(self, X, y):
            warnings.warn(f"only {len(y)} rows", stacklevel=1)
            return self

    sample = make_blobs()[2]
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        for size in (50, 60, 70):
            fit_models(WarningSpy(), sample, size)
        WarningSpy().fit(None, [1])
    assert [str(warning.message) for warning in shown] == ["only 50 rows", "only 1 rows"]


def test_a_warning_is_redacted():
    class LeakingSpy(Spy):
        def fit(self, X, y):
            warnings.warn("cannot reach https://me:hunter2@example.org/x", stacklevel=1)
            return self

    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        fit_models(LeakingSpy(), make_blobs()[2])
    (warning,) = shown
    text = warnings.formatwarning(warning.message, UserWarning, __file__, 1, warning.line)
    assert "cannot reach" in text
    assert "hunter2" not in text


def get_process_state():
    generators = pickle.dumps(np.random.get_state()), random.getstate()  # noqa: NPY002
    return generators, list(warnings.filters), warnings.showwarning, get_config()


STARTED = {name: threading.Event() for name in ("first", "second")}
MAY_FINISH = {name: threading.Event() for name in STARTED}


class BlockingSpy(Spy):
    def __init__(self, name=None):
        self.name = name

    def fit(self, X, y):
        warnings.simplefilter("ignore")
        random.random()
        STARTED[self.name].set()
        assert MAY_FINISH[self.name].wait(60)
        return self


def test_overlapping_fits_leave_the_process_as_it_was():
    sample, futures = make_blobs()[2], {}
    before = get_process_state()
    with ThreadPoolExecutor(2) as pool:
        for name, started in STARTED.items():
            futures[name] = pool.submit(fit_models, BlockingSpy(name), sample)
            assert started.wait(60)
        for name, future in futures.items():  # The first to start also finishes first.
            MAY_FINISH[name].set()
            future.result()
    assert get_process_state() == before


class ConfigChecker(Spy):
    def fit(self, X, y):
        assert isinstance(X, pd.DataFrame)
        return super().fit(X, y)

    def predict(self, X):
        assert get_config()["working_memory"] == 77
        return super().predict(X)


@pytest.mark.parametrize("wrap", [clone, blockwise])
def test_the_configuration_is_captured_with_the_family(wrap):
    model = wrap(Pipeline([("scale", StandardScaler()), ("check", ConfigChecker())]))
    sample, before = make_blobs()[2], get_config()
    with config_context(transform_output="pandas", working_memory=77):
        family = pickle.loads(pickle.dumps(get_family(model)))
    (models,) = family.fit([model], sample, [TrainSize(100, 0)])
    assert models.predict(sample.X).shape == (1, 240)
    assert get_config() == before


def test_the_candidates_of_a_search_are_still_validated():
    search = GridSearchCV(SGDClassifier(), {"alpha": [-1]}, cv=2, error_score="raise")
    with pytest.raises(ValueError, match="'alpha' parameter"):
        fit_models(search, make_blobs()[2])


def test_a_subclass_does_not_inherit_a_family_which_would_bypass_its_fit():
    class OverridingTree(C45Classifier):
        study_labels = "codes"

        def fit(self, X, y):
            return super().fit(X, np.zeros_like(y))

    assert not isinstance(get_family(C45Classifier()), SklearnFamily)
    assert set(fit_and_predict(OverridingTree(), make_people()[2])) == {"no"}


def test_different_estimators_have_different_families():
    models = [SGDClassifier(), SGDClassifier(alpha=1), Pipeline([("a", StandardScaler())])]
    assert len({get_family(clone(model)) for model in models}) == 3


def test_nested_catboost_predicts_with_one_thread(monkeypatch):
    catboost = pytest.importorskip("catboost")
    predict, thread_counts = catboost.CatBoost._base_predict, []

    def record_threads(self, *arguments):
        thread_counts.append(arguments[4])
        return predict(self, *arguments)

    monkeypatch.setattr(catboost.CatBoost, "_base_predict", record_threads)
    _, _, sample = make_blobs()
    models = fit_models(make_pipeline(catboost.CatBoostClassifier(2)), sample)
    models.predict_responses(sample.X, ["probability"])
    assert thread_counts == [1, 1]
