"""Smith & Windeatt (2009): what bootstrapping does to the bias and variance of ECOC ensembles."""

from bvdask.papers.smith_windeatt_2009.section import FILE_PATTERN, write

__all__ = ["FILE_PATTERN", "write"]
