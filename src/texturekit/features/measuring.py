"""Running the families over some images, and over each of their bands."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from texturekit.features.base import Family
from texturekit.image.image import Image, map_over


def measure_families(families: Sequence[Family], bands: tuple[int, ...], images: Sequence[Image | None]) -> np.ndarray:
    """A row for each image, in the order of `Settings.columns`."""
    teams: dict[object, list[Family]] = {}
    for family in families:
        teams.setdefault((family.group or family.name, _least_room(family)), []).append(family)
    blocks: dict[str, np.ndarray] = {}
    for measured in map_over(images, partial(_measure_team, bands, images), teams.values()):
        blocks |= measured
    return blocks[families[0].name] if len(families) == 1 else np.hstack([blocks[family.name] for family in families])


def _least_room(family: Family) -> int:
    return 1 if family.takes_thin_regions else family.least_side


def _measure_team(bands: tuple[int, ...], images: Sequence[Image | None], team: list[Family]) -> dict[str, np.ndarray]:
    """The rows of families that share their work, by name."""
    side = _least_room(team[0])
    roomy = {row: image for row, image in enumerate(images) if image and min(image.shape) >= side}
    blocks = {family.name: np.full((len(images), _width(family, bands)), np.nan) for family in team}
    if not roomy:
        return blocks
    chosen = list(roomy.values())
    measured = _measure_bands(team, bands, chosen) if len(bands) > 1 else team[0].measure_together(team, chosen)
    for family, values in zip(team, measured, strict=True):
        blocks[family.name][list(roomy)] = values
    return blocks


def _measure_bands(team: list[Family], bands: tuple[int, ...], images: list[Image]) -> list[np.ndarray]:
    greys = [image.band(position) for image in images for position in range(len(bands))]
    blocks = []
    for family, values in zip(team, team[0].measure_together(team, greys), strict=True):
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
    if len(bands) < 2:
        return len(_grey_columns(family))
    return int(_grey_columns(family).sum()) * len(bands) + _relation_count(family, bands)
