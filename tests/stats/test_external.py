import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from bvdask import UserError, from_predictions

CODES, TRUTH = np.array([[0, 1, 1, 0], [0, 0, 1, 1], [1, 1, 1, 0]]), np.array([0, 1, 1, 1])


@pytest.mark.parametrize(
    "names",
    [["no", "yes"], ["NA", "None"], ["1", "10"], [False, True], [-1, 1], [2**60, 2**60 + 1]],
)
@pytest.mark.parametrize("container", [np.asarray, np.ndarray.tolist, pd.DataFrame, da.from_array])
def test_any_labels_in_any_container(names, container):
    names = np.array(names)
    cube = from_predictions(container(names[CODES]), names[TRUTH][:, None])
    np.testing.assert_array_equal(cube.prediction.squeeze().T, CODES)
    np.testing.assert_array_equal(cube.class_name, names)
    assert (cube.prediction.chunks is not None) == (container is da.from_array)


def test_none_and_nan_are_no_prediction():
    cube = from_predictions([["a", None], [np.nan, "b"]], ["a", "b"])
    assert cube.prediction.values.ravel().tolist() == [0, -1, -1, 1]


def test_masked_values_are_no_prediction():
    cube = from_predictions(np.ma.masked_array(CODES, CODES == 0), TRUTH)
    np.testing.assert_array_equal(cube.prediction.squeeze().T, np.where(CODES, 1, -1))


def test_a_class_that_is_only_predicted():
    cube = from_predictions([["a", "c"], ["a", "b"]], ["a", "b"])
    assert cube.class_name.values.tolist() == ["a", "b", "c"]
    assert cube.bv.decompose().error.item() == 0.25


def test_named_dimensions_are_honoured():
    cube = from_predictions(xr.DataArray(CODES.T, dims=["instance", "run"]), TRUTH)
    np.testing.assert_array_equal(cube.prediction.squeeze().T, CODES)


def test_hundreds_of_classes():
    y = np.arange(300)
    assert from_predictions([y, y[::-1]], y).bv.decompose().error.item() == 0.5


def test_regression_with_whole_number_targets():
    cube = from_predictions([[1.5, 2.0], [0.5, 2.0]], [1, 2])
    assert cube.bv.decompose("squared").error.item() == 0.125
    assert from_predictions(CODES, TRUTH, task="regression").prediction.dtype == float


@pytest.mark.parametrize(
    ("predictions", "y", "options", "message"),
    [
        (CODES.T, TRUTH, {}, r"shape \(4, 3\), not \(runs, 4\)"),
        (CODES[0], TRUTH, {}, r"shape \(4,\)"),
        (CODES, TRUTH, {"sizes": [1, 2]}, r"not \(2, runs, 4\)"),
        (CODES, TRUTH, {"sizes": [0.5]}, "distinct numbers of rows"),
        (CODES, list("abbb"), {}, "0 is not among the classes of y"),
        (CODES + 1, pd.Categorical(TRUTH), {}, "2 is not among the classes of y"),
        (CODES, [0, 1, None, 1], {}, "y is missing for 1"),
        (CODES, CODES, {}, "one value for each instance"),
        ({"a": CODES, "b": CODES[:2]}, TRUTH, {}, r"\[2, 3\] runs"),
        ({}, TRUTH, {}, "one or more"),
        ({1: CODES, "1": CODES}, TRUTH, {}, "distinct names"),
        ([np.arange(90) % 3] * 2, np.arange(90) % 3 + 1, {}, "33% .* y never has, such as 0"),
        ([np.arange(90) * 2] * 2, np.arange(90), {}, "50% .* task='regression'"),
        (CODES, TRUTH, {"groups": [1, 2]}, "groups has 2 values"),
        (CODES, list("abbb"), {"task": "regression"}, "needs numbers"),
        (CODES, TRUTH, {"sample_weight": [1, 2]}, "sample_weight has 2 values"),
        (CODES, TRUTH, {"sample_weight": [1, -2, 1, 1]}, "sample_weight holds -2"),
        (CODES, TRUTH, {"sample_weight": [1, "a", 1, 1]}, "sample_weight holds 'a'"),
        (CODES, TRUTH, {"sample_weight": [0] * 4}, "zero for every instance"),
        (CODES % 2, [0, 1, 0, 1], {"probabilities": np.ones((3, 4))}, r"not \(runs, 4, 2\)"),
        (CODES % 2, [0, 1, 0, 1], {"probabilities": np.ones((3, 4, 2))}, "sum to 1"),
        (CODES % 2, [0, 1, 0, 1], {"probabilities": np.ones((2, 4, 2)) / 2}, r"\[2, 3\] runs"),
        (CODES % 2, [0, 1, 0, 1], {"probabilities": {"b": np.ones((3, 4, 2)) / 2}}, "names 'b'"),
        (CODES % 2 + 1, [0, 1, 0, 1], {"probabilities": np.ones((3, 4, 2)) / 2}, "categorical y"),
        (CODES, TRUTH, {"task": "ranking"}, "'ranking' is not known"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(predictions, y, options, message):
    with pytest.raises(UserError, match=message):
        from_predictions(predictions, y, **options)


def test_minus_one_is_no_prediction_unless_it_is_a_class():
    assert from_predictions([[0, -1]], [0, 1]).prediction.values.ravel().tolist() == [0, -1]
    assert from_predictions([[1, -1]], [-1, 1]).prediction.values.ravel().tolist() == [1, 0]
