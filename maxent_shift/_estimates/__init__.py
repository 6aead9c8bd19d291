"""The target's means and quantiles, with confidence intervals. These need no spec."""
