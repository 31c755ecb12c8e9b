"""A node's rows as chunks in the store, and the task that partitions them among branches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bvdask.core.family import Store
from bvdask.core.schema import TEXT
from bvdask.core.table import Layout, Sample, Table

MISSING_BRANCH = -1


class Chunk(NamedTuple):
    """Some stored rows, each of which counts for `fraction` of its stored weight."""

    name: str
    row_count: int
    class_weights: NDArray[np.float64]
    fraction: float = 1.0


type Chunks = tuple[Chunk, ...]


def count_rows(chunks: Chunks) -> int:
    return sum(chunk.row_count for chunk in chunks)


def _decode_feature(X: Table, feature: int) -> NDArray[np.float64]:
    if X.layout.sparse:
        return X.sparse[:, [feature]].toarray().ravel().astype(np.float64)
    column = X.layout.features[feature]
    index = X.layout.blocks[column.storage].index(column)
    block = X.blocks[column.storage][:, index : index + 1]
    return Table(Layout((column,)), {column.storage: block}).matrix.ravel()


@dataclass(frozen=True, eq=False)
class ChunkStore:
    """What every task of a fit needs: the store, and the description of the whole sample."""

    store: Store
    layout: Layout
    n_classes: int
    columns: NDArray[Any]
    subtree_rows: int
    """The most rows on which one task grows or prunes a subtree."""

    @property
    def batch_rows(self) -> int:
        """The most rows of a chunk, and of a task that counts or partitions rows."""
        return max(self.subtree_rows // 2, 1)

    def iter_batches(self, chunks: Chunks) -> Iterator[Chunks]:
        start = row_count = 0
        for index, chunk in enumerate(chunks):
            if row_count + chunk.row_count > self.batch_rows:
                yield chunks[start:index]
                start, row_count = index, 0
            row_count += chunk.row_count
        yield chunks[start:]

    def sum_class_weights(self, chunks: Sequence[Chunk]) -> NDArray[np.float64]:
        weights = (chunk.class_weights * chunk.fraction for chunk in chunks)
        return sum(weights, np.zeros(self.n_classes))

    def write_rows(self, name: str, rows: Sample) -> Chunk:
        """Store weighted rows, in the dataset's own compact dtypes."""
        blocks = {storage: block for storage, block in rows.X.blocks.items() if storage != TEXT}
        self.store.write(name, (blocks, rows.y, rows.weights))
        class_weights: Any = np.bincount(rows.y, rows.weights, self.n_classes)
        return Chunk(name, len(rows), class_weights)

    def read_rows(self, chunks: Chunks) -> Any:
        """Return the chunks as one `Sample`, which has weights."""
        samples = []
        for chunk in chunks:
            blocks, labels, weights = self.store.read(chunk.name)
            weights *= chunk.fraction
            samples.append(Sample(Table(self.layout, blocks), labels, None, weights=weights))
        return Sample.concatenate(samples) if len(samples) > 1 else samples[0]


def partition_batch(
    chunk_store: ChunkStore, batch: Chunks, feature: int, limit: float, name: str
) -> dict[int, Chunk]:
    """Write a chunk for each branch that some row takes, and one for the missing values."""
    rows = chunk_store.read_rows(batch)
    values, cardinality = (
        _decode_feature(rows.X, feature),
        chunk_store.layout.cardinalities[feature],
    )
    # The narrowest dtype, since NumPy sorts short integers by radix.
    keys = np.where(np.isnan(values), MISSING_BRANCH, values if cardinality else values > limit)
    keys = keys.astype(np.min_scalar_type(-int(cardinality) - 2))
    order = keys.argsort(kind="stable")
    segments = np.split(order, np.flatnonzero(np.diff(keys.take(order))) + 1)
    return {
        int(keys[segment[0]]): chunk_store.write_rows(f"{name}-{index}", rows[segment])
        for index, segment in enumerate(segments)
    }
