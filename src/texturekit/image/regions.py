"""The labelled regions of a picture, each as its own small picture."""

from itertools import starmap

import numpy as np
from numpy.typing import ArrayLike

from texturekit._core.errors import InputError
from texturekit._core.jit import kernel
from texturekit.image.image import Image

_DENSE_IDS = 2**22


def checked_labels(labels: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Whole numbers, with 0 for the background. A colour picture's labels are 0xRRGGBB."""
    ids = np.ma.filled(labels, 0)
    if ids.shape == (*shape, 3) and ids.dtype == np.uint8:
        ids = ids @ np.array([1 << 16, 1 << 8, 1], np.uint32)
    if ids.shape != shape:
        raise InputError(f"the label image's shape {ids.shape} differs from the image's {shape}")
    if ids.dtype.kind == "f":
        ids = np.nan_to_num(ids)
    if ids.dtype.kind not in "biuf" or ids.min() < 0 or (ids.dtype.kind == "f" and (ids % 1).any()):
        raise InputError("a label image must hold whole numbers: 0 for the background, then 1, 2 and so on")
    if not ids.any():
        raise InputError("the label image marks no region: every pixel is 0")
    return ids


def region_boxes(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labels in rising order, and each one's start and stop along each axis, from one pass over the image."""
    if (top := int(ids.max())) < _DENSE_IDS:
        names, codes = np.arange(top + 1), ids.astype(np.uint32)
    else:
        names = np.union1d(ids, [0]).astype(np.int64)
        codes = np.searchsorted(names, ids).astype(np.uint32)
    starts, stops = np.full((len(names), 3), ids.size), np.zeros((len(names), 3), np.int64)
    _bound(np.ascontiguousarray(codes).reshape(-1, *ids.shape[-2:]), starts, stops)
    found = np.flatnonzero(stops[:, 0])
    return names[found], np.stack([starts, stops], axis=-1)[found, -ids.ndim :]


def region_picture(picture: Image, ids: np.ndarray, name: int, ends: list[list[int]]) -> Image | None:
    """None if no pixel of it counts. The box is already tight unless the picture has holes of its own."""
    box = tuple(starmap(slice, ends))
    return (picture.crop if picture.valid is None else picture.part)(box, ids[box] == name)


@kernel
def _bound(codes: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> None:
    for z in range(codes.shape[0]):
        for y in range(codes.shape[1]):
            row, x = codes[z, y], 0
            while x < row.size:
                code, first = row[x], x
                while x < row.size and row[x] == code:
                    x += 1
                if code:
                    for axis, (low, high) in enumerate(((z, z + 1), (y, y + 1), (first, x))):
                        starts[code, axis] = min(starts[code, axis], low)
                        stops[code, axis] = max(stops[code, axis], high)
