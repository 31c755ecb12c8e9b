"""Each paper's own tables and figures.

A study file's `paper` key names a module here, whose `write(cubes, analysis, out)` adds a section
to the report and returns a short text for the terminal. `FILE_PATTERN` matches its files.
"""
