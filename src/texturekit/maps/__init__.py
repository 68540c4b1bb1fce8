"""Texture maps: co-occurrence statistics over a sliding window."""
