"""Classify every pixel of an image or a volume, tile by tile, with a small network on feature maps.

The network's first layer is linear, so each level of the pyramid is multiplied by its weights at its own
resolution, and only the sums are interpolated. Wide neighbourhoods then cost almost nothing.
"""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, NamedTuple, Self

import cv2
import numpy as np

from texturekit._core.errors import InputError, check_whole
from texturekit._core.jit import kernel
from texturekit._core.parallel import ordered_map, spans
from texturekit.features.deep.tokens import N_LAYERS
from texturekit.features.deep.weights import find_weights, source_as_trained
from texturekit.features.pixels.maps import MapMaker, Scene
from texturekit.features.pixels.planes import Tones
from texturekit.features.pixels.pyramid import Maps, add_upsampled
from texturekit.image.grid import Box, box_shape, clipped_box, overlap
from texturekit.image.tiling import Tile
from texturekit.io.rasters import ImageReader, Raster
from texturekit.learn.base import Arrays, array
from texturekit.learn.network import Network
from texturekit.learn.novelty import Novelty
from texturekit.models.archive import Archive

f32 = np.float32

TOP_LEVEL = 6  # of the pyramid; its margins are already a third of a tile
_TILE_SIDE = 1024
_SLAB_VOXELS = 2**22
_MOST_SLICES = 32
_BAND_PIXELS = 2**12  # their hidden units stay in the processor's cache
_REGION_SIGMA = 1.0  # in samples of the region's level
_NOVELTY_LEVEL = 3  # wider maps would mix the classes at every border
_NOVELTY_STEP = 16  # pixels between the places that are tested
_NOVELTY_SIDE = 5  # places
_NOVELTY_SHARE = 0.5  # of those must be out of distribution, as a mixture at a border often is


class Design(NamedTuple):
    """Which maps the network sees.

    `level` is the coarsest. With `regions` it sees that level alone, and its answers are smoothed.
    """

    level: int
    directions: bool = False
    regions: bool = False

    @property
    def window(self) -> int:
        """The side of a square whose pixels are as widely spread as those that the coarsest maps weigh."""
        return 4 << self.level

    @property
    def levels(self) -> range:
        return range(self.level if self.regions else 0, self.level + 1)


@dataclass(frozen=True, eq=False)
class _SavedChannels(Arrays):
    mixing: np.ndarray = array("planes", "channels")
    mean: np.ndarray = array("channels")
    deviation: np.ndarray = array("channels", low=np.finfo(float).tiny)


@dataclass(frozen=True, eq=False)
class _SavedTokens(Arrays):
    axes: np.ndarray = array("layers", "width", "components", dtype=f32)


@dataclass(frozen=True, eq=False)
class PixelClassifier:
    """A trained classifier of pixels. `novelty` knows what the painted places look like."""

    maker: MapMaker
    design: Design
    network: Network
    novelty: Novelty

    @property
    def window(self) -> int:
        return self.design.window

    @property
    def weights(self) -> str | None:
        return self.maker.weights

    def choices(self) -> dict[str, Any]:
        return {
            "window": self.window,
            "absolute_intensity": self.maker.tones is not None,
            "directions": self.design.directions,
            "smoothed": self.design.regions,
            "deep": self.weights is not None,
        }

    def describe(self) -> str:
        chosen = [
            f"a window of {self.window} pixels",
            "each image standardised" if self.maker.tones is None else "absolute intensity",
            "direction used" if self.design.directions else "direction ignored",
            "smooth regions" if self.design.regions else "fine detail",
        ]
        if self.weights is not None:
            chosen.append("the network's tokens")
        advice = "" if self.maker.tones is None else " New images must be exposed like the painted ones."
        return f"Chosen: {', '.join(chosen)}.{advice}"

    def to_archive(self) -> Archive:
        maker = self.maker
        n_channels = maker.mixing.shape[1]
        document = self.design._asdict() | {
            "n_textured": maker.n_textured,
            "is_volume": maker.is_volume,
            "absolute": maker.tones is not None,
            "weights": maker.weights,
        }
        steps = {
            "channels": _SavedChannels(maker.mixing, *(maker.tones or (np.zeros(n_channels), np.ones(n_channels)))),
            "tokens": None if maker.token_axes is None else _SavedTokens(maker.token_axes),
            "network": self.network,
            "novelty": self.novelty,
        }
        return Archive.of({"pixels": document}, steps)

    @classmethod
    def from_archive(cls, archive: Archive, n_classes: int, n_channels: int, weights: str | None) -> Self:
        """Check every entry. `weights` says where this machine keeps the network's weights."""
        document = archive.document["pixels"]
        level = check_whole("the level", document["level"], 0, TOP_LEVEL)
        design = Design(level, bool(document["directions"]), bool(document["regions"]))
        channels = _SavedChannels.from_arrays(archive.arrays["channels"], channels=n_channels)
        n_textured = check_whole("the textured planes", document["n_textured"], 1, len(channels.mixing))
        tones = Tones(channels.mean, channels.deviation) if document["absolute"] else None
        axes = None
        if document["weights"] is not None:
            weights = source_as_trained(weights or document["weights"], document["weights_sha256"])
            width = find_weights(weights).architecture.width
            axes = _SavedTokens.from_arrays(archive.arrays["tokens"], layers=N_LAYERS, width=width).axes
        maker = MapMaker(channels.mixing, n_textured, bool(document["is_volume"]), tones, weights, axes)
        width = len(maker.kinds(design.levels))
        network = Network.from_arrays(archive.arrays["network"], features=width, classes=n_classes)
        width = len(novelty_columns(maker, design, design.levels))
        return cls(maker, design, network, Novelty.from_arrays(archive.arrays["novelty"], features=width))


def novelty_columns(maker: MapMaker, design: Design, levels: range) -> list[int]:
    """Return the positions, among the maps of these levels, of those in which unfamiliar places are sought.

    They are the values and textures of the design's coarsest level, but no coarser than `_NOVELTY_LEVEL`.
    """
    wanted = {(kind, min(design.level, _NOVELTY_LEVEL)) for kind in ("value", "texture")}
    return [position for position, kind in enumerate(maker.kinds(levels)) if kind in wanted]


class ClassifiedTile(NamedTuple):
    """The answers in one box. Where a pixel is not valid, its code is -1 and its confidence NaN."""

    core: Box
    codes: np.ndarray
    confidence: np.ndarray
    unfamiliar: np.ndarray


def classify_tiles(
    classifier: PixelClassifier, raster: Raster, box: Box = (), executor: Executor | None = None
) -> Iterator[ClassifiedTile]:
    """Yield the answers for tiles that cover a box, in reading order. They do not depend on the box."""
    maker = classifier.maker
    if maker.is_volume != (len(raster.shape) == 3):
        raise InputError(f"the model takes only {'volumes' if maker.is_volume else 'flat images'}")
    scene = maker.scene(raster)
    box = clipped_box(box, raster.shape)
    slices = int(np.clip(_SLAB_VOXELS // prod(raster.shape[-2:]), 4, _MOST_SLICES))
    cores = filter(None, (overlap(core, box) for core in maker.cores(raster.shape, _TILE_SIDE, slices)))
    plan = (maker.tile(core, raster.shape, scene, classifier.design.levels) for core in cores)
    work = ((tile, raster.reader(tile.box)) for tile in plan)
    return ordered_map(partial(_classify_tile, classifier, scene), work, executor)


def _classify_tile(classifier: PixelClassifier, scene: Scene, work: tuple[Tile, ImageReader]) -> ClassifiedTile:
    tile, read = work
    image = read()
    shape = box_shape(tile.core)
    answers = ClassifiedTile(tile.core, np.empty(shape, np.int16), np.empty(shape, f32), np.empty(shape, bool))
    valid = None if image.valid is None else image.valid[tile.inner]
    if valid is None or valid.any():
        rows, columns = tile.inner[-2:]
        codes, confidence, unfamiliar = (each.reshape(-1, *shape[-2:]) for each in answers[1:])
        for position, maps in enumerate(classifier.maker.maps(image, tile, scene, classifier.design.levels)):
            for band, scores in _score_bands(classifier, maps, rows, image.shape[-2:]):
                own = slice(band.start - rows.start, band.stop - rows.start)
                _choose(scores, columns.start, codes[position, own], confidence[position, own])
            unfamiliar[position] = _unfamiliar(classifier, maps, rows, columns)
    if valid is not None:
        answers.codes[~valid] = -1
        answers.confidence[~valid] = np.nan
        answers.unfamiliar[~valid] = False
    return answers


def _score_bands(
    classifier: PixelClassifier, maps: Maps, rows: slice, shape: tuple[int, ...]
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield bands of these rows, each with its logits, shaped (class, row, column)."""
    network = classifier.network
    design = classifier.design
    if design.regions:
        values = maps[design.level]
        probabilities = network.probabilities(values.reshape(len(values), -1).T)
        scores = np.log(smoothed(probabilities.T.reshape(-1, *values.shape[1:])) + f32(1e-9))
        for level in reversed(range(design.level)):
            coarse, scores = scores, np.zeros((len(scores), *(-(-length >> level) for length in shape)), f32)
            add_upsampled(coarse, 0, scores)
        yield rows, np.ascontiguousarray(scores[:, rows])
        return

    weights = np.hsplit(network.inner, np.cumsum([len(maps[level]) for level in design.levels]))

    def hidden_sums(level: int, band: slice, coarser: np.ndarray | None, first_row: int = 0) -> np.ndarray:
        values = maps[level][:, band]
        sums = (weights[level] @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])
        if coarser is None:
            sums += network.inner_bias[:, None, None]
        else:
            add_upsampled(coarser, first_row, sums)
        return sums

    coarse = None
    for level in reversed(design.levels[1:]):
        coarse = hidden_sums(level, slice(None), coarse)
    for span in spans(rows.stop - rows.start, _BAND_PIXELS // shape[1]):
        band = slice(rows.start + span.start, rows.start + span.stop)
        hidden = hidden_sums(0, band, coarse, band.start)
        _rectify(hidden.reshape(-1))
        scores = network.outer @ hidden.reshape(len(hidden), -1)
        scores += network.outer_bias[:, None]
        yield band, scores.reshape(-1, *hidden.shape[1:])


def smoothed(probabilities: np.ndarray, times: float = 1) -> np.ndarray:
    """Blur each class's map of probabilities, as a design with `regions` does, or so many times as widely."""
    sigma = _REGION_SIGMA * times
    side = 2 * int(2.5 * sigma) + 1
    return np.array([cv2.GaussianBlur(each, (side, side), sigma) for each in probabilities])


def _choose(scores: np.ndarray, first_column: int, codes: np.ndarray, confidence: np.ndarray) -> None:
    """Write the class with the highest logit, and its probability. `scores` is spoilt."""
    _subtract_highest(scores, first_column, codes)
    totals = np.exp(scores, out=scores).sum(axis=0)
    np.divide(1, totals[:, first_column : first_column + codes.shape[1]], out=confidence)


@kernel
def _rectify(values: np.ndarray) -> None:
    """Set negative values to 0. NumPy's `maximum` is several times slower, as it looks for NaN."""
    for i in range(len(values)):
        values[i] = max(values[i], f32(0))


@kernel
def _subtract_highest(scores: np.ndarray, first_column: int, codes: np.ndarray) -> None:
    n_classes, height, width = scores.shape
    highest = np.empty(width, f32)
    best = np.empty(width, np.int32)
    for y in range(height):
        for x in range(width):
            highest[x] = scores[0, y, x]
            best[x] = 0
        for c in range(1, n_classes):
            for x in range(width):
                best[x] = c if scores[c, y, x] > highest[x] else best[x]
                highest[x] = max(highest[x], scores[c, y, x])
        for c in range(n_classes):
            for x in range(width):
                scores[c, y, x] = max(scores[c, y, x] - highest[x], f32(-30))  # denormal numbers would be slow
        for x in range(codes.shape[1]):
            codes[y, x] = best[first_column + x]


def _unfamiliar(classifier: PixelClassifier, maps: Maps, rows: slice, columns: slice) -> np.ndarray:
    """Mark the pixels in a box about which many places are out of distribution."""
    level = min(classifier.design.level, _NOVELTY_LEVEL)
    step = _NOVELTY_STEP >> level
    used = novelty_columns(classifier.maker, classifier.design, range(level, level + 1))
    places = maps[level][used, ::step, ::step]
    flags = classifier.novelty.out_of_distribution(places.reshape(len(places), -1).T.astype(np.float64))
    shares = cv2.blur(flags.reshape(places.shape[1:]).astype(f32), (_NOVELTY_SIDE, _NOVELTY_SIDE))
    down, across = (np.arange(span.start, span.stop) + _NOVELTY_STEP // 2 for span in (rows, columns))
    marks = (shares > _NOVELTY_SHARE).take(across // _NOVELTY_STEP, axis=1, mode="clip")
    return marks.take(down // _NOVELTY_STEP, axis=0, mode="clip")
