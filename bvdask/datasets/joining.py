"""A fixed test set's rows, appended to the training rows so that one set of types fits both."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from bvdask.core.errors import UserError
from bvdask.datasets.dataset import Dataset
from bvdask.datasets.formatting import format_list
from bvdask.datasets.inference import parsing
from bvdask.datasets.inference.profiler import is_text_type
from bvdask.datasets.inference.roles import Roles
from bvdask.datasets.stream import Stream, TableBatch


def _match_columns(train: Stream, test: Stream, roles: Roles) -> dict[str, str]:
    """The test column for each training column that has one: by name, or else by position."""
    by_name = train.named and test.named
    columns = train.auxiliary | ({"sample_weight": roles.weights} if roles.weights else {})
    matched = {columns[key]: name for key, name in test.auxiliary.items() if key in columns}
    if test.target and not (by_name and roles.target in test.names):
        matched[roles.target] = test.target
    taken = {*matched.values(), *test.auxiliary.values()}
    test_names = [name for name in test.names if name not in taken]
    if by_name:
        train_names = set(train.names)
        matched = {name: name for name in test_names if name in train_names} | matched
        extra = [
            name for name in test_names if name not in train_names and name not in test.unnamed
        ]
        if len(extra) == 1 and train.target and roles.target not in matched:
            train.notes.append(f"the target of test_data is {format_list(extra)}")
            matched[roles.target] = extra.pop()
        if extra:
            raise UserError(
                f"test_data has columns that the training data lacks: {format_list(extra)}. "
                "Give both the same columns."
            )
        return matched
    skipped = {*matched, *train.auxiliary.values(), *({*train.unnamed} - {*roles.columns})}
    names = [name for name in train.names if name not in skipped]
    test_names = [name for name in test_names if name not in test.unnamed]
    if len(names) != len(test_names):
        raise UserError(
            f"the training data has {len(names):,} dense columns and test_data has "
            f"{len(test_names):,}. Without names on both, columns are matched by position."
        )
    return matched | dict(zip(names, test_names, strict=True))


def _select_columns(train: Stream, test: Stream, roles: Roles) -> dict[str, str]:
    """`_match_columns` for the columns that are read. Only an array of weights may lack a match."""
    matched = _match_columns(train, test, roles)
    required = [*roles.columns, *([roles.time] if roles.time else [])]
    missing = [name for name in dict.fromkeys(required) if name not in matched]
    if roles.weights in missing and roles.weights in train.auxiliary.values():
        missing.remove(roles.weights)
        train.notes.append("test_data has no sample weights, so each of its rows has weight 1")
    if missing:
        raise UserError(
            f"test_data lacks {format_list(missing)}. It needs the target and every column that "
            "is read from the training data; name a column of both rather than giving an array."
        )
    if "sample_weight" in test.auxiliary and not roles.weights:
        raise UserError(
            "test_data has sample weights. Give sample_weight for the training rows too."
        )
    return {name: matched[name] for name in required if name in matched}


def _check_formats(train: Stream, test: Stream) -> None:
    if train.row_shape != test.row_shape:
        shapes = [stream.row_shape or "one dimension" for stream in (train, test)]
        raise UserError(
            f"the training data has rows of {shapes[0]} and test_data of {shapes[1]}. "
            "Give both the same shape."
        )
    if train.is_one_based != test.is_one_based:
        raise UserError(
            "only one of the training data and test_data is a LIBSVM file, whose columns may be "
            "numbered from 0 or 1. Give both as LIBSVM files, or both as matrices."
        )
    if len({train.decimal, test.decimal} - {None}) > 1:
        raise UserError(
            f"the training data has the decimal mark {train.decimal!r} and test_data has "
            f"{test.decimal!r}. Save them in one format."
        )


def _describe_type(arrow_type: pa.DataType) -> str:
    if pa.types.is_dictionary(arrow_type):
        return _describe_type(arrow_type.value_type)
    if is_text_type(arrow_type) or pa.types.is_string_view(arrow_type):
        return "text"
    if pa.types.is_temporal(arrow_type):
        return "dates or durations"
    return "booleans" if pa.types.is_boolean(arrow_type) else "numbers"


def _describe_columns(table: pa.Table) -> dict[str, str]:
    """What each column holds, unless all of its values are missing."""
    columns = zip(table.column_names, table.columns, strict=True)
    return {name: _describe_type(c.type) for name, c in columns if c.null_count < len(c)}


def _promote_dtypes(first: np.dtype | None, second: np.dtype | None) -> np.dtype | None:
    return None if first is None or second is None else np.result_type(first, second)


def append_test_rows(train: Stream, test: Stream, roles: Roles) -> Stream:
    """One stream of both tables' rows, under the training data's column names."""
    _check_formats(train, test)
    matched = _select_columns(train, test, roles)
    raw = {name for name in matched if matched[name] in test.untyped} - train.untyped
    first_batch = next((each for each in train.batches() if len(each.table)), None) if raw else None
    types = {name: first_batch.table[name].type for name in raw} if first_batch else {}
    # A test file's text is parsed unless the training data has text or categories there.
    untyped = train.untyped | {
        name
        for name in types
        if not (is_text_type(types[name]) or pa.types.is_dictionary(types[name]))
    }

    def convert_column(name: str, table: pa.Table) -> pa.ChunkedArray:
        column = table[matched[name]]
        if pa.types.is_dictionary(column.type):  # The training data declares the categories.
            column = column.cast(column.type.value_type)
        if name in types and name not in untyped:
            column = parsing.normalize_text(column, parsing.MISSING_MARKERS)
            if pa.types.is_dictionary(types[name]):
                with suppress(pa.ArrowInvalid):  # The comparison of types reports it.
                    column = column.cast(types[name].value_type)
        return column

    def iter_batches() -> Iterator[TableBatch]:
        contents, sparse_width = dict[str, str](), None
        for batch in train.batches():
            contents |= _describe_columns(batch.table)
            sparse_width = None if batch.sparse is None else batch.sparse.shape[1]
            yield batch
        for batch in test.batches():
            columns = {name: convert_column(name, batch.table) for name in matched}
            if roles.weights and roles.weights not in columns:
                columns[roles.weights] = pa.repeat(1, len(batch.table))
            table = pa.table(columns)
            for name, content in _describe_columns(table).items():
                is_parsed = name in untyped or roles.columns.get(name) in ("numeric", "weight")
                if not is_parsed and contents.get(name, content) != content:
                    raise UserError(
                        f"column {name!r} holds {contents[name]} in the training data and "
                        f"{content} in test_data. Convert one to the other's type."
                    )
            width = None if batch.sparse is None else batch.sparse.shape[1]
            if width != sparse_width and not train.is_one_based:
                raise UserError(
                    f"the training data has {sparse_width or 0:,} sparse columns and test_data "
                    f"has {width or 0:,}. Give both the same columns."
                )
            origin = f"{batch.origin} (test_data)" if batch.origin else "test_data"
            yield batch._replace(table=table, origin=origin, is_test=True)
        notes = (f"test_data: {note}" for note in test.notes)
        train.notes.extend(note for note in notes if note not in train.notes)

    # A numeric dtype of the training data is kept only if the test data's values fit it too.
    dtypes = {
        name: dtype
        for name, dtype in train.dtypes.items()
        if dtype == test.dtypes.get(matched.get(name, name))
        or not re.match("(?i)u?int|float|double|bool", dtype)
    }
    date_formats = {n: test.date_formats[t] for n, t in matched.items() if t in test.date_formats}
    return replace(
        train,
        batches=iter_batches,
        untyped=untyped,
        date_formats=date_formats | train.date_formats,
        decimal=train.decimal or test.decimal,
        dtypes=dtypes,
        array_dtype=_promote_dtypes(train.array_dtype, test.array_dtype),
        target_dtype=_promote_dtypes(train.target_dtype, test.target_dtype),
    )


def compare_classes(dataset: Dataset) -> list[str]:
    """A note on the classes that only the test rows have, or an error if that is all of them."""
    if dataset.classes is None or not dataset.n_test_rows:
        return []
    labels = dataset.arrays["label"]
    in_train, in_test = np.zeros((2, len(dataset.classes)), bool)
    for index in np.ndindex(labels.chunk_counts):
        codes, (rows,) = labels.read_chunk(index), labels.get_chunk_region(index)
        train_count = max(dataset.n_train_rows - rows.start, 0)
        in_train[codes[:train_count]] = in_test[codes[train_count:]] = True
    classes = np.array(dataset.classes, object)
    unseen = classes[in_test & ~in_train].tolist()
    if not (in_train & in_test).any():
        raise UserError(
            f"the labels of test_data ({format_list(unseen)}) are none of the training data's "
            f"({format_list(classes[in_train].tolist())}). Write the classes alike in both."
        )
    return [f"classes that only test_data has: {format_list(unseen)}"] if unseen else []
