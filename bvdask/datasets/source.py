"""A dataset's location and reading options. The command line imports this, so it stays light."""

import os
import re
from dataclasses import MISSING, dataclass, fields
from typing import Any

from bvdask.core.options import (
    OptionType,
    create_choice_type,
    declare_option,
    get_text_options,
    validate_options,
)

FORMATS = ("csv", "parquet", "arff", "xlsx", "npz", "libsvm")
TASK_TYPE = create_choice_type("classification", "regression")

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_BOOLEANS = {"yes": True, "true": True, "no": False, "false": False}


def _is_text(value: Any) -> bool:
    """Integers count, since a column's number or a missing-value code may be given as one."""
    return isinstance(value, str | int | os.PathLike) and not isinstance(value, bool)


def _wrap_in_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple | set | range) else [value]


_LOCATION = OptionType("a name, path or URL", os.fspath, os.fspath)
_TEXT = OptionType("some text", lambda value: _is_text(value) and value != "", str)
_TEXTS = OptionType(
    "text or a list of texts",
    lambda values: all(map(_is_text, _wrap_in_list(values))),
    lambda values: tuple(map(str, _wrap_in_list(values))),
    {"nargs": "+", "action": "extend"},
)
_SEPARATOR = OptionType(
    "one ASCII character, tab or space",
    lambda text: text in _SEPARATORS or (len(text) == 1 and text.isascii() and text not in '\r\n"'),
    lambda text: _SEPARATORS.get(text, text),
)
_ENCODING = OptionType(
    "an encoding that Python knows, such as utf-8 or cp1252",
    lambda name: "a".encode(str(name)),
    str,
)
_BOOLEAN = OptionType("yes or no", lambda _: True, lambda flag: _BOOLEANS[str(flag).lower()])
_LINE_COUNT = OptionType("a number of lines", lambda count: str(count).isdecimal(), int)


@dataclass(frozen=True)
class Source:
    """Where a dataset is and how to read it; `bvdask ingest --help` explains the options.

    Each option may be given as the command line's text or as a TOML value.

    Parameters
    ----------
    location
        A catalogue name, ``waveform[:ROWS]``, a file, a glob, a URL or a stored dataset.
    name
        What to call the dataset; the file's stem by default.

    Examples
    --------
    >>> source = Source("loans.csv", drop=["id"], header="no", separator="tab")
    >>> source.drop, source.header, source.separator
    (('id',), False, '\\t')
    """

    location: str = declare_option(MISSING, _LOCATION)
    name: str | None = declare_option(None, _TEXT)
    target: str | None = declare_option(
        None, _TEXT, "the column to predict, by name or by number from 1 (default: the last)"
    )
    drop: tuple[str, ...] = declare_option((), _TEXTS, "columns to leave out")
    nominal: tuple[str, ...] = declare_option((), _TEXTS, "columns to read as categorical")
    numeric: tuple[str, ...] = declare_option(
        (), _TEXTS, "columns of numbers; any word in them is read as a missing value"
    )
    groups: str | None = declare_option(
        None, _TEXT, "a column whose equal values mark rows that never straddle training and test"
    )
    task: str = declare_option("classification", TASK_TYPE, "what is predicted")
    format: str | None = declare_option(
        None, create_choice_type(*FORMATS), "the file format (default: detected)"
    )
    separator: str | None = declare_option(
        None, _SEPARATOR, "the character between fields, or tab or space (default: detected)"
    )
    decimal: str | None = declare_option(
        None, create_choice_type(".", ","), "the decimal mark of a text file (default: detected)"
    )
    encoding: str | None = declare_option(
        None, _ENCODING, "the encoding of a text file, such as cp1250 (default: detected)"
    )
    header: bool | None = declare_option(
        None, _BOOLEAN, "yes or no: whether the first row names the columns (default: detected)"
    )
    skip_rows: int | None = declare_option(
        None, _LINE_COUNT, "the number of lines above the table (default: detected)"
    )
    unknown: tuple[str, ...] = declare_option(
        (), _TEXTS, "further markers of a missing value, besides ? and an empty field"
    )
    date_format: str | None = declare_option(
        None, _TEXT, "how dates are written, such as %d/%m/%Y (default: detected)"
    )
    sheet: str | None = declare_option(
        None, _TEXT, "the worksheet to read (default: the one that is by far the largest)"
    )
    sample_weight: str | None = declare_option(
        None, _TEXT, "a column of weights for fitting and scoring; it is not a feature"
    )
    time_column: str | None = declare_option(
        None, _TEXT, "a column of dates or numbers that orders the rows; it stays a feature"
    )
    slices: tuple[str, ...] = declare_option(
        (), _TEXTS, "columns to keep as coordinates of the cube, to break results down by"
    )
    test_data: str | None = declare_option(
        None, _LOCATION, "a file, glob or URL with a fixed test set, read with the same options"
    )

    def __post_init__(self) -> None:
        for option in fields(self):
            if getattr(self, option.name) is None and option.default is not MISSING:
                object.__setattr__(self, option.name, option.default)
        validate_options(self)

    @property
    def auxiliary_columns(self) -> set[str]:
        """The columns that are read even if they are not features."""
        names = (self.groups, self.sample_weight, self.time_column, *self.slices)
        return {name for name in names if name}

    @property
    def options(self) -> dict[str, Any]:
        """The reading options that differ from their defaults."""
        return {
            name: getattr(self, name)
            for name, option in get_text_options(self).items()
            if getattr(self, name) != option.default
        }


def sanitize_name(text: str) -> str:
    """A dataset's name, valid as one component of a path or URL.

    >>> sanitize_name("../Q3 sales: 50%")
    'Q3_sales_50'
    """
    return re.sub(r"[^\w.+-]+", "_", text)[:60].strip("._-") or "data"
