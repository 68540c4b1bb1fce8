"""Running the families over some images, over each of their bands, and over each filter's response."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from texturekit.features.base import Family
from texturekit.image.filters.spec import Filter, Original
from texturekit.image.image import Image, map_over


def measure_families(families: Sequence[Family], bands: tuple[int, ...], images: Sequence[Image | None]) -> np.ndarray:
    """Return a row for each image, in the order of `Settings.columns`."""
    groups: dict[object, list[Family]] = {}
    for family in families:
        groups.setdefault((family.group or family.name, _least_side(family)), []).append(family)
    blocks: dict[str, np.ndarray] = {}
    for measured in map_over(images, partial(_measure_group, bands, images), groups.values()):
        blocks |= measured
    return blocks[families[0].name] if len(families) == 1 else np.hstack([blocks[family.name] for family in families])


def measure_in_grey(families: Sequence[Family], bands: tuple[int, ...], images: Sequence[Image | None]) -> np.ndarray:
    """Like `measure_families`, without the colour columns, which normalising and filtering leave empty."""
    values = measure_families(families, bands, images)
    if len(bands) > 1:  # there are none
        return values
    return values.compress(np.concatenate(list(map(_grey_columns, families))), axis=1)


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
    width = sum(_width(family, bands) if len(bands) > 1 else _grey_columns(family).sum() for family in each)
    filtered = np.full((len(filters), len(images), width), np.nan)
    for position, rows, responses in filtered_views(images, filters, max(family.surroundings for family in each)):
        filtered[position, rows] = measure_in_grey(each, bands, responses)
        responses.clear()  # so that the next ones are made without these in memory
    blocks = list(filtered)
    if len(filters) < len(views):
        measure = measure_in_grey if normalised else measure_families
        blocks.insert(views.index(Original()), measure(each, bands, images))
    return np.hstack([measure_families(once, bands, images), *blocks] if once else blocks)


def _least_side(family: Family) -> int:
    return 1 if family.takes_thin_regions else family.least_side


def _measure_group(
    bands: tuple[int, ...], images: Sequence[Image | None], group: list[Family]
) -> dict[str, np.ndarray]:
    """Return the rows of families that share their work, by name. An image that is too small gets NaN."""
    side = _least_side(group[0])
    large_enough = {row: image for row, image in enumerate(images) if image and min(image.shape) >= side}
    blocks = {family.name: np.full((len(images), _width(family, bands)), np.nan) for family in group}
    if not large_enough:
        return blocks
    chosen = list(large_enough.values())
    by_band = len(bands) > 1 and group[0].sees_pixels
    measured = _measure_bands(group, bands, chosen) if by_band else _measure_views(group, chosen)
    for family, values in zip(group, measured, strict=True):
        blocks[family.name][list(large_enough)] = values
    return blocks


def _measure_views(group: list[Family], images: list[Image]) -> list[np.ndarray]:
    """Return each family's rows: of the images, or of their responses to the filter that the families declare."""
    if group[0].view:
        from texturekit.image.views import VIEWS

        images = [VIEWS[group[0].view](image.grey) for image in images]
    return group[0].measure_together(group, images)


def _measure_bands(group: list[Family], bands: tuple[int, ...], images: list[Image]) -> list[np.ndarray]:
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


@lru_cache(maxsize=256)
def _width(family: Family, bands: tuple[int, ...]) -> int:
    if len(bands) < 2 or not family.sees_pixels:
        return len(_grey_columns(family))
    return int(_grey_columns(family).sum()) * len(bands) + _relation_count(family, bands)
