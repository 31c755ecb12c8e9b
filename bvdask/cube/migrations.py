"""Upgrades of a cube's stored attributes, one format version at a time.

A change to the stored document raises `schema.FORMAT_VERSION` and adds one function here.
"""

import json
import zlib
from collections.abc import Callable
from typing import Any

from bvdask.core.schema import FORMAT_VERSION

Document = dict[str, Any]


def compute_checksum(document: Document) -> int:
    """CRC-32 of the document as stored, so that it does not depend on today's classes."""
    excluded = {"checksum"}
    if document["format_version"] == 1:
        excluded |= {"format_version", "task", "coordinates"}
    covered = {key: value for key, value in document.items() if key not in excluded}
    return zlib.crc32(json.dumps(covered).encode())


def _upgrade_version_1(document: Document) -> Document:
    """Version 2 also tags non-finite numbers; version 1's bare Infinity and NaN parse as floats."""
    added: Document = {"scoring": [], "outputs": [], "static_arrays": {}, "checks": []}
    return document | added | {"format_version": 2}


_UPGRADES: dict[int, Callable[[Document], Document]] = {1: _upgrade_version_1}


def migrate_document(document: Document) -> Document:
    """Upgrade a document of any released version to `FORMAT_VERSION`, in memory."""
    while (version := document["format_version"]) < FORMAT_VERSION:
        document = _UPGRADES[version](document)
    return document
