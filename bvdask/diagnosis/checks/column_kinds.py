"""What a column's name, dtype and values say that it is: a time, a counter or an identifier."""

import re
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bvdask.core.table import Column
from bvdask.datasets.inference.profiler import IDENTIFIER_NAME

# These match names as `_split_words` gives them.
_ENTITY_NAME = re.compile(
    r"(.* )?([gu]uid|mrn|email)|"
    r"(patient|subject|participant|speaker|person|user|customer|client|account|household|session"
    r"|device) ?(id|no|nr|num|number|code|key|name)?"
)
_CATEGORY_NAME = re.compile(
    r"(.* )?(zip|post(al)?|city|county|district|neighbou?rhood|region|state|country|store|brand"
    r"|category|type) ?(code|id|name|\d)?"
)
_TIME_NAME = re.compile(r"(.* )?(date|(date)?time(stamp)?|ts|epoch|day|week|month|year|at)( .*)?")
_BIRTH_NAME = re.compile(r".*(birth|\bborn\b|\bdob\b).*")
_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([ T]\d\d:.*)?)?")
_UNIX_TIME_RANGES = [(6e8 * ticks, 4e9 * ticks) for ticks in (1, 1e3, 1e6, 1e9)]
"""From 1989 to 2096, in seconds, milliseconds, microseconds and nanoseconds."""


class ColumnKind(IntEnum):
    NUMBER = 0
    CATEGORY = 1
    TEXT = 2
    TIME = 3
    COUNTER = 4


def _split_words(name: str) -> str:
    """
    >>> _split_words("PatientID"), _split_words("zip_code")
    ('patient id', 'zip code')
    """
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)).lower()


def has_category_name(name: str) -> bool:
    """Whether it names locations or types, whose values recur in new rows."""
    return bool(_CATEGORY_NAME.fullmatch(_split_words(name)))


def has_identifier_name(name: str) -> bool:
    return bool(IDENTIFIER_NAME.fullmatch(name) or _ENTITY_NAME.fullmatch(_split_words(name)))


def is_serial_number(column: Column) -> bool:
    """Whether ingestion stored an integer column as text, so that it is no feature."""
    return column.kind == "text" and column.dtype in ("int64", "uint64")


def has_iso_dates(values: Any) -> bool:
    """Whether these are strings such as `pandas.read_csv` leaves dates in."""
    strings = [value for value in values if isinstance(value, str) and value.strip("\0")]
    return bool(strings) and all(map(_ISO_DATE.fullmatch, strings))


def is_sorted(values: NDArray[np.float64]) -> bool:
    """Whether the values that are not missing only rise or only fall, and are not constant."""
    steps = np.diff(values[np.isfinite(values)])
    return bool((steps > 0).any() != (steps < 0).any())


def classify_numbers(name: str, values: NDArray[np.float64], is_date: bool) -> ColumnKind:
    """The kind of an ordered column, from its sampled values in row order."""
    words, present = _split_words(name), values[np.isfinite(values)]
    if _BIRTH_NAME.fullmatch(words) or not len(present):
        return ColumnKind.NUMBER
    low, high, is_monotonic = present.min(), present.max(), is_sorted(present)
    is_unix_time = any(start < low and high < stop for start, stop in _UNIX_TIME_RANGES)
    has_time_name = bool(_TIME_NAME.fullmatch(words))
    if is_date or is_unix_time + has_time_name + is_monotonic >= 2:
        return ColumnKind.TIME
    # The last two are counters of a table that was shuffled after it was numbered.
    is_numbering = is_monotonic or has_identifier_name(name) or high - low + 1 == len(values)
    if is_numbering and np.array_equal(values, np.rint(values)) and pd.Index(values).is_unique:
        return ColumnKind.COUNTER
    return ColumnKind.NUMBER
