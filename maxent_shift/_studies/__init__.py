"""Answers that take more than one solve: paths, bounds, games, influence and comparisons."""
