"""Scanning an image tile by tile for its anomaly map: how unlike the good images each place is."""

import hashlib
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import cv2
import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.parallel import ordered_map, spans
from texturekit.anomaly.discriminator import Discriminator
from texturekit.anomaly.energies import CELL
from texturekit.anomaly.feature_maps import (
    BROAD_MAPS,
    LEAST_SIDE,
    Cells,
    Extractor,
    against_image,
    regridded,
    valid_cells,
    without_influence,
)
from texturekit.anomaly.memory_bank import MemoryBank
from texturekit.dataset.running.measuring import mask_value_of
from texturekit.features.request import JobError, Request
from texturekit.image import tiling
from texturekit.image.grid import Box
from texturekit.image.image import Image
from texturekit.io.rasters import Raster, check_fourth_band, open_raster
from texturekit.io.sources import Source

NO_VALID_PIXELS = "too few of its pixels count: nearly all are masked, transparent, nodata or NaN"
_MOST_LIFT = 0.75  # of the range of good patches' scores
_STRIP_CELLS = 128

WHOLE_SIDE = 1280  # an image of up to this side is one tile
AMPLE_SIDE = 64  # an image of this side has every level of the pyramid
_CORE = 1024  # the most pixels a side that a tile of a larger image answers for
_MARGIN = 64  # pixels of context around that, which are described and then dropped. Cores start at its multiples


class Blend(NamedTuple):
    """The weight of each score in the anomaly map. A model file keeps them.

    The banks' weights are divided by their sum. A cell that a bank scores above `flawed` is left out of its row's and
    its column's median, where it would warm all the others. With 0, none is. `context` weighs a wide mean of the banks'
    scores, which finds broad, faint flaws. No cell is colder than the `glow` of a wider mean still, so that the map
    shows their whole extent. The glow levels off below a good image's usual peak.
    """

    grain: float = 0.8
    pattern: float = 0.2
    tokens: float = 1.5
    synthetic: float = 0.6
    taught: float = 1.0  # more gains little, and repeats the mistakes of flaws that have no mask
    flawed: float = 3.0
    context: float = 0.0
    coarse: float = 0.0
    glow: float = 0.0


# Tokens see real flaws better than synthetic ones teach.
DEEP_BLEND = Blend(tokens=1.2, coarse=1.0, synthetic=0.2, context=0.5, glow=1.0)
_CONTEXT_SIGMA = 5.0  # cells
_GLOW_SIGMA = 10.0
_GLOW_GAIN = 2.5  # a wide mean varies less than one cell's score, by about this factor
_SMOOTHING = {"grain": 1.5, "pattern": 0.7, "tokens": 0.5, "coarse": 0.3}  # Gaussian sigmas, in each bank's cells
_HEAT_SIGMAS = (2.0, 5.0)  # cells. The taught discriminator sees a cell's heat, and its means over these surroundings
_LEAST_HEAT = 0.3  # so that it has a logarithm


def open_for_scanning(source: Source, request: Request) -> Raster:
    """Open a source's image with its mask, and refuse one in which defects cannot be found."""
    if source.fault:
        raise InputError(source.fault)
    if source.regions is not None:
        raise JobError("defects are found in whole images, and not by region; give a mask instead")
    if not request.follows_a_model:
        check_fourth_band(source.item, request.reading)
    raster = open_raster(source.item, request.reading, source.mask, mask_value_of(source, request))
    if min(raster.shape) < LEAST_SIDE:
        size = "×".join(map(str, raster.shape))
        raise InputError(f"it is too small: {size} pixels, and finding defects needs {LEAST_SIDE}×{LEAST_SIDE}")
    return raster


def in_cells(box: Box) -> Box:
    """Return the cells that a box of pixels touches."""
    return tuple(slice(span.start // CELL, math.ceil(span.stop / CELL)) for span in box)


class ReadTile(NamedTuple):
    """A tile with its pixels. Tiles are numbered in reading order."""

    number: int
    place: tiling.Tile
    image: Image

    @property
    def valid_core(self) -> np.ndarray:
        """Marks the valid cells of its core."""
        return valid_cells(self.image.shape, self.image.valid)[in_cells(self.place.inner)]

    @property
    def area(self) -> int:
        """The number of valid pixels in its core."""
        if self.image.valid is None:
            return math.prod(span.stop - span.start for span in self.place.core)
        return int(np.count_nonzero(self.image.valid[self.place.inner]))


def tile_places(shape: tuple[int, ...], learnt: tuple[int, int] = (AMPLE_SIDE, AMPLE_SIDE)) -> list[tiling.Tile]:
    """Return an image's tiles, which start on whole cells. `learnt` is the greatest height and width in training.

    A very small image lacks the coarse levels. A detector that knows only such images gets tiles of their size.
    """
    cores: list[tiling.Cores] = []
    margins = []
    last_sizes = []
    for length, longest in zip(shape, learnt, strict=True):
        is_small = longest < min(AMPLE_SIDE, length)
        if is_small:
            cores.append(longest // CELL * CELL)
        else:
            cores.append(length if length <= WHOLE_SIDE else tiling.even_cores(length, _CORE, _MARGIN))
        margins.append(0 if is_small else _MARGIN)
        last_sizes.append(longest if is_small else 0)
    return tiling.tiles(shape, cores, margins, align=CELL, last_size=last_sizes)


def read_tiles(
    raster: Raster, only: Collection[int] | None = None, learnt: tuple[int, int] = (AMPLE_SIDE, AMPLE_SIDE)
) -> Iterator[ReadTile]:
    """Yield the tiles that have valid cells, or `only` some by number. One strip of rows is held at a time."""
    numbered = enumerate(tile_places(raster.shape, learnt))
    wanted = [(number, place) for number, place in numbered if only is None or number in only]
    for rows, members in groupby(wanted, lambda member: member[1].box[0]):
        strip = raster.read((rows,))  # many files store whole rows, which each tile would decode again
        for number, place in members:
            is_whole_strip = place.box[1] == slice(0, raster.shape[1])
            tile = ReadTile(number, place, strip if is_whole_strip else strip.crop((slice(None), place.box[1])))
            if tile.valid_core.any():
                yield tile


def overview(raster: Raster, most: int) -> Image:
    """Return every so many rows and columns of an image, up to `most` of each."""
    down, across = (-(-side // most) for side in raster.shape)
    pixels = []
    valid = []
    for rows in spans(raster.shape[0], WHOLE_SIDE):
        strip = raster.read((rows,))
        chosen = (slice(-rows.start % down, None, down), slice(None, None, across))
        values = strip.pixels[chosen].copy()
        grey_strip = raster.channels.kind == "rgb" and not strip.colour
        pixels.append(np.stack([values] * 3, axis=-1) if grey_strip else values)
        valid.append(np.ones(values.shape[:2], bool) if strip.valid is None else strip.valid[chosen].copy())
    whole = Image(np.concatenate(pixels), np.concatenate(valid), raster.channels)
    return whole.crop((slice(None), slice(None)))  # which finds whether it is grey, and whether every pixel is valid


class AnomalyMap(NamedTuple):
    """A value for each cell of an image, whether the cell is valid, and the number of valid pixels."""

    cells: np.ndarray
    valid: np.ndarray
    area: int

    @property
    def peak(self) -> float:
        return float(self.cells[self.valid].max())

    def strips(self, raster: Raster) -> Iterator[tuple[int, np.ndarray]]:
        """Yield a first row, and the value of each pixel from there on. It is NaN where a pixel is invalid."""
        height, width = raster.shape
        for rows in spans(height, _STRIP_CELLS * CELL):
            above = max(rows.start // CELL - 1, 0)  # one more cell on each side, to interpolate towards
            cells = self.cells[above : rows.stop // CELL + 1]
            pixels = cv2.resize(cells, None, fx=CELL, fy=CELL, interpolation=cv2.INTER_LINEAR)
            strip = pixels[rows.start - above * CELL : rows.stop - above * CELL, :width]
            valid = None if self.area == height * width else raster.read((rows,)).valid
            if valid is not None:
                strip[~valid] = np.nan
            yield rows.start, strip

    def pixels(self, raster: Raster) -> np.ndarray:
        whole = np.empty(raster.shape, np.float32)
        for first, strip in self.strips(raster):
            whole[first : first + len(strip)] = strip
        return whole


@dataclass(frozen=True)
class Scanner:
    """Makes an anomaly map: 1 + the weighted mean of the banks' smoothed scores + a share of each discriminator's.

    `discriminator` has learnt from synthetic flaws, and `taught` from the user's defective images, if there were any.
    With `confirms_flaws`, a cell counts as flawed only if it differs from the whole image too, and not just from a row
    or column that a flaw half fills.
    """

    extractor: Extractor
    banks: Mapping[str, MemoryBank]
    discriminator: Discriminator
    largest: tuple[int, int]  # the greatest height and width in training
    blend: Blend = Blend()
    taught: Discriminator | None = None
    confirms_flaws: bool = True

    def scan(self, raster: Raster, only: Collection[int] | None = None) -> AnomalyMap:
        """Return the anomaly map of the whole image, or of `only` some tiles."""
        shape = [-(-side // CELL) for side in raster.shape]
        cells = np.ones(shape, np.float32)
        valid = np.zeros(shape, bool)
        area = 0
        for tile, anomalies in ordered_map(
            lambda tile: (tile, self._scan_tile(tile)), read_tiles(raster, only, self.largest)
        ):
            core = in_cells(tile.place.core)
            cells[core] = anomalies.cells
            valid[core] = anomalies.valid
            area += anomalies.area
        if not area:
            raise InputError(NO_VALID_PIXELS)
        return AnomalyMap(cells, valid, area)

    def fingerprint(self) -> str:
        """Return text that is equal for scanners that give equal maps."""
        digest = hashlib.sha256(repr((self.extractor, self.largest, self.blend, self.confirms_flaws)).encode())
        for step in filter(None, (*self.banks.values(), self.discriminator, self.taught)):
            for values in step.arrays().values():
                digest.update(values.tobytes())
        return digest.hexdigest()

    def evidence(self, image: Image) -> tuple[Cells, np.ndarray]:
        """Return what the taught discriminator sees of each cell of a tile, and the cells' heat without it."""
        maps = self.extractor.maps(self.extractor.surface(image))
        heat = self._blended(maps)
        return _evidence(maps, heat), heat

    def _scan_tile(self, tile: ReadTile) -> AnomalyMap:
        maps = self.extractor.maps(self.extractor.surface(tile.image))
        valid = maps["detail"].valid
        anomalies = self._blended(maps)
        if self.taught:
            scores = self.taught.scores(_evidence(maps, anomalies).rows)
            anomalies += self.blend.taught * scores.reshape(valid.shape) * valid
        core = in_cells(tile.place.inner)
        return AnomalyMap(np.maximum(anomalies[core], 0), valid[core], tile.area)

    def _blended(self, maps: Mapping[str, Cells]) -> np.ndarray:
        """Return 1 plus the weighted scores that need only good images, on the finest cells."""
        detail = maps["detail"]
        valid = detail.valid
        anomalies = np.ones(valid.shape, np.float32)
        anomalies += self.blend.synthetic * self.discriminator.scores(detail.rows).reshape(valid.shape) * valid
        weights = {name: getattr(self.blend, name) for name in self.banks}
        of_banks = np.zeros(valid.shape, np.float32)
        for name, weight in weights.items():
            scores = _smoothed(_tempered(self._bank_scores(name, maps[name])), maps[name], _SMOOTHING[name])
            share = weight / sum(weights.values()) * regridded(scores, maps[name].size, valid.shape, CELL)
            anomalies += share
            of_banks += share
        if self.blend.context:
            anomalies += self.blend.context * _valid_mean(of_banks, valid, _CONTEXT_SIGMA)
        if self.blend.glow:
            wide = _valid_mean(of_banks, valid, _GLOW_SIGMA)
            np.maximum(anomalies, 1 + self.blend.glow * np.tanh(_GLOW_GAIN * wide), out=anomalies)
        return anomalies

    def _bank_scores(self, name: str, feature_map: Cells) -> np.ndarray:
        bank = self.banks[name]
        scores = bank.scores(feature_map.rows, feature_map.zones)
        if name not in BROAD_MAPS or not self.blend.flawed or scores.max() <= self.blend.flawed:
            return scores
        confirmed = scores
        if self.confirms_flaws:
            confirmed = np.minimum(scores, bank.scores(against_image(feature_map), feature_map.zones))
        hottest = (confirmed > max(self.blend.flawed, confirmed.max() / 2)).reshape(feature_map.valid.shape)
        if not hottest.any():
            return scores
        flawed = cv2.dilate(hottest.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
        again = bank.scores(without_influence(feature_map, flawed), feature_map.zones)
        return np.where(hottest.ravel(), scores, np.minimum(confirmed, again))


def evidence_width(widths: Mapping[str, int]) -> int:
    """Return the number of features that the taught discriminator sees, from that in each feature map."""
    return sum(widths[name] for name in ("detail", *BROAD_MAPS)) + 1 + len(_HEAT_SIGMAS)


def _evidence(maps: Mapping[str, Cells], heat: np.ndarray) -> Cells:
    """Join `detail`, the broad maps and the logarithm of the heat, on the finest cells.

    The broad maps show faint, wide flaws. The heat lets a few examples correct the detector, and not replace it.
    """
    detail = maps["detail"]
    broad = [regridded(maps[name].values, maps[name].size, heat.shape, CELL) for name in BROAD_MAPS]
    log_heat = np.log(np.maximum(heat, _LEAST_HEAT))
    around = [_valid_mean(log_heat, detail.valid, sigma) for sigma in _HEAT_SIGMAS]
    return detail._replace(values=np.dstack([detail.values, *broad, log_heat, *around]))


def _tempered(scores: np.ndarray) -> np.ndarray:
    """Damp scores above 1 to 2√s − 1, as a bank's cells are wide and the discriminator places a flaw better."""
    return np.minimum(scores, 2 * np.sqrt(np.maximum(scores, 1)) - 1)


def _smoothed(scores: np.ndarray, feature_map: Cells, sigma: float) -> np.ndarray:
    """Return the Gaussian mean of the valid cells around each. None is lifted much, or a flaw would have a halo."""
    own = scores.reshape(feature_map.valid.shape)
    means = _valid_mean(own, feature_map.valid, sigma)
    return np.where(feature_map.valid, np.minimum(means, own + _MOST_LIFT), means)


def _valid_mean(values: np.ndarray, valid: np.ndarray, sigma: float) -> np.ndarray:
    weights = valid.astype(np.float32)
    return cv2.GaussianBlur(values * weights, (0, 0), sigma) / np.maximum(
        cv2.GaussianBlur(weights, (0, 0), sigma), 1e-6
    )
