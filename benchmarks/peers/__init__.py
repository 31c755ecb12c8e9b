"""The same studies done without bvdask, as the benchmarks' baselines."""
