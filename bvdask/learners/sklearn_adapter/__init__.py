"""Studying estimators that know nothing of bvdask: whole, incrementally, or block by block."""

from bvdask.learners.sklearn_adapter.family import AdapterFamily, SklearnFamily, get_family

__all__ = ["AdapterFamily", "SklearnFamily", "get_family"]
