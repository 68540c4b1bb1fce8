"""A first look at the good images: what they are like, which must stay together, and which are held out when."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from texturekit._core.errors import InputError
from texturekit.anomaly.energies import CELL, contrast
from texturekit.anomaly.scanning import NO_VALID_PIXELS, WHOLE_SIDE, in_cells, open_for_scanning, overview, read_tiles
from texturekit.dataset.copies.thumbnails import SIZE, thumbnail
from texturekit.dataset.dataset import Dataset
from texturekit.dataset.groups import keep_together
from texturekit.dataset.running.runner import Runner, source_name
from texturekit.dataset.running.work import ImageWork, pack_arrays, unpack_arrays, unpack_form
from texturekit.dataset.samples import Samples
from texturekit.features.request import Request
from texturekit.image.channels import RGB
from texturekit.image.image import Form
from texturekit.io.sources import Source
from texturekit.learn.splits import Protocol

log = logging.getLogger("texturekit")

_FOLDS = 4  # each costs a network to train and to run
_MOST_VIEWS = 16  # of one part. More images that match are different parts in one fixture


class ImageSummary(NamedTuple):
    """`tiles` are the numbers of the tiles that have valid pixels, and `tile_area` is the size of a usual one."""

    form: Form
    thumbnail: np.ndarray
    contrast: float
    tiles: list[int]
    tile_area: float


class Summarising(ImageWork[ImageSummary]):
    """Read an image once, for what must be known of all the images before any is learnt."""

    def compute(self, source: Source, argument: None) -> ImageSummary:
        raster = open_for_scanning(source, self.request)
        numbers = []
        contrasts = []
        areas = []
        for tile in read_tiles(raster):
            numbers.append(tile.number)
            contrasts.append(contrast(tile.image))
            areas.append(np.prod(tile.image.shape))
        if not numbers:
            raise InputError(NO_VALID_PIXELS)
        small = tile.image if max(raster.shape) <= WHOLE_SIDE else overview(raster, WHOLE_SIDE)
        channels = small.channels if raster.channels.kind == "rgb" else raster.channels  # it may be grey saved as RGB
        form = Form(raster.shape, small.form.depth, channels)
        return ImageSummary(form, thumbnail(small), float(np.median(contrasts)), numbers, float(np.median(areas)))

    def pack(self, value: ImageSummary) -> bytes:
        facts = [list(value.form), value.contrast, value.tiles, value.tile_area]
        return pack_arrays({"thumbnail": value.thumbnail}, facts)

    def unpack(self, packed: bytes) -> ImageSummary:
        arrays, (form, *facts) = unpack_arrays(packed)
        return ImageSummary(unpack_form(form), arrays["thumbnail"], *facts)


def summarise(sources: Sequence[Source], request: Request, runner: Runner) -> tuple[Request, dict[int, ImageSummary]]:
    """Return a request that reads every image in the usual channels, and each usable image's summary by position."""
    request.prepare()
    results = list(runner.run_alike(Summarising(request), sources))
    has_colour = any(result.value.form.channels == RGB for result in results)  # grey photographs then count as colour
    channels = RGB if has_colour else results[0].usual.channels
    return replace(request, like=channels), {result.position: result.value for result in results}


def as_samples(dataset: Dataset, rows: Sequence[int], summaries: Mapping[int, ImageSummary]) -> Samples:
    """Return some rows of the data, joined into groups. Only an image with a summary is searched for copies."""
    thumbnails = np.zeros((len(dataset), SIZE), np.int8)
    for row, summary in summaries.items():
        thumbnails[row] = summary.thumbnail
    part = dataset.take(rows)
    samples = Samples.of(
        np.empty((len(rows), 0)),
        (),
        rows,
        row=np.array(rows),
        target=np.array(part["label"]),
        paths=[source_name(source, row) for source, row in zip(part, rows, strict=True)],
        group=part["group"],
        notes=part.notes,
        dataset=dataset,
        thumbnails=thumbnails,
    )
    joined = keep_together(samples)
    # Good parts are meant to look alike. A large set is one product, and a fold without it would take it for a defect.
    sets = joined.copy_of if joined.group else joined.units
    crowded = joined.source[np.bincount(sets)[sets] > _MOST_VIEWS]
    if not crowded.size:
        return joined
    _, firsts, counts = np.unique(thumbnails[crowded], axis=0, return_index=True, return_counts=True)
    thumbnails[crowded[firsts[counts == 1]]] = 0  # only exact repeats stay together
    return keep_together(samples)


def with_two_groups(samples: Samples) -> Samples:
    """Return the samples. If they are all of one group, nothing could be held out, so only copies stay together."""
    if samples.n_groups > 1 or samples.n_copies == len(samples) - 1:
        return samples
    log.warning("the good images are all of one group, so parts of it are held out; that is optimistic for new groups")
    return replace(samples, units=samples.copy_of)


def fold_of_each(samples: Samples, seed: int) -> np.ndarray:
    """Return each row's fold. There must be two groups or more."""
    folds = Protocol.of(folds=min(_FOLDS, samples.n_groups), stratified=False)
    numbers = np.zeros(len(samples), int)
    for number, split in enumerate(folds.pairs(samples.training(seed)[0])):
        numbers[split.test] = number
    return numbers


class GoodImage(NamedTuple):
    """What is held out as one: an image, or a `quarter` of the only image that there is."""

    source: Source
    summary: ImageSummary
    fold: int
    quarter: np.ndarray | None = None  # marks its cells among those of the whole image


@dataclass(frozen=True)
class GoodImages:
    """The images to learn from, in random order. `n_independent` of them say something new about false alarms."""

    images: list[GoodImage]
    request: Request
    samples: Samples
    n_independent: int

    @classmethod
    def of(cls, dataset: Dataset, summaries: Mapping[int, ImageSummary], request: Request, seed: int) -> Self:
        """Divide the images that have summaries into folds, with copies and groups kept together."""
        rows = list(summaries)
        sources = dataset.take(rows).sources
        samples = as_samples(dataset, rows, summaries)
        divisible = with_two_groups(samples)
        if divisible.n_groups == 1:
            images = _quarters(sources[0], summaries[rows[0]], request)
        else:
            images = list(map(GoodImage, sources, summaries.values(), fold_of_each(divisible, seed).tolist()))
        shuffled = [images[index] for index in np.random.default_rng(seed).permutation(len(images))]
        # Groups are held out whole, but the rate of false alarms is one of images, and so each image counts.
        return cls(shuffled, request, samples, 1 if divisible.n_groups == 1 else len(samples) - samples.n_copies)


def _quarters(source: Source, summary: ImageSummary, request: Request) -> list[GoodImage]:
    """Divide the cells of a lone image into four equal folds that are as square as can be."""
    raster = open_for_scanning(source, request)
    valid = np.zeros([-(-side // CELL) for side in raster.shape], bool)
    cores = {}
    for tile in read_tiles(raster):
        cores[tile.number] = in_cells(tile.place.core)
        valid[cores[tile.number]] = tile.valid_core
    if np.count_nonzero(valid) < _FOLDS:
        raise InputError("there is one good image, and too little of it to hold a part out; give more, or a larger one")
    images = []
    for fold, quarter in enumerate(quarter for half in _halves(valid) for quarter in _halves(half)):
        tiles = [number for number, core in cores.items() if quarter[core].any()]
        images.append(GoodImage(source, summary._replace(tiles=tiles), fold, quarter))
    return images


def _halves(marked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut across the longer extent of the marked cells."""
    is_wide = np.count_nonzero(marked.any(axis=0)) > np.count_nonzero(marked.any(axis=1))
    along = marked.T if is_wide else marked
    first = along & (along.cumsum().reshape(along.shape) <= np.count_nonzero(along) // 2)
    first = first.T if is_wide else first
    return first, marked & ~first
