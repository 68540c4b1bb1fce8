"""Classifiers, splits, scores and subset search. Tables in, results out."""
