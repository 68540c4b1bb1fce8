"""Cut an image of any number of axes into tiles, each with a margin of context."""

import math
from collections.abc import Sequence
from itertools import pairwise, product
from typing import NamedTuple

from texturekit._core.parallel import spans
from texturekit.image.grid import Box

STRIP_PIXELS = 2**22  # a few megabytes at a time, in a pass over a file that may not fit in memory

Cores = int | Sequence[slice]
"""How one axis is divided: the length of each core, of which the last may be shorter, or the cores themselves."""


class Tile(NamedTuple):
    """A part of an image, with its margin.

    `box` is the part of the image to read. It holds `core`, which is the part that this tile gives results for.
    """

    box: Box
    core: Box

    @property
    def inner(self) -> Box:
        """The place of the core in the tile: `image[box][inner]` is `image[core]`."""
        pairs = zip(self.box, self.core, strict=True)
        return tuple(slice(core.start - box.start, core.stop - box.start) for box, core in pairs)


def tiles(
    shape: Sequence[int],
    cores: int | Sequence[Cores],
    margin: int | Sequence[int] = 0,
    *,
    align: int = 1,
    last_size: int | Sequence[int] = 0,
) -> list[Tile]:
    """Return the tiles of an image, in reading order. No box reaches outside the image.

    Where `cores`, `margin` or `last_size` is a sequence, it has an entry for each axis.

    Parameters
    ----------
    shape : sequence of int
        The image's shape.
    cores : int or sequence
        How to divide each axis; see `Cores`.
    margin : int or sequence of int
        How many pixels to read on each side of the core.
    align : int
        Boxes are widened to multiples of this, so that all tiles share one grid of cells.
    last_size : int or sequence of int
        A box at the far edge starts earlier, to be as near to this length as `align` allows without passing it.

    Examples
    --------
    >>> [tile.box for tile in tiles([10], 4, margin=1)]
    [(slice(0, 5, None),), (slice(3, 9, None),), (slice(7, 10, None),)]
    """
    options = [[option] * len(shape) if isinstance(option, int) else option for option in (cores, margin, last_size)]
    axes = [_along_axis(length, align, *own) for length, *own in zip(shape, *options, strict=True)]
    boxes = product(*(boxes for boxes, _ in axes))
    return list(map(Tile, boxes, product(*(cores for _, cores in axes))))


def _along_axis(length: int, align: int, cores: Cores, margin: int, last_size: int) -> tuple[list[slice], list[slice]]:
    """Return the boxes and the cores along one axis."""
    cores = spans(length, cores) if isinstance(cores, int) else list(cores)
    last_start = math.ceil((length - last_size) / align) * align
    boxes = []
    for core in cores:
        start = min((core.start - margin) // align * align, last_start)
        stop = math.ceil((core.stop + margin) / align) * align
        boxes.append(slice(max(start, 0), min(stop, length)))
    return boxes, cores


def strips(shape: Sequence[int], rows: Cores | None = None, margin: int = 0, align: int = 1) -> list[Tile]:
    """Return tiles that divide only the first axis. By default each has about `STRIP_PIXELS` pixels."""
    if rows is None:
        rows = STRIP_PIXELS // math.prod(shape[1:])
    return tiles(shape, [rows, *shape[1:]], margin, align=align)


def even_cores(length: int, size: int, multiple: int = 1) -> list[slice]:
    """Return the fewest cores of about equal length, up to about `size`. Each starts at a multiple of `multiple`."""
    count = math.ceil(length / size)
    starts = [round(index * length / count / multiple) * multiple for index in range(count)]
    edges = sorted({min(start, length) for start in starts} | {length})
    return [slice(start, stop) for start, stop in pairwise(edges)]


def full_cores(length: int, size: int) -> list[slice]:
    """Return cores of exactly `size`, and leave out the remainder. An axis that is shorter is one core."""
    return spans(length // size * size or length, size)
