"""Each family's responses equal those of its members' separate fits, with and without weights."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from bvdask import learners
from bvdask.core.family import TrainSize
from bvdask.datasets import from_memory
from tests.learners.bayes.tables import make_sample, to_categorical

METHODS = {"probability": "predict_proba", "decision_value": "decision_function"}
FAMILIES = {
    "trees": [
        learners.C45Classifier(),
        learners.C45Classifier(prune=False, min_leaf=1),
        learners.MultiBoostClassifier(random_state=0),
        learners.MultiBoostClassifier(1, restarts=False, random_state=0),
    ],
    "gaussian": [learners.NaiveBayesClassifier()],
    "discretised": [learners.NaiveBayesClassifier(discretise=True)],
    "kdb": [learners.KDBClassifier(1), learners.KDBClassifier(3, selective=True)],
    "svm": [
        learners.GaussianSVM(),
        learners.ECOCClassifier(n_columns=9, bootstrap=True, random_state=0),
        learners.ECOCClassifier(n_columns=9, decoding="hamming", random_state=0),
    ],
    "network": [learners.LevenbergMarquardtNetwork(2, 4, random_state=0)],
}


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr("bvdask.learners.trees.family.PROBABILITY_BLOCK_VALUES", 1)
    monkeypatch.setattr("bvdask.learners.ecoc.ensembles._BLOCK_VALUES", 50_000)
    monkeypatch.setattr("bvdask.learners.bayes.feature_major.get_block_rows", lambda *_: 250)


def assert_family_equals_estimators(members, sample, size, X, y):
    (family,) = {member.study_family() for member in members}
    (models,) = family.fit(members, sample, [TrainSize(size, 0)])
    names = set().union(*map(family.get_responses, members))
    outputs = models.predict_responses(sample.X, names)
    assert_array_equal(outputs["prediction"], models.predict(sample.X))
    params = {} if sample.weights is None else {"sample_weight": sample.weights[:size]}
    for index, member in enumerate(members):
        fitted, codes = (
            clone(member).fit(X[:size], y[:size], **params),
            outputs["prediction"][index],
        )
        assert_array_equal(codes, fitted.predict(X))
        for name in family.get_responses(member):
            actual, expected = outputs[name][index], getattr(fitted, METHODS[name])(X)
            expected = np.c_[-expected, expected] if expected.ndim == 1 else expected
            assert_allclose(actual, expected, atol=1e-6)  # Responses are float32.
            assert_allclose(actual[np.arange(len(codes)), codes], actual.max(axis=1), atol=2e-6)
        assert_allclose(outputs["probability"][index].sum(axis=1), 1, atol=1e-6)
    for name in names:
        assert_array_equal(models.predict_responses(sample.X, [name])[name], outputs[name])
    assert models.predict_responses(sample.X[:0], names)["probability"].shape[1] == 0


@pytest.mark.parametrize("members", FAMILIES.values(), ids=FAMILIES)
def test_a_family_declares_what_its_members_have(members):
    for member in members:
        family = member.study_family()
        expected = {name for name, method in METHODS.items() if hasattr(member, method)}
        assert family.get_responses(member) == expected
        assert family.supports_weights(member) == has_fit_parameter(member, "sample_weight")


@pytest.mark.parametrize("members", FAMILIES.values(), ids=FAMILIES)
@pytest.mark.parametrize(("n_classes", "size"), [(2, 1), (2, 150), (4, 3), (4, 150)])
def test_responses_equal_those_of_separate_fits(members, n_classes, size):
    sample = make_sample(0, 600, [0, 0, 4, 3], n_classes)
    assert_family_equals_estimators(members, sample, size, *to_categorical(sample))


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "kdb"])
@pytest.mark.parametrize("scale", [1, 1e-4, 1000])
def test_weighted_responses_equal_those_of_separate_fits(name, scale):
    weights = scale * np.random.default_rng(0).integers(4, size=300).astype(float)
    sample = replace(make_sample(1, 300, [0, 0, 4, 3]), weights=weights)
    assert_family_equals_estimators(FAMILIES[name], sample, 150, *to_categorical(sample))


@pytest.mark.parametrize("name", ["trees", "gaussian", "kdb"])
def test_sparse_responses_equal_those_of_separate_fits(name, tmp_path):
    X = np.random.default_rng(0).poisson(0.5, (600, 6)).astype(float)
    y = (X[:, :3].sum(axis=1) % 3).astype(int)
    sample = from_memory(sparse.csr_array(X), y, tmp_path / "data.zarr").take(np.arange(600))
    assert_family_equals_estimators(FAMILIES[name], sample, 150, X, y)
