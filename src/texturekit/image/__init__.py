"""Pixels: valid pixels, grey conversion, levels and filtered views."""
