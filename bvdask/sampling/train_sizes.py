"""The training sizes of a learning curve."""

from collections.abc import Sequence

from bvdask.core.errors import UserError

MIN_DEFAULT_SIZE = 32
ALL_ROWS = "all"


def resolve_train_sizes(
    pool_size: int,
    dataset: str,
    sizes: Sequence[float | str] | None = None,
    max_size: int | None = None,
) -> list[int]:
    """The requested sizes, or else the powers of two from 32 to the largest below `pool_size`.

    >>> resolve_train_sizes(pool_size=256, dataset="mine")
    [32, 64, 128]
    >>> resolve_train_sizes(pool_size=256, dataset="mine", sizes=["all", 10])
    [10, 256]
    >>> resolve_train_sizes(pool_size=256, dataset="mine", sizes=[0.001, 0.1, 1.0])
    [1, 25, 256]
    """
    if sizes is None:
        train_sizes = [
            2**power
            for power in range((pool_size - 1).bit_length())
            if 2**power >= MIN_DEFAULT_SIZE
        ]
        if not train_sizes:
            raise UserError(
                f"{dataset!r} is too small for the default sizes: it leaves {pool_size:,} rows "
                f"to train on, and they need over {MIN_DEFAULT_SIZE}. Give sizes of at most "
                f"{pool_size:,}."
            )
    else:
        train_sizes = sorted({_count_rows(size, pool_size) for size in sizes})
    capped_sizes = [size for size in train_sizes if max_size is None or size <= max_size]
    if not capped_sizes:
        raise UserError(
            f"max_size {max_size:,} is below the smallest size, {train_sizes[0]:,}. "
            "Raise it, or give smaller sizes."
        )
    if capped_sizes[-1] > pool_size:
        raise UserError(
            f"size {capped_sizes[-1]:,} exceeds the {pool_size:,} rows that {dataset!r} has left "
            "to train on besides a test fold. Lower sizes, or raise folds or train_fraction."
        )
    return capped_sizes


def _count_rows(size: float | str, pool_size: int) -> int:
    """A float is a fraction, which is rounded down, as in scikit-learn's `learning_curve`."""
    if isinstance(size, float):
        return max(int(size * pool_size), 1)
    return pool_size if size == ALL_ROWS else int(size)
