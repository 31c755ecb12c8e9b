"""Datasets: from a file, a frame, the catalogue or a generator to chunked, checksummed Zarr."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
