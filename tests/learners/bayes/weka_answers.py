"""What Weka 3.6.14's `NaiveBayes -D` answers on seeded tables.

`python -m tests.learners.bayes.weka_answers` stores them again; it needs Debian's `weka` package.
"""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tests.learners.bayes.tables import make_sample

JAR = Path("/usr/share/java/weka.jar")
INSTALLED = JAR.exists() and shutil.which("java") is not None
STORED = Path(__file__).with_name("weka_answers.csv")
SEEDS = range(8)
N_TESTED, N_CLASSES = 25, 4


def make_case(seed):
    """Training and test rows: 10 to 2,000 of the first, with many ties or few."""
    size = [10, 60, 400, 2000][seed % 4]
    sample = make_sample(seed, size + N_TESTED, [0, 0, 3, 5, 0, 0], N_CLASSES, 0.2, seed % 3)
    return sample[:size], sample[size:]


def _write_arff(sample, path):
    counts = [*sample.X.layout.cardinalities, len(sample.classes)]
    types = ["{" + ",".join(map(str, range(n))) + "}" if n else "numeric" for n in counts]
    header = [
        "@relation r",
        *(f"@attribute a{index} {type_name}" for index, type_name in enumerate(types)),
        "@data",
    ]
    rows = [",".join(f"{x:.17g}" for x in row) for row in np.c_[sample.X.matrix, sample.y]]
    if sample.weights is not None:
        rows = [f"{row},{{{weight}}}" for row, weight in zip(rows, sample.weights, strict=True)]
    path.write_text("\n".join(header + [row.replace("nan", "?") for row in rows]) + "\n")
    return path


def run_weka(train, test):
    """Weka's (row, class) probabilities, which it prints to three decimals."""
    with tempfile.TemporaryDirectory() as directory:
        files = [
            "-t",
            _write_arff(train, Path(directory, "a.arff")),
            "-T",
            _write_arff(test, Path(directory, "b.arff")),
        ]
        command = ["java", "-cp", JAR, "weka.classifiers.bayes.NaiveBayes", "-D", *files]
        text = subprocess.check_output([*command, "-p", "0", "-distribution"], text=True)
    return np.loadtxt(re.findall(r"[\d.]+(?:,[\d.]+)+", text.replace("*", "")), delimiter=",")


def load_stored(seed):
    return np.loadtxt(STORED, delimiter=",").reshape(len(SEEDS), N_TESTED, N_CLASSES)[seed]


if __name__ == "__main__":
    np.savetxt(STORED, [run_weka(*make_case(seed)).ravel() for seed in SEEDS], "%g", ",")
