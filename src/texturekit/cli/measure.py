"""The commands that measure images: extract and inspect."""

from collections.abc import Iterator
from typing import Annotated

from texturekit._core.errors import InputError
from texturekit.cli import options as o
from texturekit.cli.parsing import Option


def extract(
    inputs: o.Inputs,
    output: Annotated[str, o.output("TABLE", "A .csv or .parquet file.")],
    measuring: o.Measuring,
    running: o.Running,
    regions: Annotated[
        str | None,
        Option(
            metavar="LABEL_IMAGES",
            help="A label image, or a folder of them named like the images: one row for each region.",
        ),
    ] = None,
    scheduler: o.Scheduler = None,
    json: o.Json = False,
) -> int:
    """Write a table of features. After an interruption, the same command resumes."""
    from texturekit.cli.job import started
    from texturekit.features.settings import Settings
    from texturekit.io.atomic import check_output
    from texturekit.io.sources import Sources
    from texturekit.io.tables.writing import OUTPUT_ENDINGS, Row, write_table

    settings = Settings.of(measuring.features or measuring.default_set, **measuring.options)
    check_output(output, OUTPUT_ENDINGS, inputs)
    sources = Sources(inputs, measuring.mask, regions, measuring.volume)
    present = {"path": True, "label": sources.has_labels, "group": sources.has_groups, "region": regions}
    leading, count = [name for name, there in present.items() if there], 0

    def rows() -> Iterator[Row]:
        nonlocal count
        for source, one in measured:
            for region, values in zip(one.regions or (0,), one.values, strict=True):
                cells = {"path": source.image, "label": source.label, "group": source.group, "region": region}
                count += 1
                yield [cells[name] for name in leading], values

    with started(running, scheduler) as job, job.measured(sources, settings, output) as measured:
        write_table(output, leading, settings.names, rows())
    width = len(settings.names)
    result = {"output": output, "n_images": len(sources) - len(job.failed), "n_rows": count, "n_features": width}
    return job.finish(json, result, f"Wrote {count:,} × {width} features to {output}")


def inspect(
    image: o.Image,
    output: Annotated[str, o.output("FIGURE", "A .png, .jpg, .pdf or .svg file.")],
    mask: o.Mask = None,
    band: o.Band = None,
    levels: o.Levels = None,
    value_range: o.ValueRange = None,
    max_lag: o.MaxLag = None,
) -> int:
    """Draw an image's views, spectra, co-occurrence matrices and autocorrelation."""
    from texturekit.cli.job import started
    from texturekit.data.measure import load_picture
    from texturekit.features.settings import Settings
    from texturekit.io.atomic import check_output
    from texturekit.io.images.reading import naming
    from texturekit.io.sources import Source
    from texturekit.report.figures import FIGURE_ENDINGS
    from texturekit.report.inspection import write_inspection

    settings = Settings.of(
        "spectral,correlative", **o.feature_options(levels=levels, value_range=value_range, max_lag=max_lag)
    )
    check_output(output, FIGURE_ENDINGS, (image, mask))
    with started(o.Running()):
        with naming(image):
            picture = load_picture(Source(image, mask=mask), band).trimmed()
            if len(picture.shape) == 3:
                raise InputError("it is a volume or stack, and inspect takes one image")
            settings.check(picture)
        write_inspection(output, picture.grey, image, settings)
    print(f"Wrote {output}")
    return 0
