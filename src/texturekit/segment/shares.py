"""How much of an image each class takes: counted strip by strip, and given as JSON, as a table and as text."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from texturekit.io.areas import PixelArea, pixel_area
from texturekit.io.rasters import Raster
from texturekit.io.tables.writing import Cell
from texturekit.report.tables import TextTable, percent
from texturekit.segment.model import is_ignored
from texturekit.segment.sliding import Strip

TABLE_COLUMNS = ("path", "class", "pixels", "share", "area", "unit")

_WORTH_A_WORD = 0.001  # a smaller share prints as about 0
_MOSTLY_UNFAMILIAR = 0.5


class ClassArea(NamedTuple):
    """The area of one class, or its volume.

    `value` stands for the class in the class image. `share` is of the pixels whose class is not `ignore`, and is NaN
    for that class. `area` is None where the size of a pixel is not known.
    """

    value: int
    name: str
    pixels: int
    share: float
    unfamiliar_pixels: int
    area: float | None

    def to_dict(self) -> dict[str, Any]:
        return {
            "value": self.value,
            "class": self.name,
            "pixels": self.pixels,
            "share": self.share,
            "area": self.area,
            "unfamiliar_pixels": self.unfamiliar_pixels,
        }


class ClassShares(NamedTuple):
    """The areas of all the classes in one image, and that of one pixel."""

    areas: list[ClassArea]
    pixel: PixelArea | None

    @property
    def counted(self) -> list[ClassArea]:
        return [area for area in self.areas if not is_ignored(area.name)]

    @property
    def ignored(self) -> list[ClassArea]:
        return [area for area in self.areas if is_ignored(area.name)]

    @property
    def unit(self) -> str | None:
        return None if self.pixel is None else self.pixel.unit

    @property
    def unfamiliar_share(self) -> float:
        return _unfamiliar_share(self.counted)

    def to_dict(self) -> dict[str, Any]:
        return {
            "classes": [area.to_dict() for area in self.counted],
            "ignored": [area.to_dict() for area in self.ignored],
            "area_unit": self.unit,
            "unfamiliar_share": self.unfamiliar_share,
        }

    def rows(self, path: str) -> list[list[Cell]]:
        """Return a row of `TABLE_COLUMNS` for each class but `ignore`."""
        return [
            [path, area.name, area.pixels, None if math.isnan(area.share) else area.share, area.area, self.unit]
            for area in self.counted
        ]

    def table(self, title: str, is_volume: bool) -> TextTable:
        extent = "volume" if is_volume else "area"
        elements = "voxels" if is_volume else "pixels"
        header = [">Value", "Class", f">{elements.title()}", ">%"]
        rows = [[str(area.value), area.name, f"{area.pixels:,}", percent(area.share)] for area in self.counted]
        if self.pixel:
            decimals = max(-math.floor(math.log10(self.pixel.size)), 0)  # enough to show one pixel
            header.append(f">{extent.title()}, {self.pixel.unit}")
            for row, area in zip(rows, self.counted, strict=True):
                row.append(f"{area.area:,.{decimals}f}")
        notes = [f"Left out: {area.pixels:,} {elements} of {area.name} (value {area.value})." for area in self.ignored]
        notes.append(_unfamiliar_note(self.unfamiliar_share, extent))
        return TextTable(title, header, rows, " ".join(notes))


class ClassCounter:
    """Adds up the pixels and the area of each class."""

    def __init__(self, raster: Raster, names: Sequence[str], values: Sequence[int]) -> None:
        self._shape = raster.shape
        self._pixel = pixel_area(raster)
        self._names = names
        self._values = values
        self.pixels = np.zeros(len(names), np.int64)
        self._unfamiliar = np.zeros(len(names), np.int64)
        self._ground = np.zeros(len(names))

    def add(self, strip: Strip) -> None:
        n_classes = len(self._names)
        bins = strip.codes.ravel() + 1  # the first is for no data
        self.pixels += np.bincount(bins, minlength=n_classes + 1)[1:]
        self._unfamiliar += np.bincount(bins[strip.unfamiliar.ravel()], minlength=n_classes + 1)[1:]
        if self._pixel and self._pixel.varies:
            sizes = self._pixel.in_rows(strip.rows, self._shape)
            self._ground += np.bincount(bins, sizes.ravel(), minlength=n_classes + 1)[1:]

    def shares(self) -> ClassShares:
        is_counted = np.array([not is_ignored(name) for name in self._names])
        total = self.pixels[is_counted].sum()
        shares = np.where(is_counted, self.pixels / (total or np.nan), np.nan)
        areas: Sequence[float | None] = [None] * len(self._names)
        if self._pixel:
            areas = (self._ground if self._pixel.varies else self.pixels * self._pixel.size).tolist()
        columns = (self._values, self._names, self.pixels.tolist(), shares.tolist(), self._unfamiliar.tolist(), areas)
        return ClassShares(list(map(ClassArea, *columns)), self._pixel)


def summary_table(images: Sequence[ClassShares], is_volume: bool) -> TextTable:
    """Return each class's mean, least and greatest share, over the images that hold more than `ignore`."""
    shares = np.array([[area.share for area in image.counted] for image in images])
    shares = shares[~np.isnan(shares).any(axis=1)]
    rows = []
    for area, column in zip(images[0].counted, shares.T, strict=True):
        figures = (column.mean(), column.min(), column.max()) if column.size else (math.nan,) * 3
        rows.append([str(area.value), area.name, *map(percent, figures)])
    extent = "volume" if is_volume else "area"
    notes = [f"Left out: {area.name} (value {area.value})." for area in images[0].ignored]
    notes.append(_unfamiliar_note(_unfamiliar_share([area for image in images for area in image.counted]), extent))
    if n_unfamiliar := sum(image.unfamiliar_share > _MOSTLY_UNFAMILIAR for image in images):
        notes.append(f"That is most of {n_unfamiliar:,} of the {len(images):,} images.")
    header = [">Value", "Class", ">Mean, %", ">Least, %", ">Greatest, %"]
    return TextTable(f"Share of each image's {extent}", header, rows, " ".join(notes))


def _unfamiliar_share(areas: Sequence[ClassArea]) -> float:
    return sum(area.unfamiliar_pixels for area in areas) / max(sum(area.pixels for area in areas), 1)


def _unfamiliar_note(share: float, extent: str) -> str:
    note = f"Unfamiliar: {percent(share, 1)} % of the {extent} resembles nothing in training."
    return f"{note} Classes there are guesses." if share >= _WORTH_A_WORD else note
