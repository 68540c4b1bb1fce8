"""A memory of good patches, and the distance of a new patch from the nearest of them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from texturekit._core.parallel import ordered_map, spans
from texturekit.learn.base import Arrays, array
from texturekit.learn.defects.patches import Patches

_RIDGE = 0.05  # added to each variance before whitening, so that directions of pure noise are not blown up
_RARE = 99.5  # the percentile of good patches that scores 1
_LEAST_RANGE = 0.05  # between the median and that percentile, for surfaces with no noise at all
_LEAST_DISTANCE = 0.5  # likewise for a zone's usual distance, along the axes
_ZONE_PRIOR = 10  # a zone is judged as if it also had this many patches of the average kind
_BLOCK_ROWS = 256  # keeps a block of distances in the processor's cache


@dataclass(frozen=True, eq=False)
class Memory(Arrays):
    """score = (distance / the usual distance in the patch's zone − median) / range.

    Each fold has its own part of the bank. A training image is held out by leaving its fold's part aside.
    """

    mean: np.ndarray = array("features", dtype=np.float32)
    axes: np.ndarray = array("features", "axes", dtype=np.float32)
    bank: np.ndarray = array("patches", "axes", dtype=np.float32)
    owners: np.ndarray = array("patches", dtype=np.int64, low=0)
    zone_distances: np.ndarray = array("zones", dtype=np.float32, low=_LEAST_DISTANCE)
    median: np.ndarray = array(dtype=np.float32)
    range: np.ndarray = array(dtype=np.float32, low=_LEAST_RANGE / 2)

    @classmethod
    def fit(cls, good: Patches, n_zones: int, size: int, n_axes: int | None = None) -> Self:
        """Keep about `size` patches, from two or more folds.

        Filter energies are whitened. A network's tokens have a sound distance already, and only lose all but their
        `n_axes` leading axes.
        """
        mean, spread = good.standardisation()
        centred = good.values - mean
        axes = _whitening(centred, spread) if n_axes is None else _principal_axes(centred)[1][:, :n_axes].copy()
        points = centred @ axes
        folds = np.unique(good.folds)
        parts = list(ordered_map(lambda fold: representatives(points[good.folds == fold], size // len(folds)), folds))
        owners = np.repeat(folds, [len(part) for part in parts])
        unscaled = cls(mean, axes, np.concatenate(parts), owners, np.ones(n_zones), np.zeros(()), np.ones(()))

        distances = np.empty(len(points), np.float32)
        for fold in folds:
            distances[good.folds == fold] = unscaled.distances(good.values[good.folds == fold], fold)
        squares = np.bincount(good.zones, distances**2, n_zones) + _ZONE_PRIOR * np.mean(distances**2)
        usual = np.sqrt(squares / (np.bincount(good.zones, minlength=n_zones) + _ZONE_PRIOR))
        usual = np.maximum(usual, _LEAST_DISTANCE).astype(np.float32)
        median, rare = np.percentile(distances / usual[good.zones], (50, _RARE))
        spread = max(rare - median, _LEAST_RANGE)
        return replace(unscaled, zone_distances=usual, median=np.float32(median), range=np.float32(spread))

    def distances(self, values: np.ndarray, held_out: int | None = None) -> np.ndarray:
        bank = self.bank if held_out is None else self.bank[self.owners != held_out]
        return nearest((values - self.mean) @ self.axes, bank)[1]

    def scores(self, values: np.ndarray, zones: np.ndarray, held_out: int | None = None) -> np.ndarray:
        """0 for the median good patch, and 1 for a rare one."""
        return (self.distances(values, held_out) / self.zone_distances[zones] - self.median) / self.range


def _principal_axes(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their variances and the axes, as columns, with the longest first."""
    variances, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64) / len(centred))
    return variances[::-1].astype(np.float32), axes[:, ::-1].astype(np.float32)


def _whitening(centred: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The matrix that makes the features uncorrelated, each with a variance near 1."""
    variances, axes = _principal_axes(centred / spread)
    return np.ascontiguousarray(axes / np.sqrt(variances + _RIDGE) / spread[:, None])


def representatives(points: np.ndarray, count: int) -> np.ndarray:
    """A greedy coreset, which covers rare patches too; then each member moves to the mean of those nearest to it."""
    centres = points[coreset(points, count)]
    owner = nearest(points, centres)[0]
    sums = np.zeros_like(centres)
    np.add.at(sums, owner, points)
    counts = np.bincount(owner, minlength=len(centres))
    return sums[counts > 0] / counts[counts > 0, None].astype(np.float32)


def coreset(points: np.ndarray, count: int) -> list[int]:
    """Starting from the first, take again and again the point that is furthest from all those taken."""
    lengths = np.einsum("ij,ij->i", points, points)
    gaps = np.full(len(points), np.inf, np.float32)
    chosen = [0]
    while len(chosen) < min(count, len(points)):
        latest = chosen[-1]
        np.minimum(gaps, lengths - 2 * (points @ points[latest]) + lengths[latest], out=gaps)
        chosen.append(int(gaps.argmax()))
    return chosen


def nearest(points: np.ndarray, bank: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index of each point's nearest row of the bank, and the distance, by |p − b|² = |p|² + |b|² − 2 p·b."""
    half_lengths = np.einsum("ij,ij->i", bank, bank) / 2
    indices = np.empty(len(points), np.intp)
    for block in spans(len(points), _BLOCK_ROWS):
        closeness = points[block] @ bank.T
        closeness -= half_lengths
        indices[block] = closeness.argmax(axis=1)
    differences = points - bank[indices]
    return indices, np.sqrt(np.einsum("ij,ij->i", differences, differences))
