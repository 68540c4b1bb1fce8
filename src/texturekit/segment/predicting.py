"""One answer for each image or region from a model of pixels: the share that each class covers."""

import logging
from collections.abc import Generator, Iterator
from concurrent.futures import Executor
from typing import Any

import numpy as np

from texturekit._core.errors import InputError
from texturekit.dataset.dataset import Dataset
from texturekit.dataset.running.pieces import Origin
from texturekit.dataset.running.runner import Runner, source_name
from texturekit.features.request import Request
from texturekit.image.grid import box_within, overlap
from texturekit.io.labels.regions import Regions, load_regions
from texturekit.io.rasters import Raster, open_raster
from texturekit.io.slides import open_tissue
from texturekit.io.sources import Source
from texturekit.models.applying import Scored
from texturekit.segment.model import PixelModel, is_ignored
from texturekit.segment.pixels import ClassifiedTile, classify_tiles

log = logging.getLogger("texturekit")


def score_pixels(model: PixelModel, dataset: Dataset, runner: Runner, **options: Any) -> Generator[Scored, None, None]:
    """Yield each class's share, and then the share that is unfamiliar. `options` say how to read the images."""
    request = model.request(**options)
    for position, source in enumerate(dataset):
        try:
            scored = list(_score_source(model, source, request, runner.executor))
        except InputError as error:
            runner.fail(source_name(source, position), str(error), alone=len(dataset) == 1)
        else:
            yield from scored


def _score_source(model: PixelModel, source: Source, request: Request, executor: Executor | None) -> Iterator[Scored]:
    raster = _opened(model, source, request)
    tiles = classify_tiles(model.classifier, raster, executor=executor)
    if source.regions is None:
        shares = _shares(model, sum(_counts(model, tile.codes, tile.unfamiliar) for tile in tiles))
        if shares is None:
            raise InputError("no pixel counts: all are masked, transparent, nodata or NaN")
        yield Scored(source, Origin(), shares)
        return
    regions = load_regions(source.regions, raster)
    if regions.left_out:
        log.warning("%s: %s", raster.name or "an image", regions.left_out)
    for number, counts in zip(regions.numbers.tolist(), _region_counts(model, regions, tiles), strict=True):
        origin = Origin(region=number, name=regions.names.get(number, ""), label=regions.classes.get(number, ""))
        yield Scored(source, origin, _shares(model, counts))


def _opened(model: PixelModel, source: Source, request: Request) -> Raster:
    if source.fault:
        raise InputError(source.fault)
    mask_value = request.mask_value if source.mask_value is None else source.mask_value
    if model.axes == 2 and source.regions is None:
        raster = open_tissue(source.item, request.reading, source.mask, mask_value)
    else:
        raster = open_raster(source.item, request.reading, source.mask, mask_value, volumes=True)
    model.check(raster)
    return raster


def _region_counts(model: PixelModel, regions: Regions, tiles: Iterator[ClassifiedTile]) -> np.ndarray:
    counts = np.zeros((len(regions), len(model.classes) + 1), np.int64)
    for tile in tiles:
        for position in range(len(regions)):
            if common := overlap(tile.core, regions.box(position)):
                part = box_within(tile.core, common)
                inside = regions.marks(position, common)
                counts[position] += _counts(model, tile.codes[part][inside], tile.unfamiliar[part][inside])
    return counts


def _counts(model: PixelModel, codes: np.ndarray, unfamiliar: np.ndarray) -> np.ndarray:
    """Count the pixels of each class, and then those that are unfamiliar."""
    of_classes = np.bincount(codes.ravel() + 1, minlength=len(model.classes) + 1)[1:]
    return np.append(of_classes, np.count_nonzero(unfamiliar))


def _shares(model: PixelModel, counts: Any) -> np.ndarray | None:
    """Turn counts into shares. The class `ignore` has none, unless it covers everything."""
    of_classes = counts[:-1]
    if not of_classes.any():
        return None
    counted = np.where(list(map(is_ignored, model.classes)), 0, of_classes)
    if not counted.any():
        counted = of_classes
    return np.append(counted / counted.sum(), counts[-1] / of_classes.sum())
