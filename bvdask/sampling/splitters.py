"""The indices of a `cv` splitter, checked and arranged as runs of folds."""

import copy
import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bvdask.core.errors import UserError
from bvdask.core.schema import get_code_dtype
from bvdask.sampling.seeds import derive_splitter_seed
from bvdask.sampling.splits import FoldIndices


class SplitterRuns:
    """`runs[run]` is that run's folds. The splitter's runs repeat, as often as they are needed.

    Parameters
    ----------
    cv : splitter or sequence of (train, test) indices
        A splitter that shuffles and has no `random_state` is seeded anew for each repetition.
    arguments : tuple
        X, y and groups for `cv.split`.
    instances : array of int
        The instance that each index stands for; -1 for an unlabelled row.
    """

    def __init__(
        self, cv: Any, arguments: tuple[Any, ...], instances: NDArray[np.integer], seed: int
    ) -> None:
        self._cv, self._arguments, self._seed = cv, arguments, seed
        self._instances = instances.astype(get_code_dtype(len(instances)))
        is_unseeded = getattr(cv, "random_state", 0) is None
        self.is_reseeded = is_unseeded and bool(getattr(cv, "shuffle", True))
        self.splits = self._list_splits(0)
        if not self.splits:
            raise UserError("cv gives no split. If it is a generator, it may have been used up.")
        # A cube has one number of folds, so a longer run is divided.
        self.fold_count = math.gcd(*self._count_folds(self.splits))
        self._repetitions = {0: self.splits}

    def __getitem__(self, run: int) -> Sequence[FoldIndices]:
        repetition, start = divmod(run * self.fold_count, len(self.splits))
        if self.is_reseeded and repetition not in self._repetitions:
            splits = self._list_splits(repetition)
            # Test sets that were disjoint by chance may not be so again.
            is_divisible = all(count % self.fold_count == 0 for count in self._count_folds(splits))
            if is_divisible and len(splits) == len(self.splits):
                self._repetitions[repetition] = splits
            else:
                self._repetitions[repetition] = self.splits
        return self._repetitions.get(repetition, self.splits)[start : start + self.fold_count]

    def compute_digest(self) -> str:
        """Of the first repetition, so that more runs extend a cube."""
        digest = hashlib.sha256()
        for train, test in self.splits:
            digest.update(np.concatenate([[len(train), len(test)], train, test], dtype="<i8"))
        return digest.hexdigest()[:16]

    def _list_splits(self, repetition: int) -> list[FoldIndices]:
        pairs = self._cv
        try:
            if hasattr(pairs, "split"):
                splitter = copy.deepcopy(self._cv)  # Splitting advances a RandomState.
                if self.is_reseeded:
                    splitter.random_state = derive_splitter_seed(self._seed, repetition)
                pairs = splitter.split(*self._arguments)
            return [self._convert_split(train, test) for train, test in pairs]
        except (IndexError, TypeError, ValueError) as error:
            raise UserError(f"cv cannot split the {len(self._instances):,} rows: {error}") from None

    def _convert_split(self, train: Any, test: Any) -> FoldIndices:
        train, test = self._select_instances(train), np.sort(self._select_instances(test))
        if not (len(train) and len(test)):
            raise ValueError("a training or test set has no labelled row.")
        if (test[1:] == test[:-1]).any():
            raise ValueError("a test set repeats a row. Use sample_weight to count it twice.")
        if np.isin(train, test).any():
            raise ValueError(
                "a row is in both the training and the test set, which is data leakage."
            )
        # Repeats become adjacent, so that a cube's counts and ranks restore the set.
        rows, first_positions, counts = np.unique(train, return_index=True, return_counts=True)
        order = np.argsort(first_positions)
        return FoldIndices(np.repeat(rows[order], counts[order]), test)

    def _select_instances(self, indices: Any) -> NDArray[np.integer]:
        if not isinstance(indices, slice):
            indices = np.asarray(indices, None if len(indices) else int)
            if indices.ndim != 1:
                raise ValueError(f"indices must have one dimension, not {indices.ndim}.")
        instances = self._instances[indices]
        return instances[instances >= 0]

    def _count_folds(self, splits: Sequence[FoldIndices]) -> list[int]:
        """The folds of each run: a split whose test set overlaps an earlier one starts a run."""
        counts, is_tested = [0], np.zeros(len(self._instances), bool)
        for _, test in splits:
            if is_tested[test].any():
                counts.append(0)
                is_tested[:] = False
            is_tested[test] = True
            counts[-1] += 1
        return counts
