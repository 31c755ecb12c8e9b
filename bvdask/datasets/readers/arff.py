"""Weka's ARFF, dense or sparse, through liac-arff."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import batched
from typing import Any

import arff
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bvdask.core.errors import UserError
from bvdask.datasets.files import SourceFile
from bvdask.datasets.inference import parsing
from bvdask.datasets.readers.csv import detect_encoding, open_text
from bvdask.datasets.readers.header import batch_into_tables
from bvdask.datasets.source import Source
from bvdask.datasets.stream import Stream, TableBatch, check_width

_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|%.*|[{}]|[^\s,{}%]+""")
_WEIGHT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_DATE_FIELDS = {
    **{"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM?": "%m", "dd?": "%d", "D+": "%j"},
    **{"HH?": "%H", "hh?": "%I", "mm?": "%M", "ss?": "%S", "SSS": "%f", "a+": "%p"},
    **{"EEEE": "%A", "E+": "%a", "Z+|X+": "%z", "z+": "%Z"},
}
"""The fields of Java's SimpleDateFormat, as regular expressions, and their strptime directives."""


def _convert_date_pattern(token: str) -> str:
    """The strptime format for a date attribute's pattern, which may be quoted."""
    pattern = re.sub(r"""^(['"])(.*)\1$""", r"\2", token).replace("\\'", "'")

    def convert_field(match: re.Match[str]) -> str:
        if match[1] is not None:
            return match[1] or "'"
        for java_field, directive in _DATE_FIELDS.items():
            if re.fullmatch(java_field, match[0]):
                return directive
        raise UserError(f"the ARFF date pattern {pattern!r} is not supported. Give --date-format.")

    return re.sub(r"'([^']*)'|([A-Za-z])\2*", convert_field, pattern)


def _has_weight(tokens: list[str]) -> bool:
    """Whether this is a row that ends with an instance weight, such as {2.5}."""
    return len(tokens) > 3 and (tokens[-3], tokens[-1]) == ("{", "}") and tokens[0][0] != "@"


def _normalize_line(line: str, width: int) -> tuple[str, list[str]]:
    """Rewrite a line in the subset of ARFF that liac-arff reads; also return its tokens.

    Weka separates tokens by commas or whitespace, and allows a comment on any line. An instance
    weight is left out of the line, and stays in the tokens.
    """
    if not re.search(r"[\s%{]|,$", line):
        return line, []
    tokens = all_tokens = [token for token in _TOKEN.findall(line) if token[0] != "%"]
    if _has_weight(tokens):
        tokens = tokens[:-3]
        line = ",".join(tokens)
    match [token.lower() for token in tokens[:3]]:
        case ["@relation", *_]:
            line = "@relation data"
        case ["@attribute", _, "{"]:
            line = f"@attribute {tokens[1]} {{{','.join(tokens[3:-1])}{tokens[-1]}"
        case ["@attribute", _, "numeric" | "real" | "integer" | "date" | "string"]:
            # liac-arff would truncate integers and refuse dates.
            line = f"@attribute {tokens[1]} string"
        case ["{", *_] if len(tokens) % 2 == 0:
            line = "{" + ",".join(map(" ".join, batched(tokens[1:-1], 2, strict=True))) + tokens[-1]
        case _ if len(tokens) in (0, width) or line[0] == "@":
            line = ",".join(tokens)
    return line, all_tokens


@contextmanager
def _load_document(file: SourceFile, encoding: str) -> Iterator[dict[str, Any]]:
    """liac-arff's document, with the tokens of each attribute's type under "types".

    Each row of "data" ends with its instance weight, as text, or None.
    """
    line_number, types, weight = 0, list[list[str]](), None

    def iter_lines() -> Iterator[str]:
        nonlocal line_number, weight
        for line_number, raw_line in enumerate(text, 1):
            line, tokens = _normalize_line(raw_line.strip(), len(types))
            if line.startswith("@attribute"):
                types.append(tokens[2:])
            weight = tokens[-2] if _has_weight(tokens) else None
            if weight and not _WEIGHT.fullmatch(weight):
                raise UserError(
                    f"line {line_number:,} of {file.name} has the instance weight {weight[:60]!r}. "
                    "Weights must be finite, non-negative numbers."
                )
            yield line

    with open_text(file, encoding) as text:
        try:
            document = arff.load(iter_lines(), return_type=arff.DENSE_GEN)
            # liac-arff yields each row before it reads the next line.
            yield document | {"types": types, "data": ([*row, weight] for row in document["data"])}
        except arff.ArffException as error:
            # Its messages are format strings, into which it has put the file's own text.
            message = error.message.replace("%d", str(line_number), 1)[:200]
            raise UserError(f"cannot read {file.name} as ARFF: {message} Correct it.") from None


def read(file: SourceFile, source: Source) -> Stream:
    encoding = detect_encoding(file, source)
    with _load_document(file, encoding) as document:
        attributes = dict(document["attributes"])
        types = dict(zip(attributes, document["types"], strict=True))
    check_width(len(attributes))
    categories = {
        name: pc.unique(pa.array(values, pa.string())).drop_null()
        for name, values in attributes.items()
        if isinstance(values, list)
    }

    def encode_column(name: str, cells: pa.ChunkedArray) -> pa.Array:
        if name not in categories:
            return cells if name in untyped else parsing.normalize_text(cells, ())
        codes = pc.index_in(cells.combine_chunks(), categories[name])
        return pa.DictionaryArray.from_arrays(codes, categories[name])

    def iter_batches() -> Iterator[TableBatch]:
        with _load_document(file, encoding) as document:
            for table in batch_into_tables(document["data"], [*attributes, "\0weight"]):
                columns = {name: encode_column(name, table[name]) for name in attributes}
                weights = None
                if (texts := table.columns[-1]).null_count < len(table):
                    weights = np.asarray(texts.cast(pa.float64()).fill_null(1))
                yield TableBatch(pa.table(columns), weights=weights)

    date_formats = {
        name: source.date_format or _convert_date_pattern(tokens[1])
        for name, tokens in types.items()
        if tokens[0].lower() == "date" and len(tokens) > 1
    }
    untyped = frozenset(name for name in attributes if types[name][0].lower() != "string")
    return Stream(list(attributes), iter_batches, untyped=untyped, date_formats=date_formats)
