"""The nearest-neighbour graph of some rows, its spectral clusters, and its layout in two dimensions."""

import numpy as np
from scipy import sparse
from scipy.cluster.vq import vq

from texturekit._core.jit import kernel
from texturekit.learn.pca import principal_axes

_MOST_NEIGHBOURS = 25
_ROUNDS = 8  # of orthogonalising, each after as many steps along the graph
_LAZINESS = 0.3  # a walk that may stay put has no eigenvalue near −1 to rival those near 1

MOST_CLUSTERS = 200
_MOST_CHOSEN = 40  # unless the user asks for more
_SPARE_MODES = 38  # beyond one for each cluster; fainter modes still sharpen the borders
_NEXT_MODE = 0.3  # the weight of the first mode that has no cluster of its own
_LINKS_FOR_DOUBLING = 0.08  # twice as many clusters are worth cutting this share of the links
_PATIENCE = 8  # counts to try past the best so far
_LEAST_MEMBERS = 4  # on average, when the count is chosen
_RESTARTS = 8
_MOST_STEPS = 50

_EPOCHS = 200
_PUSHES = 5  # random rows that a row is pushed from, for each pull
_START_SPREAD = 3.0  # in units of the distance at which a link pulls hardest
_LONGEST_STEP = 4.0
_SOFTENING = 0.01  # keeps the push between two rows in one place finite


def nearest(gaps: np.ndarray, count: int) -> np.ndarray:
    """The columns of each row's `count` least gaps, nearest first."""
    chosen = np.argpartition(gaps, count - 1, axis=1)[:, :count]
    order = np.argsort(np.take_along_axis(gaps, chosen, axis=1), axis=1, kind="stable")
    return np.take_along_axis(chosen, order, axis=1)


def rank_weights(count: int) -> np.ndarray:
    """Nearer neighbours count more. Ranks, unlike distances, mean the same in dense and in sparse clusters."""
    return 1 / np.log2(np.arange(count) + 2)


def neighbour_graph(gaps: np.ndarray) -> sparse.csr_array:
    """From the gaps between rows, with infinity on the diagonal. Few rows get fewer neighbours."""
    size = len(gaps)
    count = min(round(size**0.5), _MOST_NEIGHBOURS, size - 1)
    weights = np.tile(rank_weights(count), size)
    links = sparse.csr_array((weights, nearest(gaps, count).ravel(), count * np.arange(size + 1)), (size, size))
    return sparse.csr_array((links + links.T) / 2)


def smooth_modes(graph: sparse.csr_array, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The greatest eigenvalues of D^−½ W D^−½, and their vectors as columns.

    This iterates on a whole block of vectors. Lanczos's method misses the repeated eigenvalue 1 of a graph in several
    pieces, which is just what well-separated clusters give.
    """
    scale = sparse.diags_array(graph.sum(axis=1) ** -0.5)
    walk = (scale @ graph @ scale).astype(np.float32)
    vectors = rng.standard_normal((graph.shape[0], min(count, graph.shape[0])), np.float32)
    for _ in range(_ROUNDS):
        for _ in range(_ROUNDS):
            vectors = walk @ vectors + _LAZINESS * vectors
        vectors = np.linalg.qr(vectors)[0]
    values, rotation = np.linalg.eigh(vectors.T @ (walk @ vectors))
    return values[::-1].astype(float), vectors @ rotation[:, ::-1]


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


def lay_out(points: np.ndarray, graph: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """Each row's place. It starts from the principal components, which keeps the clusters' rough arrangement."""
    centred = points - points.mean(axis=0)
    axes = principal_axes(centred[:: len(points) // 500 + 1], 2)[1]
    places = rng.normal(0, 1e-3, (len(points), 2))
    places[:, : len(axes)] += centred @ axes.T
    places *= _START_SPREAD / places.std()
    links = graph.tocoo()
    chances = links.data / links.data.max()
    _relax(
        places, links.row.astype(np.int64), links.col.astype(np.int64), chances, rng.integers(len(points), size=2**16)
    )
    return places


@kernel
def _relax(
    places: np.ndarray, heads: np.ndarray, tails: np.ndarray, chances: np.ndarray, strangers: np.ndarray
) -> None:
    """Gradient steps on −Σ log q over links − Σ log(1 − q) over random pairs, where q = 1 / (1 + distance²).

    A link is taken in a share of the epochs that equals its chance.
    """
    drawn = 0
    for epoch in range(_EPOCHS):
        rate = 1 - epoch / _EPOCHS
        for link in range(heads.size):
            if int((epoch + 1) * chances[link]) == int(epoch * chances[link]):
                continue
            head = heads[link]
            x = places[head, 0]
            y = places[head, 1]
            dx = x - places[tails[link], 0]
            dy = y - places[tails[link], 1]
            pull = 2 * rate / (1 + dx * dx + dy * dy)
            step_x = -pull * dx
            step_y = -pull * dy
            for _ in range(_PUSHES):
                drawn = (drawn + 1) % strangers.size
                dx = x - places[strangers[drawn], 0]
                dy = y - places[strangers[drawn], 1]
                square = dx * dx + dy * dy
                push = rate / ((_SOFTENING + square) * (1 + square))
                step_x += min(max(push * dx, -_LONGEST_STEP), _LONGEST_STEP)
                step_y += min(max(push * dy, -_LONGEST_STEP), _LONGEST_STEP)
            places[head, 0] += step_x
            places[head, 1] += step_y
