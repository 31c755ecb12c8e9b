"""An estimator with an out-of-core fit, whose predictions depend on every row and their order."""

import os
import threading
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.naive_bayes import GaussianNB

from bvdask.families import Footprint, Models, OutOfCoreFamily


def compute_checksum(X, y, start=0):
    """Expects row numbers in the first column."""
    return int(np.arange(start + 1, start + len(y) + 1) @ (X[:, 0].astype(int) * 3 + y))


@dataclass
class ChecksumModels(Models):
    checksum: int
    seconds = (0.0,)

    @property
    def sizes(self):
        return [self.checksum % 10**6]

    def predict(self, X):
        return ((X.matrix[:, 0].astype(int) + self.checksum) % 3)[None]


def store_checksum(partitions, partition_rows, store, member, index):
    if index == 1:
        member.inject_fault()
    part = partitions[index]
    store.write(f"sum-{index}", compute_checksum(part.X.matrix, part.y, index * partition_rows))
    return f"sum-{index}"


@dataclass(frozen=True)
class ChecksumFamily(OutOfCoreFamily):
    compiles = False
    row_bytes: int

    def fit(self, members, sample, train_sizes):
        for size, _ in train_sizes:
            yield ChecksumModels(compute_checksum(sample.X.matrix[:size], sample.y[:size]))

    def footprint(self, members, layout, n_classes, size):
        return Footprint(self.row_bytes * size, 0)

    def fit_out_of_core(self, members, workspace, train_size):
        (member,), partitions, store = members, workspace.partitions, workspace.store
        if member.fault == "coordinator":
            raise RuntimeError("injected coordinator error")
        task = partial(store_checksum, partitions, workspace.partition_rows, store, member)
        return ChecksumModels(sum(map(store.read, workspace.map(task, range(len(partitions))))))

    def estimate_out_of_core_footprint(self, members, layout, n_classes, size, partition_rows):
        return Footprint(0, 0)


class ChecksumClassifier(ClassifierMixin, BaseEstimator):
    """In memory, it claims `row_bytes` a row. A `fault` with a `marker` file happens only once."""

    def __init__(self, row_bytes=10**9, fault=None, marker=None):
        self.row_bytes, self.fault, self.marker = row_bytes, fault, marker

    def study_family(self):
        return ChecksumFamily(self.row_bytes)

    def fit(self, X, y):
        raise NotImplementedError

    def predict(self, X):
        raise NotImplementedError

    def inject_fault(self):
        if self.marker:
            try:
                Path(self.marker).touch(exist_ok=False)
            except FileExistsError:
                return
        if self.fault == "raise":
            raise RuntimeError("injected task error")
        if self.fault == "crash":
            os._exit(1)
        if self.fault == "wait":
            time.sleep(120)


class UnpicklableClassifier(GaussianNB):
    """Once fitted, it holds a lock, and its predictions depend on how many calls came before."""

    def fit(self, X, y):
        self.lock_, self.call_count_ = threading.Lock(), 0
        return super().fit(X, y)

    def predict(self, X):
        self.call_count_ += 1
        return (super().predict(X) + self.call_count_) % 3
