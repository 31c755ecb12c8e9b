"""Error-correcting output codes, and the three base learners of Smith & Windeatt (2009)."""

from bvdask.learners.ecoc.classifier import ECOCClassifier
from bvdask.learners.ecoc.network import LevenbergMarquardtNetwork
from bvdask.learners.ecoc.svm import GaussianSVM, PolynomialSVM

__all__ = ["ECOCClassifier", "GaussianSVM", "LevenbergMarquardtNetwork", "PolynomialSVM"]
