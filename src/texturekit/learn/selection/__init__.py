"""The search for the best few features."""
