"""The y that a classifier receives, and the parameters that name classes.

A library's classifier receives the classes of its sample as the codes 0 to K-1, in the sorted order
of the user's labels, and parameters that name classes are translated to match. Code that may depend
on the labels' values receives those values.
"""

import inspect
from collections.abc import Mapping
from copy import copy
from functools import partial, wraps
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator

from bvdask.core.traversal import (
    BOOSTERS,
    GRID_PARAMETERS,
    KNOWN_PACKAGES,
    Component,
    get_base_names,
    get_class_option,
    get_estimator_type,
    get_final_step,
    get_package,
    set_own_params,
    walk_estimator,
)

_PER_CLASS_PARAMETERS = ("class_weight", "class_weights", "sampling_strategy")
_SINGLE_CLASS_PARAMETERS = ("constant", "pos_label", "outlier_label")
_PRIOR_PARAMETERS = ("priors", "class_prior")
_TRANSLATED = {*_PER_CLASS_PARAMETERS, *_PRIOR_PARAMETERS, "pos_label", "outlier_label", "scoring"}
_BINARISERS = {
    "OneVsRestClassifier",
    "OneVsOneClassifier",
    "OutputCodeClassifier",
    "ECOCClassifier",
}
_RECODERS = {"BaggingClassifier", "StackingClassifier", "VotingClassifier"}
_SCORE_RECODERS = {"LogisticRegressionCV", "RidgeClassifierCV"}  # They recode y for their scorer.
# To the semi-supervised estimators, the label -1 would mean "unlabelled".
_REQUIRE_CODES = {"xgboost", "BaseLabelPropagation", "SelfTrainingClassifier"}


def needs_user_labels(
    components: list[Component], classes: tuple[Any, ...], has_user_code: bool
) -> bool:
    """Whether y must hold the user's labels, and not codes."""
    if override := get_class_option(components, "study_labels", ("codes", "labels")):
        return override == "labels"
    estimators = [component.object for component in components]
    if any(get_base_names(x) & _REQUIRE_CODES for x in estimators) and all(
        get_package(x) in KNOWN_PACKAGES or get_base_names(x) & _REQUIRE_CODES
        for x in estimators
        if hasattr(type(x), "predict")
    ):
        return False
    if has_user_code or any(
        isinstance(estimator, FrozenEstimator) or "class_names" in parameters  # CatBoost's.
        for estimator, parameters in components
    ):
        return True
    functions = (function for component in components for function in _find_functions(component))
    return all(isinstance(label, int) for label in classes) and (
        any(map(_is_regression_function, functions))
        or any(get_estimator_type(estimator) == "regressor" for estimator in estimators)
    )


def _find_functions(component: Component) -> list[Any]:
    """The functions in a component's parameters, with its scorers' metrics."""
    values: list[Any] = []
    for name, value in component.iter_parameters():
        if name == "scoring":
            scorings = list(value.values()) if isinstance(value, Mapping) else value
            is_multiple = isinstance(scorings, list | tuple | set)
            values += map(_resolve_scorer, scorings if is_multiple else [scorings])
        else:
            values.append(value)
    functions = (getattr(value, "_score_func", value) for value in values)
    return [getattr(function, "func", function) for function in functions if callable(function)]


def _resolve_scorer(scoring: Any) -> Any:
    if not isinstance(scoring, str):
        return scoring
    from sklearn.metrics import get_scorer, get_scorer_names  # It imports all of SciPy.

    return get_scorer(scoring) if scoring in get_scorer_names() else scoring


def _is_regression_function(function: Any) -> bool:
    """Whether it is like mean_squared_error or f_regression, which treat y as a quantity."""
    names = (str(getattr(function, name, "")) for name in ("__module__", "__name__"))
    return any(name.endswith("_regression") for name in names)


class LabelEncoding:
    """Maps a dataset's class codes to the y of one sample, and predictions back to those codes."""

    def __init__(
        self,
        classes: tuple[Any, ...],
        class_counts: NDArray[Any],
        passes_labels: bool,
        target_dtype: str | None,
    ) -> None:
        self._classes, self._passes_labels, self._dtype = classes, passes_labels, target_dtype
        keys = [(isinstance(label, str), label) for label in classes]
        # The dataset's codes, in the order that scikit-learn would give the labels.
        self._order = np.array(sorted(range(len(classes)), key=keys.__getitem__), np.intp)
        self._is_present = class_counts > 0
        is_present = self._is_present[self._order]
        self.present = self._predictable = self._order[is_present]
        self._sample_codes = np.argsort(np.concatenate([self.present, self._order[~is_present]]))
        self.values = self._get_user_labels() if passes_labels else self._sample_codes
        """The value in y of each of the dataset's classes."""

    def _get_user_labels(self) -> NDArray[Any]:
        return pd.Index(self._classes).to_numpy(self._dtype)

    def describe_labels(self) -> str:
        """A hint for code that expects 0 to K-1; empty if y holds just those."""
        labels = self.values[self.present]
        if labels.dtype.kind in "iu" and labels.tolist() == list(range(len(labels))):
            return ""
        return (
            f"y held your labels {format_values(labels)}. "
            'To receive 0 to K-1, set study_labels = "codes" on your class.'
        )

    def get_column_codes(self, model: Any) -> NDArray[np.intp]:
        """The dataset's code for each column of a fitted model's `predict_proba`."""
        classes = getattr(model, "classes_", None)
        return self.present if classes is None else self.decode(np.asarray(classes), "classes_")

    def decode(self, predictions: NDArray[Any], source: str = "predict") -> NDArray[np.intp]:
        """The dataset's codes for an estimator's predictions, each of which must be a class."""
        predictions = _convert_booleans(predictions)
        is_coded = not self._passes_labels and predictions.dtype.kind in "iu"
        if is_coded and predictions.min() >= 0 and predictions.max() < len(self.present):
            return self.present[predictions]
        allowed = self._order if self._passes_labels else self._predictable
        index = pd.Index(_convert_booleans(self.values[allowed]))
        positions = index.get_indexer(pd.Index(predictions))
        if (positions < 0).any():
            invalid_value = predictions[positions < 0][:1].tolist()[0]
            alternative = "codes" if self._passes_labels else "labels"
            raise ValueError(
                f"{source} returned {invalid_value!r}, which is not a class. It must return values "
                f"of the y that fit was given: {format_values(self.values[self.present])}. "
                f'If it is written for {alternative}, set study_labels = "{alternative}" on its '
                "class."
            )
        return allowed[positions]

    def find_constant_prediction(self, estimator: Any) -> int | None:
        """The class that is predicted without a fit, if there is one."""
        final_step = get_final_step(estimator)
        if isinstance(final_step, DummyClassifier) and final_step.strategy == "constant":
            return self._find_code("constant", np.ravel(final_step.constant)[0])
        if isinstance(final_step, FrozenEstimator) or len(self.present) > 1:
            return None
        return int(self.present[0])

    def translate_parameters(self, components: list[Component]) -> None:
        """Rewrite, in place, each parameter that names classes."""
        binarised: set[int] = set()  # To these, 0 and 1 are the sides of a binary problem.
        recoded: set[int] = set()  # These get 0 to K-1, whatever the outer estimator gets.
        for estimator, parameters in components:
            base_names = get_base_names(estimator)
            if base_names & _BINARISERS:
                binarised.update(id(nested) for nested, _ in walk_estimator(parameters))
            if base_names & _RECODERS:
                recoded.update(id(nested) for nested, _ in walk_estimator(parameters))
            if id(estimator) in binarised:
                continue
            names = _TRANSLATED.union(GRID_PARAMETERS)
            if "DummyClassifier" in base_names:  # No other estimator's constant is a class.
                names.add("constant")
            if base_names & _SCORE_RECODERS:
                names.remove("scoring")
            recodes_weights = _recodes_weights(estimator, parameters)
            Component(
                estimator, {x: parameters[x] for x in names & set(parameters)}
            ).map_parameters(
                partial(self._translate_value, id(estimator) in recoded, recodes_weights)
            )
            if base_names & BOOSTERS and str(parameters.get("objective")).startswith("multi"):
                set_own_params(estimator, num_class=len(self.present))
                if parameters["objective"] == "multi:softprob" and len(self.present) == 2:
                    # It would predict two columns.
                    set_own_params(estimator, objective="multi:softmax")

    def _translate_value(
        self, is_recoded: bool, recodes_weights: bool, name: str, value: Any
    ) -> Any:
        if value is None:
            return None
        is_recoded |= recodes_weights and name == "class_weight"
        y_values = (self._sample_codes if is_recoded else self.values).tolist()
        if name in _PER_CLASS_PARAMETERS and isinstance(value, Mapping):
            positions = set(range(len(self._classes)))
            if is_recoded and set(value) <= positions and not set(value) <= set(self._classes):
                # scikit-learn itself accepts only positions there.
                value = {self._classes[self._order[index]]: x for index, x in value.items()}
            by_code = {self._find_code(name, label): amount for label, amount in value.items()}
            if (
                name != "sampling_strategy"
            ):  # Appended, since CatBoost orders classes by these keys.
                by_code |= {code: 1.0 for code in self.present.tolist() if code not in by_code}
            return {y_values[code]: x for code, x in by_code.items() if self._is_present[code]}
        if name == "class_weights" and np.shape(value) == (len(self._classes),):  # CatBoost's list.
            return np.asarray(value)[self._is_present[self._order]].tolist()
        is_most_frequent = isinstance(value, str) and value == "most_frequent"
        if name in _SINGLE_CLASS_PARAMETERS and not is_most_frequent:
            code = self._find_code(name, np.ravel(value)[0])
            self._predictable = np.union1d(self._predictable, [code])
            return y_values[code]
        if name in _PRIOR_PARAMETERS and np.ndim(value) == 1:
            return self._translate_priors(name, np.asarray(value, float))
        return self._translate_scoring(value, y_values) if name == "scoring" else value

    def _translate_priors(self, name: str, priors: NDArray[np.float64]) -> NDArray[np.float64]:
        if len(priors) not in (len(self._classes), len(self.present)):
            return priors  # They are not one a class, so the estimator validates them.
        if len(priors) != len(self._classes):
            raise ValueError(
                f"{name} has {len(priors)} values, but the data has {len(self._classes)} classes. "
                "Give one for each, in the sorted order of their labels."
            )
        present = priors[self._is_present[self._order]]
        return priors if len(present) == len(priors) else present / present.sum()

    def _translate_scoring(self, scoring: Any, y_values: list[Any]) -> Any:
        if isinstance(scoring, list | tuple | set):
            scoring = {name: name for name in scoring}
        if isinstance(scoring, Mapping):
            return {name: self._translate_scoring(x, y_values) for name, x in scoring.items()}
        scorer = copy(_resolve_scorer(scoring))
        if not hasattr(scorer, "_score_func"):
            return scoring
        metric, options = scorer._score_func, dict(scorer._kwargs)
        pos_label = inspect.signature(metric).parameters.get("pos_label")
        # "f1" and similar scorers take the label 1 as positive, whatever its code is.
        is_binary = options.get("average", "binary") == "binary" and len(self._classes) == 2
        if is_binary and pos_label and pos_label.default == 1 and "pos_label" not in options:
            if not {1, "1"} & set(self._classes):
                raise ValueError(
                    f"scoring={scoring!r} takes the label 1 as positive, but the classes are "
                    f"{format_values(self._classes)}. Name one, as in "
                    f"make_scorer({getattr(metric, '__name__', 'metric')}, pos_label=...)."
                )
            options["pos_label"] = 1
        if options.get("pos_label") is not None:
            options["pos_label"] = y_values[self._find_code("pos_label", options["pos_label"])]
        if options.get("labels") is not None:
            options["labels"] = [y_values[self._find_code("labels", x)] for x in options["labels"]]
        if {"pos_label", "labels"} & set(options):
            scorer._kwargs = options
            return scorer
        has_integer_labels = all(isinstance(label, int) for label in self._classes)
        if not self._passes_labels and (
            get_package(metric) not in KNOWN_PACKAGES
            or (has_integer_labels and _is_regression_function(metric))
        ):
            labels = self._get_user_labels()[np.argsort(self._sample_codes)]
            scorer._score_func = _wrap_metric(metric, labels, scorer._response_method)
            return scorer
        return scoring

    def _find_code(self, parameter: str, label: Any) -> int:
        label = label.item() if isinstance(label, np.generic) else label
        if label in self._classes:
            return self._classes.index(label)
        # A file's labels may be digits read as text, and a TOML key is always text.
        strings = list(map(str, self._classes))
        if str(label) in strings:
            return strings.index(str(label))
        raise ValueError(
            f"{parameter} names the class {label!r}, which the data does not have. "
            f"Its classes are {format_values(self._classes)}."
        )


def _convert_booleans(values: NDArray[Any]) -> NDArray[Any]:
    """True equals 1 to NumPy, but not to a pandas index."""
    return values.astype(np.intp) if values.dtype.kind == "b" else values


def _recodes_weights(estimator: Any, parameters: dict[str, Any]) -> bool:
    """Whether the class_weight of an estimator, or of a search's grid, applies to 0 to K-1."""
    if set(GRID_PARAMETERS).isdisjoint(parameters):
        return "HistGradientBoostingClassifier" in get_base_names(estimator)
    recoders = _RECODERS | {"HistGradientBoostingClassifier"}
    return bool(get_base_names(get_final_step(parameters.get("estimator"))) & recoders)


def _wrap_metric(metric: Any, labels: NDArray[Any], response_method: Any) -> Any:
    """A metric that receives the user's labels, although the estimator receives codes."""

    @wraps(metric)
    def score_labels(y_true: Any, y_pred: Any, **options: Any) -> Any:
        y_pred = labels[y_pred] if response_method == "predict" else y_pred
        return metric(labels[y_true], y_pred, **options)

    return score_labels


def format_values(values: Any) -> str:
    """The first ten values, for a message."""
    items = np.asarray(values, object).tolist()
    return ", ".join(map(repr, items[:10])) + (", ..." if len(items) > 10 else "")
