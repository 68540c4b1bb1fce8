"""Running the families over some images, over each of their bands, and over each filter's response."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from texturekit.features.base import Family
from texturekit.image.filters.spec import Filter, Original
from texturekit.image.image import Image, map_over


class _Group(NamedTuple):
    """Families that share their work, the least side of an image that they measure, and each one's columns."""

    families: tuple[Family, ...]
    least_side: int
    columns: tuple[slice, ...]


class _Layout(NamedTuple):
    """The groups that fill a row of `width` columns. `grey` marks those without colour, if any has colour."""

    groups: tuple[_Group, ...]
    width: int
    grey: np.ndarray | None


@lru_cache(maxsize=64)
def _layout(families: tuple[Family, ...], bands: tuple[int, ...]) -> _Layout:
    members: dict[tuple[str, int], dict[Family, slice]] = {}
    width = 0
    for family in families:
        side = 1 if family.takes_thin_regions else family.least_side
        columns = slice(width, width + _width(family, bands))
        if columns.stop > width:
            members.setdefault((family.group or family.name, side), {})[family] = columns
        width = columns.stop
    groups = tuple(_Group(tuple(each), side, tuple(each.values())) for (_, side), each in members.items())
    grey = np.concatenate(list(map(_grey_columns, families)))
    return _Layout(groups, width, None if len(bands) > 1 or grey.all() else grey)  # separate bands are each grey


def measure_families(families: Sequence[Family], bands: tuple[int, ...], images: Sequence[Image | None]) -> np.ndarray:
    """Return a row for each image, in the order of `Settings.columns`."""
    return _measure(_layout(tuple(families), bands), bands, images)


def measure_in_grey(families: Sequence[Family], bands: tuple[int, ...], images: Sequence[Image | None]) -> np.ndarray:
    """Like `measure_families`, without the colour columns, which normalising and filtering leave empty."""
    layout = _layout(tuple(families), bands)
    values = _measure(layout, bands, images)
    return values if layout.grey is None else values.compress(layout.grey, axis=1)


def measure_filtered(
    families: Sequence[Family],
    bands: tuple[int, ...],
    images: Sequence[Image | None],
    views: Sequence[Filter],
    normalised: bool,
) -> np.ndarray:
    """Return a row for each image: first the families that are measured once, and then the others for each filter."""
    from texturekit.features.filtering import filtered_views

    once = [family for family in families if not family.sees_pixels]
    each = [family for family in families if family.sees_pixels]
    filters = [view for view in views if not isinstance(view, Original)]
    layout = _layout(tuple(each), bands)
    width = layout.width if layout.grey is None else np.count_nonzero(layout.grey)
    filtered = np.empty((len(filters), len(images), width))
    filtered.fill(np.nan)
    for position, rows, responses in filtered_views(images, filters, max(family.surroundings for family in each)):
        filtered[position, _all_or(rows, len(images))] = measure_in_grey(each, bands, responses)
        responses.clear()  # so that the next ones are made without these in memory
    blocks = list(filtered)
    if len(filters) < len(views):
        measure = measure_in_grey if normalised else measure_families
        blocks.insert(views.index(Original()), measure(each, bands, images))
    return np.concatenate([measure_families(once, bands, images), *blocks] if once else blocks, axis=1)


def _measure(layout: _Layout, bands: tuple[int, ...], images: Sequence[Image | None]) -> np.ndarray:
    values = np.empty((len(images), layout.width))
    values.fill(np.nan)
    list(map_over(images, partial(_measure_group, bands, images, values), layout.groups))
    return values


def _measure_group(bands: tuple[int, ...], images: Sequence[Image | None], values: np.ndarray, group: _Group) -> None:
    """Fill in a group's columns of `values`, for the images that are large enough."""
    chosen = {row: image for row, image in enumerate(images) if image and min(image.shape) >= group.least_side}
    if not chosen:
        return
    families = group.families
    if len(bands) > 1 and families[0].sees_pixels:
        measured = _measure_bands(families, bands, list(chosen.values()))
    else:
        measured = _measure_views(families, list(chosen.values()))
    rows = _all_or(list(chosen), len(images))
    for columns, block in zip(group.columns, measured, strict=True):
        values[rows, columns] = block


def _all_or(rows: list[int], count: int) -> slice | list[int]:
    """Return an index for some rising rows out of `count`. NumPy takes a slice much sooner than a list."""
    return slice(None) if len(rows) == count else rows


def _measure_views(group: Sequence[Family], images: list[Image]) -> list[np.ndarray]:
    """Return each family's rows: of the images, or of their responses to the filter that the families declare."""
    if group[0].view:
        from texturekit.image.views import VIEWS

        images = [VIEWS[group[0].view](image.grey) for image in images]
    return group[0].measure_together(group, images)


def _measure_bands(group: Sequence[Family], bands: tuple[int, ...], images: list[Image]) -> list[np.ndarray]:
    greys = [image.band(position) for image in images for position in range(len(bands))]
    blocks = []
    for family, values in zip(group, _measure_views(group, greys), strict=True):
        block = values[:, _grey_columns(family)].reshape(len(images), -1)
        if _relation_count(family, bands):
            block = np.hstack([block, family.measure_relations(images)])
        blocks.append(block)
    return blocks


@lru_cache(maxsize=256)
def _grey_columns(family: Family) -> np.ndarray:
    return np.array([not column.colour for column in family.columns()])


@lru_cache(maxsize=256)
def _relation_count(family: Family, bands: tuple[int, ...]) -> int:
    return len(family.relation_columns(bands))


def _width(family: Family, bands: tuple[int, ...]) -> int:
    if len(bands) < 2 or not family.sees_pixels:
        return len(_grey_columns(family))
    return int(_grey_columns(family).sum()) * len(bands) + _relation_count(family, bands)
