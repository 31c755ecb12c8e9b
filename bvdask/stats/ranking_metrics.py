"""ROC AUC and average precision of one fold, and their jackknife, from one sort for each class.

Each row's *influence* is its weight times the metric's derivative by that weight. Subtracting the
influence of a bin approximates the metric without it (DeLong et al., 1988, for the AUC).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bvdask.core.schema import DECISION_VALUE, PROBABILITY
from bvdask.stats.additive_metrics import average_defined
from bvdask.stats.sufficient_statistics import Array

SumRemoved = Callable[[Array], Array]
"""Sums values over the rows that each replicate removes; the first replicate removes none."""


class RankFormula(NamedTuple):
    evaluate: Callable[[Array, Array, Array, SumRemoved], Array]
    """Maps labels, responses and weights to (replicate,), or (class, replicate)."""
    is_per_class: bool


def _differentiate_auc(negatives: Array, positives: Array) -> tuple[float, Array, Array]:
    """Take the weights at each distinct score, ascending; return the value and its derivatives."""
    n_negative, n_positive = negatives.sum(), positives.sum()
    negatives_below = (negatives.cumsum() - negatives / 2) / n_negative
    positives_above = 1 - (positives.cumsum() - positives / 2) / n_positive
    auc = (positives * negatives_below).sum() / n_positive
    return auc, (positives_above - auc) / n_negative, (negatives_below - auc) / n_positive


def _differentiate_precision(negatives: Array, positives: Array) -> tuple[float, Array, Array]:
    recall_steps = np.nan_to_num(positives / positives.sum())  # With no positive, the value is 0.
    retrieved = (negatives + positives)[::-1].cumsum()[::-1]
    precision = positives[::-1].cumsum()[::-1] / retrieved
    value = (recall_steps * precision).sum()
    by_negative = -(recall_steps * precision / retrieved).cumsum()
    by_positive = (recall_steps * (1 - precision) / retrieved).cumsum()
    return value, by_negative, by_positive + (precision - value) / positives.sum()


def _replicate_binary(
    differentiate: Any, is_positive: Array, score: Array, weight: Array, sum_removed: SumRemoved
) -> Array:
    _, levels = np.unique(score, return_inverse=True)
    side_weights = [weight * ~is_positive, weight * is_positive]
    value, *derivatives = differentiate(*(np.bincount(levels, side) for side in side_weights))
    replicates: Any = value
    for side, derivative in zip(side_weights, derivatives, strict=True):
        if side.any():
            kept = 1 - sum_removed(side) / side.sum()
            is_defined = kept > 1e-9  # Otherwise the replicate removes this whole side.
            replicates = replicates - np.where(
                is_defined, sum_removed(side * derivative[levels]) / kept, np.nan
            )
    return replicates


def _build_ranking(
    differentiate: Any, target: Any, average: str, positive: Any, one_versus_one: bool = False
) -> RankFormula | None:
    n_classes = len(target.classes)

    def evaluate(label: Array, scores: Array, weight: Array, sum_removed: SumRemoved) -> Array:
        def replicate_class(code: int, weights: Array) -> Array:
            is_positive = label == code
            return _replicate_binary(
                differentiate, is_positive, scores[:, code], weights, sum_removed
            )

        if n_classes == 2 and not target.by_class:
            return replicate_class(target.classes.tolist().index(positive), weight)
        totals = np.bincount(label, weight, n_classes)
        replicates = np.full((n_classes, len(sum_removed(weight))), np.nan)
        class_weights = np.zeros_like(replicates)
        for code in np.flatnonzero(totals).tolist():
            own = weight * (label == code)
            if one_versus_one:  # Each other class gets the weight of its pair with this one.
                pairs = (totals > 0) * (totals + totals[code] if average == "weighted" else 1)
                replicates[code] = replicate_class(code, weight * (pairs / totals)[label])
                class_weights[code] = pairs.sum() - pairs[code]
            else:
                replicates[code] = replicate_class(code, weight)
                class_weights[code] = own.sum() - sum_removed(own) if average == "weighted" else 1
        return replicates if target.by_class else average_defined(replicates, class_weights)

    return RankFormula(evaluate, target.by_class) if average in ("macro", "weighted") else None


def _build_auc(target: Any, average: str = "macro", multi_class: str = "") -> RankFormula | None:
    positive = max(target.classes.tolist())
    return _build_ranking(_differentiate_auc, target, average, positive, multi_class == "ovo")


def _build_precision(target: Any, average: str = "macro", pos_label: Any = 1) -> RankFormula | None:
    return _build_ranking(_differentiate_precision, target, average, pos_label)


RANK_BUILDERS: dict[str, dict[str, Any]] = {
    response: {"roc_auc_score": _build_auc, "average_precision_score": _build_precision}
    for response in (PROBABILITY, DECISION_VALUE)
}
"""By response and function name: takes a `TargetInfo`, and gives a `RankFormula` or None."""
