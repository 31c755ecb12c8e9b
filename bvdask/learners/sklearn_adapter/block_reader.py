"""Repeatable access to training rows, one block at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple


class Block(NamedTuple):
    """The arguments of `fit` for consecutive rows."""

    X: Any
    y: Any
    params: dict[str, Any]


@dataclass(frozen=True)
class BlockReader:
    """Iterates over `rows` in blocks that end at the multiples of `block_rows`."""

    read_rows: Callable[[int, int], Block]
    """Takes the start and stop of rows that lie in one block."""
    rows: range
    block_rows: int

    def __iter__(self) -> Iterator[Block]:
        start, stop, step = self.rows.start, self.rows.stop, self.block_rows
        edges = [start, *range(start - start % step + step, stop, step), stop]
        return (self.read_rows(*span) for span in pairwise(edges))
