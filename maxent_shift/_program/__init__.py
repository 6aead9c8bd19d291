"""Numbers only: blocks of rows, the design, the program and its two cvxpy forms."""
