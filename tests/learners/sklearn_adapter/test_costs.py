import pickle
import tracemalloc

import numpy as np
import pytest
from sklearn.ensemble import BaggingClassifier, GradientBoostingClassifier, RandomForestClassifier
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from bvdask.core.table import Sample
from bvdask.learners import ObliqueTreeClassifier
from bvdask.learners.sklearn_adapter import get_family
from tests.learners.sklearn_adapter.samples import Spy, fit_models, make_blobs, make_sample
from tests.support import build_table


@pytest.mark.parametrize(
    ("model", "size"),
    [
        (DecisionTreeClassifier(max_depth=1), 3),
        (RandomForestClassifier(4, max_depth=1), 12),
        (GradientBoostingClassifier(n_estimators=2, max_depth=1), 18),
        (make_pipeline(StandardScaler(), LogisticRegression()), 12),
        (Spy(), np.nan),
    ],
)
def test_a_models_size_is_its_nodes_or_parameters(model, size):
    np.testing.assert_equal(fit_models(model, make_blobs()[2]).sizes, [size])


@pytest.fixture(scope="module")
def noise():
    rng = np.random.default_rng(0)
    return make_sample(rng.normal(size=(800, 20)), rng.integers(2, size=800))


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(20),
        BaggingClassifier(),
        KNeighborsClassifier(),
        SVC(),
        GaussianProcessClassifier(optimizer=None),
    ],
    ids=str,
)
def test_a_footprint_bounds_what_a_fit_on_noise_takes_without_being_far_above_it(model, noise):
    footprint = get_family(model).footprint([model], noise.X.layout, 2, len(noise))
    tracemalloc.start()
    models = fit_models(model, noise)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    model_bytes = len(pickle.dumps(models))
    assert model_bytes <= footprint.models <= 8 * model_bytes
    assert peak <= footprint.working + footprint.models


def test_the_oblique_trees_footprint_counts_its_one_hot_columns():
    codes = np.random.default_rng(0).integers(20, size=(8000, 10))
    y = (codes.sum(axis=1) > 95).astype(np.int32)
    sample, model = (
        Sample(build_table(codes * 1.0, np.full(10, 20)), y, (0, 1)),
        ObliqueTreeClassifier(),
    )
    footprint = get_family(model).footprint([model], sample.X.layout, 2, len(sample))
    fit_models(model, sample[:100])  # Compiles.
    tracemalloc.start()
    fit_models(model, sample)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= sum(footprint) <= 3 * peak
