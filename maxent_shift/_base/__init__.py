"""What every layer uses: errors, checks, printing, saved state, threads and the cvxpy driver."""
