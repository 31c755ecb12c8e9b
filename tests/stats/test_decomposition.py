from collections import Counter

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from bvdask import UserError, from_predictions
from bvdask.stats import reductions
from tests.stats.cubes import CLASSIFICATION_METHODS, add_independent_pairs, make_noisy_cube

fast_settings = settings(max_examples=25, deadline=None, derandomize=True, database=None)
parametrize_methods = pytest.mark.parametrize("method", CLASSIFICATION_METHODS)


@st.composite
def draw_votes_and_labels(draw):
    """Few or many runs and classes, with or without missing votes."""
    runs = draw(st.sampled_from([2, 3, 4, 10, 15, 16, 48, 49, 300]))
    classes = draw(st.sampled_from([2, 3, 200]))
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    y = rng.integers(classes, size=12)
    votes = (y + rng.geometric(draw(st.sampled_from([0.3, 0.95])), (runs, 12)) - 1) % classes
    votes = np.where(rng.random(votes.shape) < draw(st.sampled_from([0, 0.5])), np.nan, votes)
    votes[:, 0] = y[0]
    return votes, pd.Categorical(y, range(classes))


def compute_reference_terms(votes, label):
    """One instance's bias under each method, by the papers' formulae."""
    counts, runs = Counter(votes), len(votes)
    error = 1 - counts[label] / runs
    modes = [code for code, count in counts.items() if count == max(counts.values())]
    biased = np.mean([mode != label for mode in modes])
    variance = (runs**2 - sum(count**2 for count in counts.values())) / (2 * runs * (runs - 1))
    return error, {
        "kohavi_wolpert": error - variance,
        "domingos": biased,
        "webb": biased * counts[modes[0]] / runs,
        "kong_dietterich": biased,
        "breiman": biased * error,
    }


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((6, 3, 1), (0.4, 0.1, 0.3, 0, 0, 0.4, 0.4, 0, 0)),
        ((2, 5, 3), (0.8, 41 / 90, 31 / 90, 0.5, 1, 0.5, 0, 0.2, 0.8)),
        ((4, 4, 2), (0.6, 11 / 45, 16 / 45, 0.2, 0.5, 0.6, 0.3, 0.2, 0.3)),
    ],
)
def test_known_answers(counts, expected):
    cube = from_predictions(np.repeat([0, 1, 2], counts)[:, None], pd.Categorical([0], [0, 1, 2]))
    kw, domingos, webb, kong, breiman = map(cube.squeeze().bv.decompose, CLASSIFICATION_METHODS)
    actual = [kw.error, kw.bias, kw.variance, webb.bias, domingos.bias, domingos.gross_variance]
    actual += [domingos.unbiased_variance, domingos.biased_variance, breiman.bias]
    assert actual == pytest.approx(expected)
    assert kong.variance == pytest.approx(expected[0] - expected[4])
    assert domingos.variance == pytest.approx(expected[6] - expected[7])


@parametrize_methods
@fast_settings
@given(draw_votes_and_labels())
def test_terms_follow_their_definitions_and_add_up(method, case):
    votes, y = case
    columns = [(column[~np.isnan(column)], label) for column, label in zip(votes.T, y, strict=True)]
    expected = [
        compute_reference_terms(column, label) for column, label in columns if len(column) > 1
    ]
    terms = from_predictions(votes, y).squeeze().bv.decompose(method)
    assert terms.error == pytest.approx(np.mean([error for error, _ in expected]))
    assert terms.bias == pytest.approx(np.mean([biases[method] for _, biases in expected]))
    assert terms.bias + terms.variance == pytest.approx(terms.error.item())
    assert (terms.instances, terms.left_out) == (len(expected), len(y) - len(expected))


@fast_settings
@given(draw_votes_and_labels(), st.sampled_from(CLASSIFICATION_METHODS), st.randoms())
def test_renaming_classes_changes_nothing(case, method, random):
    votes, y = case
    shuffled = y.reorder_categories(random.sample(list(y.categories), len(y.categories)))
    before, after = (
        from_predictions(votes, labels).bv.decompose(method) for labels in (y, shuffled)
    )
    xr.testing.assert_equal(before, after)


@fast_settings
@given(
    st.sampled_from(CLASSIFICATION_METHODS),
    st.sampled_from([{}, {"by": "class"}, {"by": "instance"}, {"intervals": True}]),
    st.fixed_dictionaries(
        {"instance": st.integers(70, 300), "run": st.integers(2, 5), "size": st.integers(1, 2)}
    ),
)
def test_rechunking_changes_nothing(method, options, chunks):
    cube = make_noisy_cube({"a": [0.5, 0.3], "b": [0.2, 0.1]}, sizes=[32, 64], runs=5)
    cube = add_independent_pairs(cube, np.arange(0, 300, 3), cube.prediction.values[::3, ::-1])
    options = options | {"independent": method == "kohavi_wolpert"}
    lazy = cube.chunk(chunks).bv.decompose(method, **options)
    xr.testing.assert_allclose(lazy.compute(), cube.bv.decompose(method, **options))


@pytest.mark.parametrize("options", [{}, {"by": "class"}, {"by": "instance"}, {"intervals": True}])
def test_the_block_size_changes_nothing(monkeypatch, options):
    cube = make_noisy_cube({"a": 0.5, "b": 0.2})
    expected = cube.bv.decompose("webb", **options)
    monkeypatch.setattr(reductions, "_BLOCK_SIZE", 700)
    xr.testing.assert_allclose(cube.bv.decompose("webb", **options), expected)


@pytest.mark.parametrize("options", [{}, {"by": "class"}, {"by": "instance"}, {"intervals": True}])
def test_decompose_is_lazy(options):
    cube = make_noisy_cube({"a": 0.5})
    cube = add_independent_pairs(cube, np.arange(300), cube.prediction.values).chunk(instance=100)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        terms = cube.bv.decompose(independent=True, **options)
    assert all(variable.chunks for variable in terms.values())


def test_the_graph_has_a_few_tasks_a_chunk():
    cube = make_noisy_cube(dict.fromkeys("abcd", 0.3), instances=5000).chunk(
        instance=50, algorithm=1
    )
    assert len(cube.bv.decompose("domingos").__dask_graph__()) < 5 * 400


@parametrize_methods
def test_classes_and_instances_average_to_the_whole(method):
    cube = make_noisy_cube({"a": 0.6, "b": 0.2}, instances=100)
    overall = cube.bv.decompose(method)[["error", "bias", "variance"]]
    classes, instances = (cube.bv.decompose(method, by=by) for by in ("class", "instance"))
    xr.testing.assert_allclose(
        classes[list(overall)].weighted(classes.instances).mean("class_code"), overall
    )
    xr.testing.assert_allclose(instances[list(overall)].mean("instance"), overall)
    second = cube.isel(instance=cube.label.values == 1).bv.decompose(method)
    np.testing.assert_allclose(classes.bias.isel(class_code=1), second.bias)


def test_selections():
    cube = make_noisy_cube({"a": [0.5, 0.3], "b": [0.2, 0.1]}, sizes=[32, 64]).chunk(instance=64)
    overall = cube.bv.decompose()
    for indexers in ({"algorithm": "b"}, {"size": 64}, {"algorithm": "a", "size": [64, 32]}):
        xr.testing.assert_allclose(cube.sel(indexers).bv.decompose(), overall.sel(indexers))
    points = {
        "algorithm": xr.DataArray(["a", "b"], dims="p"),
        "size": xr.DataArray([64, 32], dims="p"),
    }
    xr.testing.assert_allclose(cube.sel(points).bv.decompose(), overall.sel(points))
    xr.testing.assert_allclose(cube.transpose().bv.decompose().transpose(*overall.dims), overall)
    subset = cube.isel(run=[1, 4, 5], instance=slice(10, None, 7))
    wrong = (subset.prediction != subset.label).mean(["instance", "run"])
    xr.testing.assert_allclose(subset.bv.decompose().error, wrong)
    by_instance = cube.bv.decompose(by="instance")
    xr.testing.assert_allclose(cube.isel(instance=7).bv.decompose(), by_instance.isel(instance=7))


@pytest.mark.parametrize("drop", [False, True])
def test_a_cube_masked_by_where(drop):
    cube = make_noisy_cube({"a": 0.4})
    masked = cube.where(cube.label == 2, drop=drop).bv.decompose(by="class").isel(class_code=2)
    assert masked.bias.item() == pytest.approx(cube.bv.decompose(by="class").bias[2].item())


@parametrize_methods
@pytest.mark.parametrize("run", [3, [3]])
def test_one_run_gives_only_the_error(method, run):
    cube = make_noisy_cube({"a": 0.4}).isel(run=run)
    terms = cube.bv.decompose(method, intervals=True)
    assert terms.error.item() == pytest.approx((cube.prediction != cube.label).mean().item())
    assert np.isnan([terms.bias, terms.variance, terms.error_low]).all()


@pytest.mark.parametrize("status", ["pending", "failed", "skipped"])
def test_a_cell_is_nan_unless_every_selected_run_is_done(status):
    cube = make_noisy_cube({"a": 0.4, "b": 0.2})
    cube["status"] = cube.status.astype(object)
    cube.status[4, 0, 0] = status
    for options in ({}, {"by": "class"}, {"by": "instance"}):
        error = cube.chunk().bv.decompose(**options).error
        assert error.sel(algorithm="a").isnull().all()
        assert error.sel(algorithm="b").notnull().all()
    assert cube.isel(run=slice(4)).bv.decompose().error.notnull().all()


def test_squared_error_counts_the_runs_that_tested():
    values = [[1.0, 5.0, 9.0], [2.0, np.nan, np.nan], [6.0, 7.0, np.nan]]
    terms = from_predictions(values, [0.5, 6.0, 0.0]).squeeze().bv.decompose(by="instance")
    np.testing.assert_allclose(terms.variance, [7, 2, np.nan])
    np.testing.assert_allclose(terms.bias, [2.5**2 - 7 / 3, 0 - 2 / 2, np.nan])
    assert terms.left_out.values.tolist() == [0, 0, 1]


def test_a_small_variance_is_accurate_beside_a_large_bias():
    terms = from_predictions(1e9 + np.array([[0.0], [0.5], [1.0]]), [0.5]).bv.decompose()
    assert terms.variance.item() == pytest.approx(0.25)


def test_independent_terms_are_half_the_disagreement_of_the_pairs():
    cube = make_noisy_cube({"a": [0.4, 0.3]}, sizes=[32, 64])
    probes = np.arange(5, 300, 4)
    cross = np.roll(cube.prediction.values[probes], 1, axis=1)
    cross[..., 1] = -1
    cube = add_independent_pairs(cube, probes, cross).squeeze().chunk(instance=64)
    for start in (0, 100):
        is_selected = probes >= start
        own = cube.prediction.values[probes[is_selected], :, 0]
        variance = (own != cross[is_selected, :, 0, 0]).mean() / 2
        terms = cube.isel(instance=slice(None, start - 1 if start else None, -1)).bv.decompose(
            independent=True
        )
        np.testing.assert_allclose(terms.independent_variance, [variance, np.nan])
        np.testing.assert_allclose(terms.independent_bias, [terms.error[0] - variance, np.nan])
    with pytest.raises(UserError, match="which instances were selected"):
        cube.drop_vars("instance").isel(instance=slice(100, None)).bv.decompose(independent=True)


def test_independent_variance_of_a_regression():
    cube = from_predictions([[1.0, 2.0], [3.0, 5.0]], [0.5, 0.5])
    cube = add_independent_pairs(cube, [1], np.reshape([4.0, 4.0], (1, 2, 1, 1)))
    assert cube.bv.decompose(independent=True).independent_variance.item() == (4 + 1) / 2 / 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "james"}, "'james' is not.*kohavi_wolpert, domingos"),
        ({"method": "squared"}, "not a decomposition for classification"),
        ({"by": "fold"}, "'fold' is not known"),
        ({"by": "class", "intervals": True}, "Select the instances first"),
        ({"method": "webb", "independent": True}, "Only kohavi_wolpert"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(options, message):
    with pytest.raises(UserError, match=message):
        make_noisy_cube({"a": 0.4}).bv.decompose(**options)


def test_selections_that_cannot_be_decomposed():
    with pytest.raises(UserError, match="needs every class"):
        make_noisy_cube({"a": 0.4}).isel(class_code=[1]).bv.decompose(by="class")
    with pytest.raises(UserError, match="no instance"):
        make_noisy_cube({"a": 0.4}).isel(instance=[]).bv.decompose()
