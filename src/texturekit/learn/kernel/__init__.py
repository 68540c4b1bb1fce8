"""Kernel ridge regression that tunes itself. It is the default for classes and for numbers.

`embedding` sets the distance between rows, `ridge` solves the equations, and `tuning` chooses the settings.
`fitting` joins these three steps, and `classifier` turns the result into probabilities.
"""
