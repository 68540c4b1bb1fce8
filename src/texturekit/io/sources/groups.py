"""Groups from a pattern or a table's column, and the sides of a fixed split."""

import re
from collections.abc import Collection, Iterable

from texturekit._core.errors import InputError
from texturekit.io.tables.reading import Table

NO_GROUPS = "none"
_SIDES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
}


def match_groups(names: Iterable[str], pattern: str) -> list[str]:
    r"""Each name's group: the text in the pattern's brackets, or the whole match if it has none.

    >>> match_groups(["a/slide3_7.png", "b/slide12_1.png"], r"slide(\d+)")
    ['3', '12']
    """
    try:
        expression = re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise InputError(f"--group-by {pattern!r} is not a regular expression: {error}") from error
    groups = []
    for name in names:
        match = expression.search(name.replace("\\", "/"))
        if match is None:
            raise InputError(f"--group-by {pattern!r} does not match {name}; it must match every path")
        groups.append("/".join(match.groups("")) or match[0])
    return groups


def pattern_words(pattern: str) -> str:
    return f"the pattern {pattern}"


def table_groups(table: Table, group_by: str | None = None) -> tuple[list[str] | None, str]:
    """The group of each row of a feature table, if it has groups, and words for where they come from."""
    if group_by == NO_GROUPS:
        return None, ""
    if group_by is not None:
        if "path" not in table.text:
            raise InputError("--group-by matches paths, and this table has no 'path' column; add a 'group' column")
        return match_groups(table.text["path"], group_by), pattern_words(group_by)
    if any(table.text.get("group", ())):
        return table.filled("group"), "the group column"
    return None, ""


def side_named(name: str) -> str:
    return _SIDES.get(name.lower(), "")


def fixed_split(names: Collection[str]) -> dict[str, str]:
    """The side of each name, if the names hold a training side and another one.

    >>> fixed_split(["train", "val"])
    {'train': 'train', 'val': 'test'}
    """
    sides = {name: side_named(name) for name in names if side_named(name)}
    present = set(sides.values())
    if "train" not in present or len(present) < 2:
        return {}
    if "test" in present:
        return sides
    return {name: "train" if side == "train" else "test" for name, side in sides.items()}


def table_splits(table: Table) -> list[str] | None:
    """Each row's side, if the table's `split` column makes a fixed split.

    A row that is left empty is on neither side.
    """
    cells = table.text.get("split", [])
    sides = fixed_split(set(cells))
    if not sides:
        return None
    for row, cell in zip(table.rows, cells, strict=True):
        if cell and cell not in sides:
            raise InputError(f"{table.path}: row {row}, column 'split' holds {cell!r}; write train or test")
    return [sides.get(cell, "") for cell in cells]
