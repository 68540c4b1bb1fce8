"""Exploring images that have no labels: clusters, outliers and a map."""
