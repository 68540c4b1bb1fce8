"""The feature maps of an image: a description of each of its cells, from filters and from a network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from texturekit._core.jit import kernel
from texturekit._core.parallel import spans
from texturekit.anomaly.energies import (
    BRIGHT_LINES,
    BRIGHTNESS,
    CELL,
    COLOURS,
    DARK_LINES,
    EDGES,
    MOST_CHANNELS,
    N_ENERGIES,
    WEIGHT,
    Sums,
    Surface,
    as_surface,
    cell_means,
    pyramid_sums,
)
from texturekit.features.deep.backbone import Backbone, load_backbone
from texturekit.features.deep.weights import find_weights, layer_at
from texturekit.image.channels import Channels
from texturekit.image.image import Image

EDGE_STEPS = 4  # cells further than this from an edge count as the interior
N_ZONES = EDGE_STEPS**2

BROAD_MAPS = {"grain": ((0, 1), 16), "pattern": ((2, 3), 32)}
"""For each map, the levels of the pyramid that it takes, and the side of its cells in pixels."""

_NOISE = 0.003**2  # an energy below this is lost in the rounding of 8-bit pixels
_SHARP_LEVELS = 2  # the cells of the levels above these hold only 2×2 pixels, and a spot would fade if they spread
_LITTLE_SPREAD = 0.05  # enough to give a value to a cell at the border, which may have no pixel of its own
_SURROUND_LEVELS = 3
_SURROUND = 32  # pixels a side of the cells that describe what lies around a place
_LEAST_SHARE = 0.25  # of a cell's pixels must be valid
_EDGE_REACH = 2  # in cells: nearness = exp(−depth / reach)

_TOKENS = 440  # for an image of the usual size. The network's time grows faster than their number
LEAST_TOKEN_SIDE = Backbone.patch_side // 2  # so that a small image is at most doubled
_TOKEN_SIDES = (9, 16)  # pixels. A wider token misses thin flaws, so a large image or a long strip gets more of them
_COARSENING = 2  # a second view, with tokens this much wider, sees broad flaws for a quarter of the work
_TWELFTHS = (6, 9)  # of the network's depth: an early layer sees grain, and a later one shapes
_GREY = 0.42  # the mean brightness that the network is shown, which is about that of photographs
_WINDOW = 32  # the most tokens a side that are answered in one run, so that memory is bounded
_CONTEXT = 2  # tokens around a window, which are run and then dropped
_EPSILON = 1e-6  # as in the network's layer norms

LEAST_SIDE = 2 * CELL


class Cells(NamedTuple):
    """A feature map. `values` has the axes row, column and feature.

    A cell is `size` pixels high and wide. `depths` says how many valid cells lie between each cell and an edge:
    up or down, and then left or right.
    """

    values: np.ndarray
    valid: np.ndarray
    depths: np.ndarray
    size: tuple[float, float]

    @property
    def rows(self) -> np.ndarray:
        return self.values.reshape(-1, self.values.shape[-1])

    @property
    def zones(self) -> np.ndarray:
        """A number for each pair of depths. Good parts vary more at their edges, so each zone is judged apart."""
        steps = np.minimum(self.depths, EDGE_STEPS - 1)
        return (steps[..., 0] * EDGE_STEPS + steps[..., 1]).reshape(-1)

    def touching(self, marked: np.ndarray) -> np.ndarray:
        """Mark the valid cells that lie at least partly on the marked ones of another grid over the same image."""
        shares = cv2.resize(marked.astype(np.float32), self.valid.shape[::-1], interpolation=cv2.INTER_AREA)
        return self.valid & (shares > 0)


def regridded(values: np.ndarray, size: tuple[float, float], shape: tuple[int, ...], new_size: float) -> np.ndarray:
    """Interpolate from cells of `size` to a grid of `shape`, with cells of `new_size`. Both start at the corner."""
    if size == (new_size, new_size):
        return values
    height, width = values.shape[:2]
    wider = _interpolation(width, shape[1], new_size / size[1]) @ values.reshape(height, width, -1)
    larger = _interpolation(height, shape[0], new_size / size[0]) @ wider.reshape(height, -1)
    return larger.reshape(*shape, *values.shape[2:])


@lru_cache(maxsize=256)
def _interpolation(length: int, new_length: int, step: float) -> np.ndarray:
    """The matrix of linear interpolation between the centres of cells. A new cell is `step` old ones long."""
    places = np.clip((np.arange(new_length) + 0.5) * step - 0.5, 0, length - 1)
    return np.maximum(1 - np.abs(places[:, None] - np.arange(length)), 0).astype(np.float32)


@kernel
def edge_depths(valid: np.ndarray) -> np.ndarray:
    """Return each valid cell's distances from an edge, which is the grid's border or an invalid cell."""
    height, width = valid.shape
    depths = np.zeros((height, width, 2), np.int32)
    for y in range(height):
        for x in range(width):
            if y and valid[y - 1, x]:
                depths[y, x, 0] = depths[y - 1, x, 0] + 1
            if x and valid[y, x - 1]:
                depths[y, x, 1] = depths[y, x - 1, 1] + 1
    for y in range(height - 1, -1, -1):
        for x in range(width - 1, -1, -1):
            below = depths[y + 1, x, 0] + 1 if y + 1 < height and valid[y + 1, x] else 0
            beside = depths[y, x + 1, 1] + 1 if x + 1 < width and valid[y, x + 1] else 0
            depths[y, x, 0] = min(depths[y, x, 0], below)
            depths[y, x, 1] = min(depths[y, x, 1], beside)
    return depths


def filter_maps(surface: Surface) -> dict[str, Cells]:
    """Return the maps `detail`, which shows small flaws, and the `BROAD_MAPS`, which show a change of texture."""
    levels = pyramid_sums(surface)
    valid = valid_cells(surface.shape, surface.valid)
    maps = {"detail": _detail(levels, valid)}
    for name, (chosen, side) in BROAD_MAPS.items():
        maps[name] = _broad([levels[level].coarser(side) for level in chosen], valid)
    return maps


def valid_cells(shape: tuple[int, ...], valid: np.ndarray | None) -> np.ndarray:
    """Mark those of an image's finest cells that have enough valid pixels."""
    if valid is None:
        return np.ones([-(-side // CELL) for side in shape], bool)
    return cell_means(valid.astype(np.float32)) >= _LEAST_SHARE


def _detail(levels: list[Sums], valid: np.ndarray) -> Cells:
    """Every energy at every level, and the fine ones again over the surroundings; each less its mean in the image."""
    parts = [(sums, 1.0 if level < _SHARP_LEVELS else _LITTLE_SPREAD) for level, sums in enumerate(levels)]
    parts += [(sums.coarser(_SURROUND), 1.0) for sums in levels[:_SURROUND_LEVELS]]
    grids = []
    for sums, spread in parts:
        means = sums.means(spread)
        means[..., :N_ENERGIES] = _log_amplitudes(means[..., :N_ENERGIES])
        features = np.delete(means, WEIGHT, axis=-1)
        grids.append(regridded(features, (sums.side, sums.side), valid.shape, CELL))
    depths = edge_depths(valid)
    nearness = np.exp(depths.astype(np.float32) / -_EDGE_REACH)
    values = np.concatenate([*grids, nearness], axis=-1)
    image_means = (valid.ravel() / np.float32(np.count_nonzero(valid))) @ values.reshape(valid.size, -1)
    image_means[-depths.shape[-1] :] = 0
    values -= image_means
    return Cells(values, valid, depths, (CELL, CELL))


def _broad(levels: list[Sums], fine_valid: np.ndarray) -> Cells:
    """The energies as they are, and again as differences from the medians of their own column and their own row.

    Rolled, ground and woven surfaces differ from part to part, but each is much the same along its length.
    """
    side = levels[0].side
    valid = cell_means(fine_valid.astype(np.float32), side // CELL) > 0
    parts = []
    for sums in levels:
        means = sums.means()
        lines = means[..., DARK_LINES] + means[..., BRIGHT_LINES]
        parts += [_log_amplitudes(means[..., EDGES]), _log_amplitudes(lines)]
    parts += [means[..., BRIGHTNESS, None], means[..., COLOURS:]]
    own = np.concatenate(parts, axis=-1)
    differences = [own - _median_along(own, valid, axis) for axis in (0, 1)]
    return Cells(np.concatenate([own, *differences], axis=-1), valid, edge_depths(valid), (side, side))


def without_influence(broad: Cells, flawed: np.ndarray) -> np.ndarray:
    """Return the rows of a broad map again, with the medians of its columns and rows taken outside the flawed cells."""
    own, *differences = np.split(broad.values, 3, axis=-1)
    sound = broad.valid & ~flawed
    for axis in (0, 1):
        has_sound = sound.any(axis, keepdims=True)[..., None]
        differences[axis] = np.where(has_sound, own - _median_along(own, sound, axis), differences[axis])
    return np.concatenate([own, *differences], axis=-1).reshape(broad.valid.size, -1)


def against_image(broad: Cells) -> np.ndarray:
    """Return the rows of a broad map again, with the whole image's median in place of each column's and each row's."""
    own = np.split(broad.rows, 3, axis=-1)[0]
    difference = own - np.median(own[broad.valid.ravel()], axis=0)
    return np.concatenate([own, difference, difference], axis=-1)


def _log_amplitudes(energy: np.ndarray) -> np.ndarray:
    return np.float32(0.5) * np.log(energy + np.float32(_NOISE))


def _median_along(values: np.ndarray, valid: np.ndarray, axis: int) -> np.ndarray:
    """Return the median of the valid cells. A mean would let one flaw make its whole row and column look wrong."""
    ordered = np.sort(np.where(valid[..., None], values, values.max()), axis)  # the others go last
    counts = np.maximum(valid.sum(axis, keepdims=True), 1)[..., None]
    return (np.take_along_axis(ordered, (counts - 1) // 2, axis) + np.take_along_axis(ordered, counts // 2, axis)) / 2


def token_side_for(usual_area: float) -> float:
    """Return the pixels along a token's side. One value serves every image, so that a texture keeps its scale."""
    return float(np.clip(math.sqrt(usual_area / _TOKENS), *_TOKEN_SIDES))


def token_map(surface: Surface, backbone: Backbone, token_side: float, twelfths: Sequence[int], colour: bool) -> Cells:
    """Return the network's map. Each cell has its token of the early layer, and then that of the later one."""
    height, width = surface.shape
    rows, columns = (max(round(side / token_side), 1) for side in surface.shape)
    patch = backbone.patch_side
    shrinking = token_side > patch
    pixels = cv2.resize(
        _shown(surface, colour),
        (columns * patch, rows * patch),
        interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC,
    )
    layers = [layer_at(each, backbone.depth) for each in twelfths]
    values = np.empty((rows, columns, len(layers) * backbone.width), np.float32)
    for window in product(_windows(rows), _windows(columns)):
        starts = [max(span.start - _CONTEXT, 0) for span in window]
        seen = [
            slice(start * patch, (span.stop + _CONTEXT) * patch) for start, span in zip(starts, window, strict=True)
        ]
        own = [slice(span.start - start, span.stop - start) for start, span in zip(starts, window, strict=True)]
        tokens = backbone.token_grids(pixels[*seen], layers)
        values[window] = np.concatenate([_standardised(tokens[layer][*own]) for layer in layers], axis=-1)
    valid = np.ones((rows, columns), bool)
    if surface.valid is not None:
        valid = cv2.resize(surface.valid.astype(np.float32), (columns, rows), interpolation=cv2.INTER_AREA) > 0
    return Cells(values, valid, edge_depths(valid), (height / rows, width / columns))


def mirrored_past_mask(surface: Surface) -> Surface:
    """Fill each invalid pixel with its mirror image in the nearest valid one, so that the network sees no edge."""
    if surface.valid is None or not surface.valid.any():
        return surface
    from scipy.ndimage import distance_transform_edt

    nearest = distance_transform_edt(~surface.valid, return_distances=False, return_indices=True)
    last = np.array(surface.shape)[:, None, None] - 1
    mirrored = np.clip(2 * nearest - np.indices(surface.shape), 0, last)
    rows, columns = np.where(surface.valid[*mirrored], mirrored, nearest)
    return surface._replace(planes=surface.planes[:, rows, columns])


def _shown(surface: Surface, colour: bool) -> np.ndarray:
    """From 0 to 1. Bands that are not red, green and blue are shown as their mean."""
    if colour:
        pixels = cv2.merge([plane * math.exp(tint) for plane, tint in zip(surface.planes, surface.tint, strict=True)])
    else:
        pixels = surface.planes.mean(axis=0)
    return np.clip(pixels * np.float32(_GREY), 0, 1)


def _windows(length: int) -> list[slice]:
    count = math.ceil(length / _WINDOW)
    return spans(length, math.ceil(length / count))


def _standardised(tokens: np.ndarray) -> np.ndarray:
    centred = tokens - tokens.mean(axis=-1, keepdims=True)
    return centred / np.sqrt(np.mean(centred**2, axis=-1, keepdims=True) + _EPSILON)


@dataclass(frozen=True)
class Extractor:
    """How a detector turns an image into feature maps. Training fixes it, and the model file keeps it.

    `weights` names the network, if there is one, and its tokens are `token_side` pixels wide. They come from two
    layers, at these `twelfths` of its depth. With `coarse`, it also sees the image at half that scale. With
    `mirrors_masks`, it sees a mirror image of the surface past a mask's edge, and otherwise plain grey.
    """

    channels: Channels
    stretch: float = 1.0
    weights: str | None = None
    token_side: float = 0.0
    twelfths: tuple[int, int] = _TWELFTHS
    coarse: bool = True
    mirrors_masks: bool = True

    @property
    def n_planes(self) -> int:
        return 3 if self.channels.kind == "rgb" else min(len(self.channels.numbers) or 1, MOST_CHANNELS)

    def surface(self, image: Image) -> Surface:
        """Normalise an image. A detector that learnt from grey images sees a colour one in grey."""
        return as_surface(image.grey if self.channels.kind == "grey" else image, self.stretch, self.n_planes)

    def maps(self, surface: Surface) -> dict[str, Cells]:
        """Return the feature maps by name. A network adds `tokens`, whose later layer joins `detail`, and `coarse`."""
        maps = filter_maps(surface)
        if self.weights is None:
            return maps
        backbone = load_backbone(self.weights)
        colour = self.channels.kind == "rgb"
        if self.mirrors_masks:
            surface = mirrored_past_mask(surface)
        if self.coarse:
            maps["coarse"] = token_map(surface, backbone, self.token_side * _COARSENING, self.twelfths, colour)
        tokens = token_map(surface, backbone, self.token_side, self.twelfths, colour)
        detail = maps["detail"]
        later = np.split(tokens.values, 2, axis=-1)[1]
        values = np.concatenate([detail.values, regridded(later, tokens.size, detail.valid.shape, CELL)], axis=-1)
        return {**maps, "detail": detail._replace(values=values), "tokens": tokens}

    def widths(self) -> dict[str, int]:
        """Return the number of features in each map. The network is not loaded."""
        planes = np.ones((self.n_planes, LEAST_SIDE, LEAST_SIDE), np.float32)
        blank = Surface(planes, np.zeros(self.n_planes, np.float32), None)
        widths = {name: feature_map.rows.shape[1] for name, feature_map in filter_maps(blank).items()}
        if self.weights is None:
            return widths
        token = find_weights(self.weights).architecture.width
        if self.coarse:
            widths["coarse"] = 2 * token
        return {**widths, "detail": widths["detail"] + token, "tokens": 2 * token}
