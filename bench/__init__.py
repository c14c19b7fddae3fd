"""Benchmarks; start them with bench/run."""
