"""`python -m bvdask`, the same as the `bvdask` command."""

import sys

from bvdask.cli import main

if __name__ == "__main__":
    sys.exit(main())
