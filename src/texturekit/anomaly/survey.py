"""A first look at the good images: what they are like, which must stay together, and which are held out when."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.parallel import spans
from texturekit.anomaly.energies import CELL
from texturekit.anomaly.heat import NOTHING_COUNTS
from texturekit.anomaly.surface import contrast
from texturekit.anomaly.tiles import (
    WHOLE_SIDE,
    Opener,
    each_source,
    report_failure,
    tiles,
    with_progress,
)
from texturekit.dataset.copies.search import find_copies
from texturekit.dataset.copies.thumbnails import thumbnail
from texturekit.dataset.groups import merged
from texturekit.dataset.numbering import numbered
from texturekit.dataset.running.runner import Runner
from texturekit.dataset.running.work import failure
from texturekit.image.channels import Channels
from texturekit.image.image import Image
from texturekit.io.rasters import Raster
from texturekit.io.sources import Source

log = logging.getLogger("texturekit")

_MOST_COPIES = 16  # of one image: its eight turns and mirrorings, twice over
_FOLDS = 4  # each costs a network to train and to run


class Look(NamedTuple):
    """`tiles` are the numbers of the tiles that have pixels that count, and `tile_area` the size of a usual one."""

    shape: tuple[int, int]
    channels: Channels
    thumbnail: np.ndarray
    contrast: float
    tiles: list[int]
    tile_area: float


class Piece(NamedTuple):
    """What is held out as one: an image, or a `quarter` of the only image that there is."""

    source: Source
    look: Look
    unit: int = 0
    fold: int = 0
    quarter: np.ndarray | None = None  # marks its cells among those of the whole image


@dataclass(frozen=True)
class Survey:
    """`opener` reads every image with the channels of most."""

    pieces: list[Piece]
    opener: Opener
    n_images: int
    n_copies: int
    n_groups: int

    @property
    def channels(self) -> Channels:
        assert self.opener.reading.like is not None
        return self.opener.reading.like

    @property
    def kept_together(self) -> str:
        kept = []
        if self.n_groups:
            kept.append(f"{self.n_groups:,} {'group' if self.n_groups == 1 else 'groups'}")
        if self.n_copies:
            kept.append(
                "1 copy of another image" if self.n_copies == 1 else f"{self.n_copies:,} copies of other images"
            )
        return f"Kept together: {'; '.join(kept) or 'nothing, as no groups or copies were found'}."


def survey(
    sources: Sequence[Source], opener: Opener, runner: Runner, seed: int, apart_from: Sequence[Source] = ()
) -> Survey:
    """`apart_from` are good test images. Their copies, and the images of their groups, are not learnt."""
    opener, looks = _read_alike(sources, opener, runner)
    pieces = [Piece(sources[position], look) for position, look in looks.items()]
    if apart_from:
        pieces = _unrelated(pieces, apart_from, opener)
    copy_of, units = _relations(pieces)
    n_copies = int(np.count_nonzero(copy_of != np.arange(len(copy_of))))
    n_groups = len({piece.source.group for piece in pieces} - {""})
    if not units.any() and copy_of.any():
        log.warning("the good images are all of one group, so parts of it set the threshold; new groups may pass it")
        units = copy_of
    if units.any():
        held_out = [piece._replace(unit=unit) for piece, unit in zip(pieces, units.tolist(), strict=True)]
    else:
        held_out = _quarters(pieces[0], opener)
    return Survey(_in_folds(held_out, seed), opener, len(pieces), n_copies, n_groups)


def _read_alike(sources: Sequence[Source], opener: Opener, runner: Runner) -> tuple[Opener, dict[int, Look]]:
    """An opener that reads as most of the images are, and a look at each image that it can read, by position."""
    looks = dict(each_source("Reading", lambda _, source: look_at(opener.open(source)), sources, runner))
    channels = _usual_channels([look.channels for look in looks.values()])
    alike = opener._replace(reading=replace(opener.reading, like=channels))
    for position in [position for position, look in looks.items() if look.channels != channels]:
        try:
            looks[position] = look_at(alike.open(sources[position]))
        except InputError as error:
            report_failure(runner, sources, position, failure(error))
            del looks[position]
    return alike, looks


def _relations(pieces: list[Piece]) -> tuple[np.ndarray, np.ndarray]:
    """For each image, the first of its copies; and the first of its unit, which joins copies and groups."""
    copy_of = _copies(np.stack([piece.look.thumbnail for piece in pieces]))
    groups = numbered(piece.source.group or (index,) for index, piece in enumerate(pieces))
    return copy_of, merged(copy_of, groups)


def _copies(thumbnails: np.ndarray) -> np.ndarray:
    """Parts that are photographed in one fixture all look like copies, and joining them would leave one to learn from.

    So in a set too large to be one image's copies, only equal images are joined, whichever way they are turned.
    """
    copy_of = find_copies(thumbnails)
    sizes = np.bincount(copy_of)[copy_of]
    firsts: dict[bytes, int] = {}
    for index in np.flatnonzero((sizes > _MOST_COPIES) | (2 * sizes > len(sizes))).tolist():
        unturned = np.sort(np.abs(thumbnails[index])).tobytes()  # a turn only moves the numbers and changes signs
        copy_of[index] = firsts.setdefault(unturned, index)
    return copy_of


def _unrelated(pieces: list[Piece], tests: Sequence[Source], opener: Opener) -> list[Piece]:
    def look(source: Source) -> Piece | None:
        with suppress(InputError):  # it is named when it is scored
            return Piece(source, look_at(opener.open(source)))
        return None

    seen = filter(None, with_progress("Reading", look, tests, len(tests)))
    units = _relations([*pieces, *seen])[1]
    related = np.isin(units[: len(pieces)], units[len(pieces) :])
    if related.all():
        log.warning("every training image is a copy of a good test image, or of its group: the scores are optimistic")
        return pieces
    if related.any():
        log.warning("not learnt, as they are copies of good test images or of their groups: %s", related.sum())
    return [piece for piece, is_related in zip(pieces, related, strict=True) if not is_related]


def look_at(raster: Raster) -> Look:
    numbers = []
    contrasts = []
    areas = []
    for tile in tiles(raster):
        numbers.append(tile.number)
        contrasts.append(contrast(tile.image))
        areas.append(np.prod(tile.image.shape))
    if not numbers:
        raise InputError(NOTHING_COUNTS)
    small = tile.image if max(raster.shape) <= WHOLE_SIDE else overview(raster, WHOLE_SIDE)
    channels = small.channels if raster.channels.kind == "rgb" else raster.channels  # a grey photograph saved as RGB
    return Look(raster.shape, channels, thumbnail(small), float(np.median(contrasts)), numbers, float(np.median(areas)))


def overview(raster: Raster, most: int) -> Image:
    """Every so many rows and columns of an image, up to `most` of each."""
    down, across = (-(-side // most) for side in raster.shape)
    pixels = []
    valid = []
    for rows in spans(raster.shape[0], WHOLE_SIDE):
        strip = raster.rows(rows)()
        chosen = (slice(-rows.start % down, None, down), slice(None, None, across))
        values = strip.pixels[chosen].copy()
        grey_strip = raster.channels.kind == "rgb" and not strip.colour
        pixels.append(np.stack([values] * 3, axis=-1) if grey_strip else values)
        valid.append(np.ones(values.shape[:2], bool) if strip.valid is None else strip.valid[chosen].copy())
    whole = Image(np.concatenate(pixels), np.concatenate(valid), raster.channels)
    return whole.crop((slice(None), slice(None)))  # which finds whether it is grey, and whether every pixel counts


def _usual_channels(seen: list[Channels]) -> Channels:
    """Grey and colour photographs go together, as colour."""
    usual = Counter(seen).most_common(1)[0][0]
    if usual.numbers:
        return usual
    return next((channels for channels in seen if channels.kind == "rgb"), usual)


def _quarters(piece: Piece, opener: Opener) -> list[Piece]:
    """A lone image is described whole, and its cells are held out in four equal parts that are as square as can be."""
    raster = opener.open(piece.source)
    valid = np.zeros([-(-side // CELL) for side in raster.shape], bool)
    cores = {}
    for tile in tiles(raster):
        cores[tile.number] = (tile.rows.core_cells, tile.columns.core_cells)
        valid[cores[tile.number]] = tile.valid_core
    if np.count_nonzero(valid) < _FOLDS:
        raise InputError("there is one good image, and too little of it to hold a part out; give more, or a larger one")
    quarters = [quarter for half in _halves(valid) for quarter in _halves(half)]
    pieces = []
    for unit, quarter in enumerate(quarters):
        look = piece.look._replace(tiles=[number for number, core in cores.items() if quarter[core].any()])
        pieces.append(Piece(piece.source, look, unit, quarter=quarter))
    return pieces


def _halves(marked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut across the longer extent of the marked cells."""
    is_wide = np.count_nonzero(marked.any(axis=0)) > np.count_nonzero(marked.any(axis=1))
    along = marked.T if is_wide else marked
    first = along & (along.cumsum().reshape(along.shape) <= np.count_nonzero(along) // 2)
    first = first.T if is_wide else first
    return first, marked & ~first


def _in_folds(pieces: list[Piece], seed: int) -> list[Piece]:
    """Shuffle, and give each unit, the largest first, to the fold that has the fewest pieces."""
    shuffled = [pieces[index] for index in np.random.default_rng(seed).permutation(len(pieces))]
    sizes = [0] * _FOLDS
    folds = {}
    for unit, size in Counter(piece.unit for piece in shuffled).most_common():
        folds[unit] = sizes.index(min(sizes))
        sizes[folds[unit]] += size
    return [piece._replace(fold=folds[piece.unit]) for piece in shuffled]
