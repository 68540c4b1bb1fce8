"""Choosing a few features, with an honest score for the choice."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from texturekit._core.errors import InputError, check_choice, check_whole
from texturekit._core.parallel import using_jobs
from texturekit._core.progress import Progress, no_progress
from texturekit.learn.base import Training
from texturekit.learn.evaluation.scores import Record
from texturekit.learn.pipeline import Learner
from texturekit.learn.rows import as_training, join_twins
from texturekit.learn.selection.search import SCORERS, SEARCHES, Search
from texturekit.learn.splits import Protocol

MAX_SUBSETS = 100_000_000
MAX_SAMPLES = 5_000_000


@dataclass(frozen=True)
class Subset(Record):
    features: list[str]
    accuracy: float


@dataclass(frozen=True)
class Selection(Record):
    """`subsets` are best first. Their scores chose them, so they flatter; `held_out_accuracy` does not."""

    subsets: list[Subset]
    n_subsets: int
    held_out_accuracy: float | None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class SearchInterrupted(KeyboardInterrupt):
    """Ctrl-C during a search. `selection` has the best so far."""

    def __init__(self, selection: Selection) -> None:
        self.selection = selection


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
    ) -> Selection:
        check_whole("size", self.size, 1, data.X.shape[1])
        split = replace(data, groups=join_twins(data.X, data.groups)) if self.outer_folds else data
        folds = min(self.outer_folds, Protocol("leave-one-out").n_splits(split))

        def search(rows: Training, top: int, turn: int) -> Search:
            def advance(done: int, total: int) -> None:
                progress(turn * total + done, (1 + folds) * total)

            return Search(rows, self.size, self.search, self.classifier, top, self.samples, executor, advance)

        def result(held_out: float | None) -> Selection:
            names = data.names or ()
            best = [Subset([names[i] for i in columns], -loss / len(data.y)) for loss, columns in main.leaders]
            return Selection(best, main.scored, held_out)

        main = search(data, self.top, 0)
        try:
            self._start(main, folds, announce)
            main.run()
            right = 0
            for turn, trains in enumerate(Protocol("folds", folds).each(split) if folds else (), 1):
                inner = search(data.take(trains), 1, turn)
                inner.prepare()
                chosen = data.take_columns(inner.run()[0][1])
                predicted = Learner(self.classifier).fit(chosen.take(trains)).predict(chosen.X[~trains])
                right += int(np.sum(predicted == data.y[~trains]))
        except KeyboardInterrupt:
            raise SearchInterrupted(result(None)) from None
        return result(right / len(data.y) if folds else None)

    def _start(self, search: Search, folds: int, announce: Callable[[str], None] | None) -> None:
        refused = search.count > MAX_SUBSETS
        if not refused:
            search.prepare()
        if not (refused or announce):
            return
        count = f"{search.count:,}" if search.count < 10**15 else f"about 1e{math.log10(search.count):.0f}"
        subsets = f"{count} subsets of {self.size} from {search.data.X.shape[1]} features"
        duration = _duration(search.seconds() * (1 + 0.7 * folds))
        if refused:
            raise InputError(
                f"{subsets} would take about {duration}, and pass the limit of {MAX_SUBSETS:,}; "
                "use --search forward or --search random"
            )
        if announce:
            announce(f"scoring {subsets}{f', and again in {folds} outer folds' if folds else ''}: about {duration}")


def _duration(seconds: float) -> str:
    for unit, length in (("years", 31_557_600), ("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:,.0f} {unit}" if seconds < 1e15 else f"{seconds / length:.0e} {unit}"
    return "a second"


def select(
    X: Any,
    y: Any,
    *,
    size: int,
    search: str = "exhaustive",
    classifier: str = "nearest",
    top: int = 10,
    outer_folds: int = 5,
    samples: int = 10_000,
    groups: Any = None,
    seed: int = 0,
    jobs: int | None = None,
    executor: Executor | None = None,
) -> Selection:
    """Find the `top` subsets of `size` columns of `X`, by leave-one-out accuracy with "nearest" or "bayes".

    `search` is "exhaustive", "random" (`samples` subsets) or "forward" (floating). With `groups`, a whole
    group is left out at a time. The search is repeated inside `outer_folds` folds, 0 for none, to give a
    held-out accuracy. Of subsets that tie, the one with the lowest columns comes first.
    """
    selector = Selector(size, search, classifier, top, outer_folds, samples)
    with using_jobs(jobs):
        return selector.run(as_training(X, y, groups, seed, twins=False)[0], executor)
