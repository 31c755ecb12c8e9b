"""The live page of a study, at `/bvdask` on the dashboard of its Dask cluster."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
