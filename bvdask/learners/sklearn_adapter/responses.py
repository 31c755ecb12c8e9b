"""A classifier's probabilities and decision values, with one column for each class of a dataset."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.multiclass import _ovr_decision_function

from bvdask.core.schema import DECISION_VALUE, PREDICTION, PROBABILITY
from bvdask.core.traversal import (
    KNOWN_PACKAGES,
    get_base_names,
    get_final_step,
    get_package,
    iter_candidates,
)

METHODS = {PREDICTION: "predict", PROBABILITY: "predict_proba", DECISION_VALUE: "decision_function"}
ABSENT_CLASS_VALUES = {PROBABILITY: 0.0, DECISION_VALUE: -np.inf}

_PROBABILITY_TOLERANCE = 1e-5
"""Rounding in float32 may leave a probability this far outside [0, 1]."""
_DELEGATING_METHODS = {
    ("Pipeline.predict", "Pipeline.predict_proba"),
    ("BaseSearchCV.predict", "BaseSearchCV.predict_proba"),
}
_ARGMAX_METHODS = {
    ("ForestClassifier.predict", "ForestClassifier.predict_proba"),
    ("BaseDecisionTree.predict", "DecisionTreeClassifier.predict_proba"),
    ("BaggingClassifier.predict", "BaggingClassifier.predict_proba"),
}


def find_responses(estimator: Any) -> frozenset[str]:
    """The responses that an unfitted estimator will give, whichever candidate a search selects."""
    base_names = get_base_names(estimator)
    responses = frozenset(ABSENT_CLASS_VALUES)
    if "Pipeline" in base_names:
        return find_responses(estimator.steps[-1][1])
    if "BaseSearchCV" in base_names:
        return responses.intersection(*map(find_responses, iter_candidates(estimator)))
    if "StackingClassifier" in base_names and estimator.final_estimator is None:
        return responses  # Its default, LogisticRegression, is created by fit.
    return frozenset(name for name in responses if hasattr(estimator, METHODS[name]))


def predicts_argmax(model: Any) -> bool:
    """Whether the library's source defines `predict` as the argmax of `predict_proba`."""
    methods = model.predict, model.predict_proba
    if not KNOWN_PACKAGES.issuperset(map(get_package, methods)):
        return False
    names = tuple(getattr(method, "__qualname__", None) for method in methods)
    if names in _DELEGATING_METHODS:
        is_search = hasattr(model, "best_estimator_")
        return predicts_argmax(model.best_estimator_ if is_search else model.steps[-1][1])
    return names in _ARGMAX_METHODS


def validate_response(response: str, output: Any, model: Any, shape: tuple[int, int]) -> Any:
    """The `output` of a fitted model's method as a finite (row, class) array of `shape`."""
    values = np.asarray(output, np.float64)
    row_count, class_count = shape
    if response == DECISION_VALUE and class_count == 2:
        if values.shape == shape:
            values = values[:, 1] - values[:, 0]
        if values.shape in ((row_count,), (row_count, 1)):
            values = np.column_stack([-values, values])
    elif response == DECISION_VALUE and _is_one_vs_one(model):
        values = _ovr_decision_function(values < 0, -values, class_count)  # As SVC's "ovr" does.
    if values.shape != shape:
        raise ValueError(
            f"{METHODS[response]} returned the shape {np.shape(output)} for {row_count:,} rows "
            f"and {class_count:,} classes. It must return one column for each of classes_."
        )
    if response == PROBABILITY:
        is_valid, expected = abs(values - 0.5) <= 0.5 + _PROBABILITY_TOLERANCE, "from 0 to 1"
        limits = 0.0, 1.0
    else:
        is_valid, expected = np.isfinite(values), "that are finite"
        limits = float(np.finfo(np.float32).min), float(np.finfo(np.float32).max)  # As stored.
    if not is_valid.all():
        raise ValueError(
            f"{METHODS[response]} returned {values[~is_valid][0]}. "
            f"It must return numbers {expected}."
        )
    return values.clip(*limits)


def _is_one_vs_one(model: Any) -> bool:
    """Whether `decision_function` has a column for each pair. Three classes have three pairs."""
    model = get_final_step(model)
    base_names = get_base_names(model)
    if base_names & {"RFE", "BaggingClassifier", "SelfTrainingClassifier"}:
        return _is_one_vs_one(model.estimator_)
    if "StackingClassifier" in base_names:
        return _is_one_vs_one(model.final_estimator_)
    if "FrozenEstimator" in base_names:
        return _is_one_vs_one(model.estimator)
    return getattr(model, "decision_function_shape", None) == "ovo"


def expand_columns(
    response: str, values: NDArray[Any], codes: Any, class_count: int
) -> NDArray[np.float64]:
    """`values`, whose columns are the classes `codes`, with a column for each class."""
    expanded = np.full((len(values), class_count), ABSENT_CLASS_VALUES[response])
    expanded[:, codes] = values
    return expanded
