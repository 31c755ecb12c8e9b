"""LIBSVM (svmlight) text, through scikit-learn."""

import io
from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa
from sklearn.datasets import load_svmlight_file

from bvdask.datasets.files import SourceFile
from bvdask.datasets.source import Source
from bvdask.datasets.stream import Stream, TableBatch

_BATCH_BYTES = 16 * 2**20


def read(file: SourceFile, source: Source) -> Stream:
    names = ["label", "qid"] if source.groups else ["label"]

    def iter_batches() -> Iterator[TableBatch]:
        with file.open() as content:
            while lines := content.readlines(_BATCH_BYTES):
                text = io.BytesIO(b"".join(lines).removeprefix(b"\xef\xbb\xbf"))
                try:
                    X, y, queries = load_svmlight_file(text, zero_based=True, query_id=True)
                except OverflowError as error:
                    raise ValueError(f"a column's number is too large ({error})") from None
                labels = pa.array(y)
                with suppress(pa.ArrowInvalid):
                    labels = labels.cast(pa.int64())
                groups = queries if len(queries) == len(y) else pa.nulls(len(y))
                yield TableBatch(pa.table([labels, groups][: len(names)], names), X)

    return Stream(names, iter_batches, named=False, target="label", is_one_based=True)
