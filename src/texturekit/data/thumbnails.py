"""A small signature of an image's detail, which its copies share whatever their size, format or exposure.

The image is shrunk, its shading is taken away, and its contrast is made even, so that no frame, label or bright
spot outweighs the rest. What is kept is the cosine transform (DCT) of that, with large coefficients clipped, so
that no stripe or weave outweighs the rest either.

In that basis mirroring only changes signs: it negates the odd frequencies of one axis. A quarter turn also swaps
the axes. So the coefficients are stored in four blocks, by whether each axis's frequency is even or odd.
"""

import math
from itertools import combinations_with_replacement, permutations

import numpy as np

from texturekit._core.jit import kernel, summing_kernel
from texturekit.image.image import Image

BLOCK = 8  # frequencies along each side of a block. A copy shrunk to 16 pixels still has them all
SHAPE = (4, BLOCK, BLOCK)  # the blocks are even-even, even-odd, odd-even and odd-odd
SIZE = math.prod(SHAPE)
FULL = 127  # the value of a clipped coefficient

_SIDE = 4 * BLOCK  # of the shrunk image: twice the frequencies kept, so that little aliases into them
_LUMA = np.array([0.299, 0.587, 0.114])  # so that a grey copy of a colour image matches it
_FLAT = 1e-6  # detail below this share of the largest value is the rounding of float32
_LEAST_CONTRAST = 0.02  # of the image's mean contrast. Evening out would otherwise blow up blank places
_LEAST_CLIP = 0.02  # of the largest coefficient. Below it, a noiseless pattern has only leakage
_CLIP = 1.5  # times the mean size of the smaller half of the coefficients


def _blur_matrix(sigma: float) -> np.ndarray:
    """A Gaussian blur along one axis, which fits a line near the ends and so leaves a ramp as it is."""
    offsets = np.arange(_SIDE) - np.arange(_SIDE)[:, None]
    weights = np.exp(-0.5 * (offsets / sigma) ** 2)
    first_moment = (weights * offsets).sum(axis=1, keepdims=True)
    second_moment = (weights * offsets**2).sum(axis=1, keepdims=True)
    weights *= second_moment - first_moment * offsets
    return weights / weights.sum(axis=1, keepdims=True)


def _mean_matrix(sigma: float) -> np.ndarray:
    """A plain Gaussian mean along one axis. Its weights are never negative."""
    weights = np.exp(-0.5 * ((np.arange(_SIDE) - np.arange(_SIDE)[:, None]) / sigma) ** 2)
    return weights / weights.sum(axis=1, keepdims=True)


def _cosine_matrix(frequencies: np.ndarray) -> np.ndarray:
    """Rows of the DCT, faded towards the borders, where frames lie and resizers disagree."""
    places = (np.arange(_SIDE) + 0.5) / _SIDE
    return np.cos(np.pi * frequencies[:, None] * places) * np.sin(np.pi * places) ** 0.5


def _single(matrix: np.ndarray) -> np.ndarray:
    """In float32, without the tiny weights whose products would be slow subnormal numbers."""
    return np.where(np.abs(matrix) < 1e-9, 0, matrix).astype(np.float32)


_SHADING = _single(_blur_matrix(1.5))
_NEIGHBOURHOOD = _single(_mean_matrix(1.5))
_COSINES = _single(_cosine_matrix(np.r_[2 : 2 * BLOCK + 1 : 2, 1 : 2 * BLOCK : 2]))
_VOLUME_FREQUENCIES = 10  # the most whose 220 unordered triples fit in a thumbnail
_VOLUME_COSINES = _cosine_matrix(2.0 * np.arange(_VOLUME_FREQUENCIES))
_TRIPLES = tuple(np.array(list(combinations_with_replacement(range(_VOLUME_FREQUENCIES), 3))).T)


def thumbnail(image: Image) -> np.ndarray:
    """`SIZE` int8 numbers. They are all 0 for an image with no detail, such as a blank one or a ramp."""
    pixels = image.numbers if image.valid is None else _filled(image.numbers, image.valid)
    shape = image.shape
    bands = pixels.size // math.prod(shape)
    weights = _LUMA if image.colour else np.ones(bands)
    if len(shape) == 3:
        return _volume_thumbnail(pixels, shape, weights)
    rows = _shrink_rows(pixels.reshape(shape[0], -1))
    return _flat_thumbnail(rows, weights, _SHADING, _NEIGHBOURHOOD, _COSINES)


def _filled(pixels: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Pixels that do not count take the mean of the others, so that the mask's outline hardly shows."""
    counts = valid if pixels.ndim == valid.ndim else valid[..., None]
    step = max(len(pixels) // _SIDE, 1) if valid.size > 2**16 else 1  # a sample of the rows is enough for the mean
    sample = pixels[::step][valid[::step]]
    mean = sample.mean(axis=0, dtype=np.float64) if len(sample) else np.zeros(())
    return np.ascontiguousarray(np.where(counts, pixels, mean.astype(pixels.dtype)))


def _volume_thumbnail(voxels: np.ndarray, shape: tuple[int, ...], weights: np.ndarray) -> np.ndarray:
    """A volume has 48 orientations, too many to try. This keeps only what they all share.

    That is the coefficients that are even along all three axes, summed over the orders of the axes.
    """
    small = voxels.reshape(*shape, -1)
    for _ in range(3):
        rows = _shrink_rows(np.ascontiguousarray(small).reshape(len(small), -1))
        small = np.moveaxis(rows.reshape(_SIDE, *small.shape[1:]), 0, 2)
    grey = small @ weights
    grey /= np.abs(grey).max() or 1
    detail = grey - _along_each_axis(_SHADING, grey)
    contrast = _along_each_axis(_NEIGHBOURHOOD, np.abs(detail))
    coefficients = np.zeros(SIZE, np.float32)
    if contrast.mean() > _FLAT:
        even = _along_each_axis(_VOLUME_COSINES, detail / (contrast + _LEAST_CONTRAST * contrast.mean()))
        shared = np.sum([even.transpose(order) for order in permutations(range(3))], axis=0)[_TRIPLES]
        coefficients[: len(shared)] = shared
    return _clipped(coefficients)


def _along_each_axis(matrix: np.ndarray, cube: np.ndarray) -> np.ndarray:
    for _ in range(3):
        cube = np.tensordot(cube, matrix, (0, 1))
    return cube


@summing_kernel
def _shrink_rows(pixels: np.ndarray) -> np.ndarray:
    """Resample to `_SIDE` rows. Each is a mean under a tent that reaches the centres of its neighbours."""
    height, width = pixels.shape
    small = np.zeros((_SIDE, width))
    step = height / _SIDE
    reach = max(step, 1.0)
    for cell in range(_SIDE):
        centre = (cell + 0.5) * step - 0.5
        first = max(math.ceil(centre - reach), 0)
        stop = min(math.floor(centre + reach) + 1, height)
        total = 0.0
        for row in range(first, stop):
            total += reach - abs(row - centre)
        for row in range(first, stop):
            weight = (reach - abs(row - centre)) / total
            if weight > 0:
                for x in range(width):
                    small[cell, x] += weight * pixels[row, x]
    return small


@summing_kernel
def _flat_thumbnail(
    rows: np.ndarray, weights: np.ndarray, shading: np.ndarray, neighbourhood: np.ndarray, cosines: np.ndarray
) -> np.ndarray:
    """clip(DCT(detail / local mean of |detail|)), where detail = image − blurred image."""
    bands = weights.size
    columns = np.zeros((rows.shape[1] // bands, _SIDE))
    for x in range(len(columns)):
        for band in range(bands):
            for y in range(_SIDE):
                columns[x, y] += weights[band] * rows[y, x * bands + band]
    grey = _shrink_rows(columns).reshape(-1)
    largest = 1e-300
    for value in grey:
        largest = max(largest, abs(value))
    detail = np.empty((_SIDE, _SIDE), np.float32)
    for i in range(grey.size):
        detail.flat[i] = (grey[i] - grey[0]) * (1 / largest)

    blurred = _on_both_axes(shading, detail)
    strength = np.empty_like(detail)
    mean_contrast = np.float32(0)
    for y in range(_SIDE):
        for x in range(_SIDE):
            detail[y, x] -= blurred[y, x]
            strength[y, x] = abs(detail[y, x])
            mean_contrast += strength[y, x]
    mean_contrast /= _SIDE**2
    if not mean_contrast > _FLAT:
        return np.zeros(SIZE, np.int8)

    contrast = _on_both_axes(neighbourhood, strength)
    least = np.float32(_LEAST_CONTRAST * mean_contrast)
    for y in range(_SIDE):
        for x in range(_SIDE):
            detail[y, x] /= contrast[y, x] + least
    spectrum = _on_both_axes(cosines, detail)
    blocks = np.empty(SHAPE, np.float32)
    for v in range(2 * BLOCK):
        for u in range(2 * BLOCK):
            blocks[2 * (v // BLOCK) + u // BLOCK, v % BLOCK, u % BLOCK] = spectrum[v, u]
    return _clipped(blocks.reshape(-1))


@summing_kernel
def _on_both_axes(matrix: np.ndarray, square: np.ndarray) -> np.ndarray:
    """matrix @ square @ matrix.T. Numba's own product would need SciPy's BLAS."""
    count = len(matrix)
    half = np.empty((count, _SIDE), np.float32)
    out = np.empty((count, count), np.float32)
    for i in range(count):
        for y in range(_SIDE):
            total = np.float32(0)
            for x in range(_SIDE):
                total += matrix[i, x] * square[y, x]
            half[i, y] = total
    for j in range(count):
        for i in range(count):
            total = np.float32(0)
            for y in range(_SIDE):
                total += matrix[j, y] * half[i, y]
            out[j, i] = total
    return out


@kernel
def _clipped(coefficients: np.ndarray) -> np.ndarray:
    """Scale so that most coefficients are clipped, however few of them hold most of the energy."""
    largest = 0.0
    for value in coefficients:
        largest = max(largest, abs(value))
    # The mean of the clipped sizes settles near the typical size, as a median would, and needs no sorting.
    limit = largest
    for _ in range(6):
        total = 0.0
        for value in coefficients:
            total += min(abs(value), limit)
        limit = max(_CLIP * total / SIZE, _LEAST_CLIP * largest)
    out = np.zeros(SIZE, np.int8)
    if largest > 0:
        for i in range(SIZE):
            out[i] = round(FULL * min(max(coefficients[i] / limit, -1.0), 1.0))
    return out
