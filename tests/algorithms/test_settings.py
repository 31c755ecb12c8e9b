import linecache
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy.stats import loguniform
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import KFold, RandomizedSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler
from sklearn.svm import SVC

from bvdask.algorithms import expand_grid, resolve

CELL = """
from functools import cache
from numpy.random import rand
from scipy.stats import uniform
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.model_selection import RandomizedSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
OFFSET = 1
@cache
def helper(n, power=2):
    return n**power + OFFSET
class Base(TransformerMixin, BaseEstimator):
    def transform(self, X):
        return X * helper(3) + rand()
class Step(Base):
    SCALE = 4
    def __init__(self, words=frozenset({"a", "b", "c"})):
        self.words = words
    @property
    def ready(self):
        return self.words in {"x", "y", "z"}
    def fit(self, X, y):
        super().fit(X, [label + 5 for label in y])
        return self
grid = {"gaussiannb__var_smoothing": uniform(0, 1)}
model = RandomizedSearchCV(make_pipeline(Step(), GaussianNB()), grid)
"""


def resolve_cell(source):
    """Run code as a notebook does: its source is in linecache, and in no file."""
    scope, filename = {"__name__": "__main__"}, f"<cell {hash(source)}>"
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    exec(compile(source, filename, "exec"), scope)
    return resolve(scope["model"])


def get_changed_keys(before, after):
    assert (before.fingerprint == after.fingerprint) == (before.settings == after.settings)
    return {key for key, _ in before.settings.items() ^ after.settings.items()}


def test_a_fingerprint_is_the_same_in_another_process_with_another_hash_seed(tmp_path):
    program = f"{CELL}\nfrom bvdask.algorithms import resolve\nprint(resolve(model).fingerprint)"
    environment = {**os.environ, "PYTHONHASHSEED": "1"}
    (script := tmp_path / "cell.py").write_text(program)
    printed = subprocess.check_output([sys.executable, script], env=environment, text=True)
    assert printed.strip() == resolve_cell(CELL).fingerprint


def test_comments_line_shifts_and_a_pickle_round_trip_change_nothing():
    first = resolve_cell(CELL)
    shifted = "\n\n# A note.\n" + CELL.replace(
        "        return self\n", "\n        return self  # .\n"
    )
    assert not get_changed_keys(first, resolve_cell(shifted))
    assert not get_changed_keys(first, resolve(pickle.loads(first.serialize())))


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ("label + 5", "label + 6", "source of Step"),
        ("SCALE = 4", "SCALE = 5", "source of Step"),
        ('"z"', '"w"', "source of Step.ready"),
        ("X * helper", "X / helper", "source of Base"),
        ("n**power", "n * power", "source of helper"),
        ("power=2", "power=3", "source of helper"),
        ("OFFSET = 1", "OFFSET = 2", "value of OFFSET"),
        ("uniform(0, 1)", "uniform(0, 2)", "param_distributions"),
        ("Step(), ", "Step('q'), ", "estimator__step__words"),
    ],
)
def test_a_change_in_the_users_code_is_named(old, new, key):
    assert get_changed_keys(resolve_cell(CELL), resolve_cell(CELL.replace(old, new))) == {key}


def test_threads_and_verbosity_are_irrelevant():
    verbose_model = make_pipeline(RandomForestClassifier(n_jobs=4, verbose=2), verbose=True)
    assert not get_changed_keys(
        resolve(make_pipeline(RandomForestClassifier())), resolve(verbose_model)
    )


def create_scaled_pipeline(factor):
    return make_pipeline(FunctionTransformer(lambda X: X * factor), SVC())


def create_search(**options):
    return RandomizedSearchCV(SVC(), {"C": loguniform(1, 2)}, **options)


@pytest.mark.parametrize(
    ("create_model", "first", "second"),
    [
        (lambda x: SVC(C=x), 1.0, 1.0 + 1e-15),
        (lambda x: SVC(class_weight={x: 2}), 1, "1"),
        (lambda x: SVC(random_state=np.random.RandomState(x)), 1, 2),
        (lambda x: GaussianNB(priors=np.eye(5000)[x]), 2500, 2501),
        (lambda x: make_pipeline(x(), SVC()), StandardScaler, MinMaxScaler),
        (lambda x: make_pipeline(FunctionTransformer(x), SVC()), np.sin, np.cos),
        (create_scaled_pipeline, 2, 3),
        (lambda x: create_search(cv=KFold(x)), 2, 3),
        (lambda x: create_search(scoring=make_scorer(f1_score, pos_label=x)), "a", "b"),
    ],
)
def test_any_parameter_counts(create_model, first, second):
    assert not get_changed_keys(resolve(create_model(first)), resolve(create_model(first)))
    assert get_changed_keys(resolve(create_model(first)), resolve(create_model(second)))


def test_docstrings_annotations_and_formatting_change_nothing():
    edited = CELL.replace(
        "def helper(n, power=2):", 'def helper(\n n: int, power=2\n):\n    "Doc."'
    )
    edited = edited.replace('{"x", "y", "z"}', "({'x',\n'y', 'z',})")
    assert not get_changed_keys(resolve_cell(CELL), resolve_cell(edited))


VERSIONED = """
from dataclasses import dataclass, field
from enum import Enum
from sklearn.naive_bayes import GaussianNB
class Mode(Enum):
    FAST = 1
@dataclass
class Options:
    depths: list = field(default_factory=list)
class Model(GaussianNB):
    def fit(self, X, y):
        import math
        from os import path
        self.note_ = f"{Mode.FAST!r:>4} {[*Options().depths]}", {k: v for k, v in X if not k}
        return super().fit(X, y)
model = Model()
"""


def test_a_fingerprint_is_the_same_in_every_python_version():
    """The value is from Python 3.14, and CI also runs this test on 3.15."""
    assert resolve_cell(VERSIONED).fingerprint == "e21db68d4749ea28"


def test_lambdas_on_one_line_are_told_apart():
    source = "from sklearn.svm import SVC\n"
    source += "f = [lambda a, b: a, lambda a, b: {}]\nmodel = SVC(kernel=f[{}])"
    assert not get_changed_keys(
        resolve_cell(source.format("b", 0)), resolve_cell(source.format("-b", 0))
    )
    assert get_changed_keys(
        resolve_cell(source.format("b", 1)), resolve_cell(source.format("-b", 1))
    ) == {"kernel"}


def test_a_global_that_shares_a_local_variables_name_is_irrelevant():
    assert not get_changed_keys(
        resolve_cell(CELL), resolve_cell(f"X = label = words = [1]\n{CELL}")
    )


def test_code_without_source_is_fingerprinted_by_name():
    kernels = [eval(f"lambda a, b: {body}", {"__name__": "__main__"}) for body in "ab"]
    assert not get_changed_keys(*(resolve(SVC(kernel=kernel)) for kernel in kernels))
    assert len({member.name for member in expand_grid("s", SVC(), {"kernel": kernels})}) == 2


def create_library_class(constructor):
    """Return one release's version of a library's estimator."""
    scope = {"__name__": "sklearn.release", "GaussianNB": GaussianNB}
    body = "vars(self).update(locals()); del self.self"
    exec(f"class Model(GaussianNB):\n def __init__(self, {constructor}): {body}", scope)
    return scope["Model"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({}, {}, ""),
        ({"depth": 1}, {"depth": 1}, ""),
        ({"depth": 2}, {"depth": 2}, ""),
        ({"depth": 3}, {}, "depth was 3 and is now 2"),
        ({}, {"depth": 3}, "depth was 1 and is now 3"),
        ({}, {"added": 1}, "added was unset and is now 1"),
    ],
)
def test_a_library_upgrade_is_no_change_by_itself(old, new, expected):
    record = resolve(create_library_class("depth=1, removed=0")(**old)).to_record()
    algorithm = resolve(create_library_class("depth=2, added=0")(**new))
    assert algorithm.describe_changes(record) == expected
