"""Seeded tables for the oracle. They use RandomState, whose streams NumPy never changes."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bvdask.core.table import Sample
from tests.support import build_table


class Problem(NamedTuple):
    """The first `n_train` rows are for training, and all are predicted."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    cardinalities: list
    n_classes: int
    n_train: int

    def fit(self, estimator):
        nominal = {index: count for index, count in enumerate(self.cardinalities) if count}
        y = pd.Categorical(self.y[: self.n_train], range(self.n_classes))
        estimator.set_params(nominal=nominal)
        return estimator.fit(self.X[: self.n_train], y, self.weights[: self.n_train])

    def to_sample(self):
        table = build_table(self.X, np.array(self.cardinalities))
        return Sample(table, self.y.astype(np.int32), tuple(range(self.n_classes)))


NUMERIC = {
    "continuous": lambda z: z.round(5),
    "rounded": lambda z: z.round(1),
    "few": lambda z: z.round(),
    "flag": lambda z: (z > 1) * 1.0,
    "mostly_zero": lambda z: (np.maximum(z - 0.7, 0) * 40).round(),
    "crowded": lambda z: (z * 400).round() * 3e-6,  # neighbours within J48's gap of 1e-5
    "huge": lambda z: (z * 100).round() * 1e12,
    "constant": lambda z: z * 0,
}


def make_problem(seed, rows, kinds, n_classes=3, missing=0.0, weights="unit", noise=0.5):
    """A table whose columns are each a key of NUMERIC or a number of nominal values."""
    rng = np.random.RandomState(seed)
    n = rows + min(rows, 500) + 20
    X, signal = np.empty((n, len(kinds))), rng.normal(size=n) * noise
    for index, kind in enumerate(kinds):
        if kind in NUMERIC:
            effect = rng.normal(size=n)
            X[:, index] = NUMERIC[kind](effect)
        else:
            X[:, index] = codes = (rng.uniform(size=n) ** 2 * kind).astype(int)
            effect = rng.normal(size=kind)[codes]
        signal += effect * rng.uniform() * np.where(signal > 0.5, -1, 1)
        X[rng.uniform(size=n) < missing * (rng.uniform() < 0.7), index] = np.nan
    y = signal.argsort().argsort() * n_classes // n
    row_weights = {
        "unit": np.ones(n),
        "counts": rng.poisson(1, n) + (np.arange(n) < 2) * 1.0,
        "smooth": rng.exponential(size=n) + (np.arange(n) < 1),
        "extreme": 10 ** rng.uniform(-8, 2, n) + (np.arange(n) < 1),
    }[weights]
    cardinalities = [0 if kind in NUMERIC else kind for kind in kinds]
    return Problem(X, y, row_weights, cardinalities, n_classes, rows)


def make_random_problem(seed):
    rng = np.random.RandomState(seed)
    kinds = [*NUMERIC, "continuous", "rounded", 1, 2, 2, 3, 3, 5, 12, 40, 700]
    return make_problem(
        seed,
        rows=int(2 ** rng.uniform(2, 11.5)),
        kinds=[kinds[index] for index in rng.randint(len(kinds), size=rng.randint(1, 10))],
        n_classes=int(rng.choice([2, 2, 3, 5, 12])),
        missing=rng.choice([0, 0, 0.05, 0.5]),
        weights=rng.choice(["unit", "unit", "counts", "smooth", "extreme"]),
        noise=rng.choice([0.05, 0.5, 1.5]),
    )


def make_staircase(rows):
    """Blocks of alternating class along one column, which grow a chain of splits."""
    X = np.arange(rows, dtype=float)[:, None]
    return Problem(X, np.arange(rows) // 30 % 2, np.ones(rows), [0], 2, rows)


def make_problem_with_values(count):
    """A column of exactly `count` distinct values; missing values take the rank after the last."""
    table = make_problem(count, 2 * count, ["continuous", "rounded"], 2, noise=0.1)
    table.X[:, 0] = table.X[:, 0].argsort().argsort() * count // len(table.X)
    table.X[:count, 0], table.X[count::50, 0] = np.arange(count), np.nan
    return table


SHAPES = {
    **{
        f"{n:,} values": lambda n=n: make_problem_with_values(n) for n in (255, 256, 65_535, 65_536)
    },
    "packed features": lambda: make_problem(
        10, 6000, [2, "flag", 3, 4, 1, "constant", 5] * 4, 4, 0, "extreme"
    ),
    "over 65,536 values": lambda: make_problem(1, 90_000, ["continuous", "rounded"], noise=0.1),
    "many-valued": lambda: make_problem(2, 3000, [1500, 950, 300, "rounded", 3], missing=0.1),
    "all many-valued": lambda: make_problem(3, 200, [70, 90], noise=0.05),
    "200 classes": lambda: make_problem(4, 4000, ["continuous", "few", 6], 200, 0.05, noise=0.02),
    "half missing": lambda: make_problem(5, 3000, ["rounded", 4, "continuous", 2] * 3, missing=0.5),
    "wide": lambda: make_problem(6, 300, ["continuous", "flag", 3] * 100),
    "large nodes": lambda: make_problem(7, 20_000, ["huge", "rounded", 400, "flag", "continuous"]),
    "large nodes, with missing values and near ties": lambda: make_problem(
        8, 12_000, ["huge", "rounded", "mostly_zero", "continuous"], 2, 0.02, "extreme"
    ),
    "row by row": lambda: make_problem(9, 3000, ["continuous", "crowded"] * 2, 30, 0.05, "smooth"),
    "deep": lambda: make_staircase(6000),
}
