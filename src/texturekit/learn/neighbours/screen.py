"""The float32 screen of subsets: for a query row, is its nearest row certainly of another class?

Distances are compared as the bits of their float32, which sort as the numbers do. The lowest bit is then set for a
rival, a row of another class. So the least of these keys gives the answer, in one vector loop with no index to track.

Subsets that share their first two features form a run. For a long run, the query's candidates bound its neighbour's
distance, and only rows that those two features leave within the bound are compared.
"""

import numpy as np

from texturekit._core.jit import kernel
from texturekit.learn.neighbours.classifier import UNDERFLOW

CANDIDATES = 64
_LANES = 64  # rows are padded to this, so that no loop has a remainder
_FAR = np.float32(1e30)  # for padding, and for rows of the query's own group
_LONG_RUN = 4  # subsets that repay a run's filtering


@kernel
def screen(
    columns: np.ndarray,
    scale: np.ndarray,
    y: np.ndarray,
    groups: np.ndarray,
    candidates: np.ndarray,
    favour: np.float32,
    used: np.ndarray,
    subsets: np.ndarray,
    queries: np.ndarray,
    by_subset: np.ndarray,
    by_query: np.ndarray,
) -> None:
    """Add up the certain errors. `subsets` index `used`, which indexes `columns`.

    distance = Σ ((row − query) × scale)², times `favour` for a row of the query's class
    """
    n_rows = y.size
    count, size = subsets.shape
    padded = (n_rows + _LANES - 1) // _LANES * _LANES
    # Each feature's squared gaps to the query, and which rows are rivals: for all rows, its candidates, and survivors.
    squares = np.full((used.size, padded), _FAR, np.float32)
    rivals = np.ones(padded, np.int32)
    near_squares = np.empty((used.size, CANDIDATES), np.float32)
    near_rivals = np.empty(CANDIDATES, np.int32)
    kept_squares = np.empty((used.size, padded), np.float32)
    kept_rivals = np.empty(padded, np.int32)
    survivors = np.empty(padded + _LANES, np.int64)
    partial = np.zeros((size, padded + _LANES), np.float32)
    weights = np.empty(n_rows, np.float32)
    penalties = np.empty(n_rows, np.float32)
    keys = np.empty(count, np.int32)
    run_ends, run_lowest = _runs(subsets, used.size)

    for position, query in enumerate(queries):
        for row in range(n_rows):
            rivals[row] = y[row] != y[query]
            weights[row] = np.float32(1) if y[row] != y[query] else favour
            penalties[row] = _FAR if groups[row] == groups[query] else np.float32(UNDERFLOW) * rivals[row]
        for feature in range(used.size):
            column = columns[used[feature]]
            factor = scale[used[feature]]
            origin = column[query]
            out = squares[feature]
            for row in range(n_rows):
                gap = np.float32((column[row] - origin) * factor)
                out[row] = gap * gap * weights[row] + penalties[row]
        _gather(squares, rivals, candidates[query], 0, used.size, near_squares, near_rivals)

        start = done = 0
        while start < count:
            end = run_ends[start]
            if candidates.shape[1] and end - start >= _LONG_RUN:
                _least_keys(squares, rivals, padded, subsets[done:start], partial, keys[done:start])
                done = end
                run = subsets[start:end]
                run_keys = keys[start:end]
                _least_keys(near_squares, near_rivals, CANDIDATES, run, partial, run_keys)
                first, second = run[0, 0], run[0, 1]
                n_kept = _survivors(squares[first], squares[second], run_keys, query, survivors)
                for low, high in ((first, first + 1), (second, second + 1), (run_lowest[start], used.size)):
                    _gather(squares, rivals, survivors[:n_kept], low, high, kept_squares, kept_rivals)
                _least_keys(kept_squares, kept_rivals, n_kept, run, partial, run_keys)
            start = end
        _least_keys(squares, rivals, padded, subsets[done:], partial, keys[done:])

        for subset in range(count):
            by_subset[subset] += keys[subset] & 1
            by_query[position] += keys[subset] & 1


@kernel
def _runs(subsets: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """From each subset on: where its run ends, and the lowest feature that the run adds to its first two."""
    count, size = subsets.shape
    ends = np.empty(count, np.int64)
    lowest = np.empty(count, np.int64)
    for i in range(count - 1, -1, -1):
        goes_on = (
            size > 2 and i + 1 < count and subsets[i, 0] == subsets[i + 1, 0] and subsets[i, 1] == subsets[i + 1, 1]
        )
        ends[i] = ends[i + 1] if goes_on else i + 1
        lowest[i] = lowest[i + 1] if goes_on else width
        for depth in range(2, size):
            lowest[i] = min(lowest[i], subsets[i, depth])
    return ends, lowest


@kernel
def _survivors(first: np.ndarray, second: np.ndarray, keys: np.ndarray, query: int, out: np.ndarray) -> int:
    """List the rows whose two squared gaps alone are within the worst of `keys`, and return how many, padded."""
    bound = np.int32(0)
    for key in keys:
        bound = max(bound, key)
    count = 0
    for row in range(first.size):
        out[np.uint64(count)] = row
        count += int(np.float32(first[row] + second[row]).view(np.int32) <= bound + 1)
    while count % _LANES:
        out[count] = query  # it is far from itself
        count += 1
    return count


@kernel
def _gather(
    squares: np.ndarray,
    rivals: np.ndarray,
    rows: np.ndarray,
    low: int,
    high: int,
    out: np.ndarray,
    out_rivals: np.ndarray,
) -> None:
    """Copy some rows' entries, for the features from `low` to `high`."""
    for i in range(rows.size):
        out_rivals[i] = rivals[np.uint64(rows[i])]
    for feature in range(low, high):
        for i in range(rows.size):
            out[feature, i] = squares[feature, np.uint64(rows[i])]


@kernel
def _least_keys(
    squares: np.ndarray, rivals: np.ndarray, length: int, subsets: np.ndarray, partial: np.ndarray, keys: np.ndarray
) -> None:
    """Each subset's least key. It reuses the partial sums of the leading features that it shares with the last."""
    leaf = np.uint64(subsets.shape[1] - 1)
    for subset in range(len(subsets)):
        shared = np.uint64(0)
        while subset and shared < leaf and subsets[subset, shared] == subsets[subset - 1, shared]:
            shared += np.uint64(1)
        for depth in range(shared, leaf):
            feature = np.uint64(subsets[subset, depth])
            below = depth + np.uint64(1)
            for i in range(length):
                partial[below, i] = partial[depth, i] + squares[feature, i]
        feature = np.uint64(subsets[subset, leaf])
        least = np.int32(2**31 - 1)
        for i in range(length):
            bits = np.float32(partial[leaf, i] + squares[feature, i]).view(np.int32)
            least = min(least, np.int32(bits | rivals[i]) if rivals[i] else np.int32(bits & -2))
        keys[subset] = least
