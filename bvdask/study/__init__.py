"""Studies: what to compare on which data, from a declaration to its results."""
