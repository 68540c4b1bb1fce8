"""The parts of an image that each get a row of features: the whole of it, its regions, or tiles of either."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from texturekit._core.parallel import batches, spans
from texturekit.features.settings import Settings
from texturekit.image.grid import Box, box_shape, whole_box
from texturekit.image.image import Image
from texturekit.image.tiling import full_cores, tiles
from texturekit.io.labels.regions import Regions

BATCH_PIXELS = 2**22  # bounds the crops that one thread holds
BATCH_PIECES = 128  # enough to spread a call's cost, and few enough to share among threads
LEAST_TILE_SHARE = 0.5  # of its pixels that must be valid, or a sliver would weigh as much as a full tile


class Origin(NamedTuple):
    """Where in its image a row was measured. `name` and `label` are those of a polygon or a named structure."""

    region: int | None = None
    name: str = ""
    label: str = ""
    tile: str = ""  # its first pixel, as in "y128_x0"
    size: float = 0.0  # the area or volume of its valid pixels
    sampled: bool = False  # only some of its image's tiles were measured


WHOLE = Origin()
Piece = tuple[Origin, Image | None]
"""None stands for a region that has no valid pixel."""
Batch = tuple[int, Callable[[], list[Piece]]]


@dataclass(frozen=True)
class Cutter:
    """One image, as read, with everything that says how to cut it."""

    image: Image
    settings: Settings
    mask: np.ndarray | None = None
    regions: Regions | None = None
    tile: int | None = None
    skips_glass: bool = False
    as_read: Image | None = None  # if `image` is normalised, or only a box of it

    @property
    def header(self) -> Image:
        """An image with the size, type, channels and grid of this one."""
        return self.as_read or self.image

    def check_pixels(self) -> None:
        self.settings.check_pixels(self.image.within(self.mask))

    def overview(self) -> Image:
        """Return a picture of the whole image, whatever its mask."""
        return self.header

    def region(self, position: int) -> Image | None:
        """Return a region's pixels, to show."""
        assert self.regions is not None
        return self.image.part(*self.regions.cut(position))

    def tile_at(self, corner: tuple[int, ...]) -> Image | None:
        """Return the tile of the whole image that starts at this pixel."""
        assert self.tile
        return self.whole().part(tuple(slice(start, start + self.tile) for start in corner))

    def whole(self) -> Image:
        """Return the pixels inside the mask, resampled if the settings ask for it."""
        if self.settings.spacing is not None:
            resampled = self._resampled(None, self.mask)
            return resampled or self.image.within(np.zeros(self.image.shape, bool))
        return self.image if self.mask is None else self.image.within(self.mask)

    def batches(self) -> Iterator[Batch]:
        """Yield, for each batch, about how many pieces it holds and a call that cuts them.

        So threads share the cutting.
        """
        if self.regions is None:
            image = self.whole()
            size = min(BATCH_PIXELS // (self.tile or 1) ** len(image.shape), BATCH_PIECES)
            for boxes in batches(tile_boxes(image, self.tile or 1), max(size, 1)):
                yield len(boxes), partial(_tiles, image, WHOLE, boxes)
            return
        areas = np.diff(self.regions.boxes).prod(axis=(1, 2))
        for positions in spans(len(areas), min(BATCH_PIXELS // max(int(areas.max()), 1), BATCH_PIECES)):
            n_tiles = int(areas[positions].sum()) // self.tile ** len(self.image.shape) if self.tile else 0
            yield max(positions.stop - positions.start, n_tiles), partial(self._regions, self.regions, positions)

    def _regions(self, regions: Regions, positions: slice) -> list[Piece]:
        pieces: list[Piece] = []
        for position, number in enumerate(regions.numbers[positions].tolist(), positions.start):
            origin = Origin(number, regions.names.get(number, ""), regions.classes.get(number, ""))
            box, inside = regions.cut(position)
            if self.mask is not None:
                inside = inside & self.mask[box]
            part = self.image.part(box, inside) if self.settings.spacing is None else self._resampled(box, inside)
            if part and self.tile:
                pieces += tiles_of(part, origin, self.tile)
            else:
                pieces.append((origin, part))
        return pieces

    def _resampled(self, box: Box | None, inside: np.ndarray | None) -> Image | None:
        from texturekit.image.resampling import resample

        assert self.settings.spacing is not None
        return resample(self.image, inside, box, self.settings.spacing, self.settings.interpolation)


def tile_boxes(image: Image, side: int) -> list[Box]:
    """Return whole tiles in reading order, from the first pixel on. An axis shorter than `side` is taken whole."""
    boxes = [tile.core for tile in tiles(image.shape, [full_cores(length, side) for length in image.shape])]
    if image.valid is None:
        return boxes
    n_valid = np.array([np.count_nonzero(image.valid[box]) for box in boxes])
    if not n_valid.any():  # the only valid pixels are past the last whole tile
        return [whole_box(image.shape)]
    full = prod(box_shape(boxes[0]))
    enough = min(LEAST_TILE_SHARE * full, n_valid.max())
    return [box for box, count in zip(boxes, n_valid, strict=True) if count >= enough]


def tiles_of(image: Image, origin: Origin, side: int) -> list[Piece]:
    return _tiles(image, origin, tile_boxes(image, side))


def _tiles(image: Image, origin: Origin, boxes: list[Box]) -> list[Piece]:
    return [(origin._replace(tile=tile_name(box)), image.part(box)) for box in boxes]


def tile_name(box: Box) -> str:
    return "_".join(f"{axis}{span.start}" for axis, span in zip("zyx"[-len(box) :], box, strict=True))


def tile_corner(name: str) -> tuple[int, ...]:
    """Return the first pixel of the tile that has this name. Raises `ValueError` for other text."""
    return tuple(int(part[1:]) for part in name.split("_"))
