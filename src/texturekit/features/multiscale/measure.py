"""The default features. A column's name starts with `ms_` and its family."""

from collections.abc import Sequence

import numpy as np

from texturekit.features.multiscale import colour, lbp, orientation, shape
from texturekit.features.multiscale.scalespace import derivatives, scale_space
from texturekit.features.multiscale.tiling import Stack, mean_over_tiles
from texturekit.image.image import Image

COLUMNS = (
    *(f"ms_shape_{name}" for name in shape.COLUMNS),
    *(f"ms_{name}" for name in lbp.COLUMNS),
    *(f"ms_orientation_{name}" for name in orientation.COLUMNS),
    *(f"ms_{name}" for name in colour.COLUMNS),
)


def measure(pictures: Sequence[Image]) -> np.ndarray:
    """A row of `COLUMNS` for each picture. Those with `colour` in their name are 0 for a grey one."""
    return mean_over_tiles(pictures, _measure_stack, len(COLUMNS))


def _measure_stack(stack: Stack) -> np.ndarray:
    space = scale_space(stack)
    jets = derivatives(space.levels, "jets")
    responses = shape.respond(space.levels, jets, space.contrast, "responses")
    families = (
        shape.measure(space, responses),
        lbp.patterns(space),
        orientation.measure(space, jets),
        colour.measure(space, jets, responses),
    )
    return np.concatenate(families, axis=1)
