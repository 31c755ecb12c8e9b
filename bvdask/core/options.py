"""Options declared once, as dataclass fields, for Python, study files and the command line."""

import difflib
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import Field, field, fields
from typing import Any, NamedTuple

from bvdask.core.errors import UserError

_SYNONYMS = {
    "n_jobs": "workers",
    "train_sizes": "sizes",
    "random_state": "seed",
    "random_seed": "seed",
    "fit_params": "params",
    "metric": "scoring",
    "n_splits": "folds",
    "n_repeats": "runs",
    "test_size": "train_fraction",
    "train_size": "train_fraction",
    "shuffle": "cv",
    "num_rounds": "runs",
    "verbose": "progress",
    "sep": "separator",
    "na_values": "unknown",
}
"""The option that corresponds to a parameter of scikit-learn, mlxtend or pandas."""


class OptionType(NamedTuple):
    """The values that an option accepts, and the `argparse` keywords that read one from text."""

    description: str
    is_valid: Callable[[Any], Any]
    convert: Callable[[Any], Any] = lambda value: value
    argparse_keywords: Mapping[str, Any] = {}

    def parse(self, name: str, value: Any) -> Any:
        with suppress(LookupError, TypeError, ValueError):
            if self.is_valid(value):
                return self.convert(value)
        raise UserError(f"{name} must be {self.description}, not {value!r}.")


def create_choice_type(*choices: str) -> OptionType:
    metavar = f"{{{'|'.join(choices)}}}"
    description = " or ".join(map(repr, choices))
    return OptionType(description, choices.__contains__, str, {"metavar": metavar})


def declare_option(default: Any, option_type: OptionType, help: str = "", **keywords: Any) -> Any:
    """A dataclass field that `validate_options` checks.

    With `help` it is also a study-file key and a command-line option, whose `argparse` keywords
    are the type's and `keywords`. Without, it can be given only from Python.
    """
    keywords = {**option_type.argparse_keywords, **keywords}
    return field(
        default=default, metadata={"type": option_type, "help": help, "argparse": keywords}
    )


def get_text_options(table: Any) -> dict[str, Field[Any]]:
    """The fields of the dataclass `table` that study files and the command line can set."""
    return {option.name: option for option in fields(table) if option.metadata["help"]}


def validate_options(options: Any) -> None:
    """Check and normalize each field of a frozen dataclass instance, in place."""
    for option in fields(options):
        if (value := getattr(options, option.name)) is not option.default:
            parsed = option.metadata["type"].parse(option.name, value)
            object.__setattr__(options, option.name, parsed)


def check_names(
    names: Iterable[str], known_names: Collection[str], noun: str, spell: Callable[..., str] = repr
) -> None:
    """Raise `UserError` for the first unknown name, suggesting the nearest known one."""
    for name in names:
        if name not in known_names:
            nearest = difflib.get_close_matches(_SYNONYMS.get(name, name), known_names, n=1)
            hint = f"Did you mean {spell(nearest[0])}?" if nearest else ""
            hint = hint or f"The {noun}s are {', '.join(map(spell, known_names))}."
            raise UserError(f"unknown {noun} {spell(name)}. {hint}")
