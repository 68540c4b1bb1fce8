"""Predicting a number: the model, its estimator, its scores and its report."""
