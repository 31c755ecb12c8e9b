"""Seeded random tables for the Bayes tests."""

import numpy as np
import pandas as pd

from bvdask.core.table import Sample
from tests.support import build_table


def make_sample(seed, n_rows, cardinalities, n_classes=3, missing=0.1, decimals=1):
    """Features that depend on the class and on one another; a cardinality of 0 is numeric."""
    rng = np.random.RandomState(seed)  # Its stream never changes, which stored answers rely on.
    y = rng.randint(n_classes, size=n_rows).astype(np.int32)
    matrix, shared = np.empty((n_rows, len(cardinalities))), rng.normal(size=n_rows)
    for index, count in enumerate(cardinalities):
        latent = rng.normal(size=n_classes)[y] + rng.uniform() * shared + rng.normal(size=n_rows)
        matrix[:, index] = np.floor(latent * count / 5) % count if count else latent.round(decimals)
        if index % 2:
            matrix[rng.uniform(size=n_rows) < missing, index] = np.nan
    return Sample(build_table(matrix, cardinalities), y, tuple(range(n_classes)))


def to_categorical(sample):
    """X and y as an estimator takes them, with every category and class declared."""
    X = pd.DataFrame(sample.X.matrix)
    for index, count in enumerate(sample.X.layout.cardinalities):
        if count:
            X[index] = pd.Categorical.from_codes(X[index].fillna(-1).astype(int), range(count))
    return X, pd.Categorical.from_codes(sample.y, sample.classes)
