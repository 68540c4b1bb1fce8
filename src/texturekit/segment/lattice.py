"""Which windows to classify: few where the classes are plain, and more where they are in doubt.

Windows lie on a lattice with a step of half a window. The first round takes every other one, as on a chessboard. That
covers each pixel twice, so no patch slips between them. The second takes those of the rest that are in doubt.
"""

from collections.abc import Callable

import numpy as np

Classify = Callable[[np.ndarray], np.ndarray]
"""From the top left corners of windows to their probabilities, which are all 0 where there is nothing to measure."""

_PLAIN = 0.98  # where the four windows around agree on a class this surely, the one between them adds nothing


def window_starts(length: int, side: int, step: int) -> np.ndarray:
    """Along one axis. The last window ends at the border."""
    return np.append(np.arange(0, length - side, step), length - side)


def all_corners(tops: np.ndarray, lefts: np.ndarray) -> np.ndarray:
    """The axes are row, column, and top or left."""
    return np.stack(np.meshgrid(tops, lefts, indexing="ij"), axis=-1)


def classify_where_needed(tops: np.ndarray, lefts: np.ndarray, rows: slice, classify: Classify) -> None:
    """Call `classify` for both rounds, on these rows of the lattice.

    The first and the last row lack a neighbour, so they may get other windows than they would among all rows.
    """
    corners = all_corners(tops[rows], lefts)
    row_numbers = np.arange(len(tops))[rows, None]
    column_numbers = np.arange(len(lefts))
    on_image_corner = np.isin(row_numbers, (0, len(tops) - 1)) & np.isin(column_numbers, (0, len(lefts) - 1))
    first_round = ((row_numbers + column_numbers) % 2 == 0) | on_image_corner
    found = classify(corners[first_round])

    probabilities = np.zeros((*first_round.shape, found.shape[1]), np.float32)
    probabilities[first_round] = found
    padded = np.pad(probabilities, ((1, 1), (1, 1), (0, 0)), "reflect")
    around = (padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]) / 4
    classify(corners[~first_round & (around.max(axis=2) < _PLAIN)])
