"""Format a tree as text, with the user's feature names, categories and labels."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bvdask.learners.trees._jit import EPSILON
from bvdask.learners.trees._predict import TreeArrays


def _format_weight(weight: float) -> str:
    return f"{weight:.2f}".rstrip("0").rstrip(".")


def format_tree(
    tree: TreeArrays, names: Sequence[str], categories: Mapping[int, Any], classes: Any
) -> Iterator[str]:
    """Yield one line per branch; a leaf ends with its class, weight and misclassified weight."""
    nodes = tree.nodes

    def format_leaf(index: int) -> str:
        label, weight = nodes["label"][index], nodes["weight"][index]
        errors = weight - tree.counts[index, label]
        suffix = f"/{_format_weight(errors)}" if errors >= EPSILON else ""
        return f"{classes[label]} ({_format_weight(weight)}{suffix})"

    def format_branches(index: int, depth: int) -> list[tuple[int, int | None, str]]:
        node = nodes[index]
        name, values = names[node["feature"]], categories.get(node["feature"])
        lines: list[tuple[int, int | None, str]] = []
        for child in range(node["first_child"], node["first_child"] + node["n_children"]):
            branch = nodes["branch"][child]
            if nodes["weight"][child] < EPSILON:
                continue
            if values is None:
                threshold = str(node["threshold"]).removesuffix(".0")
                lines.append((depth, child, f"{name} {'>' if branch else '<='} {threshold}"))
            else:
                lines.append((depth, child, f"{name} = {values[branch]}"))
        if len(lines) < (2 if values is None else len(values)):
            lines.append((depth, None, f"any other {name}: {classes[node['label']]} (0)"))
        return lines[::-1]

    if not nodes["n_children"][0]:
        yield format_leaf(0)
        return
    pending = format_branches(0, 0)
    while pending:
        depth, index, text = pending.pop()
        if index is not None and nodes["n_children"][index]:
            pending += format_branches(index, depth + 1)
        elif index is not None:
            text += f": {format_leaf(index)}"
        yield "|   " * depth + text
