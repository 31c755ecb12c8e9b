from .bars import plot_decomposition as plot_decomposition
from .bars import plot_intervals as plot_intervals
from .cost import plot_cost as plot_cost
from .curves import plot_curves as plot_curves
from .overview import plot_cube as plot_cube
from .styles import TERM_STYLES as TERM_STYLES
from .styles import series_style as series_style
from .sweep import plot_sweep as plot_sweep
