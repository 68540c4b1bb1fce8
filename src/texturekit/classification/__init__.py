"""Telling classes apart: the model, its estimator, its scores and its report."""
