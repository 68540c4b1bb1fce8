"""Turkova and Gaidel: autocorrelation features, nearest neighbour, and a search for the best few."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from texturekit._core.columns import Column
from texturekit._core.progress import Progress, no_progress
from texturekit.dataset.samples import Samples
from texturekit.features.settings import Settings
from texturekit.learn.base import Training
from texturekit.report.tables import TextTable, percent
from texturekit.selection.selector import Selector

N_FEATURES = 30
CAVEAT = (
    "The paper's figures are for the full Kylberg set (28 classes of 160 images), and its 90.11 % has not been "
    "reproduced with texturekit. If you have that set, with a folder for each class, run: "
    "texturekit reproduce correlative KYLBERG_FOLDER"
)


@dataclass(frozen=True)
class NumberedSubset:
    """A subset and its accuracy. Features go by the paper's numbers, 0 to 29."""

    features: tuple[int, ...]
    accuracy: float


@dataclass(frozen=True)
class Experiment:
    table: int
    search: str
    size: int
    n_subsets: int
    seconds: float
    best: list[NumberedSubset]
    paper: list[NumberedSubset]


def _published(*rows: tuple[Sequence[int], float]) -> list[NumberedSubset]:
    return [NumberedSubset(tuple(features), round(percent / 100, 4)) for features, percent in rows]


_GROUPS = _published((range(30), 86.93), (range(25), 69.82), (range(25, 30), 53.19))
_SINGLES = _published(([4], 44.02), ([0], 35.09), ([5], 32.54), ([9], 30.84), ([24], 30.22))
_TRIPLES = _published(([4, 14, 19], 77.05), ([3, 4, 19], 76.38), ([4, 19, 29], 76.38))
_FOURS = _published(([4, 14, 28, 29], 82.77), ([4, 14, 19, 25], 82.59), ([4, 19, 26, 29], 82.59))
_FIVES = _published(([0, 2, 3, 25, 29], 90.11), ([0, 2, 3, 25, 27], 89.69), ([0, 2, 3, 4, 29], 89.22))


def own_columns(samples: Samples) -> Samples:
    """Return the paper's 30 features. Any table of 30 columns is taken to be in the paper's order."""
    return samples if len(samples.columns) == N_FEATURES else samples.only(Settings.of("correlative").names)


def reproduce(data: Training, samples: int, progress: Progress = no_progress) -> list[Experiment]:
    """Rerun the paper's Tables 2 to 5. It only sampled subsets of four and five; here they are all tried too."""
    every = tuple(range(N_FEATURES))
    plan = [(2, "fixed", group.features, len(group.features), [group]) for group in _GROUPS]
    plan += [(3, "exhaustive", every, 1, _SINGLES), (4, "exhaustive", every, 3, _TRIPLES)]
    plan += [
        (5, search, every, size, paper)
        for size, paper in ((4, _FOURS), (5, _FIVES))
        for search in ("random", "exhaustive")
    ]
    experiments = []
    for done, (table, search, pool, size, paper) in enumerate(plan):
        progress(done, len(plan))
        rows = replace(data, X=data.X.take(pool, axis=1), columns=tuple(Column(str(number)) for number in pool))
        selector = Selector(size, "random" if search == "random" else "exhaustive", "nearest", len(paper), 0, samples)
        if not done:
            selector.run(rows)  # compiles, outside the timing
        start = time.perf_counter()
        found = selector.run(rows)
        best = [NumberedSubset(tuple(map(int, subset.features)), subset.accuracy) for subset in found.subsets]
        experiments.append(Experiment(table, search, size, found.n_subsets, time.perf_counter() - start, best, paper))
    progress(len(plan), len(plan))
    return experiments


def correlative_tables(experiments: Sequence[Experiment]) -> list[TextTable]:
    def cells(scored: NumberedSubset | None) -> list[str]:
        if scored is None:
            return ["", ""]
        numbers = scored.features
        return [
            f"{numbers[0]}-{numbers[-1]}" if len(numbers) > 5 else ", ".join(map(str, numbers)),
            percent(scored.accuracy),
        ]

    titles = {2: "groups of features", 3: "single features", 4: "all triples", 5: "four and five features"}
    rows: dict[int, list[list[str]]] = {table: [] for table in titles}
    for one in experiments:
        for rank, (ours, paper) in enumerate(zip_longest(one.best, one.paper)):
            search = ["", "", ""] if rank else [one.search, f"{one.n_subsets:,}", f"{one.seconds:.2f}"]
            rows[one.table].append([*search, *cells(ours), *cells(paper)])
    header = ["Search", ">Subsets", ">Seconds", "Features", ">Leave-one-out %", "Paper's features", ">Paper, Kylberg %"]
    return [TextTable(f"Table {table}: {title}", header, rows[table]) for table, title in titles.items()]
