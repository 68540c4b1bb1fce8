"""Texture maps of whole images, a strip of rows at a time.

A map's levels span the image's least to its greatest value, unless a few outliers take most of that range. One hot
pixel would otherwise leave all the others in a single level.
"""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product
from math import ceil
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from texturekit._core.errors import InputError, check_whole
from texturekit._core.parallel import job_count, ordered_map, spans
from texturekit.features.glcm.offsets import PLANE, resolve_offsets
from texturekit.features.glcm.statistics import checked_names, checked_q
from texturekit.image.image import Image
from texturekit.image.levels import Range, choose_levels, quantise, value_span
from texturekit.image.limits import MAX_LEVELS, checked_range
from texturekit.image.tiling import Tile, strips
from texturekit.io.rasters import ImageReader, Raster
from texturekit.maps.windows import Windows

if TYPE_CHECKING:
    from texturekit.maps.filtering import MapFilters

OUTLIER_SHARE = 0.002  # at each end. Anything commoner is more likely to be what the image is about
_SAMPLE_SIZE = 2**14  # puts about 30 values beyond each percentile
_MOST_STEP = 250  # so that a mask over a small part of a large image still holds a sample
_LEAST_SAMPLE = 2**11  # fewer values put under four beyond each percentile, so then every pixel is taken

log = logging.getLogger("texturekit")
Result = TypeVar("Result")

MAX_WINDOW = 1001
_STRIP_VALUES = 2**23  # 32 MB of maps for each strip in flight
_WORKING_PLANES = 3  # what a strip's pixels and levels take, counted in maps
_LEAST_STRIP_PIXELS = 2**16  # fewer would not repay a thread
_BLOCK = (64, 512)  # rows and columns of windows whose sums stay in the cache

_reused_windows = lru_cache(maxsize=8)(Windows)  # they keep tables that take a fifth of a small map's time


class BandSurvey(NamedTuple):
    """One band of some rows: its least and greatest value, and a sample of its values."""

    low: float
    high: float
    sample: np.ndarray


def sample_step(shape: tuple[int, ...]) -> int:
    """Return the step between sampled pixels. It shares no factor with the width, so that every column has its turn."""
    step = min(max(math.prod(shape) // _SAMPLE_SIZE, 1), _MOST_STEP)
    while math.gcd(step, shape[1]) > 1:
        step += 1
    return step


def survey_band(grey: Image, first_row: int, step: int) -> BandSurvey:
    """Return the range and a sample of one band of a strip.

    The sample is the same however the image is cut into strips.
    """
    chosen = slice(-first_row * grey.shape[1] % step, None, step)
    sample = grey.numbers.reshape(-1)[chosen]
    if grey.valid is not None:
        sample = sample[grey.valid.reshape(-1)[chosen]]
    return BandSurvey(*value_span(grey), sample.astype(float))


def joined_surveys(surveys: Sequence[BandSurvey]) -> BandSurvey:
    sample = np.concatenate([one.sample for one in surveys])
    return BandSurvey(min(one.low for one in surveys), max(one.high for one in surveys), np.sort(sample))


def is_too_sparse(whole: BandSurvey, step: int) -> bool:
    return step > 1 and len(whole.sample) < _LEAST_SAMPLE


def outlier_limits(whole: BandSurvey) -> Range | None:
    """Return the limits beyond which values are outliers; None if those cannot be taking most of the range.

    They lie as far outside the percentiles as those are apart.
    """
    sample = whole.sample
    n_outliers = int(OUTLIER_SHARE * len(sample))
    if not n_outliers:
        return None
    low, high = float(sample[n_outliers]), float(sample[-1 - n_outliers])
    limits = low - (high - low), high + (high - low)
    inside = sample[np.searchsorted(sample, limits[0]) : np.searchsorted(sample, limits[1], "right")]
    return limits if outliers_dominate(whole, (float(inside[0]), float(inside[-1]))) else None


def span_within(grey: Image, limits: Range) -> Range:
    """Return the least and greatest value between the limits."""
    inside = (grey.numbers >= np.float64(limits[0])) & (grey.numbers <= np.float64(limits[1]))
    return value_span(grey.within(inside))


def outliers_dominate(whole: BandSurvey, span: Range) -> bool:
    """Return whether `span` is under half the range.

    If it is one value, then the outliers are all that there is to see.
    """
    return 0 < span[1] - span[0] < (whole.high - whole.low) / 2


class _Strip(NamedTuple):
    """A tile of full rows, and the call that reads it."""

    tile: Tile
    read: Callable[[], Iterable[Image]]  # the strip itself, or each filter's response in it

    def bands(self) -> Iterator[Image]:
        """Return a grey image for each band of each response. RGB has one, its luma."""
        for image in self.read():
            if image.channels.kind == "bands":
                yield from map(image.band, range(len(image.channels.numbers)))
            else:
                yield image.grey


def _alone(reader: ImageReader) -> list[Image]:
    return [reader()]


@dataclass(frozen=True)
class Mapper:
    """The maps of one raster: each statistic of `windows`, for each filter and band in turn."""

    raster: Raster
    windows: Windows
    executor: Executor | None = None
    filters: "MapFilters | None" = None

    @property
    def band_numbers(self) -> tuple[int, ...]:
        """Empty unless there are several."""
        channels = self.raster.channels
        return channels.numbers if channels.kind == "bands" else ()

    @property
    def tags(self) -> list[str]:
        """What the maps' names end in, for each grey image that is mapped."""
        bands = [f"@band={number}" for number in self.band_numbers] or [""]
        return [view + band for view in (self.filters.tags if self.filters else [""]) for band in bands]

    @property
    def names(self) -> list[str]:
        return [name + tag for tag in self.tags for name in self.windows.names]

    def value_ranges(self, given: Range | None) -> list[Range]:
        """Return what each band's levels span."""
        if given is not None:
            return [checked_range(given)] * len(self.tags)
        step = sample_step(self.raster.shape)
        surveys = self._surveys(step)
        if is_too_sparse(surveys[0], step):
            surveys = self._surveys(1)
        ranges = [(survey.low, survey.high) for survey in surveys]
        fences = list(map(outlier_limits, surveys))
        if not any(fences):
            return ranges
        limits = [fence or whole for fence, whole in zip(fences, ranges, strict=True)]
        for band, parts in enumerate(zip(*self._each_strip(partial(_spans_within, limits), 0), strict=True)):
            span = min(low for low, _ in parts), max(high for _, high in parts)
            if outliers_dominate(surveys[band], span):
                where = " of" + self.tags[band].replace("@", " ").replace("=", " ") if self.tags[band] else ""
                log.warning(
                    "a few outliers take most of the range%s, %g to %g. So percentiles set them aside, and the levels "
                    "span %g to %g; give --value-range to choose",
                    *(where, *ranges[band], *span),
                )
                ranges[band] = span
        return ranges

    def strips(self, value_ranges: Sequence[Range]) -> Iterator[tuple[slice, np.ndarray]]:
        """Return strips of rows in order, each with its maps as (name, row, column)."""
        maps = self._each_strip(partial(_map_strip, self.windows, value_ranges), self.windows.size // 2)
        return zip(spans(self.raster.shape[0], self._strip_height()), maps, strict=True)

    def _surveys(self, step: int) -> list[BandSurvey]:
        by_strip = self._each_strip(partial(_survey_strip, step), 0)
        return [joined_surveys(parts) for parts in zip(*by_strip, strict=True)]

    def _strip_height(self) -> int:
        height, width = self.raster.shape
        stride = self.windows.stride
        if self.filters and self.filters.margins is None:  # each strip would filter the whole image
            return ceil(height / stride) * stride
        n_planes = len(self.tags) * (len(self.windows.names) + _WORKING_PLANES)
        most = min(_STRIP_VALUES // (width * n_planes), ceil(height / job_count()))
        least = max(_LEAST_STRIP_PIXELS // (width * len(self.tags)), self.windows.size // 2)
        return max(max(most, least) // stride, 1) * stride

    def _each_strip(self, function: Callable[[_Strip], Result], margin: int) -> Iterator[Result]:
        tiles = strips(self.raster.shape, self._strip_height(), margin)
        return ordered_map(function, map(self._strip, tiles), self.executor)

    def _strip(self, tile: Tile) -> _Strip:
        if self.filters:
            return _Strip(tile, self.filters.strip(tile.box))
        return _Strip(tile, partial(_alone, self.raster.reader(tile.box)))


def checked_windows(
    window: int,
    features: str | Sequence[str] | None,
    levels: int,
    offsets: ArrayLike | None,
    distances: Sequence[int] | None,
    symmetric: bool,
    stride: int,
    q: float,
) -> Windows:
    """Check a user's options, and return the windows that they describe."""
    window = check_whole("window", window, 3, MAX_WINDOW)
    if window % 2 == 0:
        raise InputError(f"window must be odd, so that it has a middle pixel; try {window + 1}")
    steps = resolve_offsets(offsets, distances, PLANE)
    if min(max(map(abs, step)) for step in steps) >= window:
        raise InputError(f"no pair fits in a window of {window}; use a larger window or a shorter distance")
    stride = check_whole("stride", stride, 1, MAX_WINDOW)
    levels = check_whole("levels", levels, 2, MAX_LEVELS)
    return _reused_windows(window, stride, checked_names(features), levels, steps, bool(symmetric), checked_q(q))


def _survey_strip(step: int, strip: _Strip) -> list[BandSurvey]:
    return [survey_band(grey, strip.tile.core[0].start, step) for grey in strip.bands()]


def _spans_within(limits: Sequence[Range], strip: _Strip) -> list[Range]:
    return list(map(span_within, strip.bands(), limits))


def _map_strip(windows: Windows, value_ranges: Sequence[Range], strip: _Strip) -> np.ndarray:
    maps = [_map_band(windows, span, strip, grey) for grey, span in zip(strip.bands(), value_ranges, strict=True)]
    return maps[0] if len(maps) == 1 else np.concatenate(maps)


def _map_band(windows: Windows, span: Range, strip: _Strip, grey: Image) -> np.ndarray:
    levels = choose_levels(grey, windows.levels, span=span)
    if levels.number != windows.levels:  # a boolean image has two
        windows = replace(windows, levels=levels.number)
    rows = strip.tile.inner[0]
    height = rows.stop - rows.start
    width = grey.shape[1]
    rows_above = rows.start
    rows_below = grey.shape[0] - rows.stop
    # Outside the image, the frame has the level of invalid pixels.
    reach = windows.size // 2
    frame = [(reach - rows_above, reach - rows_below), (reach, reach)]
    framed = np.pad(quantise(grey, levels), frame, constant_values=levels.number)

    stride = windows.stride
    maps = np.empty((len(windows.names), ceil(height / stride), ceil(width / stride)), np.float32)
    blocks = product(_runs(height, windows, _BLOCK[0]), _runs(width, windows, _BLOCK[1]))
    for (rows, pixel_rows), (columns, pixel_columns) in blocks:
        windows.measure(framed[pixel_rows, pixel_columns].copy(), maps[:, rows, columns])
    if stride > 1:
        maps = maps[:, np.arange(height)[:, None] // stride, np.arange(width) // stride]
    if grey.valid is not None:
        maps[:, ~grey.valid[strip.tile.inner]] = np.nan
    return maps


def _runs(length: int, windows: Windows, most: int) -> Iterator[tuple[slice, slice]]:
    """Yield runs of windows along one axis, each with the framed pixels that it covers."""
    stride, size = windows.stride, windows.size
    n_regular = len(range(stride // 2, length, stride))
    for run in spans(n_regular, max(most, 2 * size // stride)):
        first_middle = run.start * stride + stride // 2
        last_middle = (run.stop - 1) * stride + stride // 2
        yield run, slice(first_middle, last_middle + size)
    if n_regular * stride < length:  # the last square's middle is outside, so it takes the last pixel's window
        yield slice(n_regular, n_regular + 1), slice(length - 1, length - 1 + size)
