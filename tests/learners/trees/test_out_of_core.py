"""The out-of-core route, forced on small tables. The truth is the fit in memory."""

import pickle
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from bvdask.core.family import TrainSize
from bvdask.datasets import from_memory, generate_waveform
from bvdask.learners import C45Classifier, MultiBoostClassifier
from bvdask.learners.trees.out_of_core import subtrees
from bvdask.storage import Directory
from bvdask.storage.value_store import ValueStore
from tests.learners.trees.tables import NUMERIC, make_problem, make_staircase
from tests.learners.trees.workspaces import (
    MemoryStore,
    create_workspace,
    fit_in_memory,
    fit_out_of_core,
    have_same_trees,
)

TREES = [
    C45Classifier(),
    C45Classifier(prune=False),
    C45Classifier(prune=False, min_leaf=1),
    C45Classifier(confidence=0.05),
]
ENSEMBLES = [MultiBoostClassifier(4), MultiBoostClassifier(3, restarts=False, min_leaf=1)]
FAMILY = TREES[0].study_family()


def assert_same_models(members, sample, subtree_rows, X=None, **options):
    expected = fit_in_memory(members, sample)
    actual = fit_out_of_core(members, sample, subtree_rows, **options)
    assert all(map(have_same_trees, actual.ensembles, expected.ensembles, strict=True))
    responses = (
        models.predict_responses(X or sample.X, ["probability"]) for models in (actual, expected)
    )
    for values, expected_values in zip(*(outputs.values() for outputs in responses), strict=True):
        np.testing.assert_allclose(values, expected_values, atol=1e-9)


def assert_same_on_problem(members, problem, subtree_rows, **options):
    sample = replace(problem.to_sample(), weights=problem.weights)
    assert_same_models(members, sample[: problem.n_train], subtree_rows, sample.X, **options)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    problem=st.builds(
        make_problem,
        seed=st.integers(0, 10**6),
        rows=st.sampled_from([300, 120, 40, 1]),
        kinds=st.lists(st.sampled_from([*NUMERIC, 1, 2, 3, 12, 700]), min_size=2, max_size=5),
        n_classes=st.sampled_from([3, 2, 12]),
        missing=st.sampled_from([0, 0.05, 0.4]),
        weights=st.sampled_from(["unit", "counts", "smooth", "extreme"]),
    ),
    task_count=st.sampled_from([3, 8]),
    members=st.sampled_from([TREES, ENSEMBLES]),
)
def test_random_tables_give_the_trees_of_a_fit_in_memory(problem, task_count, members):
    assert_same_on_problem(members, problem, problem.n_train // task_count + 1)


@pytest.mark.parametrize(("missing", "seed"), [(0, 5), (0.1, 6)])
def test_subtree_raising_at_large_nodes(missing, seed):
    problem = make_problem(seed, 150, [2, 3, "few", 2, "flag", 3], 2, missing, noise=0.7)
    with (
        mock.patch.object(subtrees, "prune_subtree", wraps=subtrees.prune_subtree) as pruning,
        mock.patch.object(subtrees, "split_subtree", wraps=subtrees.split_subtree) as splitting,
    ):
        assert_same_on_problem(TREES[::3], problem, 24)
    assert pruning.called  # Only a raised subtree is pruned again.
    assert splitting.called


@pytest.mark.parametrize("scale", [1, 1e-7])
def test_many_valued_columns_are_merged_across_windows_and_blocks(scale):
    problem = make_problem(1, 4000, ["continuous", "crowded", 900], 2, 0.02, noise=0.2)
    problem.X[:, 0] *= scale
    assert_same_on_problem(TREES[:1], problem, 1000)


def test_a_chain_of_large_nodes_keeps_few_copies_of_the_rows():
    store, problem = MemoryStore(), make_staircase(900)
    assert_same_on_problem(TREES[1:2], problem, 200, store=store)
    assert store.peak_size < FAMILY.estimate_spill_bytes(TREES, problem.to_sample().X.layout, 900)


def test_stored_dtypes_of_a_dataset(tmp_path):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(6, 1200))
    frame = pd.DataFrame(
        {
            "tenths": np.where(z[5] > 1, np.nan, z[0].round(1)),
            "float": z[1],
            "category": pd.Series(z[2].round().astype(int).astype(str)).where(z[5] > -1),
            "flag": z[3] > 0,
            "byte": (z[4] * 9).astype(np.int8),
        }
    )
    dataset = from_memory(frame, z[:5].sum(axis=0) > 0, tmp_path / "data.zarr")
    assert set(dataset.layout.blocks) == {"int8", "float64"}
    store = ValueStore.create(Directory.from_location(tmp_path / "store"))
    assert_same_models(TREES[:1], dataset.take(np.arange(1200)), 500, store=store)


def test_sparse_rows(tmp_path):
    X = np.random.default_rng(0).poisson(0.2, (300, 12)) * (np.arange(12) != 3)
    dataset = from_memory(sparse.csr_array(X), X[:, 5:].sum(axis=1) > 1, tmp_path / "data.zarr")
    assert_same_models(ENSEMBLES[:1], dataset.take(np.arange(300)), 150)


def test_tasks_may_run_twice_and_in_any_order():
    def map_twice_in_reverse(function, arguments):
        tasks = [pickle.dumps((function, argument)) for argument in arguments]
        for _ in range(2):
            results = [call(argument) for call, argument in map(pickle.loads, tasks[::-1])]
        return results[::-1]

    class SharedStore(MemoryStore):
        def __reduce__(self):
            return getattr, (MemoryStore, "shared")

    sample = make_problem(2, 60, ["continuous", 4], missing=0.1, noise=1.5).to_sample()
    expected = fit_out_of_core(ENSEMBLES[:1], sample, 100)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MemoryStore, "shared", store := SharedStore(), raising=False)
        options = {"store": store, "map_tasks": map_twice_in_reverse}
        actual = fit_out_of_core(ENSEMBLES[:1], sample, 100, **options)
    assert actual.ensembles[0].trees.counts.tolist() == expected.ensembles[0].trees.counts.tolist()


def test_boosted_trees_of_complete_rows_keep_only_their_routes():
    sample = generate_waveform(1200)
    expected, actual = fit_in_memory(ENSEMBLES, sample), fit_out_of_core(ENSEMBLES, sample, 800)
    assert (actual.predict(sample.X) == expected.predict(sample.X)).all()
    assert len(pickle.dumps(actual)) < len(pickle.dumps(expected)) / 3


def test_trees_larger_than_a_task_are_refused():
    workspace = create_workspace(generate_waveform(600), 256, task_bytes=1000)
    with pytest.raises(MemoryError, match="Raise the workers' memory limit"):
        FAMILY.fit_out_of_core(TREES[:1], workspace, TrainSize(600, 0))


def test_weights_are_scaled_and_checked_over_all_partitions():
    sample = make_problem(0, 100, ["continuous", 3]).to_sample()
    assert_same_models(TREES[:1], replace(sample, weights=np.full(len(sample), 1 / 256)), 60)
    with pytest.raises(ValueError, match="Every sample weight is zero"):
        fit_out_of_core(TREES, replace(sample, weights=np.zeros(len(sample))), 60)


@pytest.mark.parametrize(("member", "size"), [(TREES[0], 2**24), (MultiBoostClassifier(), 2**22)])
def test_waveform_estimates_fit_a_worker_of_one_gigabyte(member, size):
    arguments = [member], generate_waveform(1).X.layout, 3
    assert max(FAMILY.estimate_out_of_core_footprint(*arguments, size, 2**18)) < 400e6
    assert sum(FAMILY.footprint([TREES[0]], *arguments[1:], 2**19)) < 400e6
