"""The Matérn 3/2 kernel: how alike two embedded rows are."""

import numpy as np

from texturekit._core.jit import summing_kernel

_FARTHEST = 40.0  # at this distance the kernel is below float64's rounding error


def similarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The kernel between each row of `first` and each row of `second`."""
    products = first @ second.T
    _to_similarities(products, _squared_lengths(first), _squared_lengths(second))
    return products


def similarity_from_products(products: np.ndarray) -> np.ndarray:
    """The kernel among some rows, from their dot products. Overwrites `products`."""
    squared_lengths = products.diagonal().copy()
    _to_similarities(products, squared_lengths, squared_lengths)
    return products


def _squared_lengths(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


@summing_kernel
def _to_similarities(products: np.ndarray, first_squares: np.ndarray, second_squares: np.ndarray) -> None:
    """k = (1 + d) exp(-d), where d² = a·a - 2 a·b + b·b.

    A call of `exp` would keep the loop from vectorising. So this takes exp(-d / 256) from its Taylor series, and
    squares that eight times, which is right to 13 digits.
    """
    for i in range(first_squares.size):
        row = products[i]
        for j in range(second_squares.size):
            square = first_squares[i] - 2 * row[j] + second_squares[j]
            square = square if square > 0 else 0.0
            square = square if square < _FARTHEST**2 else _FARTHEST**2
            distance = np.sqrt(square)
            x = distance * (-1 / 256)
            tail = 1 / 24 + x * (1 / 120 + x * (1 / 720 + x * (1 / 5040 + x * (1 / 40320))))
            decay = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * tail)))
            for _ in range(8):
                decay *= decay
            row[j] = (1 + distance) * decay
