"""The result of one data check, as a strict JSON object."""

from collections.abc import Sequence
from typing import Any

from bvdask.core.table import Layout

type Record = dict[str, Any]


def get_column_names(layout: Layout, indices: Sequence[int]) -> list[str]:
    """A sparse table's columns share one name, so they are named by index."""
    return [str(index) if layout.sparse else layout.columns[index].name for index in indices]


def find_column_indices(layout: Layout, names: Sequence[str]) -> list[int]:
    """The inverse of `get_column_names`."""
    if layout.sparse:
        return [int(name) for name in names]
    indices = {column.name: index for index, column in enumerate(layout.columns)}
    return [indices[name] for name in names]


def create_record(check: str, passed: bool, detail: str, columns: Sequence[str] = ()) -> Record:
    return {
        "check": check,
        "passed": passed,
        "detail": detail,
        "repaired": False,
        "columns": list(columns),
    }
