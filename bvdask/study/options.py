"""The table of a study's options. Those for reading data are the fields of `Source`."""

import ast
import math
import os
from argparse import ArgumentTypeError, BooleanOptionalAction
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

from bvdask.core.errors import UserError
from bvdask.core.options import OptionType, create_choice_type, declare_option, validate_options
from bvdask.sampling import PROTOCOLS
from bvdask.sampling.train_sizes import ALL_ROWS

AUTO_RUNS = "auto"
DEFAULT_RUNS = 10
DEFAULT_FOLDS = 3
DEFAULT_TRAIN_FRACTION = 2 / 3

_PROTOCOL_OPTIONS = {
    "folds": ("kfold", "time"),
    "train_fraction": ("holdout", "time"),
    "gap": ("time",),
    "stratify": ("kfold", "holdout", "bootstrap", "test_data"),
}
"""The protocols to which each option applies."""
_REPLACES = {
    "protocol": ("folds", "train_fraction", "gap", "cv"),
    "cv": ("protocol", "folds", "train_fraction", "gap", "stratify"),
    "test_data": ("protocol", "folds", "train_fraction", "gap", "cv"),
    "time_column": ("protocol", "cv", "stratify"),
    "sizes": ("max_size",),
    "scheduler": ("workers", "memory_limit"),
}
"""The keys of a study file that no longer apply once the command line changes another."""


def _create_integer_type(minimum: int, maximum: int | None = None) -> OptionType:
    def is_valid(value: Any) -> bool:
        is_integer = isinstance(value, Integral) and not isinstance(value, bool)
        return is_integer and minimum <= value <= (maximum or value)

    description = f"a whole number from {minimum}" + (f" to {maximum:,}" if maximum else "")
    return OptionType(description, is_valid, int, {"type": int, "metavar": "N"})


def _convert_sizes(sizes: Any) -> tuple[float | str, ...]:
    """As in scikit-learn's `learning_curve`, one float makes every number a fraction."""
    sizes = [sizes] if isinstance(sizes, str) else list(sizes)
    numbers = [size for size in sizes if not (isinstance(size, str) and size == ALL_ROWS)]
    is_integral = all(isinstance(size, Integral) for size in numbers)
    for size in numbers:
        if isinstance(size, bool) or not isinstance(size, Real):
            raise TypeError(size)
        if not 0 < float(size) <= (math.inf if is_integral else 1):
            raise ValueError(size)
    convert = int if is_integral else float
    return tuple(ALL_ROWS if isinstance(size, str) else convert(size) for size in sizes)


def _parse_size(text: str) -> float | str:
    with suppress(ValueError):
        return int(text) if text.isdecimal() else float(text)
    return text


def _parse_integer_or_text(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _parse_parameter(text: str) -> tuple[str, Any]:
    """NAME=VALUE, where VALUE is a Python literal or else text."""
    name, separator, value = text.partition("=")
    if not separator:
        raise ArgumentTypeError("expected NAME=VALUE")
    try:
        return name, ast.literal_eval(value)
    except SyntaxError, ValueError:
        return name, value


def _is_cv(cv: Any) -> bool:
    if isinstance(cv, Integral):
        return _FOLDS.is_valid(cv)
    return hasattr(cv, "split") or isinstance(cv, Iterable)


def _convert_cv(cv: Any) -> Any:
    """A generator of splits is listed, since it can be read only once."""
    return cv if hasattr(cv, "split") else int(cv) if isinstance(cv, Integral) else list(cv)


_FOLDS = _create_integer_type(2, 1_000)
_CV = OptionType(
    "a number of folds from 2 to 1,000, a splitter or an iterable of (train, test) indices",
    _is_cv,
    _convert_cv,
    {"type": _parse_integer_or_text, "metavar": "N|SPEC"},
)
_SCORING = OptionType(
    "a scorer's name, a scorer, or a list or dict of them",
    lambda scoring: callable(scoring) or len(scoring),
    argparse_keywords={"nargs": "+", "action": "extend", "metavar": "NAME"},
)
_PARAMS = OptionType(
    "a dict of fit parameters by name",
    lambda params: all(isinstance(name, str) for name in dict(params)),
    dict,
    {"nargs": "+", "action": "extend", "type": _parse_parameter, "metavar": "NAME=VALUE"},
)
_COUNT = _create_integer_type(1)
_RUN_COUNT = _create_integer_type(1, 10_000)
_RUNS = OptionType(
    f"{_RUN_COUNT.description}, or {AUTO_RUNS!r}",
    lambda runs: runs == AUTO_RUNS or _RUN_COUNT.is_valid(runs),
    lambda runs: runs if runs == AUTO_RUNS else int(runs),
    {"type": _parse_integer_or_text, "metavar": f"N|{AUTO_RUNS}"},
)
_SECONDS = OptionType(
    "a positive number of seconds",
    lambda seconds: _is_number(seconds) and seconds > 0,
    float,
    {"type": float, "metavar": "SECONDS"},
)
_FLAG = OptionType(
    "true or false",
    lambda flag: isinstance(flag, bool),
    argparse_keywords={"action": BooleanOptionalAction},
)
_SIZES = OptionType(
    "a list of whole numbers of rows, or of fractions up to 1, or 'all' for the whole pool",
    len,
    _convert_sizes,
    {"nargs": "+", "action": "extend", "type": _parse_size, "metavar": "N"},
)


@dataclass(frozen=True)
class StudyOptions:
    """How to sample and where to run. None stands for a default that depends on other options."""

    out: str | None = declare_option(
        None,
        OptionType("a path or URL", lambda path: isinstance(path, str | os.PathLike), os.fspath),
        "the output directory or fsspec URL (default: results/STUDY)",
        metavar="DIR",
    )
    runs: int | str | None = declare_option(
        None, _RUNS, "repetitions, or auto for those each size needs (default: 10, or those of cv)"
    )
    time_limit: float | None = declare_option(
        None, _SECONDS, "stop fitting in time to return the results so far"
    )
    fit_timeout: float | None = declare_option(
        None, _SECONDS, "fail a cell whose fit takes longer, and skip its algorithm's larger sizes"
    )
    references: bool = declare_option(
        False, _FLAG, "check the data and fit reference models (default: on for the command)"
    )
    seed: int = declare_option(0, _create_integer_type(0), "fixes every random choice")
    protocol: str | None = declare_option(
        None, create_choice_type(*PROTOCOLS), "how rows are held out (default: kfold)"
    )
    cv: Any = declare_option(  # noqa: RUF009
        None, _CV, "a number of folds or a splitter, such as 'KFold(5)', in place of a protocol"
    )
    folds: int | None = declare_option(None, _FOLDS, "test folds under kfold and time (default: 3)")
    train_fraction: float | None = declare_option(
        None,
        OptionType(
            "between 0 and 1", lambda share: isinstance(share, float) and 0 < share < 1, float
        ),
        "the share of rows to train on under holdout and time (default: 2/3)",
        type=float,
        metavar="SHARE",
    )
    gap: int | None = declare_option(
        None, _create_integer_type(0), "rows left out before each test fold under time (default: 0)"
    )
    stratify: bool | None = declare_option(
        None, _FLAG, "keep class proportions in folds and samples (default: under holdout only)"
    )
    sizes: Sequence[float | str] | None = declare_option(
        None,
        _SIZES,
        "training sizes: rows, fractions of the pool, or all (default: powers of two)",
    )
    max_size: int | None = declare_option(None, _COUNT, "the largest training size")
    scoring: Any = declare_option(  # noqa: RUF009
        None,
        _SCORING,
        "scorer names or [NAME=]make_scorer(...); the advice follows the first",
    )
    target_score: float | None = declare_option(
        None,
        OptionType("a finite number", _is_number, float, {"type": float, "metavar": "X"}),
        "estimate the rows needed for this score; a neg_ metric's scores are negative",
    )
    params: Mapping[str, Any] | None = declare_option(None, _PARAMS, "parameters of each fit")
    executor: str = declare_option(
        "auto", create_choice_type("auto", "serial", "dask"), "serial fits in this process"
    )
    workers: int | None = declare_option(None, _COUNT, "local processes (default: one a core)")
    memory_limit: str | int | None = declare_option(
        None,
        OptionType("a size such as 4GB", lambda size: isinstance(size, str | int)),
        "for each local worker, such as 4GB (default: its share)",
        metavar="SIZE",
    )
    scheduler: str | None = declare_option(
        None,
        OptionType("an address", lambda address: isinstance(address, str)),
        "run on an existing Dask cluster",
        metavar="ADDRESS",
    )

    def __post_init__(self) -> None:
        validate_options(self)
        if self.protocol or self.cv is not None:  # Otherwise the dataset has a say.
            self.select_protocol()
        for name in "workers", "memory_limit", "scheduler":
            if getattr(self, name) is not None and self.executor == "serial":
                raise UserError(
                    f"{name} configures a Dask cluster, but executor is 'serial'. Leave one out."
                )
        if self.fit_timeout and self.executor == "serial":
            raise UserError(
                "fit_timeout ends a fit from outside its process, but executor 'serial' fits in "
                "this one. Leave one out."
            )

    def select_protocol(self, has_times: bool = False, has_test_data: bool = False) -> str:
        """The name of the protocol. Raises `UserError` if the options conflict."""
        choices = {
            f"protocol {self.protocol!r}": self.protocol,
            "cv": self.cv is not None and "cv",
            "time_column": has_times and "time",
            "test_data": has_test_data and "test_data",
        }
        chosen = {protocol: option for option, protocol in choices.items() if protocol}
        if len(chosen) > 1:
            raise UserError(
                f"{' and '.join(chosen.values())} each choose the test rows. Give only one of them."
            )
        protocol = next(iter(chosen), "kfold")
        for name, protocols in _PROTOCOL_OPTIONS.items():
            if getattr(self, name) and protocol not in protocols:
                alternatives = " or ".join(each for each in protocols if each in PROTOCOLS)
                raise UserError(
                    f"{name} belongs to the {protocols[0]} protocol, not to {protocol}. Leave it "
                    f"out, or set protocol to {alternatives}."
                )
        return protocol

    def override(self, values: Mapping[str, Any]) -> Self:
        """A copy with `values`, in which the options that they replace are unset.

        `values` may also have options of `Source`, which only replace others.
        """
        current = vars(self) | {"protocol": self.protocol or ("cv" if self.cv else "kfold")}
        changed = [name for name in values if values[name] != current.get(name)]
        unset: dict[str, Any] = {key: None for name in changed for key in _REPLACES.get(name, ())}
        return replace(self, **unset | {name: values[name] for name in values if name in current})
