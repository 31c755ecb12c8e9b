"""What determines an estimator's predictions, as text that is the same in every process."""

import copyreg
import inspect
import random
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
from sklearn.frozen import FrozenEstimator

from bvdask.algorithms.descriptions import compute_digest, describe_value, get_defaults
from bvdask.algorithms.serialization import is_user_module, resolve_globals
from bvdask.algorithms.syntax import (
    dump_syntax,
    find_definition,
    find_free_names,
    find_source_secrets,
)
from bvdask.core.redaction import MASK, find_secrets, is_secret, redact
from bvdask.core.traversal import (
    KNOWN_PACKAGES,
    get_base_names,
    get_own_params,
    get_package,
    is_estimator,
    is_splitter,
)
from bvdask.learners.sklearn_adapter.isolation import THREAD_PARAMETERS

_MAX_TEXT_LENGTH = 80
_IGNORED_PARAMETERS = {*THREAD_PARAMETERS, "verbose", "verbosity"}
_IGNORED_LIBRARY_PARAMETERS = {*_IGNORED_PARAMETERS, "pre_dispatch", "memory", "cache_size"}


def compute_fingerprint(value: Any, params: Mapping[str, Any] | None = None) -> Fingerprint:
    """Fingerprint an estimator with its fit `params`, or a parameter's value."""
    fingerprint = Fingerprint(value, params or {}, frozenset())
    if not fingerprint.secrets:
        return fingerprint
    # The first pass finds the secrets, and the second masks them wherever else they occur.
    return Fingerprint(value, params or {}, frozenset(fingerprint.secrets))


class Fingerprint:
    """The canonical text of an estimator's parameters and of the user's code that it uses.

    Attributes
    ----------
    settings : dict of str to str
        Text or a digest for the path of each parameter that the user set, for "source of X", the
        user's classes and functions, and for "value of X", the global data that these use.
    defaults : dict of str to str
        Likewise for the parameters that have their library's default.
    descriptions : dict of str to str
        `name=value` for each entry whose text format 1 derived otherwise.
    secrets : set of str
        The secrets found. No entry depends on them.
    has_all_source : bool
        False if a function had no source, and was fingerprinted by name.
    """

    def __init__(
        self, value: Any, params: Mapping[str, Any], masked_secrets: frozenset[str]
    ) -> None:
        self.settings: dict[str, str] = {}
        self.defaults: dict[str, str] = {}
        self.descriptions: dict[str, str] = {}
        self.secrets: set[str] = set()
        self.has_all_source = True
        self._masked_secrets = masked_secrets
        self._object_count = 0  # Of the objects formatted so far that are not plain data.
        self._visited: set[tuple[str, int]] = set()
        self._ancestor_ids: list[int] = []
        self._add_parameter("", value, self.settings)
        for path, item in sorted(params.items()):
            name = path.rpartition("__")[2]
            if name not in _IGNORED_PARAMETERS and self._mask(name, item) is not MASK:
                self._add_entry(f"params[{path!r}]", self._format(item), self.settings)

    def _add_entry(self, path: str, text: str, entries: dict[str, str]) -> None:
        entries[path] = text if len(text) <= _MAX_TEXT_LENGTH else compute_digest(text)

    def _add_parameter(self, path: str, value: Any, entries: dict[str, str]) -> None:
        if not is_estimator(value) or isinstance(value, FrozenEstimator):
            object_count = self._object_count
            self._add_entry(path, self._format(value), entries)
            if self._object_count > object_count:
                self.descriptions[path] = f"{path.rpartition('__')[2]}={describe_value(value)}"
            return
        prefix = f"{path}__" if path else ""
        self.settings[path or "class"] = self._format(type(value))
        for name, item, is_default in self._list_parameters(value):
            if _is_step_list(item):
                outline = [[step[0], *step[2:]] for step in item]
                self._add_parameter(prefix + name, outline, self.settings)
                for step in item:
                    self._add_parameter(prefix + step[0], step[1], self.settings)
            else:
                entries = self.defaults if is_default else self.settings
                self._add_parameter(prefix + name, item, entries)

    def _list_parameters(self, estimator: Any) -> list[tuple[str, Any, bool]]:
        """List each parameter that matters, its value, and whether that is a library's default."""
        is_known = get_package(estimator) in KNOWN_PACKAGES
        ignored = _IGNORED_LIBRARY_PARAMETERS if is_known else _IGNORED_PARAMETERS
        parameters = dict(sorted(get_own_params(estimator).items()))
        if output := getattr(estimator, "_sklearn_output_config", None):
            parameters["set_output"] = output
        defaults = get_defaults(estimator.__class__)
        # The defaults of the user's own constructor are the user's choices too.
        has_user_defaults = _is_user_function(type(estimator).__init__)
        listed = []
        for name, value in parameters.items():
            # Moving a key from a parameter to the environment is no change either.
            is_unset_secret = value is None and is_secret(name, MASK)
            if name not in ignored and self._mask(name, value) is not MASK and not is_unset_secret:
                default = defaults.get(name)
                is_default = not has_user_defaults and (
                    value is default
                    or (default is not None and self._format(value) == self._format(default))
                )
                listed.append((name, value, is_default))
        return listed

    def _mask(self, name: object, value: Any) -> Any:
        """Return `value`, or `MASK` if it is a secret, which is then collected."""
        if not is_secret(name, value):
            return value
        self.secrets |= find_secrets(value, name)
        return MASK

    def _format(self, value: Any) -> str:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or type(value) in (bool, int, float, complex, bytes, range):
            return repr(value)
        if isinstance(value, str | PurePath):
            self.secrets |= find_secrets(str(value))
            text = redact(str(value), self._masked_secrets)
            self._object_count += text != str(value) or text == MASK
            return repr(text)
        if id(value) in self._ancestor_ids:
            return "..."
        self._ancestor_ids.append(id(value))
        try:
            return self._format_container(value)
        finally:
            self._ancestor_ids.pop()

    def _format_container(self, value: Any) -> str:
        if isinstance(value, list | tuple):
            if any(isinstance(item, str) for item in value):  # A header, or a command line.
                self.secrets |= find_secrets(value, depth=1)
            for name, item in zip(getattr(value, "_fields", ()), value, strict=False):
                self._mask(name, item)
            return f"[{', '.join(map(self._format, value))}]"
        if isinstance(value, set | frozenset):
            return f"{{{', '.join(sorted(map(self._format, value)))}}}"
        if isinstance(value, Mapping):
            pairs = (
                f"{self._format(key)}: {self._format(self._mask(key, item))}"
                for key, item in value.items()
            )
            return f"{{{', '.join(sorted(pairs))}}}"
        if isinstance(value, np.ndarray):
            if value.dtype.hasobject or value.size <= 16:
                return self._format(value.tolist())
            return compute_digest(f"{value.dtype}{value.shape}".encode() + value.tobytes())
        if isinstance(value, pd.DataFrame | pd.Series):
            rows = pd.util.hash_pandas_object(value).to_numpy()
            return compute_digest(self._format([list(getattr(value, "columns", ())), rows]))
        if "rv_frozen" in get_base_names(value):  # Its state includes the global generator's.
            return value.dist.name + self._format([value.args, value.kwds])
        self._object_count += 1
        return self._format_object(value)

    def _format_object(self, value: Any) -> str:
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(getattr(value, "__self__", None), np.random.RandomState | random.Random):
            return value.__name__  # As from `from random import choice`, whose state is arbitrary.
        if isinstance(value, type | FunctionType):
            return self._format_definition(value)
        if isinstance(value, property):
            return self._format([value.fget, value.fset])
        if isinstance(value, classmethod) or (callable(value) and "__wrapped__" in dir(value)):
            return self._format(value.__wrapped__)  # Cached, compiled or static functions too.
        if "_BaseScorer" in get_base_names(value):  # The rest of its state varies by version.
            fields = ("_score_func", "_sign", "_kwargs", "_response_method")
            return "scorer" + self._format([getattr(value, field, None) for field in fields])
        if (is_estimator(value) or is_splitter(value)) and not isinstance(value, FrozenEstimator):
            parameters = self._list_parameters(value)
            settings = {name: item for name, item, is_default in parameters if not is_default}
            return self._format(type(value)) + self._format(settings)
        return self._format(type(value)) + compute_digest(self._format(_get_pickle_state(value)))

    def _format_definition(self, value: Any) -> str:
        """Return a class's or function's name, and add an entry for the user's source."""
        if not is_user_module(value.__module__ or "__main__"):
            name = f"{get_package(value)}.{value.__qualname__}"
            return name + self._format(_get_closure(value)) if "<locals>" in name else name
        name = value.__qualname__.rpartition("<locals>.")[2]
        if name == "<lambda>" or (isinstance(value, FunctionType) and value.__closure__):
            return name + compute_digest(self._format_source(value))  # Its name is not unique.
        self._add_digest(f"source of {name}", value)
        return name

    def _format_source(self, value: Any) -> str:
        if isinstance(value, type):  # By its members, since a notebook's class has no source file.
            members = {name: x for name, x in vars(value).items() if _is_user_member(name, x)}
            return self._format([value.__bases__, members])
        # Unwrap a library's decorator, such as set_output's.
        function = value if _is_user_function(value) else inspect.unwrap(value)
        if not isinstance(function, FunctionType):
            return self._format(function)
        code, positional_defaults = function.__code__, function.__defaults__ or ()
        names = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(names, reversed(positional_defaults), strict=False))
        captured = self._format([defaults, function.__kwdefaults__, _get_closure(function)])
        if (definition := find_definition(function)) is None:
            self.has_all_source = False
            return captured
        self.secrets |= find_source_secrets(definition)
        variables, attributes = find_free_names(definition)
        used = resolve_globals(function.__globals__, variables - {*code.co_freevars}, attributes)
        syntax = dump_syntax(definition, self._masked_secrets)
        return syntax + captured + self._format_globals(used, attributes)

    def _format_globals(self, used: dict[str, Any], attributes: set[str], prefix: str = "") -> str:
        """Format the definitions that a function uses. Its data gets entries of its own."""
        texts = []
        for name, value in used.items():
            if name.startswith("__") or id(value) in self._ancestor_ids:
                continue
            if isinstance(value, ModuleType) and is_user_module(value.__name__):
                members = resolve_globals(vars(value), attributes)
                texts.append(self._format_globals(members, attributes - {name}, f"{prefix}{name}."))
            elif callable(value) or isinstance(value, ModuleType):
                texts.append(f"{name}={self._format(value)}")
            elif self._mask(name, value) is not MASK:
                self._add_digest(f"value of {prefix}{name}", value)
        return ", ".join(texts)

    def _add_digest(self, key: str, value: Any) -> None:
        """Add an entry once for each value. Values with the same name share an entry."""
        if (key, id(value)) not in self._visited:
            self._visited.add((key, id(value)))
            object_count = self._object_count
            text = self._format_source(value) if callable(value) else self._format(value)
            self.settings[key] = compute_digest(self.settings.get(key, "") + text)
            if callable(value) or self._object_count > object_count:
                self.descriptions[key] = ""


def _is_user_function(value: Any) -> bool:
    return isinstance(value, FunctionType) and is_user_module(
        value.__globals__.get("__name__", "__main__")
    )


def _is_user_member(name: str, member: Any) -> bool:
    """Exclude what Python and scikit-learn add to a class, which varies with their versions."""
    if name.startswith("_") and name.endswith("_"):
        function = inspect.unwrap(member) if callable(member) else member
        return _is_user_function(function) and find_definition(function) is not None
    is_generated = name.startswith(("_abc_", "_sklearn_"))
    return not is_generated and "RequestMethod" not in get_base_names(member)


def _is_step_list(value: Any) -> bool:
    """Whether `value` is a list of (name, estimator, ...) tuples, like a pipeline's steps."""
    return (
        isinstance(value, list)
        and all(isinstance(x, tuple) and len(x) > 1 and isinstance(x[0], str) for x in value)
        and any(is_estimator(step[1]) for step in value)
    )


def _get_closure(function: Any) -> dict[str, Any]:
    """Return the variables that a function has captured."""
    variables = {}
    for index, cell in enumerate(getattr(function, "__closure__", None) or ()):
        with suppress(ValueError):  # The cell is empty.
            variables[function.__code__.co_freevars[index]] = cell.cell_contents
    return variables


def _get_pickle_state(value: Any) -> Any:
    """Return what pickle would keep of an object; None if it cannot be pickled."""
    reducer = copyreg.dispatch_table.get(type(value))
    try:
        state = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:  # Serialization fails too, with a message.
        return None
    return state if isinstance(state, str) else [*state[:3], *(list(x or ()) for x in state[3:5])]
