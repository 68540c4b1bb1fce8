"""Samples from a table of features: a file, a DataFrame or an array."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from texturekit._core.columns import Column, find_columns, listed
from texturekit._core.errors import InputError
from texturekit.dataset.numbering import numbered
from texturekit.dataset.provenance import recall
from texturekit.dataset.samples import Samples
from texturekit.features.names import describe_columns, settings_for_columns
from texturekit.features.request import Request
from texturekit.features.settings import Settings
from texturekit.io.sources import any_found, table_groups
from texturekit.io.tables.reading import Table
from texturekit.learn.base import as_values

log = logging.getLogger("texturekit")

_MOST_NOTES = 7  # a table of paths with more numeric columns than this is taken for features
_LEAST_ROWS = 8  # fewer whole numbers can be consecutive by chance
_ROLES = ("path", "label", "group", "split", "region", "tile", "mask", "mask_value", "regions")
_NEVER_A_FEATURE = re.compile(r"|unnamed: ?\d+|\.\.\.\d+|#|label|class|category|target|group", re.IGNORECASE)
_NUMBERING = re.compile(
    r"(.*[ _.-])?(id|uid|idx)|(sample|image|patient|subject|slide|case|row)[ _.-]?(id|no\.?|nr\.?|num|number|index)?"
    r"|index|level_0|__index_level_\d+__|no\.?|nr\.?|region|fold",
    re.IGNORECASE,
)


def is_feature_table(data: Any, asked: Request | None = None, target: str | None = None) -> bool:
    """Whether a table, a DataFrame or an array holds features, rather than naming or holding images.

    A manifest may carry numeric notes, and a feature table may carry paths. `asked` is what the user asked to have
    measured, if they named any set or option.
    """
    if isinstance(data, Table):
        names = [name for name in data.names if name.lower() != (target or "").lower()]
        return "path" not in data.text or _numbers_are_features(names, data.text["path"], data.path, asked)
    if hasattr(data, "columns"):
        names = [
            str(name) for name, kind in data.dtypes.items() if kind.kind in "iuf" and name not in (*_ROLES, target)
        ]
        if "path" in data.columns:
            return _numbers_are_features(names, list(map(str, data["path"])), "", asked)
        return bool(names)
    if isinstance(data, list | tuple):
        return bool(data) and np.ndim(data[0]) == 1
    if getattr(data, "ndim", 0) not in (1, 2):
        return False
    return not any(map(_is_image, np.asarray(data).flat[:1]))


def _is_image(cell: Any) -> bool:
    return isinstance(cell, str | os.PathLike) or hasattr(cell, "getbands") or np.ndim(cell) > 1


def _numbers_are_features(names: list[str], paths: list[str], table_path: str, asked: Request | None) -> bool:
    ours = [column.name for column in _described(names) if column.family]
    if asked:
        return asked_names(ours, asked) is not None
    if ours or len(names) > _MOST_NOTES:
        return True
    if not any(names) or any_found(paths, table_path):
        return False
    log.warning("no image in %s was found, so its numeric columns are the features", table_path or "the table")
    return True


def asked_names(names: Sequence[str], asked: Request) -> tuple[str, ...] | None:
    """The columns that a request would give, if the table has them all."""
    ours = [column for column in _described(names) if column.family]
    if not ours:
        return None
    bands = tuple(dict.fromkeys(column.band for column in ours if column.band))
    for settings in (asked.flat, asked.volumes):
        for numbers in [asked.band] if asked.band else [(), bands]:
            if isinstance(settings, Settings) and all(isinstance(number, int) for number in numbers):
                wanted = replace(settings, bands=tuple(map(int, numbers))).names
                if set(wanted) <= set(names):
                    return wanted
    return None


def _described(names: Sequence[str]) -> tuple[Column, ...]:
    """A spreadsheet's header may be retyped in capitals."""
    columns = describe_columns(names)
    if all(column.family or column.name.islower() for column in columns):
        return columns
    lowered = describe_columns([name.lower() for name in names])
    return tuple(low if low.family and not own.family else own for own, low in zip(columns, lowered, strict=True))


def table_samples(
    table: Table, columns: Sequence[str] | None, asked: Request | None, target: str | None, group_by: str | None
) -> Samples:
    """Without the target, which the caller reads."""
    described = _described(table.names)
    kept = _feature_positions(described, table.values, columns, asked, target)
    names = [table.names[position] for position in kept]
    table.check_numbers(names)
    if not kept:
        raise InputError(f"{table.path} has no numeric feature column, and no 'path' column of images")
    others = [name for name in table.others if name not in {*names, target}]
    tiles = next((table.cells(name) for name in others if name.lower() == "tile"), [])
    if words := [repr(name) for name in others if name and name not in table.names and name.lower() != "tile"]:
        log.warning("not used as features, as they hold text: %s", listed(words))
    groups, grouped_by = table_groups(table, group_by)
    facts: dict[str, Any] = {"group": groups or [], "grouped_by": grouped_by, "table_path": table.path}
    values = table.values if kept == list(range(len(described))) else table.values.take(kept, axis=1)
    origins = table.text.get("path", []), table.text.get("region", []), tiles
    return _with_origins(as_values(values), [described[position] for position in kept], *origins, **facts)


def frame_samples(frame: Any, columns: Sequence[str] | None, asked: Request | None, target: str | None) -> Samples:
    def cells(role: str) -> list[Any]:
        if role in frame.columns:
            return list(frame[role].tolist())
        return list(frame.index.get_level_values(role).tolist()) if role in frame.index.names else []

    roles = [name for name in (*_ROLES, target) if name in frame.columns]
    features = frame.drop(columns=roles) if roles else frame
    if columns is not None and len(columns):
        features = features.iloc[:, list(dict.fromkeys(find_columns(columns, list(map(str, features.columns)))))]
    described = _described(list(map(str, features.columns)))
    first_of_ours = next((position for position, column in enumerate(described) if column.family), 0)
    kinds = features.dtypes.iloc[:first_of_ours].items() if first_of_ours else ()
    if notes := [name for name, kind in kinds if kind.kind not in "biuf"]:
        return frame_samples(frame.drop(columns=notes), columns, asked, target)
    try:
        values = features.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        words = [repr(name) for name in features.select_dtypes(exclude=["number", "bool"]).columns]
        raise InputError(f"features must be numbers; drop or correct the column {listed(words)}") from error
    beside_paths = "path" in frame.columns
    kept = (
        _feature_positions(described, values, columns, asked, target, notes_first=beside_paths) if values.size else []
    )
    values = as_values(values if kept == list(range(len(described))) else values.take(kept, axis=1))
    chosen = tuple(described[position] for position in kept)
    names = tuple(column.name for column in chosen)
    samples = recall(frame, values, names)
    if samples:
        samples = replace(samples, values=values, columns=chosen, settings=settings_for_columns(names))
    else:
        images = [str(image) for image in cells("path") or cells("image")]
        samples = _with_origins(values, chosen, images, cells("region"), cells("tile"))
        samples = samples if cells("path") else replace(samples, paths=[])
    return samples


def array_samples(array: Any) -> Samples:
    values = as_values(array)
    return Samples.of(values, _unnamed_columns(values.shape[1]))


@lru_cache(maxsize=8)
def _unnamed_columns(count: int) -> tuple[Column, ...]:
    return tuple(Column(f"x{position}") for position in range(count))


def _with_origins(
    values: np.ndarray, columns: Sequence[Column], paths: list[str], region: list[Any], tile: list[str], **facts: Any
) -> Samples:
    """Rows with one path come from one image."""
    facts["settings"] = settings_for_columns([column.name for column in columns])
    if not paths:
        return Samples.of(values, tuple(columns), **facts)
    source = numbered(path or row for row, path in enumerate(paths))
    tile = tile if all(re.fullmatch(r"(z\d+_)?y\d+_x\d+", str(name)) for name in tile) else []
    if tile:
        facts["item"] = numbered(zip(source.tolist(), region or paths, strict=True))
    return Samples.of(values, tuple(columns), source, paths=paths, region=region, tile=tile, **facts)


def _feature_positions(
    described: Sequence[Column],
    values: np.ndarray,
    columns: Sequence[str] | None,
    asked: Request | None,
    target: str | None,
    notes_first: bool = True,
) -> list[int]:
    """The columns to learn from. Those left out are named."""
    names = [column.name for column in described]
    if columns is not None and len(columns):
        return list(dict.fromkeys(find_columns(columns, names)))
    if asked:
        return find_columns(asked_names(names, asked) or asked.presumed.names, names)
    candidates = [position for position, name in enumerate(names) if name.lower() != (target or "\n").lower()]
    first_of_ours = next((position for position in candidates if described[position].family), 0) * notes_first
    if notes := [repr(names[position]) for position in candidates if position < first_of_ours and names[position]]:
        log.warning("not used as features, as they stand before the measured columns: %s", listed(notes))
    candidates = [position for position in candidates if position >= first_of_ours]
    foreign = [position for position in candidates if not described[position].family]
    numbering = [position for position in foreign if _numbers_rows(names[position], values[:, position])]
    if numbering:
        shown = listed([repr(names[position]) for position in numbering])
        log.warning("not used as features, as they number rows or classes: %s", shown)
    empty = [position for position in foreign if np.isnan(values[0, position]) and np.isnan(values[:, position]).all()]
    unused = {*numbering, *empty}
    return [position for position in candidates if position not in unused]


def _numbers_rows(name: str, column: np.ndarray) -> bool:
    """Where rows are sorted by class, such a column gives the class away. The rows' order has no say here."""
    if _NEVER_A_FEATURE.fullmatch(name):
        return True
    first_few = column[:_LEAST_ROWS].tolist()  # which usually settle it
    if any(value % 1 > 0 for value in first_few) or (column % 1 > 0).any():
        return False
    consecutive = len(column) >= _LEAST_ROWS and (np.diff(np.sort(column)) == 1).all()
    return bool(consecutive or _NUMBERING.fullmatch(name))
