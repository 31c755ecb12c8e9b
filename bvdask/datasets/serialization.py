"""A dataset's stored metadata, field by field, so that renaming an attribute changes no file."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from bvdask.core.errors import UserError
from bvdask.core.table import Column, Layout
from bvdask.datasets.dataset import (
    INSTANCE_PREFIX,
    SAMPLE_WEIGHT,
    TIME_VALUE,
    Dataset,
    InstanceArray,
)
from bvdask.storage import Directory

FORMAT_NAME = "bvdask dataset"
FORMAT_VERSION = 2
_FINGERPRINTED_INSTANCE_ARRAYS = (INSTANCE_PREFIX + SAMPLE_WEIGHT, INSTANCE_PREFIX + TIME_VALUE)
"""The others only label the rows, and change no prediction."""

type Document = dict[str, Any]


def _migrate(document: Document) -> Document:
    """The document in the current format. Each new format adds its step here."""
    if document["format_version"] == 1:  # It records nothing of the user's containers.
        layout: Document = {"container": None, "array_dtype": None}
        layout |= {"column_labels": [], "input_dtypes": {}, "row_shape": []}
        target = {"target_dtype": None, "target_is_series": False}
        # It left no trace of a repeated header, so the source rows are unknown.
        rows: Document = {"n_test_rows": 0, "n_source_rows": None, "instance_arrays": []}
        document = document | target | rows | {"layout": document["layout"] | layout}
    return document


def _convert_to_tuples(value: Any) -> Any:
    return tuple(map(_convert_to_tuples, value)) if isinstance(value, list) else value


def _serialize_columns(layout: Layout) -> list[Document]:
    """The fingerprint hashes these keys in this order, so a new key belongs elsewhere."""
    # A sparse table's columns are identical, and there may be a million.
    return [
        {
            "name": column.name,
            "kind": column.kind,
            "storage": column.storage,
            "dtype": column.dtype,
            "categories": column.categories,
            "has_unknowns": column.has_missing,
            "scale": column.scale,
            "ordered": column.ordered,
        }
        for column in (layout.columns[:1] if layout.sparse else layout.columns)
    ]


def compute_fingerprint(dataset: Dataset, digests: Mapping[str, str]) -> str:
    """Hash the columns, the classes and the arrays' digests, as format 1 did.

    What format 1 lacks is hashed only if the dataset has it.
    """
    layout = dataset.layout
    content = [_serialize_columns(layout), len(layout.columns), layout.named, dataset.classes]
    content += sorted(
        (name, digest)
        for name, digest in digests.items()
        if not name.startswith(INSTANCE_PREFIX) or name in _FINGERPRINTED_INSTANCE_ARRAYS
    )
    optional = {"n_test_rows": dataset.n_test_rows, "row_shape": layout.row_shape}
    content += [(name, value) for name, value in optional.items() if value]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def serialize_dataset(dataset: Dataset) -> Document:
    """The attributes of the dataset's Zarr group."""
    layout = dataset.layout
    return {
        "format": FORMAT_NAME,
        "format_version": FORMAT_VERSION,
        "name": dataset.name,
        "n_rows": dataset.n_rows,
        "layout": {
            "columns": _serialize_columns(layout),
            "width": len(layout.columns),
            "named": layout.named,
            "sparse": layout.sparse,
            "stored_row_bytes": layout.stored_row_bytes,
            "container": layout.container,
            "array_dtype": layout.array_dtype,
            "column_labels": layout.column_labels,
            "row_shape": layout.row_shape,
            "input_dtypes": {c.name: c.input_dtype for c in layout.columns if c.input_dtype},
        },
        "target": dataset.target,
        "target_dtype": dataset.target_dtype,
        "target_is_series": dataset.target_is_series,
        "classes": dataset.classes,
        "chunk_rows": dataset.chunk_rows,
        "fingerprint": dataset.fingerprint,
        "n_groups": dataset.n_groups,
        "n_entries": dataset.n_entries,
        "n_test_rows": dataset.n_test_rows,
        "n_source_rows": dataset.n_source_rows,
        "instance_arrays": [
            {"name": array.name, "dtype": array.dtype, "digest": array.digest}
            for array in dataset.instance_arrays
        ],
        "notes": dataset.notes,
    }


def _deserialize_layout(document: Document) -> Layout:
    columns = tuple(
        Column(
            name=column["name"],
            kind=column["kind"],
            storage=column["storage"],
            dtype=column["dtype"],
            categories=_convert_to_tuples(column["categories"]),
            has_missing=column["has_unknowns"],
            scale=column["scale"],
            ordered=column["ordered"],
            input_dtype=document["input_dtypes"].get(column["name"]),
        )
        for column in document["columns"]
    )
    return Layout(
        columns=columns * document["width"] if document["sparse"] else columns,
        named=document["named"],
        sparse=document["sparse"],
        stored_row_bytes=document["stored_row_bytes"],
        container=document["container"],
        array_dtype=document["array_dtype"],
        column_labels=_convert_to_tuples(document["column_labels"]),
        row_shape=tuple(document["row_shape"]),
    )


def deserialize_dataset(document: Document, directory: Directory) -> Dataset:
    """The handle on the dataset in `directory`, from attributes of this or an earlier format."""
    try:
        if (version := document["format_version"]) > FORMAT_VERSION:
            raise UserError(
                f"{directory} has format version {version}, and this bvdask reads up to "
                f"{FORMAT_VERSION}. Upgrade bvdask, or ingest the source again."
            )
        document = _migrate(document)
        return Dataset(
            name=document["name"],
            directory=directory,
            n_rows=document["n_rows"],
            layout=_deserialize_layout(document["layout"]),
            target=document["target"],
            classes=_convert_to_tuples(document["classes"]),
            chunk_rows=document["chunk_rows"],
            fingerprint=document["fingerprint"],
            n_groups=document["n_groups"],
            n_entries=document["n_entries"],
            notes=tuple(document["notes"]),
            target_dtype=document["target_dtype"],
            target_is_series=document["target_is_series"],
            n_test_rows=document["n_test_rows"],
            n_source_rows=document["n_source_rows"],
            instance_arrays=tuple(
                InstanceArray(array["name"], array["dtype"], array["digest"])
                for array in document["instance_arrays"]
            ),
        )
    except (KeyError, TypeError) as error:
        raise UserError(
            f"the metadata of {directory} is damaged ({error}). "
            "Delete the directory and store the dataset again from its source."
        ) from None
