"""Which columns of a polygon file hold each polygon's number, name and class."""

import re
from typing import Any

from texturekit._core.columns import listed
from texturekit.io.labels.drawing import Tag

# Column names, in lower case and without separators. The first kind that the file has is used.
_CLASS_COLUMNS = (
    r"class(name|label|ification|id|code|value)?|c(name|id)",
    r"labels?(name)?",
    r"category|(land|lu|lc)?(cover|use)(type|class)?|lulc|crop(type|name)?|species|habitat|tissue|type|kind",
)
# What GIS and annotation programs add for their own use, and remarks.
_BOOKKEEPING = re.compile(
    r"(f|o|g|uu|object|global|ogcf)?id|objecttype|islocked|colou?r|(shape)?(area|leng(th)?|perimeter)|layer|path"
    r"|notes?|comments?|remarks?|description|date"
)

Column = list[str]
"""A cell for each polygon, as text. An empty one is missing."""


def polygon_tags(properties: list[dict[str, Any]]) -> tuple[list[Tag], str]:
    """A tag for each polygon, and the reason if they have no classes."""
    headers = dict.fromkeys(header for row in properties for header in row)
    columns = {header: [_as_text(row.get(header)) for row in properties] for header in headers}
    columns = {header: cells for header, cells in columns.items() if any(cells)}
    by_key = {_key(header): cells for header, cells in columns.items()}
    blank = [""] * len(properties)
    ids = by_key.get("id", blank)
    numbers = [int(cell) if cell.isdecimal() else 0 for cell in ids]
    names = by_key.get("name", blank)
    if min(numbers) < 1 or max(numbers) >= 2**63 or len(set(numbers)) < len(numbers):
        numbers = list(range(1, len(properties) + 1))
        names = by_key.get("name", ids)
    candidates = _class_candidates(columns)
    classes = columns[candidates[0]] if len(candidates) == 1 else blank
    fault = ""
    if len(candidates) > 1:
        fault = f"any of its columns {listed(candidates)} could hold the class; name the right one 'class'"
    elif not candidates:
        fault = "its polygons have no column of class names; add one named 'class'"
    text_columns = [cells for cells in columns.values() if not _is_numeric(cells)]
    words = zip(classes, names, *text_columns, strict=True)
    return list(map(Tag, numbers, names, classes, words)), fault


def _class_candidates(columns: dict[str, Column]) -> list[str]:
    """The columns that could hold the class. Of those, names are preferred to codes, and "class" to any other."""
    own = {header: cells for header, cells in columns.items() if not _BOOKKEEPING.fullmatch(_key(header))}
    best = _likeliest_kind(own) or [
        header for header in columns if _key(header) == "id" and _is_numeric(columns[header])
    ]
    if len(best) == 1 and _is_numeric(columns[best[0]]):
        codes = columns[best[0]]
        if len(set(codes)) < len(codes):  # with no code twice, any column of names would seem to go with them
            best += [header for header in own if header != best[0] and _same_classes(own[header], codes)]
    best = [header for header in best if not _is_numeric(columns[header])] or best
    return [header for header in best if _key(header) == "class"] or best


def _likeliest_kind(columns: dict[str, Column]) -> list[str]:
    """Columns with a telling name, or else of text, or else of whole numbers."""
    kinds = [[header for header in columns if re.fullmatch(pattern, _key(header))] for pattern in _CLASS_COLUMNS]
    if kinds[0]:
        return kinds[0]
    kinds.append([header for header, cells in columns.items() if not _is_numeric(cells)])
    kinds.append([header for header, cells in columns.items() if "".join(cells).isdecimal()])
    # A column that is the same throughout, such as type = field, comes after every one that tells polygons apart.
    varied = [[header for header in kind if len(set(columns[header])) > 1] for kind in kinds]
    return next((kind for kind in varied + kinds if kind), [])


def _same_classes(first: Column, second: Column) -> bool:
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def _key(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold())


def _is_numeric(cells: Column) -> bool:
    return all(re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", cell) for cell in cells if cell)


def _as_text(value: Any) -> str:
    if isinstance(value, dict):  # QuPath's classification has a name and a colour
        value = value.get("name") or ": ".join(map(str, value.get("names") or ()))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None or isinstance(value, list | bool) else str(value).strip()
