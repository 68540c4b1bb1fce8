"""What every layer shares: errors, Numba's policy, the parallel loop and the facts of a column."""
