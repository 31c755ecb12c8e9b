"""Which cubes a study loads into memory."""

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier

import bvdask


@pytest.mark.parametrize(("row_count", "is_loaded"), [(1000, True), (3_000_000, False)])
def test_a_cube_of_one_cell_is_loaded_only_if_it_has_few_instances(row_count, is_loaded):
    # The larger cube stores about 10 MB, but its statistics need 140 MB if it is loaded.
    y = np.arange(row_count, dtype=np.int8) % 2
    options = {"protocol": "holdout", "stratify": False, "sizes": [32], "runs": 1}
    cube = bvdask.learning_curves(DummyClassifier(), y[:, None], y, executor="serial", **options)
    assert (cube["prediction"].chunks is None) == is_loaded
