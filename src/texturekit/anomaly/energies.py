"""An image with its exposure taken away, and the energy of its edges, lines and spots in square cells."""

from typing import NamedTuple

import cv2
import numpy as np

from texturekit._core.jit import kernel, summing_kernel
from texturekit.image.image import Image

MOST_CHANNELS = 12  # neighbouring bands of a spectrum say much the same, so more are averaged down to these
_LEAST_CONTRAST = 0.02  # a smooth surface in a photograph varies by about this share of its brightness
_MOST_STRETCH = 1e6  # beyond this, only the rounding of float32 is left to stretch
_DARKEST = 0.01  # a channel's level counts as at least this share of the brightest channel's
_FAR = 1e4  # a wild value is clipped to this many times the level, so that no sum overflows
_SAMPLED_PIXELS = 2**14  # enough for a level that is right to 1 %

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
_BORDER_WEIGHT = 0.05  # the weight of a pixel whose filters reach an invalid one
_TINY = 1e-6  # keeps a cell with no valid pixel from dividing by 0


class Surface(NamedTuple):
    """An image with its exposure and its units taken away.

    `planes` has a float32 image for each channel, whose mean is 1. Pixels that are not `valid` hold 1.

    `tint` is the logarithm of each channel's own level, less the mean of those: the colour of the whole.
    """

    planes: np.ndarray
    tint: np.ndarray
    valid: np.ndarray | None

    @property
    def shape(self) -> tuple[int, int]:
        return self.planes.shape[1], self.planes.shape[2]


def as_surface(image: Image, stretch: float, n_channels: int) -> Surface:
    """Normalise an image's channels.

    plane = 1 + stretch · (pixels − mean) / level, where the level is the greater of |mean| and the deviation.

    In a photograph that is pixels / mean. A grey image is repeated to fill `n_channels`.
    """
    channels = _channels(image)
    planes = np.empty((len(channels), *image.shape), np.float32)
    levels = np.empty(len(channels))
    for index, pixels in enumerate(channels):
        mean, deviation = _mean_and_deviation(pixels, image.valid)
        levels[index] = max(abs(mean), deviation) or 1.0
        with np.errstate(over="ignore", invalid="ignore"):  # invalid pixels hold anything
            centred = pixels - (mean if pixels.dtype == np.float64 else np.float32(mean))
            np.multiply(centred, stretch / levels[index], out=planes[index], casting="same_kind")
    if image.valid is not None:
        planes[:, ~image.valid] = 0
    np.clip(planes, -_FAR, _FAR, out=planes)
    planes += 1
    tint = np.log(np.maximum(levels / levels.max(), _DARKEST)).astype(np.float32)
    repeats = n_channels // len(channels)
    if repeats > 1:
        planes = planes.repeat(repeats, axis=0)
    return Surface(planes, (tint - tint.mean()).repeat(repeats), image.valid)


def contrast(image: Image) -> float:
    """Return the deviation as a share of the level, in the channel where it is greatest."""
    moments = [_mean_and_deviation(pixels, image.valid) for pixels in _channels(image)]
    return max(deviation / (max(abs(mean), deviation) or 1.0) for mean, deviation in moments)


def stretch_for(usual_contrast: float) -> float:
    """Return the factor that gives faint data a photograph's contrast. Heights can vary by a millionth of the mean."""
    if usual_contrast == 0:
        return 1.0
    return min(max(_LEAST_CONTRAST / usual_contrast, 1.0), _MOST_STRETCH)


def _channels(image: Image) -> list[np.ndarray]:
    pixels = image.numbers
    if pixels.ndim == 2:
        return [pixels]
    if pixels.shape[-1] <= MOST_CHANNELS:
        return list(cv2.split(pixels))
    return [bands.mean(axis=-1) for bands in np.array_split(pixels, MOST_CHANNELS, axis=-1)]


def _mean_and_deviation(pixels: np.ndarray, valid: np.ndarray | None) -> tuple[float, float]:
    values = pixels.reshape(-1) if valid is None else pixels[valid]
    if pixels.dtype.kind == "f":
        # Hot pixels and unmarked nodata must not set the level, and float images have no bound on them.
        sample = values[:: 1 + values.size // _SAMPLED_PIXELS].astype(np.float64)
        low, high = np.quantile(sample, (0.01, 0.99))
        reach = 10 * (high - low) or np.inf
        values = np.clip(values, low - reach, high + reach)
    first = float(values[0])  # the shift keeps a tiny deviation from drowning in a large mean
    mean, deviation = cv2.meanStdDev(values - first if pixels.dtype.kind == "f" else values)
    return mean.item() + (first if pixels.dtype.kind == "f" else 0), deviation.item()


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
        """Return the cells' means. `spread` is the share taken from the 3×3 cells around, weighted (1, 2, 1)."""
        cells: np.ndarray = cv2.GaussianBlur(self.cells, (3, 3), 0, borderType=cv2.BORDER_CONSTANT)
        if spread < 1:
            cells = cv2.addWeighted(cells, spread, self.cells, 1 - spread, 0)
        cells /= cells[..., WEIGHT, None] + np.float32(_TINY)
        return cells


def pyramid_sums(surface: Surface) -> list[Sums]:
    """Return each level's sums, in cells of `CELL` pixels, or of 2×2 of the level's own where those are larger."""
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
            reliable = np.maximum(cv2.erode(weights, _FILTER_REACH), _BORDER_WEIGHT * weights)
            cells = cell_sums(smooth, reliable, side)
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
    """Return the mean of each cell, where the places beyond the image count as 0."""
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
