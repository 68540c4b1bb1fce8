"""How orderly the edges' directions are, within windows and from one scale to the next."""

import numpy as np

from texturekit._jit import kernel, summing_kernel
from texturekit.features.scalespace import STEPS, Tile, at, f32

CELL = 4  # pixels; windows are squares of cells
WINDOWS = (4, 8, 16, 32, 64)

COLUMNS = (
    *(
        f"step{step}_window{window}_{name}"
        for step in STEPS
        for window in WINDOWS
        if window >= CELL * step
        for name in ("parallel", "parallel_spread", "square", "evenness")
    ),
    *(
        f"step{step}_{name}"
        for step in STEPS[1:]
        for name in ("slopes_agree", "lines_agree", "axes_agree", "saddles_agree")
    ),
)


def measure(tile: Tile, jets: np.ndarray) -> np.ndarray:
    height, width = tile.picture.shape
    out = np.zeros(len(COLUMNS))
    table = np.zeros((-(-height // CELL) + 1, -(-width // CELL) + 1, 7))
    _coherence(jets, tile.weights, np.zeros((7, width), f32), table, out)
    _agreement(jets, tile.weights, out[-4 * (len(STEPS) - 1) :])
    return out


@kernel
def _coherence(
    jets: np.ndarray, weights: np.ndarray, band: np.ndarray, table: np.ndarray, out: np.ndarray
) -> None:
    """`table` is a summed-area table over cells, of the slope times harmonics of its direction."""
    width = band.shape[1]
    height, rows, columns = weights.size // width, table.shape[0] - 1, table.shape[1] - 1
    column = 0
    for k in range(len(jets)):
        for y in range(height):
            for x in range(width):
                i = at(y * width + x)
                dx, dy, weight = jets[k, 0, i], jets[k, 1, i], weights[i]
                steepness = dx * dx + dy * dy + f32(1e-6)
                slope, inverse = np.sqrt(steepness), f32(1) / steepness
                cos, sin = (dx * dx - dy * dy) * inverse, f32(2) * dx * dy * inverse
                band[0, x] += weight
                band[1, x] += weight * slope
                band[2, x] += weight * slope * cos
                band[3, x] += weight * slope * sin
                band[4, x] += weight * slope * (cos * cos - sin * sin)
                band[5, x] += weight * slope * f32(2) * cos * sin
                band[6, x] += weight * np.sqrt(slope)
            if y % CELL == CELL - 1 or y == height - 1:
                row = at(y // CELL)
                for c in range(7):
                    running = 0.0
                    for x in range(width):
                        running += band[c, x]
                        band[c, x] = 0
                        table[row + at(1), at(x // CELL + 1), c] = table[row, at(x // CELL + 1), c] + running
        for size in range(k, len(WINDOWS)):
            cells = 1 << size
            tall, wide = cells if cells < rows else rows, cells if cells < columns else columns
            stride = (cells + 3) >> 2
            total = parallel = squared = square = evenness = 0.0
            for top in range(0, rows - tall + 1, stride):
                for left in range(0, columns - wide + 1, stride):
                    a, b, c, d = at(top), at(top + tall), at(left), at(left + wide)
                    for j in range(7):
                        table[0, 0, j] = 0
                    w = table[b, d, 0] - table[a, d, 0] - table[b, c, 0] + table[a, c, 0]
                    if w > 1e-12:
                        e = table[b, d, 1] - table[a, d, 1] - table[b, c, 1] + table[a, c, 1]
                        c2 = table[b, d, 2] - table[a, d, 2] - table[b, c, 2] + table[a, c, 2]
                        s2 = table[b, d, 3] - table[a, d, 3] - table[b, c, 3] + table[a, c, 3]
                        c4 = table[b, d, 4] - table[a, d, 4] - table[b, c, 4] + table[a, c, 4]
                        s4 = table[b, d, 5] - table[a, d, 5] - table[b, c, 5] + table[a, c, 5]
                        r = table[b, d, 6] - table[a, d, 6] - table[b, c, 6] + table[a, c, 6]
                        share = np.sqrt(c2 * c2 + s2 * s2) / e
                        total += w
                        parallel += w * share
                        squared += w * share * share
                        square += w * np.sqrt(c4 * c4 + s4 * s4) / e
                        evenness += r * r / e
            out[column] = parallel / total
            out[column + 1] = np.sqrt(abs(squared / total - (parallel / total) ** 2))
            out[column + 2] = square / total
            out[column + 3] = evenness / total
            column += 4


@summing_kernel
def _agreement(jets: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    floor = f32(1e-6)
    for k in range(len(jets) - 1):
        slopes = lines = axes = saddles = f32(0)
        for i in range(weights.size):
            a, b, c, d = jets[k, 0, i], jets[k, 1, i], jets[k + 1, 0, i], jets[k + 1, 1, i]
            cos = (a * c + b * d) / np.sqrt((a * a + b * b + floor) * (c * c + d * d + floor))
            double = f32(2) * cos * cos - f32(1)
            slopes += weights[i] * cos
            lines += weights[i] * double
            axes += weights[i] * double * double
            a, b, c, d = jets[k, 3, i], jets[k, 4, i], jets[k + 1, 3, i], jets[k + 1, 4, i]
            saddles += (
                weights[i] * (a * c + b * d) / np.sqrt((a * a + b * b + floor) * (c * c + d * d + floor))
            )
        out[4 * k], out[4 * k + 1], out[4 * k + 2], out[4 * k + 3] = slopes, lines, axes, saddles
