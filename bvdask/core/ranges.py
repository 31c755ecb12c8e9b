"""Splitting an axis into consecutive batches."""

from collections.abc import Iterator


def split_range(rows: range, step: int) -> list[range]:
    """Consecutive ranges of `step` rows; the last may be shorter."""
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def iter_slices(length: int, step: int) -> Iterator[slice]:
    """The same for an axis of `length` items, as slices, which index arrays without a copy."""
    return (slice(batch.start, batch.stop) for batch in split_range(range(length), step))
