"""The default features of grey and RGB images. A column's name starts with `ms_` and its part."""

from collections.abc import Sequence

import numpy as np

from texturekit.features.multiscale import colour, lbp, orientation, shape
from texturekit.features.multiscale.scalespace import differentiated, scale_space
from texturekit.features.multiscale.tiling import Stack, mean_over_tiles
from texturekit.features.multiscale.workspace import Workspace
from texturekit.image.image import Image

_PARTS = (("ms_shape_", shape), ("ms_", lbp), ("ms_orientation_", orientation), ("ms_", colour))
MEANINGS = {prefix + name: meaning for prefix, part in _PARTS for name, meaning in part.COLUMNS.items()}
COLUMNS = tuple(MEANINGS)


def measure(images: Sequence[Image]) -> np.ndarray:
    """A row of `COLUMNS` for each image. Those with `colour` in their name are 0 for a grey one."""
    return mean_over_tiles(images, _measure_stack, len(COLUMNS))


def _measure_stack(stack: Stack, workspace: Workspace) -> np.ndarray:
    space = scale_space(stack, workspace)
    derivatives = differentiated(space.levels, workspace)
    responses = shape.respond(space.levels, derivatives, space.contrast, workspace)
    parts = (
        shape.measure(space, responses, workspace),
        lbp.patterns(space, workspace),
        orientation.measure(space, derivatives),
        colour.measure(space, derivatives, responses, workspace),
    )
    return np.concatenate(parts, axis=1)
