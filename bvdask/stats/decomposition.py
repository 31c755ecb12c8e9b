"""The lazy bias-variance decomposition of any selection of a cube."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bvdask.core.errors import UserError
from bvdask.core.schema import PROBABILITY
from bvdask.stats.bins import N_RANDOM_BINS
from bvdask.stats.jackknife import COVERS, JackknifeDesign, compute_replicates
from bvdask.stats.losses import METHODS, DecompositionMethod, Terms, resolve_method_name
from bvdask.stats.reductions import ReductionSpec
from bvdask.stats.selection import CubeSelection, Slices
from bvdask.stats.sufficient_statistics import MIN_PROBABILITY, Array

_MIN_PAIR_VARIANCE = 1e-10  # Below this, a ratio of variances is one of rounding errors.


@np.errstate(divide="ignore", invalid="ignore")
def derive_terms(sums: Array, done: Array, spec: ReductionSpec, independent: bool) -> Terms:
    """Derive each term over (*cells, slot) from sums over (*cells, row, slot)."""
    rows = np.moveaxis(np.where(done[..., None, None], sums, np.nan), -2, 0)
    means = dict(zip(spec.method.measure_names, rows[1:] / rows[0], strict=False))
    terms = spec.method.derive_terms(**means)
    terms["bias_share"] = terms["bias"] / terms["error"]
    if independent:
        variance = rows[-1] / rows[-2] if spec.has_pairs else np.full_like(rows[0], np.nan)
        if "pair_variance" in means:
            # Two models misjudge a large variance of log loss, but alike with and without overlap.
            scale = terms["variance"] / means["pair_variance"]
            variance = variance * np.where(means["pair_variance"] < _MIN_PAIR_VARIANCE, 1, scale)
        terms |= {"independent_bias": terms["error"] - variance, "independent_variance": variance}
    return terms


def add_intervals(terms: Terms, design: JackknifeDesign, method: DecompositionMethod) -> Terms:
    """Return the estimate of each of the replicated `terms`, followed by their bounds."""
    bounds: Terms = {}
    for name, replicates in terms.items():
        bounds |= design.compute_interval(name, replicates, method.get_domain(name))
    return {name: bounds.pop(name) for name in terms} | bounds


def _compute_variables(
    sums: Array,
    done: Array,
    fraction: Array,
    spec: ReductionSpec,
    independent: bool,
    **sampling: Any,
) -> Terms:
    counts = spec.get_counts(sums)
    if spec.by != "random":
        terms = derive_terms(sums, done, spec, independent)
    else:
        replicates = compute_replicates(sums)
        counts = counts.sum(axis=-1, keepdims=True)
        design = JackknifeDesign.from_weights(*spec.get_bin_totals(sums), fraction, **sampling)
        terms = derive_terms(replicates, done, spec, independent)
        terms = add_intervals(terms, design, spec.method)
        terms = {name: values[..., None] for name, values in terms.items()}
    return terms | {"instances": counts}


def _stack_variables(sums: Array, done: Array, fraction: Array, **options: Any) -> Array:
    return np.stack(list(_compute_variables(sums, done, fraction, **options).values()), axis=-2)


def _build_lazy_variables(sums: Any, done: Any, fraction: Array, **options: Any) -> dict:
    import dask.array as da  # A cube in memory does without it.

    spec = options["spec"]
    empty_sums = np.zeros((spec.n_rows, spec.count_slots(n_runs=1, n_instances=1)))
    names = list(_compute_variables(empty_sums, np.array(False), np.array(0), **options))
    cells = tuple(map(str, range(sums.ndim - 2)))
    stacked = da.blockwise(
        partial(_stack_variables, **options),
        (*cells, "row", "slot"),
        sums,
        (*cells, "row", "slot"),
        da.asarray(done).rechunk(sums.chunks[:-2]),
        cells,
        da.from_array(fraction, sums.chunks[:-2]),
        cells,
        adjust_chunks={"row": len(names)} | ({"slot": 1} if spec.by == "random" else {}),
        token="terms",
        align_arrays=False,
        dtype=float,
        meta=np.empty(0),
    )
    return {name: stacked[..., row, :] for row, name in enumerate(names)}


def _build_spec(
    selection: CubeSelection,
    method: DecompositionMethod,
    by: str | None,
    slices: Slices | None,
    intervals: bool,
    independent: bool,
) -> ReductionSpec:
    if by and intervals:
        raise UserError(
            f"Intervals are not given by {by}. Select the instances first, as in "
            "cube.isel(instance=cube.label.values == 0).bv.decompose(intervals=True)."
        )
    has_pairs = independent and selection.has_pairs(method)
    if intervals:
        return ReductionSpec(method, "random", N_RANDOM_BINS, has_pairs, selection.is_weighted)
    if slices:
        return ReductionSpec(method, "slice", len(slices.labels), has_pairs, selection.is_weighted)
    # An instance's own terms do not depend on its weight.
    return ReductionSpec(method, by, 1, has_pairs, selection.is_weighted and not by)


def _check_probabilities(selection: CubeSelection, name: str) -> None:
    if PROBABILITY not in selection.cube:
        raise UserError(
            f"{name!r} needs probabilities, and this cube has none. Run the study with "
            "scoring='neg_log_loss', or pass probabilities= to bvdask.from_predictions."
        )
    if not selection.has_all_classes():
        raise UserError(f"{name!r} needs every class. Do not select along class_code.")


def _check_pairs(selection: CubeSelection, method: DecompositionMethod) -> None:
    if not method.has_independent_terms:
        names = ", ".join(name for name, other in METHODS.items() if other.has_independent_terms)
        raise UserError(f"Only {names} have independent terms. Use one of them.")
    if selection.cube.sizes.get("probe") and not selection.has_pairs():
        raise UserError(
            "The independent terms need to know which instances were selected. Open the cube with "
            "bvdask.open_cube, select with isel or sel, and take no instance twice."
        )


def _label_variables(
    variables: Terms, selection: CubeSelection, by: str | None, slices: Slices | None
) -> xr.Dataset:
    cube, bin_dim = selection.cube, slices.dim if slices else "instance"
    if bin_dim in variables:
        raise UserError(f"by={by!r} is also the name of a term. Rename it with cube.rename.")
    dims = (*selection.cell_dims, bin_dim)
    terms = xr.Dataset({name: (dims, values) for name, values in variables.items()})
    if not slices and not (by and bin_dim in cube.dims):
        terms = terms.squeeze(bin_dim)
    terms = terms.transpose(bin_dim, ..., missing_dims="ignore")
    if by == "class":
        cube = cube.set_coords("class_name")
    elif slices:
        terms = terms.assign_coords({bin_dim: slices.labels})
    cube = cube.drop_dims(set(cube.dims) - set(terms.dims))
    return terms.assign_coords(cube.drop_vars(variables, errors="ignore").coords)


def decompose(
    cube: xr.Dataset,
    method: str | None = None,
    *,
    by: str | None = None,
    intervals: bool = False,
    independent: bool = False,
) -> xr.Dataset:
    """Split error into bias and variance, over the cube's runs and instances.

    The result is lazy if the cube is. An instance counts with the runs that tested it, provided
    that there are two. Unused runs are ignored, a cell is NaN unless all its other runs are done,
    and a single run gives only the error.
    Label noise counts as bias. Means are weighted by the cube's `sample_weight`.

    Parameters
    ----------
    cube : xarray.Dataset
        A cube, or any selection of one.
    method : str, optional
        `kohavi_wolpert` (the default), `domingos`, `webb`, `kong_dietterich` or `breiman`; for
        probabilities, `brier` or `log_loss`; for regression, `squared`.
    by : str, optional
        Report separately each "class" (the true one, along `class_code`), each "instance", or each
        of at most 1,000 values of a coordinate or variable along `instance`, which is read at once.
    intervals : bool
        Add `X_low` and `X_high`, each term's 95% confidence interval; see `bvdask.stats.COVERS`.
    independent : bool
        Add `independent_variance`, measured between models whose samples share no row, and
        `independent_bias`, the rest of the error. They are NaN where there is no such pair.

    Returns
    -------
    xarray.Dataset
        `error`, which is `bias` plus `variance`; the method's further terms; `bias_share`; and
        the numbers of `instances` counted and `left_out`.
    """
    selection = CubeSelection(cube)
    name = resolve_method_name(selection.task, method)
    definition = METHODS[name]
    if definition.response == PROBABILITY:
        _check_probabilities(selection, name)
    if independent:
        _check_pairs(selection, definition)
    slices = selection.encode_slices(by) if by and by != "instance" else None
    spec = _build_spec(selection, definition, by, slices, intervals, independent)
    sums, fraction = selection.compute_sums(spec, slices), selection.sample_fraction
    done = selection.get_done_mask(definition.response)
    options = {"spec": spec, "independent": independent}
    options |= {"protocol": selection.protocol, "grouped": "group" in cube}
    if not isinstance(sums, np.ndarray):
        variables = _build_lazy_variables(sums, done, fraction, **options)
    else:
        variables = _compute_variables(sums, np.asarray(done), fraction, **options)  # type: ignore[arg-type]

    n_selected: Any = 1 if by else selection.n_instances
    if slices:
        n_selected = np.bincount(slices.codes.astype(np.int32) + 1, minlength=spec.n_bins + 1)[1:]
    variables["instances"] = variables["instances"].astype(np.int64)
    variables["left_out"] = n_selected - variables["instances"]
    attrs: dict[str, Any] = {"method": name}
    if intervals:
        attrs["intervals"] = COVERS
    if "clipped_fraction" in variables:
        attrs["min_probability"] = MIN_PROBABILITY
    return _label_variables(variables, selection, by, slices).assign_attrs(attrs)
