"""Exact leave-one-out nearest neighbour on a few columns: rows go in boxes, and far boxes are skipped."""

import numpy as np

from texturekit._core.jit import kernel

_BOX_ROWS = 32


def count_correct(columns: np.ndarray, scale: np.ndarray, y: np.ndarray, groups: np.ndarray) -> int:
    """The rows whose nearest row in another group has their class. `columns` is (feature, row)."""
    n_boxes = 1 << max(len(y) // _BOX_ROWS, 1).bit_length() - 1
    rows = np.arange(-(-len(y) // n_boxes) * n_boxes)[None] % len(y)  # a repeated row changes no neighbour
    varying = columns[scale > 0] if scale.any() else columns
    while len(rows) < n_boxes:  # halve every box along each column in turn
        keys = varying[(len(rows).bit_length() - 1) % len(varying)].take(rows)
        rows = np.take_along_axis(rows, keys.argpartition(keys.shape[1] // 2), axis=1).reshape(2 * len(rows), -1)
    boxes = np.ascontiguousarray(columns.take(rows, axis=1).swapaxes(0, 1))
    lows, highs = (np.ascontiguousarray(bound.T) for bound in (boxes.min(axis=2), boxes.max(axis=2)))
    neighbours = np.empty(len(y), np.int64)
    _search(boxes, lows, highs, scale, rows, groups[rows], neighbours)
    return int(np.count_nonzero(y[neighbours] == y))


@kernel
def _search(
    boxes: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    scale: np.ndarray,
    rows: np.ndarray,
    groups: np.ndarray,
    out: np.ndarray,
) -> None:
    n_boxes, width, length = boxes.shape
    box_gaps, gaps, distances = np.empty(n_boxes), np.empty(length), np.empty(length)
    least, winners = np.empty(length), np.empty(length, np.int64)
    for home in range(n_boxes):
        for box in range(n_boxes):
            box_gaps[box] = 0
        for f in range(width):
            low, high, factor = lows[f, home], highs[f, home], scale[f]
            for box in range(n_boxes):
                box_gaps[box] += (max(max(lows[f, box] - high, low - highs[f, box]), 0.0) * factor) ** 2
        for q in range(length):
            least[q], winners[q] = np.inf, out.size
        reach = np.inf
        for step in range(n_boxes):
            near = np.uint64(home ^ step)  # its own box, then that box's sibling, then their cousins
            if box_gaps[near] > reach:
                continue
            for q in range(length):
                gaps[q] = 0
            for f in range(width):
                low, high, factor = lows[f, near], highs[f, near], scale[f]
                for q in range(length):
                    gaps[q] += (max(max(low - boxes[home, f, q], boxes[home, f, q] - high), 0.0) * factor) ** 2
            reach = 0.0
            for q in range(length):
                if gaps[q] <= least[q]:
                    group, best, winner = groups[home, q], least[q], winners[q]
                    for i in range(length):
                        distances[i] = np.inf if groups[near, i] == group else 0.0
                    for f in range(width):
                        origin, factor = boxes[home, f, q], scale[f]
                        for i in range(length):
                            distances[i] += ((boxes[near, f, i] - origin) * factor) ** 2
                    for i in range(length):
                        if distances[i] <= best and (distances[i] < best or rows[near, i] < winner):
                            best, winner = distances[i], rows[near, i]
                    least[q], winners[q] = best, winner
                reach = least[q] if least[q] > reach else reach
        for q in range(length):
            out[rows[home, q]] = winners[q]
