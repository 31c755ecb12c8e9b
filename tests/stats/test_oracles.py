import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes, load_wine
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from bvdask import from_predictions
from tests.stats.weka_oracle import ANSWERS


def load_weka_result(tool):
    result = json.loads(ANSWERS.read_text())[tool]
    votes = np.array([list(row) for row in result["votes"].split()]).T
    y = pd.Categorical(list(result["labels"]), list("0123"))
    return from_predictions(votes, y).squeeze(), result["terms"]


@pytest.mark.parametrize("tool", ["BVDecompose", "BVDecomposeSegCVSub"])
def test_kohavi_wolpert_agrees_with_weka(tool):
    cube, expected = load_weka_result(tool)
    terms, runs = cube.bv.decompose("kohavi_wolpert"), cube.sizes["run"]
    assert terms.error.item() == pytest.approx(expected["error"])
    assert terms.bias.item() == pytest.approx(expected["bias"])
    # Weka corrects only the bias for the number of runs.
    assert terms.variance.item() * (runs - 1) / runs == pytest.approx(expected["variance"])


def test_webb_agrees_with_weka_ties_included():
    cube, expected = load_weka_result("BVDecomposeSegCVSub")
    terms = cube.bv.decompose("webb")
    assert terms.bias.item() == pytest.approx(expected["webb_bias"])
    assert terms.variance.item() == pytest.approx(expected["webb_variance"])


def run_mlxtend(tree, X, y, loss, runs):
    """Return mlxtend's three terms, and a cube of the predictions that it used."""
    evaluate = pytest.importorskip("mlxtend.evaluate")
    predictions = []

    class Recorder(tree):
        def predict(self, X):
            predictions.append(super().predict(X))
            return predictions[-1]

    model = Recorder(max_depth=2, random_state=0)
    results = evaluate.bias_variance_decomp(
        model, X[::2], y[::2], X[1::2], y[1::2], loss=loss, num_rounds=runs, random_seed=0
    )
    task = "regression" if loss == "mse" else "classification"
    return results, from_predictions(np.array(predictions), y[1::2], task=task).squeeze()


def test_domingos_agrees_with_mlxtend():
    # Two classes and an odd number of runs leave no ties, which mlxtend gives to the first class.
    X, y = load_wine(return_X_y=True)
    expected, cube = run_mlxtend(DecisionTreeClassifier, X, (y == 1).astype(int), "0-1_loss", 51)
    terms = cube.bv.decompose("domingos")
    assert [terms.error, terms.bias, terms.gross_variance] == pytest.approx(expected)


def test_squared_agrees_with_mlxtend_but_for_its_finite_sample_correction():
    (error, bias, variance), cube = run_mlxtend(
        DecisionTreeRegressor, *load_diabetes(return_X_y=True), "mse", 20
    )
    terms = cube.bv.decompose("squared")
    assert terms.error.item() == pytest.approx(error)
    assert terms.variance.item() == pytest.approx(variance * 20 / 19)
    assert terms.bias.item() == pytest.approx(bias - variance / 19)
