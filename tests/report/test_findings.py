"""The decision, as the terminal, the notebook fragment and the figure show it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from bvdask import from_predictions
from bvdask.core.errors import UserError
from bvdask.plots import plot_diagnosis
from bvdask.report import format_diagnosis, render_diagnosis, terminal_text, write_outputs
from bvdask.report.findings import build_findings
from bvdask.report.provenance import CHECK_TEXTS, collect_provenance, list_unfinished_cells
from bvdask.stats import analyse
from tests.report.cubes import HOSTILE_NAMES, create_cube, set_status


@pytest.fixture(scope="module")
def cube():
    return create_cube({"forest": (0.1, 0.3)}).assign_attrs(rows=600)


@pytest.fixture(scope="module")
def analysis(cube):
    return analyse(cube)


def create_check(name, detail="It failed.", repaired=False):
    return {"check": name, "passed": False, "detail": detail, "repaired": repaired}


def replace_advice(analysis, **columns):
    return replace(analysis, advice=analysis.advice.assign(**columns))


@pytest.mark.parametrize(
    ("verdict", "compared_models", "expected"),
    [
        (
            "more_data",
            4,
            "Get more data: four times the rows should raise accuracy from 80.0% to 83",
        ),
        ("different_model", 4, "Use a different model: svm should raise accuracy from 80.0% to 90"),
        ("plateau", 4, "Get better labels or features: neither more data nor a different model"),
        ("plateau", 0, "Get better labels or features, or try another model"),
    ],
)
def test_the_decision_has_the_numbers_of_the_advice(analysis, verdict, compared_models, expected):
    scores = {"expected_score": 0.8, "score_4x": 0.83, "best_other_score": 0.9}
    gains = {"gain_4x": 0.03, "gain_4x_low": -0.0001, "gain_4x_high": 0.052}
    columns = {"verdict": verdict, "compared_models": compared_models, "best_other": "svm"}
    changed = replace_advice(analysis, **scores, **gains, **columns)
    text = format_diagnosis(changed, {})
    assert text.startswith(expected)
    assert "3.0 points (0.0 to 5.2)" in text
    assert expected in " ".join(terminal_text(changed).split())


def test_both_scores_of_the_decision_have_the_same_decimals():
    rng = np.random.default_rng(0)
    y = rng.normal(size=100)
    analysis = analyse(from_predictions({"ridge": y + rng.normal(size=(3, 100))}, y))
    scores = {"expected_score": -0.833, "expected_score_low": -0.87, "expected_score_high": -0.8}
    changed = replace_advice(
        analysis, verdict="different_model", best_other_score=-0.7504, **scores
    )
    assert "from 0.833 to 0.750 on" in build_findings(changed)[0].decision


def test_a_perfect_score_is_not_advised_to_get_better_labels():
    y = np.arange(400) % 2
    cube = from_predictions({"tree": np.tile(y, (4, 3, 1))}, y, sizes=[32, 64, 128, 256])
    [finding] = build_findings(analyse(cube))
    assert finding.verdict == "plateau"
    assert finding.decision.startswith("Keep this model")


@pytest.mark.parametrize(("gain", "expected"), [(0, "does not change"), (0.01, "an ensemble")])
def test_an_ensemble_is_suggested_only_if_the_seed_changes_predictions(analysis, gain, expected):
    changed = replace_advice(analysis, seed_gain=gain, seed_gain_low=gain, seed_gain_high=gain)
    assert expected in format_diagnosis(changed, {})


def test_a_time_limit_that_expires_before_the_first_size_is_reported(cube):
    cubes = {"data": cube.assign(status=set_status(cube, "unused")["status"])}
    assert "expired before any training size" in format_diagnosis(analyse(cubes), cubes)


def test_advice_without_another_model_says_so(analysis):
    assert "no other model to compare with" in format_diagnosis(analysis, {})


def test_the_seeds_variance_is_shown_apart(analysis):
    parts = {"noise_bound": 0.1, "bias_bound": 0.02, "removable": 0.05, "seed_variance": 0.03}
    [finding] = build_findings(replace_advice(analysis, error=0.2, compared_models=1, **parts))
    assert finding.split_note == (
        "The error rate of 20.0% is 50% noise (at most), 10% bias (at least), "
        "25% sample variance and 15% seed variance."
    )


def test_a_failed_check_says_what_to_fix_and_hides_the_advice(cube):
    leaked = cube.assign_attrs(checks=[create_check("target_leak", HOSTILE_NAMES[0])])
    analysis, cubes = analyse(leaked), {"data": leaked}
    page = render_diagnosis(analysis, cubes)
    for text in (format_diagnosis(analysis, cubes), terminal_text(analysis, cubes), page):
        words = " ".join(text.split())
        assert "Fix the data first" in words
        assert "Drop that column." in words
        assert "points" not in words
    assert "<script" not in page
    assert page.count("data:image/png") == 1
    assert plot_diagnosis(analysis).lines[0].get_xdata().tolist() == [32, 64, 128, 256]
    assert len(plot_diagnosis(analysis).get_legend().get_texts()) == 1


def test_every_repair_and_the_subsample_fit_in_under_20_lines(cube):
    checks = [create_check(name, HOSTILE_NAMES[4] * 3, repaired=True) for name in CHECK_TEXTS]
    large = cube.assign_attrs(checks=checks, rows_owned=1000, target_score=0.999)
    text = format_diagnosis(analyse(large), {"data": large})
    assert len(text.splitlines()) < 20
    assert text.replace("\n", "").isprintable()
    assert text.count("Repaired: ") == len(CHECK_TEXTS)
    assert "a sample of 600 of the 1,000 rows" in text
    assert "The target of 99.9% looks out of reach" in text


def test_a_constant_model_is_not_named_best():
    rng = np.random.default_rng(0)
    y = (np.arange(1000) < 20).astype(int)
    balanced = y ^ (rng.random((3, 1000)) < 0.1)
    predictions = {"constant": np.zeros((3, 1000), int), "logistic": balanced}
    [finding] = build_findings(analyse(from_predictions(predictions, y)))
    assert finding.scores[0].startswith("logistic has the highest balanced accuracy")
    assert "A constant prediction is not measurably worse than constant." in finding.others


def test_unused_cells_are_not_reported_as_unfinished(cube):
    cubes = {"data": set_status(cube, "unused", size=256)}
    provenance = collect_provenance(cubes)
    assert provenance.cell_count == provenance.done_count == 12
    assert list_unfinished_cells(cubes).empty
    text = terminal_text(analyse(cubes), cubes)
    assert "capped the training size at 128" in " ".join(text.split())
    assert "have no result" not in text


def test_the_figure_shows_a_loss_and_its_target_without_the_minus_sign():
    rng, sizes = np.random.default_rng(0), [32, 64, 128, 256]
    y = rng.normal(scale=5, size=400)
    noise = rng.normal(size=(4, 3, 400)) * (1 + 32 / np.reshape(sizes, (-1, 1, 1)))
    cube = from_predictions({"good": y + noise, "poor": y + 2 * noise}, y, sizes=sizes)
    analysis = analyse(cube)
    measured, forecast, other, target, rows_owned = plot_diagnosis(
        analysis, target_score=-0.5
    ).lines
    errors = ((cube["prediction"] - cube["label"]) ** 2).mean(["instance", "run"])
    np.testing.assert_allclose(measured.get_ydata(), errors.sel(algorithm="good"), rtol=1e-5)
    np.testing.assert_allclose(other.get_ydata(), errors.sel(algorithm="poor"), rtol=0.05)
    assert forecast.get_xdata()[[0, -1]] == pytest.approx([256, 2560])
    assert (target.get_ydata()[0], rows_owned.get_xdata()[0]) == (0.5, 256)
    with pytest.raises(UserError, match="dataset must be one of"):
        plot_diagnosis(analysis, "absent")


def test_a_mislabelled_row_and_its_class_are_listed(tmp_path, drawn_names):
    truth = np.array(["a", "b"] * 50)
    labels = np.where(np.arange(100) == 7, "a", truth)
    cube = from_predictions([truth] * 3, labels)
    cube = cube.assign_coords(source_row=("instance", np.arange(100) + 1000))
    write_outputs({"data": cube}, analyse(cube), tmp_path)
    rows = pd.read_csv(tmp_path / "tables/suspect_rows.csv")
    assert rows[["source_row", "label", "prediction"]].values.tolist() == [[1007, "a", "b"]]
    assert pd.read_csv(tmp_path / "tables/worst_slices.csv")["value"][0] == "a"
    assert ">1007<" in (tmp_path / "report.html").read_text("utf-8")
