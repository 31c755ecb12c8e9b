"""Grow and prune the large nodes at the top of a tree, by passes over their rows in the store."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bvdask.learners.trees import _large_nodes as kernels
from bvdask.learners.trees._grow import is_terminal
from bvdask.learners.trees._partition import get_missing_fraction
from bvdask.learners.trees._prune import KEEP, RAISE, choose_pruning
from bvdask.learners.trees._structures import NODE
from bvdask.learners.trees.out_of_core import subtrees, value_counts
from bvdask.learners.trees.out_of_core.chunks import (
    MISSING_BRANCH,
    Chunk,
    Chunks,
    ChunkStore,
    count_rows,
    partition_batch,
)
from bvdask.learners.trees.out_of_core.routines import Routine, RowTask
from bvdask.learners.trees.out_of_core.subtrees import SplitRule, Subtree
from bvdask.learners.trees.runner import create_pruning_confidence

_ESTIMATION_PASSES = 4
"""Sending a row down a subtree takes about as long as this many passes over it."""


class GrownNode(NamedTuple):
    errors: float  # on its training rows, before pruning
    rows: Chunks
    variants: list[Subtree]  # one for each confidence


class TreeContext:
    """Names the values that one tree stores, removes them, and partitions nodes' rows."""

    def __init__(self, chunk_store: ChunkStore, names: Iterator[str], has_missing: bool) -> None:
        self.chunk_store, self.names, self.has_missing = chunk_store, names, has_missing
        self.stored: set[str] = set()

    def remove(self, names: Iterable[str]) -> None:
        removed = self.stored.intersection(names)
        self.chunk_store.store.remove(*removed)
        self.stored -= removed

    def track(self, subtree: Subtree, rows: Chunks = ()) -> Subtree:
        """Register a subtree that a task has stored, and return it with its rows."""
        if subtree.name:
            self.stored.add(subtree.name)
        return subtree._replace(rows=rows)

    def partition(
        self, rows: Chunks, split: SplitRule, branches: Iterable[int] = ()
    ) -> Routine[dict[int, Chunks]]:
        """Return the rows of each of `branches`, and of each other branch that some row takes."""
        chunk_store = self.chunk_store
        results = yield [
            RowTask(
                partial(
                    partition_batch,
                    chunk_store,
                    batch,
                    split.feature,
                    split.limit,
                    next(self.names),
                ),
                count_rows(batch),
            )
            for batch in chunk_store.iter_batches(rows)
        ]
        segments: dict[int, list[Chunk]] = defaultdict(list, {branch: [] for branch in branches})
        for branch, chunk in chain.from_iterable(result.items() for result in results):
            segments[branch].append(chunk)
            self.stored.add(chunk.name)
        if missing := segments.pop(MISSING_BRANCH, []):
            weights = [chunk_store.sum_class_weights(chunks).sum() for chunks in segments.values()]
            totals = sum(weights), chunk_store.sum_class_weights(missing).sum(), len(segments)
            for chunks, weight in zip(segments.values(), weights, strict=True):
                if (fraction := get_missing_fraction.py_func(weight, *totals)) >= 0:
                    chunks += [chunk._replace(fraction=fraction) for chunk in missing]
        return {branch: tuple(segments[branch]) for branch in sorted(segments)}


def _create_records(child_count: int) -> NDArray[Any]:
    """Return a parent's `NODE`, then its children's."""
    nodes = np.zeros(1 + child_count, NODE)
    nodes["first_child"][0], nodes["n_children"][0] = 1, child_count
    return nodes


class LargeNodePruner:
    """Prunes as `prune_tree` does.

    Without missing values, subtree raising only *adds* the other branches' rows to a subtree, and
    whatever gets none is unchanged. With them, all fractions change, so all rows are sent again.
    """

    def __init__(self, context: TreeContext, confidence: float) -> None:
        self._context, self._chunk_store = context, context.chunk_store
        self._confidence, self._adds_rows = confidence, not context.has_missing
        self._pruning = create_pruning_confidence(confidence)

    def create_leaf(self, rows: Chunks) -> Subtree:
        class_weights = self._chunk_store.sum_class_weights(rows)
        errors = kernels.estimate_errors_as_leaf(class_weights, self._pruning)
        return Subtree(class_weights, errors, rows)

    def prune_node(
        self, split: SplitRule, children: Mapping[int, Subtree], rows: Chunks
    ) -> Routine[Subtree]:
        """Keep, replace or raise at a node whose children are pruned."""
        class_weights = np.sum([child.class_weights for child in children.values()], axis=0)
        leaf_errors = raised_errors = kernels.estimate_errors_as_leaf(class_weights, self._pruning)
        subtree_errors = sum(child.errors for child in children.values())
        nodes = _create_records(len(children))
        nodes["branch"][1:] = list(children)
        nodes["weight"][1:] = [child.class_weights.sum() for child in children.values()]
        heaviest = children[nodes["branch"][kernels.find_heaviest_root_child(nodes)]]
        others = (child.rows for child in children.values() if child is not heaviest)
        sent = tuple(chain.from_iterable(others)) if self._adds_rows else rows
        if heaviest.split:
            (raised_errors,) = yield [self._estimate_errors(heaviest, sent)]
        action = choose_pruning.py_func(leaf_errors, subtree_errors, raised_errors)
        if action == RAISE:
            (raised,) = yield [self._prune_again(heaviest, sent)]
            return raised
        if action == KEEP:
            return Subtree(class_weights, subtree_errors, rows, split, children)
        return Subtree(class_weights, leaf_errors, rows)

    def _send_to_children(
        self, subtree: Subtree, rows: Chunks
    ) -> Routine[dict[int, tuple[Subtree, Chunks]]]:
        context, children = self._context, subtree.children
        if subtree.name:
            name = next(context.names)
            task = partial(subtrees.split_subtree, self._chunk_store, subtree.name, name)
            (stored,) = yield [RowTask(task, subtree.node_count)]
            children = {branch: context.track(child) for branch, child in stored.items()}
        assert subtree.split
        branches = yield from context.partition(rows, subtree.split, children)
        return {
            branch: (children.get(branch) or self.create_leaf(()), chunks)
            for branch, chunks in branches.items()
        }

    def _estimate_errors(self, subtree: Subtree, sent: Chunks) -> Routine[float]:
        chunk_store = self._chunk_store
        if not sent:
            return subtree.errors * self._adds_rows
        if not subtree.split:
            own_weights = subtree.class_weights * self._adds_rows
            class_weights = own_weights + chunk_store.sum_class_weights(sent)
            return kernels.estimate_errors_as_leaf(class_weights, self._pruning)
        if subtree.name and count_rows(sent) <= chunk_store.subtree_rows:
            arguments = chunk_store, subtree.name, sent, self._confidence, self._adds_rows
            task = partial(subtrees.estimate_subtree_errors, *arguments)
            (errors,) = yield [RowTask(task, _ESTIMATION_PASSES * count_rows(sent))]
            return errors
        branches = (yield from self._send_to_children(subtree, sent)).values()
        child_errors = yield [self._estimate_errors(child, chunks) for child, chunks in branches]
        self._context.remove(chunk.name for _, chunks in branches for chunk in chunks)
        return sum(child_errors)

    def _prune_again(self, subtree: Subtree, sent: Chunks) -> Routine[Subtree]:
        if self._adds_rows and not sent:
            return subtree
        rows = subtree.rows + sent if self._adds_rows else sent
        if not (subtree.split and rows):
            return self.create_leaf(rows)
        if subtree.name and count_rows(rows) <= self._chunk_store.subtree_rows:
            arguments = subtree.name, rows, self._confidence, next(self._context.names)
            task = partial(subtrees.prune_subtree, self._chunk_store, *arguments)
            (pruned,) = yield [RowTask(task, count_rows(rows), is_long=True)]
            return self._context.track(pruned, rows)
        # The children of a stored subtree have no chunks of their own yet.
        branches = yield from self._send_to_children(subtree, rows if subtree.name else sent)
        pruned = yield [self._prune_again(child, chunks) for child, chunks in branches.values()]
        children = dict(zip(branches, pruned, strict=True))
        return (yield from self.prune_node(subtree.split, children, rows))


class LargeNodeGrower:
    """Grows as `grow_tree` does, and prunes each finished node at every confidence but None."""

    def __init__(
        self, context: TreeContext, min_leaf: float, confidences: Sequence[float | None]
    ) -> None:
        self._context, self._chunk_store = context, context.chunk_store
        self._min_leaf, self._confidences = min_leaf, confidences
        self._pruners = [
            LargeNodePruner(context, value) if value else None for value in confidences
        ]

    def grow_node(self, rows: Chunks, *, is_root: bool = False) -> Routine[GrownNode]:
        context, class_weights = self._context, self._chunk_store.sum_class_weights(rows)
        errors = class_weights.sum() - class_weights[kernels.find_leaf_class(class_weights)]
        if is_terminal.py_func(class_weights.sum(), errors, self._min_leaf):
            return self._create_leaf(rows, errors)
        if count_rows(rows) <= self._chunk_store.subtree_rows and not is_root:
            arguments = rows, self._min_leaf, self._confidences, next(context.names)
            task = partial(subtrees.grow_subtree, self._chunk_store, *arguments)
            ((errors, variants),) = yield [RowTask(task, count_rows(rows), is_long=True)]
            return GrownNode(errors, rows, [context.track(subtree, rows) for subtree in variants])
        split = yield from self._find_split(rows, class_weights, is_root)
        if split is None:
            return self._create_leaf(rows, errors)
        branches = yield from context.partition(rows, split)
        if not context.has_missing:  # The children's chunks then serve as this node's.
            context.remove(chunk.name for chunk in rows)
        grown = yield [self.grow_node(chunks) for chunks in branches.values()]
        if not context.has_missing:
            rows = tuple(chain.from_iterable(child.rows for child in grown))

        nodes = _create_records(len(grown))
        nodes["errors"] = [errors, *(child.errors for child in grown)]
        kernels.collapse_root(nodes)
        errors = float(nodes["errors"][0])
        if not nodes["n_children"][0]:
            return self._create_leaf(rows, errors)
        variants = []
        for index, pruner in enumerate(self._pruners):
            children = dict(zip(branches, (child.variants[index] for child in grown), strict=True))
            subtree = Subtree(class_weights, errors, rows, split, children)
            if pruner:
                (subtree,) = yield [pruner.prune_node(split, children, rows)]
            variants.append(subtree)
        return GrownNode(errors, rows, variants)

    def _create_leaf(self, rows: Chunks, errors: float) -> GrownNode:
        unpruned = Subtree(self._chunk_store.sum_class_weights(rows), errors, rows)
        variants = [pruner.create_leaf(rows) if pruner else unpruned for pruner in self._pruners]
        return GrownNode(errors, rows, variants)

    def _find_split(
        self, rows: Chunks, class_weights: NDArray[np.float64], is_root: bool
    ) -> Routine[SplitRule | None]:
        chunk_store = self._chunk_store
        write_run = partial(value_counts.write_sorted_run, chunk_store)
        runs = yield [
            RowTask(partial(write_run, batch, next(self._context.names)), count_rows(batch))
            for batch in chunk_store.iter_batches(rows)
        ]
        # Consecutive features share a task until their counts are as many as a batch's rows.
        offsets = np.sum([run.offsets for run in runs], axis=0)
        starts = np.unique(offsets[:-1] // chunk_store.batch_rows, return_index=True)[1].tolist()
        score = partial(value_counts.score_features, chunk_store, runs)
        arguments = class_weights, count_rows(rows), self._min_leaf, is_root
        scores = yield [
            RowTask(partial(score, range(start, stop), *arguments), offsets[stop] - offsets[start])
            for start, stop in pairwise([*starts, len(chunk_store.columns)])
        ]
        chunk_store.store.remove(*(run.name for run in runs))
        gains, ratios, bounds = np.concatenate(scores).T.copy()
        feature = kernels.choose_split_feature(chunk_store.columns, gains, ratios)
        if feature < 0:
            return None
        nodes = _create_records(2)
        nodes["feature"], nodes["threshold"] = feature, bounds[feature]
        value_counts.resolve_thresholds(chunk_store, nodes)
        return SplitRule(feature, nodes["threshold"][0], nodes["limit"][0])
