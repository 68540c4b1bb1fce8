"""The nearest neighbour classifier (1-NN), with Euclidean distance on standardised columns. The first row wins a tie.

References
----------
Cover and Hart (1967). Nearest neighbor pattern classification. IEEE Transactions on Information Theory 13(1).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from texturekit._core.jit import kernel, unsigned
from texturekit._core.parallel import ordered_map, spans
from texturekit.learn.base import Classifier, Training, array, inverse_spread, one_hot, row_blocks

UNDERFLOW = 1e-30  # more than float32 can lose to numbers that are too small for it
_BLOCK_QUERIES = 256
_CACHED_CELLS = 2**18  # a megabyte of bounds, which is still in cache when it is read
_RUN = 128  # bounds that one vector loop checks together; nearly every run is ruled out whole
_ROUNDED_UP = 1.000001  # so that a distance does not fall when it becomes a float32
_CANCELLED = 1e-3  # a difference that is below this share of its terms has lost too many digits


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
        """Return 1 for the class of the nearest training row, and 0 for the others."""
        query_groups = np.full(len(X), -1)  # no row is in this group, so none is passed over
        row_groups = np.zeros(len(self.rows), np.int64)
        neighbours = nearest_rows(X, self.rows, self.scale, query_groups, row_groups)
        return one_hot(self.labels[neighbours], len(self.class_sizes))


def predict_held_out(data: Training) -> np.ndarray:
    """Return the class of each row's nearest row in another group. Columns are standardised without its group.

    A group moves the scale very little, so only rows that are nearly nearest under the whole table's scale
    are compared again.
    """
    X = data.X
    groups = np.unique(data.groups, return_inverse=True)[1]
    return data.y[nearest_rows(X, X, inverse_spread(X), groups, groups, _scales_without_each(X, groups))]


def _scales_without_each(X: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return 1 / deviation of each column without each group, from the table's sums less the group's."""
    sizes = np.bincount(groups)[:, None]
    centred = X - X[0]
    centred -= centred.mean(axis=0)
    sums = np.zeros((len(sizes), X.shape[1]))
    squares = np.zeros_like(sums)
    np.add.at(sums, groups, centred)
    np.add.at(squares, groups, np.square(centred, out=centred))
    all_squares = squares.sum(axis=0)
    n_others = len(X) - sizes
    other_squares = all_squares - squares - sums**2 / n_others
    scales = np.sqrt(np.divide(n_others, other_squares, out=np.zeros_like(sums), where=other_squares > 0))
    for group, column in np.argwhere(other_squares < _CANCELLED * all_squares):
        scales[group, column] = inverse_spread(X[groups != group, column : column + 1])[0]
    return scales


def nearest_rows(
    queries: np.ndarray,
    rows: np.ndarray,
    scale: np.ndarray,
    query_groups: np.ndarray,
    row_groups: np.ndarray,
    group_scales: np.ndarray | None = None,
) -> np.ndarray:
    """Find each query's nearest row outside its group, under `scale` or else under its group's scale.

    A float32 matrix product rules out all but a few rows, and those are compared exactly.
    """
    scales = scale[None] if group_scales is None else group_scales
    scale_of = np.zeros(len(queries), np.int64) if group_scales is None else query_groups
    # Under a group's own scale, no squared distance falls below this share of what it is under the common one.
    shrink = ((scales[:, scale > 0] / scale[scale > 0]) ** 2).min(axis=1, initial=1.0)
    found = np.full(len(queries), -1)
    least = np.full(len(queries), np.inf)

    def refine(block: tuple[slice, np.ndarray, np.ndarray]) -> None:
        part, left, right = block
        asked = queries[part], scale_of[part], query_groups[part], found[part], least[part]
        with np.errstate(all="ignore"):
            for run in spans(len(rows), _CACHED_CELLS // len(left)):
                _refine(left @ right[:, run], run.start, rows, row_groups, scales, shrink, *asked)

    for _ in ordered_map(refine, distance_factors(queries, rows, scale, float32_error(rows.shape[1]))):
        pass
    return found


def float32_error(n_terms: int) -> float:
    """Bound the relative error of a float32 sum of squares: four roundings a term, and a few more."""
    return (n_terms + 8) * 2.0**-22


def distance_factors(
    queries: np.ndarray, rows: np.ndarray, scale: np.ndarray, rounding: float = 0.0
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Yield each block of queries, with two float32 matrices whose product is its squared distances to the rows.

    |q − r|² = [−2q, |q|², 1] · [r, 1, |r|²]

    Shrinking the norms by `rounding` keeps the product below the true distance.
    """
    centre = rows.mean(axis=0)

    def factor(points: np.ndarray, weight: float, norm_column: int) -> np.ndarray:
        out = np.ones((len(points), points.shape[1] + 2), np.float32)
        for part in row_blocks(len(points)):
            standard = (points[part] - centre) * scale
            with np.errstate(over="ignore"):
                out[part, :-2] = standard * weight
                out[part, norm_column] = np.einsum("ij,ij->i", standard, standard) * (1 - rounding) - UNDERFLOW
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
    """Improve `found` and its `least` distance, given lower `bounds` for the rows from `first` on.

    distance = Σ ((row − query) × scale)²
    """
    for query in range(len(queries)):
        to_bound = _ROUNDED_UP / shrink[scale_of[query]]
        cut = np.float32(least[query] * to_bound)
        for start in range(0, bounds.shape[1], _RUN):
            length = min(bounds.shape[1] - start, _RUN)
            ruled_out = np.int32(0)
            for i in range(length):
                ruled_out = np.int32(ruled_out + (bounds[query, unsigned(start + i)] > cut))
            if ruled_out == length:
                continue
            for i in range(start, start + length):
                if bounds[query, i] > cut or row_groups[first + i] == query_groups[query]:
                    continue
                row = rows[first + i]
                scale = scales[scale_of[query]]
                distance = 0.0
                for feature in range(row.size):
                    distance += ((row[feature] - queries[query, feature]) * scale[feature]) ** 2
                if distance < least[query] or found[query] < 0:
                    found[query] = first + i
                    least[query] = distance
                    cut = np.float32(distance * to_bound)
