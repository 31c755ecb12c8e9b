from unicodedata import east_asian_width

import numpy as np
import pytest

from bvdask import from_predictions, stats
from bvdask.report import terminal_text
from bvdask.report.findings import VERDICTS, build_findings, summarize_findings
from bvdask.report.significance import summarize_comparisons
from bvdask.stats import analyse
from tests.report.cubes import (
    create_cube,
    create_grid_cube,
    set_status,
)


def measure_width(text):
    return max(sum(1 + (east_asian_width(c) in "WF") for c in line) for line in text.splitlines())


def test_the_table_and_the_tests_have_the_analysis_numbers(small_report):
    lines = [line.split() for line in terminal_text(small_report.analysis).splitlines()]
    top = small_report.analysis.summary.query("dataset == 'one' and size == 256")
    best = top.loc[top["error"].idxmin()]
    terms = [f"{best[term]:.4f}" for term in ("error", "bias", "variance")]
    assert lines[1][:6] == ["one", best["algorithm"], "256", *terms]
    # All ten curves fall, which a coin does once in 2 ** 10, and both datasets once in four.
    assert ["variance", "falls", "10", "of", "10", "0.00098", "0.25", "0.00098"] in lines


def test_hostile_names_fit_and_carry_no_control_codes(hostile_report):
    text = terminal_text(hostile_report.analysis)
    assert measure_width(text) <= 100
    assert text.replace("\n", "").isprintable()


def test_wide_characters_count_as_two_columns():
    cube = create_cube({"决策树" * 30: (0.1, 0.2), "b": (0.3, 0.1)})
    assert measure_width(terminal_text(analyse({"数据" * 40: cube}))) <= 100


def test_large_grids_stay_short():
    grids = {name: ([1, 2, 4, 8], 10.0 ** np.arange(-4, 4)) for name in ("svm", "poly", "net")}
    cubes = {f"data{seed}": create_grid_cube(grids, rows=60) for seed in range(4)}
    text = terminal_text(analyse(cubes))
    assert "The leading 6 of 192 algorithms" in text
    assert measure_width(text) <= 100
    assert text.count("\n") < 55


def test_an_unstarted_study_is_reported_as_unfinished():
    text = terminal_text(analyse({"a": set_status(create_cube(), "pending")}))
    assert text.startswith("a: Too little is finished to give advice.")


def test_identical_algorithms_are_tied():
    cube = create_cube({"a": (0.1, 0.2), "poor": (0.5, 0.2)})
    twins = cube.isel(algorithm=[0, 0, 1]).assign_coords(algorithm=["a", "twin", "poor"])
    [finding] = build_findings(analyse(twins))
    assert finding.others[0] == "twin is not measurably worse in error."


def test_claims_appear_only_in_studies_of_brain_and_webbs_learners(small_report):
    assert "Webb" in terminal_text(small_report.analysis)
    assert "Webb" not in terminal_text(analyse(create_cube({"c45": (0.1, 0.2), "b": (0.2, 0.1)})))


@pytest.mark.parametrize(("datasets", "start"), [(5, "5 datasets are too few"), (6, "Across")])
def test_too_few_datasets_are_not_taken_for_no_difference(datasets, start):
    cube = create_cube({"good": (0.1, 0.1), "poor": (0.5, 0.1)}, [32], rows=60)
    assert summarize_comparisons(analyse([cube] * datasets)).startswith(start)


def test_every_verdict_has_its_text():
    assert VERDICTS.keys() == stats.VERDICTS.keys()


def test_one_run_has_an_error_but_no_variance():
    [finding] = build_findings(analyse(create_cube(runs=1).drop_dims("probe")))
    assert finding.split_note == "Telling bias from variance needs more runs."


def test_long_names_of_a_grid_keep_their_values():
    names = [f"tree(max_depth=4, min_samples_leaf={leaf}, criterion=entropy)" for leaf in (1, 5)]
    cube = create_cube(dict.fromkeys(names, (0.1, 0.2)))
    text = terminal_text(analyse({"breast-cancer": cube}))
    assert "tree(4, 1, entropy)" in text
    assert "tree(4, 5, entropy)" in text


def test_ties_within_the_best_grid_do_not_qualify_its_lead():
    grids = {"good": ([8, 9, 10], [8, 9]), "poor": ([0.01], [0.01])}
    analysis = analyse(create_grid_cube(grids, rows=200))
    assert "good is the study's best." in summarize_findings(analysis, build_findings(analysis))


def test_instances_that_are_left_out_are_counted():
    cube = from_predictions([[0, 1, None, None], [0, 0, 1, None]], [0, 1, 1, 0])
    assert build_findings(analyse(cube))[0].notes[-1].startswith("This leaves out 2 of 4 instances")
    texts = {
        name: terminal_text(analyse(cube), {"data": cube.assign_attrs(protocol={"name": name})})
        for name in ("holdout", "cv", "time")
    }
    words = {name: " ".join(text.split()) for name, text in texts.items()}
    assert [name for name in words if "leaves out" in words[name]] == ["holdout", "cv"]
    assert [name for name in words if "more runs would" in words[name]] == ["holdout"]


def test_pairs_that_are_corrected_for_but_not_listed_make_datasets_too_few():
    cube = create_cube({f"a{index}": (index / 30, 0.1) for index in range(13)}, [32], rows=60)
    assert summarize_comparisons(analyse([cube] * 11)).startswith("11 datasets are too few")
