"""The project's scikit-learn estimators."""

from bvdask.core.lazy import create_lazy_getattr

_EXPORTS = {
    "C45Classifier": ".trees",
    "MultiBoostClassifier": ".trees",
    "ObliqueTreeClassifier": ".trees",
    "NaiveBayesClassifier": ".bayes",
    "KDBClassifier": ".bayes",
    "blockwise": ".sklearn_adapter.blocks",
    "incremental": ".sklearn_adapter.blocks",
    "ECOCClassifier": ".ecoc",
    "GaussianSVM": ".ecoc",
    "PolynomialSVM": ".ecoc",
    "LevenbergMarquardtNetwork": ".ecoc",
}
__all__ = list(_EXPORTS)
__getattr__ = create_lazy_getattr(__name__, _EXPORTS)
