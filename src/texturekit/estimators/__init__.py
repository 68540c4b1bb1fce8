"""Trained models, their file, and the scikit-learn estimators."""
