"""The default features. A column's name starts with `ms_` and its family."""

import numpy as np

from texturekit.features import colour, lbp, orientation, shape
from texturekit.features.scalespace import Tile, derivatives, mean_over_tiles
from texturekit.image.picture import Picture

COLUMNS = (
    *(f"ms_shape_{name}" for name in shape.COLUMNS),
    *(f"ms_{name}" for name in lbp.COLUMNS),
    *(f"ms_orientation_{name}" for name in orientation.COLUMNS),
    *(f"ms_{name}" for name in colour.COLUMNS),
)


def measure(picture: Picture) -> np.ndarray:
    """The values of `COLUMNS`. Those with `colour` in their name are 0 for a grey picture."""
    return mean_over_tiles(picture, _measure_tile)


def _measure_tile(tile: Tile) -> np.ndarray:
    jets = derivatives(tile.levels, "jets")
    responses = shape.respond(tile, jets)
    families = (
        shape.measure(tile, responses),
        lbp.measure_tile(tile),
        orientation.measure(tile, jets),
        colour.measure(tile, jets, responses),
    )
    return np.concatenate(families)
