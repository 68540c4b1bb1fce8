"""Telling a table of features from images, in what scikit-learn hands an estimator."""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import get_config

from texturekit.data.feature_tables import is_feature_table


def is_named_table(X: Any) -> bool:
    return any(isinstance(name, str) for name in getattr(X, "columns", ())) and is_feature_table(X)


def is_array_table(X: Any) -> bool:
    """Rows of numbers whose columns have no names."""
    if hasattr(X, "columns"):
        return not any(isinstance(name, str) for name in X.columns) and is_feature_table(X)
    return issparse(X) or is_feature_table(np.asanyarray(X) if hasattr(X, "__array__") else X)


def unmasked(X: Any) -> Any:
    """scikit-learn's checks would uncover a masked array's hidden values."""
    return X.astype(np.float64).filled(np.nan) if np.ma.isMaskedArray(X) else X


def unless_routed(masks: Any, table: Any) -> Any:
    """A pipeline routes masks to every step, though an earlier one has used them to make this table."""
    has_images = "path" in getattr(table, "columns", ())
    return None if get_config()["enable_metadata_routing"] and not has_images else masks


def array_names(width: int) -> tuple[str, ...]:
    return tuple(f"x{position}" for position in range(width))
