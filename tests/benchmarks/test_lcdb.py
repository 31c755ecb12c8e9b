import numpy as np
import pandas as pd

from benchmarks import lcdb


def test_lcdb_parts_are_disjoint_and_keep_variants_of_a_dataset_together(tmp_path):
    families = ["adult", "higgs", "fri", "letter", "mnist", "spambase", "covertype", "kr", "splice"]
    names = [name for family in families for name in (f"{family}_1", f"{family.title()}-2")]
    datasets = pd.DataFrame({"dataset": range(len(names)), "name": names})
    datasets.to_csv(tmp_path / "datasets.csv")
    # Each error is its family's index, which identifies the curve after the split.
    points = datasets.assign(
        learner="tree", size=32, error=datasets["dataset"] // 2, stderr=0.01, train_error=0
    )
    points.to_csv(tmp_path / "curves.csv.gz")
    held_out, fitting = (
        lcdb.read_curves(tmp_path, held_out).values[0, :, lcdb.STEPS_PER_DOUBLING]
        for held_out in (True, False)
    )
    assert 0 < len(held_out) < len(names)
    assert set(held_out).isdisjoint(fitting)
    assert sorted([*held_out, *fitting]) == np.repeat(range(len(families)), 2).tolist()
