"""Spectral clustering, which finds groups that hang together whatever their shape."""

import numpy as np
from scipy import sparse
from scipy.cluster.vq import vq

from texturekit.clustering.graph import smooth_modes

MOST_CLUSTERS = 200
_MOST_CHOSEN = 40  # unless the user asks for more
_SPARE_MODES = 38  # beyond one for each cluster; fainter modes still sharpen the borders
_NEXT_MODE = 0.3  # the weight of the first mode that has no cluster of its own
_LINKS_FOR_DOUBLING = 0.08  # twice as many clusters are worth cutting this share of the links
_PATIENCE = 8  # counts to try past the best so far
_LEAST_MEMBERS = 4  # on average, when the count is chosen
_RESTARTS = 8
_MOST_STEPS = 50


def spectral_clusters(graph: sparse.csr_array, count: int | None, rng: np.random.Generator) -> np.ndarray:
    """Each row's cluster, from 0. With no `count`, the one that parts the graph most cleanly."""
    values, vectors = smooth_modes(graph, (count or _MOST_CHOSEN // 2) + _SPARE_MODES, rng)
    if count is None:
        count = 1
        best = -np.inf
        for trial in range(2, min(_MOST_CHOSEN, graph.shape[0] // _LEAST_MEMBERS) + 1):
            if trial > count + _PATIENCE:
                break
            score = _cleanness(graph, _k_means(_diffused(values, vectors, trial), trial, 2, rng))
            if score > best:
                count = trial
                best = score
    return _k_means(_diffused(values, vectors, count), count, _RESTARTS, rng)


def _cleanness(graph: sparse.csr_array, clusters: np.ndarray) -> float:
    """The share of the links that lie within clusters, plus a reward for each doubling of their number.

    Modularity, the usual score, rewards the first few splits so much that it cuts two or three true clusters apart.
    """
    members = np.eye(clusters.max() + 1)[clusters]
    between = members.T @ (graph @ members) / graph.sum()
    effective_count = 1 / np.square(between.sum(axis=0)).sum()
    return float(between.trace() + _LINKS_FOR_DOUBLING * np.log2(effective_count))


def _diffused(values: np.ndarray, vectors: np.ndarray, count: int) -> np.ndarray:
    """Unit rows, with each mode faded as by a walk that lasts until mode `count` has fallen to `_NEXT_MODE`."""
    decay = np.maximum(1 - values, 0)
    points = vectors * _NEXT_MODE ** (decay / max(decay[min(count, len(decay) - 1)], 1e-3))
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-30)


def _k_means(points: np.ndarray, count: int, restarts: int, rng: np.random.Generator) -> np.ndarray:
    """The best of several runs. SciPy's own `kmeans2` seeds in quadratic time, and never stops early."""
    runs = []
    for _ in range(restarts):
        centres = _spread_seeds(points, count, rng)
        clusters = np.full(len(points), -1)
        for _ in range(_MOST_STEPS):
            before = clusters
            clusters, gaps = vq(points, centres, check_finite=False)
            if np.array_equal(before, clusters):
                break
            members = np.eye(count)[clusters]
            sizes = members.sum(axis=0)[:, None]
            centres = np.where(sizes > 0, members.T @ points / np.maximum(sizes, 1), centres)
        runs.append((gaps @ gaps, clusters))
    return np.unique(min(runs, key=lambda run: run[0])[1], return_inverse=True)[1]


def _spread_seeds(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Greedy k-means++, for unit rows: of a few far candidates, take the one that leaves the least error."""
    chosen = [int(rng.integers(len(points)))]
    errors = np.maximum(1 - points @ points[chosen[0]], 1e-12)
    for _ in range(count - 1):
        candidates = rng.choice(len(points), 2 + int(np.log(count)), p=errors / errors.sum())
        left = np.clip(1 - points[candidates] @ points.T, 1e-12, errors)
        best = left.sum(axis=1).argmin()
        chosen.append(candidates[best])
        errors = left[best]
    return points[chosen]
