"""One file for each group of tables in docs/benchmarks.md."""
