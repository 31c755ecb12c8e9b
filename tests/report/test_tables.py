import csv
import io

import pandas as pd
import pytest

from bvdask.report.study_tables import _build_unfinished_table
from bvdask.report.tables import format_csv, format_latex
from tests.report.cubes import HOSTILE_NAMES


def parse_csv(content):
    return list(csv.reader(io.StringIO(content.decode(), newline="")))


@pytest.mark.parametrize("name", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "  =1", "-1\n=2"])
def test_a_formula_stays_text_in_a_cell_and_in_the_header(name):
    frame = pd.DataFrame({name: [name], "mixed": pd.Series([name], dtype=object), "bias": -0.5})
    assert parse_csv(format_csv(frame)) == [
        [f"'{name}", "mixed", "bias"],
        [f"'{name}", f"'{name}", "-0.5"],
    ]


@pytest.mark.parametrize("name", ["c45", "-1", "-1.5e-3", "a=b", 'say "a, b"', "决策树"])
def test_other_text_is_unchanged(name):
    assert parse_csv(format_csv(pd.DataFrame({"name": [name]}))) == [["name"], [name]]


def test_latex_is_escaped_and_numbers_are_set_right():
    frame = pd.DataFrame(
        {"a_b": [r"\input{x} 5% & $#", "[1]--~^<|>"], "n": [1234, 5], "p": [0.5, None]}
    )
    assert format_latex(frame).decode().splitlines() == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"a\_b & n & p \\",
        r"\midrule",
        r"\textbackslash{}input\{x\} 5\% \& \$\# & 1,234 & 0.5 \\",
        r"{[}1]-{}-\textasciitilde{}\textasciicircum{}"
        r"\textless{}\textbar{}\textgreater{} & 5 & – \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_no_file_of_a_hostile_study_holds_a_formula_or_a_password(hostile_report):
    assert [path.name for path in hostile_report.out.parent.iterdir()] == ["out"]
    assert sorted(
        {
            row[1]
            for row in parse_csv((hostile_report.out / "summary.csv").read_bytes())
            if HOSTILE_NAMES[2] in row[1]
        }
    ) == ["'=SUM(1,2)"]
    for path in hostile_report.out.rglob("*.csv"):
        assert not any(cell.startswith("=") for row in parse_csv(path.read_bytes()) for cell in row)
    for path in hostile_report.out.rglob("*.*"):
        assert b"hunter2" not in path.read_bytes()


def test_failures_that_differ_only_in_numbers_share_a_row():
    reasons = ["needs 100 rows, not 32", "needs 100 rows, not 64", "out of memory"]
    cells = pd.DataFrame({"size": [32, 64, 128], "reason": reasons})
    table = _build_unfinished_table(cells.assign(status="failed", dataset="d", algorithm="knn"))
    assert table.frame[["sizes", "reason"]].values.tolist() == [
        ["32 and 64", reasons[0]],
        ["128", reasons[2]],
    ]
    assert table.data["reason"].tolist() == reasons
