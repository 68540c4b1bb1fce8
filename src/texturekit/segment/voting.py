"""From classified windows to the class of each pixel.

The image is cut into cells of a quarter window, and each window votes for the cells in and just around it. A vote is
the window's probabilities, times three weights:

- Certainty. A window across a border sees a mixture and is seldom sure, so the sure windows beside it outvote it.
- Nearness. It falls evenly from the window's middle to a little way outside it.
- Likeness. A cell that is unlike the window's own cells, in brightness or in roughness, probably lies across a border.

So borders are found far more finely than the windows are spaced.
"""

from math import ceil, sqrt
from typing import NamedTuple

import numpy as np

from texturekit._core.jit import kernel, summing_kernel, unsigned
from texturekit.image.image import Image
from texturekit.segment.windows import Window

REACH = 0.875  # of a vote, in windows from the middle: up to the middle of the second cell outside
_LEAST_DOUBT = 1e-3  # so that no window is infinitely sure
_LEAST_SPREAD = 0.05  # of a window's roughness; cells that differ by less are alike, however even the window is
_FLAT = 1e-12  # of the greatest value, so that a flat window still has a spread
_LEAST_FAMILIAR = 0.2  # of a place's votes. Mixtures and chance make some windows unfamiliar, but seldom so many


class Verdicts(NamedTuple):
    """What the model said of some windows. One that has too few pixels has no probability for any class."""

    corners: np.ndarray  # (window, 2): top and left
    probabilities: np.ndarray  # (window, class)
    unfamiliar: np.ndarray  # (window,)


def cell_shape(window: Window) -> Window:
    """Return a quarter window, but room for a pair of pixels."""
    return max(window[0] // 4, 2), max(window[1] // 4, 2)


def elect(image: Image, window: Window, verdicts: Verdicts, rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Count the votes in these rows.

    Return the winning class or -1, its share of the vote, and whether it is unfamiliar.
    """
    cell = cell_shape(window)
    looks = _cell_looks(image, cell)
    n_classes = verdicts.probabilities.shape[1]
    # After the classes come two more planes: all the votes, and those that unfamiliar windows cast.
    votes = np.zeros((*looks.shape[:2], n_classes + 2))
    _cast_votes(looks, *cell, *window, *verdicts, votes)
    totals = votes[..., n_classes, None]
    votes /= np.where(totals > 0, totals, 1)
    shares = np.ascontiguousarray(votes.transpose(0, 2, 1), np.float32)

    down = _in_cells(np.arange(rows.start, rows.stop), cell[0], looks.shape[0])
    across = _in_cells(np.arange(image.shape[1]), cell[1], looks.shape[1])
    codes = np.empty((len(down), len(across)), np.int32)
    confidence = np.empty(codes.shape, np.float32)
    unfamiliar = np.empty(codes.shape, bool)
    _blend(shares, down, across, codes, confidence, unfamiliar)
    if image.valid is not None:
        holes = ~image.valid[rows]
        codes[holes] = -1
        confidence[holes] = np.nan
        unfamiliar[holes] = False
    return codes, confidence, unfamiliar


def _in_cells(pixels: np.ndarray, side: int, n_cells: int) -> np.ndarray:
    """Return where pixels lie along an axis, counted in cells from the middle of the first."""
    return np.clip((pixels + 0.5) / side - 0.5, 0, n_cells - 1)


def _cell_looks(image: Image, cell: Window) -> np.ndarray:
    """Return each cell's brightness and roughness, on a last axis; NaN where no pixel is valid.

    Channels are added up.
    """
    height, width = image.shape
    looks = np.empty((ceil(height / cell[0]), ceil(width / cell[1]), 2))
    pixels = image.numbers.reshape(height, width, -1)
    for row, top in enumerate(range(0, height, cell[0])):
        rows = slice(top, top + cell[0])
        # One number type for the kernel. NumPy's own sum is slow over a short last axis.
        values = (
            pixels[rows, :, 0].astype(float)
            if pixels.shape[2] == 1
            else np.einsum("yxc->yx", pixels[rows], dtype=float)
        )
        if image.valid is not None:
            values[~image.valid[rows]] = np.nan
        _look_at_cells(values, cell[1], looks[row])
    peak = np.fmax.reduce(np.abs(looks), axis=None)
    return looks / peak if peak > 0 else looks


@summing_kernel
def _look_at_cells(values: np.ndarray, cell_width: int, looks: np.ndarray) -> None:
    """For one row of cells, compute the mean value and the mean |difference| of neighbours in the cell.

    NaN is left out.
    """
    height, width = values.shape
    # Down each column: the sum and the count of values, of steps down and of steps across.
    totals = np.zeros((6, width))
    for y in range(height):
        below = y + 1 if y + 1 < height else y
        for x in range(width):
            _add(totals, 0, x, values[y, x])
        for x in range(width if below > y else 0):
            _add(totals, 2, x, abs(values[below, x] - values[y, x]))
        for x in range(width - 1):
            _add(totals, 4, x, abs(values[y, unsigned(x + 1)] - values[y, x]))
    for cell in range(len(looks)):
        start = cell * cell_width
        stop = min(start + cell_width, width)
        total = n_values = total_steps = n_steps = 0.0
        for x in range(start, stop):
            total += totals[0, x]
            n_values += totals[1, x]
            total_steps += totals[2, x]
            n_steps += totals[3, x]
            if x + 1 < stop:
                total_steps += totals[4, x]
                n_steps += totals[5, x]
        looks[cell, 0] = total / n_values
        looks[cell, 1] = total_steps / max(n_steps, 1)


@kernel
def _add(totals: np.ndarray, row: int, x: int, value: float) -> None:
    valid = not np.isnan(value)
    totals[row, x] += value if valid else 0.0
    totals[row + 1, x] += valid


@kernel
def _cast_votes(
    looks: np.ndarray,
    cell_height: int,
    cell_width: int,
    height: int,
    width: int,
    corners: np.ndarray,
    probabilities: np.ndarray,
    unfamiliar: np.ndarray,
    votes: np.ndarray,
) -> None:
    """Add each window's vote to the cells in its reach, with the product of three weights.

    certainty = 1 / (1.001 − top probability)
    nearness = Π (1 − |distance| / REACH) over the two axes, with the distance in windows
    likeness = Π (1 + z² / 4)⁻⁴ / σ over brightness and roughness, with z = (cell − μ) / σ

    μ and σ are the mean and deviation of the cells that the window overlaps. So likeness is a density with heavy tails.
    """
    n_rows, n_columns = looks.shape[0], looks.shape[1]
    n_classes = probabilities.shape[1]
    means = np.empty(2)
    spreads = np.empty(2)
    for k in range(len(corners)):
        top, left = corners[k, 0], corners[k, 1]
        top_probability = 0.0
        for c in range(n_classes):
            top_probability = max(top_probability, probabilities[k, c])
        if top_probability == 0:
            continue
        certainty = 1 / (1 + _LEAST_DOUBT - top_probability)

        first_row, last_row = top // cell_height, (top + height - 1) // cell_height
        first_column, last_column = left // cell_width, (left + width - 1) // cell_width
        for j in range(2):
            count = total = total_squares = 0.0
            for y in range(first_row, last_row + 1):
                for x in range(first_column, last_column + 1):
                    if not np.isnan(looks[y, x, 0]):
                        count += 1
                        total += looks[y, x, j]
            means[j] = total / count
            for y in range(first_row, last_row + 1):
                for x in range(first_column, last_column + 1):
                    if not np.isnan(looks[y, x, 0]):
                        total_squares += (looks[y, x, j] - means[j]) ** 2
            spreads[j] = total_squares / count
        for j in range(2):
            spreads[j] = sqrt(spreads[j] + (_LEAST_SPREAD * means[1]) ** 2) + _FLAT

        # Rounding a cell's side down can put a second ring of cells within reach.
        for y in range(max(first_row - 2, 0), min(last_row + 3, n_rows)):
            near_down = 1 - abs((y + 0.5) * cell_height - top - height / 2) / (REACH * height)
            for x in range(max(first_column - 2, 0), min(last_column + 3, n_columns)):
                near_across = 1 - abs((x + 0.5) * cell_width - left - width / 2) / (REACH * width)
                if near_down <= 0 or near_across <= 0 or np.isnan(looks[y, x, 0]):
                    continue
                weight = certainty * near_down * near_across
                for j in range(2):
                    z = (looks[y, x, j] - means[j]) / spreads[j]
                    weight /= (1 + z * z / 4) ** 4 * spreads[j]
                for c in range(n_classes):
                    votes[y, x, c] += weight * probabilities[k, c]
                votes[y, x, n_classes] += weight
                votes[y, x, n_classes + 1] += weight * unfamiliar[k]


@kernel
def _blend(
    shares: np.ndarray,
    down: np.ndarray,
    across: np.ndarray,
    codes: np.ndarray,
    confidence: np.ndarray,
    unfamiliar: np.ndarray,
) -> None:
    """Give each pixel its class, by bilinear interpolation of the cells' `shares`.

    Their axes are row, plane and column. A cell with no votes has no weight.
    """
    n_rows, n_planes, n_columns = shares.shape
    n_classes = n_planes - 2
    width = across.size
    widened = np.empty((2, n_planes, width), np.float32)  # the cells above and below a pixel's row, at every pixel
    line = np.empty((n_planes, width), np.float32)
    best = np.empty(width, np.float32)
    widened_row = -1
    for y in range(down.size):
        upper = int(down[y])
        if upper != widened_row:
            widened_row = upper
            for side in range(2):
                row = min(upper + side, n_rows - 1)
                for x in range(width):
                    left = unsigned(across[x])
                    right = unsigned(min(across[x] + 1, n_columns - 1))
                    part = np.float32(across[x] - left)
                    for plane in range(n_planes):
                        start = shares[row, plane, left]
                        widened[side, plane, x] = start + part * (shares[row, plane, right] - start)
        part = np.float32(down[y] - upper)
        for plane in range(n_planes):
            for x in range(width):
                line[plane, x] = widened[0, plane, x] + part * (widened[1, plane, x] - widened[0, plane, x])
        for x in range(width):
            best[x] = 0
            codes[y, x] = -1
        for c in range(n_classes):
            for x in range(width):
                wins = line[c, x] > best[x]
                best[x] = line[c, x] if wins else best[x]
                codes[y, x] = c if wins else codes[y, x]
        for x in range(width):
            total = line[n_classes, x]
            confidence[y, x] = min(best[x] / total, np.float32(1))
            unfamiliar[y, x] = line[n_classes + 1, x] > np.float32(1 - _LEAST_FAMILIAR) * total
