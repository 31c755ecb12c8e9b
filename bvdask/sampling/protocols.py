"""The protocols: how each run divides a dataset into test folds and training pools."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from bvdask.core.errors import UserError
from bvdask.core.schema import NO_CODE, StaticArray, get_code_dtype
from bvdask.sampling.groups import assign_groups, find_majority_classes
from bvdask.sampling.permutation import (
    FeistelPermutation,
    IndexedPermutation,
    Permutation,
    RowIndices,
    interleave_classes,
    shuffle_indices,
)
from bvdask.sampling.seeds import Purpose, derive_stream, draw_uniform
from bvdask.sampling.splits import (
    BootstrapSplit,
    FoldIndices,
    ForwardSplit,
    IndexSplit,
    PermutationSplit,
    Split,
    SplitterSplit,
    shuffle_pool,
)
from bvdask.sampling.splitters import SplitterRuns

if TYPE_CHECKING:
    from bvdask.datasets import Dataset

INDEX_BYTES_PER_ROW = 56
"""The measured peak while a stratified, grouped or bootstrap split is built."""
_MAX_INDEXED_ROWS = 2**12
"""Up to this many rows, computing a whole permutation once is cheaper than each lookup."""

Keys = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Protocol:
    """A way to draw test folds and training samples. `name` selects the subclass.

    Parameters
    ----------
    name : {"kfold", "holdout", "bootstrap", "time", "test_data", "cv"}
        Cross-validation, which tests every row once a run (Brain & Webb, 2002); one random
        training set and the rest tested; or rows drawn with replacement and the rest tested.
        The last three take further keywords, which a study derives from its dataset.
    folds : int
        The number of test folds a run.
    train_fraction : float, optional
        The pool's share of the rows under "holdout" and "time".
    stratify : bool
        Keep the class proportions in every fold and sample.
    grouped : bool
        Keep the rows of a group on one side of each split.

    Examples
    --------
    >>> split = Protocol().split(n_rows=9, seed=0, run=0)
    >>> sorted(split.get_test_folds(0, 9).tolist())
    [0, 0, 0, 1, 1, 1, 2, 2, 2]
    >>> split.get_test_folds(0, 9)[split.get_sample_rows(fold=0, stop=4)].tolist()
    [1, 1, 1, 2]
    """

    name: str = "kfold"
    folds: int = 3
    train_fraction: float | None = None
    stratify: bool = False
    grouped: bool = False

    def __new__(cls, name: str = "kfold", *args: Any, **kwargs: Any) -> Protocol:
        if name not in _PROTOCOL_CLASSES:
            raise UserError(f"protocol must be {' or '.join(_PROTOCOL_CLASSES)}, not {name!r}.")
        return object.__new__(_PROTOCOL_CLASSES[name])

    def __getnewargs__(self) -> tuple[str]:
        return (self.name,)

    def __post_init__(self) -> None:
        """A hook for subclasses to validate their parameters."""

    @property
    def key_names(self) -> tuple[str, ...]:
        """The cube variables whose values `split` needs as `keys`."""
        return ("label",) * self.stratify + ("group",) * self.grouped

    @property
    def depends_on(self) -> str | None:
        """`key_names` as text, or None if `split` needs no `keys`."""
        return " and ".join(self.key_names) or None

    @property
    def has_probes(self) -> bool:
        """Whether two folds' samples can be disjoint, and both avoid a test fold."""
        return False

    def estimate_index_bytes(self, n_rows: int) -> int:
        """The memory that a split takes; negligible unless it needs an index."""
        return INDEX_BYTES_PER_ROW * n_rows if self.depends_on else 0

    def split(self, n_rows: int, seed: int, run: int, keys: Any = None) -> Split:
        """One run's split. `keys` has each row's code; with several `key_names`, a list of such."""
        arrays = [] if keys is None else [keys] if np.ndim(keys[0]) == 0 else list(keys)
        if len(arrays) != len(self.key_names):
            raise TypeError(f"{self} needs keys for {self.depends_on or 'no variable'}")
        return self._create_split(n_rows, seed, run, dict(zip(self.key_names, arrays, strict=True)))

    def split_dataset(self, dataset: Dataset, seed: int, run: int) -> Split:
        readers: dict[str, Callable[..., NDArray[Any]]] = {
            "label": dataset.read_labels,
            "group": dataset.read_groups,
            "time_rank": lambda *span: dataset.get_static_arrays()["time_rank"].compute(*span),
        }
        keys = {name: readers[name](0, dataset.n_rows) for name in self.key_names}
        return self._create_split(dataset.n_rows, seed, run, keys)

    def get_pool_size(self, dataset: Dataset, seed: int, run_count: int) -> int:
        """The size of the smallest pool of any run."""
        if "group" not in self.key_names:  # Then neither the run nor the labels matter.
            return replace(self, stratify=False).split_dataset(dataset, seed, 0).pool_size
        return min(self.split_dataset(dataset, seed, run).pool_size for run in range(run_count))

    def select_run(self, run: int) -> Protocol:
        """An equal protocol that holds no other run's indices."""
        return self

    def serialize(self) -> dict[str, Any]:
        """`cube.attrs["protocol"]`: the constructor's keywords, and part of the stored format."""
        return {
            "name": self.name,
            "folds": self.folds,
            "train_fraction": self.train_fraction,
            "stratify": self.stratify,
            "grouped": self.grouped,
        }

    def get_static_arrays(self) -> dict[str, StaticArray]:
        """What a cube must store to give the training rows, beyond the seed and `serialize`."""
        return {}

    def _create_split(self, n_rows: int, seed: int, run: int, keys: Keys) -> Split:
        raise NotImplementedError

    def _cut_permutation(
        self, n_rows: int, seed: int, run: int, keys: Keys, edges: list[int]
    ) -> Split:
        """Shuffle the rows, and test fold f on the positions `edges[f:f + 2]`."""
        stream = derive_stream(seed, Purpose.SHUFFLE, run)
        if not keys and n_rows > _MAX_INDEXED_ROWS:
            return PermutationSplit(FeistelPermutation(n_rows, stream), edges)
        rows = shuffle_indices(n_rows, stream)
        parts, labels = [rows], keys.get("label")
        if self.grouped:
            cuts = [edge for edge in edges[1:] if edge < n_rows]
            stream = derive_stream(seed, Purpose.GROUPS, run)
            row_parts = assign_groups(keys["group"], labels, cuts, stream)[keys["group"][rows]]
            ends = np.cumsum(np.bincount(row_parts)).tolist()
            parts = np.split(rows[np.argsort(row_parts, kind="stable")], ends[:-1])
            edges = [0, *ends][: len(edges)]
        if labels is not None:
            stream = derive_stream(seed, Purpose.STRATA, run)
            parts = [interleave_classes(part, labels, stream) for part in parts]
        rows = np.concatenate(parts)
        return PermutationSplit(IndexedPermutation(rows), edges)


class KFoldProtocol(Protocol):
    @property
    def has_probes(self) -> bool:
        return self.folds >= 3

    def _create_split(self, n_rows: int, seed: int, run: int, keys: Keys) -> Split:
        edges = [n_rows * fold // self.folds for fold in range(self.folds + 1)]
        if not 0 < edges[1] < n_rows:
            raise UserError(
                f"{n_rows:,} rows are too few for {self.folds} folds. Lower folds or add rows."
            )
        return self._cut_permutation(n_rows, seed, run, keys, edges)


class HoldoutProtocol(Protocol):
    train_fraction: float

    def __post_init__(self) -> None:
        if self.train_fraction is None:
            raise UserError('a holdout needs a train_fraction: Protocol("holdout", 1, 2 / 3).')

    def _create_split(self, n_rows: int, seed: int, run: int, keys: Keys) -> Split:
        test_size = n_rows - round(n_rows * self.train_fraction)
        if not 0 < test_size < n_rows:
            raise UserError(
                f"{n_rows:,} rows are too few for a train_fraction of {self.train_fraction}: "
                "one side would be empty."
            )
        return self._cut_permutation(n_rows, seed, run, keys, [0, test_size])


class BootstrapProtocol(Protocol):
    def estimate_index_bytes(self, n_rows: int) -> int:
        return INDEX_BYTES_PER_ROW * n_rows

    def _create_split(self, n_rows: int, seed: int, run: int, keys: Keys) -> Split:
        def draw_integers(limit: Any, count: int) -> RowIndices:
            stream = derive_stream(seed, Purpose.DRAWS, run)
            return (draw_uniform(stream, count) * limit).astype(np.int64)

        labels, groups = keys.get("label"), keys.get("group")
        # The units of a draw are the groups, or else the rows.
        unit_count = n_rows if groups is None else int(groups.max()) + 1
        if labels is None:
            draws = draw_integers(unit_count, unit_count)
        else:
            strata = labels if groups is None else find_majority_classes(groups, labels)
            counts = np.bincount(strata)
            offsets = (np.cumsum(counts) - counts)[strata] + draw_integers(
                counts[strata], unit_count
            )
            draws = np.argsort(strata, kind="stable")[offsets]
        if groups is not None:
            draws = np.repeat(np.arange(n_rows), np.bincount(draws, minlength=unit_count)[groups])
            draws = draws[shuffle_indices(len(draws), derive_stream(seed, Purpose.SHUFFLE, run))]
        if labels is not None:
            draws = interleave_classes(draws, labels, derive_stream(seed, Purpose.STRATA, run))
        return BootstrapSplit(n_rows, draws)


@dataclass(frozen=True)
class ForwardProtocol(Protocol):
    """Fold f tests the positions `edges[f:f + 2]`, and trains on those before, less `gap`.

    A position is a row's index, unless the rows are `reordered` by their `time_rank`. A fixed test
    set is the case of one fold.
    """

    edges: Sequence[int] = ()
    gap: int = 0
    reordered: bool = False

    def __post_init__(self) -> None:
        if len(self.edges) != self.folds + 1:
            raise UserError(f"a {self.name} protocol needs the edges of its {self.folds} folds.")
        object.__setattr__(self, "edges", tuple(self.edges))

    @property
    def key_names(self) -> tuple[str, ...]:
        return ("label",) * self.stratify + ("time_rank",) * self.reordered

    def estimate_index_bytes(self, n_rows: int) -> int:
        return super().estimate_index_bytes(n_rows) + 8 * self.folds * n_rows * self.reordered

    def serialize(self) -> dict[str, Any]:
        fields = {"edges": list(self.edges), "gap": self.gap, "reordered": self.reordered}
        return super().serialize() | fields

    def _create_split(self, n_rows: int, seed: int, run: int, keys: Keys) -> Split:
        if self.reordered:
            order = np.argsort(keys["time_rank"], kind="stable")
            folds = [
                FoldIndices(order[: start - self.gap], order[start:stop])
                for start, stop in pairwise(self.edges)
            ]
            return IndexSplit(n_rows, folds, seed, run)
        pools = []
        for fold, edge in enumerate(self.edges[:-1]):
            pool: Permutation = shuffle_pool(edge - self.gap, seed, run, fold)
            if self.stratify:
                rows = pool.get_rows(np.arange(pool.row_count))
                stream = derive_stream(seed, Purpose.STRATA, run, fold)
                pool = IndexedPermutation(interleave_classes(rows, keys["label"], stream))
            pools.append(pool)
        return ForwardSplit(pools, self.edges)


@dataclass(frozen=True)
class SplitterProtocol(Protocol):
    """The splits of `cv`. One rebuilt from a cube's attributes has no `runs`; the cube has them."""

    splitter: str = ""
    split_count: int = 0
    splits_digest: str = ""
    reseeded: bool = False
    runs: SplitterRuns | Mapping[int, Sequence[FoldIndices]] | None = field(
        default=None, compare=False, repr=False
    )

    @property
    def key_names(self) -> tuple[str, ...]:
        return ()

    def estimate_index_bytes(self, n_rows: int) -> int:
        return (INDEX_BYTES_PER_ROW + 3 * get_code_dtype(n_rows).itemsize * self.folds) * n_rows

    def get_pool_size(self, dataset: Dataset, seed: int, run_count: int) -> int:
        return min(len(fold.train) for run in range(run_count) for fold in self._get_folds(run))

    def select_run(self, run: int) -> Protocol:
        return replace(self, runs={run: self._get_folds(run)})

    def serialize(self) -> dict[str, Any]:
        return super().serialize() | {
            "splitter": self.splitter,
            "split_count": self.split_count,
            "splits_digest": self.splits_digest,
            "reseeded": self.reseeded,
        }

    def get_static_arrays(self) -> dict[str, StaticArray]:
        runs = range(self.split_count // self.folds)
        training_sets = [fold.train for run in runs for fold in self._get_folds(run)]
        has_repeats = any((train[1:] == train[:-1]).any() for train in training_sets)
        dtype, dims = "int32" if has_repeats else "int8", ("run", "fold")
        arrays = {"train_count": StaticArray(dtype, self.splits_digest, self._count_rows, dims)}
        if any((train[1:] < train[:-1]).any() for train in training_sets):
            arrays["train_rank"] = StaticArray("int32", self.splits_digest, self._rank_rows, dims)
        return arrays

    def _count_rows(self, run: int, fold: int, start: int, stop: int) -> RowIndices:
        train = self._get_folds(run)[fold].train.astype(np.int64)
        return np.bincount(train[(start <= train) & (train < stop)] - start, minlength=stop - start)

    def _rank_rows(self, run: int, fold: int, start: int, stop: int) -> RowIndices:
        train = self._get_folds(run)[fold].train.astype(np.int64)
        positions = np.flatnonzero((start <= train) & (train < stop))
        ranks = np.full(stop - start, NO_CODE)
        ranks[train[positions] - start] = positions
        return ranks

    def _get_folds(self, run: int) -> Sequence[FoldIndices]:
        if self.runs is None:
            raise UserError("the splits of cv are stored in the cube: use cube.bv.training_rows.")
        return self.runs[run]

    def _create_split(self, n_rows: int, seed: int, run: int, keys: Keys) -> Split:
        return SplitterSplit(n_rows, self._get_folds(run), seed, run)


_PROTOCOL_CLASSES: dict[str, type[Protocol]] = {
    "kfold": KFoldProtocol,
    "holdout": HoldoutProtocol,
    "bootstrap": BootstrapProtocol,
    "time": ForwardProtocol,
    "test_data": ForwardProtocol,
    "cv": SplitterProtocol,
}


def select_probe_instances(n_rows: int, seed: int, protocol: Protocol) -> RowIndices:
    """The fixed instances, ascending, on which two folds' models are compared.

    Each costs a further prediction, so they are an eighth of the rows, within 2,048 to 10,000.
    """
    count = min(n_rows, max(n_rows // 8, 2048), 10_000) if protocol.has_probes else 0
    if count in (0, n_rows):
        return np.arange(count)
    permutation = FeistelPermutation(n_rows, derive_stream(seed, Purpose.PROBES))
    return np.sort(permutation.get_rows(np.arange(count)))
