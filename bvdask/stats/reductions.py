"""The reduction of one chunk of predictions to partial sums that add up across chunks.

Sums are (*cells, row, slot). Row 0 is the weight of the counted instances, and the next rows are a
method's weighted measures. With `sample_weight`, two more rows count the instances and sum their
squared weights. With independent pairs, the last two rows sum their weight and their variance.
A slot is a bin of instances. For the jackknife, more slots hold the leave-one-run-out sums of each
*partition*.
"""

import math
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from bvdask.core.ranges import iter_slices
from bvdask.core.schema import PROBABILITY
from bvdask.stats.bins import N_PARTITIONS, N_RANDOM_BINS, SortedBins, sum_by_partition
from bvdask.stats.losses import SINGLE_RUN_MEASURES, DecompositionMethod
from bvdask.stats.sufficient_statistics import Array, VoteCounts

# Class codes processed at once. Larger temporaries leave the CPU cache, and malloc returns them to
# the kernel after each block, which makes the reduction up to four times slower.
_BLOCK_SIZE = 2**18
_MAX_BLOCK_INSTANCES = 2**16  # With few runs, a block takes more cells, which share the binning.
_FLOAT_COST = 2  # The temporaries of a number or a probability, relative to those of a class code.
# Chosen by simulation (benchmarks/coverage.py): the share of a change in an instance's error that
# counts as variance, where too few predictions remain to measure it.
_VARIANCE_SHARE = 0.5


class ReductionSpec(NamedTuple):
    method: DecompositionMethod
    by: str | None
    """What a bin is: "slice", "instance", "random", or None for a single bin."""
    n_bins: int
    has_pairs: bool
    is_weighted: bool = False

    @property
    def n_rows(self) -> int:
        return 1 + len(self.method.measure_names) + 2 * self.is_weighted + 2 * self.has_pairs

    @property
    def response_dims(self) -> tuple[str, ...]:
        """The dimensions of one cell's responses."""
        has_classes = self.method.response == PROBABILITY
        return ("run", "class_code", "instance") if has_classes else ("run", "instance")

    def get_counts(self, sums: Array) -> Array:
        """Return the number of instances counted in each bin of `sums`."""
        row = 1 + len(self.method.measure_names) if self.is_weighted else 0
        return sums[..., row, : None if self.by == "instance" else self.n_bins]

    def get_bin_totals(self, sums: Array) -> tuple[Array, Array | None]:
        """Return the arguments of `CubeSelection.build_design`."""
        bins, row = sums[..., :N_RANDOM_BINS], 2 + len(self.method.measure_names)
        return bins[..., 0, :], bins[..., row, :] if self.is_weighted else None

    def count_slots(self, n_runs: int, n_instances: int) -> int:
        if self.by == "instance":
            return n_instances
        return self.n_bins + n_runs * N_PARTITIONS * (self.by == "random")


def _compute_measures(statistics: Any, method: DecompositionMethod, n_runs: int) -> list[Array]:
    measures = zip(method.measure_names, method.compute_measures(statistics), strict=True)
    # The variance of one run is undefined: NaN, not a plausible 0.
    return [
        values if n_runs >= 2 or name in SINGLE_RUN_MEASURES else np.full(values.shape, np.nan)
        for name, values in measures
    ]


def _compute_leave_out_measures(
    statistics: Any, measures: list[Array], method: DecompositionMethod, n_runs: int
) -> list[Array]:
    """Return the `measures` without each run in turn.

    An instance that is left with one prediction keeps the measures that need two. Dropping it would
    count the sampling of instances, which the bins measure already, as variance between runs.
    """
    remaining = statistics.leave_one_run_out()
    downdated = _compute_measures(remaining, method, n_runs - 1)
    is_single = remaining.n_predictions == 1
    if n_runs < 3 or not np.any(is_single):
        return downdated
    imputed = dict(zip(method.measure_names, measures, strict=True))
    if "variance" in imputed:
        error_change = downdated[0] - imputed["error"]
        imputed["variance"] = imputed["variance"] + _VARIANCE_SHARE * error_change
    return [
        values if name in SINGLE_RUN_MEASURES else np.where(is_single, imputed[name], values)
        for name, values in zip(method.measure_names, downdated, strict=True)
    ]


def _build_rows(measures: list[Array], is_counted: Any, weight: Array | None) -> list[Array]:
    """Return the weight of each counted instance, then each weighted measure; zero elsewhere."""
    if not np.all(is_counted):
        measures = [np.where(is_counted, measure, 0) for measure in measures]
    rows = [is_counted, *measures]
    if weight is not None:
        rows = [*(row * weight for row in rows), is_counted, is_counted * np.square(weight)]
    return [np.broadcast_to(row, measures[0].shape) for row in rows]


def _add_to_bins(sums: Array, values: Array, bins: Array | None) -> None:
    """Add `values` (cell, instance) to `sums` (cell, slot)."""
    if bins is None:
        # Row 0 is usually a broadcast scalar, and summing it would take a fifth of the time.
        is_constant = values.size and not values.strides[-1]
        sums[:, 0] += values[:, 0] * values.shape[-1] if is_constant else values.sum(axis=-1)
        return
    for cell_sums, cell_values in zip(sums, values, strict=True):
        cell_sums += np.bincount(bins, cell_values, len(cell_sums))


def _join_slots(by_bin: Array, without_run: Array) -> Array:
    """Lay out sums over (cell, bin) and (run, cell, bin) as the jackknife's (cell, slot)."""
    by_run = sum_by_partition(without_run).swapaxes(0, 1)
    return np.hstack([by_bin, by_run.reshape(len(by_bin), -1)])


def _take_instances(index: Array | slice, *arrays: Any) -> list[Any]:
    return [None if array is None else array[index] for array in arrays]


def _add_pairs(sums: Array, variance: Array, bins: Any, weight: Any, spec: ReductionSpec) -> None:
    """Add the `variance` (cell, run, probe) between independent models; NaN is no pair."""
    rows = _build_rows([variance], ~np.isnan(variance), weight)
    for row, values in zip((-2, -1), rows, strict=False):
        if spec.by == "random":
            sorted_bins = SortedBins(bins)
            by_run = sorted_bins.sum_by_bin(values.take(sorted_bins.order, axis=2)).swapaxes(0, 1)
            total = by_run.sum(axis=0)
            sums[:, row] += _join_slots(total, total - by_run)
        else:
            _add_to_bins(sums[:, row], values.sum(axis=1), bins)


def _add_block(
    sums: Array, block: Array, label: Array, bins: Any, weight: Any, spec: ReductionSpec
) -> None:
    """Add the measures of `block` (run, cell, ..., instance) to `sums` (cell, row, slot)."""
    statistics = spec.method.statistics(block, label)
    measures = _compute_measures(statistics, spec.method, len(block))
    is_counted = statistics.n_predictions >= min(2, len(block))
    for row, values in enumerate(_build_rows(measures, is_counted, weight)):
        if spec.by == "instance":
            sums[:, row] = values
        else:
            _add_to_bins(sums[:, row], values, bins)


def _sum_linear_measures(
    votes: VoteCounts, bins: SortedBins, method: DecompositionMethod, n_runs: int
) -> list[Array]:
    """Sum the rows by bin, from the measures of its mean counts: no prediction needs a float."""
    means = SimpleNamespace(
        n_predictions=votes.n_predictions,
        n_correct=bins.sum_by_bin(votes.n_correct) / bins.counts,
        squared_votes=bins.sum_by_bin(votes.squared_votes) / bins.counts,
    )
    measures = _compute_measures(means, method, n_runs)
    return [row * bins.counts for row in _build_rows(measures, bins.counts > 0, None)]


def _add_jackknife_block(
    sums: Array, block: Array, label: Array, bins: SortedBins, weight: Any, spec: ReductionSpec
) -> None:
    """`_add_block` with the leave-one-run-out slots. `label` and `weight` are in `bins.order`."""
    method, n_runs = spec.method, len(block)
    statistics = method.statistics(block.take(bins.order, axis=-1), label)
    if method.is_linear_in_votes and weight is None and np.isscalar(statistics.n_predictions):
        by_bin = _sum_linear_measures(statistics, bins, method, n_runs)
        without_run = _sum_linear_measures(statistics.leave_one_run_out(), bins, method, n_runs - 1)
    else:
        measures = _compute_measures(statistics, method, n_runs)
        remaining = _compute_leave_out_measures(statistics, measures, method, n_runs)
        is_counted = statistics.n_predictions >= min(2, n_runs)
        by_bin, without_run = (
            [bins.sum_by_bin(row) for row in _build_rows(each, is_counted, weight)]
            for each in (measures, remaining)
        )
    for row, values in enumerate(map(_join_slots, by_bin, without_run, strict=True)):
        sums[:, row] += values


@np.errstate(divide="ignore", invalid="ignore")
def reduce_chunk(
    response: Array,
    label: Array,
    start: Array,
    bins: Array | None,
    weight: Array | None,
    cross: Array | None,
    probes: Array | None,
    spec: ReductionSpec,
) -> Array:
    """Compute the partial sums of one chunk.

    `response` is (*cells, run, instance), with a class axis before the last for probabilities, and
    `start` holds the index of its first instance. `cross` has probes in place of instances, and
    `probes` holds each probe's instance index, or -1.
    """
    run_axis = -len(spec.response_dims)
    cell_shape = response.shape[:run_axis]
    response = response.reshape(math.prod(cell_shape), *response.shape[run_axis:])
    n_cells, n_runs, *class_shape, n_instances = response.shape
    sums = np.zeros((n_cells, spec.n_rows, spec.count_slots(n_runs, n_instances)))
    weight = None if weight is None else np.nan_to_num(weight.astype(float))
    n_values = n_runs * math.prod(class_shape) * (_FLOAT_COST if response.dtype.kind == "f" else 1)
    width = max(min(_BLOCK_SIZE // n_values, _MAX_BLOCK_INSTANCES, n_instances), 1)
    height = max(_BLOCK_SIZE // (n_values * width), 1)
    add_block: Any = _add_jackknife_block if spec.by == "random" else _add_block
    for rows in iter_slices(n_instances, width):
        block_label, block_bins, block_weight = _take_instances(rows, label, bins, weight)
        if spec.by == "random":
            block_bins = SortedBins(block_bins)
            block_label, block_weight = _take_instances(block_bins.order, block_label, block_weight)
        for cells in iter_slices(n_cells, height):
            block = response[cells, ..., rows].swapaxes(0, 1)
            block_sums = sums[cells, :, rows] if spec.by == "instance" else sums[cells]
            add_block(block_sums, block, block_label, block_bins, block_weight, spec)
    if cross is not None and probes is not None:
        in_chunk = np.flatnonzero((probes >= start[0]) & (probes < start[0] + n_instances))
        offsets = probes[in_chunk] - start[0]
        cross = cross.reshape(*response.shape[:-1], len(probes)).take(in_chunk, axis=-1)
        variance = spec.method.statistics.measure_pairs(response.take(offsets, axis=-1), cross)
        bins, weight = _take_instances(offsets, bins, weight)
        _add_pairs(sums, variance, offsets if spec.by == "instance" else bins, weight, spec)
    return sums.reshape(*cell_shape, *sums.shape[1:])


def reduce_used_runs(
    is_used: Array,
    response: Array,
    label: Array,
    start: Array,
    bins: Array | None,
    weight: Array | None,
    cross: Array | None,
    probes: Array | None,
    spec: ReductionSpec,
) -> Array:
    """`reduce_chunk` over the runs of each cell that `is_used`, which is (*cells, run).

    The leave-one-run-out slots of an unused run are NaN.
    """
    if is_used.all():
        return reduce_chunk(response, label, start, bins, weight, cross, probes, spec)
    *cell_shape, n_runs = is_used.shape
    sums = np.zeros((*cell_shape, spec.n_rows, spec.count_slots(n_runs, response.shape[-1])))
    for cell in map(tuple, np.argwhere(is_used.any(axis=-1))):
        runs = is_used[cell]
        has_slot = np.ones(sums.shape[-1], bool)
        if spec.by == "random":
            has_slot[spec.n_bins :] = np.repeat(runs, N_PARTITIONS)
        cell_cross = None if cross is None else cross[cell][runs]
        sums[cell][:, ~has_slot] = np.nan
        sums[cell][:, has_slot] = reduce_chunk(
            response[cell][runs], label, start, bins, weight, cell_cross, probes, spec
        )
    return sums
