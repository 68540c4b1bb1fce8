"""Pyradiomics 3.0.1's columns and values, from its parameter file and our own kernels.

`parameters` reads the file, and `running` takes each source through `scans`, `preparing`, `image_types` and `classes`.
"""
