import numpy as np
import pytest

from bvdask import from_predictions
from bvdask.core.errors import UserError
from bvdask.stats import find_suspect_rows, find_worst_slices
from tests.stats.cubes import attach_references, make_noisy_cube


def test_the_worst_slices_are_those_above_the_overall_error():
    y = np.array(["a", "b"] * 50)
    predictions = np.tile(y, (2, 1))
    predictions[:, 1:20:2] = "a"  # Ten rows of class b, all in the north.
    cube = from_predictions({"model": predictions}, y)
    cube = cube.assign_coords(region=("instance", ["north"] * 20 + ["south"] * 80))
    table = find_worst_slices(cube.isel(algorithm=0, size=0))
    assert table.values.tolist() == [["region", "north", 20, 0.5, 1], ["class", "b", 50, 0.2, 1]]
    with pytest.raises(UserError, match="Select one algorithm and one size"):
        find_worst_slices(cube)


def test_flipped_labels_are_found_by_the_best_models():
    cube = make_noisy_cube({"weak": 0.6, "first": 0.02, "second": 0.02}, instances=120_000, runs=3)
    cube = cube.assign_coords(source_row=cube.instance + 1000)
    flipped = [5, 119_990]
    original = cube.label.values[flipped]
    cube.label.values[flipped] = (original + 1) % 3
    references = cube.sel(algorithm=["first", "second"])
    study = attach_references(cube.sel(algorithm=["weak"]), references, ["reference"] * 2)
    table = find_suspect_rows(study.isel(algorithm=0, size=0)).sort_values("source_row")
    assert table["source_row"].tolist() == [1005, 120_990]
    assert table["prediction"].tolist() == original.tolist()


def test_a_regressions_suspect_rows_have_outlying_residuals():
    y = np.linspace(0, 1, 100)
    predictions = y + np.array([[0.01], [0.03]])
    y[7] += 5
    cell = from_predictions({"model": predictions}, y).isel(algorithm=0, size=0)
    table = find_suspect_rows(cell)
    assert table[["source_row", "residual"]].values.tolist() == [[7, pytest.approx(4.98)]]
    assert find_worst_slices(cell).empty


def test_unanimous_rows_are_ranked_by_the_probability_of_their_label():
    positive = np.random.default_rng(0).permutation(np.linspace(0.01, 0.99, 50))
    y = (positive > 0.5).astype(int)
    flipped = np.argsort(positive)[[49, 3, 40, 20]]  # From the most confident prediction.
    y[flipped] = 1 - y[flipped]
    runs = np.tile(positive, (3, 1))
    predictions = dict.fromkeys(["tree", "linear"], (runs > 0.5).astype(int))
    probabilities = dict.fromkeys(predictions, np.stack([1 - runs, runs], axis=-1))
    cube = from_predictions(predictions, y, probabilities=probabilities)
    study = cube.sel(algorithm=["tree"]).drop_vars("probability")
    study = attach_references(study, cube.sel(algorithm=["linear"])).isel(algorithm=0, size=0)
    table = find_suspect_rows(study)
    assert set(table["agreement"]) == {1}
    assert table["source_row"].tolist() == flipped.tolist()
    assert table["label_probability"].tolist() == pytest.approx([0.01, 0.07, 0.19, 0.41])
    assert find_suspect_rows(study.drop_isel(instance=flipped)).empty
