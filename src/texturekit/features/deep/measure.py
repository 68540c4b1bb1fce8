"""The `deep` features: an image is cut into a few small views, and the backbone's tokens of those are averaged."""

from collections.abc import Sequence
from itertools import product
from math import ceil, isqrt, log2, prod, sqrt
from typing import NamedTuple

import cv2
import numpy as np

from texturekit._core.parallel import ordered_map, spans
from texturekit.features.deep.backbone import Backbone
from texturekit.image.image import Image, fill_holes

_PATCH = Backbone.patch_side
_LEAST_PATCHES = 16
_AMPLE_SIDE = 200  # pixels; a smaller image gets fewer patches, in proportion to its side
_CROPS = 2  # at each closer scale
_FIRST_CROP = 0.27  # of the way through the list of candidate boxes
_CROP_STEP = 0.382  # the golden section, as a half would put the crops in one column of the grid
_FULL_ENOUGH = 3 / 4  # a candidate box has at least this share of the fullest one's valid pixels
_CLOSEST_FROM = 2.0  # a whole view that shrinks by more than this is joined by crops that do not shrink
_BETWEEN_FROM = 6.0  # and past this, by crops at a scale halfway between

_MEAN_LIGHT = 0.45  # that of the photographs that the network learnt from
_LEAST_CONTRAST = 1 / 4  # of the range from black to white
_TONE_SAMPLE = 2**14  # values
_TONE_QUANTILES = (0.001, 0.999)  # so that a few hot pixels do not set the range
_STRIP_ROWS = 256  # of a large image are held as floats at a time

_EPSILON = 1e-6  # keeps a constant token finite

Box = tuple[slice, slice]


class View(NamedTuple):
    pixels: np.ndarray  # float32 from 0 to 1, with sides that are multiples of a patch's
    coverage: np.ndarray  # for each patch, by row, its share of valid pixels
    weight: float  # in the mean over the image's views


def measure(backbone: Backbone, patches: int, parts: Sequence[tuple[str, int]], images: Sequence[Image]) -> np.ndarray:
    """Return a row for each image: the weighted mean of its views' pooled tokens.

    A part is ("class", layer) for that layer's summary token, or ("patches", layer) for the mean of its token grid.
    """
    grid_layers = [layer for kind, layer in parts if kind == "patches"]
    summary_layers = [layer for kind, layer in parts if kind == "class"]

    def measure_view(view: View) -> np.ndarray:
        grids, summaries = backbone.encode(view.pixels, grid_layers, summary_layers)
        shares = view.coverage / view.coverage.sum()
        pooled = []
        for kind, layer in parts:
            if kind == "class":
                pooled.append(standardised(summaries[layer][None])[0])
            else:
                pooled.append(np.einsum("i,ij->j", shares, standardised(grids[layer].reshape(len(shares), -1))))
        return np.concatenate(pooled)

    def measure_image(image: Image) -> np.ndarray:
        views = views_of(image, patches)
        rows = list(ordered_map(measure_view, views))
        return np.average(rows, axis=0, weights=[view.weight for view in views])

    return np.array(list(ordered_map(measure_image, images)))


def standardised(tokens: np.ndarray) -> np.ndarray:
    """Scale each token to mean 0 and variance 1, so that a few long ones do not dominate a mean."""
    centred = tokens - tokens.mean(axis=1, keepdims=True)
    variances = np.einsum("ij,ij->i", centred, centred) / tokens.shape[1]
    return centred / np.sqrt(variances + _EPSILON)[:, None]


def views_of(image: Image, patches: int) -> list[View]:
    """Return the whole image and, where that must shrink to under half, crops at closer scales.

    The crops' weight grows with the shrinking, so that no size brings a sudden change. No view has more than
    this many `patches`.
    """
    tones = black_and_white(image)
    height, width = image.shape
    views = [_view(image, _middle(height, width, patches), patches, tones, weight=1.0)]
    shrinkage = sqrt(height * width / patches) / _PATCH
    for patch_side, start in ((_PATCH, _CLOSEST_FROM), (round(_PATCH * sqrt(shrinkage)), _BETWEEN_FROM)):
        weight = min(log2(shrinkage / start), 1.0)
        if weight > 0:
            boxes = _crops(image, patches, patch_side)
            views += [_view(image, box, patches, tones, weight / len(boxes)) for box in boxes]
    return views


def black_and_white(image: Image) -> tuple[float, float]:
    """Return the values that the backbone sees as 0 and 1, so that the image's gain hardly matters.

    A gain still changes the last digits of the pixels, and the network's 8-bit rounding enlarges that change.

    Black is 0, unless the values go below it, or lie so far above that their texture would be faint. White sets
    the exposure: the mean becomes a photograph's, unless highlights would then be clipped.
    """
    values = image.numbers.reshape(prod(image.shape), -1)
    if image.valid is not None:
        values = values[image.valid.ravel()]
    step = len(values) // _TONE_SAMPLE | 1  # odd, so that it does not keep step with a weave
    sample = values[::step].astype(np.float64)
    low, high = np.quantile(sample, _TONE_QUANTILES)
    if low == high:  # a few specks on a flat ground
        low, high = float(values.min()), float(values.max())
    if low == high:
        return low - _MEAN_LIGHT * (abs(low) or 1), low + (1 - _MEAN_LIGHT) * (abs(low) or 1)
    black = min(low, max(0.0, high - (high - low) / _LEAST_CONTRAST))
    mean = sample.clip(low, high).mean()
    return black, max(high, black + (mean - black) / _MEAN_LIGHT)


def _middle(height: int, width: int, patches: int) -> Box:
    """Return the whole image's box, or the middle of one that is too long for even a single row of patches."""
    longest = patches * min(height, width)
    top = max(height - longest, 0) // 2
    left = max(width - longest, 0) // 2
    return slice(top, top + longest), slice(left, left + longest)


def _crops(image: Image, patches: int, patch_side: int) -> list[Box]:
    """Choose boxes among those with most valid pixels. Each fills a view whose patches cover `patch_side` pixels."""
    height, width = image.shape
    across = min(ceil(min(height, width) / patch_side), isqrt(patches))
    along = patches // across
    rows, columns = (across, along) if height <= width else (along, across)
    crop_height = min(height, rows * patch_side)
    crop_width = min(width, columns * patch_side)
    boxes = list(product(_spread(height, crop_height), _spread(width, crop_width)))
    if image.valid is not None:
        counts = np.array([np.count_nonzero(image.valid[box]) for box in boxes])
        boxes = [box for box, count in zip(boxes, counts, strict=True) if count >= _FULL_ENOUGH * counts.max()]
    chosen = {int((_FIRST_CROP + _CROP_STEP * crop) * len(boxes)) for crop in range(_CROPS)}
    return [boxes[position] for position in sorted(chosen)]


def _spread(length: int, size: int) -> list[slice]:
    """Return the fewest spans of one size that cover a length."""
    starts = np.linspace(0, length - size, -(-length // size)).round().astype(int)
    return [slice(start, start + size) for start in starts]


def _patch_grid(height: int, width: int, patches: int) -> tuple[int, int]:
    """Return the rows and columns of patches, in the image's proportions."""
    count = max(patches * min(sqrt(height * width) / _AMPLE_SIDE, 1), _LEAST_PATCHES)
    short, long = sorted((height, width))
    across = max(round(sqrt(count * short / long)), 1)
    along = min(round(across * long / short), patches // across)
    return (across, along) if height <= width else (along, across)


def _view(image: Image, box: Box, patches: int, tones: tuple[float, float], weight: float) -> View:
    source = image.numbers[box]
    valid = None if image.valid is None else image.valid[box]
    rows, columns = _patch_grid(len(source), source.shape[1], patches)
    height = rows * _PATCH
    width = columns * _PATCH
    pixels, shares = _shrunk(source, valid, tones, min(height, len(source)), min(width, source.shape[1]))
    coverage = np.ones(rows * columns, np.float32)
    if shares is not None and shares.any():  # the middle of a very long image may have no valid pixel
        fill_holes(pixels, shares >= shares.max() / 2)
        coverage = _resize_by_area(shares, rows, columns).ravel()
    if pixels.shape[:2] != (height, width):
        pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_CUBIC)
    return View(pixels, coverage, weight)


def _shrunk(
    source: np.ndarray, valid: np.ndarray | None, tones: tuple[float, float], height: int, width: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return, for each new pixel, the mean light of the valid pixels that it covers, and their share of it."""
    black, white = tones
    lights = []
    marks = []
    for rows in spans(len(source), _STRIP_ROWS):
        with np.errstate(invalid="ignore", over="ignore"):  # invalid pixels hold anything
            light = ((source[rows] - np.float64(black)) / (white - black)).clip(0, 1).astype(np.float32)
        if valid is not None:
            light[~valid[rows]] = 0
            marks.append(_resize_by_area(valid[rows].astype(np.float32), len(light), width))
        lights.append(_resize_by_area(light, len(light), width))
    pixels = _resize_by_area(np.concatenate(lights), height, width)
    if valid is None:
        return pixels, None
    shares = _resize_by_area(np.concatenate(marks), height, width)
    np.divide(pixels.T, shares.T, out=pixels.T, where=shares.T > 0)
    return pixels, shares


def _resize_by_area(values: np.ndarray, height: int, width: int) -> np.ndarray:
    return cv2.resize(values, (width, height), interpolation=cv2.INTER_AREA)
