"""What every figure shares."""

import base64
import colorsys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from texturekit.image.image import Image
from texturekit.io.atomic import SOFTWARE, PathLike, replacing

FIGURE_ENDINGS = (".png", ".jpg", ".jpeg", ".pdf", ".svg")
_DOTS_AN_INCH = 110
_GOLDEN_ANGLE = 0.382  # of a full turn
_STRETCH = (0.5, 99.5)  # percentiles that become black and white, so that a few outliers do not darken the rest


class NotebookFigure(Figure):
    """Shows itself in a notebook, which a figure made without pyplot does not."""

    def _repr_png_(self) -> bytes:
        buffer = BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


@contextmanager
def drawing(width: float, height: float) -> Iterator[Figure]:
    """Users' text is never parsed as a formula, and SVG keeps it as text, so a browser finds every script's font."""
    style: Any = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "texturekit", "font.size": 9}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield NotebookFigure((width, height), layout="constrained")


def save(figure: Figure, path: PathLike) -> None:
    kind = Path(path).suffix[1:].lower()
    metadata = {"Software": SOFTWARE} if kind == "png" else None
    with replacing(path) as draft:
        figure.savefig(draft, format=kind, dpi=_DOTS_AN_INCH, bbox_inches="tight", metadata=metadata)


def data_url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def svg_url(figure: Figure) -> str:
    """Call it inside `drawing`. It holds no date, so the same result gives the same page."""
    buffer = BytesIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type", "Format")))
    return data_url("svg+xml", buffer.getvalue())


def class_colours(count: int) -> np.ndarray:
    """RGB in 0 to 1. Past a palette of twenty, hues step by the golden angle, in three shades."""
    strong_then_pale = [*range(0, 20, 2), *range(1, 20, 2)]
    palette = matplotlib.colormaps["tab20"](strong_then_pale)[:, :3]
    more = [colorsys.hsv_to_rgb(i * _GOLDEN_ANGLE % 1, 0.9, 0.55 + 0.2 * (i % 3)) for i in range(20, count)]
    return np.array([*palette, *more])[:count]


def short(name: object, most: int = 32) -> str:
    text = "".join(character if character.isprintable() else " " for character in str(name))
    return text if len(text) <= most else text[: most - 1] + "…"


def displayable(image: Image) -> np.ndarray:
    """A flat image as RGB in 0 to 1, white where a pixel does not count. Of bands, the first three are shown."""
    if image.channels.kind == "bands":
        shown = np.zeros((*image.shape, 3), np.float32)
        for band in range(min(image.pixels.shape[-1], 3)):
            shown[..., band] = _stretched(image.pixels[..., band], image.valid)
    else:
        shown = _stretched(image.pixels, image.valid)
        shown = shown if image.colour else np.stack([shown] * 3, axis=-1)
    if image.valid is not None:
        shown[~image.valid] = 1
    return shown


def _stretched(pixels: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    """8-bit pixels are shown as they are."""
    values = pixels.astype(np.result_type(pixels, np.float32))
    counted = values if valid is None else values[valid]
    low, high = (0, 255) if pixels.dtype == np.uint8 or not counted.size else np.percentile(counted, _STRETCH)
    return np.clip((values - low) / ((high - low) or 1), 0, 1).astype(np.float32, copy=False)
