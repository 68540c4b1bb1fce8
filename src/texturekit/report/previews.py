"""Pictures of maps and segmentations, gathered as their bands go by."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.patches import Patch

from texturekit.image.image import Image, as_image
from texturekit.io.atomic import PathLike
from texturekit.report.figures import class_colours, displayable, drawing, save, short

_SIDE = 1200


class Miniature:
    """Every so many rows and columns of a raster that is too large to keep."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.shape, self._step = shape, math.ceil(max(shape) / _SIDE)
        self._parts: list[np.ndarray] = []

    def add(self, rows: slice, values: np.ndarray) -> None:
        self._parts.append(self._thinned(rows, values).copy())

    def add_picture(self, rows: slice, picture: Image) -> None:
        """As RGB with a fourth channel that says whether the pixel counts."""
        pixels = self._thinned(rows, picture.pixels)
        valid = np.ones(pixels.shape[:2], bool) if picture.valid is None else self._thinned(rows, picture.valid)
        self._parts.append(np.dstack([pixels] * (1 if picture.colour else 3) + [valid]))

    def _thinned(self, rows: slice, values: np.ndarray) -> np.ndarray:
        return values[-rows.start % self._step :: self._step, :: self._step]

    def whole(self) -> np.ndarray:
        return np.concatenate(self._parts)

    @property
    def extent(self) -> tuple[float, float, float, float]:
        return 0, self.shape[1], self.shape[0], 0

    @property
    def aspect(self) -> float:
        return min(max(self.shape[0] / self.shape[1], 0.25), 2.5)


def write_map_preview(path: PathLike, maps: Miniature, names: Sequence[str]) -> None:
    across = min(len(names), max(3, math.ceil(math.sqrt(len(names) * maps.aspect * 1.5))))
    down = math.ceil(len(names) / across)
    with drawing(4 * across, (3.1 * maps.aspect + 0.5) * down) as figure:
        for index, (name, values) in enumerate(zip(names, np.moveaxis(maps.whole(), -1, 0), strict=True), 1):
            axes, known = figure.add_subplot(down, across, index), values[np.isfinite(values)]
            low, high = np.percentile(known, (1, 99)) if known.size else (0, 1)
            figure.colorbar(axes.imshow(values, vmin=low, vmax=high, extent=maps.extent), shrink=0.85)
            axes.set_title(name)
        save(figure, path)


def write_overlay(path: PathLike, image: Miniature, codes: Miniature, legend: Sequence[str]) -> None:
    colours, found = class_colours(len(legend)), codes.whole()
    shown = displayable(as_image(image.whole())).mean(axis=-1, keepdims=True)
    tinted = np.where(found[..., None] >= 0, 0.55 * shown + 0.45 * colours[found], shown)
    columns, labels = math.ceil(len(legend) / 30), [short(entry, 48) for entry in legend]
    with drawing(
        7.4 + (0.6 + 0.065 * max(len(entry) for entry in labels)) * columns,
        max(7 * image.aspect, 0.22 * min(len(legend), 30)) + 0.4,
    ) as figure:
        figure.subplots().imshow(tinted, extent=image.extent)
        patches = [Patch(color=colour) for colour in colours]
        figure.legend(patches, labels, loc="outside right upper", ncols=columns, frameon=False)
        save(figure, path)
