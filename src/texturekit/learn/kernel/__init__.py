"""Kernel ridge regression that tunes itself."""
