"""Tables 2 and 3 beside the paper's values, and the same with parameters picked on other runs."""

import pandas as pd

from bvdask.papers.smith_windeatt_2009.comparison import VARIANTS, average_changes
from bvdask.papers.smith_windeatt_2009.published import BASES, DATASETS, TABLE_2, TABLE_3, TERMS
from bvdask.report import ReportTable
from bvdask.report.formatting import MISSING_TEXT


def _format_values(values: pd.Series, spec: str) -> pd.Series:
    return values.map(lambda value: MISSING_TEXT if pd.isna(value) else format(value, spec))


def _format_errors(pairs: pd.DataFrame, **sources: str) -> pd.DataFrame:
    """Return a row per dataset, and per base and source a column of "with / without"."""
    columns = {}
    for base in average_changes(pairs).index:
        rows = pairs[pairs["base"] == base].set_index("dataset")
        for prefix, note in sources.items():
            first, second = (_format_values(rows[f"{prefix}_{key}"], ".1f") for key in VARIANTS)
            columns[BASES[base] + note] = first + " / " + second
    table = pd.DataFrame(columns).reindex(pairs["dataset"].unique())
    return table.fillna(MISSING_TEXT).reset_index()


def add_published(pairs: pd.DataFrame) -> pd.DataFrame:
    return pairs.merge(TABLE_2, how="left", on=["dataset", "base"])


def build_table_2(pairs: pd.DataFrame) -> ReportTable:
    pairs = add_published(pairs)
    return ReportTable(
        "table_2",
        "Table 2: the lowest error",
        "The lowest error over each grid in percent, with / without bootstrapping, here and in the "
        "paper. The CSV file also has each candidate's parameters, bias and variance.",
        _format_errors(pairs, error="", paper=", paper"),
        pairs,
    )


def build_other_runs_table(pairs: pd.DataFrame) -> ReportTable:
    return ReportTable(
        "table_2_other_runs",
        "The error with parameters picked on other runs",
        "Error in percent, with / without bootstrapping, when each run takes the best candidate "
        "over the other runs. Those runs draw on the same instances, so a little optimism remains.",
        _format_errors(pairs, error=""),
        pairs,
    )


def build_table_3(on_test: pd.DataFrame, on_other_runs: pd.DataFrame) -> ReportTable:
    sources = {
        "paper": TABLE_3.assign(datasets=len(DATASETS)),
        "here": average_changes(on_test),
        "here, other runs": average_changes(on_other_runs),
    }
    data = pd.DataFrame(
        {"base": base, "source": source, **means.loc[base, ["datasets", *TERMS]]}
        for base in sources["here"].index
        for source, means in sources.items()
    ).astype({"datasets": int})
    shown = data.assign(
        base=data["base"].map(BASES), **{t: _format_values(data[t], "+.2f") for t in TERMS}
    )
    return ReportTable(
        "table_3",
        "Table 3: what bootstrapping changes",
        "The mean over datasets of 100 (bootstrapped − plain) / plain, each side at its own best "
        "candidate: in the paper, here picked on test error as the paper's are, and here "
        "picked on other runs. A dataset whose plain term is 0 has no relative change.",
        shown,
        data,
    )
