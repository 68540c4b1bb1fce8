"""The commands that measure images, and learn nothing: manifest, extract, map and inspect."""

from typing import Any

import click

from texturekit._core.errors import InputError
from texturekit.cli import parameters
from texturekit.cli.help import Command
from texturekit.cli.job import claimed, started


@click.command(
    cls=Command, short_help="Show how the data is understood.", common="--output --target --defects --group-by"
)
@parameters.data
@parameters.output("TABLE", "A .csv or .parquet file.  [default: CSV on stdout]", required=False)
@parameters.class_column
@parameters.target
@click.option("--defects", is_flag=True, help="Understand it as good and defective images.")
@click.option("--test", metavar="DATA", help="More data, for the test side of a fixed split.")
@parameters.group_by
@parameters.columns
@parameters.regions
@parameters.measuring(only=("masks", "mask_value", "volume"))
@parameters.json
def manifest(data: str, output: str | None, running: dict[str, Any], **options: Any) -> int:
    """Write a row for each sample, with its label, group and split. Edit the table, and give it to any command.

    DATA: a folder, a manifest, or a feature table. Nothing is measured.
    """
    from texturekit.tasks.manifest import write_manifest

    if running["json"] and not output:
        raise InputError("--json needs -o, as the table would go to stdout too")
    with started(table=output, **running) as job:
        dataset = write_manifest(data, output, **options)
    result = {"output": output, "n_rows": len(dataset), "dataset": dataset.to_dict()}
    return job.finish(result, f"Wrote {output}" if output else "")


@click.command(
    cls=Command, short_help="Write a table of features.", common="--output --features --mask --regions --pyradiomics"
)
@parameters.inputs
@parameters.output("TABLE", "A .csv or .parquet file.")
@parameters.regions
@parameters.group_by
@click.option(
    "--pyradiomics", metavar="PARAMS.yaml", help="Give pyradiomics' columns and values for this parameter file."
)
@parameters.measuring()
@parameters.running(scheduler=True)
@parameters.json
def extract(inputs: tuple[str, ...], output: str, running: dict[str, Any], **options: Any) -> int:
    """Write a table of features. After an interruption, the same command resumes.

    INPUT: image files, folders or manifests.
    """
    from texturekit.tasks.extract import write_features

    with started(table=output, **running) as job, job.resuming(output) as runner:
        written = write_features(inputs, output, runner, **options)
    summary = f"Wrote {written.n_rows:,} × {written.n_features} features to {output}"
    return job.finish({"output": output, **written._asdict()}, summary)


def _offsets(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> list[list[int]] | None:
    try:
        return [[int(number) for number in text.split(",")] for text in texts] or None
    except ValueError as error:
        raise click.ClickException(f"--offsets takes whole numbers with a comma between, not {texts}") from error


@click.command(
    "map",
    cls=Command,
    short_help="Map co-occurrence statistics over a sliding window.",
    common="--output --window --features --stride --preview",
)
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
@parameters.mask
@parameters.measuring(
    only=("band", "mask_value", "channel_axis", "levels", "value_range", "distances", "q", "normalise", "filters")
)
@click.option("--preview", metavar="FIGURE", help="Also draw the maps.")
@parameters.running(cache=False, scheduler=True)
@parameters.json
def texture_map(image: str, output: str, running: dict[str, Any], **options: Any) -> int:
    """Map co-occurrence statistics over a sliding window."""
    from texturekit._core.columns import listed
    from texturekit.maps.task import write_maps

    with started(**running) as job:
        written = write_maps(image, output, executor=job.executor, **options)
    return job.finish(written._asdict(), f"Wrote {output}: {listed(written.bands, 27)}")


@click.command(cls=Command, short_help="Draw what the papers' features see in an image.", common="--output --mask")
@parameters.image
@parameters.output("FIGURE", "A .png, .jpg, .pdf or .svg file.")
@parameters.measuring(only=("masks", "mask_value", "band", "channel_axis", "levels", "value_range", "max_lag"))
def inspect(image: str, output: str, **options: Any) -> int:
    """Draw an image's views, spectra, co-occurrence matrices and autocorrelation."""
    from texturekit.report.figures import FIGURE_ENDINGS
    from texturekit.studies.inspect import inspect_image

    with claimed(output, FIGURE_ENDINGS), started() as job:
        inspect_image(image, output, **options)
    return job.finish({}, f"Wrote {output}")
