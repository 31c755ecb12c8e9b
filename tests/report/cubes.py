"""Synthetic cubes in the shapes that a report must handle, built without the engine."""

from itertools import product

import numpy as np
from scipy.special import expit

from bvdask.core import schema
from bvdask.cube import from_predictions

# The share of rows that every model gets wrong, and the random error rate at training size 32.
LEARNERS = {
    "naive_bayes": (0.2, 0.06),
    "c45": (0.1, 0.3),
    "c45_unpruned": (0.095, 0.36),
    "c45_unpruned_m1": (0.09, 0.42),
    "multiboost": (0.08, 0.25),
}
HOSTILE_NAMES = [
    "<script>alert(1)</script><img src=x onerror=alert(2)>",
    "_$\\frac{a$ & 50% #1",
    "=SUM(1,2)",
    "决策树 дерево شجرة पेड़",
    "[red]\x1b[31m\r=1 " + "a very long name " * 12,
]


def create_cube(
    learners=LEARNERS, sizes=(32, 64, 128, 256), *, name="data", rows=600, runs=4, seed=0
):
    rng = np.random.default_rng(seed)
    y, difficulty = rng.integers(3, size=rows), rng.random(rows) * (1 + seed % 3 / 2)
    shrink = (np.reshape(sizes, (-1, 1, 1)) / min(sizes)) ** -0.35

    def predict(bias_rate, variance_rate):
        shape = (len(sizes), runs, rows)
        errors = (rng.random(shape) < variance_rate * shrink) * rng.integers(1, 3, shape)
        return (y + (difficulty < bias_rate) + errors) % 3

    result, replicate = (
        from_predictions({key: predict(*rates) for key, rates in learners.items()}, y, sizes=sizes)
        for _ in range(2)
    )
    cross = replicate["prediction"].values.copy()
    cross[..., -1] = schema.NO_CODE
    cost = np.outer(rng.lognormal(-12, 1, len(learners)), sizes)
    return result.assign(
        cross_prediction=(("probe", *schema.CELL), cross),
        probe_instance=("probe", np.arange(rows)),
        status=result["status"].astype(object),
        reason=(schema.CELL, np.full(result["status"].shape, "", object)),
        fit_seconds=(("run", "fold", "algorithm", "size"), np.tile(cost, (runs, 3, 1, 1))),
    ).assign_attrs(
        dataset=name,
        target="class",
        seed=0,
        protocol={"name": "kfold", "folds": 3, "train_fraction": None, "stratify": False},
        algorithms={key: {"description": f"Learner({key!r})"} for key in learners},
        versions={"bvdask": "0.1.0", "numpy": np.__version__},
        command="python -m bvdask.study learning_curves",
    )


def create_probability_cube(sizes=(32, 64, 128, 256)):
    """`sharp` orders the rows better than `calibrated`, and has the worse log loss."""
    rng = np.random.default_rng(0)
    logits = rng.normal(-1, 1.5, 400)
    y = (rng.random(400) < expit(logits)).astype(int)
    noise = rng.normal(size=(len(sizes), 3, 400)) * np.reshape(sizes, (-1, 1, 1)) ** -0.5
    positive = {"calibrated": expit(logits + 15 * noise), "sharp": expit(4 * (logits + 4 * noise))}
    return from_predictions(
        {name: (values > 0.5).astype(int) for name, values in positive.items()},
        y,
        sizes=sizes,
        probabilities={name: np.stack([1 - p, p], axis=-1) for name, p in positive.items()},
    )


def create_quantile_cube():
    """Estimates of the mean and the 0.9 quantile, as a grid. Squared error favours the first."""
    rng = np.random.default_rng(0)
    y, sizes = rng.exponential(size=400), [32, 64, 128, 256]
    noise = rng.normal(size=(4, 3, 400)) * np.reshape(sizes, (-1, 1, 1)) ** -0.5
    cube = from_predictions({"mean": 1 + noise, "quantile": np.log(10) + noise}, y, sizes=sizes)
    return cube.assign_coords(grid=("algorithm", ["model"] * 2), score=("algorithm", [1, 2]))


def set_status(result, status, reason="", **cells):
    result = result.copy(deep=True)
    result["status"].loc[cells], result["reason"].loc[cells] = status, reason
    return result


def create_grid_cube(grids, size=100, **options):
    """`grids` maps a grid's name to its values of capacity and strength."""
    cells = [
        (grid, *cell) for grid, axes in grids.items() for cell in product(*axes, [False, True])
    ]
    learners = {
        f"{grid}[capacity={capacity},strength={strength},bootstrap={bootstrap}]": (
            0.1 + 0.3 / (1 + strength * capacity),
            0.03 * np.log1p(strength * capacity) / (1 + bootstrap),
        )
        for grid, capacity, strength, bootstrap in cells
    }
    names = ("grid", "capacity", "strength", "bootstrap")
    columns = zip(names, zip(*cells, strict=True), strict=True)
    coordinates = {name: ("algorithm", list(values)) for name, values in columns}
    return create_cube(learners, [size], **options).assign_coords(coordinates)


def create_hostile_cubes():
    result = create_cube(dict(zip(HOSTILE_NAMES, LEARNERS.values(), strict=True)))
    result = set_status(
        result, schema.FAILED, HOSTILE_NAMES[0], algorithm=HOSTILE_NAMES[2], size=256, run=0
    )
    result = result.assign_coords(
        grid=("algorithm", [f"../{HOSTILE_NAMES[1]}"] * 5), **{"$x_": ("algorithm", HOSTILE_NAMES)}
    )
    command = f"bvdask study {HOSTILE_NAMES[0]} --out s3://key:hunter2@bucket/x"
    return {
        HOSTILE_NAMES[0] + HOSTILE_NAMES[1]: result.assign_attrs(
            target=HOSTILE_NAMES[0], command=command
        )
    }
