"""All data checks of a dataset, in an order in which one fault fails one check."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bvdask.algorithms import Algorithm
from bvdask.core.table import Layout, Table
from bvdask.datasets import Dataset
from bvdask.datasets.derivation import select_column
from bvdask.diagnosis.checks.column_kinds import ColumnKind, is_serial_number
from bvdask.diagnosis.checks.drift import check_drift
from bvdask.diagnosis.checks.duplicates import check_duplicates
from bvdask.diagnosis.checks.identifiers import check_identifier
from bvdask.diagnosis.checks.imbalance import check_rare_class
from bvdask.diagnosis.checks.leakage import check_row_counter, check_target_leak
from bvdask.diagnosis.checks.records import Record, create_record
from bvdask.diagnosis.checks.sample import CheckSample, draw_sample

_HANDLED_DETAILS = {
    "time": "The study validates forward in time, which allows for this.",
    "test_data": "The study has a fixed test set, which is taken to represent new rows.",
}
"""Why `identifier` and `drift` pass under these protocols."""


def _find_row_keys(sample: CheckSample, table: Table) -> list[int]:
    """The indices of counters, times and codes without repeats, in which a copy may differ."""
    indices = []
    for position in sample.find_columns(ColumnKind.COUNTER, ColumnKind.TIME, ColumnKind.TEXT):
        index = int(sample.indices[position])
        if sample.kinds[position] == ColumnKind.TEXT:
            (texts,) = select_column(table, index).blocks.values()
            if any(" " in text for text in texts[:, 0]):  # Free text is a feature.
                continue
        if pd.Index(sample.matrix[:, position]).is_unique:
            indices.append(index)
    return indices if len(indices) < len(sample.layout.columns) else []


def _find_unread_columns(layout: Layout, algorithms: Sequence[Algorithm]) -> list[str]:
    """A file's serial numbers, unless an algorithm receives the table as it is."""
    if not (names := [column.name for column in layout.columns if is_serial_number(column)]):
        return []
    is_read = any(each.family.reads_text_columns(each.estimator, layout) for each in algorithms)
    return [] if is_read else names


def _check_leaks(sample: CheckSample, rng: np.random.Generator) -> tuple[Record, Record]:
    row_counter = check_row_counter(sample, rng)
    return row_counter, check_target_leak(sample.drop_columns(row_counter["columns"]), rng)


def run_checks(
    dataset: Dataset, protocol_name: str, seed: int, algorithms: Sequence[Algorithm] = ()
) -> list[Record]:
    """Check a dataset for data leakage, drift and class imbalance, in bounded time and memory.

    Parameters
    ----------
    protocol_name
        The study's protocol. A check of something that it or the dataset's groups handle passes.
    seed
        Determines the sample and the models, and so the result.
    algorithms
        The study's algorithms. A serial number that none of them receives reveals nothing.

    Returns
    -------
    list of dict
        One record each for `duplicates`, `identifier`, `row_counter`, `target_leak`, `drift` and
        `rare_class`, with the keys `check`, `passed`, `detail`, `repaired` and `columns`.
    """
    layout, rng = dataset.layout, np.random.default_rng(seed)
    handled = {
        check: create_record(check, True, _HANDLED_DETAILS[protocol_name])
        for check in ("identifier", "drift")
        if protocol_name in _HANDLED_DETAILS
    }
    drawn = draw_sample(dataset, rng)
    sample = CheckSample.from_sample(drawn, len(drawn) / dataset.n_rows)
    partition = sample.groups
    if dataset.n_test_rows:
        partition = (np.asarray(drawn.rows) >= dataset.n_train_rows).astype(np.int64)
    row_keys = _find_row_keys(sample, drawn.X)
    duplicates, rows = check_duplicates(drawn, partition, row_keys, sample.coverage)
    if protocol_name == "time" and dataset.has_time:
        duplicates = create_record("duplicates", True, _HANDLED_DETAILS["time"])
    sample = sample.select_rows(rows)
    counters = [sample.names[position] for position in sample.find_columns(ColumnKind.COUNTER)]
    # Forward validation shows what a counter predicts for new rows.
    harmless = counters if protocol_name == "time" else _find_unread_columns(layout, algorithms)
    row_counter, target_leak = _check_leaks(sample.drop_columns(harmless), rng)
    if not (identifier := handled.get("identifier")):
        identifier, sample = check_identifier(sample, counters + target_leak["columns"], rng)
    if not identifier["passed"]:  # With the rows grouped, a column may reveal nothing.
        sample = sample.drop_columns(identifier["columns"])
        row_counter, target_leak = _check_leaks(sample.drop_columns(harmless), rng)
    sample = sample.drop_columns(row_counter["columns"] + target_leak["columns"])
    drift = handled.get("drift") or check_drift(sample, rng)
    return [duplicates, identifier, row_counter, target_leak, drift, check_rare_class(dataset)]
