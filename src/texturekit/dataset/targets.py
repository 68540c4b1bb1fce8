"""Check what is to be predicted: classes, numbers, or which images are good."""

import logging
import math
import os
import re
import unicodedata
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit.dataset.dataset import GOOD, TEST, Dataset, is_empty
from texturekit.dataset.layout import side_named

log = logging.getLogger("texturekit")

_GOOD_LABELS = (GOOD, "ok", "normal", "negative", "pass", "no defect", "no defects", "defect free", "non defective")
_NEUTRAL_WORDS = ("images", "parts", "samples", "set", "batch", "lot", "extra", "more", "new", "old")
_DEFECT_LABELS = ("ng", "nok", "bad", "defect", "defects", "defective", "not ok", "not good", "no good")
_DOUBTING_WORDS = ("not", "no", "but", "with", "or", "and", "fail", "failed", *_DEFECT_LABELS)
_OUTLIER_LABELS: dict[float | None, str] = {1: GOOD, -1: "defective"}  # scikit-learn's
_MOST_NUMBERED_CLASSES = 20  # more numbers than this, if they seldom repeat, are measurements
_RARE_SPELLING = 0.2  # of the usual spelling's rows
_LONGEST_CODE = 4  # in short codes, such as the genotypes Aa and aa, case can carry the meaning
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff"))


class NoTargets(InputError):
    """The data does not say what is to be predicted."""


def plain_text(text: str) -> str:
    """Return one spelling for all texts that look the same: with other accents' codes, or other kinds of space."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


def one_spelling(groups: list[Any]) -> list[Any]:
    """Names that differ only in case, spaces or zeros are one group. Joining two is safe; parting one is not."""
    usual: dict[Any, Any] = {}
    spellings = {}
    for group, _ in Counter(groups).most_common():
        plain = plain_text(group) if isinstance(group, str) else group
        whole_number = re.fullmatch(r"0*(\d+)(\.0+)?", str(plain))
        spellings[group] = usual.setdefault(whole_number[1] if whole_number else str(plain).casefold(), plain)
    return [spellings[group] for group in groups]


def one_for_each(items: Any, what: str, length: int) -> list[Any]:
    """Return a user's labels, numbers or groups as a list, with "" for each that is missing."""
    if isinstance(items, str):
        raise InputError(f"give the {what} themselves, one for each row, such as table[{items!r}], and not a name")
    values = np.asarray(items, object if isinstance(items, list | tuple) else None)
    if values.shape not in ((length,), (length, 1)):
        raise InputError(f"there are {length} rows but {values.size} {what}; give one for each row")
    cells = values.ravel().tolist()
    if values.dtype.kind not in "Of":
        return list(cells)
    return [cell if isinstance(cell, str | int | float | np.generic) and cell == cell else "" for cell in cells]


def as_numbers(dataset: Dataset) -> Dataset:
    numbers = list(map(_number, dataset["label"]))
    for row, number in enumerate(numbers):
        if number is None or not math.isfinite(number):
            cell = dataset["label"][row]
            raise InputError(f"row {row} of the target holds {cell!r}, which is not a number; correct or drop it")
    return dataset.with_cells(label=numbers)


def as_classes(labels: list[Any], exact: bool, in_folders: bool) -> list[Any]:
    """Give each class one spelling, unless the labels are `exact`. Refuse measurements, unless they name folders."""
    counts = Counter(labels)
    counts.pop("", None)
    if counts and not in_folders:
        _refuse_measurements(counts)
    if exact or not all(isinstance(label, str) for label in counts):
        return labels
    spellings = _spellings(counts)
    return [spellings.get(label, "") for label in labels]


def no_classes(dataset: Dataset) -> NoTargets:
    """Return the error for data that names no classes, with the likeliest fix."""
    if dataset["row"]:
        few = max(len(dataset) // 2, 2)
        likely = [name for name, cells in dataset.notes.items() if 2 <= len(set(cells) - {""}) <= few]
        if dataset.values is not None:
            whole = np.flatnonzero(((dataset.values % 1) == 0).all(axis=0))
            likely += [dataset.columns[at].name for at in whole if 2 <= len(np.unique(dataset.values[:, at])) <= few]
        return NoTargets(
            f"{dataset.name or 'the table'} has no 'label' column; name the column of classes with --class-column"
            f"{f' (perhaps {listed(likely)})' if likely else ''}, or a column of numbers with --target"
        )
    if os.path.isdir(dataset.name):
        if tables := sorted(map(str, Path(dataset.name).glob("*.csv"))):
            return NoTargets(f"{dataset.name} has no class folders; if {tables[0]} lists the classes, give that")
        return NoTargets(f"{dataset.name} has no class folders; put each class's images in a subfolder named after it")
    if dataset.name:
        return NoTargets(
            f"{dataset.name} is one file; give a folder with a subfolder for each class, a manifest or a table"
        )
    return NoTargets("there is nothing to predict: give y, or data that has labels")


@cache
def says_good(label: str) -> bool:
    """Say whether a label, or a folder's name, is one of good images.

    >>> [says_good(label) for label in ("OK", "ok_val", "good-monday", "val_normal_2")]
    [True, True, True, True]
    >>> [says_good(label) for label in ("not_ok", "no_good", "NOK", "second_pass", "ok_but_dented")]
    [False, False, False, False, False]
    """
    words = _telling_words(label)
    if " ".join(words) in _GOOD_LABELS:
        return True
    # The other words for good also occur in names of defects, such as `normal_wear`.
    return bool(words) and words[0] in (GOOD, "ok") and set(words).isdisjoint(_DOUBTING_WORDS)


def _telling_words(label: str) -> list[str]:
    """Return a label's words, without numbers and the words that say nothing of quality."""
    words = re.findall(r"[^\W\d_]+", plain_text(label).casefold())
    return [word for word in words if word not in _NEUTRAL_WORDS and not side_named(word)]


def defect_kinds(labels: list[Any]) -> list[str]:
    """Return `GOOD` or the kind of defect for each label. An empty label stays empty."""
    if all(_number(label) in _OUTLIER_LABELS for label in labels if not is_empty(label)):
        return [_OUTLIER_LABELS.get(_number(label), "") for label in labels]
    return [GOOD if says_good(str(label)) else str(label) for label in labels]


def as_good_or_defective(dataset: Dataset, in_folders: bool) -> Dataset:
    """Label each good image `GOOD`. Where no training label says good or defective, every training image is good."""
    labels = defect_kinds(dataset.filled("label"))
    trains = [side != TEST for side in dataset.filled("split")]
    learnt = {label for label, is_learnt in zip(labels, trains, strict=True) if is_learnt}
    if in_folders or not any(learnt):
        _refuse_nested_tests(dataset)
    tops = {names[0] for names, is_learnt in zip(dataset["folders"], trains, strict=False) if names and is_learnt}
    are_batches = learnt == {GOOD} and len(tops) > 1 and all(map(says_good, tops))  # such as good_1 and good_2
    if GOOD in learnt and not are_batches:
        if not any(names and says_good(names[0]) for names in dataset["folders"]):  # no folder is a class folder
            dataset = dataset.with_cells(folders=[(GOOD, *names) for names in dataset["folders"]])
        return dataset.with_cells(label=labels)

    kinds = sorted(learnt - {"", GOOD})
    says_defective = any(" ".join(_telling_words(kind)) in _DEFECT_LABELS for kind in kinds)
    if says_defective or (len(kinds) > 1 and not in_folders):
        raise InputError(f"none of the labels {listed(kinds)} says that an image is good; label those {GOOD!r}")
    if kinds and len(learnt) > 1:
        log.warning("no subfolder is named %s, so the images of all count as good: %s", GOOD, listed(kinds))
    # Subfolders of a folder of good images are batches, days or parts. So they go below a class folder.
    pairs = zip(dataset["folders"], trains, strict=False)
    folders = [(GOOD, *own) if is_learnt else own for own, is_learnt in pairs]
    labels = [GOOD if is_learnt else label for label, is_learnt in zip(labels, trains, strict=True)]
    return dataset.with_cells(label=labels, folders=folders).noting(target="the rule that training images are good")


def _refuse_nested_tests(dataset: Dataset) -> None:
    """The folder above several products holds their defective test images too, which must not be learnt as good."""
    for folders, side, path in zip(dataset["folders"], dataset.filled("split"), dataset.paths, strict=False):
        sides = list(map(side_named, folders))
        if side != TEST and TEST in sides:
            depth = sides.index(TEST)
            holder = Path(path).parents[len(folders) - depth]
            advice = "give the folder of one product" if depth else "give the folder of the good images"
            raise InputError(f"{holder} holds test images, which may be defective; {advice}")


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
    """Map each label to its class. Of labels that look the same, or differ by a slip of case, the commonest wins."""
    kept: dict[str, list[str]] = {}
    spellings = {}
    for label, count in counts.most_common():
        plain = plain_text(label)
        rivals = kept.setdefault(plain.casefold(), [])
        same = [rival for rival in rivals if plain_text(rival) == plain]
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
