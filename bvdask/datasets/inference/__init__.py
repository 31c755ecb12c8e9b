"""Type inference: what each column of a source holds, and how it is stored."""
