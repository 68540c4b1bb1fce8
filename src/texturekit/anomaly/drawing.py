"""Drawing patches from the good images.

Time and memory are bounded: a fixed number of patches is drawn, from a fixed number of tiles.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import NamedTuple, TypeVar

import numpy as np

from texturekit._core.parallel import ordered_map
from texturekit.anomaly.energies import CELL
from texturekit.anomaly.feature_maps import LEAST_SIDE, Cells, Extractor, valid_cells
from texturekit.anomaly.good_images import GoodImages
from texturekit.anomaly.memory_bank import Patches
from texturekit.anomaly.scanning import ReadTile, in_cells, open_for_scanning, read_tiles
from texturekit.dataset.running.runner import Runner
from texturekit.dataset.running.work import ArrayWork
from texturekit.image.image import Image
from texturekit.io.sources import Source

Member = TypeVar("Member")

_MOST_TILES = 400
_CROPS = 40  # random crops, over all the tiles
_CROP_SHARE = 0.1 / _CROPS  # of the patches, from each
_SMALLEST_CROP = 2 * LEAST_SIDE

Drawn = tuple[str, np.ndarray, np.ndarray]
"""A name, and some patches' values and zones."""
_DrawMask = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]
"""From a crop's coordinates down and across, each from -1 to 1, to a random mask."""


class Quota(NamedTuple):
    """A tile's turn among all that are drawn from."""

    turn: int
    n_tiles: int

    def part_of(self, total: int) -> int:
        return len(range(self.turn, total, self.n_tiles))


class GoodTile(NamedTuple):
    """A tile of a good image. `allowed` marks the cells that belong to its fold, and may be drawn."""

    image: Image
    allowed: np.ndarray
    fold: int
    quota: Quota

    def crops(self, extractor: Extractor, rng: np.random.Generator) -> Iterator[tuple[Image, np.ndarray, float]]:
        """Yield its random crops, each with the cells that may be drawn and its share of all the patches."""
        draw_mask = _oval if extractor.weights is None else _oval_or_edge  # only a network sees a mask's shape
        for _ in range(self.quota.part_of(_CROPS)):
            crop, cells = _random_crop(self.image, self.allowed, draw_mask, rng)
            if cells.any():
                yield crop, cells, _CROP_SHARE


@dataclass(frozen=True)
class Drawing(ArrayWork):
    """Draw a good image's patches. The result has the arrays NAME/values and NAME/zones for each name of `Drawn`.

    A subclass gives `draw`.
    """

    seed: int

    def draw(self, tile: GoodTile, rng: np.random.Generator) -> Iterator[Drawn]:
        """Yield the patches of one tile."""
        raise NotImplementedError

    def compute(
        self, source: Source, argument: tuple[dict[int, Quota], np.ndarray | None, int]
    ) -> dict[str, np.ndarray]:
        quotas, quarter, fold = argument

        def from_tile(tile: ReadTile) -> list[Drawn]:
            quota = quotas[tile.number]
            allowed = valid_cells(tile.image.shape, tile.image.valid)
            if quarter is not None:
                allowed &= quarter[in_cells(tile.place.box)]
            rng = np.random.default_rng([self.seed, quota.turn])
            return list(self.draw(GoodTile(tile.image, allowed, fold, quota), rng))

        parts: dict[str, list[np.ndarray]] = defaultdict(list)
        for drawn in ordered_map(from_tile, read_tiles(open_for_scanning(source, self.request), quotas)):
            for name, values, zones in drawn:
                parts[f"{name}/values"].append(values)
                parts[f"{name}/zones"].append(zones)
        return {name: np.concatenate(arrays) for name, arrays in parts.items()}


def patches_at(name: str, feature_map: Cells, places: np.ndarray) -> Drawn:
    """Return the patches of some cells, which are numbered in reading order."""
    return name, feature_map.rows[places], feature_map.zones[places]


def draw_patches(good: GoodImages, drawing: Drawing, runner: Runner) -> dict[str, Patches]:
    """Return the patches of all the good images, by name."""
    quotas = _quotas(good, np.random.default_rng(drawing.seed))
    images = [good.images[index] for index in quotas]
    sources = [image.source for image in images]
    arguments = [(own, image.quarter, image.fold) for own, image in zip(quotas.values(), images, strict=True)]
    parts: dict[str, list[Patches]] = defaultdict(list)
    for position, arrays in runner.run(drawing, sources, arguments):
        for name in dict.fromkeys(key.partition("/")[0] for key in arrays):
            values, zones = arrays[f"{name}/values"], arrays[f"{name}/zones"]
            parts[name].append(Patches(values, np.full(len(values), images[position].fold), zones))
    return {name: Patches.joined(parts.pop(name)) for name in list(parts)}


def _quotas(good: GoodImages, rng: np.random.Generator) -> dict[int, dict[int, Quota]]:
    """Choose the tiles, by image and number. Folds and their images take turns, so a large image crowds out none."""
    by_fold: dict[int, list[list[tuple[int, int]]]] = defaultdict(list)
    for index, image in enumerate(good.images):
        by_fold[image.fold].append([(index, int(tile)) for tile in rng.permutation(image.summary.tiles)])
    chosen = list(islice(_in_turn([list(_in_turn(images)) for images in by_fold.values()]), _MOST_TILES))
    quotas: dict[int, dict[int, Quota]] = defaultdict(dict)
    for turn, (index, tile) in enumerate(chosen):
        quotas[index][tile] = Quota(turn, len(chosen))
    return quotas


def _in_turn(lists: list[list[Member]]) -> Iterator[Member]:
    return (item for turn in zip_longest(*lists) for item in turn if item is not None)


def _random_crop(
    image: Image, allowed: np.ndarray, draw_mask: _DrawMask, rng: np.random.Generator
) -> tuple[Image, np.ndarray]:
    """Return a random crop, half the time under a mask, and which of its cells may be drawn.

    Training on crops keeps a small or a masked image from being scored as an anomaly.
    """
    centre = np.unravel_index(rng.choice(np.flatnonzero(allowed)), allowed.shape)
    box = []
    for side, middle in zip(image.shape, centre, strict=True):
        length = round(np.exp(rng.uniform(np.log(min(_SMALLEST_CROP, side)), np.log(side))))
        start = np.clip(middle - length // (2 * CELL), 0, (side - length) // CELL) * CELL  # so that the cells agree
        box.append(slice(int(start), int(start) + length))
    mask = None
    if rng.random() < 0.5:
        down, across = (np.linspace(-1, 1, span.stop - span.start) for span in box)
        mask = draw_mask(down[:, None], across, rng)
    crop = image.crop(tuple(box), mask)
    cells = valid_cells(crop.shape, crop.valid)
    cells &= allowed[box[0].start // CELL :, box[1].start // CELL :][: cells.shape[0], : cells.shape[1]]
    return crop, cells


def _oval(down: np.ndarray, across: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return down**2 + across**2 < rng.uniform(0.6, 1.2)


def _oval_or_edge(down: np.ndarray, across: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return an oval; or one side of a straight edge, which lies along an axis or a diagonal."""
    if rng.random() < 0.4:
        return _oval(down, across, rng)
    angle = rng.integers(8) * np.pi / 4
    return down * np.cos(angle) + across * np.sin(angle) < rng.uniform(0, 0.7)
