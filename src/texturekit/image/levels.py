"""Grey values to a fixed number of levels."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from texturekit._core.errors import InputError, check_whole
from texturekit._core.jit import kernel
from texturekit.image.image import Image

MAX_LEVELS = 4096
_BYTE_GUARD = np.float32(1e-3)
Range = tuple[float, float]
Real = float | np.float32


class Levels(NamedTuple):
    """Value v has level `floor((v - low) * scale + guard)`. Level `number` marks an invalid pixel."""

    number: int
    low: Real
    scale: Real
    guard: Real


def value_span(grey: Image) -> Range:
    """The least and greatest valid value; (inf, -inf) if there is none."""
    if grey.known_span is None:
        if grey.pixels.dtype.kind != "f":
            lines = grey.numbers.reshape(-1, grey.shape[-1])
            mask = None if grey.valid is None else grey.valid.view(np.uint8).reshape(lines.shape)
            low, high, place, _ = cv2.minMaxLoc(lines, mask)
            grey.known_span = (low, high) if place[0] >= 0 else (math.inf, -math.inf)
        elif grey.valid is None:
            grey.known_span = float(np.minimum.reduce(grey.pixels, None)), float(np.maximum.reduce(grey.pixels, None))
        else:
            grey.known_span = _masked_span(grey.numbers.reshape(-1), grey.valid.reshape(-1))
    return grey.known_span


def checked_range(value_range: Range) -> Range:
    try:
        low, high = map(float, value_range)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise InputError(f"value_range must be two finite numbers, low then high, not {value_range!r}")
    return low, high


def choose_levels(grey: Image, levels: int, value_range: Range | None = None, span: Range | None = None) -> Levels:
    """`span` stands in for the picture's own least and greatest value when it is a tile of a larger one."""
    levels = check_whole("levels", levels, 2, MAX_LEVELS)
    if grey.pixels.dtype == bool:
        return Levels(2, 0.0, 1.0, 0.0)
    low, high = (span or value_span(grey)) if value_range is None else checked_range(value_range)
    if not high > low:
        return Levels(levels, 0.0, 0.0, 0.0)
    scale = levels / (high - low)
    if grey.pixels.dtype == np.uint8 and value_range is None and span is None:
        # float32 is twice as quick, and exact here: a value off a bin edge is at least 1/255 of a bin from it.
        return Levels(levels, np.float32(low), np.float32(scale), _BYTE_GUARD)
    # A value that lay on a bin edge before its number type rounded it must stay in the upper bin.
    return Levels(levels, low, scale, min(grey.precision * max(abs(low), abs(high)) * scale, 1e-3))


def quantise(grey: Image, levels: Levels) -> np.ndarray:
    out = np.empty(grey.shape, np.uint16)
    quantise_into(grey.numbers[None], None if grey.valid is None else grey.valid[None], *levels, out[None])
    return out


@kernel
def _masked_span(values: np.ndarray, valid: np.ndarray) -> Range:
    low, high = np.inf, -np.inf
    for i in range(values.size):
        if valid[i]:
            low, high = min(low, float(values[i])), max(high, float(values[i]))
    return low, high


@kernel
def quantise_into(
    values: np.ndarray, valid: np.ndarray | None, number: int, low: Real, scale: Real, guard: Real, out: np.ndarray
) -> None:
    """Write the levels of a 3-D block into the corner of `out`, which may be larger."""
    bottom, top = np.float32(0), np.float32(number - 1)
    for z in range(values.shape[0]):
        for y in range(values.shape[1]):
            for x in range(values.shape[2]):
                level = (values[z, y, x] - low) * scale + guard
                level = level if level > bottom else bottom  # also catches NaN
                code = np.int32(level if level < top else top)
                if valid is not None:
                    code = code if valid[z, y, x] else np.int32(number)
                out[z, y, x] = code
