"""Print the measured and the estimated memory of one family's fit; run in a process of its own."""

import pickle
import re
import sys
from pathlib import Path

from bvdask.core.family import TrainSize
from bvdask.datasets import generate_waveform
from bvdask.learners import C45Classifier, MultiBoostClassifier
from tests.learners.trees.tables import make_problem

TABLES = {
    "numeric": lambda: make_problem(0, 30_000, ["continuous"] * 12, noise=0.3).to_sample(),
    "nominal noise": lambda: make_problem(0, 30_000, [3, 2, 5, 12] * 3, noise=5).to_sample(),
    "many classes": lambda: make_problem(
        0, 3000, ["continuous", 40, "few"], 200, noise=0.1
    ).to_sample(),
    "half missing": lambda: make_problem(0, 8000, ["continuous", 4] * 4, missing=0.5).to_sample(),
    "short integers": lambda: generate_waveform(150_000),
}


def _read_status_bytes(name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


if __name__ == "__main__":
    members = [C45Classifier(), C45Classifier(prune=False, min_leaf=1), MultiBoostClassifier(4)]
    family, sample = members[0].study_family(), TABLES[sys.argv[1]]()
    next(family.fit(members, sample, [TrainSize(32, 0)]))  # loads the kernels
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _read_status_bytes("VmRSS")
    models = next(family.fit(members, sample, [TrainSize(len(sample), 0)]))
    estimate = family.footprint(members, sample.X.layout, len(sample.classes), len(sample))
    print(
        _read_status_bytes("VmHWM") - before,
        sum(estimate),
        len(pickle.dumps(models)),
        estimate.models,
    )
