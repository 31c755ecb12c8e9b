"""The advice in sentences, for the page and the terminal alike. Nothing is estimated here."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bvdask import stats
from bvdask.core.errors import UserError
from bvdask.core.schema import DONE
from bvdask.datasets.formatting import format_count
from bvdask.plots import selection
from bvdask.plots.metrics import (
    ERROR_RATE,
    SUMMED_BRIER_SCORE,
    MetricLabel,
    get_advice_label,
    get_metric_label,
    list_metric_labels,
)
from bvdask.plots.styles import MAX_SERIES
from bvdask.report.formatting import (
    format_algorithms,
    format_error,
    format_gain,
    format_list,
    format_name,
    format_number,
    format_score,
)
from bvdask.report.provenance import (
    CheckText,
    describe_checks,
    describe_subsample,
    get_target_score,
)
from bvdask.stats import Analysis


class VerdictText(NamedTuple):
    label: str
    decision: str
    """The first words about a dataset's best algorithm."""
    other_template: str
    """About its other algorithms, with a field for their names."""


VERDICTS = {
    "more_data": VerdictText("more data", "Get more data", "More data should help {} most."),
    "different_model": VerdictText(
        "different model", "Use a different model", "A different model would beat {}."
    ),
    "plateau": VerdictText(
        "plateau", "Get better labels or features", "More data is unlikely to help {} much."
    ),
    "thin_evidence": VerdictText(
        "thin evidence",
        "The evidence is too thin to decide",
        "The evidence is too thin to advise on {}.",
    ),
    "check_data": VerdictText("check data", "Fix the data first", ""),
    "unfinished": VerdictText(
        "unfinished", "Too little is finished to give advice", "Too little of {} is finished."
    ),
}
ACTION_LABELS = {
    "more_data": "More data",
    "different_model": "Different model",
    "average_seeds": "Average seeds",
}
ONE_SIZE_NOTE = "With one training size, this study compares models but cannot forecast more data."
MAX_CROSSINGS = 2


class ErrorPart(NamedTuple):
    name: str
    value: str
    share: float
    remedy: str


class Finding(NamedTuple):
    """What is said of one dataset and its best algorithm."""

    dataset: str
    verdict: str
    decision: str
    scores: list[str]
    """Sentences on what the algorithm scores now."""
    actions: list[list[str]]
    """A header, then the name, gain and detail of each action. Empty where there is no advice."""
    notes: list[str]
    spec: str
    """The spec of a reference model that is better, or ""."""
    checks: list[CheckText]
    split_note: str
    parts: list[ErrorPart]
    others: list[str]
    """Sentences on the other algorithms."""


def build_findings(
    analysis: Analysis, cubes: Mapping[str, xr.Dataset] | None = None
) -> list[Finding]:
    """Without `cubes`, there are no data checks, target score or protocol to describe."""
    return [
        _build_finding(analysis, dataset, (cubes or {}).get(dataset, xr.Dataset()))
        for dataset in analysis.advice["dataset"].unique()
    ]


def describe_metrics(analysis: Analysis) -> str:
    """Name the summary's metric, its direction, and the loss that bias and variance belong to."""
    labels = list_metric_labels(analysis.summary)
    metric = labels[0]
    if not metric.is_score:
        names = " or ".join(f"the {label.name}" for label in labels)
        return f"The error is {names}; lower is better."
    losses = " or ".join(dict.fromkeys(label.decomposed_loss for label in labels))
    terms = f"Bias and variance are those of the {losses}."
    if not metric.is_decomposed:
        terms = f"It does not split into bias and variance; any shown are those of the {losses}."
    elif metric.decomposed_loss == SUMMED_BRIER_SCORE:
        terms += " For two classes, that is twice the Brier score."
    return f"Algorithms are ranked by {metric.name}; {metric.direction}. {terms}"


def summarize_findings(analysis: Analysis, findings: list[Finding]) -> str:
    """Give a sentence for each verdict on several datasets, and name the most often best model."""
    sentences = [ONE_SIZE_NOTE] if selection.has_one_size(analysis.summary) else []
    for verdict, text in VERDICTS.items():
        datasets = [finding.dataset for finding in findings if finding.verdict == verdict]
        if datasets and len(findings) > 1:
            is_unanimous = len(datasets) == len(findings) > 3
            names = f"all {len(findings)} datasets" if is_unanimous else format_list(datasets, 7)
            sentences.append(f"On {names}, {text.decision.lower()}.")
    return " ".join([*sentences, *_describe_overall_best(analysis)])


def _describe_overall_best(analysis: Analysis) -> Iterator[str]:
    advice, summary = analysis.advice, analysis.summary
    is_eligible = advice["beats_constant"] & (advice["verdict"] != "check_data")
    ranked = selection.rank_advice(selection.select_finished(advice[is_eligible]))
    names = ranked.drop_duplicates("dataset")["algorithm"]
    algorithm_count, dataset_count = advice["algorithm"].nunique(), advice["dataset"].nunique()
    series = selection.get_series_names(summary).groupby(summary["algorithm"]).first()
    # Among large grids, the best grid says more than the best candidate.
    is_by_grid = algorithm_count > MAX_SERIES and series.nunique() > 1
    if names.empty or algorithm_count < 2 or (dataset_count < 2 and not is_by_grid):
        return
    counts = (names.map(series) if is_by_grid else names).value_counts()
    if (counts == counts.max()).sum() > 1:
        yield "No one model is best on most datasets."
    else:
        scope = f" on {counts.max()} of {dataset_count} datasets" if dataset_count > 1 else ""
        yield f"{format_name(counts.idxmax())} is the study's best{scope}."


def _build_finding(analysis: Analysis, dataset: str, cube: xr.Dataset) -> Finding:
    advice, summary, differences, crossings = (
        frame[frame["dataset"] == dataset]
        for frame in (analysis.advice, analysis.summary, analysis.differences, analysis.crossings)
    )
    ranked = selection.rank_advice(advice)
    best, checks = ranked.iloc[0], describe_checks(cube)
    metric, verdict = get_advice_label(best), best["verdict"]
    decision = _describe_decision(analysis, best, metric)
    notes = list(describe_subsample(cube, best["size"]))
    finding = Finding(dataset, verdict, decision, [], [], notes, "", checks, "", [], [])
    if pd.isna(best["score"]):
        sentence = "No training size has all its runs done."
        if (summary["status"] == DONE).any():
            sentence = f"The {metric.name} is undefined for every finished result."
        return finding._replace(scores=[sentence])
    measured = _describe_measured_score(best, ranked["score"].count(), metric)
    if verdict == "check_data":  # Its reason repeats the details of the checks.
        scores = [measured, *([] if checks else [best["reason"]])]
        return finding._replace(scores=scores)
    parts = list(_list_error_parts(best, get_metric_label(summary)))
    return finding._replace(
        scores=[measured, *_describe_expected_score(best, metric)],
        actions=_tabulate_actions(best, metric),
        notes=[
            *_describe_target(analysis, best, metric, get_target_score(cube, analysis)),
            *_describe_other_multiples(best, metric),
            *filter(None, [best["reason"]]),
            *_describe_class_balance(best, cube),
            *notes,
            *_describe_excluded_rows(best, summary, cube),
        ],
        spec=best["best_other_spec"] if best["alternative"] else "",
        split_note=_describe_split(best, parts, metric, get_metric_label(summary)),
        parts=parts,
        others=[
            *_describe_ties(best, differences, get_metric_label(summary)),
            *_describe_other_verdicts(ranked.iloc[1:]),
            *_describe_crossings(crossings, best),
        ],
    )


def _has_zero_loss(analysis: Analysis, best: pd.Series) -> bool:
    curve = analysis.curves[best["dataset"], best["algorithm"]]
    return bool(curve.is_nonnegative and curve.bands[0, -1] == 0)


def _describe_decision(analysis: Analysis, best: pd.Series, metric: MetricLabel) -> str:
    decision = VERDICTS[best["verdict"]].decision
    change = f"{'lower' if metric.is_loss else 'raise'} {metric.name}"

    def describe_change(column: str) -> str:
        # The interval sets the decimals, so both scores are formatted with the same one.
        rows = (dict(best, expected_score=best[name]) for name in ("expected_score", column))
        now, then = (format_score(row, "expected_score", metric, False) for row in rows)
        return f"should {change} from {now} to {then}"

    match best["verdict"]:
        case "more_data":
            return f"{decision}: four times the rows {describe_change('score_4x')}."
        case "different_model":
            name = format_name(best["best_other"])
            return f"{decision}: {name} {describe_change('best_other_score')} on the same rows."
        case "plateau" if _has_zero_loss(analysis, best):
            return f"Keep this model: its {metric.name} on the test rows is already perfect."
        case "plateau" if best["compared_models"]:
            return f"{decision}: neither more data nor a different model should {change} much."
        case "plateau":
            return f"{decision}, or try another model: more data is unlikely to {change} much."
        case "thin_evidence":
            return f"{decision} between more data and a different model."
        case "check_data":
            return f"{decision}: a failed check makes the measured {metric.name} untrustworthy."
    return f"{decision}."


def _describe_measured_score(best: pd.Series, algorithm_count: int, metric: MetricLabel) -> str:
    name, value = format_name(best["algorithm"]), format_score(best, "score", metric)
    size = f" with {format_count(best['size'], 'training row')}" if best["size"] else ""
    if algorithm_count > 1 and best["beats_constant"] and best["verdict"] != "check_data":
        return f"{name} has the {metric.superlative} {metric.name}, {value}{size}."
    return f"The {metric.name} of {name} is {value}{size}."


def _describe_expected_score(best: pd.Series, metric: MetricLabel) -> Iterator[str]:
    if pd.notna(best["expected_score"]) and best["rows_owned"] > best["size"] > 0:
        value = format_score(best, "expected_score", metric)
        yield f"Trained on all {best['rows_owned']:,} rows, expect {value}."


def _tabulate_actions(best: pd.Series, metric: MetricLabel) -> list[list[str]]:
    header = f"{'Reduction' if metric.is_loss else 'Gain'} (95% interval)"
    actions = stats.build_actions(best)
    if pd.notna(best["seed_gain"]) and best["seed_gain_high"] != 0:
        actions.loc["average_seeds", "detail"] = "an ensemble of several seeds"
    if best["best_other"]:  # Its spec is too long for a cell.
        actions.loc["different_model", "detail"] = format_name(best["best_other"])
    rows = [
        [ACTION_LABELS[str(name)], format_gain(action, "gain", metric), action["detail"]]
        for name, action in actions.iterrows()
    ]
    return [["Action", header, "How"], *rows]


def _describe_class_balance(best: pd.Series, cube: xr.Dataset) -> Iterator[str]:
    """These two metrics replace accuracy under class imbalance, which a reader needs to know."""
    if best["scoring"] in ("average_precision", "balanced_accuracy"):
        for record in cube.attrs.get("checks", ()):
            if record["check"] == "rare_class" and record["passed"]:
                yield record["detail"]


def _describe_other_multiples(best: pd.Series, metric: MetricLabel) -> Iterator[str]:
    if pd.notna(best["gain_2x"] + best["gain_10x"]):
        twice, tenfold = (format_gain(best, name, metric) for name in ("gain_2x", "gain_10x"))
        verb = "reduce it by" if metric.is_loss else "gain"
        yield f"Twice the rows {verb} {twice}; ten times, {tenfold}."


def _describe_target(
    analysis: Analysis, best: pd.Series, metric: MetricLabel, target_score: float | None
) -> Iterator[str]:
    if target_score is None:
        return
    subject = f"The target of {format_score({'score': target_score}, 'score', metric)}"
    try:
        sizes = stats.estimate_rows(analysis, target_score, best["dataset"], best["algorithm"])
    except UserError as error:  # A target of the wrong sign must not cost the report.
        yield str(error)
        return
    estimate, low, high = (format_number(float(f"{size:.2g}"), 1) for size in sizes)
    if np.isnan(sizes[0]):
        yield f"{subject} has no estimate of the rows that it needs."
    elif np.isinf(sizes[0]):
        bound = f"; it needs at least {low} rows" if np.isfinite(sizes[1]) else ""
        yield f"{subject} looks out of reach for this model{bound}."
    else:
        interval = f"{low} to {high}" if np.isfinite(sizes[2]) else f"{low} to out of reach"
        needs = "is met with" if sizes[0] <= best["rows_owned"] else "needs"
        yield f"{subject} {needs} about {estimate} rows ({interval})."


def _list_error_parts(best: pd.Series, summary_metric: MetricLabel) -> Iterator[ErrorPart]:
    if not best["error"] > 0 or pd.isna(best["bias_or_noise"]):
        return
    parts = [("bias or noise", best["bias_or_noise"], "a different model, labels or features")]
    if best["compared_models"]:
        parts = [
            ("noise (at most)", best["noise_bound"], "better labels or features"),
            ("bias (at least)", best["bias_bound"], "a different model"),
        ]
    if pd.isna(best["seed_variance"]):
        variance = best["error"] - best["bias_or_noise"]
        parts.append(("variance", variance, "more data, except any part that comes from the seed"))
    else:
        parts.append(("sample variance", best["removable"], "more data"))
        parts.append(("seed variance", best["seed_variance"], "averaging seeds, not more data"))
    is_rate = summary_metric.decomposed_loss == ERROR_RATE
    for name, value, remedy in parts:
        yield ErrorPart(name, format_error(value, is_rate), value / best["error"], remedy)


def _describe_split(
    best: pd.Series, parts: list[ErrorPart], metric: MetricLabel, summary_metric: MetricLabel
) -> str:
    loss = summary_metric.decomposed_loss
    if pd.isna(best["error"]):
        return f"The {metric.name} does not split into bias and variance."
    if not parts:
        return "Telling bias from variance needs more runs." if best["error"] else ""
    error = format_error(best["error"], loss == ERROR_RATE)
    shares = format_list((f"{part.share:.0%} {part.name}" for part in parts), len(parts))
    return f"The {loss} of {error} is {shares}."


def _select_pairs(pairs: pd.DataFrame, algorithm: str) -> pd.DataFrame:
    return pairs[(pairs["algorithm"] == algorithm) | (pairs["other"] == algorithm)]


def _describe_ties(
    best: pd.Series, differences: pd.DataFrame, metric: MetricLabel
) -> Iterator[str]:
    pairs = _select_pairs(differences[differences["size"] == best["size"]], best["algorithm"])
    pairs = pairs[(pairs[f"{metric.column}_low"] <= 0) & (pairs[f"{metric.column}_high"] >= 0)]
    tied = pairs["algorithm"].where(pairs["other"] == best["algorithm"], pairs["other"]).tolist()
    if tied:
        verb = "are" if tied[1:] else "is"
        yield f"{format_algorithms(tied)} {verb} not measurably worse in {metric.short_name}."


def _describe_excluded_rows(
    best: pd.Series, summary: pd.DataFrame, cube: xr.Dataset
) -> Iterator[str]:
    protocol = (cube.attrs.get("protocol") or {}).get("name")
    # Scores use every tested row, and these protocols' untested rows are only for training.
    if get_metric_label(summary).is_score or protocol in ("time", "test_data"):
        return
    remedy = "; more runs would bring them in" if protocol in ("holdout", "bootstrap") else ""
    cell = summary[(summary["algorithm"] == best["algorithm"]) & (summary["size"] == best["size"])]
    for row in cell[cell["left_out"] > 0].itertuples():
        yield (
            f"This leaves out {row.left_out:,} of {row.instances + row.left_out:,} instances, "
            f"which too few runs tested{remedy}."
        )


def _describe_other_verdicts(advice: pd.DataFrame) -> Iterator[str]:
    is_constant = ~advice["beats_constant"] & advice["score"].notna()
    for verdict, text in VERDICTS.items():
        if names := advice["algorithm"][~is_constant & (advice["verdict"] == verdict)].tolist():
            yield text.other_template.format(format_algorithms(names))
    if names := advice["algorithm"][is_constant].tolist():
        yield f"A constant prediction is not measurably worse than {format_algorithms(names)}."


def _describe_crossings(crossings: pd.DataFrame, best: pd.Series) -> Iterator[str]:
    """Describe the last `MAX_CROSSINGS` crossings that involve the best algorithm."""
    pairs = _select_pairs(crossings, best["algorithm"])
    for row in pairs.sort_values("size", kind="stable").tail(MAX_CROSSINGS).itertuples():
        # Curves may have crossed already, with the lead measurable only in the forecast.
        is_future = row.size > best["size"]
        forecast_verb = "is forecast to overtake" if is_future else "appears to overtake"
        verb = "overtakes" if row.kind == "measured" else forecast_verb
        size = format_number(float(f"{row.size:.2g}"), 1)
        yield f"{format_name(row.algorithm)} {verb} {format_name(row.other)} at about {size} rows."
