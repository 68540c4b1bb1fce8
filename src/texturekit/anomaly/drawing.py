"""Drawing the patches to learn from: of the good images, of parts of them, and of copies with synthetic flaws.

Time and memory are bounded: a fixed number of patches is drawn, from a fixed number of tiles.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from texturekit._core.parallel import ordered_map
from texturekit.anomaly.cells import Cells
from texturekit.anomaly.describer import LEAST_SIDE, Describer
from texturekit.anomaly.energies import CELL, cell_means
from texturekit.anomaly.flaws import with_flaws
from texturekit.anomaly.patches import Patches
from texturekit.anomaly.surface import Surface
from texturekit.anomaly.survey import Piece, Survey
from texturekit.anomaly.tiles import Tile, tiles, with_progress
from texturekit.anomaly.views import valid_cells
from texturekit.image.image import Image

Item = TypeVar("Item")

_MOST_TILES = 400
_PATCHES = {"detail": 64_000, "grain": 16_000, "pattern": 16_000, "tokens": 32_000}  # of the good images, by view
_CUTTINGS = 40
_CUTTING_SHARE = 0.1 / _CUTTINGS  # of those numbers, from each
_SMALLEST_CUTTING = 2 * LEAST_SIDE
_FLAWED_COPIES = (96, 384)  # two of each tile, within these bounds
_PATCHES_A_COPY = 80  # on its flaws, and as many beside them
_LEAST_COVER = 0.12  # of a cell by a flaw. A line one pixel wide that crosses it covers 0.125
_FLAW_REACH = 7  # cells. A patch is drawn less often the more flaw lies this near, or large flaws would rule

Drawn = tuple[str, Patches]
"""Good patches, under the name of their view; or those on and beside flaws, as `flawed` and `beside`."""


class _Quota(NamedTuple):
    """A tile's turn among all that are drawn from."""

    turn: int
    n_tiles: int

    def part_of(self, total: int) -> int:
        return len(range(self.turn, total, self.n_tiles))


def draw_patches(survey: Survey, describer: Describer, seed: int) -> dict[str, Patches]:
    quotas = _quotas(survey, np.random.default_rng(seed))

    def from_piece(index: int) -> list[Drawn]:
        piece = survey.pieces[index]

        def from_tile(tile: Tile) -> list[Drawn]:
            quota = quotas[index][tile.number]
            return list(_draw(tile, piece, quota, describer, np.random.default_rng([seed, quota.turn])))

        return list(chain.from_iterable(ordered_map(from_tile, tiles(survey.opener.open(piece.source), quotas[index]))))

    parts: dict[str, list[Patches]] = defaultdict(list)
    for name, patches in chain.from_iterable(with_progress("Learning", from_piece, quotas, len(quotas))):
        parts[name].append(patches)
    return {name: Patches.joined(parts.pop(name)) for name in list(parts)}


def _quotas(survey: Survey, rng: np.random.Generator) -> dict[int, dict[int, _Quota]]:
    """By piece and by tile. Folds take turns, and so do a fold's pieces, so that a large image crowds out none."""
    by_fold: dict[int, list[list[tuple[int, int]]]] = defaultdict(list)
    for index, piece in enumerate(survey.pieces):
        by_fold[piece.fold].append([(index, int(tile)) for tile in rng.permutation(piece.look.tiles)])
    chosen = list(islice(_in_turn([list(_in_turn(pieces)) for pieces in by_fold.values()]), _MOST_TILES))
    quotas: dict[int, dict[int, _Quota]] = defaultdict(dict)
    for turn, (index, tile) in enumerate(chosen):
        quotas[index][tile] = _Quota(turn, len(chosen))
    return quotas


def _in_turn(lists: list[list[Item]]) -> Iterator[Item]:
    return (item for turn in zip_longest(*lists) for item in turn if item is not None)


def _draw(tile: Tile, piece: Piece, quota: _Quota, describer: Describer, rng: np.random.Generator) -> Iterator[Drawn]:
    allowed = valid_cells(tile.image.shape, tile.image.valid)
    if piece.quarter is not None:
        allowed &= piece.quarter[tile.rows.read_cells, tile.columns.read_cells]

    def good_patches(surface: Surface, cells: np.ndarray, share: float) -> Iterator[Drawn]:
        for name, view in describer.views(surface).items():
            places = rng.permutation(np.flatnonzero(view.touching(cells)))
            yield name, _patches(view, places[: round(share * _PATCHES[name])], piece.fold)

    surface = describer.surface(tile.image)
    yield from good_patches(surface, allowed, 1 / quota.n_tiles)
    for _ in range(quota.part_of(_CUTTINGS)):
        cutting, cells = _cutting(tile.image, allowed, rng)
        if cells.any():
            yield from good_patches(describer.surface(cutting), cells, _CUTTING_SHARE)
    for _ in range(quota.part_of(int(np.clip(2 * quota.n_tiles, *_FLAWED_COPIES)))):
        copy, marks = with_flaws(surface, rng)
        view = describer.views(copy)["detail"]
        flawed, beside = _on_and_beside(cell_means(marks), allowed, rng)
        yield "flawed", _patches(view, flawed, piece.fold)
        yield "beside", _patches(view, beside, piece.fold)


def _cutting(image: Image, allowed: np.ndarray, rng: np.random.Generator) -> tuple[Image, np.ndarray]:
    """A box of the image, half the time under an oval mask, and which of its cells may be drawn.

    Cuttings teach that a smaller image, or a masked one, is no less good.
    """
    centre = np.unravel_index(rng.choice(np.flatnonzero(allowed)), allowed.shape)
    box = []
    for side, middle in zip(image.shape, centre, strict=True):
        length = round(np.exp(rng.uniform(np.log(min(_SMALLEST_CUTTING, side)), np.log(side))))
        start = np.clip(middle - length // (2 * CELL), 0, (side - length) // CELL) * CELL  # so that the cells agree
        box.append(slice(int(start), int(start) + length))
    oval = None
    if rng.random() < 0.5:
        down, across = (np.linspace(-1, 1, span.stop - span.start) for span in box)
        oval = down[:, None] ** 2 + across**2 < rng.uniform(0.6, 1.2)
    cutting = image.crop(tuple(box), oval)
    cells = valid_cells(cutting.shape, cutting.valid)
    cells &= allowed[box[0].start // CELL :, box[1].start // CELL :][: cells.shape[0], : cells.shape[1]]
    return cutting, cells


def _on_and_beside(cover: np.ndarray, allowed: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Some cells that a flaw covers, and some that neither it nor a neighbour of it touches."""
    flawed = (cover > _LEAST_COVER) & allowed
    places = np.flatnonzero(flawed)
    if places.size:
        chances = 1 / cv2.blur(flawed.astype(np.float64), (_FLAW_REACH, _FLAW_REACH)).reshape(-1)[places]
        places = rng.choice(places, _PATCHES_A_COPY, p=chances / chances.sum())
    clear = allowed & (cv2.dilate(cover, np.ones((3, 3), np.uint8)) == 0)
    return places, rng.permutation(np.flatnonzero(clear))[:_PATCHES_A_COPY]


def _patches(view: Cells, places: np.ndarray, fold: int) -> Patches:
    return Patches(view.rows[places], np.full(len(places), fold), view.zones[places])
