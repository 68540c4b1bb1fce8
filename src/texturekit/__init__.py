"""Measure and classify image textures."""

__version__ = "0.1.0"
