"""Zoomed copies of training images, from which the classifier learns what a change of scale does."""

import cv2
import numpy as np

from texturekit.features.settings import Settings
from texturekit.image.image import Image

_ZOOMS = (2**-0.5, 2**0.5)
_MOST_IMAGES = 1000


def zooms_for(settings: Settings, n_images: int) -> tuple[float, ...]:
    """The factors by which to zoom each of this many training images; none where copies do not repay their cost."""
    if n_images > _MOST_IMAGES or [family.name for family in settings.families] != ["multiscale"]:
        return ()
    return _ZOOMS


def zoomed(image: Image, factor: float) -> Image | None:
    """The image with its texture `factor` times as large, or None if too little of it would be left.

    An enlarged image is cut to its old size, around its middle.
    """
    if len(image.shape) != 2:
        return None
    if factor > 1:
        margins = [round(length * (1 - 1 / factor) / 2) for length in image.shape]
        box = tuple(slice(margin, length - margin) for margin, length in zip(margins, image.shape, strict=True))
        middle = image.part(box)
        if middle is None:
            return None
        image = middle
    height, width = (round(length * factor) for length in image.shape)
    if min(height, width) < 16:
        return None
    pixels = image.numbers.astype(np.float64 if image.pixels.dtype == np.float64 else np.float32)
    valid = None
    if image.valid is not None:
        pixels[~image.valid] = np.nan  # it spreads to each new pixel that an invalid one touches
    pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_CUBIC if factor > 1 else cv2.INTER_AREA)
    if image.valid is not None:
        valid = np.isfinite(pixels).reshape(height, width, -1).all(axis=2)
    return Image(pixels, valid, image.channels, image.precision, image.grid).part((slice(None), slice(None)))
