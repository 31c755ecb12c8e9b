"""Run a benchmark with `python -m benchmarks.NAME`; it rewrites its table in docs/benchmarks."""
