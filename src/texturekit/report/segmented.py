"""The files of a segmentation: classes, confidence and an overlay."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from texturekit._core.progress import Progress
from texturekit.io.rasters import Raster, tiff_writer
from texturekit.maps.segmentation import Band
from texturekit.report.figures import class_colours
from texturekit.report.previews import Miniature, write_overlay
from texturekit.report.tables import percent


class Outputs(NamedTuple):
    output: str
    confidence: str
    overlay: str

    @classmethod
    def beside(cls, output: str) -> Self:
        stem = Path(output).with_suffix("")
        return cls(output, f"{stem}_confidence.tif", f"{stem}_overlay.png")


class Area(NamedTuple):
    value: int
    name: str
    pixels: int
    share: float


def write_segmentation(
    paths: Outputs,
    image: Raster,
    bands: Iterable[Band],
    values: Sequence[int],
    names: Sequence[str],
    progress: Progress,
) -> list[Area]:
    """`values` stand for the classes in the class image."""
    dtype = np.uint8 if max(values) < 256 else np.uint16
    palette = np.zeros((3, np.iinfo(dtype).max + 1), np.uint16)
    palette[:, values] = 257 * np.rint(255 * class_colours(len(values)).T)
    legend = [f"Class {n}" if n == str(value) else f"{value}: {n}" for value, n in zip(values, names, strict=True)]
    counts = np.zeros(len(names), np.int64)
    small_image, small_codes = Miniature(image.shape), Miniature(image.shape)
    with (
        tiff_writer(paths.output, image, ["class"], dtype, legend, colormap=palette) as write_classes,
        tiff_writer(paths.confidence, image, ["confidence"], np.float32) as write_confidence,
    ):
        for band in bands:
            write_classes(band.rows.start, np.array([*values, 0], dtype)[band.codes][None])
            write_confidence(band.rows.start, band.confidence[None])
            counts += np.bincount(band.codes.ravel() + 1, minlength=len(counts) + 1)[1:]
            small_image.add_picture(band.rows, band.picture)
            small_codes.add(band.rows, band.codes)
            progress(band.rows.stop, image.shape[0])
    shares = (counts / max(counts.sum(), 1)).tolist()
    entries = [f"{entry} ({percent(share, 1)} %)" for entry, share in zip(legend, shares, strict=True)]
    write_overlay(paths.overlay, small_image, small_codes, entries)
    return list(map(Area, values, names, counts.tolist(), shares))
