"""Naive Bayes: the sufficient statistics of a sample, and the fitted model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bvdask.core.family import Pass
from bvdask.core.ranges import iter_slices
from bvdask.core.table import Sample, Table
from bvdask.learners.bayes.binning import Binning, accumulate_counts
from bvdask.learners.bayes.discretisation import find_mdl_cuts
from bvdask.learners.bayes.feature_major import (
    Floats,
    Integers,
    Matrix,
    Rows,
    get_block_rows,
    get_matrix,
)
from bvdask.learners.bayes.gaussian import GaussianDensities, Moments
from bvdask.learners.bayes.models import BayesModel, BayesModels
from bvdask.learners.bayes.scores import add_table_rows, allocate_table, create_scores
from bvdask.learners.weights import WeightSummary, scale_to_row_counts


def get_weighted_rows(sample: Sample, size: int) -> tuple[Matrix, Integers, Floats]:
    """Return the matrix, class codes and weights of the first `size` rows."""
    weights = np.ones(size) if sample.weights is None else sample.weights[:size]
    return get_matrix(sample.X)[:size], sample.y[:size], weights


class NaiveStatistics(NamedTuple):
    """Sums of row weights, which merge across partitions."""

    class_counts: Floats
    slot_counts: Floats  # by class and slot of the binning
    moments: Moments | None  # None for the discretised variant
    weights: WeightSummary


@dataclass(frozen=True, eq=False)
class NaivePass(Pass):
    """The single pass: counts for the features of `binning`, and moments for the `numeric` ones."""

    binning: Binning
    numeric: Integers | None
    n_classes: int
    n_members: int = 1

    @classmethod
    def for_gaussian(cls, cardinalities: Integers, n_classes: int, n_members: int = 1) -> NaivePass:
        """The pass of the Gaussian variant."""
        numeric = np.flatnonzero(cardinalities == 0)
        return cls(Binning.from_nominal(cardinalities), numeric, n_classes, n_members)

    @classmethod
    def for_discretised(
        cls,
        matrix: Matrix,
        y: Integers,
        weights: Floats,
        cardinalities: Integers,
        n_classes: int,
        n_members: int = 1,
    ) -> NaivePass:
        """The pass of the discretised variant, whose cuts need the whole sample."""
        # A row of weight 0 must not affect the cuts.
        rows = slice(None) if weights.all() else weights > 0
        y, weights = y[rows], scale_to_row_counts(weights)[rows]
        binning = Binning.from_matrix(
            matrix, cardinalities, lambda values: find_mdl_cuts(values[rows], y, weights, n_classes)
        )
        return cls(binning, None, n_classes, n_members)

    def compute_statistics(self, matrix: Matrix, y: Integers, weights: Floats) -> NaiveStatistics:
        """The statistics of some rows, with their weights unscaled."""
        slots = np.zeros((self.n_classes, self.binning.offsets[-1]))
        if slots.size:
            for rows, codes in self.binning.iter_encoded(matrix, self.n_classes):
                accumulate_counts(codes, self.binning.offsets, y[rows], weights[rows], slots)
        class_counts = np.bincount(y, weights, self.n_classes).astype(float)
        moments = None
        if self.numeric is not None:
            moments = Moments.from_rows(matrix, y, weights, self.n_classes)
        return NaiveStatistics(class_counts, slots, moments, WeightSummary.from_weights(weights))

    def accumulate(self, part: Sample) -> NaiveStatistics:
        return self.compute_statistics(*get_weighted_rows(part, len(part)))

    def merge(self, total: NaiveStatistics, other: NaiveStatistics) -> NaiveStatistics:
        moments = total.moments and other.moments and total.moments.merge(other.moments)
        slots = total.slot_counts + other.slot_counts
        weights = total.weights.merge(other.weights)
        return NaiveStatistics(total.class_counts + other.class_counts, slots, moments, weights)

    def finish(self, total: NaiveStatistics) -> BayesModels:
        return BayesModels([NaiveBayesModel(self.binning, self.numeric, total)] * self.n_members)


class NaiveBayesModel(BayesModel):
    """A fitted naive Bayes model of either variant."""

    def __init__(self, binning: Binning, numeric: Integers | None, total: NaiveStatistics) -> None:
        n_classes, unit = len(total.class_counts), total.weights.get_unit()
        class_counts = total.class_counts / unit
        self.binning = binning
        self.prior = np.log((class_counts + 1) / (class_counts.sum() + n_classes))
        self.factors = _compute_log_factors(total.slot_counts, unit, binning)
        self.n_parameters = n_classes * (1 + int(binning.n_values.sum()))
        self.gaussians = None
        if numeric is not None and total.moments:
            self.gaussians = GaussianDensities(total.moments, numeric)
            self.prior[total.class_counts == 0] = -np.inf
            self.n_parameters += 2 * self.gaussians.mean.size

    def iter_log_scores(self, X: Rows) -> Iterator[Floats]:
        if isinstance(X, Table) and X.layout.sparse:
            X = get_matrix(X)
        if self.gaussians and not isinstance(X, Table | np.ndarray):
            for rows in iter_slices(X.shape[0], get_block_rows(1, len(self.prior))):
                scores = create_scores(self.prior, rows.stop - rows.start)
                self.gaussians.add_sparse(X[rows], scores)
                yield scores
            return
        for block, codes in self.binning.encode_test_rows(X, len(self.prior)):
            scores = create_scores(self.prior, block.shape[1])
            if len(codes):
                add_table_rows(self.factors, self.binning.offsets, codes, scores)
            if self.gaussians:
                self.gaussians.add_dense(block, scores)
            yield scores


def _compute_log_factors(slots: Floats, unit: float, binning: Binning) -> Floats:
    """Return (slot, class) Laplace-smoothed log probabilities; 0 in the slots for missing."""
    table = allocate_table(*slots.T.shape)
    missing_slots = binning.offsets[1:] - 1
    factors = np.add(slots, unit, out=table[: slots.shape[1]].T)
    factors[:, missing_slots] = 0
    totals = np.add.reduceat(factors, binning.offsets[:-1], axis=1)
    factors /= np.repeat(totals, binning.n_values + 1, axis=1)
    factors[:, missing_slots] = 1
    np.log(factors, out=factors)
    return table
