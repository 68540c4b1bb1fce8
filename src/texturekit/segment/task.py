"""A saved model across a large image, into files."""

import os
from contextlib import ExitStack
from typing import Any, NamedTuple

from texturekit._core.errors import InputError
from texturekit._core.progress import progress
from texturekit.io.outputs import claim_output
from texturekit.io.rasters import open_raster
from texturekit.io.writing import TIFF_OUTPUT_ENDINGS, pixel_area
from texturekit.models.file import read_model
from texturekit.report.tables import TextTable
from texturekit.segment.outputs import ClassArea, Outputs, area_table, unfamiliar_share, write_strips
from texturekit.segment.patches import Window
from texturekit.segment.segmentation import choose_window, segment_strips


class WrittenSegmentation(NamedTuple):
    """`pixel_area` is that of one pixel with its unit, where the image lies on a map."""

    paths: Outputs
    window: Window
    classes: list[ClassArea]
    pixel_area: tuple[float, str] | None

    def to_dict(self) -> dict[str, Any]:
        size, unit = self.pixel_area or (None, None)
        classes = [
            {
                "value": area.value,
                "class": area.name,
                "pixels": area.pixels,
                "share": area.share,
                "area": None if size is None else area.pixels * size,
                "unfamiliar_pixels": area.unfamiliar_pixels,
            }
            for area in self.classes
        ]
        return {
            **self.paths._asdict(),
            "window": self.window,
            "classes": classes,
            "area_unit": unit,
            "unfamiliar_share": unfamiliar_share(self.classes),
        }

    def table(self) -> TextTable:
        return area_table(self.classes, self.window, self.pixel_area)


def write_segmentation(
    model: str | os.PathLike[str],
    image: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    window: int | None = None,
    stride: int | None = None,
    mask: str | None = None,
    mask_value: int | str | None = None,
    weights: str | None = None,
) -> WrittenSegmentation:
    """`TextureClassifier.segment` into TIFFs that lie where the image does. Neither needs to fit in memory."""
    inputs = (model, image, mask)
    with ExitStack() as claims:
        claims.enter_context(claim_output(output, TIFF_OUTPUT_ENDINGS, inputs))
        paths = Outputs.beside(os.fspath(output))
        for path in paths[1:]:
            claims.enter_context(claim_output(path, inputs=inputs, named=False))
        trained = read_model(model, weights)
        if trained.task != "classes":
            raise InputError(f"{model} is a model of {trained.task}, and segment needs one of classes")
        raster = open_raster(image, trained.inputs.reading, mask, mask_value)
        sides = choose_window(trained, raster, window)
        with progress("Segmenting") as advance:
            strips = segment_strips(trained, raster, sides, stride)
            areas = write_strips(paths, raster, strips, trained.classes, advance)
    return WrittenSegmentation(paths, sides, areas, pixel_area(raster))
