"""Grey values to levels: a fixed number of them, or bins of a fixed width."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from texturekit._core.errors import InputError, check_whole
from texturekit._core.jit import kernel
from texturekit.image.image import Image
from texturekit.image.limits import MAX_LEVELS, checked_range

_MOST_GUARD = 1e-3  # of a bin: more than any rounding, and less than the 1/255 that separates two bytes
Range = tuple[float, float]
Real = float | np.float32


class Levels(NamedTuple):
    """A rule that turns values into grey levels.

    Value v has level `floor((v - low) * scale + guard)`, clipped to lie from 0 to `number` - 1.

    The guard keeps in the upper bin a value that lay on a bin's edge before its number type rounded it.
    """

    number: int
    low: Real
    scale: Real
    guard: Real


def value_span(grey: Image) -> Range:
    """Return the least and greatest valid value; (inf, -inf) if there is none."""
    if grey.known_span is None:
        rows = grey.numbers.reshape(-1, grey.shape[-1])
        mask = None if grey.valid is None else grey.valid.view(np.uint8).reshape(rows.shape)
        low, high, place_of_low, _ = cv2.minMaxLoc(rows, mask)
        grey.known_span = (low, high) if place_of_low[0] >= 0 else (math.inf, -math.inf)
    return grey.known_span


def choose_levels(grey: Image, levels: int, value_range: Range | None = None, span: Range | None = None) -> Levels:
    """Return equal bins over `value_range`, or else over the image's own values.

    `span` stands in for the image's own least and greatest value when it is a tile of a larger one.
    """
    levels = check_whole("levels", levels, 2, MAX_LEVELS)
    if grey.pixels.dtype == bool:
        return Levels(2, 0.0, 1.0, 0.0)
    low, high = (span or value_span(grey)) if value_range is None else checked_range(value_range)
    if not high > low:
        return Levels(levels, 0.0, 0.0, 0.0)
    scale = levels / (high - low)
    if grey.pixels.dtype == np.uint8 and value_range is None and span is None:
        # float32 is twice as quick, and exact here: a value off a bin edge is at least 1/255 of a bin from it.
        return Levels(levels, np.float32(low), np.float32(scale), np.float32(_MOST_GUARD))
    return Levels(levels, low, scale, _guard(grey, low, high, scale))


def levels_of_width(grey: Image, width: float, value_range: Range | None = None) -> Levels:
    """Return bins of a fixed width, up to the one that holds the greatest value.

    They start at the low end of `value_range`, or else at the last multiple of `width` that no value is below.
    """
    least, greatest = value_span(grey)
    if least > greatest:
        return Levels(1, 0.0, 0.0, 0.0)
    scale = 1 / width
    if value_range is None:
        low = float(np.floor(least * scale + _guard(grey, least, greatest, scale))) * width
    else:
        low = value_range[0]
        greatest = min(max(greatest, low), value_range[1])
    guard = _guard(grey, low, greatest, scale)
    number = max(np.floor((greatest - low) * scale + guard), 0) + 1
    if not (number <= MAX_LEVELS and math.isfinite(low)):
        raise InputError(
            f"a bin width of {width:g} makes {number:,.0f} levels from {low:g} to {greatest:g}, "
            f"and the limit is {MAX_LEVELS:,}; give a larger bin_width"
        )
    return Levels(int(number), low, scale, guard)


def _guard(grey: Image, low: float, high: float, scale: float) -> float:
    return min(grey.precision * max(abs(low), abs(high)) * scale, _MOST_GUARD)


def quantise(grey: Image, levels: Levels) -> np.ndarray:
    """Return each pixel's level, from 0. An invalid pixel gets `levels.number`."""
    out = np.empty(grey.shape, np.uint16)
    valid = None if grey.valid is None else grey.valid.reshape(-1)
    _quantise(grey.numbers.reshape(-1), valid, *levels, out.reshape(-1))
    return out


@kernel
def _level(value: float, number: int, low: Real, scale: Real, guard: Real) -> np.int32:
    bottom = np.float32(0)
    top = np.float32(number - 1)
    level = (value - low) * scale + guard
    level = level if level > bottom else bottom  # also catches NaN
    return np.int32(level if level < top else top)


@kernel
def _quantise(
    values: np.ndarray, valid: np.ndarray | None, number: int, low: Real, scale: Real, guard: Real, out: np.ndarray
) -> None:
    for i in range(values.size):
        level = _level(values[i], number, low, scale, guard)
        if valid is not None:
            level = level if valid[i] else np.int32(number)
        out[i] = level


@kernel
def quantise_framed(
    values: np.ndarray,
    valid: np.ndarray | None,
    number: int,
    low: Real,
    scale: Real,
    guard: Real,
    first: int,
    out: np.ndarray,
) -> None:
    """Set out[z, y, x] to the level, from 1, of values[first + z, y, x]; or 0 where that is outside or invalid."""
    depth, height, width = values.shape
    for z in range(out.shape[0]):
        source = np.uintp(first + z)
        for y in range(out.shape[1]):
            filled = width if 0 <= first + z < depth and y < height else 0
            for x in range(filled):
                level = np.uint16(_level(values[source, y, x], number, low, scale, guard) + np.int32(1))
                if valid is not None:
                    level = level if valid[source, y, x] else np.uint16(0)
                out[z, y, x] = level
            for x in range(np.uintp(filled), np.uintp(out.shape[2])):
                out[z, y, x] = 0
