"""A dataset under a protocol and a seed, and the batches in which its rows are read."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bvdask.core.ranges import split_range
from bvdask.core.schema import NO_CODE, StaticArray
from bvdask.core.table import Sample
from bvdask.datasets import Dataset
from bvdask.sampling import Protocol, Split
from bvdask.sampling.permutation import FeistelPermutation
from bvdask.sampling.protocols import select_probe_instances
from bvdask.sampling.seeds import Purpose, derive_stream

_BATCH_BYTES = 2**24
_BATCH_COPIES = 3
GATHER_BYTES_PER_ROW = 40
"""Row indices, their sort by chunk, and labels."""
_RANGE_PARTITIONS = 4
MAX_RANGES = 256
"""One task merges all ranges' statistics, so their number must not grow with the dataset."""
_CACHED_SPLIT_ROWS = 2**19
"""A small study needs each split twice, for `test_fold` and to fit, and keeps them meanwhile."""

_split_cache: dict[tuple[Any, ...], Split] = {}


@dataclass(frozen=True)
class Resampling:
    """Everything that determines the training samples and test folds."""

    dataset: Dataset
    protocol: Protocol
    seed: int
    learner_seed_offset: int = 0
    """Added to `seed` for the estimators alone, so that the splits stay the same."""
    test_instance_count: int | None = None
    """If set, only a seeded subset of this many instances is tested, the same in every run."""

    def get_split(self, run: int) -> Split:
        key = (self.dataset.fingerprint, self.protocol, self.seed, run)
        if (split := _split_cache.get(key)) is None:
            if len(_split_cache) * self.dataset.n_rows * self.protocol.folds > _CACHED_SPLIT_ROWS:
                _split_cache.clear()  # First, since a split with an index can be large.
            split = _split_cache[key] = self.protocol.split_dataset(self.dataset, self.seed, run)
        return split

    def get_test_folds(self, split: Split, start: int, stop: int) -> NDArray[np.integer]:
        """The fold of `split` that tests each of these instances; -1 for none."""
        folds = split.get_test_folds(start, stop)
        if self.test_instance_count is None:
            return folds
        # The probes are a prefix of the same permutation, so the subset keeps them.
        order = FeistelPermutation(self.dataset.n_rows, derive_stream(self.seed, Purpose.PROBES))
        is_tested = order.get_positions(np.arange(start, stop)) < self.test_instance_count
        return np.where(is_tested, folds, NO_CODE)

    def limit_test_rows(self, max_test_rows: int) -> Resampling:
        """A resampling whose runs each test about `max_test_rows` of the rows that they did."""
        row_count, split = self.dataset.n_rows, self.get_split(0)
        tested_count = sum(
            int(np.count_nonzero(split.get_test_folds(rows.start, rows.stop) != NO_CODE))
            for rows in split_range(range(row_count), self.batch_rows)
        )
        count = max_test_rows * row_count // tested_count
        if count >= (self.test_instance_count or row_count):
            return self
        return replace(self, test_instance_count=count)

    def select_run(self, run: int) -> Resampling:
        """An equal resampling for one run's jobs, without the other runs' indices."""
        return replace(self, protocol=self.protocol.select_run(run))

    def get_static_arrays(self) -> dict[str, StaticArray]:
        return self.dataset.get_static_arrays() | self.protocol.get_static_arrays()

    def get_probe_instances(self) -> NDArray[np.int64]:
        return select_probe_instances(self.dataset.n_rows, self.seed, self.protocol)

    @property
    def row_bytes(self) -> int:
        """The size of a row as an estimator receives it."""
        layout = self.dataset.layout
        dense_bytes = 0 if layout.sparse else 8 * len(layout.columns)
        return max(dense_bytes, layout.stored_row_bytes, 1)

    @property
    def batch_rows(self) -> int:
        """The rows read at a time: a power of two, and the same however the data is chunked."""
        return 2 ** min(max((_BATCH_BYTES // self.row_bytes).bit_length() - 1, 8), 18)

    @property
    def partition_rows(self) -> int:
        """The fewest rows to accumulate separately, since merging statistics has a fixed cost."""
        return 2 * self.batch_rows

    @property
    def buffer_bytes(self) -> int:
        """What every job may hold of the dataset: a batch in a few forms, or gathered samples."""
        rows = min(self.batch_rows, self.dataset.n_rows)
        return _BATCH_COPIES * rows * (self.row_bytes + GATHER_BYTES_PER_ROW)

    def count_gathered_folds(self, size: int) -> int:
        """How many folds' samples of `size` rows to gather in one pass over the dataset."""
        sample_bytes = max(size, 1) * (self.dataset.layout.stored_row_bytes + GATHER_BYTES_PER_ROW)
        return 1 + self.buffer_bytes // sample_bytes

    def get_range_rows(self, size: int) -> int:
        """The dataset's rows that one task reads for a sample: enough for a few partitions."""
        row_count = self.dataset.n_rows
        rows = max(
            _RANGE_PARTITIONS * self.partition_rows * row_count // size, row_count // MAX_RANGES
        )
        return self.batch_rows * -(-rows // self.batch_rows)

    def list_ranges(self, size: int) -> list[range]:
        return split_range(range(self.dataset.n_rows), self.get_range_rows(size))

    def stream_samples(
        self,
        split: Split,
        keys: Collection[tuple[int, int]],
        min_rows: int,
        dataset_rows: range | None = None,
    ) -> Iterator[tuple[tuple[int, int], Sample, NDArray[np.int64]]]:
        """Read `dataset_rows`, or all, and yield each (fold, size)'s training rows in parts.

        A part comes with its key and its rows' ranks in the sample. A small sample has few rows
        in each batch, so they are buffered: a part has at least `min_rows`, unless it ends one of
        `list_ranges`.
        """
        dataset_rows = dataset_rows or range(self.dataset.n_rows)
        buffers: dict[tuple[int, int], list[Any]] = {key: [] for key in keys}
        counts = dict.fromkeys(keys, 0)
        range_rows = {size: self.get_range_rows(size) for _, size in keys}
        for batch_range in split_range(dataset_rows, self.batch_rows):
            start, stop = batch_range.start, batch_range.stop
            batch, pools = self.dataset.read_sample(start, stop), split.get_pool_ranks(start, stop)
            for (fold, size), buffer in buffers.items():
                rows, ranks = pools[fold]
                selected = np.flatnonzero(ranks < size)
                buffer.append((batch[rows[selected]], ranks[selected]))
                counts[fold, size] += len(selected)
                is_last = stop == dataset_rows.stop or not stop % range_rows[size]
                if counts[fold, size] >= (1 if is_last else min_rows):
                    part = Sample.concatenate([sample for sample, _ in buffer])
                    part_ranks = np.concatenate([buffered for _, buffered in buffer])
                    buffer.clear()
                    counts[fold, size] = 0
                    yield (fold, size), part, part_ranks
