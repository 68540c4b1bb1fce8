"""Ways to walk the subsets of the features, keeping only the best."""

import math
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, combinations, islice
from typing import Protocol

import numpy as np

from texturekit._core.parallel import job_count, ordered_map, spans
from texturekit._core.progress import Progress, no_progress
from texturekit.learn.base import Training
from texturekit.learn.bayes.held_out import HeldOutBayes
from texturekit.learn.neighbours.subsets import NearestSubsets
from texturekit.learn.pipeline import Imputer

SEARCHES = ("exhaustive", "random", "forward")
Ranked = list[tuple[int, tuple[int, ...]]]
"""Minus the rows right, and the sorted columns: so the best sorts first, and the lowest columns win a tie."""


class Scorer(Protocol):
    def prepare(self, count: int, size: int) -> None: ...

    def probe(
        self,
        subsets: np.ndarray,
    ) -> float:
        """Do a little of the work of `best_of`, to be timed, and return its share of the whole."""

    def best_of(self, subsets: np.ndarray, top: int, floor: int) -> np.ndarray:
        """Leave-one-out rows right. It may be -1 for a subset below `floor`, or outside the best `top`."""


SCORERS: dict[str, type[NearestSubsets | HeldOutBayes]] = {"nearest": NearestSubsets, "bayes": HeldOutBayes}


@dataclass
class Search:
    """`leaders` and `scored` hold what has been found so far, also after an interrupt."""

    data: Training
    size: int
    method: str
    classifier: str
    top: int
    samples: int
    executor: Executor | None = None
    progress: Progress = no_progress
    leaders: Ranked = field(default_factory=list)
    scored: int = 0

    def __post_init__(self) -> None:
        self._width = self.data.X.shape[1]
        filled = replace(self.data, X=Imputer.fit(self.data.X).apply(self.data.X))
        self._scorer: Scorer = SCORERS[self.classifier](filled)
        self._block = int(np.clip(2**26 // len(self.data.y), 64, 2**14))

    @property
    def count(self) -> int:
        """For a forward search, the steps forward alone."""
        if self.method == "forward":
            return sum(self._width - step for step in range(self.size))
        every = math.comb(self._width, self.size)
        return every if self.method == "exhaustive" else min(every, self.samples)

    def prepare(self) -> None:
        self._scorer.prepare(0 if self.method == "forward" else self.count, self.size)

    def seconds(self) -> float:
        """A rough estimate."""
        sample = next(self._blocks(min(self._block, 4096)))
        self._scorer.probe(sample)  # compiles
        start = time.perf_counter()
        share = self._scorer.probe(sample)
        each = (time.perf_counter() - start) / share / len(sample)
        return each * min(self.count, 10**100) / job_count()

    def run(self) -> Ranked:
        if self.method == "forward":
            self._float_forward()
        else:
            # Later blocks profit from the score that earlier ones reach.
            self._rank(
                self._blocks(min(self._block, max(self.count // (4 * job_count()), 512))), self.leaders, self.top
            )
        return self.leaders

    def _rank(self, blocks: Iterable[np.ndarray], leaders: Ranked, top: int) -> Ranked:
        """Add to `leaders` in place. Each block starts from the score that it now takes to get in."""
        tasks = ((block, -leaders[-1][0] if len(leaders) == top else 0) for block in blocks)
        for count, found in ordered_map(partial(_best_in_block, self._scorer, top), tasks, self.executor):
            leaders[:] = sorted({*leaders, *found})[:top]
            self.scored += count
            self.progress(min(self.scored, self.count), self.count)
        return leaders

    def _blocks(self, block: int) -> Iterator[np.ndarray]:
        sampled = self.method == "random" and self.count < math.comb(self._width, self.size)
        return self._sampled(block) if sampled else self._every(block)

    def _every(self, block: int) -> Iterator[np.ndarray]:
        subsets = combinations(range(self._width), self.size)
        while (flat := np.fromiter(chain.from_iterable(islice(subsets, block)), np.int64)).size:
            yield flat.reshape(-1, self.size)

    def _sampled(self, block: int) -> Iterator[np.ndarray]:
        """Distinct subsets, in order, so that neighbours share their leading features."""
        rng = np.random.default_rng(self.data.seed)
        drawn = np.empty((0, self.size), np.int64)
        while len(drawn) < self.count:
            more = np.empty((max(self.count, 64), self.size), np.int64)
            for k, top in enumerate(range(self._width - self.size, self._width)):  # Floyd's sampling
                pick = rng.integers(top + 1, size=len(more))
                more[:, k] = np.where((more[:, :k] == pick[:, None]).any(axis=1), top, pick)
            drawn = np.unique(np.vstack([drawn, np.sort(more, axis=1)]), axis=0)
        drawn = drawn[np.sort(rng.permutation(len(drawn))[: self.count])]
        return (drawn[part] for part in spans(len(drawn), block))

    def _float_forward(self) -> None:
        """Add the best feature, then drop features for as long as that beats the best of the smaller size."""
        best: dict[int, int] = {}
        chosen: tuple[int, ...] = ()
        while len(chosen) < self.size:
            loss, chosen = self._step([(*chosen, f) for f in range(self._width) if f not in chosen])
            best[len(chosen)] = min(loss, best.get(len(chosen), 0))
            while len(chosen) > 2:
                loss, smaller = self._step(list(combinations(chosen, len(chosen) - 1)))
                if loss >= best[len(smaller)]:
                    break
                best[len(smaller)], chosen = loss, smaller

    def _step(self, candidates: list[tuple[int, ...]]) -> tuple[int, tuple[int, ...]]:
        subsets, full = np.array(candidates), len(candidates[0]) == self.size
        blocks = (subsets[part] for part in spans(len(subsets), -(-len(subsets) // job_count())))
        ranked = self._rank(blocks, [], self.top if full else 1)
        if full:
            self.leaders = sorted({*self.leaders, *ranked})[: self.top]
        return ranked[0]


def _best_in_block(scorer: Scorer, top: int, task: tuple[np.ndarray, int]) -> tuple[int, Ranked]:
    subsets, floor = task
    correct, ordered = scorer.best_of(subsets, top, floor), np.sort(subsets, axis=1)
    best = np.lexsort((*ordered.T[::-1], -correct))[:top]
    return len(subsets), [(-int(correct[s]), tuple(ordered[s].tolist())) for s in best if correct[s] >= 0]
