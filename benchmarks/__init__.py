"""Run with `make bench`, or `python -m benchmarks [NAME ...]`. docs/benchmarks.md describes the method."""
