"""Checksums of the files that bvdask wrote, to tell them from a user's and skip repeated work."""

import hashlib
import io
import json
import logging
import os
from collections.abc import Iterable, Mapping
from itertools import count, filterfalse
from pathlib import Path
from typing import IO, Any

import pandas as pd

from bvdask import __version__
from bvdask.storage import Directory

log = logging.getLogger(__name__)

REPORT_MANIFEST, SECTION_MANIFEST = ".report.json", ".report-section.json"
_ABSENT_FILE_ERRORS = (FileNotFoundError, IsADirectoryError, NotADirectoryError)
# How the first file under each manifest starts. If that file is not in the manifest, the manifest
# is lost or out of date: earlier releases wrote it last, and `cp out/*` does not copy it.
_FIRST_FILES = {
    REPORT_MANIFEST: ("summary.csv", b"dataset,algorithm,size,error,bias,variance,bias_share,"),
    SECTION_MANIFEST: ("tables/table_2.csv", b"dataset,base,error_bootstrapped,"),
}


class OutputManifest:
    """The files that bvdask keeps in `directory`, as recorded in the file `name` there.

    Attributes
    ----------
    input_hash : str
        The hash of what the files were made from; empty if their writing did not finish.
    section : dict or None
        What the page shows of a section's files.
    """

    def __init__(self, directory: Directory, name: str) -> None:
        self._directory, self._name = directory, name
        self._written: dict[str, str] = {}
        try:
            record = json.loads(directory.read(name))
            self.input_hash, self.section = record["inputs"], record["notes"]
            # While a file is being replaced, it has either of two checksums.
            self._checksums = {key: value.split() for key, value in record["files"].items()}
            self._edited_names = set(record.get("edited", ()))
            self._is_valid = True
        except (*_ABSENT_FILE_ERRORS, ValueError, KeyError, TypeError):
            self.input_hash, self.section, self._checksums = "", None, {}
            self._edited_names, self._is_valid = set(), False

    def get_names(self) -> set[str]:
        """Return the names of the files that bvdask wrote, whether or not they were edited."""
        return {*self._checksums, *self._edited_names, *[self._name] * self._is_valid}

    def is_current(self, input_hash: str) -> bool:
        """Whether the files were made from `input_hash`, and are all still as they were written."""
        return self.input_hash == input_hash and all(map(self._is_unmodified, self._checksums))

    def find_conflicts(self, names: Iterable[str]) -> set[str]:
        """Return the user's files, directories and symbolic links that block writing `names`."""
        names, conflicts = {self._name, *names}, set()
        if self._directory.is_local:
            for name in filter(None, names | set(map(os.path.dirname, names))):
                path = f"{self._directory.path}/{name}"
                has_wrong_type = os.path.isdir if name in names else os.path.isfile
                if os.path.islink(path) or has_wrong_type(path):
                    conflicts.add(name)
        unrecorded = set(filter(self._directory.exists, names - self.get_names() - conflicts))
        if unrecorded and self._is_outdated():
            self._edited_names |= unrecorded  # They may be bvdask's or edited; neither is lost.
            return conflicts
        return conflicts | unrecorded

    def write_files(self, files: Mapping[str, bytes | IO[bytes]]) -> None:
        """Write `files`, after backing up each existing one that is not as bvdask wrote it."""
        for name, content in files.items():
            self._written[name] = _compute_checksum(content)
            self._checksums[name] = sorted({self._written[name], *self._checksums.get(name, ())})
        # The manifest goes first, so that a killed process leaves no file that it does not list.
        self._save("", None)
        for name, content in files.items():
            if self._directory.exists(name) and not self._is_unmodified(name):
                self._back_up_file(name)
            self._directory.write(name, content)

    def commit(self, input_hash: str, section: dict[str, Any] | None = None) -> None:
        """Remove the unmodified files that were not written again, and record the others."""
        stale_names = self.get_names() - {self._name, *self._written}
        for name in filter(self._is_unmodified, stale_names):
            self._directory.remove(name)
        self._edited_names = set(filter(self._directory.exists, stale_names))
        self._checksums = {name: [checksum] for name, checksum in self._written.items()}
        self._save(input_hash, section)

    def _save(self, input_hash: str, section: dict[str, Any] | None) -> None:
        if not self._is_valid and self._directory.exists(self._name):
            self._back_up_file(self._name)
        self.input_hash, self.section, self._is_valid = input_hash, section, True
        record = {
            "inputs": input_hash,
            "notes": section,
            "files": {name: " ".join(checksums) for name, checksums in self._checksums.items()},
            "edited": sorted(self._edited_names),
        }
        self._directory.write(self._name, json.dumps(record, allow_nan=False).encode())

    def _is_unmodified(self, name: str) -> bool:
        path, root = self._directory / name, Path(self._directory.url)
        if name not in self._checksums or ".." in name.split("/") or not path.is_file():
            return False
        # A manifest from someone else must not reach files outside its directory.
        if path.is_local and (root / name).resolve() != root.resolve() / name:
            return False
        with self._open_file(name) as file:
            return _compute_checksum(file) in self._checksums[name]

    def _is_outdated(self) -> bool:
        name, header = _FIRST_FILES[self._name]
        if not (self._directory / name).is_file():
            return False
        with self._open_file(name) as file:
            return file.read(len(header)) == header and not self._is_unmodified(name)

    def _back_up_file(self, name: str) -> None:
        stem, suffix = os.path.splitext(name)
        candidates = (f"{stem}.edited-{number}{suffix}" for number in count(1))
        backup_name = next(filterfalse(self._directory.exists, candidates))
        with self._open_file(name) as file:
            self._directory.write(backup_name, file)
        log.warning("%s was edited, and is kept as %s.", self._directory / name, backup_name)

    def _open_file(self, name: str) -> IO[bytes]:
        path = self._directory / name
        return open(path.url, "rb") if path.is_local else io.BytesIO(self._directory.read(name))


def hash_inputs(*parts: object) -> str:
    """Hash this version of bvdask and `parts`: frames, or anything that JSON can hold."""
    hasher = hashlib.sha256(__version__.encode())
    for part in parts:
        if isinstance(part, pd.DataFrame):
            hasher.update(pd.util.hash_pandas_object(part, index=False).to_numpy().tobytes())
            part = part.columns.tolist()
        hasher.update(json.dumps(part, default=str).encode())
    return hasher.hexdigest()


def _compute_checksum(content: bytes | IO[bytes]) -> str:
    file: Any = io.BytesIO(content) if isinstance(content, bytes) else content
    file.seek(0)
    checksum = hashlib.file_digest(file, "sha256").hexdigest()
    file.seek(0)
    return checksum
