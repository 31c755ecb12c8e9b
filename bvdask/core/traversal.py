"""Traversal of an estimator: its nested estimators, splitters, parameters and packages."""

import io
import sys
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from functools import lru_cache, partial, update_wrapper
from itertools import product
from types import FunctionType
from typing import Any, NamedTuple

import cloudpickle
from sklearn.base import ClassifierMixin, RegressorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags

BOOSTERS = frozenset({"xgboost", "lightgbm", "catboost"})
KNOWN_PACKAGES = BOOSTERS | {"bvdask", "sklearn", "imblearn", "numpy", "scipy", "builtins"}
"""Packages whose conventions the adapter relies on. Any other code is user code."""

GRID_PARAMETERS = ("param_grid", "param_distributions")


def get_package(value: Any) -> str:
    """The top-level package that defines a class or function, or an instance's class."""
    return (getattr(value, "__module__", None) or "").partition(".")[0]


def get_base_names(value: Any) -> frozenset[str]:
    """The packages and names of `value`'s classes, to recognise one without importing it."""
    return _get_mro_names(type(value))  # type: ignore[arg-type]


@lru_cache(maxsize=1024)
def _get_mro_names(cls: type) -> frozenset[str]:
    return frozenset(name for base in cls.__mro__ for name in (get_package(base), base.__name__))


def is_estimator(value: Any) -> bool:
    return hasattr(type(value), "get_params")


def is_splitter(value: Any) -> bool:
    return hasattr(type(value), "get_n_splits")


def get_tags(estimator: Any) -> Tags | None:
    """scikit-learn's tags, which a class that does not inherit from it may lack."""
    getter = getattr(estimator, "__sklearn_tags__", None)
    try:
        return getter() if getter else None
    except AttributeError:  # A meta-estimator asks its nested estimators, which may have none.
        return None


def get_estimator_type(estimator: Any) -> str | None:
    """scikit-learn's type, such as "classifier"; None if the estimator does not declare one."""
    if isinstance(estimator, ClassifierMixin):
        return "classifier"
    if isinstance(estimator, RegressorMixin):
        return "regressor"
    tags = get_tags(estimator)
    return (tags and tags.estimator_type) or getattr(estimator, "_estimator_type", None)


def get_final_step(estimator: Any) -> Any:
    """The estimator that predicts, inside any pipelines and fitted searches."""
    if hasattr(estimator, "best_estimator_"):
        return get_final_step(estimator.best_estimator_)
    is_pipeline = "Pipeline" in get_base_names(estimator)
    return get_final_step(estimator.steps[-1][1]) if is_pipeline else estimator


def get_own_params(target: Any) -> dict[str, Any]:
    """The shallow parameters of an estimator or splitter; none for a frozen estimator."""
    if isinstance(target, FrozenEstimator):
        return {}
    return target.get_params(deep=False) if is_estimator(target) else dict(vars(target))


def set_own_params(target: Any, **values: Any) -> None:
    """`set_params`, for splitters too."""
    if is_estimator(target):
        target.set_params(**values)
    else:
        vars(target).update(values)


class Component(NamedTuple):
    """An estimator or a cross-validation splitter, with its shallow parameters."""

    object: Any
    parameters: dict[str, Any]

    def iter_parameters(self) -> Iterator[tuple[str, Any]]:
        """Each (name, value), with a search's candidates under the parameter they are for."""
        for name, value in self.parameters.items():
            if name not in GRID_PARAMETERS:
                yield name, value
                continue
            for grid in [value] if isinstance(value, Mapping) else value:
                for path, candidates in grid.items():
                    values = candidates if isinstance(candidates, list | tuple) else [candidates]
                    yield from ((path.rpartition("__")[2], candidate) for candidate in values)

    def map_parameters(self, transform: Callable[[str, Any], Any]) -> None:
        """Replace each value of `iter_parameters` with `transform(name, value)`, in place."""

        def map_grid(grid: Mapping[str, Any]) -> dict[str, Any]:
            return {
                path: [transform(path.rpartition("__")[2], value) for value in candidates]
                if isinstance(candidates, list | tuple)
                else candidates
                for path, candidates in grid.items()
            }

        changes = {}
        for name, value in self.parameters.items():
            if name in GRID_PARAMETERS:
                is_single = isinstance(value, Mapping)
                changes[name] = map_grid(value) if is_single else list(map(map_grid, value))
            elif (new_value := transform(name, value)) is not value:
                changes[name] = new_value
        if changes:
            set_own_params(self.object, **changes)


def walk_estimator(value: Any) -> Iterator[Component]:
    """Every estimator and splitter in `value`, outermost first, a search's candidates included."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            if not (item is None or isinstance(item, str | int | float)):
                yield from walk_estimator(item)
    elif is_estimator(value) or is_splitter(value):
        parameters = get_own_params(value)
        yield Component(value, parameters)
        yield from walk_estimator(parameters)


def iter_candidates(search: Any) -> Iterator[Any]:
    """A search's estimator with each combination of the values that may change its methods.

    Those are estimators, strings and booleans, as in `loss="hinge"`.
    """
    parameters = get_own_params(search)
    grids: Any = next((parameters[name] for name in GRID_PARAMETERS if name in parameters), {})
    for grid in [grids] if isinstance(grids, Mapping) else grids:
        axes = {
            path: values
            for path, values in grid.items()
            if isinstance(values, list | tuple)
            and any(is_estimator(x) or isinstance(x, str | bool) for x in values)
        }
        for combination in product(*axes.values()):
            values = dict(zip(axes, deepcopy(combination), strict=True))
            yield clone_estimator(search.estimator).set_params(**values)


def clone_estimator(estimator: Any) -> Any:
    """`sklearn.clone`, extended to CatBoost models, whose clones `sklearn.clone` then accepts.

    CatBoost's `get_params` returns copies, so `clone` rejects any list or dict parameter.
    """
    if any("catboost" in get_base_names(nested) for nested, _ in walk_estimator(estimator)):
        estimator = deepcopy(estimator)
        for nested, _ in walk_estimator(estimator):
            if "catboost" in get_base_names(nested):
                nested.__sklearn_clone__ = partial(_clone_catboost, nested)
    return clone(estimator)


def _clone_catboost(model: Any) -> Any:
    cloned = type(model)(**model.get_params())
    cloned.__sklearn_clone__ = partial(_clone_catboost, cloned)
    # These methods ignore the thread_count parameter, and default to every core.
    thread_count = model.get_params().get("thread_count", -1)
    for name in ("predict", "predict_proba"):
        method: Any = getattr(cloned, name, None)
        if get_package(method) == "catboost":
            setattr(
                cloned, name, update_wrapper(partial(method, thread_count=thread_count), method)
            )
    return cloned


def get_class_option(
    components: list[Component], attribute: str, choices: tuple[str, ...]
) -> str | None:
    """The value of a class attribute such as `study_input`, from the outermost that sets it."""
    for component in components:
        choice = getattr(type(component.object), attribute, None)
        if choice in choices:
            return choice
        if choice is not None:
            raise ValueError(f"{attribute} is {choice!r}. Give one of {choices}.")
    return None


class _PackageRecorder(cloudpickle.Pickler):
    """Pickling reaches every object, including those inside scorers and frozen estimators."""

    def __init__(self, skipped_base: str | None) -> None:
        super().__init__(io.BytesIO(), buffer_callback=lambda _: None)  # Arrays are not copied.
        self.packages: set[str] = set()
        self._skipped_base = skipped_base

    def persistent_id(self, value: Any) -> int | None:
        """Record the package of `value`. Returning an ID stops the descent."""
        if self._skipped_base in get_base_names(value):
            return 0
        packages = {get_package(value)}
        if isinstance(value, FunctionType):  # functools.wraps overwrites __module__.
            packages.add(value.__globals__.get("__name__", "__main__").partition(".")[0])
        packages = packages - sys.stdlib_module_names - {"", "joblib"}
        self.packages |= packages
        is_leaf = isinstance(value, type | FunctionType) or not packages <= KNOWN_PACKAGES
        return 0 if is_leaf else None


def find_packages(estimator: Any, skipped_base: str | None = None) -> set[str]:
    """The packages of all classes and functions in `estimator`, for telling user code apart.

    It omits the standard library and joblib (a pipeline's cache), and does not look inside user
    code, which need not be picklable, or instances of the class named `skipped_base`.
    """
    recorder = _PackageRecorder(skipped_base)
    recorder.dump(estimator)
    return recorder.packages


def is_library_estimator(estimator: Any) -> bool:
    """Whether all its code is from bvdask, scikit-learn, NumPy or SciPy: safe to fit in process."""
    return find_packages(estimator) <= {"bvdask", "sklearn", "numpy", "scipy"}
