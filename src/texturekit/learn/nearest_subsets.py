"""Score very many subsets of the features with leave-one-out nearest neighbour, by branch and bound.

A quick screen in float32 gives an upper bound on each subset's score, as a row's own class wins every near tie in it.
A subset is dropped once its bound is too low. The few that remain are scored exactly, with a k-d tree.

References
----------
Friedman, Bentley and Finkel (1977). An algorithm for finding best matches in logarithmic expected time.
ACM Transactions on Mathematical Software 3(3).
"""

import math
from typing import Any

import numpy as np

from texturekit._core.jit import kernel, signed
from texturekit.learn.base import Training, inverse_spread
from texturekit.learn.nearest import UNDERFLOW, distance_factors, float32_error

# These say only which exact method is the quicker, as timed. None changes a result.
_LONG_SEARCH = 2000  # subsets
_FEW_ROWS = 2000
_MOST_BOXED_COLUMNS = 8  # with more, boxes are seldom far enough to be skipped
_ROWS_A_SUBSET = 300  # a run of subsets repays its pass over all rows if it has a subset for every this many
_QUERY_CHUNK = 128  # rows that are screened between two looks at the bounds
_PROBED_QUERIES = 32

_CANDIDATES = 64  # a row's nearest rows on all columns, which are likely to be near on a subset too
_LANES = 64  # rows are padded to this, so that no loop has a remainder
_FAR = np.float32(1e30)  # for padding, and for rows of the query's own group
_LONG_RUN = 4  # subsets that repay a run's filtering

_SHORTLISTS = (128, 192, 256, 384, 512, 768, 1024)  # the lengths that are tried, in whole lanes
_MOST_MISSED = 0.02  # the share of errors that a shortlist may miss. More would leave many subsets to the k-d tree

_BOX_ROWS = 32  # a box has from this many rows to twice as many: a few vector registers' worth


class NearestSubsets:
    """Scores subsets of the columns, which are standardised once, over the whole table."""

    def __init__(self, data: Training) -> None:
        self._columns = np.ascontiguousarray(data.X.T)
        self._scale = inverse_spread(data.X)
        self._y = data.y
        self._groups = data.groups
        self._queries = np.arange(len(data.y))  # in the order in which they are screened
        self._candidates = np.zeros((len(data.y), 0), np.int64)  # each row's neighbours on all columns
        self._shortlists = np.zeros((len(data.y), 0), np.int32)  # if any, the only rows that the screen compares

    def prepare(self, count: int, size: int) -> None:
        """Find each row's likely neighbours and put hard rows first, if the search is long enough to gain."""
        width, n_rows = self._columns.shape
        if size < 3 or count < max(_LONG_SEARCH, n_rows // 4) or n_rows <= 4 * _CANDIDATES:
            return
        self._candidates = self._nearest_rows(_CANDIDATES, own_class_first=False).astype(np.int64)
        # Hard rows go first, because errors are what rules a subset out. A few random subsets show which they are.
        n_trials = min(48, 200_000 // n_rows + 4)
        trials = np.argsort(np.random.default_rng(0).random((n_trials, width)))[:, :size].copy()
        errors_by_row = self._screen(trials, self._queries)[1]
        self._queries = np.argsort(-errors_by_row, kind="stable")
        self._choose_shortlists(trials, errors_by_row)

    def _nearest_rows(self, count: int, own_class_first: bool) -> np.ndarray:
        """Return each row's nearest rows on all columns, in order."""
        X = self._columns.T
        nearest = np.empty((len(X), count), np.int32)
        for block, left, right in distance_factors(X, X, self._scale):
            distances = left @ right
            if own_class_first:
                distances[self._y[block, None] == self._y] = -np.inf
            rows = distances.argpartition(count)[:, :count]
            nearest[block] = np.take_along_axis(rows, np.take_along_axis(distances, rows, 1).argsort(), 1)
        return nearest

    def _choose_shortlists(self, trials: np.ndarray, errors_by_row: np.ndarray) -> None:
        """Keep the shortest lists that show nearly all the trials' errors, if there are such.

        A row's shortlist has its whole class, and then its nearest rivals. Any rival that is nearer than the whole
        class proves an error. So a shortlist can miss errors, but the bounds still hold.
        """
        largest_class = np.bincount(self._y).max()
        lengths = [length for length in _SHORTLISTS if largest_class < length <= len(self._y) // 3]
        if not lengths:
            return
        nearest = self._nearest_rows(lengths[-1], own_class_first=True)
        sample = self._queries[:: max(len(self._y) // 500, 1)].copy()
        for length in lengths:
            self._shortlists = nearest[:, :length].copy()
            if self._screen(trials, sample)[1].sum() >= (1 - _MOST_MISSED) * errors_by_row[sample].sum():
                return
        self._shortlists = nearest[:, :0].copy()

    def probe(self, subsets: np.ndarray) -> float:
        if not self._screening_pays(subsets):
            self._exactly(subsets[0])
            return 1 / len(subsets)
        queries = self._queries[:: max(len(self._y) // _PROBED_QUERIES, 1)].copy()
        self._screen(subsets, queries)
        return len(queries) / len(self._y)

    def best_of(self, subsets: np.ndarray, top: int, floor: int) -> np.ndarray:
        """Count the rows that each subset gets right. See `Scorer`."""
        bounds, live = self._upper_bounds(subsets, floor)
        correct = np.full(len(subsets), -1)
        leaders: list[tuple[int, list[int]]] = []
        ordered = np.sort(subsets, axis=1)
        for subset in live[np.lexsort((*ordered[live].T[::-1], -bounds[live]))]:
            columns = ordered[subset].tolist()
            if len(leaders) == top and (-bounds[subset], columns) > leaders[-1]:
                break
            correct[subset] = self._exactly(ordered[subset])
            leaders = sorted([*leaders, (-correct[subset], columns)])[:top]
        return correct

    def _upper_bounds(self, subsets: np.ndarray, floor: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the most rows that each subset can get right, and the subsets for which that reaches `floor`."""
        bounds = np.full(len(subsets), len(self._y))
        live = np.arange(len(subsets))
        if not self._screening_pays(subsets):
            return bounds, live
        for start in range(0, len(self._y), _QUERY_CHUNK):
            bounds[live] -= self._screen(subsets[live], self._queries[start : start + _QUERY_CHUNK])[0]
            live = live[bounds[live] >= floor]
            if not live.size:
                break
        return bounds, live

    def _exactly(self, subset: np.ndarray) -> int:
        return count_correct(self._columns[subset], self._scale[subset], self._y, self._groups)

    def _screening_pays(self, subsets: np.ndarray) -> bool:
        """Say whether the screen beats the k-d tree, which skips most rows if the columns are few."""
        n_rows = len(self._y)
        size = subsets.shape[1]
        if n_rows <= _FEW_ROWS or size > _MOST_BOXED_COLUMNS:
            return True
        if self._shortlists.size:
            return True
        n_runs = 1 + np.diff(subsets[:, :2], axis=0).any(axis=1).sum()
        return bool(self._candidates.size and size > 2 and len(subsets) / n_runs > n_rows / _ROWS_A_SUBSET)

    def _screen(self, subsets: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the number of certain errors, by subset and by query."""
        used, renumbered = np.unique(subsets, return_inverse=True)
        by_subset = np.zeros(len(subsets), np.int64)
        by_query = np.zeros(len(queries), np.int64)
        table = self._columns, self._scale, self._y, self._groups
        favour = np.float32(1 - float32_error(subsets.shape[1]))
        task: tuple[Any, ...] = favour, used, renumbered.reshape(subsets.shape), queries, by_subset, by_query
        if self._shortlists.size:
            _count_shortlisted_errors(*table, self._shortlists, *task)
        else:
            _count_certain_errors(*table, self._candidates, *task)
        return by_subset, by_query


@kernel
def _count_certain_errors(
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
    """Screen the subsets: count the queries whose nearest row is certainly a rival, a row of another class.

    distance = Σ ((row − query) × scale)², times `favour` for a row of the query's class

    A row's key is the bits of its float32 distance, which sort as the numbers do, with the lowest bit set for a rival.
    So the least key gives the answer, in one vector loop. `subsets` index `used`, which indexes `columns`.

    Subsets that share their first two features form a run. In a long run, the query's candidates bound the distance
    to its neighbour, and only the rows that those two features leave within the bound are compared.
    """
    n_rows = y.size
    count, size = subsets.shape
    padded = (n_rows + _LANES - 1) // _LANES * _LANES
    # Each feature's squared gaps to the query, and which rows are rivals: for all rows, its candidates, and survivors.
    squares = np.full((used.size, padded), _FAR, np.float32)
    rivals = np.ones(padded, np.int32)
    near_squares = np.empty((used.size, _CANDIDATES), np.float32)
    near_rivals = np.empty(_CANDIDATES, np.int32)
    kept_squares = np.empty((used.size, padded), np.float32)
    kept_rivals = np.empty(padded, np.int32)
    survivors = np.empty(padded + _LANES, np.int64)
    partial = np.zeros((size, padded + _LANES), np.float32)
    rows = np.arange(n_rows).astype(np.int32)
    keys = np.empty(count, np.int32)
    run_ends, run_lowest = _runs(subsets, used.size)

    for position, query in enumerate(queries):
        _square_gaps(columns, scale, y, groups, favour, used, query, rows, squares, rivals)
        _gather(squares, rivals, candidates[query], 0, used.size, near_squares, near_rivals)

        start = done = 0
        while start < count:
            end = run_ends[start]
            if candidates.shape[1] and end - start >= _LONG_RUN:
                _least_keys(squares, rivals, padded, subsets[done:start], partial, keys[done:start])
                done = end
                run = subsets[start:end]
                run_keys = keys[start:end]
                _least_keys(near_squares, near_rivals, _CANDIDATES, run, partial, run_keys)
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
def _count_shortlisted_errors(
    columns: np.ndarray,
    scale: np.ndarray,
    y: np.ndarray,
    groups: np.ndarray,
    shortlists: np.ndarray,
    favour: np.float32,
    used: np.ndarray,
    subsets: np.ndarray,
    queries: np.ndarray,
    by_subset: np.ndarray,
    by_query: np.ndarray,
) -> None:
    """Count errors as `_count_certain_errors` does, among the rows of each query's shortlist alone."""
    length = shortlists.shape[1]
    squares = _zeros_on_cache_lines(used.size, length)
    partial = _zeros_on_cache_lines(subsets.shape[1], length)
    rivals = _zeros_on_cache_lines(1, length)[0].view(np.int32)
    keys = np.empty(len(subsets), np.int32)
    for position, query in enumerate(queries):
        _square_gaps(columns, scale, y, groups, favour, used, query, shortlists[query], squares, rivals)
        _least_keys(squares, rivals, length, subsets, partial, keys)
        errors = 0
        for subset in range(keys.size):
            by_subset[subset] += keys[subset] & 1
            errors += keys[subset] & 1
        by_query[position] = errors


@kernel
def _zeros_on_cache_lines(height: int, length: int) -> np.ndarray:
    """Return float32 zeros that start at a multiple of 64 bytes, as a load across two cache lines costs double."""
    spare = np.zeros(height * length + 16, np.float32)
    start = 16 - signed(spare.ctypes.data) % 64 // 4
    return spare[start : start + height * length].reshape(height, length)


@kernel
def _square_gaps(
    columns: np.ndarray,
    scale: np.ndarray,
    y: np.ndarray,
    groups: np.ndarray,
    favour: np.float32,
    used: np.ndarray,
    query: int,
    rows: np.ndarray,
    squares: np.ndarray,
    rivals: np.ndarray,
) -> None:
    """Write each used feature's share of the distance from the query to `rows`, and which of them are rivals."""
    weights = np.empty(rows.size, np.float32)
    penalties = np.empty(rows.size, np.float32)
    for i, row in enumerate(rows):
        rivals[i] = y[row] != y[query]
        weights[i] = np.float32(1) if y[row] != y[query] else favour
        penalties[i] = _FAR if groups[row] == groups[query] else np.float32(UNDERFLOW) * rivals[i]
    gathered = np.empty(rows.size)
    for feature in range(used.size):
        column = columns[used[feature]]
        factor = scale[used[feature]]
        origin = column[query]
        if rows.size < y.size:
            for i in range(rows.size):
                gathered[i] = column[np.uint32(rows[i])]
            column = gathered
        for i in range(rows.size):
            gap = np.float32((column[i] - origin) * factor)
            squares[feature, i] = gap * gap * weights[i] + penalties[i]


@kernel
def _runs(subsets: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each subset, where its run ends, and the lowest feature that the rest of the run adds."""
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
    """Write each subset's least key. A subset reuses the sums of the leading features of the one before it."""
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


def count_correct(columns: np.ndarray, scale: np.ndarray, y: np.ndarray, groups: np.ndarray) -> int:
    """Count the rows whose nearest row in another group has their class. `columns` is (feature, row)."""
    rows = _rows_in_boxes(columns[scale > 0] if scale.any() else columns)
    boxes = np.ascontiguousarray(columns.take(rows, axis=1).swapaxes(0, 1))
    lows = np.ascontiguousarray(boxes.min(axis=2).T)
    highs = np.ascontiguousarray(boxes.max(axis=2).T)
    neighbours = np.empty(len(y), np.int64)
    _search_boxes(boxes, lows, highs, scale, rows, groups[rows], neighbours)
    return int(np.count_nonzero(y[neighbours] == y))


def _rows_in_boxes(columns: np.ndarray) -> np.ndarray:
    """Return the rows in each box, a leaf of a k-d tree. Boxes are halved at the median of each column in turn."""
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
def _search_boxes(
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
