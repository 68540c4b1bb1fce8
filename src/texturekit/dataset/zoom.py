"""Zoomed copies of training images, from which the classifier learns what a change of scale does."""

import cv2
import numpy as np

from texturekit.features.settings import Settings
from texturekit.image.image import Image, in_any_band

_ZOOMS = (0.5, 2.0)  # nearer factors teach less
_MOST_IMAGES = 1000  # more than this gain little, and the classifier would have room for few of their copies
_LEAST_SIDE = 16  # a smaller copy is mostly border
_MOST_SIDE = 256  # this much shows a texture well enough, and bounds the cost of a copy


def zooms_for(settings: Settings, n_images: int) -> tuple[float, ...]:
    """The factors by which to zoom each of this many training images; none where copies do not repay their cost.

    Copies help `multiscale` on photographs. A network already knows about scale, and the instruments that give
    bands or a spacing keep theirs fixed. So does whoever chooses the size of a filter.
    """
    plain = [family.name for family in settings.families] == ["multiscale"]
    fixed_scale = len(settings.bands) > 1 or settings.spacing is not None or settings.filters is not None
    return _ZOOMS if plain and not fixed_scale and n_images <= _MOST_IMAGES else ()


def zoomed(image: Image, factor: float) -> Image | None:
    """The middle of a grey or RGB image, with its texture `factor` times as large; None if too little would be left.

    The copy is no larger than the image.
    """
    box = tuple(_middle(length, round(min(length, _MOST_SIDE) / factor)) for length in image.shape)
    middle = image.part(box)
    if middle is None:
        return None
    height, width = (round(length * factor) for length in middle.shape)
    if min(height, width) < _LEAST_SIDE:
        return None
    pixels: np.ndarray = middle.numbers.astype(np.float64 if middle.pixels.dtype == np.float64 else np.float32)
    if middle.valid is not None:
        pixels[~middle.valid] = np.nan  # it spreads to each new pixel that an invalid one touches
    pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_CUBIC if factor > 1 else cv2.INTER_AREA)
    valid = None if middle.valid is None else ~in_any_band(np.isnan(np.atleast_3d(pixels)))
    copy = Image(pixels, valid, middle.channels, middle.precision, middle.grid)
    return copy.part((slice(None), slice(None)))


def _middle(length: int, size: int) -> slice:
    start = max(length - size, 0) // 2
    return slice(start, start + size)
