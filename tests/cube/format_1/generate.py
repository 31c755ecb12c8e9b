"""The studies behind `cubes.zip`. Run this file with bvdask 9b83096 to write that archive again."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB

import bvdask

ARCHIVE = Path(__file__).with_name("cubes.zip")


class Threshold(ClassifierMixin, BaseEstimator):
    """A user's own class, which format 1 fingerprints by its bytecode."""

    def fit(self, X, y):
        self.classes_, self.threshold_ = np.unique(y), np.median(np.asarray(X)[:, 0])
        return self

    def predict(self, X):
        return self.classes_[(np.asarray(X)[:, 0] > self.threshold_).astype(int)]


def get_studies():
    """The arguments of `learning_curves` for each stored cube."""
    # NumPy keeps its raw bit streams between releases, unlike the methods of Generator.
    X = (np.random.PCG64(0).random_raw((90, 3)) >> 54) / 1024
    quantity = X[:, 0] + 0.5 * X[:, 2]
    labels = np.where(quantity > 0.75, "high", "low")
    frame = pd.DataFrame({"a": X[:, 0], "town": np.where(X[:, 1] > 0.5, "north", "south")})
    forest = RandomForestClassifier(3)
    grid = bvdask.grid(LogisticRegression(), C=[1.0, np.inf])
    studies = {
        "classification": {"algorithms": {"c45": "c45", "bayes": "naive_bayes"}, "X": frame},
        # 9b83096 put the indicators last, which changes a forest's random choices.
        "encoded": {
            "algorithms": {"forest": forest, "seeded": RandomForestClassifier(3, random_state=0)},
            "X": frame[["town", "a"]].assign(b=X[:, 2]),
        },
        "regression": {"algorithms": {"ridge": Ridge(2.0)}, "y": quantity, "protocol": "holdout"},
        "grid": {"algorithms": {"logistic": grid, "forest": forest}, "stratify": True},
        "groups": {
            "algorithms": {"bayes": GaussianNB(), "threshold": Threshold()},
            "groups": np.arange(90) // 3,
        },
    }
    common = {"X": X, "y": labels, "runs": 2, "sizes": [32, 16], "seed": 3, "progress": False}
    return {name: common | arguments for name, arguments in studies.items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for name, arguments in get_studies().items():
            out = Path(directory, "out", name)
            bvdask.learning_curves(**arguments, out=out)
            shutil.move(out / "data.zarr", Path(directory, "cubes", name, "data.zarr"))
        shutil.make_archive(str(ARCHIVE.with_suffix("")), "zip", Path(directory, "cubes"))
