"""A study's results in a screen or two of plain text."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from itertools import batched
from unicodedata import east_asian_width

import pandas as pd
import xarray as xr

from bvdask.plots.bars import TOP_ALGORITHM_COUNT
from bvdask.plots.metrics import get_estimate, get_metric_label, select_metric
from bvdask.plots.selection import has_one_size
from bvdask.plots.styles import MAX_SERIES, truncate_text
from bvdask.report import significance
from bvdask.report.findings import (
    VERDICTS,
    Finding,
    build_findings,
    describe_metrics,
    summarize_findings,
)
from bvdask.report.formatting import (
    MISSING_TEXT,
    format_algorithms,
    format_name,
    format_p_value,
    format_term,
)
from bvdask.report.provenance import UNFINISHED_STATUSES, describe_evaluation
from bvdask.report.study_tables import KEYS, select_best_rows
from bvdask.stats import Analysis

WIDTH = 100
MAX_ROWS = 36
MAX_DIAGNOSIS_LINES = 18
MAX_METRIC_COLUMNS, MAX_HEADER_WIDTH = 2, 30
_KEYWORD = re.compile(r"(?<=[(\[, ])\w+=")
MAX_DETAILED_DATASETS = 4
"""With more datasets than this, only the page has the findings for each."""


def terminal_text(analysis: Analysis, cubes: Mapping[str, xr.Dataset] | None = None) -> str:
    """Format the best algorithms at the largest training size, the tests and the findings.

    Given the `cubes`, it also says if rows were weighted or were not split at random. No line is
    wider than 100 columns, and names cannot carry escape codes into it.
    """
    blocks = [
        *_format_results(analysis),
        _wrap_text(" ".join(describe_evaluation(cubes or {}))),
        _format_tests(analysis),
        _format_findings(analysis, cubes),
    ]
    return _join_blocks(blocks)


def format_diagnosis(analysis: Analysis, cubes: Mapping[str, xr.Dataset]) -> str:
    """Format the first dataset's decision, actions and failed checks in at most 18 lines."""
    finding, notes = build_findings(analysis, cubes)[0], describe_evaluation(cubes)
    table = list(_align_columns(finding.actions, {0, 1, 2}, [2])) if finding.actions else []
    paragraphs = [
        *_list_checks(finding),
        *finding.notes,
        *([f"The better model: {finding.spec}"] if finding.spec else []),
        finding.split_note,
        *notes,
    ]
    for max_lines in range(MAX_DIAGNOSIS_LINES, 0, -1):  # The longest paragraphs are cut first.
        blocks = [
            _wrap_text(finding.decision) + _wrap_text(" ".join(finding.scores)),
            table,
            [line for text in paragraphs for line in _wrap_text(text, "", "  ", max_lines)],
        ]
        if len(lines := _join_blocks(blocks).splitlines()) <= MAX_DIAGNOSIS_LINES:
            break
    return "\n".join(lines[:MAX_DIAGNOSIS_LINES])


def _join_blocks(blocks: Iterable[Iterable[str]]) -> str:
    return "\n\n".join(filter(None, map("\n".join, blocks)))


def _list_checks(finding: Finding) -> list[str]:
    return [f"{check.title} {check.detail}" for check in finding.checks]


def _measure_width(text: str) -> int:
    return sum(2 if east_asian_width(character) in "WF" else 1 for character in text)


def _truncate_to_width(text: str, width: int) -> str:
    length = width
    while _measure_width(truncated := truncate_text(text, length)) > width:
        length -= 1
    return truncated


def _wrap_text(
    text: str, indent: str = "", hanging_indent: str = "", max_lines: int | None = None
) -> list[str]:
    text = truncate_text(text, len(text))  # This replaces control codes.
    # textwrap counts characters, and some take two columns.
    return textwrap.wrap(
        text,
        max(WIDTH // 2, WIDTH - _measure_width(text) + len(text)),
        initial_indent=indent,
        subsequent_indent=indent + hanging_indent,
        break_on_hyphens=False,
        max_lines=max_lines,
        placeholder=" …",
    )


def _align_columns(rows: list[list[str]], left: set[int], shrinkable: list[int]) -> Iterator[str]:
    """Yield a table's lines, narrowing the widest `shrinkable` column until they fit."""
    widths = [max(map(_measure_width, column)) for column in zip(*rows, strict=True)]
    for _ in range(sum(widths) + 2 * (len(widths) - 1) - WIDTH):
        widths[max(shrinkable, key=widths.__getitem__)] -= 1
    for row in rows:
        cells = []
        for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - _measure_width(cell := _truncate_to_width(cell, width)))
            cells.append(cell + padding if index in left else padding + cell)
        yield "  ".join(cells).rstrip()


def _format_results(analysis: Analysis) -> Iterator[list[str]]:
    """Yield the table of the first metric, then tables of the others."""
    summary = analysis.summary
    total = summary["algorithm"].nunique()
    max_count = max(1, MAX_ROWS // summary["dataset"].nunique())
    shown_count = min(max_count, TOP_ALGORITHM_COUNT if total > MAX_SERIES else total)
    best_rows = select_best_rows(summary, shown_count)
    if best_rows.empty:
        return
    metric = get_metric_label(summary)
    sizes = [f"{size:,}" if size else MISSING_TEXT for size in best_rows["size"]]
    headers = {metric.column: _truncate_to_width(metric.short_name, MAX_HEADER_WIDTH)}
    if metric.is_score and best_rows["train_score"].notna().any():
        headers["train_score"] = "train score"
    if metric.is_decomposed:
        headers |= {"bias": "bias", "variance": "variance"}
    table = [["training size", *sizes]]
    table += [[header, *_format_values(best_rows, column)] for column, header in headers.items()]
    if has_curves := not has_one_size(summary):  # Otherwise there is no advice.
        verdicts = best_rows[KEYS].merge(analysis.advice)["verdict"]
        table.append(["advice", *(VERDICTS[verdict].label for verdict in verdicts)])
    lines = _format_table(best_rows, table, ends_with_text=has_curves)
    if total > shown_count:
        lines.append(
            f"The leading {shown_count} of {total:,} algorithms per dataset; summary.csv has all."
        )
    yield lines + _wrap_text(describe_metrics(analysis))

    other_rows = (select_metric(best_rows, other) for other in analysis.metrics[1:])
    for batch in batched(other_rows, MAX_METRIC_COLUMNS, strict=False):
        table, directions = [], []
        for rows, label in zip(batch, map(get_metric_label, batch), strict=True):
            header = _truncate_to_width(label.name, MAX_HEADER_WIDTH)
            table.append([header, *_format_values(rows, "score")])
            directions.append(f"For {label.name}, {label.direction}.")
        yield _format_table(best_rows, table) + _wrap_text(" ".join(directions))


def _format_values(rows: pd.DataFrame, column: str) -> list[str]:
    return list(map(format_term, get_estimate(rows, column)[0]))


def _format_table(
    results: pd.DataFrame, columns: list[list[str]], *, ends_with_text: bool = False
) -> list[str]:
    """Format the names of `results` beside `columns`, each of which starts with its header."""
    names = [[key, *map(format_name, results[key])] for key in KEYS]
    rows = list(map(list, zip(*names, *columns, strict=True)))
    left = {0, 1, len(columns) + 1} if ends_with_text else {0, 1}
    lines = list(_align_columns(rows, left, shrinkable=[0, 1]))
    if any(row[1] not in line for row, line in zip(rows, lines, strict=True)):
        # A grid's names differ only in their values, which a cut in the middle would lose.
        rows = [[row[0], _KEYWORD.sub("", row[1]), *row[2:]] for row in rows]
    return list(_align_columns(rows, left, shrinkable=[0, 1]))


def _format_tests(analysis: Analysis) -> Iterator[str]:
    rows = [["Brain & Webb's claim", "outcome", "p", "p by dataset", "p without overlap"]]
    for claim, variants in significance.group_claims(significance.select_claims(analysis)).items():
        first = next(iter(variants.values()))
        columns = map(variants.get, significance.VARIANTS[:3])
        p_values = (format_p_value(test.p_value) if test else MISSING_TEXT for test in columns)
        rows.append([claim.replace("_", " "), significance.format_outcome(first), *p_values])
    if rows[1:]:
        yield from _align_columns(rows, left={0}, shrinkable=[0])
    yield from _wrap_text(significance.summarize_comparisons(analysis))


def _format_findings(analysis: Analysis, cubes: Mapping[str, xr.Dataset] | None) -> Iterator[str]:
    findings = build_findings(analysis, cubes)
    yield from _wrap_text(summarize_findings(analysis, findings))
    for finding in findings if len(findings) <= MAX_DETAILED_DATASETS else []:
        sentences = [finding.decision, *finding.scores, *_list_checks(finding), *finding.notes]
        yield from _wrap_text(f"{format_name(finding.dataset)}: {' '.join(sentences)}", "", "  ")
    unfinished = analysis.summary[analysis.summary["status"].isin(UNFINISHED_STATUSES)]
    if len(unfinished):
        names = format_algorithms(unfinished["algorithm"].unique().tolist())
        yield from _wrap_text(f"{names}: some training sizes have no result; report.html says why.")
