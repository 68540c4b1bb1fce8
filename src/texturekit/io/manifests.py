"""Find the files that a manifest lists."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit.io.folders import FolderWalker, list_folder
from texturekit.io.images.files import IMAGE_ENDINGS, files_read
from texturekit.io.sources import file_fault, file_stem
from texturekit.io.tables.reading import is_table, read_table
from texturekit.io.tables.table import channel_columns

FILE_ROLES = ("path", "mask", "regions", "defect_mask")


class Locator:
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


def files_behind(path: str) -> Iterator[str]:
    """Yield `path` itself, the images and masks of a folder or a manifest, and the other files that each is read from.

    What cannot be read is left for the job itself to report.
    """
    yield path
    if file_fault(path):
        return
    if os.path.isdir(path) or not is_table(path):
        yield from _image_files(path)
        return
    try:
        table = read_table(path)
    except InputError:
        return
    locator = Locator(path)
    columns = [role for role in FILE_ROLES if role in table.text] + list(channel_columns(table.header).values())
    for cells in table.notes(columns).values():
        for cell in set(cells) - {""}:
            listed_path, fault = locator.find(cell)
            if not fault:
                yield from _image_files(listed_path)


def _image_files(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield from files_read(path)
        return
    for source in FolderWalker(keep_marks=True).walk(path):
        if not source.fault:
            yield from files_read(source.image)
