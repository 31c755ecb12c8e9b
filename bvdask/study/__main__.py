"""`python -m bvdask.study STUDY`, the same as `bvdask study STUDY`."""

import sys

from bvdask.cli import main

if __name__ == "__main__":
    sys.exit(main(["study", *sys.argv[1:]]))
