"""Bootstrapped against plain ensembles, each at its selected grid candidate."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from bvdask import stats
from bvdask.core.schema import NO_CODE
from bvdask.papers.smith_windeatt_2009.published import BASES, TERMS

VARIANTS = {"bootstrapped": True, "plain": False}
_PARAMETERS = ["base", "capacity", "strength", "bootstrap"]


def select_finished_grids(summary: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return each finished grid's candidates at the largest size, and the other grids' names.

    The best of the candidates that happen to have finished need not be the best candidate.
    """
    rows = summary.reindex(columns=["dataset", "algorithm", "size", *TERMS, *_PARAMETERS])
    rows = rows[rows["base"].isin(BASES) & rows[_PARAMETERS].notna().all(axis=1)]
    rows = rows[rows["size"] == rows.groupby("dataset")["size"].transform("max")]
    rows = rows.astype({"capacity": float, "strength": float})
    rows["bootstrap"] = rows["bootstrap"].astype(str) == "True"  # Text, if an algorithm lacks it.
    excluded = []
    for (dataset, base), grid in rows.groupby(["dataset", "base"], sort=False):
        if grid["error"].isna().any() or grid["bootstrap"].nunique() < 2:
            excluded.append(f"{dataset} ({BASES[base]})")
            rows = rows.drop(grid.index)
    return rows, excluded


def select_on_test_error(candidates: pd.DataFrame) -> pd.DataFrame:
    """Return the candidate with the lowest error for each dataset, base and `bootstrap`."""
    best_rows = []
    for _, rows in candidates.groupby("dataset", sort=False):
        terms = xr.Dataset.from_dataframe(rows.set_index("algorithm")).set_coords(_PARAMETERS)
        best_rows.append(stats.best(terms, ["base", "bootstrap"]).to_dataframe().reset_index())
    return pd.concat(best_rows, ignore_index=True)


def select_on_other_runs(candidates: pd.DataFrame, cubes: Mapping[str, xr.Dataset]) -> pd.DataFrame:
    """Like `select_on_test_error`, but select each run's candidate on all the other runs."""
    results = []
    for dataset, rows in candidates.groupby("dataset", sort=False):
        rows = rows.reset_index(drop=True)
        names = ("prediction", "label", "status", "class_name", "sample_weight")
        cube = cubes[dataset][[name for name in names if name in cubes[dataset]]]
        cube = cube.sel(algorithm=rows["algorithm"].tolist(), size=rows["size"].iloc[0])
        is_wrong = (cube["prediction"] != cube["label"]) & (cube["prediction"] != NO_CODE)
        losses = is_wrong * cube["sample_weight"] if "sample_weight" in cube else is_wrong
        error_counts = losses.sum("instance").transpose("algorithm", "run").to_numpy()
        other_runs = pd.DataFrame(error_counts.sum(axis=1, keepdims=True) - error_counts)
        choices = other_runs.groupby([rows["base"], rows["bootstrap"]]).idxmin()
        selected = cube.drop_vars([name for name in cube.coords if "algorithm" in cube[name].dims])
        selected = selected.isel(algorithm=xr.Variable(("algorithm", "run"), choices.to_numpy()))
        terms = stats.decompose(selected).compute()
        # A single run has no others.
        values = {term: terms[term].values if choices.shape[1] > 1 else np.nan for term in TERMS}
        results.append(choices.index.to_frame(index=False).assign(dataset=dataset, **values))
    return pd.concat(results, ignore_index=True)


def pair_variants(selected: pd.DataFrame) -> pd.DataFrame:
    """Return `TERM_VARIANT` and the relative `TERM_change`, in percent, by dataset and base."""
    rows = selected.assign(**{term: 100 * selected[term] for term in TERMS})
    rows = rows.set_index(["dataset", "base"])
    columns = [name for name in (*TERMS, "capacity", "strength") if name in rows]
    variants = [
        rows.loc[rows["bootstrap"] == bootstrap, columns].add_suffix(f"_{variant}")
        for variant, bootstrap in VARIANTS.items()
    ]
    pairs = pd.concat(variants, axis=1).reset_index()
    for term in TERMS:
        pairs[f"{term}_change"] = _compute_change(*(pairs[f"{term}_{name}"] for name in VARIANTS))
    return pairs


def measure_overfitting(candidates: pd.DataFrame, pairs: pd.DataFrame) -> pd.Series:
    """Return the plain ensemble's rise in error from its best strength to its greatest, in percent.

    The capacity stays that of the lowest error.
    """
    plain = candidates[~candidates["bootstrap"]].sort_values("strength")
    final_errors = plain.groupby(["dataset", "base", "capacity"])["error"].last()
    keys = pd.MultiIndex.from_frame(pairs[["dataset", "base", "capacity_plain"]])
    return _compute_change(100 * final_errors.loc[keys].set_axis(pairs.index), pairs["error_plain"])


def average_changes(pairs: pd.DataFrame) -> pd.DataFrame:
    """Return each base's count of `datasets`, and each term's mean change over them."""
    changes = pairs.groupby("base")[[f"{term}_change" for term in TERMS]]
    means = changes.mean().set_axis(TERMS, axis=1).assign(datasets=changes.count()["error_change"])
    return means.loc[[base for base in BASES if base in means.index]]


def _compute_change(value: pd.Series, reference: pd.Series) -> pd.Series:
    return 100 * (value - reference) / reference.where(reference > 0)
