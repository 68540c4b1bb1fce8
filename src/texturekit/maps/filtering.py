"""The filter stage in front of a map: each strip is normalised and filtered with a margin of real rows."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from math import prod
from typing import Any, Self

import numpy as np

from texturekit._core.errors import InputError
from texturekit.features.filtering import filtered_views, hole_margins
from texturekit.features.request import Request
from texturekit.image.filters.spec import Filter, Original
from texturekit.image.grid import Box, box_within, widened_box
from texturekit.image.image import Image
from texturekit.image.normalising import Standard
from texturekit.io.images.failures import MAX_PIXELS
from texturekit.io.rasters import ImageReader, Raster


@dataclass(frozen=True)
class FilteredStrip:
    """A strip's responses, which a worker can make. `box` is the strip's place in what `reader` returns."""

    reader: ImageReader
    box: Box
    inside: np.ndarray | None
    filters: tuple[Filter, ...]
    standard: Standard | None

    def __call__(self) -> Iterator[Image]:
        image = self.reader()
        if self.standard:
            image = self.standard.applied(image)
        strip = image.remembered().crop(self.box, self.inside)
        return (view for _, _, (view,) in filtered_views([strip], self.filters, 0))


@dataclass(frozen=True)
class MapFilters:
    """The filters of one raster's maps. `margins` are None if a filter needs the whole image."""

    raster: Raster
    filters: tuple[Filter, ...]
    standard: Standard | None
    margins: list[int] | None

    @classmethod
    def of(cls, raster: Raster, **options: Any) -> Self:
        """Check the `filters`, `normalise` and `value_range` that a user gave."""
        settings = Request.of("glcm", **options).presumed
        settings.check_filters(raster.placeholder())
        filters = settings.views or (Original(),)
        spacing = raster.grid.spacing
        reaches = [each.reach(2, spacing) for each in filters]
        margins = None
        if None not in reaches:
            reach = np.max(np.array(reaches), axis=0).tolist()
            margins = np.add(reach, hole_margins(reach, spacing)).tolist()
        elif prod(raster.shape) > MAX_PIXELS:
            raise InputError(
                f"simoncelli and periodic padding need the whole image, past the limit of {MAX_PIXELS:,} pixels"
            )
        standard = Standard.of(_unmasked(raster).read, raster.shape) if settings.normalise else None
        return cls(raster, filters, standard, margins)

    @property
    def tags(self) -> list[str]:
        """What each filter adds to a map's name."""
        return ["" if isinstance(each, Original) else f"@filter={each.tag}" for each in self.filters]

    def strip(self, box: Box) -> FilteredStrip:
        wide = widened_box(box, self.raster.shape, self.margins or self.raster.shape)
        inside = None if self.raster.mask is None else self.raster.mask(box)
        reader = _unmasked(self.raster).reader(wide)
        return FilteredStrip(reader, box_within(wide, box), inside, self.filters, self.standard)


def _unmasked(raster: Raster) -> Raster:
    whole = copy(raster)
    whole.mask = None
    return whole
