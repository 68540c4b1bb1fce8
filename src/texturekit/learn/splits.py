"""Train and test splits that keep each group whole and each class in proportion."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from texturekit._core.errors import InputError, check_whole
from texturekit._core.jit import kernel
from texturekit._core.parallel import spans
from texturekit.learn.base import Training

DEFAULT_FOLDS = 5
DEFAULT_SPLITS = 20
DEFAULT_TRAIN = 0.4

_MOST_SPLITS = 10_000_000
_MOST_RANGES = 10  # numbers are stratified by their deciles, or by fewer ranges where there are few of them
_TIE_BREAK = 1e-12  # between sides that are equally short of a class, the emptier one wins

_UNUSED, _TRAIN, _TEST = range(3)

_NUMBER_STRATA = 8  # enough to show a trend, and few enough that 40 rows fill them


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


def fixed_split(data: Training, in_test: np.ndarray) -> tuple[Protocol, str]:
    """The protocol, and a sentence on what had to be left out, if anything.

    Training rows give way, so that the test side stays the one that others quote. Only where that would lose a class
    do the test rows give way instead.
    """
    train = ~in_test
    test = in_test & data.scored
    if not train.any():
        raise InputError("all of the data is on the test side, so there is nothing to train on")
    shared = np.isin(data.groups, np.intersect1d(data.groups[train], data.groups[test]))
    note = ""
    if shared.any():
        if _has_every_target(data, train & ~shared, train):
            note = f"{_count(data, train & shared)} left out of training, as copies or group mates of test images."
            train = train & ~shared
        elif (test & ~shared).any():
            note = f"{_count(data, test & shared)} left out of the test, as copies or group mates of training images."
            test = test & ~shared
        else:
            raise InputError(
                "every test image is a copy of a training image or shares its group, so nothing unseen is left to "
                "score; test on other specimens, or use --group-by none if only the groups' names are alike"
            )
    counts = [np.count_nonzero(side[data.item_rows]) for side in (train, test)]
    name = f"a fixed split, {counts[0]:,} for training and {counts[1]:,} for testing"
    return Protocol("given", given=(Split(np.flatnonzero(train), np.flatnonzero(test)),), name=name), note


def _has_every_target(data: Training, rows: np.ndarray, among: np.ndarray) -> bool:
    if not data.n_classes:
        return bool(np.count_nonzero(rows) > 1)
    return len(np.unique(data.y[rows])) == len(np.unique(data.y[among]))


def _count(data: Training, rows: np.ndarray) -> str:
    count = np.count_nonzero(rows[data.item_rows])
    return "1 image was" if count == 1 else f"{count:,} images were"


def cross_validation(data: Training, cv: Any, seen: np.ndarray) -> tuple[Protocol, str]:
    """The protocol for a scikit-learn splitter or a list of index pairs, and a sentence on what was moved, if anything.

    The splitter's indices count the rows in `seen`. Each group goes where one of its rows, drawn once, is sent. So
    folds stay folds: a row that the splitter tests once is still tested once.
    """
    group_of_row = np.unique(data.groups, return_inverse=True)[1]
    shuffled = np.random.default_rng(data.seed).permutation(seen)
    deciding_rows = shuffled[np.unique(group_of_row[shuffled], return_index=True)[1]]
    splits = []
    moved = False
    for train, test in _index_pairs(data, cv, seen):
        sides = np.full(len(data.y), _UNUSED)
        try:
            sides[seen[train]] = _TRAIN
            sides[seen[test]] = _TEST
        except IndexError as error:
            raise InputError(f"cv must give pairs of train and test indices below {len(seen):,}") from error
        whole = sides[deciding_rows][group_of_row]
        moved |= bool((whole[seen] != sides[seen]).any())
        split = Split(np.flatnonzero(whole == _TRAIN), np.flatnonzero((whole == _TEST) & data.scored))
        if len(split.train) and len(split.test):
            splits.append(split)
    if not splits:
        raise InputError("cv gives no split with whole groups on both sides; use GroupKFold, or leave cv out")
    source = type(cv).__name__ if hasattr(cv, "split") else "the list given"
    name = f"{len(splits):,} split{'s' * (len(splits) > 1)} from {source}"
    note = "Where cv parted them, they were moved to one side." if moved else ""
    return Protocol("given", given=tuple(splits), name=name), note


def _index_pairs(data: Training, cv: Any, seen: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise InputError(f"cv is a number of folds, a scikit-learn splitter or a list of index pairs, not {cv!r}")
    targets = data.y if data.classes is None else data.classes[data.y]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            pairs = cv.split(data.X[seen], targets[seen], data.groups[seen]) if hasattr(cv, "split") else cv
            return [(np.asarray(train), np.asarray(test)) for train, test in pairs if len(train) and len(test)]
    except (TypeError, ValueError) as error:
        raise InputError(f"cv cannot split these rows: {error}") from error


class Holdout(NamedTuple):
    units: np.ndarray  # rows with one code leave together
    scored: np.ndarray  # the rows whose held-out predictions count

    def cells(self, strata: np.ndarray) -> np.ndarray:
        """A code for each scored row. A unit's rows of one stratum, such as a specimen's, fail together."""
        pairs = self.units * (strata.max() + 1) + strata
        return np.unique(pairs[self.scored], return_inverse=True)[1]

    def validation_rows(self, strata: np.ndarray, most: int, seed: int) -> np.ndarray:
        """Mark whole units: a fifth of the rows, or `most`, from two strata at least. No stratum is marked whole."""
        order = np.argsort(self.units, kind="stable")
        starts = np.append(0, np.cumsum(np.bincount(self.units)))
        unmarked = np.bincount(strata)
        marked = np.zeros(len(strata), bool)
        wanted = min(len(strata) // 5, most)
        for unit in np.random.default_rng(seed).permutation(len(starts) - 1):
            rows = order[starts[unit] : starts[unit + 1]]
            remaining = unmarked - np.bincount(strata[rows], minlength=len(unmarked))
            if not remaining.all():
                continue
            unmarked = remaining
            marked[rows] = True
            wanted -= len(rows)
            if wanted <= 0 and (len(unmarked) == 1 or np.ptp(strata[marked])):
                break
        return marked


def strata_of(training: Training) -> np.ndarray:
    """Codes from 0, with none missing: the classes, or equally full bins of a numeric target."""
    values = training.y
    if not training.n_classes:
        edges = np.quantile(values, np.arange(1, _NUMBER_STRATA) / _NUMBER_STRATA)
        values = np.searchsorted(edges, values)
    return np.unique(values, return_inverse=True)[1]


def groups_in_each_class(y: np.ndarray, groups: np.ndarray) -> np.ndarray:
    n_classes = int(y.max()) + 1
    return np.bincount(np.unique(groups * n_classes + y) % n_classes)


def hold_out(training: Training) -> Holdout:
    """Hold out whole groups or, where they are too few, single images.

    With classes, a row is scored only if its class survives its unit's leaving. That must be so for two classes,
    as rows of one class alone would only reward a bias.
    """
    rows = np.arange(len(training.y))
    as_given = np.ones(len(rows), bool) if training.zoomed is None else ~training.zoomed
    for labels in (training.groups, rows if training.items is None else training.items):
        units = np.unique(labels, return_inverse=True)[1]
        if not training.n_classes:
            if units.any():
                return Holdout(units, as_given)
            continue
        survives = groups_in_each_class(training.y, units) > 1
        if np.count_nonzero(survives) > 1:
            return Holdout(units, survives[training.y] & as_given)
    return Holdout(units, np.zeros(len(rows), bool))
