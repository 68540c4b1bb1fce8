"""Flag rows that resemble nothing in training."""

from dataclasses import dataclass
from math import ceil
from typing import Self

import numpy as np

from texturekit._core.jit import kernel
from texturekit.learn.base import Training, array, blocks, sample_rows
from texturekit.learn.kernel.embedding import Embedding, fit_embedding
from texturekit.learn.splits import hold_out, strata_of

MAX_LANDMARKS = 1000
FALSE_ALARMS = 0.025
_NEIGHBOURS = 5  # a row's spacing is its mean distance to this many, and to itself
_LEAST_SPACING = 1e-3  # of the typical distance, for rows that repeat


@dataclass(frozen=True, eq=False)
class Novelty(Embedding):
    """Balls around some training rows, wider where rows are sparse. Outside them all is unfamiliar."""

    landmarks: np.ndarray = array("landmarks", "features", dtype=np.float32)
    radii: np.ndarray = array("landmarks", low=0)

    @classmethod
    def fit(cls, training: Training) -> Self:
        """Grow the balls until they cover all but `FALSE_ALARMS` of the rows, each without its own group."""
        if training.zoomed is not None:
            training = training.take(~training.zoomed)
        sample = training.take(sample_rows(strata_of(training), MAX_LANDMARKS, training.seed))
        embedding = fit_embedding(sample.X, sample.columns, damped=False)
        landmarks = embedding.embed(sample.X)
        gaps = distances(landmarks, landmarks)
        spacing = _spacing(gaps, strata_of(sample))
        units, scored = hold_out(sample)
        gaps[units[:, None] == units] = np.inf
        needed = (gaps / spacing).min(axis=1, initial=1 / _LEAST_SPACING)
        growth = _growth(needed[scored] if scored.any() else needed)
        radii = np.maximum(growth * spacing, _LEAST_SPACING)
        return cls(**embedding.arrays(), landmarks=embedding.for_saving(landmarks), radii=radii)

    def unfamiliar(self, X: np.ndarray) -> np.ndarray:
        landmarks = self.from_saved(self.landmarks)
        flags = np.empty(len(X), bool)
        for rows in blocks(len(X)):
            flags[rows] = (distances(self.embed(X[rows]), landmarks) > self.radii).all(axis=1)
        return flags


def _spacing(gaps: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """How far apart the rows lie around each row.

    Neither a tight clump nor a stray row may get a ball far from its class's usual size, so each stays between 0.2
    and 2.2 times the class's median.
    """
    spacing = np.sort(gaps)[:, : _NEIGHBOURS + 1].mean(axis=1)
    for code in np.unique(strata):
        members = strata == code
        usual = max(np.median(spacing[members]), _LEAST_SPACING)
        spacing[members] = np.minimum(spacing[members], 2 * usual) + 0.2 * usual
    return spacing


def _growth(needed: np.ndarray) -> float:
    """A conformal quantile of the growth that each row needs to be covered.

    A handful of rows cannot show their tail, so they get a margin: double for 4 rows, and 3 % for 40.
    """
    rank = min(ceil((len(needed) + 1) * (1 - FALSE_ALARMS)), len(needed))
    margin = (4 / len(needed)) ** 1.5
    return float(np.sort(needed)[rank - 1]) * (1 + margin)


def distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    out = first @ second.T
    _to_distances(out, np.einsum("ij,ij->i", first, first), np.einsum("ij,ij->i", second, second))
    return out


@kernel
def _to_distances(products: np.ndarray, first_squares: np.ndarray, second_squares: np.ndarray) -> None:
    """|a − b| = √(|a|² − 2 a·b + |b|²), in one pass where NumPy would make five."""
    for i in range(first_squares.size):
        for j in range(second_squares.size):
            square = first_squares[i] - 2 * products[i, j] + second_squares[j]
            products[i, j] = np.sqrt(square if square > 0 else 0.0)
