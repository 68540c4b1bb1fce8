"""Train and test splits that keep each group whole and each class in proportion."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from texturekit._core.errors import InputError, check_whole
from texturekit._core.jit import kernel
from texturekit._core.parallel import spans
from texturekit.learn.base import Training

DEFAULT_FOLDS = 5
DEFAULT_SPLITS = 20
DEFAULT_TRAIN = 0.4


@dataclass(frozen=True)
class Protocol:
    """`kind` is "splits", "folds" or "leave-one-out". Folds with no `count` are five, or one for each group."""

    kind: str
    count: int | None = None
    train: float = DEFAULT_TRAIN
    stratified: bool = True

    @classmethod
    def of(
        cls,
        splits: int | None = None,
        train: float | None = None,
        folds: int | None = None,
        leave_one_out: bool = False,
        stratified: bool = True,
    ) -> Self:
        random = splits is not None or train is not None
        if random + (folds is not None) + bool(leave_one_out) > 1:
            raise InputError("choose one protocol: splits with train, folds, or leave-one-out")
        if not random:
            count = None if folds is None else check_whole("folds", folds, 2)
            return cls("leave-one-out" if leave_one_out else "folds", count, stratified=stratified)
        if train is not None and not 0 < train < 1:
            raise InputError(f"train is a share between 0 and 1, such as 0.4, not {train!r}")
        count = check_whole("splits", DEFAULT_SPLITS if splits is None else splits, 1, 10_000_000)
        return cls("splits", count, train or DEFAULT_TRAIN, stratified)

    def n_splits(self, data: Training) -> int:
        units = data.n_groups
        what = "rows" if units == len(data.y) else "groups"
        if units < 2:
            raise InputError("every row is in one group, so none can be held out; use finer groups")
        if self.kind == "folds" and self.count and self.count > units:
            raise InputError(f"{self.count} folds need {self.count} {what}, and there are {units}; use fewer folds")
        return units if self.kind == "leave-one-out" else self.count or min(DEFAULT_FOLDS, units)

    def describe(self, data: Training) -> str:
        count, grouped = self.n_splits(data), data.n_groups < len(data.y)
        if self.kind == "leave-one-out":
            return "leave one group out" if grouped else "leave one out"
        manner = "stratified " * self.stratified + "grouped " * grouped
        if self.kind == "folds":
            return f"{count} {manner}folds"
        return f"{count:,} {manner}random splits, {self.train:.0%} for training"

    def masks(self, data: Training, batch: int = 1) -> Iterator[np.ndarray]:
        """Arrays of up to `batch` splits by the rows, True where a row trains."""
        count, rng = self.n_splits(data), np.random.default_rng(data.seed)
        _, units, sizes = np.unique(data.groups, return_inverse=True, return_counts=True)
        members, starts = np.argsort(units, kind="stable"), np.append(0, np.cumsum(sizes))
        strata = data.y if self.stratified else np.zeros_like(data.y)
        class_sizes = np.bincount(strata)

        def deal(orders: np.ndarray, shares: list[float]) -> np.ndarray:
            return _assign_groups(orders, members, starts, strata, class_sizes, np.array(shares))

        if self.kind == "folds":  # large groups go first, so that small ones can even things out
            order = np.lexsort((rng.random(len(sizes)), -sizes))
            units = deal(order[None], [1.0] * count)[0]
        for part in spans(count, batch):
            if self.kind == "splits":
                orders = np.array([rng.permutation(len(sizes)) for _ in range(part.start, part.stop)])
                yield deal(orders, [self.train, 1 - self.train]) == 0
            else:
                yield units != np.arange(part.start, part.stop)[:, None]

    def each(self, data: Training) -> Iterator[np.ndarray]:
        return (masks[0] for masks in self.masks(data))


@kernel
def _assign_groups(
    orders: np.ndarray,
    members: np.ndarray,
    starts: np.ndarray,
    y: np.ndarray,
    class_sizes: np.ndarray,
    shares: np.ndarray,
) -> np.ndarray:
    """Give each group in turn to the side that is shortest of its classes, and return each row's side."""
    sides = np.empty((len(orders), y.size), np.int64)
    for split in range(len(orders)):
        held, total = np.zeros((shares.size, class_sizes.size)), np.zeros(shares.size)
        for group in orders[split]:
            rows = members[starts[group] : starts[group + 1]]
            best, least = 0, np.inf
            for side in range(shares.size):
                fill = 1e-12 * total[side] / shares[side]
                for row in rows:
                    if held[side, y[row]]:  # a side without the class comes first, whatever its share
                        fill += (held[side, y[row]] + 0.5) / (shares[side] * class_sizes[y[row]])
                if fill < least:
                    best, least = side, fill
            for row in rows:
                sides[split, row] = best
                held[best, y[row]] += 1
                total[best] += 1
    return sides
