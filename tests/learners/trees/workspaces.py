"""A workspace that runs its tasks in this process, and a comparison of the two routes' trees."""

import pickle
import warnings
from unittest import mock

import numpy as np

from bvdask.core.family import TrainSize, Workspace
from bvdask.learners.trees import footprint


class MemoryStore:
    """A `Store` of pickles, which records its peak size."""

    def __init__(self):
        self.values, self.size, self.peak_size = {}, 0, 0

    def write(self, name, value):
        self.remove(name)
        self.values[name] = pickle.dumps(value, 5)
        self.size += len(self.values[name])
        self.peak_size = max(self.peak_size, self.size)

    def read(self, name):
        return pickle.loads(self.values[name])

    def read_rows(self, name, start, stop):
        return self.read(name)[start:stop]

    def remove(self, *names):
        self.size -= sum(len(self.values.pop(name, b"")) for name in names)


def map_in_order(function, arguments):
    return [function(argument) for argument in arguments]


def create_workspace(sample, partition_rows, store=None, map_tasks=map_in_order, task_bytes=2**29):
    starts = range(0, len(sample), partition_rows)
    return Workspace(
        partitions=[sample[start : start + partition_rows] for start in starts],
        layout=sample.X.layout,
        classes=sample.classes,
        partition_rows=partition_rows,
        task_bytes=task_bytes,
        store=store or MemoryStore(),
        map=map_tasks,
    )


def fit_in_memory(members, sample):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return next(members[0].study_family().fit(members, sample, [TrainSize(len(sample), 0)]))


def fit_out_of_core(members, sample, subtree_rows, **workspace_options):
    """Fit as if a task's memory held `subtree_rows`."""
    workspace = create_workspace(sample, 2 * subtree_rows + 1, **workspace_options)
    with (
        mock.patch.object(footprint, "MAX_SUBTREE_ROWS", subtree_rows),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        family = members[0].study_family()
        return family.fit_out_of_core(members, workspace, TrainSize(len(sample), 0))


def have_same_trees(first, second):
    """Whether two ensembles have the same splits and labels, and nearly the same votes."""
    routes = first.trees.routes, second.trees.routes
    return (
        first.node_count == second.node_count
        and all(
            np.array_equal(routes[0][field], routes[1][field], equal_nan=True)
            for field in ("feature", "limit", "first_child", "label")
        )
        and np.allclose(first.trees.votes, second.trees.votes, rtol=1e-9)
    )
