"""MultiBoost (Webb, 2000): AdaBoost with periodic restarts from random weights (wagging)."""

import math
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bvdask.learners.trees._jit import EPSILON
from bvdask.learners.trees.builder import BaseTreeBuilder, RowArray
from bvdask.learners.trees.ensemble import TreeEnsemble

_PERFECT_VOTE = math.log(1e10)
_MIN_WEIGHT = 1e-8
_MAX_DISCARDS = 25
_CONTINUOUS_POISSON = -np.log(np.arange(1, 1000) / 1000)


def _get_next_restart(n_restarts: int, n_estimators: int) -> int:
    """The number, from 1, of the tree that the next scheduled restart precedes."""
    return min(math.ceil((n_restarts + 1) * n_estimators / math.isqrt(n_estimators)), n_estimators)


def _draw_poisson_weights(
    builder: BaseTreeBuilder, total_weight: float, rng: np.random.Generator
) -> RowArray:
    draws = builder.generate_rows(
        lambda count: _CONTINUOUS_POISSON[rng.integers(len(_CONTINUOUS_POISSON), size=count)]
    )
    weights = builder.map_rows(np.multiply, builder.weights, draws)
    return builder.map_rows(partial(np.multiply, total_weight / builder.sum_rows(weights)), weights)


def _boost_weights(
    error: float, weights: NDArray[np.float64], misclassified: NDArray[np.bool_]
) -> NDArray[np.float64]:
    divisors = np.array([2 * (1 - error), 2 * error]).take(misclassified)
    return np.maximum(weights / divisors, _MIN_WEIGHT * (weights > 0))


def fit_multiboost(
    builder: BaseTreeBuilder,
    n_estimators: int,
    scheduled: bool,
    min_leaf: float,
    confidence: float,
    rng: np.random.Generator,
) -> TreeEnsemble:
    """Fit up to `n_estimators` pruned trees; without `scheduled` restarts, this is AdaBoost.M1."""
    weights, total_weight = builder.weights, builder.sum_rows(builder.weights)
    pruned = first = builder.build_base_tree(min_leaf, confidence)
    members, votes = [], []
    n_restarts = n_discards = 0
    while True:
        misclassified = builder.find_misclassified(pruned)
        error = (
            builder.sum_rows(builder.map_rows(np.multiply, weights, misclassified)) / total_weight
        )
        if error - 0.5 > EPSILON:
            n_discards += 1
        else:
            n_discards = 0
            members.append(builder.prepare_for_voting(pruned.tree))
            votes.append(math.log((1 - error) / error) if error else _PERFECT_VOTE)
        if len(members) == n_estimators or n_discards == _MAX_DISCARDS:
            return TreeEnsemble.concatenate(members or [first.tree], votes or [1.0])
        is_due = scheduled and len(members) + 1 == _get_next_restart(n_restarts, n_estimators)
        if n_discards or not error or is_due:
            weights = _draw_poisson_weights(builder, total_weight, rng)
            n_restarts += 1
        else:
            weights = builder.map_rows(partial(_boost_weights, error), weights, misclassified)
        pruned = builder.build_weighted_tree(weights, min_leaf, confidence)
