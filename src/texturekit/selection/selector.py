"""Choosing a few features, with an honest score for the choice."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from texturekit._core.errors import InputError, check_choice, check_whole
from texturekit._core.progress import Progress, no_progress
from texturekit.learn.base import Training, check_class_count
from texturekit.learn.evaluation import refit
from texturekit.learn.pipeline import Learner
from texturekit.learn.scores import Record
from texturekit.learn.splits import Protocol, Split
from texturekit.selection.search import SCORERS, SEARCHES, Search

MAX_SUBSETS = 100_000_000  # hours, on a table of a few thousand rows
MAX_SAMPLES = 5_000_000  # they are all held, to be sure that none repeats
_FOLD_COST = 0.7  # of a search on all rows: an outer fold has four fifths of them
_UNITS_OF_TIME = {"years": 31_557_600, "days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}


@dataclass(frozen=True)
class Subset(Record):
    features: list[str]
    accuracy: float


class Ranking(NamedTuple):
    """`subsets` are best first. Their scores chose them, so they flatter; `held_out_accuracy` does not."""

    subsets: list[Subset]
    n_subsets: int
    held_out_accuracy: float | None


class SearchInterrupted(KeyboardInterrupt):
    """Ctrl-C during a search. `selection` has the best so far."""

    def __init__(self, selection: Ranking) -> None:
        self.selection: Any = selection


@dataclass(frozen=True)
class Selector:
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
        """With a `fixed` split, the search sees its training side, and the best subset is scored on its test side."""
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
        """Whether the best subset of a finished search gets each tested item right."""
        predictions = refit(data.take_columns(search.leaders[0].columns), Learner(self.classifier), split)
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
    subsets = [Subset([names[i] for i in leader.columns], -leader.loss / n_rows) for leader in search.leaders]
    return Ranking(subsets, search.scored, held_out_accuracy)


def _extent(search: Search) -> str:
    count = f"{search.count:,}" if search.count < 10**15 else f"about 1e{math.log10(search.count):.0f}"
    return f"{count} subsets of {search.size} from {search.data.X.shape[1]} features"


def _duration(search: Search, folds: int) -> str:
    seconds = search.seconds() * (1 + _FOLD_COST * folds)
    for unit, length in _UNITS_OF_TIME.items():
        if seconds >= 1.5 * length:  # so that it rounds to 2 or more, and the plural fits
            return f"{seconds / length:,.0f} {unit}" if seconds < 1e15 else f"{seconds / length:.0e} {unit}"
    return "a second"
