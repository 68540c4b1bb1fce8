"""Apply filters to a box of an image or volume."""

from collections.abc import Iterable, Iterator

import numpy as np

from texturekit.image.filters import taps
from texturekit.image.filters.gabor import gabor_response
from texturekit.image.filters.separable import convolve
from texturekit.image.filters.spec import Filter, Gabor, LaplacianOfGaussian, Laws, Mean, Simoncelli, Spacing, Wavelet
from texturekit.image.grid import Box, box_within, clipped_box


def responses(
    pixels: np.ndarray, filters: Iterable[Filter], spacing: Spacing, box: Box | None = None
) -> Iterator[np.ndarray]:
    """Yield the response of each filter in `box`, in float64. A wavelet with no band yields each of its bands.

    `pixels` are grey and finite, in one of the kernels' number types. They and `spacing` have the axes ([z,] y, x).
    The pixels around the box are read, so a response equals that box of the whole image's response.
    """
    ndim = pixels.ndim
    lacking = 3 - ndim  # a flat image is filtered as a volume of one slice
    volume = np.ascontiguousarray(pixels[(None,) * lacking])
    volume_box = (slice(0, 1),) * lacking + clipped_box(box or (), pixels.shape)
    for one in filters:
        for view in one.views(ndim):
            yield _response(volume, view, view.voxel(ndim, spacing), volume_box)[(0,) * lacking]


def _response(volume: np.ndarray, view: Filter, sides: tuple[float, ...], box: Box) -> np.ndarray:
    """Return one response. `sides` are those of the voxel, along the last axes, which are the ones to filter."""
    match view:
        case Mean():
            return convolve(volume, taps.mean_kernels(view.size, len(sides)), box, view.padding)
        case LaplacianOfGaussian():
            return convolve(volume, taps.log_kernels(view, sides), box, view.padding)
        case Laws(energy=None):
            return convolve(volume, taps.laws_kernels(view), box, view.padding)
        case Laws(energy=int(radius)):
            return _laws_energy(volume, view, radius, box)
        case Wavelet():
            return convolve(volume, taps.wavelet_kernels(view), box, view.padding)
        case Gabor():
            return gabor_response(volume, view, (1.0, *sides)[-3:], box)
        case Simoncelli():
            from texturekit.image.filters.simoncelli import simoncelli_response  # SciPy is slow to load

            return simoncelli_response(volume, view, len(sides), box)
    return volume[box].astype(np.float64)


def _laws_energy(volume: np.ndarray, laws: Laws, radius: int, box: Box) -> np.ndarray:
    """Return the mean size of the response within `radius`. The response is padded as the image is."""
    window = taps.mean_kernels(2 * radius + 1, len(laws.names))
    around = []
    for span, margin, length in zip(box, window.radii, volume.shape, strict=True):
        start = span.start - margin
        stop = span.stop + margin
        wraps = laws.padding == "periodic" and (start < 0 or stop > length)
        around.append(slice(0, length) if wraps else slice(max(start, 0), min(stop, length)))
    response = convolve(volume, taps.laws_kernels(laws), tuple(around), laws.padding)
    return convolve(np.abs(response, out=response), window, box_within(tuple(around), box), laws.padding)
