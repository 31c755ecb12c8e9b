"""The repair of failed data checks: grouped rows, constant columns and forward validation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bvdask.core.table import Table
from bvdask.datasets import Dataset
from bvdask.datasets.derivation import Location, derive_dataset
from bvdask.datasets.formatting import format_list
from bvdask.diagnosis.checks.duplicates import hash_halves
from bvdask.diagnosis.checks.records import Record, find_column_indices
from bvdask.diagnosis.checks.sample import decode_column, decode_times

MAX_GROUP_FRACTION = 1 / 3
"""With a larger group, cross-validation cannot make folds of similar size."""


def _read_keys(dataset: Dataset, compute_keys: Callable[[Table], NDArray[Any]]) -> NDArray[Any]:
    step = dataset.chunk_rows
    tables = (dataset.read(start, start + step) for start in range(0, dataset.n_rows, step))
    return np.concatenate([compute_keys(table) for table in tables])


def _merge_groups(groups: NDArray[np.int64], keys: NDArray[Any]) -> NDArray[np.int64]:
    """Merge the groups whose rows share a key. A NaN key links no rows."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    codes, distinct = pd.factorize(keys)
    group_count, is_linked = groups.max() + 1, codes >= 0
    edges = groups[is_linked], group_count + codes[is_linked]
    graph = coo_array((np.ones(len(edges[0]), bool), edges), (group_count + len(distinct),) * 2)
    return connected_components(graph, directed=False)[1][groups].astype(np.int64)


def _group_rows(
    dataset: Dataset, record: Record, groups: NDArray[np.int64] | None
) -> NDArray[np.int64] | None:
    """`groups`, or the dataset's, merged as the record requires; None if one becomes too large."""
    row_count, layout = dataset.n_rows, dataset.layout
    if groups is None:
        groups = dataset.read_groups(0, row_count) if dataset.has_groups else np.arange(row_count)
    if record["check"] == "duplicates":
        ignored = find_column_indices(layout, record["ignored_columns"])
        keys = _read_keys(dataset, lambda table: hash_halves(table, ignored).sum(axis=0))
        groups = _merge_groups(groups, keys)
    for index in find_column_indices(layout, record["columns"]):
        groups = _merge_groups(groups, _read_keys(dataset, partial(decode_column, index=index)))
    return groups if np.bincount(groups).max() <= MAX_GROUP_FRACTION * row_count else None


def repair_dataset(
    dataset: Dataset, records: list[Record], directory: Location
) -> tuple[Dataset, dict[str, Any], list[Record]]:
    """Store a copy of `dataset` in which the failed checks that can be repaired are.

    Parameters
    ----------
    records
        The result of `run_checks` on this dataset, or on one that it is a subsample of.

    Returns
    -------
    dataset
        The copy in `directory`, or `dataset` itself if nothing was repaired.
    overrides
        The study options that the copy needs.
    records
        The records, with `repaired` set and the repair added to `detail`.
    """
    layout = dataset.layout
    failed = {record["check"]: record for record in records if not record["passed"]}
    can_split = not (dataset.has_time or dataset.n_test_rows)
    repairs: dict[str, str] = {}
    constant_columns: set[int] = set()
    times = groups = None

    def replace_columns(check: str) -> str:
        """Add the check's columns to `constant_columns`, unless none would remain."""
        record = failed[check]
        names = [name for name in record["columns"] if name not in record.get("kept_columns", ())]
        indices = constant_columns.union(find_column_indices(layout, names))
        if not names or len(indices) == len(layout.columns):
            return ""
        constant_columns.update(indices)
        return f"{format_list(names)} was replaced with a constant."

    for check in "row_counter", "target_leak":
        if check in failed and (repair := replace_columns(check)):
            repairs[check] = repair
    # The time protocol takes no groups, and needs a time for every row.
    if can_split and "drift" in failed and not dataset.has_groups:
        (index,) = find_column_indices(layout, failed["drift"]["columns"])
        keys = _read_keys(dataset, partial(decode_times, index=index))
        if not np.isnan(keys).any():
            times, repairs["drift"] = keys, "The study validates forward in time instead."
            for check in "duplicates", "identifier":
                repairs[check] = "Forward in time, only repeats that new rows would have count."
    for check in ("duplicates", "identifier") if can_split and times is None else ():
        if check in failed and (merged := _group_rows(dataset, failed[check], groups)) is not None:
            groups = merged
            repairs[check] = (
                f"Such rows were grouped into one fold. {replace_columns(check)}".strip()
            )
    if not repairs:
        return dataset, {}, records
    repaired = derive_dataset(
        dataset, directory, groups=groups, constant_columns=constant_columns, times=times
    )
    updates = {
        check: {"repaired": True, "detail": f"{failed[check]['detail']} {repairs[check]}"}
        for check in repairs.keys() & failed.keys()
    }
    overrides = {} if times is None else {"protocol": "time"}
    return repaired, overrides, [record | updates.get(record["check"], {}) for record in records]
