"""Spec, Problem and Solution, with their reports and saved files."""
