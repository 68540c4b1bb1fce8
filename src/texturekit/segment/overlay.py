"""The picture of a segmentation: the scene in its own colours, with each class outlined and lightly tinted."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from matplotlib.patches import Patch

from texturekit.image.channels import RGB, Channels
from texturekit.image.image import Image
from texturekit.io.atomic import PathLike
from texturekit.io.rasters import Raster
from texturekit.report.figures import Miniature, class_colours, displayable, drawing, save, short
from texturekit.segment.segmentation import Strip

_SIDE = 1200  # pixels to keep of the scene
_INCHES = 7  # the scene's width in the figure
_LEGEND_ROWS = 30  # in each column, which is then about as tall as a square scene
_GREY_TINT = 0.35  # the class colour's share of a pixel
_COLOUR_TINT = 0.1  # less where the scene has colours of its own; the outlines then say more
_OUTLINES_ACROSS = 250  # an outline is this fraction of the scene wide
_HATCHES_ACROSS = 60  # stripes that would cross the whole scene


class Overlay:
    """A small copy of a segmentation, gathered strip by strip."""

    def __init__(self, raster: Raster) -> None:
        self._bands, self._channels = _shown_bands(raster.channels)
        height, width = raster.shape
        self._pixels, self._valid, self._codes, self._unfamiliar = (Miniature((height, width), _SIDE) for _ in range(4))

    def add(self, strip: Strip) -> None:
        image = strip.image
        pixels = np.atleast_3d(self._pixels.thinned(strip.rows, image.pixels))
        # A strip of an RGB scene may be grey.
        self._pixels.add(pixels[..., np.minimum(self._bands, pixels.shape[2] - 1)])
        valid = np.broadcast_to(True, image.shape) if image.valid is None else image.valid
        for miniature, values in (
            (self._valid, valid),
            (self._codes, strip.codes),
            (self._unfamiliar, strip.unfamiliar),
        ):
            miniature.add(miniature.thinned(strip.rows, values))

    def write(self, path: PathLike, legend: Sequence[str], unfamiliar_entry: str) -> None:
        colours = class_colours(len(legend))
        patches = [Patch(color=colour) for colour in colours]
        labels = [short(entry, 48) for entry in legend]
        unfamiliar = self._unfamiliar.whole()
        if unfamiliar.any():
            patches.append(Patch(facecolor="white", edgecolor="black", hatch="////"))
            labels.append(unfamiliar_entry)
        n_columns = math.ceil(len(labels) / _LEGEND_ROWS)
        # In inches: a swatch and its text, and a line of the legend.
        column_width = 0.6 + 0.065 * max(map(len, labels))
        legend_height = 0.22 * min(len(labels), _LEGEND_ROWS)
        height = max(_INCHES * self._codes.aspect, legend_height)
        with drawing(_INCHES + 0.4 + column_width * n_columns, height + 0.4) as figure:
            figure.subplots().imshow(self._painted(colours, unfamiliar), extent=self._codes.extent)
            figure.legend(patches, labels, loc="outside right upper", ncols=n_columns, frameon=False)
            save(figure, path)

    def _painted(self, colours: np.ndarray, unfamiliar: np.ndarray) -> np.ndarray:
        """Return the tinted scene as RGB bytes."""
        scene = displayable(Image(self._pixels.whole(), self._valid.whole(), self._channels))
        codes = self._codes.whole()
        is_grey = np.array_equal(scene[..., 0], scene[..., 1]) and np.array_equal(scene[..., 0], scene[..., 2])
        tint = np.where(_near_another_class(codes), 1, _GREY_TINT if is_grey else _COLOUR_TINT) * (codes >= 0)
        tint = tint.astype(np.float32)[..., None]
        painted = (255 * (scene + tint * (colours.astype(np.float32)[codes] - scene))).astype(np.uint8)
        # Black lines with white beside them show on any scene.
        period = max(max(codes.shape) // _HATCHES_ACROSS, 6)
        rows, columns = np.nonzero(unfamiliar)
        stripes = (rows + columns) % period * 6 // period
        for stripe, grey in enumerate((0, 255)):
            painted[rows[stripes == stripe], columns[stripes == stripe]] = grey
        return painted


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


def _near_another_class(codes: np.ndarray) -> np.ndarray:
    reach = max(max(codes.shape) // _OUTLINES_ACROSS, 1)
    square = np.ones((2 * reach + 1, 2 * reach + 1), np.uint8)
    return cv2.morphologyEx(codes.astype(np.float32), cv2.MORPH_GRADIENT, square) > 0
