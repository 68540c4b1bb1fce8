"""The numbered regions of an image, each with its own small box."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import starmap

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.jit import kernel
from texturekit.image.grid import Box

_MOST_DIRECT = 2**22  # smaller region numbers index the table of boxes directly, which saves a sort


@dataclass(frozen=True)
class Regions:
    """Regions in rising order of their `numbers`. Drawn ones may overlap, and may have `names` and `classes`.

    `boxes` has each region's start and stop along each axis. `inside(number, box)` marks a region's pixels in its box.
    """

    numbers: np.ndarray
    boxes: np.ndarray
    inside: Callable[[int, Box], np.ndarray]
    names: dict[int, str] = field(default_factory=dict)
    classes: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.numbers)

    def cut(self, position: int) -> tuple[Box, np.ndarray]:
        """A region's bounding box, and which pixels in the box are the region's."""
        box = tuple(starmap(slice, self.boxes[position].tolist()))
        return box, self.inside(int(self.numbers[position]), box)


def labelled_regions(labels: np.ndarray, names: dict[int, str] | None = None) -> Regions:
    """The regions of a label image."""
    ids = whole_numbers(labels)
    if not ids.any():
        raise InputError("the label image marks no region: every pixel over the image is 0")
    numbers, boxes = region_boxes(ids)
    return Regions(numbers, boxes, lambda number, box: ids[box] == number, names or {})


def whole_numbers(labels: np.ndarray) -> np.ndarray:
    """A label image's values in an integer type."""
    kind = labels.dtype.kind
    if kind == "b":
        return labels.view(np.uint8)
    if kind == "u":
        return labels
    with np.errstate(invalid="ignore"):
        ids = labels.astype(np.int64) if kind == "f" else labels
    if ids.min() < 0 or (kind == "f" and not np.array_equal(ids, labels)):
        raise InputError("a label image must hold whole numbers: 0 for the background, then 1, 2 and so on")
    return ids


def region_boxes(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The region numbers in rising order, and each one's start and stop along each axis, from one pass."""
    largest = int(ids.max())
    if largest < _MOST_DIRECT:
        numbers = np.arange(largest + 1)
        codes = ids.astype(np.uint32, order="C")
    else:
        # The 0 has the image's own type: NumPy would join uint64 and int64 as floats, and merge numbers above 2**53.
        numbers = np.union1d(ids, np.zeros(1, ids.dtype))
        codes = np.searchsorted(numbers, ids).astype(np.uint32, order="C")
    starts = np.full((len(numbers), 3), ids.size)
    stops = np.zeros((len(numbers), 3), np.int64)
    _widen_boxes(codes.reshape(-1, *ids.shape[-2:]), starts, stops)
    found = np.flatnonzero(stops[:, 0])
    boxes = np.stack([starts[found], stops[found]], axis=-1)
    return numbers[found], boxes[:, -ids.ndim :]


@kernel
def _widen_boxes(codes: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> None:
    """Widen each code's box to hold every run of that code along a row."""
    for z in range(codes.shape[0]):
        for y in range(codes.shape[1]):
            row = codes[z, y]
            x = 0
            while x < row.size:
                code = row[x]
                first = x
                while x < row.size and row[x] == code:
                    x += 1
                if code:
                    for axis, (low, high) in enumerate(((z, z + 1), (y, y + 1), (first, x))):
                        starts[code, axis] = min(starts[code, axis], low)
                        stops[code, axis] = max(stops[code, axis], high)
