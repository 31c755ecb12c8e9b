from .estimators import KDBClassifier as KDBClassifier
from .estimators import NaiveBayesClassifier as NaiveBayesClassifier
