"""The energy of edges, lines and spots at each level of a pyramid, summed over square cells."""

from typing import NamedTuple

import cv2
import numpy as np

from texturekit._core.jit import kernel, summing_kernel
from texturekit.anomaly.surface import Surface

LEVELS = 5  # the coarsest has pixels 16 times as wide as the image's
CELL = 8  # pixels along a side of the finest cells

# Where each quantity lies on the last axis of an array of cells. The first three have four directions each.
EDGES = slice(0, 4)
DARK_LINES = slice(4, 8)
BRIGHT_LINES = slice(8, 12)
N_ENERGIES = 14  # those, a dark spot and a bright spot
BRIGHTNESS = 14
WEIGHT = 15
COLOURS = 16  # and onwards: one for each channel, unless the image is grey

_TOE = 8.0  # the tone curve is logarithmic above about an eighth of the mean, and straight where noise rules
_FILTER_REACH = np.ones((5, 5), np.uint8)
_LEAST_TRUST = 0.05  # the weight of a pixel whose filters reach one that does not count
_TINY = 1e-6  # keeps a cell with no valid pixel from dividing by 0


class Sums(NamedTuple):
    """Weighted sums over cells that are `side` pixels of the image wide."""

    cells: np.ndarray
    side: int

    def coarser(self, side: int) -> "Sums":
        sums = self
        while sums.side < side:
            sums = Sums(_add_fours(sums.cells), 2 * sums.side)
        return sums

    def means(self, spread: float = 1.0) -> np.ndarray:
        """`spread` is the share taken from the 3×3 cells around, which have the weights (1, 2, 1) along each axis."""
        cells: np.ndarray = cv2.GaussianBlur(self.cells, (3, 3), 0, borderType=cv2.BORDER_CONSTANT)
        if spread < 1:
            cells = cv2.addWeighted(cells, spread, self.cells, 1 - spread, 0)
        cells /= cells[..., WEIGHT, None] + np.float32(_TINY)
        return cells


def pyramid_sums(surface: Surface) -> list[Sums]:
    """The sums of each level, in cells of `CELL` pixels, or of 2×2 of the level's own where those are larger."""
    tones = _tones(surface.planes)
    brightness = tones[0] if len(tones) == 1 else tones.mean(axis=0)
    weights: np.ndarray | None = None if surface.valid is None else surface.valid.astype(np.float32)
    if weights is not None:
        brightness = brightness * weights
    colours = _colour_sums(tones, surface, weights)
    levels = []
    for level in range(LEVELS):
        side = max(CELL >> level, 2)
        smooth = _smoothed(brightness)
        if weights is None:
            cells = cell_sums(smooth, np.ones_like(smooth), side)
        else:
            smooth /= _smoothed(weights) + np.float32(_TINY)  # a normalised convolution: a mask's outline is no edge
            trusted = np.maximum(cv2.erode(weights, _FILTER_REACH), _LEAST_TRUST * weights)
            cells = cell_sums(smooth, trusted, side)
        if colours is not None:
            colours = colours.coarser(side << level)
            # Colours were summed over the image's own pixels. Give them this level's weights.
            mean_colours = colours.cells[..., 1:] / (colours.cells[..., :1] + np.float32(_TINY))
            cells = np.concatenate([cells, mean_colours * cells[..., WEIGHT, None]], axis=-1)
        levels.append(Sums(cells, side << level))
        brightness = cv2.pyrDown(brightness, borderType=cv2.BORDER_REFLECT)
        if weights is not None:
            weights = cv2.pyrDown(weights, borderType=cv2.BORDER_REFLECT)
    return levels


def cell_means(plane: np.ndarray, side: int = CELL) -> np.ndarray:
    """The mean of each cell, where the places beyond the image count as 0."""
    height, width = plane.shape
    padded = cv2.copyMakeBorder(plane, 0, -height % side, 0, -width % side, cv2.BORDER_CONSTANT)
    size = (padded.shape[1] // side, padded.shape[0] // side)
    return cv2.resize(padded, size, interpolation=cv2.INTER_AREA)


def _tones(planes: np.ndarray) -> np.ndarray:
    """sign(x) · log(1 + 8|x|). In logarithms a shadow shifts the tones, and leaves their differences alone."""
    tones = np.abs(planes)
    tones *= _TOE
    tones += 1
    np.log(tones, out=tones)
    return np.copysign(tones, planes, out=tones)


def _smoothed(plane: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(plane, (3, 3), 0, borderType=cv2.BORDER_REFLECT)


def _colour_sums(tones: np.ndarray, surface: Surface, weights: np.ndarray | None) -> Sums | None:
    """Each cell's weight, and then how far each channel's tone lies above the mean of the channels."""
    if len(tones) == 1:
        return None
    weight = cell_means(np.ones(surface.shape, np.float32) if weights is None else weights)[..., None]
    sums = np.stack([cell_means(tone if weights is None else tone * weights) for tone in tones], axis=-1)
    colours = sums - sums.mean(axis=-1, keepdims=True) + weight * surface.tint
    return Sums(np.concatenate([weight, colours], axis=-1), CELL)


@summing_kernel
def cell_sums(tones: np.ndarray, weights: np.ndarray, side: int) -> np.ndarray:
    """Sum these over each cell, with the pixels' weights. The outermost pixels lack neighbours, and are left out.

    For a pixel c and its two neighbours a and b in one of four directions, with the bend s = a + b − 2c:

    edge = (a − b)²,  dark line = max(s, 0)²,  bright line = min(s, 0)²
    dark spot = the least dark line of the four,  bright spot = the least bright line
    """
    height, width = tones.shape
    sums = np.zeros((-(-height // side), -(-width // side), COLOURS), np.float32)
    # Rows are first added up column by column, in loops that vectorise. Place x stands for column x + 1.
    inner = max(width - 2, 0)
    columns = np.empty((COLOURS, inner), np.float32)
    spots = np.empty((2, inner), np.float32)
    for cell_row in range(len(sums)):
        columns[:] = 0
        for y in range(max(cell_row * side, 1), min((cell_row + 1) * side, height - 1)):
            centres = tones[y, 1:]
            weight = weights[y, 1:]
            spots[:] = np.float32(1e30)
            for direction in range(4):
                down = min(direction, 1)
                across = (1, 1, 0, -1)[direction]
                ahead = tones[y + down, 1 + across :]
                behind = tones[y - down, 1 - across :]
                _add_direction(centres, ahead, behind, weight, direction, columns, spots)
            for x in range(inner):
                columns[N_ENERGIES - 2, x] += spots[0, x]
                columns[N_ENERGIES - 1, x] += spots[1, x]
            for x in range(inner):
                columns[BRIGHTNESS, x] += weight[x] * centres[x]
                columns[WEIGHT, x] += weight[x]
        for cell in range(sums.shape[1]):
            for x in range(max(cell * side - 1, 0), min((cell + 1) * side - 1, inner)):
                for quantity in range(COLOURS):
                    sums[cell_row, cell, quantity] += columns[quantity, x]
    return sums


@summing_kernel
def _add_direction(
    centres: np.ndarray,
    ahead: np.ndarray,
    behind: np.ndarray,
    weight: np.ndarray,
    direction: int,
    columns: np.ndarray,
    spots: np.ndarray,
) -> None:
    zero = np.float32(0)
    edges = columns[direction]
    for x in range(len(edges)):
        step = ahead[x] - behind[x]
        edges[x] += weight[x] * step * step
    for polarity in range(2):  # dark, then bright
        sign = np.float32(1 - 2 * polarity)
        lines = columns[4 + 4 * polarity + direction]
        least = spots[polarity]
        for x in range(len(lines)):
            bend = max(sign * (ahead[x] + behind[x] - centres[x] - centres[x]), zero)
            energy = weight[x] * bend * bend
            lines[x] += energy
            least[x] = min(least[x], energy)


@kernel
def _add_fours(cells: np.ndarray) -> np.ndarray:
    """Join each 2×2 of cells."""
    height, width, depth = cells.shape
    joined = np.zeros(((height + 1) // 2, (width + 1) // 2, depth), np.float32)
    for y in range(height):
        for x in range(width):
            for quantity in range(depth):
                joined[y // 2, x // 2, quantity] += cells[y, x, quantity]
    return joined
