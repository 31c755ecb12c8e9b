"""A slow reference implementation of KDB and its selection, on rows of hashable values."""

import math
from collections import Counter

import numpy as np


def compute_information(a, b, given):
    """I(a; b | given), in nats."""
    abg, ag, bg = (Counter(zip(*lists, given, strict=True)) for lists in ((a, b), (a,), (b,)))
    g = Counter(given)
    terms = (n * math.log(n * g[z] / (ag[x, z] * bg[w, z])) for (x, w, z), n in abg.items())
    return round(math.fsum(terms) / len(a), 11)


class ReferenceKDB:
    def __init__(self, rows, y, n_values, n_classes, k):
        self.rows, self.y, self.n_values, self.classes = rows, y, n_values, range(n_classes)
        columns, constant = list(zip(*rows, strict=True)), [0] * len(y)
        order = sorted(
            range(len(columns)), key=lambda i: -compute_information(columns[i], y, constant)
        )
        self.parents = {
            i: sorted(order[:rank], key=lambda j: -compute_information(columns[i], columns[j], y))[
                :k
            ]
            for rank, i in enumerate(order)
        }
        self.counts = Counter(y)
        for row, label in zip(rows, y, strict=True):
            for i in order:
                for context in self.get_contexts(row, i, k):
                    self.counts.update([(context, label), (context, row[i], label)])

    def get_contexts(self, row, i, k):
        """From the empty prefix of the parents' values to the longest."""
        values = [row[j] for j in self.parents[i][:k]]
        return [(i, *values[:length]) for length in range(len(values) + 1)]

    def predict_proba(self, row, n_features, k, left_out=None):
        """`left_out` is the class of `row`, if it is to be taken out of the counts."""
        left_out_counts = np.array([label == left_out for label in self.classes], int)
        joint = (
            [self.counts[label] for label in self.classes]
            - left_out_counts
            + 1 / len(left_out_counts)
        )
        for i in list(self.parents)[:n_features]:
            for context in reversed(self.get_contexts(row, i, k)):
                total = [self.counts[context, label] for label in self.classes] - left_out_counts
                matching = [
                    self.counts[context, row[i], label] for label in self.classes
                ] - left_out_counts
                if (total if left_out is None else matching).any():
                    break
            joint *= (matching + 1 / self.n_values[i]) / (total + 1)
        return joint / joint.sum()

    def compute_loss(self, n_features, k):
        errors = [
            1 - self.predict_proba(row, n_features, k, label)[label]
            for row, label in zip(self.rows, self.y, strict=True)
        ]
        return math.sqrt(np.mean(np.square(errors)))
