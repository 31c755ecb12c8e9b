"""Resolution of a column's profile into its kind, storage, encoder and notes."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bvdask.core.errors import TargetTypeError, UserError
from bvdask.core.schema import TEXT, get_code_dtype
from bvdask.core.table import MISSING_TEXT, Column
from bvdask.datasets.chunks import TEXT_OVERHEAD
from bvdask.datasets.formatting import format_count, format_list
from bvdask.datasets.inference import parsing
from bvdask.datasets.inference.categories import Codebook
from bvdask.datasets.inference.numbers import NumericBatch
from bvdask.datasets.inference.profiler import IDENTIFIER_NAME, MAX_CATEGORIES, ColumnProfiler

MAX_CLASSES = 10_000
_MAX_NUMBERED_CLASSES = 1_000
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class ResolvedColumn(NamedTuple):
    column: Column
    encode: Callable[[Any], NDArray[Any]]
    """Converts a `ColumnBatch` to stored values."""
    row_bytes: int
    notes: tuple[str, ...] = ()


def resolve_feature(profiler: ColumnProfiler) -> ResolvedColumn:
    if profiler.mode != "categories":
        resolve = _resolve_identifier if _is_serial_number(profiler) else _resolve_numeric
        return resolve(profiler)
    count, n_present = len(profiler.distinct.merge()), profiler.n_present
    if profiler.role == "feature" and not profiler.is_declared:
        mostly_distinct = count > max(n_present / 2, 100) or count == n_present >= 20
        if (mostly_distinct or count > MAX_CATEGORIES) and profiler.text_bytes:
            return _resolve_text(profiler)
    check_limits(profiler)
    return _resolve_nominal(profiler)


def check_limits(profiler: ColumnProfiler) -> None:
    """Refuse too many classes or categories, as soon as they have been seen."""
    count = profiler.distinct.min_count
    if profiler.role in ("label", "nominal_label") and count > MAX_CLASSES:
        raise TargetTypeError(
            f"the target {profiler.name!r} has at least {count:,} distinct values, and the limit "
            f"is {MAX_CLASSES:,} classes. Use --task regression, or another --target."
        )
    is_nominal = profiler.role == "nominal" or (profiler.is_declared and profiler.role != "group")
    if is_nominal and count > MAX_CATEGORIES:
        raise UserError(
            f"column {profiler.name!r} has at least {count:,} categories, and the limit is "
            f"{MAX_CATEGORIES:,}. Merge the rare ones, or --drop the column."
        )


def _is_serial_number(profiler: ColumnProfiler) -> bool:
    """Whether this is a row counter or an ID, which leaks the label if the file was ever sorted."""
    if profiler.role != "feature" or not profiler.may_be_identifier:
        return False
    values = profiler.range
    is_integral = values.decimals == 0 and not (profiler.n_missing or profiler.temporal_type)
    counts_rows = values.low >= 0 and values.high <= profiler.last_row_number >= 10
    return is_integral and (counts_rows or bool(IDENTIFIER_NAME.fullmatch(profiler.name)))


def _resolve_identifier(profiler: ColumnProfiler) -> ResolvedColumn:
    dtype = "uint64" if profiler.range.high >= 2**63 else "int64"
    return ResolvedColumn(
        Column(profiler.name, "text", TEXT, dtype),
        lambda batch: batch.values.astype(str).astype(object),
        TEXT_OVERHEAD + 8,
        ("a serial number, so not a feature (--numeric makes it one)",),
    )


def _resolve_text(profiler: ColumnProfiler) -> ResolvedColumn:
    # A text file has no null: its empty field is an empty document.
    missing_text = "" if profiler.is_untyped else MISSING_TEXT

    def encode(batch: Any) -> NDArray[Any]:
        if isinstance(batch, NumericBatch):  # Every value of the batch is missing.
            return np.array([missing_text] * len(batch.values), object)
        return batch.decode_text(missing_text)

    has_missing = profiler.n_missing > 0 and not profiler.is_untyped
    return ResolvedColumn(
        Column(profiler.name, "text", TEXT, profiler.user_dtype or "str", has_missing=has_missing),
        encode,
        TEXT_OVERHEAD + profiler.text_bytes // profiler.n_rows,
        ("identifiers or free text, so not a feature (--nominal makes it one)",),
    )


def _resolve_numeric(profiler: ColumnProfiler) -> ResolvedColumn:
    name, has_missing, notes = profiler.name, profiler.n_missing > 0, []
    temporal = profiler.temporal_type
    exact = profiler.range.choose_storage(has_missing)
    if exact is None or (temporal and len(profiler.number_types) > 1):
        raise UserError(
            f"column {name!r} mixes values that no one type holds exactly, such as fractions with "
            "dates or with integers above 2^53. Make it one type, or --drop the column."
        )
    if len(profiler.units) > 1:
        raise UserError(
            f"column {name!r} mixes the units {format_list(sorted(profiler.units))}. "
            "Convert it to one of them, or --drop the column."
        )
    storage, scale = exact
    is_integral = not temporal and "int" in storage and scale == 1
    if temporal:
        dtype = str(pa.array([], temporal).to_pandas().dtype)
        scale = 86_400 * _TICKS_PER_SECOND[temporal.unit]
        format_note = f" ({profiler.date_format})" if profiler.date_format else ""
        content = (
            "durations" if pa.types.is_duration(temporal) else f"dates{format_note} since 1970"
        )
        notes.append(f"{content}, in days")
    else:
        dtype = _choose_frame_dtype(profiler)
        if profiler.range.exceeds_float64:
            notes.append("integers above 2^53, exact in frames but rounded in a float matrix")
    notes += [f"numbers as written, without the unit {unit}" for unit in profiler.units]
    if profiler.role == "feature" and is_integral and IDENTIFIER_NAME.fullmatch(name):
        notes.append("named like an identifier, but a feature (--groups or --drop if it is one)")
    if profiler.n_non_numeric:
        replaced = format_count(profiler.n_non_numeric, "non-numeric value")
        notes.append(f"{replaced} read as missing; {profiler.first_non_numeric}")
    column = Column(name, "numeric", storage, dtype, has_missing=has_missing, scale=scale)
    stored_scale = 1 if temporal else scale
    return ResolvedColumn(
        column,
        lambda batch: batch.encode(storage, stored_scale, column.missing_sentinel),
        np.dtype(storage).itemsize,
        tuple(notes),
    )


def infer_numpy_dtype(profiler: ColumnProfiler) -> str:
    """The NumPy dtype of the column's non-missing values."""
    if profiler.mode == "categories":
        return np.dtype(build_codebook(profiler).categories.type.to_pandas_dtype()).name
    if profiler.number_types and not (profiler.is_untyped or profiler.range.exceeds_float64):
        return np.result_type(*(each.to_pandas_dtype() for each in profiler.number_types)).name
    if profiler.range.decimals == 0:
        return "uint64" if profiler.range.high >= 2**63 else "int64"
    return "float64"


def _choose_frame_dtype(profiler: ColumnProfiler) -> str:
    """The user's dtype if it is numeric, and otherwise the one that pandas would read."""
    if re.match(r"U?Int|[Ff]loat|double|u?int.*\[", profiler.user_dtype):
        return profiler.user_dtype
    dtype = infer_numpy_dtype(profiler)
    if "int" in dtype and profiler.n_missing:
        nullable = dtype.replace("uint", "UInt").replace("int", "Int")
        return nullable if profiler.range.exceeds_float64 else "float64"
    return dtype


def _has_case_variants(profiler: ColumnProfiler) -> bool:
    """Whether this is a text file's two-class target with labels such as Yes and yes."""
    if profiler.role != "label" or not profiler.is_untyped or profiler.is_declared:
        return False
    labels = profiler.distinct.merge().to_pylist()
    return len(labels) > 2 and parsing.is_two_class(labels)


def build_codebook(profiler: ColumnProfiler) -> Codebook:
    seen = parsed_values = profiler.distinct.merge()
    if profiler.is_untyped and not profiler.is_declared and pa.types.is_large_string(seen.type):
        parsed_values = parsing.parse_labels(seen, profiler.decimal)
        if _has_case_variants(profiler):
            parsed_values = parsing.parse_labels(pc.utf8_lower(seen), profiler.decimal)
    return Codebook(seen, parsed_values, profiler.is_declared)


def _resolve_nominal(profiler: ColumnProfiler) -> ResolvedColumn:
    codebook, has_missing = build_codebook(profiler), profiler.n_missing > 0
    values, dtype = codebook.categories, "category"
    if pa.types.is_large_string(values.type) and not profiler.is_declared:
        dtype = "str"
    if pa.types.is_boolean(values.type) and not profiler.is_declared:
        dtype = "boolean" if has_missing else "bool"
    if not re.match("date|time", profiler.user_dtype):  # A nominal date has become text.
        dtype = profiler.user_dtype or dtype
    storage = get_code_dtype(len(values))
    categories = tuple(values.to_pylist())
    name, ordered = profiler.name, profiler.ordered
    column = Column(name, "nominal", storage.name, dtype, categories, has_missing, ordered=ordered)
    notes = (*profiler.notes, *_describe_similar_categories(categories))
    if _has_case_variants(profiler):
        notes += ("letter case ignored in the labels (--nominal keeps each spelling a class)",)
    return ResolvedColumn(column, codebook.encode, storage.itemsize, notes)


def _describe_similar_categories(categories: tuple[Any, ...]) -> tuple[str, ...]:
    """A note on two categories that differ only in letter case, Unicode form or a full stop."""
    seen: dict[str, str] = {}
    for value in categories:
        if isinstance(value, str):
            key = unicodedata.normalize("NFKC", value).casefold().strip(". ")
            if (first := seen.setdefault(key, value)) != value:
                return (f"{first[:40]!r} and {value[:40]!r} look alike, and are kept apart",)
    return ()


def resolve_target(profiler: ColumnProfiler) -> ResolvedColumn:
    """The target column. For classification, its categories are the classes."""
    if profiler.role == "regression_target":
        if profiler.temporal_type:
            raise UserError(f"the target {profiler.name!r} holds dates. Convert them to numbers.")
        resolved = _resolve_numeric(profiler)
        return resolved._replace(encode=lambda batch: batch.encode("float64", 1, None))
    resolved = _resolve_nominal(profiler)
    check_limits(profiler)
    classes = resolved.column.categories
    if len(classes) < 2:
        raise UserError(
            f"the target {profiler.name!r} has one class, {format_list(classes)}, so there is "
            "nothing to predict. Choose another --target."
        )
    is_inferred = profiler.role == "label" and not profiler.is_declared
    if is_inferred and (evidence := _find_regression_evidence(profiler)):
        raise TargetTypeError(
            f"the target {profiler.name!r} does not look like classes: {evidence}. Use --task "
            f"regression, another --target, or --nominal {profiler.name!r} to force classes."
        )
    return resolved


def _find_regression_evidence(profiler: ColumnProfiler) -> str:
    values = profiler.distinct.merge()
    count = len(values)
    if pa.types.is_large_string(values.type) and (profiler.is_untyped or count > 100):
        strings = values.filter(parsing.is_number(values, profiler.decimal))
        if len(strings) > 0.9 * count:
            values = parsing.parse_formatted_numbers(strings, profiler.decimal) or values
    numeric = pa.types.is_floating(values.type) or pa.types.is_integer(values.type)
    if numeric:
        numbers = values.to_numpy()
        if len(fractions := numbers[numbers != np.rint(numbers)]) or np.isinf(numbers).any():
            return f"it has values such as {fractions[0] if len(fractions) else np.inf}"
    if count > max(50, 0.4 * profiler.n_present) or (numeric and count > _MAX_NUMBERED_CLASSES):
        return f"it has {count:,} distinct values in {profiler.n_present:,} rows"
    return ""
