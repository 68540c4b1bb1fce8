"""A label image that holds only its painted tiles, so that strokes on a slide take little memory."""

import io
import math
from itertools import product
from typing import Any, Self

import numpy as np

from texturekit._core.errors import InputError
from texturekit.image.grid import Box, box_shape, box_within, overlap, whole_box
from texturekit.io.atomic import SOFTWARE, PathLike

_TILE_SIDE = 512
_MOST_UNTILED = 2**24  # pixels. A smaller file has strips, which more programs read


class SparseLabels:
    """Class numbers for the pixels of an image or a volume. 0 is not painted.

    A tile is replaced and never changed, so a `copy` is cheap, and another thread can read it while painting goes on.
    `version` counts the changes.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.version = 0
        self._sides = (1, _TILE_SIDE, _TILE_SIDE)[-len(shape) :]
        self._tiles: dict[tuple[int, ...], np.ndarray] = {}  # by their first pixel

    @property
    def is_blank(self) -> bool:
        return not self._tiles

    def copy(self) -> Self:
        other = type(self)(self.shape)
        other._tiles = dict(self._tiles)
        other.version = self.version
        return other

    def may_have_paint(self, box: Box) -> bool:
        return any(overlap(box, self._tile_box(corner)) for corner in self._tiles)

    def read(self, box: Box, step: int = 1) -> np.ndarray:
        """Return the numbers in a box. With `step`, only those of every so many rows and columns."""
        steps = (1, step, step)[-len(box) :]
        values = np.zeros([math.ceil(length / by) for length, by in zip(box_shape(box), steps, strict=True)], np.uint8)
        for corner, tile in self._tiles.items():
            if common := overlap(box, self._tile_box(corner)):
                skipped = [(outer.start - span.start) % by for outer, span, by in zip(box, common, steps, strict=True)]
                part = tile[box_within(self._tile_box(corner), common)]
                part = part[tuple(slice(skip, None, by) for skip, by in zip(skipped, steps, strict=True))]
                starts = [math.ceil(span.start / by) for span, by in zip(box_within(box, common), steps, strict=True)]
                values[_box_at(starts, part.shape)] = part
        return values

    def write(self, box: Box, values: np.ndarray) -> None:
        """Set the numbers in a box."""
        for corner in self._corners(box):
            tile_box = self._tile_box(corner)
            common = overlap(box, tile_box)
            assert common
            tile = self._tiles[corner].copy() if corner in self._tiles else np.zeros(self._sides, np.uint8)
            tile[box_within(tile_box, common)] = values[box_within(box, common)]
            if tile.any():
                self._tiles[corner] = tile
            else:
                self._tiles.pop(corner, None)
        self.version += 1

    def to_tiff(self) -> bytes:
        """Return a compressed TIFF. A large one is tiled, and its blank tiles take no space."""
        import tifffile

        file = io.BytesIO()
        tags: dict[str, Any] = {
            "photometric": "minisblack",
            "compression": "zlib",
            "compressionargs": {"level": 1},
            "software": SOFTWARE,
            "metadata": {"axes": "ZYX"[-len(self.shape) :]},
        }
        whole = whole_box(self.shape)
        if math.prod(self.shape) <= _MOST_UNTILED:
            tifffile.imwrite(file, self.read(whole), **tags)
        else:
            sides = self._sides[-2:]
            # tifffile learns the layout from the first tile, so that one is written even if it is blank.
            stored = {(0,) * len(self.shape): np.zeros(sides, np.uint8)} | self._tiles
            tiles = (stored.get(corner) for corner in self._corners(whole))
            flat = (None if tile is None else tile.reshape(sides) for tile in tiles)
            tifffile.imwrite(file, flat, shape=self.shape, dtype=np.uint8, tile=sides, **tags)
        return file.getvalue()

    @classmethod
    def from_tiff(cls, path: PathLike, shape: tuple[int, ...]) -> Self:
        """Read what `to_tiff` gave, for an image of this shape. Blank tiles are not decoded."""
        import tifffile

        labels = cls(shape)
        with tifffile.TiffFile(path) as tiff:
            if tiff.series[0].shape != shape:
                raise InputError(f"{path} was painted on an image of another size; give --labels another folder")
            for depth, page in enumerate(tiff.pages):
                for values, (_, _, row, column, _), _ in page.segments():
                    if values is not None:
                        part = values[0, : shape[-2] - row, : shape[-1] - column, 0]
                        part = part.reshape((1, *part.shape)[-len(shape) :])
                        labels.write(_box_at((depth, row, column)[-len(shape) :], part.shape), part)
        return labels

    def _corners(self, box: Box) -> "product[tuple[int, ...]]":
        axes = zip(box, self._sides, strict=True)
        return product(*(range(span.start // side * side, span.stop, side) for span, side in axes))

    def _tile_box(self, corner: tuple[int, ...]) -> Box:
        return _box_at(corner, self._sides)


def _box_at(corner: Any, shape: tuple[int, ...]) -> Box:
    return tuple(slice(start, start + length) for start, length in zip(corner, shape, strict=True))
