"""A flat image that is too large to hold, of which any box is read on demand, and resampled if need be.

A box holds the same values as that box of the whole image, resampled by `resampling.resample` or `averaged`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from texturekit.image.channels import Channels
from texturekit.image.grid import Box, Grid, box_shape, box_within, nested_box, overlap, whole_box, widened_box
from texturekit.image.image import Image, bounding_box
from texturekit.image.resampling import (
    HOLE_REACH,
    SPLINE_MARGIN,
    AveragedAxis,
    ResampledAxis,
    averaged_mask,
    averaged_pixels,
    resampled_mask,
    resampled_pixels,
    resampled_spacing,
)
from texturekit.image.tiling import STRIP_PIXELS, tiles

Inside = Callable[[Box], np.ndarray] | None
"""Marks the pixels to measure in any box of the image as it is stored. None marks them all."""

_BLOCK = 2048  # the side of the stored pixels that are resampled at once
_FIRST_EDGE = 16  # rows. Most edges hold a valid pixel, so the search for one starts thin


@dataclass(frozen=True, eq=False)
class Bounded:
    """An `Inside` that marks nothing outside `bounds`."""

    marks: Callable[[Box], np.ndarray]
    bounds: Box

    def __call__(self, box: Box) -> np.ndarray:
        return self.marks(box)


@dataclass(frozen=True)
class Plane:
    """An image at its stored resolution. `read_stored` returns a box of it."""

    read_stored: Callable[[Box], Image]
    shape: tuple[int, ...]

    def box_over(self, stored: Box) -> Box:
        """Return the box that covers a box of the stored image."""
        return stored

    def marks(self, box: Box, inside: Inside) -> np.ndarray:
        """Return which pixels in a box are inside, without reading them. Some may yet prove to be nodata."""
        return np.ones(box_shape(box), bool) if inside is None else inside(box)

    def read(self, box: Box, inside: Inside) -> Image | None:
        """Return the pixels in a box. If none is inside, return None and read nothing."""
        marks = None if inside is None else inside(box)
        if marks is not None and not marks.any():
            return None
        return self.read_stored(box).within(marks)

    def valid(self, box: Box, inside: Inside) -> np.ndarray:
        """Return which pixels in a box are inside and hold data."""
        image = self.read(box, inside)
        if image is None or image.valid is None:
            return np.full(box_shape(box), image is not None)
        return image.valid


class _RescaledPlane(Plane, ABC):
    """A plane on a grid of another spacing, made a block at a time. Its boxes count the new pixels."""

    _reach = 1  # stored pixels this near to a new one decide whether it is inside

    def __init__(
        self, stored: Plane, channels: Channels, axes: Sequence[ResampledAxis], spacing: tuple[float, ...]
    ) -> None:
        self._stored_shape = stored.shape
        self._channels = channels
        self._spacing = spacing
        self._axes = axes
        super().__init__(stored.read_stored, tuple(axis.new_length for axis in self._axes))

    def box_over(self, stored: Box) -> Box:
        points = [axis.points_near(span) for axis, span in zip(self._axes, stored, strict=True)]
        return tuple(slice(each.start, max(each.start, each.stop)) for each in points)

    def marks(self, box: Box, inside: Inside) -> np.ndarray:
        marks = np.ones(box_shape(box), bool)
        if inside is not None:
            for block in self._blocks(box):
                positions, under = self._under(nested_box(box, block))
                marks[block] = self._new_mask(inside(under), under, positions)
        return marks

    def read(self, box: Box, inside: Inside) -> Image | None:
        image = None
        valid = np.zeros(box_shape(box), bool)
        for block in self._blocks(box):
            part = self._read_block(nested_box(box, block), inside)
            if part is None:
                continue
            if image is None:
                pixels = np.zeros((*valid.shape, *part.pixels.shape[2:]), part.pixels.dtype)
                image = Image(pixels, valid, part.channels, part.precision, part.grid)
            image.pixels[block] = part.pixels
            valid[block] = part.valid
        return image

    def _blocks(self, box: Box) -> list[Box]:
        sides = [max(int(_BLOCK / max(axis.step, 1)), 1) for axis in self._axes]
        return [tile.core for tile in tiles(box_shape(box), sides)]

    def _under(self, box: Box) -> tuple[list[np.ndarray], Box]:
        """Return where the new pixels in a box lie along each axis, and the stored pixels between which they do."""
        positions = [axis.positions(range(span.start, span.stop)) for axis, span in zip(self._axes, box, strict=True)]
        between = tuple(slice(math.floor(each[0]), math.floor(each[-1]) + 1) for each in positions)
        return positions, widened_box(between, self._stored_shape, self._reach)

    def _new_mask(self, marks: np.ndarray, under: Box, positions: list[np.ndarray]) -> np.ndarray:
        if marks.all() or not marks.any():
            return np.full([len(each) for each in positions], marks.flat[0])
        return self._rescaled_mask(marks, under, positions)

    def _in_colour(self, image: Image) -> Image:
        """Return a block of an RGB image with three channels. Blank glass comes back grey."""
        if self._channels.kind != "rgb" or image.colour:
            return image
        return Image(np.dstack([image.pixels] * 3), image.valid, self._channels, image.precision)

    @abstractmethod
    def _rescaled_mask(self, marks: np.ndarray, under: Box, positions: list[np.ndarray]) -> np.ndarray: ...

    @abstractmethod
    def _read_block(self, box: Box, inside: Inside) -> Image | None: ...


class AveragedPlane(_RescaledPlane):
    """A plane that is shrunk by area averaging. Each new pixel is `steps` stored pixels high and wide."""

    def __init__(self, stored: Plane, channels: Channels, old: tuple[float, ...], steps: tuple[float, ...]) -> None:
        self._steps = steps
        self._reach = math.ceil(max(steps) / 2) + 1
        axes = list(map(AveragedAxis, stored.shape, steps))
        super().__init__(stored, channels, axes, tuple(np.multiply(old, steps).tolist()))

    def _rescaled_mask(self, marks: np.ndarray, under: Box, positions: list[np.ndarray]) -> np.ndarray:
        return averaged_mask(marks, _counted_from(under, positions), self._steps)

    def _read_block(self, box: Box, inside: Inside) -> Image | None:
        positions, under = self._under(box)
        marks = Plane.marks(self, under, inside)
        if not marks.any():
            return None
        image = self._in_colour(self.read_stored(under))
        valid = self._new_mask(marks if image.valid is None else marks & image.valid, under, positions)
        if not valid.any():
            return None
        pixels = averaged_pixels(image, _counted_from(under, positions), self._steps)
        return Image(pixels, valid, image.channels, image.precision, Grid(self._spacing))


class ResampledPlane(_RescaledPlane):
    """A plane that is interpolated on IBSI's grid."""

    def __init__(
        self, stored: Plane, channels: Channels, old: tuple[float, ...], spacing: tuple[float, ...], cubic: bool
    ) -> None:
        self._cubic = cubic
        self._margin = SPLINE_MARGIN if cubic else 1
        self._valid_box = lru_cache(maxsize=8)(partial(_valid_box, stored))
        new = resampled_spacing(old, spacing)
        super().__init__(stored, channels, list(map(ResampledAxis, stored.shape, np.divide(new, old).tolist())), new)

    def _rescaled_mask(self, marks: np.ndarray, under: Box, positions: list[np.ndarray]) -> np.ndarray:
        return resampled_mask(marks, under, self._stored_shape, positions)

    def _read_block(self, box: Box, inside: Inside) -> Image | None:
        positions, under = self._under(box)
        marks = Plane.marks(self, under, inside)
        if not marks.any():
            return None
        around = widened_box(under, self._stored_shape, self._margin + HOLE_REACH)
        image = self.read_stored(around)
        if image.valid is not None:
            marks = marks & image.valid[box_within(around, under)]
        valid = self._new_mask(marks, under, positions)
        if not valid.any():
            return None
        if image.valid is not None:  # `resample` fills holes only from the box about the valid pixels
            near = overlap(around, widened_box(self._valid_box(inside), self._stored_shape, self._margin)) or around
            image = image.crop(box_within(around, near))
            around = near
        image = self._in_colour(image)
        pixels = resampled_pixels(image, whole_box(image.shape), _counted_from(around, positions), self._cubic)
        return Image(pixels, valid, image.channels, image.precision, Grid(self._spacing))


def _counted_from(box: Box, positions: list[np.ndarray]) -> list[np.ndarray]:
    return [each - span.start for each, span in zip(positions, box, strict=True)]


def _valid_box(stored: Plane, inside: Inside) -> Box:
    bounds = inside.bounds if isinstance(inside, Bounded) else whole_box(stored.shape)
    return trimmed_box(partial(stored.valid, inside=inside), bounds) or bounds


def trimmed_box(marked: Callable[[Box], np.ndarray], box: Box) -> Box | None:
    """Return the smallest part of a flat box that holds every marked pixel; None if there is none.

    Each edge moves inwards until it meets a marked pixel, so the middle is never read.
    """
    spans = list(box)
    for axis, from_start in ((0, True), (0, False), (1, True), (1, False)):
        thickness = _FIRST_EDGE
        found = None
        while found is None:
            if 0 in box_shape(tuple(spans)):
                return None
            start, stop = spans[axis].start, spans[axis].stop
            edge = (
                slice(start, min(start + thickness, stop)) if from_start else slice(max(stop - thickness, start), stop)
            )
            found = bounding_box(marked((edge, spans[1]) if axis == 0 else (spans[0], edge)))
            if from_start:
                spans[axis] = slice(edge.stop if found is None else edge.start + found[axis].start, stop)
            else:
                spans[axis] = slice(start, edge.start if found is None else edge.start + found[axis].stop)
            thickness = min(2 * thickness, max(STRIP_PIXELS // box_shape(box)[1 - axis], 1))
    return tuple(spans)
