"""An image's thumbnail: a small grey picture of it, and a signature that its copies share.

The picture serves to register two images, so that neither has to be read again. The signature is quick to compare,
and hardly changes with size, format or exposure.

For the signature, the image is shrunk, its shading is taken away, and its contrast is made even, so that no frame,
label or bright spot outweighs the rest. What is kept is the cosine transform (DCT) of that, with large coefficients
clipped, so that no stripe or weave outweighs the rest either.

In that basis mirroring only changes signs: it negates the odd frequencies of one axis. A quarter turn also swaps
the axes. So the coefficients are stored in four blocks, by whether each axis's frequency is even or odd.
"""

import math
import struct
from functools import lru_cache

import numpy as np

from texturekit._core.jit import inlined_kernel, kernel, lean_kernel, lean_summing_kernel, summing_kernel, unsigned
from texturekit.image.image import Image

BLOCK = 8  # frequencies along each side of a block. A copy shrunk to 16 pixels still has them all
SHAPE = (4, BLOCK, BLOCK)  # the blocks are even-even, even-odd, odd-even and odd-odd
_COEFFICIENTS = math.prod(SHAPE)
PICTURE_AREA = 56 * 56  # in pixels. Half of it still holds enough keypoints
_LEAST_SIDE = 16  # of the picture of a long, thin image, which is stretched to that
_PICTURE_RANGE = 6.0  # in mean deviations. A few extreme pixels must not leave the rest without grey levels
_IMAGE_SHAPE = struct.Struct("=2i")  # the image's height and width, which come after the signature
_PICTURE_START = _COEFFICIENTS + _IMAGE_SHAPE.size
SIZE = _PICTURE_START + PICTURE_AREA

_SIDE = 4 * BLOCK  # of the shrunk image: twice the frequencies kept, so that little aliases into them
_CELLS = _SIDE**2
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # so that a grey copy of a colour image matches it

# Lengths are in cells of the shrunk image. These were chosen together, to catch the most copies of photographs while
# joining no images that share only a frame, a label or a stripe.
_SHADING_SIGMA = 2.0
_CONTRAST_SIGMA = 1.5
_SOFTENING_SIGMA = 1.0  # the finest detail is what resizing and compression change most, so it counts least
_LEAST_CONTRAST = 0.1  # of the image's mean contrast. Evening out would otherwise blow up blank places
_CLIP = 1.6  # times the coefficients' mean clipped size

_ROUNDING = 1e-6  # of the largest value. Weaker detail is the rounding of float32
_SMOOTH = 3e-4  # of the range of values. Weaker detail is what shrinking leaves of a ramp


def _gaussian_matrix(sigma: float, keeps_ramps: bool = False) -> np.ndarray:
    """A blur along one axis. To leave a ramp as it is, it fits a line near the ends."""
    offsets = np.arange(_SIDE) - np.arange(_SIDE)[:, None]
    weights = np.exp(-0.5 * (offsets / sigma) ** 2)
    weights[weights < 1e-7] = 0  # or their products would be slow subnormal numbers
    if keeps_ramps:
        first_moment = (weights * offsets).sum(axis=1, keepdims=True)
        second_moment = (weights * offsets**2).sum(axis=1, keepdims=True)
        weights *= second_moment - first_moment * offsets
    return weights / weights.sum(axis=1, keepdims=True)


def _cosine_matrix(frequencies: np.ndarray) -> np.ndarray:
    return np.cos(np.pi * frequencies[:, None] * (np.arange(_SIDE) + 0.5) / _SIDE)


def _softening(frequencies: np.ndarray) -> np.ndarray:
    """What a Gaussian blur multiplies these cosines by."""
    return np.exp(-0.5 * (np.pi * frequencies / _SIDE * _SOFTENING_SIGMA) ** 2)


def _in_blocks(square: np.ndarray) -> np.ndarray:
    return square.reshape(2, BLOCK, 2, BLOCK).swapaxes(1, 2).ravel()


_FREQUENCIES = np.r_[2 : 2 * BLOCK + 1 : 2, 1 : 2 * BLOCK : 2]  # the even ones, and then the odd
_MATRICES = (
    _gaussian_matrix(_SHADING_SIGMA, keeps_ramps=True),
    _gaussian_matrix(_CONTRAST_SIGMA),
    _cosine_matrix(np.resize(_FREQUENCIES, _SIDE)),  # twice over, so all are one size
)
_FILTERS = np.array([(matrix, matrix.T) for matrix in _MATRICES], np.float32).reshape(len(_MATRICES), -1)
_SHADING, _CONTRAST, _COSINES = range(3)
_SPECTRUM_CELLS = _in_blocks(np.arange(_CELLS).reshape(_SIDE, _SIDE).T[: 2 * BLOCK, : 2 * BLOCK]).astype(np.uintp)
_FULL_SCALE = (127 * _in_blocks(np.outer(_softening(_FREQUENCIES), _softening(_FREQUENCIES)))).astype(np.float32)


def thumbnail(image: Image) -> np.ndarray:
    """Return an image's thumbnail: `SIZE` int8 numbers, all 0 if it has no detail, as a blank or a ramp has none."""
    shape = image.shape
    pixels = image.numbers
    if pixels.shape != shape and (image.valid is not None or len(shape) == 3):
        pixels = image.grey.pixels if image.colour else pixels.sum(axis=-1, dtype=np.float64)
    bands = pixels.size // math.prod(shape)
    if image.valid is not None:
        pixels = _filled(pixels.reshape(-1), image.valid.reshape(-1).view(np.uint8))
    if pixels.dtype == np.float64:
        pixels = _in_float32(pixels.reshape(-1))
    if len(shape) == 3:
        pixels = _busiest_projection(pixels.reshape(shape))
        shape = pixels.shape
    blend = _LUMA if image.colour and bands == 3 else _equal_blend(bands)
    return _thumbnail(pixels.reshape(shape[0], -1), blend)


def signatures_of(thumbnails: np.ndarray) -> np.ndarray:
    """Return the signature of each thumbnail, in blocks."""
    return np.ascontiguousarray(thumbnails[:, :_COEFFICIENTS]).reshape(-1, *SHAPE)


def image_shape_of(thumbnail: np.ndarray) -> tuple[int, int]:
    """Return the height and the width of the image that a thumbnail was made from."""
    height, width = _IMAGE_SHAPE.unpack(thumbnail[_COEFFICIENTS:_PICTURE_START].tobytes())
    return height, width


def picture_of(thumbnail: np.ndarray) -> np.ndarray:
    """Return the grey picture in a thumbnail that has detail, with values from -127 to 127."""
    height, width = _picture_shape(*image_shape_of(thumbnail))
    return thumbnail[_PICTURE_START:][: height * width].reshape(height, width).astype(np.float32)


@lru_cache(maxsize=8)
def _equal_blend(bands: int) -> np.ndarray:
    return np.ones(bands, np.float32)


@lru_cache(maxsize=512)
def _picture_shape(height: int, width: int) -> tuple[int, int]:
    short = max(int(math.sqrt(PICTURE_AREA * min(height, width) / max(height, width))), _LEAST_SIDE)
    long = PICTURE_AREA // short
    return (short, long) if height < width else (long, short)


def _thumbnail(pixels: np.ndarray, blend: np.ndarray) -> np.ndarray:
    """Each row of `pixels` holds its pixels with their bands, and `blend` has a weight for each band."""
    height = len(pixels)
    width = pixels.shape[1] // len(blend)
    picture_height, picture_width = _picture_shape(height, width)
    picture = _shrunk(pixels, blend, picture_height, picture_width)
    if height > 2 * picture_height and width > 2 * picture_width:  # spares a second pass over a large image
        grey = _shrunk(picture, _equal_blend(1), _SIDE, _SIDE)
    else:
        grey = _shrunk(pixels, blend, _SIDE, _SIDE)
    out = np.zeros(SIZE, np.int8)
    if _fill_signature(grey.ravel(), _FILTERS, _SPECTRUM_CELLS, _FULL_SCALE, np.empty((4, grey.size), np.float32), out):
        _IMAGE_SHAPE.pack_into(out.data, _COEFFICIENTS, height, width)
        _quantise(picture.ravel(), out[_PICTURE_START:])
    return out


def _shrunk(pixels: np.ndarray, blend: np.ndarray, height: int, width: int) -> np.ndarray:
    """Blend the bands, and resample to this shape."""
    old_width = pixels.shape[1] // len(blend)
    columns = np.zeros((old_width, height), np.float32)
    _shrink_and_transpose(pixels, *_tents(len(pixels), height), blend, np.empty(pixels.shape[1], np.float32), columns)
    out = np.zeros((height, width), np.float32)
    _shrink_and_transpose(columns, *_tents(old_width, width), _equal_blend(1), np.empty(height, np.float32), out)
    return out


@lru_cache(maxsize=512)
def _tents(length: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each of `count` new rows, the old rows that it takes, and their weights, padded to fours.

    Each is a mean under a tent that reaches the centres of its neighbours.
    """
    step = length / (count + 1)  # so that the outer tents end at the borders
    reach = max(step, 1.0)
    centres = np.arange(1, count + 1)[:, None] * step - 0.5
    rows = np.maximum(np.ceil(centres - reach), 0) + np.arange(4 * math.ceil((int(2 * reach) + 1) / 4))
    weights = np.maximum(reach - abs(rows - centres), 0) * (rows < length)
    weights /= weights.sum(axis=1, keepdims=True)
    return np.minimum(rows, length - 1).astype(np.uintp), weights.astype(np.float32)


@lean_summing_kernel
def _shrink_and_transpose(
    pixels: np.ndarray, rows: np.ndarray, weights: np.ndarray, blend: np.ndarray, line: np.ndarray, out: np.ndarray
) -> None:
    """out[x, y] += Σ blend[band] · weights[y, tap] · pixels[rows[y, tap], x · bands + band]"""
    for y in range(len(rows)):
        for x in range(len(line)):
            line[x] = 0
        for tap in range(0, rows.shape[1], 4):  # four rows share each load and store of the sums
            r0, r1, r2, r3 = rows[y, tap], rows[y, tap + 1], rows[y, tap + 2], rows[y, tap + 3]
            w0, w1, w2, w3 = weights[y, tap], weights[y, tap + 1], weights[y, tap + 2], weights[y, tap + 3]
            for x in range(len(line)):
                first_pair = w0 * np.float32(pixels[r0, x]) + w1 * np.float32(pixels[r1, x])
                line[x] += first_pair + (w2 * np.float32(pixels[r2, x]) + w3 * np.float32(pixels[r3, x]))
        for band in range(len(blend)):
            weight = blend[band]
            for x in range(len(out)):
                out[x, y] += weight * line[unsigned(x * len(blend) + band)]


@summing_kernel
def _filled(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Invalid pixels take the mean of the others, so that the mask's outline hardly shows.

    `valid` holds bytes, since the sum does not vectorise with booleans.
    """
    total = 0.0
    count = 0
    for i in range(values.size):
        value = np.float64(values[i])
        total += value if valid[i] else 0.0
        count += min(valid[i], 1)
    mean = values.dtype.type(total / max(count, 1))
    filled = np.empty_like(values)
    for i in range(values.size):
        own = values[i]
        filled[i] = own if valid[i] else mean
    return filled


@kernel
def _in_float32(values: np.ndarray) -> np.ndarray:
    """Shifted and scaled first, so that neither a large offset nor a large unit loses the detail."""
    spread = 0.0
    for value in values[:: values.size // 61 + 1]:  # a few dozen tell the unit
        spread = max(spread, abs(value - values[0]))
    scale = 1 / spread if spread > 1e-300 else 1.0
    shifted = np.empty(values.size, np.float32)
    for i in range(values.size):
        shifted[i] = (values[i] - values[0]) * scale
    return shifted


@summing_kernel
def _busiest_projection(voxels: np.ndarray) -> np.ndarray:
    """Of a volume's means along its three axes, the one that varies most. A turned copy picks the same one."""
    depth, height, width = voxels.shape
    along_z = np.zeros((height, width), np.float32)
    along_y = np.zeros((depth, width), np.float32)
    along_x = np.empty((depth, height), np.float32)
    for z in range(depth):
        for y in range(height):
            total = np.float32(0)
            for x in range(width):
                value = np.float32(voxels[z, y, x])
                along_z[y, x] += value
                along_y[z, x] += value
                total += value
            along_x[z, y] = total
    busiest = along_z
    most = -1.0
    for sums, length in ((along_z, depth), (along_y, height), (along_x, width)):
        variance = _variance(sums.reshape(-1)) / length**2
        if variance > most and min(sums.shape) > 1:
            busiest = sums
            most = variance
    return busiest


@summing_kernel
def _variance(values: np.ndarray) -> float:
    total = squares = 0.0
    for i in range(values.size):
        step = np.float64(values[i]) - values[0]
        total += step
        squares += step * step
    return squares / values.size - (total / values.size) ** 2


@lean_summing_kernel
def _fill_signature(
    grey: np.ndarray, filters: np.ndarray, cells: np.ndarray, full_scale: np.ndarray, work: np.ndarray, out: np.ndarray
) -> bool:
    """Put the signature of a flattened square in `out`, and return whether the square has any detail.

    coefficients = DCT(detail / local mean of |detail|), where detail = image − blurred image
    signature = full scale × clip(coefficient / limit, −1, 1), where limit = `_CLIP` × mean of min(|coefficient|, limit)

    That limit lies near the median size, however large a few coefficients are, and needs no sorting.
    """
    detail, strength, filtered, spare = work[0], work[1], work[2], work[3]
    _filter_both_axes(filters[_SHADING], grey, spare, filtered)
    total_strength = total_level = total_change = np.float32(0)
    corner = grey[0]
    for i in range(len(grey)):
        level = grey[i]
        difference = level - filtered[i]
        detail[i] = difference
        strength[i] = abs(difference)
        total_strength += abs(difference)
        total_level += abs(level)
        total_change += abs(level - corner)
    # Twice the mean change from a corner stands for the range, which it is for a ramp.
    if not _ROUNDING * total_level + _SMOOTH * 2 * total_change < total_strength < np.inf:
        return False

    _filter_both_axes(filters[_CONTRAST], strength, spare, filtered)
    least = np.float32(_LEAST_CONTRAST * total_strength / _CELLS)
    for i in range(len(grey)):
        detail[i] /= filtered[i] + least
    _filter_both_axes(filters[_COSINES], detail, spare, filtered)
    coefficients = spare
    for i in range(len(cells)):
        coefficients[i] = filtered[cells[i]]

    limit = np.float32(1e30)
    for _ in range(7):
        total = np.float32(0)
        for i in range(len(cells)):
            size = abs(coefficients[i])
            total += size if size < limit else limit
        limit = np.float32(_CLIP / _COEFFICIENTS * total + 1e-30)
    has_detail = False
    for i in range(len(cells)):
        code = np.int32(np.rint(full_scale[i] * _clipped(coefficients[i] / limit, np.float32(1))))
        out[i] = code
        has_detail |= code != 0
    return has_detail


@lean_kernel
def _filter_both_axes(matrix: np.ndarray, square: np.ndarray, spare: np.ndarray, out: np.ndarray) -> None:
    """out = matrix @ square @ matrixᵀ, all flattened. `matrix` is followed by its transpose."""
    _multiply(matrix, square, spare)
    _multiply(spare, matrix[_CELLS:], out)


@lean_kernel
def _multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """out = left @ right, for flattened squares. Numba's own product would import SciPy."""
    for row in range(0, len(out), _SIDE):
        for x in range(_SIDE):
            out[unsigned(row + x)] = 0
        for k in range(0, _SIDE, 4):
            w0, w1 = left[unsigned(row + k)], left[unsigned(row + k + 1)]
            w2, w3 = left[unsigned(row + k + 2)], left[unsigned(row + k + 3)]
            for x in range(_SIDE):
                i = k * _SIDE + x
                first_pair = w0 * right[unsigned(i)] + w1 * right[unsigned(i + _SIDE)]
                second_pair = w2 * right[unsigned(i + 2 * _SIDE)] + w3 * right[unsigned(i + 3 * _SIDE)]
                out[unsigned(row + x)] += first_pair + second_pair


@inlined_kernel
def _clipped(value: np.float32, limit: np.float32) -> np.float32:
    value = value if value > -limit else -limit
    return value if value < limit else limit


@lean_summing_kernel
def _quantise(values: np.ndarray, out: np.ndarray) -> None:
    """Centre the values on their mean, and scale them to fill int8."""
    total = 0.0
    for i in range(values.size):
        total += values[i]
    mean = np.float32(total / values.size)
    deviations = 0.0
    for i in range(values.size):
        deviations += abs(values[i] - mean)
    scale = np.float32(127 * values.size / (_PICTURE_RANGE * deviations))
    for i in range(values.size):
        out[i] = np.int32(np.rint(_clipped((values[i] - mean) * scale, np.float32(127))))
