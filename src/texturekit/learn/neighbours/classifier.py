"""Nearest neighbour: Euclidean on standardised columns, and the lowest row wins a tie."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from texturekit._core.jit import kernel, unsigned
from texturekit._core.parallel import ordered_map, spans
from texturekit.learn.base import Classifier, Training, array, inverse_spread

_BLOCK_QUERIES = 256
_CACHED_CELLS = 2**18


@dataclass(frozen=True, eq=False)
class Nearest(Classifier):
    rows: np.ndarray = array("rows", "features")
    scale: np.ndarray = array("features", low=0)
    labels: np.ndarray = array("rows", dtype=np.int64, below="classes")
    class_sizes: np.ndarray = array("classes", dtype=np.int64, low=0)

    @classmethod
    def fit(cls, training: Training) -> Self:
        # Standardising principal components would blow up the last ones, which are noise.
        scale = np.ones(training.X.shape[1]) if training.columns is None else inverse_spread(training.X)
        return cls(training.X, scale, training.y, np.bincount(training.y, minlength=training.n_classes))

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        """One vote: 1 for the neighbour's class."""
        votes = np.zeros((len(X), len(self.class_sizes)))
        apart = np.full(len(X), -1), np.zeros(len(self.rows), np.int64)
        votes[np.arange(len(X)), self.labels[nearest_rows(X, self.rows, self.scale, *apart)]] = 1
        return votes


def predict_held_out(data: Training) -> np.ndarray:
    """The class of each row's nearest row in another group, with columns standardised without its own group.

    A group moves the scale very little, so only rows that are nearly nearest under the whole table's scale
    are compared again.
    """
    X, scale = data.X, inverse_spread(data.X)
    _, units = np.unique(data.groups, return_inverse=True)
    return data.y[nearest_rows(X, X, scale, units, units, _scales_without_each(X, units))]


def _scales_without_each(X: np.ndarray, units: np.ndarray) -> np.ndarray:
    sizes, centred = np.bincount(units)[:, None], X - X[0]
    centred -= centred.mean(axis=0)
    sums, squares = np.zeros((2, len(sizes), X.shape[1]))
    np.add.at(sums, units, centred)
    np.add.at(squares, units, np.square(centred, out=centred))
    total, rest = squares.sum(axis=0), len(X) - sizes
    left = total - squares - sums**2 / rest
    scales = np.sqrt(np.divide(rest, left, out=np.zeros_like(left), where=left > 0))
    for unit, column in np.argwhere(left < 1e-3 * total):  # the subtraction cancelled
        scales[unit, column] = inverse_spread(X[units != unit, column : column + 1])[0]
    return scales


def nearest_rows(
    queries: np.ndarray,
    rows: np.ndarray,
    scale: np.ndarray,
    query_groups: np.ndarray,
    row_groups: np.ndarray,
    group_scales: np.ndarray | None = None,
) -> np.ndarray:
    """Each query's nearest row outside its group, under `scale` or else under its group's scale.

    A float32 matrix product rules out all but a few rows, and those are compared exactly.
    """
    scales = scale[None] if group_scales is None else group_scales
    scale_of = np.zeros(len(queries), np.int64) if group_scales is None else query_groups
    ratios = (scales[:, scale > 0] / scale[scale > 0]) ** 2
    shrink = ratios.min(axis=1, initial=1.0)
    rounding = (rows.shape[1] + 8) * 2.0**-22
    found, least = np.full(len(queries), -1), np.full(len(queries), np.inf)

    def refine(block: tuple[slice, np.ndarray, np.ndarray]) -> None:
        part, left, right = block
        asked = queries[part], scale_of[part], query_groups[part], found[part], least[part]
        with np.errstate(all="ignore"):
            for run in spans(len(rows), _CACHED_CELLS // len(left)):
                _refine(left @ right[:, run], run.start, rows, row_groups, scales, shrink, *asked)

    for _ in ordered_map(refine, distance_factors(queries, rows, scale, rounding)):
        pass
    return found


def distance_factors(
    queries: np.ndarray, rows: np.ndarray, scale: np.ndarray, rounding: float = 0.0
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Blocks of queries, and two float32 matrices whose product is their squared distances to the rows.

    Shrinking the norms by `rounding` keeps the product below the true distance.
    """
    centre = rows.mean(axis=0)

    def factor(points: np.ndarray, weight: float, norm_at: int) -> np.ndarray:
        out = np.ones((len(points), points.shape[1] + 2), np.float32)
        for part in spans(len(points), 4096):
            standard = (points[part] - centre) * scale
            with np.errstate(over="ignore"):
                out[part, :-2] = standard * weight
                out[part, norm_at] = np.einsum("ij,ij->i", standard, standard) * (1 - rounding) - 1e-30
        return out

    right = factor(rows, 1, -1).T
    for part in spans(len(queries), _BLOCK_QUERIES):
        yield part, factor(queries[part], -2, -2), right


@kernel
def _refine(
    bounds: np.ndarray,
    first: int,
    rows: np.ndarray,
    row_groups: np.ndarray,
    scales: np.ndarray,
    shrink: np.ndarray,
    queries: np.ndarray,
    scale_of: np.ndarray,
    query_groups: np.ndarray,
    found: np.ndarray,
    least: np.ndarray,
) -> None:
    """Improve `found` and its `least` distance, given lower `bounds` for the rows from `first` on."""
    for q in range(len(queries)):
        cut = np.float32(least[q] / shrink[scale_of[q]] * 1.000001)
        for start in range(0, bounds.shape[1], 128):
            length, ruled_out = min(bounds.shape[1] - start, 128), np.int32(0)
            for i in range(length):
                ruled_out = np.int32(ruled_out + (bounds[q, unsigned(start + i)] > cut))
            for i in range(start, start + length if ruled_out < length else 0):
                if bounds[q, i] > cut or row_groups[first + i] == query_groups[q]:
                    continue
                row, scale, distance = rows[first + i], scales[scale_of[q]], 0.0
                for f in range(row.size):
                    distance += ((row[f] - queries[q, f]) * scale[f]) ** 2
                if distance < least[q] or found[q] < 0:
                    found[q], least[q] = first + i, distance
                    cut = np.float32(distance / shrink[scale_of[q]] * 1.000001)
