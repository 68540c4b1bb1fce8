"""Split rows for training and testing, so that no group lies on both sides.

`Protocol` makes stratified folds and random splits. `fixed_split` and `cross_validation` adapt a user's own splits.
`hold_out` makes the inner split, on which a learner tunes itself.
"""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from texturekit._core.errors import InputError, check_whole
from texturekit._core.jit import lean_kernel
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
        """Check a user's options, and return the protocol that they ask for."""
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
        """Yield the training rows and the test rows of each split."""
        if self.kind == "given":
            yield from self.given
            return
        for (trains,) in self.masks(data):
            yield Split(np.flatnonzero(trains), np.flatnonzero(~trains & data.scored))

    def masks(self, data: Training, batch: int = 1) -> Iterator[np.ndarray]:
        """Yield arrays of up to `batch` splits by rows, True where a row trains. Given splits have only `pairs`."""
        assert self.kind != "given"
        count = self.n_splits(data)
        rng = np.random.default_rng(data.seed)
        group_of_row = np.unique(data.groups, return_inverse=True)[1]
        group_of_item = group_of_row[data.item_rows]
        sizes = np.bincount(group_of_item, minlength=data.n_groups)
        strata = self._strata(data)[np.argsort(group_of_item, kind="stable")]
        groups = strata, np.append(0, np.cumsum(sizes)), np.bincount(strata)
        if self.kind == "splits":
            shares = np.array([self.train, 1 - self.train])
            for part in spans(count, batch):
                orders = np.tile(np.arange(len(sizes)), (part.stop - part.start, 1))
                rng.permuted(orders, axis=1, out=orders)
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
        """Return each item's stratum: its class, or the range that its number lies in."""
        targets = data.y[data.item_rows]
        if not self.stratified:
            return np.zeros(len(targets), np.int64)
        if data.n_classes:
            return targets
        n_ranges = min(max(len(targets) // (2 * DEFAULT_FOLDS), 1), _MOST_RANGES)
        return np.searchsorted(np.quantile(targets, np.arange(1, n_ranges) / n_ranges), targets)


def _default_folds(data: Training) -> int:
    """Return five; or, where the classes have fewer groups than that, their usual number of groups.

    With more folds, each would hold out a group of some classes only. Those classes would then be rare in training,
    and the score would be too low.
    """
    folds = min(DEFAULT_FOLDS, data.n_groups)
    if not data.n_classes or data.n_groups == len(data.item_rows):
        return folds
    specimens = np.sort(groups_in_each_class(data.y, data.groups))
    usual = int(specimens[len(specimens) // 2])
    return min(folds, usual) if usual > 1 else folds


def _with_a_test_side(trains: np.ndarray, orders: np.ndarray) -> np.ndarray:
    """Move the last group to the test side, in each split that has none there."""
    full = np.flatnonzero(trains.all(axis=1))
    trains[full, orders[full, -1]] = False
    return trains


def _assign_groups(
    orders: np.ndarray, strata: np.ndarray, starts: np.ndarray, stratum_sizes: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Stratify greedily: give each group in turn to the side that has least of its strata. Return each group's side.

    `strata` lists the items' strata by group. Those of group g run from `starts[g]` to `starts[g + 1]`.

    fullness of a side = Σ over the group's items of (held + 1/2) / (share × stratum size)

    The half is Sainte-Laguë's rule for sharing out seats. It rounds each side's count to the nearest whole number,
    where 0 would favour the small side and 1 the large one.
    """
    sides = np.empty(orders.shape, np.int64)
    held = np.empty((shares.size, stratum_sizes.size))
    _fill_sides(orders, strata, starts, stratum_sizes, shares, held, np.empty(shares.size), sides)
    return sides


@lean_kernel
def _fill_sides(
    orders: np.ndarray,
    strata: np.ndarray,
    starts: np.ndarray,
    stratum_sizes: np.ndarray,
    shares: np.ndarray,
    held: np.ndarray,
    total: np.ndarray,
    sides: np.ndarray,
) -> None:
    for split in range(len(orders)):
        for side in range(shares.size):
            total[side] = 0
            for stratum in range(stratum_sizes.size):
                held[side, stratum] = 0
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


def fixed_split(data: Training, in_test: np.ndarray) -> tuple[Protocol, str]:
    """Return the protocol for one given test side, and a sentence on the rows that were left out, if any.

    If a group lies on both sides, its training rows are left out, so that the test side stays as it was published.
    If that would remove a class from training, its test rows are left out instead.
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
    """Return the protocol for a scikit-learn splitter or a list of index pairs, and a sentence if any row moved.

    The indices count the rows in `seen`. If the splitter divides a group, the whole group moves to one side: that of
    one of its rows, drawn once for all splits. So a row that the splitter tests once is still tested once.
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
    """An inner split: leave one group out, and count only some of the rows."""

    groups: np.ndarray  # rows with one code are held out together
    scored: np.ndarray  # the rows whose held-out predictions count

    def clusters(self, strata: np.ndarray) -> np.ndarray:
        """Return a code for each scored row. Rows of one group and stratum share it, as their errors are alike."""
        pairs = self.groups * (strata.max() + 1) + strata
        return np.unique(pairs[self.scored], return_inverse=True)[1]

    def validation_rows(self, strata: np.ndarray, most: int, seed: int) -> np.ndarray:
        """Mark whole groups: a fifth of the rows or `most`, from two strata or more, but no whole stratum."""
        order = np.argsort(self.groups, kind="stable")
        starts = np.append(0, np.cumsum(np.bincount(self.groups)))
        unmarked = np.bincount(strata)
        marked = np.zeros(len(strata), bool)
        wanted = min(len(strata) // DEFAULT_FOLDS, most)
        for group in np.random.default_rng(seed).permutation(len(starts) - 1):
            rows = order[starts[group] : starts[group + 1]]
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
    """Return each row's stratum, from 0 with no gap: its class, or the quantile bin of its number."""
    values = training.y
    if not training.n_classes:
        edges = np.quantile(values, np.arange(1, _NUMBER_STRATA) / _NUMBER_STRATA)
        values = np.searchsorted(edges, values)
    return np.unique(values, return_inverse=True)[1]


def groups_in_each_class(y: np.ndarray, groups: np.ndarray) -> np.ndarray:
    n_classes = int(y.max()) + 1
    return np.bincount(np.unique(groups * n_classes + y) % n_classes)


def hold_out(training: Training) -> Holdout:
    """Return the inner split, which holds out whole groups or, where they are too few, single images.

    With classes, a row is scored only if another group has its class too. Two classes must have such rows, as the
    rows of one class alone would only reward a bias towards it.
    """
    rows = np.arange(len(training.y))
    for labels in (training.groups, rows if training.items is None else training.items):
        groups = np.unique(labels, return_inverse=True)[1]
        if not training.n_classes:
            if groups.any():
                return Holdout(groups, training.scored)
            continue
        survives = groups_in_each_class(training.y, groups) > 1
        if np.count_nonzero(survives) > 1:
            return Holdout(groups, survives[training.y] & training.scored)
    return Holdout(groups, np.zeros(len(rows), bool))
