"""Scoring the regressor on rows that it has not seen."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from texturekit._core.parallel import ordered_map
from texturekit._core.progress import Progress, no_progress
from texturekit.learn.base import Training
from texturekit.learn.regression.regressor import Regressor, pool_tiles
from texturekit.learn.splits import Protocol, Split

_LARGE_TABLE = 2**24  # values; every fit copies its rows, so such a table takes its splits in turn


@dataclass(frozen=True, eq=False)
class HeldOut:
    """An entry for each test of an image. `baseline` is the median of the targets that it was trained beside."""

    row: np.ndarray
    truth: np.ndarray
    prediction: np.ndarray
    low: np.ndarray
    high: np.ndarray
    baseline: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        return self.prediction - self.truth

    @property
    def covered(self) -> np.ndarray:
        return (self.low <= self.truth) & (self.truth <= self.high)

    def by_image(self) -> "HeldOut":
        """Random splits test an image several times. This has the mean of its answers."""
        rows, firsts, codes, counts = np.unique_all(self.row)
        answers = (self.prediction, self.low, self.high, self.baseline)
        return HeldOut(rows, self.truth[firsts], *(np.bincount(codes, values) / counts for values in answers))


def held_out_estimates(data: Training, protocol: Protocol, progress: Progress = no_progress) -> HeldOut:
    """The scale, the kernel and the interval's width are chosen anew in each split, from its training rows alone."""
    n_splits = protocol.n_splits(data)
    mapper = map if data.X.size > _LARGE_TABLE else ordered_map
    parts = []
    progress(0, n_splits)
    for part in mapper(partial(_refit, data), protocol.pairs(data)):
        parts.append(part)
        progress(len(parts), n_splits)
    return HeldOut(*map(np.concatenate, zip(*parts, strict=True)))


def _refit(data: Training, split: Split) -> tuple[np.ndarray, ...]:
    training = data.take(split.train)
    regressor = Regressor.fit(training)
    rows, fitted = pool_tiles(data, split.test, regressor.fitted(data.X[split.test])[:, None])
    baseline = np.full(len(rows), np.median(training.y[training.item_rows]))
    return rows, data.y[rows], *regressor.estimates(fitted[:, 0]), baseline
