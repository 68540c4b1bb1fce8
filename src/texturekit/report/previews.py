"""Pictures of maps, gathered as their strips go by."""

import logging
import math
from collections.abc import Sequence

import numpy as np

from texturekit.io.atomic import PathLike
from texturekit.report.figures import drawing, save

log = logging.getLogger("texturekit")

_MOST_PANELS = 36  # any more would be too small to read
_PANEL_SIDE = 600  # pixels to keep of each map, which is drawn a little smaller
_PANEL_INCHES = 3.1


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
