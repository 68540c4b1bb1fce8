"""The commands for one large image: map and segment."""

from pathlib import Path
from typing import Annotated

from texturekit.cli import options as o
from texturekit.cli.console import print_sheets, progress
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
    from texturekit.io.rasters import masked, open_mask, open_raster, tiff_writer
    from texturekit.maps.tiles import Mapper

    steps = [o.numbers("--offsets", offset, int) for offset in offsets] if offsets else None
    options = o.feature_options(levels=levels, value_range=value_range, distances=distances, q=q)
    mapper = Mapper.of(window, features, offsets=steps, stride=stride, **options)
    check_output(output, _TIFF, (image, mask))
    raster = masked(open_raster(image, band), open_mask(mask) if mask else None)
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
    import numpy as np

    from texturekit.cli.job import started
    from texturekit.io.atomic import check_output
    from texturekit.io.rasters import masked, open_mask, open_raster, tiff_writer
    from texturekit.model.file import read_model
    from texturekit.report.figures import class_colours
    from texturekit.report.previews import Miniature, write_overlay
    from texturekit.report.sheets import Sheet, percent

    check_output(output, _TIFF, (image, model, mask))
    confidence, overlay = (f"{Path(output).with_suffix('')}_{name}" for name in ("confidence.tif", "overlay.png"))
    for path in (confidence, overlay):
        check_output(path, inputs=(image, model, mask))
    trained = read_model(model)
    raster = masked(open_raster(image, trained.image_settings().band), open_mask(mask) if mask else None)
    sides = trained.window_for(raster.shape, window)
    numbers, names = trained.class_numbers, list(map(str, trained.classes))
    dtype = np.uint8 if max(numbers) < 256 else np.uint16
    palette = np.zeros((3, np.iinfo(dtype).max + 1), np.uint16)
    palette[:, numbers] = 257 * np.rint(255 * class_colours(len(numbers)).T)
    legend = [
        f"Class {name}" if name == str(number) else f"{number}: {name}"
        for number, name in zip(numbers, names, strict=True)
    ]
    areas, small_image, small_codes = (
        np.zeros(len(names) + 1, np.int64),
        Miniature(raster.shape),
        Miniature(raster.shape),
    )
    with (
        started(o.Running(jobs)) as job,
        progress("Segmenting") as advance,
        tiff_writer(output, raster, ["class"], dtype, legend, colormap=palette) as write_classes,
        tiff_writer(confidence, raster, ["confidence"], np.float32) as write_confidence,
    ):
        for band in trained.segment(raster, window, stride):
            write_classes(band.rows.start, np.array([*numbers, 0], dtype)[band.codes][None])
            write_confidence(band.rows.start, band.confidence[None])
            areas += np.bincount(band.codes.ravel() + 1, minlength=len(areas))
            small_image.add_picture(band.rows, band.picture)
            small_codes.add(band.rows, band.codes)
            advance(band.rows.stop, raster.shape[0])
    pixels, shares = areas[1:].tolist(), (areas[1:] / max(areas[1:].sum(), 1)).tolist()
    write_overlay(
        overlay,
        small_image,
        small_codes,
        [f"{entry} ({percent(s, 1)} %)" for entry, s in zip(legend, shares, strict=True)],
    )
    classes = list(zip(numbers, names, pixels, shares, strict=True))
    if not json:
        rows = [[str(number), name, f"{count:,}", percent(share)] for number, name, count, share in classes]
        print_sheets(
            [
                Sheet(
                    f"Share of the area, by windows of {sides[0]}×{sides[1]}",
                    [">Value", "Class", ">Pixels", ">%"],
                    rows,
                )
            ]
        )
    found = [dict(zip(("value", "class", "pixels", "share"), entry, strict=True)) for entry in classes]
    result = {"output": output, "confidence": confidence, "overlay": overlay, "window": sides, "classes": found}
    return job.finish(json, result, f"Wrote {output}, {confidence} and {overlay}")
