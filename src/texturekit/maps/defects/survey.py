"""A first look at the good images: what they are like, which must stay together, and which are held out when."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.parallel import spans
from texturekit.data.copies import find_copies, thumbnail
from texturekit.data.stream import Runner, source_name
from texturekit.data.units import merged, numbered
from texturekit.features.defects.describer import LEAST_SIDE
from texturekit.features.defects.surface import contrast
from texturekit.image.channels import Channels
from texturekit.image.image import Image
from texturekit.io.rasters import Raster
from texturekit.io.sources import Source
from texturekit.maps.defects.heat import NOTHING_COUNTS
from texturekit.maps.defects.tiles import WHOLE_SIDE, Box, Opener, cropped, each_source, tiles

log = logging.getLogger("texturekit")

_FOLDS = 4  # each costs a network to train and to run


class Look(NamedTuple):
    """`tiles` are the numbers of the tiles that have pixels that count, and `tile_area` the size of a usual one."""

    channels: Channels
    thumbnail: np.ndarray
    contrast: float
    tiles: list[int]
    tile_area: float


class Piece(NamedTuple):
    """What is held out as one: an image, or a `box` of the only image that there is."""

    source: Source
    box: Box | None
    look: Look
    unit: int
    fold: int = 0

    def open(self, opener: Opener) -> Raster:
        raster = opener.open(self.source)
        return raster if self.box is None else cropped(raster, self.box)


@dataclass(frozen=True)
class Survey:
    """`opener` reads every image with the `channels` of most."""

    pieces: list[Piece]
    opener: Opener
    channels: Channels
    positions: list[int]  # of the sources that can be used
    n_copies: int
    n_groups: int

    @property
    def n_folds(self) -> int:
        return 1 + max(piece.fold for piece in self.pieces)


def survey(sources: Sequence[Source], opener: Opener, runner: Runner, seed: int) -> Survey:
    looks = dict(each_source("Reading", lambda _, source: look_at(opener.open(source)), sources, runner))
    channels = _usual_channels([look.channels for look in looks.values()])
    opener = opener._replace(reading=replace(opener.reading, like=channels))
    for position in [position for position, look in looks.items() if look.channels != channels]:
        try:
            looks[position] = look_at(opener.open(sources[position]))
        except InputError as error:
            name = source_name(sources[position], position)
            runner.fail(name, str(error).removeprefix(f"{name}: "))
            del looks[position]

    usable = [sources[position] for position in looks]
    copy_of = find_copies(np.stack([look.thumbnail for look in looks.values()]))
    units = merged(copy_of, numbered(source.group or (index,) for index, source in enumerate(usable)))
    if not units.any() and copy_of.any():
        log.warning("the good images are all of one group, so parts of it set the threshold; new groups may pass it")
        units = copy_of
    if units.any():
        pieces = [Piece(source, None, *facts) for source, *facts in zip(usable, looks.values(), units, strict=True)]
    else:
        pieces = _quarters(usable[0], opener)
    n_copies = int(np.count_nonzero(copy_of != np.arange(len(copy_of))))
    n_groups = len({source.group for source in usable} - {""})
    return Survey(_in_folds(pieces, seed), opener, channels, list(looks), n_copies, n_groups)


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
    return Look(channels, thumbnail(small), float(np.median(contrasts)), numbers, float(np.median(areas)))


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


def _quarters(source: Source, opener: Opener) -> list[Piece]:
    """A lone image is held out a part at a time: by quarters, or by four lengths of a strip."""
    raster = opener.open(source)
    height, width = raster.shape
    cuts = (4, 1) if height > 2 * width else (1, 4) if width > 2 * height else (2, 2)
    down, across = (
        spans(side, -(-side // min(count, side // LEAST_SIDE))) for side, count in zip(raster.shape, cuts, strict=True)
    )
    boxes = [(rows, columns) for rows in down for columns in across]
    boxes = [box for box in boxes if next(tiles(cropped(raster, box)), None)]
    if len(boxes) < 2:
        raise InputError("there is one good image, and too little of it to hold a part out; give more, or a larger one")
    return [Piece(source, box, look_at(cropped(raster, box)), unit) for unit, box in enumerate(boxes)]


def _in_folds(pieces: list[Piece], seed: int) -> list[Piece]:
    """Shuffle, and give each unit, the largest first, to the fold that has the fewest pieces."""
    shuffled = [pieces[index] for index in np.random.default_rng(seed).permutation(len(pieces))]
    sizes = [0] * _FOLDS
    folds = {}
    for unit, size in Counter(piece.unit for piece in shuffled).most_common():
        folds[unit] = sizes.index(min(sizes))
        sizes[folds[unit]] += size
    return [piece._replace(fold=folds[piece.unit]) for piece in shuffled]
