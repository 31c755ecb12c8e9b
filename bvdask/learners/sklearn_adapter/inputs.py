"""The rule that chooses the format of the X that an estimator receives."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np

from bvdask.core.table import Column, Layout
from bvdask.core.traversal import (
    BOOSTERS,
    GRID_PARAMETERS,
    KNOWN_PACKAGES,
    Component,
    find_packages,
    get_base_names,
    get_class_option,
    get_own_params,
    get_package,
    get_tags,
    is_estimator,
    set_own_params,
)
from bvdask.learners.sklearn_adapter.early_stopping import VALIDATION_PARAMS

MAX_DENSE_CATEGORIES = 100
"""The most one-hot columns that one nominal column becomes in a dense array."""

_COLUMN_SELECTORS = {
    *("ColumnTransformer", "OneHotEncoder", "OrdinalEncoder", "TargetEncoder"),
    *("FrozenEstimator", "SMOTEN", "SMOTENC"),
}
_COLUMN_TYPE_PARAMETERS = {
    *("cat_features", "categorical_feature", "categorical_features", "discrete_features"),
    *("embedding_features", "feature_types", "text_features"),
}
_PER_COLUMN_PARAMETERS = {
    *("feature_weights", "ignored_features", "interaction_constraints", "interaction_cst"),
    *("monotone_constraints", "monotonic_cst", "nominal"),
}
_COLUMN_PARAMS = {
    *(_COLUMN_TYPE_PARAMETERS | _PER_COLUMN_PARAMETERS | VALIDATION_PARAMS),
    *("coef_init", "feature_name", "init_model", "xgb_model"),
}
"""The fit parameters that are written for the user's columns."""
_COLUMN_INDEPENDENT_VALUES = ("auto", "from_dtype", "no_interactions", "pairwise")
_DELEGATE_PARAMETERS = ("estimator", "estimators", "regressor", "transformer_list")
"""The parameters in which meta-estimators hold the estimators that get the same columns."""

type InputKind = Literal[
    "original",
    "flattened",
    "frame",
    "text",
    "sparse",
    "codes",
    "categories",
    "string categories",
    "one-hot",
    "sparse one-hot",
]


class InputFormat(NamedTuple):
    """How a table becomes an estimator's X. "original" is the user's own array, frame or matrix."""

    kind: InputKind
    imputes: bool = False
    dtype: str = "float64"

    @property
    def is_encoded(self) -> bool:
        return self.kind not in ("original", "flattened", "frame", "text")


def choose_input_format(
    components: list[Component], layout: Layout, param_names: Collection[str] = ()
) -> InputFormat:
    """The first rule that applies; docs/estimators.md lists them.

    `param_names` are those of the fit parameters, without the path of steps.
    """
    estimator = components[0].object
    consumers = list(iter_consumers(estimator))
    override = get_class_option(components, "study_input", ("frame", "numbers"))
    if is_pairwise(estimator):
        return InputFormat("original")
    if not layout.sparse and all("_VectorizerMixin" in get_base_names(x) for x in consumers):
        return InputFormat("text")
    if override == "frame":
        return InputFormat("original" if layout.sparse else "frame")
    if override is None:
        # The metric inside a scorer never sees X.
        has_user_code = not find_packages(estimator, skipped_base="_BaseScorer") <= KNOWN_PACKAGES
        takes_3d = layout.row_shape and any(map(_accepts_3d, consumers))
        if has_user_code or takes_3d or any(map(_applies_function, components)):
            return InputFormat("original")
        if any(map(_selects_columns, components)) or not _COLUMN_PARAMS.isdisjoint(param_names):
            return _get_unencoded_format(layout)
    return _choose_encoding(components, consumers, layout, is_required=override == "numbers")


def _get_unencoded_format(layout: Layout) -> InputFormat:
    """The user's table, with at most the two dimensions that a listed estimator takes."""
    return InputFormat("flattened" if layout.row_shape else "original")


def _choose_encoding(
    components: list[Component], consumers: list[Any], layout: Layout, is_required: bool
) -> InputFormat:
    kinds_with_missing = {column.kind for column in layout.features if column.has_missing}
    accepts_nan = bool(kinds_with_missing) and all(
        map(_accepts_nan, [components[0].object, *consumers])
    )
    max_categories = max(
        (len(x.categories) for x in layout.features if not is_boolean(x)), default=0
    )
    indexes_columns = any(_find_values(x, _PER_COLUMN_PARAMETERS) for x in components)
    # Encoding drops text columns, which shifts the columns after them.
    keeps_positions = not any(map(_samples_columns, components)) and not (
        indexes_columns and len(layout.features) < len(layout.columns)
    )
    kind: InputKind = "one-hot"
    if layout.sparse:
        if all(map(_accepts_sparse, consumers)):
            kind = "sparse"
            # scikit-learn's trees accept NaN only in dense arrays, whatever their tags say.
            accepts_nan = all(_is_imputer(x) or get_base_names(x) & BOOSTERS for x in consumers)
    elif (
        keeps_positions
        and (layout.cardinalities.any() or indexes_columns)
        and all(map(_accepts_codes, consumers))
    ):
        kind = "codes"
    elif (
        keeps_positions
        and (max_categories or indexes_columns)
        and _accepts_categories(components, consumers, max_categories)
    ):
        has_catboost = any("catboost" in get_base_names(consumer) for consumer in consumers)
        kind, accepts_nan = "string categories" if has_catboost else "categories", True
    elif indexes_columns and not is_required:
        return _get_unencoded_format(layout)
    elif (
        max_categories > MAX_DENSE_CATEGORIES
        and not (accepts_nan and "numeric" in kinds_with_missing)
        and all(_is_sparse_native(component.object) for component in components)
    ):
        kind = "sparse one-hot"
    dtypes = {column.dtype for column in layout.features if column.kind == "numeric"}
    imputes = bool(kinds_with_missing) and not accepts_nan
    return InputFormat(kind, imputes, "float32" if dtypes == {"float32"} else "float64")


def is_boolean(column: Column) -> bool:
    """Whether it is stored as nominal, but is one column of 0 and 1 to scikit-learn."""
    is_nominal = bool(column.categories) and column.dtype != "category"
    return is_nominal and all(isinstance(value, bool) for value in column.categories)


def is_pairwise(estimator: Any) -> bool:
    """Whether X is a precomputed kernel or distance matrix, with one column for each row."""
    tags = map(get_tags, [estimator, *iter_consumers(estimator)])
    return any(tag is not None and tag.input_tags.pairwise for tag in tags)


def declare_nominal_columns(estimator: Any, input_format: InputFormat, layout: Layout) -> None:
    """Name the nominal columns to bvdask's learners, which get arrays, and to CatBoost."""
    counts = {index: int(count) for index, count in enumerate(layout.cardinalities) if count}
    for consumer in iter_consumers(estimator):
        if input_format.kind == "codes":
            given = consumer.nominal or {}
            nominal = given | counts if isinstance(given, dict) else [*given, *counts]
            set_own_params(consumer, nominal=nominal)
        elif input_format.kind == "string categories" and "catboost" in get_base_names(consumer):
            indices = [index for index in counts if not is_boolean(layout.features[index])]
            set_own_params(consumer, cat_features=indices)


def iter_consumers(estimator: Any) -> Iterator[Any]:
    """The estimators that read X first: not those after a pipeline's first step."""
    delegates = _get_delegates(estimator)
    if not delegates:
        yield estimator
    for delegate in delegates:
        yield from iter_consumers(delegate)


def _get_steps(pipeline: Any) -> list[Any]:
    return [step for _, step in pipeline.steps if is_estimator(step)]


def _get_delegates(estimator: Any) -> list[Any]:
    """The estimators to which a meta-estimator passes its own X."""
    if "Pipeline" in get_base_names(estimator):
        return _get_steps(estimator)[:1]
    is_known = get_package(getattr(estimator, "fit", None)) in KNOWN_PACKAGES
    if not is_known or "TableClassifier" in get_base_names(estimator):
        return []  # It may transform X before it passes it on.
    parameters = get_own_params(estimator)
    values = [parameters.get(name) for name in _DELEGATE_PARAMETERS]
    for grids in (parameters[name] for name in GRID_PARAMETERS if name in parameters):
        for grid in grids if isinstance(grids, list) else [grids]:
            values += [candidates for candidates in grid.values() if isinstance(candidates, list)]
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    unnamed = (item[-1] if isinstance(item, tuple) and item else item for item in items)
    return [item for item in unnamed if is_estimator(item) and hasattr(item, "fit")]


def _find_values(component: Component, names: set[str]) -> list[Any]:
    """The values that refer to columns, of the parameters or `partial` keywords in `names`."""
    pairs = list(component.iter_parameters())
    pairs += [pair for _, x in pairs if isinstance(x, partial) for pair in x.keywords.items()]
    return [
        value
        for name, value in pairs
        if name in names
        and value is not None
        and not (isinstance(value, str) and value in _COLUMN_INDEPENDENT_VALUES)
    ]


def _applies_function(component: Component) -> bool:
    """Whether it passes X to a function other than a ufunc, which treats all columns alike."""
    appliers = {"FunctionTransformer", "FunctionSampler", "BaseSearchCV"}
    return bool(get_base_names(component.object) & appliers) and not all(
        isinstance(function, np.ufunc) for function in _find_values(component, {"func"})
    )


def _selects_columns(component: Component) -> bool:
    """Whether a library estimator picks columns, or reads their names or dtypes."""
    base_names = get_base_names(component.object)
    return bool(base_names & _COLUMN_SELECTORS or _find_values(component, _COLUMN_TYPE_PARAMETERS))


def _samples_columns(component: Component) -> bool:
    """Whether its nested estimators get columns at positions that are unknown before the fit."""
    estimator, base_names = component.object, get_base_names(component.object)
    if "BaseBagging" in base_names:
        fraction = estimator.max_features  # A subclass need not have its parent's parameters.
        return estimator.bootstrap_features or not (isinstance(fraction, float) and fraction == 1)
    return "SelectorMixin" in base_names or bool(component.parameters.get("passthrough"))


def _has_input_tag(estimator: Any, name: str) -> bool:
    if not hasattr(estimator, "fit"):
        return True  # A splitter or a kernel does not restrict the input.
    tags = get_tags(estimator)
    return tags is not None and getattr(tags.input_tags, name)


def _accepts_3d(estimator: Any) -> bool:
    return hasattr(estimator, "fit") and _has_input_tag(estimator, "three_d_array")


def _is_imputer(estimator: Any) -> bool:
    return any(name.endswith("Imputer") for name in get_base_names(estimator))


def _accepts_nan(estimator: Any) -> bool:
    base_names = get_base_names(estimator)
    if "Pipeline" in base_names:
        for step in _get_steps(estimator):
            if _is_imputer(step) or not _accepts_nan(step):
                return _is_imputer(step)
        return True
    if "_BaseStacking" in base_names and estimator.passthrough:
        return False  # Its final estimator reads X too.
    if base_names & {"BaseSearchCV", "_BaseVoting", "_BaseStacking", "FeatureUnion"}:
        return all(map(_accepts_nan, _get_delegates(estimator)))
    return _is_imputer(estimator) or _has_input_tag(estimator, "allow_nan")


def _is_sparse_native(estimator: Any) -> bool:
    # bvdask's learners accept sparse X only to densify it.
    is_densifying = "TableClassifier" in get_base_names(estimator)
    return _has_input_tag(estimator, "sparse") and not is_densifying


def _accepts_sparse(estimator: Any) -> bool:
    # The tag is False by default, so it is reliable only in the known packages.
    fit_owners = (base for base in type(estimator).__mro__ if "fit" in vars(base))
    return KNOWN_PACKAGES.isdisjoint(map(get_package, fit_owners)) or _is_sparse_native(estimator)


def _accepts_codes(estimator: Any) -> bool:
    """Whether it is a bvdask learner whose `nominal` holds only positions and category counts."""
    if "TableClassifier" not in get_base_names(estimator):
        return False
    nominal = estimator.nominal or ()
    values = [*nominal, *nominal.values()] if isinstance(nominal, Mapping) else nominal
    return "nominal" in get_own_params(estimator) and all(isinstance(x, Integral) for x in values)


def _accepts_categories(
    components: list[Component], consumers: list[Any], max_categories: int
) -> bool:
    def has_native_support(estimator: Any) -> bool:
        base_names = get_base_names(estimator)
        if "BaseHistGradientBoosting" in base_names:
            is_enabled = estimator.categorical_features is not None
            return is_enabled and max_categories <= estimator.max_bins
        is_enabled = bool(get_own_params(estimator).get("enable_categorical"))
        return is_enabled or bool(base_names & {"lightgbm", "catboost"})

    array_converters = {"BaseEnsemble", "OneVsOneClassifier", "OutputCodeClassifier"}
    keeps_frames = not any(get_base_names(x.object) & array_converters for x in components)
    return keeps_frames and all(map(has_native_support, consumers))
