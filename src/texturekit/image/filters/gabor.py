"""The modulus of a Gabor filter's response, by the Fourier transform of each slice.

References
----------
J. G. Daugman (1985). Uncertainty relation for resolution in space, spatial frequency, and orientation optimized by
two-dimensional visual cortical filters. Journal of the Optical Society of America A 2(7), 1160–1169.
"""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from texturekit._core.jit import kernel, unsigned
from texturekit.image.filters.padding import read_padded, tiles
from texturekit.image.filters.spec import Gabor
from texturekit.image.grid import Box, box_shape, box_within

# The array axes of each plane: across it, then along its rows' and its columns' indices. They are xy, xz and yz.
_PLANES = ((0, 1, 2), (1, 0, 2), (2, 0, 1))
_TILE = (16, 256, 256)  # slices, rows and columns; a larger transform leaves the processor's cache
_CACHED_BANKS = 6  # enough for the three planes of two filters


class _Bank(NamedTuple):
    """The spectrum of the kernel at each angle, and the sum of their moduli on a flat image of ones."""

    spectra: list[np.ndarray]
    flat_gain: float


def gabor_response(volume: np.ndarray, gabor: Gabor, sides: tuple[float, ...], box: Box) -> np.ndarray:
    """Return the mean modulus over the filter's angles and planes, in a box. `sides` are the voxel's three."""
    radii = gabor.radii(3, sides)
    planes = _PLANES if gabor.planes else _PLANES[:1]
    response = np.zeros(box_shape(box))
    for axes in planes:
        across, down, along = axes
        margins = tuple(0 if axis == across else radii[axis] for axis in range(3))
        least_tile = tuple(_TILE[axes.index(axis)] for axis in range(3))
        for tile in tiles(box, margins, least_tile):
            block = read_padded(volume, tile, margins, gabor.padding).transpose(axes)
            target = response[box_within(box, tile)].transpose(axes)
            size = tuple(map(_fast_length, block.shape[1:]))
            bank = _bank(gabor, (sides[down], sides[along]), size)
            target += _summed_moduli(np.ascontiguousarray(block), bank, target.shape)
    response /= len(planes) * len(gabor.angles)
    return response


def _fast_length(least: int) -> int:
    """Return a length of the form 2ⁿ times 4, 5, 6 or 7, at which the transform is quick."""
    step = 2 ** max(least.bit_length() - 3, 0)
    return least + -least % step


@lru_cache(_CACHED_BANKS)
def _bank(gabor: Gabor, sides: tuple[float, float], size: tuple[int, int]) -> _Bank:
    radius_y, radius_x = gabor.radii(2, sides)
    y = np.arange(-radius_y, radius_y + 1)[:, None] * sides[0]
    x = np.arange(-radius_x, radius_x + 1) * sides[1]
    spectra = []
    flat_gain = 0.0
    for angle in np.radians(gabor.angles):
        along = x * np.cos(angle) + y * np.sin(angle)
        across = y * np.cos(angle) - x * np.sin(angle)
        envelope = -(along**2 + (gabor.gamma * across) ** 2) / (2 * gabor.sigma**2)
        weights = np.exp(envelope + 2j * np.pi * along / gabor.wavelength)
        flat_gain += abs(weights.sum())
        padded = np.zeros(size, np.complex128)
        padded[: len(y), : len(x)] = weights / padded.size  # the inverse transform does not divide
        spectra.append(_transformed(padded))
    return _Bank(spectra, flat_gain)


def _transformed(values: np.ndarray, flags: int = 0) -> np.ndarray:
    """Take the Fourier transform of a complex image in place. OpenCV's is faster than SciPy's."""
    pairs = values[..., None].view(values.real.dtype)
    cv2.dft(pairs, pairs, flags)
    return values


def _summed_moduli(block: np.ndarray, bank: _Bank, shape: tuple[int, ...]) -> np.ndarray:
    """Return the sum over the angles for each slice of a padded block. `shape` is the block's without its margins."""
    _, height, width = block.shape
    top = height - shape[1]
    left = width - shape[2]
    sums = np.zeros(shape)
    spectrum = np.empty_like(bank.spectra[0])
    product = np.empty_like(spectrum)
    for pixels, total in zip(block, sums, strict=True):
        # Values from -1 to 1 keep the transform's rounding small, and the squares of its results in range.
        low, high, _, _ = cv2.minMaxLoc(pixels)
        middle = (low + high) / 2
        scale = max(high - middle, abs(middle) * 2**-24) or 1.0
        spectrum[:] = 0
        spectrum.real[:height, :width] = (pixels - middle) * (1 / scale)
        _transformed(spectrum)
        spectrum[0, 0] += middle / scale * spectrum.size
        for gains in bank.spectra:
            _transformed(np.multiply(spectrum, gains, out=product), cv2.DFT_INVERSE)
            _add_moduli(product.view(np.float64), top, left, scale, total)
        flat = _flat_windows(pixels, top, left)
        if flat is not None:  # rounding would give these a faint texture, which binning could stretch
            total[flat] = bank.flat_gain * np.abs(pixels[top:, left:][flat])
    return sums


def _flat_windows(pixels: np.ndarray, tall: int, wide: int) -> np.ndarray | None:
    """Return where a window of `tall` + 1 rows and `wide` + 1 columns holds one value; None if that is nowhere."""
    rows, columns = pixels.shape
    steady_across = pixels[:, 1:] == pixels[:, :-1]
    if np.count_nonzero(steady_across) < (tall + 1) * wide:
        return None
    steady_down = pixels[1:] == pixels[:-1]
    flat = np.ones((rows - tall, columns - wide), bool)
    for steady, window in ((steady_across, (tall + 1, wide)), (steady_down, (tall, 1))):
        if min(window):
            everywhere = cv2.erode(steady.view(np.uint8), np.ones(window, np.uint8), anchor=(0, 0))
            flat &= everywhere[: rows - tall, : columns - wide].view(bool)
    return flat


@kernel
def _add_moduli(pairs: np.ndarray, top: int, left: int, scale: float, total: np.ndarray) -> None:
    """Add the scaled moduli from (top, left) onwards. Real and imaginary parts alternate in the rows of `pairs`."""
    for y in range(len(total)):
        row = pairs[top + y, 2 * left :]
        for x in range(total.shape[1]):
            real = row[unsigned(2 * x)]
            imaginary = row[unsigned(2 * x + 1)]
            total[y, x] += scale * np.sqrt(real * real + imaginary * imaginary)
