"""Plots of a cube or of its summary. Each returns the Matplotlib axes or figure that it drew on.

Importing this package does not import Matplotlib, and drawing changes none of its settings.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
