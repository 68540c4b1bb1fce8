"""Checking what is to be predicted: class labels, or numbers."""

import logging
import unicodedata
from collections import Counter
from typing import Any

import numpy as np

from texturekit._core.errors import InputError

log = logging.getLogger("texturekit")

_MOST_NUMBERED_CLASSES = 20  # more numbers than this, if they seldom repeat, are measurements
_RARE_SPELLING = 0.2  # of the usual spelling's rows
_LONGEST_CODE = 4  # in short codes, such as the genotypes Aa and aa, case can carry the meaning


def one_for_each(items: Any, what: str, length: int) -> np.ndarray:
    """A user's labels, numbers or groups as a flat array, with none missing."""
    values = np.asarray(items)
    if values.shape not in ((length,), (length, 1)):
        raise InputError(f"there are {length} rows but {values.size} {what}; give one for each row")
    if values.dtype.kind not in "Of":
        return values.ravel()
    cells = values.ravel().tolist()
    for row, cell in enumerate(cells):
        if not isinstance(cell, str | int | float | np.generic) or cell != cell:
            raise InputError(f"row {row} of the {what} is missing; fill it in or drop the row")
    return np.array(cells)


def as_numbers(target: np.ndarray) -> np.ndarray:
    for row, cell in enumerate(target.tolist()):
        number = _number(cell)
        if number is None or not np.isfinite(number):
            raise InputError(f"row {row} of the target holds {cell!r}, which is not a number; correct or drop it")
    return target.astype(np.float64)


def as_classes(labels: np.ndarray, typed: bool = True) -> np.ndarray:
    """One spelling for each class. `typed` is False for the names of folders, which are classes whatever they say."""
    counts = Counter(labels.tolist())
    if typed:
        _refuse_measurements(counts)
    if labels.dtype.kind == "U":
        spellings = _spellings(counts)
        if any(label != usual for label, usual in spellings.items()):
            labels = np.array([spellings[label] for label in labels.tolist()])
    if (labels == labels[0]).all():
        raise InputError(f"there is only one class, {labels[0].item()!r}; at least two are needed")
    return labels


def _number(label: Any) -> float | None:
    try:
        return float(label.replace(",", ".") if isinstance(label, str) else label)
    except (TypeError, ValueError):
        return None


def _refuse_measurements(counts: Counter[Any]) -> None:
    numbers = [_number(label) for label in counts]
    if None in numbers:
        return
    values = np.array(numbers, float)
    seldom_repeat = len(counts) > counts.total() / 2
    many = len(counts) > _MOST_NUMBERED_CLASSES
    if (values % 1).any():
        measured = many or (seldom_repeat and len(counts) > 2)
    else:
        measured = many and seldom_repeat and np.ptp(values) + 1 != len(counts)
    if measured:
        raise InputError(
            f"the labels are {len(counts)} different numbers, which look continuous, not like classes; "
            "to predict a number, name its column with --target (or use TextureRegressor)"
        )


def _spellings(counts: Counter[str]) -> dict[str, str]:
    """The commonest spelling wins. An accent can be typed as part of its letter or after it, and looks the same."""
    kept: dict[str, list[str]] = {}
    spellings = {}
    for label, count in counts.most_common():
        composed = unicodedata.normalize("NFC", label)
        rivals = kept.setdefault(composed.casefold(), [])
        same = [rival for rival in rivals if unicodedata.normalize("NFC", rival) == composed]
        if same:
            spellings[label] = same[0]
        elif rivals and _is_slip(label, count, counts[rivals[0]]):
            log.warning("the label %r, on %d rows, is taken for %r: they differ only in case", label, count, rivals[0])
            spellings[label] = rivals[0]
        else:
            if rivals:
                log.warning("the labels %r and %r differ only in case, and count as two classes", rivals[0], label)
            rivals.append(label)
            spellings[label] = label
    return spellings


def _is_slip(label: str, count: int, usual_count: int) -> bool:
    is_word = len(label) > _LONGEST_CODE or (len(label) == _LONGEST_CODE and label[1:].islower())
    return is_word or count == 1 < usual_count or count < _RARE_SPELLING * usual_count
