"""Telling a table of features from images, in what scikit-learn hands an estimator."""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import get_config

from texturekit._core.columns import find_columns, listed
from texturekit._core.errors import InputError
from texturekit.dataset.feature_tables import is_feature_table
from texturekit.learn.base import as_values


def has_names(X: Any) -> bool:
    """Whether it is a DataFrame with text for a header."""
    return any(isinstance(name, str) for name in getattr(X, "columns", ()))


def is_named_table(X: Any) -> bool:
    return has_names(X) and is_feature_table(X)


def named_values(frame: Any, names: tuple[str, ...]) -> np.ndarray:
    header = tuple(map(str, frame.columns.tolist()))
    chosen = frame if header == names else frame.iloc[:, find_columns(names, header)]
    try:
        return as_values(chosen.to_numpy(np.float64, na_value=np.nan))
    except (TypeError, ValueError) as error:
        words = [repr(name) for name in chosen.select_dtypes(exclude=["number", "bool"]).columns]
        if not words:
            raise
        raise InputError(f"features must be numbers; correct the column {listed(words)}") from error


def is_array_table(X: Any) -> bool:
    """Rows of numbers whose columns have no names."""
    if hasattr(X, "columns"):
        return not has_names(X) and is_feature_table(X)
    return issparse(X) or is_feature_table(np.asanyarray(X) if hasattr(X, "__array__") else X)


def unmasked(X: Any) -> Any:
    """scikit-learn's checks would uncover a masked array's hidden values."""
    return np.ma.filled(X.astype(np.float64), np.nan) if np.ma.isMaskedArray(X) else X


def unless_routed(masks: Any, table: Any) -> Any:
    """A pipeline routes masks to every step, though an earlier one has used them to make this table."""
    has_images = "path" in getattr(table, "columns", ())
    return None if get_config()["enable_metadata_routing"] and not has_images else masks


def array_names(width: int) -> tuple[str, ...]:
    return tuple(f"x{position}" for position in range(width))
