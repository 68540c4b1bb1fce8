"""Charts for the pages, and what every figure shares."""

import base64
import colorsys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from texturekit.image.image import Image
from texturekit.io.atomic import PathLike, replacing
from texturekit.learn.pca import Projection
from texturekit.learn.pipeline import Imputer

FIGURE_ENDINGS = (".png", ".jpg", ".jpeg", ".pdf", ".svg")
_MOST_POINTS = 3000
_MOST_IN_LEGEND = 60


@contextmanager
def drawing(width: float, height: float) -> Iterator[Figure]:
    """Users' text is never parsed as a formula, and SVG keeps it as text, so a browser finds every script's font."""
    style: Any = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "texturekit", "font.size": 9}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure((width, height), layout="constrained")


def save(figure: Figure, path: PathLike) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, format=Path(path).suffix[1:].lower(), dpi=110, bbox_inches="tight")


def data_url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def class_colours(count: int) -> np.ndarray:
    """RGB in 0 to 1. Past a palette of twenty, hues step by the golden angle."""
    palette = matplotlib.colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)])[:, :3]
    more = [colorsys.hsv_to_rgb(i * 0.382 % 1, 0.9, 0.55 + 0.2 * (i % 3)) for i in range(20, count)]
    return np.array([*palette, *more])[:count]


def short(name: object, most: int = 32) -> str:
    text = "".join(character if character.isprintable() else " " for character in str(name))
    return text if len(text) <= most else text[: most - 1] + "…"


def displayable(picture: Image) -> np.ndarray:
    """RGB in 0 to 1, stretched unless it is 8-bit, and white where a pixel does not count."""
    values = picture.pixels.astype(np.float32)
    counted = values if picture.valid is None else values[picture.valid]
    low, high = (
        (0, 255) if picture.pixels.dtype == np.uint8 or not counted.size else np.percentile(counted, (0.5, 99.5))
    )
    shown = np.clip((values - low) / ((high - low) or 1), 0, 1)
    if picture.valid is not None:
        shown[~picture.valid] = 1
    return shown if picture.colour else np.stack([shown] * 3, axis=-1)


def accuracy_histogram(accuracies: np.ndarray, published: float | None = None) -> str:
    with drawing(4.6, 2.8) as figure:
        axes, values = figure.subplots(), 100 * accuracies
        # Accuracies come in whole images. Bins of whole steps keep the bars from beating against them.
        step = min(np.diff(np.unique(values.round(9))), default=0.1)
        width = step * np.ceil(max(np.ptp(values), step) / step / min(30, len(values)))
        axes.hist(values, np.arange(values.min() - step / 2, values.max() + width, width).tolist(), rwidth=0.9)
        axes.axvline(values.mean(), color="black", linewidth=1, label=f"mean {values.mean():.2f} %")
        if published is not None:
            axes.axvline(published, color="C3", linestyle="--", linewidth=1, label=f"paper {published:.2f} %")
        axes.set(xlabel="Accuracy, %", ylabel="Splits")
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        figure.legend(loc="outside upper right", ncols=2, frameon=False)
        return _svg(figure)


def pca_scatter(values: np.ndarray, codes: np.ndarray, classes: Sequence[object]) -> str:
    rows = np.random.default_rng(0).permutation(len(codes))[:_MOST_POINTS]
    filled = Imputer.fit(values[rows]).apply(values[rows])
    points = np.pad(Projection.fit(filled).first(2).apply(filled), ((0, 0), (0, 1)))
    with drawing(9, 5.2) as figure:
        axes, marks = figure.subplots(), []
        for code, colour in enumerate(class_colours(len(classes))):
            own = points[codes[rows] == code]
            marks += axes.plot(own[:, 0], own[:, 1], "os^Dv"[code // 10 % 5], color=colour, markersize=3.5, alpha=0.8)
        axes.set(xlabel="First component", ylabel="Second component")
        if len(classes) <= _MOST_IN_LEGEND:
            names = [f" {short(name)}" for name in classes]  # Matplotlib hides a name that starts with _
            figure.legend(
                marks, names, loc="outside right upper", ncols=1 + (len(classes) > 28), frameon=False, fontsize=8
            )
        return _svg(figure)


def _svg(figure: Figure) -> str:
    buffer = BytesIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type", "Format")))
    return data_url("svg+xml", buffer.getvalue())
