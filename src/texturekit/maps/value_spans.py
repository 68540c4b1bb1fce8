"""The values that a map's levels span: the image's least to its greatest, unless a few outliers take most of that.

One hot pixel would otherwise leave all the others in a single level.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from texturekit.image.image import Image
from texturekit.image.levels import Range, value_span

OUTLIER_SHARE = 0.002  # at each end. Anything commoner is more likely to be what the image is about
_SAMPLE_SIZE = 2**14  # puts about 30 values beyond each percentile
_MOST_STEP = 250  # so that a mask over a small part of a large image still holds a sample
_LEAST_SAMPLE = 2**11


class Survey(NamedTuple):
    """One band of some rows: its least and greatest value, and a sample of its values."""

    low: float
    high: float
    sample: np.ndarray


def sample_step(shape: tuple[int, int]) -> int:
    """Take every so many pixels. The step shares no factor with the width, so that every column has its turn."""
    step = min(max(math.prod(shape) // _SAMPLE_SIZE, 1), _MOST_STEP)
    while math.gcd(step, shape[1]) > 1:
        step += 1
    return step


def survey(grey: Image, first_row: int, step: int) -> Survey:
    """The sample is the same however the image is cut into strips."""
    chosen = slice(-first_row * grey.shape[1] % step, None, step)
    sample = grey.numbers.reshape(-1)[chosen]
    if grey.valid is not None:
        sample = sample[grey.valid.reshape(-1)[chosen]]
    return Survey(*value_span(grey), sample.astype(float))


def joined(surveys: Sequence[Survey]) -> Survey:
    sample = np.concatenate([one.sample for one in surveys])
    return Survey(min(one.low for one in surveys), max(one.high for one in surveys), np.sort(sample))


def is_too_sparse(whole: Survey, step: int) -> bool:
    return step > 1 and len(whole.sample) < _LEAST_SAMPLE


def fences(whole: Survey) -> Range | None:
    """The limits beyond which values are outliers; None if those cannot be taking most of the range.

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
    """The least and greatest value between the limits."""
    inside = (grey.numbers >= np.float64(limits[0])) & (grey.numbers <= np.float64(limits[1]))
    return value_span(grey.within(inside))


def outliers_dominate(whole: Survey, span: Range) -> bool:
    """Whether `span` is under half the range. If it is one value, then the outliers are all that there is to see."""
    return 0 < span[1] - span[0] < (whole.high - whole.low) / 2
