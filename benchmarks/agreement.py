"""The learning curves of the three C4.5 variants against those of Weka's J48."""

import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.harness import create_parser, publish_tables, run_study

METHOD = """
Absolute differences from 1,024 rows up, over `c45`, `c45_unpruned` and `c45_unpruned_m1`.
`benchmarks/peers/weka_curves.csv` holds an independent run of the same protocol with Weka 3.6.14
(`J48`, `-U`, `-U -M 1`; 10 runs of three folds). It drew its own samples, so the two differ by
sampling noise.
"""
TERMS = ["error", "bias", "variance"]


def main() -> None:
    toy = create_parser(__doc__).parse_args().toy
    weka = pd.read_csv(Path(__file__).parent / "peers/weka_curves.csv", index_col=[0, 1, 2])
    data, sizes = weka.index.unique("dataset"), []
    if toy:
        data, sizes = ["adult"], ["--sizes", 16384]
    with tempfile.TemporaryDirectory() as out:
        algorithms = weka.index.unique("algorithm")
        run_study("--data", *data, "--algorithms", *algorithms, *sizes, "--out", out)
        ours = pd.read_csv(Path(out, "summary.csv"), index_col=[0, 1, 2]).query("size >= 1024")
    differences = (ours[TERMS] - weka.loc[ours.index, TERMS]).abs()
    rows = [
        {"Dataset": name, "Points": len(group)}
        | {
            f"{term}, {aggregate}": f"{group[term].agg(aggregate):.4f}"
            for term in TERMS
            for aggregate in ("mean", "max")
        }
        for name, group in [*differences.groupby("dataset"), ("all", differences)]
    ]
    publish_tables("agreement", "Agreement with Weka's curves", METHOD, rows, toy=toy)


if __name__ == "__main__":
    main()
