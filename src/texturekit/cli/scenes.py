"""The commands for one large image: map and segment."""

from typing import Annotated

from texturekit.cli import options as o
from texturekit.cli.console import print_tables, progress
from texturekit.cli.parsing import Option

_TIFF = (".tif", ".tiff")


def texture_map(
    image: o.Image,
    output: Annotated[str, o.output("MAPS.tif", "A float32 TIFF with a named band for each statistic.")],
    window: Annotated[int, Option(metavar="PIXELS", help="The window's side, an odd number.")] = 15,
    features: Annotated[
        str | None, Option(metavar="NAMES", help="Statistics, such as contrast,entropy. [default: the 17 of haralick]")
    ] = None,
    levels: o.Levels = None,
    value_range: o.ValueRange = None,
    offsets: Annotated[
        list[str] | None,
        Option("--offsets", metavar="ROW,COLUMN", help="A pair's step; repeat it for more. [default: four directions]"),
    ] = None,
    distances: o.Distances = None,
    q: o.Q = None,
    stride: Annotated[int, Option(metavar="PIXELS", help="Measure one window for each square of this side.")] = 1,
    mask: Annotated[str | None, Option(metavar="IMAGE", help="Count only pixels where this is not 0.")] = None,
    band: o.Band = None,
    preview: Annotated[str | None, Option(metavar="FIGURE", help="Also draw the maps.")] = None,
    jobs: o.Jobs = None,
    scheduler: o.Scheduler = None,
    json: o.Json = False,
) -> int:
    """Map co-occurrence statistics over a sliding window."""
    import numpy as np

    from texturekit.cli.job import started
    from texturekit.io.atomic import check_output
    from texturekit.io.rasters import open_raster, tiff_writer
    from texturekit.maps.tiles import Mapper

    steps = [o.numbers("--offsets", offset, int) for offset in offsets] if offsets else None
    options = o.feature_options(levels=levels, value_range=value_range, distances=distances, q=q)
    mapper = Mapper.of(window, features, offsets=steps, stride=stride, **options)
    check_output(output, _TIFF, (image, mask))
    raster = open_raster(image, band, mask)
    if preview:
        from texturekit.report.figures import FIGURE_ENDINGS
        from texturekit.report.previews import Miniature, write_map_preview

        check_output(preview, FIGURE_ENDINGS, (image, mask))
        small = Miniature(raster.shape)
    with (
        started(o.Running(jobs), scheduler) as job,
        progress("Mapping") as advance,
        tiff_writer(output, raster, mapper.names, np.float32) as write,
    ):
        for rows, bands in mapper.tiles(raster, job.executor):
            write(rows.start, bands)
            advance(rows.stop, raster.shape[0])
            if preview:
                small.add(rows, np.moveaxis(bands, 0, -1))
    if preview:
        write_map_preview(preview, small, mapper.names)
    result = {"output": output, "bands": mapper.names, "shape": raster.shape}
    return job.finish(json, result, f"Wrote {output}: {', '.join(mapper.names)}")


def segment(
    model: o.ModelFile,
    image: o.Image,
    output: Annotated[
        str, o.output("CLASSES.tif", "The class image. CLASSES_confidence.tif and CLASSES_overlay.png go beside it.")
    ],
    window: Annotated[int | None, Option(metavar="PIXELS", help="The window's side. [default: from training]")] = None,
    stride: Annotated[
        int | None, Option(metavar="PIXELS", help="The step between windows. [default: a quarter of one]")
    ] = None,
    mask: Annotated[str | None, Option(metavar="IMAGE", help="Classify only pixels where this is not 0.")] = None,
    jobs: o.Jobs = None,
    json: o.Json = False,
) -> int:
    """Apply a model across a large image, and give each class's share of the area."""
    from texturekit.cli.job import started
    from texturekit.estimators.file import read_model
    from texturekit.io.atomic import check_output
    from texturekit.io.rasters import open_raster
    from texturekit.report.segmented import Outputs, write_segmentation
    from texturekit.report.tables import TextTable, percent

    check_output(output, _TIFF)
    for path in (paths := Outputs.beside(output)):
        check_output(path, inputs=(image, model, mask))
    trained = read_model(model)
    raster = open_raster(image, next(iter(trained.image_settings().bands), None), mask)
    sides, names = trained.window_for(raster.shape, window), list(map(str, trained.classes))
    with started(o.Running(jobs)) as job, progress("Segmenting") as advance:
        bands = trained.segment(raster, window, stride)
        areas = write_segmentation(paths, raster, bands, trained.class_numbers, names, advance)
    if not json:
        title = f"Share of the area, by windows of {sides[0]}×{sides[1]}"
        rows = [[str(area.value), area.name, f"{area.pixels:,}", percent(area.share)] for area in areas]
        print_tables([TextTable(title, [">Value", "Class", ">Pixels", ">%"], rows)])
    classes = [dict(zip(("value", "class", "pixels", "share"), area, strict=True)) for area in areas]
    return job.finish(json, {**paths._asdict(), "window": sides, "classes": classes}, f"Wrote {', '.join(paths)}")
