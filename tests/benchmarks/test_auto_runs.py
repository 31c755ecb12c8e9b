import pytest

from tests.test_benchmarks import run_benchmark


def test_auto_runs_has_the_accuracy_of_scikit_learn():
    ((row,),) = run_benchmark("auto_runs")
    assert row["Accuracy"] == pytest.approx(row["scikit-learn's accuracy"], abs=0.04)
    assert row["Width ratio"] <= 1.25
