"""Where an image's pixels lie."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Protocol

_FLOAT32_NOISE = 3e-7  # a few roundings, as a share of the value

Box = tuple[slice, ...]
"""A block of an image: one slice, with its start and stop, for each spatial axis."""


@dataclass(frozen=True)
class Grid:
    """The size of an image's pixels, and their place in the world.

    `spacing` is the size of a pixel along each of the array's spatial axes, or None where it is not known.

    `affine` is the 4×4 matrix that takes (slice, row, column, 1) to the (x, y, z, 1) of that pixel's centre. A flat
    image is slice 0. `space` says what x, y and z are: coordinates on a "map", whose system `crs` gives as WKT if it
    is known, or DICOM's millimetres to the "patient"'s left, back and head.

    `control_points` and `rpcs` place a scene that has not been warped to a map yet. They are only passed on to outputs.
    """

    spacing: tuple[float, ...] | None = None
    affine: tuple[tuple[float, ...], ...] | None = None
    space: Literal["map", "patient"] | None = None
    crs: str = ""
    control_points: tuple[Any, ...] = ()
    rpcs: Any = None

    @property
    def is_on_earth(self) -> bool:
        """Whether it is georeferenced, in any of GDAL's ways."""
        return self.space == "map" or bool(self.control_points or self.rpcs)

    @cached_property
    def unplaced(self) -> "Grid":
        """The grid of a part cut from the image: the same pixel size, and no claim about where it lies."""
        return Grid(self.spacing)


UNKNOWN_GRID = Grid()


class Frame(Protocol):
    """What a mask is laid on: an image in memory, or a raster on disk."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def grid(self) -> Grid: ...


def whole_box(shape: tuple[int, ...]) -> Box:
    return tuple(slice(0, length) for length in shape)


def clipped_box(box: Box, shape: tuple[int, ...]) -> Box:
    """Return the part of a box that lies in an image, with a start and a stop for every axis."""
    padded = (*box, *whole_box(shape)[len(box) :])
    return tuple(slice(*span.indices(length)[:2]) for span, length in zip(padded, shape, strict=True))


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in box)


def rounded_spacing(sizes: Iterable[float]) -> tuple[float, ...]:
    """Pixel sizes without the noise of a float32 header, so that one scan has one spacing in every format.

    >>> rounded_spacing([0.97699999809265, 3.0000002, 500 / 512])
    (0.977, 3.0, 0.9765625)
    """
    rounded = []
    for size in sizes:
        short = float(f"{size:.5g}")
        rounded.append(short if math.isclose(short, size, rel_tol=_FLOAT32_NOISE) else float(f"{size:.7g}"))
    return tuple(rounded)
