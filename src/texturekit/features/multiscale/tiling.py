"""Cut images into tiles without holes, and measure those in stacks of one shape.

A kernel takes a whole stack, so even tiny tiles spend their time outside the GIL.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, pairwise, product
from math import ceil, prod
from typing import NamedTuple

import cv2
import numpy as np

from texturekit._core.parallel import batches
from texturekit.image.image import Image, fill_holes, map_over

TILE_SIDE = 256  # several times the widest structure that is measured, and still small enough for the cache
_STACK_PIXELS = 2**15  # any more, and their responses leave the cache
_STACK_TILES = 128  # enough to hide Python's cost for each stack


class Stack(NamedTuple):
    """Tiles of one shape, along the first axis."""

    pixels: np.ndarray  # float64, with a last axis of channels unless the tiles are grey
    weights: np.ndarray  # float32, flat; each tile's sum to 1


class _Tile(NamedTuple):
    row: int  # the position of the image that it was cut from
    share: float  # of that image's valid pixels
    image: Image


class Workspace:
    """Working arrays that are reused from one stack to the next, since page faults cost more than the arithmetic.

    They never overlap. Each stack asks for them in the same order, so each buffer keeps its size.
    """

    def __init__(self) -> None:
        self._buffers: list[np.ndarray] = []
        self._in_use = 0

    def array(self, *shape: int) -> np.ndarray:
        """Return an uninitialised float32 array, which is valid until `release`."""
        size = prod(shape)
        position = self._in_use
        if position == len(self._buffers):
            self._buffers.append(np.empty(size, np.float32))
        elif self._buffers[position].size < size:
            self._buffers[position] = np.empty(size, np.float32)
        self._in_use += 1
        return self._buffers[position][:size].reshape(shape)

    def release(self) -> None:
        self._in_use = 0


_idle: list[Workspace] = []  # `pop` and `append` are atomic, so threads need no lock


@contextmanager
def borrowed_workspace() -> Iterator[Workspace]:
    """Lend a workspace that no other thread is using. It outlives the call, so later images reuse it."""
    try:
        workspace = _idle.pop()
    except IndexError:
        workspace = Workspace()
    try:
        yield workspace
    finally:
        workspace.release()
        _idle.append(workspace)


def mean_over_tiles(
    images: Sequence[Image], measure: Callable[[Stack, Workspace], np.ndarray], n_columns: int, side: int = TILE_SIDE
) -> np.ndarray:
    """Return each image's mean over its tiles. So memory stays bounded, and a photograph resembles its own crops."""

    def measure_stack(tiles: list[_Tile]) -> tuple[list[_Tile], np.ndarray]:
        with borrowed_workspace() as workspace:
            return tiles, measure(_stack([tile.image for tile in tiles]), workspace)

    out = np.zeros((len(images), n_columns))
    for tiles, values in map_over(images, measure_stack, _batches_of_one_shape(_tiles(images, side))):
        for tile, tile_values in zip(tiles, values, strict=True):
            if tile.share == 1:
                out[tile.row] = tile_values
            else:
                out[tile.row] += tile.share * tile_values
    return out


def _tiles(images: Sequence[Image], side: int) -> Iterator[_Tile]:
    for row, image in enumerate(images):
        if max(image.shape) <= side:
            yield _Tile(row, 1.0, image)
            continue
        valid = image.valid
        total = prod(image.shape) if valid is None else np.count_nonzero(valid)
        for box in product(*(_equal_spans(length, side) for length in image.shape)):
            area = prod(span.stop - span.start for span in box) if valid is None else np.count_nonzero(valid[box])
            if area:
                yield _Tile(row, float(area / total), image.crop(box).trimmed())


def _equal_spans(length: int, longest: int) -> list[slice]:
    count = ceil(length / longest)
    edges = [index * length // count for index in range(count + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def _batches_of_one_shape(tiles: Iterator[_Tile]) -> Iterator[list[_Tile]]:
    for shape, group in groupby(tiles, lambda tile: tile.image.pixels.shape):
        n_bands = shape[2] if len(shape) == 3 and shape[2] > 3 else 1  # each band is a plane of its own
        count = min(_STACK_PIXELS // (shape[0] * shape[1] * n_bands), _STACK_TILES)
        yield from batches(group, max(count, 1))


def _stack(tiles: Sequence[Image]) -> Stack:
    size = prod(tiles[0].shape)
    pixels = np.array([tile.pixels for tile in tiles], np.float64)
    weights = np.full((len(tiles), size), 1 / size, np.float32)
    for index, tile in enumerate(tiles):
        if tile.valid is not None:
            fill_holes(pixels[index], tile.valid)
            weights[index] = _pixel_weights(tile.valid)
    return Stack(pixels, weights)


def _pixel_weights(valid: np.ndarray) -> np.ndarray:
    """Weight each valid pixel by 4^−h, where h is the number of holes that it touches.

    A pixel beside a hole sees invented neighbours, so it only matters where there are no others.
    """
    marks = valid.astype(np.uint8)
    holes = 9 - cv2.boxFilter(marks, -1, (3, 3), normalize=False, borderType=cv2.BORDER_REPLICATE)
    weights = (marks / (1 << 2 * holes.astype(np.int32))).ravel()
    return weights / weights.sum()
