"""The class of each pixel of an image, a strip at a time, from a model of pixels or a model of whole images."""

import logging
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

import numpy as np

from texturekit.features.request import Request
from texturekit.io.rasters import Raster, check_fourth_band, open_raster
from texturekit.io.slides import open_tissue
from texturekit.io.sources import MaskValue
from texturekit.segment.model import PixelModel, class_values
from texturekit.segment.sliding import Strip, WindowModel, check_window_options, choose_window, window_strips

log = logging.getLogger("texturekit")

_NO_WINDOWS = (
    "the window and the stride are not used: this model classifies each pixel, with the window of its training"
)


class Segmentation(tuple[np.ndarray, np.ndarray]):
    """The pair `codes, confidence`, with the attribute `unfamiliar`. All three have the image's shape."""

    unfamiliar: np.ndarray


@dataclass(frozen=True)
class Segmenter:
    """A model of either kind, with the way to read its images and the user's window and stride."""

    model: PixelModel | WindowModel
    request: Request
    window: int | None
    stride: int | None

    @classmethod
    def of(
        cls, model: PixelModel | WindowModel, window: int | None = None, stride: int | None = None, **reading: Any
    ) -> Self:
        """Check the options. Those in `reading` take the place of training's."""
        reading = {"mask_value": None, **reading}  # the masks of training are gone
        if not isinstance(model, PixelModel):
            check_window_options(model, window, stride)
            return cls(model, model.inputs.request(**reading), window, stride)
        if window is not None or stride is not None:
            log.warning(_NO_WINDOWS)
        if model.axes == 3:
            reading["volume"] = True
        return cls(model, model.request(**reading), None, None)

    @property
    def takes_volumes(self) -> bool:
        return isinstance(self.model, PixelModel) and self.model.axes == 3

    @property
    def names(self) -> list[str]:
        return list(map(str, self.model.classes))

    @property
    def values(self) -> list[int]:
        """What a class image holds: the classes' own numbers if they have them, or else 1, 2, … in order."""
        if isinstance(self.model, PixelModel):
            return self.model.values
        return class_values(self.names)

    def open(self, image: Any, mask: Any = None, mask_value: MaskValue = None) -> Raster:
        """Open an image with its mask. A slide that has none is masked by its tissue."""
        check_fourth_band(image, self.request.reading)
        if self.takes_volumes:
            return open_raster(image, self.request.reading, mask, mask_value, volumes=True)
        return open_tissue(image, self.request.reading, mask, mask_value)

    def segment(self, raster: Raster, executor: Executor | None = None) -> tuple[tuple[int, ...], Iterator[Strip]]:
        """Return the window's sides, and the strips, which are computed as they are read.

        Refuse an image that the model cannot take.
        """
        if isinstance(self.model, PixelModel):
            self.model.check(raster)
            return (self.model.classifier.window,) * len(raster.shape), _pixel_strips(self.model, raster, executor)
        window = choose_window(self.model, raster, self.window)
        return window, window_strips(self.model, raster, window, self.stride, executor)


def _pixel_strips(model: PixelModel, raster: Raster, executor: Executor | None) -> Iterator[Strip]:
    """Gather each row of classified tiles into a strip."""
    from texturekit.segment.pixels import classify_tiles

    tiles = classify_tiles(model.classifier, raster, executor=executor)
    for rows, row_of_tiles in groupby(tiles, lambda tile: tile.core[0]):
        shape = (rows.stop - rows.start, *raster.shape[1:])
        strip = Strip(rows, np.empty(shape, np.int16), np.empty(shape, np.float32), np.empty(shape, bool))
        for tile in row_of_tiles:
            place = (slice(None), *tile.core[1:])
            strip.codes[place] = tile.codes
            strip.confidence[place] = tile.confidence
            strip.unfamiliar[place] = tile.unfamiliar
        yield strip


def segment_image(
    model: PixelModel | WindowModel,
    image: Any,
    window: int | None = None,
    stride: int | None = None,
    mask: Any = None,
    mask_value: MaskValue = None,
    executor: Executor | None = None,
) -> Segmentation:
    """Segment a path or an array whose results fit in memory."""
    segmenter = Segmenter.of(model, window, stride)
    raster = segmenter.open(image, mask, mask_value)
    _, strips = segmenter.segment(raster, executor)
    codes = np.empty(raster.shape, np.int32)
    confidence = np.empty(raster.shape, np.float32)
    result = Segmentation((codes, confidence))
    result.unfamiliar = np.empty(raster.shape, bool)
    for strip in strips:
        codes[strip.rows] = strip.codes
        confidence[strip.rows] = strip.confidence
        result.unfamiliar[strip.rows] = strip.unfamiliar
    return result
