"""The figure that a plot creates when it is given none. Importing this imports Matplotlib."""

import io

from matplotlib.figure import Figure


class DisplayableFigure(Figure):
    """A figure that a notebook displays although pyplot does not manage it."""

    def _repr_png_(self) -> bytes:
        self.savefig(png := io.BytesIO(), format="png")
        return png.getvalue()
