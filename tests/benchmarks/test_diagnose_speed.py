from tests.test_benchmarks import run_benchmark


def test_diagnose_speed_finishes_the_largest_size():
    ((row,),) = run_benchmark("diagnose_speed")
    assert row["Largest size done"] == 133
    assert 0.5 < row["Accuracy"] < 0.9
