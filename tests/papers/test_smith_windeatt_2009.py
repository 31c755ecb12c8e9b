"""The paper's tables, from predictions whose errors are known by construction."""

import io
import itertools
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from bvdask.cube import from_predictions
from bvdask.papers.smith_windeatt_2009 import FILE_PATTERN, comparison, published, section, write
from bvdask.stats import analyse
from bvdask.storage import Directory

INSTANCES = 100
CANDIDATES = list(itertools.product([False, True], [1.0, 2.0], [0.1, 10.0]))
# Each candidate's error counts in each of three runs; a run errs on the first so many instances.
ERROR_COUNTS = dict.fromkeys(CANDIDATES, (50, 50, 50)) | {
    (False, 2.0, 0.1): (20, 20, 20),
    (False, 2.0, 10.0): (30, 30, 30),
    (True, 1.0, 10.0): (0, 21, 24),  # The best, but only thanks to one lucky run.
    (True, 2.0, 10.0): (18, 18, 18),
}


def create_cube(name="iris", bases=("gaussian",), runs=3):
    candidates = [(base, *candidate) for base in bases for candidate in CANDIDATES]
    y = np.arange(INSTANCES) % 2
    predictions = {
        str(candidate): y
        ^ (np.arange(INSTANCES) < np.array(ERROR_COUNTS[candidate[1:]][:runs])[:, None])
        for candidate in candidates
    }
    names = ["base", "bootstrap", "capacity", "strength"]
    grid = pd.DataFrame(candidates, columns=names)
    coordinates = {name: ("algorithm", np.array(grid[name].tolist())) for name in names}
    return from_predictions(predictions, y, sizes=30, name=name).assign_coords(coordinates)


def write_tables(cubes, path):
    out = Directory.from_location(path)
    text = write(cubes, analyse(cubes), out)
    return text, lambda name: pd.read_csv(io.BytesIO(out.read(f"tables/{name}.csv")))


def test_tables_hold_the_known_minima_beside_the_papers(tmp_path):
    text, table = write_tables({"iris": create_cube()}, tmp_path)
    row = table("table_2").iloc[0]
    expected = {
        "error_bootstrapped": 15,
        "error_plain": 20,
        "capacity_bootstrapped": 1,
        "strength_plain": 0.1,
        "variance_bootstrapped": 8,  # 24 instances on which one run in three differs.
        "error_change": -25,
        "overfitting": 50,
        "paper_bootstrapped": 5.0,
        "paper_plain": 5.7,
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected)
    # The lucky run is denied its cell, which the other two take: (18 + 21 + 24) / 3.
    assert table("table_2_other_runs").loc[0, "error_bootstrapped"] == pytest.approx(21)
    assert table("table_3")["error"].tolist() == pytest.approx([-0.36, -25, 5])
    assert "15.0 / 20.0" in text
    figures = {"figure_1_gaussian", "figure_2", "gain_against_overfitting"}
    assert {path.stem for path in tmp_path.glob("figures/*.png")} == figures
    names = [path.relative_to(tmp_path).as_posix() for path in tmp_path.glob("*/*")]
    assert all(re.fullmatch(FILE_PATTERN, name) for name in names)


def test_tables_hold_weighted_error_rates_whatever_the_scoring(tmp_path, monkeypatch):
    monkeypatch.setattr(section, "plan_figures", lambda *_: [])
    # Without weight on the instances 18 to 23, the lucky candidate errs 0, 18 and 18 times in 94.
    weights = np.where(np.isin(np.arange(INSTANCES), range(18, 24)), 0.0, 1.0)
    cube = create_cube().assign(sample_weight=("instance", weights))
    positive = cube["prediction"] * 0.8 + 0.1
    probability = xr.concat([1 - positive, positive], "class_code").transpose(..., "class_code")
    cubes = {"iris": cube.assign(probability=probability)}
    write(cubes, analyse(cubes, "neg_log_loss"), Directory.from_location(tmp_path))
    best = pd.read_csv(tmp_path / "tables/table_2.csv").iloc[0]
    assert best["error_bootstrapped"] == pytest.approx(100 * 12 / 94)
    other_runs = pd.read_csv(tmp_path / "tables/table_2_other_runs.csv").iloc[0]
    assert other_runs["error_plain"] == pytest.approx(100 * 18 / 94)


def test_unfinished_grids_are_named_and_left_out(tmp_path):
    cube = create_cube("$mine_", ["mlp", "gaussian"])
    cube["status"] = cube["status"].astype(object)
    cube["status"][0, 0, 0] = "pending"
    text, table = write_tables({"$mine_": cube}, tmp_path)
    assert table("table_2")[["dataset", "base"]].values.tolist() == [["$mine_", "gaussian"]]
    assert table("table_2")["paper_plain"].isna().all()
    assert "finished: $mine_ (MLP)." in text


def test_a_single_run_has_errors_but_no_other_runs(tmp_path):
    _, table = write_tables({"iris": create_cube(runs=1)}, tmp_path)
    assert table("table_2").loc[0, "error_plain"] == pytest.approx(20)
    assert table("table_2_other_runs")["error_plain"].isna().all()


@pytest.mark.parametrize(
    "other",
    [
        create_cube().isel(algorithm=[0, 1]),
        create_cube().drop_vars(["base", "bootstrap", "capacity", "strength"]),
    ],
    ids=["one side only", "other algorithms"],
)
def test_a_study_with_nothing_to_compare_is_reported(other, tmp_path):
    assert "nothing to compare" in write_tables({"iris": other}, tmp_path)[0]
    assert not list(tmp_path.glob("tables/*"))


def test_the_papers_table_2_gives_its_table_3_totals():
    # Checks the transcription, and the sign and form of the change. Table 2 is rounded to 0.1.
    rows = published.TABLE_2
    selected = pd.concat(
        rows.assign(bootstrap=bootstrap, **dict.fromkeys(published.TERMS, rows[f"paper_{variant}"]))
        for variant, bootstrap in comparison.VARIANTS.items()
    )
    means = comparison.average_changes(comparison.pair_variants(selected))
    np.testing.assert_allclose(means["error"], published.TABLE_3["error"], atol=0.4)


def test_an_algorithm_outside_the_grids_changes_no_table(tmp_path):
    plain = create_cube()
    as_stored = plain.assign_coords(bootstrap=plain["bootstrap"].astype(str).astype(object))
    texts = [write_tables({"iris": cube}, tmp_path)[0] for cube in (plain, as_stored)]
    assert texts[0] == texts[1]
