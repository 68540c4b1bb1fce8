"""The default features."""

import numpy as np

from texturekit.features import covariance, lbp, orientation, shape
from texturekit.features.scalespace import STEPS, Tile, derivatives, mean_over_tiles
from texturekit.image.picture import Picture

COLUMNS = (
    *(f"ms_shape_{name}" for name in shape.COLUMNS),
    *(f"ms_{name}" for name in lbp.COLUMNS),
    *(f"ms_orientation_{name}" for name in orientation.COLUMNS),
)


def measure(picture: Picture) -> np.ndarray:
    return mean_over_tiles(picture, _measure_tile)


def _measure_tile(tile: Tile) -> np.ndarray:
    jets = derivatives(tile.levels, len(STEPS))
    local = covariance.describe(shape.responses(tile, jets), tile.weights, 1e-4)
    return np.concatenate((local, lbp.measure_tile(tile), orientation.measure(tile, jets)))
