"""Compact a grown or pruned tree into breadth-first nodes and a routing table for prediction."""

import math
from typing import Any

from bvdask.learners.trees._jit import EPSILON, advance, as_pointers, entry_point, inlined
from bvdask.learners.trees._structures import LOW_BITS, find_majority_class

MAX_ROUTES_PER_CHILD = 24
"""A nominal split with more values than this per child uses binary search instead of routes."""


@inlined
def _count_routes(data: Any, node: Any) -> int:
    branches = data.columns[node.feature].cardinality or 2
    return branches if branches <= MAX_ROUTES_PER_CHILD * node.n_children else 0


@entry_point
def order_breadth_first(data: Any, nodes: Any, order: Any) -> tuple[int, int, int]:
    """Fill `order` with the reachable nodes; return (nodes, routes, tree size as J48 counts it)."""
    data = as_pointers(data)
    order[0], head, count, n_routes, j48_size = 0, 0, 1, 1, 1
    while head < count:
        node = nodes[order[head]]
        head += 1
        if node.n_children == 0:
            continue
        for child in range(node.n_children):
            order[count + child] = node.first_child + child
        gap = node.n_children
        while gap > 1:  # Shell sort by branch
            gap = gap // 3 + 1
            for position in range(count + gap, count + node.n_children):
                item, hole = order[position], position
                while hole - gap >= count and nodes[order[hole - gap]].branch > nodes[item].branch:
                    order[hole] = order[hole - gap]
                    hole -= gap
                order[hole] = item
        count += node.n_children
        n_routes += _count_routes(data, node)
        j48_size += data.columns[node.feature].cardinality or 2
    return count, n_routes, j48_size


@entry_point
def relink_and_build_routes(data: Any, tree: Any) -> None:
    """Relink the reordered nodes, replace branch ranks by category codes, and fill `routes`."""
    data, tree = as_pointers(data), as_pointers(tree)
    nodes, routes = tree.nodes, tree.routes
    n_nodes = n_routes = 1
    for index in range(len(nodes)):
        node = nodes[index]
        counts = advance(tree.counts, index * data.n_classes)
        node.label = find_majority_class(counts, data.n_classes, 1 / max(node.weight, EPSILON))
        node.first_child = n_nodes
        n_nodes += node.n_children
        if node.n_children and data.columns[node.feature].cardinality:
            node.limit = math.nan
            values = advance(data.values, data.columns[node.feature].value_offset)
            for child in range(node.first_child, n_nodes):
                nodes[child].branch = values[nodes[child].branch]

    routes[0].node, routes[0].label, head = 0, -1, 0
    while head < n_routes:
        route = routes[head]
        node = nodes[route.node]
        route.limit, route.first_child = math.nan, head
        head += 1
        if node.n_children == 0:
            route.label = node.label
        elif route.label < 0 and _count_routes(data, node):
            route.limit, route.feature, route.first_child = node.limit, node.feature, n_routes
            if data.columns[node.feature].cardinality == 2:
                route.limit = 0.5
            route.mask = LOW_BITS if math.isnan(route.limit) else 0
            n_routes += _count_routes(data, node)
            for branch in range(route.first_child, n_routes):  # empty ones predict as the parent
                routes[branch].node, routes[branch].label = route.node, node.label
            for child in range(node.first_child, node.first_child + node.n_children):
                if nodes[child].weight >= EPSILON:
                    branch = route.first_child + nodes[child].branch
                    routes[branch].node, routes[branch].label = child, -1
