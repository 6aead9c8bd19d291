"""The weighted support vector machine: its problem, its solvers and its estimator."""
