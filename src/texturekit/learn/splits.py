"""Train and test splits that keep each group whole and each class in proportion."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from texturekit._core.errors import InputError, check_whole
from texturekit._core.jit import kernel
from texturekit._core.parallel import spans
from texturekit.learn.base import Training
from texturekit.learn.kernel.holdout import groups_in_each_class

DEFAULT_FOLDS = 5
DEFAULT_SPLITS = 20
DEFAULT_TRAIN = 0.4

_MOST_SPLITS = 10_000_000
_MOST_RANGES = 10  # numbers are stratified by their deciles, or by fewer ranges where there are few of them
_TIE_BREAK = 1e-12  # between sides that are equally short of a class, the emptier one wins


class Split(NamedTuple):
    """The numbers of the rows on each side. No zoomed row is tested."""

    train: np.ndarray
    test: np.ndarray


@dataclass(frozen=True, eq=False)
class Protocol:
    """A way to split rows. An image's tiles count as one item, and zoomed copies follow their image."""

    kind: str  # "folds", "splits", "leave-one-out" or "given"
    count: int | None = None  # of folds or splits
    train: float = DEFAULT_TRAIN
    stratified: bool = True
    grouped: bool | None = None  # whether the description speaks of groups; by default, if any items share one
    given: tuple[Split, ...] = ()
    name: str = ""  # what the given splits are

    @classmethod
    def of(
        cls,
        splits: int | None = None,
        train: float | None = None,
        folds: int | None = None,
        leave_one_out: bool = False,
        stratified: bool = True,
    ) -> Self:
        """Check a user's options."""
        random = splits is not None or train is not None
        if random + (folds is not None) + bool(leave_one_out) > 1:
            raise InputError("choose one protocol: splits with train, folds, or leave-one-out")
        if not random:
            count = None if folds is None else check_whole("folds", folds, 2)
            return cls("leave-one-out" if leave_one_out else "folds", count, stratified=stratified)
        if train is not None and not 0 < train < 1:
            raise InputError(f"train is a share between 0 and 1, such as 0.4, not {train!r}")
        count = check_whole("splits", DEFAULT_SPLITS if splits is None else splits, 1, _MOST_SPLITS)
        return cls("splits", count, train or DEFAULT_TRAIN, stratified)

    def n_splits(self, data: Training) -> int:
        if self.kind == "given":
            return len(self.given)
        n_groups = data.n_groups
        if n_groups < 2:
            raise InputError(
                "all rows are in one group, or copies of one image, so none can be held out; use finer groups"
            )
        if self.kind == "folds" and self.count and self.count > n_groups:
            what = "rows" if n_groups == len(data.y) else "groups"
            raise InputError(f"{self.count} folds need {self.count} {what}, and there are {n_groups}; use fewer folds")
        if self.kind == "leave-one-out":
            return n_groups
        return self.count or _default_folds(data)

    def describe(self, data: Training) -> str:
        if self.kind == "given":
            return self.name
        count = self.n_splits(data)
        grouped = data.n_groups < len(data.item_rows) if self.grouped is None else self.grouped
        if self.kind == "leave-one-out":
            return "leave one group out" if grouped else "leave one out"
        manner = "stratified " * self.stratified + "grouped " * grouped
        if self.kind == "folds":
            return f"{count} {manner}folds"
        return f"{count:,} {manner}random split{'s' * (count > 1)}, {self.train:.0%} for training"

    def pairs(self, data: Training) -> Iterator[Split]:
        if self.kind == "given":
            yield from self.given
            return
        for trains in self.each(data):
            yield Split(np.flatnonzero(trains), np.flatnonzero(~trains & data.scored))

    def each(self, data: Training) -> Iterator[np.ndarray]:
        """For each split, True where a row trains."""
        return (masks[0] for masks in self.masks(data))

    def masks(self, data: Training, batch: int = 1) -> Iterator[np.ndarray]:
        """Arrays of up to `batch` splits by the rows, True where a row trains. Given splits have only `pairs`."""
        assert self.kind != "given"
        count = self.n_splits(data)
        rng = np.random.default_rng(data.seed)
        group_of_row = np.unique(data.groups, return_inverse=True)[1]
        groups = _Groups.of(group_of_row[data.item_rows], self._strata(data), int(group_of_row.max()) + 1)
        sizes = np.diff(groups.starts)
        if self.kind == "splits":
            shares = np.array([self.train, 1 - self.train])
            for part in spans(count, batch):
                orders = np.array([rng.permutation(len(sizes)) for _ in range(part.start, part.stop)])
                trains = _assign_groups(orders, *groups, shares) == 0
                yield _with_a_test_side(trains, orders).take(group_of_row, axis=1)
            return
        fold_of_row = group_of_row
        if self.kind == "folds":
            # Large groups go first, so that small ones can even things out.
            order = np.lexsort((rng.random(len(sizes)), -sizes))
            fold_of_row = _assign_groups(order[None], *groups, np.ones(count))[0][group_of_row]
        for part in spans(count, batch):
            yield fold_of_row != np.arange(part.start, part.stop)[:, None]

    def _strata(self, data: Training) -> np.ndarray:
        """What is kept in proportion, for each item: its class, or the range that its number lies in."""
        targets = data.y[data.item_rows]
        if not self.stratified:
            return np.zeros(len(targets), np.int64)
        if data.n_classes:
            return targets
        n_ranges = min(max(len(targets) // (2 * DEFAULT_FOLDS), 1), _MOST_RANGES)
        return np.searchsorted(np.quantile(targets, np.arange(1, n_ranges) / n_ranges), targets)


def _default_folds(data: Training) -> int:
    """Five; or with fewer specimens a class, one for each.

    More folds than that would hold out a specimen of some classes only. Just those classes would then be rare in
    training, and the score would come out too low.
    """
    folds = min(DEFAULT_FOLDS, data.n_groups)
    if not data.n_classes or data.n_groups == len(data.item_rows):
        return folds
    specimens = np.sort(groups_in_each_class(data.y, data.groups))
    usual = int(specimens[len(specimens) // 2])
    return min(folds, usual) if usual > 1 else folds


def _with_a_test_side(trains: np.ndarray, orders: np.ndarray) -> np.ndarray:
    """Where every group went to training, the last one is tested instead."""
    full = np.flatnonzero(trains.all(axis=1))
    trains[full, orders[full, -1]] = False
    return trains


class _Groups(NamedTuple):
    """The items' strata, sorted by group. Those of group g run from `starts[g]` to `starts[g + 1]`."""

    strata: np.ndarray
    starts: np.ndarray
    stratum_sizes: np.ndarray

    @classmethod
    def of(cls, group_of_item: np.ndarray, strata: np.ndarray, n_groups: int) -> Self:
        ends = np.cumsum(np.bincount(group_of_item, minlength=n_groups))
        return cls(strata[np.argsort(group_of_item, kind="stable")], np.append(0, ends), np.bincount(strata))


@kernel
def _assign_groups(
    orders: np.ndarray, strata: np.ndarray, starts: np.ndarray, stratum_sizes: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Give each group in turn to the side that is shortest of its strata, and return each group's side.

    fullness of a side = Σ over the group's items of (held + 1/2) / (share × stratum size)

    The half is Sainte-Laguë's rule for sharing out seats. It rounds each side's count to the nearest whole number,
    where 0 would favour the small side and 1 the large one.
    """
    sides = np.empty(orders.shape, np.int64)
    for split in range(len(orders)):
        held = np.zeros((shares.size, stratum_sizes.size))
        total = np.zeros(shares.size)
        for group in orders[split]:
            members = strata[starts[group] : starts[group + 1]]
            emptiest = 0
            least = np.inf
            for side in range(shares.size):
                fullness = _TIE_BREAK * total[side] / shares[side]
                for stratum in members:
                    if held[side, stratum]:  # a side that lacks the stratum comes first, whatever its share
                        fullness += (held[side, stratum] + 0.5) / (shares[side] * stratum_sizes[stratum])
                if fullness < least:
                    emptiest = side
                    least = fullness
            sides[split, group] = emptiest
            for stratum in members:
                held[emptiest, stratum] += 1
                total[emptiest] += 1
    return sides
