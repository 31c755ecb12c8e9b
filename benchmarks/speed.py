"""Every feature through each interface, on small and large inputs, beside its best peer."""

from importlib import import_module

from benchmarks.harness import create_parser, publish_tables

PARTS = ["commands", "ingest", "learners", "statistics"]
METHOD = """
*Times faster* is the peer's time over ours. Kernels are already compiled unless a row says not.
A command or script is timed once, as a whole process, imports included, and its memory is the peak
of all its processes together, in another run. A call is timed within a running process, as the best
of three, or once if it takes over a second, and its memory is how far it raised that process's.
*Difference* compares the two sides' answers: the fraction of predictions that differ, or the
largest difference in error rate or variance.
"""


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, help="print these, and write no table")
    arguments = parser.parse_args()
    parts = [import_module(f"benchmarks.features.{name}") for name in arguments.only or PARTS]
    rows = [row for part in parts for row in part.iter_rows(arguments.toy)]
    method = METHOD + "".join(part.METHOD for part in parts)
    publish_tables(
        "speed", "Speed of each feature", method, rows, toy=arguments.toy or bool(arguments.only)
    )


if __name__ == "__main__":
    main()
