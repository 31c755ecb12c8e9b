"""Detection of the total row that a spreadsheet adds to a table."""

import math
from collections import Counter
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from bvdask.datasets.inference import parsing

TOTAL_LABELS = [
    change_case(label + colon)
    for label in ("total", "totals", "grand total", "sum")
    for change_case in (str.lower, str.capitalize, str.title, str.upper)
    for colon in ("", ":")
]


def _sum_columns(table: pa.Table, decimal: str) -> dict[str, float]:
    sums = {}
    for name in table.column_names:
        cells = pc.utf8_trim_whitespace(table[name].combine_chunks())
        numbers = parsing.parse_formatted_numbers(
            cells.filter(parsing.is_number(cells, decimal)), decimal
        )
        sums[name] = pc.sum(numbers).as_py() if numbers else 0
    return sums


def has_total_row(tables: Iterable[pa.Table], label_column: str, decimal: str) -> bool:
    """Whether just one row is labelled Total, and at least half of its numbers are column sums."""
    sums, totals = Counter[str](), []
    for table in tables:
        is_total = parsing.is_in(table[label_column], TOTAL_LABELS)
        totals += [_sum_columns(table.filter(is_total), decimal)] * parsing.count_true(is_total)
        if len(totals) > 1:
            return False
        sums.update(_sum_columns(table.filter(pc.invert(is_total)), decimal))
    # The tolerance allows for cells that were rounded after they were summed.
    matches = [math.isclose(sums[name], n, rel_tol=1e-3) for name, n in totals[0].items() if n]
    return 2 * sum(matches) >= len(matches) > 0
