"""Isolation of a fit: its own seeds, one thread, and no lasting change to the process."""

import linecache
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from threading import Lock
from typing import Any

import numpy as np

from bvdask.core.redaction import redact
from bvdask.core.traversal import BOOSTERS, Component, get_base_names, set_own_params

THREAD_PARAMETERS = ("n_jobs", "nthread", "num_threads", "thread_count")
_VERBOSITY_PARAMETERS = {"verbose", "verbosity", "verbose_eval", "silent", "logging_level"}


def derive_seed(seed: int, index: int) -> int:
    """A Weyl sequence that starts at `seed`. Every value fits a C int."""
    return (seed + index * 0x9E3779B1) % 2**31


def set_seeds(components: list[Component], seed: int) -> None:
    """Seed each unseeded component from its position among those, not from its name."""
    for index, component in enumerate(filter(_is_unseeded, components)):
        set_own_params(component.object, random_state=derive_seed(seed, index))


def _is_unseeded(component: Component) -> bool:
    parameters = component.parameters
    if "catboost" in get_base_names(component.object):  # It lists only the parameters that are set.
        return parameters.keys().isdisjoint({"random_state", "random_seed"})
    if parameters.get("random_state", 0) is not None or parameters.get("seed") is not None:
        return False
    return hasattr(component.object, "fit") or bool(parameters.get("shuffle", True))


def set_worker_defaults(components: list[Component]) -> None:
    """Give each thread pool one thread, and stop boosters from printing or writing logs."""
    for component in components:
        component.map_parameters(lambda name, x: 1 if name in THREAD_PARAMETERS and x else x)
        estimator, parameters = component
        base_names = get_base_names(estimator)
        is_catboost = "catboost" in base_names
        if base_names & BOOSTERS:  # Their default is every core.
            set_own_params(estimator, **{"thread_count" if is_catboost else "n_jobs": 1})
        if base_names & {"lightgbm", "catboost"} and _VERBOSITY_PARAMETERS.isdisjoint(parameters):
            set_own_params(estimator, verbose=False if is_catboost else -1)
        if is_catboost and parameters.keys().isdisjoint({"allow_writing_files", "train_dir"}):
            set_own_params(estimator, allow_writing_files=False)


class _SharedContext:
    """A reference-counted context: the first thread to enter opens it, the last closes it.

    Threads that each saved and restored process-wide state would restore one another's.
    """

    def __init__(self, open_context: Callable[[], AbstractContextManager[None]]) -> None:
        self._open_context, self._stack = open_context, ExitStack()
        self._lock, self._reference_count = Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._reference_count:
                self._stack.enter_context(self._open_context())
            self._reference_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if not self._reference_count:
                self._stack.close()


_is_isolated = ContextVar("is_isolated", default=False)
_shown_warnings: set[tuple[Any, str, int]] = set()


@_SharedContext
@contextmanager
def _deduplicated_warnings() -> Iterator[None]:
    """Show each warning of a fit once a process, redacted; then restore the hook and filters.

    Python's own registry cannot serve: each `catch_warnings` in scikit-learn resets it.
    """
    show_original = warnings.showwarning

    def show_once(
        message: Any, category: Any, filename: str, lineno: int, file: Any = None, line: Any = None
    ) -> None:
        if _is_isolated.get():
            if (category, filename, lineno) in _shown_warnings:
                return
            _shown_warnings.add((category, filename, lineno))
            text, line = redact(str(message)), redact(linecache.getline(filename, lineno))
            message = message if text == str(message) else text
        show_original(message, category, filename, lineno, file, line)

    with warnings.catch_warnings():
        warnings.showwarning = show_once
        yield


@contextmanager
def restore_generators() -> Iterator[None]:
    """Leave NumPy's and Python's global generators as they were before the block."""
    numpy_state, python_state = np.random.get_state(), random.getstate()  # noqa: NPY002
    yield
    np.random.set_state(numpy_state)  # noqa: NPY002
    random.setstate(python_state)


_restored_generators = _SharedContext(restore_generators)


@contextmanager
def isolate_fit(global_seed: int | None) -> Iterator[None]:
    """Scope warnings and, given a seed, seed NumPy's and Python's global generators."""
    with (
        _deduplicated_warnings,
        nullcontext() if global_seed is None else _restored_generators,
        _is_isolated.set(True),
    ):
        if global_seed is not None:
            np.random.seed(derive_seed(global_seed, 0))  # noqa: NPY002
            random.seed(int(global_seed))
        yield
