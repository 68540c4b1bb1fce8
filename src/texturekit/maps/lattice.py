"""Which windows to classify: few where the classes are plain, and more where they are in doubt.

On a lattice with a step of half a window:

1. Every other window, as on a chessboard. They cover each pixel twice, so no patch slips between them.
2. The others, unless the four around are sure of one class.
3. The window amid four that disagree, if one of them is sure. That is a border, where a mere doubt is not.
"""

from collections.abc import Callable

import numpy as np

from texturekit.maps.patches import Window

Classify = Callable[[np.ndarray], np.ndarray]
"""From the top left corners of windows to their probabilities, which are all 0 where there is nothing to measure."""

_PLAIN = 0.98  # the mean probability of four windows, above which those between them add nothing
_SURE = 0.99


def window_starts(length: int, side: int, step: int) -> np.ndarray:
    """Along one axis. The last window ends at the border."""
    return np.append(np.arange(0, length - side, step), length - side)


def half_steps(window: Window) -> Window:
    """An even number of pixels where possible, so that the windows of the third round fall on whole cells too."""
    height, width = window
    return max(height // 4 * 2, 1), max(width // 4 * 2, 1)


def all_corners(tops: np.ndarray, lefts: np.ndarray) -> np.ndarray:
    """The axes are row, column, and top or left."""
    return np.stack(np.meshgrid(tops, lefts, indexing="ij"), axis=-1)


def classify_where_needed(tops: np.ndarray, lefts: np.ndarray, rows: slice, classify: Classify) -> None:
    """Call `classify` three times, for these rows of the lattice.

    The first and last two rows lack some neighbours, unless the lattice ends there. They may get other windows than
    they would among all rows.
    """
    corners = all_corners(tops[rows], lefts)
    row_numbers = np.arange(len(tops))[rows, None]
    column_numbers = np.arange(len(lefts))
    on_image_corner = np.isin(row_numbers, (0, len(tops) - 1)) & np.isin(column_numbers, (0, len(lefts) - 1))
    first = ((row_numbers + column_numbers) % 2 == 0) | on_image_corner
    found = classify(corners[first])
    probabilities = np.zeros((*first.shape, found.shape[1]), np.float32)
    probabilities[first] = found

    around = np.pad(probabilities, ((1, 1), (1, 1), (0, 0)), "reflect")
    expected = (around[:-2, 1:-1] + around[2:, 1:-1] + around[1:-1, :-2] + around[1:-1, 2:]) / 4
    probabilities[~first] = expected[~first]
    second = ~first & (expected.max(axis=2) < _PLAIN)
    probabilities[second] = classify(corners[second])

    winners = _squares(probabilities.argmax(axis=2))
    certainties = _squares(probabilities.max(axis=2))
    disagree = (winners != winners[0]).any(axis=0)
    third = disagree & (certainties.max(axis=0) > _SURE)
    middles = (corners[:-1, :-1] + corners[1:, 1:]) // 2
    classify(middles[third])


def _squares(values: np.ndarray) -> np.ndarray:
    """The four values at the corners of each square of the lattice, on a new first axis."""
    return np.stack([values[:-1, :-1], values[:-1, 1:], values[1:, :-1], values[1:, 1:]])
