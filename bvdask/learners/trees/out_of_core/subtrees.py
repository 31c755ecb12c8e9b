"""Tasks on a subtree whose rows fit in memory. They run the kernels of an in-memory fit."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bvdask.learners.trees._large_nodes import estimate_errors_with_rows
from bvdask.learners.trees._rank_encoding import encode_ranks, wrap_matrix
from bvdask.learners.trees._structures import NODE
from bvdask.learners.trees.ensemble import TreeEnsemble
from bvdask.learners.trees.out_of_core.chunks import Chunks, ChunkStore
from bvdask.learners.trees.out_of_core.value_counts import resolve_thresholds, wrap_no_rows
from bvdask.learners.trees.runner import (
    KernelRunner,
    RawTree,
    compact_tree,
    create_pruning_confidence,
)


class SplitRule(NamedTuple):
    feature: int
    threshold: float
    limit: float


class Subtree(NamedTuple):
    """A leaf, a subtree that is stored under `name`, or a large node with its children."""

    class_weights: NDArray[np.float64]
    errors: float  # as `NODE`'s
    rows: Chunks = ()
    split: SplitRule | None = None
    children: Mapping[int, Subtree] = {}
    name: str = ""
    node_count: int = 1  # in the store


def _write_subtree(chunk_store: ChunkStore, tree: TreeEnsemble, name: str) -> Subtree:
    nodes, counts = tree.trees.nodes, tree.trees.counts
    root, leaf = nodes[0], Subtree(counts[0].copy(), float(nodes[0]["errors"]))
    if len(nodes) == 1:
        return leaf
    nodes["cut_rank"] = 0  # Rows without ranks have their branch as a key.
    chunk_store.store.write(name, (nodes.view(np.uint8), counts))
    split = SplitRule(*root[list(SplitRule._fields)].item())
    return leaf._replace(split=split, name=name, node_count=len(nodes))


def read_subtree(chunk_store: ChunkStore, name: str) -> RawTree:
    nodes, counts = chunk_store.store.read(name)
    return RawTree(nodes.view(NODE), counts)


def grow_subtree(
    chunk_store: ChunkStore,
    chunks: Chunks,
    min_leaf: float,
    confidences: Sequence[float | None],
    name: str,
) -> tuple[float, list[Subtree]]:
    """Return the grown subtree's training errors, and it pruned at each confidence, or not."""
    rows = chunk_store.read_rows(chunks)
    data = encode_ranks(rows.X.matrix, rows.y, chunk_store.n_classes, chunk_store.columns.copy())
    weights, runner = rows.weights, KernelRunner(data)
    del rows
    grown = runner.grow(weights, min_leaf)
    for feature, indices in resolve_thresholds(chunk_store, grown.nodes).items():
        column = data.columns[feature]
        values = data.values[column["value_offset"] :][: column["n_values"]]
        grown.nodes["cut_rank"][indices] = (
            values.searchsorted(grown.nodes["limit"][indices], "right") - 1
        )
    subtrees = []
    for index, confidence in enumerate(confidences):
        tree = runner.prune(grown, weights, confidence) if confidence else compact_tree(data, grown)
        subtrees.append(_write_subtree(chunk_store, tree, f"{name}-{index}"))
    return float(grown.nodes["errors"][0]), subtrees


def _load_runner(chunk_store: ChunkStore, chunks: Chunks) -> tuple[KernelRunner, Any]:
    rows = chunk_store.read_rows(chunks)
    data = wrap_matrix(rows.X.matrix, rows.y, chunk_store.n_classes, chunk_store.columns)
    return KernelRunner(data), rows.weights


def prune_subtree(
    chunk_store: ChunkStore, source: str, chunks: Chunks, confidence: float, name: str
) -> Subtree:
    """Prune a stored subtree again, with `chunks` as all its rows."""
    runner, weights = _load_runner(chunk_store, chunks)
    tree = runner.prune(read_subtree(chunk_store, source), weights, confidence)
    return _write_subtree(chunk_store, tree, name)


def estimate_subtree_errors(
    chunk_store: ChunkStore, source: str, chunks: Chunks, confidence: float, adds_rows: bool
) -> float:
    """Estimate a stored subtree's errors with `chunks` added to its rows, or instead of them."""
    runner, weights = _load_runner(chunk_store, chunks)
    nodes, counts = read_subtree(chunk_store, source)
    nodes["whole_weight"] = nodes["weight"] * adds_rows
    buffers: dict[str, Any] = {"nodes": nodes, "whole_counts": counts * adds_rows}
    pruning = create_pruning_confidence(confidence)
    return runner.run_with_capacity(
        lambda work: estimate_errors_with_rows(
            runner.data, work._replace(**buffers), weights, pruning
        )
    )


def split_subtree(chunk_store: ChunkStore, source: str, name: str) -> dict[int, Subtree]:
    """Store each child of a stored subtree as a subtree of its own; return them by branch."""
    raw, data, children = read_subtree(chunk_store, source), wrap_no_rows(chunk_store), {}
    for child in range(1, 1 + raw.nodes["n_children"][0]):
        raw.nodes[0], raw.counts[0] = raw.nodes[child], raw.counts[child]
        subtree = _write_subtree(chunk_store, compact_tree(data, raw), f"{name}-{child}")
        children[int(raw.nodes["branch"][child])] = subtree
    return children
