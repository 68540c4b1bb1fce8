"""The picture of a segmentation: the scene in its own colours, with each class outlined and lightly tinted.

It is drawn with OpenCV and Pillow, as a Matplotlib figure would take longer than the segmentation.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import matplotlib
import numpy as np
import PIL.Image
from PIL import ImageDraw, ImageFont, PngImagePlugin

from texturekit._core.parallel import ordered_map
from texturekit.image.channels import RGB, Channels
from texturekit.image.grid import Box
from texturekit.image.image import Image
from texturekit.image.tiling import tiles
from texturekit.io.atomic import SOFTWARE, PathLike, replacing
from texturekit.io.rasters import Raster
from texturekit.report.figures import displayable, short
from texturekit.segment.sliding import Strip

_SIDE = 1200  # the most pixels to keep of the scene
_LEAST_SIDE = 400  # a smaller scene is enlarged, so that its outlines do not hide it
_READ_SIDE = 2048  # of the parts in which a large scene is read
_GREY_TINT = 0.35  # the class colour's share of a pixel
_COLOUR_TINT = 0.15  # less where the scene has colours of its own; the outlines then say more
_WIDEST_OUTLINE = 4  # pixels on each side of a border
_MOST_OUTLINE = 0.1  # of the picture; outlines are widened only while they hide less
_HATCH_PERIOD = 12  # pixels from one stripe to the next

# The legend, in pixels.
_FONT = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")  # Pillow's own has only Latin letters
_FONT_SIZE = 15
_LINE = 24
_SWATCH = 18
_GAP = 12
_LEGEND_ROWS = 30  # in each column


class Overlay:
    """A small copy of a segmentation, gathered strip by strip. Of a volume, it is the middle slice."""

    def __init__(self, raster: Raster) -> None:
        self._raster = raster
        self._step = math.ceil(max(raster.shape[-2:]) / _SIDE)
        self._middle = raster.shape[0] // 2 if len(raster.shape) == 3 else None
        self._codes: list[np.ndarray] = []
        self._unfamiliar: list[np.ndarray] = []

    def add(self, strip: Strip) -> None:
        step = self._step
        kept: tuple[int | slice, ...]
        if self._middle is None:
            kept = np.s_[-strip.rows.start % step :: step, ::step]
        elif strip.rows.start <= self._middle < strip.rows.stop:
            kept = np.s_[self._middle - strip.rows.start, ::step, ::step]
        else:
            return
        self._codes.append(strip.codes[kept].astype(np.int16))
        self._unfamiliar.append(strip.unfamiliar[kept].astype(np.uint8))

    def write(self, path: PathLike, colours: np.ndarray, legend: Sequence[str], unfamiliar_entry: str) -> None:
        """Write the picture as a PNG. `colours` has each class's red, green and blue, as bytes."""
        layers = [self._scene(), np.concatenate(self._codes), np.concatenate(self._unfamiliar)]
        zoom = math.ceil(_LEAST_SIDE / max(layers[0].shape[:2]))
        scene, codes, unfamiliar = (
            cv2.resize(layer, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_NEAREST) for layer in layers
        )
        picture = _tinted(scene, codes, colours)
        swatches = [np.full((_SWATCH, _SWATCH, 3), colour, np.uint8) for colour in colours]
        if unfamiliar.any():
            _hatch(picture, unfamiliar)
            swatches.append(np.full((_SWATCH, _SWATCH, 3), 200, np.uint8))
            _hatch(swatches[-1], np.ones((_SWATCH, _SWATCH), np.uint8))
            legend = [*legend, unfamiliar_entry]
        page = _with_legend(picture, swatches, [short(entry, 48) for entry in legend])
        tags = PngImagePlugin.PngInfo()
        tags.add_text("Software", SOFTWARE)
        with replacing(path) as draft:
            page.save(draft, "PNG", pnginfo=tags, compress_level=1)

    def _scene(self) -> np.ndarray:
        """Return the scene under the kept pixels as RGB bytes, from the coarsest level that serves."""
        raster = self._raster
        bands, channels = _shown_bands(raster.channels)
        level = raster.coarsest_level([self._step] * 2) if self._middle is None and self._step > 1 else 0
        level_shape = raster.levels[level] if level else raster.shape
        lengths = zip(raster.shape[-2:], level_shape[-2:], strict=True)
        rows, columns = (np.arange(0, full, self._step) * reduced // full for full, reduced in lengths)
        depth = () if self._middle is None else (slice(self._middle, self._middle + 1),)
        dtype = raster.read((slice(0, 1),) * len(raster.shape), level).pixels.dtype
        pixels = np.empty((len(rows), len(columns), len(bands)), dtype)
        valid = np.ones((len(rows), len(columns)), bool)

        def fill(part: Box) -> None:
            down, across = rows[part[0]], columns[part[1]]
            image = raster.read((*depth, slice(down[0], down[-1] + 1), slice(across[0], across[-1] + 1)), level)

            def thinned(values: np.ndarray) -> np.ndarray:
                flat = values.reshape(*image.shape[-2:], -1)
                return flat.take(down - down[0], axis=0).take(across - across[0], axis=1)

            own = thinned(image.pixels)
            for position, band in enumerate(bands):
                pixels[part][..., position] = own[..., min(band, own.shape[2] - 1)]  # a part of RGB may be grey
            if image.valid is not None:
                valid[part] = thinned(image.valid)[..., 0]

        list(ordered_map(fill, [tile.core for tile in tiles(valid.shape, max(_READ_SIDE // self._step, 1))]))
        if dtype == np.uint8 and valid.all():
            return pixels
        return cv2.convertScaleAbs(displayable(Image(pixels, valid, channels)), alpha=255)


def _shown_bands(channels: Channels) -> tuple[list[int], Channels]:
    """Return the positions of the three bands to show as red, green and blue, and what they are."""
    if channels.kind != "bands":
        return [0, 1, 2], RGB
    names = [name.casefold() for name in channels.names]
    if {"red", "green", "blue"} <= set(names):
        positions = [names.index(colour) for colour in ("red", "green", "blue")]
    elif len(channels.numbers) == 2:
        positions = [0, 1, 0]  # magenta and green
    else:
        positions = [0, 1, 2]
    return positions, Channels("bands", (1, 2, 3))


def _tinted(scene: np.ndarray, codes: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Return the scene with a tint of each pixel's class, and with the full colour beside another class."""
    is_grey = np.array_equal(scene[..., 0], scene[..., 1]) and np.array_equal(scene[..., 0], scene[..., 2])
    tint = _GREY_TINT if is_grey else _COLOUR_TINT
    paint = colours.take(codes, axis=0)
    picture = cv2.addWeighted(scene, 1 - tint, paint, tint, 0)
    cv2.copyTo(paint, _outlines(codes), picture)
    cv2.copyTo(scene, (codes < 0).view(np.uint8), picture)
    return picture


def _outlines(codes: np.ndarray) -> np.ndarray:
    """Mark the pixels near another class: a broad band around large patches, and a thin one in fine structure."""
    neighbours = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    thin = (cv2.morphologyEx(codes, cv2.MORPH_GRADIENT, neighbours) > 0).view(np.uint8)
    affordable = _MOST_OUTLINE * thin.size / max(cv2.countNonZero(thin), 1)
    width = int(min(max(affordable, 1), _WIDEST_OUTLINE))
    return cv2.dilate(thin, neighbours, iterations=width - 1)


def _hatch(picture: np.ndarray, where: np.ndarray) -> None:
    """Draw stripes in place. Black lines with white beside them show on any scene."""
    rows, columns = np.nonzero(where)
    stripes = (rows + columns) % _HATCH_PERIOD // 2
    for stripe, grey in enumerate((0, 255)):
        picture[rows[stripes == stripe], columns[stripes == stripe]] = grey


def _with_legend(picture: np.ndarray, swatches: Sequence[np.ndarray], labels: Sequence[str]) -> PIL.Image.Image:
    """Return the picture on a white page, with a swatch and a label for each entry to its right."""
    font = ImageFont.truetype(_FONT, _FONT_SIZE)
    column_width = _SWATCH + 2 * _GAP + math.ceil(max(map(font.getlength, labels)))
    height, width = picture.shape[:2]
    page_width = width + _GAP + column_width * math.ceil(len(labels) / _LEGEND_ROWS)
    page_height = max(height, 2 * _GAP + _LINE * min(len(labels), _LEGEND_ROWS))
    page = PIL.Image.new("RGB", (page_width, page_height), "white")
    page.paste(PIL.Image.fromarray(picture))
    pen = ImageDraw.Draw(page)
    for index, (swatch, label) in enumerate(zip(swatches, labels, strict=True)):
        column, row = divmod(index, _LEGEND_ROWS)
        left = width + _GAP + column * column_width
        top = _GAP + row * _LINE
        page.paste(PIL.Image.fromarray(swatch), (left, top))
        pen.text((left + _SWATCH + _GAP // 2, top), label, "black", font)
    return page
