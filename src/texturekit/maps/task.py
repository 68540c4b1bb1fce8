"""Maps of co-occurrence statistics, in memory or in a file."""

import os
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from texturekit._core.docstrings import shared_parameters
from texturekit._core.parallel import using_jobs
from texturekit._core.progress import progress
from texturekit.image.levels import Range
from texturekit.io.images.reading import Reading, as_bands
from texturekit.io.outputs import claim_output
from texturekit.io.rasters import Raster
from texturekit.io.slides import open_tissue
from texturekit.io.sources import MaskValue
from texturekit.io.writing import TIFF_OUTPUT_ENDINGS, map_writer
from texturekit.maps.tiles import Mapper, checked_windows

if TYPE_CHECKING:
    from texturekit.maps.filtering import MapFilters


@shared_parameters()
def texture_map(
    image: Any,
    *,
    window: int = 15,
    features: str | Sequence[str] | None = None,
    levels: int = 64,
    value_range: Range | None = None,
    offsets: ArrayLike | None = None,
    distances: Sequence[int] | None = None,
    symmetric: bool = True,
    mask: Any = None,
    mask_value: MaskValue = None,
    band: Any = None,
    channel_axis: int | None = None,
    filters: str | Sequence[str] | None = None,
    normalise: bool = False,
    stride: int = 1,
    q: float = 0.1,
    jobs: int | None = None,
    executor: Executor | None = None,
) -> dict[str, np.ndarray]:
    """Map the statistics of `haralick` in a square window about every pixel.

    A map holds the mean over the offsets. At a border or a hole only pairs of valid pixels are used, and an
    invalid pixel is NaN.

    Parameters
    ----------
    image : array, Pillow image or path
        A grey image, an RGB one, whose luma is mapped, or one of several bands, each of which is mapped.
    window : int, default 15
        The window's side, an odd number.
    features : str or list of str, optional
        The statistics, such as "contrast,entropy". The default is the 17 of `haralick`.
    levels : int, default 64
        The number of grey levels.
    value_range : (float, float), optional
        The values that the levels span. The default is each band's least to its greatest. But where a few outliers
        take most of that range, they get the end levels, the other values span them all, and a warning is logged.
    offsets : array of shape (n, 2), optional
        The steps between a pair's pixels, as (row, column). The default is four directions at each distance.
    distances : list of int, optional
        The lengths of those four steps. The default is 1.
    symmetric : bool, default True
        Whether each pair counts both ways round.
    mask : array or path, optional
        Only pixels inside this mask, or these polygons, are valid. Without one, a slide's blank glass is not.
    mask_value : int or str, or a sequence of them, optional
        Use only the mask's pixels of these values, or the polygons of these names.
    band : int, str or list of them, optional
        The bands to map, by name or counted from 1. The default is all.
    channel_axis : int, optional
        The axis of an array that runs over its bands.
    filters : str or list of str, optional
        Map the response of each of these filters, such as "log:sigma=1.5". A map's name then gives its filter.
    normalise : bool, default False
        First give the whole image a mean of 0 and a standard deviation of 1.
    stride : int, default 1
        Each square of this side takes the value of its middle pixel, which saves time.
    q : float, default 0.1
        The order of Tsallis entropy.

    Returns
    -------
    dict of str to numpy.ndarray
        A float32 map of the image's shape for each statistic. With several bands there is one for each band too,
        named as in "contrast@band=2".

    Examples
    --------
    >>> stripes = np.tile([0, 1], (5, 3))
    >>> texture_map(stripes, window=3, levels=2, offsets=[(0, 1)])["contrast"][2]
    array([1., 1., 1., 1., 1., 1.], dtype=float32)
    >>> list(texture_map(np.stack([stripes, 1 - stripes]), features="entropy", channel_axis=0))
    ['entropy@band=1', 'entropy@band=2']
    """
    windows = checked_windows(window, features, levels, offsets, distances, symmetric, stride, q)
    raster = open_tissue(image, Reading(as_bands(band), channel_axis=channel_axis), mask, mask_value)
    mapper = Mapper(raster, windows, executor, _map_filters(raster, filters, normalise, value_range))
    maps = np.empty((len(mapper.names), *raster.shape), np.float32)
    with using_jobs(jobs):
        for rows, strip in mapper.strips(mapper.value_ranges(value_range)):
            maps[:, rows] = strip
    return dict(zip(mapper.names, maps, strict=True))


def _map_filters(raster: Raster, filters: Any, normalise: bool, value_range: Range | None) -> "MapFilters | None":
    if filters is None and normalise is False:
        return None
    from texturekit.maps.filtering import MapFilters

    return MapFilters.of(raster, filters=filters, normalise=normalise, value_range=value_range)


class WrittenMaps(NamedTuple):
    output: str
    bands: list[str]
    shape: tuple[int, ...]
    value_ranges: list[Range]  # what the levels span, for each band of the image


def write_maps(
    image: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    preview: str | None = None,
    window: int = 15,
    features: str | Sequence[str] | None = None,
    levels: int = 64,
    value_range: Range | None = None,
    offsets: ArrayLike | None = None,
    distances: Sequence[int] | None = None,
    mask: str | None = None,
    mask_value: MaskValue = None,
    band: Any = None,
    channel_axis: int | None = None,
    filters: str | Sequence[str] | None = None,
    normalise: bool = False,
    stride: int = 1,
    q: float = 0.1,
    executor: Executor | None = None,
) -> WrittenMaps:
    """Write `texture_map`'s maps into a TIFF that lies where the image does. Neither needs to fit in memory."""
    windows = checked_windows(window, features, levels, offsets, distances, True, stride, q)
    figure_endings: Sequence[str] = ()
    if preview:  # Matplotlib takes longer to import than most maps take to make
        from texturekit.report.figures import FIGURE_ENDINGS as figure_endings
        from texturekit.report.figures import MapPreview

    with claim_output(output, TIFF_OUTPUT_ENDINGS, (image, mask)), claim_output(preview, figure_endings, (image, mask)):
        raster = open_tissue(image, Reading(as_bands(band), channel_axis=channel_axis), mask, mask_value)
        mapper = Mapper(raster, windows, executor, _map_filters(raster, filters, normalise, value_range))
        value_ranges = mapper.value_ranges(value_range)
        height, width = raster.shape
        figure = MapPreview((height, width), mapper.names) if preview else None
        with progress("Mapping") as advance, map_writer(output, raster, mapper.names, np.float32) as write:
            for rows, strip in mapper.strips(value_ranges):
                write(rows.start, strip)
                if figure:
                    figure.add(rows, strip)
                advance(rows.stop, height)
        if figure and preview:
            figure.write(preview)
    return WrittenMaps(os.fspath(output), mapper.names, raster.shape, value_ranges)
