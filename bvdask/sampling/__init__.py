"""Folds and training samples, each a pure function of the seed, the run and the row."""

import lazy_loader

PROTOCOLS = ("kfold", "holdout", "bootstrap", "time")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
