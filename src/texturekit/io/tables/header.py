"""Finding a table's header, below any titles, and the role of each of its columns."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice
from typing import NamedTuple

from texturekit._core.errors import InputError
from texturekit.io.tables.cells import unguarded

# The names that each role's column may have, as `plain_name` writes them, most likely first.
_ROLES = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "image"),
    "label": ("label", "class", "category"),
    "group": ("group",),
    "split": ("split",),
    "mask": ("mask", "maskpath"),
    "region": ("region",),
    "tile": ("tile",),
}
_MANIFEST_ROLES = {  # only beside a path
    "mask_value": ("maskvalue",),
    "regions": ("regions", "regionspath"),
    "defect_mask": ("defectmask", "defectmaskpath"),
}
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # lines; no title is longer
_SPACERS = str.maketrans("", "", " _-\xa0\r\n")


class Header(NamedTuple):
    """The header row of a CSV file."""

    cells: list[str]  # as the file has them
    delimiter: str
    row: int  # counted from 1
    offset: int  # in bytes

    @property
    def names(self) -> list[str]:
        return [unguarded(cell) for cell in self.cells]


def plain_name(name: str) -> str:
    """A column's name without what people vary: case, spaces, hyphens and underscores."""
    return name.strip().lower().translate(_SPACERS)


def find_roles(names: Sequence[str]) -> dict[str, int]:
    """The position of each role's column, for those that the table has."""
    plain_names = list(map(plain_name, names))
    has_path = not set(_ROLES["path"]).isdisjoint(plain_names)
    roles = {}
    for role, aliases in (_ROLES | _MANIFEST_ROLES if has_path else _ROLES).items():
        present = [alias for alias in aliases if alias in plain_names]
        if present:
            roles[role] = plain_names.index(present[0])
    role_names = {plain_name(role) for role in roles}
    counts = Counter(plain if plain in role_names else name for name, plain in zip(names, plain_names, strict=True))
    repeated = [name for name, count in counts.items() if name and count > 1]
    if repeated:
        raise InputError(f"two columns are named {repeated[0]!r}; rename or delete one")
    return roles


def find_header(path: str, expected: Sequence[str]) -> Header:
    """The header is the row with a `path` or `label` column, or with one of the `expected` names."""
    with open(path, encoding="utf-8", newline="") as file:
        lines = list(islice(file, _HEADER_WITHIN))
        offset = 0
        if lines and lines[0].startswith("\ufeff"):
            lines[0] = lines[0][1:]
            offset = len(codecs.BOM_UTF8)
        index, delimiter = _likeliest_header(lines, expected)
        try:
            cells = next(csv.reader(chain(lines[index:], file), delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise InputError(f"row {index + 1} cannot be read ({error}); check its quotation marks") from error
    offset += len("".join(lines[:index]).encode())
    return Header(cells, delimiter, index + 1, offset)


def _likeliest_header(lines: list[str], expected: Sequence[str]) -> tuple[int, str]:
    """A title may hold one of our words, but a header has more of them, or more columns."""
    known = {*_ROLES["path"], *_ROLES["label"], *map(plain_name, expected)}
    candidates = {}
    for index, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            names = _plain_names(line, delimiter, known)
            matches = len(known.intersection(names))
            if matches:
                # Two known names and three columns settle it. Of lines that tie, the first and widest wins.
                columns = sum(map(bool, names))
                candidates[index, delimiter] = (min(matches, 2), min(columns, 3), -index, len(names))
        if any(rank[:2] == (2, 3) for rank in candidates.values()):
            break
    if not candidates:
        wanted = f"a column named {expected[0]!r}" if len(expected) == 1 else "a 'path' or a 'label' column"
        raise InputError(f"no header row has {wanted}; add one, or name a column with --class-column or --target")
    return max(candidates, key=candidates.__getitem__)


def _plain_names(line: str, delimiter: str, known: set[str]) -> list[str]:
    """The line's cells; none if it plainly has no known name, which spares parsing long rows of numbers."""
    if known.isdisjoint(re.split(f'[{delimiter}"]', plain_name(line))):
        return []
    try:
        return list(map(plain_name, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))))
    except csv.Error:  # with the wrong delimiter, a wide header is one cell that is too long
        return []
