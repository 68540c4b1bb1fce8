"""The graph that links each row to its nearest neighbours, and its smoothest eigenvectors."""

import numpy as np
from scipy import sparse

_MOST_NEIGHBOURS = 25
_ROUNDS = 8  # of orthogonalising, each after as many steps along the graph
_LAZINESS = 0.3  # a walk that may stay put has no eigenvalue near −1 to rival those near 1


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
