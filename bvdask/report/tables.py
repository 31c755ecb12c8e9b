"""Tables as CSV and LaTeX, in which a user's names stay text."""

import re
from dataclasses import dataclass

import pandas as pd

from bvdask.plots.styles import truncate_text
from bvdask.report.formatting import format_number

MAX_CELL_LENGTH = 600

# A spreadsheet runs a cell that starts with one of these, unless the cell is simply a number.
_FORMULA = re.compile(r"(?![+-][\d.]+(e[+-]?\d+)?\Z)(?=\s*[=+\-@]|[\t\r])")
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    # These would be read as arguments of the `\\` that ends the row above.
    | {character: f"{{{character}}}" for character in "[*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
    }
)


@dataclass(frozen=True)
class ReportTable:
    """A table to write, as `tables/NAME.csv` and `tables/NAME.tex`.

    Attributes
    ----------
    name, title, caption : str
    frame : DataFrame
        What a reader sees, on the page and in LaTeX. Its index is left out.
    data : DataFrame, optional
        What the CSV file holds, if that is more than `frame`.
    """

    name: str
    title: str
    caption: str
    frame: pd.DataFrame
    data: pd.DataFrame | None = None


def format_csv(frame: pd.DataFrame) -> bytes:
    """Numbers keep every digit. Text that would be a formula gets a leading apostrophe.

    Examples
    --------
    >>> format_csv(pd.DataFrame({"name": ["=1+1", "-1"], "bias": [-0.5, 0.25]})).split()
    [b'name,bias', b"'=1+1,-0.5", b'-1,0.25']
    """
    text_columns = frame.select_dtypes(exclude=["number", "bool"])
    frame = frame.copy()
    frame[text_columns.columns] = text_columns.astype(object).map(_escape_formula)
    return frame.rename(columns=_escape_formula).to_csv(index=False, lineterminator="\n").encode()


def _escape_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def format_cells(frame: pd.DataFrame) -> tuple[list[str], list[list[str]], list[bool]]:
    """Return the header and rows as displayed text, and which columns are numeric."""
    rows = [[_format_cell(value) for value in row] for row in frame.itertuples(index=False)]
    is_numeric = [
        all(re.match(r"([-+<]? ?\d[^a-df-z]*|–|)$", row[column]) for row in rows)
        for column in range(frame.shape[1])
    ]
    return [_format_cell(name) for name in frame.columns], rows, is_numeric


def _format_cell(value: object) -> str:
    if isinstance(value, str | bool):
        return truncate_text(value, MAX_CELL_LENGTH)
    return (
        format_number(value)
        if isinstance(value, int | float) or pd.isna(value)
        else _format_cell(str(value))
    )


def format_latex(frame: pd.DataFrame) -> bytes:
    """Return a `tabular` to `\\input`, with the rules of the booktabs package."""
    header, rows, is_numeric = format_cells(frame)
    head, *body = (
        " & ".join(cell.translate(_LATEX).replace("--", "-{}-") for cell in row) + r" \\"
        for row in [header, *rows]
    )
    columns = "".join("r" if is_number else "l" for is_number in is_numeric)
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", head, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""]).encode()
