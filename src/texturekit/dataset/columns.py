"""Decide whether a table holds features or lists images, and which of its columns are the features."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from texturekit._core.columns import Column, find_columns, listed
from texturekit._core.errors import InputError
from texturekit.features.names import describe_columns, is_ibsi_name, is_of_unpublished_weights
from texturekit.features.request import Request
from texturekit.features.settings import Settings
from texturekit.image.limits import PIXELS
from texturekit.io.manifests import Locator
from texturekit.io.tables.reading import Table

log = logging.getLogger("texturekit")

_PATHS_TRIED = 64  # spread over a table; looking for every image of a long one takes seconds
_LEAST_ROWS = 8  # fewer whole numbers can be consecutive by chance
_PYRADIOMICS = re.compile(r"[\w.-]+_(shape|shape2D|firstorder|glcm|glrlm|glszm|gldm|ngtdm)_[A-Z0-9]\w*")
_NEVER_A_FEATURE = re.compile(
    r"|unnamed: ?\d+|\.\.\.\d+|#|label|class|category|target|group|diagnostics_.*", re.IGNORECASE
)
_NUMBERING = re.compile(
    r"(.*[ _.-])?(id|uid|idx)|(sample|image|patient|subject|slide|case|row)[ _.-]?(id|no\.?|nr\.?|num|number|index)?"
    r"|index|level_0|__index_level_\d+__|no\.?|nr\.?|region|fold",
    re.IGNORECASE,
)


class Wanted(NamedTuple):
    """The features that the user or a model asks for: by name, or as the sets of a request. Both may be None."""

    columns: Sequence[str] | None = None
    request: Request | None = None
    strict: bool = True  # whether a table with no paths must hold the request's columns


def holds_features(table: Table, names: Sequence[str], wanted: Wanted, needs_pixels: bool) -> bool:
    """Say whether the table's numeric columns `names` are features, and not the notes of a manifest."""
    if "path" not in table.text:
        if needs_pixels:
            raise InputError("masks and regions need images, and this is a table of features")
        return True
    if wanted.columns is not None and not all(column.family for column in _described(wanted.columns)):
        return True  # no image gives these
    if needs_pixels:
        return False
    ours = [column.name for column in _described(names) if column.family]
    if wanted.columns is not None:
        has_all = {name.lower() for name in wanted.columns} <= {name.lower() for name in names}
        return has_all or (bool(ours) and ("tile" in table.text or "region" in table.text))
    if wanted.request is not None:
        return _requested_names(ours, wanted.request) is not None
    if ours or any(map(_is_measured, names)):
        return True
    if not names or any_found(table.text["path"], table.path):
        return False
    log.warning("no image in %s was found, so its numeric columns are the features", table.path or "the table")
    return True


def _is_measured(name: str) -> bool:
    """Say whether a column is a feature, although its name does not tell how to measure it."""
    return bool(_PYRADIOMICS.fullmatch(name)) or is_ibsi_name(name) or is_of_unpublished_weights(name)


def any_found(paths: Sequence[str], table_path: str) -> bool:
    """Say whether any of a sample of a table's paths leads to a file."""
    locator = Locator(table_path)
    return any(not locator.find(path)[1] for path in paths[:: len(paths) // _PATHS_TRIED + 1] if path)


def feature_columns(table: Table, names: Sequence[str], wanted: Wanted) -> list[Column]:
    """Choose the features among the numeric columns `names`, and name the columns that are not used."""
    described = _described(names)
    chosen = wanted.columns
    if chosen is None and wanted.request is not None:
        chosen = _requested_names([column.name for column in described], wanted.request)
        if chosen is None and wanted.strict:
            chosen = wanted.request.presumed.names
    if chosen is not None:
        text = [name for name in chosen if name in table.words]
        if text:
            raise InputError(f"features must be numbers, and the column {listed(list(map(repr, text)))} holds text")
        positions = find_columns(chosen, [column.name for column in described])
        return [described[position] for position in dict.fromkeys(positions)]

    # In a table that `extract` wrote with names that do not tell their settings, the notes stand first too.
    starts_as_ours = table.header[0] == "path"
    measured = (column.family or (starts_as_ours and _is_measured(column.name)) for column in described)
    first_of_ours = next((position for position, is_measured in enumerate(measured) if is_measured), 0)
    _name_unused(names[:first_of_ours], "stand before the measured columns")
    position_of = {name: position for position, name in enumerate(table.names)}
    foreign = {
        column.name: table.values[:, position_of[column.name]]
        for column in described[first_of_ours:]
        if not column.family
    }
    numbering = [name for name, cells in foreign.items() if _is_bookkeeping(name, cells)]
    _name_unused(numbering, "number rows or classes, or describe a run")
    empty = [name for name, cells in foreign.items() if np.isnan(cells[0]) and np.isnan(cells).all()]
    _name_unused(empty, "are empty")
    unused = {*numbering, *empty}
    return [column for column in described[first_of_ours:] if column.name not in unused]


def _name_unused(names: Sequence[str], reason: str) -> None:
    if any(names):
        log.warning("not used as features, as they %s: %s", reason, listed([repr(name) for name in names if name]))


def _requested_names(names: Sequence[str], request: Request) -> tuple[str, ...] | None:
    """Return the columns that a request would give, if the table has them all."""
    ours = [column for column in _described(names) if column.family]
    if not ours:
        return None
    bands = tuple(dict.fromkeys(column.band for column in ours if column.band))
    for settings in (request.flat, request.volumes):
        for numbers in [request.band] if request.band else [(), bands]:
            if isinstance(settings, Settings) and all(isinstance(number, int) for number in numbers):
                for axes, lengths in product((3, 2), (None, PIXELS)):
                    wanted = replace(settings.for_axes(axes), bands=tuple(map(int, numbers)), lengths=lengths).names
                    if set(wanted) <= set(names):
                        return wanted
    return None


def _described(names: Sequence[str]) -> tuple[Column, ...]:
    """Describe each column. A spreadsheet's header may be retyped in capitals."""
    columns = describe_columns(names)
    if all(column.family or column.name.islower() for column in columns):
        return columns
    lowered = describe_columns([name.lower() for name in names])
    return tuple(low if low.family and not own.family else own for own, low in zip(columns, lowered, strict=True))


def _is_bookkeeping(name: str, column: np.ndarray) -> bool:
    """Say whether a column numbers the rows. Where rows are sorted by class, it would give the class away."""
    if _NEVER_A_FEATURE.fullmatch(name):
        return True
    first_few = column[:_LEAST_ROWS].tolist()  # which usually settle it
    if any(value % 1 > 0 for value in first_few) or (column % 1 > 0).any():
        return False
    consecutive = len(column) >= _LEAST_ROWS and (np.diff(np.sort(column)) == 1).all()
    return bool(consecutive or _NUMBERING.fullmatch(name))
