"""Regenerates weka_answers.json: `python -m tests.stats.weka_oracle`, with Weka 3.6 and a JDK.

Weka's two tools run a classifier that prints each of its predictions, so that the same predictions
can be decomposed here.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

JAR = os.environ.get("WEKA_JAR", "/usr/share/java/weka.jar")
ANSWERS = Path(__file__).with_name("weka_answers.json")


def run_weka_tool(tool, directory):
    command = [
        "java",
        "-cp",
        f"{JAR}{os.pathsep}{directory}",
        "Recorder",
        tool,
        f"{directory}/rows.arff",
    ]
    votes, labels, terms = {}, {}, {}
    for kind, *values in map(str.split, subprocess.check_output(command, text=True).splitlines()):
        if kind == "vote":
            row, labels[values[0]], predictions = values
            votes[row] = votes.get(row, "") + predictions
        else:
            terms[values[0]] = float(values[1])
    return {"labels": "".join(labels.values()), "votes": " ".join(votes.values()), "terms": terms}


def main():
    rng = np.random.default_rng(0)
    header = (
        "@relation r\n@attribute row real\n@attribute lean real\n@attribute y {0,1,2,3}\n@data\n"
    )
    rows = "".join(f"{row},{rng.integers(3)},{rng.integers(3)}\n" for row in range(60))
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "rows.arff").write_text(header + rows)
        source = Path(__file__).with_name("Recorder.java")
        subprocess.run(["javac", "-cp", JAR, "-d", directory, source], check=True)
        answers = {
            tool: run_weka_tool(tool, directory) for tool in ("BVDecompose", "BVDecomposeSegCVSub")
        }
    ANSWERS.write_text(json.dumps(answers, indent=1) + "\n")


if __name__ == "__main__":
    main()
