"""The command that opens the painter: paint."""

import subprocess
import sys
from typing import Any

import click

from texturekit._core.errors import InputError, import_extra
from texturekit.cli import parameters
from texturekit.cli.help import Command

_START_QT = "from qtpy.QtGui import QGuiApplication; QGuiApplication([])"


@click.command(
    cls=Command,
    short_help="Paint classes on images, and watch the segmentation follow.",
    common="--labels --output --features",
)
@click.argument("images", metavar="IMAGES")
@click.option(
    "--labels", metavar="FOLDER", help="Where the strokes are kept.  [default: a hidden folder by the images]"
)
@parameters.output("MODEL", "Where the Save button writes the model.  [default: it asks]", required=False)
@parameters.measuring(only=("features", "band", "volume", "voxel_size", "channel_axis", "weights"))
def paint(images: str, labels: str | None, output: str | None, **options: Any) -> int:
    """Open napari to paint classes. Strokes are saved as you go, as label files for train --labels.

    IMAGES: an image, a slide or a volume, or a folder or manifest of them.
    """
    import_extra("napari", "paint")
    _check_display()
    from texturekit.segment.painted import PaintedOptions
    from texturekit.segment.painter.session import open_session

    with open_session(images, labels, PaintedOptions.of(**options)) as session:
        if output:
            session.check_model_path(output)
        print(f"Strokes are saved in {session.folder.path}", flush=True)
        from texturekit.viewer import plugin

        plugin.paint(session, output)
    return 0


def _check_display() -> None:
    """Start Qt in another process, as it aborts the one in which it finds no display."""
    trial = subprocess.run([sys.executable, "-c", _START_QT], capture_output=True, text=True, errors="replace")
    if "QtBindingsNotFoundError" in trial.stderr:
        import_extra("PySide6", "paint")
    if trial.returncode:
        raise InputError(
            "paint cannot open a window; run it on a desktop, or through ssh -X. "
            "On Linux, Qt also needs the libraries that docs/painting.md lists"
        )
