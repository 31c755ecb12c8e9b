import numpy as np
import pytest
from scipy import stats

from bvdask import from_predictions
from bvdask.stats import METHODS
from bvdask.stats.bins import N_PARTITIONS, N_RANDOM_BINS, N_TIME_BLOCKS
from bvdask.stats.reductions import ReductionSpec
from bvdask.stats.selection import CubeSelection
from tests.stats.cubes import add_independent_pairs, make_noisy_cube


def compute_interval_width(cube, term="error"):
    terms = cube.bv.decompose(intervals=True)
    return (terms[f"{term}_high"] - terms[f"{term}_low"]).item()


def test_runs_that_agree_give_the_t_interval_over_instances():
    residuals = np.random.default_rng(0).normal(size=200)
    terms = from_predictions([residuals + 0.5] * 4, [0.5] * 200).bv.decompose(intervals=True)
    expected = stats.ttest_1samp(residuals**2, 0).confidence_interval()
    assert (terms.error_low.item(), terms.error_high.item()) == pytest.approx(expected)


def test_instances_that_agree_give_the_t_interval_over_runs():
    residuals = np.random.default_rng(0).normal(3, size=8)
    cube = from_predictions(np.tile(residuals[:, None] + 0.5, 50), [0.5] * 50)
    terms = cube.bv.decompose(intervals=True)
    expected = stats.ttest_1samp(residuals**2, 0).confidence_interval()
    assert (terms.error_low.item(), terms.error_high.item()) == pytest.approx(expected)
    # Samples of 10 rows from 50 overlap by a fifth, which 8 runs cannot average away.
    study = cube.assign_coords(size=[10]).assign_attrs(protocol={"name": "kfold", "folds": 3})
    assert compute_interval_width(study, "bias") == pytest.approx(
        compute_interval_width(cube, "bias") * np.sqrt(1 + 8 / 5)
    )


@pytest.mark.parametrize(
    ("protocol", "overlap"),
    [
        ({"name": "holdout"}, 0.2 / 2),
        ({"name": "bootstrap"}, (1 - np.exp(-0.2)) / 2),
        ({"name": "test_data"}, 0),
        ({"name": "cv", "folds": 5, "reseeded": True}, 0.2),
    ],
)
def test_each_protocol_has_its_overlap(protocol, overlap):
    residuals = np.random.default_rng(0).normal(3, size=8)
    cube = from_predictions(np.tile(residuals[:, None] + 0.5, 50), [0.5] * 50, sizes=10)
    assert compute_interval_width(cube.assign_attrs(protocol=protocol)) == pytest.approx(
        compute_interval_width(cube) * np.sqrt(1 + 8 * overlap)
    )


def test_a_repeated_split_widens_the_interval():
    residuals = np.random.default_rng(0).normal(size=200)
    cube = from_predictions([residuals + 0.5] * 4, [0.5] * 200, sizes=160)
    protocol = {"name": "cv", "folds": 5, "split_count": 5, "reseeded": False}
    assert compute_interval_width(cube.assign_attrs(protocol=protocol)) == pytest.approx(
        compute_interval_width(cube) * np.sqrt(1 + 0.8 / 2)
    )


@pytest.mark.parametrize("order", ["sorted", "isel", "time_rank"])
@pytest.mark.parametrize("lazy", [False, True])
def test_time_gives_the_t_interval_over_batch_means(order, lazy):
    rng = np.random.default_rng(0)
    residuals = np.r_[np.full(80, np.nan), 20 + rng.normal(size=160).cumsum()]
    cube = from_predictions([residuals + 0.5] * 3, [0.5] * 240)
    cube = cube.assign_attrs(protocol={"name": "time", "edges": [80, 160, 240]})
    if order != "sorted":
        cube = cube.isel(instance=rng.permutation(240))
    if order == "time_rank":
        cube = cube.assign_coords(time_rank=("instance", cube.instance.values), instance=range(240))
    terms = (cube.chunk(instance=70) if lazy else cube).bv.decompose(intervals=True).compute()
    batch_means = np.square(residuals[80:]).reshape(N_TIME_BLOCKS, -1).mean(axis=1)
    expected = stats.ttest_1samp(batch_means, 0).confidence_interval()
    assert (terms.error_low.item(), terms.error_high.item()) == pytest.approx(expected)


def test_zero_errors_give_the_wilson_interval():
    y = np.arange(500) % 2
    terms = from_predictions([y] * 5, y).bv.decompose(intervals=True)
    expected = stats.binomtest(0, 500).proportion_ci(method="wilson")
    assert (terms.error_low.item(), terms.error_high.item()) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("missing", [0, 0.4])
def test_the_jackknife_equals_dropping_each_run(name, missing):
    rng = np.random.default_rng(0)
    votes = np.where(rng.random((5, 90)) < missing, np.nan, rng.integers(3, size=(5, 90)))
    votes[:, np.isfinite(votes).sum(axis=0) == 2] = np.nan  # The next test has these instances.
    cube = from_predictions(votes, np.arange(90) % 3, task=METHODS[name].task)
    if METHODS[name].response == "probability":
        probabilities = rng.dirichlet([1, 1, 1], votes.shape) + 0 * votes[..., None]
        cube = from_predictions(votes, np.arange(90) % 3, probabilities=probabilities)
        cube["cross_probability"] = (
            cube.probability[60:].drop_vars("instance").rename(instance="probe")
        )
    cube = add_independent_pairs(cube, np.arange(30), cube.prediction.values[60:]).squeeze()
    sums = CubeSelection(cube).compute_sums(
        ReductionSpec(METHODS[name], "random", N_RANDOM_BINS, True)
    )
    for run in range(5):
        remaining = CubeSelection(cube.drop_isel(run=run)).compute_sums(
            ReductionSpec(METHODS[name], None, 1, True)
        )
        partitions = sums[:, N_RANDOM_BINS:].reshape(-1, 5, N_PARTITIONS)[:, run]
        np.testing.assert_allclose(partitions.sum(axis=1), remaining[:, 0], atol=1e-9)


def test_an_instance_with_two_predictions_stays_counted_without_one_run():
    cube = from_predictions([[1.0], [3.0], [np.nan]], [0], task="regression").squeeze("size")
    spec = ReductionSpec(METHODS["squared"], "random", N_RANDOM_BINS, False)
    by_run = CubeSelection(cube).compute_sums(spec)[0, :, N_RANDOM_BINS::N_PARTITIONS]
    assert by_run.tolist() == [[1, 1, 1], [9, 1, 5], [4, 0, 2]]  # Count, error and variance.


def test_grouped_duplicates_do_not_narrow_the_interval():
    rng = np.random.default_rng(0)
    votes, y = rng.random((10, 100)) < rng.random(100), np.arange(100) == 0
    copies = np.repeat(votes, 16, axis=1), np.repeat(y, 16)
    grouped = from_predictions(*copies, groups=np.repeat(np.arange(100), 16))
    assert compute_interval_width(grouped) == pytest.approx(
        compute_interval_width(from_predictions(votes, y))
    )
    assert compute_interval_width(from_predictions(*copies)) < compute_interval_width(grouped) * 0.8


@pytest.mark.parametrize("order", [np.arange(25600) < 12800, np.arange(25600) % 2 == 0])
def test_sorted_or_periodic_rows_do_not_bias_the_interval(order):
    cube = from_predictions([order] * 3, np.arange(25600) == 1)
    assert compute_interval_width(cube) == pytest.approx(2 * 1.96 * 0.5 / 160, rel=0.15)


@pytest.mark.parametrize("method", ["kohavi_wolpert", "domingos"])
def test_every_term_lies_in_its_interval(method):
    terms = make_noisy_cube({"a": 0.6}).bv.decompose(method, intervals=True)
    names = [name for name in terms if not name.endswith(("_low", "_high", "instances", "_out"))]
    assert all(terms[f"{name}_low"] < terms[name] < terms[f"{name}_high"] for name in names)


def test_differences_are_paired():
    rng = np.random.default_rng(0)
    first = rng.normal(size=150)
    second = first + rng.normal(0, 0.01, 150)
    cube = from_predictions({"a": [first] * 3, "b": [second] * 3}, np.zeros(150), task="regression")
    row = cube.bv.compare("a", "b").iloc[0]
    expected = stats.ttest_rel(first**2, second**2).confidence_interval()
    assert (row["algorithm"], row["other"]) == ("a", "b")
    assert (row["error_low"], row["error_high"]) == pytest.approx(expected)


def test_a_term_of_zero_that_one_run_could_raise_has_an_interval():
    cube = from_predictions([[0] * 9, [0] * 9, [1] * 9], [0] * 9)
    terms = cube.bv.decompose("webb", intervals=True)
    assert terms.bias_low == terms.bias == 0 < terms.bias_high < 1
