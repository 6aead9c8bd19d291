"""Weighting schemes, one family a file."""
