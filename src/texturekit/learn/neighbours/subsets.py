"""Leave-one-out nearest neighbour over very many subsets of the features, by branch and bound.

A float32 screen, in which a row's own class wins every close call, bounds each subset's score from above. A subset is
dropped as soon as its bound falls out of the running, and the few that are left are scored exactly.
"""

import numpy as np

from texturekit.learn.base import Training, inverse_spread
from texturekit.learn.neighbours.boxes import count_correct
from texturekit.learn.neighbours.classifier import distance_factors, float32_error
from texturekit.learn.neighbours.screen import CANDIDATES, screen

# These say only which exact method is the quicker, as timed. None changes a result.
_LONG_SEARCH = 2000  # subsets
_FEW_ROWS = 2000
_MOST_BOXED_COLUMNS = 8  # with more, boxes are seldom far enough to be skipped
_ROWS_A_SUBSET = 300  # a run of subsets repays its pass over all rows if it has a subset for every this many
_QUERY_CHUNK = 128  # rows that are screened between two looks at the bounds
_PROBED_QUERIES = 32


class NearestSubsets:
    """Columns are standardised once, over the whole table."""

    def __init__(self, data: Training) -> None:
        self._columns = np.ascontiguousarray(data.X.T)
        self._scale = inverse_spread(data.X)
        self._y = data.y
        self._groups = data.groups
        self._queries = np.arange(len(data.y))  # in the order in which they are screened
        self._candidates = np.zeros((len(data.y), 0), np.int64)  # each row's neighbours on all columns

    def prepare(self, count: int, size: int) -> None:
        """Do what only pays before a long search."""
        width, n_rows = self._columns.shape
        if size < 3 or count < max(_LONG_SEARCH, n_rows // 4) or n_rows <= 4 * CANDIDATES:
            return
        X = self._columns.T
        distances = (left @ right for _, left, right in distance_factors(X, X, self._scale))
        self._candidates = np.vstack([np.argpartition(part, CANDIDATES)[:, :CANDIDATES].copy() for part in distances])
        # Hard rows go first, because errors are what rules a subset out. A few random subsets show which they are.
        n_trials = min(48, 200_000 // n_rows + 4)
        trials = np.argsort(np.random.default_rng(0).random((n_trials, width)))[:, :size].copy()
        errors_by_row = self._screen(trials, self._queries)[1]
        self._queries = np.argsort(-errors_by_row, kind="stable")

    def probe(self, subsets: np.ndarray) -> float:
        if not self._screening_pays(subsets):
            self._exactly(subsets[0])
            return 1 / len(subsets)
        queries = self._queries[:: max(len(self._y) // _PROBED_QUERIES, 1)].copy()
        self._screen(subsets, queries)
        return len(queries) / len(self._y)

    def best_of(self, subsets: np.ndarray, top: int, floor: int) -> np.ndarray:
        """How many rows each subset gets right. See `Scorer`."""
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
        """The most rows that each subset can get right, and the subsets for which that reaches `floor`."""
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
        """The screen passes over every row once for each run of subsets. Boxes skip rows, if columns are few."""
        n_rows = len(self._y)
        size = subsets.shape[1]
        if n_rows <= _FEW_ROWS or size > _MOST_BOXED_COLUMNS:
            return True
        n_runs = 1 + np.diff(subsets[:, :2], axis=0).any(axis=1).sum()
        return bool(self._candidates.size and size > 2 and len(subsets) / n_runs > n_rows / _ROWS_A_SUBSET)

    def _screen(self, subsets: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The errors that are certain, by subset and by query."""
        used, renumbered = np.unique(subsets, return_inverse=True)
        by_subset = np.zeros(len(subsets), np.int64)
        by_query = np.zeros(len(queries), np.int64)
        table = self._columns, self._scale, self._y, self._groups, self._candidates
        favour = np.float32(1 - float32_error(subsets.shape[1]))
        screen(*table, favour, used, renumbered.reshape(subsets.shape), queries, by_subset, by_query)
        return by_subset, by_query
