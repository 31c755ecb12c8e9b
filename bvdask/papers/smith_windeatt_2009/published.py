"""The numbers that the paper prints."""

import pandas as pd

BASES = {"mlp": "MLP", "gaussian": "Gaussian SVM", "polynomial": "polynomial SVM"}
"""The values of the `base` coordinate, in the paper's order, and their names in prose."""
TERMS = ["error", "bias", "variance"]

# The lowest error over each base's grid in percent, with bootstrapping and then without.
_TABLE_2 = {
    "dermatology": ((3.3, 4.8), (2.9, 2.9), (2.8, 3.2)),
    "ecoli": ((16.8, 18.3), (15.1, 15.0), (15.7, 16.0)),
    "glass": ((36.2, 36.8), (35.5, 35.3), (37.2, 38.0)),
    "iris": ((4.8, 5.1), (5.0, 5.7), (5.5, 5.3)),
    "segment": ((4.0, 4.0), (5.7, 5.7), (5.7, 6.1)),
    "soybean": ((9.7, 9.3), (8.4, 7.8), (8.3, 8.2)),
    "thyroid": ((2.7, 2.6), (2.7, 2.8), (2.9, 3.4)),
    "vehicle": ((20.9, 22.1), (22.1, 22.2), (23.1, 23.5)),
    "vowel": ((23.2, 21.3), (21.3, 20.9), (26.4, 25.9)),
    "waveform-40": ((14.9, 16.7), (14.3, 14.4), (14.4, 14.5)),
    "yeast": ((41.9, 41.4), (41.2, 41.1), (42.0, 42.0)),
}
DATASETS = list(_TABLE_2)
TABLE_2 = pd.DataFrame(
    [
        (dataset, base, *errors)
        for dataset, row in _TABLE_2.items()
        for base, errors in zip(BASES, row, strict=True)
    ],
    columns=["dataset", "base", "paper_bootstrapped", "paper_plain"],
)

TABLE_3 = pd.DataFrame(
    [(-4.22, 4.12, -11.05), (-0.36, 5.44, -6.18), (-2.78, 1.77, -6.38)], list(BASES), TERMS
)
"""The mean over datasets of 100 (bootstrapped - plain) / plain."""
