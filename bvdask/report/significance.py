"""The statistical tests, as tables and as a sentence."""

import math
from typing import Any

import pandas as pd

from bvdask.datasets.formatting import format_count
from bvdask.plots.metrics import ERROR_RATE, MetricLabel, get_metric_label
from bvdask.report.formatting import MISSING_TEXT, format_p_value, format_term
from bvdask.report.tables import ReportTable
from bvdask.stats import Analysis

ALPHA = 0.05  # The significance level.
VARIANTS = ("as the paper counts", "by dataset", "without overlap", "without overlap, by dataset")
PAPER_LEARNERS = {"naive_bayes", "c45", "c45_unpruned", "c45_unpruned_m1", "multiboost"}
METHODS = {"sign": "sign", "wilcoxon": "Wilcoxon"}


def format_outcome(test: Any) -> str:
    """Format what a test counted or compared."""
    if test.method == "t":
        return f"{format_term(test.mean)} against {format_term(test.other_mean)}"
    return f"{test.successes:,} of {test.n:,}" + (f" ({test.ties:,} tied)" if test.ties else "")


def _is_comparison(tests: pd.DataFrame) -> pd.Series:
    return tests["test"].str.endswith("_differs")


def select_claims(analysis: Analysis) -> pd.DataFrame:
    """Return the tests of Brain and Webb's claims, if the study compares their learners' errors."""
    metric, tests = get_metric_label(analysis.summary), analysis.tests
    is_accuracy = metric.is_decomposed and metric.decomposed_loss == ERROR_RATE
    has_learners = len(PAPER_LEARNERS.intersection(analysis.summary["algorithm"])) > 1
    return tests[~_is_comparison(tests) & (has_learners and (is_accuracy or not metric.is_score))]


def group_claims(claims: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Map each of Brain and Webb's claims to its test in each of the study's `VARIANTS`."""
    variants: dict[str, dict[str, Any]] = {}
    for test in claims.itertuples():
        variant = VARIANTS[2 * (test.terms == "independent") + (test.unit == "dataset")]
        variants.setdefault(test.test, {})[variant] = test
    return variants


def build_claims_table(claims: pd.DataFrame) -> ReportTable:
    rows = []
    for variants in group_claims(claims).values():
        first = next(iter(variants.values()))
        results = {variant: _format_result(test) for variant, test in variants.items()}
        rows.append({"claim": first.claim, **results, "the paper found": first.published or None})
    view = pd.DataFrame(rows, columns=["claim", *VARIANTS, "the paper found"])
    return ReportTable(
        "claims",
        "Brain and Webb's claims",
        "One-tailed sign tests, and a paired t-test of the two means. The paper counts curves and "
        "training sizes, which are not independent, so its p-values are too small; a test by "
        "dataset gives each dataset one vote.",
        view.dropna(axis=1, how="all").fillna(MISSING_TEXT),
        claims,
    )


def _format_result(test: Any) -> str:
    p = format_p_value(test.p_value)
    # Without spaces, so that a narrow cell does not break inside it.
    return f"{format_outcome(test)}, p{p.replace(' ', '') if p.startswith('<') else f'={p}'}"


def build_comparisons_table(tests: pd.DataFrame, metric: MetricLabel) -> ReportTable:
    pairs = tests[_is_comparison(tests)].sort_values("p_adjusted", kind="stable")
    terms = pairs["test"].str.removesuffix("_differs")
    view = {
        "term": terms.map(metric.describe_term) if metric.is_score else terms,
        "algorithm": pairs["algorithm"],
        "against": pairs["other"],
        "test": pairs["method"].map(METHODS),
        "better on" if metric.is_score else "lower on": [
            format_outcome(test) for test in pairs.itertuples()
        ],
        "p": pairs["p_value"].map(format_p_value),
        "corrected p": pairs["p_adjusted"].map(format_p_value),
    }
    caption = "Two-tailed, with the dataset as the unit and Holm's correction for the many pairs."
    title = "Algorithms compared across datasets"
    return ReportTable("comparisons", title, caption, pd.DataFrame(view), pairs)


def summarize_comparisons(analysis: Analysis) -> str:
    """Say whether any two algorithms differ in the metric across datasets; empty if untested."""
    metric, tests = get_metric_label(analysis.summary), analysis.tests
    errors = tests[tests["test"] == f"{metric.column}_differs"]
    if errors.empty:
        return ""
    min_p_values = errors.groupby(["algorithm", "other"])["p_adjusted"].min()
    datasets, pairs = (errors["n"] + errors["ties"]).max(), format_count(len(min_p_values), "pair")
    # Winning on every dataset is the strongest result that a sign or rank test can have.
    tested_pair_count = math.comb(len({*errors["algorithm"], *errors["other"]}), 2)
    if 2.0 ** (1 - datasets) * tested_pair_count >= ALPHA:
        return f"{datasets} datasets are too few to test {pairs} of algorithms across datasets."
    return (
        f"Across datasets, {metric.short_name} differs in {(min_p_values < ALPHA).sum():,} of "
        f"{pairs} of algorithms (p < {ALPHA} with Holm's correction)."
    )
