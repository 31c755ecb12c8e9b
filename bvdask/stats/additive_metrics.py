"""The metrics of `sklearn.metrics` that are functions of sums over rows, which chunks can add up.

A builder's keywords are the arguments of the metric that it supports, under the same names.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlogy

from bvdask.core.schema import DECISION_VALUE, PREDICTION, PROBABILITY
from bvdask.stats.sufficient_statistics import MIN_PROBABILITY, Array

_EPSILON = float(np.finfo(float).eps)
_CANCELLATION = 1e-12  # A variance below this fraction of its sum of squares is rounding error.

Addends = list[tuple[Any, Any]]
"""Pairs of (index of a sum, amount that is added to it), each a scalar or an array over rows."""


class TargetInfo(NamedTuple):
    classes: Array | None
    centre: float
    """A typical value of a regression target, subtracted to keep its moments precise."""
    by_class: bool
    """Whether a metric that averages over classes gives each class's score instead."""


class SumFormula(NamedTuple):
    n_sums: int
    measure: Callable[[Array, Array, Array], Addends]
    """Takes the rows' labels, responses and weights."""
    finish: Callable[[Array], Array]
    """Maps sums over (sum, ...) to the metric over (...), or (class, ...) if `is_per_class`."""
    is_per_class: bool = False
    is_mean: bool = False
    """Whether it is the mean of a loss on each row, and so is defined for one class's rows."""


def _build_mean(compute_loss: Callable[[Array, Array], Array], root: bool = False) -> SumFormula:
    return SumFormula(
        2,
        lambda label, response, weight: [(0, weight), (1, weight * compute_loss(label, response))],
        lambda sums: np.sqrt(sums[1].clip(0) / sums[0]) if root else sums[1] / sums[0],
        is_mean=True,
    )


def _wrap_loss(compute_loss: Callable[..., Array], root: bool = False) -> Callable[..., SumFormula]:
    return lambda target: _build_mean(compute_loss, root)


def _compute_squared_error(y: Array, predicted: Array) -> Array:
    return np.square(y - predicted)


def _compute_relative_error(y: Array, predicted: Array) -> Array:
    return np.abs(y - predicted) / np.maximum(np.abs(y), _EPSILON)


def _compute_squared_log_error(y: Array, predicted: Array) -> Array:
    is_valid = (y > -1) & (predicted > -1)
    return np.where(is_valid, np.square(np.log1p(y) - np.log1p(predicted)), np.inf)


def _compute_deviance(y: Array, mean: Array, power: float) -> Array:
    if power == 0:
        return _compute_squared_error(y, mean)
    if power == 1:
        half = xlogy(y, y / mean) - y + mean
    elif power == 2:
        half = np.log(mean / y) + y / mean - 1
    else:
        one, two = 1 - power, 2 - power
        half = y.clip(0) ** two / (one * two) - y * mean**one / one + mean**two / two
    is_valid = (mean > 0) & (y > 0 if power >= 2 else (y >= 0) | (power < 0))
    return np.where(is_valid, 2 * half, np.inf)


def _build_deviance(target: TargetInfo, power: float = 0) -> SumFormula:
    return _build_mean(partial(_compute_deviance, power=power))


def _build_pinball(target: TargetInfo, alpha: float = 0.5) -> SumFormula:
    return _build_mean(lambda y, quantile: (y - quantile) * (alpha - (y < quantile)))


def _build_explained_fraction(target: TargetInfo, centres_residuals: bool) -> SumFormula:
    def measure(y: Array, predicted: Array, weight: Array) -> Addends:
        moments = [
            weight * x**power for x in (y - target.centre, y - predicted) for power in (1, 2)
        ]
        return list(enumerate([np.ones(len(y)), weight, *moments]))

    def finish(sums: Array) -> Array:
        count, weight, y_sum, y_squares, residual_sum, residual_squares = sums
        total = y_squares - y_sum**2 / weight
        unexplained = residual_squares - centres_residuals * residual_sum**2 / weight
        is_exact = unexplained <= _CANCELLATION * residual_squares
        fraction = np.where(total > _CANCELLATION * y_squares, 1 - unexplained / total, is_exact)
        return np.where(count > 1 - centres_residuals, fraction, np.nan)

    return SumFormula(6, measure, finish)


def _take_true_class(label: Array, values: Array) -> Array:
    return values[np.arange(len(label)), label].astype(float)


def _compute_log_loss(label: Array, probability: Array) -> Array:
    return -np.log(_take_true_class(label, probability).clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY))


def _compute_brier(label: Array, probability: Array) -> Array:
    residuals = probability.astype(float)
    residuals[np.arange(len(label)), label] -= 1
    return np.einsum("ij,ij->i", residuals, residuals)


def _build_brier(target: Any, pos_label: Any = None, scale_by_half: Any = "auto") -> SumFormula:
    is_halved = len(target.classes) < 3 if scale_by_half == "auto" else scale_by_half
    return _build_mean(lambda *rows: _compute_brier(*rows) / (2 if is_halved else 1))


def _build_skill(compute_loss: Any, compute_prior_loss: Any, target: Any) -> SumFormula:
    """D²: the fraction of the loss of the class prior that the model removes."""

    def measure(label: Array, probability: Array, weight: Array) -> Addends:
        loss = weight * compute_loss(label, probability)
        return [(0, np.ones(len(label))), (1, loss), (2 + label, weight)]

    def finish(sums: Array) -> Array:
        weight = sums[2:].sum(axis=0)
        prior_loss = weight * compute_prior_loss(sums[2:] / weight).sum(axis=0)
        return np.where((sums[0] > 1) & (prior_loss > 0), 1 - sums[1] / prior_loss, np.nan)

    return SumFormula(2 + len(target.classes), measure, finish)


def _build_top_k(target: Any, k: int = 2) -> SumFormula | None:
    ranks = np.argsort(np.argsort(target.classes))

    def is_hit(label: Array, scores: Array) -> Array:
        own = _take_true_class(label, scores)[:, None]
        wins_tie = ranks > ranks[label][:, None]
        return ((scores > own) | ((scores == own) & wins_tie)).sum(axis=1) < k

    return _build_mean(is_hit) if len(ranks) > 2 or k > 1 else None


def _build_confusion(target: Any, finish: Any, is_per_class: bool = False) -> SumFormula:
    """`finish` takes each class's weight of true positives, of predictions and of labels."""
    n_classes = len(target.classes)

    def measure(label: Array, predicted: Array, weight: Array) -> Addends:
        correct = weight * (label == predicted)
        return [(label, correct), (n_classes + predicted, weight), (2 * n_classes + label, weight)]

    return SumFormula(3 * n_classes, measure, lambda sums: finish(*np.split(sums, 3)), is_per_class)


def average_defined(values: Array, weights: Any = 1) -> Array:
    """Average over the first axis, without the NaN values; NaN if there are no others."""
    weights = np.where(np.isnan(values), 0, weights)
    return (np.nan_to_num(values) * weights).sum(axis=0) / weights.sum(axis=0)


def _build_class_ratio(
    compute_ratio: Callable[..., tuple[Array, Array]],
    target: Any,
    average: str = "binary",
    pos_label: Any = 1,
    zero_division: Any = "warn",
    beta: float = 1.0,
) -> SumFormula | None:
    def divide(*counts: Array) -> Array:
        numerator, denominator = compute_ratio(*counts, beta**2)
        undefined = 0 if zero_division == "warn" else zero_division
        return np.where(denominator > 0, numerator / denominator, undefined)

    def finish(correct: Array, predicted: Array, true: Array) -> Array:
        if target.by_class:
            return np.where(predicted + true > 0, divide(correct, predicted, true), np.nan)
        if average == "micro":
            return divide(correct.sum(axis=0), predicted.sum(axis=0), true.sum(axis=0))
        ratios = divide(correct, predicted, true)
        if average == "binary":
            return ratios[target.classes.tolist().index(pos_label)]
        return average_defined(ratios, true if average == "weighted" else predicted + true > 0)

    return _build_confusion(target, finish, target.by_class) if np.isfinite(beta) else None


def _compute_f_ratio(correct: Array, predicted: Array, true: Array, beta_squared: float) -> tuple:
    return (1 + beta_squared) * correct, beta_squared * true + predicted


def _build_balanced_accuracy(target: TargetInfo) -> SumFormula:
    def finish(correct: Array, predicted: Array, true: Array) -> Array:
        recall = np.where(true > 0, correct / true, np.nan)
        return recall if target.by_class else average_defined(recall)

    return _build_confusion(target, finish, target.by_class)


def _compute_covariance(correct: Array, predicted: Array, true: Array) -> Array:
    """The covariance of one-hot predictions and labels, times the squared total weight."""
    return correct.sum(axis=0) * true.sum(axis=0) - (predicted * true).sum(axis=0)


def _finish_matthews(correct: Array, predicted: Array, true: Array) -> Array:
    variances = _compute_covariance(true, true, true) * _compute_covariance(*[predicted] * 3)
    covariance = _compute_covariance(correct, predicted, true)
    return np.where(variances > 0, covariance / np.sqrt(variances), 0)


def _finish_kappa(correct: Array, predicted: Array, true: Array) -> Array:
    most = _compute_covariance(true, predicted, true)
    return np.where(most > 0, _compute_covariance(correct, predicted, true) / most, np.nan)


_REGRESSION_BUILDERS: dict[str, Any] = {
    "mean_squared_error": _wrap_loss(_compute_squared_error),
    "root_mean_squared_error": _wrap_loss(_compute_squared_error, root=True),
    "mean_squared_log_error": _wrap_loss(_compute_squared_log_error),
    "root_mean_squared_log_error": _wrap_loss(_compute_squared_log_error, root=True),
    "mean_absolute_error": _wrap_loss(lambda y, predicted: np.abs(y - predicted)),
    "mean_absolute_percentage_error": _wrap_loss(_compute_relative_error),
    "mean_poisson_deviance": partial(_build_deviance, power=1),
    "mean_gamma_deviance": partial(_build_deviance, power=2),
    "mean_tweedie_deviance": _build_deviance,
    "mean_pinball_loss": _build_pinball,
    "r2_score": partial(_build_explained_fraction, centres_residuals=False),
    "explained_variance_score": partial(_build_explained_fraction, centres_residuals=True),
}
_LABEL_BUILDERS: dict[str, Any] = {
    "accuracy_score": _wrap_loss(np.equal),
    "zero_one_loss": _wrap_loss(np.not_equal),
    "balanced_accuracy_score": _build_balanced_accuracy,
    "precision_score": partial(_build_class_ratio, lambda tp, predicted, *_: (tp, predicted)),
    "recall_score": partial(_build_class_ratio, lambda tp, predicted, true, _: (tp, true)),
    "jaccard_score": partial(
        _build_class_ratio, lambda tp, predicted, true, _: (tp, predicted + true - tp)
    ),
    "f1_score": partial(_build_class_ratio, _compute_f_ratio),
    "fbeta_score": partial(_build_class_ratio, _compute_f_ratio),
    "matthews_corrcoef": partial(_build_confusion, finish=_finish_matthews),
    "cohen_kappa_score": partial(_build_confusion, finish=_finish_kappa),
}
SUM_BUILDERS: dict[str, dict[str, Any]] = {
    PREDICTION: _REGRESSION_BUILDERS | _LABEL_BUILDERS,
    PROBABILITY: {
        "log_loss": _wrap_loss(_compute_log_loss),
        "brier_score_loss": _build_brier,
        "d2_log_loss_score": partial(_build_skill, _compute_log_loss, lambda p: -xlogy(p, p)),
        "d2_brier_score": partial(_build_skill, _compute_brier, lambda p: p * (1 - p)),
        "top_k_accuracy_score": _build_top_k,
    },
    DECISION_VALUE: {"top_k_accuracy_score": _build_top_k},
}
"""By response and function name: takes a `TargetInfo`, and gives a `SumFormula` or None."""
