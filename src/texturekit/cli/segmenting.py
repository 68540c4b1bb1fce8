"""The command that applies a model at every pixel: segment."""

from typing import Any

import click

from texturekit.cli import parameters
from texturekit.cli.job import started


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
@parameters.mask
@parameters.measuring(only=("mask_value", "weights"))
@parameters.running(cache=False)
@parameters.json
def segment(model: str, image: str, output: str, running: dict[str, Any], **options: Any) -> int:
    """Apply a model across a large image, and give each class's share of the area."""
    from texturekit.segment.task import write_segmentation

    with started(**running) as job:
        written = write_segmentation(model, image, output, **options)
    job.show(lambda: [written.table()])
    return job.finish(written.to_dict(), f"Wrote {', '.join(written.paths)}")
