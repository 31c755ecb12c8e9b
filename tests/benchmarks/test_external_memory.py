import pytest

from tests.test_benchmarks import run_benchmark


def test_external_memory_has_the_error_of_the_fit_in_memory():
    pytest.importorskip("xgboost")
    ((in_memory, external),) = run_benchmark("external_memory")
    assert 13 < in_memory["Error, %"] < 22  # Waveform's Bayes error is 13.5%.
    assert abs(external["Difference, points"]) < 1.5  # Each has a standard error of 0.6.
    assert external["Workers killed"] == 0
