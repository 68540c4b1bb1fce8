"""Small images with captions, for the pages."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from texturekit.dataset.samples import Samples
from texturekit.image.image import Image
from texturekit.report.figures import data_url, displayable

_SIDE = 168  # pixels, as the page shows them
_OVERSAMPLING = 4  # a huge image is thinned to this many times the final size before it is averaged


class Card(NamedTuple):
    """One entry of the `gallery` macro. `image` is a data URL, or None where there are no pixels."""

    image: str | None
    name: str
    heading: str = ""
    lines: Sequence[str] = ()

    @property
    def short_name(self) -> str:
        return self.name.replace("\\", "/").rpartition("/")[2]


def card(samples: Samples, row: int, heading: str = "", lines: Sequence[str] = ()) -> Card:
    """It shows the row's item: a whole image, a region, or one tile of a block."""
    items_of_image = samples.item[samples.source == samples.source[row]]
    is_whole_image = not samples.region and bool((items_of_image == samples.item[row]).all())
    image = samples.image(row, whole=is_whole_image)
    return Card(None if image is None else image_url(image), samples.name(row), heading, lines)


def image_url(image: Image, side: int = _SIDE) -> str:
    """A JPEG of the image, or of a volume's middle slice, that fits in a square."""
    step = max(max(image.shape[-2:]) // (_OVERSAMPLING * side), 1)
    box: Any = np.s_[::step, ::step] if len(image.shape) == 2 else np.s_[image.shape[0] // 2, ::step, ::step]
    valid = None if image.valid is None else image.valid[box]
    return rgb_url(displayable(Image(image.pixels[box], valid, image.channels)), side)


def rgb_url(rgb: np.ndarray, side: int = _SIDE) -> str:
    """A JPEG of RGB in 0 to 1, that fits in a square."""
    height, width = rgb.shape[:2]
    zoom = min(side / max(height, width), 1)
    size = max(round(width * zoom), 1), max(round(height * zoom), 1)
    small = cv2.resize(np.rint(255 * rgb[..., ::-1]).astype(np.uint8), size, interpolation=cv2.INTER_AREA)
    return data_url("jpeg", cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 88])[1].tobytes())
