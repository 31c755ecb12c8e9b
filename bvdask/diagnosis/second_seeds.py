"""A study's algorithms with other seeds, from which seed variance is measured."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from numbers import Integral
from typing import Any

import numpy as np

from bvdask.core.traversal import (
    KNOWN_PACKAGES,
    Component,
    clone_estimator,
    find_packages,
    get_base_names,
    get_package,
    walk_estimator,
)
from bvdask.learners.sklearn_adapter.isolation import derive_seed

_SEED_PARAMETERS = ("random_state", "random_seed", "seed")
_AUTO_STOPPING_SIZE = 10_000
"""Above this, histogram gradient boosting holds out random rows by default."""

_USES_SEED: dict[str, Callable[[Mapping[str, Any], int], Any]] = {
    "LogisticRegression": lambda values, _: values["solver"] in ("sag", "saga"),
    "_BaseRidge": lambda values, _: values["solver"] in ("sag", "saga"),
    "ElasticNet": lambda values, _: values["selection"] == "random",
    "LinearModelCV": lambda values, _: values["selection"] == "random",
    "BaseLibSVM": lambda values, _: values.get("probability") is True,
    "DummyClassifier": lambda values, _: values["strategy"] in ("stratified", "uniform"),
    "_BaseKFold": lambda values, _: values["shuffle"],
    "BaseHistGradientBoosting": lambda values, size: (
        values["max_features"] < 1 or values["early_stopping"] is True or size > _AUTO_STOPPING_SIZE
    ),
}
"""By base class: whether its parameters and a training size make use of its `random_state`."""


def has_randomness(estimator: Any, size: int) -> bool:
    """False only if the estimator is known to give the same model for the same `size` rows."""
    if not find_packages(estimator) <= KNOWN_PACKAGES:
        return True
    return any(_is_random(component, size) for component in walk_estimator(estimator))


def _is_random(component: Component, size: int) -> bool:
    base_names, parameters = get_base_names(component.object), list(component.iter_parameters())
    if "catboost" in base_names:  # It lists only the parameters that are set.
        return True
    if "BaseSearchCV" in base_names and any(map(_has_seed, walk_estimator(component.object))):
        return True  # A candidate may choose a random solver.
    for name in base_names & _USES_SEED.keys():
        if get_package(component.object) == "sklearn":
            return bool(_USES_SEED[name](component.parameters, size))
    # mutual_info_classif, given as a score function, draws from the global generator.
    names = (getattr(value, "__name__", "") for _, value in parameters)
    return _has_seed(component) or any(name.startswith("mutual_info") for name in names)


def _has_seed(component: Component) -> bool:
    return not component.parameters.keys().isdisjoint(_SEED_PARAMETERS)


def reseed_estimator(estimator: Any) -> Any:
    """A clone in which each seed that is set has another value; a study derives the others."""

    def replace_seed(name: str, value: Any) -> Any:
        match deepcopy(value) if name in _SEED_PARAMETERS else None:
            case Integral():
                return derive_seed(int(value), 1)
            case np.random.RandomState() as state:
                return np.random.RandomState(state.randint(2**31))
            case np.random.Generator() as generator:
                return np.random.default_rng(generator.integers(2**31))
        return value

    estimator = clone_estimator(estimator)
    for component in walk_estimator(estimator):
        component.map_parameters(replace_seed)
    return estimator
