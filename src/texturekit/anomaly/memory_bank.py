"""A memory bank of good patches, and the distance of a new patch from the nearest of them, as in PatchCore.

References
----------
Roth et al., "Towards Total Recall in Industrial Anomaly Detection", CVPR 2022.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from texturekit._core.parallel import ordered_map, spans
from texturekit.learn.base import Arrays, array

_LEAST_SPREAD = 0.02  # features are logarithms, or of about that size, so less than 2 % is no real variation

_RIDGE = 0.05  # added to each variance before whitening, so that directions of pure noise are not blown up
_PATCHES_A_FEATURE = 2  # with only this many, the ridge grows by 1, and the features are hardly more than standardised
_MOST_FOR_AXES = 12_000  # patches. More would not move the axes
_RARE = 99.5  # the percentile of good patches that scores 1
_LEAST_RANGE = 0.05  # between the median and that percentile, for surfaces with no noise at all
_LEAST_DISTANCE = 0.5  # likewise for a zone's usual distance, along the axes
_ZONE_PRIOR = 10  # a zone is judged as if it also had this many patches of the average kind
_BLOCK_ROWS = 256  # keeps a block of distances in the processor's cache


class Patches(NamedTuple):
    """Float32 `values` have a row for each patch. Its fold is that of its image, and its zone says where it lay."""

    values: np.ndarray
    folds: np.ndarray
    zones: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


def standardisation(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's mean, and its standard deviation."""
    mean = values.mean(axis=0, dtype=np.float64).astype(np.float32)
    centred = values - mean
    spread = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(values))
    return mean, np.maximum(spread, np.float32(_LEAST_SPREAD))


@dataclass(frozen=True, eq=False)
class MemoryBank(Arrays):
    """Scores a patch by its distance from the nearest good one.

    score = (distance / the usual distance in the patch's zone − median) / range.
    """

    mean: np.ndarray = array("features", dtype=np.float32)
    axes: np.ndarray = array("features", "axes", dtype=np.float32)
    bank: np.ndarray = array("patches", "axes", dtype=np.float32)
    zone_distances: np.ndarray = array("zones", dtype=np.float32, low=_LEAST_DISTANCE)
    median: np.ndarray = array(dtype=np.float32)
    range: np.ndarray = array(dtype=np.float32, low=_LEAST_RANGE / 2)

    def distances(self, values: np.ndarray) -> np.ndarray:
        return nearest((values - self.mean) @ self.axes, self.bank)[1]

    def scores(self, values: np.ndarray, zones: np.ndarray) -> np.ndarray:
        """Return 0 for the median good patch, and 1 for a rare one."""
        return (self.distances(values) / self.zone_distances[zones] - self.median) / self.range


def fit_memory_bank(
    good: Patches, n_zones: int, size: int, n_axes: int | None = None
) -> tuple[MemoryBank, list[MemoryBank]]:
    """Fit a memory bank of about `size` patches; and for each fold, one that has learnt nothing from that fold.

    Filter energies are whitened. A network's tokens have a sound distance already, and only lose all but their
    `n_axes` leading axes.
    """
    folds = range(good.folds.max() + 1)
    in_fold = [good.values[good.folds == fold] for fold in folds]
    mean, axes = _projection(good.values, n_axes)
    kept = list(ordered_map(lambda rows: representatives(rows, (rows - mean) @ axes, size // len(folds)), in_fold))

    def unscaled(mean: np.ndarray, axes: np.ndarray, patches: list[np.ndarray]) -> MemoryBank:
        return MemoryBank(
            mean, axes, (np.concatenate(patches) - mean) @ axes, np.ones(n_zones), np.zeros(()), np.ones(())
        )

    def without(fold: int) -> MemoryBank:
        return unscaled(*_projection(good.values[good.folds != fold], n_axes), kept[:fold] + kept[fold + 1 :])

    held_out = list(ordered_map(without, folds))
    distances = np.concatenate(list(ordered_map(lambda fold: held_out[fold].distances(in_fold[fold]), folds)))
    scale = _scale(distances, np.concatenate([good.zones[good.folds == fold] for fold in folds]), n_zones)
    return replace(unscaled(mean, axes, kept), **scale), [replace(memory, **scale) for memory in held_out]


def _scale(distances: np.ndarray, zones: np.ndarray, n_zones: int) -> dict[str, Any]:
    """Return the fields of a bank that turn distances into scores, from those of held-out patches."""
    squares = np.bincount(zones, distances**2, n_zones) + _ZONE_PRIOR * np.mean(distances**2)
    usual = np.sqrt(squares / (np.bincount(zones, minlength=n_zones) + _ZONE_PRIOR))
    usual = np.maximum(usual, _LEAST_DISTANCE).astype(np.float32)
    median, rare = np.percentile(distances / usual[zones], (50, _RARE))
    return {
        "zone_distances": usual,
        "median": np.float32(median),
        "range": np.float32(max(rare - median, _LEAST_RANGE)),
    }


def _projection(values: np.ndarray, n_axes: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean, and the matrix that takes centred rows to the space in which distances are measured."""
    sample = values[:: 1 + len(values) // _MOST_FOR_AXES]
    mean, spread = standardisation(sample)
    if n_axes is not None:
        return mean, np.ascontiguousarray(_principal_axes(sample - mean)[1][:, :n_axes])
    variances, axes = _principal_axes((sample - mean) / spread)
    # The fewer the patches, the more of the small variances are small by chance.
    ridge = _RIDGE + _PATCHES_A_FEATURE * len(mean) / len(sample)
    return mean, np.ascontiguousarray(axes / np.sqrt(variances + ridge) / spread[:, None])


def _principal_axes(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the variances and the axes, longest first. Axes of no variance stay, as a defect may lie along one."""
    variances, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64) / len(centred))
    return variances[::-1].astype(np.float32), axes[:, ::-1].astype(np.float32)


def representatives(rows: np.ndarray, points: np.ndarray, count: int) -> np.ndarray:
    """Return, for each member of a coreset of `points`, the mean of its nearest rows. So rare patches are covered."""
    owners = nearest(points, points[coreset(points, count)])[0]
    order = np.argsort(owners, kind="stable")
    _, starts, counts = np.unique(owners[order], return_index=True, return_counts=True)
    return np.add.reduceat(rows[order], starts) / counts[:, None].astype(np.float32)


def coreset(points: np.ndarray, count: int) -> list[int]:
    """Choose `count` points by k-center greedy: from the first, keep taking the one furthest from all those taken.

    References
    ----------
    Gonzalez, "Clustering to minimize the maximum intercluster distance", Theoretical Computer Science 38, 1985.
    """
    lengths = np.einsum("ij,ij->i", points, points)
    gaps = np.full(len(points), np.inf, np.float32)
    chosen = [0]
    while len(chosen) < min(count, len(points)):
        latest = chosen[-1]
        np.minimum(gaps, lengths - 2 * (points @ points[latest]) + lengths[latest], out=gaps)
        chosen.append(int(gaps.argmax()))
    return chosen


def nearest(points: np.ndarray, bank: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's nearest row of the bank, and the distance, by |p − b|² = |p|² + |b|² − 2 p·b."""
    half_lengths = np.einsum("ij,ij->i", bank, bank) / 2
    indices = np.empty(len(points), np.intp)
    for block in spans(len(points), _BLOCK_ROWS):
        closeness = points[block] @ bank.T
        closeness -= half_lengths
        indices[block] = closeness.argmax(axis=1)
    differences = points - bank[indices]
    return indices, np.sqrt(np.einsum("ij,ij->i", differences, differences))
