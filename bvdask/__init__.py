"""Bias-variance studies on large data: will more data help, or do you need a different model?"""

import os

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
# Without the subpackages, so that `import *` shadows no `datasets` or `stats`.
__all__ = [name for name in __all__ if name not in os.listdir(__path__[0])]
