"""The sets that a constraint's residual must lie in. Each owns its mathematics."""
