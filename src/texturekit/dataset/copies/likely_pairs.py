"""Choose the pairs of images that are worth registering: those whose features are nearest."""

from collections.abc import Iterator

import numpy as np

_NEIGHBOURS = 8  # for each image
_MOST_COLUMNS = 400  # an even choice among more tells as much, and keeps the principal axes quick
_SAMPLE_ROWS = 2000  # enough to tell the columns' spreads and the principal axes
_AXES = 128
_LEAST_VARIANCE = 0.3  # added to each axis's variance, so that whitening does not blow up rounding
_LEAF_ROWS = 1024  # every pair within a leaf is compared
_TREES = 3
_MOST_FOR_ONE_LEAF = 2 * _LEAF_ROWS  # up to here, comparing every pair is no slower than the trees


def whitened(values: np.ndarray) -> np.ndarray:
    """Return the rows on their leading principal axes, each of about unit variance.

    What a class shares lies along a few axes. On the many others, only images that share pixels are close.
    """
    values = values[:, :: values.shape[1] // _MOST_COLUMNS + 1]
    step = len(values) // _SAMPLE_ROWS + 1
    sample = np.nan_to_num(values[::step], posinf=0, neginf=0)
    centre = np.median(sample, axis=0)
    spread = np.abs(sample - centre).mean(axis=0)
    spread[spread == 0] = 1

    def scaled(rows: np.ndarray) -> np.ndarray:
        return np.asarray(np.arcsinh(np.nan_to_num((rows - centre) / spread, posinf=0, neginf=0)), np.float32)

    centred = scaled(values[::step])
    centred -= centred.mean(axis=0)
    if len(centred) < centred.shape[1]:  # the smaller of the two products is the quicker to decompose
        squares, vectors = np.linalg.eigh(centred @ centred.T)
        axes = centred.T @ vectors / np.sqrt(np.maximum(squares, 1e-3))
    else:
        squares, axes = np.linalg.eigh(centred.T @ centred)
    axes = (axes / np.sqrt(np.abs(squares) / len(centred) + _LEAST_VARIANCE))[:, -_AXES:]
    return np.vstack([scaled(part) @ axes for part in np.array_split(values, step)])


def likely_pairs(points: np.ndarray, sets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the pairs of each point and its nearest points in other sets, with the likeliest to overlap first."""
    found = [_nearest(points, sets, leaf) for leaf in _leaves(points, rng)]
    pairs, ratios, ranks = (np.concatenate(parts) for parts in zip(*found, strict=True))
    # Two orders take turns. A pair that stands out from its surroundings is likely. But in a crowd of frames no pair
    # stands out, so every point's nearest gets an early try too.
    by_ratio = np.argsort(ratios, kind="stable")
    by_rank = np.argsort(ranks + rng.random(len(ranks)))
    pairs = np.sort(pairs[np.column_stack([by_ratio, by_rank]).ravel()], axis=1)
    firsts = np.unique(pairs[:, 0] * len(points) + pairs[:, 1], return_index=True)[1]
    return pairs[np.sort(firsts)]


def _leaves(points: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the leaves of random projection trees. Points that are close share a leaf in most trees."""
    if len(points) <= _MOST_FOR_ONE_LEAF:
        yield np.arange(len(points))
        return
    waiting = [np.arange(len(points))] * _TREES
    while waiting:
        rows = waiting.pop()
        if len(rows) <= _LEAF_ROWS:
            yield rows
        else:
            one, other = points[rng.choice(rows, 2, replace=False)]
            waiting += np.array_split(rows[np.argsort(points[rows] @ (one - other), kind="stable")], 2)


def _nearest(points: np.ndarray, sets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the nearest pairs among `rows`, each one's distance over that of its neighbours, and its rank."""
    # By angle, since a point near the mean would be near to all.
    directions = points[rows] - points[rows].mean(axis=0)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-12
    distances = 1.001 - directions @ directions.T
    distances[sets[rows, None] == sets[rows]] = np.inf
    count = min(_NEIGHBOURS, len(rows) - 1)
    nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
    distances = np.take_along_axis(distances, nearest, axis=1)
    ranks = distances.argsort(axis=1, stable=True).argsort(axis=1)
    is_pair = np.isfinite(distances)
    own = np.nonzero(is_pair)[0]
    farthest = distances.max(axis=1, initial=0, where=is_pair)
    return np.column_stack([rows[own], rows[nearest[is_pair]]]), distances[is_pair] / farthest[own], ranks[is_pair]
