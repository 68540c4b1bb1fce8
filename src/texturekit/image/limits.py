"""The bounds on grey levels. They stand apart from the kernels, since the options are declared without NumPy."""

import math
from typing import Any

from texturekit._core.errors import InputError

PIXELS = "pixels"  # the unit of lengths in an image that has no voxel size
MAX_LEVELS = 4096  # all the values of a 12-bit image; a co-occurrence matrix then has 17 million cells


def checked_range(value: Any, name: str = "value_range") -> tuple[float, float]:
    try:
        low, high = map(float, value)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise InputError(f"{name} must be two finite numbers, low then high, not {value!r}")
    return low, high
