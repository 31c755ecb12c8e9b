"""C4.5, MultiBoost and an oblique tree."""

from bvdask.learners.trees.estimators import C45Classifier, MultiBoostClassifier
from bvdask.learners.trees.oblique import ObliqueTreeClassifier

__all__ = ["C45Classifier", "MultiBoostClassifier", "ObliqueTreeClassifier"]
