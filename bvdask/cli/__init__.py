"""The `bvdask` command."""

from bvdask.cli.entry import main

__all__ = ["main"]
