import pytest

from benchmarks.spreading import Stage, scale_stages, simulate_stages
from tests.test_benchmarks import run_benchmark


def test_spreading_runs_a_cell_as_many_tasks():
    (cell,), simulations = run_benchmark("spreading")
    assert cell["Tasks"] == 6  # Three folds, one batch to predict, one chunk, and the probes.
    for row in simulations:
        assert row["Simulated seconds"] >= max(row["Work, s"], row["Client, s"])


def test_the_simulation_gives_a_schedule_worked_by_hand():
    stages = [Stage("fit", [4, 1, 1], 2), Stage("predict", [1], 0)]
    # The tasks run over 2.5-6.5 on one worker, 3-4 and 4.5-5.5 on the other, and then 7-8.
    assert simulate_stages(stages, 2, dispatch_seconds=0.5) == (8, 4)
    assert simulate_stages(stages, 1, dispatch_seconds=0) == (9, 4)


def test_scaling_multiplies_the_work_and_caps_the_ranges():
    stages = [Stage("accumulate", [1, 3], 0), Stage("merge", [1], 0), Stage("predict", [2], 0)]
    accumulate, merge, predict = scale_stages(stages, 10, 10_000, is_tree=False)
    assert (len(accumulate.call_seconds), sum(accumulate.call_seconds)) == (
        256,
        pytest.approx(4000),
    )
    assert (merge.call_seconds, predict.call_seconds) == ([128], [2] * 1000)
