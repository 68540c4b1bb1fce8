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

import numpy as np

from texturekit._core.jit import kernel, signed, summing_kernel, unsigned
from texturekit.image.image import Image

BLOCK = 8  # frequencies along each side of a block. A copy shrunk to 16 pixels still has them all
SHAPE = (4, BLOCK, BLOCK)  # the blocks are even-even, even-odd, odd-even and odd-odd
_COEFFICIENTS = math.prod(SHAPE)
PICTURE_AREA = 56 * 56  # in pixels. Half of it still holds enough keypoints
_LEAST_SIDE = 16  # of the picture of a long, thin image, which is stretched to that
_PICTURE_RANGE = 6.0  # in mean deviations. A few extreme pixels must not leave the rest without grey levels
_PICTURE_START = _COEFFICIENTS + 8  # after the signature come the image's height and width, as int32
SIZE = _PICTURE_START + PICTURE_AREA

_SIDE = 4 * BLOCK  # of the shrunk image: twice the frequencies kept, so that little aliases into them
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # so that a grey copy of a colour image matches it
_ALL_BANDS = np.ones(1, np.float32)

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


def _with_transpose(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.ascontiguousarray(matrix, np.float32), np.ascontiguousarray(matrix.T, np.float32)


_FREQUENCIES = np.r_[2 : 2 * BLOCK + 1 : 2, 1 : 2 * BLOCK : 2]  # the even ones, and then the odd
_SHADING = _with_transpose(_gaussian_matrix(_SHADING_SIGMA, keeps_ramps=True))
_CONTRAST = _with_transpose(_gaussian_matrix(_CONTRAST_SIGMA))
_COSINES = _with_transpose(_cosine_matrix(np.resize(_FREQUENCIES, _SIDE)))  # twice over, so all are one size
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
    return _thumbnail(pixels.reshape(shape[0], -1), shape[1], _LUMA if image.colour and bands == 3 else _ALL_BANDS)


def signatures_of(thumbnails: np.ndarray) -> np.ndarray:
    """Return the signature of each thumbnail, in blocks."""
    return np.ascontiguousarray(thumbnails[:, :_COEFFICIENTS]).reshape(-1, *SHAPE)


def image_shape_of(thumbnail: np.ndarray) -> tuple[int, int]:
    """Return the height and the width of the image that a thumbnail was made from."""
    height, width = np.frombuffer(thumbnail[_COEFFICIENTS:_PICTURE_START].tobytes(), np.int32).tolist()
    return height, width


def picture_of(thumbnail: np.ndarray) -> np.ndarray:
    """Return the grey picture in a thumbnail that has detail, with values from -127 to 127."""
    height, width = _picture_shape(*image_shape_of(thumbnail))
    return thumbnail[_PICTURE_START:][: height * width].reshape(height, width).astype(np.float32)


@kernel
def _picture_shape(height: int, width: int) -> tuple[int, int]:
    short = max(int(math.sqrt(PICTURE_AREA * min(height, width) / max(height, width))), _LEAST_SIDE)
    long = PICTURE_AREA // short
    return (short, long) if height < width else (long, short)


@kernel
def _thumbnail(pixels: np.ndarray, width: int, weights: np.ndarray) -> np.ndarray:
    """Each row of `pixels` holds `width` pixels with their bands."""
    height = len(pixels)
    picture_height, picture_width = _picture_shape(height, width)
    columns = _grey_columns(_shrink_rows(pixels, picture_height), width, weights)
    picture = _grey_columns(_shrink_rows(columns, picture_width), picture_height, np.ones(1, np.float32))
    if height > 2 * picture_height and width > 2 * picture_width:  # spares a second pass over a large image
        columns = _grey_columns(_shrink_rows(picture, signed(_SIDE)), picture_width, np.ones(1, np.float32))
    else:
        columns = _grey_columns(_shrink_rows(pixels, signed(_SIDE)), width, weights)
    signature = _signature(_shrink_rows(columns, signed(_SIDE)))

    out = np.zeros(SIZE, np.int8)
    has_detail = False  # Numba's `any` would import SciPy
    for i in range(_COEFFICIENTS):
        out[i] = signature[i]
        has_detail |= signature[i] != 0
    if not has_detail:
        return out
    shape = out[_COEFFICIENTS:_PICTURE_START].view(np.int32)
    shape[0] = height
    shape[1] = width
    _quantise(picture.reshape(-1), out[_PICTURE_START:])
    return out


@summing_kernel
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
        out[i] = np.int32(np.rint(min(max((values[i] - mean) * scale, np.float32(-127)), np.float32(127))))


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


@summing_kernel
def _shrink_rows(pixels: np.ndarray, count: int) -> np.ndarray:
    """Resample to `count` rows. Each is a mean under a tent that reaches the centres of its neighbours."""
    height, width = pixels.shape
    small = np.zeros((count, width), np.float32)
    step = height / (count + 1)  # so that the outer tents end at the borders
    reach = max(step, 1.0)
    weights = np.zeros(int(2 * reach) + 5, np.float32)
    for cell in range(count):
        centre = (cell + 1) * step - 0.5
        first = max(math.ceil(centre - reach), 0)
        last = min(math.floor(centre + reach), height - 1)
        total = 0.0
        for row in range(first, last + 1):
            total += reach - abs(row - centre)
        for tap in range(weights.size):
            weights[tap] = (reach - abs(first + tap - centre)) * (1 / total) if first + tap <= last else 0
        for row in range(first, last + 1, 4):  # four rows share each load and store of the sums
            r0, r1, r2, r3 = row, min(row + 1, last), min(row + 2, last), min(row + 3, last)
            tap = row - first
            w0, w1, w2, w3 = weights[tap], weights[tap + 1], weights[tap + 2], weights[tap + 3]
            for x in range(width):
                small[cell, x] += (w0 * np.float32(pixels[r0, x]) + w1 * np.float32(pixels[r1, x])) + (
                    w2 * np.float32(pixels[r2, x]) + w3 * np.float32(pixels[r3, x])
                )
    return small


@summing_kernel
def _grey_columns(rows: np.ndarray, width: int, weights: np.ndarray) -> np.ndarray:
    """Transpose `rows`, which hold `width` pixels with their bands, and blend the bands. One weight serves for all."""
    bands = rows.shape[1] // width
    columns = np.zeros((width, len(rows)), np.float32)
    for x in range(width):
        for band in range(bands):
            weight = weights[min(band, weights.size - 1)]
            source = unsigned(x * bands + band)
            for y in range(len(rows)):
                columns[x, y] += weight * rows[y, source]
    return columns


@summing_kernel
def _signature(grey: np.ndarray) -> np.ndarray:
    """clip(DCT(detail / local mean of |detail|)), where detail = image − blurred image."""
    blurred = _on_both_axes(_SHADING, grey)

    detail = np.empty((_SIDE, _SIDE), np.float32)
    strength = np.empty((_SIDE, _SIDE), np.float32)
    total_strength = total_level = total_change = np.float32(0)
    for y in range(_SIDE):
        for x in range(_SIDE):
            detail[y, x] = grey[y, x] - blurred[y, x]
            strength[y, x] = abs(detail[y, x])
            total_strength += strength[y, x]
            total_level += abs(grey[y, x])
            total_change += abs(grey[y, x] - grey[0, 0])
    # Twice the mean change from a corner stands for the range, which it is for a ramp.
    if not _ROUNDING * total_level + _SMOOTH * 2 * total_change < total_strength < np.inf:
        return np.zeros(_COEFFICIENTS, np.int8)

    contrast = _on_both_axes(_CONTRAST, strength)
    least = np.float32(_LEAST_CONTRAST * total_strength / _SIDE**2)
    for y in range(_SIDE):
        for x in range(_SIDE):
            detail[y, x] /= contrast[y, x] + least
    spectrum = _product(_product(_COSINES[0][: 2 * BLOCK], detail), _COSINES[1])
    blocks = np.empty(_COEFFICIENTS, np.float32)
    for block in range(4):
        for v in range(BLOCK):
            for u in range(BLOCK):
                blocks[(block * BLOCK + v) * BLOCK + u] = spectrum[block // 2 * BLOCK + v, block % 2 * BLOCK + u]
    return _clipped(blocks)


@summing_kernel
def _on_both_axes(filters: tuple[np.ndarray, np.ndarray], square: np.ndarray) -> np.ndarray:
    return _product(_product(filters[0], square), filters[1])


@summing_kernel
def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left @ right, for a square `right`. Numba's own product would import SciPy."""
    out = np.zeros((len(left), _SIDE), np.float32)
    for i in range(len(left)):
        for k in range(0, _SIDE, 4):
            w0, w1, w2, w3 = left[i, k], left[i, k + 1], left[i, k + 2], left[i, k + 3]
            for x in range(_SIDE):
                out[i, x] += (w0 * right[k, x] + w1 * right[k + 1, x]) + (w2 * right[k + 2, x] + w3 * right[k + 3, x])
    return out


@summing_kernel
def _clipped(coefficients: np.ndarray) -> np.ndarray:
    """full scale × clip(coefficient / limit, −1, 1), where limit = `_CLIP` × mean of min(|coefficient|, limit).

    That limit lies near the median size, however large a few coefficients are, and needs no sorting.
    """
    limit = np.float32(1e30)
    for _ in range(7):
        total = np.float32(0)
        for i in range(_COEFFICIENTS):
            size = abs(coefficients[i])
            total += size if size < limit else limit
        limit = np.float32(_CLIP / _COEFFICIENTS * total + 1e-30)
    out = np.empty(_COEFFICIENTS, np.int8)
    for i in range(_COEFFICIENTS):
        clipped = min(max(coefficients[i] / limit, np.float32(-1)), np.float32(1))
        out[i] = np.int32(np.rint(_FULL_SCALE[i] * clipped))
    return out
