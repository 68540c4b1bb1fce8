"""Finding the images that a user means: files, folders and manifests, with their labels and masks."""

import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit.io.atomic import PathLike
from texturekit.io.images.medical import dicom_series
from texturekit.io.images.reading import IMAGE_ENDINGS, holds_dicom
from texturekit.io.tables.reading import Table, is_table, read_table

log = logging.getLogger("texturekit")

_CLUTTER = frozenset(
    ("__macosx", "@eadir", "$recycle.bin", "system volume information", "thumbs.db", "desktop.ini", "__pycache__")
)
_COMPANION_SUFFIX = re.compile(r"[ _.-](masks?|labels?|regions?|seg)$", re.IGNORECASE)


class Source(NamedTuple):
    """One image. `image`, `mask` and `regions` are each a path or an array; `slices` are a DICOM series' files."""

    image: Any
    label: str = ""
    group: str = ""
    mask: Any = None
    regions: Any = None
    slices: tuple[str, ...] = ()


class Sources:
    """The images of some inputs, in a stable order. Folders are walked afresh each time, and not held.

    `masks` and `regions` are one image for all, or a folder of images named like those they belong to.
    `series` joins DICOM slices into volumes.
    """

    def __init__(
        self,
        inputs: Sequence[PathLike | Table],
        masks: PathLike | None = None,
        regions: PathLike | None = None,
        series: bool = False,
    ) -> None:
        self._inputs = [item if isinstance(item, Table) else checked_input(os.fspath(item)) for item in inputs]
        self._companions = {role: os.fspath(path) for role, path in (("mask", masks), ("regions", regions)) if path}
        self._finders = {role: _companion_finder(path) for role, path in self._companions.items()}
        self._series = series
        passed_over: Counter[str] = Counter()
        self._count, self.has_labels, self.has_groups = 0, False, False
        for source in self._find(passed_over):
            self._count += 1
            self.has_labels |= bool(source.label)
            self.has_groups |= bool(source.group)
        others = listed([f"{count} {ending}" for ending, count in passed_over.most_common()])
        if not self._count:
            names = listed([item.path if isinstance(item, Table) else item for item in self._inputs])
            found = f" (only {others})" if others else ""
            raise InputError(f"no images in {names}{found}; give PNG, JPEG, TIFF, BMP or WebP files")
        if others:
            log.warning("passed over files of other kinds: %s", others)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Source]:
        return self._find(Counter())

    def _find(self, passed_over: Counter[str]) -> Iterator[Source]:
        for item in self._inputs:
            if isinstance(item, Table):
                found = manifest_sources(item)
            elif os.path.isdir(item):
                found = _walk(item, "", set(map(os.path.realpath, self._companions.values())), passed_over)
                found = _join_series(found) if self._series else found
            else:
                found = iter([Source(item)])
            for source in found:
                companions: dict[str, Any] = {role: find(source.image) for role, find in self._finders.items()}
                yield source._replace(**companions)


def checked_input(path: str) -> str | Table:
    if not os.path.exists(path):
        raise InputError(f"{path} does not exist; check the path")
    if path.lower().endswith((".xlsx", ".xls", ".ods")):
        raise InputError(f"{path} is a workbook; save its sheet as 'CSV UTF-8'")
    return read_table(path) if is_table(path) and not os.path.isdir(path) else path


def _walk(folder: str, label: str, excluded: set[str], passed_over: Counter[str]) -> Iterator[Source]:
    """`excluded` also gains the folders above, so that a link back up is not followed for ever."""
    real = os.path.realpath(folder)
    if real in excluded:
        return
    with os.scandir(folder) as entries:
        # A folder's name ends in a slash, which keeps this list to one string an entry.
        names = sorted(entry.name + "/" * entry.is_dir() for entry in entries)
    for name in names:
        bare = name.rstrip("/")
        if name.startswith(".") or bare.lower() in _CLUTTER:
            continue
        path = os.path.join(folder, bare)
        if name != bare:
            yield from _walk(path, label or bare, excluded | {real}, passed_over)
        elif name.lower().endswith(IMAGE_ENDINGS) or holds_dicom(path):
            if os.path.join(real, name) not in excluded:
                yield Source(path, label)
        else:
            passed_over[os.path.splitext(name)[1].lower() or "with no ending"] += 1


def _join_series(sources: Iterable[Source]) -> Iterator[Source]:
    slices: list[Source] = []
    for source in sources:
        if holds_dicom(source.image):
            slices.append(source)
        else:
            yield source
    for label, members in groupby(slices, lambda source: source.label):
        series = dicom_series(source.image for source in members)
        in_folder = Counter(os.path.dirname(files[0]) for files in series)
        for files in series:  # a series that has a folder to itself goes by the folder's name
            folder = os.path.dirname(files[0])
            yield Source(folder if in_folder[folder] == 1 else files[0], label, slices=files)


def manifest_sources(table: Table) -> Iterator[Source]:
    blank = [""] * len(table.rows)
    columns = (table.text.get(role, blank) for role in ("label", "group", "mask"))
    for path, label, group, mask in zip(table.filled("path"), *columns, strict=True):
        yield Source(locate(path, table.path), label, group, locate(mask, table.path) if mask else None)


def locate(cell: str, table_path: str) -> str:
    """A path in a table starts from the table's folder. Our own tables' paths start from the working one."""
    plain = os.path.expanduser(cell.replace("\\", "/"))
    beside = os.path.join(os.path.dirname(table_path), plain)
    spellings = (beside, unicodedata.normalize("NFC", beside), unicodedata.normalize("NFD", beside), plain, cell)
    return next(filter(os.path.exists, spellings), beside)


def _stem_parts(path: str) -> list[str]:
    *folders, name = os.path.abspath(path).split(os.sep)
    return [*folders, os.path.splitext(name.removesuffix(".gz"))[0]]


def _companion_finder(path: str) -> Callable[[str], str]:
    """Match by name whatever the ending, and by the folders above it where names repeat."""
    checked_input(path)
    if not os.path.isdir(path):
        return lambda image: path
    by_name: dict[tuple[str, ...], list[str]] = {}
    depth = len(_stem_parts(path))
    for source in _walk(path, "", set(), Counter()):
        *folders, stem = _stem_parts(source.image)[depth:]
        for name in {stem, _COMPANION_SUFFIX.sub("", stem)}:
            by_name.setdefault((*folders, name), []).append(source.image)

    def find(image: str) -> str:
        parts = _stem_parts(image)
        tails = (tuple(parts[start:]) for start in range(len(parts)))
        matches = next((by_name[tail] for tail in tails if tail in by_name), [])
        if len(matches) != 1:
            raise InputError(f"{path} must hold one image named like {image}, but holds {len(matches)}")
        return matches[0]

    return find
