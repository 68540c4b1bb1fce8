"""Segment one image into its files: the class image, its confidence, the overlay and the polygons."""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.parallel import spans
from texturekit._core.progress import Progress, no_progress
from texturekit.image.tiling import STRIP_PIXELS
from texturekit.io.geojson import check_placeable
from texturekit.io.rasters import Raster
from texturekit.io.writing import rounded_confidence, tiff_writer
from texturekit.report.figures import class_colours
from texturekit.report.tables import TextTable, percent
from texturekit.segment.model import PixelModel, is_ignored
from texturekit.segment.outputs import OutputPaths
from texturekit.segment.overlay import Overlay
from texturekit.segment.polygons import write_polygons
from texturekit.segment.segmentation import Segmenter
from texturekit.segment.shares import ClassCounter, ClassShares
from texturekit.segment.sliding import Strip


class WrittenSegmentation(NamedTuple):
    """The files and the shares of one image. `window` has a side for each axis."""

    paths: OutputPaths
    window: tuple[int, ...]
    by_windows: bool
    shares: ClassShares

    @property
    def is_volume(self) -> bool:
        return len(self.window) == 3

    def to_dict(self) -> dict[str, Any]:
        return {**self.paths._asdict(), "window": self.window, **self.shares.to_dict()}

    def table(self) -> TextTable:
        title = "Share of the volume" if self.is_volume else "Share of the area"
        if self.by_windows:
            title += f", by windows of {self.window[0]}×{self.window[1]}"
        return self.shares.table(title, self.is_volume)


def write_image(
    segmenter: Segmenter,
    raster: Raster,
    paths: OutputPaths,
    executor: Executor | None = None,
    advance: Progress = no_progress,
) -> WrittenSegmentation:
    """Segment an image into files that lie where it does. Neither needs to fit in memory."""
    if paths.polygons:
        check_placeable(raster.grid, "--polygons")
    window, strips = segmenter.segment(raster, executor)
    by_windows = not isinstance(segmenter.model, PixelModel)
    names = dict(zip(segmenter.values, segmenter.names, strict=True))
    legend = [f"Class {name}" if name == str(value) else f"{value}: {name}" for value, name in names.items()]
    palette = np.rint(255 * class_colours(len(names))).astype(np.uint8)
    colours = dict(zip(names, palette.tolist(), strict=True))
    dtype = np.uint8 if max(names) < 256 else np.uint16
    value_of_code = np.array([*names, 0], dtype)  # code -1, for no data, takes the last
    counter = ClassCounter(raster, segmenter.names, segmenter.values)
    overlay = Overlay(raster)
    with (
        tiff_writer(paths.output, raster, ["class"], dtype, legend, colours) as write_classes,
        tiff_writer(paths.confidence, raster, ["confidence"], np.float32) as write_confidence,
        tiff_writer(paths.unfamiliar_map, raster, ["unfamiliar"], np.uint8) as write_unfamiliar,
    ):
        for strip in _thin_strips(strips):
            write_classes(strip.rows.start, value_of_code.take(strip.codes)[None])
            write_confidence(strip.rows.start, rounded_confidence(strip.confidence)[None])
            write_unfamiliar(strip.rows.start, strip.unfamiliar.view(np.uint8)[None])
            counter.add(strip)
            overlay.add(strip)
            advance(strip.rows.stop, raster.shape[0])
        if not counter.pixels.any():
            cause = "no window has enough valid pixels" if by_windows else "no pixel is valid"
            raise InputError(f"{cause}: they are masked, transparent, nodata or NaN")

    shares = counter.shares()
    entries = [
        entry if is_ignored(area.name) else f"{entry} ({percent(area.share, 1)} %)"
        for entry, area in zip(legend, shares.areas, strict=True)
    ]
    overlay.write(paths.overlay, palette, entries, f"Unfamiliar ({percent(shares.unfamiliar_share, 1)} %)")
    if paths.polygons:
        write_polygons(paths.polygons, paths.output, raster.grid, names, colours)
    return WrittenSegmentation(paths, window, by_windows, shares)


def _thin_strips(strips: Iterable[Strip]) -> Iterator[Strip]:
    """Divide large strips, since counting and writing make copies of up to 8 bytes a pixel."""
    for rows, codes, confidence, unfamiliar in strips:
        for part in spans(len(codes), STRIP_PIXELS // math.prod(codes.shape[1:])):
            own_rows = slice(rows.start + part.start, rows.start + part.stop)
            yield Strip(own_rows, codes[part], confidence[part], unfamiliar[part])
