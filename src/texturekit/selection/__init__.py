"""Feature selection: the search for the best few features."""
