"""The sources that a manifest lists."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit.io.images.files import IMAGE_ENDINGS
from texturekit.io.sources.folders import list_folder
from texturekit.io.sources.groups import table_splits
from texturekit.io.sources.names import file_stem
from texturekit.io.sources.source import Source, file_fault
from texturekit.io.tables.reading import Table


class _Locator:
    """Finds the files that a table's cells name, and lists each folder at most once to do so."""

    def __init__(self, table_path: str) -> None:
        self._table_folder = os.path.dirname(table_path)
        self._names_by_stem: dict[str, dict[str, list[str]]] = {}

    def find(self, cell: str) -> tuple[str, str]:
        """The likeliest path, and why it cannot be used if it cannot.

        A path starts from the table's folder, but in our own tables it starts from the working one.
        """
        plain = os.path.expanduser(cell.replace("\\", "/"))
        beside = os.path.join(self._table_folder, plain)
        fault = file_fault(beside)
        if not fault:
            return beside, ""
        # macOS and Windows spell accents differently.
        spellings = (beside, unicodedata.normalize("NFC", beside), unicodedata.normalize("NFD", beside), plain, cell)
        for path in spellings:
            if os.path.exists(path):
                return path, file_fault(path)
        for path in spellings:
            matches = self._with_stem(path)
            if len(matches) == 1:
                return matches[0], ""
            if matches:
                return path, f"it could mean {listed(sorted(map(os.path.basename, matches)))}; give its ending"
        return beside, fault

    def _with_stem(self, path: str) -> list[str]:
        folder, stem = os.path.split(path)
        if folder not in self._names_by_stem:
            self._names_by_stem[folder] = _names_by_stem(folder or os.curdir)
        return [os.path.join(folder, name) for name in self._names_by_stem[folder].get(stem, [])]


def _names_by_stem(folder: str) -> dict[str, list[str]]:
    names = defaultdict(list)
    with suppress(OSError, ValueError):  # then nothing is found in it
        for path in list_folder(folder).files:
            if path.lower().endswith(IMAGE_ENDINGS):
                names[file_stem(path)].append(os.path.basename(path))
    return names


def locate(cell: str, table_path: str) -> str:
    """The path that a table's cell means."""
    path, _ = _Locator(table_path).find(cell)
    return path


def any_found(cells: Iterable[str], table_path: str) -> bool:
    """Whether any of a table's paths leads to a file."""
    locator = _Locator(table_path)
    found = (locator.find(cell) for cell in cells if cell)
    return any(not fault for _, fault in found)


def note_names(table: Table) -> list[str]:
    """The columns that go with each image into the tables that we write."""
    names = [name for name in table.others if name]
    if "split" in table.text and table_splits(table) is None:
        names.append("split")
    return [name for name in ("mask_value", "region") if name in table.text] + names


def manifest_sources(table: Table) -> list[Source]:
    locator = _Locator(table.path)
    blank = [""] * len(table.rows)
    labels = table.text.get("label", blank)
    groups = table.text.get("group", blank)
    mask_values = table.text.get("mask_value", blank)
    splits = table_splits(table) or blank
    notes = {name: table.cells(name) for name in note_names(table)}
    sources = []
    for index, cell in enumerate(table.filled("path")):
        image, fault = locator.find(cell)
        companions = {}
        for role in ("mask", "regions"):
            if role in table.text and table.text[role][index]:
                companions[role], companion_fault = locator.find(table.text[role][index])
                if companion_fault and not fault:
                    fault = f"{companions[role]}: {companion_fault}"
        sources.append(
            Source(
                image,
                labels[index],
                groups[index],
                companions.get("mask"),
                companions.get("regions"),
                mask_value=_mask_value(mask_values[index]),
                name=cell,
                split=splits[index],
                notes={name: cells[index] for name, cells in notes.items()},
                fault=fault,
            )
        )
    _refuse_repeated_pairs(table, sources)
    return sources


def _mask_value(cell: str) -> int | str | None:
    """A column of whole numbers with gaps comes out of pandas as 2.0."""
    whole = re.fullmatch(r"([+-]?\d{1,20})([.,]0*)?", cell)
    return int(whole[1]) if whole else cell or None


def _refuse_repeated_pairs(table: Table, sources: Sequence[Source]) -> None:
    """In pyradiomics' manifests, `Label` is the mask's value. Read as a class, it would give equal rows."""
    first_rows: dict[tuple[object, ...], tuple[int, str]] = {}
    for row, source in zip(table.rows, sources, strict=True):
        if source.mask is None:
            continue
        measured = (os.path.normpath(source.image), os.path.normpath(source.mask), source.mask_value, source.regions)
        first_row, first_label = first_rows.setdefault(measured, (row, source.label))
        if first_label != source.label:
            raise InputError(
                f"{table.path}: rows {first_row} and {row} have the same image and mask but different labels; "
                "if these are values in the mask, name their column mask_value"
            )


def files_listed(table: Table) -> Iterator[str]:
    """The images, masks and regions of a table that are there."""
    locator = _Locator(table.path)
    for role in ("path", "mask", "regions"):
        for cell in set(table.text.get(role, ())) - {""}:
            path, fault = locator.find(cell)
            if not fault:
                yield path
