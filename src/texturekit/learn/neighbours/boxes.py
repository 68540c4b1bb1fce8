"""Exact leave-one-out nearest neighbour on a few columns, by a k-d tree's leaves: far boxes of rows are skipped."""

import math

import numpy as np

from texturekit._core.jit import kernel

_BOX_ROWS = 32  # a box has from this many rows to twice as many: a few vector registers' worth


def count_correct(columns: np.ndarray, scale: np.ndarray, y: np.ndarray, groups: np.ndarray) -> int:
    """The rows whose nearest row in another group has their class. `columns` is (feature, row)."""
    rows = _rows_in_boxes(columns[scale > 0] if scale.any() else columns)
    boxes = np.ascontiguousarray(columns.take(rows, axis=1).swapaxes(0, 1))
    lows = np.ascontiguousarray(boxes.min(axis=2).T)
    highs = np.ascontiguousarray(boxes.max(axis=2).T)
    neighbours = np.empty(len(y), np.int64)
    _search(boxes, lows, highs, scale, rows, groups[rows], neighbours)
    return int(np.count_nonzero(y[neighbours] == y))


def _rows_in_boxes(columns: np.ndarray) -> np.ndarray:
    """Boxes by their rows' numbers. Every box is halved at its median, along each column in turn."""
    n_rows = columns.shape[1]
    n_halvings = max(n_rows // _BOX_ROWS, 1).bit_length() - 1
    padded = math.ceil(n_rows / 2**n_halvings) * 2**n_halvings
    rows = np.arange(padded)[None] % n_rows  # a repeated row changes no neighbour
    for halving in range(n_halvings):
        keys = columns[halving % len(columns)].take(rows)
        rows = np.take_along_axis(rows, keys.argpartition(keys.shape[1] // 2), axis=1)
        rows = rows.reshape(2 * len(rows), -1)
    return rows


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
    """Write each row's neighbour. No row of a box is nearer than its gap:

    gap = Σ (max(low − x, x − high, 0) × scale)²
    """
    n_boxes, width, length = boxes.shape
    box_gaps = np.empty(n_boxes)  # from the home box to each other
    gaps = np.empty(length)  # from each of its rows, the queries, to one other box
    distances = np.empty(length)
    least = np.empty(length)
    winners = np.empty(length, np.int64)
    for home in range(n_boxes):
        for box in range(n_boxes):
            box_gaps[box] = 0
        for feature in range(width):
            low, high = lows[feature, home], highs[feature, home]
            factor = scale[feature]
            for box in range(n_boxes):
                box_gaps[box] += (max(max(lows[feature, box] - high, low - highs[feature, box]), 0.0) * factor) ** 2
        for query in range(length):
            least[query] = np.inf
            winners[query] = out.size
        reach = np.inf  # the farthest that any query still has to look
        for step in range(n_boxes):
            near = np.uint64(home ^ step)  # its own box, then that box's sibling, then their cousins
            if box_gaps[near] > reach:
                continue
            for query in range(length):
                gaps[query] = 0
            for feature in range(width):
                low, high = lows[feature, near], highs[feature, near]
                factor = scale[feature]
                for query in range(length):
                    x = boxes[home, feature, query]
                    gaps[query] += (max(max(low - x, x - high), 0.0) * factor) ** 2
            reach = 0.0
            for query in range(length):
                if gaps[query] <= least[query]:
                    group = groups[home, query]
                    for i in range(length):
                        distances[i] = np.inf if groups[near, i] == group else 0.0
                    for feature in range(width):
                        x = boxes[home, feature, query]
                        factor = scale[feature]
                        for i in range(length):
                            distances[i] += ((boxes[near, feature, i] - x) * factor) ** 2
                    best = least[query]
                    winner = winners[query]
                    for i in range(length):
                        if distances[i] <= best and (distances[i] < best or rows[near, i] < winner):
                            best = distances[i]
                            winner = rows[near, i]
                    least[query] = best
                    winners[query] = winner
                reach = least[query] if least[query] > reach else reach
        for query in range(length):
            out[rows[home, query]] = winners[query]
