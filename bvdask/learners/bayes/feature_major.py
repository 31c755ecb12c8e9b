"""Feature-major *blocks*: dense (feature, row) arrays of bounded size, so row loops vectorise."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bvdask.core.jit import kernel
from bvdask.core.ranges import iter_slices
from bvdask.core.table import Table

type Floats = NDArray[np.float64]
type Integers = NDArray[np.integer]
type Matrix = Any
"""(row, feature) float64: as `Table.matrix`, or CSR without duplicates if all are numeric."""
type Rows = Matrix | Table

TILE_ROWS = 512
"""The rows that a kernel processes at once, to stay in the CPU cache."""

unmanaged_kernel = partial(kernel, _nrt=False)
"""A kernel that allocates nothing. Without reference counts, it compiles and slices faster."""


def get_matrix(table: Table) -> Matrix:
    """Return the table's features as a matrix; a sparse table's stay sparse."""
    return table.get_cached("csr", lambda: _to_csr(table)) if table.layout.sparse else table.matrix


def _to_csr(table: Table) -> Matrix:
    matrix = table.sparse.astype(np.float64)
    matrix.sum_duplicates()
    return matrix


def get_block_rows(n_features: int, n_classes: int) -> int:
    """Return the rows in a full block, which takes at most 16 MB, and its scores 2 MB."""
    rows = max(1, min(2**15, 2**21 // max(n_features, 1), 2**18 // n_classes))
    return rows if rows % 512 else rows - 32  # Power-of-two strides conflict in the CPU cache.


def iter_blocks(X: Rows, n_classes: int) -> Iterator[Floats]:
    """Return the rows as blocks, in order."""
    if isinstance(X, Table) and X.layout.sparse:
        X = get_matrix(X)
    n_rows, n_features = (len(X), len(X.layout.features)) if isinstance(X, Table) else X.shape
    length = get_block_rows(n_features, n_classes)
    return (_transpose(X[rows]) for rows in iter_slices(n_rows, length))


def _transpose(X: Rows) -> Floats:
    if isinstance(X, Table):
        return X.decode_transposed()
    if not isinstance(X, np.ndarray):
        return X.T.toarray(order="C")
    block = np.empty(X.shape[::-1])
    for rows in iter_slices(len(X), TILE_ROWS):
        block[:, rows] = X[rows].T
    return block


def iter_columns(matrix: Matrix, features: Iterable[int]) -> Iterator[Floats]:
    """Each of these features' values, dense, one feature at a time."""
    if isinstance(matrix, np.ndarray):
        yield from (matrix[:, feature].copy() for feature in features)
        return
    by_column = matrix.tocsc()
    for feature in features:
        stored = slice(*by_column.indptr[feature : feature + 2])
        values = np.zeros(matrix.shape[0])
        values[by_column.indices[stored]] = by_column.data[stored]
        yield values
