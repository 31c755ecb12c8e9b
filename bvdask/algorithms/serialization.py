"""Pickling an estimator for the workers: the user's code by value, libraries by reference."""

import io
import pickle
import sys
from annotationlib import Format, ForwardRef, get_annotations
from collections.abc import Set
from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module
from importlib.metadata import distributions
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from bvdask.algorithms.scripts import extend_import_path
from bvdask.core.traversal import KNOWN_PACKAGES


def _get_import_root(module_name: str) -> Path | None:
    """Return the directory that a module was imported from, unless every worker searches it."""
    file = getattr(sys.modules.get(module_name), "__file__", None)
    if file is None or module_name.partition(".")[0] in KNOWN_PACKAGES | sys.stdlib_module_names:
        return None
    path = Path(file).absolute()
    if {"site-packages", "dist-packages"} & {*path.parts}:
        return None
    return path.parents[module_name.count(".") + (path.stem == "__init__")]


@cache
def _list_installed_files(root: Path) -> frozenset[Path]:
    """Return the files that an installer, such as `pip --target`, has recorded in `root`."""
    records = (package.read_text("RECORD") or "" for package in distributions(path=[str(root)]))
    return frozenset(root / row.split(",")[0] for text in records for row in text.splitlines())


def is_user_module(module_name: str) -> bool:
    """Whether a module is the user's own Python code, and not an installed library."""
    if module_name == "__main__" or module_name not in sys.modules:
        return module_name.partition(".")[0] not in KNOWN_PACKAGES
    if (root := _get_import_root(module_name)) is None:
        return False
    path = Path(str(sys.modules[module_name].__file__)).absolute()
    return path.suffix == ".py" and path not in _list_installed_files(root)


def resolve_globals(
    namespace: dict[str, Any], names: Set[str], attributes: Set[str] = frozenset()
) -> dict[str, Any]:
    """Return the values of those `names` that are in `namespace`, with lazy imports resolved.

    A lazy import that fails is left out: the code may use it only if it is installed.
    """
    values = {name: namespace[name] for name in sorted(names & namespace.keys())}
    if sys.version_info >= (3, 15):
        from types import LazyImportType

        root = _get_import_root(namespace.get("__name__", "")) or Path()
        with extend_import_path(root, prepend=True):
            for name in [name for name in values if type(values[name]) is LazyImportType]:
                with suppress(ImportError):
                    values[name] = values.pop(name).resolve()
            # Resolving `a` does not import the `b` of `lazy import a.b`.
            for name in list(sys.lazy_modules):
                if "." in name and {*name.split(".")} <= names | attributes:
                    with suppress(ImportError):
                        import_module(name)
    return values


def _list_names(code: CodeType) -> set[str]:
    nested = (_list_names(item) for item in code.co_consts if isinstance(item, CodeType))
    return set(code.co_names).union(*nested)


class _UserCodePickler(cloudpickle.Pickler):
    """Pickles the user's code by value, changing neither that code nor cloudpickle's tables."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.import_roots: set[str] = set()
        self._namespaces: dict[int, dict[str, Any]] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ForwardRef):  # It would take its module's namespace along.
            return ForwardRef, (value.__forward_arg__,)
        is_cached = type(value) is type(_list_installed_files)
        if not (is_cached or isinstance(value, type | FunctionType | ModuleType)):
            return NotImplemented
        module_name = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
        if root := _get_import_root(module_name):
            self.import_roots.add(str(root))
        if not is_user_module(module_name):
            return super().reducer_override(value)
        if is_cached:  # cloudpickle would pickle it by reference, even from a notebook.
            return _apply_lru_cache, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, ModuleType):
            names = vars(value).keys() - {"__builtins__", "__annotate__"}
            return ModuleType, (module_name,), resolve_globals(vars(value), names)
        if isinstance(value, FunctionType):
            return super().reducer_override(self._copy_function(value))
        if (
            module_name in cloudpickle.list_registry_pickle_by_value()
            or module_name not in sys.modules
        ):
            return super().reducer_override(value)
        cloudpickle.register_pickle_by_value(sys.modules[module_name])
        try:
            return super().reducer_override(value)
        finally:
            cloudpickle.unregister_pickle_by_value(sys.modules[module_name])

    def _copy_function(self, function: FunctionType) -> FunctionType:
        """Copy a function, which cloudpickle then cannot import and so pickles by value."""
        names = _list_names(function.__code__) | {"__name__", "__package__", "__path__", "__file__"}
        # The functions of one module still share their globals.
        namespace = self._namespaces.setdefault(id(function.__globals__), {})
        namespace |= resolve_globals(function.__globals__, names)
        copy = FunctionType(function.__code__, namespace, closure=function.__closure__)
        for attribute in (
            *("__name__", "__qualname__", "__module__", "__doc__"),
            *("__defaults__", "__kwdefaults__", "__dict__"),
        ):
            setattr(copy, attribute, getattr(function, attribute))
        try:
            copy.__annotations__ = get_annotations(function)
        except NameError, ImportError:  # They name what only a type checker imports.
            copy.__annotations__ = get_annotations(function, format=Format.STRING)
        return copy


def _apply_lru_cache(function: Any, options: dict[str, Any]) -> Any:
    return lru_cache(**options)(function)


def _load_estimator(import_roots: list[str], payload: bytes) -> Any:
    sys.path += [root for root in import_roots if root not in sys.path]
    return pickle.loads(payload)


class _EstimatorLoader(tuple[list[str], bytes]):
    """The arguments of `_load_estimator`, which unpickling calls."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_estimator, tuple(self)


class FitParams(dict[str, Any]):
    """Fit parameters that any pickler sends as `serialize_estimator` does."""

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (serialize_estimator(dict(self)),)


def serialize_estimator(estimator: Any) -> bytes:
    """Pickle `estimator` for `pickle.loads` on a worker.

    Loading appends the directories of its code to `sys.path`, for the libraries in them and for
    modules that are imported inside a function.
    """
    file = io.BytesIO()
    pickler = _UserCodePickler(file)
    pickler.dump(estimator)
    if not pickler.import_roots:
        return file.getvalue()
    return pickle.dumps(_EstimatorLoader((sorted(pickler.import_roots), file.getvalue())))
