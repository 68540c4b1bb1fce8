"""Features of windows cut from a large picture."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from texturekit._core.parallel import ordered_map, spans
from texturekit.features.settings import Settings
from texturekit.image.image import Image

_TASK_PIXELS = 2**18


def measure_patches(
    picture: Image, corners: Sequence[tuple[int, int]], window: tuple[int, int], settings: Settings
) -> np.ndarray:
    """A row for each top left corner, all NaN where too few pixels count."""
    parts = (corners[part] for part in spans(len(corners), min(_TASK_PIXELS // (window[0] * window[1]), 64)))
    return np.concatenate(list(ordered_map(partial(_measure, picture, window, settings), parts)))


def _measure(
    picture: Image, window: tuple[int, int], settings: Settings, corners: Sequence[tuple[int, int]]
) -> np.ndarray:
    boxes = ((slice(top, top + window[0]), slice(left, left + window[1])) for top, left in corners)
    return settings.measure(list(map(picture.part, boxes)))
