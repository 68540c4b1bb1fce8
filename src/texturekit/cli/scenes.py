"""The commands for one large image: map and segment."""

from typing import Any

import click

from texturekit.cli import parameters

_mask = click.option("--mask", metavar="PATH", help="Count only pixels inside this mask or these polygons.")


def _offsets(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> list[list[int]] | None:
    try:
        return [[int(number) for number in text.split(",")] for text in texts] or None
    except ValueError as error:
        raise click.ClickException(f"--offsets takes whole numbers with a comma between, not {texts}") from error


@click.command("map", short_help="Map co-occurrence statistics over a sliding window.")
@parameters.image
@parameters.output("MAPS.tif", "A float32 TIFF with a named band for each statistic, and each band of the image.")
@click.option("--window", default=15, show_default=True, metavar="PIXELS", help="The window's side, an odd number.")
@click.option(
    "--features", metavar="NAMES", help="Statistics, such as contrast,entropy.  [default: the 17 of haralick]"
)
@click.option(
    "--offsets",
    multiple=True,
    callback=_offsets,
    metavar="ROW,COLUMN",
    help="A pair's step; repeat it for more.  [default: four directions]",
)
@click.option(
    "--stride", default=1, show_default=True, metavar="PIXELS", help="Measure one window for each square of this side."
)
@_mask
@parameters.measuring(only=("band", "mask_value", "channel_axis", "levels", "value_range", "distances", "q"))
@click.option("--preview", metavar="FIGURE", help="Also draw the maps.")
@parameters.running(cache=False, scheduler=True)
@parameters.json
def texture_map(
    image: str, output: str, measuring: dict[str, Any], running: dict[str, Any], json: bool, **options: Any
) -> int:
    """Map co-occurrence statistics over a sliding window."""
    from texturekit._core.columns import listed
    from texturekit.cli.job import started
    from texturekit.maps.task import write_maps

    with started(**running) as job:
        written = write_maps(image, output, executor=job.executor, **options, **measuring)
    return job.finish(json, written._asdict(), f"Wrote {output}: {listed(written.bands, 27)}")


@click.command(short_help="Apply a model across a large image.")
@parameters.model
@parameters.image
@parameters.output(
    "CLASSES.tif",
    "The class image. CLASSES_confidence.tif, CLASSES_unfamiliar.tif and CLASSES_overlay.png go beside it.",
)
@click.option("--window", type=int, metavar="PIXELS", help="The window's side.  [default: from training]")
@click.option(
    "--stride",
    type=int,
    metavar="PIXELS",
    help="Classify a window every so many pixels.  [default: as closely as each place needs]",
)
@_mask
@parameters.measuring(only=("mask_value", "weights"))
@parameters.running(cache=False)
@parameters.json
def segment(
    model: str, image: str, output: str, measuring: dict[str, Any], running: dict[str, Any], json: bool, **options: Any
) -> int:
    """Apply a model across a large image, and give each class's share of the area."""
    from texturekit.cli.console import print_tables
    from texturekit.cli.job import started
    from texturekit.segment.task import write_segmentation

    with started(**running) as job:
        written = write_segmentation(model, image, output, **options, **measuring)
    if not json:
        print_tables([written.table()])
    return job.finish(json, written.to_dict(), f"Wrote {', '.join(written.paths)}")
