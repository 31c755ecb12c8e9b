"""The report of a study with `scoring`, weights, or a protocol that does not shuffle."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, make_scorer, mean_pinball_loss

from bvdask import plots
from bvdask.core.errors import UserError
from bvdask.report import check_outputs, terminal_text, write_outputs
from bvdask.report.provenance import collect_provenance
from bvdask.sampling.protocols import ForwardProtocol
from bvdask.stats import analyse
from tests.report.cubes import (
    HOSTILE_NAMES,
    create_cube,
    create_probability_cube,
    create_quantile_cube,
    set_status,
)


def write_scored_report(cube, scoring, out):
    """Return the terminal's text on one line, and the page."""
    analysis = analyse(cube, scoring)
    write_outputs({"data": cube}, analysis, out)
    return " ".join(terminal_text(analysis).split()), (out / "report.html").read_text("utf-8")


def test_a_quantile_regressor_is_best_by_pinball_loss(tmp_path, drawn_names):
    cube = create_quantile_cube()
    assert terminal_text(analyse(cube)).splitlines()[1].split()[1] == "mean"
    scorer = make_scorer(mean_pinball_loss, alpha=0.9, greater_is_better=False)
    runs = cube["prediction"].sel(algorithm="quantile", size=256).transpose("run", ...).values
    loss = np.mean([mean_pinball_loss(cube["label"], run, alpha=0.9) for run in runs])
    for text in write_scored_report(cube, scorer, tmp_path):
        assert f"quantile has the lowest mean pinball loss (alpha=0.9), {loss:.3f} (0." in text
        assert "lower is better" in text
        assert "any shown are those of the mean squared error" in text
        assert "is variance" not in text
        assert "Webb" not in text
    for name in ("scores", "results", "best_cells"):
        assert pd.read_csv(tmp_path / f"tables/{name}.csv")["algorithm"][0] == "quantile"
        assert f"& {loss:.4f} (0." in (tmp_path / f"tables/{name}.tex").read_text()


def test_the_first_metric_ranks_and_the_others_are_shown(tmp_path, drawn_names):
    cube = create_probability_cube()
    runs = cube["probability"].sel(algorithm="sharp", size=256).transpose("run", ...).values
    loss = np.mean([log_loss(cube["label"], run) for run in runs])
    for text in write_scored_report(cube, ["roc_auc", "neg_log_loss"], tmp_path):
        assert "sharp has the highest ROC AUC, 0." in text
        assert "For log loss, lower is better." in text
        assert f"{loss:.4f}" in text
        assert f"-{loss:.4f}" not in text
    assert drawn_names[:3] == ["diagnosis", "score", "score_neg_log_loss"]
    drawn_names.clear()
    write_scored_report(cube, ["roc_auc", "neg_log_loss"], tmp_path)
    assert not drawn_names
    for text in write_scored_report(cube, "neg_log_loss", tmp_path):
        assert "calibrated has the lowest log loss" in text
        assert "error rate" not in text
    assert re.search(r"The log loss of [\d.]+ is \d+% noise .* and \d+% variance", text)


def test_a_report_without_any_score_says_why(tmp_path, drawn_names):
    cube = create_cube(rows=60)
    text, _ = write_scored_report(set_status(cube, "pending"), ["accuracy", "f1_macro"], tmp_path)
    assert "No training size has all its runs done." in text
    text, _ = write_scored_report(cube, {"gain": make_scorer(lambda *_: np.nan)}, tmp_path)
    assert "The gain is undefined for every finished result." in text


def test_scorer_names_stay_text_and_their_files_are_checked(tmp_path, drawn_names):
    cube = create_quantile_cube()
    scorer = make_scorer(lambda y_true, y_pred: np.mean(y_true < y_pred))
    scoring = dict.fromkeys([*HOSTILE_NAMES, "../A b", "../a/b"], scorer)
    text, page = write_scored_report(cube, scoring, tmp_path)
    assert text.isprintable()
    assert max(map(len, terminal_text(analyse(cube, scoring)).splitlines())) <= 100
    assert "<script" not in page
    assert r"\_\$\textbackslash{}frac" in (tmp_path / "tables/scores.tex").read_text()
    assert len({name for name in drawn_names if name.startswith("score")}) == len(scoring)
    plots.plot_cube(cube, {HOSTILE_NAMES[1]: scorer}).savefig(io.BytesIO(), format="svg")

    for name in (".report.json", "summary.csv"):  # Without these, every file is a user's.
        (tmp_path / name).unlink()
    with pytest.raises(UserError) as raised:
        check_outputs(tmp_path, grid_names=["model"], metric_names=list(scoring))
    for path in tmp_path.rglob("*.*"):
        assert str(path.relative_to(tmp_path)) in str(raised.value)


@pytest.mark.parametrize(
    ("protocol", "description", "note"),
    [
        (
            ForwardProtocol("time", 2, edges=[40, 50, 60], gap=5).serialize(),
            "forward in time, 2 test blocks in the last 20 rows, a gap of 5 rows",
            "later than all its training rows",
        ),
        (
            ForwardProtocol("test_data", 1, edges=[45, 60]).serialize(),
            "fixed test set of 15 rows",
            "the same fixed test set",
        ),
        (
            {"name": "cv", "splitter": "ShuffleSplit", "folds": 1},
            "cv=ShuffleSplit, 1 split a run",
            "splitter",
        ),
        (
            {"name": "kfold", "folds": 5, "stratify": True, "grouped": True},
            "5-fold cross-validation, stratified, groups kept together",
            "",
        ),
    ],
)
def test_the_protocol_and_the_weights_are_described(protocol, description, note):
    plain = create_cube(rows=60)
    cube = plain.assign_attrs(protocol=protocol).assign(sample_weight=("instance", np.ones(60)))
    provenance = collect_provenance({"a": cube, "b": plain})
    assert provenance.datasets[0]["protocol"] == f"{description}, weighted"
    assert note in provenance.notes[0]
    assert provenance.notes[-1].startswith("a: Rows are weighted")
