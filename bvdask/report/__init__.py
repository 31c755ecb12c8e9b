"""A study's outputs for people to read: tables, figures, a web page and the terminal's text."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
