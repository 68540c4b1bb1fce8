"""Pyradiomics' wavelet bands, which are PyWavelets' stationary transform, for the mask's box alone."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pywt

from texturekit._core.jit import kernel
from texturekit.image.grid import Box, box_within
from texturekit.pyradiomics.parameters import Setting


def wavelet_bands(voxels: np.ndarray, box: Box, setting: Setting) -> Iterator[np.ndarray]:
    """Yield the detail bands of each level, and then the last smooth band.

    Each level is a first-level stationary transform of the smooth band before it, with x as its first axis.
    """
    axes = setting.texture_axes(voxels.ndim)[::-1]
    levels = setting.start_level + setting.level
    reach = levels * (pywt.Wavelet(setting.wavelet).dec_len // 2)
    around = list(box)
    for axis in axes:
        start, stop = box[axis].start - reach, box[axis].stop + reach
        stop += (stop - start) % 2
        fits = start >= 0 and stop <= voxels.shape[axis]  # or else the transform wraps round the image
        around[axis] = slice(start, stop) if fits else slice(0, voxels.shape[axis])
    smooth = voxels[tuple(around)].astype(np.float32 if voxels.dtype == np.float32 else np.float64)
    smooth = np.pad(smooth, [(0, length % 2 * (axis in axes)) for axis, length in enumerate(smooth.shape)], "wrap")
    wanted = box_within(tuple(around), box)
    for level in range(levels):
        bands = _bands(smooth, setting.wavelet, axes)
        smooth = next(bands)
        if level >= setting.start_level:
            yield from (band[wanted] for band in bands)
    yield smooth[wanted]


def _bands(voxels: np.ndarray, wavelet: str, axes: Sequence[int]) -> Iterator[np.ndarray]:
    """Yield what `pywt.swtn` gives for one level, from the low-pass band on, holding one band for each axis."""
    if not axes:
        yield voxels
        return
    axis = axes[0]
    length = voxels.shape[axis]
    lines = voxels.reshape(math.prod(voxels.shape[:axis]), length, -1)
    for taps in _taps(wavelet, voxels.dtype):
        # Where a band is 0 but for rounding, the order of the sum picks the bin. So it is PyWavelets' order, which
        # takes the taps that wrap past the end first, and backwards.
        ends = np.arange(length)[:, None] + len(taps) // 2
        turns = np.arange(len(taps))
        order = np.where(turns <= ends - length, ends - length - turns, turns)
        band = np.zeros(lines.shape, voxels.dtype)
        _convolve(lines, taps[order], ((ends - order) % length).astype(np.uintp), band)
        yield from _bands(band.reshape(voxels.shape), wavelet, axes[1:])


def _taps(wavelet: str, dtype: np.dtype) -> list[np.ndarray]:
    """Return the low-pass and the high-pass filter, as PyWavelets rounds them for this number type."""
    length = pywt.Wavelet(wavelet).dec_len
    impulse = np.zeros(length, dtype)
    impulse[length // 2] = 1
    return list(pywt.swt(impulse, wavelet, level=1)[0])


@kernel
def _convolve(lines: np.ndarray, weights: np.ndarray, sources: np.ndarray, out: np.ndarray) -> None:
    """out[:, n] += weights[n, k] · lines[:, sources[n, k]], for each k in turn."""
    for block in range(len(lines)):
        for n in range(len(weights)):
            if lines.shape[2] == 1:  # too short for a vector loop
                total = out[block, n, 0]
                for k in range(weights.shape[1]):
                    total += weights[n, k] * lines[block, sources[n, k], 0]
                out[block, n, 0] = total
                continue
            for k in range(weights.shape[1]):
                weight = weights[n, k]
                source = sources[n, k]
                for i in range(lines.shape[2]):
                    out[block, n, i] += weight * lines[block, source, i]
