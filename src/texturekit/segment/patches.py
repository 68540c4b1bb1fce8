"""Features of windows cut from a large image."""

from collections.abc import Sequence
from math import ceil, prod

import numpy as np

from texturekit._core.parallel import job_count, spans
from texturekit.features.settings import Settings
from texturekit.image.image import Image
from texturekit.image.resampling import resample

Window = tuple[int, int]
"""A window's height and width."""

# What one thread takes at a time: enough to spread the cost of a call, and a few megabytes at most.
_BATCH_WINDOWS = 256
_BATCH_PIXELS = 2**20
_BATCH_VALUES = 2**20


def window_batches(n_windows: int, window: Window, settings: Settings) -> list[slice]:
    """Runs of windows, at least one for each thread."""
    for_memory = min(_BATCH_WINDOWS, _BATCH_PIXELS // prod(window), _BATCH_VALUES // len(settings.columns))
    return spans(n_windows, min(for_memory, ceil(n_windows / job_count())))


def measure_windows(image: Image, window: Window, settings: Settings, corners: Sequence[Sequence[int]]) -> np.ndarray:
    """A row for each top left corner, all NaN where too few pixels count."""
    height, width = window
    boxes = [(slice(top, top + height), slice(left, left + width)) for top, left in corners]
    if settings.spacing is not None:
        return settings.measure([resample(image, None, box, settings.spacing, settings.interpolation) for box in boxes])
    if image.valid is None and not image.colour:  # no window can have holes or turn out grey, so skip those checks
        facts = (None, image.channels, image.precision, image.grid)
        return settings.measure([Image(image.pixels[box].copy(), *facts) for box in boxes])
    return settings.measure([image.part(box) for box in boxes])


def resampling_steps(settings: Settings, spacing: tuple[float, ...] | None) -> np.ndarray:
    """How many pixels of an image with this `spacing` make one measured pixel, down and across."""
    if settings.spacing is None or spacing is None:
        return np.ones(2)
    across, down = (settings.spacing * 2)[:2]  # one number serves both axes
    return np.divide((down, across), spacing)
