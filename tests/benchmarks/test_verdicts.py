import pytest

from benchmarks import verdicts


def test_verdicts_advises_a_different_model_for_a_linear_one_on_circles(tmp_path, monkeypatch):
    monkeypatch.setattr(verdicts, "SAMPLE_COUNT", 1)
    ((problem, model),) = verdicts.iter_cases(verdicts.TOY_PROBLEMS, 0, tmp_path)
    case = problem.evaluate_case(model)
    assert 1 / 3 < case["Loss"] < 2 / 3  # The range of any line on these concentric circles.
    assert case["Truth"] == case["Verdict"] == "different_model"
    assert case["Regret, %"] < 5 < 90 < case["Best model, %"]


@pytest.mark.parametrize(
    ("gains", "expected"),
    [((0.04, -0.1), "plateau"), ((0.2, 0.1), "more_data"), ((0.2, 0.3), "close")],
)
def test_verdicts_truth_needs_twice_the_other_gain(gains, expected):
    assert verdicts.classify_gains(*gains) == expected
