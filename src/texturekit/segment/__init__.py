"""Segmentation: the class of each place in a large image."""
