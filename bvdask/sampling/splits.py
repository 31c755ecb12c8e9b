"""One run's test folds and training samples: the engine's interface to a protocol."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bvdask.core.schema import NO_CODE, get_code_dtype
from bvdask.sampling.permutation import FeistelPermutation, Permutation, RowIndices
from bvdask.sampling.seeds import Purpose, derive_stream


class FoldIndices(NamedTuple):
    train: NDArray[np.integer]
    test: NDArray[np.integer]


class Split(ABC):
    """A fold's *pool* is the ordered rows that it may train on; a sample is a prefix of it."""

    folds: int
    pool_size: int
    """The size of the smallest pool."""
    paired_size: int = 0
    """Up to this size, a fold's sample and the next one's are disjoint and both avoid the fold."""

    @abstractmethod
    def get_test_folds(self, start: int, stop: int) -> NDArray[np.integer]:
        """The fold that tests each of these rows; -1 for none."""

    @abstractmethod
    def get_sample_rows(self, fold: int, stop: int, start: int = 0) -> RowIndices:
        """The rows of rank `start` to `stop` in a fold's pool."""

    @abstractmethod
    def get_pool_ranks(self, start: int, stop: int) -> list[tuple[RowIndices, RowIndices]]:
        """For each fold, rows of this range (counted from `start`) and their ranks in its pool.

        Rows outside the pool are left out or have a rank beyond it.
        """

    def get_fit_order(self, fold: int, size: int) -> RowIndices | None:
        """An index into the sample, if an estimator gets it in another order than the pool's."""
        return None

    def get_training_rows(self, fold: int, size: int) -> RowIndices:
        """A sample, in the order in which an estimator gets it."""
        rows, order = self.get_sample_rows(fold, size), self.get_fit_order(fold, size)
        return rows if order is None else rows[order]


class PermutationSplit(Split):
    """Fold f tests positions `edges[f:f + 2]` of a permutation, and trains on those after."""

    def __init__(self, permutation: Permutation, edges: Sequence[int]) -> None:
        self._permutation, self._edges = permutation, list(edges)
        lengths = np.diff(edges)
        self.folds = len(lengths)
        self.pool_size = permutation.row_count - int(lengths.max())
        self.paired_size = int(lengths.min()) if self.folds >= 3 else 0

    def get_test_folds(self, start: int, stop: int) -> NDArray[np.integer]:
        positions = self._permutation.get_positions(np.arange(start, stop))
        fold = np.zeros(stop - start, get_code_dtype(self.folds))
        for edge in self._edges[1:-1]:
            fold += positions >= edge
        fold[positions >= self._edges[-1]] = NO_CODE
        return fold

    def get_sample_rows(self, fold: int, stop: int, start: int = 0) -> RowIndices:
        positions = np.arange(start, stop) + self._edges[fold + 1]
        return self._permutation.get_rows(positions % self._permutation.row_count)

    def get_pool_ranks(self, start: int, stop: int) -> list[tuple[RowIndices, RowIndices]]:
        positions = self._permutation.get_positions(np.arange(start, stop))
        rows, row_count = np.arange(stop - start), self._permutation.row_count
        return [
            (rows, positions - edge + row_count * (positions < edge)) for edge in self._edges[1:]
        ]


class BootstrapSplit(Split):
    """One fold, whose pool is `draws` and which tests the out-of-bag rows."""

    folds = 1

    def __init__(self, n_rows: int, draws: RowIndices) -> None:
        self._draws = draws
        self._ranks_by_row = np.argsort(draws, kind="stable")
        self._first_draw = np.r_[0, np.cumsum(np.bincount(draws, minlength=n_rows))]
        self.pool_size = len(draws)

    def get_test_folds(self, start: int, stop: int) -> NDArray[np.integer]:
        drawn = np.diff(self._first_draw[start : stop + 1]) > 0
        return np.where(drawn, NO_CODE, 0).astype(get_code_dtype(self.folds))

    def get_sample_rows(self, fold: int, stop: int, start: int = 0) -> RowIndices:
        return self._draws[start:stop]

    def get_pool_ranks(self, start: int, stop: int) -> list[tuple[RowIndices, RowIndices]]:
        ranks = self._ranks_by_row[self._first_draw[start] : self._first_draw[stop]]
        return [(self._draws[ranks] - start, ranks)]


def shuffle_pool(row_count: int, seed: int, run: int, fold: int) -> FeistelPermutation:
    return FeistelPermutation(row_count, derive_stream(seed, Purpose.SHUFFLE, run, fold))


class ForwardSplit(Split):
    """Fold f tests rows `edges[f:f + 2]`. Its pool, `pools[f]`, permutes the first rows."""

    def __init__(self, pools: Sequence[Permutation], edges: Sequence[int]) -> None:
        self._pools, self._edges = pools, edges
        self.folds, self.pool_size = len(pools), pools[0].row_count

    def get_test_folds(self, start: int, stop: int) -> NDArray[np.integer]:
        folds = np.searchsorted(self._edges, np.arange(start, stop), side="right") - 1
        return folds.astype(get_code_dtype(self.folds))

    def get_sample_rows(self, fold: int, stop: int, start: int = 0) -> RowIndices:
        return self._pools[fold].get_rows(np.arange(start, stop))

    def get_pool_ranks(self, start: int, stop: int) -> list[tuple[RowIndices, RowIndices]]:
        pool_ranks = []
        for pool in self._pools:
            rows = np.arange(start, min(stop, pool.row_count))
            pool_ranks.append((rows - start, pool.get_positions(rows)))
        return pool_ranks


class IndexSplit(Split):
    """Each fold lists its training rows, which its pool shuffles, and its test rows."""

    def __init__(self, n_rows: int, folds: Sequence[FoldIndices], seed: int, run: int) -> None:
        self._rows = [np.sort(train) for train, _ in folds]
        self._pools = [shuffle_pool(len(rows), seed, run, f) for f, rows in enumerate(self._rows)]
        self.folds, self.pool_size = len(folds), min(map(len, self._rows))
        self._test_folds = np.full(n_rows, NO_CODE, get_code_dtype(self.folds))
        for fold, (_, test) in enumerate(folds):
            self._test_folds[test] = fold

    def get_test_folds(self, start: int, stop: int) -> NDArray[np.integer]:
        return self._test_folds[start:stop]

    def get_sample_rows(self, fold: int, stop: int, start: int = 0) -> RowIndices:
        return self._rows[fold][self._pools[fold].get_rows(np.arange(start, stop))].astype(np.int64)

    def get_pool_ranks(self, start: int, stop: int) -> list[tuple[RowIndices, RowIndices]]:
        pool_ranks = []
        for rows, pool in zip(self._rows, self._pools, strict=True):
            indices = np.arange(bisect_left(rows, start), bisect_left(rows, stop))
            pool_ranks.append((rows[indices].astype(np.int64) - start, pool.get_positions(indices)))
        return pool_ranks


class SplitterSplit(IndexSplit):
    """A whole training set is fitted in the splitter's order, as `cross_val_score` fits it."""

    def __init__(self, n_rows: int, folds: Sequence[FoldIndices], seed: int, run: int) -> None:
        super().__init__(n_rows, folds, seed, run)
        self._training_sets = [train for train, _ in folds]

    def get_fit_order(self, fold: int, size: int) -> RowIndices | None:
        train = self._training_sets[fold]
        if size < len(train):
            return None
        # Repeats are equal rows, so the first of them stands for all.
        return self._pools[fold].get_positions(np.searchsorted(self._rows[fold], train))
