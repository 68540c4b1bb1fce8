"""Read a box with a margin: real pixels where the image has them, and padding past its edge."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from texturekit._core.jit import kernel, unsigned
from texturekit.image.grid import Box

_TILE_RADII = 4  # a tile is at least this many radii wide, or most of the work would go into its margins
_OUTSIDE = -1  # the index that stands for a zero of the padding


def tiles(box: Box, radii: Sequence[int], least_shape: Sequence[int]) -> Iterator[Box]:
    """Cut a box into even tiles, of at least the given shape where the box allows it."""
    cuts = []
    for span, radius, least in zip(box, radii, least_shape, strict=True):
        length = span.stop - span.start
        count = max(length // max(least, _TILE_RADII * radius), 1)
        edges = [span.start + length * part // count for part in range(count + 1)]
        cuts.append(list(map(slice, edges, edges[1:])))
    return product(*cuts)


def read_padded(volume: np.ndarray, box: Box, margins: Sequence[int], padding: str) -> np.ndarray:
    """Return a box of a C-contiguous volume and the margins around it, in float64."""
    zs, ys, xs = (
        _sources(span.start - margin, span.stop + margin, length, padding)
        for span, margin, length in zip(box, margins, volume.shape, strict=True)
    )
    block = np.empty((len(zs), len(ys), len(xs)))
    first = box[2].start - margins[2]
    _gather(volume, zs, ys, xs, max(-first, 0), min(volume.shape[2] - first, len(xs)), block)
    return block


def with_holes_filled(pixels: np.ndarray, valid: np.ndarray | None, spacing: Sequence[float] | None) -> np.ndarray:
    """Return the pixels with each invalid one replaced by the nearest valid one, so that holes add no edges."""
    if valid is None:
        return pixels
    from scipy import ndimage

    nearest = ndimage.distance_transform_edt(~valid, spacing, return_distances=False, return_indices=True)
    return pixels[tuple(nearest)]


def _sources(start: int, stop: int, length: int, padding: str) -> np.ndarray:
    """Return the index that each place from `start` to `stop` takes its value from, along one axis."""
    places = np.arange(start, stop)
    if start >= 0 and stop <= length:
        return places
    if padding == "periodic":
        return places % length
    if padding == "mirror":  # the edge voxel is repeated: b a | a b c
        places %= 2 * length
        return np.minimum(places, 2 * length - 1 - places)
    nearest = np.minimum(np.maximum(places, 0), length - 1)
    return nearest if padding == "nearest" else np.where(nearest == places, places, _OUTSIDE)


@kernel
def _gather(
    volume: np.ndarray, zs: np.ndarray, ys: np.ndarray, xs: np.ndarray, start: int, stop: int, block: np.ndarray
) -> None:
    """Copy the indexed voxels. The columns from `start` to `stop` lie side by side in the volume."""
    for z in range(len(zs)):
        for y in range(len(ys)):
            if zs[z] == _OUTSIDE or ys[y] == _OUTSIDE:
                for x in range(len(xs)):
                    block[z, y, x] = 0.0
                continue
            plane = unsigned(zs[z])
            row = unsigned(ys[y])
            first = unsigned(xs[start])
            for step in range(unsigned(stop - start)):
                block[z, y, unsigned(start) + step] = volume[plane, row, first + step]
            for x in range(start):
                block[z, y, x] = 0.0 if xs[x] == _OUTSIDE else volume[plane, row, xs[x]]
            for x in range(stop, len(xs)):
                block[z, y, x] = 0.0 if xs[x] == _OUTSIDE else volume[plane, row, xs[x]]
