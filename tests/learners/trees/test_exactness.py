"""The same tree size as Weka, and the same prediction for every row."""

import json
import os
import shutil

import numpy as np
import pytest

from bvdask.learners import C45Classifier
from tests.learners.trees import oracle
from tests.learners.trees.tables import make_problem

pytestmark = pytest.mark.filterwarnings("ignore:sample_weight sums to")


@pytest.mark.parametrize("group", oracle.RECORDED_GROUPS)
def test_agrees_with_recorded_weka(group):
    ours = oracle.compute_our_results(oracle.RECORDED_GROUPS[group]())
    recorded = json.loads(oracle.RECORDED.read_text())
    assert ours == {name: recorded[name] for name in ours}


def test_agrees_with_live_weka():
    if not (oracle.WEKA.exists() and shutil.which("javac")):
        missing = f"needs a JDK and Weka 3.6 at {oracle.WEKA} (or WEKA_JAR)"
        (pytest.fail if os.environ.get("BVDASK_REQUIRE_ORACLES") == "1" else pytest.skip)(missing)
    cases = oracle.make_random_cases(range(100, 220)) + oracle.make_boosting_cases(range(10, 16))
    assert oracle.compute_our_results(cases) == oracle.compute_weka_results(cases)


def test_the_large_table_has_more_values_than_16_bits_hold():
    table = oracle.SHAPES["over 65,536 values"]()
    assert len(np.unique(table.X[: table.n_train, 0])) > 2**16


@pytest.mark.parametrize("scale", [2.0**-20, 2.0**-60, 2.0**-900, 2.0**900])
def test_the_unit_of_a_column_does_not_matter(scale):
    table = make_problem(0, 500, ["rounded", "few", "rounded"], missing=0.1)
    scaled = table._replace(X=table.X * scale)
    expected, model = table.fit(C45Classifier()), scaled.fit(C45Classifier())
    assert model.n_nodes_ == expected.n_nodes_ > 10
    assert (model.predict(scaled.X) == expected.predict(table.X)).all()
