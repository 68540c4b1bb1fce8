"""Leave-one-out nearest neighbour over very many subsets of the features.

A float32 screen, in which a row's own class wins every close call, caps each subset's score. A subset is
dropped as soon as its cap falls out of the running, and the few that are left are scored exactly.
"""

import numpy as np

from texturekit._core.jit import kernel
from texturekit.learn.base import Training, inverse_spread
from texturekit.learn.neighbours.boxes import count_correct
from texturekit.learn.neighbours.classifier import distance_factors

_SEEDS = 64
_LANES = 64  # rows are padded to this, so that no loop has a remainder
_FAR = np.float32(1e30)
_WORTH_FILTERING = 4
_FEW_ROWS = 2000
_QUERY_CHUNK = 128


class NearestSubsets:
    """Columns are standardised once, over the whole table."""

    def __init__(self, data: Training) -> None:
        self._columns, self._scale = np.ascontiguousarray(data.X.T), inverse_spread(data.X)
        self._y, self._groups = data.y, data.groups
        self._queries = np.arange(len(data.y))
        self._seeds = np.zeros((len(data.y), 0), np.int64)

    def prepare(self, count: int, size: int) -> None:
        """Do what only pays before a long search."""
        width, rows = self._columns.shape
        if size < 3 or count < max(2000, rows // 4) or rows <= 4 * _SEEDS:
            return
        X = self._columns.T
        blocks = distance_factors(X, X, self._scale)
        self._seeds = np.vstack([np.argpartition(left @ right, _SEEDS)[:, :_SEEDS].copy() for _, left, right in blocks])
        # Hard rows go first, because errors are what rules a subset out.
        sample = np.argsort(np.random.default_rng(0).random((min(48, 200_000 // rows + 4), width)))[:, :size].copy()
        self._queries = np.argsort(-self._screen(sample, self._queries)[1], kind="stable")

    def probe(self, subsets: np.ndarray) -> float:
        if not self._screening_pays(subsets):
            self._exactly(subsets[0])
            return 1 / len(subsets)
        queries = self._queries[:: max(len(self._y) // 32, 1)].copy()
        self._screen(subsets, queries)
        return len(queries) / len(self._y)

    def best_of(self, subsets: np.ndarray, top: int, floor: int) -> np.ndarray:
        """How many rows each subset gets right. See `Scorer`."""
        caps, live = np.full(len(subsets), len(self._y)), np.arange(len(subsets))
        for start in range(0, len(self._y) if self._screening_pays(subsets) else 0, _QUERY_CHUNK):
            if live.size:
                caps[live] -= self._screen(subsets[live], self._queries[start : start + _QUERY_CHUNK])[0]
                live = live[caps[live] >= floor]
        correct = np.full(len(subsets), -1)
        leaders: list[tuple[int, list[int]]] = []
        ordered = np.sort(subsets, axis=1)
        for s in live[np.lexsort((*ordered[live].T[::-1], -caps[live]))]:
            if len(leaders) == top and (-caps[s], ordered[s].tolist()) > leaders[-1]:
                break
            correct[s] = self._exactly(ordered[s])
            leaders = sorted([*leaders, (-correct[s], ordered[s].tolist())])[:top]
        return correct

    def _exactly(self, subset: np.ndarray) -> int:
        return count_correct(self._columns[subset], self._scale[subset], self._y, self._groups)

    def _screening_pays(self, subsets: np.ndarray) -> bool:
        """The screen passes over every row once for each run of subsets. Boxes skip rows, if columns are few."""
        rows, filters = len(self._y), self._seeds.shape[1] and subsets.shape[1] > 2
        runs = 1 + np.diff(subsets[:, :2], axis=0).any(axis=1).sum()
        return rows <= _FEW_ROWS or subsets.shape[1] > 8 or bool(filters and len(subsets) / runs > rows / 300)

    def _screen(self, subsets: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The errors that are certain, by subset and by query."""
        used, renumbered = np.unique(subsets, return_inverse=True)
        by_subset, by_query = np.zeros(len(subsets), np.int64), np.zeros(len(queries), np.int64)
        table = self._columns, self._scale, self._y, self._groups, self._seeds
        _screen(*table, used, renumbered.reshape(subsets.shape), queries, by_subset, by_query)
        return by_subset, by_query


@kernel
def _screen(
    columns: np.ndarray,
    scale: np.ndarray,
    y: np.ndarray,
    groups: np.ndarray,
    seeds: np.ndarray,
    used: np.ndarray,
    subsets: np.ndarray,
    queries: np.ndarray,
    by_subset: np.ndarray,
    by_query: np.ndarray,
) -> None:
    """Distances are compared as the bits of their float32, whose lowest bit then says "another class"."""
    n, (count, size) = y.size, subsets.shape
    padded = (n + _LANES - 1) // _LANES * _LANES
    squares, rivals = np.full((used.size, padded), _FAR, np.float32), np.ones(padded, np.int32)
    near, near_rivals = np.empty((used.size, _SEEDS), np.float32), np.empty(_SEEDS, np.int32)
    kept, kept_rivals = np.empty((used.size, padded), np.float32), np.empty(padded, np.int32)
    partial, chosen = np.zeros((size, padded + _LANES), np.float32), np.empty(padded + _LANES, np.int64)
    weights, penalties, keys = np.empty(n, np.float32), np.empty(n, np.float32), np.empty(count, np.int32)
    favour = np.float32(1 - (size + 8) * 2.0**-22)
    run_ends, run_lowest = np.empty(count, np.int64), np.empty(count, np.int64)
    for s in range(count - 1, -1, -1):  # runs of subsets that share their first two features
        joins = size > 2 and s + 1 < count and subsets[s, 0] == subsets[s + 1, 0] and subsets[s, 1] == subsets[s + 1, 1]
        run_ends[s], run_lowest[s] = (run_ends[s + 1], run_lowest[s + 1]) if joins else (s + 1, used.size)
        for depth in range(2, size):
            run_lowest[s] = min(run_lowest[s], subsets[s, depth])
    for position, q in enumerate(queries):
        for row in range(n):
            rivals[row] = y[row] != y[q]
            weights[row] = np.float32(1) if y[row] != y[q] else favour
            penalties[row] = _FAR if groups[row] == groups[q] else np.float32(1e-30) * rivals[row]
        for f in range(used.size):
            column, factor, out = columns[used[f]], scale[used[f]], squares[f]
            origin = column[q]
            for row in range(n):
                gap = np.float32((column[row] - origin) * factor)
                out[row] = gap * gap * weights[row] + penalties[row]
        _gather(squares, rivals, seeds[q], 0, used.size, near, near_rivals)
        first = done = 0
        while first < count:
            last = run_ends[first]
            if seeds.shape[1] and last - first >= _WORTH_FILTERING:
                _least_keys(squares, rivals, padded, subsets[done:first], partial, keys[done:first])
                run, run_keys, done = subsets[first:last], keys[first:last], last
                # No row can win unless its first two features alone leave it within the seeds' worst.
                _least_keys(near, near_rivals, _SEEDS, run, partial, run_keys)
                bound = np.int32(0)
                for key in run_keys:
                    bound = max(bound, key)
                a, b, survivors = run[0, 0], run[0, 1], 0
                for row in range(padded):
                    chosen[np.uint64(survivors)] = row
                    survivors += int(np.float32(squares[a, row] + squares[b, row]).view(np.int32) <= bound + 1)
                while survivors % _LANES:
                    chosen[survivors] = q
                    survivors += 1
                for low, high in ((a, a + 1), (b, b + 1), (run_lowest[first], used.size)):
                    _gather(squares, rivals, chosen[:survivors], low, high, kept, kept_rivals)
                _least_keys(kept, kept_rivals, survivors, run, partial, run_keys)
            first = last
        _least_keys(squares, rivals, padded, subsets[done:], partial, keys[done:])
        for s in range(count):
            by_subset[s] += keys[s] & 1
            by_query[position] += keys[s] & 1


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
    for i in range(rows.size):
        out_rivals[i] = rivals[np.uint64(rows[i])]
    for f in range(low, high):
        for i in range(rows.size):
            out[f, i] = squares[f, np.uint64(rows[i])]


@kernel
def _least_keys(
    squares: np.ndarray, rivals: np.ndarray, length: int, subsets: np.ndarray, partial: np.ndarray, keys: np.ndarray
) -> None:
    """A subset reuses the partial sums of the leading features that it shares with the one before."""
    leaf = np.uint64(subsets.shape[1] - 1)
    for s in range(len(subsets)):
        shared = np.uint64(0)
        while s and shared < leaf and subsets[s, shared] == subsets[s - 1, shared]:
            shared += np.uint64(1)
        for depth in range(shared, leaf):
            f, below = np.uint64(subsets[s, depth]), depth + np.uint64(1)
            for i in range(length):
                partial[below, i] = partial[depth, i] + squares[f, i]
        f, least = np.uint64(subsets[s, leaf]), np.int32(2**31 - 1)
        for i in range(length):
            bits = np.float32(partial[leaf, i] + squares[f, i]).view(np.int32)
            least = min(least, np.int32(bits | rivals[i]) if rivals[i] else np.int32(bits & -2))
        keys[s] = least
