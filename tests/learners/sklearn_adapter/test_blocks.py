import weakref

import cloudpickle
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.linear_model import LinearRegression, LogisticRegression, SGDClassifier, SGDRegressor
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

from bvdask import UserError
from bvdask.algorithms import resolve
from bvdask.core.family import TrainSize
from bvdask.learners import C45Classifier, blockwise, incremental
from bvdask.learners.sklearn_adapter import blocks
from tests.learners.sklearn_adapter.samples import (
    fit_and_predict,
    fit_models,
    make_blobs,
    make_people,
    make_sample,
)

ensemble = pytest.importorskip("dask_ml.ensemble")


def test_incremental_is_partial_fit_on_each_block_though_the_first_lack_a_class():
    X, y, sample = make_blobs(absent="fraud")
    loop = SGDClassifier(random_state=7, class_weight={"fraud": 3})
    for start in range(0, 240, 70):
        loop.partial_fit(X[start : start + 70], y[start : start + 70], classes=np.unique(y))
    model = incremental(SGDClassifier(class_weight={"fraud": 3}), block_rows=70)
    assert_array_equal(fit_and_predict(model, sample), loop.predict(X))
    assert_array_equal(incremental(loop, 70).fit(X, y).predict(X), loop.predict(X))


@pytest.mark.parametrize(
    ("sample", "size"), [(make_people, 300), (lambda: make_blobs(absent="ok"), 90)]
)
def test_incremental_encodes_and_counts_classes_from_its_whole_sample(sample, size):
    sample = sample()[2]
    model = GaussianNB(var_smoothing=0)  # Its smoothing would depend on the last block.
    whole = fit_models(model, sample, size).models[0].estimator
    parts = fit_models(incremental(model, block_rows=7), sample, size).models[0].estimator
    assert_allclose(parts.theta_, whole.theta_)
    assert_allclose(parts.var_, whole.var_)


def test_blockwise_votes_as_dask_ml_does():
    X, y, sample = make_blobs((0, 1, 2), absent=1)
    tree = DecisionTreeClassifier(random_state=0)
    reference = ensemble.BlockwiseVotingClassifier(tree, classes=[0, 1, 2])
    reference.fit(da.from_array(X, (45, 3)), da.from_array(y, 45))
    assert_array_equal(fit_and_predict(blockwise(tree, 45), sample), reference.predict(X))
    assert_array_equal(blockwise(tree, 45).fit(X, y).predict(X), reference.predict(X))


def test_a_block_of_one_class_votes_for_it():
    X, y = np.arange(12.0)[:, None], list("bbbbbbbbaacc")
    model = blockwise(LogisticRegression(), 4)
    assert (
        set(fit_and_predict(model, make_sample(X, y))) == set(model.fit(X, y).predict(X)) == {"b"}
    )


def test_blockwise_c45_keeps_its_nominal_columns():
    sample = make_people()[2]
    trees = [fit_models(C45Classifier(), sample[start : start + 100]) for start in (0, 100, 200)]
    models = cloudpickle.loads(
        cloudpickle.dumps(fit_models(blockwise(C45Classifier(), 100), sample))
    )
    assert models.sizes == [sum(tree.sizes[0] for tree in trees)]
    assert_array_equal(models.predict(sample.X), sum(x.predict(sample.X) for x in trees) >= 2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model", [blockwise(LinearRegression()), incremental(GaussianNB())], ids=str
)
def test_scikit_learns_checks(model):
    check_estimator(model)


def test_regressors():
    X = make_blobs()[0]
    y = X[:, 0] * X[:, 1]
    sample = make_sample(X, y, task="regression")
    halves = [LinearRegression().fit(X[rows], y[rows]) for rows in (slice(120), slice(120, 240))]
    mean = np.mean([half.predict(X) for half in halves], axis=0)
    assert_allclose(fit_and_predict(blockwise(LinearRegression(), 120), sample), mean)
    loop = SGDRegressor(random_state=7).partial_fit(X[:120], y[:120]).partial_fit(X[120:], y[120:])
    assert_allclose(fit_and_predict(incremental(SGDRegressor(), 120), sample), loop.predict(X))
    assert is_regressor(blockwise(LinearRegression()))
    assert is_classifier(clone(incremental(GaussianNB())))


@pytest.mark.parametrize("wrap", [incremental, blockwise])
def test_blocks_are_released_during_the_fit(wrap):
    sample, live_blocks, live_counts = make_people()[2], weakref.WeakSet(), []

    class LazyBlocks:
        def __len__(self):
            return 10

        def __getitem__(self, index):
            block = sample[30 * index : 30 * index + 30]
            live_blocks.add(block.X)
            live_counts.append(len(live_blocks))
            return block

    model = wrap(GaussianNB(), 30)
    model.study_family().fit_blocks([model], LazyBlocks(), TrainSize(300, 0))
    assert 1 <= max(live_counts) <= 2


def test_working_memory_depends_on_the_block_and_not_the_sample():
    layout = make_people()[2].X.layout
    for model in (incremental(GaussianNB(), 1000), blockwise(GaussianNB(), 1000)):
        small, large = (
            model.study_family().footprint([model], layout, 2, n) for n in (1000, 10**8)
        )
        assert small.working == large.working


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("incremental(sklearn.svm.SVC)", "partial_fit"),
        ("blockwise(c45, block_rows=0)", "'block_rows'.*Got 0"),
        ("blockwise(sklearn.svm.SVR)", "is a regressor"),
    ],
)
def test_invalid_specs_are_rejected(spec, message):
    with pytest.raises(UserError, match=message):
        resolve(spec)


def test_without_dask_ml_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setattr(blocks, "find_spec", lambda name: None)
    with pytest.raises(UserError, match="pip install dask-ml"):
        resolve("incremental(sklearn.naive_bayes.GaussianNB)")
    assert resolve("blockwise(c45)").family.block_rows == blocks.BLOCK_ROWS
