import subprocess
import sys

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.feature_selection import f_classif
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from bvdask import UserError
from bvdask.algorithms import BUILT_IN, resolve
from bvdask.core.family import TrainSize
from bvdask.core.table import Sample
from bvdask.datasets import open_source
from tests.learners.sklearn_adapter.samples import make_people
from tests.support import build_table, require_mirror


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_built_in_learns_a_nominal_column(name):
    algorithm, sample = resolve(name), make_people()[2]
    (models,) = algorithm.family.fit([algorithm.estimator], sample, [TrainSize(300, 0)])
    assert algorithm.name == name
    assert (models.predict(sample.X) == sample.y).mean() > 0.9


def test_built_ins_differ_and_take_parameters():
    assert len({resolve(name).fingerprint for name in BUILT_IN}) == len(BUILT_IN)
    tree = resolve("c45_unpruned( min_leaf = 5 )")
    assert (tree.name, tree.estimator.prune, tree.estimator.min_leaf) == (
        "c45_unpruned(min_leaf=5)",
        False,
        5,
    )


def test_importing_the_package_does_not_import_numpy():
    program = "import sys, bvdask.algorithms; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_values_are_literals_containers_and_nested_specs():
    algorithm = resolve(
        """my search = sklearn.model_selection.RandomizedSearchCV(
            sklearn.pipeline.Pipeline([
                ("k", sklearn.feature_selection.SelectKBest(sklearn.feature_selection.f_classif)),
                ("svm", sklearn.svm.SVC(class_weight={"a=b": 2}, coef0=-1e-3)),
            ]),
            {"svm__C": scipy.stats.loguniform(1, 10)},
            cv=sklearn.model_selection.KFold(2, shuffle=True), error_score=numpy.nan)"""
    )
    search = algorithm.estimator
    assert algorithm.name == "my search"
    assert search.estimator["k"].score_func is f_classif
    assert (search.estimator["svm"].class_weight, search.estimator["svm"].coef0) == (
        {"a=b": 2},
        -1e-3,
    )
    assert search.param_distributions["svm__C"].args == (1, 10)
    assert search.cv.shuffle
    assert np.isnan(search.error_score)


@pytest.mark.parametrize(
    "template",
    [
        "os.mkdir({})",
        "sklearn.svm.SVC(C=os.mkdir({}))",
        "sklearn.svm.SVC(C=[os.mkdir({}) for _ in 'a'])",
        "sklearn.svm.SVC(**dict(C=os.mkdir({})))",
        "__import__('os').mkdir({})",
        "builtins.open({}, 'w')",
        "logging.FileHandler({})",
        "sklearn.datasets.get_data_home({})",
        "sklearn.preprocessing.FunctionTransformer(os.mkdir, kw_args={})",
        "sklearn.preprocessing.FunctionTransformer(lambda X: {})",
    ],
)
def test_a_spec_calls_nothing_but_estimators(template, tmp_path):
    with pytest.raises(UserError, match="A spec cannot hold"):
        resolve(template.format(repr(str(tmp_path / "made"))))
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("c54", "Unknown algorithm 'c54'. Did you mean c45"),
        ("", "cannot be read"),
        ("sklearn.svm.SVC(C=", "cannot be read"),
        ("sklearn.svm.SVX()", "sklearn.svm.SVX cannot be imported"),
        ("nowhere.Model()", "No module named 'nowhere'"),
        ("sklearn.svm.SVC(c=1)", "unexpected keyword argument 'c'"),
        ("sklearn.svm.SVC(kernel=rbf)", "'rbf'.*need quotes"),
        ("c45(minleaf=5)", "no parameter 'minleaf'. Did you mean min_leaf"),
        ("c45(5)", "by name"),
        ("c45(confidence=7)", "'confidence'.*Got 7"),
        ("bagging(min_leaf=3)", "Did you mean estimator__min_leaf"),
        ("model.py", "model.py:model"),
        ("absent.py:model", "no file"),
        ("3", "not a scikit-learn estimator"),
        (make_pipeline(StandardScaler(), SVC(C=-1)), "'C' parameter of SVC.*Got -1"),
        (Ridge(), "Ridge is a regressor.*--task regression"),
        (KMeans(), "not a classifier"),
        (make_pipeline(StandardScaler()), "cannot predict"),
        (SVC, r"is a class.*SVC\(\)"),
    ],
    ids=str,
)
def test_errors_name_the_cause(spec, message):
    with pytest.raises(UserError, match=message):
        resolve(spec)


def test_a_classifier_is_refused_for_regression():
    assert resolve(Ridge(), task="regression").name == "Ridge"
    with pytest.raises(UserError, match="is a classifier"):
        resolve("c45", task="regression")


def test_what_only_looks_invalid_is_accepted():
    class Tuned(SVC):
        def fit(self, X, y):
            return SVC.fit(self.set_params(C=len(y)), X, y)

    assert resolve(Tuned(C="auto")).settings["C"] == "'auto'"
    placeholder = GridSearchCV(Pipeline([("last", None)]), {"last": [SVC()]})
    assert resolve(placeholder).settings["estimator__steps"] == "[['last', None]]"


def test_the_estimator_is_an_unfitted_clone():
    model = LogisticRegression().fit([[0], [1]], [0, 1])
    assert not hasattr(resolve(model, name="mine").estimator, "coef_")


def test_long_default_names_are_short_and_distinct():
    spec = (
        "sklearn.ensemble.RandomForestClassifier(criterion='entropy', n_estimators=5, max_depth={})"
    )
    names = {resolve(spec.format(depth)).name for depth in (2, 3)}
    assert [len(name) for name in names] == [60, 60]


@pytest.mark.parametrize("name", ["bagging", "adaboost"])
def test_the_ensembles_grow_real_trees_on_a_board_like_connect_4s(name):
    """Weights that sum to 1 would give single leaves; codes taken for numbers, two-way tests."""
    board = np.random.default_rng(0).integers(3, size=(3000, 42))
    y = ((board[:, 0] == 1) & (board[:, 20] == 1) | (board[:, 41] == 1)).astype(np.int32)
    sample = Sample(build_table(board * 1.0, np.full(42, 3)), y, ("loss", "win"))
    algorithm = resolve(name)
    (models,) = algorithm.family.fit([algorithm.estimator], sample[:2000], [TrainSize(2000, 0)])
    assert (models.predict(sample[2000:].X) == y[2000:]).all()
    assert models.sizes == [10 * (1 + 3 + 2 * (3 + 3))]  # Ten trees, each of the one right shape.


@pytest.mark.parametrize("name", ["bagging", "adaboost"])
def test_the_ensembles_beat_one_tree_on_connect_4(name):
    require_mirror()
    dataset = open_source("connect-4")
    sample = dataset.take(np.random.default_rng(0).permutation(dataset.n_rows)[:16_000])
    sizes, errors = [], []
    for algorithm in (resolve(name), resolve("c45")):
        (models,) = algorithm.family.fit([algorithm.estimator], sample[:8000], [TrainSize(8000, 0)])
        sizes += models.sizes
        errors.append((models.predict(sample[8000:].X) != sample.y[8000:]).mean())
    assert sizes[0] > 5 * sizes[1] > 2000
    assert errors[0] < errors[1] - 0.01


def test_built_in_learners_avoid_the_slowest_imports():
    program = (
        "import sys; from bvdask.algorithms import resolve;"
        "[resolve(name).family for name in ('c45', 'multiboost', 'naive_bayes')];"
        "assert not {'sklearn.metrics', 'scipy.stats'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_importing_the_package_exposes_its_subpackages():
    program = "import bvdask; bvdask.algorithms.BUILT_IN; assert not hasattr(bvdask, 'nothing')"
    subprocess.run([sys.executable, "-c", program], check=True)
