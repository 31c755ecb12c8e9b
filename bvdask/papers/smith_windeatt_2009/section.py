"""The paper's section of the report, and its text for the terminal."""

import textwrap
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from bvdask.papers.smith_windeatt_2009 import comparison, tables
from bvdask.papers.smith_windeatt_2009.figures import plan_figures
from bvdask.papers.smith_windeatt_2009.published import BASES
from bvdask.report import write_section
from bvdask.stats import Analysis, analyse
from bvdask.storage import Directory

TITLE = "Smith & Windeatt (2009): bootstrapped ECOC ensembles"
FILE_PATTERN = (
    rf"figures/(figure_1_({'|'.join(BASES)})(-page\d+)?|figure_2|gain_against_overfitting)"
    r"\.(png|pdf)|tables/table_(2|3|2_other_runs)\.(csv|tex)"
)
_MIN_CORRELATION_DATASETS = 5


def _describe_results(pairs: pd.DataFrame) -> Iterator[str]:
    """Yield a few sentences for each base."""
    pairs = tables.add_published(pairs)
    for base in comparison.average_changes(pairs).index:
        rows = pairs[pairs["base"] == base]
        wins = (rows["error_bootstrapped"] < rows["error_plain"]).sum()
        text = f"{BASES[base]}: bootstrapping lowers the error on {wins} of {len(rows)} datasets."
        gaps = pd.concat(rows[f"error_{key}"] - rows[f"paper_{key}"] for key in comparison.VARIANTS)
        if gaps.count():
            text += (
                f" Table 2's {gaps.count()} cells are {gaps.abs().mean():.2f} points from the "
                f"paper's on average, and {gaps.abs().max():.2f} at most."
            )
        points = rows[["overfitting", "error_change"]].dropna()
        if len(points) >= _MIN_CORRELATION_DATASETS:
            correlation = -points.corr("spearman").to_numpy()[0, 1]
            if np.isfinite(correlation):
                text += f" The rank correlation of gain with overfitting is {correlation:.2f}."
        yield text


def write(cubes: Mapping[str, xr.Dataset], analysis: Analysis, out: Directory) -> str:
    """Save the paper's tables and figures for every grid that has finished, and summarize them.

    Beyond the paper, it selects parameters on other runs, and relates gain to overfitting.
    """
    # The paper's results are error rates, whatever the study's `scoring` is.
    summary = (analyse(cubes, scoring=[]) if analysis.metrics else analysis).summary
    candidates, excluded = comparison.select_finished_grids(summary)
    notes = [f"Left out until both sides have finished: {', '.join(excluded)}."] if excluded else []
    if candidates.empty:
        notes.insert(0, "None of the paper's grids has finished, so there is nothing to compare.")
        write_section(out, analysis, TITLE, notes, [])
        return "\n".join([TITLE, *notes])

    pairs = comparison.pair_variants(comparison.select_on_test_error(candidates))
    pairs["overfitting"] = comparison.measure_overfitting(candidates, pairs)
    other_run_pairs = comparison.pair_variants(comparison.select_on_other_runs(candidates, cubes))
    main_tables = [tables.build_table_2(pairs), tables.build_table_3(pairs, other_run_pairs)]
    paragraphs = [*_describe_results(pairs), *notes]
    all_tables = [*main_tables, tables.build_other_runs_table(other_run_pairs)]
    write_section(out, analysis, TITLE, paragraphs, [*all_tables, *plan_figures(candidates, pairs)])
    units = ["in percent, with / without bootstrapping", "in percent of the plain ensemble's"]
    shown = [
        f"{table.title}, {unit}\n{table.frame.to_string(index=False)}"
        for table, unit in zip(main_tables, units, strict=True)
    ]
    return "\n\n".join([TITLE, *shown, *(textwrap.fill(text, 100) for text in paragraphs)])
