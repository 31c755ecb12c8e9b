"""The algorithms of a study: named, validated and fingerprinted estimators."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bvdask.algorithms import records
from bvdask.algorithms.descriptions import describe_value, truncate_text
from bvdask.algorithms.fingerprint import Fingerprint, compute_fingerprint
from bvdask.algorithms.scripts import stop_if_loading_script
from bvdask.algorithms.serialization import FitParams, serialize_estimator
from bvdask.algorithms.specs import build_from_spec, mask_strings, shorten_spec, split_name
from bvdask.core.errors import UserError
from bvdask.core.family import Family
from bvdask.core.redaction import mask_secrets, redact, redact_error
from bvdask.core.schema import CLASSIFICATION
from bvdask.core.traversal import (
    KNOWN_PACKAGES,
    clone_estimator,
    get_estimator_type,
    get_final_step,
    get_package,
    is_estimator,
    walk_estimator,
)
from bvdask.learners.sklearn_adapter import AdapterFamily, get_family

_MAX_NAME_LENGTH = 60


@dataclass(frozen=True)
class Algorithm:
    """One entry along a cube's `algorithm` dimension."""

    name: str
    estimator: Any = field(repr=False)
    """An unfitted clone of what the user gave."""
    family: Family = field(repr=False)
    description: str
    _fingerprint: Fingerprint = field(repr=False, compare=False)
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """A grid member's coordinates."""
    grid: str | None = None

    @property
    def settings(self) -> Mapping[str, str]:
        """Short text or a digest for each parameter that the user set, and for the user's code."""
        return self._fingerprint.settings

    @property
    def fingerprint(self) -> str:
        """A hash of `settings`."""
        return records.hash_settings(self.settings)

    @property
    def secrets(self) -> frozenset[str]:
        """The keys and passwords in the estimator, for `bvdask.core.redaction.redact`."""
        return frozenset(self._fingerprint.secrets)

    def serialize(self) -> bytes:
        """Pickle the estimator, with the user's code by value, for `pickle.loads` on a worker."""
        return serialize_estimator(self.estimator)

    def to_record(self) -> dict[str, Any]:
        """Return what a cube stores for this algorithm."""
        return {
            "description": self.description,
            "fingerprint": self.fingerprint,
            "settings": dict(self.settings),
            "defaults": dict(self._fingerprint.defaults),
            "parameters": ({"grid": self.grid} if self.grid else {}) | dict(self.parameters),
        }

    def describe_changes(self, stored_record: records.Record) -> str:
        """List the differences from a stored record; "" if it is the same algorithm."""
        return records.describe_changes(stored_record, self._fingerprint, self.description)


def upgrade_records(
    stored_records: Mapping[str, records.Record], algorithms: Sequence[Algorithm]
) -> dict[str, dict[str, Any]]:
    """Return a cube's records, in order, without the secrets that format 1 stored.

    A generated format-1 name may hold a secret, or a digest that is now derived otherwise. Its
    record is renamed after the one of `algorithms` that it matches, so that the study resumes.
    """
    secrets = frozenset().union(*(algorithm.secrets for algorithm in algorithms))
    requested_names = {algorithm.name for algorithm in algorithms}
    unmatched = [algorithm for algorithm in algorithms if algorithm.name not in stored_records]
    upgraded: dict[str, dict[str, Any]] = {}
    for index, (stored_name, record) in enumerate(stored_records.items()):
        name = stored_name
        if "defaults" not in record and name not in requested_names:
            name = records.redact_stored_text(name, secrets)
            is_generated = name != stored_name or re.search(r"[#~][0-9a-f]{6}", name)
            grid = record["parameters"].get("grid")
            matches = (x for x in unmatched if x.grid == grid and not x.describe_changes(record))
            if is_generated and (match := next(matches, None)):
                name = match.name
                unmatched = [algorithm for algorithm in unmatched if algorithm is not match]
            elif name != stored_name and name in {*upgraded, *stored_records, *requested_names}:
                name = f"{name} #{index + 1}"
        upgraded[name] = records.redact_record(record, secrets)
    return upgraded


def resolve(
    spec: Any,
    *,
    name: str | None = None,
    task: str = CLASSIFICATION,
    base: Path = Path(),
    params: Mapping[str, Any] | None = None,
) -> Algorithm:
    """Turn a spec or an estimator into an algorithm, or raise `UserError`.

    Parameters
    ----------
    spec : str or estimator
        A built-in name, `[NAME=]package.Class(param=value)` or `[NAME=]file.py:object`.
    name : str, optional
        By default the spec's NAME, or else a short form of the spec or estimator.
    task : {"classification", "regression"}
    base : Path
        The directory in which a spec's files and modules are searched for.
    params : mapping, optional
        Parameters for the estimator's `fit`, as in scikit-learn's `learning_curve`.

    Examples
    --------
    >>> algorithm = resolve("stump=sklearn.tree.DecisionTreeClassifier(max_depth=1)")
    >>> algorithm.name, algorithm.description, algorithm.settings["max_depth"]
    ('stump', 'DecisionTreeClassifier(max_depth=1)', '1')
    """
    spec_name, estimator = create_estimator(spec, base)
    algorithm = create_algorithm(name or spec_name or "", estimator, task, params)
    if algorithm.name:
        return algorithm
    text = shorten_spec(spec.strip()) if isinstance(spec, str) else algorithm.description
    if redact(text, algorithm.secrets) != text:
        text = algorithm.description
    return replace(algorithm, name=truncate_text(text.removesuffix("()"), _MAX_NAME_LENGTH, text))


def create_estimator(spec: Any, base: Path) -> tuple[str | None, Any]:
    """Return a spec's NAME, if it has one, and a clone of its estimator."""
    stop_if_loading_script()
    name, original = None, spec
    if isinstance(spec, str):
        name, spec = split_name(spec)
        original = build_from_spec(spec, Path(base))
    elif isinstance(spec, type):
        raise UserError(f"{spec.__name__} is a class. Give an instance, as in {spec.__name__}().")
    if not (is_estimator(original) and hasattr(original, "fit")):
        label = mask_strings(spec) if isinstance(spec, str) else f"A {type(original).__name__}"
        raise UserError(
            f"{label} is not a scikit-learn estimator. It needs the methods fit, predict and "
            "get_params; inheriting from sklearn.base.BaseEstimator gives it the last."
        )
    try:
        estimator = clone_estimator(original)
    except (RuntimeError, TypeError, AttributeError) as error:
        raise UserError(
            f"{type(original).__name__} cannot be cloned: {redact_error(error)}. Its __init__ "
            "must keep each parameter, unchanged, under its own name."
        ) from None
    return name, estimator


def create_algorithm(
    name: str, estimator: Any, task: str, params: Mapping[str, Any] | None
) -> Algorithm:
    """Validate and fingerprint an estimator and its `params`, and check that both serialize."""
    fingerprint = compute_fingerprint(estimator, params)
    label = name or type(estimator).__name__
    _validate_estimator(estimator, task, label, fingerprint.secrets)
    try:
        serialize_estimator([estimator, dict(params or {})])
    except Exception as error:
        raise UserError(
            f"{label} cannot be sent to the workers: {redact(str(error), fingerprint.secrets)}. "
            "Open files, locks and connections inside fit, not in a parameter or a global."
        ) from None
    family = get_family(estimator, FitParams(params or {}))
    if isinstance(family, AdapterFamily):
        try:
            family.validate_params(estimator)
        except (TypeError, ValueError, NotImplementedError) as error:
            reason = redact(str(error), fingerprint.secrets)
            raise UserError(f"{label} cannot be fitted with these params: {reason}") from None
    description = mask_secrets(describe_value(estimator), fingerprint.secrets)
    return Algorithm(name, estimator, family, description, fingerprint)


def _validate_estimator(estimator: Any, task: str, name: str, secrets: set[str]) -> None:
    for component in walk_estimator(estimator):
        # A subclass with a fit of its own may accept values that its parent does not.
        has_known_fit = get_package(getattr(component.object, "fit", None)) in KNOWN_PACKAGES
        component_class = type(component.object)
        if "_parameter_constraints" in (
            dir(component_class) if has_known_fit else vars(component_class)
        ):
            try:
                component.object._validate_params()
            except ValueError as error:
                raise UserError(f"{name}: {redact(str(error), secrets)}") from None
    expected_type = "classifier" if task == CLASSIFICATION else "regressor"
    estimator_type = get_estimator_type(estimator)
    if estimator_type in ("classifier", "regressor") and estimator_type != expected_type:
        other_task = "regression" if task == CLASSIFICATION else "classification"
        raise UserError(
            f"{name} is a {estimator_type}, but the study's task is {task}. "
            f"Give a {expected_type}, or set the task to {other_task} (--task {other_task})."
        )
    if estimator_type not in (None, expected_type) or not hasattr(get_final_step(estimator), "fit"):
        raise UserError(
            f"{name} is not a {expected_type}. Give one, or a pipeline that ends in one."
        )
    if estimator_type is None and not hasattr(type(get_final_step(estimator)), "predict"):
        raise UserError(
            f"{name} cannot predict. Give a {expected_type}, or a pipeline that ends in one."
        )
