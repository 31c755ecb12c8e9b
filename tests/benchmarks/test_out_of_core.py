from benchmarks.out_of_core import measure_rounding
from tests.test_benchmarks import run_benchmark


def test_out_of_core_study_has_the_error_rate_of_a_tree():
    ((study,),) = run_benchmark("out_of_core")
    assert study["Training rows"] == 4096
    assert 0.13 < study["Error"] < 0.4  # Waveform's Bayes error is 0.135.


def test_out_of_core_rounding_counts_every_model():
    rows = measure_rounding(2)
    assert sum(row["Models"] for row in rows) == 2 * 3
    assert all(row["Predictions"] > row["Predictions that differ"] == 0 for row in rows)
