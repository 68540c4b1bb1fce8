"""Distances between rows, samples of them, and their principal axes."""

import numpy as np

from texturekit._core.jit import kernel
from texturekit._core.parallel import spans

_BLOCK_ROWS = 2048  # against 3,000 centres, 50 MB of distances
_RANK_TOLERANCE = 1e-10  # of the largest mean square. Forming the product leaves rounding far below this


def blocks(count: int) -> list[slice]:
    """Runs of rows, so that no temporary grows with the table."""
    return spans(count, _BLOCK_ROWS)


def distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    out = first @ second.T
    _to_distances(out, np.einsum("ij,ij->i", first, first), np.einsum("ij,ij->i", second, second))
    return out


@kernel
def _to_distances(products: np.ndarray, first_squares: np.ndarray, second_squares: np.ndarray) -> None:
    """|a − b| = √(|a|² − 2 a·b + |b|²), in one pass where NumPy would make five."""
    for i in range(first_squares.size):
        for j in range(second_squares.size):
            square = first_squares[i] - 2 * products[i, j] + second_squares[j]
            products[i, j] = np.sqrt(square if square > 0 else 0.0)


def sample_rows(y: np.ndarray, limit: int, seed: int) -> np.ndarray:
    """At most `limit` rows, in order. A class's share follows the root of its size, so rare ones stay."""
    if len(y) <= limit:
        return np.arange(len(y))
    shuffled = np.random.default_rng(seed).permutation(len(y))
    by_class = shuffled[np.argsort(y[shuffled], kind="stable")]
    counts = np.bincount(y)
    classes = y[by_class]
    class_starts = np.cumsum(counts) - counts
    rank_in_class = np.arange(len(y)) - class_starts[classes]
    turns = rank_in_class / np.sqrt(counts[classes])
    return np.sort(by_class[np.argsort(turns, kind="stable")[:limit]])


def principal_axes(rows: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean squares along the leading axes of `rows`, and those axes as rows; 0 past the rank."""
    wide = rows.shape[1] > len(rows)
    squares, vectors = np.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
    squares = squares[::-1][:limit]
    axes = vectors.T[::-1][:limit]
    real = squares > _RANK_TOLERANCE * squares[0]
    if wide:
        axes = axes @ rows / np.sqrt(np.where(real, squares, 1))[:, None]
    return squares * real / len(rows), axes * real[:, None]
