"""What the folders above an image say about it: its side of a fixed split, its class and its group.

[train/ or test/] CLASS/ [GROUP/ ...] image

A folder, a manifest and a list of paths all come here, so they are understood alike.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import cache
from typing import Any

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit.dataset.dataset import TEST, TRAIN, VALIDATION, Dataset
from texturekit.io.images.files import IMAGE_ENDINGS, is_folder

Folders = tuple[str, ...]

_SORTED = 0.75  # the share of the images that must lie in their class's folder
_SIDES = {
    TRAIN: re.compile(r"train(ing)?([ _-]?(set|data|images))?"),
    TEST: re.compile(r"test(ing)?([ _-]?(set|data|images))?"),
    VALIDATION: re.compile(r"(val|valid|validation)([ _-]?(set|data|images))?"),
    "held out": re.compile(r"(hold|held)[ _-]?out|dev|eval(uation)?"),
}


def side_named(word: str) -> str:
    """Return the side of a fixed split that a word names, or nothing."""
    return next((side for side, pattern in _SIDES.items() if pattern.fullmatch(word.casefold())), "")


def split_sides(words: Iterable[str]) -> dict[str, str]:
    """Return the side for each word of a fixed split, or nothing if the words make none. An empty word trains.

    >>> split_sides(["Train", "holdout", ""])
    {'': 'train', 'Train': 'train', 'holdout': 'test'}
    """
    kinds = {word: side_named(word) or word.casefold() if word else TRAIN for word in sorted(set(words))}
    present = set(kinds.values())
    if len(present) < 2:
        return {}
    if TRAIN in present and len(present) == 2:
        return {word: TRAIN if kind == TRAIN else TEST for word, kind in kinds.items()}
    if present == {TRAIN, VALIDATION, TEST}:
        return kinds
    shown = listed([repr(word) for word in kinds if word], 8)
    raise InputError(f"the split has the words {shown}; use train and one other word, or train, val and test")


def root_folder(dataset: Dataset) -> str:
    """Return the folder that was given, or else the deepest that holds every image."""
    if is_folder(dataset.name):
        return os.path.abspath(dataset.name)
    folders = {os.path.dirname(path.replace("\\", "/")) for path in dataset.paths if path}
    try:
        return os.path.commonpath(list(map(os.path.abspath, folders)))
    except ValueError:  # no paths, or paths on several drives
        return ""


def folders_below(root: str, dataset: Dataset) -> list[Folders]:
    """Return the folders between `root` and each image. A volume that is a folder of slices ends in that folder."""

    @cache
    def below(folder: str) -> Folders:
        return tuple(name for name in os.path.abspath(folder)[len(root) :].split(os.sep) if name)

    paths = [path.replace("\\", "/") for path in dataset.paths] if dataset.values is not None else dataset.paths
    return [below(path if _is_folder(path) else os.path.dirname(path)) if path else () for path in paths]


def side_folders(folders: Collection[Folders]) -> set[str]:
    """Return the top folders that are sides of a fixed split. There are none if the top folders are classes."""
    classes: dict[str, set[str]] = defaultdict(set)
    for names in filter(None, set(folders)):
        classes[names[0]].update(names[1:2])
    named = {top for top in classes if side_named(top)}
    if TRAIN not in map(side_named, named):
        return set()
    if len(classes) == 2:
        first, second = classes.values()
        if len(first & second) > 1:  # whatever the other side is called
            return set(classes)
    has_classes = any(classes[top] for top in named)
    if len(named) == len(classes):
        return named if has_classes or len(named) > 1 else set()
    return named if has_classes and len(named) > 1 else set()  # flat classes can be called bus, train and test


def with_sides_apart(folders: list[Folders]) -> list[Folders]:
    """Read top folders such as `train_good` and `test_crack` as `train/good` and `test/crack`, if both sides occur."""
    parted = {top: _side_and_rest(top) for top in {names[0] for names in folders if names}}
    if {TRAIN, TEST} <= {side_named(names[0]) for names in parted.values()}:
        return [(*parted[names[0]], *names[1:]) if names else () for names in folders]
    tests = {top: names[1] for top, names in sorted(parted.items()) if len(names) == 2 and names[0] == TEST}
    if len(tests) > 1 and not parted.keys().isdisjoint(tests.values()):
        raise InputError(
            f"{' and '.join(tests)} look like a test side, which must not be learnt; "
            "start the names of the other folders with train_, or use the folders train and test"
        )
    return folders


def _side_and_rest(name: str) -> Folders:
    """Part a name into the side that one of its words names, and its other words."""
    words = re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    sides = set(map(side_named, words)) - {""}
    if side_named(name) or not sides:
        return (name,)
    side = next(side for side in (TEST, VALIDATION, *sorted(sides)) if side in sides)  # in doubt, it is not learnt
    rest = "_".join(word for word in words if not side_named(word))
    return (side, rest) if rest else (side,)


def sides_anywhere(folders: list[Folders], labels: list[Any]) -> list[int | None]:
    """Return the depth of each labelled image's side folder, or nothing at all if they make no fixed split.

    A table may list images from several places, so its sides can lie at any depth.
    """
    classes = {str(label).casefold() for label in set(labels)}

    @cache
    def depth(names: Folders) -> int | None:
        return next((at for at, name in enumerate(names) if side_named(name) and name.casefold() not in classes), None)

    sides = {side_named(names[at]) for names in set(folders) if (at := depth(names)) is not None}
    return list(map(depth, folders)) if TRAIN in sides and len(sides) > 1 else []


def subfolder_groups(dataset: Dataset, has_classes: bool) -> list[str]:
    """Return each image's subfolder, if there is a folder for each class and each of those has two or more.

    Some labels may have been corrected since the images were sorted, and some images may lie elsewhere.
    """
    if not any(dataset["folders"]):
        return []
    labels = [str(label).casefold() for label in dataset.filled("label")]
    folders = _from_class_folder(dataset["folders"], set(labels)) if has_classes else dataset["folders"]
    subfolders: dict[str, set[str]] = defaultdict(set)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    any_nested = False
    for source, names, label in zip(dataset, folders, labels, strict=True):
        # Test images are never split, so their folders have no say.
        if names and not source.fault and source.split in ("", TRAIN):
            subfolders[names[0]].update(names[1:2])
            counts[names[0]][label] += 1
            any_nested = any_nested or len(names) > 1 + (len(names) == 2 and _is_folder(os.fspath(source.image)))
    in_own_folder = sum(max(own.values()) for own in counts.values())
    if not any_nested or (has_classes and in_own_folder < _SORTED * sum(own.total() for own in counts.values())):
        return []
    if any(len(own) < 2 for own in subfolders.values()):
        return []
    # An image that lies beside the subfolders is a group of its own.
    pairs = zip(folders, dataset.paths, strict=True)
    return [names[1] if len(names) > 1 else "/".join((*names, os.path.basename(path))) for names, path in pairs]


def _from_class_folder(folders: list[Folders], classes: set[str]) -> list[Folders]:
    """Start each image's folders at the one that is named as a class, if most images have such a folder."""

    @cache
    def shortened(names: Folders) -> Folders:
        return next((names[at:] for at, name in enumerate(names) if name.casefold() in classes), ())

    found = list(map(shortened, folders))
    return found if sum(map(bool, found)) >= _SORTED * len(found) else folders


def _is_folder(path: str) -> bool:
    return not path.lower().endswith(IMAGE_ENDINGS) and is_folder(path)
