"""Cubes for the statistics' tests, built without the engine."""

import numpy as np

from bvdask.cube import from_predictions

CLASSIFICATION_METHODS = ["kohavi_wolpert", "domingos", "webb", "kong_dietterich", "breiman"]


def make_noisy_cube(rates, sizes=(64,), runs=10, instances=300, classes=3, seed=0, **options):
    """Each algorithm misclassifies random instances, at its error rate for each size."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(instances) % classes)
    shape = (len(sizes), runs, instances)
    predictions = {
        name: np.where(
            rng.random(shape) < np.reshape(rate, (-1, 1, 1)),
            (y + rng.integers(1, classes, shape)) % classes,
            y,
        )
        for name, rate in rates.items()
    }
    return from_predictions(predictions, y, sizes=sizes, **options)


def add_independent_pairs(cube, probes, cross):
    """Add what the next fold's model predicts; `cross` is (probe, run, algorithm, size)."""
    dims = ("probe", "run", "algorithm", "size")
    return cube.assign(probe_instance=("probe", np.asarray(probes)), cross_prediction=(dims, cross))


def attach_references(cube, references, roles=("reference",), subject=""):
    """Return `cube` with `references` as its reference cube, as a study would set it."""
    names = references.algorithm.values
    references = references.assign_coords(
        role=("algorithm", list(roles)),
        spec=("algorithm", [f"spec of {name}" for name in names]),
        subject=("algorithm", [subject] * len(names)),
    )
    if "probability" in references:
        references = references.assign(has_probability=references.status == "done")
    cube = cube.copy()
    cube.encoding["references"] = references
    return cube


def add_cross_probabilities(cube, probes):
    """Use the previous run's responses as those of the next fold's model."""
    cross = cube.probability.isel(instance=probes).roll(run=1).values
    cube = add_independent_pairs(cube, probes, cross.argmax(axis=-1))
    return cube.assign(cross_probability=((*cube.cross_prediction.dims, "class_code"), cross))


def make_probability_cube(**options):
    """Two algorithms' random probabilities for 60 instances of 3 classes, at two sizes."""
    first, second = np.random.default_rng(0).dirichlet([1] * 3, (2, 2, 4, 60))
    probabilities = {"a": first, "b": second}
    predictions = {name: values.argmax(axis=-1) for name, values in probabilities.items()}
    cube = from_predictions(
        predictions, np.arange(60) % 3, sizes=[32, 64], probabilities=probabilities, **options
    )
    return add_cross_probabilities(cube, np.arange(0, 60, 3))
