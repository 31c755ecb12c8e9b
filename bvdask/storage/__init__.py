"""Directories and checksummed Zarr arrays, on a local disk, an object store, FTP or SFTP."""

from bvdask.storage.arrays import StoredArray, read_attributes, write_attributes
from bvdask.storage.directory import Directory

__all__ = ["Directory", "StoredArray", "read_attributes", "write_attributes"]
