"""Cholesky factorisation, solves and downdates, in place and in single or double precision.

Matrices are C-ordered and only their upper triangle is read or written, which is the lower one to
LAPACK. A system may occupy just the leading rows and columns of its array.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bvdask.core.jit import kernel
from bvdask.learners.ecoc.intrinsics import call_fortran

Matrix = NDArray[Any]
Vector = NDArray[Any]

_LOWER, _NOT_TRANSPOSED, _TRANSPOSED = ord("L"), ord("N"), ord("T")


@kernel
def add_row_gram(A: Matrix, columns: int, beta: float, out: Matrix) -> None:
    """out = beta * out + B B', where B is the first `columns` columns of A."""
    size = len(out)
    call_fortran("syrk", (_LOWER, _TRANSPOSED, size, columns, 1.0, A, A.shape[1], beta, out, size))


@kernel
def add_column_gram(A: Matrix, beta: float, out: Matrix) -> None:
    """out = beta * out + A' A."""
    size = len(out)
    call_fortran("syrk", (_LOWER, _NOT_TRANSPOSED, size, len(A), 1.0, A, size, beta, out, size))


@kernel
def factorise(A: Matrix) -> bool:
    """Replace A by the R of A = R' R; false if rounding leaves it indefinite."""
    info = np.zeros(1, np.int32)
    call_fortran("potrf", (_LOWER, len(A), A, len(A), info))
    return info[0] == 0


@kernel
def solve(R: Matrix, b: Vector) -> None:
    """Replace b by the x of R' R x = b."""
    call_fortran("trsv", (_LOWER, _NOT_TRANSPOSED, _NOT_TRANSPOSED, len(b), R, len(R), b, 1))
    call_fortran("trsv", (_LOWER, _TRANSPOSED, _NOT_TRANSPOSED, len(b), R, len(R), b, 1))


@kernel(fastmath={"contract"})
def remove_variable(R: Matrix, size: int, removed: int) -> None:
    """Turn the factor of `size` variables into that of all but one, by Givens rotations."""
    removed_row = R[removed, removed + 1 : size].copy()
    for row in range(removed):
        tail = R[row, removed:size]
        for index in range(len(tail) - 1):
            tail[index] = tail[index + 1]
    for row in range(removed, size - 1):
        old, new = R[row + 1, row + 1 : size], R[row, row : size - 1]
        rest = removed_row[row - removed :]
        norm = np.sqrt(old[0] ** 2 + rest[0] ** 2)
        cosine, sine = old[0] / norm, rest[0] / norm
        for index in range(len(old)):
            upper, lower = old[index], rest[index]
            new[index], rest[index] = cosine * upper + sine * lower, cosine * lower - sine * upper
