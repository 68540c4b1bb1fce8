"""The command that applies a model at every pixel: segment."""

from typing import Any

import click

from texturekit.cli import parameters
from texturekit.cli.help import Command
from texturekit.cli.job import started


@click.command(
    cls=Command, short_help="Give each pixel a class, and each class its share.", common="--output --table --polygons"
)
@parameters.model
@parameters.inputs
@parameters.output(
    "FILE|FOLDER",
    "The class image, such as classes.tif, or a folder in which a.png gives a.tif. "
    "NAME_confidence.tif, NAME_unfamiliar.tif and NAME_overlay.png go beside each.",
)
@click.option("--table", metavar="TABLE", help="Write each image's shares and areas to this .csv or .parquet file.")
@click.option("--polygons", is_flag=True, help="Also write each class's outlines as NAME.geojson, for QGIS or QuPath.")
@click.option(
    "--window",
    type=int,
    metavar="PIXELS",
    help="For a model of whole images, the window's side.  [default: as trained]",
)
@click.option(
    "--stride",
    type=int,
    metavar="PIXELS",
    help="For a model of whole images, classify a window every so many pixels.  [default: as each place needs]",
)
@parameters.measuring(only=("masks", "mask_value", "voxel_size", "channel_axis", "weights"))
@parameters.running(cache=False, scheduler=True)
@parameters.json
def segment(model: str, inputs: tuple[str, ...], output: str, running: dict[str, Any], **options: Any) -> int:
    """Give each pixel of images or volumes a class, and each class its share of the area or volume.

    MODEL: a file that train wrote, from painted labels or from class folders.

    INPUT: image files, folders or manifests.
    """
    from texturekit.segment.task import write_segmentation

    with started(**running) as job:
        written = write_segmentation(model, inputs, output, job.runner(), **options)
    job.show(lambda: [written.table()])
    return job.finish(written.to_dict(), written.summary())
