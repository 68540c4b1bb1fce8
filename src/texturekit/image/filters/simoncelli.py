"""Simoncelli's isotropic wavelet, which is defined by its gain at each frequency.

References
----------
J. Portilla and E. P. Simoncelli (2000). A parametric texture model based on joint statistics of complex wavelet
coefficients. International Journal of Computer Vision 40(1), 49–71.
"""

from functools import lru_cache

import numpy as np
from scipy import fft

from texturekit.image.filters.padding import read_padded
from texturekit.image.filters.spec import Simoncelli
from texturekit.image.grid import Box, box_shape

_SLAB_VOXELS = 2**16  # few enough to stay in the processor's cache
_MARGIN_PERIODS = 2  # of the band's central wave, after which the kernel has nearly died away


def simoncelli_response(volume: np.ndarray, simoncelli: Simoncelli, n_axes: int, box: Box) -> np.ndarray:
    """Return the response in a box. The filter works along the volume's last `n_axes`, and reads all of them.

    The volume is first transformed slice by slice. Only the frequencies in the band are kept, and only the box is
    transformed back.
    """
    spans = [_padded_span(length, simoncelli) for length in volume.shape]
    if n_axes == 2:
        spans[0] = box[0]
    inner = [
        slice(span.start - around.start, span.stop - around.start) for span, around in zip(box, spans, strict=True)
    ]
    depth, height, width = box_shape(tuple(spans))
    gains = _gains((depth if n_axes == 3 else 1, height, width), simoncelli.level)
    kept = gains.shape[2]

    spectrum = np.empty((depth, height, kept), np.complex64)
    for slab in _slabs(depth, height * width):
        places = slice(spans[0].start + slab.start, spans[0].start + slab.stop)
        pixels = read_padded(volume, (places, spans[1], spans[2]), (0, 0, 0), simoncelli.padding)
        # The band has no constant part. Taking one away saves float32's digits, and leaves a flat image exactly 0.
        pixels -= volume[places if n_axes == 2 else slice(1), :1, :1]
        rows = fft.rfft(pixels.astype(np.float32))
        spectrum[slab] = fft.fft(rows[..., :kept], axis=1, overwrite_x=True)

    if n_axes == 2:
        spectrum *= gains
    else:
        for slab in _slabs(height, depth * kept):
            across = fft.fft(spectrum[:, slab], axis=0)
            across *= gains[:, slab]
            spectrum[:, slab] = fft.ifft(across, axis=0, overwrite_x=True)

    response = np.empty(box_shape(box))
    for slab in _slabs(len(response), height * width):
        rows = fft.ifft(spectrum[inner[0]][slab], axis=1, overwrite_x=True)[:, inner[1]]
        response[slab] = fft.irfft(rows, width)[..., inner[2]]
    return response


def _slabs(count: int, area: int) -> list[slice]:
    """Group `count` slices of `area` voxels each into slabs."""
    step = max(_SLAB_VOXELS // area, 1)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def _padded_span(length: int, simoncelli: Simoncelli) -> slice:
    """Return the part of an axis to transform. A Fourier transform is periodic, so other paddings need a margin."""
    if simoncelli.padding == "periodic" or length == 1:
        return slice(0, length)
    margin = min(_MARGIN_PERIODS * 2 ** (simoncelli.level + 1), (length + 1) // 2)
    return slice(-margin, fft.next_fast_len(length + 2 * margin, real=True) - margin)


@lru_cache(2)
def _gains(shape: tuple[int, int, int], level: int) -> np.ndarray:
    """Return the gain at each frequency of a real transform, up to the last column that the band reaches.

    IBSI spreads an axis's frequencies evenly from -1 to 1, so they lie off centre if their number is even. It then
    keeps the real part of the response, which is the same as averaging the gains at opposite frequencies.
    """
    axes = [fft.ifftshift(np.linspace(-1, 1, length)) if length > 1 else np.zeros(1) for length in shape]
    columns = np.arange(min(shape[2] // 2, shape[2] // 2**level + 1) + 1)
    gains = np.zeros((*shape[:2], len(columns)), np.float32)
    for sign in (1, -1):
        places = (np.arange(shape[0]), np.arange(shape[1]), columns)
        z, y, x = (
            np.square(axis[sign * place] * 2**level, dtype=np.float32) for axis, place in zip(axes, places, strict=True)
        )
        for target, height in zip(gains, z, strict=True):
            octaves = np.log2(np.clip(height + y[:, None] + x, 1 / 4, 4)) / 2  # from the centre of the band
            target += np.where(np.abs(octaves) < 1, np.cos(np.pi / 2 * octaves), 0) / 2
    gains[0, 0, 0] = 0
    return gains
