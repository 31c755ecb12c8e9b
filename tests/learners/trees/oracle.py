"""Weka's answers, live or recorded. `python -m tests.learners.trees.oracle` records them anew."""

import hashlib
import json
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.base import clone

from bvdask.learners import C45Classifier, MultiBoostClassifier
from tests.learners.trees.tables import SHAPES, Problem, make_problem, make_random_problem

WEKA = Path(os.environ.get("WEKA_JAR", "/usr/share/java/weka.jar"))
RECORDED = Path(__file__).with_name("weka_answers.json")

J48 = "weka.classifiers.trees.J48"
VARIANTS = {
    J48: C45Classifier(),
    f"{J48} -U": C45Classifier(prune=False),
    f"{J48} -U -M 1": C45Classifier(prune=False, min_leaf=1),
    f"{J48} -C 0.0625 -M 5": C45Classifier(confidence=0.0625, min_leaf=5),
}
# One sub-committee of three: the part of MultiBoost that has no random weights.
BOOST = f"weka.classifiers.meta.MultiBoostAB -I 3 -C 1 -W {J48}"
ESTIMATORS = {**VARIANTS, BOOST: MultiBoostClassifier(n_estimators=3, restarts=False)}


class Case(NamedTuple):
    name: str
    problem: Problem
    command: str


def _format_result(size, predictions):
    return f"{size} {hashlib.sha256(np.array(predictions, '<i4').tobytes()).hexdigest()[:12]}"


def compute_our_results(cases):
    """For each case: the tree's size, and a digest of its prediction for every row."""
    results = {}
    for name, table, command in cases:
        model = table.fit(clone(ESTIMATORS[command]))
        results[name] = _format_result(
            0 if command == BOOST else model.n_nodes_, model.predict(table.X)
        )
    return results


def compute_weka_results(cases):
    """The same from Weka, in one Java process."""
    numbers = []
    for _, table, _ in cases:
        rows = np.column_stack([table.X, table.y])
        shape = [len(rows), table.n_train, rows.shape[1], *table.cardinalities, table.n_classes]
        numbers += [shape, table.weights, rows.ravel()]
    program = Path(__file__).with_name("Oracle.java")
    output = subprocess.run(
        ["java", "-Xss64m", "-cp", WEKA, program, *(case.command for case in cases)],
        input=np.concatenate(numbers).astype(">f8").tobytes(),
        stdout=subprocess.PIPE,
        check=True,
    ).stdout.decode()
    lines = [line.split()[1:] for line in output.splitlines() if line.startswith("answer ")]
    return {
        case.name: _format_result(size, predictions)
        for case, (size, *predictions) in zip(cases, lines, strict=True)
    }


def _make_variants(name, table):
    return [Case(name + command.removeprefix(J48), table, command) for command in VARIANTS]


def make_random_cases(seeds):
    return [
        case for seed in seeds for case in _make_variants(f"seed {seed}", make_random_problem(seed))
    ]


def make_shape_cases(name):
    return _make_variants(name, SHAPES[name]())


def make_boosting_cases(seeds):
    kinds = ["continuous", "rounded", 3, "few", 5, "continuous"]
    return [
        Case(f"boosting {seed}", make_problem(seed, 600, kinds, 3, missing=0.1 * (seed % 2)), BOOST)
        for seed in seeds
    ]


RECORDED_GROUPS = {
    "random": lambda: make_random_cases(range(100)),
    "branches all but empty": lambda: make_random_cases([270, 390]),
    # Not seed 6: two of its trees have equal votes, and rounding breaks Weka's ties.
    "boosting": lambda: make_boosting_cases(seed for seed in range(10) if seed != 6),
    **{name: lambda name=name: make_shape_cases(name) for name in SHAPES},
}

if __name__ == "__main__":
    cases = [case for group in RECORDED_GROUPS.values() for case in group()]
    RECORDED.write_text(json.dumps(compute_weka_results(cases), indent=0) + "\n")
