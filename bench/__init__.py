"""Benchmarks and long-running checks. See README.md in this folder."""
