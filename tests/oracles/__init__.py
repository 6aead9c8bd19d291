"""Answers found without the package, which the tests and the benchmarks share."""
