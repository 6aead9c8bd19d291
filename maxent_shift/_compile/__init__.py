"""Declarations and rows become one numeric program, and from it two cvxpy problems."""
