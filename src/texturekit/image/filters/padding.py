"""Read a box with a margin: real pixels where the image has them, and padding past its edge."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from texturekit._core.jit import inlined_kernel, inner_kernel, kernel, unsigned
from texturekit.image.filters.spec import PADDINGS
from texturekit.image.grid import Box

TILE_RADII = 4  # a tile is at least this many radii wide, or most of the work would go into its margins
_ZERO, _NEAREST, _PERIODIC = map(PADDINGS.index, ("zero", "nearest", "periodic"))
_OUTSIDE = -1  # the index that stands for a zero of the padding


def tiles(box: Box, radii: Sequence[int], least_shape: Sequence[int]) -> Iterator[Box]:
    """Cut a box into even tiles, of at least the given shape where the box allows it."""
    cuts = []
    for span, radius, least in zip(box, radii, least_shape, strict=True):
        length = span.stop - span.start
        count = max(length // max(least, TILE_RADII * radius), 1)
        edges = [span.start + length * part // count for part in range(count + 1)]
        cuts.append(list(map(slice, edges, edges[1:])))
    return product(*cuts)


def read_padded(volume: np.ndarray, box: Box, margins: Sequence[int], padding: str) -> np.ndarray:
    """Return a box of a C-contiguous volume and the margins around it, in float64."""
    corner = tuple(span.start - margin for span, margin in zip(box, margins, strict=True))
    block = np.empty([span.stop + margin - start for span, margin, start in zip(box, margins, corner, strict=True)])
    _read_block(volume, corner, PADDINGS.index(padding), block)
    return block


def with_holes_filled(pixels: np.ndarray, valid: np.ndarray | None, spacing: Sequence[float] | None) -> np.ndarray:
    """Return the pixels with each invalid one replaced by the nearest valid one, so that holes add no edges."""
    if valid is None:
        return pixels
    from scipy import ndimage

    nearest = ndimage.distance_transform_edt(~valid, spacing, return_distances=False, return_indices=True)
    return pixels[tuple(nearest)]


@inlined_kernel
def _source(place: int, length: int, padding: int) -> int:
    """Return the index that a place on an axis takes its value from."""
    if 0 <= place < length:
        return place
    if padding == _ZERO:
        return _OUTSIDE
    if padding == _NEAREST:
        return 0 if place < 0 else length - 1
    if padding == _PERIODIC:
        return place % length
    if not -length <= place < 2 * length:  # a division is slow, and only a kernel wider than the image needs it
        place %= 2 * length
    return -1 - place if place < 0 else min(place, 2 * length - 1 - place)  # the edge is repeated: b a | a b c


@inner_kernel
def read_slice(volume: np.ndarray, z: int, top: int, left: int, padding: int, out: np.ndarray) -> None:
    """Fill `out` from slice z of the padded volume, starting at (top, left). Some of its columns are real ones."""
    depth, height, width = volume.shape
    rows, columns = out.shape
    start = max(-left, 0)
    stop = min(width - left, columns)
    plane = _source(z, depth, padding)
    for y in range(rows):
        row = _source(top + y, height, padding)
        if plane == _OUTSIDE or row == _OUTSIDE:
            for x in range(columns):
                out[y, x] = 0.0
            continue
        pixels = volume[plane, row]
        for step in range(unsigned(stop - start)):
            out[y, unsigned(start) + step] = pixels[unsigned(left + start) + step]
        for margin in range(columns - (stop - start)):
            place = margin if margin < start else margin + stop - start
            column = _source(left + place, width, padding)
            out[y, place] = 0.0 if column == _OUTSIDE else pixels[column]


@kernel
def _read_block(volume: np.ndarray, corner: tuple[int, int, int], padding: int, block: np.ndarray) -> None:
    for z in range(len(block)):
        read_slice(volume, corner[0] + z, corner[1], corner[2], padding, block[z])
