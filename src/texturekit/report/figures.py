"""What every figure shares, thumbnails for the pages, and previews of maps."""

import base64
import colorsys
import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import cv2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from texturekit.image.image import Image
from texturekit.io.atomic import SOFTWARE, PathLike, replacing

FIGURE_ENDINGS = (".png", ".jpg", ".jpeg", ".pdf", ".svg")
_DOTS_AN_INCH = 110
_GOLDEN_ANGLE = 0.382  # of a full turn
_STRETCH = (0.5, 99.5)  # percentiles that become black and white, so that a few outliers do not darken the rest

_SIDE = 168  # pixels, as the page shows them
_OVERSAMPLING = 4  # a huge image is thinned to this many times the final size before it is averaged

log = logging.getLogger("texturekit")

_MOST_PANELS = 36  # any more would be too small to read
_PANEL_SIDE = 600  # pixels to keep of each map, which is drawn a little smaller
_PANEL_INCHES = 3.1


class NotebookFigure(Figure):
    """A figure that shows itself in a notebook, though it is made without pyplot."""

    def _repr_png_(self) -> bytes:
        buffer = BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


@contextmanager
def drawing(width: float, height: float) -> Iterator[Figure]:
    """Yield a figure in the project's style, with its size in inches.

    Users' text is never parsed as a formula. SVG keeps it as text, so that a browser finds a font for every script.
    """
    style: Any = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "texturekit", "font.size": 9}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield NotebookFigure((width, height), layout="constrained")


def save(figure: Figure, path: PathLike) -> None:
    """Save a figure in the format that the path's ending names."""
    kind = Path(path).suffix[1:].lower()
    metadata = {"Software": SOFTWARE} if kind == "png" else None
    with replacing(path) as draft:
        figure.savefig(draft, format=kind, dpi=_DOTS_AN_INCH, bbox_inches="tight", metadata=metadata)


def data_url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def svg_url(figure: Figure) -> str:
    """Return a figure as an SVG data URL. Call it inside `drawing`. It holds no date, so a page can be made again."""
    buffer = BytesIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type", "Format")))
    return data_url("svg+xml", buffer.getvalue())


def class_colours(count: int) -> np.ndarray:
    """Return RGB colours in 0 to 1. After the first twenty, hues step by the golden angle, in three shades."""
    strong_then_pale = [*range(0, 20, 2), *range(1, 20, 2)]
    palette = matplotlib.colormaps["tab20"](strong_then_pale)[:, :3]
    more = [colorsys.hsv_to_rgb(i * _GOLDEN_ANGLE % 1, 0.9, 0.55 + 0.2 * (i % 3)) for i in range(20, count)]
    return np.array([*palette, *more])[:count]


def short(name: object, most: int = 32) -> str:
    """Return a name as printable text of at most `most` characters."""
    text = "".join(character if character.isprintable() else " " for character in str(name))
    return text if len(text) <= most else text[: most - 1] + "…"


def displayable(image: Image) -> np.ndarray:
    """Return a 2-D image as RGB in 0 to 1, with invalid pixels white. Of many bands, the first three are shown."""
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
    """Stretch the contrast to the range 0 to 1. 8-bit pixels are only scaled."""
    values = pixels.astype(np.result_type(pixels, np.float32))
    counted = values if valid is None else values[valid]
    low, high = (0, 255) if pixels.dtype == np.uint8 or not counted.size else np.percentile(counted, _STRETCH)
    return np.clip((values - low) / ((high - low) or 1), 0, 1).astype(np.float32, copy=False)


def image_url(image: Image, side: int = _SIDE) -> str:
    """Return a JPEG data URL of the image, or of a volume's middle slice, that fits in a square."""
    step = max(max(image.shape[-2:]) // (_OVERSAMPLING * side), 1)
    box: Any = np.s_[::step, ::step] if len(image.shape) == 2 else np.s_[image.shape[0] // 2, ::step, ::step]
    valid = None if image.valid is None else image.valid[box]
    return rgb_url(displayable(Image(image.pixels[box], valid, image.channels)), side)


def rgb_url(rgb: np.ndarray, side: int = _SIDE) -> str:
    """Return a JPEG data URL of RGB values in 0 to 1, that fits in a square."""
    height, width = rgb.shape[:2]
    zoom = min(side / max(height, width), 1)
    size = max(round(width * zoom), 1), max(round(height * zoom), 1)
    small = cv2.resize(np.rint(255 * rgb[..., ::-1]).astype(np.uint8), size, interpolation=cv2.INTER_AREA)
    return data_url("jpeg", cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 88])[1].tobytes())


class Miniature:
    """Every so many rows and columns of a raster that is too large to keep."""

    def __init__(self, shape: tuple[int, int], side: int) -> None:
        self.shape = shape
        self._step = math.ceil(max(shape) / side)
        self._parts: list[np.ndarray] = []

    def thinned(self, rows: slice, values: np.ndarray) -> np.ndarray:
        """The pixels to keep, of `values` that fill these rows."""
        return values[-rows.start % self._step :: self._step, :: self._step]

    def add(self, thinned: np.ndarray) -> None:
        self._parts.append(thinned.copy())

    def whole(self) -> np.ndarray:
        return np.concatenate(self._parts)

    @property
    def extent(self) -> tuple[float, float, float, float]:
        """So that axes count the raster's own pixels."""
        return 0, self.shape[1], self.shape[0], 0

    @property
    def aspect(self) -> float:
        """Height over width, within what a figure can take."""
        return min(max(self.shape[0] / self.shape[1], 0.25), 2.5)


class MapPreview:
    """A panel for each map."""

    def __init__(self, shape: tuple[int, int], names: Sequence[str]) -> None:
        if len(names) > _MOST_PANELS:
            log.warning("the preview shows the first %d of the %d maps", _MOST_PANELS, len(names))
        self._names = names[:_MOST_PANELS]
        self._maps = Miniature(shape, _PANEL_SIDE)

    def add(self, rows: slice, maps: np.ndarray) -> None:
        self._maps.add(self._maps.thinned(rows, np.moveaxis(maps[:_MOST_PANELS], 0, -1)))

    def write(self, path: PathLike) -> None:
        count = len(self._names)
        aspect = self._maps.aspect
        across = min(count, max(3, math.ceil(math.sqrt(1.5 * count * aspect))))  # for a page of about 3 by 2
        down = math.ceil(count / across)
        maps = self._maps.whole()
        # Each panel has a colour bar beside it, and a title above.
        with drawing((_PANEL_INCHES + 0.9) * across, (_PANEL_INCHES * aspect + 0.5) * down) as figure:
            for index, name in enumerate(self._names):
                values = maps[..., index]
                known = values[np.isfinite(values)]
                low, high = np.percentile(known, (1, 99)) if known.size else (0, 1)
                axes = figure.add_subplot(down, across, index + 1)
                figure.colorbar(axes.imshow(values, vmin=low, vmax=high, extent=self._maps.extent), shrink=0.85)
                axes.set_title(name)
            save(figure, path)
