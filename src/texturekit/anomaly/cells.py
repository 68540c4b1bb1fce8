"""A grid of descriptions laid over an image, and how near each of its cells is to an edge."""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from texturekit._core.jit import kernel

EDGE_STEPS = 4  # cells further than this from an edge count as the interior
N_ZONES = EDGE_STEPS**2


class Cells(NamedTuple):
    """`values` has the axes row, column and feature. A cell is `size` pixels high and wide.

    `depths` says how many valid cells lie between each cell and an edge: up or down, and then left or right.
    """

    values: np.ndarray
    valid: np.ndarray
    depths: np.ndarray
    size: tuple[float, float]

    @property
    def rows(self) -> np.ndarray:
        return self.values.reshape(-1, self.values.shape[-1])

    @property
    def zones(self) -> np.ndarray:
        """A number for each pair of depths. Good parts vary more at their edges, so each zone is judged apart."""
        steps = np.minimum(self.depths, EDGE_STEPS - 1)
        return (steps[..., 0] * EDGE_STEPS + steps[..., 1]).reshape(-1)

    def touching(self, marked: np.ndarray) -> np.ndarray:
        """Which valid cells lie at least partly on the marked ones of another grid over the same image."""
        shares = cv2.resize(marked.astype(np.float32), self.valid.shape[::-1], interpolation=cv2.INTER_AREA)
        return self.valid & (shares > 0)


def regridded(values: np.ndarray, size: tuple[float, float], shape: tuple[int, ...], new_size: float) -> np.ndarray:
    """Interpolate from cells of `size` to a grid of `shape`, with cells of `new_size`. Both start at the corner."""
    if size == (new_size, new_size):
        return values
    height, width = values.shape[:2]
    wider = _interpolation(width, shape[1], new_size / size[1]) @ values.reshape(height, width, -1)
    larger = _interpolation(height, shape[0], new_size / size[0]) @ wider.reshape(height, -1)
    return larger.reshape(*shape, *values.shape[2:])


@lru_cache(maxsize=256)
def _interpolation(length: int, new_length: int, step: float) -> np.ndarray:
    """The matrix of linear interpolation between the centres of cells. A new cell is `step` old ones long."""
    places = np.clip((np.arange(new_length) + 0.5) * step - 0.5, 0, length - 1)
    return np.maximum(1 - np.abs(places[:, None] - np.arange(length)), 0).astype(np.float32)


@kernel
def edge_depths(valid: np.ndarray) -> np.ndarray:
    """An edge is the grid's border, or a cell that is not valid. The depths of such a cell mean nothing."""
    height, width = valid.shape
    depths = np.zeros((height, width, 2), np.int32)
    for y in range(height):
        for x in range(width):
            if y and valid[y - 1, x]:
                depths[y, x, 0] = depths[y - 1, x, 0] + 1
            if x and valid[y, x - 1]:
                depths[y, x, 1] = depths[y, x - 1, 1] + 1
    for y in range(height - 1, -1, -1):
        for x in range(width - 1, -1, -1):
            below = depths[y + 1, x, 0] + 1 if y + 1 < height and valid[y + 1, x] else 0
            beside = depths[y, x + 1, 1] + 1 if x + 1 < width and valid[y, x + 1] else 0
            depths[y, x, 0] = min(depths[y, x, 0], below)
            depths[y, x, 1] = min(depths[y, x, 1], beside)
    return depths
