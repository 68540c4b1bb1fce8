"""How unlike the good images each place of an image is."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.parallel import ordered_map, spans
from texturekit.anomaly.cells import Cells, regridded
from texturekit.anomaly.describer import Describer
from texturekit.anomaly.energies import CELL
from texturekit.anomaly.memory import Memory
from texturekit.anomaly.spotter import Spotter
from texturekit.anomaly.tiles import Tile, tiles
from texturekit.io.rasters import Raster

NOTHING_COUNTS = "too few of its pixels count: nearly all are masked, transparent, nodata or NaN"
_MOST_LIFT = 0.75  # of the range of good patches' scores
_STRIP_CELLS = 128


class Share(NamedTuple):
    """A memory's part in the heat, and the deviation in cells of the Gaussian that smooths it."""

    weight: float
    smoothing: float


SHARES = {"grain": Share(0.8, 1.5), "pattern": Share(0.2, 0.7), "tokens": Share(1.5, 0.5)}
_SPOTTER_WEIGHT = 0.6


class Heat(NamedTuple):
    """A value for each cell of an image, whether the cell counts, and the number of pixels that do."""

    cells: np.ndarray
    valid: np.ndarray
    area: int

    @property
    def peak(self) -> float:
        return float(self.cells[self.valid].max())

    def strips(self, raster: Raster) -> Iterator[tuple[int, np.ndarray]]:
        """Yield a first row, and the heat of each pixel from there on. It is NaN where a pixel does not count."""
        height, width = raster.shape
        for rows in spans(height, _STRIP_CELLS * CELL):
            above = max(rows.start // CELL - 1, 0)  # one more cell on each side, to interpolate towards
            cells = self.cells[above : rows.stop // CELL + 1]
            pixels = cv2.resize(cells, None, fx=CELL, fy=CELL, interpolation=cv2.INTER_LINEAR)
            strip = pixels[rows.start - above * CELL : rows.stop - above * CELL, :width]
            valid = None if self.area == height * width else raster.rows(rows)().valid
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
    """heat = 1 + the weighted mean of the memories' smoothed scores + a share of the spotter's score."""

    describer: Describer
    memories: Mapping[str, Memory]
    spotter: Spotter
    largest: tuple[int, int]  # the greatest height and width in training

    def scan(self, raster: Raster, only: Collection[int] | None = None) -> Heat:
        """Of the whole image, or of `only` some tiles."""
        shape = [-(-side // CELL) for side in raster.shape]
        cells = np.ones(shape, np.float32)
        valid = np.zeros(shape, bool)
        area = 0
        for tile, heat in ordered_map(lambda tile: (tile, self._scan_tile(tile)), tiles(raster, only, self.largest)):
            core = (tile.rows.core_cells, tile.columns.core_cells)
            cells[core] = heat.cells
            valid[core] = heat.valid
            area += heat.area
        if not area:
            raise InputError(NOTHING_COUNTS)
        return Heat(cells, valid, area)

    def _scan_tile(self, tile: Tile) -> Heat:
        views = self.describer.views(self.describer.surface(tile.image))
        valid = views["detail"].valid
        spots = self.spotter.scores(views["detail"].rows).reshape(valid.shape)
        heat = 1 + _SPOTTER_WEIGHT * spots * valid
        total = sum(SHARES[name].weight for name in self.memories)
        for name, memory in self.memories.items():
            view = views[name]
            scores = _smoothed(_tempered(memory.scores(view.rows, view.zones)), view, SHARES[name].smoothing)
            heat += SHARES[name].weight / total * regridded(scores, view.size, valid.shape, CELL)
        core = (tile.rows.own_cells, tile.columns.own_cells)
        return Heat(np.maximum(heat[core], 0), valid[core], tile.area)


def _tempered(scores: np.ndarray) -> np.ndarray:
    """2√s − 1 above 1, which joins on smoothly. A memory's cells are wide, and the spotter places a flaw better."""
    return np.minimum(scores, 2 * np.sqrt(np.maximum(scores, 1)) - 1)


def _smoothed(scores: np.ndarray, view: Cells, sigma: float) -> np.ndarray:
    """The Gaussian mean of the valid cells around each. It lifts none by much, or a strong flaw would have a halo."""
    weights = view.valid.astype(np.float32)
    own = scores.reshape(weights.shape)
    means = cv2.GaussianBlur(own * weights, (0, 0), sigma) / np.maximum(cv2.GaussianBlur(weights, (0, 0), sigma), 1e-6)
    return np.where(view.valid, np.minimum(means, own + _MOST_LIFT), means)
