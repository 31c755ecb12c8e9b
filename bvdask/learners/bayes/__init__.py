"""Bayesian network classifiers: naive Bayes and KDB."""

from bvdask.core.lazy import create_lazy_getattr

_EXPORTS = {"NaiveBayesClassifier": ".estimators", "KDBClassifier": ".estimators"}
__all__ = list(_EXPORTS)
__getattr__ = create_lazy_getattr(__name__, _EXPORTS)
