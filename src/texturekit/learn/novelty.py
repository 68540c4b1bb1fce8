"""Flag rows that are out of distribution: unlike any training row. Users see this flag as `unfamiliar`.

The measure is the distance to the nearest training row, over the local spacing there. Its limit is conformal.

References
----------
Vovk, Gammerman and Shafer (2005). Algorithmic Learning in a Random World. Springer.
"""

from dataclasses import dataclass
from math import ceil
from typing import Self

import numpy as np

from texturekit.learn.base import Training, array, row_blocks, sample_rows
from texturekit.learn.kernel.embedding import Embedding, fit_embedding
from texturekit.learn.splits import hold_out, strata_of

MAX_LANDMARKS = 1000
_FALSE_ALARMS = 0.025
_NEIGHBOURS = 5  # a row's spacing is its mean distance to this many, and to itself
_LEAST_SPACING = 1e-3  # of the typical distance, for rows that repeat
# A spacing is cut at `_MOST_SPACING` times its class's median, and then gains `_ADDED_SPACING` times that median.
# So neither a stray row nor a tight clump gets a ball far from the usual size.
_MOST_SPACING = 2
_ADDED_SPACING = 0.2


@dataclass(frozen=True, eq=False)
class Novelty(Embedding):
    """Balls around some training rows, wider where rows are sparse. A row outside them all is out of distribution."""

    landmarks: np.ndarray = array("landmarks", "features", dtype=np.float32)
    radii: np.ndarray = array("landmarks", low=0)

    @classmethod
    def fit(cls, training: Training) -> Self:
        """Grow the balls until they cover all but `_FALSE_ALARMS` of the rows, each without its own group."""
        if training.zoomed is not None:
            training = training.take(training.scored)
        sample = training.take(sample_rows(strata_of(training), MAX_LANDMARKS, training.seed))
        embedding = fit_embedding(sample.X, sample.columns, damped=False)
        landmarks = embedding.embed(sample.X)
        gaps = _distances(landmarks, landmarks)
        spacing = _spacing(gaps, strata_of(sample))
        groups, scored = hold_out(sample)
        gaps[groups[:, None] == groups] = np.inf
        needed = (gaps / spacing).min(axis=1, initial=1 / _LEAST_SPACING)
        growth = _growth(needed[scored] if scored.any() else needed)
        radii = np.maximum(growth * spacing, _LEAST_SPACING)
        return cls(**embedding.arrays(), landmarks=embedding.for_saving(landmarks), radii=radii)

    def out_of_distribution(self, X: np.ndarray) -> np.ndarray:
        landmarks = self.from_saved(self.landmarks)
        flags = np.empty(len(X), bool)
        for rows in row_blocks(len(X)):
            flags[rows] = (_distances(self.embed(X[rows]), landmarks) > self.radii).all(axis=1)
        return flags


def _spacing(gaps: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return how far apart the rows lie around each row."""
    spacing = np.sort(gaps)[:, : _NEIGHBOURS + 1].mean(axis=1)
    for code in np.unique(strata):
        members = strata == code
        usual = max(np.median(spacing[members]), _LEAST_SPACING)
        spacing[members] = np.minimum(spacing[members], _MOST_SPACING * usual) + _ADDED_SPACING * usual
    return spacing


def _growth(needed: np.ndarray) -> float:
    """Return the conformal quantile of the growth that each row needs to be covered.

    A handful of rows cannot show their tail, so they get a margin: double for 4 rows, and 3 % for 40.
    """
    rank = min(ceil((len(needed) + 1) * (1 - _FALSE_ALARMS)), len(needed))
    margin = (4 / len(needed)) ** 1.5
    return float(np.sort(needed)[rank - 1]) * (1 + margin)


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return |a − b| = √(|a|² − 2 a·b + |b|²) for each pair of rows. Prediction must not import SciPy."""
    squares = (-2 * first) @ second.T
    squares += np.vecdot(first, first)[:, None]
    squares += np.vecdot(second, second)
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)
