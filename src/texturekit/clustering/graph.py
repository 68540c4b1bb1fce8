"""The nearest-neighbour graph of some rows, its spectral clusters, and its layout in two dimensions."""

from collections.abc import Callable

import cv2
import numpy as np
from scipy import sparse

from texturekit._core.jit import kernel
from texturekit.learn.pca import principal_axes

_MOST_NEIGHBOURS = 25
_ROUNDS = 8  # of subspace iteration; each multiplies by the matrix as many times, and then orthogonalises
_SHIFT = 0.3  # added to the eigenvalues, so that those near −1 do not rival those near 1

MOST_CLUSTERS = 200
_MOST_CHOSEN = 40  # unless the user asks for more
_EXTRA_EIGENVECTORS = 38  # beyond one for each cluster; they still sharpen the borders
_FIRST_EXTRA_WEIGHT = 0.3  # of the first eigenvector that has no cluster of its own
_LINKS_FOR_DOUBLING = 0.08  # twice as many clusters are worth cutting this share of the links
_SMALL_SET_REWARD = 0.49  # in its place, this times the root of the share of the rows that each is linked to
# The spectral gap, 1 minus the second eigenvalue, is about the share of the links that the best split in two cuts.
_CLEAN_GAP = 0.055  # below this, even images that differ little are of several kinds
_FAINT_GAP = 0.2  # above this, rows of unknown spread are one cloud; mixed kinds of land stay below 0.15
_ONE_TEXTURE_SPREAD = 0.072  # most single materials, tissues and kinds of land vary less, and mixtures more
_PURE_SPREAD = 0.064  # clusters that vary less need no more splits; lower, as naming can merge two but not part one
_MOST_PER_ROOT = 1.3  # clusters, for the root of the rows; more would be far smaller than a row's neighbourhood
_NEAR_TIE = 0.005  # of the links; scores in a small set are noisy, so the least count this near the best wins
_PATIENCE = 8  # counts to try past the best so far
_LEAST_MEMBERS = 4  # on average, when the count is chosen
_RESTARTS = 8  # of k-means, for the final clusters
_TRIAL_RESTARTS = 2  # for each count that is only tried
_MOST_STEPS = 50  # of k-means, which mostly converges in far fewer
_TOLERANCE = 1e-6  # k-means stops when no centre moves further

_EPOCHS = 200  # of the layout
_NEGATIVE_SAMPLES = 5  # random rows that a row is pushed from, for each pull; UMAP's default
_START_SPREAD = 3.0  # in units of the distance at which a link pulls hardest
_LONGEST_STEP = 4.0  # the gradient is clipped here, as in UMAP
_PCA_ROWS = 500  # enough to find the two axes that the layout starts from
_JITTER = 1e-3  # parts rows that would start in one place
_SOFTENING = 0.01  # keeps the push between two rows in one place finite


def nearest(distances: np.ndarray, count: int) -> np.ndarray:
    """Return the columns of each row's `count` smallest distances, nearest first."""
    chosen = np.argpartition(distances, count - 1, axis=1)[:, :count]
    order = np.argsort(np.take_along_axis(distances, chosen, axis=1), axis=1, kind="stable")
    return np.take_along_axis(chosen, order, axis=1)


def rank_weights(count: int) -> np.ndarray:
    """Return a weight for each neighbour, by rank. Ranks mean the same in dense and in sparse clusters."""
    return 1 / np.log2(np.arange(count) + 2)


def _neighbour_count(size: int) -> int:
    return int(min(round(size**0.5), _MOST_NEIGHBOURS, size - 1))


def neighbour_graph(distances: np.ndarray) -> sparse.csr_array:
    """Return the symmetric k-nearest-neighbour graph. The diagonal of `distances` must be infinite."""
    size = len(distances)
    count = _neighbour_count(size)
    weights = np.tile(rank_weights(count), size)
    links = sparse.csr_array((weights, nearest(distances, count).ravel(), count * np.arange(size + 1)), (size, size))
    return sparse.csr_array((links + links.T) / 2)


def leading_eigenvectors(
    graph: sparse.csr_array, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the greatest eigenvalues of D^−½ W D^−½, and their vectors as columns, by subspace iteration.

    Lanczos's method misses the repeated eigenvalue 1 of a graph in several pieces, which is just what well-separated
    clusters give.
    """
    scale = sparse.diags_array(graph.sum(axis=1) ** -0.5)
    walk = (scale @ graph @ scale).astype(np.float32)
    vectors = rng.standard_normal((graph.shape[0], min(count, graph.shape[0])), np.float32)
    for _ in range(_ROUNDS):
        for _ in range(_ROUNDS):
            vectors = walk @ vectors + _SHIFT * vectors
        vectors = np.linalg.qr(vectors)[0]
    values, rotation = np.linalg.eigh(vectors.T @ (walk @ vectors))
    return values[::-1].astype(float), vectors @ rotation[:, ::-1]


def spectral_clusters(
    graph: sparse.csr_array, count: int | None, spread: Callable[[np.ndarray], float], rng: np.random.Generator
) -> np.ndarray:
    """Return each row's cluster, from 0, by normalised spectral clustering.

    With no `count`, choose one. `spread` tells how much the texture varies within the most mixed of some clusters,
    or gives NaN.

    References
    ----------
    Ng, Jordan and Weiss (2001), On spectral clustering: analysis and an algorithm. NIPS 14.
    """
    values, vectors = leading_eigenvectors(graph, (count or _MOST_CHOSEN // 2) + _EXTRA_EIGENVECTORS, rng)
    count = count or _chosen_count(graph, values, vectors, spread, rng)
    return _k_means(_diffusion_map(values, vectors, count), count, _RESTARTS, rng)


def _chosen_count(
    graph: sparse.csr_array,
    values: np.ndarray,
    vectors: np.ndarray,
    spread: Callable[[np.ndarray], float],
    rng: np.random.Generator,
) -> int:
    """Return 1 if the graph has no clear division, and otherwise the count that divides it most cleanly.

    In a small set, each row's neighbours reach past its own kind, so even the true clusters cut many links. A split is
    then worth more of them, unless fewer clusters already hold one texture each.
    """
    size = graph.shape[0]
    whole = np.zeros(size, int)
    gap = 1 - values[1]
    whole_spread = spread(whole)
    if (whole_spread < _ONE_TEXTURE_SPREAD and gap > _CLEAN_GAP) or (np.isnan(whole_spread) and gap > _FAINT_GAP):
        return 1
    generous = max(_LINKS_FOR_DOUBLING, _SMALL_SET_REWARD * (_neighbour_count(size) / size) ** 0.5)
    rewards = np.array([_LINKS_FOR_DOUBLING, generous])
    trials = [whole]  # the clusters for each count, from 1
    scores = np.full((1, 2), -np.inf)  # a row for each trial, and a column for each reward
    for count in range(2, min(_MOST_CHOSEN, size // _LEAST_MEMBERS) + 1):
        if count > 1 + scores.argmax(axis=0).max() + _PATIENCE:
            break
        trials.append(_k_means(_diffusion_map(values, vectors, count), count, _TRIAL_RESTARTS, rng))
        scores = np.vstack([scores, _partition_scores(graph, trials[-1], rewards)])

    fewer = 1 + int(scores[:, 0].argmax())
    if spread(trials[fewer - 1]) < _PURE_SPREAD:
        return fewer
    generous_scores = scores[: int(_MOST_PER_ROOT * size**0.5), 1]
    more = 1 + int(np.argmax(generous_scores >= generous_scores.max() - _NEAR_TIE))
    return max(fewer, more)


def _partition_scores(graph: sparse.csr_array, clusters: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """Return the share of the links that lie within clusters, plus each reward for every doubling of their number.

    Modularity, the usual score, rewards the first few splits so much that it cuts two or three true clusters apart.
    """
    members = np.eye(clusters.max() + 1)[clusters]
    between = members.T @ (graph @ members) / graph.sum()
    effective_count = 1 / np.square(between.sum(axis=0)).sum()
    return np.asarray(between.trace() + rewards * np.log2(effective_count))


def _diffusion_map(values: np.ndarray, vectors: np.ndarray, count: int) -> np.ndarray:
    """Return diffusion-map coordinates as unit rows, at the time that suits `count` clusters.

    References
    ----------
    Coifman and Lafon (2006), Diffusion maps. Applied and Computational Harmonic Analysis 21(1).
    """
    decay = np.maximum(1 - values, 0)
    points = vectors * _FIRST_EXTRA_WEIGHT ** (decay / max(decay[min(count, len(decay) - 1)], 1e-3))
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-30)


def _k_means(points: np.ndarray, count: int, restarts: int, rng: np.random.Generator) -> np.ndarray:
    """Return the clusters of the best of several k-means++ runs. OpenCV loads much faster than scikit-learn."""
    cv2.setRNGSeed(int(rng.integers(2**31)))
    stop = (cv2.TERM_CRITERIA_MAX_ITER | cv2.TERM_CRITERIA_EPS, _MOST_STEPS, _TOLERANCE)
    clusters = np.empty((len(points), 1), np.int32)
    cv2.kmeans(points.astype(np.float32), count, clusters, stop, restarts, cv2.KMEANS_PP_CENTERS)
    return clusters.ravel().astype(int)


def lay_out(points: np.ndarray, graph: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """Return each row's place on a map where neighbours lie close, in the manner of UMAP.

    It starts from the principal components, which keeps the clusters' rough arrangement.

    References
    ----------
    McInnes, Healy and Melville (2018), UMAP: uniform manifold approximation and projection for dimension reduction.
    arXiv:1802.03426.
    """
    centred = points - points.mean(axis=0)
    axes = principal_axes(centred[:: len(points) // _PCA_ROWS + 1], 2)[1]
    places = rng.normal(0, _JITTER, (len(points), 2))
    places[:, : len(axes)] += centred @ axes.T
    places *= _START_SPREAD / places.std()
    links = graph.tocoo()
    chances = links.data / links.data.max()
    _optimise_layout(
        places, links.row.astype(np.int64), links.col.astype(np.int64), chances, rng.integers(len(points), size=2**16)
    )
    return places


@kernel
def _optimise_layout(
    places: np.ndarray, heads: np.ndarray, tails: np.ndarray, chances: np.ndarray, negatives: np.ndarray
) -> None:
    """Move the places by stochastic gradient descent with negative sampling.

    The loss is −Σ log q over links − Σ log(1 − q) over random pairs, where q = 1 / (1 + distance²). A link is taken
    in a share of the epochs that equals its chance.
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
            for _ in range(_NEGATIVE_SAMPLES):
                drawn = (drawn + 1) % negatives.size
                dx = x - places[negatives[drawn], 0]
                dy = y - places[negatives[drawn], 1]
                square = dx * dx + dy * dy
                push = rate / ((_SOFTENING + square) * (1 + square))
                step_x += min(max(push * dx, -_LONGEST_STEP), _LONGEST_STEP)
                step_y += min(max(push * dy, -_LONGEST_STEP), _LONGEST_STEP)
            places[head, 0] += step_x
            places[head, 1] += step_y
