"""Cut pictures into tiles without holes, and measure those in stacks of one shape.

A kernel takes a whole stack, so even tiny tiles spend their time outside the GIL.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise, product
from math import prod
from typing import NamedTuple

import cv2
import numpy as np

from texturekit._core.parallel import batches
from texturekit.image.image import Image, map_over

TILE_SIDE = 256
_STACK_PIXELS = 2**15  # any more, and their responses leave the cache
_STACK_TILES = 128


class Stack(NamedTuple):
    """The first axis runs over tiles."""

    pixels: np.ndarray  # float64, with a last axis of 3 for colour
    weights: np.ndarray  # float32, flat; each tile's sum to 1


class _Tile(NamedTuple):
    owner: int
    share: float  # of its owner's valid pixels
    picture: Image


def mean_over_tiles(pictures: Sequence[Image], measure: Callable[[Stack], np.ndarray], n_columns: int) -> np.ndarray:
    """A row for each picture. Memory stays bounded, and a photograph resembles its own crops."""

    def weighted(tiles: list[_Tile]) -> tuple[list[int], np.ndarray]:
        owners, shares, parts = zip(*tiles, strict=True)
        return list(owners), measure(_stack(parts)) * np.array(shares)[:, None]

    def stacks() -> Iterator[list[_Tile]]:
        for shape, alike in groupby(_tiles(pictures), lambda tile: tile.picture.pixels.shape):
            yield from batches(alike, min(_STACK_PIXELS // prod(shape[:2]), _STACK_TILES) or 1)

    out = np.zeros((len(pictures), n_columns))
    for owners, rows in map_over(pictures, weighted, stacks()):
        for owner, row in zip(owners, rows, strict=True):
            out[owner] += row
    return out


def _tiles(pictures: Sequence[Image]) -> Iterator[_Tile]:
    for owner, picture in enumerate(pictures):
        if max(picture.shape) <= TILE_SIDE:
            yield _Tile(owner, 1.0, picture)
            continue
        valid = picture.valid
        total = prod(picture.shape) if valid is None else np.count_nonzero(valid)
        for box in product(*map(_spans, picture.shape)):
            area = prod(span.stop - span.start for span in box) if valid is None else np.count_nonzero(valid[box])
            if area:
                yield _Tile(owner, float(area / total), picture.crop(box).trimmed())


def _spans(length: int) -> list[slice]:
    count = -(-length // TILE_SIDE)
    return [slice(a * length // count, b * length // count) for a, b in pairwise(range(count + 1))]


def _stack(tiles: Sequence[Image]) -> Stack:
    size = prod(tiles[0].shape)
    pixels = np.array([tile.pixels for tile in tiles], np.float64)
    weights = np.full((len(tiles), size), 1 / size, np.float32)
    for i, tile in enumerate(tiles):
        if tile.valid is not None:
            _fill(pixels[i].reshape(size, -1), tile.valid)
            weights[i] = _trust(tile.valid)
    return Stack(pixels, weights)


def _fill(pixels: np.ndarray, valid: np.ndarray) -> None:
    """Mirror the texture into its holes, about the nearest valid pixel, so that they add no edges."""
    _, labels = cv2.distanceTransformWithLabels((~valid).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    height, width = valid.shape
    holes = np.flatnonzero(~valid)
    nearest = np.flatnonzero(valid)[np.asarray(labels, np.int32).ravel()[holes] - 1]
    rows = np.clip(2 * (nearest // width) - holes // width, 0, height - 1)
    columns = np.clip(2 * (nearest % width) - holes % width, 0, width - 1)
    pixels[holes] = pixels[np.where(valid[rows, columns], rows * width + columns, nearest)]


def _trust(valid: np.ndarray) -> np.ndarray:
    """A pixel beside a hole sees invented neighbours, so it only has a say where there are no others."""
    marks = valid.astype(np.uint8)
    holes = 9 - cv2.boxFilter(marks, -1, (3, 3), normalize=False, borderType=cv2.BORDER_REPLICATE)
    weights = (marks / (1 << 2 * holes.astype(np.int32))).ravel()
    return weights / weights.sum()
