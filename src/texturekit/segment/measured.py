"""Measure painted images: rows of features at the painted pixels, and on a coarse grid about them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from texturekit._core.parallel import ordered_map
from texturekit._core.progress import progress
from texturekit.features.deep.backbone import load_backbone
from texturekit.features.deep.tokens import TOKEN_LEVEL, token_axes
from texturekit.features.pixels.maps import MapMaker, Scene
from texturekit.features.pixels.planes import Tones, principal_mixing, sample_pixels
from texturekit.features.pixels.pyramid import values_at
from texturekit.image.grid import Box
from texturekit.io.rasters import Raster
from texturekit.learn.base import sample_rows

GRID_STEP = 8  # pixels between the rows of a survey
_MOST_ROWS = 24_000  # neighbouring pixels are alike, so more would add little
_PATCH_SIDE = 1024
_MOST_PATCHES = 96
_SURVEYED_PIXELS = 2**21  # in all; and at most `_SURVEY_SIDE` squared from a patch that is not a whole image
_SURVEY_SIDE = 512
_TEXTURED_BANDS = 3
_TOKEN_PATCHES = 6
_TOKEN_ROWS = 2000  # from each of those
_TOKEN_COMPONENTS = 32  # of each layer


class PaintedImage(NamedTuple):
    """An image with some of its painted, valid pixels."""

    raster: Raster
    points: np.ndarray  # (pixel, axis)
    codes: np.ndarray  # the index of each one's class
    strokes: np.ndarray  # the number of its stroke or polygon in this image


class Patch(NamedTuple):
    """A flat box of one image, and the positions of the painted pixels in it, among all that are kept."""

    image: int
    box: Box
    members: np.ndarray
    is_surveyed: bool = False


class Painted(NamedTuple):
    """The painted pixels that are learnt, from all images, and the patches that hold them."""

    images: np.ndarray
    points: np.ndarray
    codes: np.ndarray
    strokes: np.ndarray  # each has one class, and no two images share a number
    patches: list[Patch]


class Survey(NamedTuple):
    """Rows of features on a grid over one patch, painted or not."""

    rows: np.ndarray  # (row, column, feature)
    valid: np.ndarray
    members: np.ndarray  # the painted pixels in the patch
    cells: tuple[np.ndarray, ...]  # the place on the grid that is nearest to each


class Measured(NamedTuple):
    """A row of features for each painted pixel, and the surveys."""

    maker: MapMaker
    levels: range
    X: np.ndarray
    surveys: list[Survey]


def gather(images: Sequence[PaintedImage], seed: int) -> Painted:
    """Keep as many painted pixels, in as many patches, as bound the time of training. Every class keeps some."""
    numbers = np.concatenate([np.full(len(image.codes), number) for number, image in enumerate(images)])
    points = np.concatenate([image.points for image in images])
    codes = np.concatenate([image.codes for image in images])
    strokes = np.concatenate([image.strokes for image in images])
    places = numbered_rows(numbers, *points[:, :-2].T, *(points[:, -2:] // _PATCH_SIDE).T)
    chosen = _chosen_places(places, codes, seed)
    kept = np.flatnonzero(np.isin(places, chosen))
    kept = kept[sample_rows(codes[kept], _MOST_ROWS, seed)]
    numbers, points, codes, strokes, places = (each[kept] for each in (numbers, points, codes, strokes, places))

    patches = []
    room = _SURVEYED_PIXELS
    for place in chosen:
        members = np.flatnonzero(places == place)
        if not members.size:
            continue
        number = int(numbers[members[0]])
        box = _box_about(points[members], images[number].raster.shape, _SURVEY_SIDE if room > 0 else 0)
        patches.append(Patch(number, box, members, is_surveyed=room > 0))
        room -= (box[-1].stop - box[-1].start) * (box[-2].stop - box[-2].start)
    return Painted(numbers, points, codes, numbered_rows(numbers, codes, strokes), patches)


def numbered_rows(*columns: np.ndarray) -> np.ndarray:
    """Return a number from 0 for each row of these columns of counts, which equal rows share."""
    keys = np.ravel_multi_index(columns, [int(column.max()) + 1 for column in columns])
    return np.unique(keys, return_inverse=True)[1]


def _chosen_places(places: np.ndarray, codes: np.ndarray, seed: int) -> list[int]:
    """Return places in a random order in which the classes take turns, up to the limit."""
    rng = np.random.default_rng(seed)
    queues = [rng.permutation(np.unique(places[codes == code])).tolist() for code in np.unique(codes)]
    in_turns = (queue[turn] for turn in range(max(map(len, queues))) for queue in queues if turn < len(queue))
    return list(dict.fromkeys(in_turns))[: max(_MOST_PATCHES, len(queues))]


def _box_about(points: np.ndarray, shape: tuple[int, ...], least_side: int) -> Box:
    """Return a box of one slice that holds the points. To be surveyed, it takes in their surroundings too."""
    box = [slice(int(number), int(number) + 1) for number in points[0, :-2]]
    for along, length in zip(points[:, -2:].T, shape[-2:], strict=True):
        start, stop = int(along.min()), int(along.max()) + 1
        if least_side and length <= _PATCH_SIDE:
            start, stop = 0, length
        extra = max(least_side - (stop - start), 0) // 2
        box.append(slice(max(start - extra, 0) // GRID_STEP * GRID_STEP, min(stop + extra, length)))
    return tuple(box)


def fit_maker(rasters: Sequence[Raster], painted: Painted, weights: str | None) -> tuple[MapMaker, list[Scene]]:
    """Fit the scale of the values, the mixing of the channels and the axes of the tokens to the training images."""
    is_rgb = any(raster.channels.kind == "rgb" for raster in rasters)
    n_channels = 3 if is_rgb else max(len(rasters[0].channels.numbers), 1)
    samples = list(ordered_map(partial(sample_pixels, n_channels=n_channels), rasters))
    scenes = list(map(Scene.of, rasters, samples))
    pooled = np.concatenate([sample[:: len(samples) // 2 | 1] for sample in samples])
    tones = Tones.of(pooled)
    mixing = principal_mixing(tones.apply(pooled))
    n_textured = 1 if is_rgb else min(len(mixing), _TEXTURED_BANDS)
    maker = MapMaker(mixing, n_textured, len(rasters[0].shape) == 3, tones, weights)
    if weights is None:
        return maker, scenes

    def whole_tokens(patch: Patch) -> np.ndarray:
        levels = range(TOKEN_LEVEL, TOKEN_LEVEL + 1)
        raster = rasters[patch.image]
        tile = maker.tile(patch.box, raster.shape, scenes[patch.image], levels)
        (maps,) = maker.maps(raster.read(tile.box), tile, scenes[patch.image], levels)
        rows, columns = (slice(span.start >> TOKEN_LEVEL, -(-span.stop >> TOKEN_LEVEL)) for span in tile.inner[-2:])
        tokens = maps[TOKEN_LEVEL][len(maker.kinds(levels)) :, rows, columns]
        tokens = tokens.reshape(len(tokens), -1).T
        return tokens[:: len(tokens) // _TOKEN_ROWS + 1].copy()

    backbone = load_backbone(weights)
    tokens = np.concatenate(list(map(whole_tokens, painted.patches[:_TOKEN_PATCHES])))
    return replace(maker, token_axes=token_axes(backbone, tokens, _TOKEN_COMPONENTS)), scenes


def measure(
    rasters: Sequence[Raster], scenes: Sequence[Scene], painted: Painted, makers: Sequence[MapMaker], levels: range
) -> list[Measured]:
    """Return the features that each of the makers gives. Only the patches are read."""

    def measure_patch(patch: Patch) -> list[tuple[np.ndarray, Survey | None]]:
        raster = rasters[patch.image]
        scene = scenes[patch.image]
        tile = makers[0].tile(patch.box, raster.shape, scene, levels)
        image = raster.read(tile.box)
        points = painted.points[patch.members, -2:]
        in_tile = (points - [span.start for span in tile.box[-2:]]).T
        grid = np.mgrid[tuple(slice(span.start, span.stop, GRID_STEP) for span in tile.inner[-2:])]
        valid = np.ones(grid.shape[1:], bool)
        if image.valid is not None:
            valid = image.valid[tile.inner][..., ::GRID_STEP, ::GRID_STEP].reshape(valid.shape)
        nearest = (points - [span.start for span in patch.box[-2:]] + GRID_STEP // 2) // GRID_STEP
        cells = tuple(np.minimum(nearest, np.subtract(valid.shape, 1)).T)
        found: list[tuple[np.ndarray, Survey | None]] = []
        for maker in makers:
            (maps,) = maker.maps(image, tile, scene, levels)
            survey = None
            if patch.is_surveyed:
                rows = values_at(maps, *grid.reshape(2, -1)).reshape(*valid.shape, -1)
                survey = Survey(rows, valid, patch.members, cells)
            found.append((values_at(maps, *in_tile), survey))
        return found

    shape = (len(painted.codes), len(makers[0].kinds(levels)))
    results = [Measured(maker, levels, np.empty(shape, np.float32), []) for maker in makers]
    with progress("Measuring") as advance:
        for done, (patch, found) in enumerate(
            zip(painted.patches, ordered_map(measure_patch, painted.patches), strict=True), 1
        ):
            for result, (rows, survey) in zip(results, found, strict=True):
                result.X[patch.members] = rows
                result.surveys.extend(filter(None, [survey]))
            advance(done, len(painted.patches))
    return results
