"""A map in two dimensions on which neighbours lie close, in the manner of UMAP (McInnes et al., 2018)."""

import numpy as np
from scipy import sparse

from texturekit._core.jit import kernel
from texturekit.learn.pca import principal_axes

_EPOCHS = 200
_PUSHES = 5  # random rows that a row is pushed from, for each pull
_START_SPREAD = 3.0  # in units of the distance at which a link pulls hardest
_LONGEST_STEP = 4.0
_SOFTENING = 0.01  # keeps the push between two rows in one place finite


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
