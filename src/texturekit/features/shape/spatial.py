"""IBSI's morphological features that depend on the values: where they lie, and how alike near ones are.

Moran's I and Geary's C weigh every pair of voxels by 1 / distance. A small region's pairs are added up one by one.
For a large one the same sums are convolutions, which Parseval's theorem gives from three Fourier transforms.
Both ways work in float32, which is good to about six digits.
"""

import math

import numpy as np

from texturekit._core.jit import kernel, summing_kernel
from texturekit._core.parallel import spans
from texturekit.features.shape.catalogue import SPATIAL
from texturekit.features.shape.mesh import mask_and_spacing, scan_mask
from texturekit.image.image import Image, map_over

_PAIRS_A_POINT = 40  # so many pairs take about as long as one point of the padded transforms
_TRANSFORM_START = 2**13  # points; calling the transforms costs as much as these
_CHUNK = 2**15  # points of each spectrum that are in hand at once, to stay in the cache


def spatial_features(image: Image, kept: Image) -> tuple[float, ...]:
    """Return the features of `SPATIAL`. `image` has the morphological mask, and `kept` the intensity mask."""
    mask, spacing = mask_and_spacing(image)
    inside = mask if kept.valid is image.valid else mask_and_spacing(kept)[0]
    shape = (1, *mask.shape)[-3:]
    sides = (0.0, *spacing)[-3:]
    inside = inside.reshape(shape)
    values = kept.numbers.reshape(shape)
    values = values.astype(np.result_type(values, np.float32), copy=False)
    count, total, moments = _weighted_sums(values, inside)
    if not count:
        return (math.nan,) * len(SPATIAL)
    scan = scan_mask(mask)
    n_voxels, *sums = scan.moments[0].tolist()
    size = scan.volume(spacing) if mask.ndim == 3 else n_voxels * math.prod(spacing)
    axes = zip(moments.tolist(), sums, sides, strict=True)
    shift = math.hypot(*((own / total - plain / n_voxels) * side for own, plain, side in axes)) if total else math.nan
    scores = np.zeros(shape, np.float32)
    if not _standardise(values, inside, total / count, count, scores):
        return shift, size * total / count, math.nan, math.nan
    steps = np.array([side / max(spacing) for side in sides])  # the unit cancels, and float32 has a narrow range
    points = math.prod(2 * length - 1 for length in shape) + _TRANSFORM_START
    if count * count / 2 <= _PAIRS_A_POINT * points:
        weights, products, squares = _sums_by_pairs(scores, inside, count, steps)
    else:
        weights, products, squares = _sums_by_transform(scores, inside, steps, image)
    return shift, size * total / count, products / weights, (count - 1) / count * (squares - products) / weights


@summing_kernel
def _weighted_sums(values: np.ndarray, inside: np.ndarray) -> tuple[int, float, np.ndarray]:
    """Return the number of voxels, the sum of their values, and the sums of their values times z, y and x."""
    count = 0
    total = 0.0
    moments = np.zeros(3)
    for z in range(values.shape[0]):
        for y in range(values.shape[1]):
            row, along = 0.0, 0.0
            for x in range(values.shape[2]):
                value = values[z, y, x]
                weight = np.float64(value) if inside[z, y, x] else 0.0
                count += inside[z, y, x]
                row += weight
                along += weight * x
            total += row
            moments[0] += row * z
            moments[1] += row * y
            moments[2] += along
    return count, total, moments


@kernel
def _standardise(values: np.ndarray, inside: np.ndarray, mean: float, count: int, scores: np.ndarray) -> bool:
    """Fill in the values' standard scores. Return False, and fill in nothing, if all are equal."""
    flat, used, out = values.reshape(-1), inside.reshape(-1), scores.reshape(-1)
    squares, low, high = 0.0, np.inf, -np.inf
    for i in range(flat.size):
        if used[i]:
            squares += (flat[i] - mean) ** 2
            low = min(low, flat[i])
            high = max(high, flat[i])
    if low == high:
        return False
    scale = 1 / np.sqrt(squares / count)
    for i in range(flat.size):
        if used[i]:
            out[i] = (flat[i] - mean) * scale
    return True


@summing_kernel
def _sums_by_pairs(scores: np.ndarray, inside: np.ndarray, count: int, steps: np.ndarray) -> tuple[float, float, float]:
    """Return the sums of w, w a b and w (a² + b²) / 2, over the pairs of scores a and b with weight w."""
    voxels = np.empty((4, count), np.float32)
    zs, ys, xs, values = voxels[0], voxels[1], voxels[2], voxels[3]
    step_z, step_y, step_x = np.float32(steps[0]), np.float32(steps[1]), np.float32(steps[2])
    weights, products, squares = 0.0, 0.0, 0.0
    i = 0
    for z in range(scores.shape[0]):
        for y in range(scores.shape[1]):
            for x in range(scores.shape[2]):
                if not inside[z, y, x]:
                    continue
                zs[i], ys[i], xs[i], values[i] = z, y, x, scores[z, y, x]
                near, first, second = np.float32(0), np.float32(0), np.float32(0)
                for j in range(i):
                    dz, dy, dx = (zs[i] - zs[j]) * step_z, (ys[i] - ys[j]) * step_y, (xs[i] - xs[j]) * step_x
                    weight = np.float32(1) / np.sqrt(dz * dz + dy * dy + dx * dx)
                    near += weight
                    first += weight * values[j]
                    second += weight * values[j] * values[j]
                weights += np.float64(near)
                products += first * values[i]
                squares += (second + near * values[i] * values[i]) / 2
                i += 1
    return weights, products, squares


def _sums_by_transform(scores: np.ndarray, inside: np.ndarray, steps: np.ndarray, image: Image) -> np.ndarray:
    """Return the sums of `_sums_by_pairs`, times one constant. An axis is padded only when its turn comes."""
    from scipy import fft

    if len(scores) == 1:  # the first axis is the one that is halved, and cut into chunks
        scores, inside, steps = scores.swapaxes(0, 1), inside.swapaxes(0, 1), steps[[1, 0, 2]]
    # The weights are even, so the longest step forward and the longest step back may share a place.
    halves = [length - 1 and fft.next_fast_len(length - 1, real=True) for length in scores.shape]
    depth, height, width = (max(2 * half, 1) for half in halves)
    z, y, x = np.ix_(*(np.square(np.arange(n + 1) * s, dtype=np.float32) for n, s in zip(halves, steps, strict=True)))
    distances = np.sqrt(z + y + x)
    distances[0, 0, 0] = np.inf
    response = fft.dctn(1 / distances, type=1, axes=np.flatnonzero(halves).tolist(), overwrite_x=True)
    response[1:-1] *= 2  # these planes also stand for their mirror images
    spectra = [fft.rfft(each, depth, axis=0) for each in (inside.astype(np.float32), scores, scores * scores)]

    def add_up(planes: slice) -> tuple[float, float, float]:
        chunk = fft.fft(np.stack([each[planes] for each in spectra]), height, axis=2, overwrite_x=True)
        return _spectral_sums(fft.fft(chunk, width, axis=3, overwrite_x=True).view(np.float32), response[planes])

    chunks = spans(len(response), max(_CHUNK // (height * width), 1))
    return np.sum(list(map_over([image], add_up, chunks)), axis=0)


@summing_kernel
def _spectral_sums(spectra: np.ndarray, response: np.ndarray) -> tuple[float, float, float]:
    """Weigh the products of the spectra of the mask, the scores and their squares, given as pairs of floats."""
    _, depth, height, size = spectra.shape
    row = np.empty(size, np.float32)
    weights, products, squares = 0.0, 0.0, 0.0
    for z in range(depth):
        for y in range(response.shape[1]):
            for x in range(size // 2):
                row[2 * x] = row[2 * x + 1] = response[z, y, min(x, size // 2 - x)]
            for mirror in range(2 if 0 < 2 * y < height else 1):
                line = height - y if mirror else y
                mask, score, square = spectra[0, z, line], spectra[1, z, line], spectra[2, z, line]
                for x in range(size):
                    weights += np.float64(row[x] * mask[x] * mask[x])
                    products += np.float64(row[x] * score[x] * score[x])
                    squares += np.float64(row[x] * mask[x] * square[x])
    return weights, products, squares
