"""From a user's table to the numbers that the learners take."""

from typing import Any

import numpy as np

from texturekit._core.errors import InputError

_LARGEST = 1e150  # squares must stay finite


def as_values(X: Any) -> np.ndarray:
    """C-contiguous float64, with NaN for anything missing, masked or infinite."""
    try:
        if type(X) is not np.ndarray and isinstance(X, np.ma.MaskedArray):  # asking loads np.ma, which is slow
            X = np.ma.filled(X.astype(np.float64), np.nan)
        values = np.require(X, np.float64, ["C", "W", "E"])
    except (TypeError, ValueError) as error:
        raise InputError("X must be a table of numbers; measure images with extract first") from error
    if values.ndim != 2 or not values.size:
        raise InputError(f"X must have a row for each image and a column for each feature, not shape {values.shape}")
    if max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) > _LARGEST:
        values = np.where(np.isinf(values), np.nan, values)
        if (np.abs(values) > _LARGEST).any():
            raise InputError(f"a feature value is beyond ±{_LARGEST:g}; leave missing values empty")
    return values
