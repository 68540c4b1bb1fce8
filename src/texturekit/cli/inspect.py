"""The inspect command."""

from typing import Any

import click

from texturekit.cli import parameters


@click.command(short_help="Draw what the papers' features see in an image.")
@parameters.image
@parameters.output("FIGURE", "A .png, .jpg, .pdf or .svg file.")
@parameters.measuring(only=("masks", "mask_value", "band", "channel_axis", "levels", "value_range", "max_lag"))
def inspect(image: str, output: str, measuring: dict[str, Any]) -> int:
    """Draw an image's views, spectra, co-occurrence matrices and autocorrelation."""
    from texturekit.cli.job import started
    from texturekit.io.outputs import claim_output
    from texturekit.report.figures import FIGURE_ENDINGS
    from texturekit.studies.inspect import inspect_image

    with claim_output(output, FIGURE_ENDINGS, (image, measuring.get("masks"))), started():
        inspect_image(image, output, **measuring)
    print(f"Wrote {output}")
    return 0
