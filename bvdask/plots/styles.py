"""The styles and names of series and terms. Colour is never the only difference."""

from typing import Any

# Okabe and Ito's palette, then three of Paul Tol's.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#222222", "#56b4e9"),
    *("#882255", "#999933", "#332288"),
)
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "<", ">", "p")
# No dotted line: that is kept for training scores and the terms measured without overlap.
DASHES = ("-", (0, (4, 1.5)), (0, (6, 1.5, 1.5, 1.5)), (0, (8, 2)), (0, (2.5, 1.2)))
MAX_SERIES = len(COLOURS)
"""More algorithms than this cannot be told apart in one panel."""

TEXT_COLOUR, DARK_GREY, LIGHT_GREY = "#222222", "#666666", "#c8c8c8"
BIAS_COLOUR, VARIANCE_COLOUR = "#0072b2", "#e69f00"

TERM_NAMES = {"error": "error", "bias": "bias", "variance": "variance", "bias_share": "bias share"}
TERM_STYLES: dict[str, dict[str, Any]] = {
    "error": {"color": TEXT_COLOUR, "marker": "o", "linestyle": "-"},
    "bias": {"color": BIAS_COLOUR, "marker": "s", "linestyle": DASHES[1]},
    "variance": {"color": VARIANCE_COLOUR, "marker": "^", "linestyle": DASHES[2]},
}
LINE_STYLE: dict[str, Any] = {"linewidth": 1.4, "markersize": 4}
COMPANION_STYLE: dict[str, Any] = {
    "linestyle": ":",
    "linewidth": 1,
    "markersize": 4,
    "markerfacecolor": "none",
}

LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text properties under which `$`, `_` and `\\` in a user's name are only characters."""


def series_style(position: int) -> dict[str, Any]:
    """The colour, marker and dashes of a series, as keywords for `Axes.plot`.

    Examples
    --------
    >>> series_style(0)
    {'color': '#0072b2', 'marker': 'o', 'linestyle': '-'}
    """
    return {
        "color": COLOURS[position % MAX_SERIES],
        "marker": MARKERS[position % MAX_SERIES],
        "linestyle": DASHES[position % len(DASHES)],
    }


def truncate_text(name: object, width: int) -> str:
    """Return one printable line of at most `width` characters, cut in the middle.

    Examples
    --------
    >>> truncate_text("random_forest\\n(depth=12)", 15)
    'random_…pth=12)'
    """
    text = "".join(character if character.isprintable() else " " for character in str(name))
    if len(text) <= width:
        return text
    tail = (width - 1) // 2
    return f"{text[: width - 1 - tail]}…{text[len(text) - tail :]}"
