"""Fitting a scanner to good images, and its threshold to the same images, each held out in turn.

Time and memory are bounded: a fixed number of patches is drawn, from a fixed number of tiles.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain, islice, zip_longest
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from texturekit._core.parallel import ordered_map, serial_libraries
from texturekit.features.defects.cells import N_ZONES, Cells
from texturekit.features.defects.describer import Describer
from texturekit.features.defects.energies import cell_means
from texturekit.features.defects.flaws import with_flaws
from texturekit.features.defects.surface import Surface
from texturekit.learn.defects.memory import Memory
from texturekit.learn.defects.patches import Patches
from texturekit.learn.defects.spotter import Spotter
from texturekit.learn.defects.threshold import Threshold, units_needed
from texturekit.maps.defects.heat import Heat, Scanner
from texturekit.maps.defects.survey import Piece, Survey
from texturekit.maps.defects.tiles import Tile, tiles, with_progress

log = logging.getLogger("texturekit")
Item = TypeVar("Item")

_MOST_TILES = 400
_FLAWED_COPIES = 128
_PATCHES = {"detail": 64_000, "grain": 16_000, "pattern": 16_000, "tokens": 32_000}  # drawn from the good images
_PATCHES_A_COPY = 80  # on its flaws, and as many beside them
_LEAST_COVER = 0.12  # of a cell by a flaw. A line one pixel wide that crosses it covers 0.125
_FLAW_REACH = 7  # cells. A patch is drawn less often the more flaw lies this near, or large flaws would rule
_BANKS = {"grain": (512, None), "pattern": (512, None), "tokens": (4096, 256)}  # patches kept, and their axes
_HELD_OUT_IMAGES = 1000  # or more, where that many would give under `_ALARMS` false alarms to place the threshold by
_ALARMS = 20
_BLOCK = 8  # cells a side of the blocks whose peaks show the tail
_MOST_BLOCKS = 256  # of one image

Drawn = dict[str, list[Patches]]
"""Good patches under the name of their view; and `flawed` and `beside`, from the flawed copies."""


class _Quota(NamedTuple):
    """What to draw from one tile."""

    share: float
    copies: int
    seed: tuple[int, int]


def fit_scanner(survey: Survey, describer: Describer, seed: int) -> Scanner:
    quotas = _quotas(survey, seed)

    def draw(index: int) -> list[Drawn]:
        piece = survey.pieces[index]
        own = quotas[index]
        chosen = tiles(piece.open(survey.opener), own)
        return list(ordered_map(lambda tile: _draw(tile, own[tile.number], describer, piece.fold), chosen))

    parts: Drawn = defaultdict(list)
    for drawn in chain.from_iterable(with_progress("Learning", draw, quotas, len(quotas))):
        for name, patches in drawn.items():
            parts[name] += patches
    with serial_libraries:
        good, flawed, beside = (Patches.joined(parts.pop(name)) for name in ("detail", "flawed", "beside"))
        spotter = Spotter.fit(good, flawed, beside, survey.n_folds, seed)
        memories = {name: Memory.fit(Patches.joined(parts[name]), N_ZONES, *_BANKS[name]) for name in parts}
    return Scanner(describer, memories, spotter)


def fit_threshold(survey: Survey, scanner: Scanner, false_alarms: float) -> Threshold:
    pieces = survey.pieces[: max(_HELD_OUT_IMAGES, round(_ALARMS / false_alarms))]

    def held_out(piece: Piece) -> tuple[float, int, np.ndarray]:
        heat = scanner.scan(piece.open(survey.opener), piece.fold)
        return heat.peak, heat.area, _block_peaks(heat)

    peaks, areas, blocks = zip(*with_progress("Setting the threshold", held_out, pieces, len(pieces)), strict=True)
    n_units = len({piece.unit for piece in pieces})
    if n_units < units_needed(false_alarms):
        have = 1 if pieces[0].box else n_units
        log.warning(
            "%s%% of false alarms takes %s independent good images to measure, and there %s; the threshold is "
            "extrapolated, so check it on more",
            f"{100 * false_alarms:g} ",
            f"{units_needed(false_alarms):,}",
            "is 1" if have == 1 else f"are {have:,}",
        )
    return Threshold.fit(np.array(peaks), np.array(areas), n_units, np.concatenate(blocks), false_alarms)


def _quotas(survey: Survey, seed: int) -> dict[int, dict[int, _Quota]]:
    """By piece and by tile. Folds take turns, and so do a fold's pieces, so that a large image crowds out none."""
    rng = np.random.default_rng(seed)
    by_fold: dict[int, list[list[tuple[int, int]]]] = defaultdict(list)
    for index, piece in enumerate(survey.pieces):
        by_fold[piece.fold].append([(index, int(tile)) for tile in rng.permutation(piece.look.tiles)])
    chosen = list(islice(_in_turn([list(_in_turn(pieces)) for pieces in by_fold.values()]), _MOST_TILES))
    quotas: dict[int, dict[int, _Quota]] = defaultdict(dict)
    for turn, (index, tile) in enumerate(chosen):
        copies = len(range(turn, _FLAWED_COPIES, len(chosen)))
        quotas[index][tile] = _Quota(1 / len(chosen), copies, (seed, turn))
    return quotas


def _in_turn(lists: list[list[Item]]) -> Iterator[Item]:
    return (item for turn in zip_longest(*lists) for item in turn if item is not None)


def _draw(tile: Tile, quota: _Quota, describer: Describer, fold: int) -> Drawn:
    rng = np.random.default_rng(quota.seed)
    surface = describer.surface(tile.image)
    drawn: Drawn = defaultdict(list)
    for name, view in describer.views(surface).items():
        count = round(quota.share * _PATCHES[name])
        drawn[name].append(_patches(view, rng.permutation(np.flatnonzero(view.valid))[:count], fold))
    for _ in range(quota.copies):
        for name, patches in _draw_from_flawed_copy(surface, describer, fold, rng).items():
            drawn[name].append(patches)
    return drawn


def _draw_from_flawed_copy(
    surface: Surface, describer: Describer, fold: int, rng: np.random.Generator
) -> Mapping[str, Patches]:
    copy, marks = with_flaws(surface, rng)
    view = describer.views(copy)["detail"]
    cover = cell_means(marks)
    flawed = (cover > _LEAST_COVER) & view.valid
    places = np.flatnonzero(flawed)
    if places.size:
        chances = 1 / cv2.blur(flawed.astype(np.float64), (_FLAW_REACH, _FLAW_REACH)).reshape(-1)[places]
        places = rng.choice(places, _PATCHES_A_COPY, p=chances / chances.sum())
    clear = view.valid & (cv2.dilate(cover, np.ones((3, 3), np.uint8)) == 0)
    beside = rng.permutation(np.flatnonzero(clear))[:_PATCHES_A_COPY]
    return {"flawed": _patches(view, places, fold), "beside": _patches(view, beside, fold)}


def _patches(view: Cells, places: np.ndarray, fold: int) -> Patches:
    return Patches(view.rows[places], np.full(len(places), fold), view.zones[places])


def _block_peaks(heat: Heat) -> np.ndarray:
    peaks = np.where(heat.valid, heat.cells, 0)
    for axis in (0, 1):
        peaks = np.maximum.reduceat(peaks, np.arange(0, peaks.shape[axis], _BLOCK), axis)
    peaks = peaks[peaks > 0]
    return peaks[:: 1 + len(peaks) // _MOST_BLOCKS].copy()
