"""The rows from which the steps of a defect detector learn."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

_LEAST_SPREAD = 0.02  # features are logarithms, or of about that size, so less than 2 % is no real variation


class Patches(NamedTuple):
    """Float32 `values` have a row for each patch. Its fold is that of its image, and its zone says where it lay."""

    values: np.ndarray
    folds: np.ndarray
    zones: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


def standardisation(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean, and its standard deviation."""
    mean = values.mean(axis=0, dtype=np.float64).astype(np.float32)
    centred = values - mean
    spread = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(values))
    return mean, np.maximum(spread, np.float32(_LEAST_SPREAD))
