"""The windows of a large image: which to classify, how to measure them, and when to doubt an unfamiliar one."""

from collections.abc import Callable, Sequence
from math import ceil, prod

import numpy as np

from texturekit._core.parallel import job_count, ordered_map, spans
from texturekit.features.settings import Settings
from texturekit.image.grid import Box
from texturekit.image.image import Image
from texturekit.image.resampling import averaged, averaging_steps, resample
from texturekit.image.tiling import tiles
from texturekit.io.rasters import Raster
from texturekit.io.slides import choose_scaling

Window = tuple[int, int]
"""A window's height and width."""

# What one thread takes at a time: enough to spread the cost of a call, and a few megabytes at most.
_BATCH_WINDOWS = 256
_BATCH_PIXELS = 2**20
_BATCH_VALUES = 2**20

Classify = Callable[[np.ndarray], np.ndarray]
"""From the top left corners of windows to their probabilities, which are all 0 where there is nothing to measure."""

_PLAIN = 0.98  # where the four windows around agree on a class this surely, the one between them adds nothing

_LARGEST_BLOCK = 600  # features are a mean over tiles, so past a few tiles they hardly get steadier
_BATCH_BLOCKS = 8  # for one thread at a time: a few megapixels at most


def window_batches(n_windows: int, window: Window, settings: Settings) -> list[slice]:
    """Return runs of windows, at least one for each thread."""
    for_memory = min(_BATCH_WINDOWS, _BATCH_PIXELS // prod(window), _BATCH_VALUES // len(settings.columns))
    return spans(n_windows, min(for_memory, ceil(n_windows / job_count())))


def measure_windows(
    image: Image,
    window: Window,
    settings: Settings,
    corners: Sequence[Sequence[int]],
    averaging: tuple[float, ...] | None = None,
) -> np.ndarray:
    """Return a row for each top left corner, all NaN where too few pixels are valid.

    `averaging` is what `window_averaging` gives.
    """
    height, width = window
    boxes = [(slice(top, top + height), slice(left, left + width)) for top, left in corners]
    if averaging:
        return settings.measure([averaged(image.crop(box), averaging) for box in boxes])
    if settings.spacing is not None:
        return settings.measure([resample(image, None, box, settings.spacing, settings.interpolation) for box in boxes])
    if image.valid is None and not image.colour:  # no window can have holes or turn out grey, so skip those checks
        facts = (None, image.channels, image.precision, image.grid)
        return settings.measure([Image(image.pixels[box].copy(), *facts) for box in boxes])
    return settings.measure([image.part(box) for box in boxes])


def window_averaging(settings: Settings, raster: Raster) -> tuple[float, ...] | None:
    """Return how many pixels to average, down and across, so that a window is shrunk as the image's tiles are.

    Return None if its tiles are interpolated, or not resampled.
    """
    if choose_scaling(raster.name, raster, settings.spacing).steps is None:
        return None
    return averaging_steps(_exact_steps(settings, raster.grid.spacing).tolist())


def resampling_steps(settings: Settings, raster: Raster) -> np.ndarray:
    """Return how many pixels of an image make one measured pixel, down and across."""
    return np.array(window_averaging(settings, raster) or _exact_steps(settings, raster.grid.spacing))


def _exact_steps(settings: Settings, spacing: tuple[float, ...] | None) -> np.ndarray:
    if settings.spacing is None or spacing is None:
        return np.ones(2)
    across, down = (settings.spacing * 2)[:2]  # one number serves both axes
    return np.divide((down, across), spacing)


def window_starts(length: int, side: int, step: int) -> np.ndarray:
    """Return where windows start along one axis. The last window ends at the border."""
    return np.append(np.arange(0, length - side, step), length - side)


def all_corners(tops: np.ndarray, lefts: np.ndarray) -> np.ndarray:
    """Return every window's corner. The axes are row, column, and top or left."""
    return np.stack(np.meshgrid(tops, lefts, indexing="ij"), axis=-1)


def classify_where_needed(tops: np.ndarray, lefts: np.ndarray, rows: slice, classify: Classify) -> None:
    """Classify few windows where the classes are plain, and more where they are in doubt, on these rows of the lattice.

    The lattice has a step of half a window. The first round takes every other window, as on a chessboard. That covers
    each pixel twice, so no patch slips between them. The second round takes those of the rest that are in doubt.

    The first and the last row lack a neighbour, so they may get other windows than they would among all rows.
    """
    corners = all_corners(tops[rows], lefts)
    row_numbers = np.arange(len(tops))[rows, None]
    column_numbers = np.arange(len(lefts))
    on_image_corner = np.isin(row_numbers, (0, len(tops) - 1)) & np.isin(column_numbers, (0, len(lefts) - 1))
    first_round = ((row_numbers + column_numbers) % 2 == 0) | on_image_corner
    found = classify(corners[first_round])

    probabilities = np.zeros((*first_round.shape, found.shape[1]), np.float32)
    probabilities[first_round] = found
    padded = np.pad(probabilities, ((1, 1), (1, 1), (0, 0)), "reflect")
    around = (padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]) / 4
    classify(corners[~first_round & (around.max(axis=2) < _PLAIN)])


def block_cores(length: int, side: int) -> list[slice]:
    """Divide one axis into equal blocks of at least `side`, as far as the length allows."""
    count = max(length // min(side, _LARGEST_BLOCK), 1)
    return [slice(index * length // count, (index + 1) * length // count) for index in range(count)]


def clear_false_alarms(
    image: Image,
    codes: np.ndarray,
    unfamiliar: np.ndarray,
    blocks: Sequence[Sequence[slice]],
    is_familiar: Callable[[list[Image | None]], np.ndarray],
) -> None:
    """Clear `unfamiliar`, in place, in each block that is familiar as a whole. `blocks` divides each axis.

    A small window of a known texture is noisier than any training image, and can lie as far from them all as a foreign
    texture does. So its flag stands only if the block around it, which has the training size, is unfamiliar too.
    A mixture is also unfamiliar, so only one class of a block is measured: the one with most of its flags.
    """
    boxes = [tile.core for tile in tiles(image.shape, blocks) if unfamiliar[tile.core].any()]

    def suspect(box: Box) -> Image | None:
        code = np.bincount(codes[box][unfamiliar[box]]).argmax()
        return image.part(box, codes[box] == code)

    def judge(batch: slice) -> np.ndarray:
        return is_familiar(list(map(suspect, boxes[batch])))

    batches = spans(len(boxes), _BATCH_BLOCKS)
    for batch, verdicts in zip(batches, ordered_map(judge, batches), strict=True):
        for box, familiar in zip(boxes[batch], verdicts, strict=True):
            if familiar:
                unfamiliar[box] = False
