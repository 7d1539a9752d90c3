"""Benchmarks. Each checks its answers and prints its ratios to a peer measured in the same run."""
