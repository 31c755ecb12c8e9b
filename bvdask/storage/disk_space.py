"""Checking free disk space, and formatting sizes for messages."""

import math
import shutil
from pathlib import Path

from bvdask.core.errors import UserError
from bvdask.storage.directory import Directory


def get_free_bytes(directory: Directory) -> float:
    """The free space where `directory` is or would be; infinite for remote storage."""
    if not directory.is_local:
        return math.inf
    path = Path(directory.path)
    nearest = next(ancestor for ancestor in (path, *path.parents) if ancestor.exists())
    return shutil.disk_usage(nearest).free


def check_disk_space(directory: Directory, required_bytes: int) -> None:
    """Refuse at once to write more than a local disk has free."""
    if required_bytes > (free := get_free_bytes(directory)):
        raise UserError(
            f"{directory} needs up to {format_bytes(required_bytes)}, and {format_bytes(free)} is "
            "free. Free some space, choose another disk, or ask for fewer rows, runs or sizes."
        )


def format_bytes(byte_count: float) -> str:
    """As it would be typed, and rounded up, so that a limit of this much is enough.

    >>> format_bytes(8 * 10**9), format_bytes(2_140_000_000), format_bytes(1234)
    ('8GB', '2.2GB', '1MB')
    """
    if byte_count < 10**9:
        return f"{-(-byte_count // 10**6):.0f}MB"
    return f"{-(-byte_count // 10**8) / 10:g}GB"
