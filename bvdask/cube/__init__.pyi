from .external import from_predictions as from_predictions
from .reader import open_cube as open_cube
