"""Statistics of a cube of predictions: decompositions, intervals, tests and advice."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
