"""`filter_image`: the response map of one filter."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from texturekit._core.errors import InputError
from texturekit.features.request import Request
from texturekit.image.filters.padding import with_holes_filled
from texturekit.image.filters.responses import responses
from texturekit.image.filters.spec import parse_filter
from texturekit.io.images.failures import naming
from texturekit.io.images.opening import is_path
from texturekit.io.rasters import load_image

_COLOUR_LENGTHS = (1, 3, 4)  # of a last axis that holds grey, RGB or RGBA


def filter_image(
    image: Any,
    spec: str,
    voxel_size: float | Sequence[float] | None = None,
    *,
    band: int | str | None = None,
    volume: bool = False,
) -> np.ndarray:
    """Return the response of an image or volume to one filter.

    Parameters
    ----------
    image : array_like, str or path-like
        An array, an image file, or a folder of DICOM slices. Colour is turned to grey. An array of three axes is a
        volume, shaped (slice, row, column), unless its last axis has length 1, 3 or 4, which means colour.
    spec : str
        The filter, such as ``"log:sigma=1.5"``. docs/filters.md lists the filters and their keys.
    voxel_size : float or sequence of float, optional
        The size of a voxel along x, y and z, for an image that has none of its own. The lengths in `spec` are in its
        unit. With no size from here or from the file, they are in pixels.
    band : int or str, optional
        The band to filter in an image of several, by its number from 1 or by its name.
    volume : bool, default False
        Take an array of three axes as a volume even if its last axis is short, or a folder of images as slices.

    Returns
    -------
    numpy.ndarray
        The response in float64, with the image's shape. A wavelet with no ``band`` in its spec gives all its bands
        along a new first axis, in the order LL, LH, HL, HH, or LLL, LLH, ..., HHH.

        A pixel that is NaN, infinite, masked, transparent or nodata is NaN in the response. Its neighbours are
        filtered as if it had the value of the nearest valid pixel.

    References
    ----------
    .. [1] A. Depeursinge et al. (2020). Standardised convolutional filtering for radiomics. arXiv:2006.05470.

    Examples
    --------
    >>> import numpy as np
    >>> image = np.zeros((5, 7))
    >>> image[2, 3] = 9
    >>> filter_image(image, "mean:size=3")[2]
    array([0., 0., 1., 1., 1., 0., 0.])
    >>> filter_image(image, "wavelet:name=haar").shape
    (4, 5, 7)
    """
    chosen = parse_filter(spec)
    name = os.fspath(image) if is_path(image) else None
    if name is None and np.ndim(image) == 3:
        volume = volume or np.shape(image)[-1] not in _COLOUR_LENGTHS
    reading = Request.of(band=band, volume=volume, voxel_size=voxel_size).reading
    with naming(name):
        grey = load_image(image, reading).grey
        if grey.valid is not None and not grey.valid.any():
            raise InputError("no pixel is valid: all are masked, transparent, nodata or NaN")
        chosen.check(len(grey.shape), grey.grid.spacing)

    pixels = with_holes_filled(grey.numbers, grey.valid, grey.grid.spacing)
    maps = list(responses(pixels, [chosen], grey.grid.spacing))
    response = maps[0] if len(maps) == 1 else np.stack(maps)
    if grey.valid is not None:
        response[..., ~grey.valid] = np.nan
    return response
