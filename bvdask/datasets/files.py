"""Finding a source's files, detecting changes to them, and opening them decompressed."""

import hashlib
import io
import lzma
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

import fsspec
import ncompress
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from bvdask.core.errors import UserError
from bvdask.core.redaction import redact, redact_url

HTTP_SCHEMES = ("http://", "https://")
_HTTP_TIMEOUT = 30
_ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_EXTRACTED_SUFFIXES = (".xz", ".z", ".zip")
_HASHED_BYTES = 128 * 2**20
"""A source up to this size is recognised by its content, a larger one by its stamps."""
_STAMP_KEYS = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime")

Stamp = tuple[int | None, list[Any]]


@dataclass
class SourceFile:
    fs: Any
    address: str
    scratch: Path
    """Where a download or a decompressed copy goes."""
    subdirectories: str = ""
    """The part of the address that a directory's listing or a pattern supplied."""

    @cached_property
    def name(self) -> str:
        return unquote(redact_url(self.address)).rstrip("/").rpartition("/")[2]

    @cached_property
    def _compression(self) -> str:
        suffix = PurePosixPath(self.name).suffix.lower()
        return suffix if suffix in _ARROW_CODECS or suffix in _EXTRACTED_SUFFIXES else ""

    @property
    def decompressed_name(self) -> PurePosixPath:
        """The name without a compression's suffix."""
        return PurePosixPath(self.name[: len(self.name) - len(self._compression)])

    @property
    def format_suffix(self) -> str:
        if self._compression == ".zip":
            with zipfile.ZipFile(self.local_path) as archive:
                return PurePosixPath(self._get_zip_member(archive)).suffix.lower()
        return self.decompressed_name.suffix.lower()

    def _create_scratch_path(self) -> str:
        return os.path.join(tempfile.mkdtemp(dir=self.scratch), "file")

    @cached_property
    def local_path(self) -> str:
        """The file itself, or a download of it."""
        if isinstance(self.fs, LocalFileSystem):
            return self.address
        self.fs.get_file(self.address, path := self._create_scratch_path())
        return path

    def _get_zip_member(self, archive: zipfile.ZipFile) -> str:
        members = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/", name)]
        if len(members) != 1:
            raise UserError(
                f"{self.name} holds {len(members)} files. Extract it and name the table."
            )
        return members[0]

    @cached_property
    def path(self) -> str:
        """A plain local file with the content, for readers that must seek."""
        if not self._compression:
            return self.local_path
        with open(path := self._create_scratch_path(), "wb") as output:
            if self._compression == ".z":
                with open(self.local_path, "rb") as compressed:
                    ncompress.decompress(compressed, output)
            elif self._compression == ".zip":
                with zipfile.ZipFile(self.local_path) as archive:
                    shutil.copyfileobj(archive.open(self._get_zip_member(archive)), output)
            else:
                with (
                    lzma.open(self.local_path)
                    if self._compression == ".xz"
                    else self.open() as source
                ):
                    shutil.copyfileobj(source, output)
        return path

    def open_arrow_stream(self) -> pa.NativeFile:
        if self._compression in _ARROW_CODECS:
            return pa.input_stream(self.local_path, _ARROW_CODECS[self._compression])
        return pa.input_stream(self.path, None)

    def open(self) -> IO[bytes]:
        return io.BufferedReader(self.open_arrow_stream(), 2**16)

    def get_stamp(self) -> Stamp:
        """The size, and the timestamps or ETag that change when the file does."""
        if isinstance(self.fs, LocalFileSystem):
            # Tools that restore the modification time cannot restore the change time.
            status = os.stat(self.address)
            return status.st_size, [status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
        self.fs.invalidate_cache()
        details = self.fs.info(self.address)
        return details.get("size"), [str(details[key]) for key in _STAMP_KEYS if details.get(key)]

    def hash_content(self) -> str:
        with open(self.local_path, "rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()


@contextmanager
def translate_access_errors(
    location: str, verb: str = "reach", advice: str = "Check the address and your access to it."
) -> Iterator[None]:
    """Raise a `UserError` that names `location`. Each backend and codec has its own errors."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {error.__cause__ or error}"
        raise UserError(redact(f"cannot {verb} {location} ({reason}). {advice}")) from None


def compute_content_keys(files: list[SourceFile], stamps: list[Stamp]) -> list[Any]:
    """Values that differ whenever the files' contents do."""
    is_large = sum(size or 0 for size, _ in stamps) > _HASHED_BYTES
    return [
        [
            redact_url(file.address),
            file.subdirectories,
            stamp if is_large and stamp[1] else file.hash_content(),
        ]
        for file, stamp in zip(files, stamps, strict=True)
    ]


def find_files(location: str, scratch: Path, include_hidden: bool = False) -> list[SourceFile]:
    """The file, the files in the directory, or the glob's matches, in order of name."""
    is_http, options = location.startswith(HTTP_SCHEMES), {}
    if is_http:
        import aiohttp

        # By default aiohttp ignores proxy settings, and aborts any download after 5 minutes.
        timeout = aiohttp.ClientTimeout(sock_connect=_HTTP_TIMEOUT, sock_read=_HTTP_TIMEOUT)
        options["client_kwargs"] = {"timeout": timeout, "trust_env": True}
    fs, address = fsspec.core.url_to_fs(location, **options)
    fs.invalidate_cache()
    if is_http:
        # A query is not a pattern, and asking whether the file exists would hide why it does not.
        return [
            SourceFile(fs, path, scratch)
            for path in sorted(fs.glob(address) if "*" in address else [address])
        ]
    if fs.isfile(address):
        return [SourceFile(fs, address, scratch)]
    if fs.isdir(address):
        # Spark and Dask keep markers such as _SUCCESS beside the parts.
        paths = fs.find(address)
        if not include_hidden:
            paths = [path for path in paths if not re.search(r"/[._]", path[len(address) :])]
    else:
        matches = fs.glob(address, detail=True)
        paths = [path for path, details in matches.items() if details["type"] != "directory"]
    prefix_length = len(re.sub(r"[^/]*[*?\[].*", "", address))
    return [
        SourceFile(fs, path, scratch, path[prefix_length:].rpartition("/")[0])
        for path in sorted(paths)
    ]
