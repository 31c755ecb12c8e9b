"""Estimators that show what the engine does. They expect row numbers in the first column."""

import ctypes
import os
import time
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.naive_bayes import GaussianNB


def hold_gil(seconds):
    """Sleep in C with the GIL held, as an extension might compute."""
    ctypes.PyDLL(None).usleep(round(seconds * 1e6))


class RecordingClassifier(ClassifierMixin, BaseEstimator):
    """Predicts 1 for a row that it was fitted on, 0 for any other, and logs each fit's rows."""

    def __init__(self, log=None):
        self.log = log

    def fit(self, X, y):
        self.classes_, self.rows_ = np.unique(y), np.asarray(X)[:, 0].astype(int)
        if self.log:
            with open(self.log, "a") as file:
                file.write(" ".join(map(str, self.rows_)) + "\n")
        return self

    def predict(self, X):
        return np.isin(np.asarray(X)[:, 0], self.rows_).astype(int)


class FaultyClassifier(ClassifierMixin, BaseEstimator):
    """Naive Bayes that fails on samples of `size` rows, until `release_file` exists."""

    def __init__(self, fault="raise", size=64, release_file=None):
        self.fault, self.size, self.release_file = fault, size, release_file

    def _is_faulty(self):
        return self.row_count_ == self.size and not (
            self.release_file and Path(self.release_file).exists()
        )

    def fit(self, X, y):
        self.row_count_ = len(y)
        while self.fault == "wait" and self._is_faulty():
            time.sleep(0.05)
        if self.fault == "hang" and self._is_faulty():
            hold_gil(3600)
        if self.fault == "crash" and self._is_faulty():
            os._exit(1)
        if self.fault == "raise" and self._is_faulty():
            raise RuntimeError("injected fit error")
        self.model_ = GaussianNB().fit(X, y)
        self.classes_ = self.model_.classes_
        return self

    def predict(self, X):
        if self.fault == "predict" and self._is_faulty():
            raise RuntimeError("injected predict error")
        return self.model_.predict(X)


blocking = FaultyClassifier("wait", release_file="go")
crashing = FaultyClassifier("crash")
