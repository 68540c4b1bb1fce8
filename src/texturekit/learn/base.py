"""What all learners share: the training rows, arrays that can be saved and checked, and steps on tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from texturekit._core.columns import Column
from texturekit._core.errors import InputError
from texturekit._core.parallel import spans

ABSENT = -1e300  # the score of a class with no training row
MAX_CLASSES = 3000  # a confusion matrix, and a fit's targets, grow with the square of the classes

LARGEST_VALUE = 1e150  # its square is finite

_BLOCK_ROWS = 2048  # against 3,000 centres, 50 MB of distances


@dataclass(frozen=True)
class Training:
    """The rows to learn from, with the target, the group and the item (an image or a region) of each."""

    X: np.ndarray  # C-contiguous float64
    y: np.ndarray  # class codes below `n_classes`, of which some may be absent; or floats
    groups: np.ndarray  # rows with one code stay on one side of every split; ungrouped rows all differ
    n_classes: int  # 0 where `y` holds numbers
    columns: tuple[Column, ...] | None  # None once PCA has mixed them
    seed: int = 0
    items: np.ndarray | None = None  # rows with one code, such as an image's tiles, get one answer; None if each does
    zoomed: np.ndarray | None = None  # True for a zoomed copy of an item, which may be learnt but is never scored
    classes: np.ndarray | None = None  # the user's label for each code, which a scikit-learn classifier must see

    @cached_property
    def n_groups(self) -> int:
        return int(np.count_nonzero(np.bincount(self.groups)))

    @cached_property
    def scored(self) -> np.ndarray:
        """True for each row that may be tested."""
        return np.ones(len(self.y), bool) if self.zoomed is None else ~self.zoomed

    @cached_property
    def item_rows(self) -> np.ndarray:
        """Each item's first row that is not zoomed, in the order of the items' codes."""
        rows = np.flatnonzero(self.scored)
        return rows if self.items is None else rows[np.unique(self.items[rows], return_index=True)[1]]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns or ())

    def take(self, rows: np.ndarray) -> Self:
        """Return some of the rows, chosen by a mask or by their numbers."""
        items = None if self.items is None else self.items[rows]
        zoomed = None if self.zoomed is None else self.zoomed[rows]
        return replace(self, X=self.X[rows], y=self.y[rows], groups=self.groups[rows], items=items, zoomed=zoomed)

    def pool_tiles(self, rows: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return one of `rows` for each item, and the mean of `values` over the item's tiles."""
        if self.items is None:
            return rows, values
        order = np.argsort(self.items[rows], kind="stable")
        _, starts, counts = np.unique(self.items[rows[order]], return_index=True, return_counts=True)
        return rows[order[starts]], np.add.reduceat(values[order], starts) / counts[:, None]

    def take_columns(self, positions: Sequence[int]) -> Self:
        columns = self.columns and tuple(self.columns[position] for position in positions)
        return replace(self, X=self.X.take(positions, axis=1), columns=columns)


def check_class_count(count: int) -> None:
    if count > MAX_CLASSES:
        raise InputError(
            f"there are {count:,} classes, and the limit is {MAX_CLASSES:,}; merge some, "
            "or use --target if the labels are numbers"
        )


def array(*axes: str, dtype: type = np.float64, below: str | None = None, low: float | None = None) -> Any:
    """Declare a saved array. Axes of one name have one length; `below` names the axis that it indexes."""
    return field(metadata={"axes": axes, "dtype": dtype, "below": below, "low": 0 if below else low})


@dataclass(frozen=True, eq=False)
class Arrays:
    """A fitted step whose whole state is fields declared with `array`."""

    def arrays(self) -> dict[str, np.ndarray]:
        return {each.name: np.asarray(getattr(self, each.name), each.metadata["dtype"]) for each in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], **lengths: int) -> Self:
        """Rebuild from a file's arrays, refusing any that could send a kernel out of bounds."""
        declared = {each.name: each.metadata for each in fields(cls)}
        for name, rules in declared.items():
            if not _has_form(arrays[name], rules, lengths):
                raise InputError(f"array {name!r} has the wrong type or shape")
        for name, rules in declared.items():
            if not _is_in_range(arrays[name], rules, lengths):
                raise InputError(f"array {name!r} has values out of range")
        return cls(**{name: np.array(arrays[name], order="C") for name in declared})


def _has_form(values: np.ndarray, rules: Mapping[str, Any], lengths: dict[str, int]) -> bool:
    """Check an array's type and shape. The first array with an axis sets that axis's length in `lengths`."""
    axes = rules["axes"]
    if values.dtype != rules["dtype"] or values.ndim != len(axes) or not values.size:
        return False
    return all(lengths.setdefault(axis, length) == length for axis, length in zip(axes, values.shape, strict=True))


def _is_in_range(values: np.ndarray, rules: Mapping[str, Any], lengths: Mapping[str, int]) -> bool:
    too_low = rules["low"] is not None and values.min() < rules["low"]
    too_high = rules["below"] is not None and values.max() >= lengths[rules["below"]]
    return bool(np.isfinite(values).all()) and not too_low and not too_high


@dataclass(frozen=True, eq=False)
class Classifier(Arrays):
    """The base of the built-in classifiers. Their arrays name two axes alike: `features` and `classes`."""

    @classmethod
    def fit(cls, training: Training) -> Self:
        """Learn from finite rows."""
        raise NotImplementedError

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        """Return a row for each row of `X`, with a column for each class."""
        raise NotImplementedError


def softmax(scores: np.ndarray) -> np.ndarray:
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def one_hot(codes: np.ndarray, n_classes: int) -> np.ndarray:
    """Return the probabilities of a classifier that only names a class: 1 for that class, and 0 for the others."""
    votes = np.zeros((len(codes), n_classes))
    votes[np.arange(len(codes)), codes] = 1
    return votes


def inverse_spread(X: np.ndarray) -> np.ndarray:
    """Return 1 / standard deviation for each column, or 0 for a constant column."""
    spread = (X - X[0]).std(axis=0)  # the shift makes a constant column's spread exactly 0
    return np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)


def as_values(X: Any) -> np.ndarray:
    """Convert a user's table to C-contiguous float64, with NaN for each missing, masked or infinite value."""
    try:
        if type(X) is not np.ndarray and isinstance(X, np.ma.MaskedArray):  # asking loads np.ma, which is slow
            X = np.ma.filled(X.astype(np.float64), np.nan)
        values = np.require(X, np.float64, ["C", "W", "E"])
    except (TypeError, ValueError) as error:
        raise InputError("X must be a table of numbers; measure images with extract first") from error
    if values.ndim != 2 or not values.size:
        raise InputError(f"X must have a row for each image and a column for each feature, not shape {values.shape}")
    if max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) > LARGEST_VALUE:
        values = np.where(np.isinf(values), np.nan, values)
        if (np.abs(values) > LARGEST_VALUE).any():
            raise InputError(f"a feature value is beyond ±{LARGEST_VALUE:g}; leave missing values empty")
    return values


def row_blocks(count: int) -> list[slice]:
    """Cut `count` rows into slices, so that no temporary array grows with the table."""
    return spans(count, _BLOCK_ROWS)


def sample_rows(y: np.ndarray, limit: int, seed: int) -> np.ndarray:
    """Draw a stratified sample of at most `limit` rows, and return their numbers in order.

    A class's share follows the square root of its size, so that rare classes stay in the sample.
    """
    if len(y) <= limit:
        return np.arange(len(y))
    shuffled = np.random.default_rng(seed).permutation(len(y))
    by_class = shuffled[np.argsort(y[shuffled], kind="stable")]
    counts = np.bincount(y)
    classes = y[by_class]
    class_starts = np.cumsum(counts) - counts
    rank_in_class = np.arange(len(y)) - class_starts[classes]
    priority = rank_in_class / np.sqrt(counts[classes])
    return np.sort(by_class[np.argsort(priority, kind="stable")[:limit]])
