"""Searching subsets of the features for the best few, with a held-out score for the choice."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, combinations, islice
from typing import Any, NamedTuple

import numpy as np

from texturekit._core.errors import InputError, check_choice, check_whole
from texturekit._core.parallel import job_count, ordered_map, spans
from texturekit._core.progress import Progress, no_progress
from texturekit.learn.base import Training, check_class_count
from texturekit.learn.bayes import HeldOutBayes
from texturekit.learn.evaluation import refit
from texturekit.learn.nearest_subsets import NearestSubsets
from texturekit.learn.pipeline import Imputer, Learner
from texturekit.learn.scores import Record
from texturekit.learn.splits import Protocol, Split

SEARCHES = ("exhaustive", "random", "forward")

_BLOCK_WORK = 2**26  # subsets × rows in one task: long enough to repay it, short enough for Ctrl-C
_BLOCK_LIMITS = (64, 2**14)  # subsets
_LEAST_SHARED_BLOCK = 512  # a short search is cut into a few blocks for each thread, but none smaller than this
_PROBED_SUBSETS = 4096

MAX_SUBSETS = 100_000_000  # hours, on a table of a few thousand rows
MAX_SAMPLES = 5_000_000  # they are all held, to be sure that none repeats
_FOLD_COST = 0.7  # of a search on all rows: an outer fold has four fifths of them
_SECONDS_IN = {"years": 31_557_600, "days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}

SEARCH_PARAMETERS = """
search : {"exhaustive", "random", "forward"}, default "exhaustive"
    Try every subset, `samples` distinct ones, or add the best feature in turn and drop any that no longer helps.
classifier : {"nearest", "bayes"}, default "nearest"
    What judges a subset, by leave-one-out accuracy.
top : int, default 10
    How many subsets to keep.
samples : int, default 10000
    How many subsets a random search tries.
"""


class _Candidate(NamedTuple):
    """A scored subset. The best sorts first, and the lowest columns win a tie."""

    loss: int  # minus the rows that it gets right
    columns: tuple[int, ...]  # sorted


Scorer = NearestSubsets | HeldOutBayes
SCORERS: dict[str, type[Scorer]] = {"nearest": NearestSubsets, "bayes": HeldOutBayes}


@dataclass
class Search:
    """One search, scored by leave-one-out accuracy. `best` and `scored` hold its state, also after an interrupt."""

    data: Training
    size: int
    method: str
    classifier: str
    top: int
    samples: int
    executor: Executor | None = None
    progress: Progress = no_progress
    best: list[_Candidate] = field(default_factory=list)
    scored: int = 0

    def __post_init__(self) -> None:
        self._width = self.data.X.shape[1]
        filled = replace(self.data, X=Imputer.fit(self.data.X).apply(self.data.X))
        self._scorer: Scorer = SCORERS[self.classifier](filled)
        self._block_size = int(np.clip(_BLOCK_WORK // len(self.data.y), *_BLOCK_LIMITS))

    @property
    def count(self) -> int:
        """The subsets to score. For a forward search, the steps forward alone."""
        if self.method == "forward":
            return sum(self._width - step for step in range(self.size))
        every = math.comb(self._width, self.size)
        return every if self.method == "exhaustive" else min(every, self.samples)

    def prepare(self) -> None:
        self._scorer.prepare(0 if self.method == "forward" else self.count, self.size)

    def seconds(self) -> float:
        """Estimate roughly how long the search will take."""
        sample = next(self._blocks(min(self._block_size, _PROBED_SUBSETS)))
        self._scorer.probe(sample)  # compiles
        start = time.perf_counter()
        share = self._scorer.probe(sample)
        each = (time.perf_counter() - start) / share / len(sample)
        return each * min(self.count, 10**100) / job_count()  # a larger count would not fit a float

    def run(self) -> None:
        if self.method == "forward":
            self._floating_forward()
            return
        # Later blocks profit from the score that earlier ones reach.
        shared = max(self.count // (4 * job_count()), _LEAST_SHARED_BLOCK)
        self._rank(self._blocks(min(self._block_size, shared)), self.best, self.top)

    def _rank(self, blocks: Iterable[np.ndarray], best: list[_Candidate], top: int) -> None:
        """Add to `best` in place. Each block starts from the score that it now takes to get in."""
        tasks = ((block, -best[-1].loss if len(best) == top else 0) for block in blocks)
        for count, found in ordered_map(partial(_best_in_block, self._scorer, top), tasks, self.executor):
            best[:] = sorted({*best, *found})[:top]
            self.scored += count
            self.progress(min(self.scored, self.count), self.count)

    def _blocks(self, block_size: int) -> Iterator[np.ndarray]:
        sampled = self.method == "random" and self.count < math.comb(self._width, self.size)
        return self._sampled(block_size) if sampled else self._every(block_size)

    def _every(self, block_size: int) -> Iterator[np.ndarray]:
        subsets = combinations(range(self._width), self.size)
        while True:
            flat = np.fromiter(chain.from_iterable(islice(subsets, block_size)), np.int64)
            if not flat.size:
                return
            yield flat.reshape(-1, self.size)

    def _sampled(self, block_size: int) -> Iterator[np.ndarray]:
        """Yield distinct random subsets in sorted order, so that neighbours share their leading features."""
        rng = np.random.default_rng(self.data.seed)
        drawn = np.empty((0, self.size), np.int64)
        while len(drawn) < self.count:
            more = _draw_subsets(rng, max(self.count, 64), self.size, self._width)
            drawn = np.unique(np.vstack([drawn, more]), axis=0)
        drawn = drawn[np.sort(rng.permutation(len(drawn))[: self.count])]
        return (drawn[part] for part in spans(len(drawn), block_size))

    def _floating_forward(self) -> None:
        """Run sequential floating forward selection (SFFS).

        Add the best feature. Then drop features for as long as that beats the best subset of the smaller size.

        References
        ----------
        Pudil, Novovičová and Kittler (1994), Floating search methods in feature selection. Pattern Recognition
        Letters 15(11).
        """
        least_loss: dict[int, int] = {}  # by size
        chosen: tuple[int, ...] = ()
        while len(chosen) < self.size:
            larger = self._best_of([(*chosen, column) for column in range(self._width) if column not in chosen])
            chosen = larger.columns
            least_loss[len(chosen)] = min(larger.loss, least_loss.get(len(chosen), 0))
            while len(chosen) > 2:
                smaller = self._best_of(list(combinations(chosen, len(chosen) - 1)))
                if smaller.loss >= least_loss[len(smaller.columns)]:
                    break
                chosen = smaller.columns
                least_loss[len(chosen)] = smaller.loss

    def _best_of(self, candidates: list[tuple[int, ...]]) -> _Candidate:
        """Return the best of some subsets. Those of the full size also compete for `best`."""
        subsets = np.array(candidates)
        is_full = len(candidates[0]) == self.size
        blocks = (subsets[part] for part in spans(len(subsets), math.ceil(len(subsets) / job_count())))
        ranked: list[_Candidate] = []
        self._rank(blocks, ranked, self.top if is_full else 1)
        if is_full:
            self.best = sorted({*self.best, *ranked})[: self.top]
        return ranked[0]


def _draw_subsets(rng: np.random.Generator, count: int, size: int, width: int) -> np.ndarray:
    """Draw random subsets by Floyd's algorithm.

    References
    ----------
    Bentley and Floyd (1987), A sample of brilliance. Communications of the ACM 30(9).
    """
    subsets = np.empty((count, size), np.int64)
    for place, highest in enumerate(range(width - size, width)):
        pick = rng.integers(highest + 1, size=count)
        is_repeat = (subsets[:, :place] == pick[:, None]).any(axis=1)
        subsets[:, place] = np.where(is_repeat, highest, pick)
    return np.sort(subsets, axis=1)


def _best_in_block(scorer: Scorer, top: int, task: tuple[np.ndarray, int]) -> tuple[int, list[_Candidate]]:
    subsets, floor = task
    correct = scorer.best_of(subsets, top, floor)
    ordered = np.sort(subsets, axis=1)
    order = np.lexsort((*ordered.T[::-1], -correct))[:top]
    return len(subsets), [_Candidate(-int(correct[i]), tuple(ordered[i].tolist())) for i in order if correct[i] >= 0]


@dataclass(frozen=True)
class Subset(Record):
    features: list[str]
    accuracy: float


class Ranking(NamedTuple):
    """Subsets, best first. Their scores chose them, and so are too high; `held_out_accuracy` is not."""

    subsets: list[Subset]
    n_subsets: int
    held_out_accuracy: float | None


class SearchInterrupted(KeyboardInterrupt):
    """Ctrl-C during a search. `selection` has the best so far."""

    def __init__(self, selection: Ranking) -> None:
        self.selection: Any = selection


@dataclass(frozen=True)
class Selector:
    """The settings of a search for the best `size` features."""

    size: int
    search: str = "exhaustive"
    classifier: str = "nearest"
    top: int = 10
    outer_folds: int = 5
    samples: int = 10_000

    def __post_init__(self) -> None:
        check_choice("search", self.search, SEARCHES)
        check_choice("classifier for a search", self.classifier, SCORERS)
        check_whole("size", self.size, 1)
        check_whole("top", self.top, 1)
        check_whole("samples", self.samples, 1, MAX_SAMPLES)
        if self.outer_folds != 0:
            check_whole("outer_folds, unless it is 0,", self.outer_folds, 2)

    def run(
        self,
        data: Training,
        executor: Executor | None = None,
        progress: Progress = no_progress,
        announce: Callable[[str], None] | None = None,
        fixed: Split | None = None,
    ) -> Ranking:
        """Search, and score the choice by nested cross-validation.

        With a `fixed` split, the search sees its training side, and the best subset is scored on its test side.
        """
        check_whole("size", self.size, 1, data.X.shape[1])
        check_class_count(data.n_classes)
        searched = data if fixed is None else data.take(fixed.train)
        n_groups = Protocol("leave-one-out").n_splits(searched)
        folds = min(self.outer_folds, n_groups) if fixed is None else 0

        def search(rows: Training, top: int, turn: int) -> Search:
            def advance(done: int, total: int) -> None:
                progress(turn * total + done, (1 + folds) * total)

            return Search(rows, self.size, self.search, self.classifier, top, self.samples, executor, advance)

        main = search(searched, self.top, 0)
        hits = []
        try:
            self._start(main, folds, announce)
            main.run()
            if fixed is not None:
                hits.append(self._hits(data, main, fixed))
            for turn, split in enumerate(Protocol("folds", folds).pairs(data) if folds else (), 1):
                inner = search(data.take(split.train), 1, turn)
                inner.prepare()
                inner.run()
                hits.append(self._hits(data, inner, split))
        except KeyboardInterrupt:
            raise SearchInterrupted(_ranking(main, None)) from None
        return _ranking(main, float(np.concatenate(hits).mean()) if hits else None)

    def _hits(self, data: Training, search: Search, split: Split) -> np.ndarray:
        """Tell, for each tested item, whether the best subset of a finished search gets it right."""
        predictions = refit(data.take_columns(search.best[0].columns), Learner(self.classifier), split)
        return predictions.predicted == data.y[predictions.row]

    def _start(self, search: Search, folds: int, announce: Callable[[str], None] | None) -> None:
        """Refuse a search that is too long, and say how long any other will take."""
        if search.count > MAX_SUBSETS:
            raise InputError(
                f"{_extent(search)} would take about {_duration(search, folds)}, and pass the limit of "
                f"{MAX_SUBSETS:,}; use --search forward or --search random"
            )
        search.prepare()
        if announce:
            again = f", and again in {folds} outer folds" if folds else ""
            announce(f"scoring {_extent(search)}{again}: about {_duration(search, folds)}")


def _ranking(search: Search, held_out_accuracy: float | None) -> Ranking:
    names = search.data.names
    n_rows = len(search.data.y)
    subsets = [Subset([names[i] for i in candidate.columns], -candidate.loss / n_rows) for candidate in search.best]
    return Ranking(subsets, search.scored, held_out_accuracy)


def _extent(search: Search) -> str:
    count = f"{search.count:,}" if search.count < 10**15 else f"about 1e{math.log10(search.count):.0f}"
    return f"{count} subsets of {search.size} from {search.data.X.shape[1]} features"


def _duration(search: Search, folds: int) -> str:
    seconds = search.seconds() * (1 + _FOLD_COST * folds)
    for unit, length in _SECONDS_IN.items():
        if seconds >= 1.5 * length:  # so that it rounds to 2 or more, and the plural fits
            return f"{seconds / length:,.0f} {unit}" if seconds < 1e15 else f"{seconds / length:.0e} {unit}"
    return "a second"
