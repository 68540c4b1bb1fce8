"""Sliding-window maps and segmentation of large images."""
