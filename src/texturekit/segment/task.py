"""Segment a large image with a saved model, and write the class images, the overlay and the table of areas."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.progress import Progress, progress
from texturekit.io.areas import PixelArea, pixel_area
from texturekit.io.outputs import claim_output
from texturekit.io.rasters import Raster
from texturekit.io.slides import open_tissue
from texturekit.io.sources import MaskValue
from texturekit.io.writing import TIFF_OUTPUT_ENDINGS, tiff_writer
from texturekit.models.file import read_model
from texturekit.report.figures import class_colours
from texturekit.report.tables import TextTable, percent
from texturekit.segment.overlay import Overlay
from texturekit.segment.segmentation import Strip, choose_window, segment_strips
from texturekit.segment.windows import Window

_WORTH_A_WORD = 0.001  # a smaller share prints as about 0


class Outputs(NamedTuple):
    output: str
    confidence: str
    unfamiliar_map: str
    overlay: str

    @classmethod
    def beside(cls, output: str) -> Self:
        stem = Path(output).with_suffix("")
        return cls(output, f"{stem}_confidence.tif", f"{stem}_unfamiliar.tif", f"{stem}_overlay.png")


class ClassArea(NamedTuple):
    """The area of one class.

    `value` stands for the class in the class image, and `share` is of the pixels that have a class. `area` is
    None where the size of a pixel is not known.
    """

    value: int
    name: str
    pixels: int
    share: float
    unfamiliar_pixels: int
    area: float | None


def class_values(classes: Sequence[Any]) -> list[int]:
    """Return what a class image holds: the classes' own numbers if they have them, or else 1, 2, … in order."""
    own = [int(name) if name.isdecimal() else 0 for name in map(str, classes)]
    usable = len(set(own)) == len(own) and min(own) > 0 and max(own) < 2**16
    return own if usable else list(range(1, len(own) + 1))


def unfamiliar_share(areas: Sequence[ClassArea]) -> float:
    return sum(area.unfamiliar_pixels for area in areas) / sum(area.pixels for area in areas)


def write_strips(
    paths: Outputs,
    raster: Raster,
    strips: Iterable[Strip],
    classes: Sequence[Any],
    pixel: PixelArea | None,
    advance: Progress,
) -> list[ClassArea]:
    """Write every output, and count each class's pixels on the way."""
    names = list(map(str, classes))
    values = class_values(classes)
    legend = [f"Class {n}" if n == str(value) else f"{value}: {n}" for value, n in zip(values, names, strict=True)]
    colours = dict(zip(values, np.rint(255 * class_colours(len(values))), strict=True))
    dtype = np.uint8 if max(values) < 256 else np.uint16
    value_of_code = np.array([*values, 0], dtype)  # code -1, for no data, takes the last
    pixels = np.zeros(len(names), np.int64)
    unfamiliar = np.zeros(len(names), np.int64)
    ground = np.zeros(len(names))
    overlay = Overlay(raster)
    with (
        tiff_writer(paths.output, raster, ["class"], dtype, legend, colours) as write_classes,
        tiff_writer(paths.confidence, raster, ["confidence"], np.float32) as write_confidence,
        tiff_writer(paths.unfamiliar_map, raster, ["unfamiliar"], np.uint8) as write_unfamiliar,
    ):
        for strip in strips:
            write_classes(strip.rows.start, value_of_code[strip.codes][None])
            write_confidence(strip.rows.start, strip.confidence[None])
            write_unfamiliar(strip.rows.start, strip.unfamiliar.view(np.uint8)[None])
            pixels += np.bincount(strip.codes.ravel() + 1, minlength=len(names) + 1)[1:]
            unfamiliar += np.bincount(strip.codes[strip.unfamiliar], minlength=len(names))
            if pixel and pixel.varies:
                sizes = pixel.in_rows(strip.rows, raster.shape)
                ground += np.bincount(strip.codes.ravel() + 1, sizes.ravel(), minlength=len(names) + 1)[1:]
            overlay.add(strip)
            advance(strip.rows.stop, raster.shape[0])
        if not pixels.any():
            raise InputError("no window has enough pixels that count: they are masked, transparent, nodata or NaN")
    shares = (pixels / pixels.sum()).tolist()
    totals = [None] * len(names) if pixel is None else (ground if pixel.varies else pixels * pixel.size).tolist()
    areas = list(map(ClassArea, values, names, pixels.tolist(), shares, unfamiliar.tolist(), totals))
    entries = [f"{entry} ({percent(share, 1)} %)" for entry, share in zip(legend, shares, strict=True)]
    overlay.write(paths.overlay, entries, f"Unfamiliar ({percent(unfamiliar_share(areas), 1)} %)")
    return areas


class WrittenSegmentation(NamedTuple):
    """The files and the areas of a segmentation.

    `pixel_area` is that of one pixel with its unit, where the file gives it.
    """

    paths: Outputs
    window: Window
    classes: list[ClassArea]
    pixel_area: PixelArea | None

    def to_dict(self) -> dict[str, Any]:
        classes = [
            {
                "value": area.value,
                "class": area.name,
                "pixels": area.pixels,
                "share": area.share,
                "area": area.area,
                "unfamiliar_pixels": area.unfamiliar_pixels,
            }
            for area in self.classes
        ]
        return {
            **self.paths._asdict(),
            "window": self.window,
            "classes": classes,
            "area_unit": self.pixel_area and self.pixel_area.unit,
            "unfamiliar_share": unfamiliar_share(self.classes),
        }

    def table(self) -> TextTable:
        header = [">Value", "Class", ">Pixels", ">%"]
        rows = [[str(area.value), area.name, f"{area.pixels:,}", percent(area.share)] for area in self.classes]
        if self.pixel_area:
            decimals = max(-int(np.floor(np.log10(self.pixel_area.size))), 0)  # enough to show one pixel
            header.append(f">Area, {self.pixel_area.unit}")
            for row, area in zip(rows, self.classes, strict=True):
                row.append(f"{area.area:,.{decimals}f}")
        share = unfamiliar_share(self.classes)
        note = f"Unfamiliar: {percent(share, 1)} % of the area resembles nothing in training."
        if share >= _WORTH_A_WORD:
            note += " Classes there are guesses."
        return TextTable(f"Share of the area, by windows of {self.window[0]}×{self.window[1]}", header, rows, note)


def write_segmentation(
    model: str | os.PathLike[str],
    image: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    window: int | None = None,
    stride: int | None = None,
    mask: str | None = None,
    mask_value: MaskValue = None,
    weights: str | None = None,
) -> WrittenSegmentation:
    """Write the results of `TextureClassifier.segment` into TIFFs that lie where the image does.

    Neither needs to fit in memory.
    """
    inputs = (model, image, mask)
    with ExitStack() as claims:
        claims.enter_context(claim_output(output, TIFF_OUTPUT_ENDINGS, inputs))
        paths = Outputs.beside(os.fspath(output))
        for path in paths[1:]:
            claims.enter_context(claim_output(path, inputs=inputs, named=False))
        trained = read_model(model, weights)
        if trained.task != "classes":
            raise InputError(f"{model} is a model of {trained.task}, and segment needs one of classes")
        raster = open_tissue(image, trained.inputs.reading, mask, mask_value)
        sides = choose_window(trained, raster, window)
        pixel = pixel_area(raster)
        with progress("Segmenting") as advance:
            strips = segment_strips(trained, raster, sides, stride)
            areas = write_strips(paths, raster, strips, trained.classes, pixel, advance)
    return WrittenSegmentation(paths, sides, areas, pixel)
