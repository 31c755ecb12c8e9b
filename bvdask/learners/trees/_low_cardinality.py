"""Score low-cardinality features eight at a time, *packed* one to a SIMD lane.

Alone, such a feature would leave most lanes empty. A pack has one vector for each value except the
mode. Its features have no missing values and one candidate split each: they are nominal or binary.
"""

from typing import Any

from bvdask.learners.trees import _simd as simd
from bvdask.learners.trees._information_gain import NodeStats, consume_bins, set_gain_ratio
from bvdask.learners.trees._jit import EPSILON, advance, inlined, internal, prevent_inlining
from bvdask.learners.trees._simd import LANES
from bvdask.learners.trees._structures import NO_SPLIT

MAX_PACKED_VALUES = 4
"""The largest cardinality of a packed nominal feature."""


@inlined
def _fill_mode_bins(data: Any, splitter: Any, slot: int, n_present: int, n_rows: int) -> bool:
    """Write the pack's mode bins to the first slots; False if every row has the mode."""
    zero, n_mode_rows = simd.splat(0.0), simd.splat(float(n_rows))
    for vector in range(slot, slot + data.pack_slots, LANES):
        n_mode_rows = n_mode_rows - simd.load(splitter.occupancy, vector)
        simd.store(splitter.occupancy, vector, zero)
    if not simd.any_gt(simd.splat(float(n_rows)), n_mode_rows):
        return False
    for label in range(n_present):
        histogram = advance(splitter.histogram, label * data.n_slots)
        weight = simd.splat(splitter.totals[label])
        for vector in range(slot, slot + data.pack_slots, LANES):
            weight = weight - simd.load(histogram, vector)
        simd.store(histogram, 0, simd.where_gt(n_mode_rows, zero, weight))
    return True


@internal
def score_packed_features(
    data: Any,
    splitter: Any,
    n_present: int,
    n_rows: int,
    stats: NodeStats,
    node_xlogx: float,
    min_leaf: float,
) -> None:
    """Fill `gains` and `ratios` for the packed features; `node_xlogx` is xlogx(node weight)."""
    prevent_inlining()
    lanes = splitter.scratch
    for first in range(0, data.n_packed, LANES):
        features, n_lanes = advance(data.feature_order, first), min(LANES, data.n_packed - first)
        slot = data.columns[features[0]].slot
        if not _fill_mode_bins(data, splitter, slot, n_present, n_rows):
            for lane in range(n_lanes):
                splitter.gains[features[lane]] = NO_SPLIT
            continue
        size_terms = terms = n_branches = n_sides = simd.splat(0.0)
        for vector in range(slot - LANES, slot + data.pack_slots, LANES):
            histogram = advance(splitter.histogram, vector if vector >= slot else 0)
            size, terms = consume_bins(histogram, data.n_slots, n_present, terms)
            size_terms = simd.add_xlogx(size_terms, size)
            n_branches = n_branches + simd.indicator_gt(size, min_leaf - EPSILON)
            n_sides = n_sides + simd.indicator_gt(size, stats.min_side - EPSILON)
        simd.store(lanes, 0, simd.splat(stats.information) - (size_terms - terms))
        simd.store(lanes, LANES, simd.splat(node_xlogx) - size_terms)
        simd.store(lanes, 2 * LANES, n_sides)
        simd.store(lanes, 3 * LANES, n_branches)
        for lane in range(n_lanes):
            feature, gain, split_info = features[lane], lanes[lane], lanes[LANES + lane]
            nominal = data.columns[feature].cardinality > 0
            valid = lanes[(2 + nominal) * LANES + lane] >= 2
            set_gain_ratio(splitter, feature, nominal, valid, gain, split_info, stats, stats.weight)
