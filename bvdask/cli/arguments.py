"""Parsing the command line. It imports no library, so that `--help` is immediate."""

import argparse
from collections.abc import Mapping
from typing import Any, NoReturn

import bvdask
from bvdask.core.options import check_names, get_text_options
from bvdask.core.redaction import redact
from bvdask.datasets.source import Source
from bvdask.study.declaration import list_bundled_studies
from bvdask.study.options import StudyOptions

_OWN_OPTIONS = {"study": ("data", "algorithms", "dry_run"), "diagnose": ("algorithms", "json")}
"""The commands that run a study, with their options beyond those of the two tables."""
_DIAGNOSE_HELP = {
    "out": "the output directory or fsspec URL (default: results/diagnose)",
    "runs": "repetitions (default: auto, those that each size needs)",
    "protocol": "how rows are held out (default: kfold, or holdout for a large table)",
    "stratify": "keep class proportions in folds and samples (default: for ungrouped classes)",
    "sizes": "training sizes: rows, fractions of the pool, or all (default: doubling up to all)",
    "task": "what is predicted (default: from the estimator, or else the target)",
    "references": None,
}
"""The options whose defaults differ under `diagnose`. None omits one."""
_COMMANDS = {
    "diagnose": "say whether more data or a different model would improve a score",
    "study": "run, resume or extend a study",
    "init": "write a study file to start from",
    "ingest": "store a source as a Zarr dataset",
    "datasets": "list the catalogue's datasets",
    "status": "count a study's done, failed, skipped and pending cells",
    "report": "rebuild a study's tables, figures and report from its cubes",
}


class _RedactingParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(redact(message))


def parse_arguments(arguments: list[str]) -> dict[str, Any]:
    """Options that are not given are absent, so that they leave a study file's values alone."""
    parser = _create_parser()
    namespace, unrecognized = parser.parse_known_args(arguments)
    if namespace.command in _OWN_OPTIONS:
        flags = (text.partition("=")[0] for text in unrecognized if text.startswith("--"))
        names = [flag[2:].replace("-", "_") for flag in flags]
        options = get_text_options(StudyOptions) | get_text_options(Source)
        check_names(names, [*_OWN_OPTIONS[namespace.command], *options], "option", _format_flag)
    if unrecognized:
        parser.error(f"unrecognized arguments: {' '.join(unrecognized)}")
    return vars(namespace)


def _create_parser() -> argparse.ArgumentParser:
    parser = _RedactingParser(prog="bvdask", description=bvdask.__doc__)
    parser.add_argument("--version", action="version", version=f"bvdask {bvdask.__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    diagnose, study, init, ingest, _, status, report = (
        subparsers.add_parser(name, help=text, description=text, argument_default=argparse.SUPPRESS)
        for name, text in _COMMANDS.items()
    )
    source = "a catalogue name, waveform[:ROWS], a file, a glob or a URL"
    sources = "catalogue names, waveform[:ROWS], files, globs, URLs or Zarr datasets"
    specs = "built-in names such as c45, [NAME=]package.Class(param=value) or [NAME=]file.py:object"
    studies = f"a TOML file or {', '.join(list_bundled_studies())}"
    diagnose.add_argument("source", metavar="SOURCE", help=source)
    diagnose.add_argument(
        "--algorithms",
        metavar="SPEC",
        help=f"the model to diagnose (default: the best reference model); one of the {specs}",
    )
    diagnose.add_argument("--json", action="store_true", help="print the result as JSON")
    _add_options(diagnose.add_argument_group("reading data"), Source, _DIAGNOSE_HELP)
    _add_options(
        diagnose.add_argument_group("sampling and execution"), StudyOptions, _DIAGNOSE_HELP
    )
    study.add_argument("study", metavar="STUDY", help=studies)
    study.add_argument("--data", nargs="+", action="extend", metavar="SOURCE", help=sources)
    study.add_argument("--algorithms", nargs="+", action="extend", metavar="SPEC", help=specs)
    study.add_argument("--dry-run", action="store_true", help="print the plan, and fit nothing")
    _add_options(study.add_argument_group("sampling and execution"), StudyOptions)
    init.add_argument("file", nargs="?", default="study.toml", help="default: study.toml")
    ingest.add_argument("source", help=source)
    ingest.add_argument("destination", metavar="DEST.zarr", help="a directory or fsspec URL")
    for command in study, ingest:
        _add_options(command.add_argument_group("reading data"), Source)
    for command in status, report:
        command.add_argument("out", metavar="OUT", help="the study's output directory")
    report.add_argument(
        "--scoring",
        help="report these metrics, not the study's; the cubes must hold their responses",
        **get_text_options(StudyOptions)["scoring"].metadata["argparse"],
    )
    return parser


def _add_options(group: Any, table: type, help_texts: Mapping[str, str | None] = {}) -> None:
    for name, option in get_text_options(table).items():
        is_described = option.default in (None, ()) or isinstance(option.default, bool)
        default = "" if is_described else f" (default: {option.default})"
        if help_text := help_texts.get(name, option.metadata["help"].replace("%", "%%") + default):
            group.add_argument(_format_flag(name), help=help_text, **option.metadata["argparse"])


def _format_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
